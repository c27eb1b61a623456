"""Predict a film's genre from its plot keywords, its director and its actors.

    python examples/imdb_hetero.py path/to/movie_metadata.csv

The data is the IMDB 5000 table. The same model is trained with and without the graph's edges.
"""

import argparse

import numpy as np
import torch

import longtail as lt

GENRES = ["Action", "Comedy", "Drama"]
PEOPLE = {"director": ["director_name"], "actor": ["actor_1_name", "actor_2_name", "actor_3_name"]}
KEYWORD_SLOTS = 1 << 13


def read_films(path: str) -> tuple[list[dict], torch.Tensor]:
    """Each film of one of the three genres once, and the first of them that it has."""
    rows = {row["movie_imdb_link"]: row for row in lt.io.read_table(path).to_pylist()}.values()
    found = [[i for i, genre in enumerate(GENRES) if genre in row["genres"]] for row in rows]
    films = [row for row, genres in zip(rows, found, strict=True) if genres]
    return films, torch.tensor([genres[0] for genres in found if genres])


def ones_at(rows, columns, shape: tuple[int, int]) -> torch.Tensor:
    places = torch.tensor(np.stack([rows, columns]))
    return torch.sparse_coo_tensor(places, torch.ones(len(rows)), shape, check_invariants=True)


def build(films: list[dict]) -> tuple[dict, dict]:
    """Sparse features for each node type, and a graph for each relation."""
    keywords = [(film["plot_keywords"] or "").split("|") for film in films]
    rows, words = zip(*[(i, w) for i, own in enumerate(keywords) for w in own if w], strict=True)
    x = {"film": ones_at(rows, lt.Hasher(KEYWORD_SLOTS)(list(words)), (len(films), KEYWORD_SLOTS))}
    graphs = {}
    for role, columns in PEOPLE.items():
        credits = [(i, film[c]) for i, film in enumerate(films) for c in columns if film[c]]
        rows, names = zip(*credits, strict=True)
        known, people, _ = lt.unique(lt.as_ids(list(names)))
        count = len(known)
        x[role] = ones_at(np.arange(count), np.arange(count), (count, count))
        graph = lt.Graph.from_edges(people, rows, num_nodes=(count, len(films)))
        graphs[role, "made", "film"], graphs["film", "made by", role] = graph, graph.reverse()
    return x, graphs


class Model(torch.nn.Module):
    def __init__(self, widths: dict[str, int], relations: list) -> None:
        super().__init__()
        self.first = lt.nn.HeteroSAGEConv(widths, 32, relations, activation="relu")
        into_films = [relation for relation in relations if relation[2] == "film"]
        self.second = lt.nn.HeteroSAGEConv(32, len(GENRES), into_films)

    def forward(self, x: dict, graphs: dict) -> torch.Tensor:
        return self.second(self.first(x, graphs), graphs)["film"]


def accuracy(x: dict, graphs: dict, labels: torch.Tensor, epochs: int = 15) -> float:
    """On a fifth of the films, at the epoch that does best on another fifth."""
    torch.manual_seed(0)
    valid, test, *rest = torch.randperm(len(labels)).chunk(5)
    train = torch.cat(rest)
    model = Model({kind: rows.shape[1] for kind, rows in x.items()}, list(graphs))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1e-3, fused=True)
    results = []
    for _ in range(epochs):
        optimizer.zero_grad()
        logits = model(x, graphs)
        torch.nn.functional.cross_entropy(logits[train], labels[train]).backward()
        optimizer.step()
        is_right = (logits.argmax(1) == labels).float()
        results.append((is_right[valid].mean().item(), is_right[test].mean().item()))
    return max(results, key=lambda pair: pair[0])[1]


def main(path: str) -> tuple[float, float]:
    films, labels = read_films(path)
    x, graphs = build(films)
    no_edges = dict.fromkeys(graphs, torch.empty(2, 0, dtype=torch.int64))
    results = accuracy(x, graphs, labels), accuracy(x, no_edges, labels)
    print("test accuracy: {:.3f} with the graph, {:.3f} without".format(*results))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", help="movie_metadata.csv")
    main(parser.parse_args().path)
