"""The one lookup: a front end by an argument's type, and a back end by its device.

Both are found by name and loaded on first use, so operators import neither.
"""

import collections
import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any, NoReturn, TypeVar, cast

from numpy import ndarray

from longtail.runtime.backend import Backend, Host

# A library, and its classes of tensors. `longtail.frontends.<library>` has a module for each part.
FRONT_ENDS = {"torch": ("Tensor",), "mindspore": ("Tensor", "COOTensor", "CSRTensor")}
# The library whose compiler meets a Graph or a SlotTable as tensors, which are made with it.
_TRACER = "torch"
# A kind of device, and the module whose `open_device(name)` gives its `Backend`.
BACK_ENDS = {
    "cpu": "longtail.backends.cpu.backend",
    "cuda": "longtail.backends.discovery",
    "npu": "longtail.backends.discovery",
}
HOST = "cpu"

Function = TypeVar("Function", bound=Callable[..., Any])

_front_ends: dict[str, dict[type, str | None]] = collections.defaultdict(dict)
_loaded: set[str] = set()
_are_several_loaded = False  # Only then can a call mix them.


def constant_to_compilers(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without loading torch or its compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def note_loaded(library: str) -> None:
    """A front end calls this as it is imported."""
    global _are_several_loaded
    _loaded.add(library)
    _are_several_loaded = len(_loaded) > 1


def front_end(part: str, *values: Any) -> Any:
    """That module of the front end of the first tensor among the values. None without one."""
    for value in values:
        kind = type(value)
        if kind is not ndarray and value is not None and (found := _front_end_of(kind, part)):
            if _are_several_loaded:
                refuse_mixing(values)
            return sys.modules[found]
    return None


def refuse_mixing(values: Iterable[Any]) -> None:
    """One library's autograd would take the other's tensors for constants."""
    first = None
    for value in values:
        if (found := _front_end_of(type(value), "tensors")) and found != (first := first or found):
            raise TypeError(
                f"this call mixes the tensors of {' and '.join(FRONT_ENDS)}; pass those of one "
                "library, and the rest as NumPy arrays"
            )


@constant_to_compilers  # They cannot follow an import.
def _front_end_of(kind: type, part: str) -> str | None:
    """The name of a module, which is then loaded."""
    try:
        return _front_ends[part][kind]
    except KeyError:
        # Nobody can hold a library's tensor unless it is loaded, so we never load it to ask.
        owners = [name for name in FRONT_ENDS if issubclass(kind, _tensor_classes(name))]
        found = import_module(f"longtail.frontends.{owners[0]}.{part}").__name__ if owners else None
        return _front_ends[part].setdefault(kind, found)


def refuse_script(holder: object = None) -> NoReturn:
    raise ValueError(
        "torch.jit.script cannot compile longtail's layers and functions; use torch.export, "
        "torch.compile or torch.jit.trace"
    )


def unscriptable(function: Function) -> Function:
    """TorchScript asks a function for this, before it fails on the first line that it lacks."""
    function.__prepare_scriptable__ = refuse_script  # type: ignore[attr-defined]
    return function


def uncompiled(function: Function) -> Function:
    """For work that is no registered operator. A compiler runs it between two graphs.

    It would otherwise trace our NumPy code, and take that for its own to rewrite.
    """

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        tools = sys.modules.get("longtail.frontends.torch.tools")
        if tools is not None and tools.is_inside_compiled():
            return tools.disable(function)(*arguments, **options)
        return function(*arguments, **options)

    return cast(Function, call)


def _tensor_classes(library: str) -> tuple[type, ...]:
    module = sys.modules.get(library)
    return tuple(getattr(module, name) for name in FRONT_ENDS[library] if hasattr(module, name))


def loaded_front_end(part: str) -> Any:
    """That module of the `_TRACER`'s front end, if the program has imported it, or None."""
    kinds = _tensor_classes(_TRACER)
    return next((sys.modules[str(_front_end_of(kind, part))] for kind in kinds), None)


@functools.cache
def host() -> Host:
    return import_module(BACK_ENDS[HOST]).open_device(HOST)


@functools.cache
def open_device(name: str) -> Backend:
    if name == HOST:
        return host()
    return import_module(BACK_ENDS[name.partition(":")[0]]).open_device(name)


def device_of(value: Any) -> str:
    tensors = front_end("tensors", value)
    return tensors.device_of(value) if tensors else HOST


def backend_of(values: Mapping[str, Any]) -> Backend:
    """The back end of the device that all the named values, but for None, lie on."""
    for name, value in values.items():
        if (device := device_of(value)) != HOST:
            if device.partition(":")[0] not in BACK_ENDS:
                raise ValueError(
                    f"{name} is on {device}, but longtail runs on the CPU, "
                    f"{' and '.join(list(BACK_ENDS)[1:])} only; move it with .cpu()"
                )
            require_device(device, name, values)
            for label, member in values.items():
                if tensors := front_end("tensors", member):
                    tensors.check_readable(member, label)
            return open_device(device)
    return host()


def require_device(device: str, holder: str, values: Mapping[str, Any]) -> None:
    """Refuse any value but None that is not on the device where `holder` is."""
    for name, value in values.items():
        if value is None or (found := device_of(value)) == device:
            continue
        if front_end("tensors", value):
            place, advice = f"on {found}", f"move it with .to({device!r})"
        else:
            place = f"a {type(value).__name__} on the host"
            advice = f"pass torch.as_tensor({name}, device={device!r})"
        raise ValueError(f"{name} is {place}, but {holder} is on {device}; {advice}")


def backend_named(device: Any) -> Backend:
    """The back end that a name such as "cuda:1" or a `torch.device` means."""
    is_torchs = type(device).__module__ == "torch" and hasattr(device, "index")
    if not (isinstance(device, str) or is_torchs):
        raise TypeError(f"device must be a name or a torch.device, not {device!r:.60}")
    kind, colon, index = str(device).partition(":")
    if kind not in BACK_ENDS or (colon and not index.isdecimal()):
        raise ValueError(
            f"device must be {', '.join(BACK_ENDS)} or one like cuda:1, not {str(device)!r}"
        )
    if kind == HOST:
        return host()
    module = import_module(BACK_ENDS[kind])
    count, current = module.count_devices(kind)
    if not count and hasattr(module, "why_none"):
        raise ValueError(f"there is no device {device}: {module.why_none(kind)}")
    if int(index or 0) >= count:
        raise ValueError(
            f"there is no device {device}: torch finds {count} of that kind, numbered from 0; "
            "choose one that `longtail doctor` lists"
        )
    return open_device(f"{kind}:{int(index) if index else current()}")


def accelerators() -> list[str]:
    """The names of this machine's devices other than the host."""
    kinds = [kind for kind in BACK_ENDS if kind != HOST]
    counts = {kind: import_module(BACK_ENDS[kind]).count_devices(kind)[0] for kind in kinds}
    return [f"{kind}:{index}" for kind in kinds for index in range(counts[kind])]
