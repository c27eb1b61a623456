"""The benchmarks page keeps one table for each processor."""

from benchmarks import report
from benchmarks.harness import Result


def table(processor, seconds):
    caption = f"Measured on 2026-01-01: 2 threads, {processor}, 256-bit vectors."
    return f"{caption}\n\n{report.HEADER}\n{report.row(Result('work', seconds, 'peer', 6))}"


def test_a_run_replaces_only_its_own_processors_table(tmp_path):
    (page := tmp_path / "page.md").write_text("<!-- graph -->\n<!-- end of graph -->\nafter\n")
    for processor, seconds in (("znver3", 6), ("haswell", 3), ("znver3", 1)):
        report.write("graph", table(processor, seconds), page)
    tables = f"{table('haswell', 3)}\n\n{table('znver3', 1)}"
    assert page.read_text() == f"<!-- graph -->\n{tables}\n<!-- end of graph -->\nafter\n"
    assert report.fastest_peers(page) == {"work": (2.0, "peer")}
