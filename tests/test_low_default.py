"""Portfolios with few defaults or none, against Pluto and Tasche's tables and exact posteriors."""

import numpy as np
import pandas as pd
import pytest
from samples import compute_min_coverage, covers_truth
from scipy import stats
from scipy.special import expit, ndtr, ndtri

import bayes_prior as bp
from bayes_prior.ratings.vasicek import (
    VasicekCorrelations,
    compute_long_run_posterior,
    compute_pluto_tasche_bounds,
)

GRADES, OBLIGORS = ["A", "B", "C"], np.array([100, 400, 300])
NO_DEFAULTS = bp.Reference.from_grades(GRADES, OBLIGORS, [0, 0, 0])
CONFIDENCES = (0.5, 0.75, 0.9, 0.95, 0.99, 0.999)

# Pluto and Tasche (2005), arXiv cond-mat/0411699, in percent: tables 1 to 3, 7 and 8,
# from a public transcription.
PUBLISHED_BOUNDS = {
    ((0, 0, 0), None): [
        (0.09, 0.17, 0.29, 0.37, 0.57, 0.86),
        (0.10, 0.20, 0.33, 0.43, 0.66, 0.98),
        (0.23, 0.46, 0.76, 0.99, 1.52, 2.28),
    ],
    ((0, 0, 0), 0.12): [
        (0.15, 0.40, 0.86, 1.31, 2.65, 5.29),
        (0.17, 0.45, 0.96, 1.45, 2.92, 5.77),
        (0.37, 0.92, 1.89, 2.78, 5.30, 9.84),
    ],
    ((0, 2, 1), 0.12): [
        (0.72, 1.42, 2.50, 3.42, 5.88, 10.08),
        (0.81, 1.59, 2.77, 3.77, 6.43, 10.92),
        (0.84, 1.76, 3.19, 4.41, 7.68, 13.14),
    ],
}
# Tables 13 and 14, for five years.
PUBLISHED_FIVE_YEAR_BOUNDS = {
    (0, 0, 0): [
        (0.03, 0.06, 0.11, 0.16, 0.30, 0.55),
        (0.03, 0.07, 0.13, 0.18, 0.33, 0.62),
        (0.07, 0.14, 0.26, 0.37, 0.67, 1.23),
    ],
    (0, 2, 1): [
        (0.12, 0.21, 0.33, 0.43, 0.70, 1.17),
        (0.14, 0.24, 0.38, 0.49, 0.77, 1.29),
        (0.15, 0.27, 0.46, 0.61, 1.01, 1.70),
    ],
}


def calibrate_grades(reference, counts=OBLIGORS, **options):
    return bp.calibrate(reference, GRADES, counts=counts, rng=0, **options)


def build_history_table(defaults, obligors=OBLIGORS):
    defaults = np.array(defaults)
    year, grade = np.indices(defaults.shape).reshape(2, -1)
    table = {"year": 2000 + year, "grade": np.array(GRADES)[grade], "obligors": obligors[grade]}
    return pd.DataFrame({**table, "defaults": defaults.ravel()})


def draw_factors(rng, paths, count, correlation=0.3):
    lags = np.abs(np.subtract.outer(*[np.arange(count)] * 2))
    return rng.multivariate_normal(np.zeros(count), correlation**lags, paths)


def compute_conditional_pd(pd_, factor, correlation=0.12):
    return ndtr((ndtri(pd_) + np.sqrt(correlation) * factor) / np.sqrt(1 - correlation))


@pytest.mark.parametrize(("defaults", "correlation"), PUBLISHED_BOUNDS)
def test_pluto_and_tasches_tables(defaults, correlation):
    cycle = correlation and VasicekCorrelations(correlation)
    result = [
        compute_pluto_tasche_bounds(OBLIGORS, np.array(defaults), level, cycle)
        for level in CONFIDENCES
    ]
    np.testing.assert_allclose(
        100 * np.transpose(result), PUBLISHED_BOUNDS[defaults, correlation], atol=0.0105, rtol=0.002
    )
    reference = bp.Reference.from_grades(GRADES, OBLIGORS, defaults)
    table = calibrate_grades(reference, level=0.9, asset_correlation=correlation).table()
    np.testing.assert_array_equal(table["pluto_tasche"], result[2])


@pytest.mark.parametrize("defaults", PUBLISHED_FIVE_YEAR_BOUNDS)
def test_published_five_year_bounds_are_slightly_higher(defaults):
    """The card states this gap. The next test shows which side has the stated confidence."""
    counts, published = (
        (np.tile(OBLIGORS, (5, 1)), np.array(defaults)),
        PUBLISHED_FIVE_YEAR_BOUNDS[defaults],
    )
    result = [
        compute_pluto_tasche_bounds(*counts, level, VasicekCorrelations(0.12), np.ones(4))
        for level in CONFIDENCES
    ]
    differences = published - 100 * np.transpose(result)
    assert ((differences > 0) & (differences < 0.01 + 0.05 * np.array(published))).all()


