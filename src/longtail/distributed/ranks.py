"""The processes of a run, and the few ways in which they talk."""

import atexit
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from longtail.frontends.torch.tensors import new_table

Value = TypeVar("Value")

_PAUSE_AT_EXIT = 0.1  # Seconds.


@functools.cache
def _pause_at_exit() -> None:
    """Let gloo's threads have the GIL before Python shuts down.

    They need it to free a finished exchange's tensors, and one that is still waiting aborts the
    process. torch gives no way to wait for them while anything refers to their group.
    """
    atexit.register(time.sleep, _PAUSE_AT_EXIT)


class Ranks(NamedTuple):
    """A process group as one of its members sees it. The default is a process on its own."""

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

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def together(self, action: Callable[[], Value]) -> Value:
        """Run `action` on every rank. If it refuses on one, all raise that error."""
        try:
            value = action()
        except (OSError, TypeError, ValueError) as error:
            self.gather(error)
            raise
        for rank, failure in enumerate(self.gather(None)):
            if failure is not None:
                failure.add_note(f"This happened on rank {rank}.")
                raise failure
        return value

    def on_first(self, action: Callable[[], Value]) -> Value:
        """Run `action` on rank 0, and give its value or its error to all."""
        value: Any = self.together(action if self.rank == 0 else lambda: None)
        first: Value = self.gather(value)[0]
        return first

    def swap(self, values: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Send rank r the next `sent[r]` rows of `values`, and join what arrives, in rank order."""
        if self.size == 1:
            return values
        out = new_table((sum(received), *values.shape[1:]), values.dtype, values.device)
        dist.all_to_all_single(out, values.contiguous(), received, sent, self.group)
        return out

    def add_up(self, values: Tensor) -> Tensor:
        """The sum over the ranks, in place."""
        if self.size > 1:
            dist.all_reduce(values, group=self.group)
        return values

    def tell(self, numbers: Any, device: torch.device) -> list[Any]:
        """Send rank r `numbers[r]`, an integer or a list of them, and give what each sent here."""
        ones = [1] * self.size
        return self.swap(torch.tensor(numbers, device=device), ones, ones).tolist()
