"""What a call needs that depends only on its arguments' types, worked out once."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.runtime import arrays, buffers, dispatch, profiling
from longtail.runtime.backend import Backend, Buffer, Elementwise
from longtail.runtime.concurrency import cached_property
from longtail.simt import binding, caps, structures
from longtail.simt.differentiation.derivatives import derivative
from longtail.simt.saving import text
from longtail.simt.tree import Routine, Type


class Kernels:
    """Those of one function, which its plans and its tuned copies share."""

    def __init__(self) -> None:
        self._compiled: dict[tuple[Backend, Routine, Type | None], Elementwise] = {}

    def __call__(self, on: Backend, routine: Routine, stored: Type | None = None) -> Elementwise:
        if (on, routine, stored) not in self._compiled:
            self._compiled[on, routine, stored] = on.compile(routine, stored)
        return self._compiled[on, routine, stored]


class Plan:
    """A routine, before it is given its `structure`.

    If it is a derivative, `by` lists the parameters by which that of the `origin` was taken.
    """

    def __init__(
        self, routine: Routine, structure: str, kernels: Kernels, origin: "Plan | None" = None,
        by: tuple[int, ...] = (),
    ) -> None:  # fmt: skip
        self.routine, self.structure, self.origin, self.by = routine, structure, origin or self, by
        self.names = [parameter.name for parameter in routine.parameters]
        self._kernels = kernels
        self._ready: dict[Backend, tuple[Routine, Elementwise]] = {}
        self._derivatives: dict[int, Plan] = {}

    @cached_property
    def text(self) -> str:
        """The origin's, which `plan_of` reads in any process."""
        return self.origin.text if self.by else text.write(self.routine, self.structure)

    def restructured(self) -> Routine:
        return structures.restructured(self.routine, self.structure)

    def derivative(self, index: int) -> "Plan":
        """By that parameter. It raises CompileError if there is none."""
        if index not in self._derivatives:
            found, by = derivative(self.routine, index), (*self.by, index)
            self._derivatives[index] = Plan(found, self.structure, self._kernels, self.origin, by)
        return self._derivatives[index]

    def run(
        self, on: Backend, values: Sequence[binding.Argument], out: Any = None,
        originals: Sequence[Any] = (),
    ) -> Buffer:  # fmt: skip
        """`originals` are the arguments before they were read, which `out` must not overlap."""
        inputs, shape = binding.bind(on, self.routine, values)
        if out is None:
            target = on.empty(shape, self.routine.type)
        else:
            named = {f"the argument {n}": arg for n, arg in zip(self.names, originals, strict=True)}
            target = buffers.as_output(on, out, shape, (self.routine.type,), named)
        routine, kernel = self._ready.get(on) or self._compile(on)
        with on.record(routine.source.name, sum([a.nbytes for a in inputs], target.nbytes)):
            caps.check(kernel.run(inputs, target), on, routine, inputs, shape)
        return target

    def repeat(self, args: Sequence[Any]) -> np.ndarray | None:
        """`run` on the host, for Python numbers and arrays that have their parameters' types.

        It returns None unless the arrays also have one shape, and need no copy.
        """
        inputs, shape = [*args], None
        for index, arg in enumerate(args):
            if type(arg) is not np.ndarray:
                parameter = self.routine.parameters[index]
                inputs[index] = binding.rounded(parameter.name, arg, parameter.type)
            elif arg.flags.carray and (shape is None or arg.shape == shape):
                shape = arg.shape
            else:
                return None
        if shape is None or profiling.active():
            return None
        routine, kernel = self._ready[on := dispatch.host()]
        if (note := kernel.run(inputs, out := arrays.empty(shape, routine.type))) is not None:
            caps.check(note, on, routine, inputs, shape)
        return out

    def _compile(self, on: Backend) -> tuple[Routine, Elementwise]:
        routine = self.restructured()
        return self._ready.setdefault(on, (routine, self._kernels(on, routine)))


@functools.cache  # Compiled code is never unloaded, so forgetting a plan would free little.
def plan_of(line: str) -> Plan:
    return Plan(*text.read(line), Kernels())
