"""Where the time of each operator call went."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

TORCH = "torch"  # Who ran a call on a device that needed no kernel of ours.


@dataclass
class Call:
    """One operator call. `bytes` is what the algorithm reads and writes, cached or not."""

    name: str
    bytes: int
    seconds: float = 0.0
    busy_seconds: list[float] = field(default_factory=list)  # In kernels, for each worker.
    backend: str = "cpu"  # Whose kernels ran it, such as "triton" or "ascendc+triton".

    @property
    def gb_per_second(self) -> float:
        return self.bytes / self.seconds / 1e9 if self.seconds else 0.0


@dataclass
class Profile:
    calls: list[Call] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [
            f"{'call':<20}{'ms':>10}{'MB':>10}{'GB/s':>8}  {'ran in':<15}busy ms of each worker"
        ]
        for call in self.calls:
            busy = " ".join(f"{seconds * 1e3:.3f}" for seconds in call.busy_seconds)
            lines.append(
                f"{call.name:<20}{call.seconds * 1e3:>10.3f}{call.bytes / 1e6:>10.2f}"
                f"{call.gb_per_second:>8.2f}  {call.backend:<15}{busy}"
            )
        return "\n".join(lines)


_profiles: ContextVar[tuple[Profile, ...]] = ContextVar("profiles", default=())
_settings: list[Callable[[], AbstractContextManager[None]]] = []
_outermost: ContextVar[ExitStack | None] = ContextVar("outermost", default=None)
_call: ContextVar[Call | None] = ContextVar("call", default=None)
# `nullcontext()`, with builtins for methods: Python's own would show beside a small call.
_UNRECORDED = type("Unrecorded", (), {"__enter__": int, "__exit__": "".format})()

active = _profiles.get  # True inside `profile()`.


def hold_in_profiles(setting: Callable[[], AbstractContextManager[None]]) -> None:
    """For a front end, which may be loaded inside a profile."""
    _settings.append(setting)
    if block := _outermost.get():
        block.enter_context(setting())


@contextmanager
def profile() -> Iterator[Profile]:
    """Record this thread's operator calls and backward passes in the block. Print the result."""
    result = Profile()
    with ExitStack() as block:
        block.callback(_profiles.reset, _profiles.set((*active(), result)))
        block.callback(_outermost.reset, _outermost.set(_outermost.get() or block))
        for setting in _settings:
            block.enter_context(setting())
        yield result


def record(name: str, nbytes: int) -> AbstractContextManager[None]:
    """Wraps an operator's work. Operators that it calls count as part of it."""
    return _record(Call(name, nbytes)) if active() and _call.get() is None else _UNRECORDED


@contextmanager
def _record(call: Call) -> Iterator[None]:
    token = _call.set(call)
    began = time.perf_counter()
    try:
        yield
    finally:
        _call.reset(token)
    call.seconds = time.perf_counter() - began
    for result in active():
        result.calls.append(call)


def add_bytes(nbytes: int) -> None:
    """For work whose size is known only once it is done."""
    if call := _call.get():
        call.bytes += nbytes


def ran_in(backend: str) -> None:
    if call := _call.get():
        others = set(call.backend.split("+")) - {"cpu", TORCH}
        call.backend = "+".join(sorted(others | {backend} - {TORCH})) or TORCH


def add_busy(nanoseconds: Sequence[int]) -> None:
    if call := _call.get():
        call.busy_seconds += [0.0] * (len(nanoseconds) - len(call.busy_seconds))
        for worker, spent in enumerate(nanoseconds):
            call.busy_seconds[worker] += spent / 1e9
