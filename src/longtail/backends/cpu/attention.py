"""Attention on the CPU. A row's weights are made in the cache, and used at once.

A hub's pieces each have their own highest score. Their sums are scaled to the row's as they meet.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import uint64

from longtail.backends.cpu import heads
from longtail.backends.cpu.heads import SCALARS_AHEAD, Heads, Panels, after_pieces, head_reducer
from longtail.backends.cpu.reduce import balance
from longtail.backends.cpu.rows import PIECE, piece_at, rows_before
from longtail.backends.cpu.shape import dividing_lanes
from longtail.hashing.algorithms.fmix import of_integer
from longtail.runtime.arrays import empty
from longtail.runtime.backend import DRAWS, Softmax
from longtail.runtime.exponential import exp_below_zero
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, keep_loop_rolled, prefetch
from longtail.runtime.vector import Vector, fma, full, load, store, where


class _Scores(NamedTuple):
    """A `Softmax`, for a kernel."""

    indptr: Pointer
    columns: Pointer
    num_rows: int
    heads: int
    sources: Pointer
    destinations: Pointer
    slope: float
    lowest: float  # Finite, so that a score of -inf has the weight 0, even as a row's highest.
    key: uint64
    threshold: int
    factors: Pointer  # Of a weight that is dropped, and of one that is kept.


class _Hubs(NamedTuple):
    """Each is [edges // PIECE, heads]."""

    highest: Pointer
    sums: Pointer  # Of exp(score - highest)
    factors: Pointer  # exp(highest - the row's highest)


def _scores(softmax: Softmax) -> _Scores:
    segments, sources, destinations, slope, key, threshold = softmax
    return _Scores(
        segments.indptr, segments.columns, segments.num_rows, sources.shape[1], sources,
        destinations, slope, float(np.finfo(sources.dtype).min), uint64(key), threshold,
        np.array([0, softmax.scale_of_kept], sources.dtype),
    )  # fmt: skip


@helper
def _drop(s: _Scores, begin: int, end: int, values: Pointer) -> None:
    if s.threshold:
        first, dropped, kept = begin * s.heads, s.factors[0], s.factors[1]
        for i in range((end - begin) * s.heads):
            draw = np.int32(of_integer(uint64(first + i), s.key) & uint64(DRAWS - 1))
            values[i] *= kept if draw >= np.int32(s.threshold) else dropped


@helper
def _inverse(sums: Vector) -> Vector:
    return where(sums == 0.0, 0.0, 1.0 / sums)


@functools.cache
def _exponentiator(lanes: int) -> Callable[..., tuple[Vector, Vector]]:
    """`exponentials(s, row, head, begin, end, highest, weights)`, for `lanes` heads.

    It fills `weights` with exp(score - highest), where `highest` is first raised to those edges'.
    Gives that, and their sum.
    """

    @helper
    def exponentials(
        s: _Scores, row: int, head: int, begin: int, end: int, highest: Vector, weights: Pointer
    ) -> tuple[Vector, Vector]:
        row_score, sources = (
            load(s.destinations + (row * s.heads + head), lanes, 1),
            s.sources + head,
        )
        place, last = weights + head, s.indptr[s.num_rows] - 1
        for edge in range(begin, end):
            keep_loop_rolled()
            prefetch(sources + s.columns[min(edge + SCALARS_AHEAD, last)] * s.heads)
            score = load(sources + s.columns[edge] * s.heads, lanes, 1) + row_score
            score = where(score < 0.0, score * s.slope, score)
            store(place, score)
            highest, place = where(score > highest, score, highest), place + s.heads
        place, sums = weights + head, full(weights, 0.0, lanes, 1)
        while begin < end:  # In pieces, or a hub's sum would stop growing.
            part = full(weights, 0.0, lanes, 1)
            for _ in range(min(PIECE, end - begin)):
                keep_loop_rolled()
                weight = exp_below_zero(load(place, lanes, 1) - highest)
                store(place, weight)
                part, place = part + weight, place + s.heads
            sums, begin = sums + part, begin + PIECE
        return highest, sums

    return exponentials


@kernel_family
def _attend_pieces(panels: Panels) -> Body:
    lanes = panels.head_lanes
    exponentials, reduce = _exponentiator(lanes), head_reducer(panels)

    def body(start: int, stop: int, worker: int, s: _Scores, h: Heads, hubs: _Hubs) -> None:
        weights = h.scratch + worker * h.room
        for piece in range(start, stop):
            row, begin, is_whole = piece_at(s.indptr, s.num_rows, piece)
            if is_whole:
                end, at = begin + PIECE, piece * s.heads
                for head in range(0, s.heads, lanes):
                    lowest = full(weights, s.lowest, lanes, 1)
                    highest, sums = exponentials(s, row, head, begin, end, lowest, weights)
                    store(hubs.highest + (at + head), highest)
                    store(hubs.sums + (at + head), sums)
                _drop(s, begin, end, weights)
                reduce(h, begin, begin, end, weights, None, None, h.pieces + at * h.width)

    return body


@kernel_family
def _attend_rows(panels: Panels) -> Body:
    lanes = panels.head_lanes
    exponentials, reduce = _exponentiator(lanes), head_reducer(panels)

    def body(
        start: int, stop: int, worker: int,
        s: _Scores, h: Heads, hubs: _Hubs, row_cost: int, out: Pointer,
    ) -> None:  # fmt: skip
        scales = h.scratch + worker * h.room
        weights, first_row = scales + s.heads, rows_before(s.indptr, s.num_rows, row_cost, start)
        for row in range(first_row, rows_before(s.indptr, s.num_rows, row_cost, stop)):
            first, end = s.indptr[row], s.indptr[row + 1]
            begin = after_pieces(first, end)
            for head in range(0, s.heads, lanes):
                highest = full(weights, s.lowest, lanes, 1)
                for piece in range(first // PIECE, begin // PIECE):
                    keep_loop_rolled()
                    score = load(hubs.highest + (piece * s.heads + head), lanes, 1)
                    highest = where(score > highest, score, highest)
                highest, sums = exponentials(s, row, head, begin, end, highest, weights)
                for piece in range(first // PIECE, begin // PIECE):
                    keep_loop_rolled()
                    at = piece * s.heads + head
                    factor = exp_below_zero(load(hubs.highest + at, lanes, 1) - highest)
                    store(hubs.factors + at, factor)
                    sums = fma(load(hubs.sums + at, lanes, 1), factor, sums)
                store(scales + head, _inverse(sums))
            _drop(s, begin, end, weights)
            target = out + row * s.heads * h.width
            reduce(h, first, begin, end, weights, hubs.factors, scales, target)

    return body


def attend(softmax: Softmax, x: np.ndarray, out: np.ndarray) -> None:
    if out.size:
        scores, (panels, h, tasks, row_cost) = _scores(softmax), heads.prepare(softmax.segments, x)
        hubs = _Hubs(*np.empty((3, len(h.pieces), h.heads), h.pieces.dtype))
        _attend_pieces(panels).run(heads.tasks_of_pieces(h), scores, h, hubs)
        _attend_rows(panels).run(tasks, scores, h, hubs, row_cost, out)


@kernel_family
def _softmax_backward(lanes: int) -> Body:
    exponentials = _exponentiator(lanes)

    @helper
    def weighted_sum(weights: Pointer, values: Pointer, edges: int, step: int) -> Vector:
        sums = full(weights, 0.0, lanes, 1)
        for first in range(0, edges, PIECE):
            part = full(weights, 0.0, lanes, 1)
            for edge in range(first, min(first + PIECE, edges)):
                keep_loop_rolled()
                at = edge * step
                part = fma(load(weights + at, lanes, 1), load(values + at, lanes, 1), part)
            sums = sums + part
        return sums

    def body(
        start: int, stop: int, worker: int,
        s: _Scores, row_cost: int, gradient: Pointer, weights: Pointer, of_rows: Pointer,
    ) -> None:  # fmt: skip
        first_row = rows_before(s.indptr, s.num_rows, row_cost, start)
        for row in range(first_row, rows_before(s.indptr, s.num_rows, row_cost, stop)):
            begin, end = s.indptr[row], s.indptr[row + 1]
            w, g = weights + begin * s.heads, gradient + begin * s.heads
            _drop(s, begin, end, g)
            for head in range(0, s.heads, lanes):
                lowest, sums = full(w, s.lowest, lanes, 1), full(w, 0.0, lanes, 1)
                scale = _inverse(exponentials(s, row, head, begin, end, lowest, w)[1])
                mean = scale * weighted_sum(w + head, g + head, end - begin, s.heads)
                row_score = load(s.destinations + (row * s.heads + head), lanes, 1)
                for edge in range(begin, end):
                    keep_loop_rolled()
                    at = edge * s.heads + head
                    weight = scale * load(weights + at, lanes, 1)
                    slope = weight * (load(gradient + at, lanes, 1) - mean)
                    score = (
                        load(s.sources + (s.columns[edge] * s.heads + head), lanes, 1) + row_score
                    )
                    slope = where(score > 0.0, slope, slope * s.slope)
                    store(weights + at, weight)
                    store(gradient + at, slope)
                    sums = sums + slope
                store(of_rows + (row * s.heads + head), sums)
            _drop(s, begin, end, w)

    return body


def softmax_backward(softmax: Softmax, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weights = empty(gradient.shape, gradient.dtype)
    of_rows = empty(softmax.destination_scores.shape, gradient.dtype)
    if of_rows.size:
        count = of_rows.shape[1]
        tasks, row_cost = balance(softmax.segments, 4 + count, 40)
        code = _softmax_backward(dividing_lanes(count, gradient.dtype))
        code.run(tasks, _scores(softmax), row_cost, gradient, weights, of_rows)
    return weights, of_rows
