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
from longtail.workflows.doctor.inputs import Device, assert_close, normal, random_ids, to_numpy

_DEGREES = np.array([0, 1, 7, 8, 16, 17, 31, 32, 127, 128, 300, 2])
_SPECIAL = np.array([[np.nan, 1, np.inf, -np.inf], [2, np.nan, 3, 4]], np.float32)


def _kernels(device: Device) -> Any:
    on: Any = dispatch.backend_named(device.name)
    return on.ascendc


def _device_facts(device: Device) -> str:
    on, toolkit = _kernels(device), cann.installed()
    attributes = cann.CUBE_CORES, cann.VECTOR_CORES, cann.BUFFER_BYTES, cann.ARCHITECTURE
    with on.current():
        cube, vector, size, version = (toolkit.device_info(on.index, a) for a in attributes)
    found = f"{cube} cube and {vector} vector cores, {size:,} bytes of UB, architecture {version}"
    return f"{found}; CANN in {toolkit.folder.resolve().parent}"


def _sums_and_products(device: Device, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    operands, results = (
        device.put(values) for values in (np.array([a, b], np.int32), np.zeros((2, 8), np.int32))
    )
    _kernels(device).launch(Program("overflow.asc"), "overflow", 1, operands, results)
    return to_numpy(results)


def _vector_kernel(device: Device) -> None:
    a, b = 46340 - np.arange(8), 46333 + np.arange(8)
    assert_array_equal(_sums_and_products(device, a, b), [a + b, a * b])


def _overflow(device: Device) -> str:
    a, b = 2**31 - 1 - np.arange(8), np.arange(8) * 1001 + 3
    exact, found = np.array([a + b, a * b]), _sums_and_products(device, a, b)
    ways = {"wrap round": exact.astype(np.int32), "saturate": exact.clip(max=2**31 - 1)}
    sums, products = (
        next((way for way, values in ways.items() if (values[i] == found[i]).all()), found[i])
        for i in range(2)
    )
    return f"sums {sums}, products {products}"


def _full_tiles(device: Device) -> None:
    ids = random_ids(_kernels(device).chip.vector_cores * 12_000 + 5)
    assert_array_equal(
        to_numpy(lt.Hasher(10**9 + 7)(device.put(ids))), hashes.slots(ids, 10**9 + 7)
    )
    (graph, src, dst), x = _graph(device), normal(len(_DEGREES), 1024)
    assert_close(lt.aggregate(graph, device.put(x)), graphs.aggregate(src, dst, len(x), x))


def _graph(device: Device, copies: int = 1) -> tuple[Any, np.ndarray, np.ndarray]:
    """Rows of every bucket, then short ones."""
    degrees = np.concatenate([_DEGREES, np.ones(len(_DEGREES) * (copies - 1), int)])
    dst = np.repeat(np.arange(len(degrees)), degrees)
    src = random_ids(len(dst)) % len(degrees)
    return lt.Graph.from_edges(device.put(src), device.put(dst), num_nodes=len(degrees)), src, dst


def _order(device: Device) -> None:
    """torch rewrites the same memory between launches, with no wait and from a new thread."""
    table, ids = device.put(normal(9, 8)), device.put(np.zeros(9, np.int64))
    starts, hasher = device.put(np.zeros(2, np.int64)), lt.Hasher(9)

    def look_up(step: int) -> Any:
        starts[1:].fill_(step)  # The scalar unit reads these, through a cache of its own.
        return lt.embedding_bag(table, ids.fill_(step), starts, hasher=hasher, mode="sum")[0]

    with ThreadPoolExecutor(1) as thread:
        found = torch.stack(list(thread.map(look_up, range(9))))
    steps = np.arange(9)
    assert_close(found, normal(9, 8)[hashes.slots(steps, 9)] * steps[:, None])


def _building(device: Device) -> None:
    src, dst = random_ids(600).reshape(2, -1) % 20
    options: dict[str, Any] = {"undirected": True, "coalesce": True}
    found = lt.Graph.from_edges(device.put(src), device.put(dst), **options).reverse()
    expected = lt.Graph.from_edges(src, dst, **options).reverse()
    assert_array_equal(to_numpy(found.indptr), expected.indptr)
    assert_array_equal(to_numpy(found.indices), expected.indices)
    table, slots = device.put(normal(20, 2), grad=True), device.put(src.reshape(-1, 3) - 1)
    lt.embedding_bag(table, slots, mode="sum").sum().backward()
    assert_close(to_numpy(table.grad)[:, 0], np.bincount(src, minlength=21)[1:])


def _two_rows(device: Device) -> Any:
    return lt.Graph.from_edges([0, 1], [0, 0], num_nodes=2).to(device.name)


def _special_values(device: Device) -> None:
    for reduce in ("sum", "max", "min"):
        with np.errstate(invalid="ignore"):
            expected = graphs.aggregate(np.arange(2), np.zeros(2, int), 2, _SPECIAL, reduce)
        assert_close(lt.aggregate(_two_rows(device), device.put(_SPECIAL), reduce=reduce), expected)
    x = device.put(_SPECIAL, grad=True)
    lt.aggregate(_two_rows(device), x, reduce="max").sum().backward()
    assert_close(x.grad, [[1, 0, 1, 0], [0, 1, 0, 1]])


def _half_overflow(device: Device) -> None:
    """Loss scaling needs infinity here, and not the largest number."""
    x = device.put(np.array([[60000], [60000]], np.float16))
    assert_close(lt.aggregate(_two_rows(device), x, reduce="sum"), [[np.inf], [0]])
    assert_close(
        lt.sage(_two_rows(device), x, device.put(np.array([[2]], np.float16))), [[np.inf], [0]]
    )


def _layer(device: Device, copies: int = 1) -> None:
    graph, src, dst = _graph(device, copies)
    x, (weight, self_weight), bias = (
        normal(graph.num_nodes, 70),
        normal(2, 70, 150) / 8,
        normal(150),
    )
    rows = graphs.aggregate(src, dst, len(x), x)
    x_on, weight_on, self_weight_on, bias_on = map(device.put, (x, weight, self_weight, bias))
    out = lt.sage(
        graph, x_on, weight_on, self_weight=self_weight_on, bias=bias_on, activation="relu"
    )
    # Tight enough to show a product whose inputs are cut to fewer bits.
    assert_close(out, graphs.sage(rows, x, weight, self_weight, bias, activation="relu"), 2e-5)


def _special_products(device: Device) -> None:
    graph = lt.Graph.from_edges(np.arange(3), np.arange(3)).to(device.name)
    x, weight = np.array([[np.nan], [np.inf], [-np.inf]], np.float32), np.array([[2]], np.float32)
    out = lt.sage(graph, device.put(x), device.put(weight), activation="relu")
    assert_close(out, [[np.nan], [np.inf], [0]])


def _mixed_layer(device: Device) -> None:
    tiles = 3 * _kernels(device).chip.vector_cores // 2  # So that each core's ring comes round.
    with lt.use_backend("ascendc", mixed=True):
        _layer(device, tiles * tiling.TILE_ROWS // len(_DEGREES))


class _Point(NamedTuple):
    run: Callable[[Device], str | None]
    is_relied_on: bool = True  # By the default form of the kernels.


POINTS = {
    "device facts": _Point(_device_facts, False),
    "vector kernel": _Point(_vector_kernel),
    "int32 overflow": _Point(_overflow, False),
    "full tiles, all cores": _Point(_full_tiles),
    "order with torch": _Point(_order),
    "torch's operators": _Point(_building),
    "NaN and infinity, vector": _Point(_special_values),
    "cube kernel": _Point(_layer),
    "float16 overflow": _Point(_half_overflow),
    "NaN and infinity, cube": _Point(_special_products),
    "mixed kernel": _Point(_mixed_layer, False),
}
