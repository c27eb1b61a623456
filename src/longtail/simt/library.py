"""The built-in maths functions by name. Each is read when a program first calls it."""

import dataclasses
import functools
import math
from importlib import import_module
from typing import Any

import numpy as np

from longtail.simt import rules, tree
from longtail.simt.rules import Value
from longtail.simt.tree import F16, F32, Expr, Routine

# The module of `maths` that defines each.
MODULES = {
    **dict.fromkeys(("exp", "expm1", "exp2", "tanh"), "exponential"),
    **dict.fromkeys(("log", "log1p", "log2", "log10"), "logarithm"),
    "pow": "power",
    **dict.fromkeys(("sin", "cos", "tan"), "trigonometry"),
    **dict.fromkeys(("atan", "atan2"), "arctangent"),
    **dict.fromkeys(("erf", "erfc"), "error_function"),
    **dict.fromkeys(("lgamma", "digamma"), "gamma"),
}
_IN_NUMPY = {"pow": "power", "atan": "arctan", "atan2": "arctan2"}
# The functions of Python and NumPy that mean them.
NAMES = {
    **{getattr(math, name): name for name in MODULES if hasattr(math, name)},
    **{f: name for name in MODULES if (f := getattr(np, _IN_NUMPY.get(name, name), None))},
}


def template_of(name: str, module: str | None = None) -> Any:
    """A function of `maths`, imported late: defining one needs `reading`, which needs this."""
    return getattr(import_module(f"longtail.simt.maths.{module or MODULES[name]}"), name)


@functools.cache
def routine_of(name: str) -> Routine:
    template = template_of(name)
    routine = template._specialise([F32] * len(template._names))
    return dataclasses.replace(routine, library_name=name)


def call(name: str, *values: Value) -> Expr:
    args = rules.unify(values)
    if args[0].type == F16:
        return rules.convert(call(name, *(rules.convert(arg, F32) for arg in args)), F16)
    args = [rules.expect(arg, F32, f"the argument of {name}") for arg in args]
    return tree.Call(F32, routine_of(name), tuple(args))
