"""`longtail demo`."""

from typing import Annotated

import typer
from rich.table import Column, Table

from longtail.cli.console import out


def command(
    clicks: Annotated[int, typer.Option(min=1, help="Rows in the generated log.")] = 4_000_000,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the log and the weights.")] = 0,
) -> None:
    """Hash a generated click log, build its graph and run a fused GraphSAGE layer on it."""
    from longtail.runtime import get_num_threads, host
    from longtail.workflows.demo import run_demo

    out.print(f"{clicks:,} clicks; {host.CPU}, threads: {get_num_threads()}")
    numbers = (Column(name, justify="right") for name in ("Time", "Throughput"))
    table = Table("Step", *numbers, "Against the reference", box=None, pad_edge=False)
    for step in run_demo(clicks, seed):
        speed = f"{step.items / step.seconds / 1e6:,.0f} M {step.unit}/s"
        table.add_row(step.name, f"{step.seconds * 1e3:,.1f} ms", speed, step.checked)
    out.print(table)
