from importlib.util import find_spec

import numpy as np
import pytest
import torch

import longtail as lt
from longtail.backends.triton import schedule as structure
from longtail.embedding import reference, rules
from longtail.runtime.backend import Rates
from longtail.workflows.doctor import rounding
from longtail.workflows.doctor.inputs import Device

RNG = np.random.default_rng(0)
BOUNDS = np.array([0, 0, 5, 6, 6, 17, 20, 20])


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def assert_close(device, found, expected, tolerance=2e-5):
    np.testing.assert_allclose(device.get(found), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("mode", "recipe", "num_slots", "dim", "weighted"),
    [
        ("sum", "fmix64", 13, 37, True),
        ("mean", "murmur3", 2, 1, False),
        ("max", "xxh64", 16, 5, True),
        ("mean", None, 7, 1030, True),
        ("max", None, 7, 3, False),
    ],
)
def test_lookup_and_its_gradients(device, monkeypatch, mode, recipe, num_slots, dim, weighted):
    monkeypatch.setattr(structure, "PIECE", 4)  # Hot rows are hubs.
    if find_spec("triton"):  # An NPU may have Ascend C alone.
        monkeypatch.setattr("longtail.backends.triton.sorting.CHUNK", 4)
    hasher = recipe and lt.Hasher(num_slots, recipe=recipe, seed=3)
    ids = RNG.integers(-(2**63), 2**63, 20) if recipe else RNG.integers(-1, num_slots, 20)
    if not recipe:
        ids[5] = -1  # A bag of nothing but a missing id.
    table, factors = normal(num_slots, dim), normal(20) if weighted else np.ones(20)
    weight, given = device.put(table, grad=True), device.put(ids)
    shares = device.put(factors, grad=True) if weighted else None
    out = lt.embedding_bag(
        weight, given, device.put(BOUNDS[:-1]), hasher=hasher, mode=mode, per_sample_weights=shares
    )
    given.fill_(10**9)  # The backward pass must not read them again.
    upstream = normal(7, dim)
    out.backward(device.put(upstream))
    problem = table, hasher(ids) if recipe else ids, BOUNDS, mode, factors
    of_table, of_factors = reference.gradients(*problem, upstream)
    assert_close(device, out, reference.embedding_bag(*problem))
    assert weight.grad.is_sparse
    assert_close(device, weight.grad, of_table)
    if weighted:
        assert_close(device, shares.grad, of_factors, 1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_tables_sum_in_float32(device, dtype):
    weight = device.put([[2048.0], [1.0]], dtype)
    out = lt.embedding_bag(weight, device.put(np.int16([[0] + [1] * 16])), mode="sum")
    assert (out.dtype, device.get(out).tolist()) == (dtype, [[2064]])


def test_layers_with_fields_and_padding(device):
    hasher, ids = lt.Hasher(50), np.int32([[1, 1, -7], [-7, -7, -7], [4, 5, 6]])
    options = {"fields": 3, "padding_id": -7, "device": device.on.device}
    slots = np.stack([hasher.for_field(i)(ids[:, i].copy()) for i in range(3)], 1)
    rows = lt.nn.HashedEmbedding(hasher, 4, sparse=False, **options)
    expected = device.get(rows.weight)[slots] * (ids != -7)[..., None]
    out = rows(device.put(ids))
    assert_close(device, out, expected)
    out.sum().backward()
    assert_close(device, rows.weight.grad[:, 0], np.bincount(slots[ids != -7], minlength=50))
    bags = lt.nn.HashedEmbeddingBag(hasher, 4, **options)
    bags.load_state_dict(rows.state_dict())
    assert_close(device, bags(device.put(ids)), expected.sum(1) / [[2], [1], [3]])


def test_a_refused_slot_table_admits_nobody(device):
    layer = lt.nn.HashedEmbedding(lt.SlotTable(4), 2, device=device.on.device)
    with pytest.raises(ValueError, match="SlotTable does not run"):
        layer([1, 2])
    assert len(layer.hasher) == 0


def test_an_optimizer_that_stores_no_gradient_still_trains(device):
    weight = device.put(np.zeros((3, 2), np.float32), grad=True)
    optimizer = lt.optim.SGD([weight], lr=1, store_grad=False)
    lt.embedding_bag(weight, device.put([[2, 2]]), mode="sum").sum().backward()
    optimizer.step()
    assert device.get(weight).tolist() == [[0, 0], [0, 0], [-2, -2]]


def test_empty(device):
    weight, none = device.put(normal(4, 2), grad=True), device.put(np.zeros(0, int))
    assert lt.embedding_bag(weight, none, none).shape == (0, 2)
    out = lt.embedding_bag(weight, none, device.put([0, 0]), include_last_offset=True, mode="max")
    out.sum().backward()
    assert device.get(out).tolist() == [[0, 0]]
    assert not device.get(weight.grad).any()
    lt.optim.SGD([weight]).step()


@pytest.mark.parametrize("layout", ["dense", "repeated rows"])
@pytest.mark.parametrize(
    ("kind", "options", "dim"),
    [
        ("SGD", {}, 3),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}, 17),
        ("Adagrad", {"weight_decay": 0.1}, 1),
        ("RowwiseAdagrad", {"weight_decay": 0.1}, 1100),
        ("AdamW", {}, 33),
    ],
)
def test_optimizers_follow_the_reference(device, kind, options, dim, layout):
    table = normal(6, dim).astype(np.float64)
    weight = device.put(table, torch.float32, grad=True)
    optimizer = getattr(lt.optim, kind)([weight], lr=0.1, **options)
    state = None
    for count in (1, 2):
        listed = np.arange(6) if layout == "dense" else np.array([4, count, 4, 0])
        values, summed = normal(len(listed), dim), np.zeros((6, dim))
        np.add.at(summed, listed, values)
        weight.grad = device.put(values) if layout == "dense" else sparse(device, listed, values)
        optimizer.step()
        step, rows = optimizer._plan(optimizer.param_groups[0], count), np.unique(listed)
        shape = 6 if step.rule == rules.ROWWISE_ADAGRAD else (6, dim)
        state = state or [np.zeros(shape) for _ in step.state]
        before = table[rows], summed[rows], *(part[rows] for part in state)
        for whole, part in zip([table, *state], reference.update(*step[:2], *before), strict=True):
            whole[rows] = part
        assert_close(device, weight, table)
        for name, part in zip(step.state, state, strict=True):
            assert_close(device, optimizer.state[weight][name], part)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("key", "dim"), [(0, 37), (2**32 - 90, 1100)])
