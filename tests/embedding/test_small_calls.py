"""A repeated small lookup skips its plan's checks. It must give what the general path gives."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from longtail.embedding.requests import read_request

HASHER, FIELDS = lt.Hasher(50), ["a", "b", "c"]
TABLE = np.random.default_rng(0).standard_normal((50, 6)).astype(np.float32)
IDS = np.arange(12).reshape(4, 3)


def generally(*arguments, call=lt.embedding_bag, **options):
    with lt.profile() as profile:  # Which sends every call down the general path.
        out = call(*arguments, **options)
    assert profile.calls
    return out


def unaligned(values):
    moved = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    moved[:] = values
    return moved


@pytest.mark.parametrize("hasher", [HASHER, None])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, unaligned])
@pytest.mark.parametrize("holder", [np.asarray, torch.from_numpy])
def test_a_plan_serves_any_arrays_of_its_signature(hasher, mode, form, holder):
    options = {"hasher": hasher, "mode": mode}
    lt.embedding_bag(holder(TABLE), holder(IDS), **options)
    table, ids = -TABLE, IDS[::-1] - 1
    expected = generally(table, ids, **options)
    for arrays in ((form(table), ids), (table, form(ids))):
        assert np.array_equal(lt.embedding_bag(*map(holder, arrays), **options), expected)


def test_a_negated_view_is_read_by_value():
    weight, ids = torch.from_numpy(TABLE), torch.from_numpy(IDS)
    assert torch.equal(-lt.embedding_bag(weight, ids), lt.embedding_bag(weight._neg_view(), ids))


@pytest.mark.parametrize("holder", [np.asarray, torch.from_numpy])
def test_a_plan_drops_no_check(holder):
    table, ids = holder(TABLE), holder(IDS)
    lt.embedding_bag(table, ids), lt.embedding_bag(table, ids, hasher=HASHER)
    with pytest.raises(ValueError, match=r"ids\[3, 2\] is 50"):
        lt.embedding_bag(table, ids + 39)
    with pytest.raises(ValueError, match="49 rows, but the hasher has 50"):
        lt.embedding_bag(table[:49], ids, hasher=HASHER)
    with pytest.raises(TypeError, match="weight must be float32"):
        lt.embedding_bag(holder(TABLE.view(np.int32)), ids)
    with pytest.raises(TypeError, match="narrower"):
        lt.embedding_bag(table, holder(np.int32(IDS)), hasher=lt.Hasher(50, id_dtype="int64"))


WORDS = ["", "7", "-3", "a\0b", "é", "x" * 40, np.str_("q")]
TEXT = st.none() | st.sampled_from(WORDS) | st.text(max_size=18)
CELLS = st.sampled_from([TEXT, st.integers(-(2**63), 2**64 - 1), st.integers(6, 8)])


@pytest.mark.parametrize("recipe", ["fmix64", "xxh64", "murmur3"])
@given(CELLS.flatmap(lambda cell: st.lists(st.tuples(cell, cell, cell), min_size=1, max_size=3)))
def test_a_request_gives_what_its_columns_hash_to(tmp_path, recipe, rows):
    hasher = lt.Hasher(50, recipe=recipe)
    layer = lt.nn.HashedEmbedding(hasher, 2, fields=FIELDS, padding_id=7)
    lt.save_model({"layer": layer}, tmp_path / "model")
    served = lt.load_model(tmp_path / "model")["layer"]
    columns = dict(zip(FIELDS, map(list, zip(*rows, strict=True)), strict=True))
    slots = np.stack([hasher.for_field(name)(ids) for name, ids in columns.items()], 1)
    slots[np.stack([lt.as_ids(ids, missing=7) for ids in columns.values()], 1) == 7] = -1
    expected = generally(slots, call=served, hashed=True)
    for request in (rows, columns):
        assert np.array_equal(served(request), expected)
        assert np.array_equal(layer(request).detach(), expected)


@pytest.mark.parametrize("row", [["a", 3, None], [3, "a", None], [None, 3, 4], [None] * 3])
def test_a_request_may_mix_text_integers_and_gaps(row):
    layer = lt.nn.HashedEmbedding(HASHER, 2, fields=FIELDS)
    cells = zip(FIELDS, row, strict=True)
    slots = np.stack([HASHER.for_field(name)([cell]) for name, cell in cells], 1)
    assert torch.equal(layer([row]), layer(slots, hashed=True))
    with pytest.raises(TypeError, match="float"):
        layer([[*row[:2], 1.5]])


@pytest.mark.parametrize("cell", [str, int])
def test_a_request_too_large_for_a_plan_is_read_once(tmp_path, monkeypatch, cell):
    layer = lt.nn.HashedEmbeddingBag(HASHER, 2, fields=FIELDS, padding_id=7)
    lt.save_model({"layer": layer}, tmp_path / "model")
    served, ids = lt.load_model(tmp_path / "model")["layer"], np.arange(9000).reshape(-1, 3)
    rows, reads = [list(map(cell, row)) for row in ids.tolist()], mock.Mock(wraps=read_request)
    for module in ("addressing", "operators"):
        monkeypatch.setattr(f"longtail.embedding.{module}.read_request", reads)
    assert np.array_equal(served(rows), served(ids))
    assert sum(call.args[0] is rows for call in reads.call_args_list) == 1
    served.weight = served.weight[:49]
    with pytest.raises(ValueError, match="49 rows, but the hasher has 50"):
        served(rows)
