"""Loading in two stages: all that can be read or checked beforehand, and then the changes."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from longtail.distributed.shard import Shard, row_span
from longtail.embedding.state import TABLE
from longtail.frontends.torch.table_state import parameters_of, sharded_layer
from longtail.frontends.torch.tensors import new_table
from longtail.hashing import SlotTable
from longtail.nn.embedding_state_dict import HASHER, take
from longtail.nn.embedding_table import EmbeddingTable

if TYPE_CHECKING:
    from longtail.distributed.stored import SaveReader


def tables_in(module: torch.nn.Module) -> dict[str, EmbeddingTable]:
    """By their weights' names. These are stored in pieces and loaded in place, sharded or not."""
    return {
        f"{name}.weight".removeprefix("."): layer
        for name, layer in module.named_modules(remove_duplicate=False)
        if isinstance(layer, EmbeddingTable) and "weight" in layer._parameters
    }


class LoadPlan:
    """The `add_` methods change nothing. `restore` makes the changes that they have prepared."""

    def __init__(self, stored: "SaveReader") -> None:
        self._stored = stored
        self._modules: list[tuple[torch.nn.Module, dict[str, Any]]] = []
        self._layers: list[tuple[EmbeddingTable, dict[str, Any]]] = []
        self._rows: dict[str, Shard] = {}
        self._others: list[Callable[[], Any]] = []

    def add_module(self, module: torch.nn.Module, prefix: str) -> None:
        stored, tables, current = self._stored, tables_in(module), module.state_dict()
        for name, layer in tables.items():
            self._add_rows(prefix + name, layer)
        found = stored.read(name for name in stored.names(prefix) if name not in self._rows)
        entries = {name.removeprefix(prefix): value for name, value in found.items()}
        entries |= {name: current[name] for name in tables}  # Its own rows, which copies nothing.
        # torch loads layer by layer, and refuses only at the end. So a layer is given its own keys
        # until all else is in.
        held_back: dict[str, Any] = {}
        for name, layer in tables.items():
            if (start := name.removesuffix("weight")) + HASHER in entries:
                take(layer._lookup.addressing, dict(entries), start)
                layer_entries = {
                    n.removeprefix(start): v for n, v in entries.items() if n.startswith(start)
                }
                self._layers.append((layer, layer_entries))
                names = start + HASHER, start + TABLE
                held_back |= {n: value for n, value in current.items() if n.startswith(names)}
        initial = type(current)(entries | held_back)
        initial._metadata = current._metadata  # type: ignore[attr-defined]
        self._modules.append((module, initial))

    def _add_rows(self, name: str, layer: EmbeddingTable) -> None:
        shard = self._rows[name] = Shard(layer.weight, *row_span(layer.weight))
        if (shape := self._stored.shape(name)) != shard.shape:
            found = f"the shape {shape}" if shape else "no such table"
            raise ValueError(
                f"{name} has the shape {tuple(shard.shape)}, but the checkpoint has {found}; "
                "build the model as it was saved"
            )
        if isinstance(layer.hasher, SlotTable):
            self._stored.check({name: shard})  # A second copy of the rows might not fit.

    def add_optimizer(self, optimizer: Optimizer, prefix: str) -> None:
        stored, parameters = self._stored, parameters_of(optimizer)
        places, by_row = {}, {}
        for name in stored.names(prefix + "state."):
            number, _, key = name.removeprefix(prefix + "state.").partition(".")
            places[name], shape = (int(number), key), stored.shape(name)
            # torch refuses an optimizer with too few parameters, as it loads.
            if shape and int(number) < len(parameters):
                parameter = parameters[int(number)]
                is_alike = len(shape) == parameter.ndim and shape[0] > 1
                if parameter.numel() and shape[0] == row_span(parameter)[1]:
                    by_row[name] = parameter, key
                elif sharded_layer(parameter) is not None or is_alike:
                    raise ValueError(
                        f"{name} has the shape {shape}, which is not its parameter's; "
                        "give the optimizer its parameters in the order that they were saved in"
                    )
        small = stored.read([prefix + "param_groups", *(places.keys() - by_row)])
        groups, state = small.pop(prefix + "param_groups"), dict[int, dict[str, Any]]()
        for name, value in small.items():
            state.setdefault(places[name][0], {})[places[name][1]] = value
        without_rows = {"state": state, "param_groups": groups}
        self._others.append(partial(self._restore_optimizer, optimizer, without_rows, by_row))

    def add_other(self, part: Any, name: str) -> None:
        self._others.append(partial(part.load_state_dict, self._stored.read([name])[name]))

    def restore(self) -> None:
        with ExitStack() as held:
            for layer, _ in self._layers:
                if isinstance(layer.hasher, SlotTable):
                    held.enter_context(layer.hasher._exclusive())
            for module, entries in self._modules:
                module.load_state_dict(entries)
            try:
                for layer, entries in self._layers:
                    layer.load_state_dict(entries)
                self._stored.read_into(self._rows)
                for restore in self._others:
                    restore()
            except Exception as error:
                error.add_note("The state is partly loaded; load a checkpoint before using it.")
                raise

    def _restore_optimizer(
        self, optimizer: Optimizer, without_rows: Any, by_row: dict[str, tuple[Tensor, str]]
    ) -> None:
        # This frees the old state. It would also copy the new, so the rows go in afterwards.
        optimizer.load_state_dict(without_rows)
        stored, targets = self._stored, {}
        for name, (parameter, key) in by_row.items():
            shape = len(parameter), *(stored.shape(name) or ())[1:]
            rows = new_table(shape, stored.dtype(name), parameter.device)
            optimizer.state[parameter][key] = rows
            targets[name] = Shard(rows, *row_span(parameter))
        stored.read_into(targets)
