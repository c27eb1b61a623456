"""A model of several graph layers: what lies between them, and how their outputs are joined."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from longtail.graph import Block
from longtail.layers.toolkit import Array, Features, Toolkit

_Step = TypeVar("_Step")

JUMPS = ("last", "cat", "max", "lstm")  # The kinds of jumping knowledge.


def graph_of_each_layer(edges: Any, edge_weight: Any, num_layers: int) -> list[Any]:
    """A sampler's blocks, or one graph for all."""
    blocks = [edges] if isinstance(edges, Block) else edges
    if not isinstance(blocks, (tuple, list)) or not all(isinstance(b, Block) for b in blocks):
        return [edges] * num_layers
    if len(blocks) != num_layers:
        raise ValueError(
            f"there are {len(blocks)} blocks for {num_layers} layers; "
            "give the sampler one fan-out for each layer"
        )
    if edge_weight is not None:
        raise ValueError("edge_weight does not fit blocks; build the Graph with its weights")
    return list(blocks)


def weight_keywords(edge_weight: Any, takes_weights: bool) -> dict[str, Any]:
    """For a call of each layer."""
    if edge_weight is not None and not takes_weights:
        raise ValueError("GAT and GIN take no edge_weight; leave it out, or use GCN or GraphSAGE")
    return {"edge_weight": edge_weight} if takes_weights else {}


def steps_after(
    act: _Step | None, norm: _Step | None, update: _Step | None = None, *, act_first: bool = False,
    is_activated: bool = False, is_output: bool = False,
) -> list[_Step]:  # fmt: skip
    """What follows a layer, in order. `is_activated`: the layer has applied `act` itself."""
    steps = []
    if update is not None:
        steps, is_activated = [None if is_activated else act, update], False
    if not is_output:
        act = None if is_activated else act
        steps += [act, norm] if act_first else [norm, act]
    return [step for step in steps if step is not None]


def layer_outputs(
    layer: Callable[[int, Features, Any], Array], x: Features, graphs: Sequence[Any],
    jump: str | None,
) -> list[Array]:  # fmt: skip
    """Those that `jump` reads. Of blocks they are the seeds' rows, which come first in each."""
    earlier = []
    for index, graph in enumerate(graphs):
        if index and jump not in (None, "last"):
            earlier.append(x[: graphs[-1].num_destinations] if isinstance(graph, Block) else x)
        x = layer(index, x, graph)
    return [*earlier, x]


def joined(kit: Toolkit, jump: str | None, outputs: list[Array]) -> Array:
    """Any jump but "lstm", which has parameters."""
    return kit.concatenate(outputs, 1) if jump == "cat" else functools.reduce(kit.maximum, outputs)
