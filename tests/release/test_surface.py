"""Every name, argument, attribute and flag of release 1 is still there. More may be added."""

import json
from pathlib import Path

import pytest

from release.surface import parameters, surface

RECORDED = json.loads(Path(__file__).with_name("surface.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def breaks(before, now):
    """How an entry has changed for a program that used it. Additions are no change."""
    if now is None:
        return ["it is gone"]
    found = []
    for key, value in before.items():
        if key == "parameters" and key in now:
            found += broken_calls(value, now[key])
        elif key == "bases":
            found += [f"it is no {base}" for base in value if base not in now.get(key, ())]
        elif now.get(key) != value:
            found.append(f"{key} was {value}, and is {now.get(key)}")
    return found


def broken_calls(before, now):
    kept = [*now, *(each[:2] for each in now)]  # A required argument may gain a default.
    found = [f"{each} has changed" for each in before if each not in kept]
    old, new = ([each[0] for each in side if each[1] in POSITIONAL] for side in (before, now))
    takes_more = any(each[1] == "VAR_POSITIONAL" for each in before)
    if old != (new if takes_more else new[: len(old)]):
        found.append(f"the order was {old}, and is {new}")
    needed = (each for each in now if len(each) == 2 and not each[1].startswith("VAR_"))
    return found + [f"{each[0]} is now required" for each in needed if each not in before]


def test_the_surface_has_only_grown():
    now = surface(inherited=True)
    broken = {name: breaks(before, now.get(name)) for name, before in RECORDED.items()}
    assert {name: how for name, how in broken.items() if how} == {}
    new_flags = (name for name in now.keys() - RECORDED.keys() if now[name].get("required"))
    assert [name for name in new_flags if " ".join(name.split()[:2]) in RECORDED] == []


@pytest.mark.parametrize(
    ("changed", "is_broken"),
    [
        (lambda a, b=1, d=0, *, e=0, c=2: 0, False),
        (lambda a=0, b=1, *, c=2: 0, False),
        (lambda a, b=1: 0, True),
        (lambda a, b, *, c=2: 0, True),
        (lambda a, b=2, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, d=0, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
        (lambda x, b=1, *, c=2: 0, True),
    ],
)
def test_only_an_optional_argument_may_be_added(changed, is_broken):
    before = parameters(lambda a, b=1, *, c=2: 0)
    assert bool(broken_calls(before, parameters(changed))) == is_broken
