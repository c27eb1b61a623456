"""Which labelled nodes train, validate and test."""

import logging
from collections.abc import Sequence
from itertools import combinations

import numpy as np

logger = logging.getLogger(__name__)

# Follows the seed. With the seed alone, a draw would follow data made by `default_rng(seed)`.
SPLIT_STREAM = (0x5B117,)


def shuffled(nodes: np.ndarray, *key: int) -> np.ndarray:
    # NumPy promises the raw stream for all its versions, but not its shuffle.
    return nodes[np.random.PCG64(key).random_raw(nodes.size).argsort(kind="stable")]


def choose_splits(
    labels: np.ndarray,
    from_files: dict[str, np.ndarray],
    val_share: float,
    test_share: float,
    seed: int,
    stream: Sequence[int] = SPLIT_STREAM,
) -> dict[str, np.ndarray]:
    """The files' splits where they have any; validation nodes that they lack are drawn."""
    nothing = np.empty(0, np.int64)
    splits = {name: np.unique(from_files.get(name, nothing)) for name in ("train", "val", "test")}
    for first, second in combinations(splits, 2):
        if both := np.intersect1d(splits[first], splits[second], assume_unique=True).size:
            raise ValueError(
                f"{both:,} nodes are in both the {first} and the {second} split, which would "
                "flatter the model; put each node in one"
            )
    wanted = {"val": val_share, "test": test_share}
    if any(nodes.size for nodes in splits.values()):
        wanted = {} if splits["val"].size else {"val": val_share}
    if not splits["train"].size:
        held_out = np.concatenate([splits["val"], splits["test"]])
        splits["train"] = np.setdiff1d(np.flatnonzero(labels >= 0), held_out, assume_unique=True)
    if not splits["train"].size:
        raise ValueError("no labelled node is left to train on; mark some as 'train'")
    if wanted:
        splits["train"], *drawn = _draw(
            splits["train"], labels, list(wanted.values()), (seed, *stream)
        )
        splits |= dict(zip(wanted, drawn, strict=True))
    counts = ", ".join(f"{nodes.size:,} {name}" for name, nodes in splits.items())
    origin = f"{' and '.join(wanted)} drawn from seed {seed}" if wanted else "as the files say"
    logger.info(f"Split: {counts}; {origin}")
    return splits


def _draw(
    nodes: np.ndarray, labels: np.ndarray, shares: Sequence[float], key: Sequence[int]
) -> list[np.ndarray]:
    """What is left, then each share. Every class is divided alike, and keeps a node to train on."""
    nodes = shuffled(nodes, *key)
    nodes = nodes[labels[nodes].argsort(kind="stable")]
    _, starts, sizes = np.unique(labels[nodes], return_index=True, return_counts=True)
    ranks = np.arange(nodes.size) - np.repeat(starts, sizes)
    bounds = 1 - np.cumsum(shares[::-1])[::-1]
    parts = np.searchsorted(bounds, (ranks + 0.5) / np.repeat(sizes, sizes))
    parts[ranks == 0] = 0
    return [np.sort(nodes[parts == part]) for part in range(len(shares) + 1)]
