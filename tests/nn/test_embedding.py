import copy
import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.stats
import torch

import longtail as lt
from longtail.embedding.initial import initial_rows

DIM = 7
HASHER = lt.Hasher(101, seed=3)


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("shape", [(), (5,), (2, 0), (3, 2, 4)])
def test_embedding_is_torchs_on_the_hashers_slots(shape):
    layer = lt.nn.HashedEmbedding(HASHER, DIM)
    plain = torch.nn.Embedding.from_pretrained(layer.weight.detach(), freeze=False)
    ids = torch.randint(9, shape, generator=torch.Generator().manual_seed(0))
    out, wanted = layer(ids), plain(HASHER(ids))
    assert torch.equal(out, wanted)
    assert torch.equal(layer(HASHER(ids), hashed=True), wanted)
    (out.relu_().sum() + wanted.relu().sum()).backward()
    torch.testing.assert_close(layer.weight.grad.to_dense(), plain.weight.grad)


@pytest.mark.parametrize("fields", [3, ["user", "film", "day"]])
def test_each_field_has_its_own_hasher_and_padding_is_missing(fields):
    ids = np.random.default_rng(0).integers(-1, 5, (4000, 3))
    names = range(3) if fields == 3 else fields
    slots = np.stack([HASHER.for_field(n)(ids[:, i]) for i, n in enumerate(names)], axis=1)
    slots[ids == -1] = -1
    rows = lt.nn.HashedEmbedding(HASHER, DIM, fields=fields, padding_id=-1)
    bags = lt.nn.HashedEmbeddingBag(HASHER, DIM, fields=fields, padding_id=2**64 - 1)
    wanted = rows.weight[slots] * torch.tensor(slots >= 0)[..., None]
    assert torch.equal(rows(torch.tensor(ids)), wanted)
    assert torch.equal(bags(ids), lt.embedding_bag(bags.weight, slots))
    rows(ids).sum().backward()
    assert rows.weight.grad.values()[:, 0].sum() == (ids != -1).sum()


@pytest.mark.parametrize("make", [lambda: HASHER, lambda: lt.SlotTable(9)])
def test_text_and_tables_find_the_rows_of_the_ids_that_were_trained_on(make):
    columns = {"other": [0.5] * 3, "b": ["x", None, "0"], "a": [5, 6, None]}
    ids = np.stack([lt.as_ids(columns[name], missing=0) for name in "ab"], axis=1)
    layer = lt.nn.HashedEmbedding(make(), DIM, fields=["a", "b"], padding_id=0)
    wanted = layer(torch.tensor(ids))
    assert wanted.any(2).tolist() == [[True, True], [True, False], [False, False]]
    frame = pd.DataFrame(columns).astype({"a": "Int64"})
    for given in (columns, pa.table(columns), frame, [[5, "x"], [6, None], [None, "0"]]):
        assert torch.equal(layer(given), wanted)


def test_a_dense_gradient_suits_any_optimizer():
    layer = lt.nn.HashedEmbeddingBag(HASHER, DIM, mode="sum", sparse=False)
    layer([[3, 3]]).sum().backward()
    assert layer.weight.grad[HASHER([3])].tolist() == [[2] * DIM]
    assert layer.weight.grad.sum() == 2 * DIM


def test_accumulated_gradients_stay_coalesced():
    layer = lt.nn.HashedEmbedding(HASHER, DIM)
    (layer([1, 2]).sum() + layer([2, 3]).sum()).backward()
    layer([3, 4]).sum().backward()
    found = dict(
        zip(
            *layer.weight.grad.indices().tolist(),
            layer.weight.grad.values()[:, 0].tolist(),
            strict=True,
        )
    )
    assert found == dict(zip(HASHER([1, 2, 3, 4]).tolist(), [1, 2, 2, 1], strict=True))


@pytest.mark.parametrize("make", [lambda: HASHER, lambda: lt.SlotTable(9)])
def test_a_compiled_model_trains_as_the_plain_one_does(make):
    model = torch.nn.Sequential(lt.nn.HashedEmbeddingBag(make(), DIM), torch.nn.Linear(DIM, 1))
    twin = copy.deepcopy(model)
    for run in (model, torch.compile(twin, backend="eager")):
        run(torch.arange(6).view(2, 3)).sum().backward()
    assert torch.equal(twin[0].weight.grad.to_dense(), model[0].weight.grad.to_dense())
    assert twin[0].weight.grad.is_coalesced()


