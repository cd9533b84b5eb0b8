"""Variants of a file give the same values, or an error that names the cause."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

from bayes_prior import InputError
from bayes_prior.cli import main
from bayes_prior.cli.files import delimited_text, reading, text_lines
from bayes_prior.cli.files.cells import parse_number
from bayes_prior.cli.files.reading import Reader, open_table
from bayes_prior.cli.files.source import open_source
from bayes_prior.cli.files.table import Column, ReadSettings

SCORE = Column("score", ("score",), "--score-column", "number")
GRADE = Column("grade", ("grade",), "--grade-column", "name")
COUNT = Column("obligors", ("obligors",), "--obligors-column", "count")
YEAR = Column("year", ("year",), "--year-column", "name")
CANONICAL_CSV = "name,score\nZoë,0.25\nb,0.5\nc,0.125\n"
SCORES = [0.25, 0.5, 0.125]


@pytest.fixture
def notes():
    return []


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table"


@pytest.fixture
def read_table(path, notes):
    def read_table(content=None, layout=(SCORE,), read_method=Reader.read_all, **options):
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_source(str(path)) as source:
            settings = ReadSettings(**options)
            table = open_table(source, [layout], settings, notes.append)
            return read_method(Reader(table, layout, settings, notes.append))

    return read_table


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace("\n", "\r"),
        CANONICAL_CSV.rstrip(),
        CANONICAL_CSV.replace(",", "\t"),
        CANONICAL_CSV.replace(",", "|"),
        CANONICAL_CSV.replace(",", ", "),
        CANONICAL_CSV.replace(",", ";").replace(".", ","),
        "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
        CANONICAL_CSV.replace("score", " SCORE "),
        CANONICAL_CSV.replace("\n", ",,\n"),
        CANONICAL_CSV.replace("b,", "\n,\n  \nb,"),
        CANONICAL_CSV.replace("b,", '"b,\n""b""",'),
        'Scores, March\n\n"Made by: us"\n' + CANONICAL_CSV,
        CANONICAL_CSV + "Total,0.875\n\n",
        "score\n0,25\n0,5\n0,125\n",
        'score\n"0,25"\n"0,5"\n"0,125"\n',
        "score\n25%\n50 %\n12.5%\n",
        "score,x\n2.5e-1,\n.5\n+0.125,\n",
        gzip.compress(CANONICAL_CSV.encode()),
        bz2.compress(CANONICAL_CSV.encode()),
        lzma.compress(CANONICAL_CSV.encode()),
    ],
    ids=lambda _: "",
)
def test_text_variants_give_the_same_values(read_table, content):
    assert read_table(content)["score"].tolist() == SCORES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings_give_the_same_names(read_table, encoding):
    actual = read_table(CANONICAL_CSV.replace("name", "grade").encode(encoding), (GRADE,))
    assert actual["grade"].tolist() == ["Zoë", "b", "c"]


def test_a_late_change_of_encoding_names_the_option(read_table, monkeypatch):
    monkeypatch.setattr(text_lines, "BLOCK_SIZE", 64)
    content = ("grade\né\n".encode()) + b"a\n" * 100 + "é\n".encode("cp1252")
    with pytest.raises(InputError, match="--encoding"):
        read_table(content, (GRADE,))
    assert (
        read_table("grade\nЖ\n".encode("cp1251"), (GRADE,), encoding="cp1251")["grade"].item()
        == "Ж"
    )


def test_a_character_cut_by_the_end_of_the_sample(read_table, monkeypatch):
    monkeypatch.setattr(text_lines, "BLOCK_SIZE", 10)
    assert read_table("grade\né\né\n", (GRADE,))["grade"].tolist() == ["é", "é"]


