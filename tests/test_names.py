"""Spellings of labels, probability headers, segments and ids."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from samples import draw_binormal

import bayes_prior as bp
from bayes_prior.cli.files import cells
from bayes_prior.inputs.hashing import hash_ids
from bayes_prior.inputs.limits import LIMITS


@pytest.mark.parametrize(
    "names",
    [("No", "Yes"), ("n", "Y"), ("NO", "yes"), ("0.00", "1.00"), (Decimal("0.0"), Decimal("1.00"))],
)
def test_label_spellings_equal_zero_and_one(rng, names):
    scores, labels = draw_binormal(rng, 500, 0.2)
    spelled = [names[int(label)] for label in labels]
    expected = bp.Reference.from_scores(scores, labels)
    assert bp.Reference.from_scores(scores, spelled).sha256 == expected.sha256
    for positive, prevalence in (names[0], 1 - labels.mean()), (1, labels.mean()):
        reference = bp.Reference.from_scores(scores, spelled, positive=positive)
        assert reference.prevalence == pytest.approx(prevalence)
    loans = {"grade": (scores > 1) * 1, "default": spelled}
    assert bp.Reference.from_table(loans).prevalence == pytest.approx(labels.mean())


@pytest.mark.parametrize(
    "headers",
    [
        (".pred_yes", ".pred_no"),
        ("positive", "negative"),
        ("P(Pos)", "P(Neg)"),
        ("probTrue", "probFalse"),
        ("Y", "N"),
        ("p1", "p0"),
        ("1.0", "0.0"),
        (True, False),
        ("p_default", "p_non_default"),
        ("default", "nondefault"),
        ("Spam", "NotSpam"),
        ("churn", "no churn"),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_probability_columns_are_matched_by_header(headers, step):
    table = pd.DataFrame([[0.1, 0.9], [0.3, 0.7]], columns=list(headers)).iloc[:, ::step]
    actual = bp.Reference.from_prevalence(0.1).recalibrate(table)["probability"]
    np.testing.assert_allclose(actual, [0.1, 0.3])


@pytest.mark.parametrize(
    ("headers", "classes"),
    [(["spam", "ham"], None), (["bad", "good"], None), (["yes", "no"], ["ham", "spam"])],
)
def test_ambiguous_headers_are_refused(headers, classes):
    table = pd.DataFrame([[0.1, 0.9]], columns=headers)
    with pytest.raises(bp.InputError, match="classes="):
        bp.Reference.from_prevalence(0.1, classes=classes).recalibrate(table)
    named = bp.Reference.from_prevalence(0.1, classes=headers[::-1])
    assert named.recalibrate(table)["probability"][0] == pytest.approx(0.1)


@pytest.mark.parametrize("container", [list, pd.Series, pd.Index, iter])
@pytest.mark.parametrize(
    "names", [["v1", "v1.0"], [("EU", 2), ("EU", 10)], [("EU", 1), ("EU", "a")]]
)
def test_segment_names(rng, names, container, tmp_path):
    scores, labels = draw_binormal(rng, 1000, 0.3)
    segments = [names[0]] * 500 + [names[1]] * 500
    reference = bp.Reference.from_scores(scores, labels, by=container(segments))
    root = bp.total_odds(reference, scores, by=container(segments)).prevalence
    assert root["segment"].to_numpy().tolist() == names
    np.testing.assert_allclose(root, labels.reshape(2, -1).mean(axis=1), atol=1e-6)
    calibration = bp.calibrate(reference, scores, by=segments, target=0.1, rng=0)
    calibration.save(tmp_path / "curve.nc")
    loaded = bp.load(tmp_path / "curve.nc")
    assert loaded.table().equals(calibration.table())
    assert loaded.recalibrate(scores, by=segments)["probability"].mean() == pytest.approx(0.1)


def test_only_numbers_lose_a_trailing_zero_in_files():
    names = cells.parse_names(pa.array(["v1.0", "v1", "2.1.0", "2.1", "2020.0", "2020", "-1.0"]))
    assert names.to_pylist() == ["v1.0", "v1", "2.1.0", "2.1", "2020", "2020", "-1"]


def test_prevalences_by_yes_and_no():
    assert bp.Reference.from_prevalence({"Yes": 0.1, "no": 0.9}).prevalence == pytest.approx(0.1)


@pytest.mark.parametrize(
    "ids",
    [
        [3.0, 12.0, 21.0],
        np.array([3, 12, 21], np.uint8),
        np.array(["3", "12", "21"]),
        pd.Series(["0", " 3", "12 ", "21"])[1:],
        pd.Categorical([3, 12, 21]),
        pa.chunked_array([["3"], ["12", "21"]]),
        [3, "12", 21.0, "other"],
        [3, 12, 21, 0.5],
        [3, 12, 21, 10**30],
    ],
)
def test_id_hashes_do_not_depend_on_type_or_batch(ids):
    expected = [hash_ids([value], 1)[0] for value in (3, 12, 21)]
    assert hash_ids(ids, len(ids))[:3].tolist() == expected
    assert len(set(expected)) == 3


@pytest.mark.parametrize("ids", [[1, None], ["a", " "], [1.0, np.nan], [1], np.ones((2, 2))])
def test_missing_ids_are_refused(ids):
    with pytest.raises(bp.InputError, match="ids"):
        hash_ids(ids, 2)


def test_too_many_ids_are_refused_in_little_memory(monkeypatch):
    row_count = 400_001
    monkeypatch.setitem(LIMITS, "ids (counted once in each group)", row_count - 1)
    ids = np.arange(row_count)
    tracemalloc.start()
    try:
        with pytest.raises(bp.InputError, match="400,001 ids"):
            hash_ids(ids, row_count)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50 * row_count
