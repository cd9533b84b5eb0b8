"""Two classes in segments and periods, without labels."""

import numpy as np
import pandas as pd
import pytest
from posteriors import assert_computation_passed, assert_covers
from samples import (
    build_flag_columns,
    build_flag_reference,
    compute_min_coverage,
    compute_probabilities,
    compute_width,
    covers_truth,
    draw_binormal,
    draw_groups,
)
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import bayes_prior as bp

pytestmark = pytest.mark.usefixtures("_accept_short_chains")

PREVALENCES = np.array([0.1, 0.2, 0.4])


def compute_error_ratio(posterior, prevalences):
    """The mean squared error of the medians over that of the unpooled roots."""
    estimates = posterior.median, posterior.total_odds.prevalence
    return np.divide(*(np.mean((np.asarray(x) - prevalences) ** 2) for x in estimates))


def test_pooling_halves_the_error_and_does_not_shrink_a_large_outlier(rng):
    reference = bp.Reference.from_scores(*draw_binormal(rng, 50_000, 0.3))
    prevalences = np.append(expit(rng.normal(-1.5, 0.15, 30)), 0.7)
    scores, _, by = draw_groups(rng, prevalences, [100] * 30 + [20_000])
    posterior = bp.estimate(reference, scores, by=by, odds="estimated", draws=250, rng=0)
    assert_computation_passed(posterior)
    assert compute_error_ratio(posterior, prevalences) < 0.5
    assert covers_truth(posterior.interval(), prevalences).mean() > compute_min_coverage(31)
    assert_covers(posterior.total.interval(0.999), prevalences[by].mean())
    shrinkage = abs(posterior.median - posterior.total_odds.prevalence)
    assert float(shrinkage[-1]) < 0.15 * compute_width(posterior.interval())[-1]


def test_a_small_outlier_is_not_shrunk_to_many_similar_segments():
    """Hard predictions with an accuracy of 90%, at prevalences of exactly 2% and 30%."""
    columns = build_flag_columns([348] * 8 + [17], [3000] * 8 + [50])
    columns["new_scores"] = 0.1 + 0.8 * columns["new_scores"]
    posterior = bp.estimate(bp.Reference.from_prevalence(0.5), **columns, rng=0)
    assert 0.2 < posterior.median[-1] < 0.3 < posterior.interval()[1][-1]


@pytest.mark.parametrize(
    "prevalences",
    [
        pytest.param([0.2] * 30, id="equal"),
        pytest.param(
            [0.05, 0.4] * 10,
            id="bimodal",
            marks=pytest.mark.xfail(strict=True, reason="a known failure on the model's card"),
        ),
    ],
)
def test_the_distribution_of_segments_does_not_inform_a_shared_reference(prevalences):
    """With hard predictions, the total then has the posterior of all rows as one population."""
    reference = build_flag_reference(400, 100, 200, 800)
    flag_counts = np.random.default_rng(0).binomial(5000, 0.2 + 0.6 * np.array(prevalences))
    columns = build_flag_columns(flag_counts, 5000) | {"odds": "estimated", "rng": 0}
    total = bp.estimate(reference, **columns).total
    expected = bp.estimate(reference, **columns | {"by": None}).interval()
    # The prior on the scale in log odds lowers the lower bound of equal segments by a tenth of the
    # width. Another 5% is over two Monte Carlo errors of a quantile, at 1,000 effective draws.
    assert total.interval() == pytest.approx(expected, abs=0.15 * compute_width(expected))


