"""Typed cells stay typed, every format gives the same values, and years are selected by date."""

import gzip
import json
import struct
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bayes_prior import InputError
from bayes_prior.cli import main
from bayes_prior.cli.files import text_lines
from bayes_prior.cli.files.reading import Reader, open_table
from bayes_prior.cli.files.source import open_source
from bayes_prior.cli.files.table import Column, ReadSettings

RECALIBRATE = "--reference-prevalence 50% --prevalence 50%"


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_column(path, name, kind="number", role=None, **options):
    layout, settings = [Column(role or name, (name,), "", kind)], ReadSettings(**options)
    with open_source(path) as source:
        table = open_table(source, [layout], settings, print)
        return Reader(table, layout, settings, print).read_all()[role or name].tolist()


def run_recalibrate(source, output, options=""):
    """At equal prevalences, each probability equals its score."""
    return main(f"recalibrate {source} {RECALIBRATE} --output {output} {options}".split())


@pytest.fixture
def run_json(capsys):
    def run_json(command):
        assert main([*command.split(), "--json"]) == 0, capsys.readouterr().err
        return {
            key: value
            for key, value in json.loads(capsys.readouterr().out).items()
            if key != "audit"
        }

    return run_json


@pytest.mark.parametrize("engine", ["xlsxwriter", "openpyxl"])
@pytest.mark.parametrize("kind", ["count", "name", "name or blank"])
def test_an_uncalculated_formula_is_rejected_only_in_a_used_column(engine, kind):
    rows = pd.DataFrame({"obligors": [900, 100], "defaults": ["=D2", "=D3"]})
    rows.to_excel("a.xlsx", index=False, engine=engine)
    assert read_column("a.xlsx", "obligors") == [900, 100]
    with pytest.raises(InputError, match="never calculated, first at row 2"):
        read_column("a.xlsx", "defaults", kind)


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!"])
@pytest.mark.parametrize("path", ["a.xlsx", "a.csv"])
def test_a_spreadsheet_error_is_not_a_grade(path, error):
    workbook = openpyxl.Workbook()
    for row in ["grade", "id"], ["A", 1], [error, 2]:
        workbook.active.append(row)
    workbook.active["XFD50000"].number_format = "0.00"
    workbook.save("a.xlsx")
    Path("a.csv").write_text(f"grade,id\nA,1\n{error},2\n")
    with pytest.raises(InputError, match=r"first at \w+ 3"):
        read_column(path, "grade", "name")


@pytest.mark.parametrize("note", ["x", "1,5"])
def test_parquet_decimals_are_numbers(note):
    amounts = pa.array([Decimal("1234.500"), Decimal("250.000")], pa.decimal128(18, 3))
    pq.write_table(pa.table({"exposure": amounts, "note": [note, "y"]}), "a.parquet")
    assert read_column("a.parquet", "exposure") == [1234.5, 250]
    assert read_column("a.parquet", "exposure", decimal=",") == [1234.5, 250]
    assert read_column("a.parquet", "exposure", "name") == ["1234.5", "250"]


def test_json_numbers_ignore_the_decimal_option():
    Path("a.json").write_text('[{"exposure": 1.234}, {"exposure": "1,5"}]')
    assert read_column("a.json", "exposure", decimal=",") == [1.234, 1.5]


@pytest.mark.parametrize("mark", ".,")
def test_another_column_does_not_turn_thousands_into_a_fraction(mark):
    Path("a.csv").write_text("pd;exposure\n0.02;950\n0.03;161.300\n".replace(".", mark))
    with pytest.raises(InputError, match=r"line 3 .*--decimal"):
        read_column("a.csv", "exposure")
    assert read_column("a.csv", "exposure", decimal=mark) == [950, 161.3]


