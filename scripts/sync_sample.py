"""Rewrite the Ascend sample's device functions from the study's Python cases.

python scripts/sync_sample.py
"""

from pathlib import Path

from longtail.simt.emitting.c_source import Writer
from longtail.workflows.branches.cases import CASES

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "examples" / "predicate_optimization" / "predicate_optimization.asc"


def synchronised() -> str:
    text = SAMPLE.read_text()
    start = text.index("\n", text.index("// BEGIN GENERATED"))
    functions = Writer("ascend").functions([case.code._signature for case in CASES])
    return f"{text[:start]}\n\n{functions}\n{text[text.index('// END GENERATED') :]}"


if __name__ == "__main__":
    SAMPLE.write_text(synchronised())
    print(f"wrote {SAMPLE}")
