"""The file of a model or a delta: its version, and the checks that it is as it was written."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager

import numpy as np
from safetensors import SafetensorError

from longtail.models import safetensors_file
from longtail.models.row_blocks import RowBlocks, digest
from longtail.runtime.arrays import BFLOAT16
from longtail.runtime.checksum import checksum
from longtail.runtime.saving import PathLike

VERSION_1, VERSION_2 = "1", "2"  # A file has version 1 unless its contents need version 2.
_FORMAT = "longtail.model"
# Release 1 neither writes nor reads these.
_DIGEST_KEYS = (
    "digests",
    "fingerprint",
    "header_digest",
)
_BYTES_CHECKED_WHEN_MAPPED = 1 << 24
_MISMATCH = "its checksum does not match; copy or save it again"


@contextmanager
def blaming(path: PathLike, fault: str = "a damaged model") -> Iterator[None]:
    """Report an error in this block as a ValueError that says "`path` is `fault`"."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        SafetensorError,
        TypeError,
        ValueError,
    ) as error:
        if str(error).startswith(f"{path} is "):  # From a block inside this one.
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is {fault}: {cause}") from error


def write(
    path: PathLike, header: Mapping[str, str], arrays: Mapping[str, np.ndarray],
    digests: Mapping[str, str], inputs: Iterable[PathLike] = (),
) -> None:  # fmt: skip
    """`digests` has those that are known already."""
    header, stored = {"format": _FORMAT, **header}, safetensors_file.as_stored(arrays)
    header["bfloat16"] = json.dumps([n for n, values in arrays.items() if values.dtype == BFLOAT16])
    tensors = {name: RowBlocks.of(values) for name, values in stored.items()}
    header["digests"] = json.dumps({n: digests.get(n) or t.digest() for n, t in tensors.items()})
    if header["version"] == VERSION_1:
        header["crc32"] = _crc32(header, stored)
    header["header_digest"] = _header_digest(header, tensors)
    safetensors_file.write(path, header, stored, inputs)


class ModelFile:
    """A file with a sound header. Its methods' errors lack its name: call them under `blaming`."""

    def __init__(self, source: safetensors_file.SafetensorsFile) -> None:
        self.path, self._source = source.path, source
        with blaming(self.path, "not a whole saved model"):
            self.header = header = source.read_header()
        if header.get("format") != _FORMAT:
            raise ValueError(f"{self.path} is not a saved model; lt.save_model writes one")
        if (version := header.get("version")) not in (VERSION_1, VERSION_2):
            raise ValueError(
                f"{self.path} has the model format version {version!r}, and this longtail reads "
                f"versions {VERSION_1} and {VERSION_2}; upgrade longtail"
            )
        with blaming(self.path, "not a whole saved model"):
            self.tensors = source.find_tensors()
        self.is_delta = "delta" in header
        self.digests: dict[str, str] | None = None
        with blaming(self.path):
            if version != VERSION_1 or any(key in header for key in _DIGEST_KEYS):
                if header["header_digest"] != _header_digest(header, self.tensors):
                    raise ValueError(_MISMATCH)
                self.digests = json.loads(header["digests"])
            for name in json.loads(header["bfloat16"]):
                if self.tensors[name].dtype != np.uint16:
                    raise ValueError(f"{name} does not hold the bits of bfloat16")
                self.tensors[name] = self.tensors[name]._replace(dtype=BFLOAT16)

    def check_all(self) -> None:
        """Without keeping any tensor in memory."""
        if self.digests is None:
            if self.header["crc32"] != _crc32(
                self.header, safetensors_file.as_stored(self.mapped())
            ):
                raise ValueError(_MISMATCH)
        else:
            for name, rows in self.tensors.items():
                self.check(name, rows)

    def check_small(self) -> None:
        """The smallest tensors, as many as a quick start has time for."""
        left = _BYTES_CHECKED_WHEN_MAPPED
        for name, rows in sorted(self.tensors.items(), key=lambda pair: pair[1].nbytes):
            if (left := left - rows.nbytes) < 0:
                return
            self.check(name, rows)
        if self.digests is None:
            self.check_all()

    def check(self, name: str, rows: RowBlocks) -> None:
        """A file of release 1 has one sum for all its tensors, which only `check_all` can check."""
        if self.digests is not None and self.digests[name] != rows.digest():
            raise ValueError(_MISMATCH)

    def load(self, name: str) -> np.ndarray:
        values, filling = self._source.destination(name, self.tensors[name])
        if self.digests is None:
            filling.map_blocks(filling.read)
        self.check(name, filling)
        return values

    def mapped(self) -> dict[str, np.ndarray]:
        return self._source.mapped(self.tensors)


@contextmanager
def opened(path: PathLike) -> Iterator[ModelFile]:
    with closing(safetensors_file.SafetensorsFile(path)) as source:
        yield ModelFile(source)


def _crc32(header: Mapping[str, str], stored: Mapping[str, np.ndarray]) -> str:
    """Release 1's one sum of everything. It is still written, since that release requires it."""
    return checksum([header[key] for key in ("layers", "bfloat16", "metadata")], stored)


def _header_digest(header: Mapping[str, str], tensors: Mapping[str, RowBlocks]) -> str:
    texts = sorted(pair for pair in header.items() if pair[0] != "header_digest")
    forms = sorted((name, rows.dtype.name, rows.shape) for name, rows in tensors.items())
    return digest(json.dumps([texts, forms]).encode())
