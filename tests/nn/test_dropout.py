import pytest
import torch

from longtail.frontends.torch.dropout import dropout


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_values_are_dropped_independently_and_the_mean_is_kept(share):
    first, second = (dropout(torch.ones(1_000_003), share) for _ in range(2))
    torch.testing.assert_close(
        first.unique(), torch.tensor([0, 1 / (1 - share)]), rtol=1e-4, atol=0
    )
    assert (first == 0).float().mean() == pytest.approx(share, abs=0.003)
    others = [second, *(first.roll(step) for step in (1, 4, 256, 1024))]
    assert torch.stack([first, *others]).corrcoef()[0, 1:].abs().max() < 0.006


def test_the_gradient_has_the_same_mask_and_threads_change_nothing(set_threads):
    x, outputs = torch.ones(301, 999).t().requires_grad_(), []
    for threads in (1, 3):
        set_threads(threads)
        torch.manual_seed(0)
        outputs.append(dropout(x, 0.3))
    assert torch.equal(*outputs)
    assert torch.equal(torch.autograd.grad(outputs[0].sum(), x)[0], outputs[0])


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types_and_the_extremes(dtype):
    x = torch.ones(500, dtype=dtype)
    assert dropout(x, 0.5).dtype == dtype
    assert [dropout(x, share).unique().tolist() for share in (0, 0.5, 1)] == [[1], [0, 2], [0]]
    assert dropout(x[:0], 0.5).shape == (0,)
