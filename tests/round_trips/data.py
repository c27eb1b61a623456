"""Seeded tables, and the values that a reader should find in them."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

NODES, ROWS = 60, 240
IDS = {
    "dense": np.arange(NODES),
    "sparse": 1009 + 7919 * np.arange(NODES) ** 3,
    "text": np.array([f"u{i * 7919 % 1000}" for i in range(NODES)]),
}


def clicks(ids):
    rng = np.random.default_rng(1)
    user, item = rng.choice(ids, (2, ROWS))
    site = rng.choice(["news", "shop", "video"], ROWS)
    return pd.DataFrame({"user": user, "item": item, "site": site})


def edges(ids):
    """Four distinct edges from each node, and no loops. The weights are exact in float32."""
    rng = np.random.default_rng(2)
    steps = np.concatenate([1 + rng.permutation(NODES - 1)[:4] for _ in ids])
    src = np.arange(NODES).repeat(4)
    weight = rng.integers(40, size=ROWS) / 4 + 0.125
    frame = pd.DataFrame({"src": ids[src], "dst": ids[(src + steps) % NODES], "weight": weight})
    return frame.sample(frac=1, random_state=2, ignore_index=True)


def nodes(ids):
    rng = np.random.default_rng(3)
    a, b = rng.normal(size=(2, NODES)).round(3)
    known = np.arange(NODES) % 7 != 3
    columns = {
        "paper_id": ids, "a": a, "b": b, "year": rng.integers(2020, 2023, NODES),
        "gaps": np.where(known, b + 5, np.nan), "flag": a > 0,
        "colour": rng.choice(["red", "green", "blue"], NODES),
        "label": rng.choice(["cat", "dog", "eel"], NODES),
        "class": rng.integers(3, size=NODES),
        "target": np.where(known, rng.integers(3, size=NODES), np.nan),
    }  # fmt: skip
    return pd.DataFrame(columns).sample(frac=1, random_state=3, ignore_index=True)


def encoded(features):
    """A gap becomes the mean, and is marked in the next column. Text becomes one-hot columns."""
    columns = []
    for _, column in features.items():
        if not pd.api.types.is_numeric_dtype(column):
            columns += [column == value for value in sorted(set(column))]
        elif column.isna().any():
            columns += [column.fillna(column.mean()), column.isna()]
        else:
            columns.append(column)
    return np.column_stack(columns).astype(float)


def _typed(values, type, convert=lambda value: value):
    """An Arrow column with a null among its rows, and the values whose slots it should get."""
    values = [values[0], None, *values[1:]] * 5
    return pa.array([None if v is None else convert(v) for v in values], type), values


def _extremes(name):
    return [12, np.iinfo(name).max, np.iinfo(name).min, np.iinfo(name).max - 1]


_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_WORDS = ["ann", "007", "7", "NA", "a,b", '5" disk', "Zoë", "two\nlines", "1e5", "a\\b"]
_UUIDS = [str(uuid.UUID(bytes=np.random.default_rng(i).bytes(16))) for i in range(4)]
# These have the same text in CSV and JSON as they are hashed by.
TEXT_TYPES = {
    **{name: _typed(_extremes(name), name) for name in _INTEGERS},
    "string": _typed(_WORDS, pa.string()),
    "decimal(38,0)": _typed([12, -5, 2**63, 10**37 + 1], pa.decimal128(38, 0), Decimal),
    "uuid": _typed(_UUIDS, pa.uuid(), lambda text: uuid.UUID(text).bytes),
    "date": _typed(["2024-02-29", "1969-12-31"], pa.date32(), datetime.date.fromisoformat),
}
TYPES = {
    **TEXT_TYPES,
    "large_string": _typed(_WORDS, pa.large_string()),
    "string_view": _typed(_WORDS, pa.string_view()),
    "dictionary": _typed(_WORDS, pa.dictionary(pa.int32(), pa.string())),
    "binary": _typed([b"ann", b"\xff\x00\xfe", b"12"], pa.binary()),
    "decimal(38,9)": _typed([12, 0, -5, 1200, 10**28 + 1], pa.decimal128(38, 9), Decimal),
    "list of integers": _typed([[12, 7], [], [None, 2**62]], pa.list_(pa.int64())),
    "list of strings": _typed([["ann", "007"], [], [None, "bo"]], pa.large_list(pa.string())),
}