def test_references_by_segment_rank_rows_as_well_as_the_true_probabilities(rng, tmp_path):
    def draw_products(size, prevalences):
        by, separations = np.repeat(["cards", "loans"], size), np.repeat([2.0, 1.0], size)
        prevalences = np.repeat(prevalences, size)
        points, labels = draw_binormal(rng, 2 * size, prevalences, separations)
        scores = np.where(by == "cards", 700 - 40 * points, expit(points))
        return scores, labels, by, compute_probabilities(points, prevalences, separations)

    reference_scores, reference_labels, reference_by, _ = draw_products(10_000, [0.3, 0.3])
    scores, labels, by, true_probabilities = draw_products(20_000, [0.02, 0.3])
    reference = bp.Reference.from_scores(reference_scores, reference_labels, by=reference_by)
    posterior = bp.estimate(reference, scores, by=by, odds="estimated", rng=0)
    assert posterior.median.sel(segment="cards") == pytest.approx(0.02, abs=0.01)
    table, best_auc = (
        posterior.recalibrate(scores, by=by),
        roc_auc_score(labels, true_probabilities),
    )
    assert roc_auc_score(labels, table["probability"]) > best_auc - 0.005
    assert roc_auc_score(labels, reference.roc_slope(scores, by=by)) < best_auc - 0.03
    posterior.save(tmp_path / "saved.nc")
    pd.testing.assert_frame_equal(bp.load(tmp_path / "saved.nc").recalibrate(scores, by=by), table)
    assert posterior.sensitivity()["median"].iloc[-1] > posterior.total.median

    drifted = bp.estimate(reference, np.where(by == "cards", scores - 30, scores), by=by, rng=0)
    assert drifted.checks["mixture_fit"].figures["failed"] == ("cards",)


def test_the_error_of_a_shared_reference_is_common_to_all_periods(rng):
    reference = bp.Reference.from_scores(*draw_binormal(rng, 1000, 0.3))
    scores, _, periods = draw_groups(rng, [0.3] * 12, 20_000)
    posterior = bp.estimate(reference, scores, periods=periods, odds="estimated", rng=0)
    pooled_width = compute_width(bp.estimate(reference, scores, odds="estimated", rng=0).interval())
    assert compute_width(posterior.total.interval()) == pytest.approx(pooled_width, rel=0.12)
    # A change has two periods' sampling errors, which smoothing reduces. A reference error that
    # did not cancel would more than treble it.
    first = bp.estimate(reference, scores[periods == 0], odds="fixed", method="quadrature")
    unsmoothed_width = np.sqrt(2) * compute_width(first.interval())
    assert 0.5 < compute_width(posterior.change(0, 11).interval()) / unsmoothed_width < 1.1


def test_periods_follow_a_trend_and_a_jump(rng):
    months = pd.period_range("2023-01", periods=36, freq="M").astype(str)
    prevalences = 0.15 + 0.05 * np.sin(np.arange(36) / 6) + 0.25 * (np.arange(36) >= 24)
    scores, _, periods = draw_groups(rng, prevalences, 500)
    reference = bp.Reference.from_scores(*draw_binormal(rng, 50_000, 0.3))
    posterior = bp.estimate(
        reference, scores[::-1], periods=months[periods][::-1], odds="estimated", draws=250, rng=0
    )
    assert posterior.datatree["posterior"]["prevalence"].dims == ("chain", "draw", "period")
    assert_computation_passed(posterior)
    assert covers_truth(posterior.interval(), prevalences).mean() > compute_min_coverage(36)
    jump = prevalences[24] - prevalences[23]
    assert_covers(posterior.change("2024-12", "2025-01").interval(0.999), jump)
    assert compute_error_ratio(posterior, prevalences) < 0.5


def test_periods_of_a_rare_class_are_covered(rng):
    scores, _, periods = draw_groups(rng, [0.02] * 12, 500)
    reference = bp.Reference.from_scores(*draw_binormal(rng, 5000, 0.3))
    posterior = bp.estimate(reference, scores, periods=periods, draws=250, rng=0)
    assert_computation_passed(posterior)
    assert_covers(posterior.interval(0.99), 0.02)


def test_a_rise_of_a_tenth_of_a_point_is_detected_with_a_small_reference(rng):
    grid, prevalences = np.linspace(-4, 8, 241), np.array([0.003, 0.003, 0.003, 0.004])[:, None]
    densities = prevalences * stats.norm.pdf(grid, 3) + (1 - prevalences) * stats.norm.pdf(grid)
    counts = rng.multinomial(5_000_000, densities / densities.sum(axis=1, keepdims=True)).ravel()
    reference = bp.Reference.from_scores(*draw_binormal(rng, 1000, 0.3, 3))
    columns = {"periods": np.repeat([1, 2, 3, 4], len(grid)), "counts": counts}
    posterior = bp.estimate(reference, np.tile(grid, 4), odds="estimated", rng=0, **columns)
    assert posterior.change(3, 4).probability_above() > 0.999
    assert_covers(posterior.change(1, 3).interval(0.999), 0)
    assert posterior.changes().index.tolist() == [2, 3, 4]
    assert repr(posterior.change(3, 4)) in posterior.list_notes()


