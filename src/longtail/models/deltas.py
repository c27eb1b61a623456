"""A delta: the rows and keys in which a model differs from an earlier file."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from longtail.models import model_file, whole_model
from longtail.models.contents import Contents
from longtail.models.row_blocks import RowBlocks
from longtail.models.slot_tables import RowOwners
from longtail.runtime.arrays import index_type, type_name
from longtail.runtime.saving import PathLike

DAMAGED = "a damaged delta"
_SMALL_PATCH_BYTES = 1 << 26


@dataclass
class SavedState:
    """A model as its files leave it. `contents` has no arrays: they are read by blocks."""

    paths: list[PathLike]  # The whole model, and then each delta.
    fingerprint: str
    contents: Contents
    arrays: dict[str, RowBlocks]
    owners: dict[str, RowOwners]


class Patch(NamedTuple):
    """An array gets `length` rows, and those that `numbers` lists get `values`."""

    length: int
    numbers: np.ndarray  # Rising.
    values: RowBlocks


class Reassignment(NamedTuple):
    """A SlotTable's `rows` now belong to `ids`, and `freed` to nobody."""

    rows: np.ndarray
    ids: np.ndarray
    freed: np.ndarray


class Delta:
    """An open delta file. Its tensors are named `<role>/<name>`."""

    def __init__(self, file: model_file.ModelFile) -> None:
        self.file, described = file, json.loads(file.header["delta"])
        self.parent, self.before, self.after = (
            described["parent"],
            described["before"],
            file.header["fingerprint"],
        )
        # Every array, with its length if it is patched.
        self.arrays: dict[str, int | None] = described["arrays"]
        self.capacities: dict[str, int] = described["capacities"]
        self.contents = Contents.of_header(file.header)

    def is_replaced(self, name: str) -> bool:
        return f"whole/{name}" in self.file.tensors

    def patch(self, name: str, old: RowBlocks) -> Patch | None:
        if (length := self.arrays[name]) is None:
            return None
        numbers, values = self.file.load(f"numbers/{name}"), self.file.tensors[f"values/{name}"]
        is_rising = (
            numbers.dtype.kind == "i" and (np.diff(numbers, prepend=-1, append=length) > 0).all()
        )
        fits = values.dtype == old.dtype and values.shape == (len(numbers), *old.shape[1:])
        if not (is_rising and fits and (numbers >= old.length).sum() >= length - old.length):
            raise ValueError(f"its rows do not fit {name}")
        return Patch(length, numbers, values)

    def reassignment(self, name: str) -> Reassignment:
        return Reassignment(*(self.file.load(f"{role}/{name}") for role in Reassignment._fields))


def write(contents: Contents, path: PathLike, base: SavedState) -> None:
    arrays, owners = whole_model.rows_of(contents), whole_model.owners_of(contents)
    if difference := next(differences(base.contents, base.arrays, contents, arrays), None):
        raise ValueError(
            f"since is {base.paths[-1]}, and a delta cannot lead from it to this model: "
            f"{difference}; save the whole model, without since"
        )
    tensors: dict[str, np.ndarray] = {}
    lengths: dict[str, int | None] = dict.fromkeys(arrays)
    for name, rows in arrays.items():
        if (numbers := _changed_rows(base.arrays.get(name), rows)) is None:
            tensors[f"whole/{name}"] = contents.arrays[name]
        elif numbers.size or rows.shape != base.arrays[name].shape:
            lengths[name] = rows.length
            tensors[f"numbers/{name}"] = numbers
            tensors[f"values/{name}"] = contents.arrays[name][numbers]
    for name, new in owners.items():
        changes = _reassignment(base.owners[name].grown(new.ids.size), new)._asdict()
        tensors |= {f"{role}/{name}": values for role, values in changes.items()}
    described = {
        "parent": os.path.relpath(os.path.realpath(base.paths[-1]), folder_of(path)),
        "before": base.fingerprint,
        "arrays": lengths,
        "capacities": {name: each.ids.size for name, each in owners.items()},
    }
    header = contents.header() | {"version": model_file.VERSION_2, "delta": json.dumps(described)}
    header["fingerprint"] = whole_model.fingerprint(contents, arrays, owners)
    model_file.write(path, header, tensors, {}, inputs=base.paths)


