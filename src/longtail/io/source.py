"""A file or a pipe as bytes: decompressed, and as UTF-8 if text."""

import codecs
import io
import os
import re
import stat
import sys
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import charset_normalizer
import numpy as np
from xopen import xopen

from longtail.io.formats import ZIP, recognise
from longtail.runtime.saving import PathLike

_BLOCK_BYTES = 1 << 22
MAX_ROW_BYTES = 1 << 24
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")

_HEAD_BYTES = 1 << 20
_LZ4 = b"\x04\x22\x4d\x18"
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# The longest start of a file that cuts no character in two, in any of those encodings.
_WHOLE_CHARACTERS = re.compile(rb"(?s)(?:....){0,1023}..[\0-\x7f]{2}|")


class EmptyError(ValueError):
    """An error for a file on its own, and none for one part among others."""


class Lines(NamedTuple):
    data: bytes  # Each line ends with a line feed.
    first: int  # The number of the first, from 1.


class _Pipe(io.RawIOBase):
    """Returns to Python after each read, or a signal could wait for an idle pipe's next bytes."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto1(buffer)
        return size + self._file.readinto(buffer[size:8]) if size else 0  # A whole magic number.


class Source:
    """An open file; "-" is standard input. `kind` is as `recognise` gives it."""

    def __init__(self, path: PathLike, encoding: str | None = None) -> None:
        self.path = os.fspath(path)
        self.name = "standard input" if self.path == "-" else self.path
        self.suffix = plain_suffix(self.path)
        self.size: int | None = None
        self._line = 0
        with ExitStack() as files:
            self._raw = io.BufferedReader(self._open(files))
            self._stream = self._checked(self._decompressed, files)
            self._head = self._checked(self._stream.read, _HEAD_BYTES)
            if not self._head.strip(b"\r\n") and len(self._head) < _HEAD_BYTES:
                raise EmptyError(f"{self.name} is empty")
            self.encoding = _encoding_of(self._head, encoding)
            self.kind = recognise(self.name, self.suffix, self._head, self.encoding)
            self._files = files.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    @property
    def head_text(self) -> str:
        """For a look before the file is read."""
        return self._head.decode(self.encoding, "replace").lstrip("\ufeff")

    def share_read(self) -> float:
        return min(1.0, self._raw.tell() / self.size) if self.size else 0.0

    @cached_property
    def path_or_content(self) -> str | bytes:
        """The path of a plain file, or else the whole content, for formats that need to seek."""
        is_plain = self._stream is self._raw and self.size is not None
        return self.path if is_plain else b"".join(self._blocks())

    def text_blocks(self) -> Iterator[bytes]:
        """The content as UTF-8 with no byte-order mark, and every line end a line feed."""
        blocks = self._blocks()
        if self.encoding != "utf-8":
            blocks = map(str.encode, codecs.iterdecode(blocks, self.encoding))
        skipped = codecs.BOM_UTF8
        while (block := self._checked(next, blocks, None)) is not None:
            block, skipped = block.removeprefix(skipped), b"\n" * block.endswith(b"\r")
            yield block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block

    def line_blocks(self) -> Iterator[Lines]:
        self._line, rest = 1, b""
        for text in self.text_blocks():
            if end := text.rfind(b"\n") + 1:
                lines, rest = rest + memoryview(text)[:end], b""
                yield Lines(lines, self._line)
                self._line += int(np.count_nonzero(np.frombuffer(lines, np.uint8) == ord("\n")))
            rest += text[end:]
            if len(rest) > MAX_ROW_BYTES:
                limit = f"{MAX_ROW_BYTES >> 20} MiB"
                raise ValueError(f"{self.name}, line {self._line:,}: the row is over {limit} long")
        if rest:
            yield Lines(rest + b"\n", self._line)

    def _open(self, files: ExitStack) -> Any:
        if self.path == "-":
            return _Pipe(sys.stdin.buffer)
        file = files.enter_context(io.FileIO(self.path))
        status = os.fstat(file.fileno())
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        file.name = ""  # Or xopen would believe the suffix, and browsers unpack files under theirs.
        return _Pipe(io.BufferedReader(file)) if self.size is None else file

    def _blocks(self) -> Iterator[bytes]:
        for stream in (io.BytesIO(self._head), self._stream):
            while block := self._checked(stream.read, _BLOCK_BYTES):
                yield block

    def _checked(self, read: Any, *arguments: Any) -> Any:
        reached = f"; it was read as far as line {self._line:,}" if self._line else ""
        try:
            return read(*arguments)
        except UnicodeError as error:
            problem = f"is not {getattr(error, 'encoding', 'Unicode')} text (pass --encoding)"
            raise ValueError(f"{self.name} is truncated, or {problem}{reached}") from None
        except (ImportError, MemoryError, ValueError):
            raise
        except Exception as error:  # Each decompressor has an error class of its own.
            raise ValueError(f"{self.name} is truncated or damaged ({error}){reached}") from None

    def _decompressed(self, files: ExitStack) -> Any:
        """xopen recognises every compression but LZ4 and zip, and gives a plain file back."""
        if (start := self._raw.peek(4)[:4]) == _LZ4:
            import lz4.frame

            return lz4.frame.open(self._raw)
        if start != ZIP or self.size is None or self.suffix == ".npz":
            return xopen(self._raw, "rb", threads=0)
        archive = files.enter_context(zipfile.ZipFile(self.path))
        names = [n for n in archive.namelist() if not n.startswith("__MACOSX/") and n[-1:] != "/"]
        if all(name.endswith(".npy") for name in names):
            return self._raw
        if len(names) > 1:
            sheet = "[Content_Types].xml" in names or "mimetype" in names
            advice = "a workbook; save it as CSV" if sheet else "several files; unpack it"
            raise ValueError(f"{self.name} holds {advice}")
        self.suffix = plain_suffix(names[0])
        return archive.open(names[0])


def _encoding_of(head: bytes, requested: str | None) -> str:
    """A byte-order mark overrules `requested`, which may be meant for another file."""
    sample = _WHOLE_CHARACTERS.findall(head[:4096])[0] if head[4096:] else head[: len(head) & ~1]
    # Ids read as noise in any encoding, so no threshold rejects one. Nearly any bytes would then
    # pass for UTF-16, cp1252 text among them; but a real table in UTF-16 has zero bytes.
    unicode = _UNICODE if b"\0" in sample else _UNICODE[:2]
    found = charset_normalizer.from_bytes(sample, threshold=np.inf, cp_isolation=unicode).best()
    name = (
        found.encoding
        if found is not None and (found.bom or not requested)
        else requested or "utf-8"
    )
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"unknown encoding {requested!r}; try cp1252 or utf-16") from None
    return codecs.lookup(name).name


def plain_suffix(path: PathLike) -> str:
    """The lower-case suffix under any compression: ".csv" for "a.CSV.gz"."""
    name = Path(os.fspath(path).lower())
    return (name.with_suffix("") if name.suffix in COMPRESSED_SUFFIXES else name).suffix
