"""Predict which films a user rates: hashed ids feed a bipartite GraphSAGE.

    python examples/movielens_links.py path/to/ratings.csv

The data is GroupLens's ml-latest-small. A tenth of the ratings is held out, and each user's unseen
films are ranked by the model and by their popularity.
"""

import argparse

import numpy as np
import torch
from torch.nn import functional

import longtail as lt

RATES, RATED_BY = ("user", "rates", "film"), ("film", "rated by", "user")
WIDTH, BATCH, TOP = 32, 4096, 20


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        hasher = lt.Hasher(1 << 16)
        self.embeddings = torch.nn.ModuleDict(
            {
                kind: lt.nn.HashedEmbedding(hasher.for_field(kind), WIDTH, init_std=0.1)
                for kind in ("user", "film")
            }
        )
        self.conv = lt.nn.HeteroSAGEConv(WIDTH, WIDTH, [RATES, RATED_BY])

    def forward(self, ids: dict, graphs) -> tuple[torch.Tensor, torch.Tensor]:
        out = self.conv({kind: self.embeddings[kind](ids[kind]) for kind in ids}, graphs)
        return out["user"], out["film"]


def train(ids: dict, graphs: dict, users: np.ndarray, films: np.ndarray, epochs: int) -> Model:
    model, sampler = Model(), lt.NeighborSampler(graphs, [10])
    optimizers = [
        lt.optim.AdamW(model.embeddings.parameters(), lr=0.02),
        torch.optim.Adam(model.conv.parameters(), lr=0.01),
    ]
    edges = torch.tensor(np.stack([users, films]))
    for epoch in range(epochs):
        for batch in torch.randperm(len(users)).split(BATCH):
            # The batch's own edges are hidden, or the model would learn to look them up.
            (block,), src, dst, negatives = sampler.sample_edges(
                *edges[:, batch], negatives=4, epoch=epoch, relation=RATES
            )
            user, film = model({k: ids[k][nodes] for k, nodes in block.sources.items()}, block)
            candidates = functional.embedding(torch.column_stack([dst, negatives]), film)
            scores = (user.index_select(0, src)[:, None] * candidates).sum(-1)
            loss = -scores.log_softmax(1)[:, 0].mean()
            model.zero_grad()
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
    return model


def recall(scores: torch.Tensor, seen: tuple, held_out: tuple) -> float:
    """The share of held-out ratings that are among their user's TOP unseen films."""
    scores = scores.clone()
    scores[seen] = -torch.inf
    is_top = torch.zeros_like(scores).scatter_(1, scores.topk(TOP).indices, 1)
    return is_top[held_out].mean().item()


def main(path: str, epochs: int = 4) -> tuple[float, float]:
    torch.manual_seed(0)
    table, ids = lt.io.read_table(path, columns=[1, 2]), {}
    ids["user"], users, _ = lt.unique(lt.as_ids(table[0]))
    ids["film"], films, _ = lt.unique(lt.as_ids(table[1]))
    is_seen = (torch.rand(len(users)) >= 0.1).numpy()
    seen, held_out = (users[is_seen], films[is_seen]), (users[~is_seen], films[~is_seen])
    graph = lt.Graph.from_edges(*seen, num_nodes=(len(ids["user"]), len(ids["film"])))
    graphs = {RATES: graph, RATED_BY: graph.reverse()}

    model = train(ids, graphs, *seen, epochs)
    with torch.no_grad():
        user, film = model(ids, graphs)
    popularity = torch.tensor(np.diff(graph.indptr)).float().expand(len(user), -1)
    results = recall(user @ film.T, seen, held_out), recall(popularity, seen, held_out)
    print(f"recall at {TOP}: {results[0]:.3f} by the model, {results[1]:.3f} by popularity")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", help="ratings.csv, with users in column 1 and films in column 2")
    main(parser.parse_args().path)
