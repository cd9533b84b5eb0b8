"""--output preserves the input's cells, and a failure leaves existing files unchanged."""

import csv
import datetime
import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.cli.files import text_lines, writing

ROWS = [
    ["id", "score", "Low", "=note"],
    ["007", "0.250", "-1.5", "=1+1"],
    ["12345678901234567890", "0.75", "-3", "@a"],
    ["NA", "0.5", "", 'a "b",\nc'],
    ["Total", "1.5", "", "-x"],
]
EXPECTED_PROBABILITIES = [0.25, 0.75, 0.5]
"""At a target equal to the mean score, probabilities stay as they are."""


@pytest.fixture(autouse=True)
def _write_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows(ROWS)


def run_calibrate(*arguments, source="in.csv"):
    return main(
        ["calibrate", source, "--reference-prevalence", "0.3", "--target", "0.5", *arguments]
    )


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.CSV", "out.csv.gz", "out.tsv.xz"])
def test_text_output_preserves_cells_and_escapes_formulas(name, monkeypatch):
    monkeypatch.setattr(text_lines, "BLOCK_SIZE", 16)
    assert run_calibrate("--output", name) == 0
    actual = pd.read_csv(name, sep="\t" if "tsv" in name else ",", dtype=str, keep_default_na=False)
    assert list(actual) == ["id", "score", "Low", "'=note", "probability_2", "low_2", "high_2"]
    assert actual.iloc[:, :3].to_numpy().tolist() == [row[:3] for row in ROWS[1:]]
    assert actual["'=note"].tolist() == ["'=1+1", "'@a", 'a "b",\nc', "'-x"]
    np.testing.assert_allclose(actual["probability_2"][:3].astype(float), EXPECTED_PROBABILITIES)
    assert actual["probability_2"].iloc[-1] == ""


def test_a_workbook_has_numbers_and_text_and_no_formulas():
    assert run_calibrate("--output", "out.xlsx") == 0
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert not any(cell.data_type == "f" for row in sheet for cell in row)
    rows = list(sheet.values)
    assert rows[1][:4] == ("007", 0.25, -1.5, "=1+1")
    assert rows[2][:4] == ("12345678901234567890", 0.75, -3, "@a")
    np.testing.assert_allclose([row[4] for row in rows[1:4]], EXPECTED_PROBABILITIES)


def test_text_stays_text_in_parquet():
    assert run_calibrate("--output", "out.parquet") == 0
    assert pd.read_parquet("out.parquet").iloc[:, :4].to_numpy().tolist() == ROWS[1:]


def test_input_dialect_is_preserved():
    Path("in.csv").write_text("né;score\nZoë;0,5\n", "utf-8-sig")
    assert run_calibrate("--output", "out.csv") == 0
    assert Path("out.csv").read_text("utf-8").splitlines() == [
        "\ufeffné;score;probability;low;high",
        "Zoë;0,5;0,5;0,5;0,5",
    ]


def test_typed_columns_keep_their_types():
    day = datetime.date(2024, 3, 31)
    table = pa.table({"day": [day], "code": ["12"], "score": [0.5], "tags": [[1, 2]], "n": [-4]})
    pq.write_table(table, "in.parquet")
    for name in ("out.parquet", "out.xlsx", "out.csv"):
        assert run_calibrate("--output", name, source="in.parquet") == 0
    assert pq.read_table("out.parquet").select(range(5)).equals(pq.read_table("in.parquet"))
    assert Path("out.csv").read_text().splitlines()[1].startswith('2024-03-31,12,0.5,"[1, 2]",-4,')
    assert run_calibrate("--output", "again.parquet", source="out.xlsx") == 0
    round_trip = pq.read_table("again.parquet").to_pylist()[0]
    assert (
        round_trip["day"],
        round_trip["code"],
        round_trip["n"],
        round_trip["probability_2"],
    ) == (day, "12", -4, 0.5)


def test_estimate_writes_what_recalibrate_gives(spam_posterior):
    population = bp.example("spam_population")
    population.to_csv("in.csv", index=False)
    bp.example("spam_reference").to_csv("known.csv", index=False)
    command = "estimate in.csv --reference known.csv --seed 0 --output out.csv"
    assert main(command.split()) == 0
    expected = population.join(spam_posterior.recalibrate(population["score"]))
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--output in.csv", "also the input in.csv"),
        ("--report soft.csv", "also the input in.csv"),
        ("--save hard.csv", "also the input in.csv"),
        ("--output a.csv --report here/a.csv", "also --output"),
        ("--output none/a.csv", "does not exist"),
        ("--report here", "is a directory"),
        ("--output a.xls", "no format"),
        ("--output -", "name of a file"),
    ],
)
def test_paths_are_rejected_before_the_fit(arguments, message, capsys, monkeypatch):
    os.symlink("in.csv", "soft.csv")
    os.symlink(".", "here")
    os.link("in.csv", "hard.csv")
    before = Path("in.csv").read_bytes()
    monkeypatch.setitem(vars(bp), "calibrate", None)
    assert run_calibrate(*arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert Path("in.csv").read_bytes() == before


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (OSError(errno.ENOSPC, "full"), 2, os.strerror(errno.ENOSPC)),
        (KeyboardInterrupt(), 130, "Interrupted"),
    ],
)
def test_a_full_disk_or_ctrl_c_leaves_the_old_file(
    name, failure, status, message, capsys, monkeypatch
):
    def raise_failure(_):
        raise failure

    Path(name).write_text("old")
    monkeypatch.setattr(os, "fsync", raise_failure)
    assert run_calibrate("--output", name, "--json") == status
    out, err = capsys.readouterr()
    assert (out, message in err) == ("", True)
    assert Path(name).read_text() == "old"
    assert sorted(os.listdir()) == ["in.csv", name]


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_full_disk_prints_one_error_line(name):
    resource = pytest.importorskip("resource")
    command = f"-B -m bayes_prior calibrate in.csv --relative-odds --target 1% --output {name}"
    Path("in.csv").write_text("score\n" + "0.5\n" * 20)
    process = subprocess.run(
        [sys.executable, *command.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
    )
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1), process.stderr
    assert f"Cannot write {name}" in process.stderr
    assert os.listdir() == ["in.csv"]


@pytest.mark.parametrize("max_rows", [2, 3])
def test_more_rows_than_excel_holds_are_rejected(max_rows, capsys, monkeypatch):
    monkeypatch.setattr(writing, "MAX_EXCEL_ROWS", max_rows)
    assert run_calibrate("--output", "out.xlsx") == 2
    assert "Write .csv or .parquet" in capsys.readouterr().err
    assert os.listdir() == ["in.csv"]
