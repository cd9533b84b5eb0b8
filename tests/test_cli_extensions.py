"""Covariates, versions, raters, several scores, verdicts, joins and contrasts, from files."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, softmax
from test_report import Page

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.cli.files import reading
from bayes_prior.plot_data.mixtures import compute_mixture_data
from bayes_prior.results.formatting import format_percent, to_json_types

pytestmark = pytest.mark.usefixtures("_accept_short_chains", "_disable_retries")

SAMPLER = {"draws": 100, "tune": 100, "rng": 0}
FIT = "new.csv --reference known.csv --draws 100 --tune 100 --seed 0"
OUTPUTS = "--save fit.nc --output rows.csv --report report.html"
CLASS_COLUMNS = ["cat", "dog", "fox"]


def simulate_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": [f"m{index}" for index in range(row_count)]})
    rows["week"], rows["region"] = rng.integers(1, 4, row_count), rng.choice([*"ns"], row_count)
    rows["model"] = np.where(rows["week"] + rng.random(row_count) > 2.5, "v2", "v1")
    rows["policy"] = np.where(rows["week"] == 2, "strict", "lax")
    truth = rows["truth"] = 1 * (rng.random(row_count) < np.where(rows["region"] == "n", 0.2, 0.5))
    first, second = rng.normal(size=(2, row_count)) + 2 * truth - 1
    rows["score"], rows["points"] = expit(first).round(4), (600 - 40 * second).round()
    rows["judge"] = np.array(["PASS", "UNSURE", "FAIL"])[np.digitize(second, [-0.4, 0.4])]
    for name in "ann", "bob":
        verdicts = rows["truth"] ^ (rng.random(row_count) < 0.05).astype(int)
        rows[name] = verdicts.where(rows.index < 150).astype("Int64")
    species = rng.integers(3, size=row_count)
    rows["species"] = np.array(CLASS_COLUMNS)[species]
    logits = rng.normal(size=(row_count, 3)) + 2 * np.eye(3)[species]
    rows[CLASS_COLUMNS] = softmax(logits, axis=1).round(6)
    return rows


KNOWN, NEW = simulate_rows(500, 1).rename(columns={"truth": "label"}), simulate_rows(600, 2)


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    KNOWN.to_csv("known.csv", index=False)
    NEW.to_csv("new.csv", index=False)


@pytest.fixture
def run_json(capsys):
    def run_json(command):
        assert main([*shlex.split(command), "--json", "--traceback"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return run_json


@pytest.fixture
def get_error(capsys):
    def get_error(command):
        assert main(shlex.split(command)) == 2
        return capsys.readouterr().err

    return get_error


@pytest.fixture(scope="module")
def reference():
    return bp.Reference.from_scores(KNOWN["score"], KNOWN["label"])


def assert_same_fit(fields, expected):
    assert fields["prevalence"] == expected.to_dict()["prevalence"]


def assert_rows_match(expected, path="rows.csv"):
    np.testing.assert_allclose(pd.read_csv(path).iloc[:, -expected.shape[1] :], expected)


def test_versions_and_covariates_match_the_library(run_json, monkeypatch):
    monkeypatch.setattr(reading, "BATCH_ROW_COUNT", 250)
    options = "--periods week --versions model --covariates policy --change 1..2 3 --metrics"
    fields = run_json(f"estimate {FIT} {options} --confidence-intervals {OUTPUTS}")
    versions = {
        name: bp.Reference.from_scores(rows["score"], rows["label"])
        for name, rows in KNOWN.groupby("model")
    }
    groups = {"periods": NEW["week"].astype(str), "versions": NEW["model"]}
    expected = bp.estimate(
        bp.Reference.from_versions(versions),
        NEW["score"],
        covariates=NEW[["policy"]],
        **groups,
        **SAMPLER,
    )
    saved = bp.load("fit.nc")
    np.testing.assert_allclose(saved.prevalence.draws, expected.prevalence.draws)
    assert fields["changes"][0]["median"] == pytest.approx(expected.change([1, 2], 3).median)
    assert [row.pop("version") for row in fields["metrics"]][::6] == list(saved.axis.versions)
    assert fields["metrics"] == to_json_types(saved.compute_metrics(NEW["score"], **groups))
    lows = [row["low"] for row in fields["root_intervals"]]
    np.testing.assert_allclose(lows, expected.total_odds.interval()[0])
    assert_rows_match(expected.recalibrate(NEW["score"], **groups))
    run_json("recalibrate new.csv --curve fit.nc --output again.csv")
    assert Path("again.csv").read_text() == Path("rows.csv").read_text()
    assert run_json("verify fit.nc")["verified"]

    page, effects = Page(Path("report.html")), expected.parameters["covariate_effect"]
    assert page.get_texts("td", "covariates")[:2] == ["policy=strict", f"{np.median(effects):+.3g}"]
    sizes = NEW["model"].value_counts().sort_index()
    assert page.get_texts("td", "versions")[1::3] == list(map(str, sizes))
    ax = bp.plots.periods(saved, Figure().add_subplot())
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "2", "3"]
    ax = bp.plots.curve(saved, Figure().add_subplot(), group="2, v2")
    assert ax.get_title("left").endswith("2, v2")


def test_versions_of_several_classes_with_unscored_rows(run_json):
    rows = NEW.copy()
    rows.loc[:29, CLASS_COLUMNS] = np.nan
    rows.to_csv("new.csv", index=False)
    options = "--class-columns cat,dog,fox --label-column species --versions model"
    run_json(f"estimate {FIT} {options} {OUTPUTS}")
    saved = bp.load("fit.nc")
    assert saved.counts.unscored_counts.sum() == 30
    assert_rows_match(saved.recalibrate(rows[CLASS_COLUMNS], versions=rows["model"]))
    run_json("recalibrate new.csv --class-columns cat,dog,fox --curve fit.nc --output again.csv")
    assert Path("again.csv").read_text() == Path("rows.csv").read_text()


def test_several_scores_match_the_library(run_json):
    fields = run_json(f"estimate {FIT} --score-columns score judge --odds fixed {OUTPUTS}")
    table = NEW[["score", "judge"]]
    combined = bp.Reference.from_multiple_scores(KNOWN[["score", "judge"]], KNOWN["label"])
    expected = bp.estimate(combined, table, odds="fixed", **SAMPLER)
    assert_same_fit(fields, expected)
    run_json("recalibrate new.csv --curve fit.nc --output again.csv")
    assert_rows_match(expected.recalibrate(table), "again.csv")


def test_exact_labels_give_confidence_intervals(run_json):
    options = "--audit-labels ann --confidence-intervals --draws 100 --tune 100 --seed 0"
    fields = run_json(f"estimate new.csv {options} {OUTPUTS}")
    expected = bp.estimate(None, NEW["score"], labels=NEW["ann"], **SAMPLER)
    assert fields["label_intervals"] == to_json_types(expected.compute_label_intervals())
    cells = Page(Path("report.html")).get_texts("td", "label-intervals")
    assert format_percent(fields["label_intervals"][1]["low"]) in cells


def test_several_scores_and_raters_without_a_reference(run_json):
    options = "--score-columns score,points --rater-columns ann bob --confidence-intervals"
    fields = run_json(f"estimate new.csv {options} --draws 100 --tune 100 --seed 0 {OUTPUTS}")
    expected = bp.estimate(None, NEW[["score", "points"]], labels=NEW[["ann", "bob"]], **SAMPLER)
    assert_same_fit(fields, expected)
    assert "label_intervals" not in fields
    page, accuracy = Page(Path("report.html")), expected.parameters["rater_accuracy"][:, 1, 1]
    assert page.get_texts("td", "raters")[-5:-2] == [
        "bob",
        "1",
        format_percent(np.median(accuracy)),
    ]

    NEW.drop(columns=["ann", "bob"]).to_csv("new.csv", index=False)
    NEW[["id", "ann", "bob"]].iloc[149::-1].to_csv("labels.csv", index=False)
    options += " --labels labels.csv --join-on id --draws 100 --tune 100 --seed 0"
    assert_same_fit(run_json(f"estimate new.csv {options}"), expected)


def test_joined_labels_with_stated_errors_match_the_library(run_json, reference, monkeypatch):
    monkeypatch.setattr(reading, "BATCH_ROW_COUNT", 250)
    labelled = NEW.sample(80, random_state=0).rename(columns={"truth": "label"})[["label", "id"]]
    labelled[:50].to_csv("one.csv", index=False)
    labelled[40:].to_excel("two.xlsx", index=False)
    options = "--label-sensitivity 95/100 --label-specificity 98% --save fit.nc"
    fields = run_json(f"estimate {FIT} --labels one.csv --labels two.xlsx --join-on id {options}")
    errors = {"label_sensitivity": "95/100", "label_specificity": 0.98}
    labels = labelled["label"].reindex(NEW.index)
    expected = bp.estimate(reference, NEW["score"], labels=labels, **errors, **SAMPLER)
    assert fields["prevalence"] == pytest.approx(expected.to_dict()["prevalence"])
    assert run_json("verify fit.nc")["verified"]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("m1,1\nx9,0", "", ["'x9'", "line 3 of labels.csv"]),
        ("m1,1\nm2,0\nm1,1", "", ["'m1'", "line 2 of", "line 4 of"]),
        ("m1,1\n,0", "", ["line 3 of labels.csv"]),
        ("m1,maybe", "", ["maybe", "line 2 of labels.csv"]),
        (f"m1,{1 - NEW['truth'][1]}", "--audit-labels truth", ["line 2 of", "line 3 of new.csv"]),
        ("m599,1", "", ["'m599'", "line 601 of new.csv", "line 602 of new.csv"]),
    ],
)
def test_a_failed_join_names_the_lines(get_error, text, options, expected):
    pd.concat([NEW, NEW[-1:]]).to_csv("new.csv", index=False)
    Path("labels.csv").write_text(f"id,label\n{text}\n")
    message = get_error(f"estimate {FIT} --labels labels.csv --join-on id {options}")
    assert all(part in message for part in expected), message


@pytest.mark.parametrize("column", ["score", "judge"])
def test_rows_with_no_verdict_stay_in_the_population(run_json, column):
    scores = NEW[column].astype(object)
    scores[:40] = ["", "NaN", "__invalid__", "-1", "timeout"] * 8
    rows = NEW.assign(**{column: scores})[[column, "id"]]
    rows.to_csv("new.csv", index=False)
    options = f"--score-column {column} --odds fixed"
    fields = run_json(f"estimate {FIT} {options} {OUTPUTS}")
    known = bp.Reference.from_scores(KNOWN[column], KNOWN["label"])
    assert_same_fit(fields, bp.estimate(known, scores, odds="fixed", **SAMPLER))
    assert pd.read_csv("rows.csv")["probability"].notna().sum() == fields["rows"] == len(NEW)
    assert Page(Path("report.html")).get_texts("td", "unscored")[:2] == ["600", "40"]
    for plot in bp.plots.curve, bp.plots.mixture:
        labels = [
            x.get_text() for x in plot(bp.load("fit.nc"), Figure().add_subplot()).get_xticklabels()
        ]
        assert labels[-1] == "No verdict"
        assert column == "score" or labels[:3] == ["PASS", "UNSURE", "FAIL"]
    mixture = compute_mixture_data(bp.load("fit.nc"), 0)
    assert (mixture.positive + mixture.negative)[:-1].sum() == pytest.approx(1 - 40 / 600)
    rows.to_csv("new.csv", index=False, sep=";")
    assert run_json(f"estimate {FIT} {options}")["prevalence"] == fields["prevalence"]


def test_a_number_with_the_other_decimal_mark_is_not_a_missing_verdict(get_error):
    Path("new.csv").write_text("id;score\na;0,5\nb;0.25\nc;\nd;0,75\n")
    assert "line 3 of new.csv" in get_error("estimate new.csv --audit-labels id --decimal comma")


def test_ranks_and_changes_by_segment_and_period(run_json, capsys):
    options = "--by region --periods week --rank-segments --rank-periods 2..3 --change n:1 s:1,s:2"
    options += " --threshold 0.6 --metrics-scope segment --confidence-intervals"
    assert main(f"estimate {FIT} {options} {OUTPUTS}".split()) == 0
    printed, saved = capsys.readouterr().out, bp.load("fit.nc")
    assert repr(saved.change(("n", "1"), [("s", "1"), ("s", "2")])) in printed
    groups = {"by": NEW["region"], "periods": NEW["week"]}
    metrics = saved.compute_metrics(NEW["score"], 0.6, scope="segment", **groups)
    assert f"{metrics['low']['s', 'recall']:.3f}" in printed
    error = format_percent(saved.total_odds.standard_error.sel(segment="s", period="1").item())
    assert error in printed
    assert Page(Path("report.html")).get_texts("td", "roots")[3 * 6 + 3] == error

    ax = bp.plots.rank_segments(saved, Figure().add_subplot())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["s", "n"]
    assert [bar.get_center()[0] for bar in ax.patches] == pytest.approx([1, 2])


@pytest.mark.parametrize(("option", "weeks"), [("--target newest", {3}), ("--change 1 2", {1, 2})])
def test_a_plan_labels_only_its_target(run_json, option, weeks):
    run_json(f"plan {FIT} --periods week --versions model {option} --budget 120 --output plan.csv")
    plan = pd.read_csv("plan.csv")
    assert set(plan["week"]) == weeks
    # The Horvitz-Thompson estimate of the number of eligible rows.
    row_count = NEW["week"].isin(weeks).sum()
    assert (1 / plan["inclusion_probability"]).sum() == pytest.approx(row_count, rel=0.15)


def test_a_random_plan_has_equal_inclusion_probabilities(run_json):
    run_json("plan new.csv --budget 30 --output plan.csv")
    assert set(pd.read_csv("plan.csv")["inclusion_probability"]) == {30 / len(NEW)}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--score-columns score", "--score-column."),
        ("--score-columns score points --class-columns cat,dog,fox", "--class-columns"),
        ("--rater-columns ann bob --audit-labels truth", "--audit-labels"),
        ("--audit-labels ann --label-sensitivity 90%", "--label-specificity"),
        ("--covariates policy", "--periods"),
        ("--by region --covariates week", "week"),
        ("--versions id", "versions"),
        ("--rank-segments", "--by"),
        ("--join-on id", "--labels"),
    ],
)
def test_invalid_options_are_named(get_error, options, expected):
    assert expected in get_error(f"estimate {FIT} {options}")


def test_class_columns_are_never_combined_as_several_scores(get_error):
    NEW.assign(cat=NEW["cat"] + 1).to_csv("new.csv", index=False)
    message = get_error("estimate new.csv --class-columns cat,dog,fox --audit-labels species")
    assert "line 2 of new.csv" in message