def test_stochastic_rounding_has_the_references_bits(device, dtype, key, dim):
    """With a rate of 1 the sum is one float32 subtraction, which every device rounds alike."""
    on, rows, sizes = device.on, np.array([4, 0, 5]), 10.0 ** RNG.integers(-8, 3, (6, dim))
    weight, gradient = (device.put(normal(6, dim) * sizes, dtype) for _ in range(2))
    weight[4, :6] = device.put([np.nan, np.inf, -np.inf, 65504, 0.0, -0.0], dtype)
    gradient[4, :6] = device.put([0, 1, 1, -20, 0, 0], dtype)
    gradient, expected = gradient[device.put(rows)], on.download(weight)
    exact = device.get(weight)[rows].astype(np.float32) - device.get(gradient)
    with np.errstate(over="ignore", invalid="ignore"):
        expected[rows] = reference.round_stochastically(exact, rows, key, expected.dtype)
    on.update_rows(rules.SGD, Rates(1.0, rounding_key=key), weight, device.put(rows), gradient, [])
    assert weight[4, 0].isnan()
    found, expected = (values.view(np.uint16) for values in (on.download(weight), expected))
    found[4, 0] = expected[4, 0]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_steps_too_small_for_16_bits_add_up(device, dtype):
    weight = device.put(np.ones((6, 1100)), dtype, grad=True)
    optimizer = lt.optim.SGD([weight], lr=1e-4)
    for _ in range(4):
        weight.grad = sparse(device, [1], np.ones((1, 1100), np.float32)).to(dtype)
        optimizer.step()
    untouched, moved = 1 - device.get(weight).astype(np.float64).mean(1)[:2]
    assert (untouched, moved) == (0, pytest.approx(4e-4, rel=0.3))


