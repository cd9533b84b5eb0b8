"""Stated priors on the prevalence, and the check that they agree with the data."""

from bisect import bisect_left

import numpy as np
import pandas as pd
import pytest
from posteriors import assert_computation_passed, assert_posteriors_agree
from samples import compute_width, draw_binormal, draw_groups
from scipy import stats

import bayes_prior as bp

pytestmark = pytest.mark.usefixtures("_accept_short_chains")

CALIBRATED = bp.Reference.from_prevalence(0.5)
SPAM = bp.example("spam_population")
"""About 10% of these rows are positive."""
NEGATIVE_LABELS = SPAM["label"].where((SPAM.index < 30) & (SPAM["label"] == 0))


def check_prior_fit(scores, prior, **columns):
    posterior = bp.estimate(CALIBRATED, scores, prior=prior, method="quadrature", rng=0, **columns)
    return posterior.checks["prior_fit"]


def test_with_known_classes_the_check_is_the_test_of_two_proportions():
    check = check_prior_fit([1, 0], stats.beta(2000, 8000), counts=[2150, 7850])
    expected = stats.chi2_contingency([[2000, 8000], [2150, 7850]], correction=False).pvalue
    assert check.figures["p_value"] == pytest.approx(expected, rel=0.05)
    assert not check.passed


@pytest.mark.parametrize("centre", [0.207, 0.21, 0.2133, 0.22])
def test_with_a_nearly_exact_prior_the_check_is_the_binomial_test(centre):
    check = check_prior_fit([1, 0], (centre - 5e-5, centre + 5e-5), counts=[2150, 7850])
    expected = stats.binomtest(2150, 10_000, centre).pvalue
    assert check.figures["p_value"] == pytest.approx(expected, rel=0.1)


def test_the_check_rejects_a_true_prior_about_as_often_as_its_level():
    """The exact rate, from the prior predictive distribution of the positives among 500 rows."""

    def is_accepted(count):
        return check_prior_fit([1, 0], stats.beta(4, 36), counts=[count, 500 - count]).passed

    first_accepted = bisect_left(range(50), True, key=is_accepted)
    first_rejected = bisect_left(range(501), True, lo=50, key=lambda x: not is_accepted(x))
    predictive = stats.betabinom(500, 4, 36)
    rate = predictive.cdf(first_accepted - 1) + predictive.sf(first_rejected - 1)
    assert rate == pytest.approx(0.01, abs=0.004)


@pytest.mark.parametrize(
    ("scores", "counts", "prior", "expected"),
    [
        ([0.4, 0.6, 0.7], None, (1e-5, 5e-5), True),
        ([1, 0], [0, 100], (1e-5, 5e-5), True),
        ([1, 0], [100, 0], (1 - 5e-5, 1 - 1e-5), True),
        ([1, 0], [5, 95], (1e-5, 5e-5), False),
    ],
)
def test_a_prior_near_a_boundary_fails_only_if_the_data_exclude_it(scores, counts, prior, expected):
    assert check_prior_fit(scores, prior, counts=counts).passed == expected


@pytest.mark.parametrize(("prior", "expected"), [([20, 30, 50], True), ([50, 30, 20], False)])
def test_the_check_applies_to_several_classes(prior, expected):
    reference, scores = bp.Reference.from_prevalence([1 / 3] * 3), 0.7 * np.eye(3) + 0.1
    posterior = bp.estimate(reference, scores, counts=[240, 310, 450], prior=prior, rng=0)
    assert posterior.checks["prior_fit"].passed == expected


@pytest.mark.parametrize(("prior", "expected"), [((0.02, 0.04), False), ((0.05, 0.15), True)])
def test_the_check_applies_to_segments(spam_reference, prior, expected):
    posterior = bp.estimate(spam_reference, SPAM["score"], by=SPAM.index % 3, prior=prior, rng=0)
    assert posterior.checks["prior_fit"].passed == posterior.reliable == expected


@pytest.mark.parametrize("method", ["nuts", "quadrature"])
@pytest.mark.parametrize("prior", [(0.09, 0.11), (0.01, 0.05), (0.15, 0.3)])
def test_both_methods_converge_under_a_tight_prior(spam_reference, prior, method):
    posterior = bp.estimate(spam_reference, SPAM["score"], prior=prior, method=method, rng=0)
    assert_computation_passed(posterior)


@pytest.mark.parametrize(("power", "labels"), [(0.7, None), (1, NEGATIVE_LABELS)])
def test_jeffreys_prior_gives_nearly_the_posterior_of_a_flat_one(spam_reference, power, labels):
    """Its poles must leave the posterior proper under heavy-tailed drift."""

    def fit_prior(shape, **options):
        scores, prior = SPAM["score"] ** power, stats.beta(shape, shape)
        return bp.estimate(spam_reference, scores, labels=labels, prior=prior, **options)

    flat, sampled = fit_prior(1, rng=0), fit_prior(0.5, rng=0)
    integrated = fit_prior(0.5, method="quadrature", rng=1)
    assert sampled.median == pytest.approx(flat.median, abs=compute_width(flat.interval()) / 5)
    assert integrated.reliable, integrated.verdict
    assert_posteriors_agree(integrated, sampled)


def test_a_tight_prior_is_the_posterior_of_the_first_period(rng):
    """The error of a small reference must not widen it."""
    reference = bp.Reference.from_scores(*draw_binormal(rng, 200, 0.3))
    scores, _, periods = draw_groups(rng, [0.3] * 3, 2000)
    months, prior = pd.date_range("2025-01-01", periods=3, freq="MS"), stats.beta(3000, 7000)
    posterior = bp.estimate(reference, scores, periods=months[periods], prior=prior, rng=0)
    first_interval = np.array(posterior.interval())[:, 0]
    assert first_interval == pytest.approx(prior.interval(0.95), abs=0.5 * prior.std())
    assert posterior.change("2025-01-01", "2025-03-01").median == pytest.approx(0, abs=0.08)


def test_a_posterior_is_rejected_as_a_prior(spam_reference, spam_posterior):
    """Both fits would share the reference's error, and count it as independent."""
    with pytest.raises(bp.InputError, match="fit all rows together") as error:
        bp.estimate(spam_reference, SPAM["score"], prior=spam_posterior)
    assert "interval" not in str(error.value)
