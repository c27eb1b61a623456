"""Many columns in one pass, against the reference and against one lookup for each."""

import copy

import numpy as np
import pytest
import torch

import longtail as lt
from longtail.embedding import reference
from longtail.embedding.addressing import READY_SLOTS
from longtail.embedding.columns import Feed, look_up_columns
from longtail.embedding.gradients import UnsummedGradient, sum_tables
from longtail.embedding.operators import Lookup
from longtail.runtime import host


def ragged(rng, rows, longest, ids=50):
    bounds = np.r_[0, rng.integers(longest + 1, size=rows).cumsum()]
    return rng.integers(-1, ids, size=bounds[-1]), bounds


@pytest.mark.parametrize("rows", [0, 1, 37, 3000])
@pytest.mark.parametrize("concat", [False, True])
def test_columns_equal_the_reference(rows, concat):
    rng, feeds, wanted = np.random.default_rng(rows), {}, {}
    for dim, mode, longest in ((16, "sum", 3), (5, "mean", 9), (16, "max", 1), (16, "sum", 0)):
        weight = rng.normal(size=(50, dim)).astype(np.float32)
        ids, bounds = ragged(rng, rows, longest or (9000 if rows == 37 else 2))
        factors = rng.random(ids.size, np.float32) if mode == "mean" else None
        name = f"{dim} {mode} {longest}"
        feeds[name] = Feed(Lookup(READY_SLOTS, mode), weight, ids, bounds, factors)
        ones = np.ones(ids.size) if factors is None else factors
        wanted[name] = reference.embedding_bag(weight, ids, bounds, mode, ones)
    found = look_up_columns(feeds, concat)
    assert concat or list(found) == list(feeds)
    found = found if concat else np.hstack(list(found.values()))
    np.testing.assert_allclose(found, np.hstack(list(wanted.values())), atol=2e-3, rtol=1e-4)


