"""Predict which crowd workers were banned, from their profiles and who they worked beside.

    python examples/tolokers.py path/to/tolokers.npz

The data is Platonov et al.'s, from github.com/yandex-research/heterophilous-graphs.
"""

import argparse

import numpy as np
import torch
from scipy.stats import mannwhitneyu

import longtail as lt


def roc_auc(scores: torch.Tensor, labels: torch.Tensor) -> float:
    positive, negative = scores[labels == 1], scores[labels == 0]
    return mannwhitneyu(positive, negative).statistic / (len(positive) * len(negative))


def main(path: str, split: int = 0, epochs: int = 80) -> float:
    data = np.load(path)
    labels = torch.tensor(data["node_labels"]).float()
    train, valid, test = (data[f"{part}_masks"][split] for part in ("train", "val", "test"))
    graph = lt.Graph.from_edges(*data["edges"].T, num_nodes=len(labels), undirected=True)

    # A mean hides how many neighbours there are, so that goes in as a feature.
    x = np.column_stack([data["node_features"], np.log1p(np.diff(graph.indptr))])
    x = torch.tensor((x - x.mean(0)) / x.std(0).clip(1e-6)).float()

    torch.manual_seed(split)
    model = lt.nn.GraphSAGE(x.shape[1], 32, 2, 1, dropout=0.1, update="mlp")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    results = []
    for epoch in range(1, epochs + 1):
        optimizer.zero_grad()
        logits = model(x, graph)[train, 0]
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[train]).backward()
        optimizer.step()
        if epoch % 10 == 0 or epoch == epochs:
            scores = model.inference(x, graph)[:, 0]
            results.append([roc_auc(scores[part], labels[part]) for part in (valid, test)])
            print(f"epoch {epoch}: validation ROC-AUC {results[-1][0]:.3f}")
    _, result = max(results, key=lambda pair: pair[0])
    print(f"test ROC-AUC at the best of those epochs: {result:.3f}")
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", help="tolokers.npz")
    parser.add_argument("--split", type=int, default=0, choices=range(10))
    main(**vars(parser.parse_args()))
