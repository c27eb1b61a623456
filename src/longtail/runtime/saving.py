"""Writing files so that an interrupted run leaves the old file or none."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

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
    temporary = target.with_name(f".partial-{os.urandom(6).hex()}-{target.name[-48:]}")
    try:
        temporary.touch(exist_ok=False)
        usual_mode = temporary.stat().st_mode  # Some writers would let only the owner read it.
        yield temporary
        with open(temporary, "rb") as written:
            os.fsync(written.fileno())
        with suppress(PermissionError):  # Not every file system has modes.
            temporary.chmod(stat.S_IMODE(target.stat().st_mode if target.exists() else usual_mode))
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
