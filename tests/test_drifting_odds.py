"""Drifting odds, on simulated and on naturally shifted populations."""

import numpy as np
import pandas as pd
import pytest
from posteriors import (
    assert_computation_passed,
    assert_covers,
    assert_posteriors_agree,
    list_failure_kinds,
)
from samples import compute_width, covers_truth, draw_binormal
from scipy import stats

import bayes_prior as bp

pytestmark = pytest.mark.usefixtures("_accept_short_chains")


@pytest.fixture(scope="module")
def reference():
    return bp.Reference.from_scores(*draw_binormal(np.random.default_rng(0), 5000, 0.3))


@pytest.fixture(scope="module")
def drifted(reference):
    """Scores that have all increased by 0.5, and their posterior."""
    scores = draw_binormal(np.random.default_rng(1), 20_000, 0.2)[0] + 0.5
    return scores, bp.estimate(reference, scores, rng=0)


@pytest.mark.parametrize(("drift", "prior"), [(0, None), (0.15, stats.beta(3, 12)), (1, None)])
def test_nuts_and_quadrature_agree(rng, reference, drift, prior):
    scores = draw_binormal(rng, 20_000, 0.2)[0] + drift
    sampled, integrated = (
        bp.estimate(reference, scores, prior=prior, method=method, rng=seed)
        for seed, method in enumerate(["nuts", "quadrature"])
    )
    assert_computation_passed(sampled)
    assert_computation_passed(integrated)
    assert_posteriors_agree(integrated, sampled)


def test_it_covers_under_prior_shift_and_is_wider_than_estimated_odds(rng):
    scores, labels = draw_binormal(rng, 2000, 0.1)
    posterior = bp.estimate(bp.Reference.from_scores(*draw_binormal(rng, 2000, 0.4)), scores, rng=0)
    assert_covers(posterior.interval(0.999), 0.1)
    assert_covers(posterior.share_interval(0.999), labels.mean())
    assert compute_width(posterior.interval()) > 1.2 * compute_width(posterior.estimated.interval())


def test_zero_drift_scales_give_estimated_odds(rng, reference):
    scores, prior = draw_binormal(rng, 2000, 0.1)[0], stats.beta(1, 1)
    no_drift = bp.DriftPrior(covariate_shift_scale=0, concept_drift_scale=0)
    assert_posteriors_agree(
        bp.estimate(reference, scores, prior=prior, drift_prior=no_drift, rng=0),
        bp.estimate(reference, scores, odds="estimated", rng=1),
    )


def test_it_covers_a_covariate_shift_that_estimated_odds_miss(shared_data, rng):
    table = pd.read_csv(shared_data / "scores" / "taiwan_boosted.csv")
    default_rate = table["label"].mean()
    weights = np.where(table["label"], 0.04 / default_rate, 0.96 / (1 - default_rate))
    tilt = np.exp(-0.05 * stats.norm.ppf((table["score"].rank() - 0.5) / len(table)))
    # Expected counts leave no sampling error, so the result does not depend on a seed.
    reference_counts, counts = (
        np.round(10**6 * values / values.sum()) for values in (weights, weights * tilt)
    )
    reference = bp.Reference.from_scores(table["score"], table["label"], counts=reference_counts)
    posterior = bp.estimate(reference, table["score"], counts=counts, rng=0)
    truth = np.average(table["label"], weights=counts)
    assert_covers(posterior.interval(), truth)
    assert not covers_truth(posterior.estimated.interval(), truth)


