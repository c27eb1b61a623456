"""Counts what a call asks of a device. A dispatch mode would send our calls down another path."""

import contextlib
from unittest import mock

import torch
from torch.profiler import ProfilerActivity, profile, record_function

# They make or describe a tensor, and run nothing on the device.
_FREE = ("empty", "resize_", "_nnz", "_coalesced_", "sparse_dim", "dense_dim", "is_coalesced")
# Their result's size or value is needed on the host.
_WAITING = {"_local_scalar_dense", "unique_consecutive", "nonzero", "_coalesce", "equal"}
_LAUNCH_AND_WAIT = {
    "kernel": (1, 0), "tolist": (1, 1), "upload": (1, 1), "synchronize": (0, 1),
    "read_later": (1, 0), "read": (0, 1), "allocate": (0, 0),
}  # fmt: skip


def _marked(label, function):
    def call(*arguments, **options):
        with record_function(label):
            result = function(*arguments, **options)
        return _marked("read", result) if label == "read_later" else result

    return call


def _work(event):
    """Our marks, and torch's outermost operators that run something."""
    name = event.name.removeprefix("aten::")
    if event.name in _LAUNCH_AND_WAIT:
        yield event, *_LAUNCH_AND_WAIT[name]
    elif name == event.name or _is_free(name):
        for child in event.cpu_children:
            yield from _work(child)
    else:
        yield event, 1, _waits(event)


def _is_free(name):
    packet = getattr(torch.ops.aten, name)
    is_view = any(getattr(packet, overload).is_view for overload in packet.overloads())
    return is_view or name in _FREE or "sparse_coo_tensor" in name


def _waits(event):
    if event.name == "aten::fill_":  # It reads its number back from a tensor on the host.
        return False
    return event.name.removeprefix("aten::") in _WAITING or any(map(_waits, event.cpu_children))


def traffic(on, call):
    """The names of the kernels, copies and operators that `call` launches, and of its waits."""
    marks = [(type(on), name, name) for name in ("synchronize", "read_later", "allocate")]
    marks += [(type(on), "_run", "kernel"), (torch.Tensor, "tolist", "tolist")]
    with contextlib.ExitStack() as stack:
        for owner, name, label in [*marks, (torch, "tensor", "upload")]:
            stack.enter_context(
                mock.patch.object(owner, name, _marked(label, getattr(owner, name)))
            )
        with profile(activities=[ProfilerActivity.CPU]) as recorded:
            call()
    found = [work for event in recorded.events() if not event.cpu_parent for work in _work(event)]
    launches, waits, is_copying = [], [], False
    for event, launched, waited in sorted(found, key=lambda work: work[0].time_range.start):
        launches += [event.name] * launched
        if waited and (event.name != "read" or is_copying):  # Any wait brings a queued copy too.
            waits.append(event.name)
        is_copying = event.name == "read_later" or (is_copying and not waited)
    return launches, waits
