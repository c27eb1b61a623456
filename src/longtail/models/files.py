"""The file of a model or a delta: its version, and the checks that it is as it was written."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager

import numpy as np

from longtail.models import container
from longtail.models.blocks import Rows, digest
from longtail.runtime.arrays import BFLOAT16
from longtail.runtime.checksum import checksum_in_blocks
from longtail.runtime.saving import PathLike, atomic_write

FIRST, SECOND = "1", "2"  # Versions. A file has the first unless its contents need the second.
_FORMAT = "longtail.model"
_SUMMED = ("layers", "bfloat16", "metadata")
_ADDED = ("digests", "fingerprint", "header_digest")  # Release 1 neither writes nor reads these.
_SEALED = ("version", *_SUMMED, "crc32", "aliases", "quantized", "delta", "digests", "fingerprint")
_CHECKED_WHEN_MAPPED = 1 << 24  # Bytes.
_MISMATCH = "its checksum does not match; copy or save it again"


@contextmanager
def blaming(path: PathLike, fault: str = "a damaged model") -> Iterator[None]:
    """Whatever makes no sense in this block is the file's fault."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        if str(error).startswith(f"{path} is "):  # From a block inside this one.
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is {fault}: {cause}") from error


def write(
    path: PathLike, header: Mapping[str, str], tensors: Mapping[str, Rows],
    digests: Mapping[str, str], inputs: Iterable[PathLike] = (),
) -> None:  # fmt: skip
    """`digests` has those that are known already."""
    header = {"format": _FORMAT, **header}
    header["bfloat16"] = json.dumps([n for n, rows in tensors.items() if rows.dtype == BFLOAT16])
    header["digests"] = json.dumps({n: digests.get(n) or t.digest() for n, t in tensors.items()})
    if header["version"] == FIRST:
        header["crc32"] = _crc32(header, tensors)
    header["header_digest"] = _header_digest(header, tensors)
    with atomic_write(path, inputs=inputs) as temporary:
        container.write(temporary, header, tensors)


class File:
    """A file with a sound header. Its methods' errors lack its name: call them under `blaming`."""

    def __init__(self, source: container.Container) -> None:
        self.path, self._source, self.tensors = source.path, source, source.tensors
        with blaming(self.path, "not a whole saved model"):
            self.header = header = source.read_header()
        if header.get("format") != _FORMAT:
            raise ValueError(f"{self.path} is not a saved model; lt.save_model writes one")
        if (version := header.get("version")) not in (FIRST, SECOND):
            raise ValueError(
                f"{self.path} has the model format version {version!r}, and this longtail reads "
                f"versions {FIRST} and {SECOND}; upgrade longtail"
            )
        with blaming(self.path, "not a whole saved model"):
            source.find_tensors()
        self.is_delta = "delta" in header
        self.digests: dict[str, str] | None = None
        with blaming(self.path):
            if version != FIRST or any(key in header for key in _ADDED):
                is_sealed = header["header_digest"] == _header_digest(header, self.tensors)
                if not is_sealed or (self.is_delta and not source.is_as_written()):
                    raise ValueError(_MISMATCH)
                self.digests = json.loads(header["digests"])
            for name in json.loads(header["bfloat16"]):
                if self.tensors[name].dtype != np.uint16:
                    raise ValueError(f"{name} does not hold the bits of bfloat16")
                self.tensors[name] = self.tensors[name]._replace(dtype=BFLOAT16)

    def check_all(self) -> None:
        """Without holding more than a block."""
        if self.digests is None and self.header["crc32"] != _crc32(self.header, self.tensors):
            raise ValueError(_MISMATCH)
        for name, rows in self.tensors.items():
            self.check(name, rows)

    def check_small(self) -> None:
        """The smallest tensors, as many as a quick start has time for."""
        left = _CHECKED_WHEN_MAPPED
        for name, rows in sorted(self.tensors.items(), key=lambda pair: pair[1].nbytes):
            if (left := left - rows.nbytes) < 0:
                return
            self.check(name, rows)
        if self.digests is None:
            self.check_all()

    def check(self, name: str, rows: Rows) -> None:
        """A file of release 1 has one sum for all its tensors, which only `check_all` can check."""
        if self.digests is not None and self.digests[name] != rows.digest():
            raise ValueError(_MISMATCH)

    def load(self, name: str) -> np.ndarray:
        values, filling = self._source.destination(name)
        if self.digests is None:
            filling.each(filling.read)
        self.check(name, filling)
        return values

    def mapped(self, name: str) -> np.ndarray:
        return self._source.mapped(name)


@contextmanager
def opened(path: PathLike) -> Iterator[File]:
    with closing(container.Container(path)) as source:
        yield File(source)


def _crc32(header: Mapping[str, str], tensors: Mapping[str, Rows]) -> str:
    arrays = {n: (container.stored_type(t.dtype), t.shape, t.blocks()) for n, t in tensors.items()}
    return checksum_in_blocks([header[key] for key in _SUMMED], arrays)


def _header_digest(header: Mapping[str, str], tensors: Mapping[str, Rows]) -> str:
    forms = sorted((n, container.stored_type(t.dtype).name, t.shape) for n, t in tensors.items())
    return digest(json.dumps([[header.get(key) for key in _SEALED], forms]).encode())
