"""The fixed-odds posterior, against conjugate cases and adaptive quadrature on every row."""

import arviz
import numpy as np
import pandas as pd
import pytest
from samples import (
    compute_probabilities,
    compute_relative_odds,
    compute_width,
    covers_truth,
    draw_binormal,
)
from scipy import integrate, stats

import bayes_prior as bp

GIVEN_ODDS = bp.Reference.from_relative_odds()
CALIBRATED = bp.Reference.from_prevalence(0.5)


def fit_by_quadrature(reference, scores, **options):
    return bp.estimate(reference, scores, method="quadrature", rng=0, **options)


@pytest.mark.parametrize(
    ("positive_count", "negative_count", "a", "b"),
    [(3, 17, 1, 1), (0, 50, 1, 1), (40, 0, 0.5, 0.5), (10**7, 10**9, 2, 50)],
)
def test_certain_rows_give_the_conjugate_beta(positive_count, negative_count, a, b):
    posterior = fit_by_quadrature(
        CALIBRATED, [1, 0], counts=[positive_count, negative_count], prior=stats.beta(a, b)
    )
    exact = stats.beta(a + positive_count, b + negative_count)
    np.testing.assert_allclose(
        exact.cdf([posterior.median, *posterior.interval()]), [0.5, 0.025, 0.975], atol=3e-5
    )
    assert posterior.mean == pytest.approx(exact.mean(), rel=1e-7)
    assert posterior.share_interval() == pytest.approx(
        [positive_count / (positive_count + negative_count)] * 2
    )
    assert posterior.recalibrate([0, 1]).to_numpy().tolist() == [[0] * 3, [1] * 3]


def test_both_methods_match_adaptive_quadrature_on_every_row(rng):
    odds, prior = compute_relative_odds(draw_binormal(rng, 300, 0.1)[0]), stats.beta(2, 10)

    def integrate_posterior(upper):
        return integrate.quad(
            lambda p: np.prod((p + (1 - p) * odds) / (0.1 + 0.9 * odds)) * prior.pdf(p),
            0,
            upper,
            points=[upper / 2],
        )[0]

    levels = np.array([0.025, 0.975])
    exact, sampled = (
        fit_by_quadrature(GIVEN_ODDS, odds, prior=prior),
        bp.estimate(GIVEN_ODDS, odds, prior=prior, rng=0),
    )
    np.testing.assert_allclose(
        [integrate_posterior(end) / integrate_posterior(1) for end in exact.interval()],
        levels,
        atol=1e-5,
    )
    error = np.sqrt(0.025 * 0.975 / sampled.checks["sampler"].figures["ess_tail"])
    np.testing.assert_allclose(
        [integrate_posterior(end) / integrate_posterior(1) for end in sampled.interval()],
        levels,
        atol=4 * error,
    )
    assert sampled.passed
    prior_shift = sampled.checks["mode_matches_root"].figures["prior_shift"]
    assert prior_shift == pytest.approx(sampled.mode - sampled.total_odds.prevalence, abs=1e-7)


@pytest.mark.parametrize("method", ["nuts", "quadrature"])
@pytest.mark.parametrize(("share", "shift", "root"), [(0.3, 0, None), (0, -1, 0), (1, 1, 1)])
def test_the_mode_is_the_root_also_at_a_boundary(rng, method, share, shift, root):
    odds = compute_relative_odds(draw_binormal(rng, 5000, share)[0] + shift)
    posterior = bp.estimate(GIVEN_ODDS, odds, method=method, rng=0)
    assert posterior.mode == pytest.approx(bp.total_odds(GIVEN_ODDS, odds).prevalence, abs=1e-7)
    assert posterior.checks["mode_matches_root"].passed
    assert posterior.checks["sampler"].passed
    assert posterior.checks["root_exists"].passed == (root is None)
    if root is not None:
        assert posterior.mode == root
        assert 0 < compute_width(posterior.interval()) < 0.01
        assert not posterior.reliable


def test_uninformative_scores_return_the_prior():
    posterior = fit_by_quadrature(CALIBRATED, [0.5] * 100, prior=(0.01, 0.05))
    assert posterior.interval() == pytest.approx((0.01, 0.05), rel=1e-4)
    assert np.isnan(posterior.total_odds.roots).all()
    assert not posterior.reliable
    sampled = bp.estimate(bp.Reference.from_prevalence(0.1), np.full(100, 0.1, np.float32), rng=0)
    assert sampled.interval() == pytest.approx((0.025, 0.975), abs=0.015)


def test_one_row_gives_a_wide_interval():
    low, high = fit_by_quadrature(CALIBRATED, [1.0]).interval()
    assert (low, high) == pytest.approx(np.sqrt([0.025, 0.975]), abs=1e-4)


def test_the_seed_fixes_every_number(rng):
    odds = compute_relative_odds(draw_binormal(rng, 500, 0.2)[0])
    first = bp.estimate(GIVEN_ODDS, odds)
    assert bp.estimate(GIVEN_ODDS, odds, rng=first.audit.seed).to_dict() == first.to_dict()
    assert bp.estimate(GIVEN_ODDS, odds, rng=first.audit.seed + 1).median != first.median


