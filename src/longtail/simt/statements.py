"""The front end for statements, and a function's specialisations."""

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from longtail.simt import rules, tree
from longtail.simt.expressions import Callee, ExpressionReader
from longtail.simt.rules import Refusal, Value
from longtail.simt.source import Source
from longtail.simt.tree import Block, Counter, Expr, Routine, Table, Type, Var

MAX_ITERATIONS = 100_000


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
                if annotation is not np.ndarray  # which marks a table
            }
        except Refusal as refusal:
            raise source.error(source.definition.lineno, str(refusal)) from None
        self._names = [parameter.arg for parameter in source.parameters]
        if all(name in self._declared for name in self._names):
            self._specialise([self._declared[name] for name in self._names])

    def _specialise(self, arguments: Sequence[Type | Table]) -> Routine:
        key = tuple(arg.key if isinstance(arg, Table) else arg.str for arg in arguments)
        if key not in self._routines:
            reader = _RoutineReader(
                self._source, self._declared.get("return"), self._max_iterations
            )
            self._routines[key] = reader.read(dict(zip(self._names, arguments, strict=True)))
        return self._routines[key]

    def _call(self, args: Sequence[Value | Table]) -> Expr:
        callee = self._source.name
        if len(args) != len(self._names):
            raise Refusal(f"{callee} takes {len(self._names)} argument(s), not {len(args)}")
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
    def __init__(self, source: Source, result: Type | None, max_iterations: int) -> None:
        self.source, self.result, self.max_iterations = source, result, max_iterations
        self.expressions = ExpressionReader(source, self._read_local)
        self.variables: dict[str, Var] = {}
        self.fixed: dict[str, Counter | Table] = {}  # names that cannot be assigned
        self.assigned: set[str] = set()  # on every path to here
        self.returns: list[tuple[tree.Return, Value]] = []

    def read(self, arguments: Mapping[str, Type | Table]) -> Routine:
        source, name = self.source, self.source.name
        for parameter, argument in arguments.items():
            if isinstance(argument, Table):
                self.fixed[parameter] = argument
                name += f"_{argument.name.lower()}"
            else:
                self.variables[parameter] = Var(argument, parameter)
        parameters = list(self.variables.values())
        self.assigned = set(self.variables)
        body = self._block(source.body)
        if tree.falls_through(body):
            line = (source.body or [source.definition])[-1].lineno
            raise source.error(line, f"{source.name} can reach its end: finish with a `return`")
        tree.place_variables(body, parameters)
        return Routine(name, source, parameters, self._settle_returns(), body)

    def _settle_returns(self) -> Type:
        values = [value for _, value in self.returns]
        types = [value.type for value in values if isinstance(value, Expr)]
        result = self.result or (types[0] if types else rules.unify(values)[0].type)
        for statement, value in self.returns:
            try:
                statement.value = rules.expect(value, result, "the result")
            except Refusal as refusal:
                raise self.source.error(statement.line, str(refusal)) from None
        return result

    def _read_local(self, name: str) -> Expr | Table:
        if name in self.fixed:
            return self.fixed[name]
        if name not in self.assigned:
            raise Refusal(f"{name} may have no value here: assign it on every path before")
        return self.variables[name]

    def _block(self, nodes: Sequence[ast.stmt]) -> Block:
        block = Block()
        for node in nodes:
            try:
                if not tree.falls_through(block):
                    raise Refusal("no lane can reach this line")
                if not isinstance(node, ast.Pass):
                    block.statements.append(self._statement(node))
            except Refusal as refusal:
                raise self.source.error(node.lineno, str(refusal)) from None
        return block

    def _statement(self, node: ast.stmt) -> tree.Statement:
        read = self.expressions
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]):
                return self._assign(node, name, read.value(node.value))
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as initial):
                type = rules.as_type(read.anything(node.annotation))
                return self._assign(node, name, rules.expect(read.value(initial), type, name))
            case ast.AugAssign(target=ast.Name(id=name)):
                value = read.operate(node.op, read.value(node.target), read.value(node.value))
                return self._assign(node, name, value)
            case ast.If():
                return self._branch(node)
            case ast.For(target=ast.Name(id=name), orelse=[]):
                return self._loop(node, name)
            case ast.While(orelse=[]):
                return self._while(node)
            case ast.Return(value=ast.expr() as returned):
                value = read.value(returned)
                statement = tree.Return(node.lineno, tree.Const(tree.BOOL, False))
                self.returns.append((statement, value))  # typed once all of them are known
                return statement
            case ast.Break() | ast.Continue():
                return tree.Jump(node.lineno, ast.unparse(node))
            case ast.For() | ast.While():
                raise Refusal("a loop takes one variable and no `else`")
            case ast.Return():
                raise Refusal("`return` needs a value")
            case ast.Expr():
                raise Refusal("this line has no effect in compiled code: assign or return it")
        raise Refusal("an assignment must give one value to one plain name")

    def _assign(self, node: ast.stmt, name: str, value: Value) -> tree.Assign:
        if name in self.fixed:
            raise Refusal(f"{name} is a loop's variable or a table, and cannot be assigned")
        if name not in self.variables:
            first = rules.typed(value)
            bound = tree.largest(first) if self.source.locals[name] == 1 else None
            self.variables[name] = Var(first.type, name, bound)
        target = self.variables[name]
        self.assigned.add(name)
        return tree.Assign(node.lineno, target, rules.expect(value, target.type, name))

    def _branch(self, node: ast.If) -> tree.If:
        condition = self.expressions.condition(node.test)
        before, arms, reaching = self.assigned, [], []
        for nodes in (node.body, node.orelse):
            self.assigned = set(before)
            arms.append(self._block(nodes))
            if tree.falls_through(arms[-1]):
                reaching.append(self.assigned)
        self.assigned = set.intersection(*reaching) if reaching else before
        return tree.If(node.lineno, condition, *arms)

    def _while(self, node: ast.While) -> tree.While:
        condition, assigned = self.expressions.condition(node.test), set(self.assigned)
        body = self._block(node.body)
        self.assigned = assigned
        cap = tree.Cap(self.source.file, node.lineno, self.max_iterations)
        return tree.While(node.lineno, condition, body, cap)

    def _loop(self, node: ast.For, name: str) -> tree.Loop:
        if name in self.variables or (name in self.fixed and name != "_"):
            raise Refusal(f"{name} is already in use: give the loop's variable a name of its own")
        counter = Counter(tree.I32, name, self._range(node.iter))
        fixed, assigned = self.fixed, self.assigned
        self.fixed, self.assigned = {**fixed, name: counter}, set(assigned)
        body = self._block(node.body)
        self.fixed, self.assigned = fixed, assigned
        return tree.Loop(node.lineno, counter, body)

    def _range(self, node: ast.expr) -> range:
        read = self.expressions
        if not isinstance(node, ast.Call) or read.anything(node.func) is not range or node.keywords:
            raise Refusal("a loop must run over range(...); index a table with its variable")
        limits = [read.value(arg) for arg in node.args]
        bounds = [limit for limit in limits if isinstance(limit, int) and abs(limit) < 2**30]
        if len(bounds) < len(limits) or not 1 <= len(bounds) <= 3 or bounds[2:] == [0]:
            raise Refusal(
                "range needs constant integers below 2**30: give the largest count, and `break`"
            )
        return range(*bounds)
