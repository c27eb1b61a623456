"""What torch's wrappers of a model must be told about its tables.

They know parameters and buffers, and a table has more: a hasher, keys, and a sparse gradient. None
of them asks a layer, so a hook adapts each wrapper as it registers the model. No class of torch is
changed.
"""

import contextlib
import functools
import re
import weakref
from typing import Any

import torch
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


def _embedding_layers(model: nn.Module) -> list[Any]:
    return [part for part in model.modules() if hasattr(type(part), "_on_handover")]


def _slot_table_layers(model: nn.Module) -> list[Any]:
    return [layer for layer in _embedding_layers(model) if isinstance(layer.hasher, SlotTable)]


def _on_registration(wrapper: nn.Module, name: str, model: nn.Module | None) -> None:
    if name not in ("module", "_orig_mod") or model is None or not _embedding_layers(model):
        return
    if isinstance(wrapper, AveragedModel) and _slot_table_layers(model):
        vars(wrapper)["update_parameters"] = _UpdateAverage(wrapper)
        wrapper.register_forward_pre_hook(_stop_inserting)
    if isinstance(wrapper, DistributedDataParallel):
        vars(wrapper)["_ddp_init_helper"] = functools.partial(_set_up_replicas, wrapper)
    if isinstance(wrapper, DistributedDataParallel) or name == "_orig_mod":
        nn.Module.register_load_state_dict_pre_hook(wrapper, _prefix_entries)


class _UpdateAverage:
    """`update_parameters`, keys first. A new id's average starts from its row's first values."""

    def __init__(self, average: AveragedModel) -> None:
        self._average: Any = weakref.ref(average)  # A cycle would keep its tables in memory.

    def __reduce__(self) -> tuple[Any, ...]:
        return _UpdateAverage, (self._average(),)

    def __call__(self, model: nn.Module, *arguments: Any, **options: Any) -> Any:
        average = self._average()
        pairs = zip(_slot_table_layers(average.module), _slot_table_layers(model), strict=False)
        tables = {a.hasher: b.hasher for a, b in pairs if a.hasher is not b.hasher}
        with contextlib.ExitStack() as held:
            for ours, theirs in tables.items():
                held.enter_context(theirs._exclusive())
                held.enter_context(ours._exclusive())
                ours._replace_with(SlotTable.from_export(theirs.export()))
            return type(average).update_parameters(average, model, *arguments, **options)


def _stop_inserting(average: AveragedModel, inputs: Any) -> None:
    """`update_bn` runs an average in training mode, in which it would evict what it has learned."""
    for layer in _slot_table_layers(average.module):
        layer.training = False


def _set_up_replicas(
    wrapper: Any, parameters: list[Any], is_sparse: list[bool], names: Any, is_static: bool
) -> None:
    """Runs when DDP has broadcast the first rank's weights, and before it builds its reducer."""
    del wrapper._ddp_init_helper
    group, places = wrapper.process_group, {id(p): at for at, p in enumerate(parameters)}
    layers = _embedding_layers(wrapper.module)
    others = (part for part in wrapper.module.modules() if part not in layers)
    tied = {id(p) for part in others for p in part.parameters(recurse=False)}
    for layer in layers:
        for held in layer.parameters():
            state_of(held).ddp_wrappers.add(wrapper)
        weight = layer._parameters.get("weight")
        if id(weight) in places and layer._lookup.sparse:
            # Only gloo adds sparse tensors, and only those that every step gives.
            is_gloo = group._get_backend(weight.device).name() == "gloo"
            is_dense = id(weight) in tied or wrapper.find_unused_parameters or is_static
            is_sparse[places[id(weight)]] = sparse = is_gloo and not is_dense
            state_of(weight).ddp_layout = "sparse" if sparse else "dense"
            if sparse:
                weight.register_post_accumulate_grad_hook(_pass_as_sparse)
    synced = set(map(id, wrapper._module_parameters))  # Frozen ones too.
    keyed = _slot_table_layers(wrapper.module)
    _copy_keys([layer for layer in keyed if synced & set(map(id, layer.parameters()))], group)
    wrapper._ddp_init_helper(parameters, is_sparse, names, is_static)


def _pass_as_sparse(weight: Any) -> None:
    """Another use of the table has made its gradient dense, which the reducer does not expect."""

    def restore() -> None:
        weight.grad = weight.grad.to_dense()

    if not weight.grad.is_sparse and state_of(weight).ddp_layout == "sparse":
        weight.grad = weight.grad.to_sparse(1)
        later = torch.autograd.Variable._execution_engine.queue_callback
        later(lambda: later(restore))  # After the reducer's own, which may not be queued yet.


def _copy_keys(layers: list[Any], group: Any) -> None:
    """The first rank's keys go with its rows, and so does the seed of their first values."""
    for layer in layers:
        found: list[Any] = [(layer.hasher.export(), layer._init_seed) if not group.rank() else None]
        dist.broadcast_object_list(found, dist.get_global_rank(group, 0), group)
        exported, layer._init_seed = found[0]
        if group.rank():
            layer.hasher._replace_with(SlotTable.from_export(exported), layers)


def _prefix_entries(
    wrapper: nn.Module, state_dict: dict[str, Any], prefix: str, *rest: Any
) -> None:
    """`set_state_dict` gives the wrapper's name back to parameters and buffers alone."""
    name = next(iter(wrapper._modules))
    for key in list(state_dict):
        inner = key.removeprefix(prefix)
        if not inner.startswith(f"{name}.") and _OUR_ENTRY.fullmatch(inner):
            state_dict.setdefault(f"{prefix}{name}.{inner}", state_dict.pop(key))
