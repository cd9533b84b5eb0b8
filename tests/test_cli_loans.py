"""The commands on loan files match the library on the aggregated tables."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_loans import (
    APPLICATION,
    BY_SCORE,
    DEVELOPMENT,
    GRADES,
    LOANS,
    REFERENCE,
    SCALE,
    aggregate_loans,
    get_figures,
)
from test_report import Page

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.cli.files import reading

TABLE = aggregate_loans(LOANS).sort_values(["year", "rank"]).drop(columns=["ead", "rank"])
YEARS = "--year 2024 --reference-year ..2023 --history-year 2019..2023 --seed 0"
CALIBRATION_OPTIONS = {"margin": 0.75, "floor": 0.004, "master_scale": SCALE, "rng": 0}


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reading, "BATCH_ROW_COUNT", 1500)
    SCALE.rename(columns={"low": "PD min", "high": "PD max"}).to_csv("scale.csv", index=False)


@pytest.fixture
def run_json(capsys):
    def run_json(command):
        assert main([*shlex.split(command), "--json"]) == 0, capsys.readouterr().err
        actual = json.loads(capsys.readouterr().out)
        return {name: value for name, value in actual.items() if name != "audit"}

    return run_json


def is_close(actual, expected):
    """Return whether the values are equal up to the rounding of batched sums."""
    if isinstance(expected, dict):
        names = expected.keys() - {"checks", "verdict"}
        return all(is_close(actual[name], expected[name]) for name in names)
    if isinstance(expected, list):
        return all(is_close(*pair) for pair in zip(actual, expected, strict=True))
    return actual == (
        pytest.approx(expected, rel=1e-7) if isinstance(expected, float) else expected
    )


def write_sheet_per_year(path):
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame({"note": ["Made by finance"]}).to_excel(workbook, sheet_name="Read me")
        for year, rows in TABLE.groupby("year"):
            rows = rows.drop(columns="year")
            rows.loc[-1] = ["Total", *rows.iloc[:, 1:].sum()]
            rows.iloc[:, :: -1 if year % 2 else 1].to_excel(
                workbook, sheet_name=f"FY{year}", index=False
            )


def pivot_years(measure):
    return TABLE.pivot(index="grade", columns="year", values=measure).loc[GRADES]


def write_sheet_per_measure(path):
    with pd.ExcelWriter(path) as workbook:
        for measure in "obligors", "defaults":
            pivot_years(measure).to_excel(workbook, sheet_name=measure.capitalize())


def write_two_header_rows(path):
    pivot_years(["obligors", "defaults"]).swaplevel(axis=1).sort_index(axis=1).rename_axis(
        index=None, columns=[None, "grade"]
    ).to_excel(path)


def write_joined_headers(path):
    table = pivot_years(["obligors", "defaults"])
    table.set_axis([f"{measure}_{year}" for measure, year in table], axis=1).to_csv(path, sep=";")


def write_measures_as_rows(path):
    table = TABLE.melt(["year", "grade"]).pivot(index=["grade", "variable"], columns="year")
    table["value"].loc[GRADES].to_excel(path)


LAYOUTS = {
    "loans.csv": lambda path: LOANS.to_csv(path, index=False),
    "loans.parquet": lambda path: LOANS.rename(columns={"default": "Default flag"}).to_parquet(
        path
    ),
    "table.csv": lambda path: TABLE.to_csv(path, index=False),
    "by_year.xlsx": write_sheet_per_year,
    "by_measure.xlsx": write_sheet_per_measure,
    "two_headers.xlsx": write_two_header_rows,
    "joined_headers.csv": write_joined_headers,
    "measures_as_rows.xlsx": write_measures_as_rows,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_is_read_in_every_role(run_json, name):
    LAYOUTS[name](name)
    actual = run_json(
        f"calibrate {name} --reference {name} --target-history {name} {YEARS} --save c.nc"
    )
    expected = bp.calibrate(REFERENCE, APPLICATION["grade"], target=DEVELOPMENT, rng=0)
    assert is_close(actual, {**get_figures(expected), "long_run": {"mean": expected.target}})
    validation = run_json(f"validate {name} --year 2024 --curve c.nc --development {name}")
    assert is_close(validation, get_figures(bp.validate(expected, APPLICATION, development=LOANS)))


@pytest.mark.parametrize("dropped", ["pd", "grade"])
def test_a_forecast_from_loans(run_json, dropped):
    LOANS.drop(columns=dropped).assign(lgd=0.5).to_csv("loans.csv", index=False)
    actual = run_json(
        "forecast loans.csv --before 2024 --profile loans.csv --profile-year 2024 --seed 0 "
        "--master-scale scale.csv --exposure ead --lgd lgd"
    )
    profile = aggregate_loans(APPLICATION).assign(lgd=0.5)
    expected = bp.forecast(aggregate_loans(DEVELOPMENT), profile, exposure="ead", lgd="lgd", rng=0)
    assert is_close(actual, get_figures(expected))


@pytest.mark.parametrize("form", ["rates", "counts", "percent", "across"])
def test_a_target_without_grades(run_json, form):
    years = TABLE.groupby("year")[["obligors", "defaults"]].sum()
    rates = (years["defaults"] / years["obligors"]).rename("Default rate")
    tables = {"rates": rates, "counts": years, "percent": rates.map("{:.8%}".format)}
    {**tables, "across": rates.to_frame().T}[form].to_csv("history.csv")
    Path("new.csv").write_text("pd\n0.01\n0.05\n")
    actual = run_json("calibrate new.csv --reference-prevalence 4% --target-history history.csv")
    assert actual["target"]["value"] == pytest.approx(rates.mean())
    assert len(actual["long_run"]["periods"]) == 6


@pytest.mark.parametrize("column", ["pd", "grade"])
@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_loans_go_through_calibration_scale_validation_and_report(run_json, column, output):
    loans = LOANS[["year", column, "default", "ead"]]
    loans.assign(default=np.where(loans["default"], "bad", "good")).to_csv("loans.csv", index=False)
    actual = run_json(
        f"calibrate loans.csv --reference loans.csv --target-history loans.csv {YEARS} "
        "--margin 75% --floor 0.4% --master-scale scale.csv --exposure ead --positive bad "
        f"--output {output} "
        "--save c.nc --report c.html --title Review --portfolio SME --author Ada --date 2025-01-31"
    )
    reference = BY_SCORE if column == "pd" else REFERENCE
    expected = bp.calibrate(
        reference,
        APPLICATION[column],
        target=DEVELOPMENT,
        exposure=APPLICATION["ead"],
        **CALIBRATION_OPTIONS,
    )
    assert is_close(actual, {**get_figures(expected), "long_run": {"mean": expected.target}})
    assert Page(Path("c.html")).get_texts("bdi")[:3] == ["SME", "2025-01-31", "Ada"]
    rows = (pd.read_csv if output.endswith("csv") else pd.read_parquet)(output)["master_grade"]
    assert (
        rows.dropna().tolist() == expected.recalibrate(APPLICATION[column])["master_grade"].tolist()
    )

    scale, options = "--master-scale scale.csv" * (column == "grade"), "--year 2024 --positive bad"
    validation = bp.validate(expected, APPLICATION, master_scale=SCALE, exposure="ead")
    for files in "loans.csv --curve c.nc", f"loans.csv --curve {output}", output:
        actual = run_json(f"validate {files} {options} {scale} --exposure ead")
        p_values = [row["p_value"] for row in actual["tests"] if row["test"] == "jeffreys"]
        assert p_values == pytest.approx(validation.table().loc["jeffreys", "p_value"].tolist())
        assert actual["exposure"]["amount"]["estimate"] == pytest.approx(validation.exposure.amount)


def test_the_final_pds_can_be_tested_in_their_master_grades(run_json):
    APPLICATION[["pd", "default"]].to_csv("loans.csv", index=False)
    steps = "--floor 2% --master-scale scale.csv --output out.csv"
    actual = run_json(f"calibrate loans.csv --reference-prevalence 4% {steps}")
    tests = run_json("validate out.csv --probability-column with_floor")["tests"]
    tests = [row for row in tests if row["test"] == "jeffreys"]
    assert [row["grade"] for row in tests] == [
        *GRADES[1:],
        "portfolio",
    ]
    assert tests[-1]["probability"] == pytest.approx(actual["portfolio"]["with_floor"])


def test_suffixed_output_columns_are_validated(run_json):
    APPLICATION[["pd", "default"]].assign(probability=0.5).to_csv("loans.csv", index=False)
    run_json("calibrate loans.csv --reference-prevalence 4% --target 3% --output out.csv")
    rows = {row["grade"]: row for row in run_json("validate out.csv")["tests"]}
    assert rows["portfolio"]["probability"] == pytest.approx(0.03)


def test_a_saved_result_by_segment_is_validated(run_json):
    loans = LOANS.drop(columns="grade").assign(region=np.resize(["north", "south"], len(LOANS)))
    loans.to_csv("loans.csv", index=False)
    files = "loans.csv --year 2024 --reference loans.csv --reference-by region --save c.nc"
    actual = run_json(f"calibrate {files} --target 3% --exposure ead")
    validation = run_json("validate loans.csv --year 2024 --curve c.nc --by region --exposure ead")
    portfolio = next(row for row in validation["tests"] if row["grade"] == "portfolio")
    assert portfolio["probability"] == pytest.approx(0.03)
    amounts = [result["exposure"]["amount"]["estimate"] for result in (actual, validation)]
    assert amounts[0] == pytest.approx(amounts[1])


def test_no_defaults_and_no_target(run_json):
    Path("a.csv").write_text("grade,obligors,defaults\nA,100,0\nB,400,0\nC,300,0\n")
    for option, bounds in ("", [0.287, 0.328, 0.765]), ("--asset-correlation 12%", [0.864, 0.962]):
        actual = run_json(f"calibrate a.csv --reference a.csv --level 90% {option}")["curve"]
        assert [round(100 * row["pluto_tasche"], 3) for row in actual[: len(bounds)]] == bounds


def test_loans_by_pd_without_a_default_go_into_the_master_scales_grades(run_json):
    Path("a.csv").write_text(
        "pd,default\n" + "0.005,0\n" * 100 + "0.02,0\n" * 400 + "0.05,0\n" * 300
    )
    actual = run_json("calibrate a.csv --reference a.csv --level 90% --master-scale scale.csv")[
        "curve"
    ]
    assert [round(100 * row["pluto_tasche"], 3) for row in actual] == [0.287, 0.328, 0.765, 100]


def test_a_master_scale_orders_a_table_that_is_sorted_by_name(run_json):
    TABLE.sort_values("grade").to_csv("a.csv", index=False)
    actual = run_json("calibrate a.csv --year 2024 --reference a.csv --master-scale scale.csv")
    assert [row["grade"] for row in actual["curve"]] == GRADES


def test_loans_by_pd_keep_their_years_for_the_cycle(run_json):
    LOANS.drop(columns="grade").to_csv("loans.csv", index=False)
    command = "calibrate loans.csv --reference loans.csv --reference-year ..2023 --year 2024"
    actual = run_json(f"{command} --asset-correlation 3% --seed 0")
    graded = bp.calibrate(REFERENCE, APPLICATION["grade"], asset_correlation=0.03, rng=0)
    relative_bounds = [
        actual["target"][bound] / actual["target"]["value"] for bound in ("low", "high")
    ]
    assert relative_bounds == pytest.approx(np.array(graded.interval()) / graded.target, rel=0.03)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("validate flags.csv", "neither 0 nor 1 ('2'), first at line 4 of flags.csv"),
        ("validate table.csv --year 2024", "no column 'probability' or 'pd'"),
        ("calibrate flags.csv --reference-prevalence 4% --lgd pd", "--lgd needs --exposure"),
        ("calibrate flags.csv --reference-prevalence 4% --title A", "--title needs --report"),
        ("calibrate flags.csv --reference-prevalence 4% --master-scale table.csv", "low or high"),
        ("calibrate table.csv --year 2024 --reference table.csv --weights w", "not a column"),
        ("calibrate counts.csv --reference counts.csv", "no column obligors"),
        ("calibrate flags.csv --relative-odds --target-history rates.csv", "line 3 of rates.csv"),
        ("forecast book.xlsx --backtest", "row 3 of book.xlsx (sheet 2021)"),
    ],
)
def test_invalid_files_report_the_cause(capsys, command, message):
    Path("flags.csv").write_text("pd,default\n0.1,0\n0.2,1\n0.3,2\n")
    Path("counts.csv").write_text("grade,n,defaults\nA,100,0\nB,400,0\n")
    Path("rates.csv").write_text("year,default_rate\n2022,0.9\n2023,1.4\n2024,2.1\n")
    TABLE.to_csv("table.csv", index=False)
    with pd.ExcelWriter("book.xlsx") as workbook:
        for year, count in (2020, 5), (2021, "many"):
            rows = pd.DataFrame({"grade": [*"AB"], "obligors": 100, "defaults": [1, count]})
            rows.to_excel(workbook, sheet_name=str(year), index=False)
    assert main(shlex.split(command)) == 2
    assert message in (error := capsys.readouterr().err), error
