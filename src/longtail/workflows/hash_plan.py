"""A hasher with the columns that it is applied to: what `longtail hash` saves and reuses."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from longtail.hashing import Hasher
from longtail.io.arrays import naming_parse_errors
from longtail.io.columns import format_names
from longtail.io.source import Source
from longtail.io.typed_tables import open_typed
from longtail.workflows.id_columns import INTEGER_TYPES, TEXT

METADATA_KEY = b"longtail.hash"
SIDECAR_SUFFIX = ".hasher.json"

_FORMAT, _VERSIONS = "longtail.hash", (1, 2)


@dataclass(frozen=True)
class Field:
    """A column of slots."""

    name: str  # What `for_field` is given.
    inputs: list[int]  # Columns, from 1: one to replace, or several to cross.
    types: list[str]  # For each, "text" or an integer type.
    slots: int | None = None  # Its own count, in place of the hasher's.


@dataclass(frozen=True)
class HashPlan:
    hasher: Hasher
    columns: list[str]  # All the input's columns.
    header: bool
    fields: list[Field]
    per_field: bool
    fingerprints: bool

    def hasher_for(self, field: Field) -> Hasher:
        hasher = self.hasher if field.slots is None else replace(self.hasher, num_slots=field.slots)
        return hasher.for_field(field.name) if self.per_field else hasher

    def types(self) -> dict[int, str]:
        """The type of each column that is read, by its position from 0."""
        pairs = (zip(field.inputs, field.types, strict=True) for field in self.fields)
        return {number - 1: kind for pair in pairs for number, kind in pair}

    def to_json(self) -> str:
        parts = asdict(self) | {"hasher": json.loads(self.hasher.to_json())}
        # Version 2 only adds `slots`, so a plan with none stays readable by earlier releases.
        parts["fields"] = [{k: v for k, v in f.items() if v is not None} for f in parts["fields"]]
        version = 2 if any("slots" in field for field in parts["fields"]) else 1
        return json.dumps({"format": _FORMAT, "version": version, **parts}, indent=1) + "\n"


def load_plan(path: str) -> tuple[HashPlan | Hasher, str]:
    """From its own file or from a table that `hash` wrote; also the file that held it.

    A plain `Hasher.to_json()` gives just that Hasher.
    """
    with Source(path) as source:
        if source.kind == "json":
            return _parse(b"".join(source.text_blocks()), path), path
        if source.kind in ("parquet", "arrow"):
            with naming_parse_errors(source):
                schema = open_typed(source).schema
            if text := (schema.metadata or {}).get(METADATA_KEY):
                return _parse(text, path), path
    if Path(path + SIDECAR_SUFFIX).is_file():
        return load_plan(path + SIDECAR_SUFFIX)
    raise ValueError(f"{path} holds no hasher; give the {SIDECAR_SUFFIX} file that `hash` wrote")


def _parse(text: bytes, file: str) -> HashPlan | Hasher:
    try:
        saved = json.loads(text)
        if saved["format"] != _FORMAT:
            return Hasher.from_json(text)
        if (version := saved["version"]) not in _VERSIONS:
            raise ValueError(f"it is in version {version!r} of the format; upgrade longtail")
        return _checked(saved)
    except KeyError as error:
        raise ValueError(f"{file} is no usable hasher: it lacks {error}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{file} is no usable hasher: {error}") from None


def _checked(saved: dict[str, Any]) -> HashPlan:
    plan = HashPlan(
        Hasher.from_json(json.dumps(saved["hasher"])), [str(name) for name in saved["columns"]],
        saved["header"], [Field(**field) for field in saved["fields"]], saved["per_field"],
        saved["fingerprints"],
    )  # fmt: skip
    flags = (plan.header, plan.per_field, plan.fingerprints)
    if not plan.fields or not all(isinstance(flag, bool) for flag in flags):
        raise ValueError("it has no fields, or a switch that is not true or false")
    for field in plan.fields:
        numbers = range(1, len(plan.columns) + 1)
        if not (
            isinstance(field.name, str)
            and len(field.inputs) == len(field.types) > 0
            and all(type(number) is int and number in numbers for number in field.inputs)
            and all(kind in (TEXT, *INTEGER_TYPES) for kind in field.types)
        ):
            raise ValueError(f"its field {field.name!r} does not fit {format_names(plan.columns)}")
        plan.hasher_for(field)  # Checks its count.
    return plan