def test_zip_and_zstandard(read_table, path):
    with xopen(path, "wt", format="zst", threads=0, encoding="utf-8") as file:
        file.write(CANONICAL_CSV)
    assert read_table()["score"].tolist() == SCORES
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", CANONICAL_CSV)
        archive.writestr("__MACOSX/._a.csv", "")
    assert read_table()["score"].tolist() == SCORES
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CANONICAL_CSV)
    with pytest.raises(InputError, match=r"2 files \(a.csv, b.csv\)"):
        read_table()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,score\n1,0.5\n2,\n", "blank cell, first at line 3"),
        ('score\n0.5\n""\n0.2\n', "line 3 .* is blank"),
        ('title\n\nid,score\n"a\nb",0.5\n\n2,high\n', "'high', which is not a number.* line 7"),
        ("id,score\n1,0.5\n2,NaN\n", "'NaN', which is not a number.* line 3"),
        ("score,label\n0,5,1\n", "Line 2 .* 3 cells under 2 headers"),
        ("score,label,\n0,5,1\n", "Line 2 .* 3 cells under 2 headers"),
        ('score,id\n0.5,"a\n0.2,b\n', "quotation marks from line 2"),
        ('score,id\n0.1,5" disk\n0.5,"a\n', "quotation marks from line 3"),
        ("Title\nid;pd\n1;0,5\n2;0,1\n", "columns are 'id', 'pd'.*--score-column"),
        ("score,Score\n0.1,0.2\n", "columns 1, 2.*--score-column 'score#1'"),
        ("id;score\na;1.234\n", "line 2.*--decimal point to read 1.234, or --decimal comma"),
        ("score\n", "no rows"),
        ("\n \n", "is empty"),
        (b"", "is empty"),
        (gzip.compress(CANONICAL_CSV.encode())[:-12], "Cannot read"),
        (b"PAR1 and no more", "Cannot read"),
        (b"PK\x03\x04 and no more", "Cannot read"),
    ],
    ids=lambda _: "",
)
def test_errors_name_the_cause(read_table, content, message):
    with pytest.raises(InputError, match=message):
        read_table(content)


def test_a_numbered_name_chooses_among_duplicates(read_table):
    second = Column("score", ("score#2",), "--score-column", "number")
    assert read_table("score,Score\n0.1,0.2\n", (second,))["score"].item() == 0.2


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ('grade,obligors\nA,"1,234"\n', {}),
        ("grade;obligors\nA;1\xa0234\n", {}),
        ("grade;obligors\nA;1'234\n", {}),
        ("grade;obligors\nA;1.234,00\n", {}),
        ("grade;obligors;pd\nA;1.234;0,02\n", {}),
        ("grade;obligors\nA;1.234\nB;1.000.000\n", {}),
        ("grade;obligors\nA;1.234\n", {"decimal": ","}),
        ("grade;obligors\nA;1,234\n", {"decimal": "."}),
    ],
)
def test_thousands_separators_in_counts(read_table, content, settings):
    assert read_table(content, (COUNT,), **settings)["obligors"].iloc[0] == 1234


@pytest.mark.parametrize("row", ["A;1.234", "A;1,234", "A;2.000", "A,2.000"])
def test_an_ambiguous_count_names_the_line_the_value_and_the_option(read_table, row):
    with pytest.raises(InputError, match=f"'{row[2:]}'.*line 2.*--decimal"):
        read_table(f"grade{row[1]}obligors\n{row}\n", (COUNT,))


def test_a_stated_decimal_mark_rejects_the_other(read_table):
    with pytest.raises(InputError, match="other decimal mark"):
        read_table(CANONICAL_CSV, decimal=",")


@given(st.floats(allow_nan=False))
def test_every_float_reads_back_under_either_mark(value):
    assert (
        parse_number(repr(value))["."] == parse_number(repr(value).replace(".", ","))[","] == value
    )


def test_names_stay_text(read_table):
    actual = read_table("grade\nNA\n01\n1\nnull\n2.0\n", (GRADE,))
    assert actual["grade"].tolist() == ["NA", "01", "1", "null", "2"]


def test_skipped_and_ambiguous_rows_print_notes(read_table, notes):
    assert read_table("Title\nid,score\nTotal,1\nb,2\nSum,3\n")["score"].tolist() == [1, 2]
    read_table("score\n0.5\n\n0.25\n")
    for expected, note in zip(["1 title row", "line 3", "line 5", "line 3"], notes, strict=True):
        assert expected in note


