"""`recipe="identity"`, against torch's own layers."""

import copy
import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from longtail.embedding.addressing import Addressing
from longtail.runtime.dispatch import host
from support import onnx_session

ROWS, DIM = 50, 8
HASHER = lt.Hasher(ROWS, recipe="identity")
IDS = np.array([[0, 7, 49], [7, 3, 3]])
WEIGHT = np.random.default_rng(0).standard_normal((ROWS, DIM), np.float32)
STRAYS = [-1, -2, ROWS, 2**32 + 1, -(2**63)]


def with_stray(stray, dtype=np.int64):
    ids = IDS.astype(dtype)
    ids[1, 2] = stray
    return ids


def refusal(stray, where=r"ids\[1, 2\]"):
    return pytest.raises(ValueError, match=f"{where} is {stray}, but .*'identity'.* 0 to 49")


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64", ">i8"])
def test_an_id_is_its_slot_on_new_memory(dtype):
    slots = HASHER(ids := IDS.astype(dtype))
    np.testing.assert_array_equal(slots, IDS.astype(np.int32), strict=True)
    assert not np.shares_memory(slots, ids)


def test_every_form_of_ids():
    gaps = [[4, None, 0], ["4", None, "0"], [4, None, "0"], pa.chunked_array([[4, None], [0]])]
    gaps += [pa.array(["4", None, "0"]).dictionary_encode(), np.ma.masked_equal([4, -9, 0], -9)]
    for ids in gaps:
        assert HASHER(ids).tolist() == [4, -1, 0]
    assert HASHER(7) == HASHER("7") == 7
    assert HASHER([]).shape == (0,)
    assert HASHER([None]).tolist() == [-1]
    assert HASHER(torch.from_numpy(IDS)).equal(torch.from_numpy(IDS).int())
    assert lt.Hasher(2**63, recipe="identity")([2**63 - 1]).tolist() == [2**63 - 1]


@pytest.mark.parametrize("stray", [*STRAYS, 2**63, 2**64 - 1])
def test_any_other_id_is_named_and_nothing_is_written(stray):
    ids, out = with_stray(stray, np.uint64 if stray > 0 else np.int64), np.full((2, 3), 9, np.int32)
    calls = [HASHER, lambda ids: HASHER(ids, out=out), lambda ids: lt.inspect_ids(ids, HASHER)]
    for call in [*calls, lambda ids: lt.embedding_bag(WEIGHT, ids, hasher=HASHER)]:
        for form in (ids, ids.tolist(), torch.from_numpy(ids)):
            with refusal(stray):
                call(form)
    assert (out == 9).all()


@pytest.mark.parametrize("text", ["film", "", "07", "+7", "7.0", "-1", str(2**63)])
def test_text_must_spell_a_slot(text):
    """Among so many slots, half of all hashes would pass for one."""
    with pytest.raises(ValueError, match=r"ids\[2\] is '.*', but"):
        lt.Hasher(2**63, recipe="identity")(["7", None, text])


@given(
    st.lists(st.sampled_from([None, -2, -1, 0, 1, 49, 50, 2**31 - 1]), max_size=5),
    st.sampled_from([None, -2, -1, 0, 49, 50, 2**32 + 1, 2**64 - 1]),
    st.sampled_from([pa.int32(), pa.int64(), pa.string()]),
)
def test_padding_is_missing_wherever_it_lies(ids, padding_id, kind):
    missing = {None, -1 if padding_id == 2**64 - 1 else padding_id}
    strays = [i for i, id in enumerate(ids) if id not in missing and not 0 <= id < ROWS]
    addressing, column = Addressing(HASHER, None, padding_id), pa.array(ids, pa.int64()).cast(kind)
    if strays:
        with refusal(f"'?{ids[strays[0]]}'?", rf"ids\[{strays[0]}\]"):
            addressing.slots(host(), column, ROWS)
    else:
        slots = addressing.slots(host(), column, ROWS)
        assert slots.tolist() == [-1 if id in missing else id for id in ids]


def test_out_and_id_dtype():
    for dtype in (np.int32, np.uint32):
        out = np.full(IDS.shape, 99, dtype)
        assert HASHER(IDS, out=out) is out
        assert (out == IDS).all()
    with pytest.raises(ValueError, match="missing; a uint32 out"):
        HASHER([1, None], out=np.zeros(2, np.uint32))
    wide = lt.Hasher(ROWS, recipe="identity", id_dtype="int64")
    for call in (wide, lambda ids: lt.embedding_bag(WEIGHT, ids, hasher=wide)):
        with pytest.raises(TypeError, match="narrower"):
            call(IDS.astype(np.int32))


