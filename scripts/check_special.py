"""Check j0, j1 and log10 on all 2^32 float32 inputs, against float64.

    python scripts/check_special.py [j0] [j1] [log10] [--part K/N]

It prints the worst error of each range, and exits with 1 if one is over its bound.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import longtail as lt
from longtail.special import reference

RUN = 1 << 15  # consecutive floats: evenly spaced, and few enough to stay in the cache
SIDE = 1 << 8
BOUNDS = {
    "ulp up to 8": reference.BESSEL_ULPS,
    "of the envelope beyond 8": reference.BESSEL_OF_ENVELOPE,
    "ulp": reference.LOG10_ULPS,
}


def circle_of_run(x):
    """exp(ix) for evenly spaced x, as products of a few values: a huge sine is slow to take."""
    coarse, fine = reference.unit_circle(x[::SIDE]), reference.unit_circle(x[:SIDE] - x[0])
    return np.multiply.outer(coarse, fine).ravel()


def check_run(name, first):
    """(measure, error, input) for the run's worst input of each measure, in both signs."""
    function = getattr(lt.special, name)
    x = np.arange(first, first + RUN, dtype=np.uint32).view(np.float32)
    result, mirrored = function(x), function(-x)
    with np.errstate(invalid="ignore"):
        if name == "log10":
            errors = {"ulp": reference.ulps(result, reference.log10(x))}
            expected = np.where(x == 0, -np.inf, np.nan)
        else:
            exact = reference.bessel(int(name[1]), x, circle_of_run)
            low, errors = x <= reference.LOW_LIMIT, {}
            if low[0]:
                errors["ulp up to 8"] = reference.ulps(result, exact) * low
            if not low[-1]:
                errors["of the envelope beyond 8"] = reference.of_envelope(result, exact, x) * ~low
            expected = result if name == "j0" else -result
        # A negative input is right if it mirrors the positive one exactly.
        wrong = (mirrored != expected) & ~(np.isnan(mirrored) & np.isnan(expected))
    if wrong.any():
        return [(measure, np.inf, -x[wrong][0]) for measure in errors]
    return [(measure, error.max(), x[error.argmax()]) for measure, error in errors.items()]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="any of j0, j1 and log10; default: all")
    parser.add_argument("--part", default="1/1", metavar="K/N", help="every Nth run, from the Kth")
    options = parser.parse_args(arguments)
    part, _, parts = options.part.partition("/")
    if not (part.isdecimal() and parts.isdecimal() and 1 <= int(part) <= int(parts)):
        parser.error(f"--part must be K/N with K from 1 to N, not {options.part}")
    if unknown := set(options.names) - set(lt.special.__all__):
        parser.error(f"no function is called {', '.join(sorted(unknown))}")
    runs = range(0, 2**31, RUN)[int(part) - 1 :: int(parts)]
    # Freeing a large block stops glibc from handing each temporary's pages back to the system.
    np.empty(1 << 24, np.uint8)
    failed = False
    for name in options.names or lt.special.__all__:
        with ThreadPoolExecutor(lt.get_num_threads()) as pool:
            rows = [row for found in pool.map(partial(check_run, name), runs) for row in found]
        for measure, bound in BOUNDS.items():
            if found := [row[1:] for row in rows if row[0] == measure]:
                error, x = max(found)
                failed |= not error <= bound
                verdict = "ok" if error <= bound else f"OVER {bound:g}"
                print(f"{name}: at most {error:.4g} {measure}, at x = {x!s}: {verdict}")
        print(f"{name}: {2 * RUN * len(runs):,} inputs checked", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
