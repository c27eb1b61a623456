"""The cores and memory that this process may use, which in a container are not the machine's.

It loads no NumPy, so that a command can size NumPy's threads before they start. joblib has a
quota too, but cannot be imported once the main thread has ended, and sees no enclosing cgroup.
"""

import functools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")
_INHERITED = "hierarchical_memory_limit"


def usable_cores() -> int:
    """Those that the process may run on now, or as many as its quota pays for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = cpu_quota()
    return quota if quota and quota < (cores or 1) else cores or 1


@functools.cache
def cpu_quota() -> int | None:
    """In cores, rounded up."""
    quotas = []
    for folder in _cgroups("cpu"):
        first_version = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        match _words(folder / "cpu.max") or first_version:
            case [quota, period] if quota.isdecimal():  # "max" and -1 mean no quota.
                quotas.append(-(-int(quota) // int(period)))
    return min(quotas, default=None)


@functools.cache
def memory_limit() -> int | None:
    """In bytes. cgroup v1 has no word for no limit, and gives a number near 2^63."""
    limits = []
    for folder in _cgroups("memory"):
        limits += _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        # In v1 this also tells of the cgroups above a container's own, which it cannot see.
        words = _words(folder / "memory.stat")
        limits.append(dict(zip(words[::2], words[1::2], strict=False)).get(_INHERITED, ""))
    return min((int(limit) for limit in limits if limit.isdecimal()), default=None)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of all that enclose it, in v1 and v2.

    Some may be absent: a container can have its own cgroup mounted at the top.
    """
    for line in _text(_MEMBERSHIPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = _MOUNT / controller if controllers else _MOUNT
            path = PurePosixPath(name.lstrip("/"))
            yield from (top / each for each in (path, *path.parents))


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:  # Another system than Linux, the other version, or no such controller here.
        return ""
