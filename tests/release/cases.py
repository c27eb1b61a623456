"""Calls of every operator, through public names alone.

Each row width and type compiles its own kernels, so `MAIN` leaves most of those to `ALL`.
Never change a case that `outputs.json` names: its result was recorded at the release.
"""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

import longtail as lt
from release import inputs
from release.inputs import filled, floats, ids, integers, tensor
from release.results import backward, through

ALL, MAIN = {}, {}
WIDE, NARROW = 8, 4
RECIPES = ("fmix64", "xxh64", "murmur3", "tensorflow", "spark", "spark-xxhash64")
TEXT_RECIPES = ("sklearn", "spark-ml")
REDUCTIONS = ("sum", "mean", "max", "min", "gcn")
MODES = ("sum", "mean", "max")
OTHER_TYPES = ("float64", "float16", "bfloat16")
# Sources, destinations, edges, and a hub's edges. From 2,048 edges a row is summed in pieces.
GRAPHS = {
    "small": (30, 30, 120),
    "bipartite": (30, 17, 90),
    "hub": (30, 30, 120, 4500),
    "large": (2000, 2000, 16000),
    "large-hub": (2000, 2000, 16000, 4500),
}
OPTIMIZERS = {
    "sgd": ("SGD", {"lr": 0.1, "weight_decay": 0.01}),
    "momentum": ("SGD", {"lr": 0.1, "momentum": 0.9}),
    "adagrad": ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    "rowwise": ("RowwiseAdagrad", {"lr": 0.1, "weight_decay": 0.01}),
    "adamw": ("AdamW", {"lr": 0.1, "eps": 1e-3}),
}


def add(function, *arguments, main=True, **options):
    words = [*map(str, arguments), *(f"{key}={value}" for key, value in options.items())]
    name = "/".join([function.__name__, *words]).replace(" ", "")
    assert name not in ALL, name

    def run():
        torch.manual_seed(0)
        return function(*arguments, **options)

    ALL[name] = run
    if main:
        MAIN[name] = run


def hash_integers(recipe, slots, dtype="int64"):
    hasher, values = lt.Hasher(slots, recipe=recipe), inputs.words("values", 1000).astype(dtype)
    return hasher(values), hasher(torch.from_numpy(values[:30].reshape(5, 6))), hasher(7)


def hash_text(recipe, slots):
    return lt.Hasher(slots, recipe=recipe)(inputs.texts("text", 200))


def hash_extras(recipe):
    hasher, text = lt.Hasher(1000003, recipe=recipe), inputs.texts("text", 200)
    columns = [text] if recipe in TEXT_RECIPES else [text, ids("ids", 100)]
    return [(hasher.with_signs(column), hasher.with_fingerprints(column)) for column in columns]


def hash_cross(recipe):
    hasher, text = lt.Hasher(1000003, recipe=recipe), inputs.texts("text", 92)
    return hasher.cross(ids("a", 100), ids("b", 100)), hasher.cross(text, ids("a", 100), text[::-1])


def hash_seeded(recipe):
    hasher = lt.Hasher(1000003, recipe=recipe, seed=7)
    hashers = hasher, hasher.for_field("user"), hasher.for_field(3)
    return [(each(ids("ids", 100)), each(inputs.texts("text", 40))) for each in hashers]


def as_ids():
    return lt.as_ids(inputs.texts("text", 200), missing=-7), lt.as_ids(inputs.words("values", 50))


