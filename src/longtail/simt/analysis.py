"""What each source line cost a warp on some input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from longtail.runtime import dispatch
from longtail.simt import caps, tree, walks
from longtail.simt.simd import cpu, lanes
from longtail.simt.source import Source
from longtail.simt.tree import WARP, Routine

_BUILT_IN = Path(__file__).with_name("maths")
_LOOP_COLUMNS = [lanes.ENTRIES, lanes.ENTERED, lanes.ITERATIONS, lanes.WORKING, lanes.WAITING]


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
class Loop:
    """A warp repeats a loop until its last lane is done, and the lanes that are done wait."""

    file: str
    number: int
    text: str
    warps: int  # how many times a warp entered the loop
    lanes: int  # and a lane
    iterations: int  # runs of the body by whole warps
    working: int  # the lanes that began those runs
    waiting: int  # and those that had already left the loop

    @property
    def iterations_per_input(self) -> float:
        return self.working / max(self.lanes, 1)

    @property
    def iterations_per_warp(self) -> float:
        return self.iterations / max(self.warps, 1)

    @property
    def waste(self) -> float:
        return self.waiting / max(self.working + self.waiting, 1)

    def __str__(self) -> str:
        if not self.warps:
            return f"loop on line {self.number}: no input reached it"
        return (
            f"loop on line {self.number}: {self.iterations_per_input:,.1f} iterations per input, "
            f"{self.iterations_per_warp:,.1f} per warp; {self.waste:.0%} of lanes sat waiting"
        )


class Listing(NamedTuple):
    """A function's text without its syntax tree, which a later Python may not unpickle."""

    file: str
    first_line: int
    lines: tuple[str, ...]

    @classmethod
    def of(cls, source: Source) -> "Listing":
        margin = source.definition.col_offset
        lines = tuple(text[:margin].lstrip() + text[margin:] for text in source.lines)
        return cls(source.file, source.first_line, lines)


@dataclass(frozen=True)
class Analysis:
    """The counts of one run. Print it to see them beside the source."""

    inputs: int
    warps: int
    operations: int  # issued for whole warps
    lane_use: float  # the share of lanes that were active in those operations
    divergent: int
    lines: tuple[Line, ...]
    _sources: tuple[Listing, ...] = field(repr=False, compare=False)
    loops: tuple[Loop, ...] = ()  # The default also serves pickles from before there were any.

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 1 pickled each `Source` itself."""
        listings = (Listing.of(s) if isinstance(s, Source) else s for s in state["_sources"])
        vars(self).update(state, _sources=tuple(listings))

    def __str__(self) -> str:
        counted = {(line.file, line.number): line for line in self.lines}
        rows = [
            f"{self.inputs:,} inputs in {self.warps:,} warps of {WARP}: lane use "
            f"{self.lane_use:.1%}, {self.divergent:,} divergent branches"
        ]
        for source in self._sources:
            rows += ["", f"{'warps':>10} {'lanes':>6} {'divergent':>10}  {source.file}"]
            for number, text in enumerate(source.lines, source.first_line):
                counts = _columns(counted.get((source.file, number)))
                rows.append(f"{counts} {number:>5}  {text}".rstrip())
            numbers = range(source.first_line, source.first_line + len(source.lines))
            summaries = [
                str(x) for x in self.loops if x.file == source.file and x.number in numbers
            ]
            rows += ["", *summaries] if summaries else []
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
            for routine in (root, *walks.routines(root)[:-1])
            for statement in walks.statements(routine.body)
        ]
        rows = {statement: row for row, (_, statement) in enumerate(self._statements)}
        self._root, self._kernel = root, cpu.Kernel(root, rows=rows)

    def run(self, inputs: Sequence[np.ndarray], shape: tuple[int, ...]) -> Analysis:
        counts = np.zeros((len(self._statements), len(lanes.COLUMNS)), np.int64)
        size = math.prod(shape)
        note = self._kernel.count(inputs, np.empty(size, self._kernel.result_type), counts)
        caps.check(note, dispatch.host(), self._root, inputs, shape)
        weights = np.array([walks.operations(statement) for _, statement in self._statements])
        issued, useful = (int(weights @ counts[:, k]) for k in (lanes.WARPS, lanes.LANES))
        sources = dict.fromkeys(routine.source for routine, _ in self._statements)
        return Analysis(
            inputs=size, warps=-(-size // WARP), operations=issued,
            lane_use=useful / (WARP * issued) if issued else 0.0,
            divergent=int(counts[:, lanes.DIVERGENT].sum()), lines=self._lines(counts),
            _sources=tuple(map(Listing.of, filter(_is_authors, sources))),
            loops=self._loops(counts),
        )  # fmt: skip

    def _lines(self, counts: np.ndarray) -> tuple[Line, ...]:
        """A line shows its loop, or else its first statement, summed over the specialisations."""
        shown: dict[tuple[Routine, int], int] = {}
        for row, (routine, statement) in enumerate(self._statements):
            if (routine, statement.line) not in shown or _is_loop(statement):
                shown[routine, statement.line] = row
        rows: dict[tuple[Source, int, bool], list[int]] = {}
        for row in shown.values():
            routine, statement = self._statements[row]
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

    def _loops(self, counts: np.ndarray) -> tuple[Loop, ...]:
        totals: dict[tuple[Source, int], np.ndarray] = {}
        for row, (routine, statement) in enumerate(self._statements):
            if _is_loop(statement) and _is_authors(routine.source):
                key = routine.source, statement.line
                totals[key] = totals.get(key, 0) + counts[row, _LOOP_COLUMNS]
        return tuple(
            Loop(source.file, number, source.text(number).strip(), *total.tolist())
            for (source, number), total in totals.items()
        )


def _is_loop(statement: tree.Statement) -> bool:
    return isinstance(statement, tree.For | tree.While)


def _is_authors(source: Source) -> bool:
    return Path(source.file).parent != _BUILT_IN
