"""`top_k` on MindSpore's tensors, against the reference and MindSpore's own gradients."""

import mindspore
import numpy as np
import pytest
from mindspore import Tensor, ops

import longtail as lt
from longtail.retrieval import reference
from plain_mindspore import assert_close, random, with_gradients

SEEN = [[4, 0, 1, 2, 3], [6], [], [5]]
EXCLUDE = lt.Graph.from_csr([0, 5, 6, 6, 7], np.concatenate(SEEN).astype(int), num_sources=7)


@pytest.fixture(params=["called", "compiled"])
def wrap(request):
    return mindspore.jit if request.param == "compiled" else lambda function: function


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_exclusions_and_pads(wrap, dtype):
    def ours(queries, items):
        return lt.top_k(queries, items, 3, exclude=EXCLUDE)

    inputs = random(4, 19, dtype=dtype), random(7, 19, dtype=dtype)
    indices, scores = (part.asnumpy() for part in wrap(ours)(*inputs))
    expected = reference.top_k(*(part.asnumpy() for part in inputs), 3, "dot", SEEN)
    assert (indices.dtype, scores.dtype) == (np.int64, np.promote_types(dtype, np.float32))
    np.testing.assert_array_equal(indices, expected[0])
    np.testing.assert_allclose(scores, expected[1], atol=1e-5)


@pytest.mark.parametrize("metric", ["dot", "cosine"])
def test_gradients(wrap, metric):
    def ours(queries, items):
        indices, scores = lt.top_k(queries, items, 3, metric=metric)
        return scores * indices.astype(scores.dtype)

    def theirs(queries, items):
        if metric == "cosine":
            queries, items = (x / (x * x).sum(1, keepdims=True).sqrt() for x in (queries, items))
        scores, indices = ops.topk(ops.matmul(queries, items.T), 3)
        return scores * indices.astype(scores.dtype)

    inputs = random(5, 19), random(23, 19)
    assert_close(with_gradients(wrap(ours), inputs), with_gradients(theirs, inputs))


def test_the_items_may_be_an_array(wrap):
    queries, items = random(5, 19), random(23, 19).asnumpy()

    def total(queries):
        return lt.top_k(queries, items, 3)[1].sum()

    indices = reference.top_k(queries.asnumpy(), items, 3)[0]
    assert_close(mindspore.grad(wrap(total))(queries), items[indices].sum(1))


def test_a_value_that_is_not_finite_is_refused():
    with pytest.raises(ValueError, match=r"queries\[0, 1\] is nan"):
        lt.top_k(Tensor(np.float32([[1, np.nan]])), random(3, 2), 1)
