"""Register with torch and MindSpore, whether they are imported before `longtail` or after it.

Then `import longtail` is enough to load a saved torch program, or to compile a call in MindSpore.
"""

import sys
import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any

_LIBRARIES = ("torch", "mindspore")  # The names in `dispatch.FRONT_ENDS`, which would load NumPy.


def register_with_libraries() -> None:
    for library in _LIBRARIES:
        if sys.modules.get(library):
            _register(library)
        else:
            sys.meta_path.insert(0, _RegisteringFinder(library))


def _register(library: str) -> None:
    try:
        import_module(f"longtail.frontends.{library}.registered")
    except Exception as error:  # A library that is too old for us must still import.
        warnings.warn(f"longtail cannot work with this {library}: {error!r}", stacklevel=2)


class _RegisteringFinder:
    """Finds a library as Python would, and registers our operators once it has loaded."""

    def __init__(self, library: str) -> None:
        self._library, self._is_finding = library, False

    def find_spec(self, name: str, *unused: Any) -> Any:
        if name != self._library or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None and spec.origin is not None:
            spec.loader = _RegisteringLoader(spec.loader)
        return spec


class _RegisteringLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module.__spec__.name)
