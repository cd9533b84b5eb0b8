"""Each command returns the numbers of the library function that it calls."""

import hashlib
import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.cli.files import reading
from bayes_prior.cli.inputs import Inputs
from bayes_prior.reference.population_rows import Batches
from bayes_prior.results.formatting import format_percent

pytestmark = pytest.mark.usefixtures("_accept_short_chains")

QUADRATURE = "--method quadrature --seed 0"
SHORT_RUN = "--draws 500 --seed 0"
SPAM_COMMAND = "estimate spam_population.csv --reference spam_reference.csv --seed 0"
GRADE_ARGUMENTS = "ratings.csv --year 2010 --reference ratings.csv --reference-year 2009"


@pytest.fixture(autouse=True)
def _write_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("spam_reference", "spam_population", "ratings"):
        bp.example(name).to_csv(f"{name}.csv", index=False)


@pytest.fixture
def run_json(capsys):
    def run_json(command, status=0):
        assert main([*shlex.split(command), "--json"]) == status, capsys.readouterr().err
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return run_json


@pytest.fixture
def capture_call(monkeypatch, capsys):
    """Run a command until it calls the library function, and return that call's arguments."""

    def capture_call(command, function_name="estimate"):
        calls = []

        def record_call(*data, **options):
            if isinstance(data[-1], Batches):
                data = (data[0], *data[-1].map_batches(lambda rows: rows))
            calls.append((*data, options))
            raise KeyboardInterrupt

        monkeypatch.setitem(vars(bp), function_name, record_call)
        assert main(shlex.split(command)) == 130, capsys.readouterr().err
        return calls[0]

    return capture_call


def get_fields(result):
    fields = result if isinstance(result, dict) else result.to_dict()
    return {name: value for name, value in fields.items() if name != "audit"}


def select_year(year):
    return bp.example("ratings").query(f"year == {year}")


def build_grade_reference(year):
    return bp.Reference.from_grades(
        *(select_year(year)[column] for column in ("grade", "obligors", "defaults"))
    )


def test_total_odds_matches_analytic_root(run_json):
    Path("a.csv").write_text("score\n" + "0.75\n" * 40 + "0.25\n" * 60)
    actual = run_json(f"estimate a.csv --reference-prevalence 50% {QUADRATURE}")
    assert actual["total_odds"]["prevalence"] == pytest.approx(0.3, abs=1e-10)
    Path("b.csv").write_text(f"score,n\n{1 / 3},40\n3,60\n")
    actual = run_json(f"estimate b.csv --relative-odds --counts n {QUADRATURE}")
    assert actual["total_odds"]["prevalence"] == pytest.approx(0.3, abs=1e-10)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("--draws 500", {"draws": 500}),
        ("--prior 1%,0.05 --odds fixed", {"prior": (0.01, 0.05), "odds": "fixed"}),
        ("--odds estimated --method quadrature", {"odds": "estimated", "method": "quadrature"}),
        ("--prior-beta 2,50 --odds fixed", {"prior": stats.beta(2, 50), "odds": "fixed"}),
    ],
)
def test_estimate_matches_python_and_ignores_the_labels(
    run_json, spam_reference, arguments, options
):
    population = bp.example("spam_population")["score"]
    expected = bp.estimate(spam_reference, population, rng=0, **options)
    assert get_fields(run_json(f"{SPAM_COMMAND} {arguments}")) == get_fields(expected)


def test_audit_labels_weights_and_renamed_columns(run_json):
    reference_rows, population = bp.example("spam_reference"), bp.example("spam_population")
    reference_rows["label"] = reference_rows["label"].map({0: "ham", 1: "spam"})
    population["label"] = (
        population["label"].map({0: "ham", 1: "spam"}).where(population.index < 100)
    )
    population["w"] = 1 + population.index % 3
    reference_rows.set_axis(["old", "class"], axis=1).to_csv("known.csv")
    population.to_csv("new.csv", na_rep="NA")
    actual = run_json(
        f"estimate new.csv --reference known.csv {SHORT_RUN} "
        "--score-column old --score-column score "
        "--label-column class --positive spam --audit-labels label --weights w"
    )
    reference = bp.Reference.from_scores(
        reference_rows["score"], reference_rows["label"], positive="spam"
    )
    columns = {"labels": population["label"], "weights": population["w"]}
    expected = bp.estimate(reference, population["score"], draws=500, rng=0, **columns)
    assert get_fields(actual) == get_fields(expected)


def test_result_is_identical_in_every_format(run_json, monkeypatch):
    monkeypatch.setattr(reading, "BATCH_ROW_COUNT", 500)
    population = bp.example("spam_population")
    population.to_parquet("a.parquet", row_group_size=333)
    population.to_excel("a.xlsx")
    population.to_csv("a.csv.gz", sep=";", decimal=",")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(population.to_parquet())))
    first, *others = (
        get_fields(run_json(f"estimate {name} --reference-prevalence 0.4 {QUADRATURE}"))
        for name in ("spam_population.csv", "a.parquet", "a.xlsx", "a.csv.gz", "-")
    )
    assert first["rows"] == len(population)
    assert others == [first] * 4


