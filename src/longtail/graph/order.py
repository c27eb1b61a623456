"""The link between the edges that a user passed and the edges that a graph stores."""

from typing import NamedTuple

from longtail.runtime.backend import Buffer


class EdgeOrder(NamedTuple):
    """Listed edge i is the input edge `inputs[i]`, or its reverse, and is stored at `stored[i]`.

    Either is None where it is i itself. `stored` repeats where duplicates were merged.
    """

    num_inputs: int
    inputs: Buffer | None = None
    stored: Buffer | None = None
