"""What a lookup's backward pass remembers."""

from typing import NamedTuple

import numpy as np

from longtail.segments.structure import Segments


class Bags(NamedTuple):
    """Bag b pools the rows `slots[bounds[b]:bounds[b + 1]]` of a table. Slot -1 is missing."""

    bounds: np.ndarray  # int64 [bags + 1]
    slots: np.ndarray  # int32 or int64 [ids], each below num_rows
    sizes: np.ndarray  # int64 [bags]: the ids that are not missing
    num_rows: int

    def without_missing(self) -> tuple[Segments, np.ndarray | slice]:
        """The bags as segments, and which of the ids those kept."""
        bounds = np.concatenate([[0], self.sizes.cumsum()])
        kept = slice(None) if bounds[-1] == self.slots.size else self.slots >= 0
        return Segments(bounds, self.slots[kept], self.num_rows), kept
