"""A checkpoint's folder, which holds a whole checkpoint at every moment after the first save.

Each save has a subfolder of its own, in the format of torch.distributed.checkpoint. Only when every
rank has written its part does the index, by a rename, come to name that subfolder.
"""

import json
import os
import pickle
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from longtail.runtime.saving import atomic_write

_INDEX = "checkpoint.json"
_FORMAT, _VERSION = "longtail.distributed", 1
_SAVE_NAME = re.compile(r"save-[0-9a-f]{16}")


class Index(NamedTuple):
    save: Path
    parts: dict[str, str]  # What kind of thing each name stands for.


def read_index(folder: Path) -> Index:
    path = folder / _INDEX
    if not path.is_file():
        raise FileNotFoundError(f"{folder} holds no finished checkpoint: it has no {_INDEX}")
    try:
        index = json.loads(path.read_bytes())
        if index["format"] != _FORMAT:
            raise ValueError(f"its format is {index['format']!r}")
        if index["version"] != _VERSION:
            raise ValueError(f"it has version {index['version']!r}; upgrade longtail")
        if not _SAVE_NAME.fullmatch(index["save"]):
            raise ValueError(f"{index['save']!r} is not the name of a save")
        return Index(folder / index["save"], dict(index["parts"]))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {path} as a checkpoint's index: {error}") from error


def begin_save(folder: Path) -> str:
    """The name for a new save. What interrupted saves left behind is removed."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, but a checkpoint is a folder; choose another name")
    folder.mkdir(parents=True, exist_ok=True)
    _keep_only(folder, read_index(folder).save if (folder / _INDEX).exists() else None)
    return f"save-{os.urandom(8).hex()}"


def finish_save(index: Index) -> None:
    folder = index.save.parent
    read_contents(index.save)  # Ranks that share no file system have each written only a part.
    _sync(index.save)
    text = {"format": _FORMAT, "version": _VERSION, "save": index.save.name, "parts": index.parts}
    with atomic_write(folder / _INDEX) as temporary:
        temporary.write_text(json.dumps(text, indent=1))
    _sync(folder)  # The new index must outlast a power cut before the old save goes.
    _keep_only(folder, index.save)


def read_contents(save: Path) -> dict[str, Any]:
    """The shape and type of each stored value, once its bytes are known to be there."""
    from torch.distributed.checkpoint import FileSystemReader

    try:
        metadata = FileSystemReader(save).read_metadata()
    except (FileNotFoundError, EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"the checkpoint {save.parent} is damaged: {error}") from error
    ends: dict[str, int] = {}
    for place in metadata.storage_data.values():
        name = place.relative_path
        ends[name] = max(ends.get(name, 0), place.offset + place.length)
    for name, end in ends.items():
        if not (save / name).is_file() or (save / name).stat().st_size < end:
            raise ValueError(
                f"the checkpoint {save.parent} is not whole: {save.name}/{name} is missing or cut "
                "short; keep checkpoints on a file system that all ranks share"
            )
    return metadata.state_dict_metadata


def _keep_only(folder: Path, kept: Path | None) -> None:
    for save in folder.iterdir():
        if save != kept and _SAVE_NAME.fullmatch(save.name):
            shutil.rmtree(save)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
