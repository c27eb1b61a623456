"""Which of a stand-in's tensors would lie on the host, so that a forgotten move fails as on a GPU.

A tensor is the host's if it came from NumPy, from a factory with no device, from a move to the
name "cpu", or from others like it. A stand-in's own device is a `torch.device`, never a name.
"""

import contextlib
import sys
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from longtail.frontends.torch import tensors

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.arange, torch.tensor)
_TO_NUMPY = (Tensor.numpy, Tensor.__array__)
# What torch allows across devices, and how a module swaps its parameters' memory as it moves.
_CROSSING = (Tensor.copy_, Tensor.data.__set__, torch._has_compatible_shallow_copy_type)
_device_of = tensors.device_of


def _marks(tensor):
    return vars((tensor._values() if tensor.is_sparse else tensor).untyped_storage())


def _is_on_host(tensor):
    return _marks(tensor).get("on_host", False)


def _to_host(tensor):
    _marks(tensor)["on_host"] = True
    return tensor


class _Placement(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # A stand-in's own `allocate` need name no device.
        if function in _CROSSING or sys._getframe(1).f_code.co_name == "allocate":
            return function(*args, **kwargs)
        given = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        on_host = {_is_on_host(tensor) for tensor in given if tensor.ndim}
        assert len(on_host) < 2, f"{function.__name__} mixes tensors of the host and the device"
        assert function not in _TO_NUMPY or _is_on_host(args[0]), "NumPy cannot read a device"
        result, place = function(*args, **kwargs), kwargs.get("device")
        if function is Tensor.to:
            place = next((a for a in args if isinstance(a, str | torch.device)), place)
        if function is Tensor.cpu:
            place = "cpu"
        if place is not None and given and result is given[0]:
            result = result.clone() if _is_on_host(result) != isinstance(place, str) else result
        from_host = on_host == {True} or (not given and function in (*_FACTORIES, torch.as_tensor))
        if isinstance(place, str) or (place is None and from_host):
            for value in tree_leaves(result):
                if isinstance(value, Tensor):
                    _to_host(value)
        return result


@contextlib.contextmanager
def tracked(stand_in):
    """Within `stand_in.installed()`. The operators' own checks then see the host's tensors too."""
    from_numpy = torch.from_numpy

    def device_of(tensor):
        return "cpu" if _is_on_host(tensor) else stand_in.name

    with (
        mock.patch.object(torch, "from_numpy", lambda values: _to_host(from_numpy(values))),
        mock.patch.object(tensors, "device_of", device_of),
        _Placement(),
    ):
        yield


@contextlib.contextmanager
def really_on_the_cpu():
    """Set a stand-in and its checks aside, for a run that is meant for the CPU."""
    with mock.patch.object(tensors, "device_of", _device_of), torch._C.DisableTorchFunction():
        yield
