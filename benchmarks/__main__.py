"""Run the suites, each in a process of its own, and write their figures into the docs."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks import report

SUITES = ("graph", "training", "hashing", "embedding", "files", "special", "startup", "scaling")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--no-write", action="store_true", help="leave the docs as they are")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {', '.join(sorted(unknown))}")
    for name in options.suites or SUITES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results = process.submit(report.run_suite, name).result()
        if not options.no_write:
            report.write(name, results)


if __name__ == "__main__":
    main()
