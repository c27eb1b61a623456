"""Kernels: Python functions over raw pointers, compiled by Numba.

    @kernel
    def scale(start: int, stop: int, worker: int, x: Pointer, factor: float, out: Pointer) -> None:
        for i in range(start, stop):
            out[i] = x[i] * factor

    scale.run(plan(x.size, item_ns=0.5, item_bytes=8), x, 2.0, out)

A kernel is compiled for the types of its arguments. An array arrives as a pointer: `p[i]` reads and
writes, `p + n` moves it, and nothing is checked or counted. `int` and `bool` arrive as int64,
`np.uint64` as uint64 and `float` as float64. None stays None, and `if weights is None` is then
settled while compiling, where `weights` is a parameter. A NamedTuple of such values arrives as a
NamedTuple. A kernel cannot allocate or raise: it reports through an array.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types

from longtail.runtime import arguments, batch, entry, native, tuning
from longtail.runtime.memory import PointerType
from longtail.runtime.tiling import Plan

Body = Callable[..., None]
Function = TypeVar("Function", bound=Callable[..., Any])
Constants = ParamSpec("Constants")

_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": tuning.Compiler,
}
_SCALARS = {
    bool: types.int64,
    int: types.int64,
    np.int64: types.int64,
    np.uint64: types.uint64,
    float: types.float64,
    np.float64: types.float64,
    type(None): types.none,
}


def helper(function: Function) -> Function:
    """A function that kernels call. It is inlined, and cannot be called from Python."""
    compiled = numba.njit(forceinline=True, **_OPTIONS)(function)
    return cast(Function, _Guarded(compiled))


class _Guarded:
    """Numba sees its dispatcher. Python gets an error, where the dispatcher would crash."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._dispatcher)

    def __call__(self, *values: Any) -> None:
        raise TypeError(f"{self._dispatcher.__name__} can only be called from a kernel")


class Kernel:
    def __init__(self, source: Callable[..., Any], constants: str, make: Callable[[], Body]):
        assert " at 0x" not in constants, "constants name the cache entry, so need a stable repr"
        self._name = f"{source.__module__}.{source.__qualname__}{constants}"
        # Only the package's own source is part of the cache's key.
        self._keep = source.__module__.startswith("longtail.")
        self._make = make
        self._entries: dict[Any, int] = {}  # By the arguments' types, packed or not.

    def run(self, work: Plan | int, *values: Any) -> None:
        """Call the body on every tile of a plan; or, given a size, once and on this thread."""
        kinds, words = arguments.pack(values)
        if (code := self._entries.get(kinds)) is None:
            if (work if isinstance(work, int) else work.size) == 0:
                return
            code = self._entries[kinds] = self._load(_kind(values)[1])
        entry.launch(code, work, values, words)

    def bind(self, examples: tuple[Any, ...], *fixed: Any) -> Callable[..., object]:
        """`run(size, values)`, for values of the examples' types followed by `fixed` ones.

        Nothing looks at the values' types, so an address may stand for an array.
        """
        code, words = self._load(_kind((*examples, *fixed))[1]), arguments.pack(fixed)[1]
        pack, call = arguments.pack, arguments.call
        return lambda size, values, keep=fixed: call(code, pack(values)[1] + words, size)

    def as_step(self, examples: tuple[Any, ...], *fixed: Any) -> tuple[bytes, bytes]:
        """What goes before and after packed values like the examples, for `batch.run_steps`."""
        code, words = self._load(_kind((*examples, *fixed))[1]), arguments.pack(fixed)[1]
        return batch.step_head(code, len(arguments.pack(examples)[1] + words) // 8), words

    def _load(self, kinds: tuple[Any, ...]) -> int:
        if kinds not in self._entries:
            key = f"{self._name}{kinds} numba {numba.__version__}"
            find = native.load(key, lambda: self._module(kinds), keep=self._keep)
            self._entries[kinds] = find("entry")
        return self._entries[kinds]

    def assembly(self, *values: Any) -> str:
        return str(native.target_machine().emit_assembly(self._module(_kind(values)[1])))

    def _module(self, kinds: tuple[Any, ...]) -> llvm.ModuleRef:
        parameters = [_numba_type(kind) for kind in kinds]
        signature = (types.int64, types.int64, types.int64, *parameters)
        compiled = numba.njit(signature, **_OPTIONS)(self._make())
        symbol = compiled.overloads[signature].fndesc.mangled_name
        module = native.parse(_entry_source(symbol, parameters), optimize=False)
        module.link_in(llvm.parse_assembly(compiled.inspect_llvm(signature)))
        _keep_only_entry(module)
        return module


def kernel(body: Body) -> Kernel:
    """Make a kernel of `body(start, stop, worker, *arguments)`."""
    return Kernel(body, "", lambda: body)


def kernel_family(make: Callable[Constants, Body]) -> Callable[Constants, Kernel]:
    """Kernels that differ in compile-time constants: `make(*constants)` returns the body.

    `make` runs only when the code is in no cache.
    """

    @functools.cache
    def member(*constants: Any) -> Kernel:
        return Kernel(make, repr(constants), lambda: cast(Any, make)(*constants))

    return cast(Callable[Constants, Kernel], member)


def _kind(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value), tuple(map(_kind, value))
    return value.dtype if isinstance(value, np.ndarray) else type(value)


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, tuple):
        record, fields = kind
        return types.BaseTuple.from_types([_numba_type(field) for field in fields], record)
    return _SCALARS[kind] if isinstance(kind, type) else PointerType(kind)


def _word_types(parameter: Any) -> list[str]:
    if isinstance(parameter, types.BaseTuple):  # Numba passes a tuple field by field.
        return [word for field in parameter for word in _word_types(field)]
    scalars = {types.int64: "i64", types.uint64: "i64", types.float64: "double"}
    return [scalars.get(parameter, "ptr")]


def _entry_source(symbol: str, parameters: list[Any]) -> str:
    """An `entry` that unpacks the argument words and calls Numba's function."""
    kinds = [word for parameter in parameters for word in _word_types(parameter)]
    loads = "".join(
        f"  %at{i} = getelementptr i64, ptr %words, i64 {i}\n  %a{i} = load {kind}, ptr %at{i}\n"
        for i, kind in enumerate(kinds)
    )
    declared = "".join(f", {kind}" for kind in kinds)
    passed = "".join(f", {kind} %a{i}" for i, kind in enumerate(kinds))
    return f"""
declare i32 @"{symbol}"(ptr, ptr, i64, i64, i64{declared})
define void @entry(ptr %words, i64 %start, i64 %stop, i64 %worker) {{
  %result = alloca [8 x i64]
  %error = alloca ptr
{loads}
  call i32 @"{symbol}"(ptr %result, ptr %error, i64 %start, i64 %stop, i64 %worker{passed})
  ret void
}}"""


def _keep_only_entry(module: llvm.ModuleRef) -> None:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != "entry":
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    options = llvm.create_pipeline_tuning_options(0)
    passes.run(module, llvm.create_pass_builder(native.target_machine(), options))
    # A process that loads this from the cache has not set up Numba's run-time library.
    for function in module.functions:
        if function.is_declaration and function.name.startswith(("numba_", "NRT_", "Py", "_Py")):
            raise TypeError(f"a kernel cannot use {function.name}, from Numba's run-time library")