def test_grades_as_a_table_or_one_row_per_obligor(run_json):
    current = select_year(2010)
    counts = {"counts": current["obligors"], "draws": 500, "rng": 0}
    expected = get_fields(bp.estimate(build_grade_reference(2009), current["grade"], **counts))
    assert get_fields(run_json(f"estimate {GRADE_ARGUMENTS} {SHORT_RUN}")) == expected
    current["grade"].repeat(current["obligors"]).to_csv("each.csv", index=False)
    select_year(2009).sort_values("grade").to_csv("by_name.csv", index=False)
    assert (
        get_fields(run_json(f"estimate each.csv --reference by_name.csv {SHORT_RUN}")) == expected
    )


def test_the_audit_record_reproduces_a_run_without_a_seed(run_json):
    Path("spam_population.csv").rename("it's new.csv")
    first = run_json('estimate "it\'s new.csv" --reference spam_reference.csv --odds estimated')
    digest = hashlib.sha256(Path("it's new.csv").read_bytes()).hexdigest()
    assert first["audit"]["inputs"]["population"] == digest
    assert f"--seed {first['audit']['seed']}" in first["audit"]["command"]
    assert get_fields(
        run_json(first["audit"]["command"].removeprefix("bayes-prior"))
    ) == get_fields(first)


def test_audit_record_adds_file_digests(run_json, spam_reference):
    population, options = bp.example("spam_population")["score"], {"prior": (0.01, 0.2), "rng": 0}
    expected = bp.estimate(spam_reference, population, odds="fixed", **options).audit
    actual = run_json(f"{SPAM_COMMAND} --prior 1%,20% --odds fixed")["audit"]
    assert actual["options"] == dict(expected.options)
    assert set(expected.inputs.values()) < set(actual["inputs"].values())


def test_sampler_options_and_odds_are_forwarded(capture_call):
    *_, options = capture_call(
        f"{SPAM_COMMAND} --draws 50 --tune 70 --target-accept 95% --odds drifting"
    )
    expected = {"draws": 50, "tune": 70, "target_accept": 0.95, "odds": "drifting"}
    assert expected.items() <= options.items()
    for function_name, arguments in (
        ("forecast", "--profile ratings.csv --profile-year 2025"),
        ("backtest", "--backtest"),
    ):
        assert (
            capture_call(f"forecast ratings.csv {arguments} --draws 50", function_name)[-1]["draws"]
            == 50
        )


def test_a_reference_drawn_by_class_takes_its_real_prevalence(capture_call):
    reference, *_ = capture_call(f"{SPAM_COMMAND} --reference-prevalence 3%")
    assert (reference.is_labelled, reference.prevalence) == (True, pytest.approx(0.03))


@pytest.mark.parametrize("option", [[], ["--traceback"]])
def test_internal_error_prints_traceback_on_request(capsys, monkeypatch, option):
    monkeypatch.setitem(vars(bp), "estimate", lambda *_, **__: 1 / 0)
    assert main([*SPAM_COMMAND.split(), *option]) == 3
    assert ("Traceback (most recent" in capsys.readouterr().err) == bool(option)


def test_totals_and_ranks_in_files_by_grade(capture_call):
    Path("a.csv").write_text(
        "grade,obligors,defaults,rank\nWatch,300,12,2\nPass,1000,3,1\nTotal performing,1300,15,\n"
        "Doubtful,100,20,3\nTotal loss,40,30,4\nSumme,1440,65,\nMean,360,16.25,\n"
    )
    reference, rows, _ = capture_call("estimate a.csv --reference a.csv")
    assert reference.grades == ("Pass", "Watch", "Doubtful", "Total loss")
    assert rows.counts.tolist() == [300, 1000, 100, 40]
    Path("a.csv").write_text("grade,obligors,defaults,rank\nA,90,1,1\nB,90,5,2\nBB,90,9,3\n")
    assert capture_call("estimate a.csv --reference a.csv")[0].grades == ("A", "B", "BB")


def test_period_format_resolves_ambiguous_dates(capture_call, capsys):
    Path("a.csv").write_text("score,day\n0.1,01/02/2026\n0.2,02/01/2026\n")
    command = "estimate a.csv --reference-prevalence 0.4 --periods day"
    assert main(command.split()) == 2
    assert "--period-format" in capsys.readouterr().err
    _, rows, _ = capture_call(f"{command} --period-format %d/%m/%Y")
    assert rows.periods.tolist() == ["2026-02-01", "2026-01-02"]


