"""New processes, for what belongs to a whole process: threads, pages and peak memory."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from typing import TypeVar
from unittest import mock

import longtail as lt

T = TypeVar("T")

# These would hold OpenBLAS to an older processor's kernels, or overrule `OMP_NUM_THREADS`.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def apart(
    function: Callable[..., T],
    *arguments: object,
    threads: int | None = None,
    huge_pages: bool = False,
) -> T:
    """Call `function` in a new process, where every library has the same number of threads.

    Libraries read their settings once, as they load, so they cannot be changed in this one.
    """
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET} | {
        "OMP_NUM_THREADS": str(threads or lt.get_num_threads()),
        "THP_MEM_ALLOC_ENABLE": str(int(huge_pages)),
        # OpenBLAS's idle threads spin for 2^n cycles. Its default would slow whatever runs next.
        "OPENBLAS_THREAD_TIMEOUT": "16",
    }
    spawn = multiprocessing.get_context("spawn")
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        ProcessPoolExecutor(1, spawn, initializer=_give_torch_our_threads) as process,
    ):
        return process.submit(function, *arguments).result()


def _give_torch_our_threads() -> None:
    if find_spec("torch"):  # MindSpore's environment has none.
        import torch

        torch.set_num_threads(lt.get_num_threads())  # By itself it may stop at the physical cores.
