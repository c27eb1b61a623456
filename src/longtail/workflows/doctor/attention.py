"""The checks of attention: on a bipartite graph with a hub on each side, and with dropout."""

from typing import Any

import numpy as np

import longtail as lt
from longtail.graph import reference
from longtail.workflows.doctor.inputs import HUB_EDGES, Device, assert_close, normal, to_numpy

_SOURCES, _ROWS, _HEADS, _WIDTH = 31, 30, 3, 7
_DROPOUT: dict[str, Any] = {"dropout": 0.25, "seed": 1}
_STEP = 1e-6


def _edges() -> np.ndarray:
    """The last row has none."""
    edges = np.random.default_rng(0).integers(0, _ROWS - 1, (2, 150 + 2 * HUB_EDGES))
    edges[0, :HUB_EDGES], edges[1, -HUB_EDGES:] = 1, 1
    return edges


def _inputs() -> list[np.ndarray]:
    return [normal(_SOURCES, _HEADS, _WIDTH), normal(_SOURCES, _HEADS), normal(_ROWS, _HEADS)]


def _found(device: Device, *inputs: Any) -> Any:
    graph = lt.Graph.from_edges(*map(device.put, _edges()), num_nodes=(_SOURCES, _ROWS))
    return lt.attention(graph, *inputs, **_DROPOUT)


def _expected(inputs: list[np.ndarray]) -> np.ndarray:
    (src, dst), (x, sources, destinations) = _edges(), inputs
    weights = reference.attention_weights(src, dst, sources, destinations, **_DROPOUT)
    return reference.attention(src, dst, _ROWS, x, weights)


def check_values(device: Device) -> None:
    assert_close(_found(device, *map(device.put, _inputs())), _expected(_inputs()))


def check_gradients(device: Device) -> None:
    """Against the reference's slope, as each input moves in a random direction."""
    leaves, upstream = [device.put(v, grad=True) for v in _inputs()], normal(_ROWS, _HEADS, _WIDTH)
    _found(device, *leaves).backward(device.put(upstream, grad=True))
    for place, leaf in enumerate(leaves):
        direction, moved = np.random.default_rng(place).standard_normal(leaf.shape), _inputs()
        moved[place] = moved[place] + _STEP * direction
        slope = ((_expected(moved) - _expected(_inputs())) * upstream).sum() / _STEP
        assert_close((to_numpy(leaf.grad) * direction).sum(), slope)
