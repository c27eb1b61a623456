"""Whose kernels run on an NPU."""

from typing import NamedTuple, Self

from longtail.runtime.dispatch import uncompiled

TRITON, ASCENDC = "triton", "ascendc"


class _Choice(NamedTuple):
    name: str
    mixed: bool


class use_backend:  # In lower case, as torch's settings are, which are called like functions.
    """Run an NPU's operators in "triton", the default, or "ascendc", in every thread.

    It holds until the end of a `with` block, or without one for good. What Ascend C has no kernel
    for still runs in Triton. `mixed` gives Ascend C's layer one launch in place of two.
    """

    @uncompiled  # A compiler would apply the choice after the whole graph had run.
    def __init__(self, name: str, *, mixed: bool = False) -> None:
        if name not in (TRITON, ASCENDC):
            raise ValueError(f"name must be {TRITON!r} or {ASCENDC!r}, not {name!r}")
        if mixed and name != ASCENDC:
            raise ValueError(f"mixed is an option of {ASCENDC!r}, not of {name!r}")
        self._choice = _Choice(name, bool(mixed))
        _choices.append(self)

    @uncompiled
    def __enter__(self) -> Self:
        self.__exit__()  # Another may have been chosen since this was made.
        _choices.append(self)
        return self

    @uncompiled
    def __exit__(self, *error: object) -> None:
        # Not the last one: the blocks of several threads end in any order.
        if self in _choices:
            _choices.remove(self)


_choices: list[use_backend] = []
use_backend(TRITON)


def chosen() -> _Choice:
    return _choices[-1]._choice