def test_strict_turns_a_failed_check_into_status_1(run_json):
    Path("low.csv").write_text("score\n" + "0.01\n" * 50)
    command = f"estimate low.csv --reference-prevalence 0.5 {QUADRATURE}"
    assert not run_json(command)["passed"]
    assert not run_json(f"{command} --strict", 1)["total_odds"]["exists"]


def test_segments_and_periods_are_forwarded_as_text(capture_call):
    Path("a.csv").write_text("score,part\n0.1,01\n0.2,NA\n")
    _, rows, options = capture_call("estimate a.csv --reference-prevalence 0.4 --by part")
    assert (rows.by.tolist(), options["by"]) == (["01", "NA"], "part")
    _, rows, _ = capture_call(
        "estimate " + GRADE_ARGUMENTS.replace("--year 2010", "--periods year")
    )
    assert rows.periods.tolist() == bp.example("ratings")["year"].astype(str).tolist()


def test_classes_are_forwarded_in_the_given_order(capture_call):
    Path("a.csv").write_text("p_a,p_b,p_c\n0.2,0.3,0.5\n0.1,0.1,0.8\n")
    reference, rows, options = capture_call(
        "estimate a.csv --reference-prevalence 50%,0.3,0.2 --class-columns p_c,p_a,p_b "
        "--class-labels c,a,b --prior-dirichlet 1,2,3"
    )
    assert (reference.classes, options["prior"]) == (("c", "a", "b"), (1, 2, 3))
    np.testing.assert_allclose(reference.prevalence, [0.5, 0.3, 0.2])
    assert rows.scores.tolist() == [[0.5, 0.2, 0.3], [0.8, 0.1, 0.1]]


@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        ("--target 2%", 0.02),
        ("--target-beta 2,98", stats.beta(2, 98)),
        ("--target-history ratings.csv", bp.example("ratings")),
    ],
)
def test_calibrate_matches_python(run_json, arguments, target):
    options = {"counts": select_year(2010)["obligors"], "margin": 0.75, "floor": 0.0003, "rng": 0}
    expected = bp.calibrate(
        build_grade_reference(2009), select_year(2010)["grade"], target=target, **options
    )
    actual = run_json(
        f"calibrate {GRADE_ARGUMENTS} {arguments} --margin 75% --floor 0.03% --seed 0"
    )
    assert get_fields(actual) == get_fields(expected)


def test_target_interval_is_preserved(run_json):
    actual = run_json(f"calibrate {GRADE_ARGUMENTS} --target 1%,3% --smoother qmm")["target"]
    assert [actual["low"], actual["high"]] == pytest.approx([0.01, 0.03], rel=0.01)


def test_calibrated_segments_average_the_target(run_json):
    for name in ("spam_reference", "spam_population"):
        bp.example(name).assign(part=lambda rows: rows.index % 2).to_csv(f"{name}.csv")
    run_json(
        "calibrate spam_population.csv --reference spam_reference.csv --reference-by part "
        "--target 5% --output out.csv"
    )
    assert pd.read_csv("out.csv")["probability"].mean() == pytest.approx(0.05, abs=1e-10)


def test_a_pd_curve_with_obligors_is_calibrated_for_its_obligors(run_json):
    Path("curve.csv").write_text("Grade,PD,Obligors\nA,0.001,900\nB,0.02,90\nC,0.2,10\n")
    run_json(
        "calibrate curve.csv --score-column pd --reference-prevalence 1% --target 1.5% "
        "--output o.csv"
    )
    actual = pd.read_csv("o.csv")
    assert np.average(actual["probability"], weights=actual["Obligors"]) == pytest.approx(0.015)


def test_forecast_matches_python(run_json):
    expected = bp.forecast(bp.example("ratings").query("year < 2010"), select_year(2010), rng=0)
    actual = run_json(
        "forecast ratings.csv --before 2010 --profile ratings.csv --profile-year 2010 --seed 0 "
        "--output out.csv"
    )
    assert get_fields(actual) == get_fields(expected)
    pd.testing.assert_frame_equal(
        pd.read_csv("out.csv", index_col="grade"), expected.table(), check_dtype=False
    )


@pytest.mark.parametrize(("before", "is_noted"), [(2010, False), (2011, True)])
def test_a_profile_from_inside_the_history_is_noted(capture_call, before, is_noted, monkeypatch):
    notes = []
    monkeypatch.setattr(Inputs, "print_note", lambda _, message: notes.append(message))
    select_year(2010).to_csv("profile.csv", index=False)
    capture_call(f"forecast ratings.csv --before {before} --profile profile.csv", "forecast")
    assert any("add --before 2010" in message for message in notes) == is_noted


