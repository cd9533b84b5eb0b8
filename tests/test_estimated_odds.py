"""Estimated odds, against analytic results and simulated populations."""

import numpy as np
import pandas as pd
import pytest
from posteriors import (
    assert_covers,
    assert_matches_distribution,
    compute_width_tolerance,
)
from samples import (
    build_flag_reference,
    compute_probabilities,
    compute_width,
    draw_binormal,
)
from scipy import stats
from scipy.special import expit

import bayes_prior as bp


def fit_scores(reference_scores, reference_labels, scores, /, **options):
    reference = bp.Reference.from_scores(reference_scores, reference_labels)
    return bp.estimate(reference, scores, odds="estimated", rng=0, **options)


def test_intervals_cover_and_have_the_efficient_width(rng):
    scores, labels = draw_binormal(rng, 10_000, 0.3)
    posterior = fit_scores(*draw_binormal(rng, 1000, 0.2), scores)
    assert_covers(posterior.interval(0.999), 0.3)
    assert_covers(posterior.share_interval(0.999), labels.mean())
    probes = np.array([-1.4, 0.4, 2.4])
    rows = posterior.recalibrate(probes, level=0.999)
    assert_covers((rows["low"], rows["high"]), compute_probabilities(probes, 0.3))

    # The delta-method variance of the adjusted mean of the true probability.
    positives, negatives = compute_probabilities(rng.normal([[1.5], [0]], size=(2, 10**5)), 0.3)
    variance = compute_probabilities(scores, 0.3).var() / 10_000
    variance += 0.3**2 * positives.var() / 200 + 0.7**2 * negatives.var() / 800
    expected = 3.92 * np.sqrt(variance) / (positives.mean() - negatives.mean())
    assert compute_width(posterior.interval()) == pytest.approx(expected, rel=0.2)
    assert compute_width(posterior.fixed.interval()) < 0.6 * expected


@pytest.mark.parametrize(
    ("positive_count", "row_count", "prevalence"),
    [(5, 2000, 0.2), (200, 20, 0.3), (200, 20_000, 0.005)],
)
def test_intervals_cover_with_small_counts(rng, positive_count, row_count, prevalence):
    labels = np.arange(1000) < positive_count
    scores = draw_binormal(rng, row_count, prevalence, 2)[0]
    posterior = fit_scores(rng.normal(size=1000) + 2 * labels, labels, scores)
    assert_covers(posterior.interval(0.999), prevalence)
    assert posterior.checks["sampler"].passed


def test_a_growing_reference_converges_to_the_fixed_odds_posterior(rng):
    scores = draw_binormal(rng, 3000, 0.3)[0]
    exact = bp.estimate(
        bp.Reference.from_prevalence(0.5), compute_probabilities(scores, 0.5), method="quadrature"
    )
    small, medium, large = (
        fit_scores(*draw_binormal(rng, size, 0.5), scores) for size in (500, 10_000, 1_000_000)
    )
    exact_width, tolerance = compute_width(exact.interval()), compute_width_tolerance(large)
    assert compute_width(small.interval()) > 1.8 * exact_width
    for expected in exact, large.fixed:
        assert large.interval() == pytest.approx(expected.interval(), abs=tolerance * exact_width)
    assert small.reference_share > 0.7 > medium.reference_share > large.reference_share
    assert large.reference_share < tolerance * 2


@pytest.fixture(scope="module")
def untransformed():
    rng = np.random.default_rng(0)
    columns = *draw_binormal(rng, 1500, 0.3), draw_binormal(rng, 500, 0.1)[0]
    return *columns, fit_scores(*columns)


@pytest.mark.parametrize("transform", [expit, np.exp, lambda x: 600 - 50 * x])
def test_a_monotone_transform_changes_nothing(untransformed, transform):
    reference_scores, labels, scores, expected = untransformed
    actual = fit_scores(transform(reference_scores), labels, transform(scores))
    assert actual.interval() == expected.interval()
    pd.testing.assert_frame_equal(
        actual.recalibrate(transform(scores)), expected.recalibrate(scores)
    )
    assert actual.reference.odds[0].cells.sign == np.sign(transform(1.0) - transform(0.0))


def test_row_probabilities_and_their_intervals_increase_with_the_score(untransformed):
    *_, scores, posterior = untransformed
    assert (posterior.recalibrate(np.sort(scores)).diff()[1:] >= -1e-12).all(axis=None)