def test_utf_8_after_an_ascii_sample():
    Path("a.csv").write_text(
        "city\n" + "Bern\n" * (text_lines.BLOCK_SIZE // 5 + 1) + "Zürich\n", "utf-8"
    )
    assert read_column("a.csv", "city", "name")[-1] == "Zürich"


def test_only_numbers_lose_a_trailing_zero():
    Path("a.csv").write_text("by\nv1.0\nv1\n2.1.0\n2020.0\n")
    assert read_column("a.csv", "by", "name") == ["v1.0", "v1", "2.1.0", "2020"]


@pytest.mark.parametrize("header", ["PD (%)", "pd in %"])
@pytest.mark.parametrize(("number_format", "is_read"), [("0.00%", True), ('0.00"%"', False)])
def test_a_percent_header_is_read_if_the_cells_are_formatted(header, number_format, is_read):
    workbook = openpyxl.Workbook()
    for row in ["Title"], [], [None, "grade", header], [None, "A", 0.02]:
        workbook.active.append(row)
    workbook.active["C4"].number_format = number_format
    workbook.save("a.xlsx")
    if is_read:
        assert read_column("a.xlsx", "pd", role="probability") == [0.02]
    else:
        with pytest.raises(InputError, match="percentages or fractions"):
            read_column("a.xlsx", "pd", role="score")


def test_a_character_outside_the_output_encoding_gives_a_short_error(capsys):
    Path("a.csv").write_text("city,score\n" + "Zürich,0.2\n" * 1000, "cp1252")
    Path("scale.csv").write_text("grade,high\nA−,0.5\nB,1\n", "utf-8")
    options = "--reference-prevalence 20% --target 10% --master-scale scale.csv --output o.csv"
    assert main(f"calibrate a.csv {options}".split()) == 2
    assert len(capsys.readouterr().err) < 300
    assert not Path("o.csv").exists()


def test_a_long_cell_is_abbreviated_in_an_error(capsys):
    Path("a.csv").write_text(
        "score,label\n" + "".join(f"0.{n},{n}{'x' * 9999}\n" for n in range(4))
    )
    assert main(["estimate", "a.csv", "--reference", "a.csv"]) == 2
    assert len(capsys.readouterr().err) < 1300


def test_an_error_while_writing_names_the_line(capsys):
    Path("a.csv").write_text("score\n0.5\ninf\n")
    assert run_recalibrate("a.csv", "o.csv") == 2
    assert "line 3 of a.csv" in capsys.readouterr().err


def test_text_is_never_written_as_a_formula():
    notes = ["=\n1+1", "\r=1+1", "<r><t>a</t></r></is><f>1+1</f><is><r><t>b</t></r>"]
    pd.DataFrame({"score": [0.1, 0.2, 0.3], "note": notes}).to_parquet("a.parquet")
    assert [run_recalibrate("a.parquet", name) for name in ("o.csv", "o.xlsx")] == [0, 0]
    assert pd.read_csv("o.csv")["note"].str[0].tolist() == ["'", "'", "<"]
    cell = openpyxl.load_workbook("o.xlsx").active["B4"]
    assert (cell.data_type, cell.value) == ("s", notes[2])


def test_an_upper_case_suffix_compresses_and_duplicate_headers_are_numbered():
    Path("a.csv").write_text("x,x,x.1,score\na,b,c,0.5\n")
    assert [run_recalibrate("a.csv", name) for name in ("OUT.CSV.GZ", "o.parquet")] == [0, 0]
    assert gzip.decompress(Path("OUT.CSV.GZ").read_bytes()).startswith(b"x,x,x.1,score")
    assert list(pd.read_parquet("o.parquet")) == ["x", "x.2", "x.1", "score", "probability"]


def test_a_directory_of_csv_parts():
    for month in 1, 2:
        Path(f"parts/month={month}").mkdir(parents=True)
    Path("parts/_SUCCESS").touch()
    Path("parts/month=1/part-2.csv").write_text("id,score\na,0.1\n")
    Path("parts/month=1/part-10.csv.gz").write_bytes(gzip.compress(b"score;id\n0,2;b\n"))
    Path("parts/month=2/part-0.csv").write_text("id,score\nc,0.3\n")
    assert run_recalibrate("parts", "o.csv") == 0
    rows = pd.read_csv("o.csv")
    assert (rows["id"].tolist(), rows["month"].tolist()) == (["a", "b", "c"], [1, 1, 2])
    assert rows["probability"].tolist() == pytest.approx([0.1, 0.2, 0.3])
    Path("parts/month=2/part-1.csv").write_text("id,score\nd,0.3\ne,\n")
    with pytest.raises(InputError, match=r"line 3 of .*part-1\.csv"):
        read_column("parts", "score")


@pytest.mark.parametrize("version", [114, 118])
def test_stata(version):
    rows = pd.DataFrame({"score": [0.25, 0.5], "grade": pd.Categorical(["B", "A"])})
    rows.assign(label=[1, None]).to_stata("a.dta", version=version, write_index=False)
    assert read_column("a.dta", "grade", "name") == ["B", "A"]
    assert pd.isna(read_column("a.dta", "label", "name or blank")).tolist() == [False, True]
    assert run_recalibrate("a.dta", "o.csv") == 0
    assert pd.read_csv("o.csv")["probability"].tolist() == [0.25, 0.5]


def test_sas_transport():
    def build_header(name, digits="0" * 30):
        return f"HEADER RECORD*******{name:8}HEADER RECORD!!!!!!!{digits}  "

    date = "01JAN26:00:00:00"
    records = [
        build_header("LIBRARY"),
        f"{'SAS     SAS     SASLIB  9.4':64}{date}",
        date,
        build_header("MEMBER", "000000000000000001600000000140"),
        build_header("DSCRPTR"),
        f"{'SAS     LOANS   SASDATA 9.4':64}{date}",
        date,
        build_header("NAMESTR", "0000000001" + "0" * 20),
    ]
    variable = struct.pack(">hhhh8s", 1, 0, 8, 1, b"DEFAULT ").ljust(160, b"\0")
    zero_and_one = bytes(8) + b"\x41\x10" + bytes(6)
    head = "".join(record.ljust(80) for record in records).encode()
    Path("a.xpt").write_bytes(
        head + variable + build_header("OBS").encode() + zero_and_one.ljust(80)
    )
    assert read_column("a.xpt", "default", "name") == ["0", "1"]


@pytest.mark.parametrize("path", ["a.json", "a.jsonl", "a.parquet"])
def test_a_nested_key_is_a_column_and_the_output_keeps_its_object(path):
    records = [{"id": n, "output": {"score": n / 4, "meta": {"model": "m"}}} for n in (1, 2)]
    Path("a.json").write_text(json.dumps(records, indent=2))
    Path("a.jsonl").write_text("\n".join(map(json.dumps, records)))
    pq.write_table(pa.Table.from_pylist(records), "a.parquet")
    assert read_column(path, "output.meta.model", "name") == ["m", "m"]
    assert run_recalibrate(path, "o.csv", "--score-column output.score") == 0
    rows = pd.read_csv("o.csv")
    assert (list(rows), rows["probability"].tolist()) == (
        ["id", "output", "probability"],
        [0.25, 0.5],
    )


def write_loans(periods):
    loans = [
        (grade, probability, int(n < 2))
        for grade, probability in [("A", 0.1), ("B", 0.2)]
        for n in range(12)
    ]
    rows = pd.concat(
        pd.DataFrame(loans, columns=["grade", "pd", "default"]).assign(year=period)
        for period in periods
    )
    rows.to_csv("a.csv", index=False)


@pytest.mark.parametrize("period", ["FY2025", "2025-12-31", "2025.00", "31.12.2025"])
def test_a_year_selects_all_its_spellings(run_json, period):
    write_loans(["2025", "2025"])
    expected = run_json("validate a.csv --year 2025")
    write_loans(["2025", "30.06.2024", period])
    assert run_json("validate a.csv --year 2025") == expected


def test_a_range_selects_dates(run_json):
    command = "calibrate a.csv --year 2025 --reference a.csv --reference-year 2023..2024 --seed 0"
    write_loans(["2023", "2024", "2024", "2025"])
    expected = run_json(command)
    write_loans(["31.12.2022", "31.12.2023", "30.06.2024", "31.12.2024", "31.12.2025"])
    assert run_json(command) == expected


def test_an_unparsable_period_is_an_error(capsys):
    write_loans(["2025", "last year"])
    assert main(["validate", "a.csv", "--year", "2025"]) == 2
    assert "'last year', first at line 26" in capsys.readouterr().err


@pytest.mark.parametrize("names", ["0,0|1,0", "0.00|1.00", "No|Yes", "N|Y", "0.000e+00|1.000e+00"])
def test_label_spellings_give_the_result_of_0_and_1(run_json, names):
    def run_all(negative, positive, missing):
        labels = [positive if n % 7 < n / 12 else negative for n in range(60)]
        rows = pd.DataFrame({"score": [(n + 1) / 100 for n in range(60)], "label": labels})
        rows.assign(seen=labels[:50] + [missing] * 10).to_csv("a.csv", sep=";", index=False)
        rows.rename(columns={"score": "pd"}).assign(grade=[*"AB"] * 30).to_csv("b.csv", index=False)
        options = "--audit-labels seen --seed 0"
        commands = f"estimate a.csv --reference a.csv {options}", f"estimate a.csv {options}"
        return [run_json(command) for command in (*commands, "validate b.csv")]

    assert run_all(*names.split("|"), ".") == run_all("0", "1", "")
