"""Print a digest of every bit of each case's result, to compare two source trees on one machine.

PYTHONPATH=old/src python tests/release/digests.py > old.txt
PYTHONPATH=src python tests/release/digests.py | diff old.txt -
"""

import argparse
import re
import sys
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from release import cases
from release.results import digest, leaves_of


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--all", action="store_true", help="more widths and types; far slower")
    parser.add_argument("--arrays", action="store_true", help="a line for each array of a result")
    options = parser.parse_args()
    status = 0
    for name, run in (cases.ALL if options.all else cases.MAIN).items():
        if not re.search(options.pattern, name):
            continue
        try:
            leaves = list(leaves_of(run()))
        except Exception as error:  # One broken operator should not hide the others.
            traceback.print_exc()
            print(name, f"raised-{type(error).__name__}", flush=True)
            status = 1
            continue
        parts = (
            {f"{name}:{leaf[0]}": [leaf] for leaf in leaves} if options.arrays else {name: leaves}
        )
        for label, part in parts.items():
            print(label.replace(" ", "_"), digest(part), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
