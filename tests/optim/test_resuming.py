"""Taking over from torch's optimizers, and clipping."""

import copy

import pytest
import torch

import longtail as lt


def steps(weight, optimizer, gradients):
    for gradient in gradients:
        weight.grad = torch.full_like(weight, gradient)
        if isinstance(optimizer, torch.optim.SparseAdam):
            weight.grad = weight.grad.to_sparse(1)
        optimizer.step()


def after_a_step(kind, options):
    weight = torch.nn.Parameter(torch.ones(2, 8))
    steps(weight, theirs := getattr(torch.optim, kind)([weight], lr=0.1, **options), [1.0])
    return weight, theirs


@pytest.mark.parametrize(
    ("kind", "options", "ours"),
    [
        ("SGD", {}, "SGD"),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}, "SGD"),
        ("Adagrad", {"lr_decay": 0.5, "initial_accumulator_value": 1}, "Adagrad"),
        ("AdamW", {"betas": (0.8, 0.5)}, "AdamW"),
        ("Adam", {}, "AdamW"),
        ("SparseAdam", {}, "AdamW"),
    ],
)
def test_ours_goes_on_as_torchs_does(kind, options, ours):
    weight, theirs = after_a_step(kind, options)
    resumed = getattr(lt.optim, ours)([twin := copy.deepcopy(weight)])
    resumed.load_state_dict(theirs.state_dict())  # Not a copy: ours must not share it.
    steps(twin, resumed, [0.3, -2, 0.5])
    steps(weight, theirs, [0.3, -2, 0.5])
    torch.testing.assert_close(twin, weight)


@pytest.mark.parametrize(
    ("kind", "options", "ours", "words"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True}, "SGD", "nesterov=True"),
        ("SGD", {"momentum": 0.9, "dampening": 0.5}, "SGD", "dampening=0.5"),
        ("Adagrad", {"maximize": True}, "Adagrad", "maximize=True"),
        ("AdamW", {"amsgrad": True}, "AdamW", "amsgrad=True"),
        ("Adam", {"weight_decay": 0.1}, "AdamW", "Adam with weight_decay"),
        ("Adagrad", {}, "RowwiseAdagrad", "'sum' has the shape"),
        ("RMSprop", {}, "SGD", "not that of"),
        ("SGD", {}, "Adagrad", "not that of"),
        *((kind, {}, "AdamW", "not that of") for kind in ("RAdam", "NAdam", "Adamax", "Adadelta")),
    ],
)
def test_what_ours_lacks_is_refused_and_changes_nothing(kind, options, ours, words):
    weight, theirs = after_a_step(kind, options)
    before = copy.deepcopy((resumed := getattr(lt.optim, ours)([weight])).state_dict())
    with pytest.raises(ValueError, match=words):
        resumed.load_state_dict(theirs.state_dict())
    assert resumed.state_dict() == before


def test_a_group_cannot_ask_for_such_an_option():
    with pytest.raises(ValueError, match="maximize=True"):
        lt.optim.SGD([{"params": [torch.ones(1, requires_grad=True)], "maximize": True}])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_clipping_adds_up_a_rows_parts_first(dtype):
    weight = torch.zeros(3, 4, dtype=dtype, requires_grad=True)
    values = torch.full((3, 4), 20_000, dtype=dtype)  # The norm does not fit float16.
    weight.grad = torch.sparse_coo_tensor([[2, 0, 2]], values, (3, 4), check_invariants=True)
    assert lt.optim.clip_grad_norm_(weight, 5**0.5).item() == pytest.approx(40_000 * 5**0.5)
    assert weight.grad.to_dense()[:, 0].tolist() == pytest.approx([0.5, 0, 1], rel=2e-3)


def test_clipping_without_gradients_and_with_bad_ones():
    weight = torch.zeros(3, requires_grad=True)
    assert lt.optim.clip_grad_norm_([weight], 1) == 0
    weight.grad = torch.tensor([1, torch.inf, 0])
    with pytest.raises(RuntimeError, match="non-finite"):
        lt.optim.clip_grad_norm_([weight], 1, error_if_nonfinite=True)
    for options, name in [((-1, 2), "max_norm"), ((1, 0), "norm_type")]:
        with pytest.raises(ValueError, match=name):
            lt.optim.clip_grad_norm_([weight], *options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_step_discards_a_pending_gradient_that_was_clipped(dtype):
    layer = lt.nn.HashedEmbedding(lt.Hasher(1), 1, init_std=0, dtype=dtype)
    optimizer = lt.optim.SGD(layer.parameters(), 1, store_grad=False)
    for _ in range(3):
        for _ in range(2):
            layer([1]).sum().backward()
            lt.optim.clip_grad_norm_(layer.parameters(), 99)
        optimizer.step()
    assert layer.weight.item() == -6


def test_clipping_does_not_hide_a_pending_gradient_from_the_scalers_refusal():
    model = torch.nn.Sequential(lt.nn.HashedEmbedding(lt.Hasher(9), 2), torch.nn.Linear(2, 1))
    optimizer, scaler = lt.optim.SGD(model.parameters(), store_grad=False), torch.GradScaler("cpu")
    scaler.scale(model([1]).sum()).backward()
    scaler.unscale_(optimizer)
    lt.optim.clip_grad_norm_(model.parameters(), 1)
    with pytest.raises(ValueError, match="GradScaler"):
        scaler.step(optimizer)