def test_multi_year_bounds_have_nominal_confidence(rng):
    table = build_history_table([[0, 1, 0], [0, 0, 0], [0, 1, 1], [0, 0, 0], [0, 0, 0]]).query(
        "year != 2003"
    )
    result = calibrate_grades(
        bp.Reference.from_table(table), level=0.9, asset_correlation=0.12
    ).table()
    paths = draw_factors(rng, 200_000, 5)[:, [0, 1, 2, 4]]
    for bound, size, default_count in zip(
        result["pluto_tasche"], [800, 700, 300], [3, 3, 1], strict=True
    ):
        simulated = rng.binomial(size, compute_conditional_pd(bound, paths)).sum(axis=1)
        assert (simulated <= default_count).mean() == pytest.approx(0.1, abs=4 * 0.3 / 200_000**0.5)


@pytest.mark.parametrize("scale", [0.05, 1, 100])
def test_posterior_without_defaults_matches_importance_sampling(rng, scale):
    """By importance sampling with the exact likelihood of every grade."""
    obligors, count = (OBLIGORS * scale).round(), 200_000
    total = obligors.sum()
    log_odds = np.abs(rng.normal(0, 2**0.5, (count, 1))) * ndtri(
        (obligors.cumsum() - obligors / 2 + 0.5) / (total + 1)
    )
    levels, shift = rng.beta(0.5, total / 2, count), np.zeros(count)
    for _ in range(12):
        shift += stats.logistic.ppf(levels) - stats.logistic.ppf(
            expit(log_odds + shift[:, None]) @ obligors / total
        )
    pds = expit(log_odds + shift[:, None])
    weights = np.exp(np.log1p(-pds) @ obligors - (total / 2 - 0.5) * np.log1p(-levels))
    exact = np.quantile(pds, [0.05, 0.95], axis=0, weights=weights, method="inverted_cdf")
    reference = bp.Reference.from_grades(GRADES, obligors, [0, 0, 0])
    for table in reference.curve(0.9), calibrate_grades(reference, obligors, level=0.9).table():
        np.testing.assert_allclose(table["probability"], np.average(pds, 0, weights), rtol=0.04)
        np.testing.assert_allclose(table["high"], exact[1], rtol=0.05)
        np.testing.assert_allclose(table["low"], exact[0], rtol=0.15)
    interval = calibrate_grades(reference, obligors).interval()
    assert interval == pytest.approx(stats.beta.interval(0.95, 0.5, total + 0.5), rel=0.02)


def test_reference_without_defaults_is_valid_only_for_calibrate_and_validate(tmp_path):
    result = calibrate_grades(NO_DEFAULTS, margin=0.9, floor=0.0003)
    assert (result.source, result.target) == ("reference", pytest.approx(0.5 / 801))
    result.save(tmp_path / "saved.nc")
    assert bp.load(tmp_path / "saved.nc").to_dict() == result.to_dict()
    assert calibrate_grades(NO_DEFAULTS, target=0.002).table()[
        "probability"
    ] @ OBLIGORS == pytest.approx(1.6)
    # Under Beta(½, 800.5), 800 more obligors all survive with a probability of about 1 / √2.
    validation = bp.validate(NO_DEFAULTS, build_history_table([[0, 0, 1]]))
    assert validation.portfolio["predictive_p_value"] == pytest.approx(1 - 0.5**0.5, abs=0.005)
    for function in bp.estimate, bp.total_odds, bp.total_probability:
        with pytest.raises(bp.InputError, match=r"no defaults.*use calibrate"):
            function(NO_DEFAULTS, GRADES, counts=OBLIGORS)


def test_curve_is_unchanged_without_target():
    reference = bp.Reference.from_grades(GRADES, 50 * OBLIGORS, [20, 300, 900])
    result, curve = calibrate_grades(reference, [10, 10, 80]), reference.curve()
    np.testing.assert_allclose(result.table()["probability"], curve["probability"], rtol=1e-9)
    np.testing.assert_allclose(result.table()[["low", "high"]], curve[["low", "high"]], rtol=0.03)
    assert result.target == pytest.approx(curve["probability"] @ np.array([0.1, 0.1, 0.8]))
    assert result.intercepts[0] == pytest.approx(stats.logistic.ppf(reference.prevalence))


def test_mean_pd_increases_with_default_count():
    for correlation in None, 0.12:
        references = [bp.Reference.from_grades(GRADES, OBLIGORS, [0, 0, d]) for d in range(4)]
        levels = [
            calibrate_grades(reference, asset_correlation=correlation).target
            for reference in references
        ]
        assert (np.diff(levels) > 0).all()


