import ctypes
import functools

import pytest

from host_threads import build
from simt import harness

# The warnings that are off are for what the Python itself does: `x == x`, or a value never read.
HOST_FLAGS = """
    -std=c11 -O1 -ffp-contract=off -Wall -Werror -Wno-unused -Wno-tautological-compare
    -Wdouble-promotion -Wunsuffixed-float-constants
    -fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error
"""


@pytest.fixture
def load(tmp_path):
    return functools.partial(harness.load_program, folder=tmp_path)


@pytest.fixture
def run_host_c(tmp_path):
    """Run a function's emitted host C, which must have no double and nothing undefined.

    Keywords go to `emit`. A loop's cap raises a ValueError with its file, line and position.
    """

    def run(function, inputs, result_type, **options):
        text = function.emit("c", *(values.dtype for values in inputs), **options)
        library = build(text, tmp_path, *HOST_FLAGS.split(), language="c")
        out, note = harness.poisoned(len(inputs[0]), result_type), ctypes.c_int64(harness.NO_NOTE)
        pointers = [ctypes.c_void_p(a.ctypes.data) for a in (*inputs, out)]
        notes = [ctypes.byref(note)] * harness.takes_note(text)
        kernel = library[harness.kernel_name(text)]
        kernel(*pointers, ctypes.c_int64(len(out)), *notes)
        harness.check_note(text, note.value)
        return out

    return run


@pytest.fixture
def assert_same_bits():
    return harness.assert_same_bits
