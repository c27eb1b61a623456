"""Which pairs train, validate and test. All the edges of a pair go the same way."""

import logging
from typing import NamedTuple

import numpy as np

from longtail.workflows.links.pairs import Links, PairedEdges
from longtail.workflows.links.settings import LinkSettings
from longtail.workflows.train.splits import SPLIT_STREAM, shuffled

logger = logging.getLogger(__name__)

_TRAIN, _VAL, _TEST = range(3)


class Split(NamedTuple):
    """The edges of one stage of training."""

    name: str | None  # Of `held_out`.
    visible: Links
    held_out: Links | None


def choose_splits(paired: PairedEdges, settings: LinkSettings) -> list[Split]:
    """Each sees what the one before it held out. The last sees everything."""
    count = paired.num_pairs
    shares = settings.val_share + settings.test_share, settings.test_share
    starts = [count - round(share * count) for share in shares]
    if paired.times is None:
        of_pair: np.ndarray = np.empty(count, np.int8)
        order = shuffled(np.arange(count), settings.seed, *SPLIT_STREAM)
        of_pair[order] = np.searchsorted(starts, np.arange(count), "right")
        of_edge, origin = of_pair[paired.pair], f"drawn from seed {settings.seed}"
    else:
        # A pair dates from its first edge, and a later repeat stays unseen until its own time.
        firsts = np.full(count, paired.times.max())
        np.minimum.at(firsts, paired.pair, paired.times)
        if firsts.min() == firsts.max():
            raise ValueError(
                f"every pair has one time in {settings.time_column!r}, so none is the latest; "
                "leave out --time-column to hold out pairs at random"
            )
        cuts = np.sort(firsts)[[start for start in starts if start < count]]
        of_pair, of_edge = (np.searchsorted(cuts, t, "right") for t in (firsts, paired.times))
        origin = f"the latest by {settings.time_column!r}"
    sizes = np.bincount(of_pair, minlength=3)
    if not sizes[_TRAIN]:
        cause = "too few edges" if paired.times is None else "too few distinct times"
        raise ValueError(
            f"no edge is left to train on: there are {cause}; lower --val-share and --test-share"
        )
    logger.info("Split: {:,} train, {:,} val, {:,} test pairs; {}".format(*sizes, origin))
    splits = []
    for part, name, share in ((_VAL, "val", settings.val_share), (_TEST, "test", shares[1])):
        if sizes[part]:
            is_held = (of_edge == part) & (of_pair[paired.pair] == part)
            splits.append(Split(name, paired.merged(of_edge < part), paired.merged(is_held)))
        elif share:
            cause = "too few edges" if paired.times is None else "too many at one time"
            logger.warning(f"the {name} split is empty: there are {cause}")
    return [*splits, Split(None, paired.merged(), None)]
