"""A layer as it is saved, and as it is served.

To add a kind of layer: give the torch layer a `_saved()` method that returns a `Saved`, write a
subclass of `Layer` that calls the same algebra in `layers/`, and name it in `storage.KINDS`.
"""

from typing import Any, NamedTuple

import numpy as np

from longtail.layers.toolkit import Affine
from longtail.runtime.arrays import FLOAT32, FLOAT64, FLOAT_TYPES, convert, type_name


class Saved(NamedTuple):
    kind: str  # A key of `storage.KINDS`.
    config: dict[str, Any]  # Whatever JSON can hold.
    tensors: dict[str, Any]  # Tensors or arrays on the way out; arrays on the way in.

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


class Layer:
    """A loaded layer. A subclass refuses damage with a KeyError, TypeError or ValueError."""

    def __init__(self, saved: Saved) -> None:
        self._source = saved

    def _saved(self) -> Saved:
        return self._source

    def __repr__(self) -> str:
        shapes = (f"{name}={values.shape}" for name, values in self._source.tensors.items())
        return f"{self._source.kind}({', '.join(shapes)})"
