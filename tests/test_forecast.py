"""The credit-cycle forecast, against simulated histories and the paper's two forecasts."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from model_checks import assert_density_matches_pymc, assert_draws_match_pymc
from samples import compute_min_coverage, covers_truth
from saved_files import load_saved
from scipy import stats
from scipy.special import expit, logit

import bayes_prior as bp
from bayes_prior.inference.nuts import Trace
from bayes_prior.inputs.grades import read_history_table as read_history
from bayes_prior.ratings import forecast as forecasting
from bayes_prior.ratings.cycle_program import (
    PARAMETER_NAMES,
    build_cycle_program,
    simulate_next_period,
)
from bayes_prior.ratings.point_forecasts import compute_point_forecasts, fit_pooled_curve
from bayes_prior.reference.curve import solve_intercept

RATINGS = bp.example("ratings")
OBLIGORS, PDS = np.array([1500, 1500, 800, 200]), np.array([0.001, 0.005, 0.03, 0.2])


def build_history_table(obligors, defaults):
    periods, grades = np.indices(obligors.shape).reshape(2, -1)
    return pd.DataFrame(
        {
            "period": periods,
            "grade": grades,
            "obligors": obligors.ravel(),
            "defaults": defaults.ravel(),
        }
    )


def simulate_vasicek_history(rng, obligors, years):
    factor = rng.multivariate_normal(
        np.zeros(years), 0.4 ** np.abs(np.subtract.outer(*[np.arange(years)] * 2))
    )
    defaults = rng.binomial(
        obligors,
        stats.norm.cdf((stats.norm.ppf(PDS) + 0.22 * factor[:, None]) / np.sqrt(1 - 0.22**2)),
    )
    return build_history_table(np.tile(obligors, (years, 1)), defaults), defaults


@pytest.mark.parametrize("obligors", [OBLIGORS // 50, OBLIGORS * 100])
def test_low_default_and_retail_portfolios_converge(rng, obligors):
    table = simulate_vasicek_history(rng, obligors, 21)[0]
    assert bp.forecast(table[:-4], table[-4:], rng=0).checks["sampler"].passed


@pytest.mark.usefixtures("_disable_retries")
def test_intervals_cover_outcomes_of_vasicek_model(rng):
    covered = []
    for _ in range(20):
        table, defaults = simulate_vasicek_history(rng, OBLIGORS, 11)
        result = bp.forecast(table[:-4], table[-4:], draws=200, tune=300, rng=rng)
        covered.append(
            [
                covers_truth(result.interval(), defaults[-1].sum() / OBLIGORS.sum()),
                *covers_truth(result.grade_rates.interval(), defaults[-1] / OBLIGORS),
            ]
        )
    assert np.mean(covered, axis=0).min() > compute_min_coverage(20)


def test_the_weight_is_learned_where_prior_shift_holds(rng):
    classes = [OBLIGORS * PDS / (OBLIGORS @ PDS), OBLIGORS * (1 - PDS) / (OBLIGORS @ (1 - PDS))]
    rates = expit(-3.5 + np.cumsum(rng.normal(0, 0.5, 31)).clip(-1.5, 1.5))
    defaults = np.array([rng.multinomial(int(1e5 * rate), classes[0]) for rate in rates])
    table = build_history_table(
        defaults + [rng.multinomial(int(1e5 * (1 - rate)), classes[1]) for rate in rates], defaults
    )
    result = bp.forecast(table[:-4], table[-4:], rng=0)
    assert result.parameters().loc["total_odds_weight", "low"] > 0.5  # The prior's 97.5% is 0.13.
    assert result.checks["sampler"].passed


@pytest.mark.parametrize(("weight", "name"), [(0, "total_probability"), (1, "total_odds")])
def test_point_forecasts_are_limits_of_the_model(rng, weight, name):
    history_counts, profile = (
        read_history(RATINGS[RATINGS["year"] < 2010]),
        RATINGS.loc[RATINGS["year"] == 2010, "obligors"].to_numpy(),
    )
    curve = fit_pooled_curve(history_counts)
    point_forecasts, intercept = (
        compute_point_forecasts(history_counts, curve, profile),
        solve_intercept(curve.log_slope, history_counts.obligors[-1], history_counts.rates[-1]),
    )
    values = dict.fromkeys(PARAMETER_NAMES, 0.0) | {
        "persistence": 1.0,
        "total_odds_weight": weight,
        "curve": curve.log_slope,
        "factor": [intercept],
    }
    pds = simulate_next_period(
        Trace({key: np.array([[value]]) for key, value in values.items()}, {}),
        point_forecasts.shifts[-1],
        rng,
    )
    assert pds[0] @ profile / profile.sum() == pytest.approx(
        getattr(point_forecasts, name)[-1], abs=1e-10
    )
    scores = expit(curve.log_slope + intercept)
    assert getattr(point_forecasts, name)[-1] == pytest.approx(
        getattr(bp, name)(
            bp.Reference.from_prevalence(expit(logit(history_counts.rates[-1]))),
            scores,
            counts=profile,
        ).prevalence
    )


def build_program_with_gap(rng):
    history_counts = read_history(RATINGS[RATINGS["year"].isin([2003, 2004, 2005, 2007, 2008])])
    return build_cycle_program(history_counts, fit_pooled_curve(history_counts), rng.normal(size=4))


def test_compiled_density_matches_pymc(rng):
    assert_density_matches_pymc(build_program_with_gap(rng))


@pytest.fixture(scope="module")
def card_example():
    """The card's history, its profile, and their forecast."""
    table = pd.read_csv(Path(__file__).parents[1] / "models" / "credit_cycle" / "data.csv")
    history, profile = table.dropna(), table[table["defaults"].isna()]
    return history, profile, bp.forecast(history, profile, rng=0)


