"""Scores that differ by rounding share a cell, and distinct scores do not."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import bayes_prior as bp
from bayes_prior.reference.scales import RankCells

ROUNDINGS = {
    "float32": lambda x: x.astype(np.float32),
    "one bit lower": lambda x: np.nextafter(x, -np.inf),
    "one bit higher": lambda x: np.nextafter(x, np.inf),
    "a float32 bit lower": lambda x: np.nextafter(x.astype(np.float32), np.float32(-np.inf)),
    "float32 as text": lambda x: x.astype(np.float32).astype(str).astype(float),
    "15 digits": lambda x: np.array([float(f"{value:.15g}") for value in x]),
    "complement": lambda x: 1 - (1 - x),
    "float32 complement": lambda x: 1 - (1 - x.astype(np.float32)),
}
GRIDS = [np.array([0.08, 0.3, 0.58, 0.72, 0.76]), np.arange(301) / 300]


def build_reference(scores):
    positives = np.linspace(5, 95, len(scores)).round()
    return bp.Reference.from_scores(
        np.tile(scores, 2), np.repeat([1, 0], len(scores)), counts=np.r_[positives, 100 - positives]
    )


@pytest.mark.parametrize("round_scores", ROUNDINGS.values(), ids=ROUNDINGS)
@pytest.mark.parametrize("scores", [*GRIDS, 1 - GRIDS[0]], ids=["five", "votes", "decreasing"])
def test_rounding_on_either_side_gives_the_same_probabilities(scores, round_scores):
    expected = build_reference(scores).recalibrate(scores)
    pd.testing.assert_frame_equal(
        build_reference(scores).recalibrate(round_scores(scores)), expected
    )
    pd.testing.assert_frame_equal(
        build_reference(round_scores(scores)).recalibrate(scores), expected
    )


@pytest.mark.parametrize("name", ["float32", "one bit lower", "complement"])
def test_a_reference_with_both_roundings_has_one_cell_for_each_score(name):
    both = np.append(GRIDS[0], ROUNDINGS[name](GRIDS[0]))
    np.testing.assert_array_equal(
        RankCells.from_scores(both, 1, None).summarize_scores(both, None)[1::2], [2] * 5
    )


@pytest.mark.parametrize(
    "scores",
    [
        [0.5, 1 - 1e-9, 1 - 1e-12, 1.0],
        [0.0, 1e-300, 1e-20, 1e-12, 1e-9],
        [0.5, 0.5 + 1e-9],
        2.0**24 + np.arange(4),
        1e15 + np.arange(4),
    ],
)
def test_scores_that_differ_by_more_than_rounding_stay_distinct(scores):
    assert (
        np.diff(build_reference(np.array(scores)).recalibrate(scores)["probability"]) > 0.1
    ).all()


def test_adjacent_integers_stay_distinct():
    cells = RankCells.from_scores(np.array([1e9, 2e9]), 1, None)
    assert cells.locate_cells(np.array([1e9 - 1, 1e9, 1e9 + 1])).tolist() == [0, 1, 2]


def test_saturated_scores_keep_their_ranks(rng):
    reference_scores, scores = rng.normal(size=2000), rng.normal(size=20_000)
    original, saturated = (
        RankCells.from_scores(f(reference_scores), 1, None).locate_cells(f(scores))
        for f in (np.array, lambda x: expit(5 * x))
    )
    np.testing.assert_array_equal(original, saturated)


@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=30).map(np.array), st.booleans())
def test_counting_and_locating_agree_and_keep_the_order(reference_scores, is_decreasing):
    cells = RankCells.from_scores(reference_scores, -1 if is_decreasing else 1, None)
    scores = np.sort(
        np.concatenate([reference_scores, *(f(reference_scores) for f in ROUNDINGS.values())])
    )
    indices = cells.locate_cells(scores)
    assert (np.abs(np.diff(indices // 2)) == cells.sign * np.diff(indices // 2)).all()
    np.testing.assert_array_equal(
        cells.summarize_scores(scores, None),
        np.bincount(indices, minlength=2 * len(cells.knots) + 1),
    )
    np.testing.assert_array_equal(
        cells.locate_cells(cells.sign * cells.knots) // 2, range(len(cells.knots))
    )


def test_a_forests_population_as_float32_parquet(rng, tmp_path):
    votes = rng.binomial(100, rng.beta(1, 3, 8000)) / 100
    reference = bp.Reference.from_scores(votes[:4000], rng.random(4000) < votes[:4000])
    pd.DataFrame({"score": votes[4000:]}, dtype="float32").to_parquet(tmp_path / "new.parquet")
    actual, expected = (
        bp.estimate(reference, scores, odds="estimated", rng=0)
        for scores in (pd.read_parquet(tmp_path / "new.parquet"), votes[4000:])
    )
    assert actual.checks["overlap"].passed
    assert actual.interval() == expected.interval()


def test_a_probability_one_bit_above_one_is_one():
    half = bp.Reference.from_prevalence(0.5)
    assert half.recalibrate(np.float32([1.0000001]))["probability"].item() == 1
    with pytest.raises(bp.InputError, match="outside 0 to 1"):
        half.recalibrate([1.00001])
