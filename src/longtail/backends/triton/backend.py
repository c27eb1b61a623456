"""The back end of NVIDIA GPUs and Ascend NPUs: which function runs each primitive."""

from longtail.backends.triton import build, dense, elementwise, hashing, layer, pool, reduce, update
from longtail.backends.triton.accelerator import Accelerator


class Triton(Accelerator):
    defers_gradients = False

    survey = build.survey
    checksum = hashing.checksum
    hash = hashing.hash_columns
    group_edges = build.group_edges
    merge_duplicates = build.merge_duplicates
    edge_rows = build.edge_rows
    group_by_slot = build.group_by_slot
    add_by_key = reduce.add_by_key
    row_scales = dense.row_scales
    winners = reduce.find_winners
    scatter_winners = reduce.scatter_winners
    edge_dot = reduce.edge_dot
    reduce = reduce.reduce_segments
    plan_pool = pool.plan_pool
    product = dense.product
    outer = dense.outer
    through_relu = dense.through_relu
    through_normalize = dense.through_normalize
    add_rows = dense.add_rows
    divide_rows = dense.divide_rows
    scatters_first = layer.scatters_first
    layer = layer.apply_layer
    update_rows = update.update_rows
    compile = elementwise.compile_routine
