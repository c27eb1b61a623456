"""Results in forms that can be compared: to the bit, or across processors."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping

import numpy as np
import pytest
import torch

import longtail as lt
from release import inputs

# Relative to an array's norm. Processors with other vector widths add in another order.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}
GRAPH_FIELDS = ("num_sources", "num_destinations", "indptr", "indices", "weights")
BLOCK_FIELDS = ("graph", "sources", "num_destinations", "global_graph")


def backward(out, **leaves):
    """The output, and each leaf's gradient of a loss that weighs every output differently."""
    parts = out if isinstance(out, dict) else {"out": out}
    upstream = [inputs.tensor(f"d {k}", *v.shape, dtype=v.dtype).detach() for k, v in parts.items()]
    torch.autograd.backward(list(parts.values()), upstream)
    gradients = {name: leaf.grad for name, leaf in leaves.items() if leaf is not None}
    return {"out": out, "grad": gradients}


def through(layer, *arguments, leaves=None, **options):
    """`backward` of one call of a torch layer."""
    layer.zero_grad()
    out = layer(*arguments, **options)
    return backward(out, **dict(layer.named_parameters()), **(leaves or {}))


def leaves_of(value, path=""):
    """Each `(path, kind, value)` in a nested result. Only public attributes are read."""
    if isinstance(value, lt.Graph):
        value = {name: getattr(value, name) for name in GRAPH_FIELDS}
    elif all(hasattr(value, name) for name in BLOCK_FIELDS):
        value = {name: getattr(value, name) for name in BLOCK_FIELDS}
    elif isinstance(value, torch.Tensor) and value.is_sparse:
        value = {"rows": value._indices(), "values": value._values()}
    assert not dataclasses.is_dataclass(value), "name its fields, so that it may gain others"
    if isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from leaves_of(value[key], f"{path}/{key}")
    elif isinstance(value, list | tuple):
        for index, member in enumerate(value):
            yield from leaves_of(member, f"{path}/{index}")
    elif isinstance(value, torch.Tensor):
        held = value.detach().float() if value.dtype == torch.bfloat16 else value.detach()
        yield path, f"tensor {str(value.dtype).removeprefix('torch.')}", held.numpy()
    elif isinstance(value, np.ndarray | np.generic | float):
        yield path, f"array {np.asarray(value).dtype}", np.asarray(value)
    else:
        assert isinstance(value, int | str | None), f"{path} is a {type(value).__name__}"
        yield path, "plain", np.frombuffer(json.dumps(value).encode(), np.uint8)


def digest(leaves):
    state = hashlib.sha256()
    for path, kind, values in leaves:
        state.update(f"{path} {kind} {values.shape}".encode() + values.tobytes())
    return state.hexdigest()[:16]


def summary(result):
    """A digest of all that every processor agrees on, and two numbers for each array of floats."""
    exact, floats = [], {}
    for path, kind, values in leaves_of(result):
        if values.dtype.kind == "f":
            finite = np.where(np.isfinite(values), values, 0).astype(np.float64).ravel()
            direction = inputs.floats("direction", finite.size, dtype=np.float64)
            numbers = np.linalg.norm(finite), finite @ direction
            digits = 15 if kind.endswith("float64") else 8
            floats[path] = [float(f"{number:.{digits}g}") for number in numbers]
            values = np.stack([np.isnan(values), np.isposinf(values), np.isneginf(values)])
        exact.append((path, kind, values))
    return {"exact": digest(exact), "floats": floats}


def assert_matches(result, recorded):
    found = summary(result)
    assert found["floats"].keys() == recorded["floats"].keys()
    assert found["exact"] == recorded["exact"], "an integer, a shape, a type or a NaN has changed"
    kinds = {path: kind for path, kind, _ in leaves_of(result)}
    for path, (norm, projection) in recorded["floats"].items():
        tolerance = TOLERANCES[kinds[path].split()[1]] * norm
        assert found["floats"][path] == pytest.approx([norm, projection], abs=tolerance), path
