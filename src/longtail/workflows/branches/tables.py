"""A study as tables for the terminal."""

from rich import box
from rich.console import Group
from rich.table import Column, Table

from longtail.workflows.branches.study import Study


def _table(*columns: str, numbers: tuple[str, ...] = ()) -> Table:
    right = (Column(name, justify="right", overflow="fold") for name in numbers)
    left = (Column(name, overflow="fold") for name in columns)
    return Table(*left, *right, box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))


def render(study: Study) -> Group:
    heading = (
        f"{study.inputs:,} inputs in warps of 32, on {study.device}.\n"
        f"Cycles: {study.cycle_counter}.\n"
        f"Times are for one launch: the median and quartiles of {study.rounds} rounds."
    )
    legend = "Cases from the fastest. < is a clear gap and ~ is one within noise."
    return Group(heading, _measurements(study), legend, _findings(study))


def _measurements(study: Study) -> Table:
    table = _table("Batch", "Case", "Results", numbers=("Cycles", "µs", "Quartiles", "Lanes"))
    before = None
    for row in study.measurements:
        batch = f"{row.function} {row.batch}"
        table.add_row(
            "" if batch == before else batch, f"{row.case} {row.structure}",
            f"{row.wrong:,} WRONG" if row.wrong else "correct", f"{row.cycles:,.0f}",
            f"{row.microseconds:,.2f}", "{:,.2f}-{:,.2f}".format(*row.microseconds_quartiles),
            f"{row.lane_use:.0%}",
        )  # fmt: skip
        before = batch
    return table


def _findings(study: Study) -> Table:
    judged = any(finding.expected for finding in study.findings)
    table = _table("Batch", "Measured", *("Expected", "Verdict") * judged)
    for finding in study.findings:
        verdict = [finding.expected or "", finding.verdict or ""] * judged
        table.add_row(f"{finding.function} {finding.batch}", finding.measured, *verdict)
    return table
