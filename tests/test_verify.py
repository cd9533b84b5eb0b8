"""`verify` accepts an unchanged archive, detects each kind of change, and writes nothing."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.cli.files.source import hash_file
from bayes_prior.report.commands import wrap_command
from bayes_prior.results.distribution import Distribution

LOANS = bp.example("loans").query("year > 2023").iloc[::10]
RATINGS = bp.example("ratings").query("year > 2019")
COMMANDS = {
    "estimate": "estimate loans.csv --reference loans.csv --odds fixed --method quadrature",
    "sampled": "estimate loans.csv --reference loans.csv --seed 1",
    "calibrate": "calibrate loans.csv --reference loans.csv --target 2%,3% --margin 75% --seed 1",
    "forecast": "forecast ratings.csv --before 2025 --profile ratings.csv --profile-year 2025 "
    "--draws 400 --tune 200 --seed 1",
    "backtest": "forecast ratings.csv --backtest --draws 400 --tune 200 --seed 1",
    "validate": "validate loans.csv --ids obligor --exposure ead",
}


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    LOANS.to_csv("loans.csv", index=False)
    RATINGS.to_csv("ratings.csv", index=False)


@pytest.fixture
def run_verify(capsys, tmp_path):
    """Run `verify`, require that no file changes, and return its status and findings."""

    def list_files():
        return {x: (x.stat().st_mtime_ns, x.stat().st_size) for x in tmp_path.rglob("*")}

    def run_verify(*arguments):
        capsys.readouterr()
        before = list_files()
        status = main(["verify", *(arguments or ["result.nc"]), "--json"])
        assert list_files() == before
        return status, json.loads(capsys.readouterr().out or "{}")

    return run_verify


def save_result(name, options=""):
    assert main(shlex.split(f"{COMMANDS[name]} --save result.nc {options}")) == 0
    return bp.load("result.nc")


def list_differences(findings):
    return [difference["name"] for difference in findings["comparison"]["differences"]]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_kind_of_result_is_verified(name, run_verify):
    saved = save_result(name, "--output out.csv")
    assert dict(saved.audit.outputs) == {"output": hash_file(Path("out.csv"))}
    status, findings = run_verify()
    assert (status, list_differences(findings)) == (0, [])
    assert findings["comparison"]["tolerated_count"] == 0
    # Without its command line, the result is recomputed from its stored counts.
    replace(saved, audit=replace(saved.audit, command="bp.call()")).save("result.nc")
    status, findings = run_verify()
    assert (status, list_differences(findings), findings["inputs"]) == (0, [], [])


@pytest.mark.parametrize("kind", ["grades", "segments", "given odds"])
def test_a_calibration_from_python_is_recomputed(kind, run_verify):
    scores, options = LOANS["pd"], {"target": (0.02, 0.03), "margin": 0.75}
    if kind == "grades":
        year = RATINGS.query("year == 2025")
        reference, scores = bp.Reference.from_table(RATINGS), year["grade"]
        options = {"target": RATINGS, "counts": year["obligors"], "asset_correlation": 0.1}
    elif kind == "segments":
        options["by"] = LOANS["segment"]
        reference = bp.Reference.from_scores(-scores, LOANS["default"], by=LOANS["segment"])
        scores = -scores
    else:
        reference = bp.Reference.from_prevalence(0.02)
    result = bp.calibrate(reference, scores, rng=0, **options)
    result.save("result.nc")
    status, findings = run_verify()
    assert (status, list_differences(findings)) == (0, [])
    if kind == "given odds":
        replace(result, intercepts=result.intercepts + 0.01).save("result.nc")
        assert "stored/intercepts" in list_differences(run_verify()[1])


def test_changed_and_missing_files_are_reported(run_verify):
    save_result("validate", "--output out.csv")
    Path("out.csv").write_text("edited")
    status, findings = run_verify()
    assert (status, findings["outputs"][0]["status"]) == (1, "changed")
    Path("out.csv").unlink()
    assert run_verify()[0] == 0
    Path("loans.csv").rename("moved.csv")
    status, findings = run_verify()
    assert (status, findings["inputs"][0]["status"], findings["comparison"]) == (1, "missing", None)
    assert run_verify("result.nc", "--file", "outcomes=moved.csv")[0] == 0
    assert run_verify("result.nc", "--file", "other=moved.csv")[0] == 2
    LOANS.assign(pd=LOANS["pd"] / 2).to_csv("loans.csv", index=False)
    status, findings = run_verify()
    assert (status, findings["inputs"][0]["status"]) == (1, "changed")
    assert "tests/jeffreys portfolio/p_value" in list_differences(findings)
    Path("result.nc").write_bytes(Path("result.nc").read_bytes()[:-1])
    assert run_verify()[0] == 2


def test_an_archive_is_verified_from_another_directory(run_verify, tmp_path, monkeypatch):
    Path("results").mkdir()
    assert main(f"{COMMANDS['validate']} --save results/a.nc".split()) == 0
    monkeypatch.chdir(tmp_path)
    shutil.move("work", "archive")
    assert run_verify("archive/results/a.nc")[0] == 0


def test_monte_carlo_error_is_tolerated_and_an_edit_is_not(run_verify):
    saved = save_result("calibrate")
    command = saved.audit.command.replace("--seed 1", "--seed 2")
    # Draws from another seed stand for those of another processor.
    other = replace(saved, audit=replace(saved.audit, command=command, seed=2))
    draws = Distribution(saved.target_distribution.draws * 1.02)
    replace(other, target_distribution=draws, floor=0.0).save("result.nc")
    status, findings = run_verify()
    assert findings["comparison"]["tolerated_count"] > 10
    expected = {"target/median", "target/low", "target/high", "stored/floor"}
    assert (status, set(list_differences(findings))) == (1, expected)


def test_monte_carlo_error_of_nuts_is_tolerated_and_a_shift_is_not(run_verify):
    saved = save_result("sampled")
    command = saved.audit.command.replace("--seed 1", "--seed 2")
    other = replace(saved, audit=replace(saved.audit, command=command, seed=2))
    other.save("result.nc")
    status, findings = run_verify()
    assert (status, list_differences(findings)) == (0, [])
    assert findings["comparison"]["tolerated_count"] > 10
    draws = saved.prevalence.draws
    shifted = replace(saved.prevalence, draws=draws + draws.std())
    replace(other, prevalence=shifted).save("result.nc")
    status, findings = run_verify()
    assert status == 1
    assert any("median" in name for name in list_differences(findings))


def test_an_edited_check_is_detected(run_verify):
    saved = save_result("validate")
    check = replace(saved.checks["portfolio"], message="All is well.")
    replace(saved, checks={**saved.checks, "portfolio": check}).save("result.nc")
    assert list_differences(run_verify()[1]) == ["checks/portfolio/message"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("bayes-prior validate loans.csv; touch created", 2),
        ("bayes-prior validate '$(touch created)'", 1),
        ("bayes-prior recalibrate loans.csv --curve result.nc --output created.csv", 2),
        ("bayes-prior verify result.nc", 2),
        ("bayes-prior validate --help", 2),
        ("bayes-prior validate 'unclosed", 2),
        ("bayes-prior validate -", 1),
        ("bayes-prior validate pipe", 1),
        (f"bayes-prior {COMMANDS['validate']} --output ratings.csv --report a --save b", 0),
    ],
)
def test_the_recorded_command_is_only_data(command, expected, run_verify):
    saved = save_result("validate")
    if command.endswith("pipe") and hasattr(os, "mkfifo"):
        os.mkfifo("pipe")
    replace(saved, audit=replace(saved.audit, command=command)).save("result.nc")
    assert run_verify()[0] == expected


@pytest.mark.parametrize("output", ["out.xlsx", "out.csv.gz"])
def test_the_command_in_a_report_gives_the_same_bytes(output):
    name = "estimate" if output.endswith("gz") else "validate"
    save_result(name, f'--output {output} --report report.html --title "Ada\'s  {"long " * 30}"')
    paths = [Path(x) for x in (output, "report.html", "result.nc")]
    expected = list(map(hash_file, paths))
    printed = html.unescape(re.search(r'"command">([^<]*)', paths[1].read_text("utf-8"))[1])
    assert max(map(len, printed.split("\n"))) <= 90
    assert "--date" in printed
    if name == "validate":
        assert b"2000-01-01" in zipfile.ZipFile(output).read("docProps/core.xml")
    for path in paths:
        path.unlink()
    assert main(split_in_shell(printed)) == 0
    assert list(map(hash_file, paths)) == expected


def split_in_shell(command):
    """The arguments that a POSIX shell passes for `command`."""
    script = command.replace("bayes-prior", r"printf '%s\0'", 1)
    return subprocess.check_output(["sh", "-c", script]).decode().split("\0")[:-1]


@settings(max_examples=25)
@given(st.lists(st.text("ab-'\"\\ é", max_size=130), min_size=1, max_size=4))
def test_a_wrapped_command_keeps_its_arguments_without_indentation(arguments):
    lines = wrap_command(shlex.join(["bayes-prior", *arguments])).split("\n")
    extracted = "\n".join(re.sub(" +", " ", line).strip() for line in lines)
    np.testing.assert_equal(split_in_shell(extracted), arguments)
