"""What `longtail inspect` prints."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from rich import box
from rich.filesize import decimal
from rich.measure import Measurement
from rich.table import Table

from longtail.cli.console import out, plain

if TYPE_CHECKING:
    from longtail.workflows.inspect import Inspection

_TEXT_LENGTH = 32
_ROLES = {
    "table": "As a table, by hash and inspect",
    "edges": "As edges, by embed and train",
    "features": "As --features",
    "labels": "As --labels",
    "graph": "As a graph, by embed and train",
}


def print_inspection(inspection: "Inspection") -> None:
    for reading in inspection.readings:
        out.print(plain(_ROLES[reading.role], "bold"), soft_wrap=True)
        for line in [f"refused: {reading.refusal}"] if reading.refusal else reading.notices:
            out.print(plain(f"  {line}"), soft_wrap=True)
    if inspection.readings and inspection.columns:
        out.print()
    for table in _tables(inspection) if inspection.columns else ():
        # At its natural width: a terminal may wrap a line, but a number must never be cut.
        table.width = Measurement.get(out, out.options.update_width(10_000), table).maximum
        out.print(table, crop=False)
        out.print()


def _tables(inspection: "Inspection") -> Iterator[Table]:
    def table(title: str, cells: dict[str, Callable[[Any], str]]) -> Table:
        made = Table(title=plain(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD)
        made.show_edge = made.pad_edge = False
        made.add_column("column", no_wrap=True)
        for heading in cells:
            made.add_column(heading, justify="right", no_wrap=True)
        for name, found in inspection.columns:
            made.add_row(plain(_short(name)), *(plain(cell(found)) for cell in cells.values()))
        return made

    advice = inspection.columns[0][1].recommendation
    yield table(
        "Ids",
        {
            "rows": lambda r: f"{r.rows:,}",
            "distinct": lambda r: f"{r.distinct:,}",
            "of rows": lambda r: _percent(r.distinct_share),
            "missing": lambda r: _percent(r.missing_share),
            "zero": lambda r: _percent(r.zero_share),
            "text": lambda r: _percent(r.text / max(r.rows, 1)),
        },
    )
    yield table(
        "Integer ids",
        {
            "minimum": lambda r: "-" if r.minimum is None else str(r.minimum),
            "maximum": lambda r: "-" if r.maximum is None else str(r.maximum),
            "negative": lambda r: f"{r.negative:,}",
            "changed\nby int32": lambda r: f"{r.changed_by_int32:,}",
        },
    )
    if any(found.hottest for _, found in inspection.columns):
        yield table(
            "Hottest ids",
            {
                "id": lambda r: _hottest(r, lambda id, _: _short(id)),
                "rows": lambda r: _hottest(r, lambda _, rows: f"{rows:,}"),
                "of rows": lambda r: _hottest(r, lambda _, rows: _percent(rows / r.rows)),
            },
        )
    if hasher := inspection.hasher:
        counts = {found.collisions.num_slots for _, found in inspection.columns if found.collisions}
        where = "" if len(counts) > 1 else f" in {min(counts):,} slots"
        yield table(
            f"Collisions{where}, under {hasher.recipe}",
            {
                **({} if where else {"slots": lambda r: f"{r.collisions.num_slots:,}"}),
                "load": lambda r: f"{r.collisions.load:.3g}",
                "by id": lambda r: _percent(r.collisions.id_share),
                "by traffic": lambda r: _percent(r.collisions.traffic_share),
                "theory": lambda r: _percent(r.collisions.expected_share),
                "chi2/df": lambda r: (
                    f"{r.collisions.chi_square / max(r.collisions.num_slots - 1, 1):.3f}"
                ),
                "p": lambda r: f"{r.collisions.p_value:.2g}",
            },
        )
    yield table(
        f"For {100 * advice.budget:g}% of ids to collide",
        {
            "slots": lambda r: f"{r.recommendation.num_slots:,}",
            f"table of {advice.dim} floats a row": lambda r: decimal(r.recommendation.table_bytes),
        },
    )


def _hottest(found: Any, cell: Callable[[object, int], str]) -> str:
    return "\n".join(cell(id, rows) for id, rows in found.hottest)


def _short(value: object) -> str:
    text = str(value).replace("\n", "\\n")
    return text if len(text) <= _TEXT_LENGTH else text[: _TEXT_LENGTH - 3] + "..."


def _percent(share: float) -> str:
    if 0 < share < 0.00001:
        return "<0.001%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{100 * share:.3g}%"
