"""The layer: vector cores aggregate, and the Cube unit multiplies, adds the bias and rectifies.

Both read each node's aggregate and root as one float32 row, so that 16-bit layers round once.
"""

import torch
from torch import Tensor

from longtail.backends.ascendc import reduce, tiling
from longtail.backends.ascendc.launcher import Argument, Launcher, Program
from longtail.backends.ascendc.runs import runs_of
from longtail.backends.ascendc.tiling import CubeTiling
from longtail.backends.tensors.layer import multiplies_first
from longtail.runtime.backend import Aggregation, Dense
from longtail.runtime.choice import chosen


def fuses(on: Launcher, a: Aggregation, dense: Dense) -> bool:
    """Not where multiplying first would at least halve what the edges carry."""
    inputs, outputs = dense.weight.shape
    return inputs > 0 and not (2 * outputs <= inputs and multiplies_first(on, a, dense))


def fuse(on: Launcher, a: Aggregation, dense: Dense, out: Tensor) -> None:
    (num_rows, outputs), depth = out.shape, sum(len(w) for w in dense[:2] if w is not None)
    cube = tiling.plan_cube(on.chip, num_rows, depth, outputs, dense.relu)
    # The Cube unit writes rows in multiples of 16 values.
    padded = out if cube.outputs == outputs else on.allocate((num_rows, cube.outputs), out.dtype)
    launches = _in_one_launch if chosen().mixed else _in_two_launches
    product = *_packed(on, dense, cube), padded, cube
    launches(on, a, dense.self_weight is not None, out.dtype, cube, product)
    if padded is not out:
        out.copy_(padded[:, :outputs])


def _packed(on: Launcher, dense: Dense, cube: CubeTiling) -> tuple[Tensor, Tensor]:
    """The weights side by side as [out, in], which the Cube unit takes untransposed; the bias."""
    weights = on.allocate((cube.outputs, cube.depth), torch.float32).zero_()
    bias = on.allocate((cube.outputs,), torch.float32).zero_()
    inputs, outputs = dense.weight.shape
    weights[:outputs, :inputs] = dense.weight.T
    if dense.self_weight is not None:
        weights[:outputs, inputs:] = dense.self_weight.T
    if dense.bias is not None:
        bias[:outputs] = dense.bias
    return weights, bias


def _in_two_launches(
    on: Launcher, a: Aggregation, has_root: bool, dtype: torch.dtype, cube: CubeTiling,
    product: tuple[Argument, ...],
) -> None:  # fmt: skip
    rows = on.allocate((tiling.round_up(cube.num_rows), cube.depth), torch.float32)
    rows[cube.num_rows :].zero_()
    reduce.aggregate_into(on, a, rows, has_root)
    on.launch(Program("linear.asc", writes=dtype), "linear", cube.blocks(on.chip), rows, *product)


def _in_one_launch(
    on: Launcher, a: Aggregation, has_root: bool, dtype: torch.dtype, cube: CubeTiling,
    product: tuple[Argument, ...],
) -> None:  # fmt: skip
    runs, blocks = runs_of(on, a.segments, by_degree=False), cube.blocks(on.chip)
    whole, of_pieces = reduce.neighbours(a, torch.float32, has_root)
    totals = reduce.reduce_pieces(on, a, of_pieces, runs.pieces, torch.float32)
    ring = on.allocate((2 * blocks * cube.tile_rows, cube.depth), torch.float32).zero_()
    rows = reduce.reducer_arguments(a, whole, runs.rows, totals, ring, are_pieces=False)
    on.launch(Program("sage.asc", a.x.dtype, dtype), "sage", blocks, *rows, *product)
