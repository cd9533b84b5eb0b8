"""Labelled rows of one two-class population, under several ways of selecting them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from posteriors import (
    assert_computation_passed,
    assert_covers,
    assert_posteriors_agree,
    compute_width_tolerance,
)
from samples import compute_probabilities, compute_width, covers_truth, draw_binormal, keep_labels
from scipy import stats
from scipy.special import expit

import bayes_prior as bp

pytestmark = pytest.mark.usefixtures("_accept_short_chains")


def fit_labels(reference, scores, labels, rows, **options):
    """Fit with the labels of `rows` only."""
    return bp.estimate(reference, scores, labels=keep_labels(labels, rows), **{"rng": 0} | options)


def select_by_score(rng, scores, count_per_stratum):
    strata = np.digitize(scores, np.linspace(-1.5, 3.5, 9))
    members = (rng.permutation(np.flatnonzero(strata == index)) for index in range(10))
    return np.concatenate([rows[:count_per_stratum] for rows in members])


@pytest.fixture(scope="module")
def reference():
    return bp.Reference.from_scores(*draw_binormal(np.random.default_rng(0), 5000, 0.3))


@pytest.mark.parametrize("drift", [0.05, 0.8])
def test_random_labels_cover_under_drift_and_beat_the_binomial_interval(rng, reference, drift):
    scores, labels = draw_binormal(rng, 5000, 0.3)
    posterior = fit_labels(reference, scores + drift, labels, np.arange(150))
    assert_covers(posterior.interval(0.999), 0.3)
    assert_covers(posterior.share_interval(0.999), labels.mean())
    assert compute_width(posterior.interval()) < 3.92 * np.sqrt(0.3 * 0.7 / 150)


@pytest.mark.parametrize("kind", ["correct", "reversed", "miscalibrated", "none"])
def test_labels_selected_by_score_override_any_reference(rng, kind):
    reference_scores, reference_labels = draw_binormal(rng, 3000, 0.02)
    scores, labels = draw_binormal(rng, 50_000, 0.44)
    reference = {
        "correct": bp.Reference.from_scores(expit(reference_scores), reference_labels),
        "reversed": bp.Reference.from_scores(expit(1.5 - reference_scores), reference_labels),
        "miscalibrated": bp.Reference.from_prevalence(0.9),
        "none": None,
    }[kind]
    rows = select_by_score(rng, scores, 200)
    posterior = fit_labels(reference, expit(scores), labels, rows)
    assert_covers(posterior.share_interval(0.999), labels.mean())
    assert compute_width(posterior.interval()) < 0.06
    assert posterior.reliable, posterior.verdict
    assert posterior.labels == len(rows)
    probes = np.array([-0.5, 0.75, 2])
    table = posterior.recalibrate(expit(probes), level=0.999)
    assert_covers((table["low"], table["high"]), compute_probabilities(probes, 0.44))


def test_intervals_are_wide_in_score_ranges_without_labels(rng):
    scores, labels = draw_binormal(rng, 20_000, 0.3)
    top, random = (
        fit_labels(None, scores, labels, rows) for rows in (np.argsort(-scores)[:300], range(300))
    )
    assert_covers(top.interval(), 0.3)
    assert compute_width(top.interval()) > 3 * compute_width(random.interval())
    table = top.recalibrate([np.median(scores), 3.5])
    assert np.divide(*(table["high"] - table["low"])) > 3


def test_a_land_cover_map_matches_the_published_stratified_estimate():
    """Olofsson and others (2014) give 2.35%, from 1.67% to 3.04%, by a normal approximation."""
    pixel_counts = np.array([200_000, 150_000, 3_200_000, 6_450_000])
    positive_counts, label_counts = np.array([66, 0, 1, 2]), np.array([75, 75, 165, 325])
    counts = np.r_[positive_counts, label_counts - positive_counts, pixel_counts - label_counts]
    scores, labels = np.tile([4, 3, 2, 1], 3), np.repeat([1, 0, np.nan], 4)
    posterior = bp.estimate(None, scores, labels=labels, counts=counts, rng=0)
    assert posterior.median == pytest.approx(0.0235, abs=0.002)
    # Three positives in nine tenths of the area make the likelihood skewed, which the paper omits.
    assert posterior.interval() == pytest.approx((0.0167, 0.0304), abs=0.005)


def test_a_judges_verdicts_narrow_the_interval_of_the_labels_alone():
    """Expected counts for a prevalence of 0.7, a TPR of 0.95, an FPR of 0.2 and 150 labels."""
    verdicts, labels = np.repeat([1, 0], 3), [1, 0, None] * 2
    posterior = bp.estimate(None, verdicts, labels=labels, counts=[100, 9, 616, 5, 36, 234], rng=0)
    # The labels alone give 0.147, and the two-phase stratified estimator 0.104.
    assert compute_width(posterior.interval()) < 0.114
    assert_covers(posterior.interval(0.5), 0.7)


def test_label_weights_correct_a_selection_that_depends_on_the_class(rng, reference):
    scores, labels = draw_binormal(rng, 40_000, 0.2)
    # A complaint raises the inclusion probability, and positives complain more at any score.
    inclusion = np.where(rng.random(40_000) < np.where(labels, 0.5, 0.1), 0.06, 0.012)
    rows = np.flatnonzero(rng.random(40_000) < inclusion)
    weights = keep_labels(1 / inclusion, rows)
    assert not covers_truth(fit_labels(reference, scores, labels, rows).interval(0.999), 0.2)
    weighted = fit_labels(reference, scores, labels, rows, label_weights=weights)
    assert_covers(weighted.interval(0.999), 0.2)
    assert compute_width(weighted.interval()) < 0.08
    with pytest.raises(bp.InputError, match="no label weights"):
        fit_labels(reference, scores, labels, rows, label_weights=weights, odds="fixed")
    with pytest.raises(bp.InputError, match="label weights are zero"):
        fit_labels(reference, scores, labels, rows, label_weights=0 * weights)


def test_labels_are_weighted_by_exposure(rng, reference, spam_posterior):
    scores, labels = draw_binormal(rng, 20_000, 0.1)
    exposures = np.where(labels, 3.0, 1.0) * rng.uniform(0.5, 1.5, 20_000)
    posterior = fit_labels(reference, scores, labels, range(2000), weights=exposures)
    assert_covers(posterior.share_interval(0.999), np.average(labels, weights=exposures))
    amounts = posterior.exposure.table(0.999).loc["amount", ["low", "high"]]
    assert_covers(amounts, labels @ exposures)
    assert spam_posterior.exposure is None


@pytest.mark.parametrize("odds", ["drifting", "estimated"])
def test_labels_that_agree_narrow_the_interval_and_pass_the_audit(rng, odds):
    reference = bp.Reference.from_scores(*draw_binormal(rng, 500, 0.2))
    scores, labels = draw_binormal(rng, 3000, 0.4)
    labelled = fit_labels(reference, scores, labels, select_by_score(rng, scores, 40), odds=odds)
    unlabelled = bp.estimate(reference, scores, odds=odds, rng=0)
    assert_covers(labelled.interval(0.999), 0.4)
    assert labelled.checks["audit"].figures["p_value"] > 0.001
    assert compute_width(labelled.interval()) < compute_width(unlabelled.interval())


def test_labels_detect_concept_drift_that_leaves_the_scores_unchanged(rng, reference):
    scores, labels = draw_binormal(rng, 10_000, 0.2)
    # New positives that score like negatives leave the mixture intact.
    drifted_labels, rows = labels | (rng.random(10_000) < 0.25), np.arange(800)
    posterior = fit_labels(reference, scores, drifted_labels, rows)
    assert (posterior.checks["audit"].passed, posterior.reliable) == (False, True)
    assert_covers(posterior.interval(0.999), 0.4)
    check = fit_labels(reference, scores, drifted_labels, rows, odds="estimated").checks["audit"]
    assert (check.passed, check.kind) == (False, "assumption")


def test_shuffled_labels_fail_the_audit_although_their_share_is_right(rng, reference):
    scores, labels = draw_binormal(rng, 10_000, 0.2)
    posterior = fit_labels(reference, scores, rng.permutation(labels), range(800), odds="fixed")
    check = posterior.checks["audit"]
    assert check.figures["audit_share"] == pytest.approx(0.2, abs=0.04)
    assert check.figures["p_value"] < 1e-6


@pytest.mark.parametrize("kind", ["labelled", "calibrated", "none"])
def test_a_fully_labelled_population_is_binomial(rng, reference, kind):
    scores, labels = expit(rng.normal(size=2000)), np.arange(2000) < 10
    reference = {"labelled": reference, "calibrated": bp.Reference.from_prevalence(0.5)}.get(kind)
    posterior = bp.estimate(reference, scores, labels=labels, prior=stats.beta(1, 1), rng=0)
    assert posterior.all_labelled
    assert posterior.share_interval() == pytest.approx([0.005] * 2)
    assert posterior.recalibrate(scores)["probability"].mean() == pytest.approx(0.005, abs=0.002)
    assert posterior.passed, posterior.verdict
    # The flat prior applies before drift, so the posterior differs by a fraction of one label.
    expected = stats.beta(11, 1991)
    band = posterior.prevalence.compute_band()[:, 0]
    assert band == pytest.approx(expected.ppf([0.5, 0.025, 0.975]), abs=1 / 2000)


def test_labels_of_one_class_bound_the_other(rng):
    posterior = fit_labels(None, rng.normal(size=10_000), np.zeros(10_000), range(150))
    assert posterior.interval()[1] == pytest.approx(stats.beta(1, 151).ppf(0.975), rel=0.3)


@pytest.mark.parametrize(
    ("label_count", "prevalence", "separation"), [(1, 0.3, 1.5), (30, 0.005, 4), (19_000, 0.3, 1.5)]
)
def test_nuts_and_quadrature_agree(rng, label_count, prevalence, separation):
    reference = bp.Reference.from_scores(*draw_binormal(rng, 2000, 0.3, separation))
    scores, labels = draw_binormal(rng, 20_000, prevalence, separation)
    sampled, integrated = (
        fit_labels(reference, scores, labels, range(label_count), method=method, rng=seed)
        for seed, method in enumerate(["nuts", "quadrature"])
    )
    assert_computation_passed(sampled)
    assert_computation_passed(integrated)
    assert_posteriors_agree(integrated, sampled)


def test_without_a_reference_class_names_direction_and_dask_change_nothing(rng, tmp_path):
    scores, labels = draw_binormal(rng, 3000, 0.3)
    labels = keep_labels(labels, range(200))
    expected = bp.estimate(None, scores, labels=labels, rng=0)
    names = pd.Series(labels).map({1: "bad", 0: "good"})
    lazy_scores, lazy_labels = (da.from_array(column, chunks=1000) for column in (scores, labels))
    for actual in (
        bp.estimate(None, 600 - 20 * scores, labels=names, positive="bad", rng=0),
        bp.estimate(None, lazy_scores, labels=lazy_labels, rng=0),
    ):
        assert_posteriors_agree(actual, expected)
    expected.save(tmp_path / "saved.nc")
    pd.testing.assert_frame_equal(
        bp.load(tmp_path / "saved.nc").recalibrate(scores), expected.recalibrate(scores)
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "only labels can say"),
        ([np.nan] * 3, "some rows need labels"),
        (["bad", "good", None], "positive="),
    ],
)
def test_without_a_reference_unusable_labels_are_rejected(labels, message):
    with pytest.raises(bp.InputError, match=message):
        bp.estimate(None, [0.1, 0.5, 0.9], labels=labels)


def test_a_reference_sampled_from_the_population_gives_a_hint(rng):
    scores, labels = draw_binormal(rng, 5000, 0.2)
    scores = compute_probabilities(scores, 0.2)
    stratified = np.concatenate([np.flatnonzero(scores // 0.1 == k)[:30] for k in range(10)])
    other_scores = compute_probabilities(draw_binormal(rng, 5000, 0.2)[0], 0.2)

    def get_hints(rows, population):
        reference = bp.Reference.from_scores(scores[rows], labels[rows])
        return bp.estimate(reference, population, odds="fixed", method="quadrature").hints

    assert "a subset of" in get_hints(np.arange(150), scores)[0]
    assert "drawn by score" in get_hints(stratified, other_scores)[0]
    assert get_hints(np.arange(5000), other_scores) == ()


def test_one_label_under_estimated_odds_keeps_the_sampling_error(rng):
    reference = bp.Reference.from_scores(*draw_binormal(rng, 200_000, 0.3, 2))
    scores, labels = draw_binormal(rng, 1000, 0.3, 2)
    fits = [fit_labels(reference, scores, labels, rows, odds="estimated") for rows in ([], [0])]
    expected, actual = (compute_width(posterior.interval()) for posterior in fits)
    assert actual == pytest.approx(expected, rel=compute_width_tolerance(*fits))
