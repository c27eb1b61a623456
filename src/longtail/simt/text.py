"""A routine and its structure as one line of text, which a saved program carries.

The text is "simt VERSION CHECKSUM JSON". The JSON lists the structure's name, and then each part
of the tree as `[kind, *fields]`, after the parts that it holds. A field `[n]` is the nth part.
Saved programs hold the names and the order of fields in `tree`: changing those needs a new version.
"""

import base64
import dataclasses
import json
import zlib
from collections.abc import Callable
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from longtail.simt import library, tree
from longtail.simt.source import Source
from longtail.simt.tree import Routine

_HEADING = "simt 1"


class _Absent(Source):
    """Errors can still name the file and the line."""

    def __init__(self, name: str, file: str, line: int) -> None:
        self.name, self.file, self.docstring = name, file, None
        self.definition = cast(Any, SimpleNamespace(lineno=line))

    def text(self, line: int) -> str:
        return ""


_MAKERS: dict[str, Callable[..., Any]] = {
    **{name: kind for name, kind in vars(tree).items() if hasattr(kind, "__dataclass_fields__")},
    "type": np.dtype, "range": range, "source": _Absent, "builtin": library.routine_of,
    "tuple": lambda *members: members, "list": lambda *members: list(members),
    "array": lambda type, shape, data: np.frombuffer(base64.b64decode(data), type).reshape(shape),
}  # fmt: skip


def _fields(part: Any) -> list[Any]:
    match part:
        case np.dtype():
            return ["type", part.name]
        case range():
            return ["range", part.start, part.stop, part.step]
        case tuple() | list():
            return [type(part).__name__, *part]
        case np.ndarray():
            return ["array", part.dtype, part.shape, base64.b64encode(part.tobytes()).decode()]
        case Source():
            return ["source", part.name, PurePath(part.file).name, part.definition.lineno]
        case Routine(library_name=str(name)):
            return ["builtin", name]
        case tree.Cap():
            part = dataclasses.replace(part, file=PurePath(part.file).name)
    return [type(part).__name__, *(getattr(part, f.name) for f in dataclasses.fields(part))]


def write(routine: Routine, structure: str) -> str:
    rows = [json.dumps(structure)]
    places: dict[Any, int] = {}  # by a value's row, and by the id of anything else
    seen: dict[int, tuple[list[int], Any]] = {}  # Holding each part keeps its id its own.

    def add(part: Any) -> Any:
        if part is None or isinstance(part, str | int | float):
            return part
        if id(part) not in seen:
            row = json.dumps([*map(add, _fields(part))], separators=(",", ":"))
            is_shared = not isinstance(part, list | tree.Block | tree.Statement)
            if (place := places.setdefault(row if is_shared else id(part), len(rows))) == len(rows):
                rows.append(row)
            seen[id(part)] = [place], part
        return seen[id(part)][0]

    add(routine)
    return _sealed(f"[{','.join(rows)}]")


def read(text: str) -> tuple[Routine, str]:
    if text != _sealed(body := text.split(" ", 3)[-1]):
        raise ValueError(
            f"this program's simt function, {text!r:.30}..., is damaged or from a newer longtail; "
            "export it again, or upgrade"
        )
    structure, *rows = json.loads(body)
    parts = [structure]
    for kind, *fields in rows:
        parts.append(_MAKERS[kind](*(parts[f[0]] if isinstance(f, list) else f for f in fields)))
    return parts[-1], structure


def _sealed(body: str) -> str:
    return f"{_HEADING} {zlib.crc32(body.encode()):08x} {body}"
