"""Runs a function on real processes, which talk over loopback.

They fork from a server that has imported torch, so a launch costs a fraction of a second.
"""

import fcntl
import multiprocessing
import os
import pickle
import runpy
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

TIMEOUT = 120  # Seconds. With a cold cache, one rank may wait while another compiles.
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if os.uname().sysname == "Darwin" else "lo"}

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "longtail.cli.main",
        "longtail.distributed.stored",
        "longtail.optim",
        "longtail.workflows.torchrun.inference",
        "longtail.workflows.torchrun.training",
        "longtail.workflows.train.run",
        "hypothesis.strategies",
        "pytest",
        "torch._dynamo",
    ]
)


def launch(size, function, *arguments, timeout=TIMEOUT):
    """Each rank's value of `function(rank, size, *arguments)`. All must succeed."""
    outcomes = attempt(size, function, *arguments, timeout=timeout)
    failures = [f"rank {r}: {value}" for r, (status, value) in enumerate(outcomes) if status]
    assert not failures, "\n".join(failures)
    return [value for _, value in outcomes]


def attempt(size, function, *arguments, timeout=TIMEOUT):
    """Each rank's exit status, and its value or traceback."""
    with tempfile.TemporaryDirectory() as folder:
        task = (function.__code__.co_filename, function.__name__, arguments, folder, timeout)
        processes = [_context.Process(target=_main, args=(r, size, *task)) for r in range(size)]
        try:
            for process in processes:
                process.start()
            deadline = time.monotonic() + 2 * TIMEOUT
            for process in processes:
                process.join(max(0, deadline - time.monotonic()))
            assert not any(process.is_alive() for process in processes), "a rank hangs"
        finally:
            for process in processes:
                if process.is_alive():
                    process.kill()
                    process.join()
        results = [Path(folder, str(rank)) for rank in range(size)]
        return [
            (process.exitcode, pickle.loads(result.read_bytes()) if result.exists() else None)
            for process, result in zip(processes, results, strict=True)
        ]


def _compile_in_turn(folder):
    """With a cold cache, one rank compiles a kernel and the others then find it."""
    from longtail.runtime import native

    load = native.load

    def load_alone(*arguments, **options):
        with open(Path(folder, "compiling"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return load(*arguments, **options)

    native.load = load_alone


def _main(rank, size, source, name, arguments, folder, timeout):
    os.environ.update(LOOPBACK, OMP_NUM_THREADS="1")
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    _compile_in_turn(folder)
    try:
        function = runpy.run_path(source)[name]
        # Meeting through a file opens no port.
        dist.init_process_group(
            "gloo", f"file://{folder}/meeting", timedelta(seconds=timeout), size, rank
        )
        dist.barrier()
        status, value = 0, function(rank, size, *arguments)
        dist.barrier()
    except BaseException:
        status, value = 1, traceback.format_exc()
    Path(folder, str(rank)).write_bytes(pickle.dumps(value))
    os._exit(status)
