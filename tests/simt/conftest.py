import ctypes
import importlib.util
import itertools
import re
import subprocess

import numpy as np
import pytest

from support import require_tool

_serial = itertools.count()


@pytest.fixture
def load(tmp_path):
    """Import source text from a file of its own."""

    def load(text):
        path = tmp_path / f"program{next(_serial)}.py"
        path.write_text(text)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def run_host_c(tmp_path):
    """Run a function's emitted host C, which must have no undefined behaviour, on arrays.

    Keywords go to `emit`. A loop's cap raises a ValueError with its file, line and position.
    """

    def run(function, inputs, result_type, **options):
        source = tmp_path / f"host{next(_serial)}.c"
        source.write_text(text := function.emit("c", *(a.dtype for a in inputs), **options))
        library = source.with_suffix(".so")
        flags = "-std=c11 -O1 -ffp-contract=off -shared -fPIC -Werror=implicit-function-declaration"
        checks = "-fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error"
        command = [require_tool("gcc"), *flags.split(), *checks.split()]
        subprocess.run([*command, source, "-o", library, "-lm"], check=True)
        out = np.empty(len(inputs[0]), result_type)
        out.view(np.uint8).fill(0x55)
        kernel = ctypes.CDLL(str(library))[re.search(r"^void (\w+_kernel)\(", text, re.M)[1]]
        pointers = [ctypes.c_void_p(a.ctypes.data) for a in (*inputs, out)]
        note = ctypes.c_int64(2**63 - 1)
        notes = [ctypes.byref(note)] * ("// Set *capped" in text)
        kernel(*pointers, ctypes.c_int64(len(out)), *notes)
        if note.value != 2**63 - 1:
            position, loop = divmod(note.value, 1 << 16)
            place = re.search(rf"\*\w+ = {loop};  // (\S+)", text)[1]
            raise ValueError(f"{place}: the loop reached its cap at [{position}]")
        return out

    return run


@pytest.fixture
def assert_same_bits():
    """Every NaN counts as one value: its sign and payload are the hardware's choice."""

    def check(actual, expected):
        assert actual.dtype == expected.dtype
        if actual.dtype.kind == "f":
            actual, expected = (
                np.where(np.isnan(a), np.nan, a).view(f"u{a.itemsize}") for a in (actual, expected)
            )
        np.testing.assert_array_equal(actual, expected)

    return check
