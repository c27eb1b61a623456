"""The manual's counts of bytes and operations are those that the model measures."""

import numpy as np
import torch

import longtail as lt
from ascendc.inputs import graph_of, normal, random_ids
from ascendc.modelled import modelled_npu
from longtail.runtime.chips import CHIPS
from support import ROOT

IDS, ROWS = 26 * 1000, 64


def hashing(num_slots, recipe="fmix64"):
    lt.Hasher(num_slots, recipe=recipe)(torch.from_numpy(random_ids(IDS)))
    return IDS


def lookup():
    ids = torch.from_numpy(random_ids(26 * 200)).view(-1, 26)
    lt.embedding_bag(normal(1024, 64), ids, hasher=lt.Hasher(1024), mode="sum")
    return ids.numel()


def mean(degree, dtype=torch.float32, outputs=None):
    graph, x = graph_of(np.full(ROWS, degree))[0], normal(ROWS, 128, dtype=dtype)
    lt.sage(graph, x, normal(128, outputs)) if outputs else lt.aggregate(graph, x)
    return graph.num_edges


WORK = {
    "An id: fmix64, 2^20 slots": lambda: hashing(1 << 20),
    "An id: fmix64, 1,000,003 slots": lambda: hashing(1_000_003),
    "An id: xxh64, 2^20 slots": lambda: hashing(1 << 20, "xxh64"),
    "An id: lookup of 64 floats, bags of 26": lookup,
    "An edge: mean of 128 floats, degree 4": lambda: mean(4),
    "An edge: the same, degree 25": lambda: mean(25),
    "An edge: the same, degree 512": lambda: mean(512),
    "An edge: the same in float16, degree 25": lambda: mean(25, torch.float16),
    "An edge: a layer of 128 to 256, degree 25": lambda: mean(25, outputs=256),
}


def counts(chip, work):
    with modelled_npu(chip.name) as on, lt.use_backend("ascendc"):
        items, launches = work(), on.ascendc.hardware.launches()
    names = "bytes_in", "bytes_out", "vector_elements", "vector_instructions"
    return [sum(getattr(launch, name) for launch in launches) / items for name in names]


def row(title, work):
    older, newer = (counts(chip, work) for chip in CHIPS)
    assert older[:2] == newer[:2]
    cells = [f"{older[0]:,.0f}", f"{older[1]:,.0f}"]
    cells += [f"{lanes:,.0f} ({instructions:.2f})" for *_, lanes, instructions in (older, newer)]
    return f"| {' | '.join([title, *cells])} |"


def test_the_table_is_current():
    table = "\n".join(row(title, work) for title, work in WORK.items())
    page = (ROOT / "docs" / "ascend-kernels.md").read_text()
    assert table in page, f"the table should be\n{table}"
