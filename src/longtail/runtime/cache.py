"""Compiled kernels on disk.

An entry's name is a digest of all that made it: every source file of the package, the compilers'
versions, the processor and the kernel's own key. So no entry is ever updated, and none goes stale.
Numba's cache cannot promise that: it misses changes to helpers in other files, and lets closures
share entries.
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import llvmlite

from longtail.runtime import host
from longtail.runtime.saving import atomic_write

_PACKAGE = Path(__file__).parent.parent
_KEEP_SECONDS = 30 * 24 * 3600
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _build_digest() -> str:
    made_by = (sys.version, llvmlite.__version__, host.TRIPLE, host.CPU, host.FEATURES)
    digest = hashlib.sha256(repr((made_by, host.L2_BYTES)).encode())
    for source in sorted(_PACKAGE.rglob("*.py")):
        digest.update(source.name.encode() + b"\0" + source.read_bytes() + b"\0")
    return digest.hexdigest()[:32]


_BUILD = _build_digest()
_unwritten: set[str] = set()  # Keys whose code could not be stored.


def directory() -> Path:
    """The folder that holds one subfolder for each build of the package."""
    if chosen := os.environ.get("LONGTAIL_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "longtail")


def _build_folder() -> Path:
    return directory() / f"kernels-{_BUILD}"


def _path(key: str) -> Path:
    return _build_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.o"


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(f"{_BUILD}{key}".encode() + code).digest()


def read(key: str) -> bytes | None:
    """The object code stored under `key`; None if it is absent or damaged."""
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(key, code) else None


def write(key: str, code: bytes) -> None:
    path = _path(key)
    _unwritten.add(key)
    try:
        if _build_digest() != _BUILD:
            return  # The package changed under this process: the code may mix two versions.
        if not path.parent.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _remove_old_builds()
        with atomic_write(path) as temporary:
            temporary.write_bytes(_checksum(key, code) + code)
        _unwritten.discard(key)
    except OSError as error:
        _report_unwritable(directory(), error.strerror)
    except ValueError:
        _report_unwritable(directory(), f"something else is in their place in {path.parent.name}")


@contextlib.contextmanager
def filling() -> Iterator[Path]:
    """For a block whose kernels are for other users to read. One that is not stored is an error."""
    folder = _build_folder()
    absent = [parent for parent in folder.parents if not parent.exists()]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _unwritten.clear()
    yield folder
    if _unwritten:
        raise OSError(f"{len(_unwritten)} kernel(s) could not be stored in {folder}")
    for path in (*absent, folder, *folder.glob("*.o")):
        path.chmod(0o755 if path.is_dir() else 0o644)


def _remove_old_builds() -> None:
    for build in directory().iterdir():
        with contextlib.suppress(OSError):  # Another process may be removing it too.
            is_ours = re.fullmatch("kernels-[0-9a-f]{32}", build.name)
            if is_ours and time.time() - build.stat().st_mtime > _KEEP_SECONDS:
                shutil.rmtree(build)


@functools.cache
def _report_unwritable(folder: Path, reason: str | None) -> None:
    logging.getLogger("longtail").warning(
        "Cannot keep compiled kernels in %s (%s), so every process will compile them again. "
        "Set LONGTAIL_CACHE_DIR to a writable folder.",
        folder,
        reason,
    )