@pytest.mark.parametrize(
    ("size", "defaults", "correlation"),
    [(800, [0], 0.12), (800, [0, 3, 1], 0.24), (5000, [90, 60], 0.03), (300, [0, 0, 0, 0], 0.5)],
)
def test_the_long_run_posterior_matches_importance_sampling(rng, size, defaults, correlation):
    count, levels = 400_000, np.array([0.05, 0.5, 0.95])
    thresholds = rng.uniform(-7, 1.5, count)
    pds = ndtr(thresholds)
    yearly = compute_conditional_pd(
        pds[:, None], draw_factors(rng, count, len(defaults)), correlation
    )
    weights = stats.binom.pmf(defaults, size, yearly.clip(1e-200)).prod(axis=1)
    weights *= stats.beta.pdf(pds, 0.5, 0.5) * stats.norm.pdf(thresholds)
    weights /= weights.sum()
    counts = np.full(len(defaults), size), np.array(defaults), np.ones(len(defaults) - 1)
    mean, quantiles = compute_long_run_posterior(*counts, VasicekCorrelations(correlation), levels)
    errors = np.sqrt(weights**2 @ ((pds[:, None] <= quantiles) - levels) ** 2)
    assert (np.abs(weights @ (pds[:, None] <= quantiles) - levels) < 4 * errors + 0.002).all()
    assert mean == pytest.approx(weights @ pds, abs=4 * np.sqrt(weights**2 @ (pds - mean) ** 2))


def test_long_run_posterior_matches_infinite_portfolio_limit():
    """With infinitely many obligors, the likelihood of Φ⁻¹ of the long-run PD is normal."""
    result = compute_long_run_posterior(
        [1e9], [2e7], [], VasicekCorrelations(0.12), np.array([0.05, 0.95])
    )[1]
    grid = np.linspace(-6, 2, 8001)
    density = stats.norm.pdf(grid, ndtri(0.02) * 0.88**0.5, 0.12**0.5)
    density *= stats.beta.pdf(ndtr(grid), 0.5, 0.5) * stats.norm.pdf(grid)
    exact = np.interp([0.05, 0.95], density.cumsum() / density.sum(), ndtr(grid))
    np.testing.assert_allclose(result, exact, rtol=0.005)


def test_interval_covers_long_run_pd_only_with_annual_counts(rng):
    obligors, truth, covered = 10 * OBLIGORS, np.array([0.004, 0.01, 0.03]), []
    for factor in draw_factors(rng, 60, 8):
        table = build_history_table(
            rng.binomial(obligors, compute_conditional_pd(truth, factor[:, None], 0.05)), obligors
        )
        pooled = table.groupby("grade", as_index=False)[["obligors", "defaults"]].sum()
        references = map(bp.Reference.from_table, (table, pooled))
        covered.append(
            [
                covers_truth(calibrate_grades(reference).interval(), truth @ OBLIGORS / 800)
                for reference in references
            ]
        )
    with_years, without = np.mean(covered, axis=0)
    assert with_years > compute_min_coverage(60) > without


@pytest.mark.parametrize(
    ("reference", "options", "message"),
    [
        (NO_DEFAULTS, {"asset_correlation": 12}, "from 0.01 to 0.5"),
        (NO_DEFAULTS, {"asset_correlation": 0.12, "year_correlation": 0.3}, "several years"),
        (
            bp.Reference.from_prevalence(0.1),
            {"asset_correlation": 0.12},
            "asset_correlation is 0.12",
        ),
        (bp.Reference.from_relative_odds(), {}, "Give a target"),
        (
            bp.Reference.from_table(
                build_history_table([[0, 1, 9], [9e3, 9e4, 9e4]], 1000 * OBLIGORS)
            ),
            {"asset_correlation": 0.01},
            "differ too much",
        ),
    ],
)
def test_inapplicable_cycle_options_raise_input_error(reference, options, message):
    with pytest.raises(bp.InputError, match=message):
        bp.calibrate(reference, reference.grades or [0.2], **options)


def build_outcomes(obligors, defaults):
    return pd.DataFrame({"grade": GRADES, "obligors": obligors, "defaults": defaults})


def test_single_default_is_accepted_but_fails_ranking_check():
    for defaults in ([1, 0, 0], [0, 0, 1]):
        reference = bp.Reference.from_grades(GRADES, OBLIGORS, defaults)
        assert not bp.calibrate(reference, GRADES, counts=OBLIGORS, rng=0).checks["ranking"].passed
    with pytest.raises(bp.InputError, match="best grade first"):
        bp.Reference.from_grades(GRADES, OBLIGORS, [3, 0, 0])


def test_validation_passes_without_defaults():
    curve = pd.DataFrame({"grade": GRADES, "pd": [1e-5, 2e-5, 3e-5]})
    no_defaults = bp.validate(curve, build_outcomes([20, 10, 5], [0, 0, 0]))
    assert no_defaults.portfolio["p_value"] < 0.05
    assert no_defaults.passed
    assert not bp.validate(curve, build_outcomes([20, 10, 5], [0, 0, 1])).checks["portfolio"].passed


def test_single_default_in_middle_grade_passes_discrimination_test():
    """At development, 39 of 104 defaults were in that grade."""
    reference = bp.Reference.from_grades(GRADES, [2400, 1800, 365], [4, 39, 61])
    one, many = (bp.validate(reference, build_outcomes([400, 300, 60], [0, d, 0])) for d in (1, 30))
    assert one.checks["discrimination"].passed
    assert not many.checks["discrimination"].passed
