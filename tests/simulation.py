"""Stand-ins for an accelerator, under which the device path runs on CPU tensors.

`Interpreted` runs each kernel in Triton's interpreter, and `Recording` only lists the launches, for
a compiler. Both go through the real checks, launchers and autograd.
"""

import contextlib
import functools
import sys
import time
from dataclasses import dataclass, field
from importlib import metadata
from unittest import mock

import numpy as np
import torch

from longtail.backends import discovery
from longtail.backends.triton.accelerator import Accelerator
from longtail.backends.triton.shapes import PREDICTED
from longtail.frontends.torch import tensors
from longtail.runtime import dispatch


class OnHost:
    """For a back end whose tensors really lie on the CPU."""

    @contextlib.contextmanager
    def installed(self):
        """It is then the one accelerator, and CPU tensors count as lying on it."""
        with (
            mock.patch.object(
                tensors, "device_of", lambda t: self.name if t.is_cpu else str(t.device)
            ),
            mock.patch.object(dispatch, "open_device", return_value=self),
            mock.patch.object(
                discovery, "count_devices", lambda kind: (int(kind in self.name), int)
            ),
        ):
            yield self

    def current(self):
        return contextlib.nullcontext()

    def synchronize(self):
        pass

    def peak_bytes(self, call):
        return call().nbytes


@dataclass(frozen=True, eq=False)
class _StandIn(OnHost, Accelerator):
    launches: list = field(default_factory=list)

    @classmethod
    def like(cls, chip=None):
        from longtail.backends.triton.backend import Triton  # Only once Triton's mode is set.

        name, whole = "npu:0" if chip else "cuda:0", type(cls.__name__, (cls, Triton), {})
        return whole(torch.device("cpu"), name, f"a stand-in for {name}", chip)

    def capability(self):
        return 90

    def stream(self):
        return 0x7F00_0000_1000

    def read_later(self, values):
        found = values.numpy().tolist()
        return lambda: found

    def seconds(self, launch, repeats):
        began = time.perf_counter()
        launch()
        return (time.perf_counter() - began) * repeats

    def allows_tf32(self):
        return not self.is_ascend and super().allows_tf32()


class Recording(_StandIn):
    def allocate(self, shape, dtype):
        return torch.zeros(shape, dtype=dtype)  # No kernel will fill it.

    def read_later(self, values):
        return lambda: [1]  # A count of 0 would spare the launches that follow.

    def _run(self, kernel, blocks, args, named):
        self.launches.append((kernel, blocks, args, named))


class Interpreted(_StandIn):
    @functools.cached_property
    def shapes(self):
        """A record that prefers cuBLAS would leave the fused kernel untested."""
        return dict(PREDICTED)

    def allocate(self, shape, dtype):
        """Poisoned, so that an unwritten value shows."""
        values = super().allocate(shape, dtype)
        values.view(-1).view(torch.uint8).fill_(0xFF if dtype.is_floating_point else 0x55)
        return values

    def _run(self, kernel, blocks, args, named):
        self.launches.append((kernel.__name__, blocks, named))
        given = [value for value in args if isinstance(value, torch.Tensor)]
        assert all(value.is_cpu and value.is_contiguous() for value in given)
        with (
            torch._C.DisableTorchFunction(),
            np.errstate(all="ignore"),
            _within(given),
            _patching_once(),
            dots_keeping(10) if named.get("PRECISION") == "tf32" else contextlib.nullcontext(),
        ):
            # The interpreter writes every argument back, which autograd must not take for a change.
            args = [value.data if isinstance(value, torch.Tensor) else value for value in args]
            constants = {name: value for name, value in named.items() if name.isupper()}
            super()._run(kernel, blocks, args, constants)


def has_huaweis_triton():
    return any(metadata.distributions(name="triton-ascend"))


@contextlib.contextmanager
def _within(given):
    """Fail on any load or store that is not inside one of the kernel's tensors."""
    from triton.runtime.interpreter import interpreter_builder as builder

    starts = np.array([value.data_ptr() for value in given], np.uint64)
    ends = starts + np.array([value.nbytes for value in given], np.uint64)

    def checked(access, mask_at):
        def run(pointers, *rest):
            addresses = pointers.data[rest[mask_at].data.astype(bool)].reshape(-1, 1)
            inside = ((addresses >= starts) & (addresses < ends)).any(axis=1)
            assert inside.all(), "a kernel reached memory that is not its own"
            return access(pointers, *rest)

        return run

    load, store = checked(builder.create_masked_load, 0), checked(builder.create_masked_store, 1)
    with mock.patch.multiple(builder, create_masked_load=load, create_masked_store=store):
        yield


def dots_keeping(bits):
    """Tensor cores keep 10 bits of each factor's fraction, and the interpreter all 23."""
    from triton.runtime.interpreter import TensorHandle
    from triton.runtime.interpreter import interpreter_builder as builder

    mask = -1 << (23 - bits)

    def dot(left, right, *rest, exact=builder.create_dot):
        cut = ((m.data.view(np.int32) & mask).view(np.float32) for m in (left, right))
        return exact(*(TensorHandle(values, left.dtype) for values in cut), *rest)

    return mock.patch.object(builder, "create_dot", dot)


@contextlib.contextmanager
def _patching_once():
    """The interpreter prepares Triton's modules again for each helper's call: most of its time."""
    import triton.language as tl
    from triton.runtime import interpreter

    original, seen = interpreter._patch_lang, set()

    @functools.wraps(original)
    def patch(function):
        is_tritons = function.__module__.startswith("triton.")
        if is_tritons not in seen:
            seen.add(is_tritons)
            scope = original(function)
            # Before Triton 3.7 this is `int(array)`, which NumPy refuses from 2.4 on.
            tl.tensor.__index__ = lambda value: int(value.handle.data.item())
            return scope

    with mock.patch.object(interpreter, "_patch_lang", patch):
        yield


class NoHostCopies(torch.overrides.TorchFunctionMode):
    """On a stand-in these mistakes would be harmless; this makes them fail as on a device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if torch.compiler.is_compiling():
            return function(*args, **(kwargs or {}))
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith("longtail.") and sys._getframe(1).f_code.co_name not in _MEANT:
            assert function not in _COPIES, f"{caller} copies a tensor to the host"
            if function in _FACTORIES and not caller.endswith("_conv"):  # They make parameters.
                assert "device" in (kwargs or {}), f"{caller}: no device"
        return function(*args, **(kwargs or {}))


_MEANT = ("download", "to_numpy")  # Where a copy is what was asked for.
_COPIES = (torch.Tensor.cpu, torch.Tensor.numpy, torch.Tensor.__array__)
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.arange, torch.tensor)
