"""A checksum for saved arrays: safetensors notices a short file, but not changed bytes."""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

Blocks = tuple[np.dtype, tuple[int, ...], Iterable[np.ndarray]]  # A type, a shape and the values.


def checksum(texts: Sequence[str | None], arrays: Mapping[str, np.ndarray]) -> str:
    """CRC-32 of the texts, and of each array's name, type, shape and bytes. Files store it."""
    return checksum_in_blocks(texts, {n: (v.dtype, v.shape, [v]) for n, v in arrays.items()})


def checksum_in_blocks(texts: Sequence[str | None], arrays: Mapping[str, Blocks]) -> str:
    crc = zlib.crc32(json.dumps(texts).encode())
    for name in sorted(arrays):
        dtype, shape, blocks = arrays[name]
        crc = zlib.crc32(json.dumps([name, dtype.name, shape]).encode(), crc)
        for values in blocks:
            crc = zlib.crc32(values.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
