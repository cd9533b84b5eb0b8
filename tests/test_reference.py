"""References that were drawn by class, weighted, or made from hard predictions."""

import io

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from samples import (
    compute_min_coverage,
    compute_probabilities,
    covers_truth,
    draw_binormal,
    draw_class_scores,
)

import bayes_prior as bp

JUDGE = bp.Reference.from_scores(["FAIL", "PASS"] * 2, [1, 1, 0, 0], counts=[90, 10, 10, 90])


def test_undersampling_is_undone():
    trained = bp.Reference.from_prevalence(0.5)
    for scores in [0.1, 0.5, 0.9], da.from_array(np.array([0.1, 0.5, 0.9]), chunks=2):
        actual = trained.recalibrate(scores, prevalence=1 / 6)["probability"]
        np.testing.assert_allclose(np.asarray(actual), [1 / 46, 1 / 6, 9 / 14])


def test_several_classes_are_recalibrated_by_bayes_rule():
    reference = bp.Reference.from_prevalence({"a": 0.2, "b": 0.3, "c": 0.5})
    actual = reference.recalibrate([[0.4, 0.3, 0.3]], prevalence={"c": 0.5, "a": 0.1, "b": 0.4})
    np.testing.assert_allclose(actual[["a", "b", "c"]], np.array([[2, 4, 3]]) / 9)
    with pytest.raises(bp.InputError, match="one positive prevalence per class"):
        reference.recalibrate([[0.4, 0.3, 0.3]], prevalence=0.1)


def test_each_segment_may_have_its_own_prevalence():
    actual = bp.Reference.from_prevalence(0.5).recalibrate(
        [0.5, 0.5], prevalence={"n": 0.1, "s": 0.3}, by=["s", "n"]
    )
    np.testing.assert_allclose(actual["probability"], [0.3, 0.1])


def test_a_stated_prevalence_moves_p0_and_not_the_relative_odds(rng, tmp_path):
    known, new = draw_binormal(rng, 20_000, 0.5), draw_binormal(rng, 20_000, 0.2)[0]
    plain, stated = (bp.Reference.from_scores(*known, prevalence=p) for p in (None, 0.05))
    np.testing.assert_array_equal(plain.roc_slope(new), stated.roc_slope(new))
    truth = compute_probabilities(new, 0.05)
    assert np.abs(stated.recalibrate(new)["probability"] - truth).mean() < 0.004
    naive = bp.total_probability(stated, new)
    assert naive.prevalence == pytest.approx(truth.mean(), abs=0.004)
    assert naive.unbiased == pytest.approx(0.2, abs=0.025)
    bp.estimate(stated, new, method="quadrature").save(tmp_path / "saved.nc")
    assert bp.load(tmp_path / "saved.nc").reference.prevalence == 0.05


def test_drawing_by_class_thins_every_segment_alike():
    table = {"labels": [1, 0] * 2, "counts": [30, 10, 20, 40], "by": list("nnss")}
    reference = bp.Reference.from_scores([1, 0] * 2, prevalence=0.1, **table)
    assert reference.prevalence == pytest.approx(0.1)
    assert [c.prevalence for c in reference.odds] == pytest.approx([30 / 120, 20 / 380])


def test_only_the_proportions_of_weights_matter(rng):
    (scores, labels), weights = draw_binormal(rng, 500, 0.3), rng.lognormal(size=500)
    one, other = (bp.Reference.from_scores(scores, labels, weights=k * weights) for k in (1, 1e6))
    np.testing.assert_allclose(one.odds[0].covariance, other.odds[0].covariance, atol=1e-9)
    assert one.prevalence == pytest.approx(np.average(labels, weights=weights))
    positive_weights = weights[labels]
    assert one.odds[0].positives.sum() == pytest.approx(
        positive_weights.sum() ** 2 / (positive_weights @ positive_weights)
    )


def test_a_reference_weighted_by_exposure_covers_the_exposures_prevalence(rng):
    def simulate_portfolio(rows, prevalence):
        large, labels = rng.random(rows) < 0.2, rng.random(rows) < prevalence
        return rng.normal(size=rows) + labels * np.where(large, 1, 2.5), labels, 1 + 19 * large

    covered, passed = [], []
    for _ in range(40):
        (scores, labels, weights), (new, _, exposure) = (
            simulate_portfolio(4000, 0.2),
            simulate_portfolio(20_000, 0.1),
        )
        reference = bp.Reference.from_scores(scores, labels, weights=weights)
        actual = bp.estimate(reference, new, weights=exposure, odds="estimated", rng=0)
        covered.append(covers_truth(actual.interval(), 0.1))
        passed.append(actual.passed)
    assert np.mean(covered) >= compute_min_coverage(40)
    assert np.mean(passed) >= compute_min_coverage(40)