def test_a_segment_called_all_is_not_a_total(read_table):
    assert len(read_table("segment,score\nAll,0.1\nAll,0.2\n")) == 2
    assert len(read_table("score,surname\n0.1,Li\n0.2,Sum\n")) == 2


def test_one_year_of_several(read_table):
    content = "year,grade\n2020,A\n2020,Total\n2021,B\nTotal,\n"
    assert read_table(content, (GRADE, YEAR), year="2021")["grade"].tolist() == ["B"]
    with pytest.raises(InputError, match=r"2020, 2021.*--reference-year"):
        read_table(content, (GRADE, YEAR), prefix="--reference-")
    with pytest.raises(InputError, match="no rows for 1999"):
        read_table(content, (GRADE, YEAR), year="1999")


@pytest.mark.parametrize("block", [7, 16, 50, 333])
def test_values_and_lines_do_not_depend_on_where_blocks_end(read_table, monkeypatch, block):
    monkeypatch.setattr(text_lines, "BLOCK_SIZE", block)
    monkeypatch.setattr(reading, "BATCH_ROW_COUNT", 16)
    rows = [f'{n},"two\r\nlines"' if n % 10 == 9 else f"{n},plain" for n in range(40)]
    content = "\r\n".join(["score,id", *rows, "780,Total"])
    frames = read_table(content, read_method=lambda reader: list(reader.read_frames()))
    assert [len(frame) for frame in frames] == [16, 16, 8]
    assert pd.concat(frames)["score"].to_dict() == {n + 2 + n // 10: n for n in range(40)}


def test_workbook_cells_keep_their_meaning(read_table, path):
    rows = [["Title"], [], [None, "Score", "id"], [None, 1.234, "a"], [], [None, "0,5", "b"]]
    write_workbook(path, notes=[["Read me"]], data=rows)
    assert read_table()["score"].to_dict() == {4: 1.234, 6: 0.5}
    write_workbook(path, data=[["score", "id"], ["#N/A", "a"]])
    with pytest.raises(InputError, match=r"row 2 .*sheet data"):
        read_table()


def test_several_sheets_that_fit_need_a_choice(read_table, path):
    write_workbook(path, old=[["score"], [0.1]], new=[["score"], [0.2]])
    with pytest.raises(InputError, match=r"old, new.*--sheet"):
        read_table()
    assert read_table(sheet="New")["score"].item() == 0.2
    with pytest.raises(InputError, match="no sheet 'x'"):
        read_table(sheet="x")


def test_parquet_types(read_table, path):
    columns = {
        "obligors": pa.array([3, 4], pa.uint8()),
        "other": [[1], [2]],
        "Score": pa.array(["0.1", "0.7"]).cast(pa.decimal128(3, 2)),
        "grade": pa.array([1.0, 2.0]),
    }
    pq.write_table(pa.table(columns), path)
    actual = read_table(layout=(SCORE, GRADE, COUNT)).to_dict("list")
    assert actual == {"score": [0.1, 0.7], "grade": ["1", "2"], "obligors": [3, 4]}


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_value_in_parquet_is_not_a_blank_row(read_table, path, missing):
    pq.write_table(pa.table({"score": [0.5, missing]}), path)
    with pytest.raises(InputError, match="blank cell, first at row 2"):
        read_table()


@pytest.mark.parametrize("max_bytes", [0, 1 << 20])
def test_a_file_in_several_roles_is_parsed_once_if_small(max_bytes, tmp_path, monkeypatch):
    calls, parse = [], delimited_text._DelimitedReader._parse_with_arrow
    monkeypatch.setattr(delimited_text, "MAX_CACHED_BYTES", max_bytes)
    monkeypatch.setattr(
        delimited_text._DelimitedReader,
        "_parse_with_arrow",
        lambda *x: calls.append(x) or parse(*x),
    )
    (path := tmp_path / "a.csv").write_text("grade,pd,obligors,defaults\nA,.1,90,8\nB,.2,40,9\n")
    assert main(["validate", str(path), "--curve", str(path), "--development", str(path)]) == 0
    assert (len(calls) == 1) == bool(max_bytes)
