"""The CPU's back end: NumPy's memory, and which function runs each primitive."""

import operator
from typing import Any

import numpy as np

from longtail.backends.cpu import (
    aggregate,
    attention,
    build,
    dropout,
    factored,
    gradients,
    grouping,
    hashing,
    heads,
    layer,
    outer,
    pool,
    quantized,
    row_sums,
    scan,
    update,
)
from longtail.backends.cpu.search import slabs
from longtail.runtime import arrays, profiling, recycling
from longtail.runtime.backend import Elementwise, Hashing, Host


class ArrayMemory:
    name = "cpu"
    float_types = arrays.FLOAT_TYPES

    read = staticmethod(arrays.as_input)
    dtype = staticmethod(operator.attrgetter("dtype"))
    empty = staticmethod(recycling.empty)
    convert = staticmethod(arrays.convert)
    record = staticmethod(profiling.record)

    def target(self, out: Any) -> np.ndarray:
        target = arrays.view(out, "out")
        if not target.flags.writeable:
            raise ValueError("out is read-only; pass a writable array")
        if not (target.flags.c_contiguous and target.flags.aligned):
            raise ValueError("out must be contiguous, in C order and aligned; pass a fresh array")
        return target

    def overlaps(self, target: np.ndarray, value: Any) -> bool:
        return np.may_share_memory(target, arrays.view(value, "an input"))

    def arange(self, size: int, dtype: np.dtype) -> np.ndarray:
        return np.arange(size, dtype=dtype)

    def upload(self, values: np.ndarray) -> np.ndarray:
        return values

    download = upload

    def synchronize(self) -> None:
        """A kernel has finished when its call returns."""


class Cpu(ArrayMemory):
    defers_gradients = True

    range_and_order = staticmethod(scan.range_and_order)
    checksum = staticmethod(scan.checksum)
    sorted = staticmethod(np.sort)
    hash = staticmethod(hashing.hash_columns)
    digests = staticmethod(hashing.digests)
    plan_hash = staticmethod(hashing.plan_hash)
    hash_strings = staticmethod(hashing.hash_strings)
    drop_out = staticmethod(dropout.drop_out)
    group_edges = staticmethod(build.group_edges)
    merge_duplicates = staticmethod(build.merge_duplicates)
    edge_rows = staticmethod(build.edge_rows)
    add_by_key = staticmethod(build.add_by_key)
    group_by_slot = staticmethod(grouping.group_by_slot)
    reduce = staticmethod(aggregate.reduce_segments)
    factor = staticmethod(factored.shared_sums)
    plan_pool = staticmethod(quantized.plan_pool)
    plan_fixed_bags = staticmethod(pool.plan_fixed_bags)
    pool_columns = staticmethod(pool.pool_columns)
    row_scales = staticmethod(gradients.row_scales)
    winners = staticmethod(gradients.find_winners)
    scatter_winners = staticmethod(gradients.scatter_winners)
    edge_dot = staticmethod(gradients.edge_dot)
    attend = staticmethod(attention.attend)
    softmax_backward = staticmethod(attention.softmax_backward)
    edge_dot_heads = staticmethod(heads.edge_dot_heads)
    reduce_heads = staticmethod(heads.reduce_heads)
    relu_backward = staticmethod(gradients.relu_backward)
    normalize_backward = staticmethod(gradients.normalize_backward)
    add_rows = staticmethod(gradients.add_rows)
    divide_rows = staticmethod(gradients.divide_rows)
    product = staticmethod(layer.multiply)
    scatters_first = staticmethod(layer.scatters_first)
    layer = staticmethod(layer.apply_layer)
    outer = staticmethod(outer.outer_products)
    top_k = staticmethod(slabs.top_k)
    add_by_slot = staticmethod(row_sums.add_by_slot)
    update_by_slot = staticmethod(row_sums.update_by_slot)
    update_rows = staticmethod(update.update_rows)

    def sort_slots(self, ids: np.ndarray, hashing: Hashing | None, num_rows: int) -> None:
        return None

    def compile(self, routine: Any, stored: np.dtype | None) -> Elementwise:
        from longtail.simt.simd.cpu import Kernel  # Most programs never need that compiler.

        return Kernel(routine, stored)


def open_device(name: str) -> Host:
    return Cpu()
