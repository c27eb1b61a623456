"""The link between the edges that a user gave and the edges that a graph stores."""

from typing import NamedTuple

import numpy as np


class EdgeOrder(NamedTuple):
    """Listed edge i is given edge `given[i]`, or its reverse, and is stored at `stored[i]`.

    Either is None where it is i itself. `stored` repeats where duplicates were merged.
    """

    num_given: int
    given: np.ndarray | None = None
    stored: np.ndarray | None = None

    def to_stored(self, values: np.ndarray) -> np.ndarray:
        """From a value for each given edge to one for each stored edge. Merged edges add up."""
        if self.given is not None:
            values = values[self.given]
        if self.stored is not None:
            values = np.bincount(self.stored, values).astype(values.dtype)
        return values

    def to_given(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient of `to_stored`."""
        if self.stored is not None:
            gradient = gradient[self.stored]
        if self.given is not None:
            gradient = np.bincount(self.given, gradient, self.num_given).astype(gradient.dtype)
        return gradient