def sparse(device, rows, values):
    shape = (6, values.shape[1])
    return torch.sparse_coo_tensor(
        device.put(rows)[None], device.put(values), shape, check_invariants=False
    )


def test_refusals(device):
    weight, put = device.put(normal(6, 2), grad=True), device.put
    ids, bag = put([0, 1, 2]), lt.embedding_bag
    weight.grad = sparse(device, [6], normal(1, 2))
    for call, error, words in [
        (lambda: bag(weight, put([[0, 6]])), ValueError, r"ids\[0, 1\] is 6"),
        (lambda: bag(weight, put([[-2]])), ValueError, "is -2"),
        (lambda: bag(weight, put(np.uint64([[2**64 - 1]]))), ValueError, "is 1844"),
        (lambda: bag(weight, ids, put([1])), ValueError, r"offsets\[0\] is 1"),
        (lambda: bag(weight, ids, put([0, 2, 1])), ValueError, "must not decrease"),
        (lambda: bag(weight, ids, put([0, 4])), ValueError, "cannot exceed"),
        (lambda: bag(weight, ids, put([0, 2]), include_last_offset=True), ValueError, "must be"),
        (lambda: bag(weight, ids, ids[:0]), ValueError, "offsets is empty"),
        (lambda: bag(weight, ids, ids.float()), TypeError, "must hold integers"),
        (lambda: bag(weight, ids), ValueError, "offsets is None"),
        (lambda: bag(weight, ids[None], per_sample_weights=ids), ValueError, r"of ids, \(1, 3\)"),
        (lambda: bag(weight, [["a"]], hasher=lt.Hasher(6)), ValueError, "a list on the host"),
        (lambda: bag(weight, ids[None], hasher=lt.Hasher(7)), ValueError, "has 7 slots"),
        (lambda: bag(weight, ids[None], hasher=lt.SlotTable(6)), ValueError, "SlotTable does not"),
        (lambda: lt.optim.SGD([weight]).step(), ValueError, "names the row 6"),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.parametrize("since", ["backward", "scaling"])
def test_a_step_in_inference_mode(device, since):
    weight = device.put(np.zeros((3, 1), np.float32), grad=True)
    loss, optimizer = (
        lt.embedding_bag(weight, device.put([[2]])).sum(),
        lt.optim.SGD([weight], lr=1),
    )
    with torch.inference_mode(since == "backward"):
        loss.backward()
    with torch.inference_mode():
        if since == "scaling":
            weight.grad = weight.grad * 1
        optimizer.step()
    assert device.get(weight).tolist() == [[0], [0], [-1]]


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_a_compiled_step_leaves_the_update_alone(device):
    weight = device.put(np.zeros((2, 1), np.float32), grad=True)
    lt.embedding_bag(weight, device.put([[1]])).sum().backward()
    torch.compile(lt.optim.SGD([weight], lr=0.5).step, backend="eager")()
    assert device.get(weight).tolist() == [[0], [-0.5]]


def test_the_doctors_check_of_rounding_sees_rounding_to_the_nearest(device, monkeypatch):
    rounding.check_bits(Device(device.name))
    monkeypatch.setattr(rounding, "Rates", lambda lr, rounding_key: Rates(lr))
    with pytest.raises(AssertionError):
        rounding.check_bits(Device(device.name))
