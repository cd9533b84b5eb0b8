"""Plans of which rows to label, and the confusion matrix at a threshold."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from posteriors import assert_covers
from samples import compute_probabilities, compute_width, draw_binormal, keep_labels

import bayes_prior as bp
from bayes_prior.reference.population_rows import Batches, Rows

pytestmark = pytest.mark.usefixtures("_accept_short_chains")


@pytest.fixture(scope="module")
def rare():
    """A population with 3% positives, and its posterior without labels."""
    rng = np.random.default_rng(3)
    reference = bp.Reference.from_scores(*draw_binormal(rng, 3000, 0.3, 3))
    scores, labels = draw_binormal(rng, 20_000, 0.03, 3)

    def fit_rows(rows):
        return bp.estimate(reference, scores, labels=keep_labels(labels, rows), rng=0)

    posterior = bp.estimate(reference, scores, rng=0)
    return SimpleNamespace(scores=scores, labels=labels, posterior=posterior, fit_rows=fit_rows)


def test_planned_labels_beat_random_ones_and_give_the_expected_width(rare):
    plan = rare.posterior.plan(rare.scores, 300, rng=0)
    planned, random = (compute_width(rare.fit_rows(x).interval()) for x in (plan.rows, range(300)))
    assert planned < 0.8 * random
    assert plan.width == pytest.approx(planned, rel=0.15)


def test_a_second_plan_reaches_its_width_with_new_rows(rare, tmp_path):
    first_rows = rare.posterior.plan(rare.scores, 100, rng=0).rows
    rare.fit_rows(first_rows).save(tmp_path / "saved.nc")
    loaded = bp.load(tmp_path / "saved.nc")
    plan = loaded.plan(rare.scores, width=0.012, rng=0)
    assert not np.isin(plan.rows, first_rows).any()
    assert plan.width == pytest.approx(0.012, rel=0.05)
    final = rare.fit_rows(np.append(first_rows, plan.rows))
    assert compute_width(final.interval()) == pytest.approx(0.012, rel=0.25)
    assert not loaded.plan(rare.scores, width=0.9).rows.size
    with pytest.raises(bp.InputError, match="cannot tell which"):
        loaded.plan(rare.scores[:500], 10)


@settings(max_examples=12)
@given(st.integers(1, 20_000), st.integers(1000, 9000))
def test_a_plan_has_the_same_distinct_rows_for_any_batch_size(rare, budget, batch_size):
    rows = rare.posterior.plan(rare.scores, budget, rng=1).rows
    assert len(np.unique(rows)) == len(rows) == budget
    parts = np.split(rare.scores, range(batch_size, len(rare.scores), batch_size))
    batches = Batches(lambda function: (function(Rows(part)) for part in parts))
    np.testing.assert_array_equal(rare.posterior.plan(batches, budget, rng=1).rows, rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "not both"),
        ({"budget": 0}, "from 1 to 20,000"),
        ({"budget": 2.5}, "whole number"),
        ({"width": 1e-5}, "itself a sample"),
    ],
)
def test_impossible_plans_are_rejected(rare, options, message):
    with pytest.raises(bp.InputError, match=message):
        rare.posterior.plan(rare.scores, **options)


@pytest.mark.parametrize(
    ("reference", "label_count"), [(bp.Reference.from_prevalence(0.3), 0), (None, 60)]
)
def test_a_plan_needs_no_labelled_reference(rng, reference, label_count):
    scores, labels = draw_binormal(rng, 5000, 0.2)
    scores, first_rows = compute_probabilities(scores, 0.3), np.arange(label_count)
    first = bp.estimate(reference, scores, labels=keep_labels(labels, first_rows), rng=0)
    plan = first.plan(scores, 300, rng=0)
    labels = keep_labels(labels, np.append(first_rows, plan.rows))
    second = bp.estimate(reference, scores, labels=labels, rng=0)
    assert compute_width(second.interval()) == pytest.approx(plan.width, rel=0.2)


def test_a_plan_of_one_label_keeps_most_of_the_width(spam_posterior):
    plan = spam_posterior.plan(bp.example("spam_population")["score"], 1)
    assert plan.width > 0.75 * compute_width(spam_posterior.interval())


def compute_confusion_metrics(is_flagged, labels):
    """The precision, the recall, and the true and false positives and negatives."""
    counts = np.bincount(2 * ~is_flagged + ~labels)
    return np.array([counts[0] / is_flagged.sum(), counts[0] / labels.sum(), *counts])


@pytest.mark.parametrize("drift", [0, 0.5])
def test_intervals_at_a_threshold_cover_the_confusion_matrix(rng, drift):
    reference_scores, reference_labels = draw_binormal(rng, 2000, 0.3)
    scores, labels = draw_binormal(rng, 4000, 0.15)
    reference = bp.Reference.from_scores(-reference_scores, reference_labels)
    scores = -scores - drift
    options = {"labels": keep_labels(labels, range(300))} if drift else {"odds": "estimated"}
    table = bp.estimate(reference, scores, rng=0, **options).at_threshold(scores, -1.2, level=0.998)
    assert_covers((table["low"], table["high"]), compute_confusion_metrics(scores <= -1.2, labels))
    assert (table["high"] - table["low"])[["precision", "recall"]].max() < 0.4


def test_known_labels_give_the_exact_confusion_matrix(rare):
    table = rare.posterior.at_threshold(rare.scores, 1.5, labels=rare.labels)
    expected = compute_confusion_metrics(rare.scores >= 1.5, rare.labels)
    for column in table:
        np.testing.assert_allclose(table[column], expected)
    assert rare.posterior.at_threshold(rare.scores, 99).loc["precision"].isna().all()
