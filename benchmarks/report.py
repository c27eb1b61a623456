"""The tables in docs/benchmarks.md."""

import datetime
import importlib
import re
from pathlib import Path

import longtail as lt
from benchmarks.harness import Result
from longtail.runtime import host

PAGE = Path(__file__).resolve().parents[1] / "docs" / "benchmarks.md"
HEADER = "| Work | longtail | Against | Theirs | Ratio | Bar |\n|---|--:|---|--:|--:|---|"
HEADER_WITH_TAILS = (
    "| Work | longtail | Against | Theirs | Ratio | Bar | Our p99 | Their p99 |\n"
    "|---|--:|---|--:|--:|---|--:|--:|"
)
UNITS = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "µs": [(1e-6, "µs")],
    "%": [(0.01, "%")],
    "B": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}
# A row's work, peer and ratio. Italics mark what is no peer.
_PEER_ROW = re.compile(
    r"^\| ([^|]+) \| [^|]+ \| ([^*|][^|]*) \| [^|]+ \| ([\d.]+)× \|", re.MULTILINE
)


def _figure(value: float, unit: str) -> str:
    scale, name = next((s for s in UNITS[unit] if value >= s[0] * 0.9995), UNITS[unit][-1])
    three_digits = float(f"{value / scale:.3g}")
    return f"{three_digits:,g} {name}"


def row(result: Result) -> str:
    bar = ""
    if result.bar is not None:
        bar = f"{result.bar:.3g}× {'met' if result.ratio >= result.bar else '**missed**'}"
    against = result.against if result.is_peer else f"*{result.against}*"
    figures = result.ours, result.theirs, *(result.tails or ())
    ours, theirs, *tails = (_figure(value, result.unit) for value in figures)
    cells = result.work, ours, against, theirs, f"{result.ratio:.2f}×", bar, *tails
    return f"| {' | '.join(cells)} |"


def run_suite(name: str) -> str:
    """Print each row as it is measured, and give the whole table with its caption."""
    results = []
    for result in importlib.import_module(f"benchmarks.{name}").run():
        print(row(result), flush=True)
        results.append(result)
    threads = lt.get_num_threads()
    caption = (
        f"Measured on {datetime.date.today()}: {threads} thread{'s' * (threads > 1)}, "
        f"{host.CPU}, {host.VECTOR_BYTES * 8}-bit vectors."
    )
    header = HEADER_WITH_TAILS if any(result.tails for result in results) else HEADER
    return "\n".join([caption, "", header, *map(row, results)])


def write(section: str, table: str, page: Path = PAGE) -> None:
    """Replace what lies between a section's markers. A missing section is added at the end."""
    begin, end = f"<!-- {section} -->", f"<!-- end of {section} -->"
    text = page.read_text()
    if begin not in text:
        text += f"\n## {section.capitalize()}\n\n{begin}\n{end}\n"
    before, _, rest = text.partition(begin)
    after = rest[rest.index(end) :]
    page.write_text(f"{before}{begin}\n{table}\n{after}")


def fastest_peers(page: Path = PAGE) -> dict[str, tuple[float, str]]:
    """For each work on the page, our ratio to its fastest peer, and that peer."""
    fastest: dict[str, tuple[float, str]] = {}
    for work, peer, ratio in _PEER_ROW.findall(page.read_text()):
        fastest[work] = min(fastest.get(work, (float("inf"), "")), (float(ratio), peer))
    return fastest
