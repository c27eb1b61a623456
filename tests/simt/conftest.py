import ctypes
import importlib.util
import itertools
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
    """Run a function's emitted host C, which must have no undefined behaviour, on arrays."""

    def run(function, inputs, result_type):
        source = tmp_path / f"host{next(_serial)}.c"
        source.write_text(function.emit("c", *(values.dtype for values in inputs)))
        library = source.with_suffix(".so")
        flags = "-std=c11 -O1 -ffp-contract=off -shared -fPIC -Werror=implicit-function-declaration"
        checks = "-fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error"
        command = [require_tool("gcc"), *flags.split(), *checks.split()]
        subprocess.run([*command, source, "-o", library, "-lm"], check=True)
        out = np.empty(len(inputs[0]), result_type)
        kernel = ctypes.CDLL(str(library))[f"{function.__name__}_kernel"]
        kernel(*(ctypes.c_void_p(a.ctypes.data) for a in (*inputs, out)), ctypes.c_int64(len(out)))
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
