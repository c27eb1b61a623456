"""A collection equals its layers called by hand."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

import longtail as lt
from longtail.nn import EmbeddingCollection, HashedEmbedding, HashedEmbeddingBag
from support import run_python
from test_backend import on_the_toy

DIM = 8


def build(films=None, **options):
    users = HashedEmbedding(lt.Hasher(50), 4, padding_id=0, **options)
    films = HashedEmbeddingBag(lt.Hasher(60) if films is None else films, DIM, **options)
    layers = {"user": users, "film": films, "history": films}
    return EmbeddingCollection(layers, weights={"history": "watched"})


def batch_of(rows, seed=0):
    rng = np.random.default_rng(seed)
    offsets = torch.tensor([0, *np.cumsum(rng.integers(4, size=rows))])
    user, film, seen = (
        torch.from_numpy(rng.integers(9, size=n)) for n in (rows, rows, int(offsets[-1]))
    )
    watched = torch.from_numpy(rng.random(len(seen), np.float32))
    return {"user": user, "film": film, "history": (seen, offsets), "watched": watched}


def by_hand(collection, batch):
    users, films, (seen, offsets) = collection["user"], collection["film"], batch["history"]
    parts = users(batch["user"]), films(batch["film"][:, None])
    return torch.cat([*parts, films(seen, offsets[:-1], batch["watched"])], 1)


def at_once(collection, batch):
    return collection(batch, concat=True)


def in_a_dict(collection, batch):
    found = collection(batch)
    assert list(found) == ["user", "film", "history"]
    return torch.cat(list(found.values()), 1)


def trained(collection, call, optimizer=lt.optim.Adagrad, **options):
    collection, results = copy.deepcopy(collection), []
    optimizer = optimizer(collection.parameters(), lr=0.1, **options)
    for step, rows in enumerate([5, 0, 7]):
        batch = batch_of(rows, step)
        batch["watched"].requires_grad_()
        (out := call(collection, batch)).sin().sum().backward()
        results += [
            out,
            batch["watched"].grad,
            lt.optim.clip_grad_norm_(collection.parameters(), 1),
        ]
        optimizer.step()
        optimizer.zero_grad()
    return [*results, *collection.parameters()]


@pytest.mark.parametrize("call", [at_once, in_a_dict])
@pytest.mark.parametrize(
    "table", [None, {"capacity": 20}, {"capacity": 8, "evict": "lru"}], ids=str
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"store_grad": False},
        {"optimizer": torch.optim.SGD},
        {"optimizer": torch.optim.SparseAdam},
    ],
    ids=["ours", "store_grad", "SGD", "SparseAdam"],
)
def test_training_equals_the_layers_called_by_hand(call, table, options):
    collection = build(table and lt.SlotTable(**table))
    assert_close(trained(collection, call, **options), trained(collection, by_hand, **options))


def test_it_runs_on_a_device():
    expected = trained(collection := build(), by_hand)
    with on_the_toy():
        found = trained(collection, at_once)
    assert_close(found, expected)


def test_only_training_mode_inserts():
    collection = build(table := lt.SlotTable(20))
    assert not collection.eval()(batch_of(5))["film"].any()
    assert len(table) == 0
    with pytest.raises(ValueError, match="'film' has 5 rows, but 'user' has 4"):
        collection.train()(batch_of(5) | {"user": [1, 2, 3, 4]})
    assert len(table) == 0
    assert collection(batch_of(5))["film"].all()


def test_an_id_beyond_a_dense_range_is_refused_before_any_is_inserted():
    keyed, dense = lt.SlotTable(9), lt.Hasher(5, recipe="identity")
    layers = {"a": HashedEmbeddingBag(keyed, DIM), "b": HashedEmbeddingBag(dense, DIM)}
    for id in (5, -1):
        with pytest.raises(ValueError, match=f"'b'.* is {id}"):
            EmbeddingCollection(layers)({"a": [1], "b": [id]})
    assert len(keyed) == 0


def test_a_weight_that_does_not_fit_its_table_is_refused():
    collection = build(lt.SlotTable(20)).eval()
    collection["film"].weight = torch.nn.Parameter(torch.ones(21, DIM))
    with pytest.raises(ValueError, match=r"'film'.*21 rows, but the hasher has 20"):
        collection(batch_of(5))


def test_a_tied_layer_keeps_its_own_hasher_and_its_dense_gradient():
    first = HashedEmbeddingBag(lt.Hasher(9), DIM)
    second = HashedEmbeddingBag(lt.Hasher(9, seed=3), DIM, sparse=False)
    second.weight, ids = first.weight, torch.tensor([[1, 2]])
    at_once(EmbeddingCollection({"a": first, "b": second}), {"a": ids, "b": ids}).sum().backward()
    (expected,) = torch.autograd.grad((first(ids) + second(ids)).sum(), first.weight)
    assert_close(first.weight.grad, expected)


@pytest.mark.parametrize("hasher", [lambda: lt.Hasher(90), lambda: lt.SlotTable(90)])
def test_a_column_that_is_a_field_is_hashed_as_that_field(hasher):
    layer = HashedEmbeddingBag(hasher(), DIM, mode="sum", fields=["a", "b", "c"], padding_id=3)
    collection, gaps = EmbeddingCollection({"b": layer, "a": layer}), [None] * 4

    def alone(**columns):
        return layer({"a": gaps, "b": gaps, "c": gaps} | columns)

    for ids in ([1, None, 3, 2**64 - 1], ["x", "3", None, "1"], torch.tensor([1, 2, 3, -4]).int()):
        lists = ids[:, None] if torch.is_tensor(ids) else [[id, id] for id in ids]
        found = collection({"a": ids, "b": lists})
        assert_close(found["a"], alone(a=ids))
        assert_close(found["b"], alone(b=ids) * len(lists[0]))
        assert not found["a"][0].equal(found["b"][0] / len(lists[0]))
    with pytest.raises(TypeError, match=r"'a'.*float"):
        collection({"a": torch.ones(1), "b": [1]})
    layer.register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="layer_a has fields, so it cannot be called for one"):
        collection({"a": [1], "b": [1]})


class Doubled(torch.nn.Module):
    def forward(self, weight):
        return 2 * weight


class Negated(HashedEmbeddingBag):
    def forward(self, input, offsets=None, per_sample_weights=None):
        return -super().forward(input, offsets, per_sample_weights)


def wrap(collection):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    collection.layer_film = checkpoint_wrapper(collection["film"])


CHANGES = {
    "hook": lambda c: c["film"].register_forward_hook(lambda layer, ids, out: out + 1),
    "pre-hook": lambda c: c["user"].register_forward_pre_hook(lambda layer, ids: ids[0] + 1),
    "pruning": lambda c: prune.l1_unstructured(c["film"], "weight", 0.5),
    "parametrization": lambda c: parametrize.register_parametrization(
        c["user"], "weight", Doubled()
    ),
    "subclass": lambda c: setattr(c["film"], "__class__", Negated),
    "wrapper": wrap,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_layer_is_not_passed_over(change):
    CHANGES[change](collection := build())
    if change == "pruning":
        collection["film"].weight = collection["film"].weight.detach()  # Or it cannot be copied.
    assert_close(trained(collection, at_once), trained(collection, by_hand))
    lists = {"user": np.array([1]), "film": [2], "history": [[3, 4]], "watched": [[1, 2]]}
    tensors = {name: torch.tensor(np.ravel(column)) for name, column in lists.items()}
    tensors["history"] = tensors["history"], torch.tensor([0, 2])
    assert_close(at_once(collection, lists), by_hand(collection, tensors))
    with pytest.raises(ValueError, match="'film' has 2 rows"):
        collection(lists | {"film": [1, 2]})


def test_hooks_on_all_modules_see_the_layers():
    seen = []
    with torch.nn.modules.module.register_module_forward_hook(lambda m, *_: seen.append(m)):
        (collection := build())(batch_of(2))
    assert seen == [*map(collection.__getitem__, collection), collection]


def test_any_text_names_a_column_and_a_shared_layer_is_held_once(tmp_path):
    names = ["weight", "training", "a.b", "a_b", "", "映画", "module"]

    def named(names):
        layers = {name: HashedEmbeddingBag(lt.SlotTable(9), DIM) for name in names}
        return EmbeddingCollection(layers | {"shared": layers["a.b"]})

    first, second = named(names), named(names[::-1])
    batch = {name: [at, 20] for at, name in enumerate(first)}
    expected = first(batch)
    assert len([key for key in first.state_dict() if key.endswith(".weight")]) == len(names)
    assert len(list(first.named_parameters(remove_duplicate=False))) == len(first) - 1
    second.load_state_dict(first.state_dict())
    for other in (second, copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        assert other["shared"] is other["a.b"] is not first["a.b"]
        assert_close(other.eval()(batch), expected)
    lt.save_model({"tables": first}, tmp_path / "model")
    assert_close(lt.load_model(tmp_path / "model")["tables"](batch), as_arrays(expected))
    assert first.to(torch.float64)(batch, concat=True).dtype == torch.float64
    assert "'shared': layer_a_b\n" in repr(first)
    with pytest.raises(KeyError, match="no column 'other'"):
        first["other"]


def as_arrays(found):
    return {name: out.detach().float().numpy() for name, out in found.items()}


def test_refusals():
    single, bag = HashedEmbedding(lt.Hasher(9), DIM), HashedEmbeddingBag(lt.Hasher(9), DIM)
    for layers, weights, message in [
        ([bag], None, "layers must be a dict"),
        ({}, None, "layers is empty"),
        ({0: bag}, None, "must be text, not 0"),
        ({"a": torch.nn.Embedding(2, 2)}, None, r"layers\['a'\] must be .* not Embedding"),
        ({"a": bag}, "w", "weights must be a dict"),
        ({"a": bag}, {"b": "w"}, "weights names 'b'"),
        ({"a": bag}, {"a": [1.0]}, "must be the name of a column"),
        ({"a": single}, {"a": "w"}, "HashedEmbedding takes no weights"),
        ({"a": HashedEmbedding(lt.Hasher(9), DIM, fields=["b"])}, None, r"the fields \['b'\]"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            EmbeddingCollection(layers, weights=weights)
    for column in ([[1]], torch.ones(1, 1).long()):
        with pytest.raises(TypeError, match="give the column a HashedEmbeddingBag"):
            EmbeddingCollection({"a": single})({"a": column})
    mixed = EmbeddingCollection({"a": single.double(), "b": bag})
    for _ in range(2):
        with pytest.raises(TypeError, match="concat=True needs tables of one type"):
            mixed({"a": [1], "b": [1]}, concat=True)
        bag.register_forward_hook(lambda *_: None)


REQUESTS = [
    {"user": [7], "film": ["up"], "history": [["up", "7", None]], "watched": [[1, 0.5, None]]},
    {"user": ["0", "é"], "film": [None, 7], "history": [None, [1, 2]], "watched": [None, [1, 2]]},
    {"user": [None], "film": ["a\0"], "history": [[]], "watched": [[]]},
    {"user": [0, "x"], "film": [2**63, 1], "history": ["up", None], "watched": [2, None]},
    {"user": [], "film": [], "history": [], "watched": []},
]


@pytest.mark.parametrize("films", ["fmix64", "table", "bfloat16"])
def test_a_served_collection_gives_the_same_bits(films, tmp_path):
    options = {"dtype": torch.bfloat16} if films == "bfloat16" else {}
    collection = build(lt.SlotTable(20) if films == "table" else None, **options)
    collection(REQUESTS[0])
    lt.save_model({"tables": collection.eval()}, tmp_path / "first")
    lt.save_model(lt.load_model(tmp_path / "first"), tmp_path / "again")
    served = lt.load_model(tmp_path / "again")["tables"]
    assert list(served) == list(collection)
    assert served["film"] is served["history"]
    for batch in (*REQUESTS, batch_of(6)):
        expected = as_arrays(collection(batch))
        assert_close(served(batch), expected, rtol=0, atol=0)
        assert_close(served(batch, concat=True), np.hstack([*expected.values()]), rtol=0, atol=0)


def test_serving_a_request_loads_neither_torch_nor_arrow(tmp_path):
    lt.save_model({"tables": (collection := build())}, tmp_path / "model")
    code = f"""
