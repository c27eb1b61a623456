"""Checkpoints that any number of ranks can load, whatever number saved them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from longtail.distributed import folder
from longtail.distributed.loading import LoadPlan, tables_in
from longtail.distributed.optimizer_state import is_by_row
from longtail.distributed.ranks import Ranks
from longtail.distributed.shard import Shard, row_span
from longtail.frontends.torch.table_state import parameters_of, sharded_layer
from longtail.runtime.saving import PathLike

_MODULE, _STATEFUL, _VALUE = "module", "object with a state dict", "plain value"


def save_checkpoint(state: Mapping[str, Any], path: PathLike, *, process_group: Any = None) -> None:
    """Save modules, optimizers, other objects with a `state_dict`, and plain values, by name.

    Every rank calls this. `path` is a folder that they all see. Its last checkpoint stays whole
    until the new one is.
    """
    ranks = Ranks.of(process_group)
    with ranks.task("save_checkpoint"):
        from longtail.distributed.stored import write  # On first use: it takes a second.

        with ranks.task():
            values = _flatten(state)
        save = Path(path) / ranks.on_rank_zero(lambda: folder.begin_save(Path(path)))
        write(save, values, ranks)
        if ranks.rank == 0:
            parts = {name: _kind(part) for name, part in state.items()}
            folder.finish_save(folder.Index(save, parts))


def load_checkpoint(state: Mapping[str, Any], path: PathLike) -> dict[str, Any]:
    """Restore the named modules, optimizers and other objects in place. Gives the plain values.

    A rank reads only its own rows. A table loads into a sharded or a single-process layer alike.
    """
    from longtail.distributed.stored import SaveReader

    index = _checked_index(state, path)
    plan = LoadPlan(stored := SaveReader(index.save))
    for name, part in state.items():
        if isinstance(part, torch.nn.Module):
            plan.add_module(_unwrap(part), f"{name}.")
        elif isinstance(part, Optimizer):
            plan.add_optimizer(part, f"{name}.")
        else:
            plan.add_other(part, name)
    values = stored.read(name for name, kind in index.parts.items() if kind == _VALUE)
    plan.restore()
    return values


def _checked_index(state: Mapping[str, Any], path: PathLike) -> folder.Index:
    _check_names(state)
    index = folder.read_index(Path(path))
    for name, part in state.items():
        if name not in index.parts:
            raise ValueError(f"the checkpoint {path} has no {name!r}; it has {list(index.parts)}")
        if _kind(part) == _VALUE:
            raise TypeError(
                f"state[{name!r}] is a plain value, which cannot be restored in place; "
                "leave it out, and take it from the result"
            )
        if index.parts[name] != _kind(part):
            raise ValueError(
                f"{name!r} was saved from the kind {index.parts[name]!r}, not {_kind(part)!r}; "
                "build it as it was saved"
            )
    return index


def _check_names(state: Any) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(
            f"state must be a dict, as in {{'model': model}}, not {type(state).__name__}"
        )
    for name in state:
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"the names in state must be text without dots, not {name!r}")


def _kind(part: Any) -> str:
    if isinstance(part, torch.nn.Module):
        return _MODULE
    if isinstance(part, Optimizer):
        return f"{type(part).__name__} optimizer"
    return _STATEFUL if hasattr(part, "load_state_dict") else _VALUE


def _unwrap(module: Any) -> torch.nn.Module:
    """Without the wrappers that put their own name before every key."""
    while isinstance(module, DistributedDataParallel) or hasattr(module, "_orig_mod"):
        module = module._orig_mod if hasattr(module, "_orig_mod") else module.module
    return module


def _flatten(state: Mapping[str, Any]) -> dict[str, Any]:
    _check_names(state)
    values: dict[str, Any] = {}
    for name, part in state.items():
        if isinstance(part, torch.nn.Module):
            entries = _module_entries(_unwrap(part))
        elif isinstance(part, Optimizer):
            entries = _optimizer_entries(part)
        else:
            if _holds_shard(value := part.state_dict() if _kind(part) == _STATEFUL else part):
                raise TypeError(f"state[{name!r}] holds one rank's rows; pass the module itself")
            if isinstance(value, Mapping) and value.keys() == {"state", "param_groups"}:
                raise TypeError(f"state[{name!r}] may hold shards; pass the optimizer itself")
            values[name] = value
            continue
        values |= {f"{name}.{key}": value for key, value in entries.items()}
    return values


def _holds_shard(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_holds_shard, value.values() if isinstance(value, Mapping) else value))
    if isinstance(value, torch.nn.Module):
        return _holds_shard(list(value.parameters()))
    return isinstance(value, Shard) or sharded_layer(value) is not None


def _module_entries(module: torch.nn.Module) -> dict[str, Any]:
    # Those that are resizable have a form of their own under `dcp.save`. Ours stores tensors.
    entries = {
        name: value.as_subclass(Tensor) if hasattr(type(value), "is_resizable") else value
        for name, value in module.state_dict().items()
    }
    tables = tables_in(module).items()
    return entries | {name: Shard(layer.weight, *row_span(layer.weight)) for name, layer in tables}


def _optimizer_entries(optimizer: Optimizer) -> dict[str, Any]:
    entries = {"param_groups": optimizer.state_dict()["param_groups"]}
    for i, parameter in enumerate(parameters_of(optimizer)):
        for key, value in optimizer.state.get(parameter, {}).items():
            if isinstance(value, Tensor) and value.is_sparse:
                raise TypeError(
                    f"{type(optimizer).__name__} keeps {key!r} as a sparse tensor, which a "
                    "checkpoint cannot hold; use an optimizer of lt.optim"
                )
            by_row = is_by_row(value, parameter)
            entries[f"state.{i}.{key}"] = Shard(value, *row_span(parameter)) if by_row else value
    return entries
