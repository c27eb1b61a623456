"""What only an NPU can tell about the Ascend C kernels. docs/ascend.md lists the same points.

A point fails by raising, and may return what it found. Those that could stop the device come last.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.testing import assert_array_equal

import longtail as lt
from longtail.backends.ascendc import cann, tiling
from longtail.backends.ascendc.launcher import Program
from longtail.graph import reference as graphs
from longtail.hashing import reference as hashes
from longtail.runtime import dispatch
from longtail.workflows.doctor.inputs import Place, assert_close, fetched, normal, random_ids

_DEGREES = np.array([0, 1, 7, 8, 16, 17, 31, 32, 127, 128, 300, 2])
_SPECIAL = np.array([[np.nan, 1, np.inf, -np.inf], [2, np.nan, 3, 4]], np.float32)


def _kernels(at: Place) -> Any:
    on: Any = dispatch.backend_named(at.name)
    return on.ascendc


def _device_facts(at: Place) -> str:
    on, toolkit = _kernels(at), cann.installed()
    attributes = cann.CUBE_CORES, cann.VECTOR_CORES, cann.BUFFER_BYTES, cann.ARCHITECTURE
    with on.current():
        cube, vector, size, version = (toolkit.device_info(on.index, a) for a in attributes)
    found = f"{cube} cube and {vector} vector cores, {size:,} bytes of UB, architecture {version}"
    return f"{found}; CANN in {toolkit.folder.resolve().parent}"


def _sums_and_products(at: Place, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    operands, results = (
        at.put(values) for values in (np.array([a, b], np.int32), np.zeros((2, 8), np.int32))
    )
    _kernels(at).launch(Program("overflow.asc"), "overflow", 1, operands, results)
    return fetched(results)


def _vector_kernel(at: Place) -> None:
    a, b = 46340 - np.arange(8), 46333 + np.arange(8)
    assert_array_equal(_sums_and_products(at, a, b), [a + b, a * b])


def _overflow(at: Place) -> str:
    a, b = 2**31 - 1 - np.arange(8), np.arange(8) * 1001 + 3
    exact, found = np.array([a + b, a * b]), _sums_and_products(at, a, b)
    ways = {"wrap round": exact.astype(np.int32), "saturate": exact.clip(max=2**31 - 1)}
    sums, products = (
        next((way for way, values in ways.items() if (values[i] == found[i]).all()), found[i])
        for i in range(2)
    )
    return f"sums {sums}, products {products}"


def _full_tiles(at: Place) -> None:
    ids = random_ids(_kernels(at).chip.vector_cores * 12_000 + 5)
    assert_array_equal(fetched(lt.Hasher(10**9 + 7)(at.put(ids))), hashes.slots(ids, 10**9 + 7))
    (graph, src, dst), x = _graph(at), normal(len(_DEGREES), 1024)
    assert_close(lt.aggregate(graph, at.put(x)), graphs.aggregate(src, dst, len(x), x))


def _graph(at: Place, copies: int = 1) -> tuple[Any, np.ndarray, np.ndarray]:
    """Rows of every bucket, then short ones."""
    degrees = np.concatenate([_DEGREES, np.ones(len(_DEGREES) * (copies - 1), int)])
    dst = np.repeat(np.arange(len(degrees)), degrees)
    src = random_ids(len(dst)) % len(degrees)
    return lt.Graph.from_edges(at.put(src), at.put(dst), num_nodes=len(degrees)), src, dst


def _order(at: Place) -> None:
    """torch rewrites the same memory between launches, with no wait and from a new thread."""
    table, ids = at.put(normal(9, 8)), at.put(np.zeros(9, np.int64))
    starts, hasher = at.put(np.zeros(2, np.int64)), lt.Hasher(9)

    def look_up(step: int) -> Any:
        starts[1:].fill_(step)  # The scalar unit reads these, through a cache of its own.
        return lt.embedding_bag(table, ids.fill_(step), starts, hasher=hasher, mode="sum")[0]

    with ThreadPoolExecutor(1) as thread:
        found = torch.stack(list(thread.map(look_up, range(9))))
    steps = np.arange(9)
    assert_close(found, normal(9, 8)[hashes.slots(steps, 9)] * steps[:, None])


def _building(at: Place) -> None:
    src, dst = random_ids(600).reshape(2, -1) % 20
    options: dict[str, Any] = {"undirected": True, "coalesce": True}
    found = lt.Graph.from_edges(at.put(src), at.put(dst), **options).reverse()
    expected = lt.Graph.from_edges(src, dst, **options).reverse()
    assert_array_equal(fetched(found.indptr), expected.indptr)
    assert_array_equal(fetched(found.indices), expected.indices)
    table, slots = at.put(normal(20, 2), grad=True), at.put(src.reshape(-1, 3) - 1)
    lt.embedding_bag(table, slots, mode="sum").sum().backward()
    assert_close(fetched(table.grad)[:, 0], np.bincount(src, minlength=21)[1:])


def _two_rows(at: Place) -> Any:
    return lt.Graph.from_edges([0, 1], [0, 0], num_nodes=2).to(at.name)


def _special_values(at: Place) -> None:
    for reduce in ("sum", "max", "min"):
        with np.errstate(invalid="ignore"):
            expected = graphs.aggregate(np.arange(2), np.zeros(2, int), 2, _SPECIAL, reduce)
        assert_close(lt.aggregate(_two_rows(at), at.put(_SPECIAL), reduce=reduce), expected)
    x = at.put(_SPECIAL, grad=True)
    lt.aggregate(_two_rows(at), x, reduce="max").sum().backward()
    assert_close(x.grad, [[1, 0, 1, 0], [0, 1, 0, 1]])


def _half_overflow(at: Place) -> None:
    """Loss scaling needs infinity here, and not the largest number."""
    x = at.put(np.array([[60000], [60000]], np.float16))
    assert_close(lt.aggregate(_two_rows(at), x, reduce="sum"), [[np.inf], [0]])
    assert_close(lt.sage(_two_rows(at), x, at.put(np.array([[2]], np.float16))), [[np.inf], [0]])


def _layer(at: Place, copies: int = 1) -> None:
    graph, src, dst = _graph(at, copies)
    x, (weight, own), bias = normal(graph.num_nodes, 70), normal(2, 70, 150) / 8, normal(150)
    rows = graphs.aggregate(src, dst, len(x), x)
    x_on, weight_on, own_on, bias_on = map(at.put, (x, weight, own, bias))
    out = lt.sage(graph, x_on, weight_on, self_weight=own_on, bias=bias_on, activation="relu")
    # Tight enough to show a product whose inputs are cut to fewer bits.
    assert_close(out, graphs.sage(rows, x, weight, own, bias, activation="relu"), 2e-5)


def _special_products(at: Place) -> None:
    graph = lt.Graph.from_edges(np.arange(3), np.arange(3)).to(at.name)
    x, weight = np.array([[np.nan], [np.inf], [-np.inf]], np.float32), np.array([[2]], np.float32)
    out = lt.sage(graph, at.put(x), at.put(weight), activation="relu")
    assert_close(out, [[np.nan], [np.inf], [0]])


def _mixed_layer(at: Place) -> None:
    tiles = 3 * _kernels(at).chip.vector_cores // 2  # So that each core's ring comes round.
    with lt.use_backend("ascendc", mixed=True):
        _layer(at, tiles * tiling.TILE_ROWS // len(_DEGREES))


class Point(NamedTuple):
    run: Callable[[Place], str | None]
    is_relied_on: bool = True  # By the default form of the kernels.


POINTS = {
    "device facts": Point(_device_facts, False),
    "vector kernel": Point(_vector_kernel),
    "int32 overflow": Point(_overflow, False),
    "full tiles, all cores": Point(_full_tiles),
    "order with torch": Point(_order),
    "torch's operators": Point(_building),
    "NaN and infinity, vector": Point(_special_values),
    "cube kernel": Point(_layer),
    "float16 overflow": Point(_half_overflow),
    "NaN and infinity, cube": Point(_special_products),
    "mixed kernel": Point(_mixed_layer, False),
}
