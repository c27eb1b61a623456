"""Will a user give a film 4 stars or more? A factorisation of MovieLens's ratings.

    python examples/ratings.py train ratings.csv ratings.safetensors
    python examples/ratings.py serve ratings.csv ratings.safetensors    # needs no torch

The file's columns begin with the user, the film and the rating. A SlotTable gives each user and
film a row of its own; one that training never saw gets zeros. A random 20% of rows are the test.
"""

import numpy as np
import pyarrow as pa
from scoring import run

import longtail as lt


def read(path):
    """The training rows and the test rows, as tables."""
    user, film, rating, *_ = lt.io.read_table(path).columns
    liked = (np.asarray(rating.cast(pa.float32())) >= 4).astype(np.float32)
    table = pa.table({"user": user, "film": film, "label": liked})
    table = table.take(np.random.default_rng(0).permutation(len(table)))
    split = len(table) * 4 // 5
    return table[:split], table[split:]


def logits(model, rows):
    """The same lines serve the layers in training and the loaded model."""
    both = model["embedding"](rows)  # [rows, 2, dim]: a bias, then the factors.
    user, film = both[:, 0], both[:, 1]
    return model["bias"] + user[:, 0] + film[:, 0] + (user[:, 1:] * film[:, 1:]).sum(1)


def train(rows):
    import torch

    torch.manual_seed(0)
    embedding = lt.nn.HashedEmbedding(
        lt.SlotTable(2**18), 16, fields=["user", "film"], init_std=0.01
    )
    model = {"embedding": embedding, "bias": torch.nn.Parameter(torch.zeros(1))}
    optimizer = lt.optim.Adagrad(
        [embedding.weight, model["bias"]], 0.3, initial_accumulator_value=1, store_grad=False
    )
    for _ in range(2):
        for start in range(0, len(rows), 1024):
            batch = rows[start : start + 1024]
            labels = torch.tensor(np.asarray(batch["label"]))
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                logits(model, batch), labels, reduction="sum"
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    embedding.eval()  # The test rows must not enter the table.
    return model


if __name__ == "__main__":
    run(__doc__, read, train, logits)
