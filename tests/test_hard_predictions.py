"""Hard predictions and published tests, against exact binomial and multinomial posteriors."""

import numpy as np
import pytest
from exact_classes import build_hard_reference, draw_exact_posterior
from posteriors import (
    assert_band_levels,
    assert_computation_passed,
    assert_covers,
    assert_matches_draws,
    get_effective_size,
    list_failure_kinds,
)
from samples import build_flag_reference
from scipy import special, stats

import bayes_prior as bp

FOUR_CLASSES = np.array([[90, 5, 3, 2], [4, 90, 4, 2], [3, 3, 90, 4], [2, 3, 5, 90]])
IDENTITY, SMALL_CONFUSION = np.eye(3, dtype=int), np.array([[8, 1, 1], [0, 9, 1], [0, 0, 10]])
RARE_PREVALENCES = [0.01, 0.01, 0.33, 0.65]


def fit_flags(true_positives, positives, false_positives, negatives, flags, rows, **options):
    reference = build_flag_reference(
        true_positives, positives - true_positives, false_positives, negatives - false_positives
    )
    counts = [flags, rows - flags]
    return bp.estimate(reference, [1, 0], counts=counts, odds="estimated", rng=0, **options)


def compute_exact_cdf(values, true_positives, positives, false_positives, negatives, flags, rows):
    """The exact distribution function at `values`, and its effective sample size.

    With flat priors the three rates are independent Betas, restricted to FPR < flag rate < TPR and
    weighted by 1 / (TPR - FPR). The outer two are drawn given the flag rate.
    """
    uniforms = stats.qmc.Sobol(3, seed=0).random(2**12).T
    flag_rate = special.betaincinv(flags + 1, rows - flags + 1, uniforms[0])
    fpr_shapes = false_positives + 1, negatives - false_positives + 1
    fnr_shapes = positives - true_positives + 1, true_positives + 1
    fpr_mass = special.betainc(*fpr_shapes, flag_rate)
    fnr_mass = special.betainc(*fnr_shapes, 1 - flag_rate)
    fpr = special.betaincinv(*fpr_shapes, fpr_mass * uniforms[1])
    tpr = 1 - special.betaincinv(*fnr_shapes, fnr_mass * uniforms[2])
    weights = fpr_mass * fnr_mass / (tpr - fpr)
    weights /= weights.sum()
    return ((flag_rate - fpr) / (tpr - fpr) <= values[:, None]) @ weights, 1 / (weights @ weights)


def assert_exact(posterior, counts):
    levels, size = compute_exact_cdf(posterior.prevalence.compute_band()[:, 0], *counts)
    assert_band_levels(levels, size, get_effective_size(posterior))
    assert_computation_passed(posterior)


@pytest.mark.parametrize("method", ["nuts", "quadrature"])
@pytest.mark.parametrize(
    "counts",
    [(90, 100, 0, 100, 50, 10_000), (90, 100, 0, 100, 1000, 10**6), (25, 37, 0, 30, 50, 3330)],
)
def test_a_rare_class_without_false_positives_has_the_exact_posterior(counts, method):
    posterior = fit_flags(*counts, method=method)
    assert_exact(posterior, counts)
    sensitivity, flag_rate = counts[0] / counts[1], counts[4] / counts[5]
    assert posterior.total_odds.prevalence == pytest.approx(flag_rate / sensitivity)


@pytest.mark.parametrize(("size", "rows"), [(30, 10**7), (30, 200), (3000, 10**7), (3000, 2000)])
@pytest.mark.parametrize("prevalence", [1e-4, 0.02, 0.4, 0.995])
@pytest.mark.parametrize(("tpr", "fpr"), [(0.9, 0.0), (0.8, 0.1)])
def test_two_classes_have_the_exact_posterior(size, rows, prevalence, tpr, fpr):
    flags = round(rows * (prevalence * tpr + (1 - prevalence) * fpr))
    counts = round(size * tpr), size, round(size * fpr), size, flags, rows
    assert_exact(fit_flags(*counts), counts)