def test_what_needs_a_hash_is_refused():
    calls = {
        "seed=1": lambda: lt.Hasher(9, recipe="identity", seed=1),
        "with_signs": lambda: HASHER.with_signs(IDS),
        "with_fingerprints": lambda: HASHER.with_fingerprints(IDS),
        "a cross": lambda: HASHER.cross(IDS, IDS),
        "by field": lambda: lt.nn.HashedEmbedding(HASHER, DIM, fields=2),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"{name} needs a hash"):
            call()


def test_it_is_stored_in_a_version_that_the_first_release_refuses():
    assert json.loads(HASHER.to_json())["version"] == 2
    assert json.loads(lt.Hasher(ROWS).to_json())["version"] == 1
    assert lt.Hasher.from_json(HASHER.to_json()) == pickle.loads(pickle.dumps(HASHER)) == HASHER
    with pytest.raises(ValueError, match="saved in version 3"):
        pickle.loads(pickle.dumps(HASHER).replace(b'"version": 2', b'"version": 3'))


def test_nothing_collides():
    found = lt.inspect_ids([0, 7, None, 7, 49], HASHER).collisions
    assert (found.used_slots, found.fullest_slot, found.id_share) == (3, 1, 0)


def moved(kind, **options):
    """One of torch's layers, and ours with its state."""
    theirs = getattr(torch.nn, kind)(ROWS, DIM, **options)
    options.pop("padding_idx", None)
    ours = getattr(lt.nn, f"Hashed{kind}")(HASHER, DIM, padding_id=theirs.padding_idx, **options)
    ours.load_state_dict(theirs.state_dict())
    return theirs, ours


@pytest.mark.parametrize("padding_idx", [None, 7, -1])
@pytest.mark.parametrize("mode", ["sum", "mean", "max", None])
def test_torchs_layer_moves_over(mode, padding_idx):
    kind, options = ("EmbeddingBag", {"mode": mode}) if mode else ("Embedding", {})
    theirs, ours = moved(kind, padding_idx=padding_idx, **options)
    ids = torch.from_numpy(IDS)
    for arguments in [(ids,), (ids.view(-1), torch.tensor([0, 0, 1, 2]))][: 2 if mode else 1]:
        with torch.no_grad():
            torch.testing.assert_close(ours(*arguments), theirs(*arguments))
        for layer in (theirs, ours):
            layer(*arguments).square().sum().backward()
        torch.testing.assert_close(ours.weight.grad.to_dense(), theirs.weight.grad)
    assert ids.equal(torch.tensor([[0, 7, 49], [7, 3, 3]]))


@pytest.mark.parametrize("optimizer", [lt.optim.Adagrad, torch.optim.Adagrad])
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_training_goes_on_from_torchs_optimizer(optimizer):
    def train(layer, optimizer):
        optimizer.zero_grad()
        layer(torch.from_numpy(IDS)).square().sum().backward()
        optimizer.step()

    theirs, ours = moved("EmbeddingBag", sparse=True)
    old, new = torch.optim.Adagrad(theirs.parameters(), lr=0.1), optimizer(ours.parameters())
    train(theirs, old)
    ours.load_state_dict(theirs.state_dict())
    new.load_state_dict(copy.deepcopy(old.state_dict()))
    train(theirs, old)
    train(ours, new)
    torch.testing.assert_close(ours.weight, theirs.weight)


def test_a_padding_row_that_torch_would_give_is_refused():
    rows, ids = {"weight": torch.from_numpy(WEIGHT)}, torch.from_numpy(IDS)
    ours = lt.nn.HashedEmbedding(HASHER, DIM, padding_id=7)
    with pytest.raises(ValueError, match=r"weight\[7\] .* is not zero"):
        ours.load_state_dict(rows)
    assert not ours.weight.equal(rows["weight"])
    ours.load_state_dict(ours.state_dict())
    lt.nn.HashedEmbedding(HASHER, DIM, padding_id=-1).load_state_dict(rows)
    bags = moved("EmbeddingBag", mode="sum", padding_idx=7)
    for bag in bags:
        bag.load_state_dict(rows)
    torch.testing.assert_close(*(bag(ids) for bag in bags))


