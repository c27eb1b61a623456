"""How work is cut on NVIDIA GPUs.

The choices are a table, and nothing is timed while a program runs: a fused product and cuBLAS's
round differently, so a choice made by the clock would not repeat. `make check-gpu` measures the
contenders, and `make record-gpu` writes its winners into `shapes.json`.
"""

import json
from pathlib import Path
from typing import NamedTuple, TypeAlias

RECORDED = Path(__file__).with_suffix(".json")


class Launch(NamedTuple):
    tile: int  # A block's values; in a layer, its rows.
    warps: int
    unroll: int = 1  # The edges or ids of a row that are in flight together.
    columns: int = 0  # The outputs that a layer multiplies at once.


# For a layer, None means aggregation followed by `torch.mm`.
Shapes: TypeAlias = dict[str, Launch | None]

_FUSED = Launch(32, 8, 2, 64)
# From reading the compiled code. They hold for a GPU that has no record.
PREDICTED: Shapes = {
    "hash": Launch(1024, 4),
    "lookup": Launch(512, 4, 4),
    "short rows": Launch(1024, 4, 2),
    "long rows": Launch(512, 4, 4),
    "narrow float32 layer": _FUSED,
    "wide float32 layer": None,  # Without tensor cores, Triton's product should lose to cuBLAS's.
    "narrow TF32 layer": _FUSED,
    "wide TF32 layer": _FUSED,
    "narrow 16-bit layer": _FUSED,
    "wide 16-bit layer": _FUSED,
}


def parse(numbers: list[int] | None) -> Launch | None:
    return None if numbers is None else Launch(*numbers)


def shapes_for(capability: int) -> Shapes:
    record = json.loads(RECORDED.read_text()).get(f"sm_{capability}", {})
    return PREDICTED | {name: parse(shape) for name, shape in record.get("shapes", {}).items()}
