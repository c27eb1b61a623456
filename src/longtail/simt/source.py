"""A Python function's text, syntax and outer names, and errors that point into it."""

import ast
import builtins
import contextlib
import inspect
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_SYNTAX = (
    *(ast.Assign, ast.AnnAssign, ast.AugAssign, ast.If, ast.For, ast.While, ast.Return),
    *(ast.Break, ast.Continue, ast.Pass, ast.Expr, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.IfExp, ast.Call, ast.Name, ast.Attribute, ast.Constant, ast.Subscript, ast.Tuple),
)
_ADVICE: dict[type, str] = {
    ast.List: "define a table outside the function, as a tuple or a NumPy array",
    ast.FunctionDef: "define it outside, with @simt.function",
    ast.Import: "import it above the function",
    ast.ImportFrom: "import it above the function",
    ast.Raise: "a lane cannot raise: return NaN or another marker",
    ast.Assert: "a lane cannot raise: return NaN or another marker",
}


class CompileError(TypeError):
    """The function uses something that SIMT code cannot express, at `file` and `line`."""

    def __init__(self, message: str, file: str, line: int, text: str = "") -> None:
        super().__init__(message, file, line, text)
        self.file, self.line = file, line

    def __str__(self) -> str:
        message, file, line, text = self.args
        return f"{file}:{line}: {message}" + (f"\n    {text}" if text else "")


def names_in(nodes: Iterable[ast.AST], use: type[ast.Load | ast.Store]) -> list[str]:
    """Each name that this code reads, or assigns, once for each place."""
    names = (name for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, use)]


class Source:
    """What a function says, and what its outer names meant when it was defined."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"function must be a Python function made by `def`, not {function!r}")
        code = function.__code__
        self.name, self.file = code.co_name, code.co_filename
        try:
            lines, self.first_line = inspect.getsourcelines(code)
        except OSError:
            message = f"cannot read the source of {self.name}: define it in a file or a notebook"
            raise CompileError(message, self.file, code.co_firstlineno) from None
        self.lines = [line.rstrip() for line in lines]
        self.definition = self._parse()
        self.docstring = ast.get_docstring(self.definition)
        self.body = self.definition.body[self.docstring is not None :]
        self._check_syntax()
        self._capture_names(function)
        self._capture_defaults(function)

    def text(self, line: int) -> str:
        return self.lines[line - self.first_line]

    def error(self, line: int, message: str) -> CompileError:
        return CompileError(message, self.file, line, self.text(line).strip())

    def _parse(self) -> ast.FunctionDef:
        if self.name == "<lambda>":
            raise self.error(self.first_line, "a lambda is not supported: use `def`")
        # A nested function goes under an `if`: dedenting fails on a comment at the margin.
        indented = self.lines[0][0].isspace()
        module = ast.parse("\n".join(["if 1:"] * indented + self.lines))
        ast.increment_lineno(module, self.first_line - 1 - indented)
        top = module.body[0]
        definition = top.body[0] if isinstance(top, ast.If) else top
        if not isinstance(definition, ast.FunctionDef):
            raise self.error(definition.lineno, "only a plain `def` is supported")
        return definition

    def _check_syntax(self) -> None:
        args = self.definition.args
        if args.vararg or args.kwarg:
            raise self.error(self.definition.lineno, "* and ** parameters are not supported")
        self.parameters = [*args.posonlyargs, *args.args, *args.kwonlyargs]
        for node in self._nodes():
            if isinstance(node, ast.stmt | ast.expr) and not isinstance(node, _SYNTAX):
                advice = _ADVICE.get(type(node), "docs/simt.md lists what is")
                what = ast.unparse(node).splitlines()[0]
                raise self.error(node.lineno, f"`{what}` is not supported; {advice}")

    def _nodes(self) -> list[ast.AST]:
        return [node for statement in self.body for node in ast.walk(statement)]

    def _capture_defaults(self, function: Any) -> None:
        last = reversed(function.__code__.co_varnames[: function.__code__.co_argcount])
        self.defaults = dict(zip(last, reversed(function.__defaults__ or ()), strict=False))
        self.defaults |= function.__kwdefaults__ or {}
        for name, value in self.defaults.items():
            if not isinstance(value, int | float | np.number | np.bool_):
                message = f"the default of {name} must be a number, not {value!r}"
                raise self.error(self.definition.lineno, message)
            if isinstance(value, float):  # np.float64 too, as for an outer name
                self.defaults[name] = float(value)

    def _capture_names(self, function: Any) -> None:
        visible = {**vars(builtins), **function.__globals__}
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            visible.pop(name, None)
            with contextlib.suppress(ValueError):  # not assigned yet
                visible[name] = cell.cell_contents

        names = [node for node in self._nodes() if isinstance(node, ast.Name)]
        # How many places assign each local name.
        self.locals = Counter(parameter.arg for parameter in self.parameters)
        self.locals.update(names_in(self.body, ast.Store))
        self.outer: dict[str, Any] = {}
        for node in names:
            if node.id in self.locals:
                continue
            if node.id == self.name:
                raise self.error(node.lineno, "recursion is not supported: write a bounded loop")
            if node.id not in visible:
                raise self.error(node.lineno, f"{node.id} is not defined above {self.name}")
            value = visible[node.id]
            self.outer[node.id] = np.array(value) if isinstance(value, np.ndarray) else value

        try:
            self.annotations = inspect.get_annotations(function, eval_str=True, locals=visible)
        except (NameError, AttributeError, SyntaxError) as error:
            raise self.error(self.definition.lineno, f"bad annotation: {error}") from None
