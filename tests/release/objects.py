"""The objects that users pickle: how each was made at the release, and what it must still do.

Compiling is what takes the time, so all rows have one width and most layers only run forward.
"""

import contextlib
import dataclasses
import os
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist

import longtail as lt
from distributed.ranks import LOOPBACK
from release import cases, inputs
from release.cases import WIDE, optimizer_for, train
from release.inputs import filled, floats, ids, small_graph, tensor
from release.results import backward, through


class Kind(NamedTuple):
    make: Callable
    use: Callable
    setting: Callable = contextlib.nullcontext  # What making, loading and using it need.


def attributes(value, names):
    return {name: getattr(value, name) for name in names.split()}


@contextlib.contextmanager
def empty_folder():
    """Objects keep the paths that they were given, so those must be relative."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


@contextlib.contextmanager
def one_rank():
    with mock.patch.dict(os.environ, LOOPBACK):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


def hashers():
    seeded = lt.Hasher(1000003, recipe="murmur3", seed=7, id_dtype="int64")
    made = [lt.Hasher(1000003, recipe=name) for name in (*cases.RECIPES, *cases.TEXT_RECIPES)]
    made += [seeded, seeded.for_field("user"), lt.Hasher(2**63, seed=2**64 - 1)]
    use_hashers(made)
    return made


def use_hashers(made):
    return [
        (
            each(inputs.texts("text", 20) if each.recipe in cases.TEXT_RECIPES else ids("ids", 20)),
            attributes(each, "num_slots recipe seed"),
            str(each.id_dtype),
        )
        for each in made
    ]


def slot_tables():
    tables = [lt.SlotTable(8, min_count=2, evict=evict) for evict in ("lru", "lfu")]
    tables.append(lt.SlotTable(40))
    for table in tables:
        for step in range(6):
            table.insert(ids(f"before {step}", 8))
    return tables


def use_slot_tables(tables):
    """Who is admitted and evicted next shows that the counts and the ages came through."""
    return [
        [len(table), table.lookup(ids("ids", 40)), attributes(table, "capacity min_count evict")]
        + [table.insert(ids(f"after {step}", 8)) for step in range(6)]
        for table in tables
    ]


def merged_graph(dtype=np.float32):
    return small_graph(weights=floats("weights", 40, dtype=dtype), undirected=True, coalesce=True)


def used_graph():
    graph = merged_graph(np.float64)  # Its weights are converted for float32 rows, and kept.
    use_graph(graph)
    return graph


def mapped_graph():
    with empty_folder():
        merged_graph().save("graph", hasher=lt.Hasher(12, seed=3))
        return lt.Graph.load("graph")


def use_graph(graph):
    results = [graph, graph.reverse(), graph.device, graph.hasher and graph.hasher(np.arange(9))]
    for reduce, weights in (("mean", None), ("gcn", None), ("sum", tensor("weights", 40))):
        x = tensor("x", 12, WIDE)
        out = lt.aggregate(graph, x, reduce=reduce, edge_weights=weights)
        results.append(backward(out, x=x, edge_weights=weights))
    return results


def sampler():
    made = lt.NeighborSampler(merged_graph(), [3, 2], seed=4, replace=True)
    made.sample([0])
    return made


def typed_sampler():
    fanouts = {inputs.BUYS: [2], inputs.BOUGHT_BY: [3], inputs.SELLS: [-1]}
    return lt.NeighborSampler(inputs.typed_graphs(), fanouts, seed=4)


def used_blocks():
    blocks = sampler().sample(torch.tensor([5, 1]))
    use_blocks(blocks)
    return blocks


def use_blocks(blocks):
    model, x = filled(lt.nn.GraphSAGE(WIDE, WIDE, 2, WIDE)), tensor("x", 12, WIDE)
    rows = tensor("rows", len(blocks[0].sources), WIDE)
    return blocks, through(model, x, blocks), model(rows, blocks, gathered=True)


def use_typed_block(block):
    layer = filled(lt.nn.HeteroSAGEConv(WIDE, WIDE, inputs.typed_edges()))
    x = inputs.typed_features(WIDE)
    return block, layer(x, block, gathered=False)


def loader_after_an_epoch(graph, nodes):
    loader = lt.nn.NeighborLoader(graph, [2, 2], nodes, batch_size=4, seed=3)
    list(loader)
    return loader


def use_embedding(layer):
    values = torch.from_numpy(ids("ids", 4, 3))
    settings = attributes(layer, "training fields padding_id num_embeddings embedding_dim init_std")
    return settings, through(layer, values), layer.eval()(ids("others", 4, 3))


def bag(hasher=None, **options):
    return lt.nn.HashedEmbeddingBag(
        hasher if hasher is not None else lt.Hasher(14), WIDE, **options
    )


def use_offset_bag(layer):
    scales, offsets = tensor("scales", 12), torch.tensor([0, 5, 5, 12])
    values = torch.from_numpy(ids("ids", 12))
    return through(layer, values, offsets, scales, leaves={"scales": scales})


def evicting_bag():
    layer = bag(lt.SlotTable(12, min_count=2, evict="lfu"), fields=3, init_std=0.5)
    for step in range(12):
        layer(ids(f"before {step}", 4, 3))
    return layer


def use_evicting_bag(layer):
    filled(layer)  # So that a row which is drawn again shows.
    return [layer(ids(f"after {step}", 4, 3)) for step in range(6)], layer.weight


class Sum(torch.nn.Module):
    """Two layers on one table. Only the first inserts, so the other must hear of evictions."""

    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second.eval()

    def forward(self, values):
        return self.first(values) + self.second(values).sum(1)


def layers_on_one_table():
    table = lt.SlotTable(20, evict="lru")
    layers = bag(table), lt.nn.HashedEmbedding(table, WIDE)
    optimizer = optimizer_for(Sum(*layers).parameters(), "adagrad")
    train(Sum(*layers), optimizer, range(3))
    return *layers, optimizer


def use_layers_on_one_table(stored):
    first, second, optimizer = stored
    return first.hasher is second.hasher, train(Sum(first, second), optimizer, range(3, 6))


def in_training(name, store_grad=True, evict=None):
    layer = bag(lt.SlotTable(20, evict=evict) if evict else None)
    if name == "torch":
        optimizer = torch.optim.SparseAdam(layer.parameters(), lr=0.1, eps=1e-3)
    else:
        optimizer = optimizer_for(layer.parameters(), name, store_grad)
    train(layer, optimizer, range(3))
    return layer, optimizer


def go_on_training(stored):
    layer, optimizer = stored
    optimizer.step()  # torch's optimizers hear of evictions from their first step on.
    backward(layer(torch.from_numpy(ids("ids", 4, 3))))
    stores_gradient = layer.weight.grad is not None
    return stores_gradient, train(layer, optimizer, range(3, 6))


def called(layer, use):
    use(layer)
    return layer


def use_graph_layer(layer):
    x, edges = tensor("x", 12, WIDE), torch.from_numpy(inputs.edges(12, 12, 40))
    return layer(x, edges)


def use_hetero(layer):
    x = inputs.typed_features(WIDE)
    return layer(x, inputs.typed_graphs())


def once_sized(use):
    return lambda layer: use(filled(called(layer, use)))


def graph_sage(**options):
    return filled(lt.nn.GraphSAGE(WIDE, WIDE, 2, WIDE, **options))


def hetero(width=WIDE):
    edges = inputs.typed_edges()
    return lt.nn.HeteroSAGEConv(width, WIDE, edges, combine="mean", activation="relu")


def model_parts():
    table = lt.SlotTable(14, evict="lru")
    return {
        "rows": lt.nn.HashedEmbedding(lt.Hasher(14, seed=2), WIDE, fields=["a", "b", "c"]),
        "bags": called(bag(table, mode="sum", padding_id=int(ids("ids", 1)[0])), use_embedding),
        "conv": filled(lt.nn.SAGEConv(WIDE, WIDE, "sum", project=True, activation="relu")),
        "sage": graph_sage(update="mlp"),
        "typed": filled(hetero()),
        "plain": torch.arange(3),
    }


def save_model(path):
    lt.save_model(model_parts(), path, metadata={"day": 3})


def loaded_model():
    with empty_folder():
        save_model("model")
        return called(lt.load_model("model"), use_model)


def use_model(model):
    x, edges = floats("x", 12, WIDE), inputs.edges(12, 12, 40)
    typed = {kind: rows.detach().numpy() for kind, rows in inputs.typed_features(WIDE).items()}
    with empty_folder():
        lt.save_model(dict(model), "again")
        again = lt.load_model("again")
    return [
        model.metadata,
        attributes(model["conv"], "weight self_weight bias projection aggr"),
    ] + [
        {
            "embeddings": [each[name](ids("ids", 4, 3)) for name in ("rows", "bags")],
            "graphs": [each[name](x, edges) for name in ("conv", "sage")],
            "typed": each["typed"](typed, inputs.typed_edges()),
            "plain": each["plain"],
        }
        for each in (model, again)
    ]


def use_report(report):
    counts = "rows distinct missing zeros text minimum maximum negative changed_by_int32"
    collisions = "num_slots load id_share traffic_share expected_share used_slots fullest_slot"
    assert dataclasses.asdict(report)["rows"] == report.rows
    return (
        attributes(report, f"{counts} distinct_share hottest rows_by_rank"),
        attributes(report.recommendation, "num_slots table_bytes"),
        attributes(report.collisions, f"{collisions} occupancy chi_square p_value"),
    )


def profile():
    with lt.profile() as made:
        lt.Hasher(1000003)(np.arange(100))
    return made


def use_profile(made):
    fields = "name bytes seconds gb_per_second busy_seconds"
    return [attributes(call, fields) for call in made.calls], made.calls[0].name in str(made)


def graph_data():
    with empty_folder():
        Path("edges.csv").write_text("src,dst\nann,bob\nbob,cy\ncy,di\n")
        rows = "ann,1,0,x,train\nbob,0,1,y,train\ncy,2,0,x,val\ndi,0,3,y,test\n"
        Path("nodes.csv").write_text("id,a,b,label,split\n" + rows)
        files = {"features": "nodes.csv", "labels": "nodes.csv"}
        return lt.io.read_graph("edges.csv", **files, directed=False)


def use_graph_data(data):
    names = "graph features feature_names labels classes splits directed files"
    return attributes(data, names), data.node_ids.tolist()


def scalar_function(body):
    """Its file is gone by the time that it is unpickled."""
    with empty_folder():
        Path("scalar.py").write_text(f"def clip(x):\n    {body}\n")
        return lt.simt.function(runpy.run_path("scalar.py")["clip"])


def analysis():
    function = scalar_function("if x > 0.5:\n        return 0.5\n    return x")
    return function.analyze(np.sort(floats("x", 100)))


def use_analysis(made):
    lines = [attributes(line, "file number text warps lanes divergent") for line in made.lines]
    return attributes(made, "inputs warps operations lane_use divergent"), lines, str(made)


def compile_error():
    try:
        scalar_function("raise ValueError")
    except lt.simt.CompileError as error:
        return error
    raise AssertionError("the function was not refused")


def public_callables():
    operators = lt.as_ids, lt.unique, lt.inspect_ids, lt.embedding_bag, lt.aggregate, lt.sage
    files = lt.save_model, lt.load_model, lt.io.read_table, lt.io.read_graph
    checkpoints = lt.distributed.save_checkpoint, lt.distributed.load_checkpoint
    others = lt.nn.from_dgl_state_dict, lt.distributed.data_parallel, lt.simt.function, lt.simt.fma
    runtime = lt.set_num_threads, lt.get_num_threads, lt.profile
    return *operators, *files, *checkpoints, *others, *runtime, lt.Graph.from_edges


def sharded_bag():
    layer = lt.distributed.ShardedEmbeddingBag(lt.Hasher(14), WIDE, fields=3)
    optimizer = optimizer_for(layer.parameters(), "rowwise")
    train(layer, optimizer, range(3))
    return layer, optimizer


KINDS = {
    "hashers": Kind(hashers, use_hashers),
    "slot-tables": Kind(slot_tables, use_slot_tables),
    "graph": Kind(small_graph, use_graph),
    "graph-merged": Kind(merged_graph, use_graph),
    "graph-used": Kind(used_graph, use_graph),
    "graph-mapped": Kind(mapped_graph, use_graph),
    "blocks": Kind(lambda: sampler().sample([5, 1]), use_blocks),
    "blocks-used": Kind(used_blocks, use_blocks),
    "block-typed": Kind(cases.typed_block, use_typed_block),
    "edge-sample": Kind(
        lambda: sampler().sample_edges([0, 3], [4, 5], negatives=2),
        lambda made: (attributes(made, "src dst negatives"), use_blocks(made.blocks)),
    ),
    "sampler": Kind(sampler, lambda made: (made.sample([7, 2]), made.sample_edges([1], [2]))),
    "sampler-typed": Kind(typed_sampler, lambda made: made.sample({"item": [1], "user": [2, 0]})),
    "loader": Kind(lambda: loader_after_an_epoch(small_graph(), np.arange(1, 11)), list),
    "loader-typed": Kind(lambda: loader_after_an_epoch(inputs.typed_graphs(), "item"), list),
    "embedding": Kind(
        lambda: lt.nn.HashedEmbedding(lt.Hasher(14), WIDE, padding_id=int(ids("ids", 1)[0])),
        use_embedding,
    ),
    "embedding-fields": Kind(
        lambda: lt.nn.HashedEmbedding(lt.Hasher(14, seed=5), WIDE, fields=["a", "b", "c"]),
        use_embedding,
    ),
    "bag-fields": Kind(lambda: called(bag(fields=3, sparse=False), use_embedding), use_embedding),
    "bag-offsets": Kind(lambda: bag(mode="sum", include_last_offset=True), use_offset_bag),
    "bag-evicting": Kind(evicting_bag, use_evicting_bag),
    "layers-on-one-table": Kind(layers_on_one_table, use_layers_on_one_table),
    "sharded-bag": Kind(sharded_bag, go_on_training, one_rank),
    "sage-conv": Kind(
        lambda: called(
            filled(lt.nn.SAGEConv(WIDE, WIDE, "sum", project=True, activation="relu")),
            use_graph_layer,
        ),
        use_graph_layer,
    ),
    "sage-conv-lazy": Kind(lambda: lt.nn.SAGEConv(-1, WIDE, "add"), once_sized(use_graph_layer)),
    "sage-conv-once-lazy": Kind(
        lambda: filled(called(lt.nn.SAGEConv((-1, -1), WIDE), use_graph_layer)), use_graph_layer
    ),
    "graph-sage": Kind(lambda: graph_sage(dropout=0.5, input_dropout=0.25), use_graph_layer),
    "graph-sage-mlp": Kind(lambda: graph_sage(update="mlp", act=lt.special.j1), use_graph_layer),
    "hetero": Kind(lambda: filled(hetero()), use_hetero),
    "hetero-lazy": Kind(lambda: hetero(-1), once_sized(use_hetero)),
    "loaded-model": Kind(loaded_model, use_model),
    "id-report": Kind(
        lambda: lt.inspect_ids([*ids("ids", 60).tolist(), 0, None, "a"], lt.Hasher(64), top=3),
        use_report,
    ),
    "profile": Kind(profile, use_profile),
    "graph-data": Kind(graph_data, use_graph_data),
    "analysis": Kind(analysis, use_analysis),
    "compile-error": Kind(compile_error, lambda error: (error.file, error.line, str(error))),
    "special": Kind(
        lambda: (lt.special.j0, lt.special.j1, lt.special.log10),
        lambda functions: [function(floats("x", 8) + 1) for function in functions],
    ),
    "functions": Kind(
        public_callables,
        lambda functions: [a == b for a, b in zip(functions, public_callables(), strict=True)],
    ),
    "adagrad-evicting": Kind(lambda: in_training("adagrad", False, "lru"), go_on_training),
    "torch-optimizer-evicting": Kind(lambda: in_training("torch", evict="lru"), go_on_training),
}
for name in cases.OPTIMIZERS:
    KINDS[name] = Kind(lambda name=name: in_training(name), go_on_training)
