"""Needs Java and PySpark, so it is not in the default run: pytest examples/spark"""

import random
import runpy
import sys
from pathlib import Path

import pytest
from pyspark.sql import functions

import longtail as lt

example = runpy.run_path(str(Path(__file__).with_name("hash_in_spark.py")))
ROWS = 5000


@pytest.fixture(scope="module")
def frame():
    rng = random.Random(0)
    rows = [(None, None, None), (0, -1, ""), (-(2**31), -(2**63), None), (None, 2**63 - 1, "7")]
    while len(rows) < ROWS:
        text = "".join(rng.choices("ab09 é字😀", k=rng.randrange(40)))
        rows.append((rng.getrandbits(32) - 2**31, rng.getrandbits(64) - 2**63, text))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with example["local_session"]() as spark:
            spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", 700)
            yield spark.createDataFrame(rows, "small int, large bigint, text string").cache()


@pytest.mark.parametrize("columns", [["small"], ["large"], ["text"], ["text", "small", "large"]])
@pytest.mark.parametrize(
    ("recipe", "own", "num_slots"),
    [("spark", functions.hash, 1_000_003), ("spark-xxhash64", functions.xxhash64, 10**10)],
)
def test_slots_equal_sparks_own(frame, columns, recipe, own, num_slots):
    hashed = example["with_slots"](frame, lt.Hasher(num_slots, recipe=recipe), *columns)
    pairs = hashed.select("slot", functions.pmod(own(*columns), num_slots)).collect()
    assert len(pairs) == ROWS
    assert [ours for ours, _ in pairs] == [theirs for _, theirs in pairs]