@pytest.mark.parametrize(
    ("true_positives", "false_positives", "flags"), [(60, 0, 3), (25, 19, 480)]
)
def test_swapping_the_classes_mirrors_the_posterior(true_positives, false_positives, flags):
    original = fit_flags(true_positives, 60, false_positives, 80, flags, 500)
    swapped = fit_flags(80 - false_positives, 80, 60 - true_positives, 60, 500 - flags, 500)
    levels = (original.prevalence.compute_band() >= 1 - swapped.prevalence.draws.T).mean(axis=1)
    assert_band_levels(levels, get_effective_size(original), get_effective_size(swapped))


@pytest.mark.parametrize("method", ["nuts", "quadrature"])
def test_exact_published_rates_give_a_truncated_beta(method):
    reference = bp.Reference.from_test(sensitivity=0.96, specificity=0.89)
    posterior = bp.estimate(reference, [1, 0], counts=[23, 127], method=method, rng=0)
    cdf = stats.beta(24, 128).cdf
    levels = (cdf(0.11 + 0.85 * posterior.prevalence.compute_band()) - cdf(0.11)) / (
        cdf(0.96) - cdf(0.11)
    )
    assert_band_levels(levels, get_effective_size(posterior))
    assert posterior.odds == "estimated"
    assert posterior.total_odds.prevalence == pytest.approx((23 / 150 - 0.11) / 0.85)
    assert posterior.total_probability is None
    assert posterior.passed


@pytest.mark.parametrize(
    "sensitivity", ["103/122", stats.beta(104, 20), stats.beta(104, 20).interval(0.95)]
)
def test_published_counts_equal_those_of_a_reference(sensitivity):
    reference = bp.Reference.from_test(sensitivity=sensitivity, specificity="399/401")
    posterior = bp.estimate(reference, [True, False], counts=[50, 3280], rng=0)
    np.testing.assert_allclose(posterior.counts.reference.counts[0], [[399, 19], [2, 103]], 1e-4)
    assert_exact(posterior, (103, 122, 2, 401, 50, 3330))


@pytest.mark.parametrize(
    ("rates", "message"),
    [
        ((96, 0.9), "such as 0.96"),
        (("5/4", 0.9), "103/122"),
        ((0.9, 0.05), "false positive rate"),
        ((0.9, (0.9, 0.8)), "lower bound first"),
    ],
)
def test_impossible_published_rates_are_rejected(rates, message):
    with pytest.raises(bp.InputError, match=message):
        bp.Reference.from_test(sensitivity=rates[0], specificity=rates[1])


def test_a_published_test_rejects_continuous_scores():
    with pytest.raises(bp.InputError, match="1 if flagged"):
        bp.estimate(bp.Reference.from_test(sensitivity=0.9, specificity=0.9), [0.2, 0.7])


def compute_cell_counts(confusion, prevalences, row_count):
    rates = confusion / confusion.sum(axis=1, keepdims=True)
    return (row_count * np.asarray(prevalences) @ rates).round()


def fit_cells(confusion, cell_counts, **options):
    reference, scores = build_hard_reference(confusion), np.eye(len(confusion))
    return bp.estimate(reference, scores, counts=cell_counts, odds="estimated", rng=0, **options)


@pytest.mark.parametrize(
    ("confusion", "prevalences", "row_count"),
    [
        (FOUR_CLASSES, RARE_PREVALENCES, 1e5),
        (FOUR_CLASSES, RARE_PREVALENCES[::-1], 1e7),
        (100 * FOUR_CLASSES, [1e-4, 1e-4, 0.35, 0.6498], 1e7),
        (100 * FOUR_CLASSES, [0.1, 0.2, 0.3, 0.4], 40),
        (10 * IDENTITY, [1e-4, 1e-3, 0.9989], 1e7),
        (100 * IDENTITY, [1e-3, 1e-4, 0.9989], 1e6),
        (10_000 * IDENTITY, [1e-4, 1e-4, 0.9998], 1e7),
        (SMALL_CONFUSION, [1e-4, 0.01, 0.9899], 1e7),
        (SMALL_CONFUSION, [0.2, 0.3, 0.5], 1e7),
        (SMALL_CONFUSION, [0.2, 0.3, 0.5], 5),
        (10 * SMALL_CONFUSION, [0, 0, 1], 1e4),
        (60 * np.eye(7, dtype=int) + np.eye(7, k=1, dtype=int), np.arange(1, 8) / 28, 1e5),
    ],
)
def test_several_classes_have_the_exact_posterior(rng, confusion, prevalences, row_count):
    cell_counts = compute_cell_counts(confusion, prevalences, row_count)
    posterior = fit_cells(confusion, cell_counts)
    np.testing.assert_allclose(posterior.total_odds.roots, prevalences, atol=1.5 / row_count + 1e-7)
    assert set(list_failure_kinds(posterior)) <= {"information"}, posterior.verdict
    exact = draw_exact_posterior(rng, confusion, cell_counts, draw_count=40_000)
    assert_matches_draws(posterior, *exact)


