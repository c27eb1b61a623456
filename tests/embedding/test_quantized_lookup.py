import platform

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from longtail.backends.cpu.backend import Cpu
from longtail.backends.cpu.rows import PIECE
from longtail.embedding import reference
from longtail.embedding.addressing import Addressing
from longtail.embedding.columns import Feed, look_up_columns
from longtail.embedding.operators import Lookup
from longtail.embedding.quantized import Quantized, quantize
from longtail.runtime import host
from support import run_python
from test_targets import RETARGETED

ROWS, DIM = 101, 7
HASHER = lt.Hasher(ROWS, seed=3)
each_kind = pytest.mark.parametrize("kind", ["int8", "int4"])


@pytest.fixture(autouse=True)
def poisoned_outputs(monkeypatch):
    def poisoned(shape, dtype):
        return np.full((*shape, dtype.itemsize), 0xFF, np.uint8).view(dtype)[..., 0]

    monkeypatch.setattr(Cpu, "empty", staticmethod(poisoned))


def table(kind, rows=ROWS, dim=DIM):
    return quantize(np.random.default_rng(0).standard_normal((rows, dim), np.float32), kind)


def batch(lengths, rows=ROWS):
    rng, bounds = np.random.default_rng(1), np.cumsum([0, *lengths])
    slots = rng.integers(0, rows, bounds[-1])
    slots[rng.random(slots.size) < 0.2] = -1
    return slots, bounds, rng.standard_normal(slots.size, np.float32)


def look_up(q, slots, bounds, mode="sum", factors=None):
    return lt.embedding_bag(q, slots, bounds[:-1], mode=mode, per_sample_weights=factors)


def assert_matches_the_reference(q, slots, bounds, mode="sum", factors=None):
    out = look_up(q, slots, bounds, mode, factors)
    factors = np.ones(slots.size) if factors is None else factors
    wanted = reference.embedding_bag(q.expand(), slots, bounds, mode, factors)
    assert out.dtype == np.float32
    np.testing.assert_allclose(out, wanted, rtol=1e-5, atol=5e-4 if mode == "sum" else 1e-6)


@pytest.mark.parametrize(
    ("kind", "mode", "weighted"),
    [
        ("int8", "sum", False), ("int8", "mean", False), ("int8", "max", True),
        ("int4", "sum", True), ("int4", "mean", True),
    ],
)  # fmt: skip
def test_bags_of_any_length_match_the_reference(kind, mode, weighted):
    for lengths in ([0, 3, 1, 0, 40, 1, 1, 0], [2, 0, 3 * PIECE + 5, 0, PIECE, 7, PIECE + 1, 0]):
        slots, bounds, factors = batch(lengths)
        slots[2 + PIECE : 2 + 2 * PIECE] = slots[bounds[4] : bounds[5]][40:] = -1  # A whole piece.
        slots[bounds[6] : bounds[7]] = -1
        assert_matches_the_reference(
            table(kind), slots, bounds, mode, factors if weighted else None
        )


@pytest.mark.parametrize(
    ("kind", "dim"),
    [("int8", 64), ("int8", 301), ("int4", 1), ("int4", 64), ("int4", 301)],
)
def test_each_row_is_its_expansion_to_the_bit(kind, dim):
    q, rows = table(kind, dim=dim), np.arange(ROWS + 1)
    assert np.array_equal(look_up(q, rows[:-1], rows), q.expand())


@each_kind
@given(lengths=st.lists(st.integers(0, 30), min_size=1, max_size=6))
def test_any_bags_match_the_reference(kind, lengths):
    assert_matches_the_reference(table(kind), *batch(lengths)[:2], "mean")


def test_torch_finds_the_same_in_our_int8_rows():
    q, (slots, bounds, _) = table("int8", dim=64), batch([3, 0, 26, 9])
    arguments = map(torch.tensor, (q.rows, np.abs(slots), bounds[:-1]))
    theirs = torch.ops.quantized.embedding_bag_byte_rowwise_offsets(*arguments)
    np.testing.assert_allclose(look_up(q, np.abs(slots), bounds), theirs, atol=1e-5)


@each_kind
def test_a_large_table_gives_the_same_bits_on_any_threads(kind, set_threads):
    rows = host.L2_BYTES // 8 + 1  # So that its rows are prefetched.
    q, (slots, bounds, _) = table(kind, rows), batch([26] * 4000 + [40 * PIECE], rows)
    found = []
    for threads in (1, 3):
        set_threads(threads)
        found.append(look_up(q, slots, bounds))
        assert np.array_equal(look_up(q, slots[: bounds[-2]], bounds[:-1]), found[0][:-1])
    assert np.array_equal(*found)
    np.testing.assert_allclose(found[0], look_up(q.expand(), slots, bounds), rtol=1e-5, atol=2e-3)


def test_small_calls_and_columns_hash_in_the_same_pass():
    ids = np.random.default_rng(2).integers(2**62, size=(3, 5))
    lookup = Lookup(Addressing(HASHER), "sum")
    tables = {kind: table(kind) for kind in ("int8", "int4")}
    wanted = {kind: q.expand(HASHER(ids)).sum(1) for kind, q in tables.items()}
    for kind in [*tables, *tables]:  # Two tables of one shape must not share a plan.
        found = lt.embedding_bag(tables[kind], ids, hasher=HASHER, mode="sum")
        np.testing.assert_allclose(found, wanted[kind], atol=1e-5)
    joined = look_up_columns({kind: Feed(lookup, q, ids) for kind, q in tables.items()}, True)
    np.testing.assert_allclose(joined, np.hstack(list(wanted.values())), atol=1e-5)


@each_kind
def test_a_mapped_file_at_any_offset_is_read_in_place(kind, tmp_path):
    q, (slots, bounds, _) = table(kind), batch([3, 0, 26, 9])
    (tmp_path / "rows").write_bytes(b"odd" + q.rows.tobytes())
    rows = np.memmap(tmp_path / "rows", np.uint8, "r", 3, q.rows.shape)
    mapped = Quantized(rows, q.bits, q.dim)
    assert mapped.rows is rows
    assert np.array_equal(look_up(mapped, slots, bounds), look_up(q, slots, bounds))


@pytest.mark.parametrize("length", [5, 2 * PIECE])
def test_what_is_outside_the_table_is_refused(length):
    slots, bounds, _ = batch([length])
    slots[3] = ROWS
    with pytest.raises(ValueError, match=r"ids\[3\] is 101"):
        look_up(table("int4"), slots, bounds)
    with pytest.raises(ValueError, match="100 rows, but the hasher has 101"):
        lt.embedding_bag(table("int4", 100), slots[None], hasher=HASHER)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="x86's IR is what gets retargeted")
def test_the_kernels_compile_for_neon_and_are_right_at_its_width():
    script = """
import numpy as np, longtail as lt
from longtail.embedding.quantized import quantize
q = quantize(np.random.default_rng(0).standard_normal((9, 19), np.float32), "int4")
assert np.array_equal(lt.embedding_bag(q, np.arange(9), np.arange(9)), q.expand())
"""
    target = {"triple": "aarch64-unknown-linux-gnu", "cpu": "neoverse-n1", "vector_bytes": 16}
    assert "fmla\tv" in run_python(RETARGETED.format(**target) + script).stdout


def test_narrow_tables_keep_the_auc_on_criteo(real_data):
    from benchmarks import criteo

    found = criteo.aucs(*criteo.read(real_data / "criteo/train_10k.tsv"), seed=0)
    assert found["float32"] > 0.72
    assert max(abs(auc - found["float32"]) for auc in found.values()) < 0.002
