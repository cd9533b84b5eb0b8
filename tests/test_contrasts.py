"""Changes between sets of groups, ranks of segments, and plans that aim at one quantity."""

from types import SimpleNamespace

import numpy as np
import pytest
from posteriors import assert_covers
from samples import compute_width, draw_binormal, draw_class_scores, draw_groups, keep_labels

import bayes_prior as bp

pytestmark = pytest.mark.usefixtures("_accept_short_chains")
EXACT = bp.Reference.from_prevalence(0.5)


def fit_flags(flag_counts, row_count, **groups):
    """Fit scores of 0.9 and 0.1, for which a flag rate is 0.1 + 0.8 times the prevalence."""
    counts = np.append(flag_counts, np.subtract(row_count, flag_counts))
    columns = {name: np.tile(values, 2) for name, values in groups.items()}
    scores = np.repeat([0.9, 0.1], len(flag_counts))
    return bp.estimate(EXACT, scores, counts=counts, draws=200, rng=0, **columns)


@pytest.fixture(scope="module")
def crossed():
    """Six segments whose prevalences all go from 0.2 to 0.3 after two of four periods."""
    by, periods = np.repeat([*"abcdef"], 4), np.tile([1, 2, 3, 4], 6)
    return fit_flags(np.where(periods > 2, 68, 52), 200, by=by, periods=periods)


def test_a_move_that_all_segments_make_together_is_pooled(crossed):
    alone = fit_flags([52, 52, 68, 68], 200, periods=[1, 2, 3, 4]).change(2, 3)
    pooled = crossed.change(("a", 2), ("a", 3))
    assert pooled.median == pytest.approx(0.1, abs=0.03)
    assert abs(pooled.median - 0.1) < 0.7 * abs(alone.median - 0.1)
    assert pooled.probability_above() > 0.98 > alone.probability_above()


def test_sets_of_periods_give_a_narrower_change_than_a_pair(crossed):
    change = crossed.change([1, 2], [3, 4])
    assert_covers(change.interval(), 0.1)
    assert compute_width(change.interval()) < compute_width(crossed.change(2, 3).interval())
    for start, end in [(range(1, 3), {4, 3}), (np.array([1, 2, 2]), ["3", "4"])]:
        np.testing.assert_array_equal(crossed.change(start, end).draws, change.draws)
    pair = crossed.change(("a", 1), ("b", 2)).draws
    np.testing.assert_array_equal(crossed.change(["a", 1], [("b", 2)]).draws, pair)
    for start, message in [([], "is empty"), ([1, 9], "neither a segment nor")]:
        with pytest.raises(bp.InputError, match=message):
            crossed.change(start, [3])


def test_sets_are_weighted_by_size_and_ranks_follow_the_prevalences():
    posterior = fit_flags(
        [18_000, 5000, 5000, 3400], [100_000, 10_000, 10_000, 10_000], by=[*"abcd"]
    )
    assert posterior.change(["a", "d"], ["b", "c"]).median == pytest.approx(
        0.5 - 1.3 / 11, abs=0.003
    )
    table = posterior.rank_segments()
    np.testing.assert_allclose(table["probability_highest"], [0, 0.5, 0.5, 0], atol=0.1)
    assert table[["rank_low", "rank_high"]].to_numpy().tolist() == [[4, 4], [1, 2], [1, 2], [3, 3]]
    with pytest.raises(bp.InputError, match="both by= and periods="):
        posterior.rank_segments(periods=1)


def test_equal_segments_are_equally_likely_to_be_highest(crossed):
    for periods in None, 4, [1, 2]:
        table = crossed.rank_segments(periods=periods)
        np.testing.assert_allclose(table["probability_highest"], 1 / 6, atol=0.08)
    assert not table.equals(crossed.rank_segments())


def test_contrasts_of_several_classes(rng):
    shares = np.array([[0.6, 0.3, 0.1], [0.3, 0.1, 0.6], [0.1, 0.6, 0.3]])
    scores = np.vstack([draw_class_scores(rng, 1000, x, 3)[0] for x in shares])
    reference, by = bp.Reference.from_prevalence([1 / 3] * 3), np.repeat([*"abc"], 1000)
    posterior = bp.estimate(reference, scores, by=by, draws=100, rng=0)
    np.testing.assert_allclose(
        posterior.change("a", ["b", "c"]).median, shares[1:].mean(axis=0) - shares[0], atol=0.06
    )
    ranks = posterior.rank_segments()["rank_low"].unstack("class")
    assert ranks.to_numpy().tolist() == [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
    total = bp.estimate(reference, scores[:1000], draws=100, rng=0)
    assert total.change([1, 2], 0).median == pytest.approx(0.2, abs=0.1)
    with pytest.raises(bp.InputError, match="needs segments"):
        total.rank_segments()


@pytest.fixture(scope="module")
def weekly():
    """Three weeks, with 100 labels in each but the newest."""
    rng = np.random.default_rng(5)
    reference = bp.Reference.from_scores(*draw_binormal(rng, 2000, 0.3))
    scores, labels, weeks = draw_groups(rng, [0.3] * 3, 2000)

    def fit_rows(rows):
        known = keep_labels(labels, np.r_[:100, 2000:2100, rows].astype(int))
        return bp.estimate(reference, scores, labels=known, periods=weeks, rng=0)

    return SimpleNamespace(scores=scores, weeks=weeks, posterior=fit_rows([]), fit_rows=fit_rows)


def plan_weeks(weekly, budget=None, **options):
    return weekly.posterior.plan(
        weekly.scores, budget, periods=weekly.weeks, **{"rng": 0} | options
    )


def test_a_plan_for_the_newest_period_gives_its_expected_width(weekly):
    plan = plan_weeks(weekly, 400, target="newest")
    assert weekly.weeks[plan.rows].tolist() == [2] * 400
    np.testing.assert_array_equal(plan_weeks(weekly, 400, target=2).rows, plan.rows)
    actual = compute_width(weekly.fit_rows(plan.rows).interval())[-1]
    assert plan.width == pytest.approx(actual, rel=0.2)
    assert plan_weeks(weekly, width=plan.width, target=[2]).rows.size == pytest.approx(400, 0.03)
    with pytest.raises(bp.InputError, match="from 1 to 2,000"):
        plan_weeks(weekly, 2001, target="newest")


def test_a_plan_for_a_change_balances_the_labels_of_its_two_sides(weekly):
    plan = plan_weeks(weekly, 500, target=weekly.posterior.change(1, 2))
    np.testing.assert_allclose(np.bincount(weekly.weeks[plan.rows]), [0, 200, 300], atol=15)
    actual = compute_width(weekly.fit_rows(plan.rows).change(1, 2).interval())
    assert plan.width == pytest.approx(actual, rel=0.3)
    with pytest.raises(bp.InputError, match="same rows"):
        plan_weeks(weekly, 10, target=weekly.posterior.change(1, 1))


def test_inclusion_probabilities_are_the_frequencies_of_selection(weekly):
    """Summed over plans, a row's inverse probabilities estimate the number of plans."""
    totals = np.zeros(6000)
    for seed in range(20):
        plan = plan_weeks(weekly, 1000, rng=seed)
        totals[plan.rows] += 1 / plan.inclusion_probabilities / 20
    unlabelled = np.setdiff1d(np.arange(6000), np.r_[:100, 2000:2100])
    for rows in np.split(unlabelled[np.argsort(weekly.scores[unlabelled])], 4):
        assert totals[rows].mean() == pytest.approx(1, abs=0.04)
    assert np.ptp(plan.inclusion_probabilities) > 0.1
