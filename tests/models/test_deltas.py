import copy
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import longtail as lt
from longtail.models import deltas, row_blocks
from models.recommender import IDS, WIDTH, answers, build, stored, train


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved_days(days, parts=None, **options):
    parts = parts or build()
    lt.save_model(parts, "0", **options)
    for day in range(1, days + 1):
        train(parts, day)
        lt.save_model(parts, str(day), since=str(day - 1))
    return parts


def whole(parts, **options):
    lt.save_model(parts, "whole", **options)
    return lt.load_model("whole")


@settings(max_examples=12, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.sampled_from(["train", "remove", "resize", "plain", "rest"]), min_size=1, max_size=5
    ),
    st.sampled_from([(torch.float32, None), (torch.float32, "int8"), (torch.bfloat16, None)]),
    st.booleans(),
)
def test_a_base_and_its_deltas_are_the_whole_model(monkeypatch, events, form, mmap):
    monkeypatch.setattr(row_blocks, "_BLOCK_BYTES", 500)
    parts, kind = build(form[0]), form[1]
    lt.save_model(parts, "0", quantize=kind)
    model = lt.load_model("0", mmap=mmap)
    held, table = dict(model), model["users"].hasher
    for day, event in enumerate(events, 1):
        if event == "remove":
            parts["users"].hasher.remove(IDS.ravel()[day::3])
        elif event == "resize":
            parts["users"].resize(parts["users"].hasher.capacity + 9 * day)
        elif event == "plain":
            parts.pop(f"extra {day - 2}", None)
            parts |= {f"extra {day}": np.float32(day), "list": np.arange(3 * (day * 7 % 5) * 40)}
        if event in ("train", "resize"):
            train(parts, day)
        lt.save_model(parts, str(day), since=str(day - 1), metadata={"day": day})
        model.update(str(day))
        expected = answers(whole(parts, quantize=kind, metadata={"day": day}))
        assert answers(model) == expected
    assert all(model[name] is layer for name, layer in held.items() if callable(layer))
    assert model["taste"].hasher is table
    lt.save_model(model, "folded")
    assert len({stored(name)[0]["fingerprint"] for name in ("folded", "whole", str(day))}) == 1
    lt.save_model(parts, "at once", since="0", metadata={"day": day})
    (other := lt.load_model("0")).update("at once")
    assert answers(other) == expected


@pytest.mark.parametrize("kind", [None, "int4"])
def test_a_delta_holds_only_what_changed(kind):
    parts = saved_days(2, quantize=kind)
    parts["films"].weight.detach()[[4, 9]] += 1
    (row,), _ = parts["users"].hasher.insert([2**50])
    lt.save_model(parts, "3", since="2")
    held = {name: values for name, values in stored("3")[1].items() if values.size}
    assert held.pop("numbers/again.weight").tolist() == [4, 9]
    assert len(held.pop("values/again.weight")) == 2
    assert [*held.pop("rows/taste.table"), *held.pop("ids/taste.table")] == [row, 2**50]
    assert all(len(values) == 1 and "head" not in name for name, values in held.items())


@pytest.mark.parametrize("mmap", [False, True])
def test_a_removed_id_leaves_no_trace(mmap):
    parts, user = build(), np.int64(0x1234_5678_9ABC_DEF)
    (row,), _ = parts["users"].hasher.insert([user])
    parts["users"].weight.detach()[row] = 1234.5
    lt.save_model(parts, "0")
    parts["users"].hasher.remove([user])
    lt.save_model(parts, "1", since="0")
    model = lt.load_model("0", mmap=mmap)
    model.update("1")
    lt.save_model(model, "folded")
    assert not model["users"]([[user]]).any()
    assert user not in model["users"].hasher._occupancy.index.keys
    for trace in (user.tobytes(), np.float32([1234.5, 1234.5]).tobytes()):
        assert trace in Path("0").read_bytes()
        for later in (Path("1").read_bytes(), Path("folded").read_bytes(), pickle.dumps(model)):
            assert trace not in later


