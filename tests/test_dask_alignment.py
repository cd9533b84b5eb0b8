"""Columns of one Dask frame keep their rows together. The oracle is the same call on pandas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from samples import draw_binormal

import bayes_prior as bp
from bayes_prior.inputs.lazy import compute_together

ROW_COUNT = 2400


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    scores, labels = draw_binormal(rng, ROW_COUNT, 0.2)
    columns = {"id": np.arange(ROW_COUNT), "score": scores, "label": labels * 1}
    columns |= {"ead": np.exp(scores), "lgd": rng.random(ROW_COUNT), "count": 1 + labels}
    return pd.DataFrame(columns).assign(region=rng.choice(["north", "south"], ROW_COUNT))


@pytest.fixture(scope="module", params=["merged", "shuffled", "parquet"])
def frame(request, loans, tmp_path_factory):
    if request.param == "parquet":
        directory = tmp_path_factory.mktemp("loans")
        dd.from_pandas(loans, npartitions=24).to_parquet(directory)
        return dd.read_parquet(directory)
    if request.param == "shuffled":
        return dd.from_pandas(loans, npartitions=8).shuffle("id")
    left = dd.from_pandas(loans[["id", "score", "lgd"]], npartitions=8)
    right = loans.drop(columns=["score", "lgd"]).sample(frac=1, random_state=0, ignore_index=True)
    return left.merge(dd.from_pandas(right, npartitions=8), on="id")


@pytest.fixture(scope="module")
def reference(loans):
    return bp.Reference.from_scores(loans["score"], loans["label"], by=loans["region"])


def test_columns_in_memory(frame, loans):
    ids, scores, losses, absent = compute_together(
        dict(enumerate([frame.id, frame[["score"]], frame.ead * frame.lgd, None]))
    ).values()
    np.testing.assert_array_equal(scores["score"], loans.score[ids])
    np.testing.assert_array_equal(losses, (loans.ead * loans.lgd)[ids])
    assert absent is None


def test_reference_from_columns(frame, loans):
    actual, expected = (
        bp.Reference.from_scores(d.score, d.label, weights=d.ead * d.lgd) for d in (frame, loans)
    )
    np.testing.assert_allclose(actual.odds[0].log_slope, expected.odds[0].log_slope, atol=1e-6)


def test_reference_from_a_mapping_of_columns(frame, loans):
    actual, expected = (
        bp.Reference.from_table({"grade": (d.score > 1) * 1, "default": d.label}).curve()
        for d in (frame, loans)
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_reference_from_a_frame(frame, loans):
    actual, expected = (
        bp.Reference.from_table(d.assign(grade=(d.score > 1) * 1)[["grade", "label"]]).curve()
        for d in (frame, loans)
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_total_odds_and_roc_slope(frame, loans, reference):
    actual, expected = (
        bp.total_odds(reference, d.score, weights=d.ead * d.lgd, by=d.region).prevalence
        for d in (frame, loans)
    )
    np.testing.assert_allclose(actual, expected)
    slopes = [np.sort(reference.roc_slope(d.score, by=d.region)) for d in (frame, loans)]
    np.testing.assert_allclose(*slopes)


@pytest.mark.parametrize("has_counts", [False, True])
def test_calibration_with_derived_exposure(frame, loans, has_counts):
    reference = bp.Reference.from_scores(loans.score, loans.label)
    actual, expected = (
        bp.calibrate(
            reference,
            d.score,
            target=0.1,
            counts=d["count"] if has_counts else None,
            exposure=d.ead * d.lgd,
            rng=0,
        ).exposure.rate
        for d in (frame, loans)
    )
    assert actual == pytest.approx(expected)


def test_lazy_recalibration_is_assigned_to_its_own_rows(frame, loans, reference):
    lazy = reference.recalibrate(frame.score, by=frame.region)
    actual = frame.assign(pd=lazy["probability"])[["id", "pd"]].compute().sort_values("id")
    expected = reference.recalibrate(loans.score, by=loans.region)["probability"]
    np.testing.assert_allclose(actual["pd"], expected)
    np.testing.assert_allclose(np.sort(lazy.compute()["probability"]), np.sort(expected))


def test_arrays_from_separate_shuffles_are_refused(loans):
    frame = dd.from_pandas(loans, npartitions=8).shuffle("id")
    reference = bp.Reference.from_scores(loans.score, loans.label)
    with pytest.raises(bp.InputError, match="shuffles"):
        bp.total_odds(reference, frame.score.values, weights=frame.ead.values)
    with pytest.raises(bp.InputError, match="shuffles"):
        bp.Reference.from_scores(frame.score.values, frame.label)
