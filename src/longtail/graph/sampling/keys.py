"""The keys of the random streams. Changing one changes every user's samples."""

import functools
import hashlib
import json

import numpy as np

from longtail.graph.sampling.blocks import Relation

NEGATIVES = -1  # In the place of a hop.


@functools.lru_cache(maxsize=256)
def stream_key(seed: int, epoch: int, hop: int, relation: Relation) -> np.uint64:
    text = json.dumps([seed, epoch, hop, *relation]).encode()
    return np.uint64(int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little"))
