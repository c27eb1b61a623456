import copy
import io

import numpy as np
import pytest
import torch

import longtail as lt
from longtail.backends.cpu.update import update_rows
from longtail.embedding import reference, rules
from longtail.runtime.backend import Rates

ROWS, DIM = 40, 37
OPTIONS = {
    "SGD": {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1},
    "Adagrad": {"lr": 0.1, "lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5},
    "AdamW": {"lr": 0.1, "betas": (0.8, 0.9), "weight_decay": 0.3},
    "RowwiseAdagrad": {"lr": 0.1},
}


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def sparse(rows, seed=0, dtype=torch.float32):
    values = normal(len(rows), DIM, seed=seed).to(dtype)
    return torch.sparse_coo_tensor([rows], values, (ROWS, DIM), check_invariants=False)


@pytest.mark.parametrize(
    ("rule", "shapes"),
    [
        (rules.SGD, []),
        (rules.MOMENTUM, [2]),
        (rules.ADAGRAD, [2]),
        (rules.ROWWISE_ADAGRAD, [1]),
        (rules.ADAMW, [2, 2]),
    ],
)
@pytest.mark.parametrize("share", [0.7, 1])  # With all rows, the kernel is the one for any width.
def test_kernels_match_the_reference_and_leave_other_rows(rule, shapes, share):
    rng, dim = np.random.default_rng(0), DIM
    arrays = [rng.random((9000, dim)[:ndim], np.float32) for ndim in (2, *shapes)]
    rows = np.flatnonzero(rng.random(9000) < share)
    gradient = rng.standard_normal((rows.size, dim), np.float32)
    rates = Rates(0.1, 0.01, 1e-3, 0.9, 0.99, 1.5)
    wanted = [values.astype(np.float64) for values in arrays]
    touched = reference.update(
        rule, rates, wanted[0][rows], gradient, *(w[rows] for w in wanted[1:])
    )
    update_rows(rule, rates, arrays[0], rows, gradient, arrays[1:])
    for values, whole, part in zip(arrays, wanted, touched, strict=True):
        whole[rows] = part
        np.testing.assert_allclose(values, whole, atol=1e-5)


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "AdamW"])
def test_dense_parameters_follow_torch_under_a_scheduler(name):
    def train(module):
        parameters = [normal(5, DIM), normal(DIM, 3).T, normal(4), normal(), normal(2, 3, 4)]
        optimizer = getattr(module, name)([p.requires_grad_() for p in parameters], **OPTIONS[name])
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)

        def closure():
            optimizer.zero_grad()
            sum(p.sin().sum() for p in parameters).backward()

        for _ in range(6):
            optimizer.step(closure)
            schedule.step()
        return parameters

    torch.testing.assert_close(train(lt.optim), train(torch.optim))


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lt.optim.SGD, torch.optim.SGD),
        (lt.optim.Adagrad, torch.optim.Adagrad),
        (
            lambda p, lr: lt.optim.AdamW(p, lr, eps=1e-12, weight_decay=0),
            lambda p, lr: torch.optim.SparseAdam(p, lr, eps=1e-12),
        ),
    ],
)
def test_training_with_accumulation_follows_torchs_layer_and_optimizer(ours, theirs):
    def train(hashed, optimizer_type):
        torch.manual_seed(0)
        layer = lt.nn.HashedEmbeddingBag(lt.Hasher(300), DIM)
        plain = torch.nn.EmbeddingBag(300, DIM, sparse=True, _weight=layer.weight.detach())
        optimizer = optimizer_type([(layer if hashed else plain).weight], 0.1)
        for step in np.random.default_rng(0).zipf(1.3, (4, 3, 8, 5)):
            optimizer.zero_grad(set_to_none=False)
            for ids in torch.tensor(step):
                (layer(ids) if hashed else plain(layer.hasher(ids))).square().sum().backward()
            optimizer.step()
        return layer.weight

    wanted = train(False, theirs)
    for hashed, optimizer_type in [(True, ours), (True, theirs), (False, ours)]:
        torch.testing.assert_close(train(hashed, optimizer_type), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, torch.float32) for name in OPTIONS), ("AdamW", torch.bfloat16)]
)
def test_a_restored_optimizer_goes_on_with_the_same_bits(name, dtype):
    def step(parameter, optimizer, seed):
        parameter.grad = sparse([1, 5 + seed, 30], seed, dtype)
        optimizer.step()

    first = normal(ROWS, DIM).to(dtype).requires_grad_()
    optimizer = getattr(lt.optim, name)([first], **OPTIONS[name])
    step(first, optimizer, 0)
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    second = copy.deepcopy(first)
    restored = getattr(lt.optim, name)([second])
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    step(first, optimizer, 1)
    step(second, restored, 1)
    assert torch.equal(first, second)
    changed = (first != normal(ROWS, DIM).to(dtype)).any(1)
    assert changed.nonzero().flatten().tolist() == [1, 5, 6, 30]


