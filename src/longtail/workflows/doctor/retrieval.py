"""The checks of `top_k`: ties, exclusions, pads, extreme rows and a value that is no number."""

import numpy as np
from numpy.testing import assert_array_equal, assert_raises_regex

import longtail as lt
from longtail.retrieval import reference
from longtail.workflows.doctor import tf32
from longtail.workflows.doctor.inputs import Device, assert_close, normal, to_numpy

_QUERIES, _ITEMS, _WIDTH, _K = 9, 301, 20, 5


def _check_ties(device: Device) -> None:
    """Whole numbers have exact sums, and those of 13 bits would not survive TF32."""
    queries, items = normal(_QUERIES, _WIDTH).round(), normal(_ITEMS, _WIDTH).round()
    queries[2:] *= 4099
    queries[1] = 0
    lists = [range(_ITEMS - 2), *(range(row, _ITEMS, row) for row in range(2, _QUERIES + 1))]
    rows = np.repeat(np.arange(_QUERIES), list(map(len, lists)))
    edges = device.put(np.concatenate(lists)[::-1].copy()), device.put(rows[::-1].copy())
    exclude = lt.Graph.from_edges(*edges, num_nodes=(_ITEMS, _QUERIES))
    found = lt.top_k(device.put(queries), device.put(items), _K, exclude=exclude)
    for part, expected in zip(
        found, reference.top_k(queries, items, _K, "dot", lists), strict=True
    ):
        assert_array_equal(to_numpy(part), expected)


def check_values(device: Device) -> None:
    _check_ties(device)
    queries, items = normal(_QUERIES, _WIDTH), normal(_ITEMS, _WIDTH)
    items[::3] *= 1e30
    items[1::3] *= 1e-30
    items[2] = 0
    indices, scores = lt.top_k(device.put(queries), device.put(items), _K, metric="cosine")
    expected = reference.top_k(queries, items, _K, "cosine")
    assert_array_equal(to_numpy(indices), expected[0])
    assert_close(scores, expected[1])
    items[7, 3] = np.nan
    with assert_raises_regex(ValueError, r"items\[7, 3\] is nan"):
        lt.top_k(device.put(queries), device.put(items), _K)


def check_with_tf32(device: Device) -> None:
    with tf32.allowed():
        _check_ties(device)


def check_gradients(device: Device) -> None:
    values, upstream = (normal(_QUERIES, _WIDTH), normal(11, _WIDTH)), normal(_QUERIES, _K)
    queries, items = (device.put(value, grad=True) for value in values)
    indices, scores = lt.top_k(queries, items, _K)
    scores.backward(device.put(upstream, grad=True))
    weights = np.zeros((_QUERIES, len(items)))
    np.put_along_axis(weights, to_numpy(indices), upstream, 1)
    assert_close(queries.grad, weights @ values[1])
    assert_close(items.grad, weights.T @ values[0])
