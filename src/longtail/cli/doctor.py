import itertools
from typing import Annotated

from typer import Option

from longtail.cli.console import out, plain


def command(
    device: Annotated[
        str | None, Option(metavar="NAME", help="Check only this device, such as cpu or cuda:1.")
    ] = None,
) -> None:
    """Describe this machine, and check every operator on each device."""
    from longtail.runtime import dispatch
    from longtail.workflows.doctor.examination import FAILED, OK, sections
    from longtail.workflows.doctor.facts import facts

    if device is not None:
        dispatch.backend_named(device)
    for name, fact in facts().items():
        out.print(plain(f"{name + ':':<14}{fact}"), soft_wrap=True)
    failures = 0
    names = [device] if device else ["cpu", *dispatch.accelerators()]
    for title, verdicts in itertools.chain.from_iterable(map(sections, names)):
        out.print(plain(f"\n{title}", "bold"))
        for verdict in verdicts:
            style = {OK: "green", FAILED: "bold red"}.get(verdict.status, "dim")
            out.print(f"  {verdict.operator:<27}", plain(verdict.status, style))
            if verdict.detail:
                out.print(plain(verdict.detail), soft_wrap=True)
            failures += verdict.status == FAILED
    if any(name.startswith("npu") for name in names):
        out.print(
            plain("\nPlease send us all of this, even if it passed: we cannot test on an NPU.")
        )
    if failures:
        raise ValueError(f"{failures} of the checks failed; report this output as a bug")
