"""A model on disk: a safetensors file, whose metadata says which tensors make which layers."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from longtail.models import embedding, gat, gcn, gin, hetero, sage, stack
from longtail.models.layer import Layer, Saved
from longtail.runtime.arrays import BFLOAT16, FLOAT32, as_input, convert
from longtail.runtime.checksum import checksum
from longtail.runtime.dispatch import front_end
from longtail.runtime.saving import PathLike, atomic_write

_CONVS: dict[str, Callable[[Saved], Layer]] = {
    "SAGEConv": sage.SAGEConv,
    "GCNConv": gcn.GCNConv,
    "GATConv": gat.GATConv,
    "GINConv": gin.GINConv,
}
KINDS: dict[str, Callable[[Saved], Layer]] = {
    "HashedEmbedding": embedding.HashedEmbedding,
    "HashedEmbeddingBag": embedding.HashedEmbeddingBag,
    **_CONVS,
    "GraphSAGE": sage.GraphSAGE,
    "Stack": lambda saved: stack.Stack(saved, _CONVS),
    "HeteroSAGEConv": hetero.HeteroSAGEConv,
}

_FORMAT, _VERSION = "longtail.model", "1"


class Model(Mapping[str, Any]):
    """A loaded model: its layers and NumPy arrays by name, and its `metadata`."""

    def __init__(self, parts: dict[str, Any], metadata: dict[str, Any]) -> None:
        self._parts, self.metadata = parts, metadata

    def __getitem__(self, name: str) -> Any:
        if name not in self._parts:
            raise KeyError(f"the model has no {name!r}; it has {list(self._parts)}")
        return self._parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return f"Model({', '.join(self._parts)})"


def save_model(model: Any, path: PathLike, *, metadata: Mapping[str, Any] | None = None) -> None:
    """Save longtail's layers and plain tensors by name, for `load_model`.

    `model` is a dict of layers, tensors, arrays, torch modules and MindSpore Cells, or one module
    or Cell, whose parts keep their dotted names. `metadata` is a dict of anything that JSON holds.
    """
    if _is_layer(model) or _members(model) is None:
        raise TypeError(
            f"model must be a dict, or a torch module or Cell that holds layers, not a bare "
            f"{type(model).__name__}; give it a name, as in {{'name': layer}}"
        )
    if metadata is None:
        metadata = model.metadata if isinstance(model, Model) else {}
    layers: dict[str, Any] = {}
    arrays: dict[str, np.ndarray] = {}
    taken: set[str] = set()
    for name, part in _parts(model, ""):
        tensors = {name: part}
        if isinstance(part, Saved):
            layers[name] = {"kind": part.kind, "config": part.config, "tensors": [*part.tensors]}
            tensors = {f"{name}.{key}": value for key, value in part.tensors.items()}
        if twice := {name, *tensors} & (taken | {"__metadata__"}):
            raise ValueError(f"the name {min(twice)!r} is taken; give each part its own")
        taken |= {name, *tensors}
        arrays |= {key: _as_array(value, key) for key, value in tensors.items()}
    # NumPy has no bfloat16, so those tensors are stored as their bits and listed.
    as_bits = [name for name, values in arrays.items() if values.dtype == BFLOAT16]
    arrays |= {name: arrays[name].view(np.uint16) for name in as_bits}
    header = {
        "format": _FORMAT,
        "version": _VERSION,
        "layers": json.dumps(layers),
        "bfloat16": json.dumps(as_bits),
        "metadata": _as_json(metadata),
    }
    header["crc32"] = _checksum(header, arrays)
    with atomic_write(path) as temporary:
        try:
            safetensors.numpy.save_file(arrays, temporary, header)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def load_model(path: PathLike) -> Model:
    """Read what `save_model` wrote. Its layers take and give NumPy arrays, and need no torch."""
    header, arrays = _read(path)
    try:
        if header["crc32"] != _checksum(header, arrays):
            raise ValueError("its checksum does not match; copy or save it again")
        arrays |= {name: arrays[name].view(BFLOAT16) for name in json.loads(header["bfloat16"])}
        layers = {
            name: Saved(
                layer["kind"],
                layer["config"],
                {key: arrays.pop(f"{name}.{key}") for key in layer["tensors"]},
            )
            for name, layer in json.loads(header["layers"]).items()
        }
        unknown = [saved.kind for saved in layers.values() if saved.kind not in KINDS]
        if not unknown:
            parts: dict[str, Any] = {name: KINDS[s.kind](s) for name, s in layers.items()}
            for name, values in arrays.items():
                parts[name] = convert(values, FLOAT32) if values.dtype == BFLOAT16 else values
            return Model(parts, {**json.loads(header["metadata"])})
    except KeyError as error:
        raise ValueError(f"{path} is a damaged model: it lacks {error}") from error
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a damaged model: {error}") from error
    raise ValueError(f"{path} has a layer of the unknown kind {unknown[0]!r}; upgrade longtail")


def stated_format(path: PathLike) -> object:
    """The `format` in a model's metadata, with no array read. `load_model` says what is wrong."""
    faults = safetensors.SafetensorError, OSError, ValueError, TypeError, KeyError, RecursionError
    with suppress(*faults), safetensors.safe_open(path, "numpy") as opened:
        return json.loads(opened.metadata()["metadata"])["format"]
    return None


