import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from longtail.backends.cpu import pool as forward
from longtail.backends.cpu.backend import Cpu
from longtail.backends.cpu.grouping import group_by_slot
from longtail.backends.cpu.rows import PIECE
from longtail.embedding import operators, reference

ROWS, DIM = 101, 7
HASHER = lt.Hasher(ROWS, seed=3)


@pytest.fixture(autouse=True)
def poisoned_outputs(monkeypatch):
    def poisoned(shape, dtype):
        byte = 0x7F if dtype.kind == "i" else 0xFF
        return np.full((*shape, dtype.itemsize), byte, np.uint8).view(dtype)[..., 0]

    monkeypatch.setattr(Cpu, "empty", staticmethod(poisoned))


def table(rows=ROWS, dim=DIM, dtype=np.float32):
    return np.random.default_rng(0).standard_normal((rows, dim)).astype(dtype)


def batch(lengths, rows=ROWS, missing=0.2):
    rng = np.random.default_rng(1)
    bounds = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    slots = rng.integers(0, rows, bounds[-1])
    slots[rng.random(slots.size) < missing] = -1
    return slots, bounds, rng.standard_normal(slots.size).astype(np.float32)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("lengths", [[0, 3, 1, 0, 40, 1, 1, 0], [2, 3 * PIECE + 5, 0, 7]])
def test_values_and_gradients_match_the_reference(mode, weighted, lengths):
    slots, bounds, factors = batch(lengths)
    weight = torch.tensor(table(), requires_grad=True)
    shares = torch.tensor(factors, requires_grad=True) if weighted else None
    out = lt.embedding_bag(weight, slots, bounds[:-1], mode=mode, per_sample_weights=shares)
    gradient = table(len(lengths))
    out.backward(torch.tensor(gradient))

    inputs = table(), slots, bounds, mode, factors if weighted else np.ones(slots.size)
    of_weight, of_factors = reference.gradients(*inputs, gradient)
    np.testing.assert_allclose(out.detach(), reference.embedding_bag(*inputs), atol=1e-3)
    assert weight.grad.is_coalesced()
    assert weight.grad.indices()[0].tolist() == sorted(set(slots) - {-1})
    np.testing.assert_allclose(weight.grad.to_dense(), of_weight, atol=1e-3)
    if weighted:
        np.testing.assert_allclose(shares.grad, of_factors, atol=1e-4)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_matches_torch_on_the_hashers_slots(mode):
    ids = torch.randint(-(2**63), 2**63 - 1, (900,), generator=torch.Generator().manual_seed(0))
    offsets = torch.tensor([0, 0, 5, 600, 900, 900])
    ours, theirs = (torch.tensor(table(), requires_grad=True) for _ in range(2))
    options = {"mode": mode, "include_last_offset": True}
    out = lt.embedding_bag(ours, ids, offsets, hasher=HASHER, **options)
    wanted = torch.nn.functional.embedding_bag(HASHER(ids).long(), theirs, offsets, **options)
    for result in (out, wanted):
        result.square().sum().backward()
    torch.testing.assert_close(out, wanted, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ours.grad.to_dense(), theirs.grad, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "dim", "tolerance"),
    [(torch.float64, 1, 1e-12), (torch.bfloat16, 300, 2**-8), (torch.float16, 33, 2**-11)],
)
def test_other_types_and_widths_round_once(dtype, dim, tolerance):
    slots, bounds, _ = batch([0, 300, 2, 1])
    weight = torch.tensor(table(dim=dim)).to(dtype).requires_grad_()
    gradient = torch.tensor(table(4, dim)).to(dtype)
    out = lt.embedding_bag(weight, slots, bounds[:-1])
    out.backward(gradient)
    inputs = weight.detach().double().numpy(), slots, bounds, "mean", np.ones(slots.size)
    of_weight, _ = reference.gradients(*inputs, gradient.double().numpy())
    assert out.dtype == weight.grad.dtype == dtype
    close = {"rtol": tolerance, "atol": tolerance / 1000}
    np.testing.assert_allclose(out.detach().double(), reference.embedding_bag(*inputs), **close)
    np.testing.assert_allclose(weight.grad.to_dense().double(), of_weight, **close)


