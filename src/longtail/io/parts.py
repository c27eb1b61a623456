"""The files that a path stands for: itself, or the parts in a folder or under a glob."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote

from longtail.io.source import EmptyError, Source
from longtail.runtime.saving import PathLike

# What Spark, Hive and `longtail hash` leave beside the parts, and a shell's * picks up.
_MARKER = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|.*(\.crc|\$folder\$|\.hasher\.json)"
)
# These keep replaced and deleted rows on disk, and only their logs say which files count.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Part(NamedTuple):
    path: str
    partition: dict[str, str | None]  # The columns that its folders' names give, as in day=3.
    is_named: bool = False  # By the user; one that was found is laid out as its fellows are.


class Input:
    """What the user has named, with its first file open. Empty parts are passed over."""

    def __init__(self, *paths: PathLike, encoding: str | None = None) -> None:
        names = [os.fspath(path) for path in paths]
        if names.count("-") > 1:
            raise ValueError("standard input (-) can be read only once")
        self.parts, self._encoding = find_parts(*names), encoding
        self.is_one_file = [part.path for part in self.parts] == names[:1] and len(names) == 1
        self.empty_parts = 0
        while (source := self.open(self.parts[0])) is None:
            if not (rest := self.parts[1:]):
                raise ValueError(f"{', '.join(names)}: every file is empty")
            self.parts, self.empty_parts = rest, self.empty_parts + 1
        self.source: Source = source
        self.name = source.name if self.is_one_file or len(names) > 1 else names[0]
        self.kind = source.kind if self.is_one_file else "parts"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.__exit__()

    def open(self, part: Part) -> Source | None:
        """None for an empty part."""
        try:
            return Source(part.path, self._encoding)
        except EmptyError:
            if self.is_one_file:
                raise
            return None


def find_parts(*paths: str) -> list[Part]:
    parts = []
    for path in paths:
        if _is_folder_or_glob(path):
            parts += [Part(file, _partition(file)) for file in _files_under(path)]
        elif len(paths) == 1 or not _MARKER.fullmatch(os.path.basename(path)):
            if path != "-":
                os.stat(path)  # A mistyped last name should not wait for the files before it.
            parts.append(Part(path, {}, is_named=True))
    if not parts:
        raise ValueError(f"{', '.join(paths)} holds no files of data")
    return parts


def can_read_twice(parts: Iterable[Part]) -> bool:
    return all(os.path.isfile(part.path) for part in parts)


def input_files(*paths: str | None) -> list[str]:
    """The names that an output must not replace, with a file on standard input among them."""
    names = ["/dev/stdin" if path == "-" else path for path in paths if path]
    groups = (_files_under(n) if _is_folder_or_glob(n) else [n] for n in names)
    return [file for group in groups for file in group]


def _is_folder_or_glob(path: str) -> bool:
    return os.path.isdir(path) or (glob.has_magic(path) and not os.path.exists(path))


def _files_under(path: str) -> list[str]:
    """With part-2 before part-10."""
    if os.path.isdir(path):
        files = list(_walk(path))
    else:
        root = Path(*takewhile(lambda name: not glob.has_magic(name), Path(path).parts))
        _refuse_logged_table(str(root))
        matches = [
            match
            for match in glob.glob(path, recursive=True)
            if not any(map(_is_hidden, Path(match).parts[len(root.parts) :]))
        ]
        files = list({file for match in matches for file in _walk(os.path.normpath(match))})
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file) + file)


def _walk(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    _refuse_logged_table(path)
    names = os.listdir(path)
    if "_temporary" in names and "_SUCCESS" not in names:
        raise ValueError(f"{path} has _temporary and no _SUCCESS: its job has not finished")
    for name in names:
        if not _is_hidden(name):
            yield from _walk(os.path.join(path, name))


def _is_hidden(name: str) -> bool:
    return name[0] == "." or (name[0] == "_" and "=" not in name) or bool(_MARKER.fullmatch(name))


def _refuse_logged_table(folder: str) -> None:
    for log, name in _LOGS.items():
        if glob.glob(log, root_dir=folder):
            raise ValueError(
                f"{folder} is a table of {name}, whose files include deleted rows; "
                "export it as Parquet"
            )


def _partition(file: str) -> dict[str, str | None]:
    folders = takewhile(lambda name: "=" in name[1:], reversed(Path(file).parent.parts))
    pairs = [name.split("=", 1) for name in folders][::-1]
    return {
        unquote(key): None if value in ("", _NO_VALUE) else unquote(value) for key, value in pairs
    }
