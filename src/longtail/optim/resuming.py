"""Taking over the options and state of torch's optimizers, or refusing those that ours lack."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

# torch's options that change the update, and the value at which they do not.
_UNSUPPORTED = {"maximize": False, "nesterov": False, "dampening": 0, "amsgrad": False}
# The options that tell kinds of optimizer apart: a saved state must have the same ones as ours.
_DISTINGUISHING = (
    "momentum", "lr_decay", "betas", "alpha", "rho", "lambd", "etas", "momentum_decay",
    "max_iter", "beta2_decay", "ns_steps",
)  # fmt: skip


def check_supported(group: Mapping[str, Any], kind: str) -> None:
    for name, neutral in _UNSUPPORTED.items():
        if group.get(name, neutral) != neutral:
            raise ValueError(
                f"lt.optim.{kind} has no {name}={group[name]}, and would take other steps without "
                "it; keep torch's optimizer, with sparse=False on the tables if it needs that"
            )


def adapted_group(saved: Mapping[str, Any], ours: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """A saved parameter group, checked, with defaults for the options that it lacks."""
    check_supported(saved, kind)
    is_adam = "betas" in ours
    foreign = [name for name in _DISTINGUISHING if (name in saved) != (name in ours)]
    # RAdam and Adamax have Adam's options, but for `amsgrad`. SparseAdam has no `foreach`.
    if foreign or (is_adam and "foreach" in saved and "amsgrad" not in saved):
        raise ValueError(
            f"the state has the options {sorted(saved.keys() - {'params'})}, so it is not that of "
            f"a {kind}; load it into the kind of optimizer that saved it"
        )
    if is_adam and saved.get("weight_decay") and not saved.get("decoupled_weight_decay", True):
        raise ValueError(
            "the state is that of an Adam with weight_decay, which adds the decay to the gradient; "
            "lt.optim.AdamW subtracts it from the weights, so keep torch's optimizer"
        )
    return {"weight_decay": 0, "store_grad": ours["store_grad"], "seed": ours["seed"], **saved}


def check_state(saved: Mapping[str, Any], shape: tuple[int, ...]) -> None:
    for name, values in saved.items():
        if isinstance(values, Tensor) and name != "step" and values.shape != shape:
            raise ValueError(
                f"the optimizer's {name!r} has the shape {tuple(values.shape)}, not "
                f"{tuple(shape)}; load the state of the same kind of optimizer and parameters"
            )
