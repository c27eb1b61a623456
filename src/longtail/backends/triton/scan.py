"""The range and the order of some integers: on NVIDIA, one launch and one wait."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from longtail.backends.tensors import build
from longtail.backends.triton.accelerator import Accelerator

TILE, MOST_SPANS = 1024, 512


def spans_of(size: int) -> tuple[int, int]:
    """The number and length of spans, one for each block: so few that the host adds them up."""
    span = -(-size // (TILE * MOST_SPANS)) * TILE
    return -(-size // span), span


@triton.jit(do_not_specialize=["size", "span"])
def scan_spans(values: tensor, found: tensor, size: tensor, span: tensor, TILE: constexpr) -> None:
    start = tl.program_id(0).to(tl.int64) * span
    lowest = tl.zeros((TILE,), values.dtype.element_ty) + tl.load(values + start)
    highest, trend = lowest, tl.full((TILE,), 1, tl.int32)
    for first in range(start, start + span, TILE):
        place = tl.minimum(first + tl.arange(0, TILE), size - 1)
        value, earlier = tl.load(values + place), tl.load(values + tl.maximum(place - 1, 0))
        lowest, highest = tl.minimum(lowest, value), tl.maximum(highest, value)
        # Compared, since a difference could wrap round.
        step = ((value > earlier) | (place == 0)).to(tl.int32) - (value < earlier).to(tl.int32)
        trend = tl.minimum(trend, step)
    spans = tl.num_programs(0)
    tl.store(found + tl.program_id(0), tl.min(lowest).to(tl.int64))
    tl.store(found + spans + tl.program_id(0), tl.max(highest).to(tl.int64))
    tl.store(found + 2 * spans + tl.program_id(0), tl.min(trend).to(tl.int64))


def range_and_order(on: Accelerator, values: Tensor) -> tuple[int, int, int]:
    if on.is_ascend:
        return build.range_and_order(on, values)
    spans, span = spans_of(len(values))
    found = on.allocate((3, spans), torch.int64)
    on.launch(scan_spans, spans, values.contiguous(), found, len(values), span, TILE=TILE)
    lowest, highest, trends = found.tolist()
    return min(lowest), max(highest), min(trends)
