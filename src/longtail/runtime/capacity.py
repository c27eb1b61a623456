"""How much memory the machine has, and refusing work that needs more."""

import functools


@functools.cache
def machine_memory() -> int:
    """In bytes."""
    import psutil

    return int(psutil.virtual_memory().total)


def check_fits_memory(size: int, what: str, way_out: str = "") -> None:
    if size > machine_memory():
        # A float cannot hold every int.
        needed = f"{size / 2**30:,.1f}" if size < 2**80 else f"over {2**50:,}"
        cause = (
            f"{what} would take {needed} GiB, and this machine has {machine_memory() / 2**30:.1f}"
        )
        raise ValueError(f"{cause}; {way_out}" if way_out else cause)