def test_other_layers_follow_and_held_arrays_stay_as_they_were():
    layer = lt.nn.HashedEmbeddingBag(lt.Hasher(50), WIDTH, mode="sum")
    dense = lt.nn.HashedEmbeddingBag(lt.Hasher(50, recipe="identity"), WIDTH, mode="sum")
    parts = {
        "bag": layer,
        "output": layer.weight,
        "conv": lt.nn.SAGEConv(WIDTH, WIDTH),
        "dense": dense,
    }
    lt.save_model(parts, "0")
    model = lt.load_model("0")
    held, before = dict(model), model["output"].copy()
    layer.weight.detach()[3] += 1
    parts["conv"].lin_l.weight.detach()[0] += 1
    dense.resize(60)
    lt.save_model(parts, "1", since="0")
    model.update("1")
    np.testing.assert_array_equal(held["output"], before)
    assert held["bag"].weight is model["output"]
    np.testing.assert_array_equal(model["output"], layer.weight.detach())
    np.testing.assert_array_equal(held["conv"].weight, parts["conv"].lin_l.weight.detach().T)
    np.testing.assert_array_equal(held["dense"]([[59]]), dense.weight[59:].detach())
    output, before = model["output"], model["output"].copy()
    del parts["output"]
    for day in (2, 3):
        lt.save_model(parts, str(day), since=str(day - 1))
        model.update(str(day))
        layer.weight.detach()[4] += 1
    np.testing.assert_array_equal(output, before)


def test_a_change_of_bits_alone_is_a_change():
    values = np.zeros((50, 3), np.float32)
    values[7] = np.nan
    lt.save_model({"x": values}, "0")
    values[2, 1] = -0.0
    lt.save_model({"x": values}, "1", since="0")
    assert stored("1")[1]["numbers/x"].tolist() == [2]


def test_the_wrong_file_is_refused_and_changes_nothing():
    saved_days(3)
    other = build()
    other["head"].bias.detach().zero_()
    lt.save_model(other, "other")
    train(other, 1)
    lt.save_model(other, "stranger", since="other")
    model = lt.load_model("0")
    model.update("1")
    before = answers(model)
    for name, words in {
        "1": "already has the changes in 1",
        "3": "3 was saved since 2.*out of order",
        "stranger": "another base",
        "0": "is a whole model",
    }.items():
        with pytest.raises(ValueError, match=words):
            model.update(name)
    with pytest.raises(FileNotFoundError):
        model.update("absent")
    with pytest.raises(ValueError, match=r"2 is a delta.*model\.update"):
        lt.load_model("2")
    assert answers(model) == before
    model.update("2")


@pytest.mark.parametrize("copied", [lambda model: model, copy.deepcopy])
def test_a_model_that_has_admitted_ids_of_its_own_is_another_base(copied):
    saved_days(1)
    model = lt.load_model("0")
    model["users"].hasher.insert(np.arange(30))
    before = answers(model := copied(model))
    with pytest.raises(ValueError, match="the model was written to"):
        model.update("1")
    assert answers(model) == before


@pytest.mark.parametrize(("dtype", "kind"), [(torch.bfloat16, None), (torch.float32, "int8")])
def test_no_copy_of_a_model_gets_part_of_an_update(dtype, kind):
    expected = answers(whole(saved_days(2, build(dtype), quantize=kind), quantize=kind))
    model = lt.load_model("0", mmap=True)
    shallow, layer = copy.copy(model), copy.copy(model["users"])
    model.update("1")
    deep, before = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)], answers(model)
    model.update("2")
    assert answers(shallow) == expected
    assert layer is model["users"]
    for each in deep:
        assert answers(each) == before
        each.update("2")
        assert answers(each) == expected


def test_most_of_a_large_array_goes_as_all_of_it(monkeypatch):
    monkeypatch.setattr(deltas, "_SMALL_PATCH_BYTES", 1000)
    parts = {"large": np.zeros((100, 8)), "small": np.zeros((10, 8))}
    lt.save_model(parts, "0")
    parts["large"][:60] = parts["small"][:6] = 1
    lt.save_model(parts, "1", since="0")
    assert set(stored("1")[1]) == {"whole/large", "numbers/small", "values/small"}


