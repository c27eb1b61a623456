"""Named values on their way through torch.distributed.checkpoint."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from longtail.distributed.folder import read_contents
from longtail.distributed.ranks import Ranks

# A value that is no tensor is stored whole, under its one name.
_AS_GIVEN = {"flatten_state_dict": False, "flatten_sharded_tensors": False}


def write(save: Path, values: dict[str, Any], ranks: Ranks) -> None:
    """Every rank writes its shards. Of anything else, rank 0's value is kept."""
    # The writer keeps a file's tensors until it closes the file: from a device, those are copies.
    on_host = all(value.is_cpu for value in values.values() if isinstance(value, torch.Tensor))
    with _plain_errors(f"cannot write the checkpoint {save.parent}"):
        dcp.save(
            values,
            storage_writer=dcp.FileSystemWriter(save, single_file_per_rank=on_host),
            planner=dcp.DefaultSavePlanner(**_AS_GIVEN, dedup_save_to_lowest_rank=True),
            process_group=ranks.group,
            no_dist=ranks.size == 1,
        )


class Stored:
    """One save, which each rank reads on its own."""

    def __init__(self, save: Path) -> None:
        self._save, self._contents = save, read_contents(save)

    def names(self, prefix: str) -> list[str]:
        return [name for name in self._contents if name.startswith(prefix)]

    def shape(self, name: str) -> tuple[int, ...] | None:
        """None for a value that is no tensor, or is not there."""
        size = getattr(self._contents.get(name), "size", None)
        return None if size is None else tuple(size)

    def dtype(self, name: str) -> torch.dtype:
        dtype: torch.dtype = self._contents[name].properties.dtype
        return dtype

    def read(self, names: Iterable[str]) -> dict[str, Any]:
        values: dict[str, Any] = dict.fromkeys(names)
        for name in values:
            if (shape := self.shape(name)) is not None:
                values[name] = torch.empty(shape, dtype=self.dtype(name), device="cpu")
        self.read_into(values)
        return values

    def read_into(self, targets: dict[str, Any]) -> None:
        planner = dcp.DefaultLoadPlanner(**_AS_GIVEN)
        with _plain_errors(f"cannot read the checkpoint {self._save.parent}"):
            dcp.load(targets, checkpoint_id=self._save, planner=planner, no_dist=True)


@contextmanager
def _plain_errors(failure: str) -> Iterator[None]:
    """The library's own exception is no `Exception`, and would slip past a caller's handler."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
            yield
    except dcp.CheckpointException as error:
        rank, (cause, _) = min(error.failures.items())
        if not isinstance(cause, Exception):  # Such as Ctrl-C.
            raise cause from None
        raise OSError(f"{failure}: {cause} (rank {rank})") from error
