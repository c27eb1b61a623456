"""Subclasses of PyG's layers, models and loaders, which give PyG's results."""

try:
    import torch_geometric  # noqa: F401
except ModuleNotFoundError as error:
    if error.name not in ("torch", "torch_geometric"):
        raise
    raise ModuleNotFoundError(
        f"longtail.pyg needs {error.name}; install it with pip install 'longtail[pyg]'. "
        "The layers of longtail.nn need no PyG",
        name=error.name,
    ) from error

__all__: list[str] = []
