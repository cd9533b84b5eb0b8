"""Every option is used or rejected, and errors name options without rewriting the user's text."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.cli.options import parse_options

COMMANDS = {
    "estimate": "estimate scores.csv --reference-prevalence 40% --method quadrature --seed 0",
    "plan": "plan scores.csv --budget 5 --seed 0 --output o.csv",
    "recalibrate": "recalibrate scores.csv --reference scores.csv --prevalence 5% --output o.csv",
    "calibrate": "calibrate scores.csv --reference-prevalence 40% --target 5%,15% --seed 0",
    "forecast": "forecast history.csv --profile grades.csv --seed 0",
    "backtest": "forecast history.csv --backtest --seed 0",
    "validate": "validate grades.csv",
}
VALUES_BY_METAVAR = {
    "COLUMN": "extra",
    "NAME": "extra",
    "FILE": "other.csv",
    "YEAR": "2021",
    "N": "150",
    "A,B": "2,9",
    "A,B,C": "1,2,3",
    "LOW,HIGH": "1%,5%",
    "FORMAT": "%Y",
    "TEXT": "text",
    "LABEL": "0",
}
VALUES_BY_OPTION = {
    "--master-scale": "scale.csv",
    "--lgd": "pd",
    "--odds": "drifting",
    "--calibration-sample": "reference",
}
EXEMPT = {"--help", "--json", "--strict", "--traceback", "--output", "--report", "--save"}
"""Options that do not affect the result. Other tests cover each."""
DISAMBIGUATING_OPTIONS = {"--decimal", "--encoding", "--quotes", "--summary-rows"}
"""Options that have no effect on an unambiguous text file."""


def list_cases():
    for name, command in COMMANDS.items():
        for action in parse_options(command.split()).command_parser._actions:
            option = (action.option_strings or ["--help"])[-1]
            if option not in EXEMPT | DISAMBIGUATING_OPTIONS | set(command.split()):
                value = VALUES_BY_OPTION.get(option, VALUES_BY_METAVAR.get(action.metavar, "20%"))
                values = [action.choices[-1] if action.choices and value == "20%" else value] * (
                    action.nargs != 0
                )
                yield pytest.param(command, [option, *values], id=f"{name} {option}")


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    scores = rng.uniform(size=60)
    rows = pd.DataFrame({"score": scores, "label": 1 * (rng.uniform(size=60) < scores)})
    rows.assign(extra=1 + (12 * scores).astype(int)).to_csv("scores.csv", index=False)
    grades = pd.DataFrame({"grade": [*"AB"], "obligors": [900, 100], "defaults": [8, 11]})
    grades = grades.assign(pd=[0.01, 0.1], extra=[2, 1])
    grades.to_csv("grades.csv", index=False)
    grades.assign(pd=[0.02, 0.2], defaults=[3, 20]).to_csv("other.csv", index=False)
    history = pd.concat(grades.assign(year=year) for year in range(2018, 2025))
    history.to_csv("history.csv", index=False)
    Path("scale.csv").write_text("grade,high\nB,0.05\nA,1\n")


@pytest.fixture
def run_and_capture(capsys, monkeypatch):
    """Run a command, and return all that it produced. Forecasts are not fitted."""
    calls = []

    def record_call(*data, **options):
        calls.append(repr((data, options)))
        return bp.validate(None, pd.read_csv("grades.csv"))

    monkeypatch.setitem(vars(bp), "forecast", record_call)
    monkeypatch.setitem(vars(bp), "backtest", record_call)
    monkeypatch.setattr(bp.Validation, "forecasts", None, raising=False)

    def run_and_capture(arguments):
        calls.clear()
        status = main([*arguments, "--json"])
        result = json.loads(capsys.readouterr().out or "{}") | {"audit": None}
        return status, result, calls.copy(), Path("o.csv").exists() and Path("o.csv").read_text()

    return run_and_capture


@pytest.mark.parametrize(("command", "option"), list(list_cases()))
def test_an_option_changes_the_result_or_is_rejected(run_and_capture, command, option):
    baseline, changed = (
        run_and_capture(command.split()),
        run_and_capture([*command.split(), *option]),
    )
    assert baseline[0] == 0
    assert changed[0] in (0, 2)
    assert changed != baseline


@pytest.mark.parametrize(
    "option",
    ["--encoding cp1252", "--quotes plain", "--decimal comma", "--sheet a", "--rank-column a"],
)
def test_an_option_that_fits_no_file_is_rejected_before_writing(option, capsys):
    pd.read_csv("scores.csv").to_parquet("a.parquet")
    command = "recalibrate a.parquet --relative-odds --prevalence 5% --output o.csv"
    assert main(f"{command} {option}".split()) == 2
    assert option.split()[0] in capsys.readouterr().err
    assert not Path("o.csv").exists()


def test_a_repeated_option_is_rejected(capsys):
    assert main(["validate", "history.csv", "--year", "2020", "--year=2021"]) == 2
    assert "--year is given more than once" in capsys.readouterr().err


@pytest.mark.parametrize("header", ["asset_correlation", "min_history", "by= x", "odds='fixed'"])
def test_a_header_is_not_rewritten_as_an_option(header, capsys):
    Path("scores.csv").write_text(f"id,{header}\na,b\n")
    assert main(COMMANDS["calibrate"].split()) == 2
    assert repr(header) in capsys.readouterr().err


def test_an_error_carries_its_parameter_and_the_command_names_the_option(capsys):
    with pytest.raises(bp.InputError) as caught:
        bp.calibrate(bp.Reference.from_prevalence(0.4), [0.1, 0.5], target=0.1, floor=2)
    assert pickle.loads(pickle.dumps(caught.value)).parameter == "floor"
    assert (
        main(["calibrate", "grades.csv", "--reference", "grades.csv", "--asset-correlation", "90%"])
        == 2
    )
    assert "--asset-correlation is 0.9" in capsys.readouterr().err


def test_a_sheet_option_without_its_file_is_named_as_typed(capsys):
    assert main([*COMMANDS["validate"].split(), "--master-scale-sheet", "scale"]) == 2
    assert "--master-scale-sheet needs a master scale file" in capsys.readouterr().err


@pytest.mark.parametrize("zero", ["0", "0%", "0.0", "0.00%"])
def test_a_year_correlation_of_zero_may_have_decimals(zero):
    assert parse_options(["calibrate", "a.csv", "--year-correlation", zero]).year_correlation == 0


def test_calibrate_imports_no_other_command():
    script = f"from bayes_prior.cli import main; assert not main({COMMANDS['calibrate'].split()})"
    script += "; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    unused = "cli.demo", "cli.estimate", "cli.verification", "estimation"
    assert not {f"bayes_prior.{name}" for name in unused} & set(modules)
