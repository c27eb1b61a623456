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
from longtail.models import storage
from longtail.workflows.hash_plan import load_plan
from mutation import mutated_bytes, mutated_documents, share_refused

HERE = Path(__file__).parent
MODEL, PLAN = HERE / "model-v1.safetensors", HERE / "plan-v1.json"
MORE_LAYERS = HERE / "model-v1-gcn-gat-gin.safetensors"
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
    assert {holder[name]._saved().kind for name, holder in holders.items()} == set(storage.KINDS)
    for name, holder in holders.items():
        np.testing.assert_allclose(run_layer(holder, name), holder[f"gave.{name}"], atol=1e-6)
    assert (model["half"].tolist(), model.metadata) == ([1.5], {"note": "é"})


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


def test_a_model_whose_layers_are_damaged_under_a_right_checksum(monkeypatch):
    header, arrays = storage._read(MODEL)
    layers = json.loads(header["layers"])
    monkeypatch.setattr(storage, "_checksum", lambda *_: header["crc32"])

    def load(damaged):
        changed = header | {"layers": json.dumps(damaged)}
        monkeypatch.setattr(storage, "_read", lambda _: (changed, dict(arrays)))
        model = lt.load_model(MODEL)
        assert "typed" not in damaged or model["typed"].relations

    for name, layer in layers.items():
        damaged = ({name: changed} for changed in mutated_documents(layer))
        assert share_refused(load, damaged, MODEL.name) > 0.5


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
