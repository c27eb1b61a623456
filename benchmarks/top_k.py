"""`lt.top_k` against chunked `torch.topk` and FAISS's flat index."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import longtail as lt
from benchmarks import limits, matmul
from benchmarks.harness import Result, optional, race

K = 20
# Queries and items in a chunk: from one that stays in the L2 cache to whole rows of scores.
CHUNKS = (64, 2048), (256, 4096), (256, 16384), (64, 65536), (1024, 65536), (64, 1 << 20)
TRIAL_SCORES = 1 << 26


def chunked(library, chunk, queries, items):
    indices, scores = [], []
    for rows in queries.split(chunk[0]):
        parts = [
            matmul.product(library, rows, block).topk(min(K, len(block)), sorted=False)
            for block in items.split(chunk[1])
        ]
        places = torch.cat([part.indices + i * chunk[1] for i, part in enumerate(parts)], 1)
        best = torch.cat([part.values for part in parts], 1).topk(K)
        indices.append(places.gather(1, best.indices))
        scores.append(best.values)
    return torch.cat(indices), torch.cat(scores)


def best_chunked(queries, items):
    """The fastest library and chunk, tried on some of the queries."""
    queries, items = torch.from_numpy(queries), torch.from_numpy(items)

    def seconds_a_query(library, chunk):
        some = queries[: max(chunk[0], TRIAL_SCORES // len(items))]
        return race({"": partial(chunked, library, chunk, some, items)}, rounds=1)[""] / len(some)

    forms = [(library, chunk) for library in matmul.LIBRARIES for chunk in CHUNKS]
    library, chunk = min(forms, key=lambda form: seconds_a_query(*form))
    return matmul.named("Chunked `torch.topk`", library), partial(
        chunked, library, chunk, queries, items
    )


def flat_index(queries, items):
    import faiss

    faiss.omp_set_num_threads(lt.get_num_threads())
    index = faiss.IndexFlatIP(items.shape[1])
    index.add(items)
    return lambda: index.search(queries, K)[::-1]


def compare(work, queries, items, *, bar=None, rounds=3, limit=None) -> Iterator[Result]:
    contenders = {"longtail": partial(lt.top_k, queries, items, K)}
    contenders |= [best_chunked(queries, items)]
    with optional("FAISS"):
        contenders["FAISS `IndexFlatIP`"] = flat_index(queries, items)
    peers, wanted = list(contenders)[1:], contenders["longtail"]()[1]

    def check(name, found):
        if name in peers:  # Items whose scores differ only by rounding may change places.
            again = np.einsum("qw,qkw->qk", queries, items[np.asarray(found[0])])
            for scores in (found[1], again):
                np.testing.assert_allclose(scores, wanted, atol=1e-5 * np.abs(wanted).max())

    times = race(contenders | dict([limit] if limit else []), rounds=rounds, check=check)
    for name in list(times)[1:]:
        is_peer = name in peers
        yield Result(
            work, times["longtail"], name, times[name], bar if is_peer else None, is_peer=is_peer
        )


def run() -> Iterator[Result]:
    torch.set_num_threads(lt.get_num_threads())
    rng = np.random.default_rng(0)
    normal = partial(rng.standard_normal, dtype=np.float32)
    queries, items = normal((10_000, 64)), normal((1_000_000, 64))
    peak = "float32 products at their peak", limits.multiply_adds(len(queries) * items.size)
    yield from compare(
        "10,000 queries, a million items", queries, items, bar=1.5, rounds=2, limit=peak
    )
    read = "Reading the items once", limits.streaming_read(items)
    yield from compare(
        "One query, a million items", queries[:1], items, bar=1, rounds=7, limit=read
    )
    yield from compare("8 queries, a million items", queries[:8], items)
    yield from compare("One query, 10,000 items", queries[:1], items[:10_000], bar=1, rounds=7)
    yield from compare("10,000 queries, 10,000 items", queries, items[:10_000])
    queries, items = queries[:2000], items[:100_000]
    lengths = rng.lognormal(size=(len(items), 1)).astype(np.float32)
    yield from compare("2,000 by 100,000, long-tailed lengths", queries, items * lengths)
    yield from compare("2,000 by 100,000, width 768", normal((2000, 768)), normal((100_000, 768)))
    yield from compare("2,000 by 100,000, nearly equal vectors", 1 + queries / 100, 1 + items / 100)
