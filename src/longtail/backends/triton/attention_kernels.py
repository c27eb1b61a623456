"""The kernels of attention: a softmax that is worked out while its rows are summed.

As in `reduce_kernels`, an item is one head of a run or of an edge, and has one writer.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from longtail.backends.triton.lanes import (
    cells,
    first_item,
    full_column,
    full_tile,
    item_step,
    items_from,
    load_each,
    longest,
    number_of,
    spread,
    widened,
)
from longtail.backends.triton.recipes import hash_of
from longtail.backends.triton.words import add, halves
from longtail.runtime.backend import DRAWS

_DRAW_BITS = tl.constexpr(DRAWS - 1)
_NUMBERS = ["size", "slope", "scale", "key_low", "key_high", "threshold"]


@triton.jit
def _leaky(score: tensor, slope: tensor) -> tensor:
    return tl.where(score < 0, score * slope, score)


@triton.jit
def _dropout(
    low: tensor, high: tensor, scale: tensor, key_low: tensor, key_high: tensor, threshold: tensor,
    NATIVE: constexpr,
) -> tensor:  # fmt: skip
    """The factor of the weight whose place has these halves."""
    draw, _ = hash_of(low, high, key_low, key_high, "fmix64", NATIVE)
    return tl.where((draw & _DRAW_BITS).to(tl.float32) >= threshold, scale, 0.0)


@triton.jit
def _divided(values: tensor, mass: tensor) -> tensor:
    return values / tl.where(mass == 0, 1.0, mass)


@triton.jit(do_not_specialize=_NUMBERS)
def attend_runs(
    x: tensor, columns: tensor, scores: tensor, masses: tensor, row_scores: tensor,
    starts: tensor, counts: tensor, rows: tensor, size: tensor,
    out: tensor, out_peaks: tensor, out_masses: tensor,
    slope: tensor, scale: tensor, key_low: tensor, key_high: tensor, threshold: tensor,
    DROPS: constexpr, NATIVE: constexpr, LOWEST: constexpr, BY_EDGE: constexpr, WHOLE: constexpr,
    HEADS: constexpr, WIDTH: constexpr, ROWS: constexpr, PANEL: constexpr, UNROLL: constexpr,
) -> None:  # fmt: skip
    """For each run, its peak score, and the sums of exp(score - peak) and of that times `x`.

    The first sum is its mass. A `WHOLE` row is divided by it; otherwise run i fills `out[i]`.
    Without `columns` the edges are such pieces, each with its peak as its score, and its mass.
    `BY_EDGE`, edge i reads row i of `x`.
    """
    slope, scale = number_of(slope, scores), number_of(scale, scores)
    for first in range(first_item(ROWS), size, item_step(ROWS)):
        item = items_from(first, ROWS)
        live, run, head = item < size, item // HEADS, item % HEADS
        start, count = load_each(starts + run, live, ROWS), load_each(counts + run, live, ROWS)
        row, steps = (
            load_each(rows + run, live, ROWS).to(tl.int64) * HEADS + head,
            longest(count, ROWS),
        )
        target = row if WHOLE else item
        row_score = 0.0 if columns is None else load_each(row_scores + row, live, ROWS)
        for left in range(0, WIDTH, PANEL):
            at = left + tl.arange(0, PANEL)
            # The first peak is finite, so that a score of -inf weighs 0 even as a row's highest.
            peak = full_column(LOWEST, scores.dtype.element_ty, ROWS)
            total = full_tile(0, scores.dtype.element_ty, ROWS, PANEL)
            mass = total
            for step in range(0, steps, UNROLL):
                for ahead in tl.static_range(UNROLL):  # Independent loads, in flight together.
                    edge, is_edge = start + step + ahead, step + ahead < count
                    source = edge if columns is None else load_each(columns + edge, is_edge, ROWS)
                    place, source = edge * HEADS + head, source.to(tl.int64) * HEADS + head
                    found = x + (place if BY_EDGE else source) * WIDTH + at
                    values = widened(tl.load(found, cells(is_edge, at < WIDTH, ROWS), 0))
                    score = load_each(scores + source, is_edge, ROWS)
                    if columns is not None:
                        score = _leaky(score + row_score, slope)
                    if ROWS > 1:
                        score = tl.where(is_edge, score, float("-inf"))
                    raised = tl.where(score > peak, score, peak)
                    shrink, weight, peak = tl.exp(peak - raised), tl.exp(score - raised), raised
                    added = weight
                    if columns is None:
                        added *= load_each(masses + source, is_edge, ROWS)
                    mass = mass * shrink + spread(added, values, ROWS)
                    if DROPS:
                        low, high = halves(place)
                        weight *= _dropout(low, high, scale, key_low, key_high, threshold, NATIVE)
                    total = total * shrink + values * weight
            if WHOLE:
                total = _divided(total, mass)
            mask = cells(live, at < WIDTH, ROWS)
            tl.store(out + target * WIDTH + at, total.to(out.dtype.element_ty), mask)
            if out_peaks is not None:
                mask = cells(live, at < 1, ROWS)
                tl.store(out_peaks + target + at, spread(peak, total, ROWS), mask)
                tl.store(out_masses + target + at, mass, mask)


@triton.jit(do_not_specialize=_NUMBERS)
def weigh_edges(
    gradient: tensor, columns: tensor, rows: tensor, scores: tensor, row_scores: tensor,
    means: tensor, peaks: tensor, masses: tensor, weights: tensor, size: tensor,
    slope: tensor, scale: tensor, key_low: tensor, key_high: tensor, threshold: tensor,
    DROPS: constexpr, NATIVE: constexpr, HEADS: constexpr, ROWS: constexpr, PANEL: constexpr,
) -> None:  # fmt: skip
    """Fill `weights`, and turn their `gradient` into that of each edge's sum of scores.

    `means` is each row's sum of its weights times their gradients. Here an edge's heads are a row.
    """
    slope, scale = number_of(slope, scores), number_of(scale, scores)
    for first in range(first_item(ROWS), size, item_step(ROWS)):
        edge = items_from(first, ROWS)
        live = edge < size
        source = load_each(columns + edge, live, ROWS).to(tl.int64) * HEADS
        row, place = load_each(rows + edge, live, ROWS).to(tl.int64) * HEADS, edge * HEADS
        for left in range(0, HEADS, PANEL):
            at = left + tl.arange(0, PANEL)
            mask = cells(live, at < HEADS, ROWS)
            score = tl.load(scores + source + at, mask, 0) + tl.load(row_scores + row + at, mask, 0)
            weight = tl.exp(_leaky(score, slope) - tl.load(peaks + row + at, mask, 0))
            weight = _divided(weight, tl.load(masses + row + at, mask, 0))
            of_weight, kept = tl.load(gradient + place + at, mask, 0), weight
            if DROPS:
                low, high = halves(place)
                low, high = add(low, high, at, 0)
                factor = _dropout(low, high, scale, key_low, key_high, threshold, NATIVE)
                of_weight, kept = of_weight * factor, weight * factor
            of_score = weight * (of_weight - tl.load(means + row + at, mask, 0))
            tl.store(weights + place + at, kept, mask)
            tl.store(gradient + place + at, tl.where(score > 0, of_score, of_score * slope), mask)