def test_posterior_matches_pymc_sampler(card_example):
    result = card_example[2]
    curve = fit_pooled_curve(result.history)
    shifts = compute_point_forecasts(result.history, curve, result.profile).shifts[:-1]
    expected = {
        **result.parameter_draws,
        "curve": result.curve_draws,
        "factor": result.factor_draws,
    }
    assert_draws_match_pymc(
        build_cycle_program(result.history, curve, shifts).build_model(), expected, mode="NUMBA"
    )


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: {
            "default_counts": data.default_counts[::-1],
            "saturated": data.saturated[::-1],
        },
        lambda data: {"obligors": 2 * data.obligors},
        lambda data: {"saturated": data.saturated + 1},
    ],
    ids=["periods reversed", "obligors doubled", "deviance wrong"],
)
def test_corrupted_model_data_fails_likelihood_check(card_example, monkeypatch, corrupt):
    def build_corrupted_program(*arguments):
        program = build_cycle_program(*arguments)
        return replace(program, data=replace(program.data, **corrupt(program.data)))

    assert card_example[2].checks["likelihood"].passed
    monkeypatch.setattr(forecasting, "build_cycle_program", build_corrupted_program)
    result = bp.forecast(*card_example[:2], rng=0)
    assert not result.checks["likelihood"].passed
    assert (result.reliable, result.checks["likelihood"].kind) == (False, "computation")


def test_the_history_is_observed_and_replicated(card_example):
    tree = card_example[2].datatree
    observed, replicates = (
        tree["observed_data"]["defaults"],
        tree["posterior_predictive"]["defaults"],
    )
    np.testing.assert_array_equal(observed.values.ravel(), card_example[0]["defaults"])
    assert covers_truth(
        replicates.quantile([0.025, 0.975], ["chain", "draw"]).values, observed.values
    ).all()
    totals = replicates.sum(["period", "grade"])
    assert float(totals.mean()) == pytest.approx(
        float(observed.sum()), abs=0.3 * float(totals.std())
    )


def test_saved_forecast_and_validation_have_equal_mean_pd(card_example, tmp_path):
    _, profile, result = card_example
    result.save(tmp_path / "saved.nc")
    validation = bp.validate(bp.load(tmp_path / "saved.nc"), profile.assign(defaults=1))
    assert validation.portfolio["probability"] == pytest.approx(result.mean, rel=1e-12)
    assert result.mean == pytest.approx(result.rate.mean, rel=0.005)
    assert (
        bp.calibrate(bp.Reference.from_prevalence(0.5), [0.5], target=result).target == result.mean
    )


def test_the_samplers_settings_are_used_and_recorded(card_example):
    settings = {"draws": 1500, "tune": 600, "target_accept": 0.99}
    result = bp.forecast(*card_example[:2], **settings, rng=0)
    assert result.checks["sampler"].figures["attempts"][0].items() >= settings.items()
    assert result.datatree["posterior"].sizes["draw"] == 1500
    assert "draws=1500, tune=600, target_accept=0.99" in result.audit.command
    assert "draws=1500" in bp.backtest(card_example[0], draws=1500, rng=0).audit.command
    with pytest.raises(bp.InputError, match="draws is 3"):
        bp.backtest(card_example[0], draws=3)


