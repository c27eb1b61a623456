"""A small model with every way to share, and a change for it that needs no optimizer."""

import numpy as np
import safetensors
import torch

import longtail as lt

WIDTH = 7
IDS = np.arange(1000, 1200).reshape(-1, 2)


def build(dtype=torch.float32, capacity=40):
    torch.manual_seed(0)
    table = lt.SlotTable(capacity, evict="lru")
    parts = {
        "users": lt.nn.HashedEmbeddingBag(table, WIDTH, mode="sum", dtype=dtype),
        "taste": lt.nn.HashedEmbedding(table, WIDTH, dtype=dtype),
        "films": lt.nn.HashedEmbeddingBag(lt.Hasher(50), WIDTH, mode="sum", dtype=dtype),
        "tied": lt.nn.HashedEmbedding(lt.Hasher(50, seed=1), WIDTH, dtype=dtype),
        "head": torch.nn.Linear(WIDTH, 2, dtype=dtype),
    }
    parts["tied"].weight = parts["films"].weight
    parts["again"] = parts["films"]
    inner = lt.nn.HashedEmbeddingBag(lt.Hasher(50, seed=2), WIDTH, mode="sum", dtype=dtype)
    parts["all"] = lt.nn.EmbeddingCollection({"b": inner, "a": parts["users"], "a.weight": inner})
    table.insert(IDS.ravel()[:30])
    return parts


@torch.no_grad()
def train(parts, seed):
    rng = np.random.default_rng(seed)
    rows, _ = parts["users"].hasher.insert(rng.choice(IDS.ravel(), 12))
    parts["users"].weight[rows.tolist()] += 1
    for layer in (parts["films"], parts["all"]["b"]):
        layer.weight[rng.integers(50, size=3).tolist()] *= 1.5
    parts["head"].bias += 1


def answers(model):
    """All that a request can see."""
    found = {name: part for name, part in model.items() if isinstance(part, np.ndarray)}
    for name in ("users", "taste", "films", "tied", "again"):
        weight = model[name].weight
        found |= {name: model[name](IDS), f"{name} bytes": getattr(weight, "rows", weight)}
    found["all"] = model["all"](dict.fromkeys(("a", "b", "a.weight"), IDS[:, 0]), concat=True)
    found["rows"] = model["users"].hasher.lookup(IDS)
    return model.metadata, {name: (v.dtype, v.shape, v.tobytes()) for name, v in found.items()}


def stored(path):
    """As the safetensors library reads it."""
    with safetensors.safe_open(path, "numpy") as opened:
        return opened.metadata(), {name: opened.get_tensor(name) for name in opened.offset_keys()}
