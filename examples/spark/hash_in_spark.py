"""Hash a column inside PySpark, a whole Arrow batch at a time.

pip install -r examples/spark/requirements.txt
python examples/spark/hash_in_spark.py
"""

import os

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, functions, types

import longtail as lt


def with_slots(frame: DataFrame, hasher: lt.Hasher, *columns: str) -> DataFrame:
    """`frame` with the column `slot`: of one column's ids, or of the cross of several."""

    def add_slots(batches):  # Runs on the executors. A Hasher pickles to a few numbers.
        for batch in batches:
            ids = [batch[name] for name in columns]
            slots = hasher.cross(*ids) if len(ids) > 1 else hasher(ids[0])
            yield batch.append_column("slot", pa.array(slots, pa.int64()))

    slot = types.StructField("slot", types.LongType())
    return frame.mapInArrow(add_slots, types.StructType([*frame.schema, slot]))


def local_session() -> SparkSession:
    """Spark on this machine, listening on loopback only."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    options = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
    }
    return SparkSession.builder.master("local[2]").config(map=options).getOrCreate()


if __name__ == "__main__":
    with local_session() as spark:
        clicks = spark.createDataFrame([("ann",), ("bo",), ("żaneta",), (None,)], "user string")
        hashed = with_slots(clicks, lt.Hasher(1000, recipe="spark"), "user")
        hashed.withColumn("spark's own", functions.pmod(functions.hash("user"), 1000)).show()
