"""A table's training step on NVIDIA: its sums, and what it asks of the host."""

import numpy as np
import pytest
import torch

import longtail as lt
from longtail.backends.triton import scan, sorting
from longtail.embedding import reference
from traffic import traffic

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("has_offsets", "mode", "kind", "store_grad", "dtype"),
    [
        (True, "sum", "Adagrad", True, torch.float32),
        (True, "mean", "RowwiseAdagrad", False, torch.bfloat16),
        (False, "mean", "AdamW", True, torch.float32),
    ],
)
def test_a_step_is_15_launches_and_one_wait_at_most(
    device, has_offsets, mode, kind, store_grad, dtype
):
    layer = lt.nn.HashedEmbeddingBag(
        lt.Hasher(64), 8, mode=mode, device=device.on.device, dtype=dtype
    )
    optimizer = getattr(lt.optim, kind)(layer.parameters(), store_grad=store_grad)
    ids, upstream = device.put(RNG.zipf(1.1, (5, 26))), device.put(np.ones((5, 8)), dtype)
    batch = (ids.view(-1), device.put(np.arange(5) * 26)) if has_offsets else (ids,)

    def step():
        layer(*batch).backward(upstream)
        optimizer.step()
        optimizer.zero_grad()

    step()  # The first one plans, and makes the optimizer's state.
    before = layer.weight.detach().clone()
    launches, waits = traffic(device.on, step)
    assert not torch.equal(before, layer.weight)
    assert launches.count("kernel") >= 7, "the count has missed the backward pass"
    assert len(launches) <= 15, launches
    assert len(waits) == 1, waits


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_rows_that_begin_and_end_anywhere_in_a_chunk_or_a_span(device, monkeypatch, mode):
    monkeypatch.setattr(sorting, "CHUNK", 8)
    monkeypatch.setattr(sorting, "TILE", 16)
    monkeypatch.setattr(scan, "TILE", 16)
    monkeypatch.setattr(scan, "MOST_SPANS", 3)
    counts = [11, 5, 8, 16, 1, 7, 0, 9, 23, 2, 14]  # Of the slots -1, 0, 1 and so on.
    slots = RNG.permutation(np.repeat(np.arange(-1, 10), counts))
    bounds = np.array([0, 0, 1, 30, 30, 30, 77, len(slots), len(slots)])
    table, factors = RNG.standard_normal((10, 3)), RNG.standard_normal(len(slots))
    weight, upstream = device.put(table, grad=True), RNG.standard_normal((8, 3))
    lt.embedding_bag(
        weight, device.put(slots), device.put(bounds[:-1]), mode=mode,
        per_sample_weights=device.put(factors),
    ).backward(device.put(upstream))  # fmt: skip
    assert weight.grad.is_coalesced()
    assert weight.grad.indices().tolist() == [[0, 1, 2, 3, 4, 6, 7, 8, 9]]
    expected = reference.gradients(table, slots, bounds, mode, factors, upstream)[0]
    np.testing.assert_allclose(device.get(weight.grad), expected, rtol=1e-12, atol=1e-12)


def test_a_batch_of_the_real_size_repeats(device):
    bags = 30_000 if device.is_real else 6
    ids, hasher = RNG.zipf(1.1, (bags, 26)), lt.Hasher(1000)
    ids[: bags // 6 + 4] = 0  # Enough to fill a chunk.
    upstream, gradients = RNG.standard_normal((bags, 4)).astype(np.float32), []
    for _ in range(2):
        weight = device.put(np.zeros((1000, 4), np.float32), grad=True)
        lt.embedding_bag(weight, device.put(ids), hasher=hasher).backward(device.put(upstream))
        gradients.append(device.get(weight.grad))
    expected = np.zeros((1000, 4))
    np.add.at(expected, hasher(ids), upstream[:, None] / 26)
    np.testing.assert_allclose(gradients[0], expected, atol=1e-3)
    np.testing.assert_array_equal(*gradients)


def test_nothing_but_padding_touches_no_row(device):
    layer = lt.nn.HashedEmbeddingBag(lt.Hasher(8), 2, padding_id=0, device=device.on.device)
    layer(device.put([[0, 0]])).sum().backward()
    assert layer.weight.grad._nnz() == 0


def renamed(gradient):
    gradient._indices()[0, -1] = 9
    return gradient


def rebuilt(gradient):
    return torch.sparse_coo_tensor(renamed(gradient)._indices(), gradient._values(), gradient.shape)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("change", [renamed, rebuilt])
@pytest.mark.parametrize("is_hook", [False, True])
def test_a_gradient_that_was_changed_is_checked_again(device, change, is_hook):
    weight = device.put(np.zeros((4, 2), np.float32), grad=True)
    if is_hook:
        weight.register_hook(change)
    lt.embedding_bag(weight, device.put([[1, 2]])).sum().backward()
    if not is_hook:
        weight.grad = change(weight.grad)
    with pytest.raises(ValueError, match="names the row 9"):
        lt.optim.SGD([weight]).step()


@pytest.mark.parametrize("together", [False, True])
def test_the_gradients_of_two_lookups_add_up_before_a_step(device, together):
    weight = device.put(np.zeros((4, 1), np.float32), grad=True)
    losses = [lt.embedding_bag(weight, device.put([ids])).sum() for ids in ([1, 2], [2, 3])]
    for loss in [sum(losses)] if together else losses:
        loss.backward()
    optimizer = lt.optim.Adagrad([weight], lr=1)
    optimizer.step()
    assert device.get(optimizer.state[weight]["sum"]).ravel().tolist() == [0, 0.25, 1, 0.25]


def test_float64_rates_are_not_rounded(device):
    weight = device.put(np.zeros((1, 1)), grad=True)
    weight.grad = torch.ones_like(weight)
    lt.optim.SGD([weight], lr=0.1).step()
    assert device.get(weight) == -0.1


@pytest.mark.parametrize(
    "values", [[5], [2**63 - 1, -(2**63)], [*range(70), 69], range(-3, 99), [*range(32), 0, 40]]
)
def test_range_and_order_across_spans(device, monkeypatch, values):
    monkeypatch.setattr(scan, "TILE", 16)
    monkeypatch.setattr(scan, "MOST_SPANS", 3)
    steps = np.sign(np.diff(np.array(values, object)))
    assert device.on.range_and_order(device.put(values)) == (
        min(values),
        max(values),
        min([1, *steps]),
    )
