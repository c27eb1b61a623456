"""The processes of a run, and the few ways in which they talk."""

import atexit
import functools
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from longtail.distributed import handshakes
from longtail.frontends.torch.tensors import new_table

_Value = TypeVar("_Value")

_PAUSE_AT_EXIT = 0.1  # Seconds.
_SPARE_VALUES = 1 << 12


@functools.cache
def _pause_at_exit() -> None:
    """Let gloo's threads have the GIL before Python shuts down.

    They need it to free a finished exchange's tensors, and one that is still waiting aborts the
    process. torch gives no way to wait for them while anything refers to their group.
    """
    atexit.register(time.sleep, _PAUSE_AT_EXIT)


class _Received(NamedTuple):
    values: Tensor  # In the order of their senders.
    counts: list[int]
    serial: int = 0  # The same on every rank, and differs between exchanges.


class Ranks(NamedTuple):
    """A process group as one of its members sees it. The default is a process on its own.

    An error inside one of these methods, or between two in a `task`, is raised on every rank.
    """

    rank: int = 0
    size: int = 1
    group: Any = None

    @classmethod
    def of(cls, group: Any = None) -> "Ranks":
        if group is None and not (dist.is_available() and dist.is_initialized()):
            return cls()
        if not (group is None or isinstance(group, dist.ProcessGroup)):
            raise TypeError(
                f"process_group must be a group that this process is in, not {group!r:.60}"
            )
        _pause_at_exit()
        return cls(dist.get_rank(group), dist.get_world_size(group), group)

    def __deepcopy__(self, memo: Any) -> "Ranks":
        return self  # A group cannot be copied.

    @contextmanager
    def task(self, name: str | None = None) -> Iterator[None]:
        """A block that every rank runs, and that ends well on all of them or on none."""
        with self.reporting(name):
            yield
        if self.size > 1:
            with handshakes.handshake(self.group, "at its end", task=name):
                pass

    def reporting(self, name: str | None = None) -> AbstractContextManager[None]:
        """A `task` without the handshake at its end, for code that leads up to one anyway."""
        return handshakes.reporting(self.group, name) if self.size > 1 else nullcontext()

    def report(self, error: BaseException) -> None:
        """Inside a task, give the others this error in place of the one that is being raised."""
        if self.size > 1:
            handshakes.report(self.group, error)

    def leave(self) -> None:
        """The last exchange is over, and nobody will hear of a later error."""
        if self.size > 1:
            handshakes.leave(self.group)

    def on_rank_zero(self, action: Callable[[], _Value]) -> _Value:
        """Run `action` on rank 0, and give its value or its error to all."""
        with self.task():
            return cast(_Value, self.gather(action() if self.rank == 0 else None)[0])

    def gather(self, value: _Value) -> list[_Value]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        with self.reporting():
            data = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
            copies = data.to(handshakes.device_for(self.group)).repeat(self.size)
            values, counts, _ = self.all_to_all_unsized(copies, [len(data)] * self.size)
        return [pickle.loads(part.numpy()) for part in values.cpu().split(counts)]

    def all_to_all_unsized(self, values: Tensor, sent: list[int]) -> _Received:
        """`all_to_all` for a flat tensor, where the ranks do not know how much will arrive."""
        if self.size == 1:
            return _Received(values, sent)
        with self.reporting():
            # Guessed before the handshake. If every rank's guess holds, no second one is needed.
            room, values = values.new_empty(2 * len(values) + _SPARE_VALUES), values.contiguous()
            with handshakes.handshake(self.group, "sending", sent, len(room)) as messages:
                _, serials, counts, most, rooms = zip(*messages, strict=True)
                received, out = list(counts), room[: sum(counts)]
                if fits := sum(most) <= min(rooms):
                    dist.all_to_all_single(out, values, received, sent, self.group)
            out = out if fits else self.all_to_all(values, sent, received)
            return _Received(out, received, serials[0])

    def all_to_all(self, values: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Send rank r the next `sent[r]` rows of `values`, and join what arrives, in rank order."""
        if self.size == 1:
            return values
        with self.reporting():
            out = new_table((sum(received), *values.shape[1:]), values.dtype, values.device)
            values = values.contiguous()
            with handshakes.handshake(self.group, "swapping rows"):
                dist.all_to_all_single(out, values, received, sent, self.group)
        return out

    def all_reduce(self, *tensors: Tensor) -> None:
        """Each one's sum over the ranks, in place."""
        if self.size > 1:
            with self.reporting(), handshakes.handshake(self.group, f"adding up {len(tensors)}"):
                for values in tensors:
                    dist.all_reduce(values, group=self.group)
