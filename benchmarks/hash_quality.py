"""The recipes side by side, with BKDR and plain modulo as controls that the checks must catch.

`python -m benchmarks.hash_quality --data DIR` rewrites the table in docs/hashing.md, which is the
same on every machine. The hashing suite reports `speeds`.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

import longtail as lt
from benchmarks import real_data, report
from benchmarks.harness import Result, race
from longtail.hashing import collisions
from longtail.hashing.recipes import RECIPES, takes_integers
from longtail.runtime.kernel import kernel
from longtail.runtime.memory import Pointer
from longtail.runtime.tiling import plan

PAGE = report.PAGE.with_name("hashing.md")
SLOT_BITS = 12
SLOTS = 2**SLOT_BITS
SAMPLES = 2**14
MOST_BIAS = 5 * 0.5 / SAMPLES**0.5  # Five standard deviations of a fair coin's share.
LEAST_P_VALUE = 1e-4

Hash = Callable[..., np.ndarray]


@kernel
def _bkdr(start: int, stop: int, worker: int, ends: Pointer, text: Pointer, out: Pointer) -> None:
    for i in range(start, stop):
        h = 0
        for at in range(ends[i], ends[i + 1]):
            h = h * 131 + text[at]
        out[i] = h & (SLOTS - 1)


@kernel
def _modulo(start: int, stop: int, worker: int, ids: Pointer, out: Pointer) -> None:
    for i in range(start, stop):
        out[i] = ids[i] & (SLOTS - 1)


def bkdr(texts: pa.Array) -> np.ndarray:
    out, (_, ends, text) = np.empty(len(texts), np.int32), texts.buffers()
    tiles = plan(out.size, item_ns=8, item_bytes=16)
    _bkdr.run(tiles, np.frombuffer(ends, np.int32), np.frombuffer(text, np.uint8), out)
    return out


def modulo(ids: np.ndarray) -> np.ndarray:
    out = np.empty(ids.size, np.int32)
    _modulo.run(plan(ids.size, item_ns=0.5, item_bytes=4), ids, out)
    return out


def contenders() -> dict[str, tuple[Hash | None, Hash | None]]:
    """For each name, its hash of integers and of text."""
    hashers = {name: lt.Hasher(SLOTS, recipe=name) for name in RECIPES}
    recipes = {f"`{n}`": (h if RECIPES[n].of_integer else None, h) for n, h in hashers.items()}
    return recipes | {"BKDR": (None, bkdr), "plain modulo": (modulo, None)}


def as_text(ids: np.ndarray) -> pa.Array:
    return pa.array(ids).cast(pa.string())


def as_bytes(words: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(8), words.size, [None, pa.py_buffer(words)]).cast(
        pa.binary()
    )


def worst_bias(function: Hash, form: Callable[[np.ndarray], object]) -> tuple[str, bool]:
    """Over all pairs of an input bit and a slot bit, how far a flip's chance is from a half."""
    words = np.random.default_rng(0).integers(0, 2**64, SAMPLES, np.uint64)
    before = function(form(words))
    flips = np.stack([function(form(words ^ np.uint64(1 << bit))) ^ before for bit in range(64)])
    bias = max(np.abs((flips >> bit & 1).mean(axis=1) - 0.5).max() for bit in range(SLOT_BITS))
    return f"{bias:.3f}", bias > MOST_BIAS


def uniformity(slots: np.ndarray) -> tuple[str, bool]:
    found = collisions.measure(slots, np.ones(slots.size, np.int64), SLOTS)
    fails = min(found.p_value, 1 - found.p_value) < LEAST_P_VALUE
    return f"{found.chi_square / (SLOTS - 1):,.2f}", fails


def id_sets() -> dict[str, tuple[np.ndarray, pa.Array | None]]:
    """Distinct ids as integers, and as text where they are text at their source."""
    ratings = real_data.find("ml-latest-small/ratings.csv")
    films = np.unique(np.loadtxt(ratings, np.int64, delimiter=",", skiprows=1, usecols=1))
    lines = real_data.find("criteo/train_10k.tsv").read_text().splitlines()
    codes = sorted({cell for line in lines for cell in line.split("\t")[14:] if cell})
    return {
        "0, 1, 2, ...": (np.arange(2**18), None),
        "0, 1024, 2048, ...": (np.arange(2**18) * 1024, None),
        "MovieLens films": (films, None),
        "Criteo codes": (np.array([int(code, 16) for code in codes]), pa.array(codes)),
    }


def table() -> str:
    sets = id_sets()
    lines = [["Recipe", "Bias, integers", "Bias, text", *sets], ["---", *["--:"] * (2 + len(sets))]]
    for name, (of_integers, of_text) in contenders().items():
        cells = [
            worst_bias(function, form) if function else ("", False)
            for function, form in ((of_integers, np.asarray), (of_text, as_bytes))
        ]
        for ids, texts in sets.values():
            if of_text and (texts or not of_integers):
                cells.append(uniformity(of_text(texts or as_text(ids))))
            else:
                cells.append(uniformity(of_integers(ids)))
        is_control = name.strip("`") not in RECIPES
        assert any(fails for _, fails in cells) == is_control, (name, cells)
        lines.append([name, *(f"**{text}**" if fails else text for text, fails in cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def speeds() -> Iterator[Result]:
    ids = (10 ** np.random.default_rng(0).uniform(0, 12, 2**22)).astype(np.int64)
    works = [("2^22 integers", ids, "plain modulo"), ("2^22 decimal strings", as_text(ids), "BKDR")]
    for kind, (work, values, control) in enumerate(works):
        calls = {
            name: partial(pair[kind], values) for name, pair in contenders().items() if pair[kind]
        }
        for call in calls.values():
            assert 0 <= call().min() < call().max() < SLOTS
        times = race(calls, rounds=3)
        limit = times.pop(control)
        for name, seconds in times.items():
            yield Result(f"{work}, {name}", seconds, control, limit, is_peer=False)
    yield _integers_as_text("up to 10^12", ids)
    any_ids = np.random.default_rng(0).integers(-(2**63), 2**63, ids.size)
    yield _integers_as_text("of 64 random bits", any_ids)


def _integers_as_text(kind: str, ids: np.ndarray) -> Result:
    """The `tensorflow` recipe spells each integer out first, which may cost it a factor of 8."""
    hashers = {name: lt.Hasher(SLOTS, recipe=name) for name in RECIPES if takes_integers(name)}
    assert np.array_equal(hashers["tensorflow"](ids), hashers["tensorflow"](as_text(ids)))
    times = race({name: partial(hasher, ids) for name, hasher in hashers.items()}, rounds=5)
    work, ours = f"2^22 integers {kind}, `tensorflow`", times.pop("tensorflow")
    return Result(work, ours, "the fastest other recipe", min(times.values()), 1 / 8, is_peer=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hash_quality", description=__doc__)
    real_data.add_option(parser, required=True)
    real_data.use(parser.parse_args().data)
    report.write("quality", table(), PAGE)
