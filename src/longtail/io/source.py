"""A file or a pipe as bytes: decompressed, recognised by its content, and as UTF-8 if text."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import stat
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from longtail.runtime.saving import PathLike

BLOCK_BYTES = 1 << 22
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")
# What the decompressors raise on a file that was cut short or damaged.
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

_HEAD_BYTES = 4096
_ZIP = b"PK\x03\x04"
_DECOMPRESSORS: dict[tuple[bytes, ...], Any] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\x00",): lzma.open,
    (b"\x28\xb5\x2f\xfd",): lambda raw: pa.CompressedInputStream(raw, "zstd"),
    (b"\x04\x22\x4d\x18",): lambda raw: pa.CompressedInputStream(raw, "lz4"),
}
_MAGIC = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"\x93NUMPY": "npy",
    _ZIP: "npz",
}
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


class DamagedError(ValueError):
    """The bytes stop or make no sense part-way through the file."""


class _Peeked(io.RawIOBase):
    """A stream whose first bytes have been looked at, which a pipe could not give again."""

    def __init__(self, stream: Any) -> None:
        self.head = self._unread = stream.read(_HEAD_BYTES)
        self._stream = stream
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(BLOCK_BYTES), b""))
        data, self._unread = self._unread[:size], self._unread[size:]
        if len(data) < size:
            data += self._stream.read(size - len(data))
        self.bytes_read += len(data)
        return data


class Source:
    """An open input; "-" is standard input.

    `kind` is "text", "parquet", "arrow", "npy", "npz", "mtx" or "json".
    """

    def __init__(self, path: PathLike, encoding: str | None = None) -> None:
        self.path = os.fspath(path)
        self.name = "standard input" if self.path == "-" else self.path
        self.suffix = plain_suffix(self.path)
        self.size: int | None = None
        with ExitStack() as files:
            if self.path == "-":
                file = sys.stdin.buffer
            else:
                file = files.enter_context(open(self.path, "rb"))
                status = os.fstat(file.fileno())
                self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
            self._raw = _Peeked(file)
            try:
                self._stream = self._decompressed(files)
            except (*DAMAGE, NotImplementedError, UnicodeError) as error:  # Also a zip's index.
                raise self._damaged(error) from None
            self._encoding = self._choose_encoding(encoding)
            self.kind = self._recognise()
            self._files = files.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def share_read(self) -> float:
        return min(1.0, self._raw.bytes_read / self.size) if self.size else 0.0

    def seekable(self) -> str | bytes:
        """The path of a plain file, or else the whole content, for formats that need to seek."""
        if self._stream is self._raw and self.size is not None:
            return self.path
        return b"".join(self._blocks())

    def text_blocks(self) -> Iterator[bytes]:
        """The content as UTF-8 with no byte-order mark, and every line end a line feed."""
        blocks = self._blocks() if self._encoding == "utf-8" else self._transcoded()
        after_return = False
        for index, block in enumerate(blocks):
            if index == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
            if after_return:
                block = block.removeprefix(b"\n")
            after_return = block.endswith(b"\r")
            if b"\r" in block:
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if block:
                yield block

    def _blocks(self) -> Iterator[bytes]:
        try:
            while block := self._stream.read(BLOCK_BYTES):
                yield block
        except DAMAGE as error:
            raise self._damaged(error) from None

    def _transcoded(self) -> Iterator[bytes]:
        try:
            for text in codecs.iterdecode(self._blocks(), self._encoding):
                yield text.encode()
        except UnicodeError as error:
            raise DamagedError(
                f"{self.name} is truncated, or is not {self._encoding} text ({error}); "
                "name its encoding with --encoding"
            ) from None

    def _damaged(self, error: Exception) -> DamagedError:
        return DamagedError(f"{self.name} is truncated or damaged ({error})")

    def _decompressed(self, files: ExitStack) -> _Peeked:
        for magic, decompressor in _DECOMPRESSORS.items():
            if self._raw.head.startswith(magic):
                return _Peeked(files.enter_context(decompressor(self._raw)))
        if not self._raw.head.startswith(_ZIP) or self.size is None or self.suffix == ".npz":
            return self._raw
        archive = files.enter_context(zipfile.ZipFile(self.path))
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        names = [name for name in names if not name.endswith("/")]
        if all(name.endswith(".npy") for name in names):
            return self._raw
        if len(names) > 1:
            sheet = "[Content_Types].xml" in names or "mimetype" in names
            advice = "a workbook; save it as CSV" if sheet else "several files; unpack it"
            raise ValueError(f"{self.name} holds {advice}")
        self.suffix = plain_suffix(names[0])
        try:
            return _Peeked(files.enter_context(archive.open(names[0])))
        except RuntimeError as error:  # A password, or an unknown method.
            raise ValueError(f"{self.name} cannot be unpacked: {error}") from None

    def _choose_encoding(self, given: str | None) -> str:
        head = self._stream.head
        for mark, encoding in _MARKS.items():
            if head.startswith(mark):
                return encoding
        if given is not None:
            try:
                "".encode(given)
            except LookupError:
                raise ValueError(f"unknown encoding {given!r}; try cp1252 or utf-16") from None
            return codecs.lookup(given).name
        # UTF-16 with no mark: every other byte of its ASCII is zero.
        even, odd = head[0::2].count(0), head[1::2].count(0)
        if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 50:
            return "utf-16-le" if odd > even else "utf-16-be"
        return "utf-8"

    def _recognise(self) -> str:
        head = self._stream.head
        for magic, kind in _MAGIC.items():
            if head.startswith(magic):
                return kind
        if not head:
            raise ValueError(f"{self.name} is empty")
        text = head.decode(self._encoding, "replace").lstrip("\ufeff \t\r\n")
        if "\0" in text:
            raise ValueError(
                f"{self.name} is not text, Parquet, Arrow, .npy or .npz; "
                "if it is text, name its encoding with --encoding"
            )
        if text.startswith("%") and text.lstrip("%").lower().startswith("matrixmarket"):
            return "mtx"
        if self.suffix == ".json" or (text[:1] == "{" and text[1:].lstrip()[:1] == '"'):
            return "json"
        return "text"


def input_files(*paths: str | None) -> list[str]:
    """The names that an output must not replace, with a file on standard input among them."""
    return ["/dev/stdin" if path == "-" else path for path in paths if path]


def plain_suffix(path: PathLike) -> str:
    """The lower-case suffix under any compression: ".csv" for "a.CSV.gz"."""
    name = Path(os.fspath(path).lower())
    return (name.with_suffix("") if name.suffix in COMPRESSED_SUFFIXES else name).suffix
