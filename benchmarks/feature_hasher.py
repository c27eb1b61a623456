"""`longtail.sklearn.FeatureHasher` against scikit-learn's, on synthetic samples."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn import feature_extraction

from benchmarks.harness import Result, race
from longtail.sklearn import FeatureHasher

ROWS, TEXTS = 50_000, 10_000
PEER = "scikit-learn's `FeatureHasher`"


def click_rows(random: np.random.Generator) -> list[dict[str, Any]]:
    """Shaped like Criteo's: 13 counts and 26 codes of 8 digits, with a tenth of the cells empty."""
    counts, codes = random.geometric(0.05, (ROWS, 13)) - 1, random.zipf(1.1, (ROWS, 26))
    names = [f"I{i + 1}" for i in range(13)] + [f"C{i + 1}" for i in range(26)]
    cells = (
        numbers + [f"{code * 2654435761 % 2**32:08x}" for code in row]
        for numbers, row in zip(counts.tolist(), codes.tolist(), strict=True)
    )
    return [
        {name: cell for name, cell, is_kept in zip(names, row, kept, strict=True) if is_kept}
        for row, kept in zip(cells, (random.random((ROWS, 39)) > 0.1).tolist(), strict=True)
    ]


def texts(random: np.random.Generator) -> list[list[str]]:
    """About 170 words each, of 2 to 12 letters, drawn by Zipf's law from 50,000."""
    letters = random.integers(ord("a"), ord("z") + 1, (50_000, 12), np.uint8)
    words = [bytes(word[: random.integers(2, 13)]).decode() for word in letters]
    lengths = random.lognormal(4.8, 0.8, TEXTS).astype(int) + 1
    ranks = (len(words) ** random.random(length) for length in lengths)
    return [" ".join(words[int(rank) - 1] for rank in text).split() for text in ranks]


def compare(work: str, ours: Any, theirs: Any, peer: str = PEER, bar: int | None = 3) -> Result:
    expected = theirs()

    def check(name: str, matrix: Any) -> None:
        for part in ("indptr", "indices", "data"):
            assert getattr(matrix, part).tobytes() == getattr(expected, part).tobytes(), work

    times = race({"ours": ours, "theirs": theirs}, rounds=3, check=check)
    return Result(work, times["ours"], peer, times["theirs"], bar)


def run() -> Iterator[Result]:
    random = np.random.default_rng(0)
    clicks, tokens = click_rows(random), texts(random)
    codes = [{name: str(cell) for name, cell in row.items()} for row in clicks]
    counts = [Counter(text) for text in tokens]
    weights = [[(word, n / len(text)) for word, n in text.items()] for text in counts]
    repeats = [[(word, 1 / (place + 1)) for place, word in enumerate(text)] for text in tokens]
    for work, samples, input_type, bar in [
        (f"{ROWS:,} dicts of 13 numbers and 26 strings", clicks, "dict", 3),
        ("The same, all strings", json.loads(json.dumps(codes)), "dict", 3),
        (f"{TEXTS:,} texts as `Counter`s of words", counts, "dict", 3),
        ("The same as pairs of a word and a weight", weights, "pair", None),
        ("The same with repeated words, which SciPy must sort", repeats, "pair", None),
        ("The same as lists of words", tokens, "string", None),
    ]:
        ours, theirs = (
            partial(kind(input_type=input_type).transform, samples)
            for kind in (FeatureHasher, feature_extraction.FeatureHasher)
        )
        yield compare(work, ours, theirs, bar=bar)
    names = [f"I{i + 1}" for i in range(13)] + [f"C{i + 1}" for i in range(26)]
    frame = pd.DataFrame(clicks, columns=names)
    theirs = partial(feature_extraction.FeatureHasher().transform, clicks)
    for work, table in [("a pandas frame", frame), ("an Arrow table", pa.table(frame))]:
        ours, peer = partial(FeatureHasher().transform, table), f"{PEER}, on ready dicts"
        yield compare(f"The {ROWS:,} rows as {work}", ours, theirs, peer, None)
