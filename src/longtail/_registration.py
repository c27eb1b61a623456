"""Make `import longtail` enough to load a saved torch program, before or after `import torch`."""

import sys
import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def register_with_torch() -> None:
    if sys.modules.get("torch"):
        _register()
    else:
        sys.meta_path.insert(0, _AfterTorch())


def _register() -> None:
    try:
        import_module("longtail.frontends.torch.registered")
    except Exception as error:  # A torch that is too old for us must still import.
        warnings.warn(f"longtail cannot work with this torch: {error!r}", stacklevel=2)


class _AfterTorch:
    """Finds torch as Python would, and registers our operators once it has loaded."""

    _is_finding = False

    def find_spec(self, name: str, *unused: Any) -> Any:
        if name != "torch" or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register()
