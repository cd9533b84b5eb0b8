"""The worked examples on the cards of forecast, calibrate and validate, against the code."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from pytensor.compile.mode import Mode
from scipy import stats
from scipy.special import expit, logit

import bayes_prior as bp
from bayes_prior.inputs.grades import read_history_table
from bayes_prior.ratings.cycle_definition import CYCLE_PRIORS, WEIGHT_SCALE
from bayes_prior.ratings.cycle_program import build_cycle_program
from bayes_prior.ratings.point_forecasts import compute_point_forecasts, fit_pooled_curve
from bayes_prior.reference.curve import compute_auc

MODELS_DIRECTORY = Path(__file__).parents[1] / "models"
DATA = pd.read_csv(MODELS_DIRECTORY / "credit_cycle" / "data.csv")
HISTORY_TABLE, PROFILE = DATA.dropna(), DATA[DATA["defaults"].isna()]
HISTORY = read_history_table(HISTORY_TABLE)
POOLED = pd.DataFrame(vars(HISTORY.pool_periods())).rename(columns={"grades": "grade"})


def read_card(name):
    return (MODELS_DIRECTORY / name / "README.md").read_text("utf-8")


def read_card_table(name, header):
    """Return the card's table whose header starts with `header`, with its cells as strings."""
    lines = re.search(rf"^\| {re.escape(header)}.*\n(\|.*\n)+", read_card(name), re.M)[
        0
    ].splitlines()
    head, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines)
    return pd.DataFrame(rows, columns=head).set_index(head[0])


def assert_matches_card(texts, values, rel=0.0):
    """Assert that each value equals its text to within one unit in the last digit."""
    for text, value in zip(np.ravel(texts), np.ravel(values), strict=True):
        unit = 10.0 ** -len(text.partition(".")[2]) if "." in text else 0
        assert value == pytest.approx(float(text), abs=unit, rel=rel)


def test_card_lists_model_priors():
    assert all(str(prior) in read_card("credit_cycle") for prior in CYCLE_PRIORS)
    assert f"{WEIGHT_SCALE} sinh" in read_card("credit_cycle")


def test_forecast_constants_and_density_match_card():
    curve = fit_pooled_curve(HISTORY)
    point_forecasts = compute_point_forecasts(HISTORY, curve, PROFILE["obligors"].to_numpy())
    program = build_cycle_program(HISTORY, curve, point_forecasts.shifts[:-1])
    weights = np.diff([0, *(1 + program.data.centring[0]), 1])
    log_odds = curve.log_slope + logit(curve.prevalence)
    assert_matches_card(
        read_card_table("credit_cycle", "Grade").T,
        [curve.row_counts, curve.positives, log_odds, weights],
    )
    assert_matches_card(
        read_card_table("credit_cycle", "Year").T, [HISTORY.rates, *vars(point_forecasts).values()]
    )

    model, factor = program.build_model(), np.array([0, -0.2, 0.5, 0.2, -0.3, -0.1])
    point = {"steps": [2.6, 2.2], "mean": -2.8, "persistence": 0.5, "factor": factor}
    point |= {"partial_autocorrelation": -0.2, "volatility": 0.4, "total_odds_weight": 0.1}
    point |= {"loading_slope": 0.1, "grade_volatility": 0.2}
    log_odds = model["defaults"].owner.inputs[3]
    likelihood = pm.logp(model["defaults"], model["default_counts"]).sum()
    outputs = [model["curve"], log_odds, model["autoregression"], likelihood]
    evaluate = pytensor.function(
        [model[name] for name in point], outputs, mode=Mode("py", "fast_compile")
    )
    centred, log_odds, autoregression, likelihood = evaluate(*point.values())
    pd_ = expit(log_odds[2, 2])
    next_factor = 0.6 * factor[-1] - 0.2 * factor[-2] + 0.1 * point_forecasts.shifts[-1]
    dispersion = 1 + 0.2**2 * 65 * pd_ * (1 - pd_)
    assert_matches_card(
        read_card_table("credit_cycle", "At that point"),
        [centred[0], log_odds[2, 2], dispersion, autoregression, likelihood, next_factor],
    )