def test_audit_record_depends_on_every_forecast_input(card_example):
    history, profile, result = card_example
    variants = [
        bp.forecast(history.assign(year=history["year"].replace(2020, 2019)), profile, rng=0),
        bp.forecast(history, profile.assign(obligors=100), rng=0),
        bp.forecast(history, profile, tune=400, rng=0),
        bp.forecast(history, profile, rng=1),
    ]
    assert len({repr(result.audit) for result in [result, *variants]}) == 5


def test_format_1_parameter_names_are_migrated():
    result = load_saved(1, "forecast")
    assert tuple(result.parameter_draws) == PARAMETER_NAMES
    assert result.mean == result.rate.mean
    assert "posterior_predictive" not in result.datatree


def test_history_with_missing_cells_gives_monotonic_curve():
    history = RATINGS[RATINGS["year"].isin([2003, 2004, 2007, 2008, 2009, 2012])].copy()
    history.loc[history["year"] == 2004, "defaults"] = 0
    history = history[~((history["year"] == 2003) & (history["grade"] == "AA"))]
    profile = RATINGS[RATINGS["year"] == 2013][1:]
    result = bp.forecast(history.drop(columns="rank"), profile, rng=0)
    assert result.passed
    assert result.table()["probability"].is_monotonic_increasing
    assert result.table().loc["AAA", "obligors"] == 0
    assert (
        bp.forecast(history.sample(frac=1, random_state=0), profile, rng=0).interval()
        == result.interval()
    )
    assert bp.validate(result, profile).portfolio["predictive_p_value"] == pytest.approx(
        (result.rate.draws >= profile["defaults"].sum() / profile["obligors"].sum()).mean(),
        abs=0.03,
    )


@pytest.mark.parametrize("grades", [["B"], ["BB", "B", "CCC-C"]])
def test_single_period_fails_only_an_information_check(grades):
    table = RATINGS[(RATINGS["year"] == 2019) & RATINGS["grade"].isin(grades)]
    result = bp.forecast(table, table, rng=0)
    assert covers_truth(result.interval(0.5), table["defaults"].sum() / table["obligors"].sum())
    assert {check.kind for check in result.checks.values() if not check.passed} == {"information"}


def test_backtest_uses_only_earlier_periods(tmp_path):
    history = RATINGS[RATINGS["year"].between(2004, 2010)]
    result = bp.backtest(history, rng=0)
    altered = bp.backtest(
        history.assign(defaults=history["defaults"] * np.where(history["year"] == 2010, 3, 1)),
        rng=0,
    )
    pd.testing.assert_frame_equal(
        result.forecasts.drop(columns="realised"), altered.forecasts.drop(columns="realised")
    )
    total_odds_row = result.forecasts.loc[(2010, "total odds")]
    assert total_odds_row["low"] > 3 * total_odds_row["realised"]
    rates = read_history(history).rates
    assert result.table().loc["last rate", "mean_error"] == pytest.approx(
        np.abs(np.diff(rates))[-2:].mean()
    )
    result.save(tmp_path / "saved.nc")
    assert bp.load(tmp_path / "saved.nc").to_dict() == result.to_dict()


@pytest.mark.parametrize(
    ("history", "message"),
    [
        (RATINGS.drop(columns="defaults"), "no column defaults; it has period"),
        (RATINGS.assign(defaults=0), "no defaults"),
        (RATINGS[RATINGS["grade"] != "AA"], "Unknown grade in the profile: AA"),
        (pd.concat([RATINGS, RATINGS[:1]]), "repeat within a period"),
        (
            RATINGS.assign(grade="x" + RATINGS["grade"])
            .drop(columns="rank")
            .sample(frac=1, random_state=0),
            "different orders",
        ),
    ],
)
def test_invalid_history_raises_input_error(history, message):
    with pytest.raises(bp.InputError, match=message):
        bp.forecast(history, RATINGS[RATINGS["year"] == 2025])


def test_incomplete_last_period_fails_history_check():
    history = bp.example("ratings").query("year < 2008")
    incomplete = history.assign(defaults=history["defaults"].where(history["year"] < 2007, 0))
    assert bp.forecast(history, history[-7:], rng=0).checks["history"].passed
    assert not bp.forecast(incomplete, history[-7:], rng=0).checks["history"].passed