def test_it_covers_a_naturally_shifted_population(shared_data):
    """The population is the one with the median error of total odds."""
    table = pd.read_csv(shared_data / "natural" / "rain_stations.csv.gz")
    samples = dict(list(table.groupby("sample")))
    reference_rows = samples.pop("reference")
    reference = bp.Reference.from_scores(reference_rows["score"], reference_rows["label"])

    def compute_error(rows):
        return abs(bp.total_odds(reference, rows["score"]).prevalence - rows["label"].mean())

    rows = sorted(samples.values(), key=compute_error)[len(samples) // 2]
    posterior = bp.estimate(reference, rows["score"], rng=0)
    assert posterior.reliable
    assert_covers(posterior.interval(), rows["label"].mean())
    assert not covers_truth(posterior.estimated.interval(), rows["label"].mean())


def test_it_covers_the_last_years_default_rate():
    *_, before, after = (rows for _, rows in bp.example("ratings").groupby("year"))
    reference = bp.Reference.from_grades(before["grade"], before["obligors"], before["defaults"])
    posterior = bp.estimate(reference, after["grade"], counts=after["obligors"], rng=0)
    assert_covers(
        posterior.share_interval(0.999), after["defaults"].sum() / after["obligors"].sum()
    )


def test_detected_drift_is_information_and_leaves_the_result_reliable(drifted):
    _, posterior = drifted
    check = posterior.checks["mixture_fit"]
    assert (posterior.odds, check.passed, check.kind) == ("drifting", False, "information")
    assert (posterior.passed, posterior.reliable) == (False, True)
    assert str(posterior).startswith(posterior.answer()[:20])
    assert posterior.drift_share > 0.9
    assert posterior.width_parts().argmax() == 2
    assert posterior.checks["mode_matches_root"].passed
    assert posterior.fixed.median == pytest.approx(posterior.total_odds.prevalence, abs=1e-3)


def test_rows_average_to_the_estimate_and_their_intervals_include_the_drift(reference, drifted):
    scores, posterior = drifted
    estimated = bp.estimate(reference, scores, odds="estimated", rng=0)
    rows, estimated_rows = posterior.recalibrate(scores), estimated.recalibrate(scores)
    widths = [(table["high"] - table["low"]).mean() for table in (rows, estimated_rows)]
    assert widths[0] > 3 * widths[1]
    assert rows["probability"].mean() == pytest.approx(posterior.median, abs=0.003)


def test_scores_on_another_scale_fail_an_assumption_check(rng, reference):
    posterior = bp.estimate(reference, 100 * draw_binormal(rng, 2000, 0.2)[0], rng=0)
    assert "assumption" in list_failure_kinds(posterior)
    assert not posterior.reliable


def test_the_parts_of_the_width_add_up(spam_posterior):
    parts = spam_posterior.width_parts()
    assert (parts > 0).all()
    assert parts.sum() == pytest.approx(compute_width(spam_posterior.interval()))


def test_a_stated_prevalence_narrows_the_interval_of_a_reference_drawn_by_class(rng):
    labels = np.arange(2000) < 1000
    reference_scores = rng.normal(size=2000) + 1.5 * labels
    scores = 1.15 * draw_binormal(rng, 20_000, 0.05)[0]
    unstated, stated = (
        bp.estimate(
            bp.Reference.from_scores(reference_scores, labels, prevalence=p0), scores, rng=0
        )
        for p0 in (None, 0.05)
    )
    assert (len(unstated.hints), len(stated.hints)) == (1, 0)
    assert "prevalence=" in unstated.hints[0]
    assert_covers(stated.interval(), 0.05)
    assert compute_width(stated.interval()) < compute_width(unstated.interval())


def test_the_first_sensitivity_scenario_is_the_fit(spam_posterior):
    fitted = spam_posterior.sensitivity(priors=[]).iloc[0]
    assert list(fitted) == [spam_posterior.median, *spam_posterior.interval()]


@pytest.mark.parametrize("row_count", [1, 40, 10**9])
def test_nuts_converges_at_any_size(rng, reference, row_count):
    scores = draw_binormal(rng, min(row_count, 5000), 0.3)[0]
    counts = np.full(len(scores), row_count // len(scores))
    assert_computation_passed(bp.estimate(reference, scores, counts=counts, rng=0))


def test_the_number_of_leapfrog_steps_does_not_grow_with_the_population(rng, reference):
    scores = draw_binormal(rng, 10**6, 0.1)[0] + 0.05
    small, large = (
        bp.estimate(reference, rows, rng=0).statistics["n_steps"].mean()
        for rows in (scores[:1000], scores)
    )
    assert large < 1.5 * small