@pytest.mark.parametrize(
    ("hasher", "dtype"),
    [
        (HASHER, np.uint64),
        (HASHER, np.int8),
        (lt.Hasher(64, recipe="spark"), np.int32),
        (lt.Hasher(ROWS, recipe="tensorflow"), np.int64),
    ],
)
def test_hashing_inside_the_lookup_gives_the_hashers_slots(hasher, dtype):
    ids, weight = np.arange(-600, 600).astype(dtype)[:, None], table(hasher.num_slots)
    out = lt.embedding_bag(weight, ids, hasher=hasher)
    np.testing.assert_array_equal(out, weight[hasher(ids)[:, 0]])


@pytest.mark.parametrize("wrap", [list, pa.array, pd.Series])
def test_text_ids_with_missing_values(wrap):
    weight = table()
    out = lt.embedding_bag(weight, wrap(["a", None, "b", None]), [0, 3], hasher=HASHER)
    np.testing.assert_allclose(out, [weight[HASHER(["a", "b"])].mean(0), np.zeros(DIM)])


def test_untidy_arrays_give_the_same_result():
    ids = np.arange(60).reshape(6, 10)
    wanted = lt.embedding_bag(table(), ids, hasher=HASHER)
    weight = np.asfortranarray(table().astype(">f4"))
    weight.flags.writeable = False
    strided = np.repeat(ids, 2, axis=1).astype(">i8")[:, ::2]
    np.testing.assert_array_equal(lt.embedding_bag(weight, strided, hasher=HASHER), wanted)


@pytest.mark.parametrize(
    ("ids", "offsets", "bags"),
    [([], [], 0), ([], [0, 0], 2), (np.empty((3, 0), int), None, 3), ([[-1], [None]], None, 2)],
)
@pytest.mark.parametrize("mode", ["mean", "max"])
def test_empty_input_gives_zeros_and_no_gradient(ids, offsets, bags, mode):
    weight = torch.tensor(table(), requires_grad=True)
    out = lt.embedding_bag(weight, ids, offsets, mode=mode)
    out.sum().backward()
    assert torch.equal(out, torch.zeros(bags, DIM))
    assert weight.grad._nnz() == 0


def test_max_keeps_nan_and_gives_a_tie_to_the_first():
    weight = torch.ones(3, DIM)
    weight[2, 0] = torch.nan
    out = lt.embedding_bag(weight.requires_grad_(), [[1, 0, 2]], mode="max")
    out.sum().backward()
    assert out[0].isnan().tolist() == [True] + [False] * (DIM - 1)
    assert weight.grad.to_dense().sum(1).tolist() == [0, DIM - 1, 1]


@pytest.mark.parametrize(("deeply", "far"), [(False, False), (True, False), (False, True)])
def test_a_table_too_large_for_the_cache_pools_the_same(deeply, far, monkeypatch):
    monkeypatch.setattr(forward.host, "PREFETCHES_DEEPLY", deeply)
    monkeypatch.setattr(forward.host, "HAS_FAR_PREFETCH", far)
    monkeypatch.setattr(forward.host, "L3_BYTES", 0)
    operators._kept_lookup.cache_clear()
    weight = table(400_000)
    slots, bounds, _ = batch([0, 1000, 128, 129, *range(200)], len(weight))
    wanted = reference.embedding_bag(weight, slots, bounds, "sum", np.ones(slots.size))
    out = lt.embedding_bag(weight, slots, bounds[:-1], mode="sum")
    np.testing.assert_allclose(out, wanted, atol=1e-3)


def test_bits_do_not_depend_on_threads(set_threads):
    ids = np.random.default_rng(0).zipf(1.1, (6000, 26))
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        weight = torch.tensor(table(50_021), requires_grad=True)
        out = lt.embedding_bag(weight, ids, hasher=lt.Hasher(50_021))
        out.square().sum().backward()
        results.append([out, weight.grad.indices(), weight.grad.values()])
    assert all(all(map(torch.equal, result, results[0])) for result in results)


