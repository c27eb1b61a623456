"""The safetensors layout.

That library neither puts rows on cache lines, nor reads into given memory, nor tells where a
tensor lies.
"""

import json
import math
import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from longtail.models.blocks import BYTE, LINE, Rows, allocate, as_bytes
from longtail.runtime.arrays import BFLOAT16, as_input
from longtail.runtime.saving import PathLike

METADATA = "__metadata__"
_MOST_HEADER_BYTES = 100_000_000  # The format's own limit.
_TYPES = {"BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}")
    for kind, sizes in {"u": (1, 2, 4, 8), "i": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
    for size in sizes
}
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}


def stored_type(dtype: np.dtype) -> np.dtype:
    """NumPy has no bfloat16, so those tensors are stored as their bits."""
    return np.dtype(np.uint16) if dtype == BFLOAT16 else dtype


def write(path: PathLike, header: Mapping[str, str], tensors: Mapping[str, Rows]) -> None:
    # The format allows no gaps. In this order, rows that fill cache lines also start on them.
    order = sorted(tensors, key=lambda name: (-math.gcd(tensors[name].nbytes, LINE), name))
    entries: dict[str, Any] = {METADATA: dict(header)}
    end = 0
    for name in order:
        dtype, shape, _ = tensor = tensors[name]
        span = [end, end := end + tensor.nbytes]
        kind = _TYPE_NAMES[stored_type(dtype)]
        entries[name] = {"dtype": kind, "shape": shape, "data_offsets": span}
    if len(text := _encode(entries)) > _MOST_HEADER_BYTES:
        raise ValueError(
            f"metadata and the parts' names take {len(text):,} bytes, and a file holds "
            f"{_MOST_HEADER_BYTES:,}; save large values as arrays"
        )
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in order:
            file.writelines(block.data for block in tensors[name].blocks())


def _encode(entries: Mapping[str, Any]) -> bytes:
    text = json.dumps(entries, separators=(",", ":")).encode()
    return text + b" " * (-(8 + len(text)) % LINE)


class Container:
    """A file whose header is read. After `close` each read opens it again, if it is the same."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.tensors: dict[str, Rows] = {}
        self._starts: dict[str, int] = {}
        self._mapping: mmap.mmap | None = None
        self._file = open(path, "rb")  # noqa: SIM115
        self._identity = _identity(self._file)

    def close(self) -> None:
        self._file.close()

    def read_header(self) -> dict[str, str]:
        size = int.from_bytes(self._file.read(8), "little")
        if not 0 < size <= min(self._identity[0] - 8, _MOST_HEADER_BYTES):
            raise ValueError("it is shorter than its header, or no safetensors file")
        self._text = self._file.read(size)
        self._entries = json.loads(self._text.decode())
        header = self._entries.get(METADATA) or {}
        if not all(isinstance(value, str) for value in header.values()):
            raise ValueError("its header is not text")
        return header

    def find_tensors(self) -> None:
        """They must fill the file exactly, so no read and no mapped page lies beyond its end."""
        end = first = 8 + len(self._text)
        entries = [(name, entry) for name, entry in self._entries.items() if name != METADATA]
        for name, entry in sorted(entries, key=lambda pair: pair[1]["data_offsets"]):
            dtype, shape = _TYPES[entry["dtype"]], tuple(entry["shape"])
            if not all(type(size) is int and size >= 0 for size in shape):
                raise ValueError(f"{name} has the shape {shape}")
            self._starts[name] = end
            self.tensors[name] = self._rows(name, dtype, shape)
            if entry["data_offsets"] != [
                end - first,
                (end := end + self.tensors[name].nbytes) - first,
            ]:
                raise ValueError(f"{name} is not where its shape puts it")
        if end != self._identity[0]:
            raise ValueError(f"it has {self._identity[0]:,} bytes, and its header tells of {end:,}")

    def is_as_written(self) -> bool:
        """Whether even the header's spacing, which means nothing, is as `write` left it."""
        return self._text == _encode(self._entries)

    def destination(self, name: str) -> tuple[np.ndarray, Rows]:
        """New memory for a tensor, and rows that fill it as they are read."""
        tensor = self.tensors[name]
        matrix = as_bytes(values := allocate(tensor.shape, tensor.dtype))
        return values, tensor._replace(read=lambda a, b: self._fill(matrix[a:b], name, a))

    def mapped(self, name: str) -> np.ndarray:
        """On the file's own pages. Writing to one makes a copy of it for this process."""
        if self._mapping is None:
            self._mapping = mmap.mmap(
                self._file.fileno(), self._identity[0], access=mmap.ACCESS_COPY
            )
        dtype, shape, _ = self.tensors[name]
        return as_input(np.ndarray(shape, dtype, self._mapping, self._starts[name]), name)

    def _rows(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> Rows:
        def read(start: int, stop: int) -> np.ndarray:
            return self._fill(np.empty((stop - start, rows.row_bytes), BYTE), name, start)

        return (rows := Rows(dtype, shape, read))

    def _fill(self, matrix: np.ndarray, name: str, row: int) -> np.ndarray:
        left, at = matrix.reshape(-1), self._starts[name] + row * matrix.shape[1]
        with self._opened() as file:
            while left.size:
                if not (count := os.preadv(file.fileno(), [left.data], at)):
                    raise ValueError("it was cut short while it was read")
                left, at = left[count:], at + count
        return matrix

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        if not self._file.closed:
            yield self._file
            return
        with open(self.path, "rb") as file:
            if _identity(file) != self._identity:
                raise ValueError(f"{self.path} changed while it was read; try again")
            yield file


def _identity(file: IO[bytes]) -> tuple[int, int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_ino, status.st_mtime_ns
