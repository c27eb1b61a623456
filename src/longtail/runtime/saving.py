"""Writing files so that an interrupted run leaves the old file or none."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from longtail.runtime.partial import partial_folder

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output that cannot or must not be written. Call it before long work."""
    target = Path(path)
    if target.exists():
        if not target.is_file():
            raise ValueError(f"the output {target} is not a regular file; name a file to write")
        for source in inputs:
            if os.path.exists(source) and target.samefile(source):
                raise ValueError(f"the output {target} is also an input; choose another name")
    elif not target.parent.is_dir():
        raise ValueError(f"the folder of the output {target} does not exist; create it first")


@contextmanager
def atomic_write(path: PathLike, *, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Give a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    check_output(path, inputs)
    target = Path(os.path.realpath(path))  # Write through a link, not over it.
    is_in_block = False
    try:
        with partial_folder(target) as folder:
            # Random, so that runs whose machines share no locks cannot rename each other's halves.
            temporary = folder / f"{os.urandom(6).hex()}-{target.name[-48:]}"
            temporary.touch()
            usual_mode = temporary.stat().st_mode  # Some writers would let only the owner read it.
            is_in_block = True
            yield temporary
            is_in_block = False
            _replace(target, temporary, usual_mode)
    except OSError as error:
        if is_in_block and not (is_out_of_room(error) or str(error.filename) == str(temporary)):
            raise  # The block may also read inputs, and write other outputs.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def is_out_of_room(error: OSError) -> bool:
    """Whether this is a failed write that names no file yet."""
    return error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _replace(target: Path, temporary: Path, usual_mode: int) -> None:
    with open(temporary, "rb") as written:
        os.fsync(written.fileno())
    with suppress(PermissionError):  # Not every file system has modes.
        temporary.chmod(stat.S_IMODE(target.stat().st_mode if target.exists() else usual_mode))
    os.replace(temporary, target)