def test_first_values_are_normal_and_depend_on_the_seed_and_row_alone():
    torch.manual_seed(0)
    layer = lt.nn.HashedEmbedding(lt.Hasher(200_000), DIM, init_std=0.5)
    values, rows = layer.weight.detach().numpy(), np.array([199_999, 3])
    assert scipy.stats.kstest(values[::10].ravel(), scipy.stats.norm(0, 0.5).cdf).pvalue > 0.001
    assert np.abs(np.corrcoef(np.hstack([values[1:], values[:-1]]).T) - np.eye(14)).max() < 0.01
    np.testing.assert_array_equal(initial_rows(rows, DIM, layer._init_seed, 0.5), values[rows])
    assert not np.isin(lt.nn.HashedEmbedding(HASHER, DIM).weight[0].detach(), values[0]).any()
    torch.manual_seed(0)
    again = lt.nn.HashedEmbedding(HASHER, DIM, init_std=0.5)
    np.testing.assert_array_equal(again.weight.detach(), values[:101])


@pytest.mark.parametrize(
    ("hasher", "fields", "words"),
    [
        (lt.Hasher(101, seed=4), None, "seed=3.*seed=4"),
        (lt.Hasher(101, recipe="xxh64", seed=3), None, "'fmix64'.*'xxh64'"),
        (lt.Hasher(64, seed=3), None, r"Hasher\(101.*Hasher\(64"),
        (HASHER, ["a"], r"fields \['a'\]"),
        (lt.SlotTable(101), None, r"Hasher\(101.*SlotTable\(101"),
    ],
)
def test_loading_under_another_hasher_names_both_and_changes_nothing(hasher, fields, words):
    saved = torch.nn.Sequential(lt.nn.HashedEmbedding(HASHER, DIM)).state_dict()
    other = torch.nn.Sequential(lt.nn.HashedEmbedding(hasher, DIM, fields=fields))
    before = other[0].weight.clone()
    with pytest.raises(ValueError, match=words):
        other.load_state_dict(saved, strict=False)
    assert torch.equal(other[0].weight, before)


def test_torchs_own_weights_load_only_when_asked_to():
    layer, plain = lt.nn.HashedEmbedding(HASHER, DIM), torch.nn.Embedding(101, DIM)
    with pytest.raises(RuntimeError, match=r"Missing key.*hasher"):
        layer.load_state_dict(plain.state_dict())
    layer.load_state_dict(plain.state_dict(), strict=False)
    assert torch.equal(layer.weight, plain.weight)


def test_a_table_admits_in_training_and_is_only_read_in_evaluation():
    layer = lt.nn.HashedEmbedding(lt.SlotTable(4, min_count=2), DIM, fields=2)
    assert not layer([[7, 7]]).any()
    assert not layer.eval()([[7, 7], [8, 8], [8, 8]]).any()
    assert torch.equal(layer.train()([[7, 7]])[0], layer.weight[:2])
    assert len(layer.hasher) == 2


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    ("make", "start"),
    [
        (lambda p: lt.optim.RowwiseAdagrad(p, initial_accumulator_value=0.5), 0.5),
        (lt.optim.AdamW, 0),
        (torch.optim.SparseAdam, 0),
    ],
)
def test_eviction_resets_the_row_its_gradient_and_its_optimizer_state(make, start):
    table = lt.SlotTable(3, evict="lru")
    both = copy.deepcopy(torch.nn.ModuleList(lt.nn.HashedEmbedding(table, DIM) for _ in "ab"))
    first, optimizer = [layer.weight.clone() for layer in both], make(list(both.parameters()))
    sum(layer([10, 11, 12]).sum() for layer in both).backward()
    optimizer.step()
    assert torch.equal(both[0]([11, 13])[1], first[0][0])
    for layer, values in zip(both, first, strict=True):
        assert (layer.weight == values).all(1).tolist() == [True, False, False]
        assert layer.weight.grad.to_dense()[:, 0].tolist() == [0, 1, 1]
        state = [s for s in optimizer.state[layer.weight].values() if torch.is_tensor(s)]
        assert state
        for values in state:
            assert (values.view(3, -1) == start).all(1).tolist() == [True, False, False]


