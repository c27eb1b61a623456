"""16-bit tables are rounded stochastically: unbiased, seeded and repeatable."""

import copy

import numpy as np
import pytest
import torch

import longtail as lt
from longtail.backends.cpu.update import update_rows
from longtail.embedding import reference, rules
from longtail.runtime.arrays import BFLOAT16, FLOAT16, FLOAT32, convert
from longtail.runtime.backend import Rates

DIM = 21
HALVES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16])
def test_the_kernel_has_the_references_bits(dtype):
    rng = np.random.default_rng(0)
    weight, change = rng.integers(1 << 16, size=(2, 4000, DIM), dtype=np.uint16).view(dtype)
    rows, key = np.arange(1, 4000, 2), 2**32 - 7
    change = change[rows]
    change[::2] = convert(convert(weight[rows[::2]], FLOAT32) * np.float32(0.3), dtype)
    change[1::8] = convert(np.zeros(1, FLOAT32), dtype)
    with np.errstate(all="ignore"):
        exact = convert(weight[rows], FLOAT32) - convert(change, FLOAT32).astype(np.float64) / 64
        wanted = weight.copy()
        wanted[rows] = reference.round_stochastically(exact.astype(FLOAT32), rows, key, dtype)
    update_rows(rules.SGD, Rates(1 / 64, rounding_key=key), weight, rows, change, [])
    np.testing.assert_array_equal(convert(weight, FLOAT32), convert(wanted, FLOAT32))


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16])
@pytest.mark.parametrize("value", [1.0001, -0.9999, 3e-8, -6.1e-5, 777.7, 0.5, 0.0])
def test_the_reference_picks_a_neighbour_without_bias(dtype, value):
    values = np.full((4000, 50), value, FLOAT32)
    found = convert(reference.round_stochastically(values, np.arange(4000), 5, dtype), FLOAT32)
    low, high = found.min(), found.max()
    ends = convert(np.array([low, high]), dtype).view(np.int16)
    assert low <= values[0, 0] <= high
    assert abs(int(ends[1]) - int(ends[0])) == (value not in (0.5, 0.0))
    assert abs(found.mean(dtype=float) - values[0, 0]) <= (high - low) / 200


def stepped(layer, steps, optimizer=None, **options):
    optimizer = optimizer or lt.optim.SGD(layer.parameters(), lr=2.0**-16, **options)
    for _ in range(steps):
        layer(torch.arange(300).repeat(4).view(-1, 4), hashed=True).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return layer.weight.detach()


def ones(dtype, **options):
    layer = lt.nn.HashedEmbeddingBag(lt.Hasher(301), DIM, mode="sum", dtype=dtype, **options)
    torch.nn.init.ones_(layer.weight)
    return layer


@HALVES
def test_steps_too_small_for_the_type_add_up(dtype):
    weight = stepped(ones(dtype), 50)
    assert 1 - weight[:300].double().mean() == pytest.approx(200 * 2.0**-16, rel=0.06)
    assert (weight[300] == 1).all()
    assert torch.equal(stepped(ones(dtype), 50, store_grad=False), weight)
    assert torch.equal(stepped(ones(dtype, sparse=False), 50), weight)
    assert not torch.equal(stepped(ones(dtype), 50, seed=1), weight)


@HALVES
def test_gradients_accumulate(dtype):
    layer, slots = ones(dtype), torch.tensor([[3, 4, 3, 3]])
    for _ in range(2):
        (layer(slots, hashed=True) + layer(slots, hashed=True)).sum().backward()
    assert layer.weight.grad.to_dense()[2:5, 0].tolist() == [0, 12, 4]
    (layer(slots, hashed=True).sum() + layer.weight.sum()).backward()
    assert layer.weight.grad[2:5, 0].tolist() == [1, 16, 6]


def test_a_resumed_run_draws_the_same_noise():
    layer = ones(torch.bfloat16)
    optimizer = lt.optim.SGD(layer.parameters(), lr=2.0**-16, seed=9)
    stepped(layer, 5, optimizer)
    twin = copy.deepcopy(layer)
    resumed = lt.optim.SGD(twin.parameters())
    resumed.load_state_dict(optimizer.state_dict())
    assert torch.equal(stepped(twin, 5, resumed), stepped(layer, 5, optimizer))


def test_a_dense_parameter_is_rounded_to_the_nearest():
    parameter = torch.ones(300, DIM, dtype=torch.bfloat16, requires_grad=True)
    parameter.sum().backward()
    lt.optim.SGD([parameter], lr=2.0**-10).step()
    assert (parameter == 1).all()


@pytest.mark.parametrize("seed", [-1, 0.5, "1"])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises((TypeError, ValueError), match="seed"):
        lt.optim.SGD(ones(torch.float16).parameters(), seed=seed)
