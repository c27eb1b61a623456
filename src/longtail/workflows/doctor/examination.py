"""Run the checks on a device."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

from longtail.workflows.doctor.checks import CHECKS, Place

OK, ABSENT, FAILED = "ok", "absent", "FAILED"


class Verdict(NamedTuple):
    operator: str
    status: str
    detail: str = ""


def examine(device: str) -> Iterator[Verdict]:
    for name, check in CHECKS.items():
        if device.partition(":")[0] not in check.kinds:
            yield Verdict(name, ABSENT)
        elif find_spec(check.needs) is None:
            yield Verdict(name, f"needs {check.needs}")
        else:
            try:
                check.run(Place(device))
            except Exception as error:  # Whatever broke, the other operators are still of interest.
                yield Verdict(name, FAILED, f"{type(error).__name__}: {str(error).strip()}")
            else:
                yield Verdict(name, OK)