def test_the_total_of_rare_segments_is_covered(rng):
    prevalences = expit(rng.normal(-5.3, 0.5, 20))
    columns = build_flag_columns(rng.binomial(2000, 0.1 + 0.75 * prevalences), 2000)
    reference = build_flag_reference(1275, 225, 350, 3150)
    posterior = bp.estimate(reference, **columns, odds="estimated", rng=0)
    assert_covers(posterior.total.interval(0.99), prevalences.mean())


@pytest.mark.parametrize("odds", ["estimated", "drifting"])
def test_a_single_group_equals_one_population(spam_reference, odds):
    scores = bp.example("spam_population")["score"]
    expected, actual = (
        bp.estimate(spam_reference, scores, by=by, odds=odds, draws=250, rng=0).prevalence.draws
        for by in (None, ["all"] * len(scores))
    )
    np.testing.assert_array_equal(actual, expected)


def test_drifts_that_cancel_in_the_total_are_covered_in_their_segments(rng):
    """Rows of one mixture are assigned to two segments by score, and to two others at random."""
    scores, labels = draw_binormal(rng, 40_000, 0.3)
    by = rng.integers(4, size=len(scores))
    is_central = rng.random(len(scores)) < np.where(np.abs(scores - 0.2) < 0.8, 0.7, 0.3)
    by = np.where(by < 2, is_central, by)
    reference = bp.Reference.from_scores(*draw_binormal(rng, 5000, 0.3))
    posterior = bp.estimate(reference, scores, by=by, rng=0)
    shares = np.bincount(by, labels) / np.bincount(by)
    assert_covers(posterior.interval(), shares)
    assert_covers(posterior.change(0, 1).interval(), shares[1] - shares[0])
    assert not covers_truth(posterior.estimated.interval(0.999), shares)[:2].any()


@pytest.fixture(scope="module")
def crossed():
    """Two segments in three periods, less one pair: the scores, the groups and the posterior."""
    rng = np.random.default_rng(0)
    scores, _, groups = draw_groups(rng, [0.1, 0.1, 0.3, 0.5, 0.5], 3000)
    table = pd.DataFrame({"new_scores": scores})
    table["by"] = np.array(["cards"] * 3 + ["loans"] * 2)[groups]
    table["periods"] = np.array(["2025-11", "2025-12", "2026-01", "2025-11", "2026-01"])[groups]
    reference = bp.Reference.from_scores(*draw_binormal(rng, 9000, 0.3))
    shuffled = table.sample(frac=1, random_state=rng)
    return table, groups, bp.estimate(reference, **shuffled, odds="estimated", rng=0)


def test_segments_by_periods_give_each_pair_and_each_change(crossed):
    table, groups, posterior = crossed
    assert posterior.median.dims == ("segment", "period")
    assert np.isnan(posterior.median.sel(segment="loans", period="2025-12"))
    medians = posterior.table()["median"].to_numpy()
    assert medians == pytest.approx([0.1, 0.1, 0.3, 0.5, 0.5], abs=0.04)
    assert_covers(posterior.change(("cards", "2025-12"), ("cards", "2026-01")).interval(0.999), 0.2)
    assert_covers(posterior.change("2025-11", "2026-01").interval(0.999), 0.1)
    assert_covers(posterior.change("cards", "loans").interval(0.999), 0.5 - 0.5 / 3)
    assert posterior.changes().index[-1] == ("loans", "2026-01")
    means = posterior.recalibrate(**table)["probability"].groupby(groups).mean()
    assert means.to_numpy() == pytest.approx(medians, abs=0.01)
    assert posterior.sensitivity().iloc[0].tolist() == pytest.approx(
        posterior.total.compute_band()[:, 0]
    )