def test_counts_repeat_rows_and_weights_are_scale_invariant(rng):
    scores, counts, weights = rng.random(50), rng.integers(1, 9, 50), rng.random(50)
    repeated = fit_by_quadrature(CALIBRATED, np.repeat(scores, counts))
    assert fit_by_quadrature(CALIBRATED, scores, counts=counts).interval() == pytest.approx(
        repeated.interval()
    )
    weighted = fit_by_quadrature(CALIBRATED, scores, weights=weights).interval()
    assert fit_by_quadrature(
        CALIBRATED, scores, weights=1000 * weights
    ).interval() == pytest.approx(weighted)
    assert fit_by_quadrature(
        CALIBRATED, scores, weights=np.full(50, 7)
    ).interval() == pytest.approx(fit_by_quadrature(CALIBRATED, scores).interval())


def test_weighted_rows_have_the_design_based_width(rng):
    scores = draw_binormal(rng, 40_000, 0.2)[0]
    inclusion = np.where(scores > 1, 1, 0.1)
    is_sampled = rng.random(40_000) < inclusion
    odds, weights = compute_relative_odds(scores[is_sampled]), 1 / inclusion[is_sampled]
    posterior = fit_by_quadrature(GIVEN_ODDS, odds, weights=weights)
    # The sandwich variance of the root of the weighted score equation.
    gradients = (1 - odds) / (0.2 + 0.8 * odds)
    standard_error = np.sqrt(weights**2 @ gradients**2) / (weights @ gradients**2)
    assert compute_width(posterior.interval()) == pytest.approx(3.92 * standard_error, rel=0.03)
    assert covers_truth(posterior.interval(0.999), 0.2)


def test_sensitivity_equals_refitting(rng):
    odds, prior = compute_relative_odds(draw_binormal(rng, 400, 0.2)[0]), stats.beta(2, 50)
    table = fit_by_quadrature(GIVEN_ODDS, odds).sensitivity([prior], drift=0.2)
    scenarios = [(odds, None), (odds, prior), (odds * 1.2, None), (odds / 1.2, None)]
    for row, (scores, scenario_prior) in zip(table.to_numpy(), scenarios, strict=True):
        refit = fit_by_quadrature(GIVEN_ODDS, scores, prior=scenario_prior)
        assert row == pytest.approx([refit.median, *refit.interval()], abs=1e-5)


def test_the_realised_share_matches_its_exact_distribution(rng):
    odds = compute_relative_odds(draw_binormal(rng, 40, 0.3)[0])
    # With a flat prior, P(k positives) is the k-th symmetric polynomial of 1/λ over C(n, k).
    exact = np.poly(-1 / odds) / stats.binom.pmf(np.arange(41), 40, 0.5)
    draws = np.round(40 * fit_by_quadrature(GIVEN_ODDS, odds).share.draws)
    actual = (draws <= np.arange(41)).mean(axis=0)
    assert np.abs(actual - np.cumsum(exact) / exact.sum()).max() < 1.95 / np.sqrt(len(draws))


def test_rows_get_theorem_2_5_at_the_posterior_quantiles_and_keep_their_index(rng):
    scores = pd.Series(
        compute_probabilities(draw_binormal(rng, 200, 0.3)[0], 0.5), rng.permutation(200) + 7
    )
    posterior = fit_by_quadrature(CALIBRATED, scores)
    table = posterior.recalibrate(scores, level=0.8)
    for name, share in zip(
        ["probability", "low", "high"], [posterior.median, *posterior.interval(0.8)], strict=True
    ):
        expected = share * scores / (share * scores + (1 - share) * (1 - scores))
        pd.testing.assert_series_equal(table[name], expected, check_names=False)


def test_labelled_rows_equal_scores_of_0_or_1(rng):
    scores, labels = draw_binormal(rng, 400, 0.3)
    scores = compute_probabilities(scores, 0.5)
    labelled = fit_by_quadrature(
        CALIBRATED, scores, labels=[*labels[:100], *[None] * 300], odds="fixed"
    )
    assert labelled.interval() == pytest.approx(
        fit_by_quadrature(CALIBRATED, [*labels[:100], *scores[100:]]).interval()
    )
    assert labelled.checks["audit"].passed


def test_arviz_reads_the_draws_and_agrees_on_the_diagnostics(rng):
    posterior = bp.estimate(
        CALIBRATED, compute_probabilities(draw_binormal(rng, 400, 0.3)[0], 0.5), rng=0
    )
    tree, figures = posterior.datatree, posterior.checks["sampler"].figures
    draws = tree["posterior"].to_dataset()
    assert draws["prevalence"].shape == tree["sample_stats"]["diverging"].shape == (4, 1000)
    assert figures["r_hat"] == pytest.approx(float(arviz.rhat(draws)["prevalence"]), abs=1e-9)
    assert figures["ess_bulk"] == pytest.approx(float(arviz.ess(draws)["prevalence"]), rel=0.03)
    tail = arviz.ess(draws, method="tail", prob=(0.05, 0.95))["prevalence"]
    assert figures["ess_tail"] == pytest.approx(float(tail), rel=0.03)


def test_a_result_is_immutable(spam_posterior):
    with pytest.raises(AttributeError):
        spam_posterior.odds = "fixed"
    with pytest.raises(ValueError, match="read-only"):
        spam_posterior.prevalence.draws[0] = 0
    with pytest.raises(TypeError):
        spam_posterior.checks["sampler"] = None
