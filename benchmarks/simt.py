"""Users' own scalar functions against eager torch, `torch.compile` and `numba.vectorize`."""

import contextlib
import io
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean

import numba
import torch

import longtail as lt
from benchmarks import limits
from benchmarks import scalar_functions as functions
from benchmarks.harness import Result, race
from longtail.simt.structures import NAMES
from longtail.simt.tree import WARP

SIZE = 1 << 20
EAGER, LIMIT = "eager torch", "a multiply-add for each useful operation"


def _in_numba(scalar: Callable, arguments: int, **options: object) -> Callable:
    signature = numba.float32(*[numba.float32] * arguments)
    ufunc = numba.vectorize([signature], target="parallel", **options)(scalar)
    out = torch.empty(SIZE)

    def call(*inputs: torch.Tensor) -> torch.Tensor:
        ufunc(*(values.numpy() for values in inputs), out=out.numpy())
        return out

    return call


def _peers(problem: functions.Problem, expected: torch.Tensor) -> dict[str, Callable]:
    in_numba = partial(_in_numba, problem.scalar, len(problem.inputs))
    return {
        "torch.compile": functions.in_torch(problem, expected, torch.compile),
        "numba.vectorize": in_numba(),
        "numba.vectorize, fastmath": in_numba(fastmath=True),
    }


def _against_the_best(work: str, chosen: str, calls: dict[str, Callable]) -> Result:
    """In many short turns: the gaps are smaller than the machine's drift over long ones."""
    seconds = race(calls, rounds=75, turn=0.003)
    best = min(seconds, key=seconds.__getitem__)
    against = f"the best structure, {best}"
    return Result(work, seconds[chosen], against, seconds[best], 0.91, is_peer=False)


def run() -> Iterator[Result]:
    numba.set_num_threads(lt.get_num_threads())
    rows = []
    for problem in functions.problems(SIZE):
        forms = {name: lt.simt.function(problem.scalar, structure=name) for name in NAMES}
        written = forms[NAMES[0]]
        peers = _peers(problem, expected := written(*problem.inputs))
        eager = functions.in_torch(problem, expected)
        counts = written.analyze(*problem.inputs)
        limit = limits.multiply_adds(round(WARP * counts.operations * counts.lane_use))
        orders = {"sorted": problem.inputs, "mixed": functions.shuffled(problem.inputs)}
        for order, inputs in orders.items():
            with contextlib.redirect_stdout(io.StringIO()):
                chosen = written.tune(*inputs).structure
            calls, expected = {**forms, **peers, EAGER: eager}, written(*inputs)
            for name, call in calls.items():
                assert functions.agrees(problem, call(*inputs), expected), f"{name} disagrees"
            calls = {name: partial(call, *inputs) for name, call in calls.items()}
            seconds = race({**calls, LIMIT: limit})
            peer = min(peers, key=seconds.__getitem__)
            work, ours = f"{problem.title}, {order}: {chosen}", seconds[chosen]
            yield Result(work, ours, EAGER, seconds[EAGER], 2)
            yield Result(work, ours, peer, seconds[peer])
            yield _against_the_best(work, chosen, {name: calls[name] for name in NAMES})
            rows.append((ours, seconds[NAMES[0]], seconds[peer], seconds[LIMIT]))
    tuned, untuned, theirs, least = map(geometric_mean, zip(*rows, strict=True))
    against = "the faster of torch.compile and numba.vectorize"
    yield Result("Geometric mean, tuned", tuned, against, theirs, 1.5)
    yield Result("Geometric mean, as written", untuned, against, theirs)
    yield Result("Geometric mean, tuned", tuned, LIMIT, least, is_peer=False)
