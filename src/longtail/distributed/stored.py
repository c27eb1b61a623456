"""Named values on their way through torch.distributed.checkpoint."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from longtail.distributed.errors import is_out_of_memory
from longtail.distributed.folder import read_contents
from longtail.distributed.ranks import Ranks

# A value that is no tensor is stored whole, under its one name.
_NO_FLATTENING = {"flatten_state_dict": False, "flatten_sharded_tensors": False}


def write(save: Path, values: dict[str, Any], ranks: Ranks) -> None:
    """In a task, every rank writes its shards. Of anything else, rank 0's value is kept."""
    # The writer keeps a file's tensors until it closes the file: from a device, those are copies.
    on_host = all(value.is_cpu for value in values.values() if isinstance(value, torch.Tensor))
    writer = dcp.FileSystemWriter(save, single_file_per_rank=on_host)
    planner = dcp.DefaultSavePlanner(**_NO_FLATTENING, dedup_save_to_lowest_rank=True)
    is_first = ranks.rank == 0

    def writing() -> AbstractContextManager[None]:
        return _plain_errors(f"cannot write the checkpoint {save.parent}", ranks.rank)

    # The steps of `dcp.save`, whose own exchanges leave the others waiting if a rank fails in one.
    with writing():
        planner.set_up_planner(values, writer.storage_meta(), is_first)
        writer.set_up_storage_writer(is_first)
        plan = writer.prepare_local_plan(planner.create_local_plan())
    plans, metadata = ranks.gather(plan), None
    if is_first:
        with writing():
            plans, metadata = planner.create_global_plan(plans)
            plans = writer.prepare_global_plan(plans)
    plan = ranks.on_rank_zero(lambda: plans)[ranks.rank]
    with writing():
        written = writer.write_data(planner.finish_plan(plan), planner).wait()
    results = ranks.gather(written)
    if metadata is not None:
        with writing():
            writer.finish(metadata, results)


class _DryRunPlanner(dcp.DefaultLoadPlanner):
    """Reads every piece, and puts it nowhere."""

    def resolve_tensor(self, read_item: dcp.ReadItem) -> torch.Tensor:
        return torch.empty(read_item.lengths, device="meta")


class SaveReader:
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
        self._load(targets, dcp.DefaultLoadPlanner(**_NO_FLATTENING))

    def check(self, targets: dict[str, Any]) -> None:
        """Fail where `read_into` would, and change nothing."""
        self._load(targets, _DryRunPlanner(**_NO_FLATTENING))

    def _load(self, targets: dict[str, Any], planner: dcp.LoadPlanner) -> None:
        failure = f"cannot read the checkpoint {self._save.parent}"
        with _plain_errors(failure, Ranks.of().rank), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
            if targets:
                dcp.load(targets, checkpoint_id=self._save, planner=planner, no_dist=True)


@contextmanager
def _plain_errors(failure: str, rank: int) -> Iterator[None]:
    """The library's own exception is no `Exception`, and would slip past a caller's handler."""
    try:
        yield
    except (Exception, dcp.CheckpointException) as error:
        cause = error if isinstance(error, Exception) else min(error.failures.items())[1][0]
        if is_out_of_memory(cause) or not isinstance(cause, Exception):  # Such as Ctrl-C.
            raise cause from None
        raise OSError(f"{failure}: {cause} (rank {rank})") from error
