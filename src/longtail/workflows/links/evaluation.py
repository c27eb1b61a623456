"""How well scores find held-out edges, for a model and for popularity alone. No torch."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from longtail.io.building import pair_keys
from longtail.io.progress import Report, silent
from longtail.retrieval import top_k
from longtail.runtime.backend import Backend
from longtail.workflows.large_arrays import chunks
from longtail.workflows.links import scoring
from longtail.workflows.links.pairs import Links
from longtail.workflows.ranking.search import skipped_items, skipped_pairs
from longtail.workflows.train.metrics import roc_auc
from longtail.workflows.train.splits import shuffled

_SOURCE_STREAM, _NEGATIVE_STREAM = 0x50C, 0x4E6


def _headed(heading: str) -> Any:
    return field(metadata={"heading": heading})


@dataclass(frozen=True)
class _RankingMetrics:
    recall: float
    ndcg: float
    auc: float | None  # None if every drawn destination was a true one.


@dataclass(frozen=True)
class LinkMetrics:
    edges: int
    sources: int  # That were ranked for.
    recall: float
    popularity_recall: float = _headed("popular")
    ndcg: float = _headed("NDCG")
    popularity_ndcg: float = _headed("popular")
    auc: float | None = _headed("AUC")
    popularity_auc: float | None = _headed("popular")


class Evaluator:
    """Held-out edges, ranked among all the `candidates` that their source has no visible edge to.

    Figures are means over the sources: all that have a held-out edge, or a fixed sample of `most`.
    """

    def __init__(
        self, visible: Links, held_out: Links, candidates: np.ndarray, *, temperature: float,
        k: int, seed: int, most: int, on: Backend,
    ) -> None:  # fmt: skip
        self._visible, self._candidates, self._seed, self._on = visible, candidates, seed, on
        self._k, count = min(k, len(candidates)), visible.num_nodes
        self._temperature, self._priors = temperature, scoring.prior(visible)
        src, dst, *_ = held_out.edges()
        self._wanted, self._edges = np.bincount(src, minlength=count), len(src)
        self.sources = np.sort(shuffled(np.flatnonzero(self._wanted), seed, _SOURCE_STREAM)[:most])
        self._keys = np.sort(pair_keys(src, dst, count)[np.isin(src, self.sources)])
        self._place = np.full(count, -1)  # Among the candidates.
        self._place[candidates] = np.arange(len(candidates))
        # A node that only a table of features lists would be too easy a false destination.
        is_linked = np.zeros(count, bool)
        for ends in (visible.low, visible.high, held_out.low, held_out.high):
            is_linked[ends] = True
        self._linked = candidates[is_linked[candidates]]

    def recall(self, vectors: np.ndarray) -> float:
        return self._ranked(vectors, silent)[0]

    def metrics(self, vectors: np.ndarray, report: Report = silent) -> LinkMetrics:
        pairs = self._true_and_false_pairs()
        ours, popular = (
            _RankingMetrics(
                *self._ranked(each, report), roc_auc(*(self._scores(each, *p) for p in pairs))
            )
            for each in (vectors, vectors[:, :0])  # With no vectors, the prior alone is left.
        )
        return LinkMetrics(
            self._edges, len(self.sources), ours.recall, popular.recall, ours.ndcg, popular.ndcg,
            ours.auc, popular.auc,
        )  # fmt: skip

    def _ranked(self, vectors: np.ndarray, report: Report) -> tuple[float, float]:
        """Recall and NDCG."""
        candidates, priors, k, on = self._candidates, self._priors, self._k, self._on
        items = on.upload(scoring.as_items(vectors[candidates], priors[candidates]))
        gains, recall, ndcg = 1 / np.log2(np.arange(k) + 2), 0.0, 0.0
        for chunk in chunks(len(self.sources), max(k, 512)):
            report("Scoring", chunk.start, len(self.sources))
            sources = self.sources[chunk]
            exclude = skipped_items(sources, self._visible.known, self._place, len(candidates))
            queries = scoring.as_queries(vectors[sources], self._temperature)
            best = on.download(top_k(on.upload(queries), items, k, exclude=exclude.to(on.name))[0])
            is_hit = self._is_held_out(sources.repeat(k), candidates[best.ravel()])
            hits, wanted = is_hit.reshape(best.shape) & (best >= 0), self._wanted[sources]
            recall += (hits.sum(axis=1) / wanted).sum()
            ndcg += ((hits * gains).sum(axis=1) / gains.cumsum()[np.minimum(wanted, k) - 1]).sum()
        return float(recall / len(self.sources)), float(ndcg / len(self.sources))

    def _true_and_false_pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The held-out edges, and each one's source with a random candidate that it lacks."""
        count, candidates = self._visible.num_nodes, self._linked
        src, dst = (end.astype(np.int64) for end in np.divmod(self._keys, count))
        draws = np.random.PCG64((self._seed, _NEGATIVE_STREAM)).random_raw(len(src))
        drawn = candidates[draws % len(candidates)]
        rows, skipped = skipped_pairs(self.sources, self._visible.known)
        known = np.sort(pair_keys(self.sources[rows], skipped, count))
        is_edge = self._is_held_out(src, drawn) | _has(known, pair_keys(src, drawn, count))
        return [(src, dst), (src[~is_edge], drawn[~is_edge])]

    def _is_held_out(self, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
        return _has(self._keys, pair_keys(src, dst, self._visible.num_nodes))

    def _scores(self, vectors: np.ndarray, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
        scores = self._priors[dst]
        for chunk in chunks(len(src), vectors.shape[1]):
            cosines = np.einsum("ij,ij->i", vectors[src[chunk]], vectors[dst[chunk]])
            scores[chunk] += cosines / self._temperature
        return scores


def _has(ascending: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return np.asarray(ascending.take(ascending.searchsorted(keys), mode="clip") == keys)
