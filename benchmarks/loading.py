"""A saved model of 2 GB, in the page cache: its files' sizes, loading it, and a delta.

Each load runs in a new process, and counts from the end of its imports.
"""

import multiprocessing
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

import longtail as lt
from benchmarks.harness import Result, peak_bytes, start_peak
from benchmarks.processes import apart

ROWS, WIDTH = 8_000_000, 64
CHANGED = ROWS // 100
REQUEST = np.arange(26).reshape(1, -1)


def limit(work, ours, against, theirs, bar=None, unit="s") -> Result:
    return Result(work, ours, against, theirs, bar, unit, is_peer=False)


def timed(call, *arguments, **options):
    """The result, the seconds and the peak memory that it added."""
    resident, began = start_peak(), time.perf_counter()
    result = call(*arguments, **options)
    return result, time.perf_counter() - began, peak_bytes() - resident


def layer_of(rows, has_table):
    hasher = lt.SlotTable(rows, evict="lru") if has_table else lt.Hasher(rows)
    if has_table:
        hasher.insert(np.arange(rows))
    return lt.nn.HashedEmbeddingBag(hasher, WIDTH, mode="sum")


def warm_up(path):
    """Load the modules and kernels, with the small model beside `path`."""
    lt.load_model(path.with_name(f"small-{path.name}"))["bag"](REQUEST)


def write_files(folder, has_table):
    for prefix, rows in ("small-", 1000), ("", ROWS):
        model = {"bag": (layer := layer_of(rows, has_table))}
        for kind in ("int8", "int4"):
            lt.save_model(model, folder / f"{prefix}{kind}", quantize=kind)
        saving = timed(lt.save_model, model, folder / f"{prefix}float32")[1:]
    rows = np.random.default_rng(0).choice(ROWS, CHANGED, replace=False)
    if has_table:  # A tenth of the changed rows pass to new ids.
        rows[::10] = layer.hasher.insert(ROWS + np.arange(CHANGED // 10))[0]
    layer.weight.detach().numpy()[rows] += 1
    return saving, timed(lt.save_model, model, folder / "delta", since=folder / "float32")[1:]


def load(path, mmap):
    warm_up(path)
    model, seconds, peak = timed(lt.load_model, path, mmap=mmap)
    return seconds, peak, timed(model["bag"], REQUEST)[1]


def load_by_library(path):
    import safetensors.numpy

    return timed(safetensors.numpy.load_file, path)[1:]


def update(path, delta):
    """Its seconds, and the slowest of the requests that another thread makes meanwhile."""
    warm_up(path)
    model, stop, slowest = lt.load_model(path, mmap=True), threading.Event(), [0.0]
    model["bag"](REQUEST)

    def serve():
        while not stop.wait(1e-4):
            began = time.perf_counter()
            model["bag"](REQUEST)
            slowest[0] = max(slowest[0], time.perf_counter() - began)

    (server := threading.Thread(target=serve)).start()
    seconds = timed(model.update, delta)[1]
    stop.set()
    server.join()
    return seconds, slowest[0]


def hold(path, delta, barrier, shares):
    warm_up(path)
    before = psutil.Process().memory_full_info().pss
    model = lt.load_model(path, mmap=True)
    if delta:
        model.update(delta)
    model["bag"](REQUEST), model["bag"].weight[:, 0].sum()
    barrier.wait()
    shares.put(psutil.Process().memory_full_info().pss - before)
    barrier.wait()


def held_by(count, path, delta):
    """The memory of processes that have each read every row, with a shared page counted once."""
    spawn = multiprocessing.get_context("spawn")
    barrier, shares = spawn.Barrier(count), spawn.Queue()
    processes = [
        spawn.Process(target=hold, args=(path, delta, barrier, shares), daemon=True)
        for _ in range(count)
    ]
    for process in processes:
        process.start()
    total = sum(shares.get(timeout=300) for _ in processes)
    for process in processes:
        process.join()
    return total


def measure(folder: Path, has_table: bool) -> Iterator[Result]:
    on = "a full `SlotTable`" if has_table else "a `Hasher`"
    (saving, saving_peak), (diffing, diffing_peak) = apart(write_files, folder, has_table)
    path, delta = folder / "float32", folder / "delta"
    size = path.stat().st_size
    for kind, share in ("int8", 0.3), ("int4", 0.17):
        small = (folder / kind).stat().st_size
        yield limit(f"{kind} file, on {on}", small, "float32 file", size, 1 / share, "B")
    yield limit(f"Memory added by saving, on {on}", saving_peak, "its file", size, unit="B")

    seconds, peak, _ = apart(load, path, False)
    their_seconds, their_peak = apart(load_by_library, path)
    library = "safetensors' `load_file`, which checks nothing"
    yield Result(f"Load, on {on}", seconds, library, their_seconds)
    yield Result(f"Peak memory of a load, on {on}", peak, library, their_peak, unit="B")
    yield limit(f"Peak memory of a load, on {on}", peak, "its file", size, 1 / 1.1, "B")
    peak, small = apart(load, folder / "int8", False)[1], (folder / "int8").stat().st_size
    yield limit(f"Peak memory of an int8 load, on {on}", peak, "its file", small, 1 / 1.1, "B")
    opening, _, first = apart(load, path, True)
    yield limit(f"Open with `mmap=True`, on {on}", opening, "allowed", 0.2, 1)
    yield limit(f"The first request after that, on {on}", first, "an ordinary load", seconds)
    for when, applied in ("", None), (" and updated", delta):
        work = f"Memory of 4 processes, mapped{when}, on {on}"
        yield limit(work, held_by(4, path, applied), "4 copies", 4 * size, unit="B")

    work = f"delta of 1% of the rows, on {on}"
    yield limit(f"A {work}", delta.stat().st_size, "the whole file", size, unit="B")
    yield limit(f"Save a {work}", diffing, "saving the whole model", saving)
    yield limit(f"Memory added by saving a {work}", diffing_peak, "its base", size, unit="B")
    updating, slowest = apart(update, path, delta)
    yield limit(f"Apply a {work}", updating, "an ordinary load", seconds)
    yield limit(f"The slowest request meanwhile, on {on}", slowest, "the whole update", updating)


def run() -> Iterator[Result]:
    for has_table in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            yield from measure(Path(folder), has_table)
