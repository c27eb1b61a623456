"""What the workers do. Each function takes the `target`, and yields findings."""

import contextlib
import gc
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any
from unittest import mock

import torch

import longtail as lt
from benchmarks import devices, report
from benchmarks.device_check.stages import ROOT, Target
from benchmarks.device_check.workers import Skip
from benchmarks.device_work import Bench
from longtail.runtime import dispatch, host
from longtail.workflows.device import device_memory
from longtail.workflows.doctor import examination
from longtail.workflows.doctor.checks import CHECKS


@contextlib.contextmanager
def _opened(target: list[Any]) -> Iterator[Any]:
    device, backend, is_rehearsal = Target(*target)
    with contextlib.ExitStack() as stack:
        stack.enter_context(lt.use_backend(backend))
        if is_rehearsal:
            sys.path.append(str(ROOT / "tests"))
            from rehearsal import stand_in

            stack.enter_context(stand_in())
        on = dispatch.backend_named(device)
        stack.enter_context(on.current())
        torch.manual_seed(0)
        yield on
        on.synchronize()  # A kernel's fault belongs to this case, and not to the next.
    gc.collect()


def probe() -> None:
    for module in filter(None, [torch.cuda, getattr(torch, "npu", None)]):
        if module.is_initialized():
            module.synchronize()
            module.empty_cache()


def describe(target: list[Any]) -> Iterator[dict[str, Any]]:
    """The device, and what there is to run on it."""
    with _opened(target) as on:
        found = {"model": on.model, "processor": host.CPU, "checks": list(CHECKS)}
        found["memory"] = device_memory(on)
        if on.is_ascend:
            bars = [name for name in devices.BARS if name not in devices.NVIDIAS_ALONE]
            yield found | {"bars": bars, "contenders": {}, "shapes": {}}
            return
        from benchmarks.device_check.contenders import CONTENDERS

        contenders = {
            decision: list(dict.fromkeys([*CONTENDERS[decision], shape]))
            for decision, shape in on.shapes.items()
        }
        found |= {"capability": on.capability(), "contenders": contenders, "shapes": on.shapes}
        yield found | {"bars": list(devices.BARS)}


def check(target: list[Any], name: str) -> Iterator[Any]:
    """One of `longtail doctor`'s."""
    with _opened(target) as on, mock.patch.dict(CHECKS, {name: CHECKS[name]}, clear=True):
        (verdict,) = examination.examine(on.name, Target(*target).backend)
    assert verdict.status != examination.FAILED, verdict.detail
    if verdict.status != examination.OK:
        raise Skip(verdict.status)
    yield from ()


@contextlib.contextmanager
def _bench(target: list[Any], scale: float, shapes: dict[str, Any]) -> Iterator[Bench]:
    with _opened(target) as on, contextlib.ExitStack() as stack:
        if shapes:
            from longtail.backends.triton.shapes import parse

            chosen = {decision: parse(shape) for decision, shape in shapes.items()}
            stack.enter_context(mock.patch.dict(on.shapes, chosen))
        yield Bench(on, scale)


def contender(target: list[Any], scale: float, shapes: dict, decision: str) -> Iterator[float]:
    from benchmarks.device_check.contenders import seconds

    with _bench(target, scale, shapes) as bench:
        found = seconds(bench, decision)
    yield found


def bar(target: list[Any], scale: float, shapes: dict, name: str) -> Iterator[str]:
    """Rows of the table, and notes."""
    if "PyG" in name and find_spec("torch_geometric") is None:
        raise Skip("PyG is not installed")
    with _bench(target, scale, shapes) as bench:
        try:
            for result in devices.BARS[name](bench):
                yield result if isinstance(result, str) else report.row(result)
        except (NotImplementedError, ImportError) as error:
            if not bench.on.is_ascend:
                raise
            raise Skip(error) from None  # torch_npu lacks a peer, or Ascend C a kernel.