def test_max_norm_is_refused_and_can_be_applied_to_the_rows():
    with pytest.raises(TypeError, match="max_norm"):
        lt.nn.HashedEmbedding(HASHER, DIM, max_norm=1)
    theirs, ours = moved("Embedding")
    theirs.max_norm, ids = 1, torch.from_numpy(IDS)
    ours.weight.data.renorm_(theirs.norm_type, 0, theirs.max_norm)
    torch.testing.assert_close(ours(ids), theirs(ids))


def test_only_this_recipe_loads_rows_that_have_no_hasher():
    theirs, ours = moved("EmbeddingBag")
    hashed = lt.nn.HashedEmbeddingBag(lt.Hasher(ROWS), DIM)
    with pytest.raises(RuntimeError, match=r"Missing key.*hasher"):
        hashed.load_state_dict(theirs.state_dict())
    for source, target in [(hashed, ours), (ours, hashed)]:
        with pytest.raises(ValueError, match="was trained with"):
            target.load_state_dict(source.state_dict())


@pytest.mark.parametrize("padding_id", [None, -1, ROWS])
def test_small_calls_check_each_time(padding_id, tmp_path):
    layer = lt.nn.HashedEmbeddingBag(HASHER, DIM, mode="sum", padding_id=padding_id)
    layer.load_state_dict({"weight": torch.from_numpy(WEIGHT)})
    lt.save_model({"bag": layer}, tmp_path / "model")
    served = lt.load_model(tmp_path / "model")["bag"]
    calls = served, lambda ids: layer(torch.from_numpy(ids)), lambda ids: served(ids.tolist())
    with torch.no_grad():
        for call in calls:
            np.testing.assert_allclose(call(IDS), WEIGHT[IDS].sum(1), atol=1e-6)
            for stray in {*STRAYS} - {padding_id}:
                with refusal(stray):
                    call(with_stray(stray))
            if padding_id is not None:
                np.testing.assert_allclose(call(with_stray(padding_id))[1], WEIGHT[[7, 3]].sum(0))
    np.testing.assert_allclose(served(with_stray(-1), hashed=True)[1], WEIGHT[[7, 3]].sum(0))


@pytest.mark.parametrize("bags", [1, 3000])
@pytest.mark.parametrize("stray", [-1, ROWS])
def test_a_stray_id_is_found_in_a_huge_bag_in_training_and_in_a_collection(bags, stray):
    layer = lt.nn.HashedEmbeddingBag(HASHER, DIM, mode="sum", padding_id=-7)
    collection, ids = lt.nn.EmbeddingCollection({"a": layer}), torch.arange(9000) % ROWS
    ids[5] = -7
    for call in (layer, lambda ids: collection({"a": ids})["a"]):
        layer.zero_grad()
        ids[-1] = 0
        call(ids.view(bags, -1)).sum().backward()
        assert layer.weight.grad.to_dense()[:, 0].equal(ids[ids >= 0].bincount().float())
        ids[-1] = stray
        with refusal(stray, rf"ids\[{bags - 1}, {9000 // bags - 1}\]"):
            call(ids.view(bags, -1))


class Both(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = lt.nn.HashedEmbeddingBag(HASHER, DIM, mode="sum", padding_id=-7)

    def forward(self, bags, ids):
        return self.layer(bags), HASHER(ids)


def in_onnxruntime(model, examples):
    proto = torch.onnx.export(model, examples, dynamo=True, verbose=False).model_proto
    session = onnx_session(proto.SerializeToString())
    return lambda bags, ids: session.run(None, {"bags": bags.numpy(), "ids": ids.numpy()})


TOOLS = {
    "compile": lambda model, _: torch.compile(model, backend="aot_eager", fullgraph=True),
    "export": lambda model, examples: torch.export.export(model, examples).module(),
    "onnx": in_onnxruntime,
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_under_torchs_tools_a_stray_id_still_fails(tool):
    model, examples = Both().eval(), (torch.from_numpy(with_stray(-7)), torch.from_numpy(IDS))
    run = TOOLS[tool](model, examples)
    for found, expected in zip(run(*examples), model(*examples), strict=True):
        torch.testing.assert_close(torch.as_tensor(found), expected)
    for stray in STRAYS:
        wrong = torch.from_numpy(with_stray(stray))
        for arguments in [(wrong, examples[1]), (examples[0], wrong)]:
            with pytest.raises(Exception, match="out of data bounds" if tool == "onnx" else "0 to"):
                run(*arguments)