def test_forecast_posterior_matches_card():
    result = bp.forecast(HISTORY_TABLE, PROFILE, rng=0)
    levels, size = np.array([0.025, 0.5, 0.975]), result.checks["sampler"].figures["ess_tail"]
    error = 4 * np.sqrt(levels * (1 - levels) / size)
    for name, texts in read_card_table("credit_cycle", "Quantity").iterrows():
        draws = result.datatree["posterior"][name].values.reshape(-1, 1)
        quantiles = texts.to_numpy(float)
        assert ((draws < quantiles - 1e-5).mean(axis=0) < levels + error).all()
        assert ((draws <= quantiles + 1e-5).mean(axis=0) > levels - error).all()


def test_calibration_matches_card():
    reference = bp.Reference.from_grades(POOLED["grade"], POOLED["obligors"], POOLED["defaults"])
    result = bp.calibrate(
        reference,
        PROFILE["grade"],
        counts=PROFILE["obligors"],
        target=HISTORY_TABLE,
        margin=0.75,
        rng=0,
    )
    assert_matches_card(read_card_table("calibrate", "Step").loc["Mean PD of 2026"], result.mean)
    counts = HISTORY.obligors.sum(axis=1), HISTORY.defaults.sum(axis=1)
    assert_matches_card(read_card_table("calibrate", "Year").T, [*counts, HISTORY.rates])
    steps = read_card_table("calibrate", "Step")["Value"]
    shift = result.intercepts[0] - logit(reference.prevalence)
    long_run = result.long_run
    assert_matches_card(
        steps[["√v", "ρ̂", "ρ", "T_e", "s"]],
        [
            long_run.rates.std(),
            long_run.sample_autocorrelation,
            long_run.autocorrelation,
            long_run.effective_periods,
            long_run.standard_error,
        ],
    )
    assert_matches_card(
        steps[["P", "t at 97.5%", "Target at 2.5%", "Target at 97.5%", "a", "c"]],
        [
            result.target,
            stats.t.ppf(0.975, 5),
            *result.interval(),
            shift,
            result.scale,
        ],
    )
    curve, table, grades = (
        reference.odds[0],
        result.table(),
        read_card_table("calibrate", "Grade |"),
    )
    log_odds, errors = curve.log_slope + logit(curve.prevalence), curve.covariance.diagonal() ** 0.5
    assert_matches_card(
        grades.iloc[:, :7].T,
        [
            curve.row_counts,
            curve.positives,
            curve.positions,
            log_odds,
            errors,
            table["obligors"],
            table["probability"],
        ],
    )
    sampled_columns = ["low", "high", "with_margin"]
    assert_matches_card(grades[sampled_columns], table[sampled_columns], rel=0.06)


def test_calibration_without_defaults_matches_card():
    rows = read_card_table("calibrate", "Grade without defaults")
    grades, obligors = list(rows.index), rows["N"].astype(int)
    reference = bp.Reference.from_grades(grades, obligors, [0, 0, 0])
    assert_matches_card(rows["z"], reference.odds[0].positions)
    for start, correlation in (2, None), (5, 0.12):
        options = {"counts": obligors, "level": 0.9, "asset_correlation": correlation}
        result = bp.calibrate(reference, grades, **options)
        table = 100 * result.table()[["probability", "high", "pluto_tasche"]]
        assert_matches_card(rows.iloc[:, start : start + 3], table)
    assert f"{result.target:.3%} with it" in read_card("calibrate")


def test_validation_matches_card():
    rows = read_card_table("validate", "Grade")
    outcomes = rows[:-1].astype(float).reset_index()
    result = bp.validate(outcomes[["Grade", "PD"]], outcomes, development=POOLED)
    columns = ["probability", "obligors", "defaults", "p_value", "predictive_p_value"]
    assert_matches_card(rows, result.table().loc["jeffreys", columns])
    discrimination, index = (
        result.checks[name].figures for name in ("discrimination", "concentration")
    )
    obligors, defaults = outcomes["Obligors"].to_numpy(), outcomes["Defaults"].to_numpy()
    error = compute_auc(defaults, obligors - defaults)[1]
    variations = [stats.variation(obligors), stats.variation(POOLED["obligors"])]
    assert_matches_card(
        read_card_table("validate", "Step"),
        [
            discrimination["value"],
            discrimination["at_development"],
            error,
            discrimination["p_value"],
            *variations,
            index["value"],
            index["p_value"],
        ],
    )
    assert result.passed
