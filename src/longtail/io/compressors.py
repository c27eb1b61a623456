"""Compressing a file as it is written.

Neither xopen nor Arrow's own streams can write checksums for Zstandard and LZ4.
"""

import bz2
import gzip
import lzma
import sys
from collections.abc import Callable
from typing import Any


def _zstd(file: Any) -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    options: dict[int, int] = {
        zstd.CompressionParameter.compression_level: 1,
        zstd.CompressionParameter.checksum_flag: 1,
    }
    return zstd.ZstdFile(file, "wb", options=options)


def _lz4(file: Any) -> Any:
    import lz4.frame

    return lz4.frame.LZ4FrameFile(file, "wb", content_checksum=True)


COMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": lambda file: bz2.open(file, "wb"),  # noqa: SIM115
    ".xz": lambda file: lzma.open(file, "wb"),  # noqa: SIM115
    ".zst": _zstd,
    ".lz4": _lz4,
}
