"""A collection's one pass, over a table of floats and tables of codes."""

import numpy as np

import longtail as lt
from longtail.embedding import reference
from longtail.embedding.addressing import Addressing
from longtail.embedding.columns import Feed, look_up_columns
from longtail.embedding.operators import Lookup
from longtail.embedding.quantized import quantize
from longtail.workflows.doctor.inputs import Device, assert_close, normal, random_ids


def check_columns(device: Device) -> None:
    table, ids, bounds = normal(16, 20), random_ids(14), np.array([0, 0, 1, 9, 14])
    codes = {kind: quantize(table, kind) for kind in ("int8", "int4")}
    lookup, slots = Lookup(Addressing(hasher := lt.Hasher(16)), "mean"), hasher(ids)
    feeds = {name: Feed(lookup, t, ids, bounds) for name, t in {"floats": table, **codes}.items()}
    tables = [table, *(each.expand() for each in codes.values())]
    expected = [reference.embedding_bag(t, slots, bounds, "mean", np.ones(14)) for t in tables]
    assert_close(look_up_columns(feeds, True), np.hstack(expected))
    for each in codes.values():  # Within one step of its codes.
        steps = np.ptp(table, axis=1, keepdims=True) / (2**each.bits - 1)
        assert_close(each.expand(), table, allowance=steps)
