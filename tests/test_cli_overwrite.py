"""No command replaces a file that may hold labels."""

from pathlib import Path

import openpyxl
import pandas as pd
import platformdirs
import pytest
from openpyxl.comments import Comment

import bayes_prior as bp
from bayes_prior.cli import main

PLAN = "plan new.csv --budget 5 --output"
CALIBRATE = "calibrate new.csv --reference-prevalence 40% --target 30%"
WRITERS = [
    PLAN,
    "estimate new.csv --reference-prevalence 40% --method quadrature --output",
    "recalibrate new.csv --reference-prevalence 40% --prevalence 10% --output",
    "validate grades.csv --output",
    f"{CALIBRATE} --output",
    f"{CALIBRATE} --save",
    f"{CALIBRATE} --report",
]


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    bp.example("spam_population")[:50].to_csv("new.csv", index=False)
    Path("grades.csv").write_text("grade,obligors,defaults,pd\nA,900,9,0.01\nB,100,9,0.1\n")


def run_command(command, name):
    return main([*command.split(), name])


def assert_protected(name, capsys):
    before = Path(name).read_bytes()
    for command in WRITERS:
        assert run_command(command, name) == 2
        assert "may hold labels" in capsys.readouterr().err
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(",,", ",1,"),
        lambda text: text.replace(",,", ",1,").rstrip() + ",not sure\n",
        lambda text: text.replace(",,", ",1,").replace("label", "verdict"),
        lambda text: text.replace(",,", ",1,").replace("label", "verdict").replace("plan_row", "k"),
        lambda text: text.replace(",,", ',"1,', 1),
        lambda text: text.replace(",,", ",1,").partition("\n")[2],
        lambda _: "score,truth\n0.2,1\n",
        lambda _: "PK\x03\x04 truncated",
    ],
    ids=[
        "filled",
        "extra cell",
        "renamed",
        "both renamed",
        "quote",
        "no header",
        "other",
        "damaged",
    ],
)
def test_a_text_file_that_may_hold_labels_is_kept(edit, capsys):
    assert run_command(PLAN, "plan.csv") == 0
    Path("plan.csv").write_text(edit(Path("plan.csv").read_text()))
    assert_protected("plan.csv", capsys)


@pytest.mark.parametrize("edit", ["second sheet", "comment"])
def test_an_edited_workbook_is_kept(edit, capsys):
    assert run_command(PLAN, "plan.xlsx") == 0
    workbook = openpyxl.load_workbook("plan.xlsx")
    if edit == "comment":
        workbook.active["B2"].comment = Comment("spam", "reviewer")
    else:
        workbook.copy_worksheet(workbook.active)["B2"] = 1
    workbook.save("plan.xlsx")
    assert_protected("plan.xlsx", capsys)


def test_an_output_with_an_added_column_is_kept(capsys):
    pd.read_csv("new.csv")[["score"]].to_csv("new.csv", index=False)
    assert run_command(f"{CALIBRATE} --output", "out.csv") == 0
    pd.read_csv("out.csv").assign(verdict="spam").to_csv("out.csv", index=False)
    assert_protected("out.csv", capsys)


@pytest.mark.parametrize("command", WRITERS)
def test_a_command_replaces_its_own_output(command):
    Path("out.csv").touch()
    assert [run_command(command, "out.csv") for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("command", WRITERS[1:])
def test_an_output_without_labels_is_replaced_without_a_writable_cache(command):
    Path("cache").touch()
    pd.read_csv("new.csv")[["score"]].to_csv("new.csv", index=False)
    assert [run_command(command, "out.csv") for _ in range(2)] == [0, 0]
