"""A classifier's metrics from the posterior, against scikit-learn's on the true labels."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from posteriors import assert_covers
from samples import compute_probabilities, draw_binormal, draw_class_scores, keep_labels
from sklearn import metrics

import bayes_prior as bp

pytestmark = pytest.mark.usefixtures("_accept_short_chains")


def compute_true_metrics(scores, labels, threshold=0.5):
    is_binary = scores.ndim == 1
    predicted = scores >= threshold if is_binary else scores.argmax(axis=1)
    average = "binary" if is_binary else "macro"
    return np.array(
        [
            metrics.accuracy_score(labels, predicted),
            *metrics.precision_recall_fscore_support(
                labels, predicted, average=average, zero_division=np.nan
            )[:3],
            metrics.roc_auc_score(labels, scores, multi_class="ovr"),
            metrics.brier_score_loss(labels, scores),
        ]
    )


@pytest.fixture(scope="module", params=[2, 3])
def fitted(request):
    """Scores with ties, and a fit in which 1,000 of the 1,200 rows have labels."""
    rng = np.random.default_rng(2)

    def draw_rows(row_count):
        if request.param == 3:
            return draw_class_scores(rng, row_count, [0.5, 0.3, 0.2])
        scores, labels = draw_binormal(rng, row_count, 0.3)
        return compute_probabilities(scores, 0.5).round(2), labels

    reference, (scores, labels) = bp.Reference.from_scores(*draw_rows(1500)), draw_rows(1200)
    known = keep_labels(labels, range(1000))
    posterior = bp.estimate(reference, scores, labels=known, draws=150, rng=0)
    return SimpleNamespace(scores=scores, labels=labels, known=known, posterior=posterior)


def test_known_labels_give_scikit_learns_metrics(fitted):
    table = fitted.posterior.compute_metrics(fitted.scores, labels=fitted.labels)
    for column in table:
        np.testing.assert_allclose(
            table[column], compute_true_metrics(fitted.scores, fitted.labels)
        )


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_counts_equal_repeated_rows(fitted, seed):
    counts = np.random.default_rng(seed).integers(4, size=1200)
    table = fitted.posterior.compute_metrics(fitted.scores, counts=counts, labels=fitted.labels)
    repeated = (np.repeat(x, counts, axis=0) for x in (fitted.scores, fitted.labels))
    np.testing.assert_allclose(table["estimate"], compute_true_metrics(*repeated))


def test_the_fits_labels_are_used_if_they_are_not_passed_again(fitted):
    compute_metrics, scores = fitted.posterior.compute_metrics, fitted.scores
    tables = [
        compute_metrics(scores, labels=fitted.known, level=0.99),
        compute_metrics(scores, level=0.99),
        compute_metrics(scores[::-1], level=0.99),  # The labels' positions no longer match.
    ]
    for table in tables:
        assert_covers((table["low"], table["high"]), compute_true_metrics(scores, fitted.labels))
    passed, omitted, reordered = ((x["high"] - x["low"]).mean() for x in tables)
    assert passed < omitted < 0.7 * reordered


@pytest.mark.parametrize("class_count", [2, 3])
def test_draws_by_stratum_match_a_simulation_of_every_row(rng, class_count):
    """The odds are exact and the fit has many rows, so only the rows' own classes are unknown."""
    shares = np.full(class_count, 1 / class_count)
    matrix, _ = draw_class_scores(rng, 3000, shares)
    scores = matrix[:, 1] if class_count == 2 else matrix
    posterior = bp.estimate(
        bp.Reference.from_prevalence(shares), scores, counts=[1000] * 3000, draws=250, rng=0
    )
    table = posterior.compute_metrics(scores[:400], level=0.6827)
    probabilities = matrix[:400] * posterior.likelihoods[0].root
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    samples = rng.multinomial(1, probabilities, (100, 400)).argmax(axis=2)
    expected = np.array([compute_true_metrics(scores[:400], labels) for labels in samples])
    deviations = expected.std(axis=0)
    assert (np.abs(table["estimate"] - expected.mean(axis=0)) < 0.5 * deviations).all()
    np.testing.assert_allclose((table["high"] - table["low"]) / 2, deviations, 0.3)


