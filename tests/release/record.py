"""Write the files and the expected values that the tests in this folder hold us to.

Run it on release 1, and on nothing later:

    mkdir /tmp/release && git archive 1ab4ac5 src | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release/src python tests/release/record.py

It adds what is missing. To record an entry again, delete its line in `outputs.json`, `surface.json`
or `stored.json`, and its file in `stored/` if it has one.
"""

import json
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import longtail
from release import files
from release.results import summary
from release.surface import surface
from release.tested import TESTED

HERE = Path(__file__).resolve().parent


def complete(name, makers):
    """One line for each entry, so that a diff shows which were added."""
    path = HERE / name
    known = json.loads(path.read_text()) if path.exists() else {}
    entries = {key: known[key] if key in known else make() for key, make in makers.items()}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_file(name):
    path, file = files.FOLDER / name, files.FILES[name]
    if not path.exists():
        torch.manual_seed(0)
        file.write(path)
    return summary(file.use(path))


def main():
    if Path(longtail.__file__).resolve().is_relative_to(HERE.parents[1]):
        sys.exit("This is the checkout's longtail. Put release 1 on PYTHONPATH: see the docstring.")
    files.FOLDER.mkdir(exist_ok=True)
    complete("stored.json", {name: lambda name=name: record_file(name) for name in files.FILES})
    complete("outputs.json", {k: lambda run=run: summary(run()) for k, run in TESTED.items()})
    entries = surface(inherited=False)
    complete("surface.json", {k: lambda entry=entry: entry for k, entry in entries.items()})


if __name__ == "__main__":
    main()
