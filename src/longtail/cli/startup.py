"""Starting a command quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off what this block loads, which lives as long as the process.

    It would walk those objects again and again, and at exit.
    """
    if gc.get_freeze_count() or not gc.isenabled():  # A second freeze would keep garbage for good.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
