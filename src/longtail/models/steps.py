"""Linear maps, norms and activations for serving, as `nn/steps.py` describes them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longtail.layers.toolkit import Affine, apply_linear
from longtail.models import numpy_toolkit
from longtail.models.layer import Saved

Step = Callable[[np.ndarray], np.ndarray]


def _elu(x: np.ndarray, alpha: float) -> np.ndarray:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    from scipy.special import expit

    return expit(x)


def _gelu(x: np.ndarray, approximate: str) -> np.ndarray:
    from scipy.special import ndtr

    if approximate == "tanh":
        return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return x * ndtr(x)


def _softplus(x: np.ndarray, beta: float, threshold: float) -> np.ndarray:
    return np.where(beta * x > threshold, x, np.logaddexp(beta * x, 0) / beta)


_ACTIVATIONS: dict[str, Callable[..., np.ndarray]] = {
    "celu": lambda x, alpha: np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0) / alpha),
    "elu": _elu,
    "gelu": _gelu,
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "hardtanh": lambda x, least, most: np.clip(x, least, most),
    "leaky_relu": numpy_toolkit.leaky_relu,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "relu": lambda x: np.maximum(x, 0),
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": _softplus,
    "softsign": lambda x: x / (1 + np.abs(x)),
    "tanh": lambda x: np.tanh(x),
}


class Steps(NamedTuple):
    """A function of [rows, width] arrays, which leaves its argument as it is."""

    steps: list[Affine | Step]
    inputs: int | None = None  # The widths that it takes and gives, or None if any will do.
    outputs: int | None = None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.inputs not in (None, x.shape[1]):
            raise ValueError(f"x has {x.shape[1]} columns, but the layer takes {self.inputs}")
        for step in self.steps:
            x = apply_linear(numpy_toolkit, step, x, "x")
        return x


def load(saved: Saved, config: list[dict[str, Any]], prefix: str) -> Steps:
    """`prefix` is the name that `describe` was given, with any that its tensors have gained."""
    steps, first, last = [], None, None
    for options in config:
        name = prefix.removesuffix(".") + options["path"]
        step, inputs, outputs = _load_step(saved, options, f"{name}.".lstrip("."))
        if inputs is not None:
            if last not in (None, inputs):
                raise ValueError(f"{name} takes {inputs} columns, not {last}")
            first, last = inputs if last is None else first, outputs
        steps.append(step)
    return Steps(steps, first, last)


def _load_step(
    saved: Saved, options: dict[str, Any], prefix: str
) -> tuple[Affine | Step, int | None, int | None]:
    """With the widths that it takes and gives."""
    if (op := options["op"]) == "linear":
        found = saved.affine(prefix, None, None)
        return found, found.weight.shape[0], found.weight.shape[1]
    if op == "prelu":
        slopes = saved.parameter(f"{prefix}weight", None)
        width = None if len(slopes) == 1 else len(slopes)
        return lambda x: numpy_toolkit.leaky_relu(x, slopes), width, width
    if op in ("batch_norm", "layer_norm"):
        step, width = _load_norm(saved, op, float(options["eps"]), prefix)
        return step, width, width
    if op not in _ACTIVATIONS:
        raise ValueError(f"{prefix[:-1]} is the unknown step {op!r}")
    function, arguments = _ACTIVATIONS[op], options["arguments"]
    function(np.zeros((1, 1), np.float32), *arguments)  # Damaged arguments fail now.
    return lambda x: function(x, *arguments), None, None


def _load_norm(saved: Saved, op: str, eps: float, prefix: str) -> tuple[Step, int | None]:
    mean = saved.parameter(f"{prefix}running_mean", None) if op == "batch_norm" else None
    scale = saved.optional(f"{prefix}weight", None if mean is None else len(mean))
    width = next((len(values) for values in (mean, scale) if values is not None), None)
    shift = saved.optional(f"{prefix}bias", width)
    if mean is not None:
        deviation = np.sqrt(saved.parameter(f"{prefix}running_var", width) + eps)
        scale = (1 if scale is None else scale) / deviation

    def normalize(x: np.ndarray) -> np.ndarray:
        x = x - (x.mean(1, keepdims=True) if mean is None else mean)
        if mean is None:
            x /= np.sqrt(np.square(x).mean(1, keepdims=True) + eps)
        x = x if scale is None else np.multiply(x, scale, out=x)
        return x if shift is None else numpy_toolkit.add(x, shift)

    return normalize, width