import sys, longtail as lt
out = lt.load_model({str(tmp_path / "model")!r})["tables"]({REQUESTS[0]}, concat=True)
print(out.tolist(), sorted({{"torch", "pyarrow"}} & set(sys.modules)))
"""
    assert run_python(code).stdout.strip() == f"{at_once(collection, REQUESTS[0]).tolist()} []"


@pytest.mark.parametrize("recipe", ["fmix64", "xxh64", "spark"])
def test_a_requests_text_and_nulls_are_read_as_the_layer_reads_them(recipe):
    layer = HashedEmbeddingBag(lt.Hasher(50, recipe=recipe), DIM, padding_id=7)
    collection = EmbeddingCollection({"one": layer, "many": layer})
    for ids in (["a", None, "7", "8"], [None, 7, 2**64 - 1, 8], ["é"] * 299 + [None]):
        found = collection({"one": ids[:1], "many": [ids]})
        assert found["one"].equal(layer([ids[:1]]))
        assert found["many"].equal(layer([ids]))
    with pytest.raises(ValueError, match=r"'many'.*no UTF-8 form"):
        collection({"one": ["a"], "many": ["\ud800"]})


def test_a_served_collection_follows_a_delta(tmp_path):
    layer = HashedEmbeddingBag(lt.SlotTable(4), DIM, fields=["a", "b"])
    collection, batch = EmbeddingCollection({"a": layer, "b": layer}), {"a": [1], "b": [[1, 2]]}
    lt.save_model({"tables": collection}, tmp_path / "base")
    served = (model := lt.load_model(tmp_path / "base"))["tables"]
    assert not served(batch, concat=True).any()
    layer.resize(9)
    expected = as_arrays(collection(batch))
    lt.save_model({"tables": collection}, tmp_path / "delta", since=tmp_path / "base")
    model.update(tmp_path / "delta")
    assert_close(served(batch), expected, rtol=0, atol=0)


def test_the_order_of_the_columns_has_no_say_in_an_optimizers_state():
    a, b = (lt.nn.HashedEmbedding(lt.Hasher(9), 4) for _ in range(2))
    for layers in ({"a": a, "b": b}, {"b": b, "a": a}):
        first, second = lt.nn.EmbeddingCollection(layers).parameters()
        assert (id(first), id(second)) == (id(a.weight), id(b.weight))


def test_a_pair_that_a_dataloader_made_a_list_is_not_two_rows():
    collection = lt.nn.EmbeddingCollection({"a": lt.nn.HashedEmbeddingBag(lt.Hasher(9), 4)})
    batches = [{"a": (torch.tensor([5, 6, 7]), torch.tensor([0, 1, 3]))}]
    with pytest.raises(ValueError, match="DataLoader"):
        collection(next(iter(torch.utils.data.DataLoader(batches, batch_size=None))))


def test_polars_ids_of_128_bits_are_refused_with_the_way_out():
    import polars as pl

    layer, ids = lt.nn.HashedEmbeddingBag(lt.Hasher(9), 4), pl.Series([2**63], dtype=pl.Int128)
    for column in (ids, ids.implode()):
        with pytest.raises(TypeError, match=r"batch\['a'\].*pl.UInt64"):
            lt.nn.EmbeddingCollection({"a": layer})({"a": column})
    with pytest.raises(TypeError, match=r"pl\.UInt64"):
        layer.hasher(ids)
