"""A small click model that trains alike in one process and on several ranks."""

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

import longtail as lt

SLOTS, DIM, BAGS = 1001, 8, 24  # No number of ranks here divides the slots.


class Model(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.items = layer(lt.Hasher(SLOTS), DIM)
        self.words = layer(lt.Hasher(50, seed=1), DIM, mode="sum")
        self.top = torch.nn.Linear(2 * DIM, 1)

    def forward(self, ids):
        return self.top(torch.cat([self.items(ids), self.words(ids[:, :2])], 1).tanh())[:, 0]


def my_bags(step, rank, size, bags=BAGS):
    """Uneven shares. On every third step, one rank has none."""
    shares = np.random.default_rng(step).uniform(1, 4, size)
    if step % 3 == 0 and size > 1:
        shares[step // 3 % size] = 0
    cuts = np.rint(np.concatenate([[0], shares.cumsum()]) / shares.sum() * bags).astype(int)
    return slice(cuts[rank], cuts[rank + 1])


class Run:
    def __init__(self, rank=0, size=1, *, sharded=False, optimizer="AdamW", seed=0, **options):
        torch.manual_seed(seed + rank)  # Rank 0's seed decides.
        self.rank, self.size = rank, size
        layer = lt.distributed.ShardedEmbeddingBag if sharded else lt.nn.HashedEmbeddingBag
        self.model = Model(layer)
        tables = [self.model.items.weight, self.model.words.weight]
        dense = torch.optim.Adam(self.model.top.parameters(), lr=0.01)
        self.state = {
            "model": lt.distributed.data_parallel(self.model) if sharded else self.model,
            "rows": getattr(lt.optim, optimizer)(tables, lr=0.05, **options),
            "dense": dense,
            "schedule": torch.optim.lr_scheduler.StepLR(dense, 7, 0.5),
        }

    def loss(self, step):
        ids = torch.from_numpy(np.random.default_rng(step).zipf(1.3, (BAGS, 5)))
        ids = ids[my_bags(step, self.rank, self.size)]
        scores, clicks = self.state["model"](ids), (ids[:, 0] % 2).float()
        return binary_cross_entropy_with_logits(scores, clicks, reduction="sum") * self.size / BAGS

    def train(self, start, stop):
        for step in range(start, stop):
            self.loss(step).backward()
            for name in ("rows", "dense"):
                self.state[name].step()
                self.state[name].zero_grad()
            self.state["schedule"].step()
        return self

    def weights(self):
        return {name: value.detach().numpy() for name, value in self.model.named_parameters()}


def assert_same_weights(shards, whole, tolerance=2e-5):
    for name, expected in whole.items():
        parts = [shard[name] for shard in shards]
        for found in parts if name.startswith("top") else [np.concatenate(parts)]:
            np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=name)
