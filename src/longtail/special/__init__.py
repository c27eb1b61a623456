"""Special functions for float32 and the 16-bit floats, written with `longtail.simt`."""

from longtail.special.functions import j0, j1, log10

__all__ = ["j0", "j1", "log10"]
