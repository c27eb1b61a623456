"""The operators restated in MindSpore, whose autodiff is the oracle; and helpers for its tests."""

import mindspore
import numpy as np
from mindspore import Tensor, ops


def random(*shape, seed=0, dtype=np.float32):
    return Tensor(np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype))


def assert_close(found, expected, tolerance=1e-4):
    if isinstance(expected, tuple | list):
        for part, expected_part in zip(found, expected, strict=True):
            assert_close(part, expected_part, tolerance)
        return
    assert isinstance(found, Tensor)
    found, expected = (np.asarray(values).astype(np.float64) for values in (found, expected))
    assert np.abs(expected).max() > 0, "zeros prove nothing"
    atol = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, 0, atol)
    assert found.shape == expected.shape


def with_gradients(function, inputs, parameters=()):
    """The result, and the gradients of the inputs and parameters for a random one of the result."""
    out = function(*inputs)
    differentiate = ops.GradOperation(get_all=True, get_by_list=True, sens_param=True)
    gradient = random(*out.shape, seed=9).astype(out.dtype)
    found = differentiate(function, mindspore.ParameterTuple(parameters))(*inputs, gradient)
    return [out, *found[0], *found[1]]


def aggregate(src, dst, count, x, reduce, weights=None, roots=None):
    """Through a dense [destinations, edges] mask, so that only the plainest operators are used."""
    is_member = np.arange(count)[:, None] == dst
    degrees = Tensor(np.float32(is_member.sum(axis=1, keepdims=True)))
    messages = ops.gather(x, Tensor(src), 0) * (1 if weights is None else weights[:, None])
    if reduce in ("max", "min"):
        sign, outside = 1 if reduce == "max" else -1, Tensor(np.float32(~is_member) * 1e9)
        return sign * ops.amax(sign * messages - outside[..., None], 1) * degrees.clamp(0, 1)
    sums = ops.matmul(Tensor(np.float32(is_member)), messages)
    if reduce == "gcn":
        return (sums + (x if roots is None else roots)) / (degrees + 1)
    return sums / degrees.clamp(1) if reduce == "mean" else sums


def attention(src, dst, x, sources, destinations, slope, factors):
    """`factors` is dropout's, for each edge and head."""
    is_member = Tensor(np.float32(np.arange(len(destinations))[:, None] == dst))
    src, dst = Tensor(src), Tensor(dst)
    scores = ops.gather(sources, src, 0) + ops.gather(destinations, dst, 0)
    weights = ops.maximum(scores, slope * scores).exp()
    weights = weights / ops.gather(ops.matmul(is_member, weights), dst, 0) * Tensor(factors)
    messages = weights[:, :, None] * ops.gather(x, src, 0)
    return ops.matmul(is_member, messages.reshape(len(src), -1)).reshape(-1, *x.shape[1:])


def finish(out, normalize, activation):
    out = out / (out * out).sum(1, keepdims=True).sqrt() if normalize else out
    return ops.relu(out) if activation else out