def test_the_roc_slope_is_the_binormal_density_ratio(rng):
    reference = bp.Reference.from_scores(*draw_binormal(rng, 200_000, 0.3))
    probes = np.linspace(-1, 2.5, 8)
    np.testing.assert_allclose(np.log(reference.roc_slope(probes)), 1.5 * probes - 1.125, atol=0.08)


def test_hard_predictions_give_the_adjusted_count_and_its_delta_method_error():
    reference = build_flag_reference(800, 200, 300, 2700)
    posterior = bp.estimate(reference, [1, 0], counts=[3100, 6900], odds="estimated", rng=0)
    variance = 0.31 * 0.69 / 10_000 + 0.3**2 * 0.8 * 0.2 / 1000 + 0.7**2 * 0.1 * 0.9 / 3000
    expected = stats.norm((0.31 - 0.1) / (0.8 - 0.1), np.sqrt(variance) / 0.7)
    assert_matches_distribution(posterior, expected)


@pytest.mark.parametrize("method", ["nuts", "quadrature"])
def test_constant_scores_return_the_prior(method):
    prior, labels = stats.beta(2, 8), np.arange(300) < 60
    posterior = fit_scores(np.full(300, 0.4), labels, np.full(900, 0.4), prior=prior, method=method)
    assert prior.cdf(posterior.interval()) == pytest.approx([0.025, 0.975], abs=0.015)
    assert np.isnan(posterior.total_odds.roots).all()
    assert not posterior.reliable


def test_one_row_gives_a_wide_interval(rng):
    assert compute_width(fit_scores(*draw_binormal(rng, 2000, 0.3), [3.0]).interval()) > 0.75


@pytest.mark.parametrize("shift", [0.1, 1])
def test_shifted_negatives_stay_near_zero(rng, shift):
    posterior = fit_scores(*draw_binormal(rng, 5000, 0.3), rng.normal(-shift, size=100_000))
    assert 0 < posterior.median < 0.02
    assert posterior.checks["sampler"].passed
    assert not posterior.checks["mixture_fit"].passed
    assert not posterior.checks["root_exists"].passed


def test_a_class_weighted_classifier_needs_no_option(shared_data):
    table = pd.read_csv(shared_data / "scores" / "taiwan_weighted.csv")
    reference, population = table[:10_000], table[10_000:]
    posterior = fit_scores(reference["score"], reference["label"], population["score"])
    assert_covers(posterior.share_interval(0.99), population["label"].mean())
    assert compute_width(posterior.interval()) < 0.08


def test_the_overlap_check_detects_scores_outside_the_reference(rng):
    reference_scores, labels = draw_binormal(rng, 2000, 0.3)
    scores = draw_binormal(rng, 2000, 0.3)[0]
    outlying = np.where(np.arange(2000) < 100, 50, scores)
    for sign, side in (1, "above"), (-1, "below"):
        check = fit_scores(sign * reference_scores, labels, sign * outlying).checks["overlap"]
        assert (check.passed, check.kind) == (False, "assumption")
        assert check.figures["flagged_share"] == pytest.approx(0.05, abs=0.002)
        assert side in check.message
    assert not fit_scores(reference_scores > 0.7, labels, expit(scores)).checks["overlap"].passed


def test_reference_counts_equal_repeated_rows(rng):
    (scores, labels), counts = draw_binormal(rng, 900, 0.3), rng.integers(0, 9, 900)
    repeated = bp.Reference.from_scores(scores.repeat(counts), labels.repeat(counts))
    counted = bp.Reference.from_scores(scores, labels, counts=counts)
    pd.testing.assert_series_equal(counted.roc_slope([-1, 0, 2]), repeated.roc_slope([-1, 0, 2]))


def test_drift_fails_the_mixture_check_and_makes_the_result_unreliable(rng):
    reference, scores = draw_binormal(rng, 5000, 0.3), draw_binormal(rng, 20_000, 0.2)[0]
    fits = [fit_scores(*reference, scores + drift) for drift in (0, 0.25, 0.5)]
    assert [posterior.checks["mixture_fit"].passed for posterior in fits] == [True, False, False]
    assert [posterior.reliable for posterior in fits] == [True, False, False]
    assert repr(fits[1]).startswith(fits[1].verdict[:40])
