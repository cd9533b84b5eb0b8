"""Migrations, stability, obligor ids, segments and periods, against independent calculations."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_files import load_saved
from scipy import stats
from sklearn.metrics import roc_auc_score
from test_report import render_page

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.cli.files import reading
from bayes_prior.inputs.master_scale import read_master_scale

SCALE = bp.example("master_scale")
LOANS = bp.example("loans").query("year > 2022")
LOANS = LOANS.assign(grade=np.searchsorted(SCALE["low"], LOANS["pd"], "right"))
CURRENT, EARLIER = LOANS.query("year == 2025"), LOANS.query("year == 2023")
CURVE = LOANS.groupby("grade", as_index=False)["pd"].mean()


def get_measure(result, name, column="value"):
    return result.table().xs(name, level="grade")[column].item()


@pytest.fixture(scope="module")
def annual():
    return bp.validate(
        CURVE, LOANS, development=EARLIER, ids="obligor", by="segment", exposure="ead"
    )


def test_migrations_match_the_documented_example_of_meliora():
    start, end = np.repeat([1, 2, 3], 4), [1, 1, 2, 3, 1, 2, 2, 3, 1, 2, 3, 3]
    result = bp.compute_migrations(start, end)
    assert result.matrix.to_numpy().tolist() == [[2, 1, 1], [1, 2, 1], [1, 1, 2]]
    assert (result.upper_bandwidth, result.lower_bandwidth) == pytest.approx((0.8, 0.8))
    assert result.z_scores.loc["1", "2"] == pytest.approx(2 / np.sqrt(11))
    assert np.isnan(np.diag(result.p_values)).all()


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5) | st.none()), min_size=1))
def test_migration_statistics_match_sums_over_obligors(pairs):
    start, end = zip(*pairs, strict=True)
    result = bp.compute_migrations(start, end, grades=range(1, 6))
    assert result.exits.sum() == end.count(None)
    for sign, actual in (1, result.upper_bandwidth), (-1, result.lower_bandwidth):
        moves = [(i, j) for i, j in pairs if j and sign * (j - i) > 0]
        maximum = sum(max(i - 1, 5 - i) for i, _ in moves)
        assert actual == pytest.approx(sum(abs(i - j) for i, j in moves) / (maximum or 1))
    # The statistic is the mean of a difference of indicators, over its standard error.
    for i, j, neighbour in (2, 4, 3), (4, 1, 2):
        differences = np.array([int(b == neighbour) - (b == j) for a, b in pairs if a == i])
        is_defined = len(set(differences)) > 1
        expected = differences.mean() / stats.sem(differences, ddof=0) if is_defined else np.nan
        assert result.z_scores.iloc[i - 1, j - 1] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("end", "grades", "message"),
    [
        (["A", "X"], ["A", "B"], "grades lacks X"),
        (["A", "B"], ["A", "B", "A"], "grades repeats A"),
        (["good", "poor"], None, "order of the grades"),
        (["A"], ["A", "B"], "1 end grades for 2 rows"),
    ],
)
def test_invalid_migrations_are_rejected(end, grades, message):
    with pytest.raises(bp.InputError, match=message):
        bp.compute_migrations(["A", "B"], end, grades=grades)


def test_the_matrix_matches_a_join_of_two_years(annual):
    before = LOANS.query("year == 2024")
    joined = before.merge(CURRENT, "left", "obligor").query("default_x == 0")
    expected = pd.crosstab(joined["grade_x"], joined["grade_y"])
    np.testing.assert_array_equal(annual.migrations.matrix, expected)
    np.testing.assert_array_equal(annual.migrations.obligors, before.groupby("grade").size())
    assert annual.migrations.exits.sum() == joined["grade_y"].isna().sum()
    assert annual.migrations.entries.sum() == (~CURRENT["obligor"].isin(before["obligor"])).sum()
    assert bp.validate(CURVE, LOANS.query("year != 2024"), ids="obligor").migrations is None


def test_a_reversed_ranking_fails_the_stability_check():
    loans = pd.concat([CURRENT, CURRENT.assign(year=2026, grade=9 - CURRENT["grade"])])
    check = bp.validate(CURVE, loans, ids="obligor").checks["migrations"]
    assert not check.passed
    assert ("2", "7") in check.figures["failed"]


def test_measures_match_scikit_learn_scipy_and_delong(annual):
    auc = roc_auc_score(CURRENT["default"], CURRENT["grade"])
    assert get_measure(annual, "AUC") == pytest.approx(auc)
    gini = stats.somersd(pd.crosstab(CURRENT["default"], CURRENT["grade"])).statistic
    assert get_measure(annual, "Gini") == pytest.approx(gini)
    defaulted, non_defaulted = (
        CURRENT["grade"][CURRENT["default"] == flag].to_numpy() for flag in (1, 0)
    )
    kernel = np.heaviside(defaulted[:, None] - non_defaulted, 0.5)
    error = np.hypot(stats.sem(kernel.mean(axis=0)), stats.sem(kernel.mean(axis=1)))
    assert get_measure(annual, "AUC standard error") == pytest.approx(error)
    sizes = [table.groupby("grade").size() for table in (CURRENT, EARLIER)]
    divergence = stats.entropy(*sizes) + stats.entropy(*sizes[::-1])
    assert get_measure(annual, "population stability index") == pytest.approx(divergence)
    exposures = CURRENT.groupby("grade")["ead"].sum()
    np.testing.assert_allclose(annual.grades["exposure"], exposures)
    herfindahl = 1 + np.log((stats.variation(exposures) ** 2 + 1) / 8) / np.log(8)
    assert get_measure(annual, "Herfindahl index by exposure") == pytest.approx(herfindahl)


@pytest.mark.parametrize(
    ("current", "development", "expected"),
    [
        ([10, 30], [30, 10], np.log(3)),  # The documented example of meliora.
        ([10, 0], [10, 10], (20 / 21 - 0.5) * np.log(20)),
    ],
)
def test_stability_index(current, development, expected):
    table = {"grade": [*"AB"], "pd": [0.1, 0.2], "defaults": [1, 0]}
    result = bp.validate(
        table, table | {"obligors": current}, development=table | {"obligors": development}
    )
    assert get_measure(result, "population stability index") == pytest.approx(expected)


@pytest.mark.parametrize("curve", [CURVE, None], ids=["by grade", "by row"])
@pytest.mark.parametrize("weights", [None, "weight"])
def test_three_facilities_count_as_one_obligor(curve, weights):
    obligors = CURRENT.assign(weight=3 - 2 * CURRENT["default"])
    facilities = pd.concat([obligors.assign(ead=obligors["ead"] / 3)] * 3).sample(frac=1)
    options = {"exposure": "ead", "weights": weights}
    result = bp.validate(curve, facilities, ids="obligor", **options)
    pd.testing.assert_frame_equal(result.table(), bp.validate(curve, obligors, **options).table())
    assert result.facility_count == 3 * len(obligors)


@pytest.mark.parametrize("curve", [{"grade": [*"AB"], "pd": [0.01, 0.1]}, None])
def test_an_obligor_has_its_worst_grade_and_any_default(curve):
    loans = {"id": [1, 1, 2, 3], "grade": [*"ABAB"], "default": [1, 0, 0, 0], "ead": [1, 2, 4, 8]}
    result = bp.validate(curve, loans | {"pd": [0.01, 0.1] * 2}, ids="id", exposure="ead")
    actual = result.grades[["obligors", "defaults", "probability", "exposure"]]
    np.testing.assert_allclose(actual, [[1, 0, 0.01, 4], [2, 1, 0.1, 11]])


def test_exposure_uses_the_curves_pds_for_loans_that_are_graded_by_their_pd():
    curve, loans = CURVE.assign(pd=2 * CURVE["pd"]), CURRENT.drop(columns="grade")
    result = bp.validate(curve, loans, master_scale=SCALE, exposure="ead", lgd="lgd")
    pds = CURRENT["grade"].map(curve.set_index("grade")["pd"])
    assert result.exposure.rate == pytest.approx(np.average(pds, weights=loans["ead"]))
    assert result.exposure.expected_loss == pytest.approx(loans["ead"] * loans["lgd"] @ pds)


def test_loans_without_grades_are_graded_on_the_forecasts_master_scale():
    forecast = load_saved(1, "forecast")
    grades = forecast.history.grades
    bounds = np.linspace(0, 1, len(grades) + 1)[1:]
    forecast = replace(forecast, master_scale=read_master_scale({"grade": grades, "high": bounds}))
    result = bp.validate(forecast, {"pd": bounds - 0.01, "default": [0] * len(grades)})
    assert result.grades["probability"].to_dict() == dict(zip(grades, forecast.pds, strict=True))


def test_each_period_and_segment_equals_its_own_validation(annual):
    options = {"ids": "obligor", "exposure": "ead"}
    alone = bp.validate(CURVE, LOANS.query("year < 2025"), development=EARLIER, **options)
    pd.testing.assert_frame_equal(annual.period_tests.loc["2024"], alone.table())
    outcomes, development = (table.query("segment == 'trade'") for table in (CURRENT, EARLIER))
    alone = bp.validate(CURVE, outcomes, development=development, **options)
    pd.testing.assert_frame_equal(annual.segment_tests.loc["trade"], alone.table())
    assert (annual.period, annual.segments["obligors"].sum()) == ("2025", len(CURRENT))


def test_a_low_segment_fails_although_the_portfolio_passes():
    table = pd.DataFrame({"grade": [*"ABAB"], "pd": [0.02, 0.1] * 2, "kind": [*"xxyy"]})
    result = bp.validate(None, table.assign(obligors=500, defaults=[18, 70, 2, 30]), by="kind")
    assert result.checks["portfolio"].passed
    assert (result.passed, result.checks["segments"].figures["too_low"]) == (False, ("x",))


def test_the_report_and_the_saved_file_have_every_part(annual, tmp_path):
    annual.save(tmp_path / "result.nc")
    loaded = bp.load(tmp_path / "result.nc")
    assert loaded.to_dict() == annual.to_dict()
    page = render_page(loaded)
    assert page.source.count("<svg") == 2
    assert {"trade", "2023", "Gini", f"{annual.migrations.counts[2, 2]:,}"} <= set(
        page.get_texts("td")
    )


@pytest.mark.parametrize("kind", ["loans", "counts"])
def test_the_command_matches_the_library(kind, annual, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reading, "BATCH_ROW_COUNT", 9000)
    CURVE.to_csv("curve.csv", index=False)
    command = "validate data.csv --curve curve.csv --by segment --json --output tests.csv"
    if kind == "loans":  # Each obligor's facilities are in different batches.
        pd.concat([LOANS, LOANS]).to_csv("data.csv", index=False)
        command += " --ids obligor --year 2025"
    else:
        groups = LOANS.groupby(["year", "segment", "grade"])["default"]
        groups.agg(obligors="size", defaults="sum").to_csv("data.csv")
    assert main(command.split()) == 0
    result = json.loads(capsys.readouterr().out)
    if kind == "loans":
        assert result["migrations"]["counts"] == annual.migrations.counts.tolist()
    rows = pd.read_csv("tests.csv").query("grade == 'portfolio' and period == 2025")
    expected = [annual.portfolio["p_value"], *annual.segments["p_value"]]
    np.testing.assert_allclose(rows["p_value"], expected)


@pytest.mark.parametrize("missing", ["", "#N/A"])
def test_a_missing_id_is_located(missing, tmp_path, capsys):
    Path(path := tmp_path / "a.csv").write_text(f"id,pd,default\n1,.1,0\n{missing},.2,1\nx,.1,0\n")
    assert main(["validate", str(path), "--ids", "id"]) == 2
    assert "line 3" in capsys.readouterr().err
