"""Checkpoints that any number of ranks can load, whatever number saved them."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from longtail.distributed import folder
from longtail.distributed.embedding import layer_of
from longtail.distributed.ranks import Ranks
from longtail.distributed.shard import Shard
from longtail.frontends.torch.tensors import new_table
from longtail.nn.embedding_table import EmbeddingTable
from longtail.runtime.saving import PathLike

if TYPE_CHECKING:  # At run time it is imported on first use: torch's library takes a second.
    from longtail.distributed.stored import Stored

_MODULE, _STATEFUL, _VALUE = "module", "object with a state dict", "plain value"


def save_checkpoint(state: Mapping[str, Any], path: PathLike, *, process_group: Any = None) -> None:
    """Save modules, optimizers, other objects with a `state_dict`, and plain values, by name.

    Every rank calls this. `path` is a folder that they all see. Its last checkpoint stays whole
    until the new one is.
    """
    from longtail.distributed.stored import write

    ranks = Ranks.of(process_group)
    values = ranks.together(lambda: _flatten(state))
    save = Path(path) / ranks.on_first(lambda: folder.begin_save(Path(path)))
    write(save, values, ranks)
    index = folder.Index(save, {name: _kind(part) for name, part in state.items()})
    ranks.on_first(lambda: folder.finish_save(index))


def load_checkpoint(state: Mapping[str, Any], path: PathLike) -> dict[str, Any]:
    """Restore the named modules, optimizers and other objects in place. Gives the plain values.

    A rank reads only its own rows. A table loads into a sharded or a single-process layer alike.
    """
    from longtail.distributed.stored import Stored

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
    stored = Stored(index.save)
    # Modules first: a wrong hasher or size is then refused before any optimizer has changed.
    for name, part in sorted(state.items(), key=lambda pair: _kind(pair[1]) != _MODULE):
        if isinstance(part, torch.nn.Module):
            _load_module(_unwrap(part), f"{name}.", stored)
        elif isinstance(part, Optimizer):
            _load_optimizer(part, f"{name}.", stored)
        else:
            part.load_state_dict(stored.read([name])[name])
    return stored.read(name for name, kind in index.parts.items() if kind == _VALUE)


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


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _span(parameter: Tensor) -> tuple[int, int]:
    """A parameter's first row, and the number of rows on all ranks."""
    layer = layer_of(parameter)
    if layer is None:
        return 0, len(parameter) if parameter.ndim else 0
    return layer.local_slots.start, layer.num_embeddings


def _tables(module: torch.nn.Module) -> dict[str, Shard]:
    """These are stored in pieces and loaded in place, whether they are sharded or not."""
    return {
        f"{name}.weight".removeprefix("."): Shard(layer.weight, *_span(layer.weight))
        for name, layer in module.named_modules(remove_duplicate=False)
        if isinstance(layer, EmbeddingTable)
    }


def _flatten(state: Mapping[str, Any]) -> dict[str, Any]:
    _check_names(state)
    values: dict[str, Any] = {}
    for name, part in state.items():
        if isinstance(part, torch.nn.Module):
            entries = _unwrap(part).state_dict() | _tables(_unwrap(part))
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
    return isinstance(value, Shard) or layer_of(value) is not None


def _optimizer_entries(optimizer: Optimizer) -> dict[str, Any]:
    entries = {"param_groups": optimizer.state_dict()["param_groups"]}
    for i, parameter in enumerate(_parameters(optimizer)):
        for key, value in optimizer.state.get(parameter, {}).items():
            if isinstance(value, Tensor) and value.is_sparse:
                raise TypeError(
                    f"{type(optimizer).__name__} keeps {key!r} as a sparse tensor, which a "
                    "checkpoint cannot hold; use an optimizer of lt.optim"
                )
            shape = getattr(value, "shape", ())
            by_row = parameter.ndim and parameter.numel() and shape[:1] == parameter.shape[:1]
            entries[f"state.{i}.{key}"] = Shard(value, *_span(parameter)) if by_row else value
    return entries


def _load_module(module: torch.nn.Module, prefix: str, stored: "Stored") -> None:
    tables = {prefix + name: shard for name, shard in _tables(module).items()}
    for name, shard in tables.items():
        if stored.shape(name) != shard.shape:
            found = f"the shape {stored.shape(name)}" if stored.shape(name) else "no such table"
            raise ValueError(
                f"{name} has the shape {tuple(shard.shape)}, but the checkpoint has {found}; "
                "build the model as it was saved"
            )
    entries = stored.read(name for name in stored.names(prefix) if name not in tables)
    entries = {name.removeprefix(prefix): value for name, value in entries.items()}
    own = module.state_dict()
    # Each table is given its own rows, which copies nothing, so that its hasher is checked first.
    entries = type(own)({name: own[name] for name in _tables(module)} | entries)
    entries._metadata = own._metadata  # type: ignore[attr-defined]
    module.load_state_dict(entries)
    stored.read_into(tables)


def _load_optimizer(optimizer: Optimizer, prefix: str, stored: "Stored") -> None:
    parameters = _parameters(optimizer)
    places, by_row = {}, []
    for name in stored.names(prefix + "state."):
        number, _, key = name.removeprefix(prefix + "state.").partition(".")
        places[name], shape = (int(number), key), stored.shape(name)
        # torch refuses an optimizer with too few parameters, below.
        if shape and int(number) < len(parameters):
            parameter = parameters[int(number)]
            if parameter.numel() and shape[0] == _span(parameter)[1]:
                by_row.append(name)
            elif layer_of(parameter) is not None or (len(shape) == parameter.ndim and shape[0] > 1):
                raise ValueError(
                    f"{name} has the shape {shape}, which is not its parameter's; "
                    "give the optimizer its parameters in the order that they were saved in"
                )
    small = stored.read([prefix + "param_groups", *(places.keys() - by_row)])
    groups, state = small.pop(prefix + "param_groups"), dict[int, dict[str, Any]]()
    for name, value in small.items():
        state.setdefault(places[name][0], {})[places[name][1]] = value
    # This frees the old state. It would also copy the new, so the rows go in afterwards.
    optimizer.load_state_dict({"state": state, "param_groups": groups})
    targets = {}
    for name in by_row:
        parameter, shape = parameters[places[name][0]], stored.shape(name) or ()
        rows = new_table((len(parameter), *shape[1:]), stored.dtype(name), parameter.device)
        optimizer.state[parameter][places[name][1]] = rows
        targets[name] = Shard(rows, *_span(parameter))
    stored.read_into(targets)
