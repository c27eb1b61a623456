"""From the start of a process to its first results: hashed ids, a graph and one layer."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.harness import Result, race

PROGRAM = """
import numpy as np, longtail as lt
slots = lt.Hasher(1000)(np.arange(10_000))
graph = lt.Graph.from_edges(slots[:5000], slots[5000:], num_nodes=1000)
out = lt.sage(graph, np.ones((1000, 100), np.float32), np.ones((100, 256), np.float32))
assert out.max() == 100
"""


def start(cache: str) -> None:
    environment = {**os.environ, "LONGTAIL_CACHE_DIR": cache}
    subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, check=True, capture_output=True
    )


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        start(folder)
        times = race({"warm": lambda: start(folder)}, rounds=3)
        times |= race({"cold": lambda: start(tempfile.mkdtemp(dir=folder))}, rounds=1)
    for name, allowed in {"warm": 2.0, "cold": 15.0}.items():
        yield Result(
            f"first result, {name} cache", times[name], "allowed", allowed, 1, is_peer=False
        )