def test_several_classes_have_the_exact_posterior_under_a_stated_prior(rng):
    cell_counts, alpha = compute_cell_counts(SMALL_CONFUSION, [0.2, 0.3, 0.5], 1000), [6, 2, 3]
    posterior = fit_cells(SMALL_CONFUSION, cell_counts, prior=stats.dirichlet(alpha))
    assert_matches_draws(posterior, *draw_exact_posterior(rng, SMALL_CONFUSION, cell_counts, alpha))


@pytest.mark.parametrize("noise", [1e-6, 0.1])
def test_nearly_hard_scores_recover_rare_classes(rng, noise):
    def add_noise(predicted):
        uniform = rng.dirichlet(np.ones(4), len(predicted))
        return (1 - noise) * np.eye(4)[predicted] + noise * uniform

    cell_counts = compute_cell_counts(FOUR_CLASSES, RARE_PREVALENCES, 2e4).astype(int)
    reference_scores = add_noise(np.tile(np.arange(4), 4).repeat(FOUR_CLASSES.ravel()))
    reference = bp.Reference.from_scores(reference_scores, np.arange(4).repeat(100))
    scores = add_noise(np.arange(4).repeat(cell_counts))
    posterior = bp.estimate(reference, scores, odds="estimated", rng=0)
    np.testing.assert_allclose(posterior.median, RARE_PREVALENCES, atol=0.012)
    assert_covers(posterior.interval(), RARE_PREVALENCES)
    assert_matches_draws(posterior, *draw_exact_posterior(rng, FOUR_CLASSES, cell_counts))


def test_rows_and_predictive_counts_follow_the_exact_posterior():
    cell_counts = compute_cell_counts(FOUR_CLASSES, RARE_PREVALENCES, 1e5)
    posterior = fit_cells(FOUR_CLASSES, cell_counts)
    tree = posterior.datatree
    np.testing.assert_array_equal(tree["observed_data"]["rows"], cell_counts)
    # The posterior of the cell probabilities and a new sample each add one multinomial variance.
    expected_sds = np.sqrt(2 * cell_counts * (1 - cell_counts / 1e5))
    actual_sds = tree["posterior_predictive"]["rows"].std(["chain", "draw"])
    np.testing.assert_allclose(actual_sds, expected_sds, rtol=0.08)
    rows, joint = posterior.recalibrate(np.eye(4)), FOUR_CLASSES.T * RARE_PREVALENCES
    assert_covers((rows["low"], rows["high"]), joint / joint.sum(axis=1, keepdims=True))
    # The rows come from 1,000 of the draws.
    errors = cell_counts @ rows["probability"].to_numpy() / 1e5 - posterior.mean.to_numpy()
    assert (np.abs(errors) < 4 * posterior.prevalence.draws.std(axis=0) / 1000**0.5).all()


def test_counts_that_no_mixture_can_give_fail_the_mixture_check():
    posterior = fit_cells(100 * FOUR_CLASSES, [0, 0, 5000, 5000])
    check = posterior.checks["mixture_fit"]
    assert (check.passed, check.kind, posterior.reliable) == (False, "assumption", False)


def test_a_class_that_is_never_predicted_has_a_wide_interval():
    posterior = fit_cells(np.array([[40, 10, 0], [5, 45, 0], [20, 30, 0]]), [300, 700, 0])
    low, high = posterior.interval()
    assert low[2] < 0.05 < 0.7 < high[2]
    assert posterior.checks["mode_matches_root"].passed
