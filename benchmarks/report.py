"""The tables and the plot in docs/benchmarks.md."""

import datetime
import importlib
import re
from pathlib import Path

import longtail as lt
from benchmarks.harness import Result
from longtail.runtime import host

PAGE = Path(__file__).resolve().parents[1] / "docs" / "benchmarks.md"
HEADER = "| Work | longtail | Against | Theirs | Ratio | Bar |\n|---|--:|---|--:|--:|---|"
UNITS = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}


def _figure(value: float, unit: str) -> str:
    scale, name = next((s for s in UNITS[unit] if value >= s[0] * 0.9995), UNITS[unit][-1])
    return f"{value / scale:.3g} {name}"


def row(result: Result) -> str:
    bar = ""
    if result.bar is not None:
        bar = f"{result.bar:.3g}× {'met' if result.ratio >= result.bar else '**missed**'}"
    against = result.against if result.is_peer else f"*{result.against}*"
    ours, theirs = _figure(result.ours, result.unit), _figure(result.theirs, result.unit)
    return f"| {result.work} | {ours} | {against} | {theirs} | {result.ratio:.2f}× | {bar} |"


def run_suite(name: str) -> list[Result]:
    results = []
    for result in importlib.import_module(f"benchmarks.{name}").run():
        print(row(result), flush=True)
        results.append(result)
    return results


def write(suite: str, results: list[Result]) -> None:
    """Replace one suite's table, and draw the plot again from the whole page."""
    machine = (
        f"Measured on {datetime.date.today()}: {lt.get_num_threads()} threads, "
        f"{host.CPU}, {host.VECTOR_BYTES * 8}-bit vectors."
    )
    begin, end = f"<!-- {suite} -->", f"<!-- end of {suite} -->"
    before, _, rest = PAGE.read_text().partition(begin)
    table = "\n".join([begin, machine, "", HEADER, *map(row, results), end])
    PAGE.write_text(before + table + rest.partition(end)[2])
    _plot(PAGE.read_text())


def _plot(page: str) -> None:
    from matplotlib.figure import Figure

    # For each work with a bar, the time ratio to its fastest peer. Italics mark what is no peer.
    ratios: dict[str, tuple[float, str]] = {}
    with_bar = set()
    pattern = r"^\| (.+?) \| [\d.]+ \w?s \| ([^*].*?) \| .+? \| ([\d.]+)× \| (.*?) ?\|$"
    for work, peer, ratio, bar in re.findall(pattern, page.replace("`", ""), re.MULTILINE):
        ratios[work] = min(ratios.get(work, (float("inf"), "")), (float(ratio), peer))
        if bar and "→" not in work:  # Their geometric mean stands for the small graphs.
            with_bar.add(work)
    ratios = {work: best for work, best in ratios.items() if work in with_bar}

    figure = Figure(figsize=(11, 1 + 0.22 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    values = [ratio for ratio, _ in ratios.values()]
    colors = ["#2b6cb0" if value >= 1 else "#c05621" for value in values]
    axes.barh(list(ratios), [value - 1 for value in values], left=1, color=colors)
    for place, (ratio, peer) in enumerate(ratios.values()):
        axes.text(1.05 * max(ratio, 1), place, f"{ratio:.3g}× {peer}", va="center", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.7, 40 * max(values, default=1)), ylim=(len(values), -1))
    axes.set_xlabel("longtail's speed as a multiple of the fastest peer's")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)
