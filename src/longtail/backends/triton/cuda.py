"""CUDA C at run time: NVIDIA's `cuda.core` compiles it and queues it on torch's current stream."""

import functools
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from longtail._extras import how_to_install
from longtail.backends.triton.accelerator import Accelerator


@functools.cache
def _core() -> Any:
    """Loaded on first use, since the Triton kernels run without it."""
    try:
        core = import_module("cuda.core")
    except ImportError as error:
        cause = str(error)
    else:
        if hasattr(core, "launch"):
            return core
        cause = "the installed cuda-core is too old"
    raise ImportError(
        f"this function needs NVIDIA's cuda.core on a GPU ({cause}); {how_to_install('cuda')}, "
        "beside a CUDA build of torch 2.10 or later"
    )


def compile_cubin(source: str, capability: int) -> bytes:
    core = _core()
    # Without contraction the results are the CPU's to the bit.
    options = core.ProgramOptions(arch=f"sm_{capability}", fma=False)
    program = core.Program(source, "c++", options)
    try:
        return bytes(program.compile("cubin").code)
    except Exception as error:  # Before cuda-core 1.3, NVRTC's error has no public class.
        raise RuntimeError(f"NVRTC cannot compile for sm_{capability}:\n{error}") from error


@functools.cache  # Dropping a kernel would unload code that a captured graph may still run.
def _kernel(source: str, name: str, capability: int) -> Any:
    return _core().ObjectCode.from_cubin(compile_cubin(source, capability)).get_kernel(name)


@functools.lru_cache(maxsize=256)
def _stream(handle: int) -> Any:
    return _core().Stream.from_handle(handle)


@functools.lru_cache(maxsize=256)
def _shape(blocks: int, threads: int) -> Any:
    return _core().LaunchConfig(grid=blocks, block=threads)


class Program:
    """One kernel, loaded for as long as the process lives. Its parameters all have 64 bits."""

    def __init__(self, on: Accelerator, source: str, name: str) -> None:
        self._on, self._index, self._core = on, on.index, _core()
        with on.current():
            self._bind_context()
            self._kernel = _kernel(source, name, on.capability())

    def _bind_context(self) -> None:
        """torch leaves a new thread without one, and the default stream runs in the thread's."""
        self._core.Device(self._index).set_current()

    def is_capturing(self) -> bool:
        with self._on.current():
            return torch.cuda.is_current_stream_capturing()

    def launch(self, blocks: int, threads: int, arguments: Sequence[Tensor | int]) -> None:
        # cuda.core passes a plain `int` as it does an address, and a `bool` as one byte.
        words = [int(a) if isinstance(a, int) else a.data_ptr() for a in arguments]
        with self._on.current():  # Which gives the thread its own device back afterwards.
            self._bind_context()
            stream = _stream(self._on.stream())
            self._core.launch(stream, _shape(blocks, threads), self._kernel, *words)
