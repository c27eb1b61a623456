"""Warnings of edges that teach little, and of figures that say little."""

import logging
from collections.abc import Mapping

import numpy as np

from longtail.io.node_kinds import Kinds
from longtail.workflows.links.evaluation import LinkMetrics
from longtail.workflows.links.problem import LinkProblem

logger = logging.getLogger(__name__)


def warn_before_training(problem: LinkProblem, kinds: Kinds | None) -> None:
    src, dst, *_ = problem.splits[-1].visible.edges()
    for name, ends in zip(kinds.names if kinds else (), (src, dst), strict=False):
        if np.count_nonzero(np.bincount(ends)) > 0.9 * len(ends):
            logger.warning(
                f"nearly every {name!r} has only one edge, so there is little to learn; if it "
                "numbers the rows or orders, choose the ends with --edge-columns"
            )
    k, count = problem.settings.k, len(problem.candidates)
    if len(problem.splits) > 1 and k >= count:
        logger.warning(
            f"-k is {k:,} and there are {count:,} destinations, so every recall is 1 and cannot "
            "choose the best epoch; lower -k"
        )


def warn_if_popularity_wins(metrics: Mapping[str, LinkMetrics]) -> None:
    if (test := metrics.get("test")) and test.ndcg < test.popularity_ndcg:
        logger.warning(
            f"popularity alone ranks the {test.edges:,} test edges better than the model does; "
            "there may be too few edges to learn from"
        )
