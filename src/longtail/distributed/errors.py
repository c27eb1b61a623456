"""An error on its way to another rank."""

import pickle
from contextlib import suppress
from typing import NamedTuple

import torch


def is_out_of_memory(error: BaseException) -> bool:
    """For the CPU's memory, torch raises a plain RuntimeError."""
    signs = ("DefaultCPUAllocator", "std::bad_alloc")
    is_torchs = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return is_torchs or isinstance(error, MemoryError | torch.OutOfMemoryError)


class PackedError(NamedTuple):
    """Strings and bytes alone, so that sending it cannot fail, whatever the error holds."""

    name: str
    text: str
    whole: bytes
    kinds: list[bytes]  # Its class and that one's bases.

    @classmethod
    def of(cls, error: BaseException) -> "PackedError":
        text, kinds = "", type(error).__mro__
        with suppress(Exception):
            text = str(error)
        return cls(type(error).__name__, text, _pickled(error), list(map(_pickled, kinds)))

    def unpack(self) -> BaseException:
        """The error itself, or else its words in the nearest class that this process can make."""
        with suppress(Exception):
            error: BaseException = pickle.loads(self.whole)
            if str(error) == self.text:  # Unpickling passes the message to `__init__` again.
                return error
        for pickled in self.kinds:
            with suppress(Exception):
                kind = pickle.loads(pickled)
                text = self.text if kind.__name__ == self.name else f"{self.name}: {self.text}"
                error = kind.__new__(kind)
                error.args = (text,)
                if self.text in str(error):
                    return error
        return RuntimeError(f"{self.name}: {self.text}")


def _pickled(value: object) -> bytes:
    with suppress(Exception):
        return pickle.dumps(value)
    return b""
