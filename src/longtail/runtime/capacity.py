"""How much memory the process may use, and refusing work that needs more."""

import functools

from longtail._limits import memory_limit


@functools.cache
def machine_memory() -> int:
    import psutil

    return int(psutil.virtual_memory().total)


def swap_space() -> int:
    import psutil

    return int(psutil.swap_memory().total)


@functools.cache
def usable_memory() -> int:
    """In bytes: the machine's, or its container's limit if that is less."""
    return min(machine_memory(), memory_limit() or machine_memory())


def describe_memory() -> str:
    """A clause that says how much there is, and which limit that is."""
    size = f"{usable_memory() / 2**30:,.1f} GiB"
    if usable_memory() == memory_limit():
        return f"this container (cgroup) is limited to {size}"
    return f"this machine has {size}"


def check_fits_memory(size: int, what: str, way_out: str = "") -> None:
    if size > usable_memory():
        # A float cannot hold every int.
        needed = f"{size / 2**30:,.1f}" if size < 2**80 else f"over {2**50:,}"
        cause = f"{what} would take {needed} GiB, and {describe_memory()}"
        raise ValueError(f"{cause}; {way_out}" if way_out else cause)
