"""Tables of 8-bit and 4-bit codes. A value is `code * scale + offset`, with its row's two numbers.

| | A row's bytes, little-endian |
|---|---|
| int8 | `dim` codes, then the scale and the offset as float32 |
| int4 | Two codes a byte, the even column in the low half; then scale and offset as bfloat16 |

The offset is the row's lowest value rounded down and the scale is rounded up, so the codes span
the row and a value is off by at most half its row's scale, before its one rounding to float32.
An int8 scale keeps 16 significant bits. So `code * scale` is always exact, and a table means the
same bits with and without a fused multiply-add.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import float32, float64, uint32

from longtail.runtime import arrays, profiling
from longtail.runtime.arrays import BFLOAT16, FLOAT32, FLOAT_TYPES, INT64, type_name
from longtail.runtime.integers import as_float64, store_bytes, store_nibbles
from longtail.runtime.kernel import Body, helper, kernel_family
from longtail.runtime.memory import Pointer, keep_loop_rolled
from longtail.runtime.tiling import plan
from longtail.runtime.vector import highest, load, total, where

BITS = {"int8": 8, "int4": 4}
LARGEST = 2.0**126  # Beyond it, a row's range may not be a float32.
_LANES = 8
_COPY_BYTES = 1 << 23  # A table that kernels cannot read is copied in pieces of this size.


def _code_bytes(dim: int, bits: int) -> int:
    return (dim * bits + 7) // 8


def row_bytes(dim: int, bits: int) -> int:
    return _code_bytes(dim, bits) + bits  # Two float32 are 8 bytes, and two bfloat16 are 4.


@dataclass(frozen=True, eq=False)
class Quantized:
    """A table that stands for float32 [n, dim]. `rows` is uint8 [n, row_bytes(dim, bits)].

    `rows` is neither copied nor read, so it may be a mapped file. Its shape is all that keeps a
    lookup inside it: any bytes are safe.
    """

    rows: np.ndarray
    bits: int
    dim: int

    dtype: ClassVar[np.dtype] = FLOAT32
    ndim: ClassVar[int] = 2

    def __post_init__(self) -> None:
        rows, bits, dim = self.rows, self.bits, self.dim
        if type(bits) is not int or bits not in BITS.values():
            raise ValueError(f"a quantized table's bits must be 8 or 4, not {bits!r}")
        if type(dim) is not int or dim < 1:
            raise ValueError(f"a quantized table's dim must be a positive int, not {dim!r}")
        if not isinstance(rows, np.ndarray) or rows.dtype != np.uint8:
            found = type_name(rows.dtype) if isinstance(rows, np.ndarray) else type(rows).__name__
            raise TypeError(f"a quantized table's rows must be an array of uint8, not {found}")
        if rows.shape[1:] != (row_bytes(dim, bits),):
            raise ValueError(
                f"an int{bits} table of width {dim} must have the shape "
                f"(rows, {row_bytes(dim, bits)}), not {rows.shape}"
            )
        if not rows.flags.c_contiguous:
            raise ValueError("a quantized table's rows must be contiguous; pass a copy of them")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.dim

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<int{self.bits} table of {len(self)} rows, {self.dim} wide>"

    def expand(self, rows: Any = ...) -> np.ndarray:
        """The float32 values that a lookup finds in `rows`, which is any NumPy index of rows."""
        codes, numbers = np.split(self.rows[rows], [-self.bits], axis=-1)
        numbers = arrays.convert(
            numbers.copy().view(FLOAT32 if self.bits == 8 else BFLOAT16), FLOAT32
        )
        values = np.empty((*codes.shape[:-1], self.dim), FLOAT32)
        if self.bits == 8:
            values[...] = codes
        else:
            values[..., ::2], values[..., 1::2] = codes & 15, codes[..., : self.dim // 2] >> 4
        values *= numbers[..., :1]
        values += numbers[..., 1:]
        return values


@helper
def _rounded(value: float, spare_bits: int, up: bool) -> float32:
    """The nearest float32 at or above `value`, or at or below, whose low bits are zero."""
    nearest, spare = float32(value), (1 << spare_bits) - 1
    word = np.int64(float32(nearest).view(uint32))
    if up == (value > 0):  # Away from zero.
        word += (abs(nearest) < abs(value)) + spare
    else:
        word -= abs(nearest) > abs(value)
    return uint32(word & ~spare).view(float32)


@helper
def _value(values: Pointer) -> float:
    return float64(total(load(values, 1, 1)))  # Indexing would give a 16-bit float's bits.


@helper
def _extremes(values: Pointer, dim: int) -> tuple[float, float]:
    """The lowest and the highest; both NaN if a value is not finite."""
    if dim < _LANES:
        low, high, poison = np.inf, -np.inf, 0.0
        for at in range(dim):
            value = _value(values + at)
            low, high, poison = min(low, value), max(high, value), poison + value * 0.0
    else:
        lows = highs = load(values + (dim - _LANES), _LANES, 1)
        zeros = lows - lows
        for at in range(0, dim - _LANES, _LANES):
            keep_loop_rolled()
            part = load(values + at, _LANES, 1)
            lows, highs = where(part < lows, part, lows), where(part > highs, part, highs)
            zeros += part - part
        low, high, poison = -highest(0.0 - lows), highest(highs), total(zeros)
    return low + poison, high + poison  # Which also turns -0 into 0, in whatever order it came.


@kernel_family
def _quantize(bits: int) -> Body:
    store_codes = store_bytes if bits == 8 else store_nibbles
    levels, number_bytes = (1 << bits) - 1, bits // 2
    spare_of_scale, spare_of_offset = (8, 0) if bits == 8 else (16, 16)

    def body(
        start: int, stop: int, worker: int,
        weight: Pointer, dim: int, out: Pointer, stride: int, first_bad: Pointer,
    ) -> None:  # fmt: skip
        whole = dim - dim % _LANES
        for i in range(start, stop):
            values, row = weight + i * dim, out + i * stride
            low, high = _extremes(values, dim)
            if not (low >= -LARGEST and high <= LARGEST):
                first_bad[worker] = min(first_bad[worker], i)
                return
            offset = float64(_rounded(low, spare_of_offset, False))
            # In a constant row the scale holds what the offset had no bits for.
            scale = _rounded((high - offset) / (levels if low < high else 1), spare_of_scale, True)
            per_step = 1.0 / float64(scale) if scale else 0.0
            for at in range(0, whole, _LANES):
                keep_loop_rolled()
                steps = (as_float64(load(values + at, _LANES, 1)) - offset) * per_step
                store_codes(row + (at * bits >> 3), steps + 0.5)
            for at in range(whole, dim):
                keep_loop_rolled()
                code = int((_value(values + at) - offset) * per_step + 0.5)
                if bits == 4 and at & 1:
                    code = code << 4 | row[at >> 1]
                row[at * bits >> 3] = code
            for place, number in ((stride - bits, scale), (stride - number_bytes, float32(offset))):
                word = float32(number).view(uint32) >> spare_of_offset
                for byte in range(number_bytes):
                    row[place + byte] = word >> 8 * byte

    return body


def bits_of(kind: Any) -> int:
    if not isinstance(kind, str) or kind not in BITS:
        raise ValueError(f'quantize must be "int8" or "int4", not {kind!r}')
    return BITS[kind]


def quantize(weight: Any, kind: str, *, name: str = "weight", numbers: Any = None) -> Quantized:
    """A row's bytes depend on its values alone, on every machine.

    An error calls the table `name`, and row i `numbers[i]`, for rows taken out of a larger table.
    """
    bits, table = bits_of(kind), arrays.view(weight, name)
    if not (table.dtype in FLOAT_TYPES or table.dtype.newbyteorder("=") in FLOAT_TYPES):
        raise TypeError(
            f"{name} must be float32, float64, float16 or bfloat16 to be quantized, "
            f"not {type(weight).__name__ if table.dtype == object else table.dtype}"
        )
    if table.ndim != 2 or table.shape[1] == 0:
        raise ValueError(f"{name} must have the shape (rows, dim), dim > 0, not {table.shape}")
    count, dim = table.shape
    out = arrays.empty((count, row_bytes(dim, bits)), np.dtype(np.uint8))
    step = max(1, _COPY_BYTES // (dim * table.itemsize))
    with profiling.record("quantize", table.nbytes + out.nbytes):
        for begin in range(0, count, step):
            part = arrays.as_input(table[begin : begin + step], name)
            tiles = plan(len(part), item_ns=20 + dim / 2, item_bytes=dim * table.itemsize)
            first_bad = np.full(tiles.workers, len(part), INT64)
            _quantize(bits).run(tiles, part, dim, out[begin:], out.shape[1], first_bad)
            if (bad := int(first_bad.min())) < len(part):
                row = begin + bad if numbers is None else numbers[begin + bad]
                raise _unfit(part[bad], f"{name}[{row}, ")
    return Quantized(out, bits, dim)


def _unfit(row: np.ndarray, place: str) -> ValueError:
    values = arrays.convert(row, arrays.FLOAT64)
    column = int(np.argmin(np.abs(values) <= LARGEST))
    return ValueError(
        f"{place}{column}] is {values[column]:g}, but only finite values within ±{LARGEST:.2g} "
        "can be quantized; repair that row, or leave the table unquantized"
    )