def _read(path: PathLike) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    try:
        # Python's own errors say why a file cannot be opened.
        with open(path, "rb"), safetensors.safe_open(path, "numpy") as opened:
            header, names = opened.metadata() or {}, opened.keys()
            if header.get("format") != _FORMAT:
                raise ValueError(f"{path} is not a saved model; lt.save_model writes one")
            if (version := header.get("version")) != _VERSION:
                raise ValueError(
                    f"{path} has the model format version {version!r}, and this longtail reads "
                    f"version {_VERSION}; upgrade longtail"
                )
            return header, {name: as_input(opened.get_tensor(name), name) for name in names}
    except (safetensors.SafetensorError, AttributeError, TypeError) as error:
        raise ValueError(f"{path} is not a whole saved model: {error}") from error


def _checksum(header: dict[str, str], arrays: dict[str, np.ndarray]) -> str:
    return checksum([header[key] for key in ("layers", "bfloat16", "metadata")], arrays)


def _is_layer(value: Any) -> bool:
    return hasattr(type(value), "_saved")


def _is_instance(value: Any, module: str, name: str) -> bool:
    """Without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _members(value: Any) -> list[tuple[Any, Any]] | None:
    """What a dict, a torch module or a MindSpore Cell holds, by name. None for anything else."""
    if _is_instance(value, "torch.nn", "Module"):
        own = (value.named_parameters, value.named_buffers)
        held = [dict(named(recurse=False, remove_duplicate=False)) for named in own]
        held.append(value._modules)
    elif _is_instance(value, "mindspore.nn", "Cell"):
        held = [value._params, value._buffers, value._cells]
    else:
        return list(value.items()) if isinstance(value, Mapping) else None
    return [pair for members in held for pair in members.items() if pair[1] is not None]


def _parts(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each layer as a `Saved`, and each plain tensor, under its dotted name."""
    if _is_layer(value):
        yield name, value._saved()
        return
    if (members := _members(value)) is None:
        yield name, value
        return
    for key, member in members:
        if not isinstance(key, str) or not key:
            raise TypeError(f"the names of a model's parts must be text, not {key!r}")
        yield from _parts(member, f"{name}.{key}" if name else key)


def _as_array(value: Any, name: str) -> np.ndarray:
    if (tensors := front_end("tensors", value)) or isinstance(value, np.ndarray | np.generic):
        values = as_input(tensors.to_host(value, name) if tensors else value, name)
        if values.dtype == BFLOAT16 or (values.dtype.kind in "biuf" and values.itemsize <= 8):
            return values
    raise TypeError(
        f"{name} must be a longtail layer, or a tensor or array of real numbers, not "
        f"{getattr(value, 'dtype', type(value).__name__)}; other values go in metadata"
    )


def _as_json(metadata: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise TypeError(f"metadata holds {value!r:.60}, which JSON cannot; convert it first")

    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a dict, not {type(metadata).__name__}")
    return json.dumps(dict(metadata), default=plain)
