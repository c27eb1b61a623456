"""How many values a device can sort."""

from longtail.runtime.backend import Memory

MOST_SORTED = 2**31 - 1  # On CUDA, where torch's sort counts in a C `int`.


def can_sort(on: Memory, count: int) -> bool:
    return count <= MOST_SORTED or not on.name.startswith("cuda")


def check_sort(on: Memory, count: int, cause: str, way_out: str) -> None:
    """`cause` says what would be sorted, and has `{}` where the count goes."""
    if not can_sort(on, count):
        raise ValueError(
            f"{cause.format(f'{count:,}')}, but torch sorts at most {MOST_SORTED:,} values at "
            f"once on {on.name}; {way_out}"
        )
