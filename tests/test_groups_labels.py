"""Two classes in segments and periods, with labels."""

from types import SimpleNamespace

import numpy as np
import pytest
from posteriors import assert_computation_passed, assert_covers
from samples import (
    build_flag_reference,
    compute_probabilities,
    compute_width,
    covers_truth,
    draw_binormal,
    draw_groups,
    keep_labels,
)

import bayes_prior as bp

pytestmark = pytest.mark.usefixtures("_accept_short_chains")

PREVALENCES = np.array([0.1, 0.2, 0.3, 0.45])


@pytest.fixture(scope="module")
def drifted():
    """A reference, and segments whose scores have each moved by a different offset."""
    rng = np.random.default_rng(0)
    scores, labels, by = draw_groups(rng, PREVALENCES, 4000)
    return SimpleNamespace(
        reference=bp.Reference.from_scores(*draw_binormal(rng, 2000, 0.3)),
        scores=scores + np.array([0.6, -0.4, 0.2, -0.6])[by],
        labels=labels,
        by=by,
        shares=np.bincount(by, labels) / 4000,
    )


def fit_segments(data, rows, **options):
    """Fit with the labels of `rows` only."""
    columns = {"reference": data.reference, "new_scores": data.scores, "by": data.by}
    labels = keep_labels(data.labels, rows)
    return bp.estimate(**columns | options, labels=labels, draws=250, rng=0)


@pytest.mark.parametrize("label_count", [0, 100])
def test_a_judge_that_is_lenient_to_one_of_two_equal_models_shows_no_difference(label_count):
    """Expected counts at a pass rate of 0.6, a TPR of 0.95, and FPRs of 0.25 and 0.5."""
    labelled = label_count * np.array([[0.57, 0.03, 0.1, 0.3], [0.57, 0.03, 0.2, 0.2]])
    unlabelled = (2000 - label_count) * np.array([[0.67, 0.33], [0.77, 0.23]])
    posterior = bp.estimate(
        build_flag_reference(570, 30, 100, 300),
        [1, 0] * 6,
        counts=np.hstack([labelled, unlabelled]).ravel().round(),
        labels=[1, 1, 0, 0, None, None] * 2,
        by=np.repeat(["A", "B"], 6),
        rng=0,
    )
    assert np.diff(posterior.total_odds.roots) == pytest.approx(0.1 / 0.7)
    assert_covers(posterior.change("A", "B").interval(), 0)


@pytest.mark.parametrize("kind", ["labelled", "none", "calibrated"])
def test_labels_selected_by_score_override_drifted_scores(rng, drifted, kind):
    inclusion = np.where(drifted.scores > 1, 0.4, 0.08)
    options = {
        "labelled": {},
        "none": {"reference": None},
        "calibrated": {
            "reference": bp.Reference.from_prevalence(0.3),
            "new_scores": compute_probabilities(drifted.scores, 0.3),
        },
    }[kind]
    posterior = fit_segments(drifted, np.flatnonzero(rng.random(16_000) < inclusion), **options)
    assert posterior.reliable, posterior.verdict
    assert_covers(posterior.interval(0.999), PREVALENCES)
    assert_covers(posterior.share_interval(0.999), drifted.shares)
    assert compute_width(posterior.interval()).max() < 0.1


def test_label_weights_correct_a_selection_by_class(rng, drifted):
    inclusion = np.where(drifted.labels, 0.3, 0.1)
    rows = np.flatnonzero(rng.random(16_000) < inclusion)
    weighted = fit_segments(drifted, rows, label_weights=1 / inclusion)
    # The oracle is the design-based estimate and its standard error, by Hájek's formulas.
    by, labels, weights = drifted.by[rows], drifted.labels[rows], 1 / inclusion[rows]
    totals = np.bincount(by, weights)
    expected = np.bincount(by, weights * labels) / totals
    errors = np.sqrt(np.bincount(by, (weights * (labels - expected[by])) ** 2)) / totals
    assert (np.abs(weighted.median - expected) < errors).all()
    # Kish's effective size is conservative for a rare class that was oversampled.
    ratios = compute_width(weighted.interval()) / (3.92 * errors)
    assert 0.8 < ratios.min() <= ratios.max() < 1.8
    assert not covers_truth(fit_segments(drifted, rows).interval(0.999), PREVALENCES).any()


def test_fully_labelled_segments_are_binomial(drifted):
    shares = drifted.shares
    posterior = bp.estimate(
        drifted.reference, drifted.scores, by=drifted.by, labels=drifted.labels, rng=0
    )
    assert_computation_passed(posterior)
    np.testing.assert_allclose(posterior.share_interval(), [shares, shares])
    expected = 3.92 * np.sqrt(shares * (1 - shares) / 4000)
    assert compute_width(posterior.interval()) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("shift", ["prior", "covariate"])
def test_labelled_periods_identify_the_kind_of_shift_for_the_newest(rng, shift):
    """Total odds is unbiased under prior shift, and total probability under covariate shift."""
    periods, offsets = np.repeat(np.arange(9), 3000), np.append(rng.uniform(-1, 1, 8), 1)
    if shift == "prior":
        reference = bp.Reference.from_scores(*draw_binormal(rng, 5000, 0.35))
        scores, labels = draw_binormal(rng, len(periods), 0.35 + 0.25 * offsets[periods])
    else:
        reference_scores, scores = rng.normal(size=5000), rng.normal(0.5 * offsets[periods])
        reference_labels = rng.normal(reference_scores, 1.2) > 0.5
        reference = bp.Reference.from_scores(reference_scores, reference_labels)
        labels = rng.normal(scores, 1.2) > 0.5
    newest_share, labels = labels[periods == 8].mean(), np.where(periods < 8, labels, np.nan)
    posterior = bp.estimate(reference, scores, periods=periods, labels=labels, draws=250, rng=0)
    biased = posterior.total_probability.means if shift == "prior" else posterior.total_odds.roots
    assert abs(posterior.median[-1] - newest_share) < abs(biased[-1] - newest_share) / 2
    assert covers_truth(posterior.share_interval(0.99), newest_share)[-1]
    assert (np.median(posterior.parameters["anchor_weight"]) > 0.5) == (shift == "covariate")


def test_a_plan_gives_its_expected_width_and_prefers_unlabelled_segments(drifted):
    scores, by = drifted.scores, drifted.by
    plan = fit_segments(drifted, []).plan(scores, 400, by=by, rng=0)
    labelled_rows = plan.rows[by[plan.rows] < 3]
    rows = fit_segments(drifted, labelled_rows).plan(scores, 80, by=by, rng=0).rows
    assert not np.isin(rows, labelled_rows).any()
    assert np.mean(by[rows] == 3) > 0.7
    widths = compute_width(fit_segments(drifted, plan.rows).interval())
    assert widths.mean() == pytest.approx(plan.width, rel=0.2)


def test_an_unlabelled_segment_has_about_its_unpooled_width(rng):
    """The reference is huge and the segments are far apart, so other labels do not inform it."""
    reference = bp.Reference.from_scores(*draw_binormal(rng, 200_000, 0.3))
    scores, labels, by = draw_groups(rng, [0.1, 0.3, 0.6], 3000)
    labels = keep_labels(labels, range(20))
    pooled = bp.estimate(reference, scores, by=by, labels=labels, odds="estimated", rng=0)
    expected = bp.estimate(reference, scores[by == 1], odds="estimated", rng=0).interval()
    assert compute_width(pooled.interval())[1] == pytest.approx(compute_width(expected), rel=0.1)
