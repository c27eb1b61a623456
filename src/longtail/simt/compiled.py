"""The decorator, and what a decorated function can do."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from longtail.runtime import arrays, buffers, dispatch
from longtail.runtime.backend import Backend, Buffer, Elementwise
from longtail.runtime.exclusion import cached_property
from longtail.simt import c_source, caps, rules
from longtail.simt.analysis import Analysis, Analyzer
from longtail.simt.statements import MAX_ITERATIONS, Template
from longtail.simt.tree import BOOL, TYPES, Routine, Type

_NUMBERS = (int, float, np.generic)  # These suit any device.


class Function(Template):
    """A compiled scalar function. Call it on arrays, or from another such function."""

    def __init__(self, scalar: Callable[..., Any], *, max_iterations: int = MAX_ITERATIONS) -> None:
        super().__init__(scalar, max_iterations)
        functools.update_wrapper(self, scalar, updated=())
        self._kernels: dict[tuple[Backend, Routine, Type | None], Elementwise] = {}
        self._analyzers: dict[Routine, Analyzer] = {}

    def __repr__(self) -> str:
        return f"<simt function {self._source.name}>"

    def __reduce__(self) -> str:
        return str(vars(self)["__qualname__"])  # by name, like a plain function

    @dispatch.uncompiled
    def __call__(self, *args: Any, out: Any = None) -> Any:
        """Apply the function to each element. The arguments broadcast, as in NumPy."""
        self._check_count(args)
        pairs = zip(self._names, args, strict=True)
        named = {name: arg for name, arg in pairs if not isinstance(arg, _NUMBERS)}
        on = dispatch.holding({**named, "out": out})
        routine, inputs, shape = self._bind(on, args)
        if out is None:
            target = on.empty(shape, routine.type)
        else:
            named = {f"the argument {name}": arg for name, arg in named.items()}
            target = buffers.as_output(on, out, shape, (routine.type,), named)
        kernel = self._kernel(on, routine)
        with on.record(self._source.name, sum(a.nbytes for a in (*inputs, target))):
            caps.check(kernel.run(inputs, target), on, routine, inputs, shape)
        if out is not None:
            return out
        result = arrays.like(target, *args)
        return result if shape or arrays.is_tensor(result) else result[()]

    def analyze(self, *args: Any) -> Analysis:
        """Run on these arguments, and count each line's warps, active lanes and divergence."""
        self._check_count(args)
        routine, inputs, shape = self._bind(dispatch.host(), args)
        if routine not in self._analyzers:
            self._analyzers[routine] = Analyzer(routine)
        return self._analyzers[routine].run(inputs, shape)

    def emit(self, target: str, *types: Any) -> str:
        """The source for "cuda", "ascend" or "c". Give `types` if the parameters have none."""
        return c_source.translation_unit(self._routine(*types), target)

    @cached_property
    def _signature(self) -> Routine:
        """The only specialisation of a function whose parameters are all annotated."""
        return self._routine()

    def _routine(self, *types: Any) -> Routine:
        types = types or tuple(self._declared[n] for n in self._names if n in self._declared)
        if len(types) != len(self._names):
            raise TypeError(f"give one NumPy type for each of {', '.join(self._names)}")
        try:
            chosen = [rules.as_type(type) for type in types]
        except rules.Refusal as refusal:
            raise TypeError(str(refusal)) from None
        for name, type in zip(self._names, chosen, strict=True):
            if self._declared.get(name, type) != type:
                raise TypeError(f"{name} is declared {self._declared[name]}, not {type}")
        return self._specialise(chosen)

    def _kernel(self, on: Backend, routine: Routine, stored: Type | None = None) -> Elementwise:
        if (on, routine, stored) not in self._kernels:
            self._kernels[on, routine, stored] = on.compile(routine, stored)
        return self._kernels[on, routine, stored]

    def _check_count(self, args: Sequence[Any]) -> None:
        if len(args) != len(self._names):
            names = ", ".join(self._names)
            raise TypeError(f"{self._source.name}({names}) was given {len(args)} argument(s)")

    def _broadcast(self, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            listed = ", ".join(f"{n} {s}" for n, s in zip(self._names, shapes, strict=True))
            raise ValueError(f"the shapes of {listed} do not broadcast; reshape one") from None

    def _bind(
        self, on: Backend, args: Sequence[Any]
    ) -> tuple[Routine, list[Buffer], tuple[int, ...]]:
        inputs = [self._argument(on, *pair) for pair in zip(self._names, args, strict=True)]
        shape = self._broadcast([tuple(values.shape) for values in inputs])
        for index, values in enumerate(inputs):
            if values.shape != shape and values.nbytes != values.itemsize:
                inputs[index] = buffers.filled(on, shape, on.dtype(values), values)
        return self._specialise([on.dtype(values) for values in inputs]), inputs, shape

    def _argument(self, on: Backend, name: str, given: Any) -> Buffer:
        declared = self._declared.get(name)
        if type(given) in (int, float):
            try:
                number = rules.constant(given, declared or rules.default_type([given]))
            except (rules.Refusal, OverflowError):
                raise ValueError(f"{name} is {given!r}, which its type cannot hold") from None
            return on.upload(np.array(number.value, number.type))
        if getattr(given, "requires_grad", False):
            raise ValueError(f"{name} requires a gradient, which would be lost; pass .detach()")
        is_number = isinstance(given, _NUMBERS)
        values = on.upload(np.asarray(given)) if is_number else on.read(given, name)
        dtype = on.dtype(values)
        held = arrays.FLOAT32 if dtype == arrays.BFLOAT16 else dtype
        wanted = held if declared is None else declared
        if wanted in TYPES and np.can_cast(held, wanted) and (held == BOOL) == (wanted == BOOL):
            return on.convert(values, wanted)
        raise TypeError(
            f"{name} must be {declared or rules.TYPE_NAMES}, not {arrays.type_name(dtype)}; "
            f"if rounding is fine, convert it with .astype(np.{declared or 'float32'})"
        )


def function(scalar: Callable[..., Any]) -> Function:
    """Compile a scalar Python function for SIMD lanes, CUDA and Ascend: see docs/simt.md."""
    return Function(scalar)
