"""The `longtail` program.

Each module in this package that defines a function `command` is a command of that module's name.
Such a module imports its workflow inside the function, so that start-up stays fast.
"""

import functools
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated, Any

import typer

import longtail.cli
from longtail.cli.console import notices, print_error
from longtail.runtime.saving import is_out_of_room


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit status."""
    try:
        with notices(), _exit_on_signals():
            _application()(args=arguments, prog_name="longtail")
    except SystemExit as done:
        return int(done.code or 0)
    except KeyboardInterrupt:
        return 130
    return 0


def _application() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_options)
    for module in pkgutil.iter_modules(longtail.cli.__path__):
        command = getattr(import_module(f"longtail.cli.{module.name}"), "command", None)
        if command is not None:
            app.command(module.name)(_with_clear_errors(command))
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"longtail {longtail.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fast operators for long-tailed data."""


def _with_clear_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Bad input and a failing system give one message. Anything else is a bug, with a traceback."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
            sys.stdout.flush()
        except KeyboardInterrupt:
            print_error("interrupted")
            raise typer.Exit(130) from None
        except BrokenPipeError:
            # The reader, such as `head`, has had enough. Keep the flush at exit from failing too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(141) from None
        except Exception as error:
            if isinstance(error, OverflowError) and (flags := _beyond_64_bits(options)):
                print_error(f"{flags} is out of range; give a number that fits in 64 bits")
                raise typer.Exit(1) from None
            is_clear = isinstance(error, ValueError | TypeError | OSError | ImportError)
            if not (is_clear or _is_out_of_memory(error)):
                raise
            # Under torchrun, a note names the rank that failed.
            print_error("\n".join([_describe(error), *getattr(error, "__notes__", ())]))
            raise typer.Exit(1) from None

    return run


def _beyond_64_bits(options: dict[str, Any]) -> str:
    """Such flags are not refused beforehand, since a seed or an upper limit may be of any size."""
    return " or ".join(
        f"--{name.replace('_', '-')}"
        for name, value in options.items()
        if isinstance(value, int) and not -(2**63) <= value < 2**63
    )


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, RuntimeError) and sys.modules.get("torch"):
        from longtail.distributed.errors import is_out_of_memory

        return is_out_of_memory(error)
    return isinstance(error, MemoryError)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, OSError) and is_out_of_room(error):  # A file would have been named.
        return f"standard output: {error.strerror}"
    if _is_out_of_memory(error):
        return f"out of memory. {error}".strip()
    return str(error) or type(error).__name__


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Let `kill` or a closed terminal unwind the stack, so that a half-written output goes."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {signal.SIGTERM: signal.getsignal(signal.SIGTERM)}
    if (hangup := signal.getsignal(signal.SIGHUP)) != signal.SIG_IGN:  # As under nohup.
        before[signal.SIGHUP] = hangup

    def leave(number: int, frame: object) -> None:
        # A closed terminal sends two, and the second would cut the cleaning short.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        sys.exit(128 + number)

    for number in before:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
