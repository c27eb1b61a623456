"""A whole model's `Contents`, to a file and back."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from longtail.embedding.state import TABLE
from longtail.hashing.recipes import IDENTITY
from longtail.models import files, tables
from longtail.models.blocks import Rows, digest
from longtail.models.contents import Contents
from longtail.models.tables import Owners, StoredTable
from longtail.runtime.arrays import type_name
from longtail.runtime.saving import PathLike


def fingerprint(
    contents: Contents, arrays: Mapping[str, Rows], owners: Mapping[str, Owners],
    digests: Mapping[str, str] | None = None,
) -> str:  # fmt: skip
    """Of all that a request can see, by whatever way the model came to be: deltas rely on it."""
    known = digests or {}
    values = {
        name: [type_name(rows.dtype), rows.shape, known.get(name) or rows.digest()]
        for name, rows in arrays.items()
    }
    keys = {name: [Rows.of(part).digest() for part in each] for name, each in owners.items()}
    groups = contents.layers, contents.aliases, contents.quantized, values, keys
    return digest(json.dumps([contents.metadata, *(sorted(g.items()) for g in groups)]).encode())


def rows_of(contents: Contents) -> dict[str, Rows]:
    return {name: Rows.of(values) for name, values in contents.arrays.items()}


def owners_of(contents: Contents) -> dict[str, Owners]:
    return {name: tables.owners_of(table) for name, table in contents.tables.items()}


def write(contents: Contents, path: PathLike) -> None:
    tensors = rows_of(contents)
    digests = {name: rows.digest() for name, rows in tensors.items()}
    exports = {name: table.export() for name, table in contents.tables.items()}
    state = fingerprint(contents, tensors, {n: Owners.of(e) for n, e in exports.items()}, digests)
    is_first, layers = _suits_first_version(contents), dict(contents.layers)
    for name, fields in exports.items():
        is_first &= bool(fields["version"] == 1)
        if _is_only_served(contents, name):
            fields = tables.for_serving(fields)
        keys = [TABLE + key for key in fields]
        layer = layers[owner := name.removesuffix(".table")]
        layers[owner] = layer | {"tensors": [k for k in layer["tensors"] if k != "table"] + keys}
        for key, values in zip(keys, fields.values(), strict=True):
            if (full := f"{owner}.{key}") in (*tensors, *layers, *contents.aliases):
                raise ValueError(f"the name {full!r} is taken; give each part its own")
            tensors[full] = Rows.of(values)
    header = replace(contents, layers=layers).header()
    header |= {"version": files.FIRST if is_first else files.SECOND, "fingerprint": state}
    files.write(path, header, tensors, digests)


def _suits_first_version(contents: Contents) -> bool:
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


def read(file: files.File, *, mmap: bool) -> Contents:
    if mmap:
        file.check_small()
    elif file.digests is None:
        file.check_all()

    def mapped(name: str) -> Callable[[], np.ndarray]:
        values = file.mapped(name)  # Now, since the file will be closed, and may be replaced.

        def checked() -> np.ndarray:
            file.check(name, Rows.of(values))
            return values

        return checked

    contents, arrays = outline(file, mapped if mmap else lambda name: partial(file.load, name))
    # Tables come first, so that what it takes to build them is free again for the weights.
    for table in () if mmap else contents.tables.values():
        tables.build(table)
    contents.arrays = {name: (file.mapped if mmap else file.load)(name) for name in arrays}
    return contents


def outline(
    file: files.File, reader: Callable[[str], Callable[[], np.ndarray]]
) -> tuple[Contents, dict[str, Rows]]:
    """The contents with tables that are yet unread and no arrays; and where those arrays are."""
    arrays = dict(sorted(file.tensors.items()))
    contents = Contents.of_header(file.header)
    for name in contents.embeddings():
        layer = contents.layers[name]
        if not (keys := [key for key in layer["tensors"] if key.startswith(TABLE)]):
            continue
        layer["tensors"] = [key for key in layer["tensors"] if key not in keys] + ["table"]
        rows = file.tensors[contents.stored(f"{name}.weight")].length
        if not np.array_equal(file.load(f"{name}.{TABLE}capacity"), rows):  # Before allocating.
            raise ValueError(f"the SlotTable's capacity is not its weight's {rows} rows")
        readers = {key.removeprefix(TABLE): reader(f"{name}.{key}") for key in keys}
        for key in keys:
            del arrays[f"{name}.{key}"]
        blame = partial(files.blaming, file.path)
        contents.tables[f"{name}.table"] = StoredTable(rows, partial(_call_each, readers), blame)
    return contents, arrays


def _call_each(readers: Mapping[str, Callable[[], np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: read() for name, read in readers.items()}
