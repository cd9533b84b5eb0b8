"""Add-ons to the margin, final expected losses, and applying or re-performing a calibration."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_report import render_page

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.ratings.calibration_tables import tabulate_cells, tabulate_reference_counts

LOANS, SCALE = bp.example("loans"), bp.example("master_scale")
DEVELOPMENT, APPLICATION = LOANS.query("year == 2024"), LOANS.query("year == 2025")
REFERENCE = bp.Reference.from_scores(DEVELOPMENT["pd"], DEVELOPMENT["default"])
HISTORY = LOANS.groupby("year", as_index=False)["default"].agg(obligors="size", defaults="sum")
OPTIONS = {
    "margin": 0.75,
    "floor": 0.004,
    "exposure": APPLICATION["ead"],
    "lgd": APPLICATION["lgd"],
    "rng": 0,
}


@pytest.fixture(scope="module")
def curve():
    options = {"margin_a": 0.1, "margin_b": 0.05, "master_scale": SCALE}
    return bp.calibrate(REFERENCE, APPLICATION["pd"], target=HISTORY, **options, **OPTIONS)


@pytest.mark.parametrize("reference", [REFERENCE, bp.Reference.from_prevalence(0.02)])
def test_add_ons_and_the_final_loss_match_sums_over_rows(reference):
    plain, result = (
        bp.calibrate(reference, APPLICATION["pd"], target=(0.02, 0.03), **add_ons, **OPTIONS)
        for add_ons in ({}, {"margin_a": 3, "margin_b": 0.05})
    )
    before, rows = plain.recalibrate(APPLICATION["pd"]), result.recalibrate(APPLICATION["pd"])
    np.testing.assert_allclose(rows["margin_b"], 0.05 * before["probability"])
    np.testing.assert_allclose(rows["margin_c"], before["with_margin"] - before["probability"])
    expected = (before["with_margin"] + 3.05 * before["probability"]).clip(0.004, 1)
    np.testing.assert_allclose(rows["with_floor"], expected)
    assert result.final_expected_loss == pytest.approx(
        APPLICATION["ead"] * APPLICATION["lgd"] @ expected
    )
    assert result.exposure.expected_loss == plain.exposure.expected_loss


@pytest.mark.parametrize("value", [-0.1, 10, np.nan, "5%"])
def test_an_invalid_add_on_is_rejected(value):
    with pytest.raises(bp.InputError, match="margin_b is"):
        bp.calibrate(REFERENCE, APPLICATION["pd"], margin_b=value)


def test_the_cell_table_reproduces_every_pd_and_count(curve):
    cells, scores = tabulate_cells(curve, 0), APPLICATION["pd"].to_numpy()[:, None]
    low, high = cells["score_from"].to_numpy(), cells["score_to"].to_numpy()
    is_member = ((low < scores) & (scores < high)) | ((low == high) & (scores == low))
    np.testing.assert_array_equal(is_member.sum(axis=0), cells["population"])
    expected = curve.recalibrate(APPLICATION["pd"])["probability"]
    np.testing.assert_allclose(is_member @ cells["probability"], expected)
    grades = curve.recalibrate(DEVELOPMENT["pd"])["master_grade"]
    expected = DEVELOPMENT["default"].groupby(grades, observed=True).agg(["size", "sum"])
    np.testing.assert_allclose(tabulate_reference_counts(curve).iloc[:, :2], expected)


def test_the_printed_call_has_the_values_of_options_and_runs(curve):
    page = render_page(curve)
    assert f"{100 * SCALE['high'][1]:g}%" in page.get_texts("td")
    assert eval(curve.audit.options["target"])["defaults"] == HISTORY["defaults"].tolist()
    data = {"reference": REFERENCE, "new_scores": APPLICATION["pd"], "exposure": APPLICATION["ead"]}
    repeated = eval(page.get_texts("pre")[0], {"bp": bp, "lgd": APPLICATION["lgd"], **data})
    pd.testing.assert_frame_equal(repeated.table(), curve.table())


def test_a_validation_has_the_exposure_intervals_of_its_calibration(curve):
    validation = bp.validate(curve, APPLICATION, exposure="ead", lgd="lgd")
    pd.testing.assert_frame_equal(validation.exposure.table(), curve.exposure.table())


def test_recalibrate_applies_a_saved_curve(curve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    curve.save("curve.nc")
    new = LOANS.query("year == 2016")[["loan", "pd"]]
    new.to_csv("new.csv", index=False)
    command = "recalibrate new.csv --curve curve.nc --output out.csv"
    assert main(command.split()) == 0
    expected = curve.recalibrate(new["pd"]).astype({"master_grade": int})
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), new.join(expected))
    for option in "--prevalence 5%", "--weights pd", "--by loan", "--reference-prevalence 5%":
        assert main(f"{command} {option}".split()) == 2
    assert main(command.replace("curve.nc", "new.csv").split()) == 2


def test_recalibrate_finds_the_recorded_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DEVELOPMENT.rename(columns={"pd": "points", "segment": "sector"}).to_csv("a.csv", index=False)
    command = "calibrate a.csv --reference a.csv --reference-by sector --score-column points"
    assert main(f"{command} --target 3% --save c.nc --output first.csv".split()) == 0
    assert main(["recalibrate", "a.csv", "--curve", "c.nc", "--output", "second.csv"]) == 0
    assert Path("first.csv").read_bytes() == Path("second.csv").read_bytes()


@pytest.mark.parametrize(("header", "expected"), [("pd", True), ("score", False)])
def test_an_estimate_on_pds_points_to_forecast(header, expected):
    scores = APPLICATION["pd"].rename(header)
    result = bp.estimate(REFERENCE, scores, odds="fixed", method="quadrature")
    assert (
        result.has_future_outcomes == expected == ("use forecast" in " ".join(result.list_notes()))
    )
