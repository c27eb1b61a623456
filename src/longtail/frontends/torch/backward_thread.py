"""torch runs a device's backward pass on a thread of its own, which no profile would see."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class _Blocks(threading.local):
    open = 0  # Counted, since the blocks of a thread's asyncio tasks end in any order.
    was_enabled = True


_blocks = _Blocks()


@contextmanager
def backward_on_this_thread() -> Iterator[None]:
    if not _blocks.open:
        _blocks.was_enabled = torch.autograd.is_multithreading_enabled()
        torch.autograd.set_multithreading_enabled(False)
    _blocks.open += 1
    try:
        yield
    finally:
        _blocks.open -= 1
        if not _blocks.open:
            torch.autograd.set_multithreading_enabled(_blocks.was_enabled)
