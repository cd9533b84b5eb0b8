"""A saved result loads unchanged under fixed names, and an invalid file raises a clear error."""

import dataclasses
import datetime
import errno
import json
import subprocess
import sys
from pathlib import Path

import arviz
import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from saved_files import DIRECTORY, load_saved, read_expected, read_saved_bytes

import bayes_prior as bp
from bayes_prior.loading import CLASSES, build_record
from bayes_prior.results import encoding
from bayes_prior.results.axis import Axis
from bayes_prior.results.schema import FORMAT, RECORD_TYPES


@pytest.fixture
def saved_path(spam_posterior, tmp_path):
    spam_posterior.save(tmp_path / "result.nc")
    return tmp_path / "result.nc"


def test_no_stored_name_is_removed_or_renamed():
    pinned = json.loads((DIRECTORY / "format_3" / "stored_names.json").read_text("utf-8"))
    for stored_type, names in pinned.items():
        assert set(names.split()) <= RECORD_TYPES[stored_type].field_names.keys(), stored_type


@pytest.mark.parametrize("stored_type", RECORD_TYPES)
def test_the_schema_lists_every_field(stored_type):
    record_type = RECORD_TYPES[stored_type]
    fields = dataclasses.fields(CLASSES[record_type.class_name])
    listed = [*record_type.field_names.values(), *record_type.inherited]
    assert sorted(listed) == sorted(field.name for field in fields)


@pytest.mark.parametrize("name", read_expected(3))
def test_format_3_gives_its_table_and_rows(name):
    expected, result = read_expected(3)[name], load_saved(3, name)
    np.testing.assert_allclose(result.table().select_dtypes("number"), expected["table"])
    if "rows" in expected:
        np.testing.assert_allclose(result.recalibrate(**expected["arguments"]), expected["rows"])


def test_a_loaded_result_is_the_same_without_pymc(spam_posterior, saved_path):
    loaded = bp.load(saved_path)
    assert (loaded.to_dict(), loaded.is_migrated) == (spam_posterior.to_dict(), False)
    pd.testing.assert_frame_equal(loaded.sensitivity([]), spam_posterior.sensitivity([]))
    code = "import sys, bayes_prior as bp; rows = bp.load(sys.argv[1]).recalibrate([.1, .9])\n"
    code += "print(rows.values.tolist(), 'pymc' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, saved_path], text=True)
    assert output == f"{spam_posterior.recalibrate([0.1, 0.9]).to_numpy().tolist()} False\n"


def test_the_same_result_gives_the_same_bytes(saved_path, tmp_path):
    bp.load(saved_path).save(tmp_path / "copy.nc")
    assert (tmp_path / "copy.nc").read_bytes() == saved_path.read_bytes()


def test_arviz_opens_the_draws_and_the_named_arrays(spam_posterior, saved_path):
    with arviz.from_netcdf(saved_path) as tree:
        assert np.median(tree["posterior/prevalence"]) == pytest.approx(spam_posterior.median)
        row_counts = tree["bayes_prior/counts/row_counts"]
        np.testing.assert_array_equal(row_counts, spam_posterior.counts.row_counts)


def write_and_read(record, path):
    with h5netcdf.File(path, "w") as file:
        encoding.write_record(file, record)
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return encoding.read_group(file, build_record), len(names)


def test_labels_keep_their_types(tmp_path):
    labels = (
        1,
        2.5,
        "1",
        "é/$",
        True,
        datetime.date(2026, 1, 31),
        pd.Timestamp("2026-02-01 09:00"),
    )
    loaded, _ = write_and_read(Axis("period", labels), tmp_path / "axis.nc")
    assert [(type(x), x) for x in loaded.labels] == [(type(x), x) for x in labels]


def test_2000_segments_need_no_more_variables_than_2(tmp_path):
    reference = load_saved(2, "segments").reference
    first, second = reference.odds
    curves = (first, dataclasses.replace(second, unweighted_counts=second.row_counts))
    _, small_count = write_and_read(dataclasses.replace(reference, odds=curves), tmp_path / "a.nc")
    large = dataclasses.replace(reference, odds=curves * 1000)
    loaded, large_count = write_and_read(large, tmp_path / "b.nc")
    assert large_count <= 2 * small_count  # Dimensions are shared only where sizes are equal.
    assert loaded.odds[-2].unweighted_counts is None
    np.testing.assert_array_equal(loaded.odds[-1].unweighted_counts, second.row_counts)
    np.testing.assert_array_equal(loaded.odds[-1].covariance, second.covariance)


def test_truncated_damaged_foreign_and_newer_files_are_rejected(saved_path, tmp_path):
    content, path = saved_path.read_bytes(), tmp_path / "other.nc"
    edited = content.replace(b'"drifting"', b'"DRIFTING"')
    for damaged in (content[: len(content) // 2], content[:-1], b"", b"score,label\n", edited):
        path.write_bytes(damaged)
        with pytest.raises(bp.InputError, match="damaged, truncated or not a netCDF"):
            bp.load(path)
    xr.Dataset({"x": ("n", [1])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bp.InputError, match="not saved by bayes_prior"):
        bp.load(path)
    with h5netcdf.File(saved_path, "a") as file:
        file["bayes_prior"].attrs["bayes_prior_format"] = FORMAT + 1
    with pytest.raises(bp.InputError, match=rf"format version {FORMAT + 1}.*Upgrade"):
        bp.load(saved_path)


ZEROING_SCRIPT = """
import sys, pathlib, bayes_prior as bp
path = pathlib.Path(sys.argv[1])
content, expected = path.read_bytes(), bp.load(path).to_dict()
heap = content.index(b"GCOL")
for start in [heap + 16, *range(0, 8192, 400), *range(8192, len(content), len(content) // 25)]:
    zeroed = content[:start] + bytes(len(content[start : start + 512])) + content[start + 512 :]
    if zeroed != content:
        path.write_bytes(zeroed)
        try:
            print("equal" if repr(bp.load(path).to_dict()) == repr(expected) else "different")
        except bp.InputError as error:
            print("rejected" if "damaged" in str(error) else "other_error")
"""


@pytest.mark.parametrize("version", [1, 3])
def test_a_file_with_512_bytes_zeroed_is_rejected(tmp_path, version):
    (tmp_path / "zeroed.nc").write_bytes(read_saved_bytes(version, "posterior.nc"))
    # Only a subprocess can be stopped if HDF5 loops.
    command = [sys.executable, "-c", ZEROING_SCRIPT, tmp_path / "zeroed.nc"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    outcomes = process.stdout.split()
    assert (process.stderr, process.returncode, outcomes[:1]) == ("", 0, ["rejected"])
    # Format 1 has no checksum of the copy of the draws that it holds for ArviZ.
    assert set(outcomes) <= ({"rejected", "equal"} if version == 1 else {"rejected"})


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_an_interrupted_save_keeps_the_old_file(spam_posterior, saved_path, monkeypatch, error):
    original, write_bytes = saved_path.read_bytes(), Path.write_bytes

    def write_partially(path, content):
        write_bytes(path, content[:100])
        raise error

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(type(error)):
        spam_posterior.save(saved_path)
    assert (list(saved_path.parent.iterdir()), saved_path.read_bytes()) == ([saved_path], original)


def test_names_are_escaped_in_a_notebook():
    names = ["<b>A</b>", "B"]
    reference = bp.Reference.from_grades(names, [90, 90], [1, 9])
    html = bp.calibrate(reference, names, target=0.1)._repr_html_()
    assert "&lt;b&gt;A" in html
    assert "<b>" not in html
