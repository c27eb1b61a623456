"""`longtail embed`: a vector for each node of a graph."""

import logging
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from longtail.graph import Graph, aggregate, sage
from longtail.hashing import Hasher
from longtail.io.graphs import GraphData, files_known_early
from longtail.io.node_output import check_node_output, write_node_vectors
from longtail.io.progress import Report, silent
from longtail.models.layer import Saved
from longtail.models.sage import GraphSAGE
from longtail.runtime.backend import Backend
from longtail.runtime.capacity import check_fits_memory
from longtail.runtime.dispatch import host
from longtail.workflows import torchrun
from longtail.workflows.device import is_host
from longtail.workflows.inference import embed_nodes
from longtail.workflows.large_arrays import spill_folder
from longtail.workflows.node_features import NodeFeatures, Scaling

logger = logging.getLogger(__name__)

_ID_FEATURE_HASHES = 8  # Of 16 bits each.


class _RandomLayer(NamedTuple):
    weight: np.ndarray  # [in, out], for the mean of the neighbours.
    self_weight: np.ndarray
    activation: str | None


def parse_dims(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and int(word) > 0 for word in words):
        raise ValueError(f"--dims is {text!r}; give each layer's width, as in 256 or 128,64")
    return [int(word) for word in words]


def check_embed_output(output: str, inputs: Iterable[str | None]) -> None:
    """Refuse a bad output before the graph is read."""
    check_node_output(output, files_known_early(*inputs))


def embed(
    data: GraphData, output: str, *, dims: Sequence[int], seed: int = 0,
    guard_formulas: bool = True, report: Report = silent, on: Backend | None = None,
) -> None:  # fmt: skip
    features, on = data.features, on or host()
    _check_fits(on, features, len(data.node_ids), dims)
    if features is None:
        features = id_features(data.node_ids)
        logger.info(
            f"No features were given: using {features.shape[1]} from each id's hash, which say "
            "little about a node. For vectors from the edges alone, pass --method spectral"
        )
    logger.info(f"No trained model was given: the weights are random, from seed {seed}")
    layers = random_layers([features.shape[1], *dims], seed)
    if torchrun.has_peers():
        from longtail.workflows.torchrun.inference import embed_on_ranks

        encoder = _as_encoder(layers)
        vectors = embed_on_ranks(encoder, data.graph, features, spill_folder(output), report)
    elif is_host(on):
        vectors = _run_layers(data.graph, features, layers, report)
    else:
        encoder, x = _as_encoder(layers), NodeFeatures(features, Scaling())
        vectors = embed_nodes(encoder, data.graph, x, spill_folder(output), report, on)
    if torchrun.is_rank_zero():
        write_embeddings(data, vectors, output, guard_formulas=guard_formulas, report=report)


def write_embeddings(
    data: GraphData, vectors: np.ndarray, output: str, *, guard_formulas: bool, report: Report
) -> None:
    report("Writing", 0, None)
    ids_file = write_node_vectors(
        output, data.node_ids, vectors, inputs=data.files, guard_formulas=guard_formulas
    )
    log_written(f"{len(vectors):,} × {vectors.shape[1]:,} embeddings", output, ids_file)


def log_written(what: str, output: str, ids_file: str | None) -> None:
    if output != "-":
        ids = f", and each row's node id to {ids_file}" if ids_file else ""
        logger.info(f"Wrote {what} to {output}{ids}")


def _check_fits(on: Backend, features: Any, nodes: int, dims: Sequence[int]) -> None:
    """Counts every layer's weights, and the working arrays of the layer that has most."""
    widths = [16 * _ID_FEATURE_HASHES if features is None else features.shape[1], *dims]
    rows, shapes = nodes // torchrun.num_ranks(), list(pairwise(widths))
    # A dense layer has its input, its output and a packed copy of its weights.
    working = [rows * (a + b) + 2 * a * b for a, b in shapes]
    if not is_host(on):  # The device works by blocks if it must, and a large output is a file.
        working = [rows * widths[0] if features is None else 0]
    elif isinstance(features, np.memmap) and features.dtype == np.float32:
        working[0] -= rows * widths[0]
    elif features is not None and not isinstance(features, np.ndarray):
        working[0] = 2 * rows * dims[0]  # Sparse: a product, and its mean.
    check_fits_memory(
        4 * (sum(2 * a * b for a, b in shapes) + max(working)),
        f"layers of widths {widths} on {nodes:,} nodes",
        "lower --dims, or give fewer features",
    )


def id_features(ids: np.ndarray) -> np.ndarray:
    """The bits of each id's hashes as ±1: the same in any graph, and nearly orthogonal."""
    hashes = [Hasher(1 << 16, seed=seed)(ids) for seed in range(1, _ID_FEATURE_HASHES + 1)]
    bits = np.unpackbits(np.stack(hashes, axis=1).astype("<u2").view(np.uint8), axis=1)
    return np.array([-1, 1], np.float32)[bits]


def random_layers(widths: Sequence[int], seed: int) -> list[_RandomLayer]:
    """Glorot's uniform weights, with ReLU between layers."""
    generator = np.random.default_rng(seed)
    layers = []
    for index, (inputs, outputs) in enumerate(pairwise(widths), start=2):
        weights = generator.random((2, inputs, outputs), np.float32)
        weights *= 2  # In place: they may be most of the memory.
        weights -= 1
        weights *= np.float32(np.sqrt(6 / (inputs + outputs)))
        layers.append(_RandomLayer(weights[0], weights[1], "relu" if index < len(widths) else None))
    return layers


def _as_encoder(layers: Sequence[_RandomLayer]) -> GraphSAGE:
    convs, tensors = [], {}
    for index, (weight, self_weight, activation) in enumerate(layers):
        convs.append({"aggr": "mean", "activation": activation, "normalize": False})
        tensors[f"convs.{index}.lin_l.weight"] = weight.T
        tensors[f"convs.{index}.lin_r.weight"] = self_weight.T
    config = {"convs": convs, "activation": None, "update": None}
    return GraphSAGE(Saved("GraphSAGE", config, tensors))


def _run_layers(graph: Graph, x: Any, layers: Sequence[_RandomLayer], report: Report) -> np.ndarray:
    for index, layer in enumerate(layers):
        report("Embedding", index, len(layers))
        x = x.astype(np.float32, copy=False)
        if isinstance(x, np.ndarray):
            weight, self_weight, activation = layer
            x = sage(graph, x, weight, self_weight=self_weight, activation=activation)
        else:
            x = _sparse_layer(graph, x, layer)
    return x


def _sparse_layer(graph: Graph, x: Any, layer: _RandomLayer) -> np.ndarray:
    """The mean is linear, so multiplying first keeps sparse features sparse."""
    result = aggregate(graph, x @ layer.weight)
    result += x @ layer.self_weight
    return np.maximum(result, 0, out=result) if layer.activation else result
