"""The GPU of `make rehearse-gpu`: Triton's interpreter, and the mock driver for CUDA C."""

import contextlib
import tempfile
from pathlib import Path

from mock_driver import mock_driver
from simulation import Interpreted

_GPU, _FOLDER = Interpreted.like(), tempfile.TemporaryDirectory()


@contextlib.contextmanager
def stand_in():
    with _GPU.installed(), mock_driver(_GPU, Path(_FOLDER.name)):
        yield
    _GPU.launches.clear()
