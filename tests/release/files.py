"""The files in `stored/`: how the release wrote each, and how it is opened and used now."""

import os
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import longtail as lt
from distributed.ranks import launch
from release import cases, commands, objects
from release.cases import WIDE, optimizer_for, train

FOLDER = Path(__file__).with_name("stored")


class File(NamedTuple):
    write: Callable
    use: Callable


def pickled(kind, dump, load):
    def write(path):
        with kind.setting(), open(path, "wb") as file:
            dump(kind.make(), file)

    def use(path):
        with kind.setting(), open(path, "rb") as file:
            made = load(file)
            torch.manual_seed(0)  # For dropout.
            return kind.use(made)

    return File(write, use)


def write_hashers(path):
    path.write_text("".join(hasher.to_json() + "\n" for hasher in objects.hashers()))


def use_hashers(path):
    return objects.use_hashers(map(lt.Hasher.from_json, path.read_text().splitlines()))


def use_slot_table(path):
    with np.load(path) as state:
        return objects.use_slot_tables([lt.SlotTable.from_export(state)])


def write_training_state(path):
    pairs = {name: objects.in_training(name, evict="lru") for name in cases.OPTIMIZERS}
    torch.save({name: [part.state_dict() for part in pair] for name, pair in pairs.items()}, path)


def use_training_state(path):
    results = {}
    for name, (weights, state) in torch.load(path, weights_only=True).items():
        layer = objects.bag(lt.SlotTable(20, evict="lru"))
        optimizer = getattr(lt.optim, cases.OPTIMIZERS[name][0])(layer.parameters())
        layer.load_state_dict(weights)
        optimizer.load_state_dict(state)
        results[name] = train(layer, optimizer, range(3, 6))
    return results


def graph_layers():
    conv = lt.nn.SAGEConv(WIDE, WIDE, "sum", project=True)
    sage = lt.nn.GraphSAGE(WIDE, WIDE, 2, WIDE, update="mlp")
    return torch.nn.ModuleDict({"conv": conv, "sage": sage, "typed": objects.hetero()})


def use_graph_state(path):
    layers = graph_layers()
    layers.load_state_dict(torch.load(path, weights_only=True))
    plain = [objects.use_graph_layer(layers[name]) for name in ("conv", "sage")]
    return plain, objects.use_hetero(layers["typed"])


def checkpoint_state(kind):
    table, head = kind(lt.Hasher(15, seed=2), WIDE, fields=3), torch.nn.Linear(WIDE, 2)
    return {
        "model": torch.nn.Sequential(table, head),
        "rows": optimizer_for(table.parameters(), "rowwise"),
        "dense": torch.optim.Adam(head.parameters(), lr=0.1, eps=1e-3),
    }


def train_both(state, steps):
    for step in steps:
        results = train(state["model"], state["rows"], [step])
        state["dense"].step()
        state["dense"].zero_grad()
    return results


def save_from_rank(rank, size, folder, name):
    os.chdir(folder)  # torch keeps the path that it was given.
    torch.manual_seed(0)
    state = checkpoint_state(lt.distributed.ShardedEmbeddingBag)
    train_both(state, range(3))
    lt.distributed.save_checkpoint(state | {"step": 3}, name)


def use_checkpoint(path):
    state = checkpoint_state(lt.nn.HashedEmbeddingBag)
    plain = lt.distributed.load_checkpoint(state, path)
    return plain, train_both(state, range(3, 6))


FILES = {
    "hashers.jsonl": File(write_hashers, use_hashers),
    "slot-table.npz": File(
        lambda path: np.savez(path, **objects.slot_tables()[1].export()), use_slot_table
    ),
    "hash-plan.json": File(commands.write_plan, commands.use_plan),
    "hash-plan.parquet": File(commands.write_plan, commands.use_plan),
    "graph.safetensors": File(
        lambda path: objects.merged_graph().save(path, hasher=lt.Hasher(12, seed=3)),
        lambda path: objects.use_graph(lt.Graph.load(path)),
    ),
    "model.safetensors": File(objects.save_model, lambda p: objects.use_model(lt.load_model(p))),
    "training-state-dicts.pt": File(write_training_state, use_training_state),
    "graph-state-dict.pt": File(
        lambda path: torch.save(graph_layers().state_dict(), path), use_graph_state
    ),
    "checkpoint-of-2-ranks": File(
        lambda path: launch(2, save_from_rank, str(path.parent), path.name), use_checkpoint
    ),
}
for name in ("columns", "rows"):
    write = partial(commands.write_classifier, flags=f"--scale {name}")
    FILES[f"classifier-{name}.safetensors"] = File(write, commands.use_classifier)
for name, flags in {"full-batch": "--full-batch", "sampled": commands.SAMPLED}.items():
    FILES[f"run-{name}.checkpoint"] = File(
        partial(commands.write_checkpoint, flags=flags),
        partial(commands.use_checkpoint, flags=flags),
    )
for name, kind in objects.KINDS.items():
    FILES[f"{name}.pickle"] = pickled(kind, pickle.dump, pickle.load)
for name in ("graph-used", "bag-evicting", "layers-on-one-table", "graph-sage", "hetero", "adamw"):
    load = partial(torch.load, weights_only=False)
    FILES[f"{name}.pt"] = pickled(objects.KINDS[name], torch.save, load)
