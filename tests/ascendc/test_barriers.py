"""The proof of the checker: without any one barrier of the sources, the model rejects a launch."""

import re
import shutil

import numpy as np
import pytest
import torch

import longtail as lt
from ascendc.inputs import graph_of, normal, random_ids
from ascendc.modelled import modelled_npu, new_ascendc
from longtail.backends.ascendc import sources

BARRIER = re.compile(r"\s*(PipeBarrier|CrossCore\w+Flag|LONGTAIL_ORDER)[<(].*;")
BARRIERS = {
    path.name: [n for n, line in enumerate(path.read_text().split("\n"), 1) if BARRIER.match(line)]
    for path in sorted(sources.FOLDER.iterdir())
}


def hashes():
    ids = torch.from_numpy(random_ids(2300))
    lt.Hasher(2**40 + 1, recipe="xxh64").with_fingerprints(ids[:9])
    lt.nn.HashedEmbeddingBag(lt.Hasher(9), 1, fields=3)(ids[None, :3])
    lt.Hasher(1 << 20)(ids)
    lt.Hasher(1 << 40)(ids)


def lookup():
    ids, table = torch.from_numpy(random_ids(300)).view(1, 300), normal(9, 2, dtype=torch.float16)
    lt.embedding_bag(table, ids, hasher=lt.Hasher(9), per_sample_weights=torch.ones(1, 300).half())


def maximum():
    x = normal(4, 8).requires_grad_()
    lt.aggregate(graph_of([3, 0, 20, 2])[0], x, reduce="max").sum().backward()


def layer():
    lt.sage(graph_of([1, 2])[0], normal(2, 70), normal(70, 48))


def mixed_layer():
    with lt.use_backend("ascendc", mixed=True):
        lt.sage(graph_of([0, 1] * 270)[0], normal(540, 1), normal(1, 16))


WORK = {
    "words_910b.h": hashes,
    "pool.asc": lookup,
    "stage.h": lookup,
    "total.h": lambda: (lookup(), maximum()),
    "winners.asc": maximum,
    "cube.h": layer,
    "sage.asc": mixed_layer,
}


# The other files' barriers are between vector instructions, which the 950 orders by itself.
@pytest.mark.parametrize(
    ("chip", "file"),
    [("910B", file) for file, lines in BARRIERS.items() if lines]
    + [("950", file) for file in ("pool.asc", "cube.h", "sage.asc")],
)
def test_each_barrier_is_needed(chip, file):
    with modelled_npu(chip) as on, lt.use_backend("ascendc"):
        hardware, needless = on.ascendc.hardware, []
        WORK[file]()
        reached = {site for launch in hardware.launches() for site in launch.barriers}
        assert sorted(line for name, line in reached if name == file) == BARRIERS[file]
        for line in BARRIERS[file]:
            with hardware.without_barrier(file, line):
                if not is_rejected(WORK[file]):
                    needless.append(line)
    assert needless == []


def is_rejected(work):
    try:
        work()
    except RuntimeError as error:
        return bool(re.search("nothing to order them|never waited for|deadlock", str(error)))
    return False


def test_the_same_holds_when_the_line_is_really_deleted(tmp_path, monkeypatch):
    """The test above only has the model ignore a line, which saves compiling."""
    folder = shutil.copytree(sources.FOLDER, tmp_path / "kernels")
    lines = (folder / "words_910b.h").read_text().split("\n")
    del lines[BARRIERS["words_910b.h"][3] - 1]
    (folder / "words_910b.h").write_text("\n".join(lines))
    monkeypatch.setattr(sources, "FOLDER", folder)
    with modelled_npu("910B", ascendc=new_ascendc("910B")), lt.use_backend("ascendc"):
        assert is_rejected(lambda: lt.Hasher(9)(torch.from_numpy(np.arange(3))))
