"""Each operator on a small, awkward input, against its reference. A check fails by raising."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import longtail as lt
from longtail.embedding import reference as bags
from longtail.embedding import rules
from longtail.graph import reference as graphs
from longtail.graph.operators import REDUCTIONS
from longtail.hashing import reference as hashes
from longtail.runtime import dispatch
from longtail.runtime.backend import Rates
from longtail.workflows.doctor import attention, collection, retrieval, rounding, tf32
from longtail.workflows.doctor.inputs import (
    HUB_EDGES,
    Device,
    assert_close,
    normal,
    random_ids,
    to_numpy,
)

_NODES, _WIDTH, _OUTPUTS = 30, 20, 24
# What the authors' own implementations give for the integer 42, and for the text "longtail".
_KNOWN_HASHES = {
    "xxh64": (0xB556806FB6D14353, 0x57F525BAAFE8E545),
    "murmur3": (0x6F8F913E, 0x7BF0427C),
}


def _hasher(device: Device) -> None:
    ids = random_ids(1501)
    for num_slots in (1 << 20, 10**12 + 39):
        slots, fingerprints = lt.Hasher(num_slots, seed=1).with_fingerprints(device.put(ids))
        assert_array_equal(to_numpy(slots), hashes.slots(ids, num_slots, 1))
        assert_array_equal(to_numpy(fingerprints), hashes.fingerprints(ids, 1))
    crossed = lt.Hasher(1 << 20).cross(device.put(ids), device.put(~ids))
    assert_array_equal(to_numpy(crossed), hashes.cross([ids, ~ids], 1 << 20))
    _known_hash(device, "xxh64")


def _known_hash(device: Device, recipe: str = "murmur3") -> None:
    slot = lt.Hasher(2**31, recipe=recipe)(device.put(np.array([42])))
    assert_equal(to_numpy(slot), _KNOWN_HASHES[recipe][0] % 2**31)


def _text(device: Device) -> None:
    for recipe, (_, known) in _KNOWN_HASHES.items():
        assert_equal(lt.Hasher(2**31, recipe=recipe)(["longtail"]), known % 2**31)
    ids = lt.as_ids(["-42", "longtail"]).view(np.uint64).tolist()
    assert_equal(ids, [2**64 - 42, _KNOWN_HASHES["xxh64"][1]])


def _unique(device: Device) -> None:
    ids = random_ids(1501) % 97
    assert_equal(tuple(lt.unique(ids)), hashes.unique(ids))


def _slot_table(device: Device) -> None:
    ids, table = random_ids(1501) % 97, lt.SlotTable(128)
    rows = table.insert(ids)[0]
    assert_array_equal(hashes.unique(rows)[1], hashes.unique(ids)[1])
    assert_array_equal(table.lookup(np.array([ids[0], -5])), [rows[0], -1])


def _lookup(device: Device, mode: str, grad: bool) -> tuple[Any, Any, tuple[Any, ...]]:
    """The table, the output, and the reference's arguments."""
    table, ids, bounds = normal(16, _WIDTH), random_ids(14), np.array([0, 0, 1, 9, 14])
    weight = device.put(table, grad=grad)
    out = lt.embedding_bag(
        weight, device.put(ids), device.put(bounds[:-1]), hasher=lt.Hasher(16), mode=mode
    )
    return weight, out, (table, hashes.slots(ids, 16), bounds, mode, np.ones(14))


def _embedding_bag(device: Device) -> None:
    for mode in ("sum", "mean", "max"):
        _, out, problem = _lookup(device, mode, False)
        assert_close(out, bags.embedding_bag(*problem))


def _row_updates(device: Device) -> None:
    weight, out, problem = _lookup(device, "mean", True)
    upstream = normal(*out.shape)
    out.backward(device.put(upstream, grad=True))
    gradient = bags.gradients(*problem, upstream)[0]  # type: ignore[call-arg]
    assert_close(weight.grad, gradient)
    lt.optim.RowwiseAdagrad([weight], lr=0.1).step()
    rates = Rates(0.1, eps=1e-10)
    assert_close(
        weight, bags.update(rules.ROWWISE_ADAGRAD, rates, problem[0], gradient, np.zeros(16))[0]
    )


def _graph(device: Device, hub_edges: int = 0) -> tuple[Any, Callable[..., np.ndarray]]:
    """A graph with duplicate edges and an isolated node, and the reference's `aggregate` on it."""
    src, dst = np.random.default_rng(0).integers(0, _NODES - 1, (2, 150 + hub_edges))
    dst[:hub_edges] = 1
    graph = lt.Graph.from_edges(device.put(src), device.put(dst), num_nodes=_NODES)
    return graph, lambda x, reduce: graphs.aggregate(src, dst, _NODES, x, reduce)


def _aggregate(device: Device) -> None:
    x = normal(_NODES, _WIDTH)
    for reduce in REDUCTIONS:
        graph, aggregate = _graph(device, HUB_EDGES * (reduce == "mean"))
        assert_close(lt.aggregate(graph, device.put(x), reduce=reduce), aggregate(x, reduce))


def _layer(
    device: Device, put: Callable[[np.ndarray], Any], values: list[np.ndarray]
) -> tuple[Any, np.ndarray, np.ndarray | float]:
    """The output, the reference's, and the allowance for TF32."""
    (graph, aggregate), (x, weight, self_weight, bias) = _graph(device), values
    out = lt.sage(
        graph, put(x), put(weight), self_weight=put(self_weight), bias=put(bias), activation="relu"
    )
    expected = graphs.sage(aggregate(x, "mean"), x, weight, self_weight, bias, activation="relu")
    magnitudes = aggregate(abs(x), "mean") @ abs(weight) + abs(x) @ abs(self_weight)
    return out, expected, tf32.allowance(device, magnitudes)


