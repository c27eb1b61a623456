"""Saying which optional library is missing, and how to get it."""

from collections.abc import Iterator
from contextlib import contextmanager

_MODULES = {
    "torch": ("torch",),
    "pyg": ("torch", "torch_geometric"),
    "sklearn": ("sklearn",),
    "mindspore": ("mindspore",),
    "plot": ("matplotlib",),
}


def how_to_install(extra: str) -> str:
    """longtail is not on PyPI, so the command cannot name it."""
    return f"run pip install '.[{extra}]' in a clone of longtail"


@contextmanager
def needs_extra(extra: str, what: str, alternative: str = "") -> Iterator[None]:
    """Around the import of an extra's library. One that is there but broken keeps its own error."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _MODULES[extra]:
            raise
        cause = f"{what} needs {error.name}, from the `{extra}` extra; {how_to_install(extra)}"
        message = f"{cause}. {alternative}" if alternative else cause
        raise ModuleNotFoundError(message, name=error.name) from None