def test_no_damage_to_a_delta_goes_unnoticed():
    layer = lt.nn.HashedEmbeddingBag(lt.SlotTable(3), WIDTH, mode="sum")
    lt.save_model({"a": layer}, "0")
    layer.hasher.insert([1000])
    layer.weight.detach()[0] += 1
    lt.save_model({"a": layer}, "1", since="0")
    model, sound = lt.load_model("0"), Path("1").read_bytes()
    before = model["a"].weight.copy()
    other = [b"\n" if byte == ord(" ") else bytes([byte ^ 1]) for byte in sound]
    changed = (sound[:i] + other[i] + sound[i + 1 :] for i in range(len(sound)))
    for damaged in [*changed, *(sound[:size] for size in range(0, len(sound), 11)), sound + b"\0"]:
        Path("damaged").write_bytes(damaged)
        with pytest.raises(ValueError, match=r"^damaged "):
            model.update("damaged")
    assert len(model["a"].hasher) == 0
    np.testing.assert_array_equal(model["a"].weight, before)
    model.update("1")
    np.testing.assert_array_equal(model["a"](IDS), layer.eval()(IDS).detach())


def test_a_chain_is_found_again_or_named():
    parts = saved_days(2)
    train(parts, 3)
    os.mkdir("moved")
    for name in "012":
        os.rename(name, f"moved/{name}")
    lt.save_model(parts, "3", since="moved/2")
    os.rename("moved/0", "base")
    with pytest.raises(
        ValueError, match=r"1 is a delta of .*0, which is no longer there.*since=\["
    ):
        lt.save_model(parts, "4", since="3")
    with pytest.raises(ValueError, match="moved/2 was not saved since base"):
        lt.save_model(parts, "4", since=["base", "moved/2"])
    lt.save_model(parts, "again", since=["base", "moved/1", Path("moved/2")])
    assert stored("again")[0] == stored("3")[0]
    shutil.copy("base", "moved/0")
    lt.save_model(parts, "4", since="3")
    lt.save_model(parts, "moved/0")
    with pytest.raises(ValueError, match=r"1 was not saved since .*0 as that file is now"):
        lt.save_model(parts, "4", since="3")


def test_no_file_of_the_chain_is_written_over():
    parts = saved_days(2)
    os.symlink("1", "link")
    before = {name: Path(name).read_bytes() for name in "012"}
    for name in ("0", "1", "2", "link"):
        with pytest.raises(ValueError, match="is also an input"):
            lt.save_model(parts, name, since="2")
    assert before == {name: Path(name).read_bytes() for name in "012"}


@pytest.mark.parametrize("name", ["0", "1"])
def test_a_damaged_file_of_the_chain_is_refused(name):
    parts = saved_days(2)
    sound = Path(name).read_bytes()
    Path(name).write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
    with pytest.raises(ValueError, match=f"{name} is a damaged"):
        lt.save_model(parts, "3", since="2")


def bag(slots=50, width=WIDTH, **options):
    return lt.nn.HashedEmbeddingBag(lt.Hasher(slots), width, **options)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda: {"c": bag()}, {}, "the layer c is new"),
        (lambda: {"a": np.ones(1)}, {}, "the layer a is gone"),
        (lambda: {"a": bag(60)}, {}, "a had the option hasher .*50.*60"),
        (lambda: {"a": bag(mode="max")}, {}, 'a had the option mode "mean", and has "max"'),
        (lambda: {"a": bag(width=8)}, {}, r"a.weight was int8 of the shape \(50, 7\), and is .*8"),
        (lambda: dict.fromkeys("ab", bag()), {}, "b had the"),
        (dict, {"quantize": "int4"}, "quantize is 'int4', but a.weight is int8 in 0"),
        (dict, {"since": 3}, "since must be the path"),
        (dict, {"since": []}, "since must be the path"),
    ],
)
def test_what_no_delta_can_change_is_refused(change, options, words):
    lt.save_model(parts := {"a": bag(), "b": bag()}, "0", quantize="int8")
    with pytest.raises((TypeError, ValueError), match=words):
        lt.save_model(parts | change(), "1", **{"since": "0"} | options)
    assert not os.path.exists("1")


def test_a_float_base_takes_no_quantized_delta():
    lt.save_model(parts := {"a": bag()}, "0")
    with pytest.raises(ValueError, match="is not quantized in 0"):
        lt.save_model(parts, "1", since="0", quantize="int8")
    lt.save_model(parts, "codes", quantize="int8")
    with pytest.raises(ValueError, match=r"was float32 .* and is int8"):
        lt.save_model(lt.load_model("codes"), "1", since="0")
