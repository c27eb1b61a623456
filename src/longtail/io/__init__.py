"""Tables, edge lists, features and labels, read as people really save them."""

from importlib import import_module
from typing import Any

# Names load on first use: reading a table should not wait for the graph kernels.
_HOMES = {"GraphData": "graphs", "read_graph": "graphs", "read_table": "tables"}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'longtail.io' has no attribute {name!r}")
    return getattr(import_module(f"longtail.io.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
