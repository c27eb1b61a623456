"""Fast operators for long-tailed data."""

import sys
from importlib import import_module
from typing import Any

from longtail._registration import register_with_libraries as _register

if sys.platform == "win32":
    raise ImportError("longtail does not run on Windows itself; install it inside WSL 2 instead.")

__version__ = "0.2.0"

# Names load on first use, so `import longtail` costs nothing and needs neither torch nor Arrow.
_HOMES = {
    "Hasher": "hashing",
    "SlotTable": "hashing",
    "as_ids": "hashing",
    "inspect_ids": "hashing",
    "unique": "hashing",
    "embedding_bag": "embedding",
    "Graph": "graph",
    "NeighborSampler": "graph",
    "aggregate": "graph",
    "attention": "graph",
    "sage": "graph",
    "top_k": "retrieval",
    "load_model": "models",
    "save_model": "models",
    "get_num_threads": "runtime",
    "profile": "runtime",
    "set_num_threads": "runtime",
    "use_backend": "runtime",
}
_SUBPACKAGES = ("distributed", "io", "nn", "optim", "pyg", "simt", "sklearn", "special")

__all__ = list(_HOMES)

_register()


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"longtail.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'longtail' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"longtail.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBPACKAGES, "__version__"])
