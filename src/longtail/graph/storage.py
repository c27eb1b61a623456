"""A graph on disk: a safetensors file of its arrays, with the format's version in the metadata."""

import json
import mmap

import numpy as np
import safetensors
import safetensors.numpy

from longtail.graph.adjacency import Adjacency
from longtail.hashing import Hasher
from longtail.runtime.arrays import as_input
from longtail.runtime.checksum import checksum
from longtail.runtime.dispatch import host
from longtail.runtime.saving import PathLike, atomic_write
from longtail.segments.factoring import pattern_of

_FORMAT, _VERSION = "longtail.graph", "1"
_TYPES = {"I32": "<i4", "I64": "<i8", "F32": "<f4", "F64": "<f8"}


def save(path: PathLike, adjacency: Adjacency, hasher: Hasher | None) -> None:
    metadata = {
        "format": _FORMAT,
        "version": _VERSION,
        "num_sources": str(adjacency.segments.num_sources),
        "num_given": str(adjacency.order.num_inputs),
    }
    if pattern_of(adjacency.segments) is not None:
        metadata["factored"] = "true"  # Outside the checksum, so that release 1 reads the file.
    if hasher is not None:
        if not hasattr(hasher, "to_json"):
            raise TypeError(f"hasher must be a Hasher, not {type(hasher).__name__}")
        metadata["hasher"] = hasher.to_json()
    metadata["crc32"] = _checksum(metadata, adjacency.arrays())
    with atomic_write(path) as temporary:
        try:
            safetensors.numpy.save_file(adjacency.arrays(), temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def load(path: PathLike) -> tuple[Adjacency, Hasher | None]:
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
        counts = int(metadata["num_sources"]), int(metadata["num_given"])
        adjacency = Adjacency.checked(host(), arrays, *counts)
        if "factored" in metadata:
            adjacency = adjacency.factored()
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged graph: {error}") from error
    return adjacency, Hasher.from_json(metadata["hasher"]) if "hasher" in metadata else None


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
