"""The table that `longtail train` prints."""

from collections.abc import Mapping
from dataclasses import Field, fields
from typing import Any

from rich.table import Column, Table

from longtail.cli.console import out, plain

_MOST_ROWS = 30


def print_metrics(metrics: Mapping[str, Any]) -> None:
    """`Outcome.metrics`, and then the last split's figures for `each` of its labels or targets."""
    if not metrics:
        return
    out.print(_table(metrics, "split"), crop=False)
    split, last = [*metrics.items()][-1]
    if 1 < len(each := getattr(last, "each", {})) <= _MOST_ROWS:
        out.print()
        out.print(_table(each, split), crop=False)


def _table(rows: Mapping[str, Any], heading: str) -> Table:
    shown = [
        field
        for field in fields(next(iter(rows.values())))
        if any(isinstance(getattr(row, field.name), int | float) for row in rows.values())
    ]
    headings = (field.metadata.get("heading", field.name) for field in shown)
    columns = (Column(heading, justify="right", no_wrap=True) for heading in headings)
    table = Table(Column(heading, overflow="fold"), *columns, box=None, pad_edge=False)
    for name, row in rows.items():
        table.add_row(plain(name), *(_cell(getattr(row, field.name), field) for field in shown))
    return table


def _cell(value: float | None, field: Field[Any]) -> str:
    usual = "," if isinstance(value, int) else ".4f"
    return "-" if value is None else format(value, field.metadata.get("format", usual))
