"""A simt function's gradients, against MindSpore's own operators."""

import mindspore
import numpy as np
import pytest
from mindspore import Tensor, ops

import longtail as lt
from plain_mindspore import assert_close, with_gradients

X = Tensor(np.linspace(-2, 2, 12, dtype=np.float32).reshape(4, 3))


@lt.simt.function
def bent(x: np.float32, scale: np.float32):
    if x < 0:
        return scale * x
    return x * x * scale * scale


@lt.simt.function
def next_up(x: np.float32):
    return (x.view(np.uint32) + 1).view(np.float32)


@lt.simt.function
def is_positive(x: np.float32):
    return x > 0


def plain(x, scale):
    return ops.where(x < 0, scale * x, x * x * scale * scale)


@pytest.mark.parametrize("scale", [X + 1, X[0], X[:, :1], X[0, 0]])
def test_gradients_are_summed_where_an_argument_was_broadcast(scale):
    assert_close(*(with_gradients(f, (X, scale)) for f in (lambda x, s: bent(x, s), plain)))


def test_constants_narrow_types_and_a_bool_result():
    for scale in (2, np.float32([2, 2, 2]), Tensor(np.int16([2]))):
        found = mindspore.grad(lambda x, scale=scale: bent(x, scale))(X.half())
        assert found.dtype == mindspore.float16
        assert_close(found.float(), ops.where(X < 0, 2, 8 * X.half().float()))
    assert_close(mindspore.grad(lambda x: x * is_positive(x))(X), (X > 0).float())


def test_what_has_no_derivative_is_refused():
    assert (next_up(X) != X).all()
    with pytest.raises(TypeError, match="next_up has no derivative by x"):
        mindspore.grad(lambda x: next_up(x))(X)
    with pytest.raises(ValueError, match="no gradient of a gradient"):
        mindspore.grad(mindspore.grad(lambda x: bent(x, 2)))(X)
    with pytest.raises(ValueError, match="differentiating x"):
        mindspore.grad(lambda x: Tensor(bent(x, 2, out=np.empty((4, 3), np.float32))))(X)
