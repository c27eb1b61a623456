"""Run the suites, each in a process of its own, and write their figures into the docs."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

from benchmarks import harness, report
from longtail.runtime import devices

SUITES = (
    "graph",
    "training",
    "hashing",
    "embedding",
    "files",
    "special",
    "startup",
    "scaling",
    "distributed",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--no-write", action="store_true", help="leave the docs as they are")
    parser.add_argument("--device", default="cpu", help="cuda or npu runs the devices' suite")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {', '.join(sorted(unknown))}")
    if options.device != "cpu" and options.suites:
        parser.error("those suites measure the CPU; omit them, or omit --device")
    try:
        devices.named(options.device)
    except (ValueError, ImportError) as error:
        parser.error(str(error))
    os.environ[harness.DEVICE_VARIABLE] = options.device
    for name in (options.suites or SUITES) if options.device == "cpu" else ["devices"]:
        with harness.optional(f"the rest of {name}"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results = process.submit(report.run_suite, name).result()
            if not options.no_write:
                report.write(name, results)


if __name__ == "__main__":
    main()
