"""Whether a gather's rows come from all over its features, or mostly from those just read."""

import numpy as np

from longtail.runtime.backend import Segments

_WINDOWS, _WINDOW_EDGES = 4, 4096
_LEAST_FAR_READS = 4  # For each source: about what passes over the features and the result cost.


def is_scattered(segments: Segments) -> bool:
    """False for a batch of small graphs, say. It depends on the segments alone."""
    if "is scattered" not in segments.derived:
        starts = np.arange(_WINDOWS) * segments.num_edges // _WINDOWS
        windows = [segments.columns[start : start + _WINDOW_EDGES] for start in starts]
        distinct = sum(np.unique(window).size for window in windows)
        far_reads = segments.num_edges * distinct // max(sum(map(len, windows)), 1)
        segments.derived["is scattered"] = far_reads >= _LEAST_FAR_READS * segments.num_sources
    return bool(segments.derived["is scattered"])