def test_errors_name_the_column():
    lookup, weight = Lookup(READY_SLOTS, "sum"), np.zeros((4, 16), np.float32)
    good = Feed(lookup, weight, np.arange(3))
    for bad, concat, message in (
        (good._replace(ids=np.array([0, 4, 1])), False, r"'b'.*ids\[1\] is 4"),
        (good._replace(ids=np.arange(2)), False, "'b' has 2 rows, but 'a' has 3"),
        (good._replace(bounds=np.array([0, 2, 1, 3])), False, "'b'.*must not decrease"),
        (good._replace(weight=weight.astype(np.float64)), True, "'b' is float64"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            look_up_columns({"a": good, "b": bad}, concat)


def trained(together, concat, store_grad, rows, table):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    films = lt.nn.HashedEmbeddingBag(copy.deepcopy(table), 16, mode="mean")
    users = lt.nn.HashedEmbeddingBag(lt.Hasher(9000), 5, mode="sum")
    tags = lt.nn.HashedEmbeddingBag(lt.Hasher(30), 16, mode="max")
    layers = {"film": films, "user": users, "history": films, "tags": tags}
    weights = [layer.weight for layer in (films, users, tags)]
    optimizer = lt.optim.RowwiseAdagrad(weights, 0.1, 0, 0, 0.1, store_grad=store_grad)
    for _ in range(3):
        feeds = {}
        for name, layer in layers.items():
            ids, bounds = map(torch.from_numpy, ragged(rng, rows, 4, 40))
            factors = torch.rand(len(ids), requires_grad=True) if name == "user" else None
            lookup = layer._lookup._replace(include_last_offset=True)
            feeds[name] = Feed(
                lookup, layer.weight, ids, bounds, factors, lookup.addressing.has_table
            )
        if together:
            out = look_up_columns(feeds, concat)
        else:
            out = {n: layers[n](f.ids, f.bounds[:-1], f.sample_weights) for n, f in feeds.items()}
        out = torch.cat(list(out.values()), 1) if isinstance(out, dict) else out
        (out * torch.randn_like(out)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return out, feeds["user"].sample_weights.grad, weights


@pytest.mark.parametrize("table", [lt.Hasher(70), lt.SlotTable(50), lt.SlotTable(41, evict="lru")])
@pytest.mark.parametrize(
    ("concat", "store_grad", "rows"), [(0, 0, 2500), (0, 1, 3), (1, 0, 3), (1, 1, 2500)]
)
def test_training_equals_one_lookup_for_each(table, concat, store_grad, rows):
    settings = bool(concat), bool(store_grad), rows, table
    torch.testing.assert_close(
        trained(True, *settings), trained(False, *settings), atol=1e-4, rtol=1e-4
    )


def awkward_share(rng, num_rows):
    """Of whole numbers, whose sums are exact."""
    bags = rng.choice([0, 1, 50, 3000])
    size = rng.choice([0, 7, 2047, 2048, 2049, 9000]) if bags else 0
    bounds = np.r_[0, np.sort(rng.integers(size + 1, size=max(bags - 1, 0))), size][: bags + 1]
    even, skewed = rng.integers(-1, num_rows, size), np.minimum(rng.zipf(1.2, size), num_rows) - 1
    slots = rng.choice([even, skewed, np.full(size, -1), np.full(size, num_rows - 1)])
    wide = rng.integers(-4, 5, (2 * bags + 1, 19)).astype(np.float32)
    layouts = wide[:bags, 2:18], wide[::-2][:bags, :16], np.broadcast_to(wide[0, :16], (bags, 16))
    return UnsummedGradient(
        bounds, slots.astype(np.int32), None, layouts[rng.integers(3)], num_rows
    )


def test_tables_are_summed_together_wherever_their_gradients_lie():
    for rng in map(np.random.default_rng, range(40)):
        sizes = rng.choice([1, 50, 5000], rng.integers(1, 4)).tolist()
        tables = [[awkward_share(rng, n) for _ in range(rng.integers(1, 3))] for n in sizes]
        for parts, found in zip(tables, sum_tables(tables, np.dtype(np.float32)), strict=True):
            slots = np.concatenate([part.slots for part in parts])
            terms = np.concatenate([p.gradient.repeat(np.diff(p.bounds), 0) for p in parts])
            np.add.at(wanted := np.zeros((parts[0].num_rows + 1, 16), np.float32), slots, terms)
            np.testing.assert_array_equal(found.rows, np.unique(slots[slots >= 0]))
            np.testing.assert_array_equal(found.values, wanted[found.rows])


def test_a_table_that_shrank_since_the_lookup_is_refused():
    layer = lt.nn.HashedEmbeddingBag(lt.Hasher(900), 16)
    optimizer = lt.optim.SGD(layer.parameters(), store_grad=False)
    out = layer(torch.arange(50)[None])
    layer.weight.data = layer.weight.data[:2]
    out.sum().backward()
    with pytest.raises(ValueError, match="changed its shape"):
        optimizer.step()


def test_a_matrix_beyond_the_cache_is_streamed_where_a_column_fills_lines(monkeypatch):
    monkeypatch.setattr(host, "L3_BYTES", 0)
    rng, lookup = np.random.default_rng(0), Lookup(READY_SLOTS, "sum")
    ids, weights = (
        rng.integers(50, size=900),
        [rng.random((50, d), np.float32) for d in (16, 5, 16, 11)],
    )
    found = look_up_columns({str(i): Feed(lookup, w, ids) for i, w in enumerate(weights)}, True)
    np.testing.assert_array_equal(found, np.hstack(weights)[ids])


@pytest.mark.parametrize("concat", [False, True])
def test_a_waiting_gradient_is_not_the_callers_memory(concat):
    layers = [lt.nn.HashedEmbeddingBag(lt.Hasher(9), 16, init_std=0) for _ in range(2)]
    optimizer = lt.optim.SGD([layer.weight for layer in layers], lr=1, store_grad=False)
    ids, gradient = torch.tensor([3]), torch.ones(1, 32)
    for _ in range(2):
        out = look_up_columns(
            {str(i): Feed(x._lookup, x.weight, ids) for i, x in enumerate(layers)}, concat
        )
        (out if concat else torch.cat(list(out.values()), 1)).backward(gradient)
        gradient.numpy()[:] += 2
    optimizer.step()
    assert [layer.weight.sum().item() for layer in layers] == [-64, -64]


def test_sums_beyond_the_cache_are_streamed(monkeypatch):
    settings = True, True, True, 2500, lt.Hasher(70)
    wanted = trained(*settings)
    monkeypatch.setattr(host, "L3_BYTES", 0)
    torch.testing.assert_close(trained(*settings), wanted, atol=0, rtol=0)
