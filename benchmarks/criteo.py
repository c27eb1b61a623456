"""A click model on Criteo's log whose table has real width, and its AUC as that table narrows."""

import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import longtail as lt
from longtail.embedding.quantized import BITS, quantize
from longtail.workflows.train.metrics import roc_auc

DIM, EPOCHS, BATCH = 64, 2, 128
HASHER = lt.Hasher(2**17)
_EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
Split = tuple[torch.Tensor, torch.Tensor]  # Slots [rows, 39], and labels.


def read(path: Path) -> list[Split]:
    """The training and test rows of examples/clicks.py, hashed."""
    with mock.patch.object(sys, "path", [str(_EXAMPLES), *sys.path]):
        tables = runpy.run_path(str(_EXAMPLES / "clicks.py"))["read"](path)
    splits = []
    for table in tables:
        slots = [HASHER.for_field(name)(table[name]) for name in table.column_names[1:]]
        splits.append((torch.tensor(np.stack(slots, 1)), torch.tensor(np.array(table["label"]))))
    return splits


def train(rows: Split, dtype: torch.dtype, seed: int) -> tuple[torch.Tensor, torch.nn.Module]:
    """The table and the head. Only the table is of `dtype`; the seed gives all the same start."""
    torch.manual_seed(seed)
    bag = lt.nn.HashedEmbeddingBag(HASHER, DIM, mode="sum", init_std=0.01, dtype=dtype)
    head = torch.nn.Sequential(torch.nn.Linear(DIM, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    torch.nn.init.constant_(head[-1].bias, -1.0)
    batches = [torch.randperm(len(rows[1])).split(BATCH) for _ in range(EPOCHS)]
    parameters = [bag.weight, *head.parameters()]
    optimizer = lt.optim.Adagrad(parameters, 0.02, initial_accumulator_value=1, seed=seed)
    for batch in sum(batches, ()):
        logits = head(bag(rows[0][batch], hashed=True).float())[:, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, rows[1][batch], reduction="sum"
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return bag.weight.detach(), head.requires_grad_(False)


def auc(table: object, head: torch.nn.Module, rows: Split) -> float:
    pooled = lt.embedding_bag(table, rows[0].numpy(), mode="sum")
    scores, clicked = head(torch.as_tensor(pooled).float())[:, 0].numpy(), rows[1].numpy() == 1
    return roc_auc(scores[clicked], scores[~clicked])


def aucs(training: Split, test: Split, seed: int) -> dict[str, float]:
    """Of tables trained in each float type, and of the float32 one quantized."""
    names = "float32", "float16", "bfloat16"
    models = {name: train(training, getattr(torch, name), seed) for name in names}
    table, head = models["float32"]
    models |= {kind: (quantize(table, kind), head) for kind in BITS}
    return {name: auc(*model, test) for name, model in models.items()}
