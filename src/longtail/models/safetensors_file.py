"""A safetensors file. The library writes it and checks its header.

Here is what it cannot do: map a tensor, read one into our memory, and put one on a cache line.
"""

import json
import mmap
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO

import numpy as np
import safetensors
import safetensors.numpy

from longtail.models.row_blocks import BYTE, RowBlocks, as_bytes
from longtail.runtime.arrays import BFLOAT16, as_input, empty
from longtail.runtime.saving import PathLike, atomic_write

METADATA = "__metadata__"
_CACHE_LINE_BYTES = 64  # Rows that straddle cache lines take half as long again to look up.
# The library lays tensors out in this order of their types, and then by name.
_ORDER = ("U64", "I64", "F64", "F32", "U32", "I32", "F16", "U16", "I16", "I8", "U8")
_TYPES = {name: np.dtype(f"{name[0].lower()}{int(name[1:]) // 8}") for name in _ORDER}
_TYPES["BOOL"] = np.dtype(bool)
_TYPE_NAMES = {dtype: name for name, dtype in _TYPES.items()}
# Or Linux refuses a private mapping that is larger than memory. Python names it from 3.13 on.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def as_stored(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """NumPy has no bfloat16, so those tensors are stored as their bits."""
    return {n: v.view(np.uint16) if v.dtype == BFLOAT16 else v for n, v in arrays.items()}


def starts(arrays: Mapping[str, np.ndarray]) -> dict[str, int]:
    """Where the library will put each array, in its order. Only speed depends on this."""
    arrays, types, found, end = as_stored(arrays), list(_TYPE_NAMES), {}, 0
    for name in sorted(arrays, key=lambda name: (types.index(arrays[name].dtype), name)):
        found[name], end = end, end + arrays[name].nbytes
    return found


def spacer(arrays: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    """Zeros that bring an array to a cache line, if their name sorts just before its own."""
    return np.zeros(-starts(arrays)[name] % _CACHE_LINE_BYTES, BYTE).view(arrays[name].dtype)


def write(
    path: PathLike, header: Mapping[str, str], arrays: dict[str, np.ndarray],
    inputs: Iterable[PathLike],
) -> None:  # fmt: skip
    with atomic_write(path, inputs=inputs) as temporary:
        try:
            safetensors.numpy.save_file(arrays, temporary, _padded(header, arrays))
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def _padded(header: Mapping[str, str], arrays: Mapping[str, np.ndarray]) -> dict[str, str]:
    """With spaces that make the library's header end on a cache line."""
    entries: dict[str, object] = {METADATA: {**header, "padding": ""}}
    for name, start in starts(arrays).items():
        values = arrays[name]
        kind, span = _TYPE_NAMES[values.dtype], [start, start + values.nbytes]
        entries[name] = {"dtype": kind, "shape": values.shape, "data_offsets": span}
    size = 8 + len(json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode())
    return {**header, "padding": " " * (-size % _CACHE_LINE_BYTES)}


class SafetensorsFile:
    """An open file. After `close` each read opens it again, if it is still the same."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self._starts: dict[str, int] = {}
        self._file = open(path, "rb")  # noqa: SIM115
        self._identity = _identity(self._file)

    def close(self) -> None:
        self._file.close()

    def read_header(self) -> dict[str, str]:
        # By its descriptor, since a new file may have taken the name by now.
        with safetensors.safe_open(f"/dev/fd/{self._file.fileno()}", "numpy") as opened:
            slices = {name: opened.get_slice(name) for name in opened.offset_keys()}
            self._forms = {n: (s.get_dtype(), tuple(s.get_shape())) for n, s in slices.items()}
            header: dict[str, str] = opened.metadata() or {}
        if not header.get("padding", "").strip():
            header.pop("padding", None)
        return header

    def find_tensors(self) -> dict[str, RowBlocks]:
        """The library has checked that they follow each other up to the file's end."""
        tensors, start = {}, self._identity[0]
        for name, (kind, shape) in reversed(self._forms.items()):
            tensors[name] = self._rows(name, _TYPES[kind], shape)
            self._starts[name] = start = start - tensors[name].nbytes
        return tensors

    def destination(self, name: str, tensor: RowBlocks) -> tuple[np.ndarray, RowBlocks]:
        """New memory for a tensor, and rows that fill it as they are read."""
        matrix = as_bytes(values := empty(tensor.shape, tensor.dtype))
        return values, tensor._replace(read=lambda a, b: self._fill(matrix[a:b], name, a))

    def mapped(self, tensors: Mapping[str, RowBlocks]) -> dict[str, np.ndarray]:
        """On the file's own pages. Writing to one makes a copy of it for this process."""
        with self._opened() as file:
            pages = mmap.mmap(file.fileno(), self._identity[0], mmap.MAP_PRIVATE | _NO_RESERVE)
        return {
            name: as_input(np.ndarray(shape, dtype, pages, self._starts[name]), name)
            for name, (dtype, shape, _) in tensors.items()
        }

    def _rows(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> RowBlocks:
        def read(start: int, stop: int) -> np.ndarray:
            return self._fill(np.empty((stop - start, rows.row_bytes), BYTE), name, start)

        return (rows := RowBlocks(dtype, shape, read))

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
