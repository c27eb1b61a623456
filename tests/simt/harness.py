"""What the tests of compiled functions share, on the host and on devices."""

import importlib.util
import itertools
import re

import numpy as np

NO_NOTE = 2**63 - 1
_serial = itertools.count()


def load_program(text, folder):
    """Import source text from a file of its own."""
    path = folder / f"program{next(_serial)}.py"
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def assert_same_bits(actual, expected, label=""):
    """Every NaN counts as one value: its sign and payload are the hardware's choice."""
    assert actual.dtype == expected.dtype
    if actual.dtype.kind == "f":
        actual, expected = (
            np.where(np.isnan(a), np.nan, a).view(f"u{a.itemsize}") for a in (actual, expected)
        )
    np.testing.assert_array_equal(actual, expected, label)


def poisoned(size, dtype):
    return np.full(size * np.dtype(dtype).itemsize, 0x55, np.uint8).view(dtype)


def kernel_name(text):
    return re.search(r"void (\w+_kernel)\(", text)[1]


def takes_note(text):
    return "// Set *capped" in text


def check_note(text, note):
    """Read an emitted kernel's note as the text tells its caller to."""
    if note != NO_NOTE:
        place = re.search(rf"\*\w+ = {note & 0xFFFF};  // (\S+)", text)[1]
        raise ValueError(f"{place}: the loop reached its cap at [{note >> 16}]")
