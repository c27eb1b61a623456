"""Modules that work row by row: activations by name, and their form in a saved model.

`models/steps.py` runs that form. A module of ours that is a chain of such steps lists them in a
method `_steps()`, as pairs of a name and a module or function.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from longtail.layers.toolkit import Affine, Submodule
from longtail.nn.linear import check_built, has_hooks, is_linear, is_plain, unwrap_linear
from longtail.nn.reparametrized import eval_parameters

# The activations that can be saved, by their functions' names, with the attributes that they need.
_ACTIVATIONS: dict[str, tuple[type[nn.Module], tuple[str, ...]]] = {
    "celu": (nn.CELU, ("alpha",)),
    "elu": (nn.ELU, ("alpha",)),
    "gelu": (nn.GELU, ("approximate",)),
    "hardsigmoid": (nn.Hardsigmoid, ()),
    "hardswish": (nn.Hardswish, ()),
    "hardtanh": (nn.Hardtanh, ("min_val", "max_val")),
    "leaky_relu": (nn.LeakyReLU, ("negative_slope",)),
    "mish": (nn.Mish, ()),
    "relu": (nn.ReLU, ()),
    "relu6": (nn.ReLU6, ()),  # It is saved as the Hardtanh that it is.
    "selu": (nn.SELU, ()),
    "sigmoid": (nn.Sigmoid, ()),
    "silu": (nn.SiLU, ()),
    "softplus": (nn.Softplus, ("beta", "threshold")),
    "softsign": (nn.Softsign, ()),
    "tanh": (nn.Tanh, ()),
}
_BY_NAME = {
    name.lower(): getattr(nn, name)
    for name in nn.modules.activation.__all__
    if name != "MultiheadAttention"
} | {"swish": nn.SiLU}
_PYG = "torch_geometric.nn."


def activation(act: Any, kwargs: Mapping[str, Any] | None = None) -> Any:
    """The module of torch that a name such as "leaky_relu" means. A function or None is kept."""
    if not isinstance(act, str):
        if isinstance(act, type):
            raise TypeError(f"act is the class {act.__name__}; pass {act.__name__}()")
        if act is not None and not callable(act):
            raise TypeError(f"act must be a name, a function or None, not {act!r}")
        return act
    if (kind := _BY_NAME.get("".join(filter(str.isalnum, act.lower())))) is None:
        raise ValueError(
            f"act must be a function, None or one of {', '.join(sorted(_BY_NAME))}, not {act!r}"
        )
    return kind(**(kwargs or {}))


def reset(step: Any) -> None:
    """Reset the outermost modules that know how."""
    if hasattr(step, "reset_parameters"):
        step.reset_parameters()
    elif isinstance(step, nn.Module):
        for child in step.children():
            reset(child)


def split_first_linear(module: Any, width: int) -> tuple[Affine, Submodule] | None:
    """The plain Linear that a module begins with, and all that follows; None if it has none."""
    rest: list[Callable[[Tensor], Tensor]] = []
    while isinstance(module, nn.Module) and not is_linear(module):
        if has_hooks(module) or not (members := _members(module, module.training)):
            return None
        module, rest = members[0][1], [step for _, step in members[1:]] + rest
    if not isinstance(module, nn.Module) or not is_plain(module):
        return None

    def finish(x: Tensor) -> Tensor:
        for step in rest:
            x = step(x)
        return x

    return unwrap_linear(module, width), finish


def _is(step: Any, *kinds: type[nn.Module]) -> bool:
    """Whether it computes what one of them does, as a subclass may not."""
    forward = getattr(type(step), "forward", None)
    return any(forward is kind.forward for kind in kinds) and "forward" not in step.__dict__


def _is_pygs(step: Any, module: str, name: str) -> bool:
    """Without importing PyG."""
    kind = type(step)
    return kind.__name__ == name and kind.__module__ == _PYG + module


def _members(module: Any, training: bool) -> list[tuple[str, Any]] | None:
    """The steps that a call of it runs in turn; None if it is no such chain."""
    if _is(module, nn.Sequential):
        return list(module._modules.items())
    if "forward" in getattr(module, "__dict__", ()):
        return None
    kind: Any = type(module)
    if hasattr(kind, "_steps") and kind.forward.__module__.startswith("longtail."):
        return list(kind._steps(module))
    if not _is_pygs(module, "models.mlp", "MLP"):
        return None
    found: list[tuple[str, Any]] = []
    for index, lin in enumerate(module.lins):
        found.append((f"lins.{index}", lin))
        if index < len(module.norms):
            pair = [(f"norms.{index}", module.norms[index]), ("act", module.act)]
            found += pair[::-1] if module.act_first else pair
        if training and module.dropout[index]:
            found.append(("", functools.partial(functional.dropout, p=module.dropout[index])))
    return [(name, step) for name, step in found if step is not None]


def describe(module: Any, name: str) -> tuple[list[dict[str, Any]], dict[str, Tensor]]:
    """What a module, a function or None does after `.eval()`, for `models.steps.load`.

    The tensors' names begin with `name`, which is then that function's `prefix`.
    """
    config, tensors = [], dict[str, Tensor]()
    for path, step in _flattened(module, ""):
        label = (name + path).lstrip(".")
        options, names = _describe_step(_as_module(step), label)
        config.append(options | {"path": path})
        if names:
            check_built(step)
            found = eval_parameters(step, *names)
            tensors |= {f"{label}.{key}".lstrip("."): values for key, values in found.items()}
    return config, tensors


def _flattened(step: Any, path: str) -> Iterator[tuple[str, Any]]:
    if _is_pygs(step, "norm.batch_norm", "BatchNorm"):
        yield f"{path}.module", step.module
    elif (members := _members(step, False)) is not None:
        for name, member in members:
            yield from _flattened(member, f"{path}.{name}")
    elif step is not None and not _is(step, nn.Identity, nn.Dropout, nn.AlphaDropout):
        yield path, step


def _as_module(step: Any) -> Any:
    """The module that does what a function of torch does, or else the step itself."""
    function, keywords = step, {}
    if isinstance(step, functools.partial) and not step.args:
        function, keywords = step.func, step.keywords
    name = getattr(function, "__name__", "")
    if name == "swish" and function.__module__ == _PYG + "resolver":
        return nn.SiLU()
    is_torchs = any(function is getattr(owner, name, None) for owner in (functional, torch, Tensor))
    return _ACTIVATIONS[name][0](**keywords) if is_torchs and name in _ACTIVATIONS else step


def _describe_step(step: Any, label: str) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Its options, and the names of its tensors."""
    if isinstance(step, nn.Module) and is_linear(step):
        return {"op": "linear"}, ("weight", "bias")
    if _is(step, nn.PReLU):
        return {"op": "prelu"}, ("weight",)
    if _is(step, nn.BatchNorm1d, nn.SyncBatchNorm) and step.running_mean is not None:
        names = "weight", "bias", "running_mean", "running_var"
        return {"op": "batch_norm", "eps": step.eps}, names
    is_layer_norm = _is(step, nn.LayerNorm) and len(step.normalized_shape) == 1
    if is_layer_norm or (_is_pygs(step, "norm.layer_norm", "LayerNorm") and step.mode == "node"):
        return {"op": "layer_norm", "eps": step.eps}, ("weight", "bias")
    for name, (kind, attributes) in _ACTIVATIONS.items():
        if _is(step, kind):
            return {"op": name, "arguments": [getattr(step, key) for key in attributes]}, ()
    raise ValueError(
        f"{label} is {step!r:.80}, which a saved model cannot run. It runs Linear, BatchNorm1d "
        "with running statistics, LayerNorm of each row, Dropout, Identity, a Sequential of those, "
        f"and the activations prelu, {', '.join(_ACTIVATIONS)}"
    )
