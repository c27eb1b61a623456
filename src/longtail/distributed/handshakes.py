"""The small message that goes before every exchange, so that no rank is left waiting in one.

It has one shape, wherever it is sent from. A rank that fails sends it at once, and so reaches the
others at whatever exchange is their next. They allocate before the handshake: between it and
its exchange there is nothing left to fail.
"""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from longtail.distributed.errors import PackedError
from longtail.runtime.concurrency import uninterrupted

_FAILED = -1  # In place of a tag.
_serials = itertools.count()


class _Message(NamedTuple):
    tag: int  # A checksum of the task and step that its sender is in.
    serial: int  # Differs between its sender's handshakes.
    rows: int  # Those that will follow, for this rank.
    most: int  # Those that will follow, for the rank that gets most.
    room: int  # Those that its sender has allocated for.


class _GroupState:
    """This process's current task in one group, and whether the others expect a handshake."""

    task = "an exchange"
    is_awaited = True  # False once the others know of a failure, have left, or cannot be reached.


# By id: a group that is kept alive keeps its threads.
_states: defaultdict[int, _GroupState] = defaultdict(_GroupState)


def _state_of(group: Any) -> _GroupState:
    return _states[id(group or dist.group.WORLD)]


def device_for(group: Any) -> torch.device:
    """One for all of a group's small messages: sent on two, they would never match."""
    return torch.device(dist.distributed_c10d._get_object_coll_device(group))


@contextmanager
def reporting(group: Any, task: str | None = None) -> Iterator[None]:
    """An error in the block becomes every rank's, if the others have a handshake ahead of them."""
    state = _state_of(group)
    outer = state.task
    state.task, state.is_awaited = task or outer, True
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        report(group, error)
        raise
    finally:
        state.task = outer


def report(group: Any, error: BaseException) -> None:
    """Give the others `error` to raise. This waits for their next handshake."""
    if _state_of(group).is_awaited:
        # If they are gone, the caller's error is the one to show.
        with suppress(RuntimeError), uninterrupted():
            _exchange(group, _FAILED, [0] * dist.get_world_size(group), 0)
            _explain(group, PackedError.of(error))


def leave(group: Any) -> None:
    """No handshake follows, so a later error is this rank's alone."""
    _state_of(group).is_awaited = False


@contextmanager
def handshake(
    group: Any, step: str, counts: Sequence[int] = (), room: int = 0, task: str | None = None
) -> Iterator[list[_Message]]:
    """Each rank's message, if all are well and at this `step`. The block is for the exchange."""
    state = _state_of(group)
    place = f"{task or state.task} ({step})"
    tag = zlib.crc32(place.encode())
    with uninterrupted():  # After a handshake, the others count on the exchange.
        messages = _exchange(group, tag, counts or [0] * dist.get_world_size(group), room)
        if any(message.tag != tag for message in messages):
            raise _error_of(_explain(group, place))
        yield messages
        state.is_awaited = True


def _exchange(group: Any, tag: int, counts: Sequence[int], room: int) -> list[_Message]:
    serial, most = next(_serials), max(counts)
    messages = [_Message(tag, serial, count, most, room) for count in counts]
    ours = torch.tensor(messages, device=device_for(group))
    theirs, ones = torch.empty_like(ours), [1] * len(counts)
    leave(group)  # Until all has gone well: after a timeout, a report would wait as long again.
    dist.all_to_all_single(theirs, ours, ones, ones, group)
    return list(map(_Message._make, theirs.tolist()))


def _explain(group: Any, status: PackedError | str) -> list[PackedError | str]:
    """Each rank's error, or else its place. The tags have told every rank to call this."""
    statuses = [status] * dist.get_world_size(group)
    dist.all_gather_object(statuses, status, group)
    return statuses


def _error_of(statuses: list[PackedError | str]) -> BaseException:
    for rank, status in enumerate(statuses):
        if isinstance(status, PackedError):
            error = status.unpack()
            error.add_note(f"This happened on rank {rank}.")
            return error
    rank = next(rank for rank, place in enumerate(statuses) if place != statuses[0])
    return ValueError(
        f"rank 0 is in {statuses[0]}, but rank {rank} is in {statuses[rank]}; call the sharded "
        "layers, their backward passes and the checkpoints in the same order on every rank"
    )
