"""A tied score value that contradicts the curve, against the rates that generated the data."""

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest

import bayes_prior as bp
from bayes_prior.reference.isolated_values import SIGNIFICANCE_LEVEL, find_isolated_values

PROBE_SCORES = [550, 600, 700, 750, 800]


def compute_pd(scores):
    return expit(-5.35 - 0.024 * (np.asarray(scores) - 750))


def simulate_loans(rng, codes, row_count=30_000, code_share=0.08, decimals=0):
    """Scores of 300 to 850. `codes` maps each special value to its default rate."""
    scores = rng.normal(710, 55, row_count).clip(300, 850).round(decimals)
    pds, draws = compute_pd(scores), rng.random(row_count) // code_share
    for index, (code, rate) in enumerate(codes.items()):
        scores[draws == index], pds[draws == index] = code, rate
    return scores, rng.random(row_count) < pds


def get_isolated_values(reference):
    curve = reference.odds[0]
    return sorted(curve.cells.sign * curve.cells.knots[curve.isolated_cells // 2])


@pytest.mark.parametrize("decimals", [0, 6])
@pytest.mark.parametrize(
    ("codes", "code_share"),
    [
        ({9999: 0.12}, 0.08),
        ({0: 0.12}, 0.08),
        ({0: 0.25}, 0.08),
        ({-1: 0.25, 0: 0.25}, 0.08),
        ({720.5: 0.12}, 0.08),
        ({620.5: 0.01}, 0.08),
        ({720.5: 0.5}, 0.003),
        ({9999: 0.3}, 0.6),
        ({-1: 0.02, 9998: 0.2, 9999: 0.12}, 0.1),
    ],
)
def test_code_gets_its_observed_rate_and_leaves_the_curve(rng, codes, code_share, decimals):
    scores, labels = simulate_loans(rng, codes, code_share=code_share, decimals=decimals)
    reference = bp.Reference.from_scores(scores, labels)
    assert get_isolated_values(reference) == sorted(codes)
    observed = [labels[scores == code].mean() for code in codes]
    np.testing.assert_allclose(reference.recalibrate(list(codes))["probability"], observed, 0.03)
    is_scored = ~np.isin(scores, list(codes))
    expected = bp.Reference.from_scores(scores[is_scored], labels[is_scored])
    probes = [*PROBE_SCORES, 200, 720.4, 720.6, 900, 20_000]
    np.testing.assert_allclose(reference.recalibrate(probes), expected.recalibrate(probes), 0.03)


def test_roc_slope_and_total_odds_use_the_code(rng):
    scores, labels = simulate_loans(rng, {9999: 0.12})
    reference = bp.Reference.from_scores(scores, labels)
    ratio = (scores[labels] == 9999).mean() / (scores[~labels] == 9999).mean()
    assert reference.roc_slope([9999])[0] == pytest.approx(ratio, rel=0.01)
    counts = np.where(labels, 5, 1)
    root = bp.total_odds(reference, scores, counts=counts).prevalence
    assert root == pytest.approx(np.average(labels, weights=counts), rel=0.02)


@pytest.mark.parametrize("code", [9999, 0, 720.5])
def test_calibration_interval_matches_wilson_interval(rng, code, tmp_path):
    scores, labels = simulate_loans(rng, {code: 0.12})
    calibration = bp.calibrate(bp.Reference.from_scores(scores, labels), scores, rng=0)
    table = calibration.recalibrate([code, *PROBE_SCORES])
    is_code = scores == code
    wilson = binomtest(labels[is_code].sum(), is_code.sum()).proportion_ci(method="wilson")
    np.testing.assert_allclose(table.loc[0, ["low", "high"]], wilson, atol=0.002)
    errors = logit(table[1:]).sub(logit(compute_pd(PROBE_SCORES)), axis=0)
    assert (errors["probability"].abs() < errors["high"] - errors["low"]).all()
    assert (errors["high"] - errors["low"] < 1.6).all()
    assert calibration.table()["probability"].is_monotonic_increasing
    assert calibration.checks["ranking"].passed
    calibration.save(tmp_path / "curve.nc")
    assert bp.load(tmp_path / "curve.nc").recalibrate([code, *PROBE_SCORES]).equals(table)


def test_counts_weights_and_ids_keep_the_code(rng):
    scores, labels = simulate_loans(rng, {9999: 0.12})
    pairs, counts = np.unique([scores, labels], axis=1, return_counts=True)
    for reference in (
        bp.Reference.from_scores(*pairs, counts=counts),
        bp.Reference.from_scores(scores, labels, weights=rng.exponential(size=len(scores))),
        bp.Reference.from_scores(scores, labels, ids=np.arange(len(scores)) // 3),
    ):
        assert get_isolated_values(reference) == [9999]
        assert reference.recalibrate([9999])["probability"][0] == pytest.approx(0.12, abs=0.025)


def test_missing_verdict_beside_hard_predictions():
    scores, labels = [-1, -1, 0, 0, 1, 1], [1, 0] * 3
    reference = bp.Reference.from_scores(scores, labels, counts=[250, 250, 50, 950, 900, 100])
    probabilities = reference.recalibrate([-1, 0, 1])["probability"]
    np.testing.assert_allclose(probabilities, [0.5, 0.05, 0.9], atol=0.005)


@pytest.mark.parametrize("design", ["simple", "weights", "ids"])
def test_false_alarm_rate_under_a_flat_curve(rng, design):
    """A flat curve is the least favourable null hypothesis."""
    alarm_count, trial_count = 0, 200
    for _ in range(trial_count):
        scores, labels = rng.integers(12, size=1000) * 1.0, rng.random(1000) < 0.1
        counts = mass = ids = None
        if design == "weights":
            counts, mass = np.ones(1000), rng.lognormal(0, 1.5, 1000)
        elif design == "ids":
            scores, labels, ids = (part.repeat(10) for part in (scores, labels, np.arange(1000)))
        alarm_count += find_isolated_values(scores, labels, counts, mass, ids).size > 0
    assert binomtest(alarm_count, trial_count, 2 * SIGNIFICANCE_LEVEL, "greater").pvalue > 0.01


def test_step_function_with_large_counts_has_no_isolated_value():
    rates = np.repeat([0.001, 0.2, 0.9], 20)
    counts = (1e8 * np.append(rates, 1 - rates)).round()
    reference = bp.Reference.from_scores([*range(60)] * 2, np.repeat([1, 0], 60), counts=counts)
    assert get_isolated_values(reference) == []
