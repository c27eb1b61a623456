"""`embed --method spectral` against scikit-learn's randomized SVD: speed, and what vectors tell."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from pyarrow import csv
from scipy import sparse

import longtail as lt
from benchmarks import real_data
from benchmarks.harness import Result, optional, race
from benchmarks.workloads import real_graph
from longtail.workflows.spectral.vectors import spectral_vectors

DIMS, HELD_OUT, SEEDS = 128, 0.2, range(3)
OURS = "ours"
LEAN = {"n_oversamples": 0, "power_iteration_normalizer": "none"}
FORMS = {
    "`randomized_svd`, its defaults": {},
    "`randomized_svd`, lean, 4 iterations": LEAN | {"n_iter": 4},
}


def contenders(graph: lt.Graph, seed: int) -> dict[str, Callable[[], np.ndarray]]:
    """The peer gets our matrix ready made. Our time includes making it."""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    degrees = np.diff(graph.indptr)
    scales = np.float32(degrees + np.median(degrees)) ** -0.5
    weights = scales[graph.indices] * np.repeat(scales, degrees)
    arrays = weights, graph.indices.copy(), graph.indptr.astype(np.int32)
    matrix = sparse.csr_array(arrays, shape=(graph.num_nodes,) * 2)

    def peer(options: dict) -> np.ndarray:
        u, values, _ = randomized_svd(matrix, DIMS, flip_sign=False, random_state=seed, **options)
        return normalize(u * values, copy=False) * DIMS**0.5

    ours = partial(spectral_vectors, graph, DIMS, seed, is_undirected=True)
    return {OURS: ours} | {name: partial(peer, options) for name, options in FORMS.items()}


def probe_errors(graph: lt.Graph, labels: np.ndarray, seed: int) -> dict[str, float]:
    from sklearn.linear_model import LogisticRegression

    held, errors = np.random.default_rng(seed).random(len(labels)) < HELD_OUT, {}
    for name, embed in contenders(graph, seed).items():
        z = embed()
        probe = LogisticRegression(max_iter=1000).fit(z[~held], labels[~held])
        errors[name] = 1 - probe.score(z[held], labels[held])
    return errors


def link_errors(graph: lt.Graph, seed: int) -> dict[str, float]:
    from sklearn.metrics import roc_auc_score

    generator, nodes = np.random.default_rng(seed), graph.num_nodes
    edges = np.stack([graph.indices, np.repeat(np.arange(nodes), np.diff(graph.indptr))])
    edges = edges[:, edges[0] < edges[1]]
    held = generator.random(edges.shape[1]) < HELD_OUT
    rest = lt.Graph.from_edges(*edges[:, ~held], num_nodes=nodes, undirected=True)
    first, second = np.hstack([edges[:, held], generator.integers(0, nodes, (2, held.sum()))])
    is_edge, errors = np.arange(len(first)) < held.sum(), {}
    for name, embed in contenders(rest, seed).items():
        z = embed()
        errors[name] = 1 - roc_auc_score(is_edge, np.einsum("ij,ij->i", z[first], z[second]))
    return errors


def run() -> Iterator[Result]:
    with optional("spectral vectors"):
        graph, work = real_graph("musae_facebook"), f"Spectral vectors of width {DIMS}"
        seconds = race(contenders(graph, 0), rounds=5, turn=0.3)
        for name in FORMS:
            yield Result(work, seconds[OURS], name, seconds[name], bar=4)
        pages = csv.read_csv(real_data.find("musae_facebook/facebook_target.csv")).sort_by("id")
        labels = pages["page_type"].to_numpy()
        for work, measure, aim in (
            ("Linear probe, 1 - accuracy", partial(probe_errors, graph, labels), 0.87),
            ("Held-out links, 1 - AUC", partial(link_errors, graph), 0.96),
        ):
            runs = [measure(seed) for seed in SEEDS]
            errors = {name: float(np.mean([each[name] for each in runs])) for name in runs[0]}
            for name in FORMS:
                yield Result(work, errors[OURS], name, errors[name], unit="%")
            yield Result(work, errors[OURS], f"1 - {aim}", 1 - aim, 1, "%", is_peer=False)
