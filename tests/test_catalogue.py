"""The catalogue's reference answers and its index, against the package.

`test_rating_cards.py` tests the worked examples of credit_cycle, calibrate and validate, and
`test_dataset_shift.py` tests the card of the dataset-shift model.
"""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_prior as bp

CATALOGUE = Path(__file__).parents[1] / "models"
CARD_NAMES = sorted(path.parent.name for path in CATALOGUE.glob("*/README.md"))
QUANTILE_LEVELS = {"low": 0.025, "median": 0.5, "high": 0.975}
ANSWER_ROUNDING = 1e-5


def read_example(name):
    """Return a card's data and its reference answer."""
    answer = json.loads((CATALOGUE / name / "answer.json").read_text("utf-8"))
    return pd.read_csv(CATALOGUE / name / "data.csv"), answer


def fit_fixed_odds(data, method):
    reference = bp.Reference.from_prevalence(0.5)
    return bp.estimate(reference, data["score"], counts=data["count"], method=method, rng=0)


def assert_draws_match_answer(draws, sampler_check, answer):
    """Assert that the draws' CDF at each quantile is within four Monte Carlo standard errors."""
    assert sampler_check.passed
    effective_size = min(sampler_check.figures["ess_bulk"], sampler_check.figures["ess_tail"])
    for name, level in QUANTILE_LEVELS.items():
        tolerance = 4 * np.sqrt(level * (1 - level) / effective_size)
        (quantile,) = answer[name]
        # A realised rate is discrete, so `level` may fall anywhere within one step of its CDF.
        assert (draws < quantile - ANSWER_ROUNDING).mean() < level + tolerance
        assert (draws <= quantile + ANSWER_ROUNDING).mean() > level - tolerance


def test_fixed_odds_nuts_matches_reference_answer():
    data, answer = read_example("fixed_odds")
    posterior = fit_fixed_odds(data, "nuts")
    assert_draws_match_answer(posterior.prevalence.draws, posterior.checks["sampler"], answer)


def test_fixed_odds_quadrature_matches_reference_answer():
    data, answer = read_example("fixed_odds")
    posterior = fit_fixed_odds(data, "quadrature")
    expected = [answer[name][0] for name in ("median", "low", "high")]
    assert [posterior.median, *posterior.interval()] == pytest.approx(expected, abs=1e-4)


def test_fixed_odds_card_prints_root_and_quantiles():
    posterior = fit_fixed_odds(read_example("fixed_odds")[0], "quadrature")
    card = (CATALOGUE / "fixed_odds" / "README.md").read_text("utf-8")
    low, high = posterior.interval()
    assert f"| {posterior.total_odds.prevalence:.2%} |" in card
    assert f"| {posterior.median:.1%}, from {low:.1%} to {high:.1%} |" in card


def test_credit_cycle_matches_reference_answer():
    data, answer = read_example("credit_cycle")
    forecast = bp.forecast(data.dropna(), data[data["defaults"].isna()], rng=0)
    assert_draws_match_answer(forecast.rate.draws, forecast.checks["sampler"], answer)


def test_index_lists_every_card():
    index = (CATALOGUE / "README.md").read_text("utf-8")
    assert sorted(re.findall(r"^\| \[\w+\]\((\w+)/README\.md\)", index, re.MULTILINE)) == CARD_NAMES
