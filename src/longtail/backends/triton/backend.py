"""The Triton back end, of NVIDIA GPUs and Ascend NPUs: which function runs each kernel."""

from longtail.backends.tensors.backend import TensorBackend
from longtail.backends.triton import (
    attention,
    elementwise,
    hashing,
    layer,
    pool,
    reduce,
    scan,
    sorting,
    update,
)
from longtail.backends.triton.accelerator import Accelerator


class Triton(Accelerator, TensorBackend):
    range_and_order = scan.range_and_order
    sort_slots = sorting.sort_slots
    hash_column = hashing.hash_column
    winners = reduce.find_winners
    scatter_winners = reduce.scatter_winners
    edge_dot = reduce.edge_dot
    attend = attention.attend
    edge_dot_heads = reduce.edge_dot_heads
    softmax_backward = attention.softmax_backward
    reduce_heads = reduce.reduce_heads
    reduce = reduce.reduce_segments  # Last, since it hides the module.
    plan_pool = pool.plan_pool
    fuses = layer.fuses
    fuse = layer.fuse
    update_rows = update.update_rows
    compile = elementwise.compile_routine
