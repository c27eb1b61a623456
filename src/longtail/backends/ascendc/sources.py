"""The kernels' sources, each as one text with its headers in place."""

import re
from collections.abc import Iterator
from pathlib import Path

FOLDER = Path(__file__).parent / "kernels"


def source_of(*names: str, **macros: str) -> str:
    """The macros give kernels their element types."""
    seen: set[str] = set()
    lines = [line for name in names for line in _lines(name, seen)]
    return "\n".join([*(f"#define {macro} {text}" for macro, text in macros.items()), *lines, ""])


def _lines(name: str, seen: set[str]) -> Iterator[str]:
    """`#line` keeps a compiler's messages pointing at our files."""
    seen.add(name)
    yield f'#line 1 "{name}"'
    for number, line in enumerate((FOLDER / name).read_text().splitlines(), 1):
        header = re.fullmatch(r'#include "(.+)"', line)
        if not header or not (FOLDER / header[1]).exists():
            yield line
            continue
        if header[1] not in seen:
            yield from _lines(header[1], seen)
        yield f'#line {number + 1} "{name}"'
