"""Checkpoints of MindSpore GL's SAGEConv."""

from collections.abc import Callable, Mapping
from typing import Any

from mindspore import Tensor, nn, ops

_NAMES = {
    "dense_neigh.weight": "lin_l.weight",
    "dense_self.weight": "lin_r.weight",
    "bias": "lin_l.bias",
    "fc_pool.weight": "lin.weight",
    "fc_pool.bias": "lin.bias",
}
_MARK = "dense_neigh.weight"


def convert(
    sage_conv: Callable[..., nn.Cell], parameters: Mapping[str, Any], prefix: str,
    activation: str | None, version: str | None,
) -> nn.Cell:  # fmt: skip
    start = f"{prefix.removesuffix('.')}." if prefix else ""
    if start + _MARK not in parameters:
        layers = [name.removesuffix(_MARK)[:-1] for name in parameters if name.endswith(_MARK)]
        raise ValueError(
            f"parameters has no {start + _MARK}; the prefixes of MindSpore GL's SAGEConv in it "
            f"are {layers}"
        )
    if any(name.startswith(f"{start}lstm.") for name in parameters):
        raise ValueError(f"{start}lstm is MindSpore GL's lstm aggregator; only mean and pool load")
    theirs = {old: Tensor(parameters[start + old]) for old in _NAMES if start + old in parameters}
    is_pool = any(name.startswith("fc_pool.") for name in theirs)
    if version not in ("0.1", "0.2") and (is_pool or version is not None):
        raise ValueError(
            f"version must be '0.1' or '0.2', not {version!r}: in MindSpore GL 0.1 pool gives "
            "dense_self the features after fc_pool, and in 0.2 those before"
        )
    (outputs, inputs), dtype = theirs[_MARK].shape, theirs[_MARK].dtype
    projects_all = is_pool and version == "0.1"
    layer = sage_conv(
        inputs, outputs, "max" if is_pool else "mean", project=is_pool and not projects_all,
        bias="bias" in theirs, activation=activation, dtype=dtype,
    )  # fmt: skip
    ours = dict(layer.parameters_and_names())
    if projects_all:
        layer = _ProjectedFirst(nn.Dense(inputs, inputs, dtype=dtype), layer)
        ours |= dict(layer.lin.parameters_and_names("lin"))
    for old, new in _NAMES.items():
        if new in ours:
            if (shape := getattr(theirs.get(old), "shape", "absent")) != ours[new].shape:
                raise ValueError(f"{start + old} is {shape}, but must be {ours[new].shape}")
            ours[new].set_data(theirs[old].astype(dtype).copy())
    return layer


class _ProjectedFirst(nn.Cell):
    """MindSpore GL 0.1's pool. Its roots are projected too, so it is two layers of ours."""

    def __init__(self, lin: nn.Dense, conv: nn.Cell) -> None:
        super().__init__()
        self.lin, self.conv = lin, conv

    def construct(self, x: Tensor, edge_index: Any, *arguments: Any, **options: Any) -> Tensor:
        return self.conv(ops.relu(self.lin(x)), edge_index, *arguments, **options)
