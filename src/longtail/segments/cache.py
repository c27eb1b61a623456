"""What is derived from segments, such as their transpose, is computed once and kept with them."""

from collections.abc import Callable
from typing import Any, TypeVar

from longtail.runtime.backend import Backend, Segments

_Value = TypeVar("_Value")


def cached(on: Backend, segments: Segments, key: Any, make: Callable[[], _Value]) -> _Value:
    if key not in segments.derived:
        value = make()
        on.synchronize()
        segments.derived[key] = value
    return segments.derived[key]
