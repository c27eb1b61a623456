"""What a Graph holds on a device, and its moves between devices."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from longtail.backends.triton import tensors
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.reduce import add_up
from longtail.backends.triton.schedule import DeviceSegments, group
from longtail.graph.order import EdgeOrder
from longtail.graph.parts import Handled, Parts
from longtail.segments.structure import Segments


@dataclass(frozen=True, eq=False)
class DeviceOrder:
    """`EdgeOrder`, with tensors. Edges that meet are added as segments, so without atomics."""

    on: Accelerator
    num_given: int
    num_stored: int
    given: Tensor | None = None
    stored: Tensor | None = None

    def to_stored(self, values: Tensor) -> Tensor:
        if self.given is not None:
            values = values[self.given]
        return values if self.stored is None else add_up(self._by_stored, values)

    def to_given(self, gradient: Tensor) -> Tensor:
        if self.stored is not None:
            gradient = gradient[self.stored]
        return gradient if self.given is None else add_up(self._by_given, gradient)

    @functools.cached_property
    def _by_stored(self) -> DeviceSegments:
        return self._grouped(self.stored, self.num_stored)

    @functools.cached_property
    def _by_given(self) -> DeviceSegments:
        return self._grouped(self.given, self.num_given)

    def _grouped(self, keys: Any, count: int) -> DeviceSegments:
        return DeviceSegments(self.on, *group(self.on, keys, count), len(keys))


@dataclass(frozen=True, eq=False)
class DeviceParts(Handled):
    segments: DeviceSegments
    order: DeviceOrder
    weights: Tensor | None = None

    @property
    def on(self) -> Accelerator:
        return self.segments.on

    @classmethod
    def upload(cls, parts: Parts, on: Accelerator) -> "DeviceParts":
        arrays = parts.arrays()
        if on.is_ascend and "weights" in arrays:
            arrays["weights"] = arrays["weights"].astype("float32")  # It has no float64.
        moved = {name: tensors.upload(on, values) for name, values in arrays.items()}
        return cls._of(on, parts.segments.num_sources, parts.order.num_given, moved)

    def download(self) -> Parts:
        arrays = {name: tensors.download(values) for name, values in self.arrays().items()}
        segments = Segments(
            arrays["indptr"], arrays["indices"], self.segments.num_sources, arrays.get("own_rows")
        )
        order = EdgeOrder(self.order.num_given, arrays.get("given"), arrays.get("stored"))
        return Parts(segments, order, arrays.get("weights"))

    def moved(self, on: Accelerator) -> "DeviceParts":
        moved = {name: values.to(on.device) for name, values in self.arrays().items()}
        return self._of(on, self.segments.num_sources, self.order.num_given, moved)

    @classmethod
    def _of(
        cls, on: Accelerator, num_sources: int, num_given: int, named: dict[str, Tensor]
    ) -> "DeviceParts":
        columns = named["indices"]
        segments = DeviceSegments(on, named["indptr"], columns, num_sources, named.get("own_rows"))
        order = DeviceOrder(on, num_given, len(columns), named.get("given"), named.get("stored"))
        return cls(segments, order, named.get("weights"))

    def stored_weights(self, given: Tensor | None, dtype: torch.dtype) -> Tensor | None:
        """The weights that a kernel on `dtype` reads: the call's own, or else the graph's."""
        dtype = tensors.accumulator(dtype)
        if given is not None:
            return self.order.to_stored(given.to(dtype))
        return None if self.weights is None else self.weights.to(dtype)

    def reverse(self) -> "DeviceParts":
        on, segments, order = self.on, self.segments, self.order
        # Listing the edges in the order they were given makes each new row keep that order.
        firsts = order.given
        if order.given is not None and order.stored is not None:
            merged = order._by_stored
            firsts = order.given[merged.columns[merged.indptr[:-1]]]
        listed = on.arange(segments.num_edges) if firsts is None else firsts.argsort(stable=True)
        indptr, positions = group(on, segments.columns[listed], segments.num_sources)
        old = listed[positions].to(positions.dtype)
        if order.stored is None:
            order = dataclasses.replace(order, given=old if firsts is None else firsts[old])
        else:
            new = torch.empty_like(old)
            new[old] = on.arange(len(old), old.dtype)
            order = dataclasses.replace(order, stored=new[order.stored])
        turned = DeviceSegments(on, indptr, segments.edge_rows()[old], segments.num_rows)
        return DeviceParts(turned, order, None if self.weights is None else self.weights[old])
