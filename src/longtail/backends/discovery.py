"""Finding and opening devices. It loads without torch or Triton, to say which is missing."""

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING

from longtail._extras import how_to_install
from longtail.runtime.backend import Backend
from longtail.runtime.chips import chip_of

if TYPE_CHECKING:
    import torch


def count_devices(kind: str) -> tuple[int, Callable[[], int]]:
    """How many there are, and a function that gives the current one's number."""
    try:
        import torch  # Which loads torch_npu, where that is installed.
    except ImportError:
        return 0, int
    except RuntimeError as error:
        if "torch_npu" not in str(error):
            raise
        raise ImportError(
            f"torch cannot load torch_npu ({error.__cause__}); it needs torch's CPU build, and a "
            "shell that has sourced CANN's set_env.sh"
        ) from error
    module = getattr(torch, kind, None)
    if module is None or (kind == "cuda" and torch.version.hip) or not module.is_available():
        return 0, int
    return module.device_count(), module.current_device


def why_none(kind: str) -> str:
    """The cause and the way out, where `count_devices` finds none."""
    # For an NPU, the extra alone would bring a build of torch that torch_npu refuses.
    extra = "follow the steps in docs/ascend.md" if kind == "npu" else how_to_install(kind)
    try:
        import torch
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        return f"torch {'is not installed' if is_absent else f'does not load ({error})'}; {extra}"
    if kind == "npu":
        if not hasattr(torch, kind):
            return f"torch has not loaded torch_npu; {extra}"
        return "torch finds no NPU; check `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES"
    if torch.version.hip or not torch.version.cuda:
        build = "AMD's GPUs" if torch.version.hip else "the CPU only"
        return f"torch {torch.__version__} is built for {build}; install a CUDA build of torch"
    return (
        "torch finds no NVIDIA GPU; check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` shows a "
        f"driver for CUDA {torch.version.cuda}"
    )


def open_device(name: str) -> Backend:
    import torch

    device = torch.device(name)
    model = getattr(torch, device.type).get_device_name(device)
    return (_open_npu if device.type == "npu" else _open_gpu)(device, name, model)


def _open_npu(device: "torch.device", name: str, model: str) -> Backend:
    from longtail.backends.npu import Npu

    return Npu(device, name, model, chip_of(model))


def _open_gpu(device: "torch.device", name: str, model: str) -> Backend:
    import torch

    if importlib.util.find_spec("triton") is None:
        raise ImportError(f"{device} needs Triton; {how_to_install('cuda')}")
    from longtail.backends.triton.backend import Triton

    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        raise ValueError(
            f"{device} is a {model}, but longtail needs an NVIDIA GPU of compute capability "
            "8.0 or more; use another GPU or the CPU"
        )
    return Triton(device, name, model)
