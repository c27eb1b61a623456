"""The decorator, and what a decorated function can do."""

import contextlib
import functools
import os
import pkgutil
import weakref
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from longtail.runtime import dispatch
from longtail.runtime.arrays import whole_number
from longtail.runtime.backend import Backend, Buffer
from longtail.runtime.concurrency import cached_property
from longtail.simt import binding, rules, structures, tuning
from longtail.simt.analysis import Analysis, Analyzer
from longtail.simt.binding import WEAK
from longtail.simt.emitting import c_source
from longtail.simt.plans import Kernels, Plan
from longtail.simt.reading.statements import MAX_ITERATIONS, Template
from longtail.simt.structures import AS_WRITTEN
from longtail.simt.tree import Routine, Type, Var

_Scalar = Callable[..., Any]
# While it traces, torch 2.11's compiler can pass on a string, and guard it, but not an object.
BY_KEY: "weakref.WeakValueDictionary[str, Function]" = weakref.WeakValueDictionary()


class Function(Template):
    """A compiled scalar function. Call it on arrays, or from another such function."""

    def __init__(
        self, scalar: _Scalar, *, max_iterations: int = MAX_ITERATIONS, structure: str = AS_WRITTEN
    ) -> None:
        super().__init__(scalar, _check_options(max_iterations, structure))
        functools.update_wrapper(self, scalar, updated=())
        self._kernels = Kernels()
        self._analyzers: dict[Routine, Analyzer] = {}
        self._start(structure, is_copy=False)

    def _start(self, structure: str, *, is_copy: bool) -> None:
        """Set what a tuned copy does not share."""
        self._structure, self._is_copy, self._key = structure, is_copy, os.urandom(16).hex()
        self._plans: dict[tuple[Type, ...], Plan] = {}
        self._repeat_plans: dict[tuple[Any, ...], Plan] = {}  # by each argument's dtype or class
        BY_KEY[self._key] = self

    @property
    def structure(self) -> str:
        """How its branches are arranged, which changes its speed and never its results."""
        return self._structure

    def __repr__(self) -> str:
        chosen = "" if self._structure == AS_WRITTEN else f", by {self._structure}"
        return f"<simt function {self._source.name}{chosen}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, like a plain function. Pickle itself refuses a name that leads elsewhere."""
        name = str(vars(self)["__qualname__"])
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            found = pkgutil.resolve_name(path := f"{self.__module__}:{name}")
            is_alike = found is vars(self)["__wrapped__"] or found._source is self._source
            # A copy may hold the name here, after `f = f.tune(...)`, but not in another process.
            if is_alike and (self._is_copy or found is not self):
                return _find, (path, self._max_iterations, self._structure)
        return name

    def __deepcopy__(self, memo: Any = None) -> "Function":
        return self  # Nothing in it can change.

    __copy__ = __deepcopy__
    __prepare_scriptable__ = dispatch.refuse_script

    def __call__(self, /, *args: Any, out: Any = None, **keywords: Any) -> Any:
        """Apply the function to each element. The arguments broadcast, as in NumPy."""
        if out is not None and "out" in self._names[len(args) :]:
            raise TypeError(
                f"out= names the array for the result, but {self._source.name} has a parameter "
                "out too; pass that one by position, or rename it"
            )
        args = self._in_order(args, keywords)
        if front := dispatch.front_end("simt", *args, out):
            return front.apply(self, args, out)
        result = self._evaluate(dispatch.host(), args, out)
        return out if out is not None else result if result.ndim else result[()]

    def analyze(self, /, *args: Any, **keywords: Any) -> Analysis:
        """Run on these arguments, and count each line's warps, active lanes and divergence."""
        args = self._in_order(args, keywords)
        routine, inputs, shape = self._bind(dispatch.host(), args)
        if routine not in self._analyzers:
            self._analyzers[routine] = Analyzer(routine)
        return self._analyzers[routine].run(inputs, shape)

    @dispatch.uncompiled
    def tune(self, /, *sample: Any, **keywords: Any) -> "Function":
        """Time each structure on these arguments, print the times, and return the fastest."""
        sample = self._in_order(sample, keywords)
        on = binding.backend_of(self._names, sample)
        timings = tuning.measure(on, *self._bind(on, sample), functools.partial(self._kernels, on))
        print(timings)
        return self._copy(timings.best)

    def emit(self, target: str, *types: Any, derivative: str | None = None) -> str:
        """The source for "cuda", "ascend" or "c". Give `types` if the parameters have none.

        `derivative` names a parameter: the source is then that of the derivative by it.
        """
        plan = Plan(self._routine(*types), self._structure, self._kernels)
        if derivative is not None:
            if derivative not in self._names:
                raise ValueError(
                    f"derivative must name a parameter of {self._source.name} "
                    f"({', '.join(self._names)}), not {derivative!r:.60}"
                )
            plan = plan.derivative(self._names.index(derivative))
        return c_source.translation_unit(plan.restructured(), target)

    @dispatch.uncompiled
    def _evaluate(self, on: Backend, args: Sequence[Any], out: Any = None) -> Buffer:
        kinds = tuple([arg.dtype if type(arg) is np.ndarray else type(arg) for arg in args])
        plan = self._repeat_plans.get(kinds) if out is None else None
        if plan and (result := plan.repeat(args)) is not None:
            return result
        values = binding.read(on, self._names, args)
        result = (plan := self._plan_for(on, values)).run(on, values, out, args)
        if on is dispatch.host() and all(map(self._fixes_type, plan.routine.parameters, kinds)):
            self._repeat_plans[kinds] = plan
        return result

    def _fixes_type(self, parameter: Var, kind: Any) -> bool:
        """Whether any argument of that kind gives the parameter this type, without widening."""
        is_declared = parameter.name in self._declared
        return kind is parameter.type or kind is float or (kind is int and is_declared)

    def _bind(
        self, on: Backend, args: Sequence[Any]
    ) -> tuple[Routine, list[Buffer], tuple[int, ...]]:
        values = binding.read(on, self._names, args)
        routine = self._plan_for(on, values).routine
        return routine, *binding.bind(on, routine, values)

    def _plan_for(self, on: Backend, values: Sequence[Any]) -> Plan:
        types = list(values)
        for index, value in enumerate(values):
            types[index] = (
                self._number_type(index, value) if type(value) in WEAK else on.dtype(value)
            )
        return self._plan(tuple(types))

    def _number_type(self, index: int, number: int | float) -> Type:
        return self._declared.get(self._names[index]) or binding.number_type(number)

    def _plan(self, arg_types: tuple[Type, ...]) -> Plan:
        """For arguments of these types."""
        if (plan := self._plans.get(arg_types)) is None:
            pairs = zip(self._names, arg_types, strict=True)
            types = [binding.parameter_type(n, self._declared.get(n), type) for n, type in pairs]
            plan = self._plans[arg_types] = Plan(
                self._specialise(types), self._structure, self._kernels
            )
        return plan

    def _copy(self, structure: str) -> "Function":
        """It shares the typed routines and the kernels."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._start(structure, is_copy=True)
        return other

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


def _find(path: str, max_iterations: int, structure: str) -> Function:
    """Pickles name this, so it must keep its path."""
    if isinstance(found := pkgutil.resolve_name(path), Function):
        return found._copy(structure)
    return Function(found, max_iterations=max_iterations, structure=structure)


def _check_options(max_iterations: Any, structure: Any) -> int:
    if not isinstance(structure, str) or structure not in structures.NAMES:
        named = ", ".join(map(repr, structures.NAMES))
        raise ValueError(f"structure must be one of {named}, not {structure!r:.60}")
    return whole_number(max_iterations, "max_iterations", 1, 2**63 - 1)


@overload
def function(
    scalar: _Scalar, *, max_iterations: int | None = ..., structure: str = ...
) -> Function: ...
@overload
def function(
    *, max_iterations: int | None = ..., structure: str = ...
) -> Callable[[_Scalar], Function]: ...
def function(
    scalar: _Scalar | None = None, *, max_iterations: int | None = None,
    structure: str = AS_WRITTEN,
) -> Any:  # fmt: skip
    """Compile a scalar Python function for SIMD lanes, CUDA and Ascend: see docs/simt.md.

    `max_iterations`, by default 100,000, caps each loop whose length depends on the input.
    `structure` is a name that `Function.tune` prints. With only those options, this returns the
    decorator. Given a compiled function, it returns a copy with that structure.
    """
    cap = _check_options(MAX_ITERATIONS if max_iterations is None else max_iterations, structure)
    if scalar is None:
        return functools.partial(function, max_iterations=max_iterations, structure=structure)
    if not isinstance(scalar, Function):
        return Function(scalar, max_iterations=cap, structure=structure)
    if max_iterations not in (None, scalar._max_iterations):
        raise ValueError(
            f"{scalar!r} already has max_iterations={scalar._max_iterations}, not {cap}; "
            "change it where the function is defined"
        )
    return scalar._copy(structure)
