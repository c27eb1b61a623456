"""The kinds of layer that a saved model can hold, and how `Contents` become them."""

from collections.abc import Callable
from typing import Any

from longtail.models import collection, embedding, gat, gcn, gin, hetero, sage, stack
from longtail.models.contents import Contents
from longtail.models.layer import Layer, Saved

_CONVS: dict[str, Callable[[Saved], Layer]] = {
    "SAGEConv": sage.SAGEConv,
    "GCNConv": gcn.GCNConv,
    "GATConv": gat.GATConv,
    "GINConv": gin.GINConv,
}
KINDS: dict[str, Callable[[Saved], Layer]] = {
    "HashedEmbedding": embedding.HashedEmbedding,
    "HashedEmbeddingBag": embedding.HashedEmbeddingBag,
    "EmbeddingCollection": collection.EmbeddingCollection,
    **_CONVS,
    "GraphSAGE": sage.GraphSAGE,
    "Stack": lambda saved: stack.Stack(saved, _CONVS),
    "HeteroSAGEConv": hetero.HeteroSAGEConv,
}


def build_layers(contents: Contents) -> dict[str, Layer]:
    """Under each of their names, the inner ones too."""
    built: dict[str, Layer] = {}
    values: dict[str, Any] = {}

    def value(name: str) -> Any:
        return values.setdefault(contents.stored(name), contents.value(name))

    def build(name: str) -> Layer:
        if name not in built:
            if "same" in (layer := contents.layers[name]):
                return build(layer["same"])
            tensors = {key: value(f"{name}.{key}") for key in layer["tensors"]}
            members = {key: build(member) for key, member in layer.get("layers", {}).items()}
            saved = Saved(layer["kind"], layer["config"], tensors, members)
            built[name] = KINDS[saved.kind](saved)
        return built[name]

    return {name: build(name) for name in contents.layers}