def test_backtest_writes_every_forecast(run_json):
    run_json("forecast ratings.csv --backtest --before 2004 --min-history 3 --output out.parquet")
    actual, rate = pd.read_parquet("out.parquet"), select_year(2003)[["defaults", "obligors"]].sum()
    assert set(actual["period"]) == {"2003"}
    assert set(actual["realised"]) == {rate["defaults"] / rate["obligors"]}


def test_validate_takes_a_saved_result_or_a_table(run_json):
    run_json(f"calibrate {GRADE_ARGUMENTS} --target 2% --save saved.nc --output curve.xlsx")
    saved = bp.load("saved.nc")
    assert saved.audit.command.startswith("bayes-prior calibrate")
    actual = run_json("validate ratings.csv --year 2010 --curve saved.nc")
    assert get_fields(actual) == get_fields(bp.validate(saved, select_year(2010)))
    table = run_json(
        "validate ratings.csv --year 2010 --curve curve.xlsx --curve-year 2010 "
        "--development ratings.csv --development-year 2009"
    )
    expected = [row["p_value"] for row in actual["tests"]]
    assert [row["p_value"] for row in table["tests"]] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("estimate none.csv --relative-odds", "no file none.csv"),
        ("estimate bad.csv", "Give --reference FILE"),
        ("estimate . --relative-odds", "have different columns"),
        ("estimate - --reference -", "Only one file can be standard input"),
        ("estimate bad.csv --reference-prevalence 4", "0.04 or 4%"),
        ("estimate bad.csv --reference-prevalence 4%", "(1.5), first at line 4 of bad.csv"),
        ("estimate bad.csv --reference bad.csv", "Name it with --positive."),
        ("estimate bad.csv --relative-odds --positive a", "--positive needs --reference"),
        ("estimate bad.csv --reference-prevalence 0.2,0.3,0.5", "--class-columns"),
        ("estimate ratings.csv --reference ratings.csv --reference-year 1999", "--reference-year"),
        ("estimate ratings.csv --reference ratings.csv --reference-year 2009", "with --year"),
        (f"{SPAM_COMMAND} --method quadrature --by label", "use --method nuts"),
        ("forecast ratings.csv --profile ratings.csv", "with --profile-year"),
        ("forecast ratings.csv --backtest --before 2000", "2001, 2002"),
        ("validate ratings.csv --curve pds.csv", "Unknown grade"),
        ("validate swapped.csv --curve pds.csv", "line 3 of swapped.csv"),
        ("validate short.csv --curve pds.csv", "grades add to 30"),
    ],
)
def test_invalid_input_exits_with_status_2_and_a_message(capsys, command, message):
    Path("bad.csv").write_text("score,label\n0.5,a\n\n1.5,b\n")
    Path("pds.csv").write_text("grade,pd\nA,0.01\nB,0.1\n")
    Path("swapped.csv").write_text("grade,obligors,defaults\nA,10,0\nB,2,20\n")
    Path("short.csv").write_text("grade,obligors,defaults\nA,10,0\nB,20,2\nTotal,40,2\n")
    assert main([*shlex.split(command), "--json"]) == 2
    out, err = capsys.readouterr()
    assert (out, message in err) == ("", True), err


def test_likely_input_errors_print_notes(capsys):
    select_year(2010).rename(columns={"obligors": "n"}).to_csv("a.csv")
    main(shlex.split("estimate a.csv --reference ratings.csv --reference-year 2009 --odds fixed"))
    assert "as one obligor" in capsys.readouterr().err
    Path("a.csv").write_text(Path("ratings.csv").read_text().replace("AAA", "AAA.", 1))
    main(["calibrate", *GRADE_ARGUMENTS.split(), "--target-history", "a.csv"])
    assert "Only one period of a.csv has grade 'AAA.'" in capsys.readouterr().err


def test_the_demo_fits_one_screen_and_shows_computed_figures(capsys, spam_posterior):
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert len(out.splitlines()) <= 32
    assert max(map(len, out.splitlines())) <= 100
    assert out.index(spam_posterior.answer()) < out.index("Assuming")
    for distribution in spam_posterior.prevalence, *spam_posterior.narrower.values():
        assert " ".join(map(format_percent, distribution.compute_band()[:, 0])) in " ".join(
            out.split()
        )
    for name in "spam_population", "flights_population":
        assert set(map(format_percent, bp.example(name).mean())) <= set(out.split())


@pytest.mark.parametrize(
    "command",
    ["", "demo", "estimate", "plan", "recalibrate", "calibrate", "forecast", "validate", "verify"],
)
def test_help_does_not_import_numpy(command):
    arguments = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "bayes_prior",
        *command.split(),
        "--help",
    ]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert process.stdout.startswith("usage: bayes-prior")
    assert "numpy" not in process.stderr


def test_broken_pipe_prints_no_error():
    arguments = [sys.executable, "-m", "bayes_prior", *SPAM_COMMAND.split(), "--odds", "fixed"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
