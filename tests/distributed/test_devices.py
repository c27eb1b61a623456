"""ShardedEmbeddingBag's device path, with each rank's kernels in Triton's interpreter."""

import contextlib
import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from distributed.ranks import launch
from longtail.distributed import ShardedEmbeddingBag
from longtail.distributed.routing import even_bounds, route
from longtail.nn import HashedEmbeddingBag
from longtail.runtime.dispatch import host
from simulation import Interpreted, NoHostCopies
from support import unavailable

HASHER, DIM = lt.Hasher(23), 3
IDS = torch.from_numpy(np.random.default_rng(0).zipf(1.3, (6, 3)) % 1000)


def ragged(ids):
    return ids.reshape(-1), torch.arange(len(ids) + 1) ** 2 * 3 // max(len(ids), 1)


# The layer's options, and its arguments for some rows of the ids.
CALLS = {
    "max": ({"mode": "max", "include_last_offset": True}, ragged),
    "weights": ({"mode": "sum"}, lambda ids: (ids, None, (ids % 5 / 3).requires_grad_())),
    "fields and padding": ({"fields": 3, "padding_id": 1}, lambda ids: (ids.to(torch.uint16),)),
    "padding beyond int32": ({"padding_id": 2**32 + 1, "sparse": False}, lambda ids: (ids.int(),)),
    "only padding": ({"padding_id": 2**64 - 1}, lambda ids: ((ids * 0 - 1).view(torch.uint64),)),
    "ready slots": ({"fields": 2}, lambda ids: (ids % 24 - 1,)),
}


@pytest.fixture
def interpreter():
    if find_spec("triton") is None:
        unavailable("Triton is not installed")
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("the ranks talk over gloo, so they need the interpreter")


@contextlib.contextmanager
def on_a_device():
    with Interpreted.like().installed() as on, NoHostCopies():
        yield on


def step(layer, name, batches):
    """Each batch's output and its weights' gradient, then the table's gradient."""
    results = []
    for ids in batches:
        arguments = CALLS[name][1](ids)
        out = layer(*arguments, hashed=name == "ready slots")
        out.square().sum().backward()
        results.append([out.detach(), *(shares.grad for shares in arguments[2:])])
    return results, layer.weight.grad.to_dense()


def call_every_way(rank, size):
    batches = [IDS[:0], IDS[:2], IDS[2:]]  # Rank 0 has no bags.
    for name, (options, _) in CALLS.items():
        torch.manual_seed(0)
        whole = HashedEmbeddingBag(HASHER, DIM, **options | {"sparse": False})
        expected, gradient = step(whole, name, batches)
        torch.manual_seed(0)
        layer = ShardedEmbeddingBag(HASHER, DIM, **options)
        with on_a_device() as on:
            (found,), shard = step(layer, name, [batches[rank]])
        torch.testing.assert_close(found, expected[rank])
        torch.testing.assert_close(shard * size, gradient[layer.local_slots])
        hashed = any(kernel == "hash_integers" for kernel, *_ in on.launches)
        assert hashed == (rank > 0 and name != "ready slots")


def test_outputs_and_gradients_equal_one_process_on_the_cpu(interpreter):
    launch(3, call_every_way)


def make_mistakes(rank, size):
    layer, by_field = (ShardedEmbeddingBag(HASHER, DIM, fields=f) for f in (None, 3))
    spark = ShardedEmbeddingBag(lt.Hasher(23, recipe="spark"), DIM)
    expected = layer(IDS)
    with on_a_device():
        for words, table, arguments, hashed in [
            ("ids is a ndarray on the host", layer, [IDS.numpy()], False),
            ("ids is on meta, but weight", layer, [IDS.to("meta")], False),
            ("offsets is a list on the host", layer, [IDS[0], [0]], False),
            ("per_sample_weights is a ndarray", layer, [IDS, None, np.ones((6, 3))], False),
            ("must be integers", layer, [IDS / 2], False),
            ("must not decrease", layer, [IDS[0], torch.tensor([0, 2, 1])], False),
            (r"of ids, \(6, 3\)", layer, [IDS, None, torch.ones(2)], False),
            ("below 23", layer, [IDS * 0 + 23], True),
            ("3 fields", by_field, [IDS[:, :2]], False),
            ("must be a matrix", by_field, [IDS[0], torch.tensor([0])], False),
        ]:
            with pytest.raises((TypeError, ValueError), match=words if rank else "rank 1 refused"):
                table(*arguments, hashed=hashed) if rank else table(IDS)
        with pytest.raises(ValueError, match="'spark' does not run on"):
            spark(IDS)
        torch.testing.assert_close(layer(IDS), expected)


def test_one_ranks_mistake_stops_all_before_the_exchange(interpreter):
    launch(2, make_mistakes)


@given(st.sampled_from([64, 2**31, 10**10, 2**40]), st.integers(1, 64), st.data())
def test_a_device_finds_the_hosts_route(num_rows, size, data):
    listed = data.draw(st.lists(st.integers(-1, num_rows - 1)))
    slots = np.array([listed, listed], np.int32 if num_rows <= 2**31 else np.int64)
    bounds = even_bounds(num_rows, size)
    expected = route(host(), slots, bounds)
    with on_a_device() as on:
        found = route(on, torch.from_numpy(slots), bounds)
    assert found.counts == expected.counts
    np.testing.assert_array_equal(found.distinct.numpy(), expected.distinct.numpy(), strict=True)
    np.testing.assert_array_equal(found.inverse.numpy(), expected.inverse.numpy(), strict=True)