def _layer_inputs() -> list[np.ndarray]:
    return [normal(_NODES, _WIDTH), *normal(2, _WIDTH, _OUTPUTS), normal(_OUTPUTS)]


def _sage(device: Device) -> None:
    out, expected, allowance = _layer(device, device.put, _layer_inputs())
    assert_close(out, expected, allowance=allowance)


def _sage_gradients(device: Device) -> None:
    (graph, aggregate), upstream = _graph(device), normal(_NODES, _OUTPUTS)
    values = normal(_NODES, _WIDTH), normal(_WIDTH, _OUTPUTS)
    x, weight = (device.put(value, grad=True) for value in values)
    lt.sage(graph, x, weight).backward(device.put(upstream, grad=True))
    scattering = aggregate(np.eye(_NODES), "mean").T
    for found, factors in [
        (x.grad, [scattering, upstream, values[1].T]),
        (weight.grad, [values[0].T, scattering, upstream]),
    ]:
        magnitudes = np.linalg.multi_dot([abs(factor) for factor in factors])
        assert_close(
            found, np.linalg.multi_dot(factors), allowance=tf32.allowance(device, magnitudes)
        )


def _sage_in_tf32(device: Device) -> None:
    with tf32.allowed():
        _sage(device)
        _sage_gradients(device)


def _sage_in_16_bits(device: Device) -> None:
    import torch

    for dtype in (torch.float16, torch.bfloat16):

        def put(values: np.ndarray, dtype: torch.dtype = dtype) -> Any:
            return device.put(values).to(dtype)

        rounded = [to_numpy(put(values).float()) for values in _layer_inputs()]
        out, expected, allowance = _layer(device, put, rounded)
        assert_equal(out.dtype, dtype)
        last_place = torch.finfo(dtype).eps * abs(expected)  # Only the result is rounded.
        assert_close(out.float(), expected, allowance=allowance + last_place)


def _sampling(device: Device) -> None:
    graph, seeds = _graph(device)[0], np.arange(_NODES)
    (block,) = lt.NeighborSampler(graph, [3]).sample(seeds)
    drawn, bounds = block.sources[block.graph.indices], block.graph.indptr
    assert_array_equal(np.diff(bounds), np.minimum(np.diff(graph.indptr), 3))
    for node, (start, stop) in enumerate(itertools.pairwise(bounds)):
        neighbours = graph.indices[graph.indptr[node] : graph.indptr[node + 1]]
        assert_equal(np.isin(drawn[start:stop], neighbours), True)


def _special(device: Device) -> None:
    from longtail.special import reference as functions

    x = np.concatenate([np.linspace(0.1, 9, 40), np.geomspace(9, 1e38, 40)]).astype(np.float32)
    for order, function in enumerate([lt.special.j0, lt.special.j1]):
        assert_equal(
            functions.bessel_within_bounds(order, x, to_numpy(function(device.put(x)))), True
        )
    assert_allclose(to_numpy(lt.special.log10(device.put(x))), functions.log10(x), rtol=3e-7)


@lt.simt.function
def _lambert(x: np.float32) -> np.float32:
    """Newton's method for w * exp(w) = x."""
    w = np.log1p(x)
    step = w
    while abs(step) > 1e-4:
        step = (w - x * np.exp(-w)) / (w + 1)
        w -= step
    return w


def _simt(device: Device) -> None:
    x = np.linspace(0.5, 999.5, 77, dtype=np.float32)
    w = to_numpy(_lambert(device.put(x)))
    assert_allclose(w * np.exp(w), x, rtol=1e-5)
    assert_array_equal(w, _lambert(x))


class Check(NamedTuple):
    run: Callable[[Device], None]
    kinds: tuple[str, ...] = tuple(dispatch.BACK_ENDS)  # The devices that it is for.
    needs: str = "numpy"  # A package that the check cannot do without.
    in_ascendc: bool = True


CHECKS = {
    "Hasher, integers": Check(_hasher),
    "Hasher, murmur3": Check(_known_hash, in_ascendc=False),
    "Hasher, text": Check(_text, ("cpu",)),
    "unique": Check(_unique, ("cpu",)),
    "SlotTable": Check(_slot_table, ("cpu",)),
    "embedding_bag": Check(_embedding_bag),
    "collections, int8 and int4": Check(collection.check_columns, ("cpu",)),
    "row gradients and updates": Check(_row_updates, needs="torch", in_ascendc=False),
    "stochastic rounding": Check(rounding.check_bits, ("cuda", "npu"), "torch", in_ascendc=False),
    "aggregate": Check(_aggregate),
    "sage": Check(_sage),
    "sage gradients": Check(_sage_gradients, needs="torch"),
    "sage in TF32": Check(_sage_in_tf32, ("cuda",), "torch"),
    "sage in 16 bits": Check(_sage_in_16_bits, ("cuda",), "torch"),
    "attention": Check(attention.check_values, in_ascendc=False),
    "attention gradients": Check(attention.check_gradients, needs="torch", in_ascendc=False),
    "top_k": Check(retrieval.check_values),
    "top_k gradients": Check(retrieval.check_gradients, needs="torch"),
    "top_k with TF32 allowed": Check(retrieval.check_with_tf32, ("cuda",), "torch"),
    "NeighborSampler": Check(_sampling, ("cpu",)),
    "j0, j1, log10": Check(_special, ("cpu", "cuda"), "scipy"),
    "simt functions": Check(_simt, ("cpu", "cuda")),
}
