"""Each task's figures, against their definitions and against scikit-learn."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as oracle
from sklearn.utils.class_weight import compute_sample_weight

from longtail.workflows.train.metrics import PrecisionRecall
from longtail.workflows.train.objectives.classification import Classification
from longtail.workflows.train.objectives.multilabel import Multilabel
from longtail.workflows.train.objectives.objective import EmbeddedSplit
from longtail.workflows.train.objectives.regression import Regression
from longtail.workflows.train.splits import choose_splits

NODES = 101


def measured(kind, labels, scores, class_weights=False):
    """The objective's figures for a head that passes the scores on, and its predictions."""
    nodes, width = np.arange(len(labels)), scores.shape[1]
    flags = SimpleNamespace(class_weights=class_weights, tune_threshold=False)
    objective = kind(labels, list("abc"[:width]), {"train": nodes, "val": nodes}, flags)
    head = objective.head(np.eye(width, dtype="f"), np.zeros(width, "f"))
    split = EmbeddedSplit("test", nodes, scores.astype("f"))
    return objective.measure(head, split), head.predict(split.whole(head))


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1).filter(lambda p: p[0][1]))
def test_average_precision_and_the_threshold_follow_their_definitions(pairs):
    scores, has = (np.array(each) for each in zip(*pairs, strict=True))
    cuts = PrecisionRecall.of(scores, has)
    precisions = [has[scores >= score].mean() for score in scores[has]]
    assert cuts.average_precision() == pytest.approx(np.mean(precisions))

    def f1(threshold):
        return 2 * has[scores >= threshold].sum() / (has.sum() + (scores >= threshold).sum())

    assert f1(cuts.best_threshold()) == max(map(f1, scores))


def test_two_classes_by_hand():
    margins, labels = np.array([-2, -1, 1, 1, 3]), np.array([0, 1, 0, 1, 1])
    found, _ = measured(Classification, labels, np.c_[0 * margins, margins])
    assert found.loss == pytest.approx(np.log1p(np.exp(margins * (1 - 2 * labels))).mean())
    assert (found.accuracy, found.roc_auc) == (3 / 5, 4.5 / 6)
    assert found.macro_f1 == pytest.approx((1 / 2 + 2 / 3) / 2)
    # The first class is the rarer.
    assert (found.average_precision, found.precision, found.recall) == (3 / 4, 1 / 2, 1 / 2)


def test_targets_and_labels_by_hand():
    found, _ = measured(Regression, 1e12 + np.array([[-2], [2], [np.nan]]), np.c_[[-1, 0, 9]])
    assert (found.loss, found.rmse, found.mae, found.r2) == pytest.approx((0.5, 2**0.5, 1, 0.5))
    labels = np.array([[1, 0], [0, np.nan], [1, 1], [0, 0]])
    found, _ = measured(Multilabel, labels, np.array([[2, -1], [1, 9], [-1, 1], [-2, -3]]))
    assert (found.micro_f1, found.macro_f1, found.roc_auc) == (4 / 6, 3 / 4, 7 / 8)
    assert found.average_precision == pytest.approx((5 / 6 + 1) / 2)


@pytest.mark.parametrize("shares", [[0.8, 0.2], [0.3, 0.7], [0.5, 0.1, 0.4]])
def test_classes_against_scikit_learn(shares):
    rng, rare = np.random.default_rng(0), np.argmin(shares)
    y = rng.choice(len(shares), NODES, p=shares)
    scores = np.eye(len(shares))[y] + rng.normal(size=(NODES, len(shares)))
    found, chances = measured(Classification, y, scores, class_weights=True)
    has, is_guessed = y == rare, chances.argmax(axis=1) == rare
    expected = (
        oracle.log_loss(y, chances, sample_weight=compute_sample_weight("balanced", y)),
        oracle.average_precision_score(has, chances[:, rare]),
        *oracle.precision_recall_fscore_support(has, is_guessed, average="binary")[:2],
    )
    assert (found.loss, found.average_precision, found.precision, found.recall) == pytest.approx(
        expected, rel=1e-5
    )


def test_targets_against_scikit_learn():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(NODES, 2))
    y = z * [1e-3, 50] + [1e4, 0]
    found, predicted = measured(Regression, y, z + rng.normal(size=z.shape))
    scorers = oracle.root_mean_squared_error, oracle.mean_absolute_error, oracle.r2_score
    for row, at in ((found, slice(None)), (found.each["a"], 0), (found.each["b"], 1)):
        expected = [scorer(y[:, at], predicted[:, at]) for scorer in scorers]
        assert [row.rmse, row.mae, row.r2] == pytest.approx(expected)


def test_a_validation_target_that_would_overflow_the_loss_is_named():
    splits, flags = (
        {"train": np.arange(2), "val": np.arange(2, 4)},
        SimpleNamespace(tune_threshold=0),
    )
    with pytest.raises(ValueError, match=r"'a' is 1e\+30 for a validation node.*--missing-label"):
        Regression(np.c_[[0, 1, np.nan, 1e30]], ["a"], splits, flags)


def test_labels_against_scikit_learn():
    rng = np.random.default_rng(0)
    y = rng.random((NODES, 3)) < [0.5, 0.2, 0.05]
    scores = np.round(2 * y - 1 + rng.normal(size=y.shape))  # With ties.
    found, chances = measured(Multilabel, y.astype("f"), scores)
    expected = (
        oracle.log_loss(y.ravel(), chances.ravel()),
        *(oracle.f1_score(y, chances >= 0.5, average=how) for how in ("micro", "macro")),
        oracle.roc_auc_score(y, chances),
        oracle.average_precision_score(y, chances),
    )
    figures = found.loss, found.micro_f1, found.macro_f1, found.roc_auc, found.average_precision
    assert figures == pytest.approx(expected, rel=1e-5)


def test_a_drawn_split_shares_out_a_rare_label():
    labels = np.c_[np.arange(NODES) % 2, np.arange(NODES) < 5].astype("f")
    labels[-1] = np.nan
    splits = choose_splits(Multilabel.strata(labels), {}, 0.2, 0.2, 0)
    assert [labels[nodes, 1].sum() for nodes in splits.values()] == [3, 1, 1]
    assert sum(map(len, splits.values())) == NODES - 1


def test_metrics_that_are_not_finite_are_never_reported():
    with pytest.raises(ValueError, match="loss became nan"):
        measured(Classification, np.arange(2), np.array([[1, 1], [np.nan, 1]]))
