"""How work is cut to fit a chip. Each class here mirrors the kernels' type of the same name."""

import enum
from typing import NamedTuple

from longtail.runtime.chips import HASH_NS, Chip

SMALL, MEDIUM, LARGE = 8, 32, 128  # The buckets are the degrees under these, and the hubs.
_FRACTAL = 16  # The Cube unit's rows and columns come in these.
POOL_WINDOW, POOL_BATCH = 256, 32  # Ids that a lookup hashes at once, and rows that it fetches.

_RESERVED_BYTES = (8 << 10) + 256  # Of the Unified Buffer, for the API's own use.
# A tile's queues, words and scratch, for each id: in limbs, and in 64-bit lanes.
_LIMB_BYTES, _LANE_BYTES = 156, 100
_STAGE = 16384  # Two buffers of this many floats leave room for the rest on both chips.
_WIDEST_PANEL = 1024
# Two tiles of each operand fill L0A and L0B, and two of sums the 910B's L0C.
TILE_ROWS, _TILE_DEPTH, _TILE_OUTPUTS = 128, 64, 128


class IntegerType(enum.IntEnum):
    INT32, UINT32, INT64 = range(3)


class Recipe(enum.IntEnum):
    FMIX64, XXH64 = range(2)


class Keys(enum.IntEnum):
    NONE, OF_FIELDS, OF_CROSS = range(3)


class Fold(enum.IntEnum):
    SUM, MAX, MIN = range(3)


class HashRule(NamedTuple):
    recipe: Recipe
    id_type: IntegerType
    slot_type: IntegerType
    keys: Keys
    fields: int
    key: int
    num_slots: int
    reciprocal: int


class HashTilingData(NamedTuple):
    block_size: int
    loop_count: int
    mask: int
    tiles: int

    @property
    def blocks(self) -> int:
        return _ceil(self.tiles, self.loop_count)


class PoolTiling(NamedTuple):
    num_bags: int
    bags_per_core: int
    width: int
    panel: int
    window: int
    fold: Fold
    averages: bool
    has_padding: bool
    padding: int


class RowTiling(NamedTuple):
    num_runs: int
    are_pieces: bool
    width: int
    out_pitch: int
    column_type: IntegerType
    fold: Fold
    stage: int
    small_panel: int
    medium_panel: int
    large_panel: int


class RootRule(NamedTuple):
    averages: bool = False
    adds_root: bool = False
    copies_root: bool = False
    root_width: int = 0
    root_row_type: IntegerType = IntegerType.INT64


class CubeTiling(NamedTuple):
    num_rows: int
    depth: int
    outputs: int
    tile_rows: int
    tile_depth: int
    tile_outputs: int
    relu: bool

    def blocks(self, chip: Chip) -> int:
        return min(_ceil(self.num_rows, self.tile_rows), chip.vector_cores // 2)


def _ceil(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int = _FRACTAL) -> int:
    return _ceil(size, step) * step


def _even(size: int, most: int) -> int:
    """Of the fewest tiles that hold `size`, the smallest. `most` is a multiple of 16."""
    size = max(size, 1)
    return round_up(_ceil(size, _ceil(size, most)))


def fold_of(reduce: str) -> Fold:
    return {"max": Fold.MAX, "min": Fold.MIN}.get(reduce, Fold.SUM)


def reciprocal_of(num_slots: int) -> int:
    return 2**65 // num_slots if num_slots & (num_slots - 1) else 0


def plan_hash(chip: Chip, size: int) -> HashTilingData:
    id_bytes = _LANE_BYTES if chip.register_based else _LIMB_BYTES
    most = (chip.buffer_bytes - _RESERVED_BYTES) // id_bytes // 64 * 64  # In whole vectors.
    block = min(most, round_up(size))
    tiles = _ceil(size, block)
    loops = _ceil(tiles, chip.share(size, block, HASH_NS).workers)
    return HashTilingData(block, loops, size - (tiles - 1) * block, tiles)


def pool_panel(width: int) -> int:
    """Half of the stage, beside the hash's window."""
    return _even(width, _STAGE // 2 // POOL_BATCH)


def plan_rows(width: int, root_width: int = 0, copies: int = 1) -> tuple[int, int, int, int]:
    """The stage and each bucket's panel, for a kernel that holds `copies` of a batch of rows."""
    stage = _STAGE // copies
    small = _even(max(width, root_width), min(stage // SMALL, _WIDEST_PANEL))
    medium, large = _even(width, stage // MEDIUM), _even(width, stage // LARGE)
    return max(SMALL * small, MEDIUM * medium, LARGE * large), small, medium, large


def plan_cube(chip: Chip, num_rows: int, depth: int, outputs: int, relu: bool) -> CubeTiling:
    tile_rows = min(round_up(_ceil(num_rows, chip.vector_cores // 2)), TILE_ROWS)
    tiles = tile_rows, _even(depth, _TILE_DEPTH), _even(outputs, _TILE_OUTPUTS)
    return CubeTiling(num_rows, depth, round_up(outputs), *tiles, relu)
