"""An object of each class that a program can build or be given, for its attributes."""

import longtail as lt
from release import objects
from release.cases import OPTIMIZERS, WIDE, optimizer_for
from release.inputs import small_graph

KINDS = {
    "rows": "HashedEmbedding",
    "bags": "HashedEmbeddingBag",
    "conv": "SAGEConv",
    "sage": "GraphSAGE",
    "typed": "HeteroSAGEConv",
}


def instances():
    sample = lt.NeighborSampler(small_graph(), [2]).sample_edges([0], [1])
    report = lt.inspect_ids(["a", "b", "a"], lt.Hasher(64))
    profile, analysis, layers = objects.profile(), objects.analysis(), objects.model_parts()
    with objects.empty_folder():
        objects.save_model("model")
        model = lt.load_model("model")
    with objects.one_rank():
        sharded = lt.distributed.ShardedEmbeddingBag(lt.Hasher(14), WIDE)
    return {
        "Hasher": lt.Hasher(14),
        "SlotTable": lt.SlotTable(14),
        "Graph": small_graph(),
        "NeighborSampler": lt.NeighborSampler(small_graph(), [2]),
        "NeighborLoader": lt.nn.NeighborLoader(small_graph(), [2], batch_size=4),
        "EdgeSample": sample,
        "Block": sample.blocks[0],
        "GraphData": objects.graph_data(),
        "ShardedEmbeddingBag": sharded,
        "Function": objects.scalar_function("return x"),
        "CompileError": objects.compile_error(),
        "Analysis": analysis,
        "Analysis.lines[0]": analysis.lines[0],
        "inspect_ids()": report,
        "inspect_ids().collisions": report.collisions,
        "inspect_ids().recommendation": report.recommendation,
        "profile()": profile,
        "profile().calls[0]": profile.calls[0],
        "load_model()": model,
        **{kind: layers[name] for name, kind in KINDS.items()},
        **{f"loaded {kind}": model[name] for name, kind in KINDS.items()},
        **{
            kind: optimizer_for(objects.bag().parameters(), name)
            for name, (kind, _) in OPTIMIZERS.items()
        },
    }
