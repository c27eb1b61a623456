"""Pooling from int8 and int4 tables. A row becomes floats in registers, and nowhere else."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32

from longtail.backends.cpu import rows
from longtail.backends.cpu.pool import Pool, TableReader
from longtail.backends.cpu.reduce import edges_ahead, prefetching, reduce_whole_rows
from longtail.backends.cpu.rows import KEEP, MOST_REGISTERS, PIECE, Fold, Gather
from longtail.backends.cpu.shape import split_row
from longtail.embedding.quantized import Quantized
from longtail.runtime import dequantizing, host
from longtail.runtime.arrays import FLOAT32, INT64, empty
from longtail.runtime.backend import Aggregation, Hashing, Segments
from longtail.runtime.kernel import helper
from longtail.runtime.memory import keep_loop_rolled, prefetch, prefetch_far
from longtail.runtime.unaligned import read32
from longtail.runtime.vector import Vector, full


class _QuantizedTable(NamedTuple):
    """The compile-time constants of an int8 or int4 table."""

    fold: Fold
    bits: int
    is_even: bool
    lines: int  # The most cache lines that a row lies in.

    def reader(self) -> TableReader:
        fold, bits, is_even, lines = self
        lanes, count = fold.registers
        load, include = (
            dequantizing.loader(bits, lanes, count, is_even),
            rows.combiner(fold.combine),
        )
        fetch_line, line_bytes = prefetch_far if fold.is_far else prefetch, host.LINE_BYTES

        @helper
        def stride(g: Gather) -> int:
            return (g.width * bits + 7 >> 3) + bits

        @helper
        def filled(g: Gather, value: float) -> Vector:
            return full(g.pieces, value, lanes, count)

        @helper
        def fetch(g: Gather, edge: int) -> None:
            row = g.x + g.columns[edge] * stride(g)
            for line in range(lines - 1):
                fetch_line(row + line * line_bytes)
            fetch_line(row + (stride(g) - 1))

        @helper
        def panel_of(g: Gather, edge: int, at: int) -> Vector:
            row = g.x + g.columns[edge] * stride(g)
            numbers = row + (stride(g) - bits)
            if bits == 8:
                scale, offset = read32(numbers), read32(numbers + 4)
            else:
                scale, offset = read32(numbers) << 16, read32(numbers) >> 16 << 16
            return load(row, at, g.panel, uint32(scale).view(float32), uint32(offset).view(float32))

        @helper
        def fold_range(
            result: Vector, g: Gather, at: int, edge: int, end: int, fetches: bool
        ) -> Vector:
            while edge < end:
                keep_loop_rolled()
                if fetches:
                    fetch(g, edge + g.ahead)
                result, edge = include(result, panel_of(g, edge, at), g.weights, edge), edge + 1
            return result

        @helper
        def fold_edges(result: Vector, g: Gather, at: int, begin: int, end: int) -> Vector:
            if at == 0 and end + g.ahead < g.prefetch_end:
                fetch(g, end + g.ahead)  # The id at `end` may be missing, and so get no turn.
                return fold_range(result, g, 0, begin, end, True)
            return fold_range(result, g, at, begin, end, False)

        return TableReader(filled, fetch, fold_edges, rows.identity(fold))


class _QuantizedPool(Pool):
    def _plan_reader(self, table: Quantized, mode: str) -> tuple[Any, Gather, int]:
        registers, panel = split_row(table.dim, FLOAT32, MOST_REGISTERS)
        stride = table.rows.shape[1]
        prefetches, is_far = table.nbytes > host.L2_BYTES, prefetching(table.rows, stride)[1]
        # A table starts on a multiple of 8 bytes. One that does not loses speed only.
        lines = -(-(stride - math.gcd(stride, 8)) // host.LINE_BYTES) + 1
        fold = Fold(rows.combine_of(mode), registers, 1, is_far, False)
        ahead = edges_ahead(lines * host.LINE_BYTES, is_far or host.PREFETCHES_DEEPLY)
        template = Gather(
            None, None, None, None, None, None, np.empty(0, FLOAT32), 0, table.dim, panel, KEEP,
            ahead, prefetches,
        )  # fmt: skip
        # No bursts: decoding gives the loop enough to do while its rows come.
        return _QuantizedTable(fold, table.bits, table.dim % 2 == 0, lines), template, 0

    def __call__(
        self, table: np.ndarray, ids: np.ndarray, bounds: np.ndarray, longest: int,
        factors: np.ndarray | None, out: np.ndarray, slots: np.ndarray | None,
        sizes: np.ndarray | None,
    ) -> bool:  # fmt: skip
        if not self.has_huge_bag(bounds, longest):
            return super().__call__(table, ids, bounds, 0, factors, out, slots, sizes)
        # Each piece is pooled as a bag, by any worker, and then the pieces are pooled as floats.
        counts = -(-np.diff(bounds) // PIECE)
        firsts, bags = np.append(0, counts.cumsum()), np.repeat(np.arange(len(counts)), counts)
        cuts = np.append(bounds[bags] + (np.arange(len(bags)) - firsts[bags]) * PIECE, bounds[-1])
        pieces, found = empty((len(bags), self.dim), FLOAT32), np.empty(len(bags), INT64)
        are_rows = super().__call__(table, ids, cuts, 0, factors, pieces, slots, found)
        totals, kept = np.diff(np.append(0, found.cumsum())[firsts]), np.flatnonzero(found)
        shares = (
            (found[kept] / totals[bags[kept]]).astype(FLOAT32) if self._mode == "mean" else None
        )
        segments, combine = (
            Segments(kept.searchsorted(firsts), kept, 0),
            rows.combine_of(self._mode),
        )
        reduce_whole_rows(Aggregation(segments, pieces, combine, shares), out.reshape(-1, self.dim))
        if sizes is not None:
            sizes[:] = totals
        return are_rows


def plan_pool(table: Any, hashing: Hashing | None, id_type: np.dtype, mode: str) -> Pool:
    return (_QuantizedPool if isinstance(table, Quantized) else Pool)(table, hashing, id_type, mode)
