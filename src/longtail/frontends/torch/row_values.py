"""Tensors with an entry for each row of a table, as rows change hands or are added."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from longtail.frontends.torch.tensors import new_table
from longtail.hashing.observers import Handover


class _RowState(NamedTuple):
    """One of an optimizer's tensors, `holder[name]`."""

    holder: dict[str, Any]
    name: str
    initial: float

    @property
    def values(self) -> Tensor:
        return self.holder[self.name]


def initial_state(name: str, group: dict[str, Any]) -> float:
    option = {"sum": "initial_accumulator_value", "step_size": "lr"}.get(name, "")  # Adagrad, Rprop
    return float(group.get(option, 0))


def row_states(optimizer: Optimizer, weight: Tensor, sizes: Collection[int]) -> Iterator[_RowState]:
    """What it keeps for the weight's rows, when there were as many as one of `sizes`."""
    for group in optimizer.param_groups:
        if any(member is weight for member in group["params"]):
            for name, values in (holder := optimizer.state.get(weight, {})).items():
                if isinstance(values, Tensor) and values.ndim and len(values) in sizes:
                    yield _RowState(holder, name, initial_state(name, group))


def hand_over(values: Tensor, handover: Handover, fresh: Tensor | float) -> None:
    rows, sources, targets = (torch.from_numpy(a).to(values.device).long() for a in handover[:3])
    if values.is_sparse:
        values._values()[torch.isin(values._indices()[0], rows)] = fresh
    else:
        moving = values[sources]
        values[rows] = fresh
        values[targets] = moving


def without_rows(sparse: Tensor, handover: Handover) -> Tensor:
    """A row that a sparse gradient lists is updated, and decays, even if its values are zeros."""
    rows = torch.from_numpy(handover.rows).to(sparse.device).long()
    kept = ~torch.isin(sparse._indices()[0], rows)
    return _like(sparse, sparse._indices()[:, kept], sparse._values()[kept], len(sparse))


def grown(values: Tensor, num_rows: int, fill: float | None) -> Tensor:
    """With more rows, which None leaves unset."""
    if values.is_sparse:
        return _like(values, values._indices(), values._values(), num_rows)
    larger = new_table((num_rows, *values.shape[1:]), values.dtype, values.device)
    if fill is not None:
        larger[len(values) :] = fill
    larger[: len(values)] = values
    return larger


def _like(sparse: Tensor, indices: Tensor, values: Tensor, num_rows: int) -> Tensor:
    shape, is_coalesced = (num_rows, *sparse.shape[1:]), sparse.is_coalesced()
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=is_coalesced, check_invariants=False
    )
