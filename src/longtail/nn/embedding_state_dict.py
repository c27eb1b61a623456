"""An embedding layer's entries in a state dict, beside its weight."""

import json
import sys
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtail.embedding import state
from longtail.embedding.addressing import Addressing
from longtail.embedding.operators import Lookup
from longtail.hashing import SlotTable
from longtail.runtime.arrays import whole_number

HASHER = "hasher"
_VERSION = 1


class Resizable(Tensor):
    """A plain tensor to all but torch.distributed.checkpoint, which stores it as an object.

    That library loads a tensor only into one of the same size, and these sizes vary.
    """

    is_resizable = True
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone().as_subclass(Resizable)

    def new_empty(self, *size: Any, **options: Any) -> Any:
        """`async_save` makes its copy from this."""
        return super().new_empty(*size, **options).as_subclass(Resizable)

    def copy_(self, other: Any, non_blocking: bool = False) -> Tensor:
        if self.dtype == torch.int64 and not (self.shape == other.shape and self.equal(other)):
            warnings.warn(
                "a state dict holds a copy of a SlotTable's ids, so writing into it does not "
                "change the layer; call load_state_dict",
                stacklevel=2,
            )
        return super().copy_(other, non_blocking)

    def __create_write_items__(self, name: str, unused: Any) -> list[Any]:
        from torch.distributed.checkpoint import metadata, planner  # It is slow to import.

        return [planner.WriteItem(metadata.MetadataIndex(name), planner.WriteItemType.BYTE_IO)]


def write(addressing: Addressing, seed: int) -> dict[str, Tensor]:
    """Tensors alone, so that `weights_only` and safetensors take the state dict."""
    config = {"version": _VERSION, "init_seed": seed} | state.describe_addressing(addressing)
    text = np.frombuffer(json.dumps(config).encode(), np.uint8).copy()
    arrays = {HASHER: text, **state.table_arrays(addressing)}
    return {name: torch.from_numpy(v).as_subclass(Resizable) for name, v in arrays.items()}


def take(
    addressing: Addressing, state_dict: dict[str, Any], prefix: str
) -> tuple[int, SlotTable | None]:
    """Pop our entries from torch's copy of a state dict. Gives the init seed and the table."""
    name = prefix + HASHER
    try:
        config = json.loads(bytes(state_dict.pop(name).to(torch.uint8).tolist()))
        if config["version"] != _VERSION:
            raise ValueError(f"it has version {config['version']!r}; upgrade longtail")
        theirs = state.slot_rule(config)
        seed = whole_number(config["init_seed"], "init_seed", 0, 2**64 - 1)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {name!r} of the state dict: {error}") from error
    if theirs != (ours := state.slot_rule(state.describe_addressing(addressing))):
        raise ValueError(
            f"{prefix}weight was trained with {theirs}, but this layer has {ours}, which gives "
            f"ids other rows; {_way_out(addressing, config)}"
        )
    if not addressing.has_table:
        return seed, None
    keys = [key for key in state_dict if key.startswith(prefix + state.TABLE)]
    arrays = {key.removeprefix(prefix): state_dict.pop(key).cpu() for key in keys}
    table = state.restore_table(arrays, addressing.hasher.capacity)
    if table.min_count != addressing.hasher.min_count:
        raise ValueError(f"{prefix}{state.TABLE}min_count is not that of {name!r}: it is damaged")
    return seed, table


def _way_out(addressing: Addressing, config: dict[str, Any]) -> str:
    """For a state dict with another rule, which may be the same but for a `resize`."""
    ours, size = state.describe_addressing(addressing), addressing.num_slots or 0
    kind, name = ("table", "capacity") if addressing.has_table else ("hasher", "num_slots")
    if kind in config and (addressing.has_table or addressing.is_identity):
        ours[kind][name] = saved = config[kind][name]
        if type(saved) is int and state.slot_rule(ours) == state.slot_rule(config):
            if saved > size:
                return f"call resize({saved}) on the layer first"
            return f"build the layer with {saved} rows, load this, and then call resize({size})"
    return "build the layer as it was saved"


def check_padding(lookup: Lookup, state_dict: dict[str, Any], prefix: str) -> None:
    """torch's `Embedding` gives its padding the stored row. Its bags skip it, as ours do."""
    row, weight = lookup.addressing.padding_id, state_dict.get(name := prefix + "weight")
    if lookup.mode is not None or row is None or not isinstance(weight, Tensor) or weight.is_meta:
        return
    if weight.ndim == 2 and 0 <= row < len(weight) and weight[row].any():
        raise ValueError(
            f"{name}[{row}] of the state dict is not zero, so torch's Embedding gives that row "
            f"where padding_id={row} gives zeros; leave out padding_id to keep it, or set the row "
            "to zero first"
        )


def is_strict_load() -> bool:
    """The `strict` of the `load_state_dict` that is running: layers are always told True."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code is not torch.nn.Module.load_state_dict.__code__:
        frame = frame.f_back
    return frame is not None and bool(frame.f_locals["strict"])
