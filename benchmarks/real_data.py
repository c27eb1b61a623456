"""The folder of real data sets that `--data` names."""

import argparse
import os
from pathlib import Path

_VARIABLE = "LONGTAIL_BENCHMARK_DATA"  # Carries the folder into a suite's process.


def add_option(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    text = "the folder of real data sets" + "; without it, their rows are skipped" * (not required)
    parser.add_argument("--data", metavar="DIR", type=_folder, required=required, help=text)


def _folder(name: str) -> Path:
    if not Path(name).is_dir():
        raise argparse.ArgumentTypeError(f"{name} is not a folder")
    return Path(name).resolve()


def use(folder: Path | None) -> None:
    os.environ[_VARIABLE] = str(folder or "")


def find(name: str) -> Path:
    """The path of a file in the folder. `harness.optional` skips the work if there is none."""
    if not (folder := os.environ.get(_VARIABLE)):
        raise FileNotFoundError(f"{name} is real data; pass --data DIR, or make bench DATA=DIR")
    if not (path := Path(folder) / name).is_file():
        raise FileNotFoundError(f"there is no {path}")
    return path
