"""The device tests as cases: pytest collects them once, and then runs one at a time."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from benchmarks.device_check.stages import Target
from benchmarks.device_check.workers import Skip


class _Listener:
    def __init__(self) -> None:
        self.tests, self.failures, self.skips = [], [], []

    def pytest_itemcollected(self, item: Any) -> None:
        self.tests.append(item.nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self.failures.append(report.longreprtext)
        elif report.skipped:
            self.skips.append(report.longrepr[-1].removeprefix("Skipped: "))

    pytest_collectreport = pytest_runtest_logreport


def _pytest(target: list[Any], *arguments: str) -> tuple[_Listener, int]:
    if find_spec("pytest") is None:
        raise Skip("the device tests need pytest")
    import pytest

    (device, backend, is_rehearsal), listener = Target(*target), _Listener()
    options = [
        f"--device={'cpu' if is_rehearsal else device}",
        f"--backend={backend}",
        "--tb=short",
    ]
    # Its own fault handler would cancel the worker's timer.
    options += ["-qq", "--no-summary", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    options += ["-m", "rehearsal or not rehearsal"] * is_rehearsal
    return listener, pytest.main([*arguments, *options], [listener])


def _judge(listener: _Listener, status: int) -> None:
    assert not listener.failures, "\n".join(listener.failures)
    assert status == 0, f"pytest ended with {status!r}"


def collect(target: list[Any]) -> Iterator[str]:
    """A file that cannot be imported fails this case, and the others' tests still run."""
    # What the compiler makes is the same without a GPU, and is checked in the rehearsal.
    ignored = [] if Target(*target).is_rehearsal else ["--ignore-glob=*test_nvidia_compiler.py"]
    listener, status = _pytest(target, "tests/devices", "--collect-only", *ignored)
    yield from listener.tests
    _judge(listener, status)


def run(target: list[Any], test: str) -> Iterator[Any]:
    listener, status = _pytest(target, test)
    _judge(listener, status)
    if listener.skips:
        raise Skip(listener.skips[0])
    yield from ()
