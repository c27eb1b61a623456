"""What each source line cost a warp on some input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from longtail.runtime import dispatch
from longtail.simt import caps, cpu, lanes, tree
from longtail.simt.source import Source
from longtail.simt.tree import WARP, Routine


@dataclass(frozen=True)
class Line:
    """`warps` counts runs: a warp adds one for each call or loop turn that reaches the line."""

    file: str
    number: int
    text: str
    warps: int
    lanes: int
    divergent: int | None  # runs in which the lanes went both ways; None if it is no branch

    @property
    def lane_use(self) -> float:
        return self.lanes / (WARP * self.warps) if self.warps else 0.0


@dataclass(frozen=True)
class Analysis:
    """The counts of one run. Print it to see them beside the source."""

    inputs: int
    warps: int
    operations: int  # issued for whole warps
    lane_use: float  # the share of lanes that were active in those operations
    divergent: int
    lines: tuple[Line, ...]
    _sources: tuple[Source, ...] = field(repr=False, compare=False)

    def __str__(self) -> str:
        counted = {(line.file, line.number): line for line in self.lines}
        rows = [
            f"{self.inputs:,} inputs in {self.warps:,} warps of {WARP}: lane use "
            f"{self.lane_use:.1%}, {self.divergent:,} divergent branches"
        ]
        for source in self._sources:
            rows += ["", f"{'warps':>10} {'lanes':>6} {'divergent':>10}  {source.file}"]
            margin = source.definition.col_offset
            for number, text in enumerate(source.lines, source.first_line):
                counts = _columns(counted.get((source.file, number)))
                text = text[:margin].lstrip() + text[margin:]
                rows.append(f"{counts} {number:>5}  {text}".rstrip())
        return "\n".join(rows)

    __repr__ = __str__


def _columns(line: Line | None) -> str:
    if line is None:
        return " " * 28
    share = f"{line.lane_use:.0%}" if line.warps else "-"
    divergent = "" if line.divergent is None else f"{line.divergent:,}"
    return f"{line.warps:>10,} {share:>6} {divergent:>10}"


class Analyzer:
    """A build of a routine that counts as it runs."""

    def __init__(self, root: Routine) -> None:
        self._statements = [
            (routine, statement)
            for routine in (root, *tree.routines(root)[:-1])
            for statement in tree.statements(routine.body)
        ]
        rows = {statement: row for row, (_, statement) in enumerate(self._statements)}
        self._root, self._kernel = root, cpu.Kernel(root, rows=rows)

    def run(self, inputs: Sequence[np.ndarray], shape: tuple[int, ...]) -> Analysis:
        counts = np.zeros((len(self._statements), len(lanes.COLUMNS)), np.int64)
        size = math.prod(shape)
        note = self._kernel.count(inputs, np.empty(size, self._kernel.result_type), counts)
        caps.check(note, dispatch.host(), self._root, inputs, shape)
        weights = np.array([tree.operations(statement) for _, statement in self._statements])
        issued, useful = (int(weights @ counts[:, k]) for k in (lanes.WARPS, lanes.LANES))
        return Analysis(
            inputs=size, warps=-(-size // WARP), operations=issued,
            lane_use=useful / (WARP * issued) if issued else 0.0,
            divergent=int(counts[:, lanes.DIVERGENT].sum()), lines=self._lines(counts),
            _sources=tuple(dict.fromkeys(routine.source for routine, _ in self._statements)),
        )  # fmt: skip

    def _lines(self, counts: np.ndarray) -> tuple[Line, ...]:
        """A line shows its first statement, summed over the function's specialisations."""
        seen: set[tuple[Routine, int]] = set()
        rows: dict[tuple[Source, int, bool], list[int]] = {}
        for row, (routine, statement) in enumerate(self._statements):
            if (routine, statement.line) not in seen:
                seen.add((routine, statement.line))
                key = routine.source, statement.line, isinstance(statement, tree.If | tree.While)
                rows.setdefault(key, []).append(row)
        lines = []
        for (source, number, branches), members in rows.items():
            warps, active, divergent = counts[members, :3].sum(axis=0).tolist()
            text = source.text(number).strip()
            lines.append(
                Line(source.file, number, text, warps, active, divergent if branches else None)
            )
        return tuple(lines)
