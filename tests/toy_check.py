"""Cases for the device check that need no torch, and go wrong in each way that a GPU's can."""

import os
import signal
import time
from pathlib import Path

from benchmarks.device_check.workers import Skip

FUSED, SMALL, WRONG = [32, 8, 2, 64], [16, 4, 2, 32], [64, 8, 2, 64]
_is_spoiled = False


def behave(how):
    global _is_spoiled
    assert not _is_spoiled
    yield os.getpid()
    print(f"about to {how}", flush=True)
    _is_spoiled = how == "spoil"
    if how in ("fail", "spoil"):
        raise RuntimeError("an illegal address")
    if how == "skip":
        raise Skip("no PyG")
    if how == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if how == "exit":
        os._exit(3)
    if how == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    if how == "hang":
        time.sleep(60)


def meet(folder, count):
    """It passes only beside the others."""
    Path(folder, str(os.getpid())).touch()
    while len(os.listdir(folder)) < count:
        time.sleep(0.01)
    yield from ()


def probe():
    assert not _is_spoiled


def describe(target):
    contenders = {"hash": [[512, 4], [1024, 4]], "wide layer": [WRONG, FUSED, SMALL, None]}
    yield {
        "model": "Toy", "processor": "toy", "memory": 2**33, "capability": 90,
        "checks": ["right", "fragile"], "bars": ["layer", "peerless"],
        "contenders": contenders, "shapes": {"hash": [1024, 4], "wide layer": FUSED},
    }  # fmt: skip


def check(target, name):
    if name == "fragile" and "MENDED" not in os.environ:
        os.abort()
    yield from ()


def collect(target):
    yield "tests/devices/test_a.py::test_b"


def run(target, test):
    yield from ()


def contender(target, scale, shapes, decision):
    assert shapes[decision] != WRONG or "MENDED" in os.environ, "row 3: off by 1"
    shape = shapes[decision]
    yield 0.007 if shape is None else {512: 0.99, 1024: 1, 64: 0.001}.get(shape[0], 0.01)


def bar(target, scale, shapes, name):
    yield f"| {name} in {shapes.get('wide layer')} | 1 ms | peer | 2 ms | 2.00× |  |"
    assert name != "peerless" or scale < 1 or "MENDED" in os.environ
