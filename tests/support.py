"""Helpers for every test folder."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def unavailable(reason):
    """Skip on a developer's machine; in CI a skipped test would hide a broken set-up."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_tool(name):
    return shutil.which(name) or unavailable(f"{name} is not on PATH")


def is_torch_before(major, minor):
    return tuple(map(int, version("torch").split(".")[:2])) < (major, minor)


def torchscript():
    """`torch.jit`, where it can still trace and script: torch 2.16 cannot."""
    import torch

    return torch.jit if hasattr(torch.jit, "trace") else pytest.skip("TorchScript is gone")


def onnx_session(model):
    import onnxruntime  # Here, so that `--without onnxruntime` skips no other test of a file.

    return onnxruntime.InferenceSession(model)


def run_python(code, *, env=None, timeout=180):
    """Run a program in a fresh process, which must succeed."""
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return done
