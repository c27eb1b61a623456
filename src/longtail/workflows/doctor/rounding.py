"""Stochastic rounding, which must have the reference's bits on every device."""

import numpy as np
from numpy.testing import assert_array_equal

from longtail.embedding import reference, rules
from longtail.runtime import dispatch
from longtail.runtime.arrays import BFLOAT16, FLOAT32, convert
from longtail.runtime.backend import Rates
from longtail.workflows.doctor.inputs import Device, normal


def check_bits(device: Device) -> None:
    """With a rate of 1 the step is one float32 subtraction, which every device rounds alike."""
    on, key = dispatch.backend_named(device.name), 2**32 - 30
    values = normal(2, 3, 20) * np.array([[1], [1e-3], [1e-6]], FLOAT32)  # Subnormals too.
    for dtype in (np.dtype(np.float16), BFLOAT16):
        weight, gradient = (on.convert(on.upload(part), dtype) for part in values)
        old, change = (convert(on.download(part), FLOAT32) for part in (weight, gradient))
        expected = reference.round_stochastically(old - change, np.arange(3), key, dtype)
        on.update_rows(rules.SGD, Rates(1.0, rounding_key=key), weight, None, gradient, [])
        assert_array_equal(on.download(weight).view(np.uint16), expected.view(np.uint16))
