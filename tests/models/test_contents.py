"""Sharing, quantizing, and the version that each needs."""

import copy
import pickle

import numpy as np
import pytest
import torch

import longtail as lt
from longtail.embedding.quantized import quantize
from models.recommender import IDS, WIDTH, answers, build, stored


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bag(hasher=None, width=WIDTH):
    return lt.nn.HashedEmbeddingBag(lt.Hasher(50) if hasher is None else hasher, width, mode="sum")


def assert_shared(model):
    assert model["again"] is model["films"]
    assert model["tied"].weight is model["films"].weight
    assert model["taste"].hasher is model["users"].hasher
    assert model["all"]["a"] is model["users"]
    assert model["all"]["b"] is model["all"]["a.weight"]


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("kind", [None, "int8"])
def test_what_is_shared_is_saved_once_and_shared_again(kind, mmap):
    parts = build()
    lt.save_model(parts, "first", quantize=kind)
    names = list(stored("first")[1])
    assert sum(name.endswith(".weight") for name in names) == 5  # Four tables and the head.
    assert sum(name.endswith(".ids") for name in names) == 1
    model = lt.load_model("first", mmap=mmap)
    assert list(model) == [
        "users",
        "taste",
        "films",
        "tied",
        "again",
        "all",
        "head.bias",
        "head.weight",
    ]
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    lt.save_model(dict(reversed(list(model.items()))), "second")
    assert stored("first")[0]["fingerprint"] == stored("second")[0]["fingerprint"]
    for each in (model, lt.load_model("second"), *copies):
        assert_shared(each)
        assert answers(each) == answers(model)
    if kind is None:
        for name in ("users", "taste", "films", "tied"):
            np.testing.assert_array_equal(model[name](IDS), parts[name].eval()(IDS).detach())


def test_plain_tensors_are_tied_only_if_they_are_one_array():
    layer, square = bag(), np.arange(9.0).reshape(3, 3)
    head = torch.nn.Linear(WIDTH, 50, bias=False)
    head.weight = layer.weight
    parts = {"z": layer, "head": head, "a": square, "b": square[:], "turned": square.T}
    parts |= {"bits": square.view(np.int64), "top": square[:2], "also": square.T}
    lt.save_model(parts, "model")
    model = lt.load_model("model")
    assert set(stored("model")[1]) == {"z.weight", "a", "also", "bits", "top"}
    assert model["head.weight"] is model["z"].weight
    for name in set(parts) - {"z", "head"}:
        np.testing.assert_array_equal(model[name], parts[name], strict=True)
    lt.save_model(parts, "model", quantize="int8")
    np.testing.assert_array_equal(lt.load_model("model")["head.weight"], layer.weight.detach())


def with_a_free_row():
    layer = bag(lt.SlotTable(4))
    layer.hasher.insert([1, 2, 3])
    layer.hasher.remove([2])
    return {"a": layer}


@pytest.mark.parametrize(
    ("parts", "kind", "version"),
    [
        (
            lambda: {"a": bag(), "b": bag(lt.SlotTable(4)), "c": np.ones(0), "d": np.ones(0)},
            None,
            "1",
        ),
        (lambda: dict.fromkeys("ab", np.float32(1)), None, "1"),
        (lambda: dict.fromkeys("ab", bag()), None, "2"),
        (lambda: dict.fromkeys("ab", np.ones(2)), None, "2"),
        (lambda: {"a": bag(table := lt.SlotTable(4)), "b": bag(table)}, None, "2"),
        (lambda: {"a": lt.nn.EmbeddingCollection({"x": bag()})}, None, "2"),
        (lambda: {"a": bag(lt.Hasher(50, recipe="identity"))}, None, "2"),
        (with_a_free_row, None, "2"),
        (lambda: {"a": bag()}, "int4", "2"),
    ],
)
def test_only_new_contents_take_the_new_version(parts, kind, version):
    lt.save_model(parts := parts(), "model", quantize=kind)
    assert stored("model")[0]["version"] == version
    assert set(lt.load_model("model")) == set(parts)


@pytest.mark.parametrize(("kind", "share"), [("int8", 0.3), ("int4", 0.17)])
@pytest.mark.parametrize("ids", [None, 0, 3000, 4096])
def test_a_quantized_file_is_small(tmp_path, kind, share, ids):
    layer = bag(lt.Hasher(4096) if ids is None else lt.SlotTable(4096), 64)
    if ids:
        layer.hasher.insert(keys := np.arange(ids) * 2**40)
        layer.hasher.remove(keys[5:8])
    lt.save_model({"bag": layer}, "floats")
    lt.save_model({"bag": layer}, "codes", quantize=kind)
    assert (tmp_path / "codes").stat().st_size < share * (tmp_path / "floats").stat().st_size
    served = lt.load_model("codes")["bag"]
    np.testing.assert_array_equal(served.weight.rows, quantize(layer.weight, kind).rows)
    if ids:
        np.testing.assert_array_equal(served.hasher.lookup(keys), layer.hasher.lookup(keys))


def test_a_loaded_model_is_quantized_as_the_trained_one_is():
    lt.save_model(parts := build(), "floats")
    lt.save_model(parts, "trained", quantize="int8")
    lt.save_model(lt.load_model("floats", mmap=True), "loaded", quantize="int8")
    assert stored("trained")[0] == stored("loaded")[0]
    served = lt.load_model("loaded")["films"]
    expected = lt.embedding_bag(served.weight.expand(), IDS, hasher=served.hasher, mode="sum")
    np.testing.assert_array_equal(served(IDS), expected)


def test_what_cannot_be_quantized_is_refused():
    lt.save_model(parts := {"bag": bag()}, "codes", quantize="int8")
    parts["bag"].weight.detach()[3, 2] = np.nan
    for model, kind, words in [
        (parts, "int16", 'quantize must be "int8" or "int4"'),
        (parts, "int8", r"bag\.weight\[3, 2\] is nan"),
        ({"x": np.ones((2, 2))}, "int8", "no embedding layer"),
        (lt.load_model("codes"), "int4", "bag.weight is int8 already"),
    ]:
        with pytest.raises(ValueError, match=words):
            lt.save_model(model, "other", quantize=kind)


def test_a_part_cannot_take_the_name_of_a_tables_array():
    with pytest.raises(ValueError, match=r"'a\.table\.ids' is taken"):
        lt.save_model({"a": bag(lt.SlotTable(4)), "a.table.ids": np.ones(1)}, "model")
