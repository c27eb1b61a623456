"""The layer in one kernel for each bucket, where its rows fit on chip."""

from typing import cast

import torch
import triton
from torch import Tensor

from longtail.backends.tensors.device import EDGE_NS
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.layer_kernels import fused_layer
from longtail.backends.triton.reduce import Source, buckets
from longtail.backends.triton.schedule import SHORT
from longtail.backends.triton.shapes import Launch
from longtail.runtime.backend import Aggregation, Dense

_WIDEST_FUSED = 128  # Wider rows do not fit on chip beside their weights.
_NARROW_WEIGHTS = 64 * 64  # Up to this, a product is small beside its gather.
_LEAST_PANEL = 16  # What the matrix units take.
_ON_ASCEND = Launch(16, 8, 1, 64)
# Rows that cannot be read as vectors take registers for each value's address.
_WITHOUT_VECTORS = Launch(16, 8, 2, 32)


def _kind(on: Accelerator, dtype: torch.dtype) -> str:
    return "16-bit" if dtype != torch.float32 else "TF32" if on.allows_tf32() else "float32"


def _shape(on: Accelerator, kind: str, dense: Dense) -> Launch | None:
    if on.is_ascend:
        return _ON_ASCEND
    size = "narrow" if dense.weight.numel() <= _NARROW_WEIGHTS else "wide"
    return on.shapes[f"{size} {kind} layer"]


def fuses(on: Accelerator, a: Aggregation, dense: Dense) -> bool:
    fits = all(0 < len(weight) <= _WIDEST_FUSED for weight in dense[:2] if weight is not None)
    dtype = a.x.dtype
    return fits and dtype != torch.float64 and _shape(on, _kind(on, dtype), dense) is not None


def _precision(on: Accelerator, kind: str) -> str:
    if on.is_ascend:
        return "hf32" if kind == "TF32" else "ieee"
    return "ieee" if kind == "float32" else "tf32"


def _panel(width: int) -> int:
    return max(_LEAST_PANEL, triton.next_power_of_2(width))


def fuse(on: Accelerator, a: Aggregation, dense: Dense, out: Tensor) -> None:
    segments, width, outputs = a.segments, a.x.shape[1], out.shape[1]
    root_width = 0 if dense.self_weight is None else len(dense.self_weight)
    parameters = [None if values is None else values.contiguous() for values in dense[:3]]
    root_panel = _panel(root_width if on.is_ascend else min(root_width, 32))
    kind = _kind(on, a.x.dtype)
    shape = cast(Launch, _shape(on, kind, dense))
    if not on.is_ascend and any(n % 4 for n in (width, root_width, outputs)):
        shape = _WITHOUT_VECTORS
    tile, warps, unroll, columns = shape
    for source, runs in buckets(on, segments, Source(a.x, segments.columns, a.weights), a.reduce):
        size = len(runs.rows)
        on.launch(
            fused_layer, on.blocks(size, tile, EDGE_NS * (runs.mean_count + 2), on_cube=True),
            *source[:3], runs.starts, runs.counts, runs.rows, size,
            segments.indptr, a.roots, segments.root_rows,
            *parameters, out,
            REDUCE=a.reduce, RELU=dense.relu, PRECISION=_precision(on, kind),
            SPLITS=kind == "16-bit" and not on.is_ascend,
            WIDTH=width, PANEL=_panel(width), ROOT_WIDTH=root_width, ROOT_PANEL=root_panel,
            OUTPUTS=outputs, OUT_PANEL=min(_panel(outputs), columns),
            TILE=tile, ROWS=1 if on.is_ascend else tile,
            UNROLL=1 if runs.mean_count <= SHORT else unroll,
            warps=warps,
        )  # fmt: skip
