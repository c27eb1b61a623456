"""A checksum for saved arrays: safetensors notices a short file, but not changed bytes."""

import json
import zlib
from collections.abc import Mapping, Sequence

import numpy as np


def checksum(texts: Sequence[str | None], arrays: Mapping[str, np.ndarray]) -> str:
    """CRC-32 of the texts, and of each array's name, type, shape and bytes. Files store it."""
    crc = zlib.crc32(json.dumps(texts).encode())
    for name in sorted(arrays):
        values = arrays[name]
        crc = zlib.crc32(json.dumps([name, values.dtype.name, values.shape]).encode(), crc)
        crc = zlib.crc32(values.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
