"""Held-out edges and the figures of `train --task links`, against plain references."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score, roc_auc_score

from longtail.io.graphs import ListedEdges
from longtail.runtime.dispatch import host
from longtail.workflows.links.evaluation import Evaluator
from longtail.workflows.links.pairs import PairedEdges
from longtail.workflows.links.splits import choose_splits

FLAGS = SimpleNamespace(val_share=0.2, test_share=0.2, seed=0, time_column="time")


def edges_of(links):
    src, dst, *_ = links.edges()
    return set(zip(src.tolist(), dst.tolist(), strict=True))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 6)] * 3), max_size=40), st.booleans(), st.booleans())
def test_a_held_out_pair_is_in_no_earlier_graph(rows, undirected, is_timed):
    rows = [(0, 1, -1), (0, 2, -2), (0, 3, -3), *rows]
    src, dst, times = np.transpose(rows)
    listing = PairedEdges(ListedEdges(src, dst, times if is_timed else None, None), 7, undirected)
    *held, whole = choose_splits(listing, FLAGS)
    rows += [(v, u, time) for u, v, time in rows if undirected]
    assert edges_of(whole.visible) == {(u, v) for u, v, _ in rows if u != v}
    first = {(u, v): time for u, v, time in sorted(rows, key=lambda row: -row[2])}
    for number, (_, _, held_out) in enumerate(held):
        hidden = edges_of(held_out)
        for _, visible, _ in held[: number + 1]:
            seen = edges_of(visible)
            assert not hidden & (seen | {(v, u) for u, v in seen})
            assert not is_timed or max(map(first.get, seen)) < min(map(first.get, hidden))


@pytest.mark.parametrize("scale", [1e-40, 1e38])
def test_only_the_ratios_of_weights_steer_the_messages(scale):
    edges = ListedEdges(np.array([0, 1]), np.array([1, 2]), None, np.float32([scale, 3 * scale]))
    shares = PairedEdges(edges, 3, True).merged().messages().weights
    np.testing.assert_allclose(np.sort(shares), np.sqrt([0.25, 0.25, 0.75, 0.75]), rtol=1e-4)


@pytest.mark.parametrize("k", [1, 7, 100])
def test_figures_are_scikit_learns(k):
    rng, count = np.random.default_rng(0), 31
    src, dst = rng.integers(count, size=(2, 200))
    _, visible, held_out = choose_splits(
        PairedEdges(ListedEdges(src, dst, None, None), count, False), FLAGS
    )[1]
    vectors = rng.standard_normal((count, 64), np.float32) / 8
    had, wanted = np.zeros((2, count, count), bool)
    had[visible.edges()[:2]] = wanted[held_out.edges()[:2]] = True
    scores = vectors @ vectors.T / 0.2 + np.log1p(had.sum(axis=0))
    evaluator = Evaluator(
        visible, held_out, np.arange(count), temperature=0.2, k=k, seed=0, most=count, on=host()
    )
    found, asks = evaluator.metrics(vectors), wanted.any(axis=1)

    is_skipped = had | np.eye(count, dtype=bool)
    ranked = np.where(is_skipped, -1e9, scores)[asks]
    hits = np.take_along_axis(wanted[asks], np.argsort(-ranked)[:, :k], axis=1)
    assert found.recall == pytest.approx((hits.sum(axis=1) / wanted[asks].sum(axis=1)).mean())
    assert found.ndcg == pytest.approx(ndcg_score(wanted[asks], ranked, k=k))
    true, false = evaluator._true_and_false_pairs()
    assert wanted[true].all()
    assert not (wanted | is_skipped)[false].any()
    labels = np.arange(len(true[0]) + len(false[0])) < len(true[0])
    assert found.auc == pytest.approx(roc_auc_score(labels, np.r_[scores[true], scores[false]]))
    popularity = had.sum(axis=0)[np.r_[true[1], false[1]]]
    assert found.popularity_auc == pytest.approx(roc_auc_score(labels, popularity))
