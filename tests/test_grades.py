"""Rating grades: curves, targets and validation, against published tables and formulas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from samples import compute_min_coverage, compute_probabilities, covers_truth, draw_binormal
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import bayes_prior as bp

RATINGS = bp.example("ratings")


def fit_reference(table, **options):
    return bp.Reference.from_grades(table["grade"], table["obligors"], table["defaults"], **options)


def select_year(number, table=RATINGS):
    return table[table["year"] == number]


def calibrate_table(reference, table, target, **options):
    return bp.calibrate(
        reference, table["grade"], counts=table["obligors"], target=target, rng=0, **options
    )


@pytest.fixture(scope="module")
def tasche(shared_data):
    return pd.read_csv(shared_data / "ratings" / "sp_2009_2011_tasche.csv")


@pytest.fixture(scope="module")
def published(shared_data):
    table = pd.read_csv(shared_data / "ratings" / "tasche2013_results_by_grade.csv")
    return {name: rows["value"].to_numpy() for name, rows in table.groupby(["year", "quantity"])}


def test_quasi_moment_matching_reproduces_table_5(tasche, published):
    curve = fit_reference(select_year(2009, tasche), smoother="qmm").curve()
    np.testing.assert_allclose(
        100 * curve["probability"], published[2009, "qmm_smoothed_pd"], atol=0.002
    )


@pytest.mark.parametrize(
    ("number", "probability", "odds", "scale"),
    [(2010, 4.3182, 5.3765, 1.40808), (2011, 3.7514, 2.7942, 1.16567)],
)
def test_table_7_and_the_forecasts_are_reproduced(
    tasche, published, number, probability, odds, scale
):
    reference, table = (
        fit_reference(select_year(2009, tasche), smoother="qmm"),
        select_year(number, tasche),
    )
    result = calibrate_table(reference, table, table["defaults"].sum() / table["obligors"].sum())
    np.testing.assert_allclose(
        100 * result.table()["probability"],
        published[number, "scaled_likelihood_ratio"],
        atol=0.002,
    )
    np.testing.assert_allclose(
        100 * result.table()["scaled_pd"], published[number, "scaled_pds"], atol=0.002
    )
    assert round(result.scale, 5) == scale
    assert (
        round(
            100 * bp.total_odds(reference, table["grade"], counts=table["obligors"]).prevalence, 4
        )
        == odds
    )
    assert round(100 * result.unadjusted, 4) == probability


def test_inversions_and_empty_grades_give_a_positive_rising_curve(tasche):
    curve = fit_reference(select_year(2009, tasche)).curve()
    assert not curve["observed"].is_monotonic_increasing
    assert (curve["probability"].diff()[1:] > 0).all()
    assert 0 < curve.loc["AAA", "low"] < curve.loc["AAA", "probability"] < curve.loc["AAA", "high"]


def test_summary_lists_missing_grades_before_the_estimate(tasche):
    risky = select_year(2010, tasche)[10:]
    text = repr(
        bp.estimate(
            fit_reference(select_year(2009, tasche)),
            risky["grade"],
            counts=risky["obligors"],
            odds="estimated",
            rng=0,
        )
    )
    assert text.index("AAA") < text.index("BBB-") < text.index("%")


@given(
    st.lists(st.tuples(st.integers(0, 3000), st.floats(0, 0.6)), min_size=1, max_size=40),
    st.floats(0.001, 0.5),
)
def test_calibrated_curve_is_monotonic_and_meets_target(rows, target):
    obligors, rates = np.array(rows).T
    table = pd.DataFrame(
        {
            "grade": range(len(rows)),
            "obligors": obligors,
            "defaults": np.floor(obligors * np.sort(rates)),
        }
    )
    assume(table["defaults"].any())
    reference = fit_reference(table)
    curve, result = reference.curve(), calibrate_table(reference, table, target).table()
    assert curve["probability"] @ obligors == pytest.approx(table["defaults"].sum())
    assert result["probability"] @ obligors / obligors.sum() == pytest.approx(target, abs=1e-10)
    for band in curve, result:
        assert (band["probability"] > 0).all()
        assert band["probability"].is_monotonic_increasing
        assert covers_truth((band["low"], band["high"]), band["probability"]).all()


def test_every_default_in_the_worst_grade_still_gives_a_posterior():
    table = pd.DataFrame(
        {"grade": list("ABC"), "obligors": [500, 300, 100], "defaults": [0, 0, 20]}
    )
    posterior = bp.estimate(fit_reference(table), table["grade"], counts=table["obligors"], rng=0)
    assert covers_truth(posterior.interval(), 20 / 900)
    assert posterior.passed
    with pytest.raises(bp.InputError, match="no solution"):
        fit_reference(table, smoother="qmm")


def test_grade_intervals_cover_true_pds(rng):
    obligors, truth, covered = (
        np.array([300, 600, 900, 900, 600, 300, 100]),
        expit(np.linspace(-7, -1, 7)),
        [],
    )
    for _ in range(100):
        table = pd.DataFrame(
            {"grade": range(7), "obligors": obligors, "defaults": rng.binomial(obligors, truth)}
        )
        reference = fit_reference(table)
        bands = (
            reference.curve(),
            calibrate_table(reference, table, obligors @ truth / obligors.sum()).table(),
        )
        covered.append([covers_truth((band["low"], band["high"]), truth) for band in bands])
    assert np.mean(covered, axis=0).min() > compute_min_coverage(100)


def test_margin_floor_and_pluto_tasche_bound_are_separate_columns():
    reference, table = fit_reference(select_year(2009)), select_year(2010)
    result = calibrate_table(reference, table, 0.02, margin=0.9, floor=0.0003).table()
    pd.testing.assert_series_equal(
        result["probability"], calibrate_table(reference, table, 0.02).table()["probability"]
    )
    assert covers_truth((result["probability"], result["high"]), result["with_margin"]).all()
    np.testing.assert_array_equal(result["with_floor"], result["with_margin"].clip(0.0003))
    pooled = select_year(2009)[["obligors", "defaults"]][::-1].cumsum()[::-1]
    np.testing.assert_allclose(
        stats.binom.cdf(pooled["defaults"], pooled["obligors"], result["pluto_tasche"]), 0.1
    )


def test_a_distribution_as_target_moves_the_interval_to_its_quantiles(rng):
    scores, target = compute_probabilities(draw_binormal(rng, 500, 0.2)[0], 0.2), stats.beta(5, 95)
    means = (
        bp.calibrate(bp.Reference.from_prevalence(0.2), scores, target=target)
        .recalibrate(scores)
        .mean()
    )
    np.testing.assert_allclose(means, [0.05, *target.interval(0.95)], rtol=2e-3)


def test_long_run_average_is_mean_of_annual_rates_with_nominal_coverage(rng):
    totals = RATINGS.groupby("year")[["obligors", "defaults"]].sum()
    assert calibrate_table(
        fit_reference(select_year(2009)), select_year(2025), RATINGS
    ).target == pytest.approx((totals["defaults"] / totals["obligors"]).mean())
    covered, factor_distribution = (
        [],
        stats.multivariate_normal(
            cov=0.25 * 0.4 ** np.abs(np.subtract.outer(*[np.arange(20)] * 2))
        ),
    )
    for factor in factor_distribution.rvs(200, rng):
        table = {
            "period": range(20),
            "grade": "A",
            "obligors": 5000,
            "defaults": rng.binomial(5000, 0.02 * np.exp(factor - 0.125)),
        }
        result = bp.calibrate(bp.Reference.from_prevalence(0.5), [0.5], target=table)
        covered.append(covers_truth(result.target_distribution.interval(), 0.02))
    assert np.mean(covered) > compute_min_coverage(200)


def test_scores_and_segments_meet_target(rng):
    (reference_scores, labels), scores, by = (
        draw_binormal(rng, 3000, 0.2),
        draw_binormal(rng, 900, 0.1)[0],
        np.arange(3000) % 3,
    )
    for reference, groups in (
        (bp.Reference.from_scores(reference_scores, labels), None),
        (bp.Reference.from_scores(reference_scores, labels, by=by), by[:900]),
    ):
        rows = bp.calibrate(reference, scores, by=groups, target=0.03).recalibrate(
            scores, by=groups
        )
        assert rows["probability"].mean() == pytest.approx(0.03, abs=1e-10)
        assert (rows["low"] < rows["high"]).all()


def test_validate_matches_the_formulas():
    development, outcomes = select_year(2008), select_year(2009)
    curve = fit_reference(development).curve()
    result = bp.validate(curve, outcomes, development=development)
    table, pds, obligors, defaults = (
        result.table(),
        curve["probability"].to_numpy(),
        outcomes["obligors"],
        outcomes["defaults"],
    )
    np.testing.assert_allclose(
        result.grades["p_value"], stats.beta.cdf(pds, defaults + 0.5, obligors - defaults + 0.5)
    )
    np.testing.assert_allclose(
        result.grades["predictive_p_value"], stats.binom.sf(defaults - 1, obligors, pds)
    )
    portfolio_p_value = stats.beta.cdf(
        pds @ obligors / obligors.sum(), defaults.sum() + 0.5, (obligors - defaults).sum() + 0.5
    )
    assert result.portfolio["p_value"] == pytest.approx(portfolio_p_value, rel=1e-6, abs=0)
    assert not result.passed

    default_ranks, non_default_ranks = (
        np.repeat(outcomes["rank"], defaults).to_numpy(),
        np.repeat(outcomes["rank"], obligors - defaults).to_numpy(),
    )
    concordance = (np.sign(np.subtract.outer(default_ranks, non_default_ranks)) + 1) / 2
    error = np.sqrt(
        concordance.mean(axis=1).var(ddof=1) / len(default_ranks)
        + concordance.mean(axis=0).var(ddof=1) / len(non_default_ranks)
    )
    development_auc = roc_auc_score(
        [1] * 7 + [0] * 7,
        [*range(7)] * 2,
        sample_weight=[
            *development["defaults"],
            *(development["obligors"] - development["defaults"]),
        ],
    )
    assert table.loc[("discrimination", "AUC"), "p_value"] == pytest.approx(
        stats.norm.sf((development_auc - concordance.mean()) / error)
    )

    cv, cv0 = (
        np.sqrt(7 * ((sample["obligors"] / sample["obligors"].sum() - 1 / 7) ** 2).sum())
        for sample in (outcomes, development)
    )
    row = table.loc[("concentration", "Herfindahl index")]
    assert row["value"] == pytest.approx(1 + np.log((cv**2 + 1) / 7) / np.log(7))
    assert row["p_value"] == pytest.approx(
        stats.norm.sf(np.sqrt(6) * (cv - cv0) / np.sqrt(cv**2 * (0.5 + cv**2)))
    )


def test_the_predictive_p_value_matches_simulated_defaults(rng):
    outcomes = select_year(2010)
    calibration = calibrate_table(fit_reference(select_year(2009)), outcomes, stats.beta(16, 1984))
    simulated = rng.binomial(outcomes["obligors"], np.tile(calibration.grade_draws, (10, 1))).sum(
        axis=1
    )
    result = bp.validate(calibration, outcomes).portfolio["predictive_p_value"]
    assert result == pytest.approx(
        (simulated >= outcomes["defaults"].sum()).mean(), abs=4 * 0.5 / np.sqrt(len(simulated))
    )


def test_a_small_p_value_without_defaults_is_explained(tasche):
    outcomes = select_year(2010, tasche)
    result = bp.validate(
        calibrate_table(
            fit_reference(select_year(2009, tasche), smoother="qmm"), outcomes, 63 / 5522
        ),
        outcomes,
    )
    assert round(result.grades.loc["AAA", "p_value"], 3) == 0.022
    assert "AAA" in result.list_notes()[0]
    assert result.checks["grades"].passed


def test_a_posterior_can_be_the_target(spam_posterior):
    result = bp.calibrate(bp.Reference.from_prevalence(0.5), [0.3], target=spam_posterior)
    mean, *bounds = result.recalibrate([0.3]).iloc[0]
    assert mean == pytest.approx(spam_posterior.mean)
    below = (spam_posterior.prevalence.draws < bounds).mean(axis=0)
    np.testing.assert_allclose(below, [0.025, 0.975], atol=2 / 4000)


def test_a_grade_may_be_called_portfolio():
    table = {
        "grade": ["portfolio", "B"],
        "obligors": [50, 10],
        "defaults": [1, 5],
        "pd": [0.02, 0.4],
    }
    result = bp.validate(table, table)
    assert (len(result.grades), result.portfolio["observed"]) == (2, 0.1)


def test_interval_target_and_ranking_check_of_uninformative_reference():
    result = bp.calibrate(
        bp.Reference.from_scores([1, 2, 1, 2], [0, 0, 1, 1]), [1], target=(0.01, 0.05)
    )
    assert result.target_distribution.interval() == pytest.approx((0.01, 0.05), rel=0.005)
    assert not result.checks["ranking"].passed


def test_audit_record_depends_on_every_input(spam_posterior):
    reference, table, early = (
        fit_reference(select_year(2009)),
        select_year(2010),
        RATINGS[RATINGS["year"] < 2012],
    )
    other = bp.estimate(bp.Reference.from_prevalence(0.3), [0.2, 0.7], method="quadrature", rng=0)
    with_gap = early.assign(year=early["year"] + (early["year"] > 2005))
    targets = [
        0.02,
        (0.01, 0.03),
        stats.beta(2, 98),
        RATINGS,
        early,
        with_gap,
        spam_posterior,
        other,
    ]
    curves = [calibrate_table(reference, table, target) for target in targets]
    curves += [
        calibrate_table(fit_reference(select_year(2009), smoother="qmm"), table, 0.02),
        calibrate_table(reference, select_year(2011), 0.02),
        *(
            calibrate_table(reference, table, 0.02, **{name: 0.9})
            for name in ("margin", "floor", "level")
        ),
    ]
    # The first three have the same PDs, and differ in their draws alone.
    validations = [
        bp.validate(curve, table) for curve in (curves[0], curves[0].table(), *curves[2:4])
    ]
    validations += [
        bp.validate(curves[0], table, development=select_year(number)) for number in (2001, 2002)
    ]
    validations += [bp.validate(curves[0], select_year(2011))]
    records = [repr(result.audit) for result in [*curves, *validations]]
    assert len(set(records)) == len(records)
    assert calibrate_table(reference, table, early).audit == curves[4].audit


@pytest.mark.parametrize(
    ("reference", "rows"),
    [
        (bp.Reference.from_prevalence(0.04), [0.01, 0.2]),
        (bp.Reference.from_relative_odds(), [0.5, 3]),
        (bp.Reference.from_grades(["A"], [100], [4]), ["A"]),
    ],
)
def test_margin_requires_uncertain_target_or_curve(reference, rows):
    with pytest.raises(bp.InputError, match=r"margin is 0\.9"):
        bp.calibrate(reference, rows, target=0.045, margin=0.9)
    result = bp.calibrate(reference, rows, target=(0.03, 0.06), margin=0.9).recalibrate(rows)
    assert (result["with_margin"] > 1.05 * result["probability"]).all()
