"""The terminal: results on standard output; notices, errors and progress on standard error."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from longtail.io.progress import Report, silent
from longtail.workflows import torchrun

# Markup is off, so that a column named "[red]" stays text. Pass a `Text` for style.
out = Console(markup=False, highlight=False, emoji=False)
_err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_SECONDS_BEFORE_A_BAR = 0.5
# Control characters and direction overrides, with which a file could rewrite the terminal.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(value: object, style: str = "") -> Text:
    """Users' text, safe to print: no markup, and control characters spelled out."""
    return Text(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(value)), style=style)


def print_error(message: object) -> None:
    _err.print(Text.assemble(("error: ", "bold red"), plain(message)), soft_wrap=True)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = ("warning: ", "yellow") if record.levelno >= logging.WARNING else ""
        _err.print(Text.assemble(label, plain(record.getMessage())), soft_wrap=True)


@contextmanager
def notices() -> Iterator[None]:
    """Show what the library logs, from INFO up."""
    logger, handler = logging.getLogger("longtail"), _Notices()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def progress(output: str | None = None) -> Iterator[Report]:
    """A `Report` that draws a bar on a terminal, once the work has proved to be long."""
    would_cut_in = output == "-" and out.is_terminal  # Among the rows.
    if not _err.is_terminal or would_cut_in or not torchrun.is_rank_zero():
        yield silent
        return
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=_err,
        transient=True,
        redirect_stdout=False,  # Standard output may be carrying the result.
    )
    started = time.monotonic()
    current, task = "", bar.add_task("", total=None)

    def report(stage: str, done: float, total: float | None) -> None:
        nonlocal current, task
        if stage != current:
            bar.remove_task(task)
            current, task = stage, bar.add_task(plain(stage).plain, total=total)
        bar.update(task, completed=done, total=total)
        if time.monotonic() - started > _SECONDS_BEFORE_A_BAR:
            bar.start()

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
