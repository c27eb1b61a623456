"""A routine and its structure as one line of text, which a saved program carries.

The text is "simt VERSION CHECKSUM JSON", with the JSON's CRC-32. Saved programs hold version 1 for
ever, so it has only the language's own terms, and nothing that the compiler works out:

    JSON        {"structure": name, "tables": [table, ...], "routines": [routine, ...]}
    table       [name, type, shape, bytes]
    routine     {"name", "function", "file", "line", "parameters": [[name, type], ...], "type",
                 "body": block}; it calls only earlier ones, and the last is the one to run
    block       [statement, ...]
    statement   ["assign", line, name, value]      ["if", line, value, block, block]
                ["return", line, value]            ["while", line, value, cap, block]
                ["break", line]                    ["for", line, name, start, stop, step, block]
                ["continue", line]
    value       name                               ["number", type, bytes]
                ["convert", type, value]           ["lookup", table's place, value, ...]
                ["view", type, value]              ["call", routine's place, value, ...]
                [operator, value, ...]             ["builtin", name, value, ...]

Bytes are little-endian, in base64. A variable has the type of its first value. A lookup clamps its
indices. Anything new in the language needs a new version, for the routines that use it.
"""

import json
import zlib

from longtail.simt import rules, structures
from longtail.simt.saving import reader
from longtail.simt.saving.writer import Writer
from longtail.simt.tree import Routine

_VERSION = 1
_FAULTS = (ValueError, TypeError, LookupError, OverflowError, RecursionError, rules.Refusal)


def write(routine: Routine, structure: str) -> str:
    writer = Writer()
    writer.place_of(routine)
    parts = {"structure": structure, "tables": writer.tables, "routines": writer.routines}
    return _sealed(json.dumps(parts, separators=(",", ":")))


def read(text: str) -> tuple[Routine, str]:
    match text.split(" ", 3):
        case ["simt", version, _, _] if version.isdecimal() and int(version) > _VERSION:
            raise ValueError(
                f"this program holds a simt function in format {version}, but this longtail reads "
                f"only format {_VERSION}; upgrade longtail"
            )
    try:
        reader.require(text == _sealed(body := text.split(" ", 3)[-1]), "its checksum is wrong")
        parts = json.loads(body)
        reader.require(parts["structure"] in structures.NAMES, "its structure is unknown")
        return reader.last_routine(parts["tables"], parts["routines"]), parts["structure"]
    except _FAULTS as error:
        raise ValueError(
            f"this program's simt function is damaged ({error!s:.100}); export it again"
        ) from None


def _sealed(body: str) -> str:
    return f"simt {_VERSION} {zlib.crc32(body.encode()):08x} {body}"
