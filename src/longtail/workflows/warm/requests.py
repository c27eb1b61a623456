"""What the made-up requests of all layers have in common."""

from collections.abc import Callable

Request = Callable[[], object]


def sizes_up_to(most: int) -> list[int]:
    """Kernels are also chosen by size, each for a range that is wider than these steps."""
    return [size for power in range(1, 32) if (size := 4**power) < most] + [most]


def refusal(request: Request) -> Exception | None:
    """Make a request. The layer itself says which forms it takes: one may refuse text, say."""
    try:
        request()
    except (TypeError, ValueError) as error:
        return error
    return None