def test_segments_by_periods_are_saved_and_reported(crossed, tmp_path):
    table, _, posterior = crossed
    posterior.save(tmp_path / "saved.nc")
    loaded = bp.load(tmp_path / "saved.nc")
    assert str(loaded) == str(posterior)
    pd.testing.assert_frame_equal(loaded.recalibrate(**table), posterior.recalibrate(**table))
    assert loaded.datatree["observed_data"]["rows"].sum("cell").to_numpy().tolist() == [3000] * 5
    loaded.report(tmp_path / "report.html")
    assert "<h2>Changes between periods" in (tmp_path / "report.html").read_text("utf-8")


def test_unknown_groups_are_rejected(crossed):
    *_, posterior = crossed
    with pytest.raises(bp.InputError, match="both by= and periods="):
        posterior.recalibrate([0.0], by=["loans"])
    with pytest.raises(bp.InputError, match="Unknown pair"):
        posterior.recalibrate([0.0], by=["loans"], periods=["2025-12"])
    with pytest.raises(bp.InputError, match="neither a segment nor"):
        posterior.change("cards", "cars")
    with pytest.raises(bp.InputError, match="value is 5"):
        posterior.change("cards", "loans").probability_above(5)


def build_flag_design(confusion, flag_rates, row_count):
    columns = build_flag_columns(np.round(np.multiply(flag_rates, row_count)), row_count)
    return {"reference": build_flag_reference(*confusion), **columns}


def draw_score_design(rng, row_count, label_count=0, reference_by=None):
    scores, labels, by = draw_groups(rng, PREVALENCES, row_count)
    reference = bp.Reference.from_scores(*draw_binormal(rng, 900, 0.3), by=reference_by)
    labels = np.where(np.arange(len(by)) < label_count, labels, np.nan) if label_count else None
    return {"reference": reference, "new_scores": scores, "by": by, "labels": labels}


EXTREME_DESIGNS = {
    "uninformative flags": lambda _: build_flag_design([50] * 4, [0.5] * 3, 100),
    "tiny reference": lambda _: build_flag_design([3, 1, 1, 3], 0.25 + PREVALENCES / 2, 9000),
    "perfect flags": lambda _: build_flag_design([500, 0, 0, 500], PREVALENCES, 1000),
    "huge groups": lambda _: build_flag_design([80, 20, 10, 90], 0.1 + 0.7 * PREVALENCES, 1e11),
    "one row each": lambda rng: draw_score_design(rng, 1),
    "weights": lambda rng: draw_score_design(rng, 500) | {"weights": rng.lognormal(size=1500)},
    "one label": lambda rng: draw_score_design(rng, 500, 1),
    "labels without drift": lambda rng: draw_score_design(rng, 500, 750) | {"odds": "estimated"},
    "references by segment, labels and periods": lambda rng: (
        draw_score_design(rng, 500, 750, np.arange(900) % 3) | {"periods": np.arange(1500) % 2}
    ),
}


@pytest.mark.parametrize("name", EXTREME_DESIGNS)
def test_an_extreme_design_converges_and_covers(rng, name):
    posterior = bp.estimate(**EXTREME_DESIGNS[name](rng), draws=250, rng=0)
    assert np.isfinite(posterior.share.draws).all()
    assert "nan" not in str(posterior)
    assert_covers([np.transpose(end.values) for end in posterior.interval(0.999)], PREVALENCES)
    assert_computation_passed(posterior)


def test_groups_without_any_flag_stay_near_zero():
    design = build_flag_design([90, 10, 0, 1000], [0] * 5, 20_000)
    posterior = bp.estimate(**design, odds="estimated", rng=0)
    assert_computation_passed(posterior)
    # Unpooled, a group's upper limit is about 3.7 rows of 20,000, divided by the sensitivity.
    assert (posterior.interval()[1] < 3.7 / 20_000 / 0.9).all()


def test_an_uncorrelated_series_converges_without_a_retry(rng):
    prevalences = rng.uniform(0.03, 0.9, 17)
    design = build_flag_design([8000, 2000, 1000, 9000], 0.1 + 0.7 * prevalences, 1300)
    design["periods"] = design.pop("by")
    posterior = bp.estimate(**design, odds="estimated", rng=0)
    assert_covers(posterior.interval(), prevalences)
    assert len(posterior.checks["sampler"].figures["attempts"]) == 1
