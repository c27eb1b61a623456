"""Checkpoints of DGL's SAGEConv."""

from collections.abc import Mapping
from typing import Any

# DGL has kept the bias in several places over the years, and once had two.
_NAMES = {
    "fc_neigh.weight": "lin_l.weight",
    "fc_self.weight": "lin_r.weight",
    "fc_pool.weight": "lin.weight",
    "fc_pool.bias": "lin.bias",
    "fc_neigh.bias": "lin_l.bias",
    "fc_self.bias": "lin_l.bias",
    "bias": "lin_l.bias",
}
_MARK = "fc_neigh.weight"


def from_dgl_state_dict(
    state_dict: Mapping[str, Any], *, rename: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The state dict with the parameters of every DGL SAGEConv in it under our names.

    Load "mean" into `SAGEConv(aggr="mean")`, "gcn" into `SAGEConv(aggr="gcn")` and "pool" into
    `SAGEConv(aggr="max", project=True)`. `rename` replaces the start of names: `{"layers":
    "convs"}` moves a list of layers into a GraphSAGE. Other entries are kept as they are.
    """
    layers = [key.removesuffix(_MARK) for key in state_dict if f".{key}".endswith(f".{_MARK}")]
    if not layers:
        raise ValueError(
            f"state_dict has no DGL SAGEConv: none of its names ends in {_MARK}; "
            f"they begin with {list(state_dict)[:3]}"
        )
    for layer in layers:
        if f"{layer}lstm.weight_ih_l0" in state_dict:
            raise ValueError(f"{layer}lstm is DGL's lstm aggregator; only mean, gcn and pool load")
    names = {layer + old: layer + new for layer in layers for old, new in _NAMES.items()}
    converted: dict[str, Any] = {}
    for key, value in state_dict.items():
        name = _renamed(names.get(key, key), rename or {})
        if name in converted and not (key in names and name.endswith("lin_l.bias")):
            raise ValueError(f"two entries would both be called {name}; change rename")
        converted[name] = converted[name] + value if name in converted else value
    return converted


def _renamed(name: str, rename: Mapping[str, str]) -> str:
    for old, new in rename.items():
        if name.startswith(f"{old}."):
            return new + name.removeprefix(old)
    return name
