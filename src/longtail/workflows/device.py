"""The device that `--device` names, and its memory. On the CPU nothing here loads torch."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from longtail.runtime import dispatch
from longtail.runtime.backend import Backend
from longtail.runtime.capacity import usable_memory
from longtail.runtime.choice import chosen
from longtail.workflows import torchrun

logger = logging.getLogger(__name__)

_USE_THE_CPU = "pass --device cpu"
# Only torch's allocator has an error class for it. Drivers, Triton and cuBLAS have these words.
_SIGNS_OF_A_FULL_DEVICE = ("out of memory", "ALLOC_FAILED")


@contextmanager
def running_on(name: str, memory_advice: Sequence[str]) -> Iterator[Backend]:
    """The back end, for as long as a command runs. `memory_advice` is shown if it fills up."""
    on: Any = _open(name)
    if is_host(on):
        yield on
        return
    logger.info(f"Running on {on.name} ({on.model})")
    try:
        with on.current():
            yield on
    except RuntimeError as error:
        if not is_device_full(error):
            raise
        ways = ", ".join([*memory_advice, "stop other programs that use it"])
        raise MemoryError(f"{on.name} is full; {ways}, or {_USE_THE_CPU}") from error


def _open(name: str) -> Backend:
    if torchrun.has_peers() and name.partition(":")[0] != dispatch.HOST:
        raise ValueError(
            f"--device is {name}, but under torchrun the ranks exchange their rows and gradients "
            f"on the CPU only; run one process without torchrun, or {_USE_THE_CPU}"
        )
    try:
        on = dispatch.backend_named(name)
    except (ImportError, ValueError) as error:
        raise ValueError(f"{error}. For the CPU, {_USE_THE_CPU}") from error
    # An NPU opens without its kernels, and would miss them only at the first layer.
    if hasattr(on, "why_not") and (cause := on.why_not(chosen().name)):
        raise ValueError(f"{on.name} cannot run: {cause}. For the CPU, {_USE_THE_CPU}")
    return on


def is_host(on: Backend) -> bool:
    return on.name == dispatch.HOST


def is_device_full(error: Exception) -> bool:
    is_allocators = isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ()))
    has_sign = any(sign in str(error) for sign in _SIGNS_OF_A_FULL_DEVICE)
    return is_allocators or (isinstance(error, RuntimeError) and has_sign)


def torch_device(on: Backend) -> Any:
    import torch

    return torch.device(getattr(on, "device", dispatch.HOST))


def device_memory(on: Backend) -> int:
    """All its bytes, free or not, so that what other programs hold changes no result."""
    import torch

    if (device := torch_device(on)).type == dispatch.HOST:
        return usable_memory()
    return int(getattr(torch, device.type).get_device_properties(device).total_memory)


def can_stay_on(on: Backend, size: int) -> bool:
    """Whether so many bytes leave a device room for the temporaries of its work."""
    return size <= device_memory(on) // 2


def check_fits_device(on: Backend, size: int, what: str, way_out: str) -> None:
    if size > (total := device_memory(on)):
        raise ValueError(
            f"{what} would take {size / 2**30:,.1f} GiB, and {on.name} has {total / 2**30:.1f}; "
            f"{way_out}, or {_USE_THE_CPU}"
        )
