"""Float32 products on a GPU's tensor cores, which keep 10 bits of each factor's fraction."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from longtail.runtime import dispatch
from longtail.workflows.doctor.inputs import Device

# Tensor cores may cut the other bits off, so a factor loses up to a whole last place.
_PRODUCT_ERROR = 2 * 2.0**-10


def allowance(device: Device, magnitudes: np.ndarray) -> np.ndarray | float:
    """What TF32 can add to the error of sums of products, given their terms' absolute sums."""
    if not device.name.startswith("cuda"):
        return 0.0
    on: Any = dispatch.backend_named(device.name)
    return _PRODUCT_ERROR * magnitudes if on.may_round_products() else 0.0


@contextmanager
def allowed() -> Iterator[None]:
    import torch

    # The older flag cannot be read once this one has been set, nor be put back exactly.
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    if before == "tf32":
        yield
        return
    matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = "none"  # It then follows torch's general setting, as by default.
        if matmul.fp32_precision != before:
            matmul.fp32_precision = before