def folder_of(path: PathLike) -> Path:
    return Path(os.path.realpath(path)).parent


def differences(
    old: Contents, old_arrays: dict[str, RowBlocks], new: Contents, new_arrays: dict[str, RowBlocks]
) -> Iterator[str]:
    """In words, what no update can change: programs hold the layers, and rely on their widths."""
    for name in sorted(old.layers.keys() ^ new.layers.keys()):
        yield f"the layer {name} is {'new' if name in new.layers else 'gone'}"
    for name, layer in new.layers.items():
        before, now = _settings(old.layers[name]), _settings(layer)
        for key in sorted(before.keys() | now.keys()):
            if (was := json.dumps(before.get(key))) != (became := json.dumps(now.get(key))):
                yield f"{name} had the {key} {was:.200}, and has {became:.200}"
    tables = {new.stored(f"{name}.weight") for name in new.embeddings()}
    for name in new.layer_tensors():
        if old.stored(name) != new.stored(name):
            yield f"{name} is shared in one of them, and not so in the other"
        if name in new_arrays:
            was_form, form = _form(old, old_arrays[name], name), _form(new, new_arrays[name], name)
            has_grown = name in tables and was_form[1] < form[1] and was_form[::2] == form[::2]
            if was_form != form and not has_grown:
                was, became = (f"{t} of the shape {(n, *rest)}" for t, n, rest in (was_form, form))
                yield f"{name} was {was}, and is {became}"


def _settings(layer: dict[str, Any]) -> dict[str, Any]:
    """All in a layer's description but a number of rows that `resize` may raise."""
    config = dict(layer.get("config", {}))
    if "table" in config:
        config["table"] = config["table"] | {"capacity": None}
    elif whole_model.has_identity_recipe(config):
        config["hasher"] = config["hasher"] | {"num_slots": None}
    return layer | {"config": None} | {f"option {key}": value for key, value in config.items()}


def _form(contents: Contents, rows: RowBlocks, name: str) -> tuple[str, int, tuple[int, ...]]:
    if form := contents.quantized.get(name):
        return form["kind"], rows.length, (form["dim"],)
    return type_name(rows.dtype), rows.length, rows.shape[1:]


def _changed_rows(old: RowBlocks | None, new: RowBlocks) -> np.ndarray | None:
    """By their bits. None if it is better, or the only way, to replace the array."""
    if old is None or (old.dtype, len(old.shape), old.shape[1:]) != (
        new.dtype,
        len(new.shape),
        new.shape[1:],
    ):
        return None
    if not new.nbytes:
        return np.empty(0, np.int32) if old.shape == new.shape else None
    is_changed, word = np.ones(new.length, bool), f"u{np.gcd(new.row_bytes, 8)}"

    def compare(start: int, stop: int) -> None:
        if start < (stop := min(stop, old.length)):
            differs = old.read(start, stop).view(word) != new.read(start, stop).view(word)
            is_changed[start:stop] = differs.any(axis=1)

    new.map_blocks(compare)
    dtype = index_type(new.length)
    size = int(np.count_nonzero(is_changed)) * (new.row_bytes + dtype.itemsize)
    # The changed rows are copied to be written, which must not double a large table's memory.
    if size >= new.nbytes or size > max(new.nbytes // 2, _SMALL_PATCH_BYTES):
        return None
    return np.flatnonzero(is_changed).astype(dtype)


def _reassignment(old: RowOwners, new: RowOwners) -> Reassignment:
    rows = np.flatnonzero(new.is_used & (~old.is_used | (old.ids != new.ids)))
    freed = np.flatnonzero(old.is_used & ~new.is_used)
    return Reassignment(rows.astype(np.int32), new.ids[rows], freed.astype(np.int32))
