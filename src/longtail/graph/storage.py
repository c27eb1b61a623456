"""A graph on disk: a safetensors file of its arrays, with the format's version in the metadata."""

import json
import mmap
from typing import TYPE_CHECKING

import numpy as np
import safetensors
import safetensors.numpy

from longtail.graph import checks
from longtail.graph.order import EdgeOrder
from longtail.graph.parts import Parts
from longtail.runtime.arrays import as_input
from longtail.runtime.checksum import checksum
from longtail.runtime.saving import PathLike, atomic_write
from longtail.segments.structure import Segments

if TYPE_CHECKING:
    from longtail.hashing import Hasher

_FORMAT, _VERSION = "longtail.graph", "1"
_TYPES = {"I32": "<i4", "I64": "<i8", "F32": "<f4", "F64": "<f8"}


def save(path: PathLike, parts: Parts, hasher: "Hasher | None") -> None:
    metadata = {
        "format": _FORMAT,
        "version": _VERSION,
        "num_sources": str(parts.segments.num_sources),
        "num_given": str(parts.order.num_given),
    }
    if hasher is not None:
        if not hasattr(hasher, "to_json"):
            raise TypeError(f"hasher must be a Hasher, not {type(hasher).__name__}")
        metadata["hasher"] = hasher.to_json()
    metadata["crc32"] = _checksum(metadata, parts.arrays())
    with atomic_write(path) as temporary:
        try:
            safetensors.numpy.save_file(parts.arrays(), temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def load(path: PathLike) -> tuple[Parts, "Hasher | None"]:
    try:
        with open(path, "rb") as file, safetensors.safe_open(path, "numpy") as opened:
            metadata = opened.metadata() or {}
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a whole saved graph: {error}") from error
    if metadata.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a saved graph; Graph.save writes one")
    if (version := metadata.get("version")) != _VERSION:
        raise ValueError(f"{path} has the graph format version {version!r}; upgrade longtail")
    try:
        arrays = _arrays(mapped)
        if metadata["crc32"] != _checksum(metadata, arrays):
            raise ValueError("its checksum is wrong")
        parts = _checked(arrays, int(metadata["num_sources"]), int(metadata["num_given"]))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged graph: {error}") from error
    if "hasher" not in metadata:
        return parts, None
    from longtail.hashing import Hasher

    return parts, Hasher.from_json(metadata["hasher"])


def _checksum(metadata: dict[str, str], arrays: dict[str, np.ndarray]) -> str:
    return checksum([metadata.get(key) for key in ("num_sources", "num_given", "hasher")], arrays)


def _arrays(mapped: mmap.mmap) -> dict[str, np.ndarray]:
    """Views of the file's arrays. The library has checked the header, but would copy them."""
    data = 8 + int.from_bytes(mapped[:8], "little")
    header = json.loads(mapped[8:data])
    del header["__metadata__"]
    arrays = {}
    for name, entry in header.items():
        (size,), start = entry["shape"], data + entry["data_offsets"][0]
        arrays[name] = as_input(np.frombuffer(mapped, _TYPES[entry["dtype"]], size, start), name)
    return arrays


def _checked(arrays: dict[str, np.ndarray], num_sources: int, num_given: int) -> Parts:
    def positions(name: str, bound: int, size: int | None) -> np.ndarray | None:
        if name not in arrays:
            return None
        if size is not None and arrays[name].size != size:
            raise ValueError(f"{name} has {arrays[name].size} values, not {size}")
        return checks.node_ids(arrays[name], name, bound, "the count")[0]

    num_sources = checks.node_count(num_sources, "num_sources")
    columns = checks.node_ids(arrays["indices"], "indices", num_sources, "num_sources")[0]
    indptr = checks.row_pointers(arrays["indptr"], columns.size)
    stored = positions("stored", columns.size, None)
    listed = columns.size if stored is None else stored.size
    given = positions("given", num_given, listed)
    covers_all = stored is None or _covers(stored, columns.size)
    if not covers_all or (given is None and (stored is not None or num_given != listed)):
        raise ValueError("the order of its edges is incomplete")
    own_rows = positions("own_rows", num_sources, indptr.size - 1)
    weights = checks.constant_weights(arrays.get("weights"), columns.size)
    segments = Segments(indptr, columns, num_sources, own_rows)
    return Parts(segments, EdgeOrder(num_given, given, stored), weights)


def _covers(positions: np.ndarray, count: int) -> bool:
    """In pieces, because NumPy widens an index to 64 bits, and the file may be most of memory."""
    seen, step = np.zeros(count, bool), 1 << 22
    for start in range(0, positions.size, step):
        seen[positions[start : start + step]] = True
    return bool(seen.all())
