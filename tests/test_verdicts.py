"""Categorical verdicts and rows with no verdict, against the rates that generated the data."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayes_prior as bp
from bayes_prior.reference import score_cells, verdicts

pytestmark = pytest.mark.usefixtures("_accept_short_chains")

GRADES, GRADE_RATES = np.array(["C", "P", "I"]), np.array([[0.1, 0.2, 0.7], [0.75, 0.2, 0.05]])
SPECIES, ANSWERS = np.array(["cat", "dog", "fox"]), np.array(["cat", "dog", "fox", "animal"])
ANSWER_RATES = np.array([[0.8, 0.05, 0.05, 0.1], [0.05, 0.7, 0.05, 0.2], [0.05, 0.05, 0.4, 0.5]])
SPECIES_PREVALENCES = [0.5, 0.3, 0.2]


def simulate_verdicts(rng, names, rates, prevalences, row_count):
    labels = rng.choice(len(rates), row_count, p=prevalences)
    indices = (rng.random((row_count, 1)) > rates.cumsum(axis=1)[labels]).sum(axis=1)
    return names[indices].astype(object), labels


def build_exact_reference(names, rates, classes):
    """A reference of 1,000 rows per class, whose counts are exactly proportional to `rates`."""
    scores, labels = np.tile(names, len(rates)), np.repeat(classes, len(names))
    return bp.Reference.from_scores(scores, labels, counts=(1000 * rates).round().ravel())


def simulate_ratings(rng, row_count, code, missing_rates=(0.05, 0.2), prevalence=0.84):
    """Ratings of 1 to 10. `code` replaces a share of each class, given by `missing_rates`."""
    labels = (rng.random(row_count) < prevalence).astype(int)
    ratings = rng.normal(3.5 + 4 * labels, 1.5).round().clip(1, 10).astype(object)
    ratings[rng.random(row_count) < np.take(missing_rates, labels)] = code
    return ratings, labels


def hide_labels(labels, label_count=300):
    return np.where(np.arange(len(labels)) < label_count, labels.astype(object), None)


def assert_covers(posterior, expected, max_width):
    low, high = map(np.asarray, posterior.interval(0.99))
    assert np.all((low < expected) & (expected < high)), (low, high)
    assert np.all(high - low < max_width), (low, high)


def test_grades_have_their_likelihood_ratios():
    reference = build_exact_reference(GRADES, GRADE_RATES, [0, 1])
    np.testing.assert_allclose(reference.roc_slope(["c", "P ", "I"]), [7.5, 1, 1 / 14], 0.01)
    counts = (10_000 * np.array([0.8, 0.2]) @ GRADE_RATES).round()
    assert bp.total_odds(reference, GRADES, counts=counts).prevalence == pytest.approx(
        0.2, abs=2e-3
    )


@pytest.mark.parametrize("answers", [ANSWERS, [1, 2, 3, 9], [*SPECIES, None]])
def test_a_verdict_that_names_no_class_follows_bayes_rule(answers):
    reference = build_exact_reference(answers, ANSWER_RATES, SPECIES)
    joint = ANSWER_RATES.T * SPECIES_PREVALENCES
    actual = reference.recalibrate(answers, prevalence=SPECIES_PREVALENCES)
    np.testing.assert_allclose(actual, joint / joint.sum(axis=1, keepdims=True), atol=2e-3)
    root = bp.total_odds(reference, answers, counts=(10_000 * joint.sum(axis=1)).round())
    np.testing.assert_allclose(root.prevalence, SPECIES_PREVALENCES, atol=2e-3)


@pytest.mark.parametrize("has_reference", [True, False])
def test_grades_against_binary_labels(rng, has_reference):
    scores, labels = simulate_verdicts(rng, GRADES, GRADE_RATES, [0.7, 0.3], 5000)
    reference = build_exact_reference(GRADES, GRADE_RATES, [0, 1]) if has_reference else None
    posterior = bp.estimate(reference, scores, labels=hide_labels(labels), draws=250, rng=0)
    assert_covers(posterior, 0.3, 0.14)
    assert posterior.recalibrate(GRADES)["probability"].is_monotonic_decreasing


def test_animal_among_three_species(rng, tmp_path):
    scores, _ = simulate_verdicts(rng, ANSWERS, ANSWER_RATES, SPECIES_PREVALENCES, 5000)
    reference = build_exact_reference(ANSWERS, ANSWER_RATES, SPECIES)
    posterior = bp.estimate(reference, scores, odds="estimated", draws=250, rng=0)
    assert_covers(posterior, SPECIES_PREVALENCES, 0.14)
    posterior.save(tmp_path / "saved.nc")
    assert (
        bp.load(tmp_path / "saved.nc").recalibrate(ANSWERS).equals(posterior.recalibrate(ANSWERS))
    )


def test_three_class_names_with_labels_and_no_reference(rng):
    rates = 0.05 + 0.85 * np.eye(3)
    scores, labels = simulate_verdicts(rng, SPECIES, rates, SPECIES_PREVALENCES, 5000)
    posterior = bp.estimate(None, scores, labels=hide_labels(SPECIES[labels]), draws=250, rng=0)
    assert_covers(posterior, SPECIES_PREVALENCES, 0.13)


def test_every_spelling_of_no_verdict_gives_the_same_reference():
    expected = None
    for code in np.nan, None, "__invalid__", "timeout", "", -1:
        ratings, labels = simulate_ratings(np.random.default_rng(0), 2000, code)
        slopes = bp.Reference.from_scores(ratings, labels).roc_slope([code, 2, 9]).tolist()
        assert slopes == (expected := expected or slopes)
    is_missing = ratings == -1
    ratio = is_missing[labels == 1].mean() / is_missing[labels == 0].mean()
    assert expected[0] == pytest.approx(ratio, rel=0.03)


@pytest.mark.parametrize(
    ("scale", "expected"),
    [(range(1, 11), True), (range(11), True), ([1], False), ([0, 1], False), (range(-5, 6), False)],
)
def test_minus_one_is_a_code_only_outside_the_scale(scale, expected):
    assert verdicts.has_missing_code(np.array([-1.0, *scale])) == expected


def test_two_verdicts_with_missing_rows_keep_the_exact_root():
    names, rates = ["PASS", "FAIL", None], np.array([[0.8, 0.15, 0.05], [0.1, 0.6, 0.3]])
    reference = build_exact_reference(names, rates, [0, 1])
    counts = (10_000 * np.array([0.8, 0.2]) @ rates).round()
    assert reference.odds[0].is_hard
    assert bp.total_odds(reference, names, counts=counts).prevalence == pytest.approx(0.2, abs=1e-3)


@pytest.mark.parametrize(
    ("names", "rates", "classes"),
    [
        (GRADES, GRADE_RATES, [0, 1]),
        ([0.2, 0.5, 0.9], GRADE_RATES, [0, 1]),
        (ANSWERS, ANSWER_RATES, SPECIES),
        (SPECIES, 0.05 + 0.85 * np.eye(3), SPECIES),
    ],
)
def test_rows_that_the_reference_never_saw_have_a_cell_and_no_information(names, rates, classes):
    reference = build_exact_reference(names, rates, classes)
    counts = (1000 * rates.sum(axis=0)).round()
    expected = bp.total_odds(reference, names, counts=counts).prevalence
    actual = bp.total_odds(reference, [*names, None, "refused"], counts=[*counts, 200, 100])
    np.testing.assert_allclose(actual.prevalence, expected, atol=1e-6)
    np.testing.assert_allclose(np.ravel(actual.recalibrate(["refused"])), expected, atol=1e-6)
    assert not score_cells.list_unscored_cells(reference.odds[0]).size
    extended = reference.add_unscored_cell()
    odds = extended.odds[0]
    (unscored,) = score_cells.list_unscored_cells(odds)
    assert score_cells.locate_fine_cells(odds, extended.read_scores([None])) == [unscored]
    cells = score_cells.merge_fine_cells(
        odds, score_cells.count_reference_rows(odds)[0].sum(axis=1)
    )
    assert np.flatnonzero(cells == cells[unscored]).tolist() == [unscored]


def test_a_partition_may_hold_only_failures():
    reference = build_exact_reference(GRADES, GRADE_RATES, [0, 1])
    scores = pd.Series([*"CCPIII" * 10, *["timeout"] * 30])
    actual = bp.total_odds(reference, dd.from_pandas(scores, npartitions=3))
    assert actual.prevalence == pytest.approx(bp.total_odds(reference, scores[:60]).prevalence)


@pytest.mark.parametrize(
    ("code", "has_reference"), [(np.nan, True), ("__invalid__", False), (-1, False)]
)
def test_rows_with_no_verdict_stay_in_the_population(rng, code, has_reference, tmp_path):
    ratings, labels = simulate_ratings(rng, 5000, code)
    known = simulate_ratings(rng, 1000, code, prevalence=0.7)
    reference = bp.Reference.from_scores(*known) if has_reference else None
    posterior = bp.estimate(reference, ratings, labels=hide_labels(labels), draws=250, rng=0)
    assert posterior.counts.row_totals.tolist() == [5000]
    posterior.save(tmp_path / "saved.nc")
    rows = bp.load(tmp_path / "saved.nc").recalibrate([code, 1])["probability"]
    assert rows[0] > 0.8 > 0.2 > rows[1]
    assert_covers(posterior, 0.84, 0.1)


@pytest.mark.parametrize("has_reference", [True, False])
def test_the_interval_spans_rows_that_nothing_describes(rng, has_reference):
    ratings, labels = simulate_ratings(rng, 5000, None, (0, 0), prevalence=0.5)
    ratings[4000:] = None
    known = simulate_ratings(rng, 2000, None, (0, 0), prevalence=0.4)
    reference = bp.Reference.from_scores(*known) if has_reference else None
    posterior = bp.estimate(reference, ratings, labels=hide_labels(labels), draws=250, rng=0)
    (low, high), scored_share = posterior.interval(), labels[:4000].sum() / 5000
    assert low < scored_share + 0.01
    assert high > scored_share + 0.19


def test_the_interval_spans_unscored_rows_of_several_classes(rng):
    scores, labels = simulate_verdicts(rng, ANSWERS, ANSWER_RATES, SPECIES_PREVALENCES, 5000)
    scores[4000:] = "__invalid__"
    reference = build_exact_reference(ANSWERS, ANSWER_RATES, SPECIES)
    low, high = bp.estimate(reference, scores, odds="estimated", draws=250, rng=0).interval()
    scored_shares = np.bincount(labels[:4000]) / 5000
    assert (low < scored_shares + 0.02).all()
    assert (high > scored_shares + 0.17).all()


@pytest.mark.parametrize(
    "scores", [["Corect", "Incorect", "P"] * 9, [0.1, 0.5, 0.9], ["C", None, None]]
)
def test_a_mostly_unreadable_column_is_refused(scores):
    reference = build_exact_reference(GRADES, GRADE_RATES, [0, 1])
    with pytest.raises(bp.InputError, match="missing or not one of I, P, C"):
        bp.estimate(reference, scores)


def test_misspelt_verdicts_are_not_recalibrated():
    with pytest.raises(bp.InputError, match="Corect"):
        build_exact_reference(GRADES, GRADE_RATES, [0, 1]).recalibrate(["Corect", "Corect", "P"])


@pytest.mark.parametrize("scores", [[f"row{index}" for index in range(40)], [np.nan] * 40])
def test_the_wrong_column_is_refused_with_labels(scores):
    with pytest.raises(bp.InputError, match="right column"):
        bp.Reference.from_scores(scores, [0, 1] * 20)
    with pytest.raises(bp.InputError, match="right column"):
        bp.estimate(None, scores, labels=[0, 1] * 20)


@pytest.mark.parametrize("code", [np.nan, "__invalid__", -1])
def test_rating_functions_refuse_missing_scores(rng, code):
    complete, partial = simulate_ratings(rng, 500, code, (0, 0)), simulate_ratings(rng, 500, code)
    reference = bp.Reference.from_scores(*complete)
    with pytest.raises(bp.InputError, match="missing"):
        bp.calibrate(reference, partial[0], target=0.5)
    with pytest.raises(bp.InputError, match="missing"):
        bp.calibrate(bp.Reference.from_scores(*partial), complete[0], target=0.5)
    with pytest.raises(bp.InputError, match="missing"):
        bp.calibrate(reference, complete[0], target=0.5, rng=0).recalibrate(partial[0])
    with pytest.raises(bp.InputError, match=r"missing|not a number"):
        bp.validate(reference, pd.DataFrame({"score": partial[0], "default": partial[1]}))


def test_minus_one_is_a_verdict_on_a_signed_scale_with_text_verdicts():
    scores, labels = ["-1", "1", "unsure", "refused"] * 2, [-1] * 4 + [1] * 4
    counts = [80, 10, 6, 4, 10, 80, 6, 4]
    reference = bp.Reference.from_scores(scores, labels, counts=counts, positive=1)
    assert set(reference.predictions) == {"-1", "1", "unsure", "refused"}


@pytest.mark.parametrize(
    ("scale", "classes", "is_category"),
    [
        ([0, 1], "abc", True),
        ([-2, 0, 1, 2], "abc", True),
        ([1, 2, 3, 4, 5], "abc", False),
        ([0, 1, 2], [0, 1, 2], False),
    ],
)
def test_minus_one_among_integer_verdicts_follows_the_rule_for_numbers(scale, classes, is_category):
    scores = [-1, *scale]
    labels = np.repeat(list(classes), len(scores))
    reference = bp.Reference.from_scores(scores * 3, labels, counts=[10] * len(labels))
    assert ("-1" in reference.predictions) == is_category
    assert reference.has_unscored_cell != is_category
