"""Valid input gives the expected result, and invalid input an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from samples import draw_binormal
from scipy import stats

import bayes_prior as bp

HALF = bp.Reference.from_prevalence(0.5)
SCORES = [0.1, 0.8, 0.3, 0.9, 0.2, 0.6]
LABELS = [0, 1, 0, 1, 1, 0]
SEGMENTS = bp.Reference.from_scores(SCORES * 2, LABELS * 2, by=["north"] * 6 + ["south"] * 6)
GRADES = bp.Reference.from_grades(["A", "B"], [100, 100], [1, 10])


@pytest.mark.parametrize(
    "kind",
    [
        list,
        tuple,
        np.array,
        pd.Series,
        pl.Series,
        pa.array,
        xr.DataArray,
        lambda v: pa.chunked_array([v]),
        pd.array,
        lambda v: pd.DataFrame({"a": v}),
        lambda v: pl.DataFrame({"a": v}),
    ],
)
def test_every_container_gives_the_same_result(rng, kind):
    scores, labels = (part.tolist() for part in draw_binormal(rng, 200, 0.4))
    names = ["bad" if label else "good" for label in labels]
    expected = bp.total_odds(bp.Reference.from_scores(scores, labels), scores[:99]).prevalence
    for reference in (
        bp.Reference.from_scores(kind(scores), kind(labels)),
        bp.Reference.from_scores(scores, kind(names), positive="bad"),
    ):
        assert bp.total_odds(reference, kind(scores[:99])).prevalence == expected


@pytest.mark.parametrize("bad", [np.nan, np.inf, None, pd.NA])
def test_one_bad_score_is_counted_and_named(bad):
    with pytest.raises(bp.InputError, match=r"1 of 2,000 scores .* row 1234 "):
        bp.estimate(HALF, [0.5] * 1234 + [bad] + [0.5] * 765)


def test_two_columns_are_predict_proba():
    both = np.column_stack([1 - np.array(SCORES), SCORES])
    assert bp.total_odds(HALF, both).prevalence == bp.total_odds(HALF, SCORES).prevalence
    assert "high scores mean positive" in str(bp.Reference.from_scores(both, LABELS))


def test_positive_chooses_the_class_that_is_counted():
    assert bp.Reference.from_scores(
        SCORES, [2, 1, 1, 1, 1, 2], positive=2
    ).prevalence == pytest.approx(1 / 3)
    assert bp.Reference.from_scores(
        SCORES, [1, 0, 0, 0, 0, 1], positive=False
    ).prevalence == pytest.approx(2 / 3)


def test_inputs_are_neither_changed_nor_frozen(rng):
    scores, weights = rng.random(50), rng.random(50)
    before = scores.copy(), weights.copy()
    bp.estimate(
        bp.Reference.from_scores(scores, scores > weights),
        scores,
        weights=weights,
        method="quadrature",
    )
    bp.estimate(HALF, scores, weights=weights, method="quadrature")
    np.testing.assert_array_equal((scores, weights), before)
    assert scores.flags.writeable


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bp.estimate(HALF, [-2.0, 1.5]), "from_scores"),
        (lambda: bp.estimate(HALF, []), "no scores"),
        (lambda: bp.estimate(HALF, ["0.2", "high"]), "not a number.*high"),
        (lambda: bp.estimate(HALF, np.ma.array([0.2, 0.3], mask=[0, 1])), "missing"),
        (lambda: bp.estimate(HALF, [[0.2, 1], [0.9, 1]]), "add to 1"),
        (lambda: bp.estimate(HALF, SCORES, counts=[1, 2]), "2 counts for 6 rows"),
        (lambda: bp.estimate(HALF, SCORES, counts=SCORES), "whole number"),
        (lambda: bp.estimate(HALF, SCORES, weights=[-1] * 6), "negative"),
        (lambda: bp.estimate(HALF, SCORES, weights=[0] * 6), "empty"),
        (lambda: bp.estimate(HALF, SCORES, labels=[0, 1, -1, 0, 0, 0]), "Unknown label: -1"),
        (lambda: bp.estimate(HALF, SCORES, odds="estimated"), "labelled reference"),
        (lambda: bp.estimate(HALF, SCORES, method="em"), "'nuts' or 'quadrature'"),
        (lambda: bp.estimate(HALF, SCORES, by=LABELS, method="quadrature"), "nuts"),
        (lambda: bp.estimate(HALF, SCORES, prior=stats.norm()), "Beta"),
        (lambda: bp.estimate(HALF, SCORES, prior=stats.beta(2, 2, scale=0.5)), "Beta"),
        (lambda: bp.estimate(HALF, SCORES, prior=(0.05, 0.01)), "lower bound first"),
        (lambda: bp.estimate(HALF, SCORES, prior=(2, 50)), "0.05 for 5%"),
        (lambda: bp.estimate(HALF, SCORES, rng=-1), "seed"),
        (lambda: bp.estimate(HALF, SCORES, periods=["Jan", "Feb"] * 3), "order of the periods"),
        (
            lambda: bp.estimate(HALF, pd.Series(SCORES), weights=pd.Series(SCORES)[::-1]),
            "another order",
        ),
        (lambda: bp.estimate(SCORES, HALF), "must be a Reference"),
        (lambda: bp.estimate(SEGMENTS, SCORES), "by="),
        (lambda: bp.estimate(SEGMENTS, SCORES, by=["west"] * 6), "Unknown segment: west"),
        (lambda: bp.estimate(GRADES, ["A", "NR"]), "Unknown grade: NR"),
        (
            lambda: bp.total_probability(bp.Reference.from_relative_odds(), SCORES),
            "from_prevalence",
        ),
        (lambda: bp.Reference.from_prevalence(4), "0.05 for 5%"),
        (lambda: bp.Reference.from_scores(SCORES, ["good", "bad"] * 3), "positive="),
        (lambda: bp.Reference.from_scores(SCORES, [1, 2] * 3), "positive="),
        (lambda: bp.Reference.from_scores(SCORES, [0] * 6), "one class only"),
        (lambda: bp.Reference.from_scores(SCORES, [0, 1, None] * 2), "2 of 6 labels are missing"),
        (
            lambda: bp.Reference.from_scores(SCORES, LABELS, by=list("aabbbc")),
            "Segment 'c'.*one class",
        ),
        (
            lambda: bp.Reference.from_grades(["A", "B"], [10, 10], [1, 11]),
            "more defaults than obligors.*'B'",
        ),
        (lambda: bp.Reference.from_grades(["A", "B", "D"], [90, 80, 20], [1, 2, 20]), "in default"),
        (lambda: bp.Reference.from_grades([1, 2, 3], [90, 80, 30], [1, 2, 30]), "in default"),
        (lambda: bp.calibrate(HALF, SCORES, target=pd.Series(SCORES)), "list of numbers"),
        (lambda: bp.Reference.from_grades(["A", "A"], [10, 10], [1, 2]), "repeat"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(bp.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "what"),
    [
        (lambda ids: bp.estimate(HALF, ids / len(ids), by=ids), "segments"),
        (lambda ids: bp.estimate(HALF, ids / len(ids), periods=ids), "periods"),
        (lambda ids: bp.Reference.from_scores(ids, ids % 2, by=ids), "segments"),
        (lambda ids: bp.Reference.from_grades(ids, ids, ids), "grades"),
        (lambda ids: bp.Reference.from_scores(np.full((200, 200), 0.005), ids[:200]), "classes"),
        (
            lambda ids: bp.forecast(
                {"period": ids, "grade": 1, "obligors": 9, "defaults": 1}, None
            ),
            "years",
        ),
    ],
)
def test_input_past_a_limit_is_refused(call, what):
    with pytest.raises(bp.InputError, match=f"{what}.*the limit is"):
        call(np.arange(100_000))