def test_one_class_is_evaluated_against_the_rest(fitted):
    if fitted.scores.ndim == 1:
        with pytest.raises(bp.InputError, match="for more than two classes"):
            fitted.posterior.compute_metrics(fitted.scores, positive=1)
        return
    table = fitted.posterior.compute_metrics(fitted.scores, labels=fitted.labels, positive=2)
    is_class, is_predicted = fitted.labels == 2, fitted.scores.argmax(axis=1) == 2
    expected = [
        *compute_true_metrics(1.0 * is_predicted, is_class)[:4],
        *compute_true_metrics(fitted.scores[:, 2], is_class)[4:],
    ]
    np.testing.assert_allclose(table["estimate"], expected)
    with pytest.raises(bp.InputError, match="highest score"):
        fitted.posterior.compute_metrics(fitted.scores, 0.3)


def test_metrics_agree_with_the_table_at_a_threshold(spam_posterior):
    scores, names = bp.example("spam_population")["score"], ["precision", "recall"]
    pd.testing.assert_frame_equal(
        spam_posterior.compute_metrics(scores, 0.7).loc[names],
        spam_posterior.at_threshold(scores, 0.7).loc[names],
        check_names=False,
    )


def test_scores_that_are_not_probabilities_have_no_brier_score(rng):
    scores, labels = draw_binormal(rng, 600, 0.3)
    posterior = bp.estimate(
        bp.Reference.from_scores(-scores, labels), -scores, odds="fixed", method="quadrature"
    )
    table = posterior.compute_metrics(-scores, -1, labels=labels)["estimate"]
    assert table["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert table["f1"] == pytest.approx(metrics.f1_score(labels, scores >= 1))
    assert np.isnan(table["brier_score"])


def test_hard_predictions_need_no_threshold():
    verdicts, labels, counts = ["FAIL", "PASS"] * 2, [1, 1, 0, 0], [90, 10, 20, 80]
    reference = bp.Reference.from_scores(verdicts, labels, counts=counts)
    posterior = bp.estimate(reference, verdicts, counts=counts, odds="fixed", method="quadrature")
    table = posterior.compute_metrics(verdicts, counts=counts, labels=labels)
    np.testing.assert_allclose(table["estimate"], [0.85, 9 / 11, 0.9, 6 / 7, 0.85, 0.15])
    with pytest.raises(bp.InputError, match="needs a fit with periods="):
        posterior.compute_metrics(verdicts, scope="period")


def test_every_scope_gives_the_metrics_of_its_own_rows(rng):
    scores, labels = draw_binormal(rng, 1200, 0.3)
    scores = compute_probabilities(scores, 0.5)
    groups = {"by": rng.choice([*"ab"], 1200), "periods": rng.choice([2025, 2026], 1200)}
    posterior = bp.estimate(bp.Reference.from_prevalence(0.5), scores, draws=100, rng=0, **groups)
    in_segment, in_period = groups["by"] == "b", groups["periods"] == 2025
    for scope, key, rows in [
        ("group", ("b", 2025), in_segment & in_period),
        ("segment", "b", in_segment),
        ("period", 2025, in_period),
        ("total", slice(None), slice(None)),
    ]:
        expected = compute_true_metrics(scores[rows], labels[rows])
        exact = posterior.compute_metrics(scores, labels=labels, scope=scope, **groups)
        np.testing.assert_allclose(exact.loc[key]["estimate"], expected)
        table = posterior.compute_metrics(scores, scope=scope, level=0.998, **groups).loc[key]
        assert_covers((table["low"], table["high"]), expected)


def test_rows_without_a_verdict_are_left_out(spam_reference):
    scores = bp.example("spam_population")["score"]
    scores = scores.where(scores.index % 5 > 0)
    posterior = bp.estimate(spam_reference, scores, draws=250, rng=0)
    pd.testing.assert_frame_equal(
        posterior.compute_metrics(scores), posterior.compute_metrics(scores.dropna())
    )
