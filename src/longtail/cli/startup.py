"""Starting a command quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_has_frozen = False


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off what this block loads, which lives as long as the process.

    It would walk those objects again and again, and at exit.
    """
    global _has_frozen
    if _has_frozen or not gc.isenabled():  # A second freeze would keep garbage for good.
        yield
        return
    _has_frozen = True
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
