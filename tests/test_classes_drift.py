"""One population of several classes under drift, with labels and with plans."""

import json

import numpy as np
import pandas as pd
import pytest
from posteriors import assert_covers
from samples import compute_width, covers_truth, draw_class_scores, keep_labels
from scipy import stats
from scipy.special import softmax

import bayes_prior as bp
from bayes_prior.cli import main

pytestmark = pytest.mark.usefixtures("_accept_short_chains")

PREVALENCES = np.array([0.1, 0.3, 0.6])
OPTIONS = {"draws": 500, "rng": 0}


@pytest.fixture(scope="module")
def reference():
    rng = np.random.default_rng(0)
    return bp.Reference.from_scores(*draw_class_scores(rng, 1500, PREVALENCES[::-1], 2))


def draw_drifted_scores(rng, row_count, drift):
    """Scores whose classes are closer by `drift` and have moved by a random vector, and labels."""
    labels = rng.choice(3, row_count, p=PREVALENCES)
    means = (2 - drift) * np.eye(3)[labels] + rng.normal(0, drift / 2, 3)
    return softmax(2 * rng.normal(means), axis=1), labels


@pytest.fixture(scope="module")
def undrifted(reference):
    """Scores under prior shift alone, their labels, and their default posterior."""
    scores, labels = draw_drifted_scores(np.random.default_rng(1), 3000, 0)
    return scores, labels, bp.estimate(reference, scores, rng=0)


def test_the_default_covers_a_drift_that_estimated_odds_miss(rng, reference):
    scores, labels = draw_drifted_scores(rng, 4000, 0.7)
    posterior = bp.estimate(reference, scores, **OPTIONS)
    assert (posterior.checks["mixture_fit"].kind, posterior.reliable) == ("information", True)
    assert (posterior.drift_shares > 0.5).all()
    assert_covers(posterior.interval(0.99), PREVALENCES)
    assert_covers(posterior.share_interval(0.99), np.bincount(labels) / 4000)
    assert not covers_truth(posterior.estimated.interval(0.99), PREVALENCES).all()


def test_without_drift_the_default_is_moderately_wider_than_estimated_odds(reference, undrifted):
    scores, _, posterior = undrifted
    expected = bp.estimate(reference, scores, odds="estimated", rng=1).prevalence
    differences = np.abs(posterior.estimated.compute_band() - expected.compute_band())
    assert (differences < 0.35 * expected.draws.std(axis=0)).all()
    ratios = compute_width(posterior.interval()) / compute_width(expected.interval())
    assert 1 < np.median(ratios) < 3


@pytest.mark.parametrize("selection", ["random", "planned", "by score"])
def test_labels_override_concept_drift_that_no_score_shows(rng, reference, undrifted, selection):
    scores, labels, unlabelled = undrifted
    labels = np.where((labels == 2) & (rng.random(3000) < 0.3), 0, labels)
    rows = {
        "random": np.arange(300),
        "planned": unlabelled.plan(scores, 300, rng=0).rows,
        "by score": np.union1d(np.arange(150), np.argsort(scores[:, 0])[-250:]),
    }[selection]
    posterior = bp.estimate(reference, scores, labels=keep_labels(labels, rows), **OPTIONS)
    assert posterior.labels == len(rows)
    assert (posterior.checks["audit"].passed, posterior.reliable) == (False, True)
    assert_covers(posterior.interval(0.999), [0.28, 0.3, 0.42])


def test_labels_that_agree_pass_the_checks_and_narrow_estimated_odds(reference, undrifted):
    scores, labels, unlabelled = undrifted
    labels = keep_labels(labels, range(1500))
    posterior = bp.estimate(reference, scores, labels=labels, odds="estimated", rng=0)
    assert posterior.passed, posterior.verdict
    widths = [compute_width(x.interval()) for x in (posterior, unlabelled.estimated)]
    assert (widths[0] < widths[1]).all()
    assert posterior.labels == pytest.approx(1500)


@pytest.mark.parametrize("odds", ["drifting", "estimated", "fixed"])
def test_a_fully_labelled_population_is_multinomial(rng, reference, odds):
    scores, counts = draw_drifted_scores(rng, 1000, 1)[0], np.array([700, 295, 5])
    labels = np.arange(3).repeat(counts)
    posterior = bp.estimate(reference, scores, labels=labels, odds=odds, prior=[1, 1, 1], **OPTIONS)
    np.testing.assert_allclose(posterior.share.compute_band(), [counts / 1000] * 3)
    assert posterior.passed, posterior.verdict
    # The flat prior applies before drift, so the posterior differs by about one label.
    expected = stats.beta(counts + 1, 1002 - counts)
    errors = posterior.prevalence.compute_band() - expected.ppf(np.c_[[0.5, 0.025, 0.975]])
    assert (np.abs(errors) < 0.4 * expected.std()).all()


