"""NumPy's, SciPy's and Matrix Market's files. Nothing is ever unpickled."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any

import numpy as np

from longtail.io.source import Source
from longtail.runtime.capacity import check_fits_memory

# NumPy reads a header as Python source, and SciPy takes an archive's arrays on trust.
_PARSER_ERRORS = (
    ArithmeticError, AttributeError, EOFError, LookupError, OSError, RuntimeError, SyntaxError,
    TokenError, TypeError, ValueError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip
_MATRIX_HEADER = re.compile(rb"%*MatrixMarket(.*\n(?:\s*%.*\n)*)", re.IGNORECASE)
# In a number, and no whole word: inf and nan are refused later, with their place.
_NOT_A_NUMBER = re.compile(
    rb"[^0-9\s](?:(?<=[0-9.][^.eE])|(?<=[0-9.][eE])(?![-+]?[0-9])|(?<=\.)[0-9]*\.)"
)


@contextmanager
def naming_parse_errors(source: Source) -> Iterator[None]:
    """Report a parser's error in this block as a ValueError that names the file."""
    try:
        yield
    except MemoryError as error:
        raise ValueError(f"{source.name} is damaged, or too large for memory: {error}") from None
    except _PARSER_ERRORS as error:
        if isinstance(error, ValueError | OSError) and source.name in str(error):
            raise
        if "pickle" in str(error) or "Python objects" in str(error):
            raise ValueError(
                f"{source.name} holds Python objects, which are never loaded; "
                "save numbers or fixed-width text"
            ) from None
        raise ValueError(f"{source.name} is truncated or damaged: {error}") from None


def load_npy(source: Source) -> np.ndarray:
    """Memory-mapped, unless the file is compressed or a pipe."""
    content = source.path_or_content
    with naming_parse_errors(source):
        if isinstance(content, bytes):
            return np.load(io.BytesIO(content))
        return np.load(content, mmap_mode="r")


class NpzArchive(Mapping[str, np.ndarray]):
    """The arrays of an `.npz` file, each read when it is asked for."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._content = source.path_or_content
        with self._open() as arrays:
            self._names = list(arrays)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        with self._open() as arrays:
            for member in (m for m in arrays.zip.infolist() if m.filename == f"{name}.npy"):
                check_fits_memory(member.file_size, f"the array {name!r} of {self._source.name}")
            return np.asarray(arrays[name])

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def find_any(self, names: tuple[str, ...]) -> str | None:
        """The first of these names that the file has, in any letter case."""
        return next((key for name in names for key in self if key.lower() == name), None)

    def main_array(self, names: tuple[str, ...]) -> str | None:
        """The name of the file's only array, or else `find_any(names)`."""
        return self._names[0] if len(self) == 1 else self.find_any(names)

    @property
    def is_sparse_matrix(self) -> bool:
        return {"format", "shape", "data"} <= set(self)

    def sparse_matrix(self) -> Any:
        """As `scipy.sparse.save_npz` wrote it; COO, with its indices checked."""
        from scipy import sparse

        with naming_parse_errors(self._source):
            matrix = sparse.load_npz(self._file())
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
            return sparse.coo_array(matrix)

    def _file(self) -> Any:
        return io.BytesIO(self._content) if isinstance(self._content, bytes) else self._content

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with naming_parse_errors(self._source), np.load(self._file()) as arrays:
            yield arrays


def _may_hold_bad_numbers(body: bytes) -> bool:
    """A quick test, which spares most files the slow search for `_NOT_A_NUMBER`."""
    marks = body.translate(None, b"0123456789")
    if marks.translate(None, b" \t\n.eE+-") or b".." in marks:
        return True
    shapes = body.translate(bytes.maketrans(b"123456789.E+\t\n", b"0000000000e-  "))
    codes = np.frombuffer(shapes, np.uint8)
    before_signs = codes[np.flatnonzero(codes == ord("-")) - 1]
    return bool((before_signs == ord("0")).any()) or b"e " in shapes or b"e- " in shapes


def load_matrix_market(source: Source) -> Any:
    """A dense array, or COO with a symmetric file's other triangle filled in."""
    from scipy import io as scipy_io
    from scipy import sparse

    text = b"".join(source.text_blocks()).strip() + b"\n"
    header = _MATRIX_HEADER.match(text)
    assert header is not None
    # SciPy reads a number up to the first character that it does not know, and drops the rest.
    body = text[header.end() :].replace(b"D", b"e").replace(b"d", b"e")
    if _may_hold_bad_numbers(body) and (odd := _NOT_A_NUMBER.search(body)):
        line = 1 + text.count(b"\n", 0, header.end() + odd.start())
        raise ValueError(f"{source.name}, line {line:,} holds something that is not a number")
    # Network Repository's files often start with one percent sign, which SciPy refuses.
    text = b"%%MatrixMarket" + header[1] + body
    with naming_parse_errors(source):
        rows, columns, entries, *_ = scipy_io.mminfo(io.BytesIO(text))
        check_fits_memory(16 * (rows + entries), f"{source.name}, of {rows:,} × {columns:,},")
        matrix = scipy_io.mmread(io.BytesIO(text))
    return sparse.coo_array(matrix) if sparse.issparse(matrix) else matrix
