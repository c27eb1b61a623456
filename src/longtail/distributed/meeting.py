"""The small message that goes before every exchange, so that no rank is left waiting in one.

It has one shape, wherever it is sent from. A rank that fails sends it at once, and so reaches the
others at whatever exchange is their next. They allocate before they meet: between a meeting and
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

_FAILED = -1  # In place of a mark.
_serials = itertools.count()


class Message(NamedTuple):
    mark: int  # Of what its sender is doing.
    serial: int  # Differs between its sender's meetings.
    rows: int  # Those that will follow, for this rank.
    most: int  # Those that will follow, for the rank that gets most.
    room: int  # Those that its sender has allocated for.


class _Standing:
    """Where this process stands with one group."""

    task = "an exchange"
    is_awaited = True  # False once the others know of a failure, have left, or cannot be reached.


# By id: a group that is kept alive keeps its threads.
_standings: defaultdict[int, _Standing] = defaultdict(_Standing)


def _standing(group: Any) -> _Standing:
    return _standings[id(group or dist.group.WORLD)]


def device_for(group: Any) -> torch.device:
    """One for all of a group's small messages: on two, they would not meet."""
    return torch.device(dist.distributed_c10d._get_object_coll_device(group))


@contextmanager
def reporting(group: Any, task: str | None = None) -> Iterator[None]:
    """An error in the block becomes every rank's, if the others have a meeting ahead of them."""
    standing = _standing(group)
    outer = standing.task
    standing.task, standing.is_awaited = task or outer, True
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        report(group, error)
        raise
    finally:
        standing.task = outer


def report(group: Any, error: BaseException) -> None:
    """Give the others `error` to raise. This waits for their next meeting."""
    if _standing(group).is_awaited:
        # If they are gone, the caller's error is the one to show.
        with suppress(RuntimeError), uninterrupted():
            _exchange(group, _FAILED, [0] * dist.get_world_size(group), 0)
            _explain(group, PackedError.of(error))


def leave(group: Any) -> None:
    """The others will meet no more, so a later error is this rank's alone."""
    _standing(group).is_awaited = False


@contextmanager
def meeting(
    group: Any, step: str, counts: Sequence[int] = (), room: int = 0, task: str | None = None
) -> Iterator[list[Message]]:
    """Each rank's message, if all are well and at this `step`. The block is for the exchange."""
    standing = _standing(group)
    place = f"{task or standing.task} ({step})"
    mark = zlib.crc32(place.encode())
    with uninterrupted():  # Who has met must stay for what follows.
        messages = _exchange(group, mark, counts or [0] * dist.get_world_size(group), room)
        if any(message.mark != mark for message in messages):
            raise _error_of(_explain(group, place))
        yield messages
        standing.is_awaited = True


def _exchange(group: Any, mark: int, counts: Sequence[int], room: int) -> list[Message]:
    serial, most = next(_serials), max(counts)
    messages = [Message(mark, serial, count, most, room) for count in counts]
    ours = torch.tensor(messages, device=device_for(group))
    theirs, ones = torch.empty_like(ours), [1] * len(counts)
    leave(group)  # Until all has gone well: after a timeout, a report would wait as long again.
    dist.all_to_all_single(theirs, ours, ones, ones, group)
    return list(map(Message._make, theirs.tolist()))


def _explain(group: Any, account: PackedError | str) -> list[PackedError | str]:
    """Each rank's error, or else its place. All have seen from the marks that they must tell."""
    accounts = [account] * dist.get_world_size(group)
    dist.all_gather_object(accounts, account, group)
    return accounts


def _error_of(accounts: list[PackedError | str]) -> BaseException:
    for rank, account in enumerate(accounts):
        if isinstance(account, PackedError):
            error = account.unpack()
            error.add_note(f"This happened on rank {rank}.")
            return error
    rank = next(rank for rank, place in enumerate(accounts) if place != accounts[0])
    return ValueError(
        f"rank 0 is in {accounts[0]}, but rank {rank} is in {accounts[rank]}; call the sharded "
        "layers, their backward passes and the checkpoints in the same order on every rank"
    )
