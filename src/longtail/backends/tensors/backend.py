"""The primitives that are torch's operators, or those around a few kernels."""

from longtail.backends.tensors import build, dense, hashing, layer, search
from longtail.backends.tensors.device import Device


class TensorBackend(Device):
    defers_gradients = False

    range_and_order = build.range_and_order
    checksum = hashing.checksum
    sorted = search.sorted_values
    hash = hashing.hash_columns
    group_edges = build.group_edges
    merge_duplicates = build.merge_duplicates
    edge_rows = build.edge_rows
    group_by_slot = build.group_by_slot
    add_by_key = build.add_by_key
    row_scales = dense.row_scales
    product = dense.product
    outer = dense.outer
    top_k = search.top_k
    relu_backward = dense.relu_backward
    normalize_backward = dense.normalize_backward
    add_rows = dense.add_rows
    divide_rows = dense.divide_rows
    scatters_first = layer.scatters_first
    layer = layer.apply_layer
