"""GCN and GAT on Cora, with the settings of the papers that introduced them.

    python examples/cora_papers.py path/to/cora [--seeds 10]

The folder has `edges.csv` (src,dst), `nodes.csv` (id,label,split) and a SciPy `features.npz`.
The data is LINQS's, with the splits of Yang, Cohen and Salakhutdinov.
"""

import argparse
import copy
import statistics
from pathlib import Path

import numpy as np
import scipy.sparse
import torch
from torch.nn import functional

import longtail as lt


class Cora:
    def __init__(self, folder: Path) -> None:
        edges = np.loadtxt(folder / "edges.csv", np.int64, delimiter=",", skiprows=1)
        _, labels, splits = np.loadtxt(folder / "nodes.csv", str, delimiter=",", skiprows=1).T
        self.graph = lt.Graph.from_edges(*edges.T, num_nodes=len(labels))
        self.labels = torch.tensor(labels.astype(np.int64))
        self.nodes = {name: np.flatnonzero(splits == name) for name in ("train", "val", "test")}
        words = scipy.sparse.csr_array(scipy.sparse.load_npz(folder / "features.npz"))
        shares = words.data / np.repeat(words.sum(axis=1), np.diff(words.indptr))
        self.x = torch.sparse_csr_tensor(
            words.indptr, words.indices, shares, words.shape, dtype=torch.float32,
            check_invariants=True,
        )  # fmt: skip

    def step(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        scores, nodes = model.train()(self.x, self.graph), self.nodes["train"]
        functional.cross_entropy(scores[nodes], self.labels[nodes]).backward()
        optimizer.step()

    @torch.no_grad()
    def loss_and_accuracy(self, model: torch.nn.Module, split: str) -> tuple[float, float]:
        nodes = self.nodes[split]
        scores, labels = model.eval()(self.x, self.graph)[nodes], self.labels[nodes]
        right = (scores.argmax(1) == labels).sum().item()
        return functional.cross_entropy(scores, labels).item(), right / len(nodes)


def train_gcn(cora: Cora) -> torch.nn.Module:
    model = lt.nn.GCN(cora.x.shape[1], 16, 2, 7, dropout=0.5, input_dropout=0.5)
    first, second = (conv.parameters() for conv in model.convs)
    optimizer = torch.optim.Adam(
        [{"params": first, "weight_decay": 5e-4}, {"params": second}], 0.01
    )
    for _ in range(200):
        cora.step(model, optimizer)
    return model


def train_gat(cora: Cora) -> torch.nn.Module:
    model = lt.nn.GAT(cora.x.shape[1], 64, 2, 7, 0.6, "elu", heads=8, input_dropout=0.6)
    model.convs[1] = lt.nn.GATConv(64, 7, heads=1, dropout=0.6)  # Not the mean of eight.
    optimizer = torch.optim.Adam(model.parameters(), 0.005, weight_decay=5e-4)
    # It stops once neither validation figure has improved for 100 epochs, and keeps the last
    # weights that were the best in both.
    lowest, highest, waited = np.inf, 0.0, 0
    while waited < 100:
        cora.step(model, optimizer)
        loss, accuracy = cora.loss_and_accuracy(model, "val")
        if loss <= lowest and accuracy >= highest:
            best = copy.deepcopy(model.state_dict())
        waited = 0 if loss < lowest or accuracy > highest else waited + 1
        lowest, highest = min(loss, lowest), max(accuracy, highest)
    model.load_state_dict(best)
    return model


TRAINERS = {"gcn": train_gcn, "gat": train_gat}


def main(folder: str, seeds: int = 10, models: tuple[str, ...] = tuple(TRAINERS)) -> list[float]:
    cora, means = Cora(Path(folder)), []
    for name in models:
        accuracies = []
        for seed in range(seeds):
            torch.manual_seed(seed)
            accuracies.append(cora.loss_and_accuracy(TRAINERS[name](cora), "test")[1])
            print(f"{name}, seed {seed}: test accuracy {accuracies[-1]:.3f}", flush=True)
        means.append(statistics.mean(accuracies))
        if seeds > 1:
            print(f"{name}: {means[-1]:.4f} ± {statistics.stdev(accuracies):.4f}")
    return means


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--models", nargs="+", choices=TRAINERS, default=tuple(TRAINERS))
    main(**vars(parser.parse_args()))
