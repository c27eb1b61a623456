"""Reading a function's statements, once for each combination of argument types."""

import ast
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from longtail.simt import rules, tree, walks
from longtail.simt.reading import overflow
from longtail.simt.reading.expressions import Callee, ExpressionReader
from longtail.simt.reading.loops import LoopReader
from longtail.simt.reading.scope import Hindsight, ReadAgain, Scope
from longtail.simt.rules import Refusal, Value
from longtail.simt.source import Source, names_in
from longtail.simt.tree import Block, Const, Expr, Routine, Statement, Table, Type, Var

MAX_ITERATIONS = 100_000
_ONE_FOR_EACH = "an assignment must give one value to each plain name, as in `a, b = b, a + b`"


class Template(Callee):
    """A function's source, typed once for each combination of argument types and tables."""

    def __init__(self, function: Callable[..., Any], max_iterations: int = MAX_ITERATIONS) -> None:
        self._source = source = Source(function)
        self._max_iterations = max_iterations
        self._routines: dict[tuple[Any, ...], Routine] = {}
        try:
            self._declared = {
                name: rules.as_type(annotation)
                for name, annotation in source.annotations.items()
                if annotation not in (np.ndarray, Any)  # The first marks a table.
            }
        except Refusal as refusal:
            raise source.error(source.definition.lineno, str(refusal)) from None
        self._names = [parameter.arg for parameter in source.parameters]
        if all(name in self._declared for name in self._names):
            self._specialise([self._declared[name] for name in self._names])

    def _in_order(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        """One argument for each parameter, from a call's own and the defaults."""
        names = self._names
        if len(args) == len(names) and not keywords:
            return tuple(args)
        by_name = {**self._source.defaults, **dict(zip(names, args, strict=False)), **keywords}
        if unknown := [name for name in keywords if name not in names]:
            problem = f"has no parameter {unknown[0]}"
        elif twice := [name for name in names[: len(args)] if name in keywords]:
            problem = f"was given {twice[0]} twice"
        elif len(args) > len(names) or len(by_name) < len(names):
            missing = ", ".join(name for name in names if name not in by_name)
            problem = f"was given {len(args) + len(keywords)} argument(s)"
            problem += f", and none for {missing}" if missing else ""
        else:
            return tuple(by_name[name] for name in names)
        raise TypeError(f"{self._source.name}({', '.join(names)}) {problem}")

    def _specialise(self, arguments: Sequence[Type | Table]) -> Routine:
        key = tuple(arg.key if isinstance(arg, Table) else arg.str for arg in arguments)
        if key not in self._routines:
            self._routines[key] = self._read(dict(zip(self._names, arguments, strict=True)))
        return self._routines[key]

    def _read(self, arguments: Mapping[str, Type | Table]) -> Routine:
        hindsight, result = Hindsight(), self._declared.get("return")
        while True:
            reader = _RoutineReader(Scope(self._source, hindsight), result, self._max_iterations)
            with contextlib.suppress(ReadAgain):
                return reader.read(arguments)

    def _call(self, args: Sequence[Value | Table], /, **keywords: Value | Table) -> Expr:
        callee = self._source.name
        try:
            args = [rules.number(arg) for arg in self._in_order(args, keywords)]
        except TypeError as error:
            raise Refusal(str(error)) from None
        bound: list[Expr | Table] = []
        for name, arg in zip(self._names, args, strict=True):
            if name not in self._declared:
                bound.append(arg if isinstance(arg, Table) else rules.typed(arg))
            elif isinstance(arg, Table):
                raise Refusal(f"{name} of {callee} is {self._declared[name]}, not a table")
            else:
                bound.append(rules.expect(arg, self._declared[name], f"{name} of {callee}"))
        routine = self._specialise([arg if isinstance(arg, Table) else arg.type for arg in bound])
        values = tuple(arg for arg in bound if not isinstance(arg, Table))
        return tree.Call(routine.type, routine, values)


class _RoutineReader:
    def __init__(self, scope: Scope, result: Type | None, max_iterations: int) -> None:
        self.scope, self.source, self.result = scope, scope.source, result
        self.expressions = ExpressionReader(scope.source, scope.read)
        self.loops = LoopReader(scope, self.expressions, self._block, max_iterations)
        self.returns: list[tuple[tree.Return, Value]] = []

    def read(self, arguments: Mapping[str, Type | Table]) -> Routine:
        scope, source, name = self.scope, self.source, self.source.name
        for parameter, argument in arguments.items():
            if isinstance(argument, Table):
                scope.fixed[parameter] = argument
                name += f"_{argument.name.lower()}"
            else:
                scope.variables[parameter] = Var(argument, parameter)
        parameters = list(scope.variables.values())
        scope.assigned = set(scope.variables)
        body = self._block(source.body)
        last_line = (source.body or [source.definition])[-1].lineno
        if walks.falls_through(body):
            problem = "can reach its end: finish with a `return`"
            raise source.error(last_line, f"{source.name} {problem}")
        if not self.returns:
            raise source.error(last_line, f"{source.name} never ends: it needs a `return`")
        routine = Routine(name, source, parameters, self._settle_returns(), body)
        return overflow.guarded(routine, safe=self.loops.positions)

    def _settle_returns(self) -> Type:
        statement = self.returns[-1][0]
        try:
            result = self.result or rules.common_type([value for _, value in self.returns])
            for statement, value in self.returns:
                statement.value = rules.expect(value, result, "the result")
        except Refusal as refusal:
            raise self.source.error(statement.line, str(refusal)) from None
        return result

    def _block(self, nodes: Sequence[ast.stmt]) -> Block:
        block = Block()
        for node in nodes:
            try:
                if not walks.falls_through(block):
                    raise Refusal("no lane can reach this line")
                block.statements += self._statement(node)
            except Refusal as refusal:
                raise self.source.error(node.lineno, str(refusal)) from None
        return block

    def _statement(self, node: ast.stmt) -> Sequence[Statement]:
        read, assign, line = self.expressions, self.scope.assign, node.lineno
        match node:
            case ast.Pass():
                return []
            case ast.Assign():
                return self._assignments(node)
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as initial):
                type = rules.as_type(read.anything(node.annotation))
                return [assign(line, name, rules.expect(read.value(initial), type, name))]
            case ast.AugAssign(target=ast.Name(id=name)):
                value = read.operate(node.op, read.value(node.target), read.value(node.value))
                return [assign(line, name, value)]
            case ast.If():
                return [self._branch(node)]
            case ast.For() | ast.While():
                return self.loops.loop(node)
            case ast.Break() | ast.Continue():
                return self.loops.jump(node)
            case ast.Return(value=ast.expr() as returned):
                value = read.value(returned)
                statement = tree.Return(line, tree.FALSE)
                self.returns.append((statement, value))  # typed once all of them are known
                return [statement]
            case ast.Return():
                raise Refusal("`return` needs a value")
            case ast.Expr():
                raise Refusal("this line has no effect in compiled code: assign or return it")
        raise Refusal(_ONE_FOR_EACH)

    def _assignments(self, node: ast.Assign) -> list[Statement]:
        """As in Python, every value is worked out before any name changes."""
        scope, line = self.scope, node.lineno
        nodes = _items(node.value)
        values = [self.expressions.value(item) for item in nodes]
        rows = [_target_names(target, node.value) for target in node.targets]
        statements: list[Statement] = []
        pending: list[tuple[str, Value]] = []
        for at, value in enumerate(values):
            names = [row[at] for row in rows]
            needed = {*names_in(nodes[at + 1 :], ast.Load), *(name for name, _ in pending)}
            if len(names) == 1 and names[0] not in needed:
                statements.append(scope.assign(line, names[0], value))
                continue
            if isinstance(value, Expr) and not isinstance(value, Const):
                statements.append(held := scope.hold(line, f"new_{names[0]}", value))
                values[at] = value = held.target
            pending.append((names[0], value))
        pending += [pair for row in rows[1:] for pair in zip(row, values, strict=True)]
        return statements + [scope.assign(line, name, value) for name, value in pending]

    def _branch(self, node: ast.If) -> tree.If:
        scope, condition = self.scope, self.expressions.condition(node.test)
        before, arms, reaching = scope.assigned, [], []
        for nodes in (node.body, node.orelse):
            scope.assigned = set(before)
            arms.append(self._block(nodes))
            if walks.falls_through(arms[-1]):
                reaching.append(scope.assigned)
        scope.assigned = set.intersection(*reaching) if reaching else before
        return tree.If(node.lineno, condition, *arms)


def _items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]


def _target_names(target: ast.expr, value: ast.expr) -> list[str]:
    if isinstance(value, ast.Tuple) and isinstance(target, ast.Name):
        raise Refusal("a variable cannot hold a tuple: define a table outside the function")
    names = [item.id if isinstance(item, ast.Name) else "" for item in _items(target)]
    is_alike = isinstance(target, ast.Tuple) == isinstance(value, ast.Tuple)
    if not (all(names) and is_alike and len(names) == len(_items(value))):
        raise Refusal(_ONE_FOR_EACH)
    return names
