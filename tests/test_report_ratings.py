"""The reports of calibrations, forecasts and validations."""

import datetime
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import draw_binormal
from saved_files import load_saved
from scipy import stats
from scipy.special import expit, logit
from test_loans import APPLICATION, BY_SCORE, DEVELOPMENT, SCALE
from test_low_default import NO_DEFAULTS, calibrate_grades
from test_report import render_page

import bayes_prior as bp

RATINGS = bp.example("ratings")


def parse_next_cell(cells, prefix):
    """The number in the cell after the first one that starts with `prefix`."""
    text = next(cells[i + 1] for i, cell in enumerate(cells) if cell.startswith(prefix))
    return float(text.removesuffix("%").replace(",", "")) / (100 if "%" in text else 1)


def test_the_header_fields_are_escaped():
    header = {"title": "<b>Review", "portfolio": "SME & <i>", "date": "31.12.2025", "author": "Ada"}
    page = render_page(calibrate_grades(NO_DEFAULTS), **header)
    assert page.get_texts("h1") == page.get_texts("title")[:1] == ["<b>Review"]
    assert page.get_texts("bdi")[:3] == ["SME & <i>", "31.12.2025", "Ada"]
    start = datetime.date.today()
    assert render_page(calibrate_grades(NO_DEFAULTS)).get_texts("bdi")[0] in {
        str(start),
        str(datetime.date.today()),
    }


def test_the_terminology_follows_the_positive_class():
    scores, labels = draw_binormal(np.random.default_rng(0), 2000, 0.1)
    reference = bp.Reference.from_scores(scores, np.where(labels, "fraud", "ok"), positive="fraud")
    result = bp.calibrate(reference, scores, target=0.05, rng=0)
    named, credit = render_page(result), render_page(result, positive="default")
    assert named.get_texts("bdi")[0] == "fraud"
    assert not re.search(r"\bPDs?\b|obligor", named.text)
    assert credit.get_texts("h1") == ["Calibration of PDs"]
    graded = render_page(
        bp.calibrate(BY_SCORE, APPLICATION["pd"], target=DEVELOPMENT, master_scale=SCALE)
    )
    assert not re.search(r"positive|Benchmarks|chosen by the user|stated by the user", graded.text)


def test_a_reader_can_re_perform_the_long_run_interval_from_the_page():
    year = RATINGS.query("year == 2025")
    result = bp.calibrate(
        bp.Reference.from_table(RATINGS),
        year["grade"],
        counts=year["obligors"],
        target=RATINGS,
        margin=0.9,
        floor=0.001,
        rng=0,
    )
    cells = render_page(result).get_texts("td")
    rates = np.array([float(cells[cells.index(str(y)) + 2][:-1]) for y in range(2000, 2026)]) / 100
    centred = rates - rates.mean()
    sample = centred[1:] @ centred[:-1] / (centred @ centred)
    autocorrelation = sample + (1 + 3 * sample) / 26
    effective = 26 * (1 - autocorrelation) / (1 + autocorrelation)
    error = np.sqrt(rates.var() / (effective - 1)) / (rates.mean() * (1 - rates.mean()))
    low, high = expit(stats.t.interval(0.95, 25, logit(rates.mean()), error))
    printed = [
        parse_next_cell(cells, name) for name in ("Autocorrelation", "Effective", "Low:", "High:")
    ]
    assert printed == pytest.approx([autocorrelation, effective, low, high], rel=3e-4)
    assert result.interval() == pytest.approx((low, high), rel=3e-4)
    steps = [
        parse_next_cell(cells, name)
        for name in ("Before", "After", "With the margin", "With the floor")
    ]
    assert steps == pytest.approx(list(result.portfolio.values()), rel=0.005)


def test_an_unchanged_curve_is_reported_as_unchanged():
    result = bp.calibrate(bp.Reference.from_prevalence(0.04), [0.02, 0.07], target=0.045)
    assert result.scale == pytest.approx(1.13, abs=0.001)
    assert "Every probability equals that of the reference's curve" in render_page(result).text
    assert "c = 1.13" not in render_page(result).text + repr(result)


def test_a_portfolio_without_defaults_states_its_priors_and_levels():
    result = calibrate_grades(NO_DEFAULTS, level=0.9, asset_correlation=0.12)
    text = render_page(result).text
    for phrase in "upper 90% confidence bound", "Beta(0.5, 0.5)", "half-normal", "ρ = 12%":
        assert phrase in text
    assert not re.search(r"\bnan\b|target of|\de-\d+%", text)
    data = {"reference": NO_DEFAULTS, "new_scores": [*"ABC"], "counts": [100, 400, 300]}
    assert eval(result.audit.command, {"bp": bp, **data}).to_dict() == result.to_dict()


def test_a_validation_gives_its_formulas_and_exposure():
    page = render_page(bp.validate(None, APPLICATION, development=DEVELOPMENT, exposure="ead"))
    assert "1 + log((CV² + 1) / K) / log K" in page.text
    assert parse_next_cell(page.get_texts("td"), "Expected amount") == round(
        APPLICATION["pd"] @ APPLICATION["ead"]
    )
    assert "Options None was set" in render_page(bp.validate(None, APPLICATION)).text


@pytest.mark.parametrize(
    ("periods", "expected"),
    [
        ([2023, 2025], "the period after 2025"),
        (["2024", "2025"], "2026"),
        (["2025Q3", "2025Q4"], "2026Q1"),
        (["2025-11", "2025-12"], "2026-01"),
        (pd.to_datetime(["2024-12-31", "2025-12-31"]), "2026-12-31"),
        ([7, 8], "the period after 8"),
    ],
)
def test_a_forecast_names_its_period(periods, expected):
    saved = load_saved(1, "forecast")
    history = replace(saved.history, periods=tuple(periods), period_gaps=np.ones(1))
    assert replace(saved, history=history).period == expected


@pytest.mark.parametrize("name", ["calibration", "forecast", "backtest", "validation"])
def test_results_of_format_1_have_reports(name):
    result = load_saved(1, name)
    assert result.answer() in render_page(result).text


def test_a_boundary_estimate_is_explained_before_its_formula():
    result = bp.total_odds(bp.Reference.from_prevalence(0.5), [0.1, 0.2])
    assert repr(result).index("no sign of any positive row") < repr(result).index("E[1/")
