"""Hashing integers and text, `unique`, and `SlotTable`."""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
import torch

import longtail as lt
from benchmarks import hash_quality
from benchmarks.harness import Result, race
from longtail.hashing import distinct
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer, stack_array
from longtail.runtime.streaming import end_streaming, stream_line
from longtail.runtime.tiling import plan

SLOTS, PRIME_SLOTS = 2**20, 1_000_003
ROW = 25
# As arrays, which NumPy takes faster than scalars.
SHIFT, MASK, FIRST, SECOND = (
    np.array(word, np.uint64) for word in (33, SLOTS - 1, 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53)
)


def run() -> Iterator[Result]:
    yield from many_integers()
    yield from few_integers()
    yield from unique_ids()
    yield from table_lookups()
    yield from hash_quality.speeds()
    yield from short_strings()


@kernel
def narrow(start: int, stop: int, worker: int, ids: Pointer, out: Pointer) -> None:
    for i in range(start, stop):
        out[i] = ids[i]


@kernel
def narrow_streaming(start: int, stop: int, worker: int, ids: Pointer, out: Pointer) -> None:
    line = stack_array(np.int32, 16)
    for first in range(start, stop, 16):
        for i in range(16):
            line[i] = ids[first + i]
        stream_line(out + first, line)
    end_streaming()


def numpy_hashes(ids: np.ndarray) -> np.ndarray:
    """fmix64 as a careful NumPy user would write it: in place, with one temporary."""
    h = ids.view(np.uint64)
    spare = h >> SHIFT
    h = h ^ spare
    h *= FIRST
    h ^= np.right_shift(h, SHIFT, spare)
    h *= SECOND
    h ^= np.right_shift(h, SHIFT, spare)
    return h


def numpy_slots(ids: np.ndarray) -> np.ndarray:
    h = numpy_hashes(ids)
    h &= MASK
    return h.astype(np.int32)


def many_integers() -> Iterator[Result]:
    ids = np.random.default_rng(0).integers(-(2**63), 2**63, 2**24)
    hasher, odd_hasher = lt.Hasher(SLOTS), lt.Hasher(PRIME_SLOTS)
    out = hasher(ids)  # It starts on a cache line, which streaming stores need.
    tiles = plan(ids.size, item_ns=1, item_bytes=4)
    assert np.array_equal(hasher(ids), numpy_slots(ids))
    out.fill(0)
    assert np.array_equal(hasher(ids, out=out), hasher(ids))
    assert np.array_equal(odd_hasher(ids, out=out), numpy_hashes(ids) % PRIME_SLOTS)
    copies = {
        "our copy": partial(narrow.run, tiles, ids, out),
        "our streaming copy": partial(narrow_streaming.run, tiles, ids, out),
        "torch's copy": partial(torch.from_numpy(out).copy_, torch.from_numpy(ids)),
    }
    for copy in copies.values():
        out.fill(0)
        copy()
        assert np.array_equal(out, ids.astype(np.int32))
    ours = {"out": partial(hasher, ids, out=out), "odd": partial(odd_hasher, ids, out=out)}
    times = race(ours | copies, rounds=11)
    limit = "the fastest of three narrowing copies", min(times[name] for name in copies)
    yield Result("Hash 2^24 ids into `out`", times["out"], *limit, 0.9, is_peer=False)
    yield Result("The same, into 1,000,003 slots", times["odd"], *limit, is_peer=False)
    times = race({"ours": partial(hasher, ids), "NumPy": partial(numpy_slots, ids)})
    yield Result("Hash 2^24 ids, with allocation", times["ours"], "NumPy", times["NumPy"], 8)


def few_integers() -> Iterator[Result]:
    ids, hasher = np.random.default_rng(0).integers(-(2**63), 2**63, 256), lt.Hasher(SLOTS)
    assert np.array_equal(hasher(ids), numpy_slots(ids))
    times = race({"ours": lambda: hasher(ids), "NumPy": lambda: numpy_slots(ids)})
    yield Result("Hash 256 ids, whole call", times["ours"], "NumPy", times["NumPy"], 2)