def unique(count):
    return lt.unique(ids("ids", count // 4, 4, distinct=count // 2))


def slot_table(evict, min_count):
    table = lt.SlotTable(24 if evict else 64, min_count=min_count, evict=evict)
    inserted = [table.insert(ids(f"batch {step}", 20)) for step in range(12)]
    return inserted, table.insert(["a", None, "a"]), table.lookup(ids("ids", 60)), table.export()


for recipe in (*RECIPES, *TEXT_RECIPES):
    for slots in (1000003, 2**20, 2**40 + 15, 2**63):
        add(hash_text, recipe, slots, main=slots == 1000003)
        if recipe in RECIPES:
            add(hash_integers, recipe, slots, main=slots == 1000003 or recipe == "fmix64")
    add(hash_extras, recipe, main=recipe in ("fmix64", "murmur3", "sklearn"))
for recipe in RECIPES:
    add(hash_integers, recipe, 1000003, "int32", main=recipe.startswith("spark"))
    add(hash_cross, recipe)
for recipe in RECIPES[:3]:
    add(hash_seeded, recipe)
add(as_ids)
add(unique, 400)
add(unique, 400_000, main=False)
for evict, min_count in itertools.product((None, "lru", "lfu"), (1, 2)):
    add(slot_table, evict, min_count)


def graph_of(name, **options):
    return lt.Graph.from_edges(*inputs.edges(*GRAPHS[name]), num_nodes=GRAPHS[name][:2], **options)


def edge_count(name):
    return inputs.edges(*GRAPHS[name]).shape[1]


def from_edges(name, weighted=False, **options):
    weights = floats("weights", edge_count(name)) if weighted else None
    graph = graph_of(name, weights=weights, **options)
    return graph, graph.reverse()


def from_csr():
    graph = graph_of("bipartite", weights=floats("weights", 90))
    copy = lt.Graph.from_csr(graph.indptr, graph.indices, num_sources=30, weights=graph.weights)
    return copy, copy.reverse()


def from_sparse(rows):
    matrix = sparse_features(30, 17)
    dense = torch.from_numpy(matrix.toarray())
    forms = matrix, matrix.tocsc(), dense.to_sparse()
    return [lt.Graph.from_sparse(form, rows=rows) for form in forms]


def sparse_features(rows, width):
    return scipy.sparse.csr_array(floats("x", rows, width) * (integers("kept", 3, rows, width) < 1))


def sample(name, replace):
    graph = graph_of(name, weights=floats("weights", edge_count(name)))
    sampler = lt.NeighborSampler(graph, [5, -1, 2], seed=3, replace=replace)
    return sampler.sample([1, 29, 7], epoch=2), sampler.sample(torch.tensor([4, 1]))


def sample_edges(name):
    src, dst = inputs.edges(*GRAPHS[name])[:, :6]
    return lt.NeighborSampler(graph_of(name), [3, 2]).sample_edges(src, dst, negatives=3, epoch=1)


def sample_typed():
    sampler = lt.NeighborSampler(inputs.typed_graphs(), [2, 3], seed=1)
    links = sampler.sample_edges([0, 1], [2, 3], relation=inputs.BUYS)
    return sampler.sample({"item": [3, 0], "user": [8]}), links


def loader():
    batches = lt.nn.NeighborLoader(graph_of("small"), [3, 2], batch_size=12, seed=5)
    return list(batches), list(batches)


for name, weighted in itertools.product(("small", "large-hub"), (False, True)):
    for undirected, coalesce in itertools.product((False, True), repeat=2):
        add(from_edges, name, weighted=weighted, undirected=undirected, coalesce=coalesce)
add(from_edges, "bipartite")
add(from_csr)
add(from_sparse, "sources")
add(from_sparse, "destinations")
for name, replace in itertools.product(("small", "large-hub"), (False, True)):
    add(sample, name, replace=replace)
add(sample_edges, "small")
add(sample_edges, "large")
add(sample_typed)
add(loader)


def graph_arguments(name, width, dtype, weights, pair):
    """`weights` is None, or says who has them: the "call", the "graph", or a "merged" call."""
    count, (sources, destinations) = edge_count(name), GRAPHS[name][:2]
    graph = graph_of(
        name,
        weights=floats("weights", count) if weights == "graph" else None,
        undirected=weights == "merged",
        coalesce=weights == "merged",
    )
    x = tensor("x", sources, width, dtype=dtype)
    own = tensor("own", destinations, width, dtype=dtype) if pair else None
    given = tensor("weights", count, dtype=dtype) if weights in ("call", "merged") else None
    return graph, x, own, given


def aggregate(name, reduce, dtype="float32", width=WIDE, weights=None):
    pair = name == "bipartite" and reduce == "gcn"
    graph, x, own, given = graph_arguments(name, width, getattr(torch, dtype), weights, pair)
    out = lt.aggregate(graph, (x, own) if pair else x, reduce=reduce, edge_weights=given)
    return backward(out, x=x, own=own, edge_weights=given)


def sage(name, reduce, dtype="float32", widths=(WIDE, NARROW), weights=None, root=True, **options):
    dtype, pair = getattr(torch, dtype), name == "bipartite" and (root or reduce == "gcn")
    graph, x, own, given = graph_arguments(name, widths[0], dtype, weights, pair)
    weight = tensor("weight", *widths, dtype=dtype)
    leaves = {
        "self_weight": tensor("self_weight", *widths, dtype=dtype) if root else None,
        "bias": tensor("bias", widths[1], dtype=dtype) if root else None,
        "edge_weights": given,
    }
    out = lt.sage(graph, (x, own) if pair else x, weight, reduce=reduce, **leaves, **options)
    return backward(out, x=x, own=own, weight=weight, **leaves)


def graph_operators_on_numpy(name, reduce):
    graph, weight = graph_of(name), floats("weight", WIDE, NARROW)
    x = floats("x", graph.num_sources, WIDE)
    out = np.empty((graph.num_destinations, NARROW), np.float32)
    lt.sage(graph, x, weight, reduce=reduce, self_weight=-weight, bias=weight[0], out=out)
    return lt.aggregate(graph, x, reduce=reduce), out


FINISH = {"normalize": True, "activation": "relu"}
for name, reduce in itertools.product(GRAPHS, REDUCTIONS):
    usual = name in ("small", "bipartite", "large-hub")
    add(aggregate, name, reduce, main=usual)
    add(aggregate, name, reduce, weights="call", main=usual and reduce in ("mean", "max"))
    add(aggregate, name, reduce, weights="graph", main=usual and reduce == "sum")
    add(aggregate, name, reduce, width=100, main=False)
    for widths in ((WIDE, NARROW), (NARROW, WIDE), (100, 36), (36, 100)):
        is_main = usual and (widths[0] == WIDE or (widths[1] == WIDE and reduce == "mean"))
        is_mean = is_main and reduce == "mean"
        add(sage, name, reduce, widths=widths, main=is_main)
        add(sage, name, reduce, widths=widths, weights="call", **FINISH, main=is_mean)
        add(sage, name, reduce, widths=widths, root=False, activation="relu", main=False)
    add(sage, name, reduce, weights="graph", normalize=True, main=False)
    if name != "bipartite":
        add(graph_operators_on_numpy, name, reduce, main=usual and reduce == "mean")
        add(aggregate, name, reduce, weights="merged", main=usual and reduce == "mean")
        add(sage, name, reduce, weights="merged", main=False)
    for dtype in OTHER_TYPES if usual else ():
        is_main = (name, reduce) == ("small", "mean")
        add(aggregate, name, reduce, dtype, main=is_main)
        add(aggregate, name, reduce, dtype, weights="call", main=False)
        add(sage, name, reduce, dtype, main=is_main and dtype == "bfloat16")
        add(sage, name, reduce, dtype, (NARROW, WIDE), weights="call", **FINISH, main=False)


def embedding_bag(form, mode, dtype="float32", width=WIDE, weighted=False):
    dtype, hasher, options = getattr(torch, dtype), lt.Hasher(50), {}
    values, offsets = torch.from_numpy(ids("ids", 60)), torch.tensor([0, 0, 7, 8, 30, 60])
    if form == "matrix":
        values, offsets = values.reshape(10, 6), None
    elif form == "last-offset":
        options = {"include_last_offset": True}
    elif form == "long":  # A bag and a hot row that are both summed in pieces.
        values, offsets = torch.from_numpy(ids("ids", 30000)), torch.tensor([0, 10, 5000])
    elif form == "slots":
        values, hasher = torch.from_numpy(integers("slots", 51, 60) - 1), None
    elif form == "text":
        values = inputs.texts("text", 52)
    elif form == "table":
        hasher = lt.SlotTable(50)
        hasher.insert(values[:20])
    weight = tensor("table", 50, width, dtype=dtype)
    scales = tensor("scales", *np.shape(values), dtype=dtype) if weighted else None
    out = lt.embedding_bag(
        weight, values, offsets, hasher=hasher, mode=mode, per_sample_weights=scales, **options
    )
    return backward(out, weight=weight, per_sample_weights=scales)


def embedding_bag_on_numpy(mode):
    weight, hasher = floats("table", 50, WIDE), lt.Hasher(50)
    batches = ids("ids", 1, 26), ids("ids", 128, 26)
    return [lt.embedding_bag(weight, batch, hasher=hasher, mode=mode) for batch in batches]


def embedding_layer(kind, form, recipe="fmix64"):
    values, options, call = torch.from_numpy(ids("ids", 10, 3)), {}, {}
    hasher = lt.SlotTable(50) if recipe == "table" else lt.Hasher(50, recipe=recipe)
    if form == "padding":
        options = {"padding_id": int(values[0, 0])}
    elif form == "dense":
        options = {"sparse": False}
    elif form == "fields":
        options = {"fields": 3, "padding_id": int(values[0, 0])}
    elif form == "text-fields":
        options, text = {"fields": ["a", "b", "c"]}, inputs.texts("text", 2)
        values = {"c": text, "a": ids("ids", 10), "b": text[::-1]}
    elif form == "slots":
        values, call = torch.from_numpy(integers("slots", 51, 10, 3) - 1), {"hashed": True}
    return through(getattr(lt.nn, kind)(hasher, WIDE, init_std=0.5, **options), values, **call)


def train(layer, optimizer, steps):
    """Each step gathers the gradients of two batches."""
    for step in steps:
        for part in range(2):
            backward(layer(torch.from_numpy(ids(f"batch {step} {part}", 4, 3))))
        optimizer.step()
        optimizer.zero_grad()
    return dict(layer.named_parameters()), optimizer.state_dict()["state"]


def optimizer_for(parameters, name, store_grad=True):
    kind, options = OPTIMIZERS[name]
    return getattr(lt.optim, kind)(parameters, store_grad=store_grad, **options)


def optimizer_steps(name, store_grad, dtype="float32", evict=None, **options):
    hasher = lt.SlotTable(14, evict=evict) if evict else lt.Hasher(50)
    layer = lt.nn.HashedEmbeddingBag(hasher, WIDE, dtype=getattr(torch, dtype), **options)
    return train(layer, optimizer_for(layer.parameters(), name, store_grad), range(4))


FORMS = ("matrix", "offsets", "last-offset", "long", "slots", "text", "table")
for form, mode, weighted in itertools.product(FORMS, MODES, (False, True)):
    is_main = form == "offsets" or (mode == "mean" and not weighted)
    add(embedding_bag, form, mode, weighted=weighted, main=is_main)
    if form in ("offsets", "long"):
        add(embedding_bag, form, mode, width=100, weighted=weighted, main=False)
        for dtype in OTHER_TYPES:
            add(embedding_bag, form, mode, dtype, weighted=weighted, main=False)
for mode in MODES:
    add(embedding_bag_on_numpy, mode)
for kind, recipe in itertools.product(
    ("HashedEmbedding", "HashedEmbeddingBag"), ("fmix64", "murmur3", "table")
):
    for form in ("plain", "padding", "dense", "fields", "text-fields", "slots"):
        add(embedding_layer, kind, form, recipe, main=recipe != "murmur3")
for name, store_grad in itertools.product(OPTIMIZERS, (True, False)):
    add(optimizer_steps, name, store_grad=store_grad)
    add(optimizer_steps, name, store_grad=store_grad, evict="lru", main=name == "adagrad")
    add(optimizer_steps, name, store_grad=store_grad, sparse=False, main=name == "adamw")
    add(optimizer_steps, name, store_grad=store_grad, mode="max", main=False)
    for dtype in ("float64", "bfloat16"):
        add(optimizer_steps, name, store_grad=store_grad, dtype=dtype, main=False)


def layer_input(form, nodes=30):
    if form == "sparse":
        return torch.from_numpy(sparse_features(nodes, WIDE).toarray()).to_sparse(), {}
    x = tensor("x", nodes, WIDE)
    return x, {"x": x}


def sage_conv(form, aggr, name="small", **options):
    layer = filled(lt.nn.SAGEConv(WIDE, NARROW, aggr, **options))
    x, leaves = layer_input(form, GRAPHS[name][0])
    edges, call = torch.from_numpy(inputs.edges(*GRAPHS[name])), {}
    if form == "graph":
        edges = graph_of(name)
    elif form == "weighted":
        call["edge_weight"] = leaves["edge_weight"] = tensor("weights", edge_count(name))
    elif form == "adjacency":
        edges = torch.from_numpy(sparse_features(len(x), len(x)).toarray()).to_sparse()
    elif form == "pair":
        leaves["own"] = tensor("own", 17, WIDE)
        x, edges = (x, leaves["own"]), torch.from_numpy(inputs.edges(*GRAPHS["bipartite"]))
    elif form in ("block", "gathered"):
        edges = lt.NeighborSampler(graph_of(name), [3]).sample([5, 1, 29])[0]
        call["gathered"] = form == "gathered"
        x = x[torch.tensor(edges.sources)] if form == "gathered" else x
    return through(layer, x, edges, leaves=leaves, **call)


def two_blocks():
    return lt.NeighborSampler(graph_of("small"), [3, 2]).sample([5, 1, 29])


def graph_sage(form, **options):
    model, (x, leaves) = (
        filled(lt.nn.GraphSAGE(WIDE, WIDE, 2, NARROW, **options)),
        layer_input(form),
    )
    edges = two_blocks() if form == "blocks" else torch.from_numpy(inputs.edges(*GRAPHS["small"]))
    return through(model, x, edges, leaves=leaves), model.inference(x, graph_of("small"))


def typed_block():
    return lt.NeighborSampler(inputs.typed_graphs(), [2]).sample({"item": [3, 0], "user": [8]})[0]


def hetero(form, **options):
    edges = {key: torch.from_numpy(pairs) for key, pairs in inputs.typed_edges().items()}
    layer, x = (
        filled(lt.nn.HeteroSAGEConv(WIDE, NARROW, edges, **options)),
        inputs.typed_features(WIDE),
    )
    if form == "block":
        return through(layer, x, typed_block(), leaves=x, gathered=False)
    weights = {inputs.BUYS: tensor("weights", 25)} if form == "weighted" else {}
    return through(layer, x, edges, weights, leaves=x | {str(k): v for k, v in weights.items()})


for form, aggr in itertools.product(
    ("tensor", "graph", "weighted", "adjacency", "pair", "sparse", "block", "gathered"), REDUCTIONS
):
    if form != "sparse" or aggr not in ("max", "min"):
        add(sage_conv, form, aggr, main=aggr == "mean" or form == "tensor")
        add(sage_conv, form, aggr, **FINISH, main=(form, aggr) == ("sparse", "gcn"))
        add(sage_conv, form, aggr, root_weight=False, bias=False, main=False)
    if aggr != "gcn":
        add(sage_conv, form, aggr, project=True, main=(form, aggr) == ("block", "max"))
    if form in ("tensor", "weighted", "block"):
        add(sage_conv, form, aggr, "large-hub", main=False)
for form in ("tensor", "sparse", "blocks"):
    add(graph_sage, form)
    add(graph_sage, form, update="mlp")
    add(graph_sage, form, dropout=0.5, input_dropout=0.25, main=form == "tensor")
    add(graph_sage, form, aggr="gcn", act=None, normalize=True, main=False)
for form, combine in itertools.product(("tensor", "weighted", "block"), ("sum", "mean", "max")):
    add(hetero, form, combine=combine, activation="relu", main=combine != "mean")


def served(layer):
    with tempfile.TemporaryDirectory() as folder:
        lt.save_model({"layer": layer}, Path(folder, "model"))
        return lt.load_model(Path(folder, "model"))["layer"]


def served_input(form):
    return sparse_features(30, WIDE) if form == "sparse" else floats("x", 30, WIDE)


def served_conv(form, aggr, **options):
    layer, x = served(filled(lt.nn.SAGEConv(WIDE, NARROW, aggr, **options))), served_input(form)
    return {
        "array": layer(x, inputs.edges(*GRAPHS["small"]), edge_weight=floats("weights", 120)),
        "graph": layer(x, graph_of("hub")),
        "adjacency": layer(x, sparse_features(30, 30)),
        "pair": layer((x, x[:17]), graph_of("bipartite")),
        "block": layer(x, two_blocks()[0], gathered=False),
    }


def served_graph_sage(form, **options):
    model = served(filled(lt.nn.GraphSAGE(WIDE, WIDE, 2, NARROW, **options)))
    return model(served_input(form), graph_of("small")), model(served_input(form), two_blocks())


def served_hetero(form, combine):
    edges = inputs.typed_edges()
    layer = lt.nn.HeteroSAGEConv(WIDE, NARROW, edges, combine=combine, activation="relu")
    layer = served(filled(layer))
    x = {kind: served_input(form)[:count] for kind, count in inputs.NODE_COUNTS.items()}
    return layer(x, edges), layer(x, typed_block(), gathered=False)


def served_embedding(kind, dtype):
    layer = getattr(lt.nn, kind)(
        lt.Hasher(50), WIDE, fields=["a", "b"], dtype=getattr(torch, dtype)
    )
    layer, text = served(layer), inputs.texts("text", 2)
    slots = integers("slots", 50, 4, 2)
    return layer(ids("ids", 4, 2)), layer({"a": text, "b": text[::-1]}), layer(slots, hashed=True)


for form in ("dense", "sparse"):
    for aggr in REDUCTIONS:
        if form == "dense" or aggr not in ("max", "min"):
            add(served_conv, form, aggr, main=aggr == "mean")
            add(served_conv, form, aggr, **FINISH, main=(form, aggr) == ("sparse", "gcn"))
        if aggr != "gcn":
            add(served_conv, form, aggr, project=True, main=aggr == "mean")
    add(served_graph_sage, form)
    add(served_graph_sage, form, update="mlp")
    for combine in ("sum", "mean", "max", "min"):
        add(served_hetero, form, combine, main=combine == "mean")
for kind, dtype in itertools.product(
    ("HashedEmbedding", "HashedEmbeddingBag"), ("float32", "bfloat16")
):
    add(served_embedding, kind, dtype, main=dtype == "float32")


def special(name, dtype):
    function, odd = getattr(lt.special, name), [0, -1, np.inf, -np.inf, np.nan]
    values = np.concatenate([np.abs(floats("x", 999)) * scale for scale in (1, 8, 1000)])
    x = torch.from_numpy(values).to(getattr(torch, dtype)).requires_grad_()
    on_numpy = function(values[:8].astype(dtype)) if dtype != "bfloat16" else None
    return backward(function(x), x=x), function(torch.tensor(odd, dtype=x.dtype)), on_numpy


def huber(x: np.float32, delta: np.float32) -> np.float32:
    if abs(x) <= delta:
        return 0.5 * x * x
    return lt.simt.fma(delta, abs(x), -0.5 * delta * delta)


def collatz_steps(n: np.int64) -> np.int32:
    steps = 0
    for _ in range(20):
        if n <= 1:
            break
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def simt(name):
    scalar, arguments = {
        "huber": (huber, (np.sort(floats("x", 1000)) * 3, 1.0)),
        "collatz": (collatz_steps, (integers("n", 200, 1000),)),
    }[name]
    function = lt.simt.function(scalar)
    analysis = function.analyze(*arguments)
    counts = [(line.text, line.warps, line.lanes, line.divergent) for line in analysis.lines]
    return function(*arguments), analysis.operations, analysis.lane_use, counts


for name, dtype in itertools.product(("j0", "j1", "log10"), ("float32", "float16", "bfloat16")):
    add(special, name, dtype, main=dtype == "float32")
add(simt, "huber")
add(simt, "collatz", main=False)
