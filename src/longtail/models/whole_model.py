"""A whole model's `Contents`, to a file and back."""

import json
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from longtail.embedding.state import TABLE
from longtail.hashing.recipes import IDENTITY
from longtail.models import model_file, safetensors_file, slot_tables
from longtail.models.contents import Contents
from longtail.models.row_blocks import RowBlocks, digest
from longtail.models.slot_tables import RowOwners, StoredTable
from longtail.runtime.arrays import type_name
from longtail.runtime.saving import PathLike

_SPACER = "spacer"  # Zeros before a large table. As one of its layer's tensors, release 1 skips it.
_LARGE_BYTES = 1 << 14


def fingerprint(
    contents: Contents, arrays: Mapping[str, RowBlocks], owners: Mapping[str, RowOwners],
    digests: Mapping[str, str] | None = None,
) -> str:  # fmt: skip
    """A digest of all that a request can see. It is the same after a load and after an update."""
    known = digests or {}
    values = {
        name: [type_name(rows.dtype), rows.shape, known.get(name) or rows.digest()]
        for name, rows in arrays.items()
    }
    keys = {name: [RowBlocks.of(part).digest() for part in each] for name, each in owners.items()}
    groups = contents.layers, contents.aliases, contents.quantized, values, keys
    return digest(json.dumps([contents.metadata, *(sorted(g.items()) for g in groups)]).encode())


def rows_of(contents: Contents) -> dict[str, RowBlocks]:
    return {name: RowBlocks.of(values) for name, values in contents.arrays.items()}


def owners_of(contents: Contents) -> dict[str, RowOwners]:
    return {name: slot_tables.owners_of(table) for name, table in contents.tables.items()}


def write(contents: Contents, path: PathLike) -> None:
    digests = {name: rows.digest() for name, rows in rows_of(contents).items()}
    exports = {name: table.export() for name, table in contents.tables.items()}
    model_fingerprint = fingerprint(
        contents, rows_of(contents), {n: RowOwners.of(e) for n, e in exports.items()}, digests
    )
    is_version_1 = _suits_version_1(contents) and all(e["version"] == 1 for e in exports.values())
    arrays, layers = dict(contents.arrays), deepcopy(contents.layers)

    def is_taken(name: str) -> bool:
        return name in arrays or name in layers or name in contents.aliases

    def add(layer: str, key: str, values: np.ndarray) -> None:
        if is_taken(name := f"{layer}.{key}"):
            raise ValueError(f"the name {name!r} is taken; give each part its own")
        arrays[name] = values
        layers[layer]["tensors"].append(key)

    for name, fields in exports.items():
        layers[layer := name.removesuffix(".table")]["tensors"].remove("table")
        kept = slot_tables.for_serving(fields) if _is_only_served(contents, name) else fields
        for key, values in kept.items():
            add(layer, TABLE + key, values)
    layer_of = {f"{layer}.weight": layer for layer in contents.embeddings()}
    for name in safetensors_file.starts(arrays):
        if name in layer_of and arrays[name].nbytes >= _LARGE_BYTES:
            zeros = safetensors_file.spacer(arrays, name)
            if zeros.size and not is_taken(f"{layer_of[name]}.{_SPACER}"):
                add(layer_of[name], _SPACER, zeros)
    header = replace(contents, layers=layers).header()
    header |= {
        "version": model_file.VERSION_1 if is_version_1 else model_file.VERSION_2,
        "fingerprint": model_fingerprint,
    }
    model_file.write(path, header, arrays, digests)


def _suits_version_1(contents: Contents) -> bool:
    """Whether release 1 would give the same model, or at least the true reason why not."""
    is_flat = all("same" not in each and "layers" not in each for each in contents.layers.values())
    configs = (contents.layers[name]["config"] for name in contents.embeddings())
    has_identity = any(has_identity_recipe(config) for config in configs)
    return is_flat and not (contents.aliases or contents.quantized or has_identity)


def has_identity_recipe(config: Mapping[str, object]) -> bool:
    return isinstance(hasher := config.get("hasher"), dict) and hasher.get("recipe") == IDENTITY


def _is_only_served(contents: Contents, table: str) -> bool:
    users = (name for name in contents.embeddings() if contents.stored(f"{name}.table") == table)
    return all(contents.stored(f"{name}.weight") in contents.quantized for name in users)


def read(file: model_file.ModelFile, *, mmap: bool) -> Contents:
    if mmap:
        file.check_small()
        mapped = file.mapped()  # Now, since the file will be closed, and may be replaced.

        def checked(name: str) -> np.ndarray:
            file.check(name, RowBlocks.of(mapped[name]))
            return mapped[name]

        contents, arrays = outline(file, checked)
        return replace(contents, arrays={name: mapped[name] for name in arrays})
    if file.digests is None:
        file.check_all()
    contents, arrays = outline(file, file.load)
    # Tables come first, so that what it takes to build them is free again for the weights.
    for table in contents.tables.values():
        slot_tables.build(table)
    return replace(contents, arrays={name: file.load(name) for name in arrays})


def outline(
    file: model_file.ModelFile, load: Callable[[str], np.ndarray]
) -> tuple[Contents, dict[str, RowBlocks]]:
    """The contents with tables that are yet to `load` and no arrays; and where those arrays are."""
    arrays = dict(sorted(file.tensors.items()))
    contents = Contents.of_header(file.header)

    def load_table(layer: str, keys: list[str]) -> dict[str, np.ndarray]:
        return {key.removeprefix(TABLE): load(f"{layer}.{key}") for key in keys}

    for name in contents.embeddings():
        listed = contents.layers[name]["tensors"]
        if _SPACER in listed:
            listed.remove(_SPACER)
            file.check(spacer := f"{name}.{_SPACER}", arrays.pop(spacer))
        if not (keys := [key for key in listed if key.startswith(TABLE)]):
            continue
        listed[:] = [key for key in listed if key not in keys] + ["table"]
        rows = file.tensors[contents.stored(f"{name}.weight")].length
        if not np.array_equal(file.load(f"{name}.{TABLE}capacity"), rows):  # Before allocating.
            raise ValueError(f"the SlotTable's capacity is not its weight's {rows} rows")
        for key in keys:
            del arrays[f"{name}.{key}"]
        table = StoredTable(rows, partial(load_table, name, keys), file.path)
        contents.tables[f"{name}.table"] = table
    return contents, arrays
