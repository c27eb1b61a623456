"""Classify Cora's papers by their words and citations, in MindSpore.

    python examples/cora_mindspore.py path/to/cora [--graph-mode]

The folder has `edges.csv` (src,dst), `nodes.csv` (id,label,split) and a SciPy `features.npz`.
The data is LINQS's, with the splits of Yang, Cohen and Salakhutdinov.
"""

import argparse
from pathlib import Path

import mindspore
import numpy as np
import scipy.sparse
from mindspore import Tensor, nn

import longtail as lt
from longtail.mindspore import SAGEConv


class Classifier(nn.Cell):
    def __init__(self, graph: lt.Graph, words: int, classes: int) -> None:
        super().__init__()
        self.graph = graph
        self.first = SAGEConv(words, 64, "gcn", activation="relu")
        self.dropout = nn.Dropout(p=0.5)
        self.second = SAGEConv(64, classes, "gcn")

    def construct(self, x: Tensor, nodes: Tensor) -> Tensor:
        return self.second(self.dropout(self.first(x, self.graph)), self.graph)[nodes]


class Loss(nn.Cell):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model, self.cross_entropy = model, nn.CrossEntropyLoss()

    def construct(self, x: Tensor, nodes: Tensor, labels: Tensor) -> Tensor:
        return self.cross_entropy(self.model(x, nodes), labels)


def main(folder: Path, graph_mode: bool = False, seed: int = 0, epochs: int = 200) -> float:
    mindspore.set_context(mode=mindspore.GRAPH_MODE if graph_mode else mindspore.PYNATIVE_MODE)
    mindspore.set_seed(seed)
    edges = np.loadtxt(folder / "edges.csv", np.int64, delimiter=",", skiprows=1)
    _, labels, splits = np.loadtxt(folder / "nodes.csv", str, delimiter=",", skiprows=1).T
    labels, words = (
        labels.astype(np.int32),
        scipy.sparse.load_npz(folder / "features.npz").toarray(),
    )
    x = Tensor(np.float32(words / words.sum(axis=1, keepdims=True)))
    train, valid, test = (np.flatnonzero(splits == name) for name in ("train", "val", "test"))

    graph = lt.Graph.from_edges(*edges.T, num_nodes=len(labels))
    model = Classifier(graph, x.shape[1], int(labels.max()) + 1)
    optimizer = nn.Adam(model.trainable_params(), 0.01, weight_decay=5e-4)
    step, results = nn.TrainOneStepCell(Loss(model), optimizer), []
    for epoch in range(1, epochs + 1):
        step.set_train()(x, Tensor(train), Tensor(labels[train]))
        if epoch % 10 == 0 or epoch == epochs:
            scores = model.set_train(False)(x, Tensor(np.arange(len(labels)))).asnumpy()
            is_right = scores.argmax(axis=1) == labels
            results.append((is_right[valid].mean(), is_right[test].mean()))
            print(f"epoch {epoch}: validation accuracy {results[-1][0]:.3f}")
    _, result = max(results, key=lambda pair: pair[0])
    print(f"test accuracy at the best of those epochs: {result:.3f}")
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--graph-mode", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
