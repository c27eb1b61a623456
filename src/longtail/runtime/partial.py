"""The hidden folder in which a file is written, and clearing those that killed runs left.

It is a folder because some writers, such as safetensors, make temporary files of their own. Its
run holds a lock on a file beside it, which the system releases however that run ends. Names are
numbered, not random, so that leftovers are found without listing what may be a million files.
"""

import fcntl
import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_CLEARED = 16  # A higher number takes that many runs writing one file at once.


@contextmanager
def partial_folder(target: Path) -> Iterator[Path]:
    """An empty folder beside `target`, for this block alone."""
    for number in range(_CLEARED):
        folder, lock = _names(target, number)
        with suppress(OSError), open(lock, "r+b") as file:  # It is absent, held or another user's.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _is_in_place(file):
                _remove(folder, lock)
    for number in itertools.count():
        folder, lock = _names(target, number)
        try:
            file = open(lock, "x+b")  # noqa: SIM115
        except FileExistsError:
            continue
        with file:
            with suppress(OSError):  # On a file system without locks, nothing is cleared either.
                fcntl.flock(file, fcntl.LOCK_EX)
            if not _is_in_place(file):
                continue
            try:
                shutil.rmtree(folder, ignore_errors=True)  # `rm .partial-*` takes only the lock.
                folder.mkdir()
                yield folder
            finally:
                with suppress(OSError):  # The next run tries again.
                    _remove(folder, lock)
            return


def _names(target: Path, number: int) -> tuple[Path, Path]:
    start, end = f".partial-{number}", target.name[-48:]
    return target.parent / f"{start}-{end}", target.parent / f"{start}.lock-{end}"


def _is_in_place(lock: BinaryIO) -> bool:
    """Another run may have removed the file between its opening and its locking."""
    try:
        return os.path.samestat(os.fstat(lock.fileno()), os.lstat(lock.name))
    except FileNotFoundError:
        return False


def _remove(folder: Path, lock: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)
    lock.unlink()
