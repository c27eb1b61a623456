"""The checks' inputs, on the device that is examined, and their results back on the host."""

from typing import Any, NamedTuple

import numpy as np
from numpy.testing import assert_allclose

from longtail.runtime import dispatch
from longtail.runtime.arrays import is_tensor

HUB_EDGES = 260  # Enough for a device to split.


class Device(NamedTuple):
    name: str

    def put(self, values: np.ndarray, *, grad: bool = False) -> Any:
        if self.name == dispatch.HOST and not grad:
            return values
        import torch

        return torch.as_tensor(
            dispatch.backend_named(self.name).upload(values.copy())
        ).requires_grad_(grad)


def to_numpy(values: Any) -> np.ndarray:
    return values.detach().to_dense().cpu().numpy() if is_tensor(values) else values


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def random_ids(size: int) -> np.ndarray:
    return np.random.default_rng(size).integers(-(2**63), 2**63, size)


def assert_close(
    found: Any, expected: Any, tolerance: float = 2e-4, *, allowance: np.ndarray | float = 0.0
) -> None:
    """`allowance` is a further error that each value may have, for a narrower format."""
    found = to_numpy(found)
    if np.any(allowance):
        found = found - np.clip(found - expected, -allowance, allowance)
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
