"""Fit the constants of `longtail.special` and the SIMT maths functions, and rewrite their files.

    python scripts/fit_coefficients.py [NAME ...]

With names, such as `exp`, the other functions' constants stay as they are. The fits themselves are
in scripts/fits. After a change, run the tests and scripts/check_maths.py.
"""

import argparse
import pkgutil
import runpy
from importlib import import_module
from pathlib import Path

import fits
import numpy as np
from mpmath import mp

PACKAGE = Path(__file__).resolve().parent.parent / "src" / "longtail"
HEADER = '"""Written by scripts/fit_coefficients.py. Polynomials list their highest power first."""'
MODULES = [import_module(f"fits.{found.name}") for found in pkgutil.iter_modules(fits.__path__)]
NAMES = [name for module in MODULES for name in module.FITS]


def literal(value, indent=""):
    if isinstance(value, int):
        return f"0x{value:08X}"
    if isinstance(value, float):
        return str(np.float32(value))
    inner = indent + "    "
    if isinstance(value[0], list | tuple):
        lines = [f"{inner}{literal(row, inner)}," for row in value]
    else:
        items = [f"{literal(item)}," for item in value]
        lines = [inner + " ".join(items[k : k + 4]) for k in range(0, len(items), 4)]
    return "\n".join(["(", *lines, indent + ")"])


def files(names):
    """The path and text of each file that holds constants of these functions."""
    for module in MODULES:
        path, chosen = PACKAGE / module.FILE, [n for n in module.FITS if n in names]
        if not chosen:
            continue
        constants = {}
        if len(chosen) < len(module.FITS) and path.exists():
            constants = {k: v for k, v in runpy.run_path(str(path)).items() if k.isupper()}
        with mp.workdps(70):
            for name in chosen:
                constants |= module.FITS[name]()
        lines = (f"{name} = {literal(value)}\n" for name, value in constants.items())
        yield path, f"{HEADER}\n\n# fmt: off\n" + "".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; default: all")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"no fit is called {', '.join(sorted(unknown))}; use {', '.join(NAMES)}")
    for path, text in files(names):
        path.write_text(text)
        print(f"wrote {path}")


if __name__ == "__main__":
    main()
