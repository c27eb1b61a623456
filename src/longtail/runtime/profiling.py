"""Where the time of each operator call went."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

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


class Relay(Protocol):
    """Takes a thread's profiles to the threads on which a framework runs its backward passes."""

    def add(self, profile: Profile, /) -> None: ...

    def remove(self, profile: Profile, /) -> None: ...

    def received(self) -> Sequence[Profile]:
        """Those of the thread whose backward pass is running on this one."""


_relays: list[Relay] = []
_open: dict[int, Profile] = {}  # Of all threads, by `id`.
_profiles: ContextVar[tuple[Profile, ...]] = ContextVar("profiles", default=())
_call: ContextVar[Call | None] = ContextVar("call", default=None)
# `nullcontext()`, with builtins for methods: Python's own would show beside a small call.
_UNRECORDED = type("Unrecorded", (), {"__enter__": int, "__exit__": "".format})()

# True while any thread has a profile, so a call that skips `record` for speed must not. The
# variable is never set: its `get` is the quickest call that there is.
active = ContextVar("open", default=_open).get


def add_relay(relay: Relay) -> None:
    _relays.append(relay)
    for result in _profiles.get():  # A front end may be loaded inside a profile.
        relay.add(result)


def recording() -> list[Profile]:
    """The profiles that a call on this thread belongs to."""
    found = [*_profiles.get(), *(result for relay in _relays for result in relay.received())]
    return list({id(result): result for result in found if id(result) in _open}.values())


@contextmanager
def profile() -> Iterator[Profile]:
    """Record the operator calls that this thread makes in the block. Print the result.

    That includes the backward passes that it starts, on whichever thread torch runs them.
    """
    result = Profile()
    token, _open[id(result)] = _profiles.set((*_profiles.get(), result)), result
    for relay in _relays:
        relay.add(result)
    try:
        yield result
    finally:
        del _open[id(result)]
        for relay in _relays:
            relay.remove(result)
        _profiles.reset(token)


def record(name: str, nbytes: int) -> AbstractContextManager[None]:
    """Wraps an operator's work. Operators that it calls count as part of it."""
    if _open and _call.get() is None and (profiles := recording()):
        return _record(Call(name, nbytes), profiles)
    return _UNRECORDED


@contextmanager
def _record(call: Call, profiles: list[Profile]) -> Iterator[None]:
    token = _call.set(call)
    began = time.perf_counter()
    try:
        yield
    finally:
        _call.reset(token)
    call.seconds = time.perf_counter() - began
    for result in profiles:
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
