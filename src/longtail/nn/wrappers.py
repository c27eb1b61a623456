"""What torch's wrappers of a model must be told about its tables.

They know parameters and buffers, and a table has more: a hasher, keys, and a sparse gradient. None
has a way to ask a layer, so each is met as it takes the model in. No class of torch is changed.
"""

import contextlib
import functools
import re
from typing import Any

import torch.distributed as dist
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel

from longtail.frontends.torch.table_state import state_of
from longtail.hashing import SlotTable

_OUR_ENTRY = re.compile(r"(?:.*\.)?(?:hasher|table\.\w+)")


@functools.cache
def watch_wrappers() -> None:
    register_module_module_registration_hook(_on_registration)


def _tables_in(model: nn.Module) -> dict[str, Any]:
    return {name: part for name, part in model.named_modules() if hasattr(type(part), "_follow")}


def _on_registration(wrapper: nn.Module, name: str, model: nn.Module | None) -> None:
    if name not in ("module", "_orig_mod") or model is None or not _tables_in(model):
        return
    if isinstance(wrapper, AveragedModel):
        vars(wrapper)["update_parameters"] = functools.partial(_update_average, wrapper)
    if isinstance(wrapper, DistributedDataParallel):
        vars(wrapper)["_ddp_init_helper"] = functools.partial(_set_up_replicas, wrapper)
    if isinstance(wrapper, DistributedDataParallel) or name == "_orig_mod":
        nn.Module.register_load_state_dict_pre_hook(wrapper, _prefix_entries)


def _update_average(average: AveragedModel, model: nn.Module) -> None:
    """The keys first. A new id's average then starts from its row's first values."""
    pairs = zip(_tables_in(average.module).values(), _tables_in(model).values(), strict=False)
    tables = {ours.hasher: theirs.hasher for ours, theirs in pairs}
    tables = {a: b for a, b in tables.items() if isinstance(a, SlotTable) and a is not b}
    with contextlib.ExitStack() as held:
        for ours, theirs in tables.items():
            held.enter_context(theirs._exclusive())
            held.enter_context(ours._exclusive())
            ours._take_over(SlotTable.from_export(theirs.export()))
        type(average).update_parameters(average, model)


def _set_up_replicas(
    wrapper: Any, parameters: list[Any], is_sparse: list[bool], *rest: Any
) -> None:
    """It has given every rank the first one's weights, and is about to build its reducer."""
    del wrapper._ddp_init_helper
    group, places = wrapper.process_group, {id(p): at for at, p in enumerate(parameters)}
    replicated = [
        layer
        for layer in _tables_in(wrapper.module).values()
        if any(id(p) in places for p in layer.parameters())
    ]
    for layer in replicated:
        if (weight := layer._parameters.get("weight")) is not None and layer._lookup.sparse:
            backend = group._get_backend(weight.device).name()  # Only gloo adds sparse tensors.
            is_sparse[places[id(weight)]] = backend == "gloo"
            state_of(weight).replicated = "sparse" if backend == "gloo" else "dense"
    _copy_keys([layer for layer in replicated if isinstance(layer.hasher, SlotTable)], group)
    wrapper._ddp_init_helper(parameters, is_sparse, *rest)


def _copy_keys(layers: list[Any], group: Any) -> None:
    """The first rank's keys go with its rows, and so does the seed of their first values."""
    for layer in layers:
        found: list[Any] = [(layer.hasher.export(), layer._init_seed) if not group.rank() else None]
        dist.broadcast_object_list(found, dist.get_global_rank(group, 0), group)
        exported, layer._init_seed = found[0]
        if group.rank():
            layer.hasher._take_over(SlotTable.from_export(exported), layers)


def _prefix_entries(
    wrapper: nn.Module, state_dict: dict[str, Any], prefix: str, *rest: Any
) -> None:
    """`set_state_dict` gives the wrapper's name back to parameters and buffers alone."""
    name = next(iter(wrapper._modules))
    for key in list(state_dict):
        inner = key.removeprefix(prefix)
        if not inner.startswith(f"{name}.") and _OUR_ENTRY.fullmatch(inner):
            state_dict.setdefault(f"{prefix}{name}.{inner}", state_dict.pop(key))
