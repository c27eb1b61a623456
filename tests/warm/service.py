"""Models, and requests as a service gets them. None of them is one that `longtail warm` makes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse

import longtail as lt

rng = np.random.default_rng(1)
RELATIONS = [("user", "rates", "film"), ("film", "rated", "user"), ("tag", "marks", "film")]


def shop():
    users = lt.nn.HashedEmbedding(lt.Hasher(2**17), 32)
    films = lt.nn.HashedEmbeddingBag(lt.SlotTable(3000), 32)
    films.hasher.insert(np.arange(2000))
    columns = {"user": users, "film": films, "history": films}
    return lt.nn.EmbeddingCollection(columns, weights={"history": "stars"})


def ids(size):
    """Whole numbers and text, as the libraries hold them."""
    numbers = rng.integers(2500, size=size)
    words = [f"id-{n}" * (n % 5) for n in numbers]
    for values in (numbers.tolist(), words):
        gappy = [None if n % 7 == 3 else value for n, value in zip(numbers, values, strict=True)]
        for column in (values, gappy):
            yield from (column, pa.array(column), pl.Series(column), pd.array(column))
            yield pd.Series(pd.array(column)).astype("category")
    yield from (numbers, numbers.astype(np.int32), np.array(words), [2**64 - 1, 5] * (size // 2))
    yield from (pd.array([*numbers[1:], None], "Int32"), pl.Series(words, dtype=pl.Categorical))


def ask_shop(collection):
    for size in (2, 30, 700, 70_000):
        for column in ids(size):
            for cuts in (np.arange(size + 1), np.r_[0, np.full(size, size)]):
                history = rng.integers(2500, size=size), cuts
                batch = {"user": column, "film": column, "history": history}
                collection(batch | {"stars": rng.random(size)}, concat=size > 30)
            collection["user"](column)
            collection["film"](column, [0, size // 3])
    row = {"user": "ann", "film": None, "history": ["up", 4], "stars": [1, 2.5]}
    collection({name: [cell] for name, cell in row.items()})
    collection(pd.DataFrame([row | {"history": [3, 4], "film": 9}] * 5), concat=True)


def ask_fields(layer):
    for size in (2, 26, 5000):
        for column in ids(size):
            layer({"site": column, "app": column})
        layer(rng.integers(2**40, size=(size, 2)), per_sample_weights=rng.random((size, 2)))
    layer([["a", "b"]]), layer([[1, 2]]), layer([["a", None]]), layer([[1, "b"]])


def ask_dense(layer):
    for size in (1, 90, 80_000):
        values = rng.integers(500, size=size)
        layer(values[None]), layer(values.tolist(), [0]), layer(values.astype(np.int32), [0, 1])


def graphs():
    for nodes, count in ((3, 2), (50, 900), (3000, 90_000), (20_000, 400_000), (90_000, 200_000)):
        yield nodes, (nodes * rng.random((2, count)) ** 4).astype(np.int64)


def ask_graph(layer, width=32, hops=0, takes_weights=True):
    for nodes, edges in graphs():
        x, weights = rng.random((nodes, width)), rng.random(edges.shape[1])
        graph = lt.Graph.from_edges(*edges, num_nodes=nodes)
        matrix = scipy.sparse.coo_array((weights, edges), (nodes, nodes))
        for form in (edges, edges.astype(np.int32), graph, matrix):
            layer(x, form), layer(x.astype(np.float32), form)
        layer(scipy.sparse.csr_array(x * (x > 0.9)), graph)
        if takes_weights:
            layer(x, edges, edge_weight=weights)
        sampler = lt.NeighborSampler(graph, [10] * max(hops, 1))
        for seeds in ([0], rng.permutation(nodes)[: nodes // 3]):
            blocks = sampler.sample(seeds)
            layer(x[blocks[0].sources], blocks if hops else blocks[0], gathered=True)
            layer(x.astype(np.float32), blocks if hops else blocks[0], gathered=False)


def ask_hetero(layer):
    for nodes, edges in graphs():
        x = {kind: rng.random((nodes, 8), np.float32) for kind in layer.node_types}
        layer(x, dict.fromkeys(RELATIONS, edges))
        typed = dict.fromkeys(RELATIONS, lt.Graph.from_edges(*edges, num_nodes=nodes))
        layer(x, lt.NeighborSampler(typed, [5]).sample({"film": [0, 2]})[0], gathered=False)


# How to make a layer, how to quantize it, and what to ask it.
MODELS = {
    "collection": (shop, None, ask_shop),
    "int4 fields": (
        lambda: lt.nn.HashedEmbeddingBag(lt.Hasher(999), 6, mode="sum", fields=["site", "app"]),
        "int4",
        ask_fields,
    ),
    "int8 identity": (
        lambda: lt.nn.HashedEmbeddingBag(lt.Hasher(500, recipe="identity"), 8),
        "int8",
        ask_dense,
    ),
    "GraphSAGE": (lambda: lt.nn.GraphSAGE(32, 16, 2, 5), None, lambda m: ask_graph(m, hops=2)),
    "GCNConv": (lambda: lt.nn.GCNConv(128, 128), None, lambda m: ask_graph(m, 128)),
    "GAT": (lambda: lt.nn.GAT(32, 8, 1, heads=2), None, lambda m: ask_graph(m, 32, 1, False)),
    "GIN": (lambda: lt.nn.GIN(5, 8, 1), None, lambda m: ask_graph(m, 5, 1, False)),
    "HeteroSAGEConv": (lambda: lt.nn.HeteroSAGEConv(8, 4, RELATIONS), None, ask_hetero),
}


def save(name, path):
    make, quantize, _ = MODELS[name]
    lt.save_model({"layer": (layer := make())}, path, quantize=quantize)
    if name == "collection":
        layer["film"].hasher.remove([3])
        layer["film"].hasher.insert([2400])
    lt.save_model({"layer": layer}, f"{path}.delta", since=path, metadata={"day": 2})


def answer(name, path):
    ask = MODELS[name][2]
    ask((model := lt.load_model(path))["layer"])
    model.update(f"{path}.delta")
    ask(lt.load_model(path, mmap=True)["layer"])
