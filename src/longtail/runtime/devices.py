"""Which device a call runs on. Nothing here loads torch unless a device is asked for by name."""

import functools
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from longtail.runtime.arrays import is_tensor

if TYPE_CHECKING:
    from longtail.backends.triton.accelerator import Accelerator

KINDS = ("cuda", "npu")

# For tests without the hardware: while this is set, it is the one accelerator there is, CPU tensors
# count as lying on it, and only NumPy arrays as the host's.
_stand_in: "Accelerator | None" = None


def off_host(*values: Any) -> bool:
    """Whether any of the values is a tensor that the CPU's kernels cannot read."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    for value in values:
        if isinstance(value, tensor) and (_stand_in is not None or not value.is_cpu):
            if "triton" not in sys.modules:
                _holder_of(value, "a tensor")  # Importing a back end would fail with less to say.
            return True
    return False


def autocasts(tensor: Any) -> bool:
    kind = "cpu" if tensor.is_cpu else tensor.device.type
    return (kind == "cpu" or kind in KINDS) and sys.modules["torch"].is_autocast_enabled(kind)


def holding(values: Mapping[str, Any]) -> "Accelerator":
    """The accelerator that all the named values lie on, where `off_host` has found one."""
    name, tensor = next(pair for pair in values.items() if off_host(pair[1]))
    accelerator = _holder_of(tensor, name)
    require(accelerator, name, values)
    return accelerator


def _holder_of(tensor: Any, name: str) -> "Accelerator":
    if _stand_in is not None and tensor.is_cpu:
        return _stand_in
    if tensor.device.type not in KINDS:
        raise ValueError(
            f"{name} is on {tensor.device}, but longtail runs on the CPU, cuda and npu only; "
            "move it with .cpu()"
        )
    return _open(tensor.device)


def require(accelerator: "Accelerator", holder: str, values: Mapping[str, Any]) -> None:
    """Refuse any value but None that is not where `holder` is."""
    for name, value in values.items():
        if value is None or (is_tensor(value) and value.device == accelerator.device):
            continue
        if is_tensor(value):
            found, advice = f"on {value.device}", f"move it with .to({accelerator.name!r})"
        else:
            found = f"a {type(value).__name__} on the host"
            advice = f"pass torch.as_tensor({name}, device={accelerator.name!r})"
        raise ValueError(f"{name} is {found}, but {holder} is on {accelerator.name}; {advice}")


def named(device: Any) -> "Accelerator | None":
    """The accelerator that a name such as "cuda:1" or a `torch.device` means. None is the CPU."""
    is_torchs = type(device).__module__ == "torch" and hasattr(device, "index")
    if not (isinstance(device, str) or is_torchs):
        raise TypeError(f"device must be a name or a torch.device, not {device!r:.60}")
    kind, colon, index = str(device).partition(":")
    if kind not in ("cpu", *KINDS) or (colon and not index.isdecimal()):
        raise ValueError(f"device must be cpu, cuda, npu or one like cuda:1, not {str(device)!r}")
    if kind == "cpu":
        return None
    if _stand_in is not None:
        return _stand_in
    if int(index or 0) >= (count := _count(kind)):
        raise ValueError(
            f"there is no device {device}: torch finds {count} of that kind; "
            "`longtail doctor` lists the devices"
        )
    torch = sys.modules["torch"]
    return _open(torch.device(kind, int(index) if index else getattr(torch, kind).current_device()))


def found() -> list[str]:
    """The names of this machine's accelerators."""
    return [f"{kind}:{index}" for kind in KINDS for index in range(_count(kind))]


def _count(kind: str) -> int:
    try:
        import torch  # Which loads torch_npu, where that is installed.
    except ImportError:
        return 0
    module = getattr(torch, kind, None)
    is_nvidia_or_ascend = module is not None and not (kind == "cuda" and torch.version.hip)
    return module.device_count() if module and is_nvidia_or_ascend and module.is_available() else 0


@functools.cache
def _open(device: Any) -> "Accelerator":
    from longtail.backends.triton.accelerator import Accelerator

    return Accelerator.open(device)
