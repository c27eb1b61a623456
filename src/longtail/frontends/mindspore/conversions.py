"""`Graph.from_sparse` on MindSpore's tensors."""

from typing import Any, NoReturn


def is_sparse(matrix: Any) -> NoReturn:
    raise TypeError(
        f"matrix must be a SciPy or torch sparse matrix, not MindSpore's {type(matrix).__name__}; "
        "pass its arrays to Graph.from_csr or Graph.from_edges"
    )
