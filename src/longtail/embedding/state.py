"""An `Addressing` as JSON and arrays, for state dicts and saved models."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from longtail.embedding.addressing import Addressing
from longtail.hashing import Hasher, SlotTable

TABLE = "table."  # What the names of a SlotTable's arrays begin with.


def describe_addressing(addressing: Addressing) -> dict[str, Any]:
    hasher, fields = addressing.hasher, addressing.fields
    if addressing.has_table:
        source = {"table": {"capacity": hasher.capacity, "min_count": hasher.min_count}}
    else:
        source = {"hasher": json.loads(hasher.to_json())}
    return {**source, "fields": fields and list(fields), "padding_id": addressing.padding_id}


def table_arrays(addressing: Addressing) -> dict[str, np.ndarray]:
    exported = addressing.hasher.export() if addressing.has_table else {}
    return {TABLE + name: values for name, values in exported.items()}


def restore_table(arrays: Mapping[str, Any], num_rows: int) -> SlotTable:
    exported = {n.removeprefix(TABLE): v for n, v in arrays.items() if n.startswith(TABLE)}
    if not np.array_equal(exported.get("capacity", num_rows), num_rows):  # Before allocating.
        raise ValueError(f"the SlotTable's capacity is not its weight's {num_rows} rows")
    return SlotTable.from_export(exported)


def restore_addressing(config: Mapping[str, Any], tensors: Mapping[str, Any]) -> Addressing:
    hasher: Hasher | SlotTable
    if "table" in config:
        hasher = tensors["table"]
    else:
        hasher = Hasher.from_json(json.dumps(config["hasher"]))
    return Addressing(hasher, config["fields"], config["padding_id"])


def slot_rule(config: Mapping[str, Any]) -> str:
    """All in a description that decides which row an id has, in words."""
    if "table" in config:
        rule = "SlotTable({capacity}, min_count={min_count})".format_map(config["table"])
    else:
        rule = "Hasher({num_slots}, recipe={recipe!r}, seed={seed})".format_map(config["hasher"])
    return rule if config["fields"] is None else f"{rule} with the fields {config['fields']}"


def table_of(addressing: Addressing) -> dict[str, SlotTable]:
    """For a `Saved`'s tensors. A saved model stores a table once, however many layers have it."""
    return {"table": addressing.hasher} if addressing.has_table else {}