def pandas_unique(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    inverse, values = pd.factorize(ids)
    return values, inverse, np.bincount(inverse)


def unique_ids() -> Iterator[Result]:
    ids = np.random.default_rng(0).zipf(1.1, 2**22)
    wanted = {"return_inverse": True, "return_counts": True}
    peers = {
        "`pandas.factorize`, then `bincount`": partial(pandas_unique, ids),
        "`torch.unique`": partial(torch.unique, torch.from_numpy(ids), sorted=False, **wanted),
        "`np.unique`": partial(np.unique, ids, **wanted),
    }
    forms = {
        "one table, not partitioned": partial(distinct.plain, ids),
        "parts queued, not in static blocks": partial(distinct.partitioned, ids, queued=True),
    }
    contenders = {"ours": partial(lt.unique, ids)} | peers | forms
    expected = pandas_unique(ids)
    for call in contenders.values():
        values, inverse, counts = map(np.asarray, call())
        assert values.size == expected[0].size
        assert np.array_equal(values[inverse], ids)
        assert np.array_equal(counts[inverse], expected[2][expected[1]])
    times, work = race(contenders, rounds=5, turn=0.08), "`unique` of 2^22 Zipf ids"
    for name in peers:
        yield Result(work, times["ours"], name, times[name], 2.5)
    for name in forms:
        yield Result(work, times["ours"], name, times[name], is_peer=False)


def table_lookups() -> Iterator[Result]:
    random = np.random.default_rng(0)
    keys = random.integers(-(2**63), 2**63, 10**6)
    ids = random.choice(keys, 10**7)
    table, index = lt.SlotTable(keys.size), pd.Index(keys)
    table.insert(keys)
    for work, bar in [("among a million keys", 5), ("of which half miss", None)]:
        assert np.array_equal(table.lookup(ids), index.get_indexer(ids))
        contenders = {"ours": partial(table.lookup, ids), "pandas": partial(index.get_indexer, ids)}
        times, work = (
            race(contenders, rounds=3, turn=0.08),
            f"10 million `SlotTable` lookups {work}",
        )
        yield Result(work, times["ours"], "`pandas.Index.get_indexer`", times["pandas"], bar)
        ids = ids + random.integers(0, 2, ids.size)


def hashed_matrix(hasher: lt.Hasher, rows: list[list[str]]) -> scipy.sparse.csr_matrix:
    """What `FeatureHasher` gives, from what it takes."""
    slots, signs = hasher.with_signs(rows)
    bounds = np.arange(0, slots.size + 1, ROW)
    parts = signs.ravel().astype(np.float64), slots.ravel(), bounds
    matrix = scipy.sparse.csr_matrix(parts, (len(rows), hasher.num_slots))
    matrix.sum_duplicates()
    return matrix


def short_strings(size: int = 10**7) -> Iterator[Result]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf
    from sklearn.feature_extraction import FeatureHasher

    tf.config.threading.set_intra_op_parallelism_threads(lt.get_num_threads())
    # "field=value" features of 4 to 13 bytes, whose lengths no branch predictor can learn.
    random = np.random.default_rng(0)
    fields = pa.array([f"C{field}" for field in range(ROW)]).take(np.arange(size) % ROW)
    values = pa.array((10 ** random.uniform(0, 9, size)).astype(np.int64)).cast(pa.string())
    texts = pc.binary_join_element_wise(fields, values, "=")
    strings = texts.to_numpy(zero_copy_only=False)
    rows, tensor = strings.reshape(-1, ROW).tolist(), tf.constant(strings)

    every_length = [random.bytes(length) for length in range(1100)]
    found = lt.Hasher(2**63 - 1, recipe="tensorflow")(every_length)
    assert np.array_equal(found, tf.strings.to_hash_bucket_fast(every_length, 2**63 - 1))

    hashers = {name: lt.Hasher(SLOTS, recipe=name) for name in ("fmix64", "tensorflow", "sklearn")}
    contenders = {
        "fmix64": partial(hashers["fmix64"], texts),
        "tensorflow": partial(hashers["tensorflow"], texts),
        "TensorFlow": partial(tf.strings.to_hash_bucket_fast, tensor, SLOTS),
    }
    assert np.array_equal(contenders["tensorflow"](), contenders["TensorFlow"]())
    assert np.array_equal(contenders["fmix64"](), numpy_slots(lt.as_ids(texts)))
    times, work = race(contenders, rounds=3, turn=0.2), "10 million short strings in Arrow"
    peer = "TensorFlow's `to_hash_bucket_fast`", times["TensorFlow"], 3
    yield Result(f"{work}, `tensorflow` recipe", times["tensorflow"], *peer)
    yield Result(f"{work}, default recipe", times["fmix64"], *peer)

    # scikit-learn reads Python strings, so here we do too, and we build its matrix.
    contenders = {
        "sklearn": partial(hashed_matrix, hashers["sklearn"], rows),
        "fmix64": partial(hashed_matrix, hashers["fmix64"], rows),
        "FeatureHasher": partial(FeatureHasher(SLOTS, input_type="string").transform, rows),
    }
    expected = contenders["sklearn"]()

    def check(name: str, matrix: scipy.sparse.csr_matrix) -> None:
        assert name == "fmix64" or (matrix != expected).nnz == 0, f"{name} disagrees"

    times = race(contenders, rounds=2, check=check)
    work = f"10 million short strings in Python lists of {ROW}, to a sparse matrix"
    peer = "scikit-learn's `FeatureHasher`", times["FeatureHasher"], 30
    yield Result(f"{work}, `sklearn` recipe", times["sklearn"], *peer)
    yield Result(f"{work}, default recipe", times["fmix64"], *peer)
