"""A kernel's note that an input reached a loop's cap, and the error that it becomes.

A cap is the most iterations that a loop may take. No kernel can raise, so it leaves a note, which
is an int64: the input's position, above `BITS` bits for the number of the loop.
"""

from collections.abc import Sequence

import numpy as np

from longtail.runtime.backend import Backend, Buffer
from longtail.simt import walks
from longtail.simt.tree import Cap, Routine

BITS = 16
NONE = 2**63 - 1  # Above every note, so that threads can keep the least.


def numbers(*roots: Routine) -> dict[Cap, int]:
    return {cap: number for number, cap in enumerate(walks.caps(*roots), 1)}


def check(
    note: int | None, on: Backend, routine: Routine, inputs: Sequence[Buffer],
    shape: tuple[int, ...],
) -> None:  # fmt: skip
    if note is None:
        return
    position, number = divmod(note, 1 << BITS)
    cap, values = walks.caps(routine)[number - 1], []
    for parameter, array in zip(routine.parameters, inputs, strict=True):
        flat = array.reshape(-1)
        at = min(position, len(flat) - 1)  # One value may stand for all.
        values.append(f"{parameter.name}={on.download(flat[at : at + 1])[0]!s}")
    index = [int(i) for i in np.unravel_index(position, shape)]
    raise ValueError(
        f"{cap.file}:{cap.line}: this loop had not ended after {cap.iterations:,} iterations for "
        f"{routine.source.name}({', '.join(values)}){f', at {index}' if index else ''}; make it "
        "end for that input, or raise its cap with @simt.function(max_iterations=...)"
    )
