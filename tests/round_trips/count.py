"""Count the outcomes by role, and list the cases that are not read right.

    PYTHONPATH=src:tests python -m round_trips.count [PATTERN]

Put another version's `src` on the path to count for that version. A pattern such as 'edges/*.csv'
chooses cases by name. `!` marks an outcome, or a cause, other than the one expected.
"""

import sys
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from tempfile import TemporaryDirectory

import longtail
from round_trips.cases import CASES
from round_trips.outcomes import OUTCOMES, run


def main(pattern="*"):
    counts = defaultdict(Counter)
    for case in sorted(CASES, key=lambda case: case.name):
        if not fnmatchcase(case.name, pattern):
            continue
        with TemporaryDirectory() as folder:
            outcome, message = run(case, folder)
        expected = case.expects(outcome, message)
        counts[case.name.partition("/")[0]].update({outcome: 1, "unexpected": int(not expected)})
        if outcome != "right" or not expected:
            print(f"{' ' if expected else '!'} {outcome:8}{case.name}: {message!r}")
    counts["all"] = sum(counts.values(), Counter())
    columns = (*OUTCOMES, "unexpected")
    print(f"\n{longtail.__path__[0]}\n{'':8}", *(f"{column:>10}" for column in columns))
    for role, count in counts.items():
        print(f"{role:8}", *(f"{count[column]:10}" for column in columns))


if __name__ == "__main__":
    main(*sys.argv[1:])