def test_labels_need_no_reference_and_rows_follow_them(rng):
    (scores, labels), names = draw_drifted_scores(rng, 4000, 0), np.array(["b", "c", "a"])
    table = pd.DataFrame(softmax(3 * np.log(scores) + [4, 0, 0], axis=1), columns=names)
    posterior = bp.estimate(None, table, labels=[*names[labels[:600]], *[None] * 3400], **OPTIONS)
    assert posterior.axis.labels == ("b", "c", "a")
    assert posterior.passed, posterior.verdict
    assert_covers(posterior.interval(0.999), PREVALENCES)
    multinomial_widths = 3.92 * np.sqrt(PREVALENCES * (1 - PREVALENCES) / 600)
    assert (compute_width(posterior.interval()) < multinomial_widths).all()
    row_means = posterior.recalibrate(table)["probability"].mean()
    np.testing.assert_allclose(row_means, posterior.mean, atol=0.03)


def test_the_command_matches_columns_to_labels_without_a_reference(rng, tmp_path, capsys):
    scores, labels = draw_drifted_scores(rng, 2000, 0)
    table = pd.DataFrame(scores, columns=[*"xyz"])
    table["audit"] = pd.Series(np.array([*"cab"])[labels[:200]])
    table.to_csv(tmp_path / "rows.csv")
    options = "--class-columns x,y,z --class-labels c,a,b --audit-labels audit --json --seed 0"
    assert main(["estimate", str(tmp_path / "rows.csv"), *options.split()]) == 0
    expected = bp.estimate(None, scores, labels=keep_labels(labels, range(200)), rng=0)
    lows = json.loads(capsys.readouterr().out)["prevalence"]["low"]
    assert list(lows) == [*"cab"]
    np.testing.assert_allclose(list(lows.values()), expected.interval()[0], atol=0.005)


def test_label_weights_correct_a_selection_by_class(rng, reference):
    scores, labels = draw_drifted_scores(rng, 20_000, 1)
    inclusion = np.array([0.3, 0.05, 0.05])[labels]
    labels = np.where(rng.random(20_000) < inclusion, labels, np.nan)
    unweighted, weighted = (
        bp.estimate(reference, scores, labels=labels, label_weights=weights, **OPTIONS)
        for weights in (None, 1 / inclusion)
    )
    assert not covers_truth(unweighted.interval(0.999), PREVALENCES)[0]
    assert_covers(weighted.interval(0.999), PREVALENCES)


def test_a_plan_beats_random_labels_and_gives_its_expected_width(reference, undrifted):
    scores, labels, unlabelled = undrifted
    plan = unlabelled.plan(scores, 400, rng=0)
    planned, random = (
        bp.estimate(reference, scores, labels=keep_labels(labels, rows), rng=0)
        for rows in (plan.rows, range(400))
    )
    assert not np.isin(planned.plan(scores, 400, rng=0).rows, plan.rows).any()
    widths = [compute_width(posterior.interval()).mean() for posterior in (planned, random)]
    assert plan.width == pytest.approx(widths[0], rel=0.15)
    assert widths[0] < widths[1]


@pytest.mark.parametrize("label_count", [100, 500])
def test_a_labelled_fit_is_saved_and_reported(rng, reference, tmp_path, label_count):
    scores, labels = draw_drifted_scores(rng, 500, 0.5)
    labels = keep_labels(labels, range(label_count))
    posterior = bp.estimate(reference, scores, labels=labels, **OPTIONS)
    posterior.save(tmp_path / "saved.nc")
    loaded = bp.load(tmp_path / "saved.nc")
    assert loaded.all_labelled == (label_count == 500)
    assert loaded.to_dict() == posterior.to_dict()
    assert loaded.datatree.identical(posterior.datatree)
    pd.testing.assert_frame_equal(loaded.recalibrate(scores), posterior.recalibrate(scores))
    loaded.report(tmp_path / "report.html")
    assert "<svg" in (tmp_path / "report.html").read_text("utf-8")
