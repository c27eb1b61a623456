"""Run the suites, each in a process of its own, and write their figures into the docs."""

import argparse
import sys
import time
import traceback

from benchmarks import harness, plot, real_data, report
from benchmarks.device_check import command as device_check
from benchmarks.processes import apart

SUITES = (
    "latency",
    "graph",
    "real_graphs",
    "layer_parts",
    "factored",
    "layers",
    "training",
    "top_k",
    "hashing",
    "feature_hasher",
    "embedding",
    "columns",
    "quantized",
    "loading",
    "files",
    "special",
    "simt",
    "spectral",
    "startup",
    "scaling",
    "distributed",
)
APART = ("mindspore",)  # It needs an environment of its own, so it runs only when it is named.


def measure(suite: str, *, writes: bool) -> None:
    began = time.perf_counter()
    with harness.optional(f"the rest of {suite}, whose table stays as it was"):
        table = apart(report.run_suite, suite, threads=1 if suite == "latency" else None)
        if writes:
            report.write(suite, table)
            with harness.optional("the plot"):
                plot.draw()
    print(f"{suite} took {time.perf_counter() - began:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = ", ".join((*SUITES, *APART))
    parser.add_argument("suites", nargs="*", help=f"any of {names}; default: all but the last")
    parser.add_argument("--no-write", action="store_true", help="leave the docs as they are")
    parser.add_argument("--device", default="cpu", help="cuda or npu runs the devices' suite")
    help = "whose kernels an NPU runs"
    parser.add_argument("--backend", default="triton", choices=["triton", "ascendc"], help=help)
    real_data.add_option(parser)
    options = parser.parse_args()
    if unknown := set(options.suites) - {*SUITES, *APART}:
        parser.error(f"no suite is called {', '.join(sorted(unknown))}")
    if options.device != "cpu":
        if options.suites:
            parser.error("those suites measure the CPU; omit them, or omit --device")
        check = ["--device", options.device, "--backend", options.backend, "--restart"]
        sys.exit(device_check.main(check if options.no_write else [*check, "--record"]))
    real_data.use(options.data)
    failed = []
    for suite in options.suites or SUITES:
        try:
            measure(suite, writes=not options.no_write)
        except Exception:  # The other suites are still worth their time.
            traceback.print_exc()
            failed.append(suite)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
