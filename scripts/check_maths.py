"""Check the SIMT maths functions, j0 and j1 on all 2^32 float32 inputs, against float64.

    python scripts/check_maths.py [NAME ...] [--stride N] [--device cuda]

pow and atan2 get a sample of pairs. It prints the worst error of each range, and exits with 1 if
one is over its bound, or if a device's bits are not the CPU's.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import longtail as lt
from longtail.simt.maths import reference
from longtail.simt.maths.bounds import BOUNDS
from longtail.special import reference as special

BESSELS = ("j0", "j1")
SIDE = 1 << 8


class Host:
    xp, threads = np, lt.get_num_threads()
    run, pairs = 1 << 17, 1 << 28  # with shorter runs, the threads wait for the interpreter
    arange, put, get = map(staticmethod, (np.arange, np.asarray, np.asarray))


class Device:
    threads, run, pairs = 1, 1 << 25, 1 << 25
    compared = 61  # one input in so many also runs on the CPU

    def __init__(self, name):
        import torch

        self.xp, self.get = torch, lambda tensor: tensor.cpu().numpy()
        self.arange, self.put = (partial(f, device=name) for f in (torch.arange, torch.asarray))


def circle_of_run(x):
    """exp(ix) for evenly spaced x, as products of a few values: a huge sine is slow to take."""
    coarse, fine = special.unit_circle(x[::SIDE]), special.unit_circle(x[:SIDE] - x[0])
    return np.multiply.outer(coarse, fine).ravel()


def bessel_errors(name, x, result, stride):
    exact = special.bessel(int(name[1]), x, circle_of_run if stride == 1 else special.unit_circle)
    low = abs(x) <= special.LOW_LIMIT
    if low.any():
        yield "ulp up to 8", special.BESSEL_ULPS, np.where(low, reference.ulps(result, exact), 0)
    if not low.all():
        error = np.where(low, 0, special.of_envelope(result, exact, x))
        yield "of the envelope beyond 8", special.BESSEL_OF_ENVELOPE, error


def maths_errors(name, args, result, xp):
    exact = reference.exact(name, *args, xp=xp)
    for bound in BOUNDS[name]:
        measure = f"ulp from {bound.start:g} to {bound.stop:g}"
        if bound.absolute:
            measure += f" (an ulp being at least {bound.absolute / bound.ulps:.3g})"
        yield measure, bound.ulps, reference.errors(bound, args[0], result, exact, xp)


def check_run(name, function, on, stride, run):
    """(measure, bound, error, arguments) for the run's worst input of each measure."""
    if name in reference.BINARY:
        args = [on.put(arg) for arg in reference.pairs(name, len(run), run.start // on.run)]
    else:
        bits = on.arange(run.start, run.stop) * stride - 2**31
        args = [on.xp.asarray(bits, dtype=on.xp.int32).view(on.xp.float32)]
    result = function(*args)
    if name in BESSELS:
        found = bessel_errors(name, args[0], result, stride)
    else:
        found = maths_errors(name, args, result, on.xp)
    rows = [worst(measure, bound, error, args) for measure, bound, error in found]
    if isinstance(on, Device):
        result, *args = (on.get(values[:: on.compared]) for values in (result, *args))
        ours = function(*args)
        differ = ours.view(np.int32) != result.view(np.int32)
        differ &= ~(np.isnan(ours) & np.isnan(result))
        rows.append(worst("difference from the CPU's bits", 0, differ, args))
    return rows


def worst(measure, bound, error, args):
    index = int(error.argmax())
    return measure, bound, float(error[index]), [float(arg[index]) for arg in args]


def check(name, on, stride):
    """Print a function's findings, and return whether it kept its bounds."""
    began = time.perf_counter()
    function = getattr(lt.special, name) if name in BESSELS else reference.compiled(name)
    inputs = range(-(-(on.pairs if name in reference.BINARY else 2**32) // stride))
    runs = (inputs[first : first + on.run] for first in inputs[:: on.run])
    found = {}
    with ThreadPoolExecutor(on.threads) as pool:
        for rows in pool.map(partial(check_run, name, function, on, stride), runs):
            for measure, bound, *row in rows:
                found[measure, bound] = max(
                    found.get((measure, bound), row), row, key=lambda r: r[0]
                )
    for (measure, bound), (error, args) in found.items():
        where = f", at {', '.join(str(np.float32(arg)) for arg in args)}" if error else ""
        verdict = "ok" if error <= bound else f"OVER {bound:g}"
        print(f"{name}: at most {error:.4g} {measure}{where}: {verdict}")
    print(f"{name}: {len(inputs):,} inputs in {time.perf_counter() - began:.1f} s", flush=True)
    return all(error <= bound for (_, bound), (error, _) in found.items())


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="such as exp or j0; default: all")
    parser.add_argument("--stride", type=int, default=1, metavar="N", help="take every Nth input")
    parser.add_argument("--device", help="run on torch tensors there, against torch's float64")
    options = parser.parse_args(arguments)
    if options.stride < 1:
        parser.error(f"--stride must be at least 1, not {options.stride}")
    # torch's own j0 and j1 lose their phase as x grows, so they are no reference.
    known = [*BOUNDS, *(() if options.device else BESSELS)]
    if unknown := set(options.names) - set(known):
        parser.error(f"cannot check {', '.join(sorted(unknown))}; use any of {', '.join(known)}")
    on = Device(options.device) if options.device else Host()
    # Freeing a large block stops glibc from handing each temporary's pages back to the system.
    np.empty(1 << 24, np.uint8)
    passed = [check(name, on, options.stride) for name in options.names or known]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