@pytest.mark.parametrize(
    ("name", "dim", "dtype"),
    [
        ("RowwiseAdagrad", DIM, torch.float32),
        ("AdamW", 2, torch.float64),
        ("SGD", 600, torch.float32),
    ],
)
def test_a_step_that_stores_no_gradient_is_the_same_step(name, dim, dtype, set_threads):
    ids = np.random.default_rng(0).zipf(1.3, (3, 900, 9)) - 1  # One id is a hub, one is padding.

    def train(store_grad):
        torch.manual_seed(0)
        layer = lt.nn.HashedEmbeddingBag(lt.Hasher(5003), dim, padding_id=1, dtype=dtype)
        optimizer = getattr(lt.optim, name)(layer.parameters(), 0.1, store_grad=store_grad)
        layer(ids[0]).sum().backward()  # zero_grad discards it.
        for accumulated in (ids[:1], ids, ids[1:2]):
            optimizer.zero_grad()
            for index, batch in enumerate(accumulated):
                factors = batch % 3 if index == 1 and dim == DIM else None
                layer(batch, per_sample_weights=factors).square().sum().backward()
            assert (layer.weight.grad is not None) == store_grad
            optimizer.step()
        return layer.weight

    set_threads(3)
    weight = train(False)
    torch.testing.assert_close(weight, train(True), atol=1e-4, rtol=1e-4)
    set_threads(1)
    assert torch.equal(weight, train(False))


def test_an_unstored_gradient_joins_a_stored_one_and_is_used_once():
    weight = torch.zeros(ROWS, DIM, requires_grad=True)
    optimizer = lt.optim.SGD([weight], 1, store_grad=False)
    (lt.embedding_bag(weight, [[0, 1]]).sum() + weight[1:3].sum()).backward()
    optimizer.step()
    weight.grad = None
    optimizer.step()
    assert weight[:4, 0].tolist() == [-0.5, -1.5, -1, 0]


def test_an_optimizer_that_cannot_see_the_gradient_says_so():
    weight = torch.zeros(ROWS, DIM, requires_grad=True)
    first = lt.optim.SGD([weight], store_grad=False)
    lt.embedding_bag(weight, [[0]]).sum().backward()
    with pytest.raises(ValueError, match="store_grad=False"):
        torch.optim.SGD([weight]).step()
    del first
    lt.embedding_bag(weight, [[0]]).sum().backward()
    assert weight.grad is not None


def test_autograd_notices_a_step():
    parameter = normal(3).requires_grad_()
    loss = parameter.square().sum()
    loss.backward(retain_graph=True)
    lt.optim.SGD([parameter]).step()
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


@pytest.mark.parametrize("rows", [[0, ROWS], [-1, 3], [2, 10**12, 2]])
def test_a_gradient_outside_its_parameter_is_refused(rows):
    parameter = normal(ROWS, DIM).requires_grad_()
    parameter.grad = sparse(rows)
    with pytest.raises(ValueError, match="names the row"):
        lt.optim.SGD([parameter]).step()
    assert torch.equal(parameter, normal(ROWS, DIM))


def test_another_optimizers_state_is_refused():
    parameter = normal(ROWS, DIM).requires_grad_()
    parameter.grad = sparse([3])
    rowwise, plain = lt.optim.RowwiseAdagrad([parameter]), lt.optim.Adagrad([parameter])
    rowwise.step()
    with pytest.raises(ValueError, match=rf"shape \({ROWS},\), not \({ROWS}, {DIM}\)"):
        plain.load_state_dict(rowwise.state_dict())
    assert not plain.state


@pytest.mark.parametrize(
    "options", [{"lr": -1}, {"eps": float("nan")}, {"betas": (0.9, 1)}, {"betas": 0.9}, {"lr": "1"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(options))} must be"):
        lt.optim.AdamW([normal(3).requires_grad_()], **options)
