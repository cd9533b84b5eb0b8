"""Ambiguous files, and files that could exhaust memory or processor time."""

import json
import os
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bayes_prior as bp
from bayes_prior.atomic import replace_atomically
from bayes_prior.cli import main

SCORES = np.random.default_rng(0).beta(2, 3, 3000).round(4)
ROWS = pd.DataFrame({"id": [f"r{n}" for n in range(3000)], "score": SCORES, "text": "plain"})
CALIBRATE = ["--reference-prevalence", "40%", "--target", "30%", "--seed", "0"]


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_calibrate(capsys):
    """Run `calibrate`, and return its output rows or, if it fails, its error message."""

    def run_calibrate(name, *arguments):
        if main(["calibrate", name, *CALIBRATE, "--output", "out.parquet", *arguments]):
            return capsys.readouterr().err
        return pd.read_parquet("out.parquet")

    return run_calibrate


def assert_expected_probabilities(actual):
    assert not isinstance(actual, str), actual
    expected = bp.calibrate(bp.Reference.from_prevalence(0.4), SCORES, target=0.3)
    np.testing.assert_allclose(
        actual["probability"].dropna(), expected.recalibrate(SCORES)["probability"], rtol=1e-9
    )


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("last", [11, 2000])
def test_unbalanced_quotes_merge_no_rows(run_calibrate, delimiter, last):
    rows = ROWS.copy()
    rows.loc[[10, last], "text"] = ['"So he said', 'a disk of 5"']
    rows.to_csv("a.txt", sep=delimiter, index=False, quoting=3)
    assert f"lines 12 to {last + 2}" in run_calibrate("a.txt")
    assert_expected_probabilities(run_calibrate("a.txt", "--quotes", "plain"))
    assert len(run_calibrate("a.txt", "--quotes", "paired")) == 3000 - (last - 10)


def test_text_with_line_breaks_and_commas_is_one_cell(run_calibrate):
    ROWS.assign(text="Dear all,\none, two, three\nfour, five, six").to_csv("a.csv", index=False)
    assert_expected_probabilities(run_calibrate("a.csv"))


@pytest.mark.parametrize(
    "footer",
    [
        f"Summe,{SCORES.sum():.2f},x",
        f"Average,{SCORES.mean():.3f},",
        f",{SCORES.mean()},Mean",
        f"Итого,{SCORES.sum()},\nMittelwert,{SCORES.mean():.1%},",
        "Total,,3000",
    ],
)
def test_a_sum_or_mean_below_the_rows_is_not_counted(run_calibrate, footer):
    Path("a.csv").write_text(ROWS.to_csv(index=False) + footer, "utf-8")
    assert_expected_probabilities(run_calibrate("a.csv"))


def test_subtotals_and_a_mean_on_top_are_not_counted(run_calibrate):
    lines = ROWS.to_csv(index=False).splitlines()
    north, south = f"North Total,{SCORES[:1000].sum()},", f"South Total,{SCORES[1000:].sum()},"
    top, end = f"Mean,{SCORES.mean():.5f},", f"Grand Total,{SCORES.sum()},"
    Path("a.csv").write_text("\n".join([*lines[:1001], north, *lines[1001:], south, end]))
    assert_expected_probabilities(run_calibrate("a.csv"))
    Path("a.csv").write_text("\n".join([lines[0], top, *lines[1:]]))
    assert_expected_probabilities(run_calibrate("a.csv"))


@pytest.mark.parametrize("footer", ["Mean,0.9,x", "Max,0.97,", f"Keskiarvo,{SCORES.mean()},x"])
def test_ambiguous_last_row_requires_summary_rows(run_calibrate, footer):
    Path("a.csv").write_text(ROWS.to_csv(index=False) + footer)
    assert "line 3002 of a.csv is data or a summary row" in run_calibrate("a.csv")
    assert_expected_probabilities(run_calibrate("a.csv", "--summary-rows", "skip"))
    assert run_calibrate("a.csv", "--summary-rows", "data")["probability"].count() == 3001


@pytest.mark.parametrize("encoding", ["cp1251", "cp1253", "cp932"])
def test_another_alphabet_needs_its_encoding(run_calibrate, encoding, capsys):
    word = {"cp1251": "Москва", "cp1253": "Αθήνα", "cp932": "東京都"}[encoding]
    ROWS.assign(text=word).to_csv("a.csv", index=False, encoding=encoding)
    run_calibrate("a.csv")
    assert "--encoding" in capsys.readouterr().err
    assert set(run_calibrate("a.csv", "--encoding", encoding)["text"]) == {word}


@pytest.mark.parametrize("word", ["Größe", "São João", "Crédit à terme", "Hämäläinen", "5 €"])
def test_western_text_needs_no_option(run_calibrate, word):
    ROWS.assign(text=word).to_csv("a.csv", index=False, encoding="cp1252")
    assert set(run_calibrate("a.csv")["text"]) == {word}


def test_json_lines(run_calibrate):
    records = ROWS.to_dict("records")
    records[-1] |= {"id": 12345678901234567890, "tags": ["a", 1], "text": None}
    Path("a.jsonl").write_text("\n".join(map(json.dumps, records)) + "\n\n")
    assert_expected_probabilities(actual := run_calibrate("a.jsonl"))
    assert actual.iloc[-1][["id", "tags"]].tolist() == ["12345678901234567890", '["a", 1]']
    Path("a.jsonl").write_text('{"score": 0.5}\n\n{"other": 1}\n')
    assert "blank cell, first at line 3" in run_calibrate("a.jsonl")
    ROWS.to_json("a.json", orient="records")
    assert_expected_probabilities(run_calibrate("a.json"))


