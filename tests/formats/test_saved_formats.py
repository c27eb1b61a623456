"""Files that a release wrote must open for ever, and damaged ones must be refused.

Never write these files again: a new version of a format gets a new file beside them. A saved
graph's is in `graph/`, and a classifier's in `cli/`.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from pyarrow import parquet

import longtail as lt
from longtail.cli.main import main
from longtail.models import model_file
from longtail.models.kinds import KINDS
from longtail.workflows.hash_plan import load_plan
from mutation import mutated_bytes, mutated_documents, share_refused

HERE = Path(__file__).parent
MODEL, PLAN = HERE / "model-v1.safetensors", HERE / "plan-v1.json"
MORE_LAYERS = HERE / "model-v1-gcn-gat-gin.safetensors"
SHARED, DELTA = HERE / "model-v2.safetensors", HERE / "delta-v2.safetensors"
HASHED, STATE_DICT = HERE / "hashed-v1.parquet", HERE / "state-dict-v1.safetensors"


def run_layer(model, name):
    """The model's file holds these inputs too, and under "gave" what torch made of them."""
    if name in ("rows", "bags"):
        return model[name](model["ids"])
    if name != "typed":
        return model[name](model["x"], model["edges"])
    out = model[name](dict.fromkeys("ui", model["x"]), {("u", "buys", "i"): model["edges"]})
    return np.concatenate([out["u"], out["i"]])


def embedding_layers():
    rows = lt.nn.HashedEmbedding(lt.Hasher(5, seed=9), 4, fields=["a", "b"], padding_id=0)
    bags = lt.nn.HashedEmbeddingBag(lt.SlotTable(4, min_count=2, evict="lru"), 4)
    return torch.nn.ModuleDict({"rows": rows, "bags": bags}).eval()


def test_models_with_every_kind_of_layer():
    model, more = lt.load_model(MODEL), lt.load_model(MORE_LAYERS)
    holders = dict.fromkeys(("rows", "bags", "conv", "sage", "typed"), model)
    holders |= dict.fromkeys(("gcn", "gat", "gin", "stack"), more)
    kinds = {holder[name]._saved().kind for name, holder in holders.items()}
    assert kinds | {lt.load_model(SHARED)["all"]._saved().kind} == set(KINDS)
    for name, holder in holders.items():
        np.testing.assert_allclose(run_layer(holder, name), holder[f"gave.{name}"], atol=1e-6)
    assert (model["half"].tolist(), model.metadata) == ([1.5], {"note": "é"})


def run_shared(model):
    ids = np.arange(10)
    return np.hstack([model["all"]({"user": ids, "film": ids}, concat=True), model["taste"](ids)])


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(("suffix", "error"), [("", 0), ("-int8", 0.01), ("-int4", 0.15)])
def test_models_that_share_and_quantize(suffix, error, mmap):
    model = lt.load_model(HERE / f"model-v2{suffix}.safetensors", mmap=mmap)
    assert model["again"] is model["users"] is model["all"]["user"]
    assert model["taste"].hasher is model["users"].hasher
    assert (model["output"] is model["all"]["film"].weight) == (not suffix)
    np.testing.assert_allclose(run_shared(model), model["gave"], atol=error)


def test_a_delta_applies_to_its_base_as_this_longtail_saves_it_too(tmp_path):
    lt.save_model(model := lt.load_model(SHARED), tmp_path / "again")
    for each in (model, lt.load_model(tmp_path / "again")):
        each.update(DELTA)
        assert (each.metadata, each["users"].hasher.capacity) == ({"day": 1}, 8)
        np.testing.assert_array_equal(run_shared(each), each["gave"])
    lt.save_model(model, tmp_path / "next", since=DELTA)
    model.update(tmp_path / "next")


@pytest.mark.parametrize("mmap", [False, True])
def test_a_model_of_release_1_takes_deltas(tmp_path, mmap):
    parts = dict(lt.load_model(MODEL))
    parts["bags"].weight[:] += 1
    lt.save_model(parts, tmp_path / "delta", since=MODEL)
    model = lt.load_model(MODEL, mmap=mmap)
    model.update(tmp_path / "delta")
    np.testing.assert_array_equal(run_layer(model, "bags"), run_layer(parts, "bags"))
    (tmp_path / "damaged").write_bytes(MODEL.read_bytes()[:-1] + b"\xee")
    with pytest.raises(ValueError, match="checksum"):
        lt.load_model(tmp_path / "damaged", mmap=mmap)


def test_a_state_dict_of_embeddings():
    layers, model = embedding_layers(), lt.load_model(MODEL)
    layers.load_state_dict(safetensors.torch.load_file(STATE_DICT))
    for name, layer in layers.items():
        np.testing.assert_allclose(layer(model["ids"]).detach(), model[f"gave.{name}"], atol=1e-6)


