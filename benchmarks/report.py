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
_CAPTION = re.compile(r"Measured on [\d-]+: \d+ threads?, (.+-bit) vectors\.")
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


def _row_of_times(cells: tuple) -> str:
    work, *seconds = cells
    return f"| {work} | {' | '.join(_figure(value, 's') for value in seconds)} |"


def run_suite(name: str) -> str:
    """Print each row as it is measured, and give the whole table with its caption.

    A suite with `COLUMNS` yields tuples in place of `Result`s: a work, and its seconds in each.
    """
    suite = importlib.import_module(f"benchmarks.{name}")
    columns = getattr(suite, "COLUMNS", None)
    results, as_row = [], _row_of_times if columns else row
    for result in suite.run():
        print(as_row(result), flush=True)
        results.append(result)
    threads = lt.get_num_threads()
    caption = (
        f"Measured on {datetime.date.today()}: {threads} thread{'s' * (threads > 1)}, "
        f"{host.CPU}, {host.VECTOR_BYTES * 8}-bit vectors."
    )
    if columns:
        header = f"| {' | '.join(columns)} |\n|---|{'--:|' * len(columns[1:])}"
    else:
        header = HEADER_WITH_TAILS if any(result.tails for result in results) else HEADER
    return "\n".join([caption, "", header, *map(as_row, results)])


def _processor(table: str) -> str | None:
    return found[1] if (found := _CAPTION.match(table)) else None


def write(section: str, table: str, page: Path = PAGE) -> None:
    """Put a table between a section's markers, where only other processors' tables stay.

    A missing section is added at the end.
    """
    begin, end = f"<!-- {section} -->", f"<!-- end of {section} -->"
    text = page.read_text()
    if begin not in text:
        text += f"\n## {section.capitalize()}\n\n{begin}\n{end}\n"
    before, _, rest = text.partition(begin)
    inside, _, after = rest.partition(end)
    earlier = re.split(r"\n\n(?=Measured on )", inside.strip())
    tables = [old for old in earlier if _processor(old) not in (None, _processor(table))]
    inside = "\n\n".join(sorted([*tables, table], key=lambda each: _processor(each) or ""))
    page.write_text(f"{before}{begin}\n{inside}\n{end}{after}")


def fastest_peers(page: Path = PAGE) -> dict[str, tuple[float, str]]:
    """For each work on the page, our ratio to its fastest peer, and that peer.

    Of several processors, it is the one where we do worst.
    """
    fastest: dict[str, tuple[float, str]] = {}
    for work, peer, ratio in _PEER_ROW.findall(page.read_text()):
        fastest[work] = min(fastest.get(work, (float("inf"), "")), (float(ratio), peer))
    return fastest
