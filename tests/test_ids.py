"""Rows that share an id, and so are not independent."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from posteriors import assert_covers, assert_posteriors_agree
from samples import (
    compute_probabilities,
    compute_width,
    draw_binormal,
    draw_class_scores,
    keep_labels,
)
from scipy.special import softmax

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.inputs.limits import LIMITS
from bayes_prior.reference.population import reduce_population
from bayes_prior.reference.population_rows import Batches, Rows

pytestmark = pytest.mark.usefixtures("_accept_short_chains")

CALIBRATED = bp.Reference.from_prevalence(0.5)
ESTIMATED = {"odds": "estimated", "rng": 0}


@pytest.fixture(scope="module")
def reference():
    return bp.Reference.from_scores(*draw_binormal(np.random.default_rng(1), 50_000, 0.3, 2))


@pytest.mark.parametrize("label_count", [0, 300])
def test_copies_of_a_row_count_once(rng, reference, label_count):
    (scores, labels), ids = draw_binormal(rng, 1500, 0.2, 2), np.tile(np.arange(1500), 5)
    labels = keep_labels(labels, range(label_count))
    expected = bp.estimate(reference, scores, labels=labels, **ESTIMATED)
    actual = bp.estimate(reference, scores[ids], labels=labels[ids], ids=ids, **ESTIMATED)
    np.testing.assert_allclose(actual.counts.row_counts, expected.counts.row_counts, rtol=0.06)
    assert actual.labels == pytest.approx(label_count, rel=0.06)
    assert_posteriors_agree(actual, expected)


def test_distinct_ids_change_nothing(rng, reference):
    scores = draw_binormal(rng, 1500, 0.2, 2)[0]
    actual, expected = (
        bp.estimate(reference, scores, ids=ids, **ESTIMATED) for ids in (np.arange(1500), None)
    )
    assert actual.interval() == expected.interval()


def test_copies_of_a_reference_row_count_once(rng):
    (reference_scores, labels), ids = draw_binormal(rng, 400, 0.3, 2), np.tile(np.arange(400), 10)
    scores = draw_binormal(rng, 100_000, 0.2, 2)[0]
    copied = bp.Reference.from_scores(reference_scores[ids], labels[ids], ids=ids)
    original = bp.Reference.from_scores(reference_scores, labels)
    actual, expected = (bp.estimate(x, scores, **ESTIMATED).interval() for x in (copied, original))
    assert actual == pytest.approx(expected, abs=0.1 * compute_width(expected))
    assert copied.prevalence == pytest.approx(labels.mean())


def test_clustered_rows_have_the_cluster_robust_width(rng, reference):
    """Forty authors have a hundred posts each."""
    ids = np.repeat(np.arange(40), 100)
    scores = draw_binormal(rng, len(ids), rng.beta(0.5, 2, 40)[ids], 2)[0]
    posterior = bp.estimate(reference, scores, ids=ids, **ESTIMATED)
    root = posterior.total_odds.prevalence
    gradients = (compute_probabilities(scores, root, 2) - root) / (root * (1 - root))
    standard_error = np.linalg.norm(np.bincount(ids, gradients)) / (gradients @ gradients)
    assert standard_error > 3 / np.linalg.norm(gradients)
    assert compute_width(posterior.interval()) == pytest.approx(3.92 * standard_error, rel=0.15)
    assert_covers(posterior.interval(0.999), 0.2)


@pytest.mark.parametrize("odds", ["estimated", "fixed"])
def test_the_same_customers_in_every_month_give_one_months_precision(rng, reference, odds):
    customer_scores, ids = draw_binormal(rng, 2000, 0.2, 2)[0], np.tile(np.arange(2000), 12)
    scores, months = rng.normal(customer_scores[ids], 0.1), np.repeat(np.arange(12), 2000)
    expected = compute_width(bp.estimate(reference, customer_scores, odds=odds, rng=0).interval())
    posterior = bp.estimate(reference, scores, periods=months, ids=ids, odds=odds, rng=0)
    assert compute_width(posterior.total.interval()) == pytest.approx(expected, rel=0.1)
    assert compute_width(posterior.interval()) / expected == pytest.approx(np.ones(12), rel=0.12)
    assert compute_width(posterior.change(0, 11).interval()) < 0.3 * expected


def test_two_models_on_the_same_prompts_give_the_paired_interval(rng):
    first = rng.random(3000) < 0.5
    second = np.where(rng.random(3000) < 0.1, rng.random(3000) < 0.7, first)
    reference = bp.Reference.from_test(sensitivity=1.0, specificity=1.0)
    columns = {"by": np.repeat(["A", "B"], 3000), "ids": np.tile(np.arange(3000), 2)}
    change = bp.estimate(reference, np.append(first, second), rng=0, **columns).change("A", "B")
    differences = second.astype(int) - first
    expected = differences.mean() + 1.96 * differences.std() / 3000**0.5 * np.array([-1, 1])
    assert change.interval() == pytest.approx(expected, abs=0.08 * compute_width(expected))


def test_pairing_narrows_a_comparison_with_labels(rng, reference):
    (scores, first), ids = draw_binormal(rng, 3000, 0.5, 2), np.tile(np.arange(3000), 2)
    second = np.where(rng.random(3000) < 0.1, rng.random(3000) < 0.7, first)
    differences, by = second.astype(int) - first, np.repeat([0, 1], 3000)
    scores = np.append(scores, scores + 2 * differences)
    labels = np.where(ids < 1500, np.append(first, second), np.nan)
    unpaired, paired = (
        bp.estimate(reference, scores, labels=labels, by=by, ids=x, rng=0) for x in (None, ids)
    )
    assert_covers(paired.change(0, 1).interval(0.999), 0.02)
    np.testing.assert_allclose(*(compute_width(x.interval()) for x in (paired, unpaired)), 0.12)
    widths = [compute_width(x.change(0, 1).interval()) for x in (paired, unpaired)]
    # The lower bound is the width with every row labelled, less three Monte Carlo errors of 2%.
    assert 0.94 * 3.92 * differences.std() / 3000**0.5 < widths[0] < 0.6 * widths[1]


def test_repeated_customers_do_not_narrow_a_difference_between_segments(rng, reference):
    customer_scores, ids = draw_binormal(rng, 2000, 0.3, 2)[0], np.tile(np.arange(2000), 6)
    scores, months = rng.normal(customer_scores[ids], 0.1), np.repeat(np.arange(6), 2000)
    by = np.where(ids % 2, "a", "b")
    once = bp.estimate(reference, customer_scores, by=by[:2000], **ESTIMATED)
    repeated = bp.estimate(reference, scores, by=by, periods=months, ids=ids, **ESTIMATED)
    actual, expected = (compute_width(x.change("a", "b").interval()) for x in (repeated, once))
    assert 0.85 < actual / expected < 1.3


@pytest.mark.parametrize("label_count", [0, 400])
def test_copies_of_a_row_of_several_classes_count_once(rng, label_count):
    reference = bp.Reference.from_scores(*draw_class_scores(rng, 6000, [0.5, 0.3, 0.2], 2))
    scores, labels = draw_class_scores(rng, 1500, [0.1, 0.3, 0.6], 2)
    labels, ids = keep_labels(labels, range(label_count)), np.tile(np.arange(1500), 5)
    expected = bp.estimate(reference, scores, labels=labels, **ESTIMATED)
    actual = bp.estimate(reference, scores[ids], labels=labels[ids], ids=ids, **ESTIMATED)
    np.testing.assert_allclose(*(compute_width(x.interval()) for x in (actual, expected)), 0.15)


def test_copies_of_a_reference_row_of_several_classes_count_once(rng):
    reference_scores, labels = draw_class_scores(rng, 1500, [0.1, 0.3, 0.6], 2)
    scores, ids = draw_class_scores(rng, 50_000, [0.5, 0.3, 0.2], 2)[0], np.tile(range(1500), 5)
    copied = bp.Reference.from_scores(reference_scores[ids], labels[ids], ids=ids)
    original = bp.Reference.from_scores(reference_scores, labels)
    intervals = (bp.estimate(x, scores, **ESTIMATED).interval() for x in (copied, original))
    np.testing.assert_allclose(*map(compute_width, intervals), rtol=0.15)
    np.testing.assert_allclose(copied.prevalence, original.prevalence)


def test_the_same_customers_of_several_classes_give_one_months_precision(rng):
    reference, ids = bp.Reference.from_prevalence([1 / 3] * 3), np.tile(np.arange(2000), 6)
    customer_scores = draw_class_scores(rng, 2000, [0.1, 0.3, 0.6])[0]
    scores = softmax(rng.normal(np.log(customer_scores[ids]), 0.2), axis=1)
    posterior = bp.estimate(reference, scores, periods=np.arange(6).repeat(2000), ids=ids, rng=0)
    expected = compute_width(bp.estimate(reference, customer_scores, rng=0).interval())
    np.testing.assert_allclose(compute_width(posterior.total.interval()), expected, rtol=0.15)
    assert (compute_width(posterior.change(0, 5).interval()) < 0.4 * expected).all()


@given(st.integers(0, 2**32 - 1), st.integers(1, 299))
def test_an_id_may_span_batches(seed, split_index):
    rng = np.random.default_rng(seed)
    ids = rng.integers(25, size=300)
    table = pd.DataFrame({"scores": rng.random(25)[ids] / 2 + rng.random(300) / 2, "ids": ids})
    table = table.assign(by=rng.integers(2, size=300), periods=rng.integers(3, size=300))
    parts = table[:split_index], table[split_index:]
    batches = Batches(lambda function: (function(Rows(**part)) for part in parts))
    expected, actual = (
        reduce_population(CALIBRATED, Rows(**table)),
        reduce_population(CALIBRATED, Rows(batches)),
    )
    assert actual.names == expected.names
    assert actual.correlations.minimum == pytest.approx(expected.correlations.minimum)
    np.testing.assert_allclose(actual.correlations.mean, expected.correlations.mean)
    for first, second in zip(actual.groups, expected.groups, strict=True):
        assert first.sum_weights(squared=True) == pytest.approx(second.sum_weights(squared=True))


def test_missing_ids_and_too_many_ids_are_rejected(monkeypatch):
    with pytest.raises(bp.InputError, match="ids"):
        bp.estimate(CALIBRATED, [0.1, 0.9], ids=["a", None])
    monkeypatch.setitem(LIMITS, "ids (counted once in each group)", 2)
    with pytest.raises(bp.InputError, match="random sample of the ids"):
        bp.estimate(CALIBRATED, [0.1, 0.5, 0.9], ids=[*"abc"])


def test_the_command_takes_segments_periods_and_ids(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = np.tile(np.arange(300), 2)
    scores = compute_probabilities(draw_binormal(rng, 300, 0.3)[0], 0.5)[ids].round(4)
    by, months = np.where(ids % 2, "cards", "loans"), np.repeat(["2026-01", "2026-02"], 300)
    table = pd.DataFrame({"score": scores, "customer": ids, "product": by, "month": months})
    table.to_csv("rows.csv", index=False)
    command = (
        "estimate rows.csv --reference-prevalence 0.5 --by product --periods month --ids customer "
        "--seed 0 --save fit.nc --output out.csv"
    )
    assert main(command.split()) == 0
    expected = bp.estimate(CALIBRATED, scores, by=by, periods=months, ids=ids, rng=0)
    np.testing.assert_allclose(bp.load("fit.nc").median, expected.median, atol=0.005)
    rows = expected.recalibrate(scores, by=by, periods=months)["probability"]
    np.testing.assert_allclose(pd.read_csv("out.csv")["probability"], rows, atol=0.01)