def test_weights_undo_a_selection_by_score_of_several_classes(rng):
    scores, labels = draw_class_scores(rng, 40_000, [0.5, 0.3, 0.2])
    chance = np.where(scores.argmax(axis=1) == 0, 0.1, 0.5)
    kept = rng.random(len(labels)) < chance
    reference = bp.Reference.from_scores(scores[kept], labels[kept], weights=1 / chance[kept])
    np.testing.assert_allclose(reference.prevalence, [0.5, 0.3, 0.2], atol=0.02)
    root = bp.total_odds(reference, draw_class_scores(rng, 20_000, [0.2, 0.2, 0.6])[0])
    np.testing.assert_allclose(root.prevalence, [0.2, 0.2, 0.6], atol=0.025)


def test_two_prevalences_keep_their_names():
    named = bp.Reference.from_prevalence([0.9, 0.1], classes=["good", "bad"])
    scores = [0.02, 0.4, 0.1, 0.7]
    actual, expected = (
        bp.estimate(reference, scores, labels=labels, rng=0).interval()
        for reference, labels in [
            (named, ["good", "bad", None, "bad"]),
            (bp.Reference.from_prevalence(0.1), [0, 1, None, 1]),
        ]
    )
    assert actual == pytest.approx(expected)


def test_two_words_are_hard_predictions(tmp_path):
    numeric = bp.Reference.from_scores([1, 0] * 2, [1, 1, 0, 0], counts=[90, 10, 10, 90])
    actual, expected = (
        bp.estimate(reference, scores, counts=[600, 400], method="quadrature", rng=0)
        for reference, scores in [(JUDGE, ["fail", "PASS "]), (numeric, [1, 0])]
    )
    assert actual.interval() == pytest.approx(expected.interval())
    assert actual.total_odds.prevalence == pytest.approx((0.6 - 0.1) / (0.9 - 0.1), abs=0.003)
    actual.save(tmp_path / "saved.nc")
    rows = bp.load(tmp_path / "saved.nc").recalibrate(["PASS", "FAIL"])
    np.testing.assert_allclose(rows, expected.recalibrate([0, 1]), atol=0.01)
    with pytest.raises(bp.InputError, match=r"not one of FAIL, PASS.*UNSURE"):
        bp.total_odds(JUDGE, ["PASS", "UNSURE"])


def test_a_column_that_is_half_numbers_is_not_taken_for_predictions():
    with pytest.raises(bp.InputError, match="not a number"):
        bp.Reference.from_scores(["0.2", "n/a", "0.7", "n/a"], [0, 1, 1, 0])


@pytest.mark.parametrize("names", [["arts", "law", "sport"], [1, 2, 3]])
def test_the_names_of_several_classes_are_one_hot_rows(rng, names):
    names, (known, labels) = np.array(names), draw_class_scores(rng, 900, [1 / 3] * 3)
    known, new = (
        known.argmax(axis=1),
        draw_class_scores(rng, 900, [0.6, 0.3, 0.1])[0].argmax(axis=1),
    )
    actual, expected = (
        bp.total_odds(bp.Reference.from_scores(coded[known], names[labels]), coded[new])
        for coded in (names, np.eye(3))
    )
    assert actual.prevalence.equals(expected.prevalence)
    pd.testing.assert_frame_equal(actual.recalibrate(names), expected.recalibrate(np.eye(3)))


@pytest.mark.parametrize("count", [1e12, 1e19, 1e308])
def test_huge_counts_are_refused_with_the_limit(rng, count):
    scores, labels = draw_binormal(rng, 3000, 0.3)
    with pytest.raises(bp.InputError, match="limit is 1,000,000,000,000"):
        bp.estimate(JUDGE, np.where(labels, "FAIL", "PASS"), counts=np.full(3000, count))
    with pytest.raises(bp.InputError, match="limit is 1,000,000,000,000"):
        bp.Reference.from_scores(scores, labels, counts=np.full(3000, count))


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_everything_prints_to_a_narrow_console(monkeypatch, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr("sys.stdout", stream)
    named = bp.Reference.from_scores(
        ["да", "нет"] * 2, list("ббхх"), counts=[9, 1, 1, 9], positive="б"
    )
    posterior = bp.estimate(named, ["да", "нет"], counts=[60, 40], method="quadrature")
    half, many = bp.Reference.from_prevalence(0.5), {"by": ["Łódź", "Köln"]}
    print(named, posterior, posterior.checks, posterior.verdict, posterior.total_odds)
    print(bp.total_odds(half, [0.1, 0.5], **many), bp.total_probability(half, [0.1, 0.5], **many))
    stream.seek(0)
    assert "E[1/lambda]" in stream.read()
