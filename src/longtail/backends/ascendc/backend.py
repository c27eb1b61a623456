"""The Ascend C back end: which function runs each kernel."""

from longtail.backends.ascendc import hashing, layer, reduce
from longtail.backends.ascendc.launcher import Launcher
from longtail.backends.tensors.backend import TensorBackend


class AscendC(Launcher, TensorBackend):
    """It lacks attention, `edge_dot`, `update_rows` and `compile`, as `backends.npu` knows."""

    hash_column = hashing.hash_column
    plan_pool = hashing.plan_pool
    winners = reduce.find_winners
    scatter_winners = reduce.scatter_winners
    reduce = reduce.reduce_segments
    fuses = layer.fuses
    fuse = layer.fuse