def test_directory_of_parquet_parts(run_calibrate):
    for part in range(12):
        Path(f"parts/day={part // 6}").mkdir(parents=True, exist_ok=True)
        ROWS[250 * part :][:250].to_parquet(f"parts/day={part // 6}/part.{part}.parquet")
    Path("parts/_SUCCESS").touch()
    assert_expected_probabilities(actual := run_calibrate("parts"))
    assert actual["day"].tolist() == ["0"] * 1500 + ["1"] * 1500
    assert "inside an input directory" in run_calibrate("parts", "--save", "parts/a.nc")
    Path("parts/more.csv").write_text("score\n0.5\n")
    assert "more.csv" in run_calibrate("parts")


def test_periods_and_long_identifiers_survive_in_every_output():
    months = pd.period_range("2026-01", periods=2, freq="M")
    table = pa.table(pd.DataFrame({"month": months, "score": [0.2, 0.4]}))
    ids = pa.array([Decimal(10**30 + 1), Decimal(7)], pa.decimal128(38, 0))
    pq.write_table(table.append_column("id", ids), "a.parquet")
    # In a new process, pandas has not yet registered its extension types with Arrow.
    command = [sys.executable, "-m", "bayes_prior", "calibrate", "a.parquet", *CALIBRATE]
    subprocess.run([*command, "--output", "out.csv"], check=True, capture_output=True)
    assert pd.read_csv("out.csv")["month"].tolist() == ["2026-01", "2026-02"]
    for name in "out.xlsx", "out.parquet":
        assert main([*command[3:], "--output", name]) == 0
    rows = [row[:3] for row in openpyxl.load_workbook("out.xlsx").active.values]
    assert rows[1:] == [("2026-01", 0.2, str(10**30 + 1)), ("2026-02", 0.4, 7)]
    assert pd.read_parquet("out.parquet")["month"].tolist() == list(months)


def test_a_wide_file_hides_no_missing_value(run_calibrate):
    rows = pd.DataFrame(np.full((3, 40), "")).assign(score=["0.5", "", "0.2"], last="x")
    rows.to_csv("a.csv", index=False)
    assert main(["calibrate", "a.csv", *CALIBRATE]) == 2
    assert "blank cell, first at line 3" in run_calibrate("a.csv")


def run_with_resource_limits(name):
    """Run `calibrate` with 30 s of processor time. Return the process and its peak memory in MB."""
    script = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_CPU, (30, 30));"
        "resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30));"
        "from bayes_prior.cli import main; status = main(sys.argv[1:]);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); sys.exit(status)"
    )
    arguments = [sys.executable, "-c", script, "calibrate", name, *CALIBRATE, "--json"]
    process = subprocess.run(arguments, capture_output=True, text=True)
    return process, int(process.stdout.split()[-1]) / 1000


requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads its memory from /proc")


@requires_linux
@pytest.mark.parametrize("start", ["", "score\n" + "0.5\n" * 400_000], ids=["first", "later"])
def test_a_line_of_500_mb_is_rejected_in_little_memory(start):
    with open("a.csv", "w") as file:
        file.write(start + "0.5," * 2_000_000)
        file.truncate(500_000_000)
    process, peak_memory = run_with_resource_limits("a.csv")
    assert (process.returncode, "line of over 4,000,000" in process.stderr) == (2, True), (
        process.stderr
    )
    assert peak_memory < 500


def test_too_many_columns_are_rejected(run_calibrate):
    Path("a.csv").write_text("score" + ",x" * 500_000 + "\n0.5\n")
    assert "limit is 20,000" in run_calibrate("a.csv")


@requires_linux
@pytest.mark.parametrize("cell", ["Z1048576", "XFD1048576"])
def test_sparse_workbook_uses_little_memory(cell):
    workbook = openpyxl.Workbook()
    for row in ["score"], [0.25], [0.5]:
        workbook.active.append(row)
    workbook.active[cell] = " "
    workbook.save("a.xlsx")
    process, peak_memory = run_with_resource_limits("a.xlsx")
    actual = json.loads(process.stdout.rpartition("}")[0] + "}")
    assert actual["unadjusted"] == pytest.approx(0.375)
    assert peak_memory < 500


@pytest.mark.skipif(os.name != "posix", reason="Windows ends a process without a signal")
@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_sigterm_while_writing_leaves_nothing(name):
    ROWS.to_csv("a.csv")
    Path(name).write_text("old")
    script = (
        "import os, signal, sys; os.fsync = lambda _: os.kill(os.getpid(), signal.SIGTERM);"
        "from bayes_prior.cli import main; main(sys.argv[1:])"
    )
    arguments = [sys.executable, "-c", script, "calibrate", "-", *CALIBRATE, "--output", name]
    with open("a.csv") as piped:
        process = subprocess.run(arguments, stdin=piped, env=os.environ | {"TMPDIR": os.getcwd()})
    assert process.returncode == -signal.SIGTERM
    assert (sorted(os.listdir()), Path(name).read_text()) == (["a.csv", name], "old")


def test_atomic_write_installs_no_signal_handler():
    handler = signal.getsignal(signal.SIGTERM)
    with replace_atomically("out.csv") as path:
        path.touch()
        assert signal.getsignal(signal.SIGTERM) == handler


def test_main_restores_the_signal_handler():
    handler = signal.getsignal(signal.SIGTERM)
    assert main(["--version"]) == 0
    assert signal.getsignal(signal.SIGTERM) == handler


def test_unwritable_directory_is_tried_once(run_calibrate, monkeypatch):
    attempts = []

    def raise_permission_error(path, *_, **__):
        attempts.append(path)
        raise PermissionError(13, "denied")

    ROWS.to_csv("a.csv")
    monkeypatch.setattr(os, "open", raise_permission_error)
    assert "Cannot write out.parquet" in run_calibrate("a.csv")
    assert len(attempts) == 1
