"""Arrays as tensors on a back end's device. On the CPU they share their memory."""

from typing import Any

import numpy as np
import torch

from longtail.graph import Graph
from longtail.nn.toolkit import Features, SparseRows, as_features
from longtail.runtime.backend import Backend


def upload(on: Backend, values: np.ndarray) -> torch.Tensor:
    return torch.as_tensor(on.upload(values))


def upload_features(on: Backend, matrix: Any) -> Features:
    """From dense or CSR rows."""
    if isinstance(matrix, np.ndarray):
        return as_features(on.upload(matrix))
    pattern = Graph.from_csr(matrix.indptr, matrix.indices, num_sources=matrix.shape[1])
    return SparseRows(pattern.to(on.name), upload(on, matrix.data))