@pytest.mark.parametrize("saved", [PLAN, HASHED])
def test_a_hash_plan_gives_the_slots_that_it_gave(tmp_path, saved):
    table, out = tmp_path / "in.csv", tmp_path / "out.parquet"
    table.write_text("user,item,price\nann,7,1.5\nbob,-1,2\n")
    assert main(["hash", str(table), "--hasher", str(saved), "-o", str(out)]) == 0
    assert parquet.read_table(out).equals(parquet.read_table(HASHED))


@pytest.fixture
def with_header(monkeypatch):
    """Files are read as if they had these entries, under a right checksum."""
    entries, read = {}, model_file.ModelFile.__init__

    def read_and_change(file, source):
        read(file, source)
        file.header |= {key: json.dumps(value) for key, value in entries.items()}

    monkeypatch.setattr(model_file.ModelFile, "__init__", read_and_change)
    monkeypatch.setattr(model_file.ModelFile, "check_all", lambda _: None)
    return entries


def header_entry(path, key):
    with safetensors.safe_open(path, "numpy") as opened:
        return json.loads(opened.metadata()[key])


def test_a_model_whose_layers_are_damaged_under_a_right_checksum(with_header):
    def load(damaged):
        with_header["layers"] = damaged
        model = lt.load_model(MODEL, mmap=True)
        assert "typed" not in damaged or model["typed"].relations

    for name, layer in header_entry(MODEL, "layers").items():
        damaged = ({name: changed} for changed in mutated_documents(layer))
        assert share_refused(load, damaged, MODEL.name) > 0.5


@pytest.mark.parametrize("key", ["layers", "aliases", "quantized"])
def test_sharing_and_codes_that_are_damaged_under_a_right_checksum(with_header, key):
    path = HERE / "model-v2-int4.safetensors"

    def load(damaged):
        with_header[key] = damaged
        lt.load_model(path, mmap=True)

    assert share_refused(load, mutated_documents(header_entry(path, key)), path.name) > 0.5


def test_a_delta_that_is_damaged_under_a_right_checksum(with_header):
    def update(damaged):
        before = run_shared(model := lt.load_model(SHARED))
        with_header["delta"] = damaged
        try:
            model.update(DELTA)
        except ValueError:
            np.testing.assert_array_equal(run_shared(model), before)
            raise
        finally:
            with_header.clear()

    assert share_refused(update, mutated_documents(header_entry(DELTA, "delta")), DELTA.name) > 0.5


def test_a_damaged_state_dict():
    whole, layers = safetensors.torch.load_file(STATE_DICT), embedding_layers()

    def load(change):
        name, config = change
        text = torch.tensor(list(json.dumps(config).encode()), dtype=torch.uint8)
        layers.load_state_dict(whole | {name: text})

    for name in ("rows.hasher", "bags.hasher"):
        configs = mutated_documents(json.loads(bytes(whole[name].tolist())))
        assert share_refused(load, ((name, config) for config in configs)) > 0.5


def test_a_damaged_hasher():
    def load(text):
        hasher = lt.Hasher.from_json(text)
        assert lt.Hasher.from_json(hasher.to_json()) == hasher

    whole = lt.Hasher(1000, seed=7, id_dtype="int64").to_json()
    documents = map(json.dumps, mutated_documents(json.loads(whole)))
    assert share_refused(load, [*documents, *mutated_bytes(whole.encode(), 500)], "Hasher") > 0.5


def test_a_damaged_hash_plan(tmp_path):
    path, whole = tmp_path / "plan.json", PLAN.read_bytes()

    def load(text):
        path.write_bytes(text)
        plan = load_plan(str(path))[0]
        assert set(plan.types()) <= set(range(len(plan.columns)))

    documents = (json.dumps(each).encode() for each in mutated_documents(json.loads(whole)))
    assert share_refused(load, [*documents, *mutated_bytes(whole, 200)], path.name) > 0.5


@pytest.mark.parametrize("evict", [None, "lru", "lfu"])
def test_a_damaged_slot_table_is_refused_or_keeps_ids_apart(evict):
    table = lt.SlotTable(4, min_count=2, evict=evict)
    table.insert([5, 6, 5, 6, 7, 7, 8, 9])
    whole = {name: values.tolist() for name, values in table.export().items()}

    def load(state):
        table = lt.SlotTable.from_export(state)
        for ids in ([8], [9, 5], [10, 10, 11, 11]) if table.evict else ():
            table.insert(ids)
        held = table.export()["ids"]
        assert table.lookup(held).tolist() == list(range(len(table)))

    assert share_refused(load, mutated_documents(whole)) > 0.5
