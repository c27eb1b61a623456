"""Run the checks on a device."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

from longtail.runtime import dispatch
from longtail.runtime.choice import ASCENDC, TRITON, use_backend
from longtail.workflows.doctor.checks import CHECKS
from longtail.workflows.doctor.inputs import Device

OK, _ABSENT, FAILED = "ok", "absent", "FAILED"


class _Verdict(NamedTuple):
    operator: str
    status: str
    detail: str = ""


def sections(device: str) -> Iterator[tuple[str, Iterator[_Verdict]]]:
    """Titles and their verdicts. An NPU has two sets of kernels, and needs one of them."""
    if device.partition(":")[0] != "npu":
        yield device, examine(device)
        return
    try:
        on: Any = dispatch.backend_named(device)
    except ValueError as error:
        yield device, iter([_Verdict("the chip", FAILED, str(error))])
        return
    missing = {backend: on.why_not(backend) for backend in (TRITON, ASCENDC)}
    for backend, title in [(TRITON, "Triton"), (ASCENDC, "Ascend C")]:
        if cause := missing[backend]:
            status = FAILED if all(missing.values()) else "unavailable"
            yield f"{device}, {title}", iter([_Verdict("all operators", status, cause)])
        else:
            yield f"{device}, {title}", examine(device, backend)
    if not missing[ASCENDC]:
        yield f"{device}, what is unconfirmed about Ascend C", _examine_unconfirmed(device)


def examine(device: str, backend: str = TRITON) -> Iterator[_Verdict]:
    for name, check in CHECKS.items():
        if device.partition(":")[0] not in check.kinds:
            yield _Verdict(name, _ABSENT)
        elif backend == ASCENDC and not check.in_ascendc:
            yield _Verdict(name, "Triton's alone")
        elif find_spec(check.needs) is None:
            yield _Verdict(name, f"needs {check.needs}")
        else:
            yield _verdict(name, check.run, device, backend)


def _examine_unconfirmed(device: str) -> Iterator[_Verdict]:
    from longtail.workflows.doctor.unconfirmed import POINTS

    for name, point in POINTS.items():
        verdict = _verdict(name, point.run, device, ASCENDC)
        is_excused = verdict.status == FAILED and not point.is_relied_on
        yield verdict._replace(status="no, but not needed") if is_excused else verdict


def _verdict(name: str, run: Callable[[Device], str | None], device: str, backend: str) -> _Verdict:
    try:
        with use_backend(backend):
            return _Verdict(name, OK, run(Device(device)) or "")
    except Exception as error:  # Whatever broke, the other operators are still of interest.
        return _Verdict(name, FAILED, f"{type(error).__name__}: {str(error).strip()}")
