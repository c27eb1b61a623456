"""A sharded table's state in `optimizer.state_dict()`, as torch.distributed.checkpoint needs it.

That library takes a plain tensor for a copy that all ranks have, and would keep one rank's.
"""

import functools
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from longtail.distributed.shard import Shard, row_span
from longtail.frontends.torch.table_state import parameters_of, sharded_layer


def is_by_row(value: Any, parameter: Tensor) -> bool:
    has_rows = isinstance(value, Tensor) and parameter.ndim > 0 and parameter.numel() > 0
    return has_rows and value.shape[:1] == parameter.shape[:1]


@functools.cache
def mark_optimizer_states() -> None:
    """From now on, every optimizer's state dict has a sharded table's state as `_LocalRows`.

    torch has hooks only on single optimizers, and none by which to learn of one before its first
    step. By then it may have state: Adagrad's from the start, and any that it has loaded.
    """
    unmarked = Optimizer.state_dict

    @functools.wraps(unmarked)
    def state_dict(optimizer: Optimizer) -> dict[str, Any]:
        with optimizer.register_state_dict_post_hook(_mark, prepend=True):
            return unmarked(optimizer)

    Optimizer.state_dict = state_dict  # type: ignore[method-assign, assignment]
    # `async_save` may hand the state to a process of its own, which must still know the rows.
    ForkingPickler.register(_LocalRows, lambda rows: (_marked, (Tensor.detach(rows), *rows.span)))


def _mark(optimizer: Optimizer, state_dict: dict[str, Any]) -> None:
    keys = (key for group in state_dict["param_groups"] for key in group["params"])
    states = state_dict["state"]
    for key, parameter in zip(keys, parameters_of(optimizer), strict=True):
        if key in states and (layer := sharded_layer(parameter)) and layer._ranks.size > 1:
            states[key] = {
                name: _marked(value, *row_span(parameter)) if is_by_row(value, parameter) else value
                for name, value in states[key].items()
            }


def _marked(values: Tensor, first: int, total: int) -> "_LocalRows":
    rows: Any = Tensor._make_subclass(_LocalRows, values)
    rows.span = first, total
    return rows


def _keeping_the_mark(method: Any) -> Any:
    return lambda rows, *args, **options: _marked(method(rows, *args, **options), *rows.span)


class _LocalRows(Tensor):
    """This rank's rows. To all but the checkpoint library a plain tensor, and pickled as one."""

    span: tuple[int, int]
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    # The ways in which a state dict is copied before it is saved.
    to, cpu, clone, detach, new_empty = map(
        _keeping_the_mark, (Tensor.to, Tensor.cpu, Tensor.clone, Tensor.detach, Tensor.new_empty)
    )

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Tensor.detach(self).__reduce_ex__(protocol)

    def size(self, dim: Any = None) -> Any:
        """The library asks this for the whole tensor's shape, and has no other way to be told."""
        caller = sys._getframe(1).f_globals.get("__name__")
        if caller == "torch.distributed._state_dict_utils":
            raise TypeError(
                "torch.distributed.checkpoint would take one rank's optimizer state for the whole "
                "in broadcast_from_rank0 or BlockingAsyncStager; use its plain save and load"
            )
        is_whole = caller == "torch.distributed.checkpoint.default_planner"
        shape = self._shard().shape if is_whole else self.shape
        return shape if dim is None else shape[dim]

    def _shard(self) -> Shard:
        if self.is_sparse:
            raise TypeError(
                "torch.distributed.checkpoint cannot hold an optimizer's sparse state; "
                "use an optimizer of lt.optim"
            )
        return Shard(self, *self.span)

    def __create_chunk_list__(self) -> list[Any]:
        return self._shard().__create_chunk_list__()

    def __create_write_items__(self, name: str, unused: Any) -> list[Any]:
        return self._shard().__create_write_items__(name, unused)

    def __get_tensor_shard__(self, index: Any) -> Tensor:
        return self._shard().__get_tensor_shard__(index)
