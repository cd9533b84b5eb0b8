"""Several classes in segments and periods, against exact posteriors and simulations."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from exact_classes import build_hard_reference
from posteriors import assert_covers
from samples import (
    compute_min_coverage,
    compute_width,
    covers_truth,
    draw_class_scores,
    keep_labels,
)
from scipy.special import softmax

import bayes_prior as bp
from bayes_prior.cli import main
from bayes_prior.inputs.limits import LIMITS
from bayes_prior.prevalence.population_data import read_population
from bayes_prior.reference import multiclass_population
from bayes_prior.reference.population_rows import Rows

pytestmark = pytest.mark.usefixtures("_accept_short_chains")

CALIBRATED = bp.Reference.from_prevalence([1 / 3] * 3)
PREVALENCES = np.array([[0.1, 0.3, 0.6], [0.5, 0.3, 0.2], [0.3, 0.5, 0.2]])
OPTIONS = {"draws": 250, "rng": 0}


@pytest.fixture(scope="module")
def reference():
    rng = np.random.default_rng(0)
    return bp.Reference.from_scores(*draw_class_scores(rng, 6000, PREVALENCES[1], 2))


def draw_class_groups(rng, prevalences, row_count, separation=2):
    """Scores, labels and group indices, for each row of `prevalences`."""
    parts = [draw_class_scores(rng, row_count, shares, separation) for shares in prevalences]
    groups = np.arange(len(prevalences)).repeat(row_count)
    return *map(np.concatenate, zip(*parts, strict=True)), groups


def test_dissimilar_groups_of_hard_predictions_have_the_exact_posterior(rng):
    """The groups differ too much to pool, so independent Dirichlets give their posterior."""
    confusion = np.array([[320, 40, 40], [20, 160, 20], [8, 12, 180]])
    cell_counts = np.array([[4000, 6000, 10_000], [9000, 6400, 4600]])
    rates, cell_shares = (
        np.stack([rng.dirichlet(row + 1, 40_000) for row in counts], axis=1)
        for counts in (confusion, cell_counts)
    )
    exact = cell_shares @ np.linalg.inv(rates)
    columns = {"counts": cell_counts.ravel(), "by": [*"AAABBB"], "odds": "estimated", "rng": 0}
    posterior = bp.estimate(build_hard_reference(confusion), np.tile(np.eye(3), (2, 1)), **columns)
    for actual, expected in (
        (posterior.group_draws, exact),
        (posterior.change("A", "B").draws, exact[:, 1] - exact[:, 0]),
    ):
        bands = [np.quantile(x, [0.025, 0.5, 0.975], axis=0) for x in (actual, expected)]
        # A quantile's Monte Carlo error is up to 0.06 standard deviations.
        assert (np.abs(bands[0] - bands[1]) / expected.std(axis=0)).max() < 0.35


def test_calibrated_scores_give_dissimilar_groups_their_unpooled_posteriors(rng):
    scores, _, by = draw_class_groups(rng, PREVALENCES, 5000)
    posterior = bp.estimate(CALIBRATED, scores, by=by, draws=1000, rng=0)
    unpooled = [bp.estimate(CALIBRATED, scores[by == index], rng=0) for index in range(3)]
    for name in "prevalence", "share":
        expected = np.stack([getattr(fit, name).draws for fit in unpooled], axis=1)
        actual = getattr(posterior, name).draws.reshape(expected.shape)
        np.testing.assert_allclose(actual.std(axis=0), expected.std(axis=0), rtol=0.1)
        assert (np.abs(actual.mean(axis=0) - expected.mean(axis=0)) < actual.std(axis=0)).all()
    roots = [fit.total_odds.roots for fit in unpooled]
    for result in posterior.total_odds, bp.total_odds(CALIBRATED, scores, by=by):
        np.testing.assert_allclose(result.prevalence, roots, atol=1e-9)
    means = bp.total_probability(CALIBRATED, scores, by=by).prevalence
    np.testing.assert_allclose(means, pd.DataFrame(scores).groupby(by).mean())
    rows = posterior.total_odds.recalibrate(scores, by=by)
    np.testing.assert_allclose(rows.groupby(by).mean(), roots, atol=1e-9)
    np.testing.assert_allclose(posterior.group_draws.sum(axis=2), 1)


def test_pooling_halves_the_squared_error_of_similar_segments_and_covers(rng, reference):
    prevalences = softmax(rng.normal([0, 0.5, 1], 0.1, (30, 3)), axis=1)
    scores, _, by = draw_class_groups(rng, prevalences, 100)
    posterior = bp.estimate(reference, scores, by=by, odds="estimated", **OPTIONS)
    estimates = posterior.median, posterior.total_odds.prevalence
    pooled, unpooled = (np.mean((x.values - prevalences) ** 2) for x in estimates)
    assert pooled < unpooled / 2
    assert covers_truth(posterior.interval(), prevalences).mean() > compute_min_coverage(60)


def test_a_rise_in_a_rare_class_is_detected_with_a_small_reference(rng):
    prevalences = np.array([[0.003, 0.3, 0.697], [0.003, 0.3, 0.697], [0.004, 0.3, 0.696]])
    reference = bp.Reference.from_scores(*draw_class_scores(rng, 600, PREVALENCES[1], 3))
    scores, _, weeks = draw_class_groups(rng, prevalences, 300_000, 3)
    posterior = bp.estimate(reference, scores, periods=weeks, odds="estimated", rng=0)
    assert posterior.changes()["low"][2, 0] > 0
    intervals = posterior.changes(0.999)[["low", "high"]].to_numpy().T
    assert_covers(intervals, np.diff(prevalences, axis=0).ravel())
    assert posterior.interval()[0][2, 0] < posterior.interval()[1][1, 0]


def test_drift_in_one_group_is_reported_and_widens_its_changes(rng, reference):
    scores, _, by = draw_class_groups(rng, PREVALENCES[[0] * 4], 4000)
    scores[by == 3] = softmax(rng.normal(np.log(scores[by == 3]), 3), axis=1)
    posterior = bp.estimate(reference, scores, by=by, **OPTIONS)
    assert posterior.checks["mixture_fit"].figures["failed"] == (3,)
    assert posterior.reliable, posterior.verdict
    assert abs(np.diff(posterior.total_odds.prevalence[[0, 3], 2])) > 0.05
    assert_covers(posterior.change(0, 3).interval(0.99), 0)
    drifted, stable = (compute_width(posterior.change(0, end).interval()) for end in (3, 1))
    assert (drifted / stable).min() > 1.2


def test_a_shifted_logit_in_one_group_is_not_a_change_in_prevalence(rng, reference):
    scores, _, by = draw_class_groups(rng, PREVALENCES[[2, 2]], 3000)
    scores[by == 1] = softmax(np.log(scores[by == 1]) + np.array([1.2, 0, 0]), axis=1)
    low, high = bp.estimate(reference, scores, by=by, **OPTIONS).change(0, 1).interval(0.99)
    assert_covers((low[0], high[0]), 0)


def test_labels_override_a_judge_that_is_lenient_to_one_model(rng):
    def draw_verdicts(labels, leniency):
        size = len(labels)
        verdicts = np.where(rng.random(size) < 0.85, labels, rng.integers(3, size=size))
        return np.where(rng.random(size) < leniency, 2, verdicts)

    reference_labels, labels = (rng.choice(3, size, p=PREVALENCES[1]) for size in (1500, 6000))
    reference = bp.Reference.from_scores(draw_verdicts(reference_labels, 0), reference_labels)
    by, audited = np.repeat([0, 1], 3000), keep_labels(labels, range(0, 6000, 10))
    verdicts = draw_verdicts(labels, 0.3 * by)
    posterior = bp.estimate(reference, verdicts, labels=audited, by=by, **OPTIONS)
    assert 1 in posterior.checks["audit"].figures["failed"]
    assert float(np.diff(posterior.total_odds.prevalence[:, 2])[0]) > 0.2
    assert_covers(posterior.change(0, 1).interval(0.999), 0)
    shares = pd.crosstab(by, labels, normalize="index").to_numpy()
    assert_covers(posterior.share_interval(0.999), shares)


def test_labelled_periods_correct_the_newest(rng, reference):
    """30% of the rows that score like the last class belong to the first."""
    scores, labels, months = draw_class_groups(rng, PREVALENCES[[0] * 6], 1500)
    labels = np.where((labels == 2) & (rng.random(len(labels)) < 0.3), 0, labels)
    past_labels = np.where(months < 5, labels, np.nan)
    posterior = bp.estimate(reference, scores, labels=past_labels, periods=months, **OPTIONS)
    assert posterior.median[5].values == pytest.approx([0.28, 0.3, 0.42], abs=0.04)
    assert posterior.total_odds.prevalence[5, 0] < 0.15
    shares = pd.crosstab(months, labels, normalize="index")[:5]
    np.testing.assert_allclose([end[:5] for end in posterior.share_interval()], [shares] * 2)
    rows = posterior.recalibrate(scores, periods=months)
    assert (rows["low"] <= rows["probability"]).all(axis=None)
    row_means = rows["probability"].groupby(months).mean()
    np.testing.assert_allclose(row_means, posterior.mean, atol=0.03)


def test_a_plan_gives_its_expected_width_with_or_without_a_reference(rng, reference):
    scores, labels, by = draw_class_groups(rng, PREVALENCES, 4000)
    plan = bp.estimate(reference, scores, by=by, **OPTIONS).plan(scores, 900, by=by, rng=0)
    np.testing.assert_allclose(np.bincount(by[plan.rows]), 300, rtol=0.1)
    labels = keep_labels(labels, plan.rows)
    for optional_reference in reference, None:
        posterior = bp.estimate(optional_reference, scores, labels=labels, by=by, **OPTIONS)
        assert_covers(posterior.interval(0.999), PREVALENCES)
        assert compute_width(posterior.interval()).mean() == pytest.approx(plan.width, rel=0.2)
    assert not np.isin(posterior.plan(scores, 900, by=by, rng=0).rows, plan.rows).any()


def test_a_stream_has_the_exact_counts_and_means_of_its_groups(rng, reference, monkeypatch):
    scores, _, by = draw_class_groups(rng, PREVALENCES, 15_000)
    expected = read_population(reference, Rows(scores, by=by), None)
    monkeypatch.setattr(multiclass_population, "MAX_BUFFERED_PROBABILITIES", 40_000)
    stream = Rows(da.from_array(scores, (4000, 3)), by=da.from_array(by, 4000))
    groups = multiclass_population.sum_class_population(reference, stream).groups.values()
    assert sum(len(group.join_batches().weights) for group in groups) < len(by) / 3
    actual = read_population(reference, stream, None)
    np.testing.assert_allclose(actual.counts.row_counts, expected.counts.row_counts)
    np.testing.assert_allclose(actual.points.mean_probabilities, expected.points.mean_probabilities)
    np.testing.assert_allclose(actual.points.roots, expected.points.roots, atol=0.001)


def test_segments_by_periods_are_saved_and_reported(rng, reference, tmp_path):
    scores, _, indices = draw_class_groups(rng, PREVALENCES[[0, 1, 2, 0, 1]], 400)
    groups = {"by": np.where(indices < 3, "<b>", "south"), "periods": 2024 + indices % 3}
    posterior = bp.estimate(reference, scores, **groups, **OPTIONS)
    assert posterior.median.dims == ("segment", "period", "class")
    assert posterior.median.sel(segment="south", period=2026).isnull().all()
    assert posterior.changes().index.tolist()[-1] == ("south", 2025, 2)
    assert posterior.change(2024, 2025).probability_above().sel({"class": 0}) > 0.99
    posterior.save(tmp_path / "saved.nc")
    loaded = bp.load(tmp_path / "saved.nc")
    assert (loaded.to_dict(), repr(loaded)) == (posterior.to_dict(), repr(posterior))
    assert loaded.datatree["posterior"]["prevalence"].dims == ("chain", "draw", "group", "class")
    pd.testing.assert_frame_equal(*(x.recalibrate(scores, **groups) for x in (loaded, posterior)))
    loaded.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<svg") == 5  # rank_segments, periods, changes, curve and mixture.
    assert "<b>" not in page
    plotted = bp.plots.periods(loaded, segment="south", classes=[2]).lines[0].get_ydata()
    np.testing.assert_allclose(plotted, posterior.median.sel(segment="south")[:2, 2])
    title = bp.plots.posterior(loaded, group=("south", 2024, 0)).get_title("left")
    assert "0 in south, 2024" in title


def test_tiny_groups_and_an_absent_class_are_fitted(rng, reference):
    scores, labels = draw_class_scores(rng, 300, [0.5, 0.5, 0], 2)
    by, labels = np.minimum(np.arange(300) // 2, 2), keep_labels(labels, range(0, 300, 10))
    posterior = bp.estimate(reference, scores, by=by, labels=labels, **OPTIONS)
    assert np.isfinite(posterior.recalibrate(scores, by=by)).all(axis=None)
    assert posterior.interval()[1][2, 2] < 0.2 < compute_width(posterior.interval())[0, 0]


def test_uninformative_scores_give_wide_intervals(rng):
    reference_scores, scores = rng.dirichlet([1] * 3, (2, 300))
    reference = bp.Reference.from_scores(reference_scores, np.arange(300) % 3)
    posterior = bp.estimate(reference, scores, by=np.arange(300) % 2, **OPTIONS)
    assert compute_width(posterior.interval()).mean() > 0.2


def test_invalid_groups_are_rejected_with_a_remedy(monkeypatch):
    scores = np.eye(3)[[0, 1, 2, 0]]
    with pytest.raises(bp.InputError, match="0 in segment b"):
        bp.estimate(CALIBRATED, scores, by=[*"aabb"], counts=[1, 1, 0, 0])
    with pytest.raises(bp.InputError, match="Give the segment alone"):
        bp.estimate(CALIBRATED, scores, by=[*"aabb"], **OPTIONS).change(("a", 0), ("b", 0))
    monkeypatch.setitem(LIMITS, "groups times classes", 5)
    with pytest.raises(bp.InputError, match=r"6 groups times classes.*Merge some"):
        bp.estimate(CALIBRATED, scores, by=[*"aabb"])


def test_the_command_takes_classes_in_periods(rng, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scores, _, indices = draw_class_groups(rng, PREVALENCES, 500)
    months = np.array(["2026-01", "2026-02", "2026-03"])[indices]
    pd.DataFrame(scores, columns=[*"xyz"]).assign(month=months).to_csv("rows.csv", index=False)
    arguments = (
        "rows.csv --class-columns x,y,z --reference-prevalence 0.25,0.25,0.5 --periods month "
        "--seed 0 --output out.csv"
    )
    assert main(f"estimate {arguments} --json".split()) == 0
    reference = bp.Reference.from_prevalence([0.25, 0.25, 0.5], classes=[*"xyz"])
    expected = bp.estimate(reference, scores, periods=months, rng=0)
    medians = pd.DataFrame(json.loads(capsys.readouterr().out)["prevalence"]["median"]).T
    assert (list(medians.index), list(medians)) == (["2026-01", "2026-02", "2026-03"], [*"xyz"])
    np.testing.assert_allclose(medians, expected.median, atol=0.005)
    rows = expected.recalibrate(scores, periods=months)["probability"]["x"]
    np.testing.assert_allclose(pd.read_csv("out.csv")["probability_x"], rows, atol=0.01)
    assert main(f"plan {arguments} --budget 30".split()) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv")["month"].value_counts(), [10] * 3, atol=1)