def test_backward_does_not_read_the_callers_buffers_again():
    weight, slots, offsets = torch.zeros(ROWS, DIM).requires_grad_(), np.arange(4), np.arange(3) * 2
    out = lt.embedding_bag(weight, slots, offsets, mode="sum", include_last_offset=True)
    slots[:] = offsets[:] = 10**12
    out.sum().backward()
    assert weight.grad.indices().tolist() == [[0, 1, 2, 3]]


def test_a_computed_table_gets_a_dense_gradient():
    source = torch.zeros(ROWS, DIM, requires_grad=True)
    lt.embedding_bag(source.exp()[1:], [[0, 0, 4]], mode="sum").sum().backward()
    assert source.grad[:6, 0].tolist() == [0, 2, 0, 0, 0, 1]


@given(
    num_rows=st.sampled_from([1, 2, 1000, 2**22 + 1, 2**40]),
    size=st.sampled_from([0, 1, 300, 70_000]),
    distinct=st.sampled_from([1, 30, 50_000]),
)
def test_grouping_is_a_stable_sort(num_rows, size, distinct):
    rng = np.random.default_rng(size)
    slots = rng.choice([-1, num_rows - 1, *rng.integers(-1, num_rows, distinct)], size)
    rows, groups = group_by_slot(slots, num_rows)
    wanted, counts = np.unique(slots[slots >= 0], return_counts=True)
    np.testing.assert_array_equal(rows, wanted)
    np.testing.assert_array_equal(np.diff(groups.indptr), counts)
    np.testing.assert_array_equal(groups.columns, slots.argsort(kind="stable")[sum(slots < 0) :])


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"offsets": [1, 2]}, ValueError, r"offsets\[0\] is 1"),
        ({"offsets": [0, 3, 2]}, ValueError, r"offsets\[2\] is 2 after 3"),
        ({"offsets": [0, 5]}, ValueError, r"offsets\[1\] is 5"),
        ({"offsets": np.array([0, 2**63], np.uint64)}, ValueError, "cannot exceed"),
        ({"offsets": [0, 3], "include_last_offset": True}, ValueError, "must be len"),
        ({"offsets": []}, ValueError, "offsets is empty"),
        ({"offsets": [0.0]}, TypeError, "offsets must hold integers"),
        ({"offsets": [[0]]}, ValueError, "one dimension"),
        ({"offsets": None}, ValueError, "flat ids with offsets"),
        ({"ids": [[0]]}, ValueError, "flat ids with offsets"),
        ({"ids": [0, 1, ROWS, 2]}, ValueError, rf"ids\[2\] is {ROWS}"),
        ({"ids": [0, -2, 1, 2]}, ValueError, r"ids\[1\] is -2"),
        ({"ids": [0] * PIECE * 2 + [2**32]}, ValueError, f"is {2**32}"),
        ({"ids": np.array([0, 2**64 - 1], np.uint64)}, ValueError, f"is {2**64 - 1}"),
        ({"ids": ["a", "b"]}, TypeError, "needs a hasher"),
        ({"ids": np.ones(4)}, TypeError, "float"),
        ({"mode": "min"}, ValueError, "mode must be"),
        ({"hasher": ROWS}, TypeError, "Hasher or a SlotTable"),
        ({"hasher": lt.Hasher(5)}, ValueError, f"{ROWS} rows.*5 slots"),
        ({"hasher": lt.Hasher(ROWS, recipe="sklearn")}, TypeError, "only text"),
        (
            {"hasher": lt.Hasher(ROWS, id_dtype="int64"), "ids": np.ones(4, np.int32)},
            TypeError,
            "narrower",
        ),
        ({"per_sample_weights": [1.0]}, ValueError, "shape of ids"),
        ({"weight": np.ones(3)}, ValueError, "weight must have the shape"),
        ({"weight": np.ones((9, 3), int)}, TypeError, "weight must be float"),
    ],
)
def test_bad_input_is_refused(changes, error, words):
    with pytest.raises(error, match=words):
        lt.embedding_bag(**{"weight": table(), "ids": [0, 1, 2, 3], "offsets": [0, 2]} | changes)
