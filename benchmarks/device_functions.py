"""Users' own scalar functions on a GPU, in each structure, against eager torch."""

from collections.abc import Iterator
from functools import partial

import longtail as lt
from benchmarks import scalar_functions as functions
from benchmarks.device_work import Bench
from benchmarks.harness import Result
from longtail.simt.structures import NAMES

EAGER = "eager torch"


def scalar_functions(bench: Bench) -> Iterator[Result | str]:
    for problem in functions.problems(bench.sized(2**24), bench.on.device):
        forms = {name: lt.simt.function(problem.scalar, structure=name) for name in NAMES}
        written, inputs = forms[NAMES[0]], functions.shuffled(problem.inputs)
        calls = {**forms, EAGER: functions.in_torch(problem, written(*problem.inputs))}
        expected = written(*inputs)
        for name, call in calls.items():
            assert functions.agrees(problem, call(*inputs), expected), f"{name} disagrees"
        times = bench.race({name: partial(call, *inputs) for name, call in calls.items()}, queued=3)
        work = f"{problem.title}, 2^24 mixed, as written"
        yield Result(work, times[NAMES[0]], EAGER, times[EAGER], 2)
        yield ", ".join(f"{name} {1e6 * times[name]:.0f} µs" for name in NAMES)
