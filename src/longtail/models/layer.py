"""A layer as it is saved, and as it is served.

To add a kind of layer: give the torch layer a `_saved()` method that returns a `Saved`, write a
subclass of `Layer` that calls the same algebra in `layers/`, and name it in `kinds.KINDS`.
"""

import functools
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from longtail.layers.toolkit import Affine
from longtail.models.guard import Guard
from longtail.runtime.arrays import FLOAT32, FLOAT64, FLOAT_TYPES, convert, type_name

_Method = TypeVar("_Method", bound=Callable[..., Any])


class Saved(NamedTuple):
    kind: str  # A key of `kinds.KINDS`.
    config: dict[str, Any]  # Whatever JSON can hold.
    # Tensors or arrays on the way out, and arrays on the way in. An embedding's `weight` may be
    # `Quantized`, and its `table` is a SlotTable.
    tensors: dict[str, Any]
    # The layers that it is made of: anything with `_saved()` on the way out, and `Layer`s on the
    # way in, one for each distinct layer.
    layers: Mapping[str, Any] = {}

    def floats(self, name: str, *shape: int | None) -> np.ndarray:
        """A loaded tensor, which must hold floats and have this shape. None is any size."""
        values: np.ndarray = self.tensors[name]
        sizes = zip(values.shape, shape, strict=False)
        fits = values.ndim == len(shape) and all(wanted in (None, size) for size, wanted in sizes)
        if not fits or values.dtype not in FLOAT_TYPES:
            raise ValueError(
                f"{name} is {type_name(values.dtype)} of the shape {values.shape}, "
                f"not floats of the shape {shape}"
            )
        return values

    def parameter(self, name: str, *shape: int | None) -> np.ndarray:
        """16-bit weights are served in float32. A matrix turns from torch's order to [in, out]."""
        values = self.floats(name, *shape)
        dtype = FLOAT64 if values.dtype == FLOAT64 else FLOAT32
        return np.ascontiguousarray(convert(values, dtype).T)

    def optional(self, name: str, *shape: int | None) -> np.ndarray | None:
        return self.parameter(name, *shape) if name in self.tensors else None

    def affine(self, prefix: str, inputs: int | None, outputs: int | None) -> Affine:
        """A Linear, whose tensors' names begin with `prefix`."""
        weight = self.parameter(f"{prefix}weight", outputs, inputs)
        return Affine(weight, self.optional(f"{prefix}bias", weight.shape[1]))

    def conv(self, prefix: str, config: dict[str, Any], kind: str = "SAGEConv") -> "Saved":
        """One graph layer of a larger one."""
        tensors = {n[len(prefix) :]: v for n, v in self.tensors.items() if n.startswith(prefix)}
        return Saved(kind, config, tensors)


class Guarded:
    """What an update changes. Read it only `with self._reading`, and never keep that lock."""

    _guard = Guard()  # Until a model gives it its own. Nothing writes under this one.
    _reading = property(attrgetter("_guard.entrance.lock"))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_guard"}


class UpdatedInPlace:
    def __copy__(self) -> Self:
        """A copy that shared some of its arrays would get only some of an update."""
        return self


def request(method: _Method) -> _Method:
    """A method that sees all of an update or none."""

    @functools.wraps(method)
    def guarded(self: Guarded, *arguments: Any, **options: Any) -> Any:
        with self._reading:
            return method(self, *arguments, **options)

    return cast(_Method, guarded)


class Layer(Guarded):
    """A loaded layer. A subclass refuses damage with a KeyError, TypeError or ValueError."""

    def __init__(self, saved: Saved) -> None:
        self._source = saved

    def _saved(self) -> Saved:
        return self._source

    def _take_values_of(self, newer: Any) -> None:
        """Take over the values of a layer that differs in nothing else. It must not fail."""
        vars(self).update(vars(newer))

    def __repr__(self) -> str:
        tensors = self._source.tensors.items()
        shapes = (f"{name}={v.shape}" for name, v in tensors if hasattr(v, "shape"))
        return f"{self._source.kind}({', '.join(shapes)})"
