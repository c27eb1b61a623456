"""Seeded damage to a file's bytes or to a JSON document, for testing loaders."""

import copy
import random

_TOKENS = (
    *(bytes([code]) for code in b"\0\1\n\r\t \"',;|#%-.()[]{}:019e\x7f\x80\xff"),
    b'""',
    b"\n\n",
    b"\xef\xbb\xbf",
    b"nan",
    b"\\ud800",
    b"9" * 18,
    b"9" * 30,
)
_VALUES = (None, True, -1, 0, 2, 2**70, 0.5, "", "x", [], [0], [[]], {}, {"x": 1})


def mutated_bytes(whole, count):
    """Copies with one to three bytes or runs replaced, inserted, removed or cut off."""
    rng = random.Random(0)
    for _ in range(count):
        data = bytearray(whole)
        for _ in range(rng.choice([1, 1, 2, 3])):
            at, token, kind = rng.randrange(len(data) + 1), rng.choice(_TOKENS), rng.randrange(12)
            if kind < 5:
                data[at : at + len(token)] = token
            elif kind < 7:
                data[at : at + 1] = rng.randbytes(1)
            elif kind < 9:
                data[at:at] = token
            else:
                del data[at : at + rng.randrange(1, 6) if kind < 11 else None]
        yield bytes(data)


def mutated_documents(whole):
    """Copies with one part removed, or replaced by each of some values of the wrong kind."""
    keys = range(len(whole)) if isinstance(whole, list) else whole
    for key in keys:
        inner = mutated_documents(whole[key]) if isinstance(whole[key], list | dict) else ()
        for value in (*_VALUES, *inner):
            changed = copy.copy(whole)
            changed[key] = value
            yield changed
        shorter = copy.copy(whole)
        del shorter[key]
        yield shorter


def share_refused(load, inputs, naming=""):
    """`load` must return, or raise one of the errors that users are promised, with `naming`."""
    refusals = []
    for given in inputs:
        try:
            load(given)
            refusals.append(False)
        except Exception as error:
            is_clear = isinstance(error, ValueError | TypeError | OSError) and naming in str(error)
            if not is_clear:
                raise AssertionError(f"{error!r} on {given!r}") from error
            refusals.append(True)
    return sum(refusals) / len(refusals)