@pytest.mark.parametrize("store_grad", [True, False])
@pytest.mark.parametrize("at_once", [True, False])
def test_a_lookup_before_an_eviction_gives_the_new_owner_no_gradient(store_grad, at_once):
    layer = lt.nn.HashedEmbeddingBag(lt.SlotTable(2, evict="lru"), DIM, init_std=0)
    optimizer = lt.optim.SGD(layer.parameters(), 1, store_grad=store_grad)
    early = layer([[10, 11]]).sum()
    if not at_once:
        early.backward()
    (layer([[12]]).sum() + (early if at_once else 0)).backward()
    optimizer.step()
    assert layer.weight[:, 0].tolist() == [-1, -0.5]


def test_a_refused_call_evicts_nobody():
    layer = lt.nn.HashedEmbeddingBag(lt.SlotTable(1, evict="lru"), DIM)
    layer([[5]])
    with pytest.raises(ValueError, match="offsets"):
        layer([6], [1])
    assert layer.hasher.lookup([5, 6]).tolist() == [0, -1]


def test_a_table_survives_every_way_of_saving(tmp_path):
    def make():
        return lt.nn.HashedEmbedding(lt.SlotTable(2, evict="lfu"), DIM)

    layer, restored = make(), make()
    wanted = layer([-1, 2**63, -1]).detach()
    restored.load_state_dict(through_a_file(layer.state_dict()))
    lt.save_model({"rows": layer}, tmp_path / "model")
    served = lt.load_model(tmp_path / "model")["rows"]
    np.testing.assert_array_equal(served([-1, 2**63, 9]), [*wanted[:2].numpy(), np.zeros(DIM)])
    for twin in (restored, pickle.loads(pickle.dumps(layer))):
        assert torch.equal(twin([9, -1]), wanted[1:])
        assert twin.hasher.lookup([9, 2**63]).tolist() == [1, -1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda make: make(100, DIM), "Hasher or a SlotTable"),
        (lambda make: make(HASHER, 0), "dim must be"),
        (lambda make: make(lt.Hasher(2**60), 64), "use fewer slots"),
        (lambda make: make(HASHER, DIM, dtype=torch.int32), "dtype must be"),
        (lambda make: make(HASHER, DIM, padding_id=0.0), "padding_id must be"),
        (lambda make: make(HASHER, DIM, fields="ab"), "count or a list"),
        (lambda make: make(lt.Hasher(9, recipe="spark"), DIM, fields=2), "no seed"),
        (lambda make: make(HASHER, DIM, fields=2)([[1, 2, 3]]), "there are 2 fields"),
        (lambda make: make(HASHER, DIM, fields=2)([1, 2], [0]), "must be a matrix"),
        (lambda make: make(HASHER, DIM, fields=["a"])({"b": [1]}), "lacks the column 'a'"),
        (lambda make: make(HASHER, DIM, fields=2)({0: [1], 1: [1, 2]}), r"ids\[1\] has the shape"),
        (lambda make: make(HASHER, DIM)([[101]], hashed=True), r"ids\[0, 0\] is 101"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call(lt.nn.HashedEmbeddingBag)


@pytest.mark.parametrize("sizes", [(0, 2, 9), (2, 0, 9), (0, 0, 2), (9, None, 20), (0, None, 2)])
def test_gradients_accumulate_over_empty_batches(sizes):
    layer, wanted = lt.nn.HashedEmbeddingBag(lt.Hasher(23), 3, mode="sum"), torch.zeros(23)
    for size in sizes:
        if size is None:
            layer.zero_grad(set_to_none=False)
            wanted.zero_()
            continue
        ids = torch.arange(3 * size).view(size, 3)
        layer(ids).sum().backward()
        wanted += lt.Hasher(23)(ids).view(-1).bincount(minlength=23)
    assert torch.equal(layer.weight.grad.to_dense(), wanted[:, None].expand(23, 3))
