"""A click model on Criteo's log: all 39 fields share one hashed table.

    python examples/clicks.py train train.tsv clicks.safetensors
    python examples/clicks.py serve train.tsv clicks.safetensors    # needs no torch

The log has no header. Each row is a label, 13 counts and 26 ids, and any cell may be empty. The
first 80% of the rows train the model, and the rest test it.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scoring import run

import longtail as lt

COUNTS, IDS = [f"count{i}" for i in range(1, 14)], [f"id{i}" for i in range(1, 27)]


def read(path):
    """The training rows and the test rows, as tables."""
    label, *cells = lt.io.read_table(path, header=False).columns
    # A count becomes an id too: the number of its bucket on a log scale.
    counts = [pc.max_element_wise(c.cast(pa.float64()), 0, skip_nulls=False) for c in cells[:13]]
    buckets = [pc.floor(pc.log1p(count)).cast(pa.int64()) for count in counts]
    table = pa.table([label.cast(pa.float32()), *buckets, *cells[13:]], ["label", *COUNTS, *IDS])
    split = len(table) * 4 // 5
    return table[:split], table[split:]


def logits(model, rows):
    """The same lines serve the layers in training and the loaded model."""
    return model["fields"](rows)[:, 0] + model["bias"]


def train(rows):
    import torch

    torch.manual_seed(0)
    fields = lt.nn.HashedEmbeddingBag(
        lt.Hasher(2**20), 1, mode="sum", fields=COUNTS + IDS, init_std=0
    )
    model = {"fields": fields, "bias": torch.nn.Parameter(torch.tensor([-1.0]))}
    optimizer = lt.optim.Adagrad([fields.weight, model["bias"]], 0.05, initial_accumulator_value=1)
    for _ in range(2):
        for start in range(0, len(rows), 256):
            batch = rows[start : start + 256]
            labels = torch.tensor(np.asarray(batch["label"]))
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                logits(model, batch), labels, reduction="sum"
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


if __name__ == "__main__":
    run(__doc__, read, train, logits)
