"""Populations on which a posterior is easily wrong, each with a known truth."""

import numpy as np
import pandas as pd
import pytest
from samples import compute_probabilities, compute_width, covers_truth, draw_binormal
from scipy import stats
from scipy.special import expit, logit

import bayes_prior as bp


def draw_classes(rng, positive_count, negative_count, separation):
    labels = np.arange(positive_count + negative_count) < positive_count
    return rng.normal(size=len(labels)) + separation * labels, labels


@pytest.mark.parametrize("direction", [-1, 1])
@pytest.mark.parametrize("seed", range(3))
def test_a_large_prior_shift_with_slight_drift_in_real_scores(shared_data, direction, seed):
    table = pd.read_csv(shared_data / "scores" / "taiwan_boosted.csv").sample(
        frac=1, random_state=seed
    )
    known, new = table[:15_000], table[15_000:]
    negatives = new[new["label"] == 0]
    new = pd.concat([negatives, new[new["label"] == 1][: len(negatives) // 49]])
    log_odds = logit(new["score"])
    scores = expit(log_odds + 0.1 * direction * log_odds.std())
    posterior = bp.estimate(bp.Reference.from_scores(known["score"], known["label"]), scores, rng=0)
    assert covers_truth(posterior.interval(), 0.02), posterior.prevalence


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_classifier_with_a_large_rise_and_lower_scores(seed):
    rng = np.random.default_rng(seed)
    reference = bp.Reference.from_scores(*draw_binormal(rng, 10_000, 0.1, 1.2))
    posterior = bp.estimate(reference, draw_binormal(rng, 20_000, 0.6, 1.2)[0] - 0.1, rng=0)
    assert covers_truth(posterior.interval(), 0.6), posterior.prevalence


@pytest.mark.parametrize("offset", [0.03, 0.04, 0.05])
def test_correct_pds_that_all_move_slightly_stay_near_their_mean(offset):
    rng = np.random.default_rng(round(100 * offset))
    known, new = expit(rng.normal(-4.3, 0.95, (2, 30_000)) + np.array([[0], [offset]]))
    posterior = bp.estimate(bp.Reference.from_scores(known, rng.random(30_000) < known), new, rng=0)
    assert posterior.median == pytest.approx(new.mean(), rel=0.3)
    assert covers_truth(posterior.interval(), new.mean())


@pytest.mark.parametrize("drift", [-0.15, 0.15])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.usefixtures("_disable_retries")
def test_a_reference_drawn_by_class_is_recognised_by_its_mean_score(seed, drift):
    rng = np.random.default_rng(seed)
    known, labels = draw_classes(rng, 500, 1500, 1.5)
    reference = bp.Reference.from_scores(compute_probabilities(known, 0.017), labels)
    scores = compute_probabilities(draw_binormal(rng, 20_000, 0.01)[0] + drift, 0.017)
    posterior = bp.estimate(reference, scores, rng=0)
    assert covers_truth(posterior.interval(), 0.01), posterior.prevalence


def test_one_more_reference_row_makes_no_jump(rng):
    (known, labels), scores = (
        draw_classes(rng, 1000, 1005, 1.5),
        draw_binormal(rng, 5000, 0.1)[0] + 0.2,
    )
    first, second = (
        bp.estimate(bp.Reference.from_scores(known[:size], labels[:size]), scores, rng=0).interval()
        for size in (2004, 2005)
    )
    assert first == pytest.approx(second, abs=0.1 * compute_width(first))


def test_a_population_listed_only_above_a_score_is_not_reliable(rng):
    known, labels = draw_binormal(rng, 5000, 0.2, 2.5)
    scores, truth = draw_binormal(rng, 50_000, 0.02, 2.5)
    is_listed = compute_probabilities(scores, 0.2, 2.5) > 0.1
    posterior = bp.estimate(bp.Reference.from_scores(known, labels), scores[is_listed], rng=0)
    assert not posterior.reliable or covers_truth(posterior.interval(), truth[is_listed].mean())
    assert posterior.checks["overlap"].figures["truncated_share"] > 0.5


def test_a_reference_scored_in_sample_is_not_reliable(rng):
    labels = rng.random(3000) < 0.2
    known = np.where(labels, rng.uniform(0.62, 1, 3000), 0.3 * rng.beta(1, 4, 3000))
    scores, _ = draw_binormal(rng, 5000, 0.06)
    posterior = bp.estimate(
        bp.Reference.from_scores(known, labels), compute_probabilities(scores, 0.2), rng=0
    )
    assert not posterior.reliable
    assert posterior.checks["overlap"].kind == "assumption"


@pytest.fixture(scope="module")
def flights():
    return bp.example("flights_reference"), bp.example("flights_population")


def test_a_constant_segment_changes_nothing(flights):
    known, new = flights
    reference = bp.Reference.from_scores(known["score"], known["label"])
    options = {"labels": new["label"].where(new.index < 10), "rng": 0}
    alone = bp.estimate(reference, new["score"], **options)
    grouped = bp.estimate(reference, new["score"], by=["all"] * len(new), **options)
    np.testing.assert_array_equal(grouped.prevalence.draws, alone.prevalence.draws)


def test_swapping_the_classes_mirrors_the_model(spam_reference, spam_posterior):
    known, new = bp.example("spam_reference"), bp.example("spam_population")
    swapped = bp.estimate(
        bp.Reference.from_scores(known["score"], 1 - known["label"]), new["score"], rng=1
    )
    low, high = swapped.interval()
    expected = spam_posterior.interval()
    assert (1 - high, 1 - low) == pytest.approx(expected, abs=0.1 * compute_width(expected))
    np.testing.assert_allclose(
        swapped.counts.row_counts[0, ::-1], spam_posterior.counts.row_counts[0], atol=10
    )


@pytest.mark.parametrize("has_reference", [False, True])
def test_a_fully_labelled_stratified_sample_uses_its_label_weights(rng, has_reference):
    strata = np.repeat(np.arange(4), 30)
    labels = np.tile(np.arange(30), 4) < np.array([21, 6, 2, 1])[strata]
    weights = np.array([2000, 500, 300, 100])[strata]
    reference = bp.Reference.from_scores(*draw_binormal(rng, 2000, 0.3)) if has_reference else None
    scores = rng.normal(2.0 - strata, 0.3)
    posterior = bp.estimate(reference, scores, labels=labels, label_weights=weights, rng=0)
    assert posterior.median == pytest.approx(0.525, abs=0.03)
    # The design-based standard error is 0.06.
    assert 0.2 < compute_width(posterior.interval()) < 0.32


@pytest.fixture(scope="module")
def three_segments():
    rng = np.random.default_rng(3)
    reference = bp.Reference.from_scores(*draw_binormal(rng, 2000, 0.3))
    return reference, *draw_binormal(rng, 6000, 0.2), np.arange(6000) % 3


def test_labels_in_segments_contradict_a_wrong_prior(three_segments):
    reference, scores, truth, by = three_segments
    labels = np.where(np.arange(6000) < 150, truth, np.nan)
    posterior = bp.estimate(reference, scores, labels=labels, by=by, prior=(0.01, 0.02), rng=0)
    assert not posterior.checks["prior_fit"].passed
    assert not posterior.reliable


@pytest.mark.usefixtures("_disable_retries")
def test_jeffreys_prior_with_only_negative_labels_is_proper(three_segments):
    _, scores, _, by = three_segments
    labels = np.where(np.arange(6000) < 40, 0, np.nan)
    posterior = bp.estimate(None, scores, labels=labels, by=by, prior=stats.beta(0.5, 0.5), rng=0)
    # The sampler diverges here, which is a known failure, but its chains agree.
    assert posterior.checks["sampler"].figures["r_hat"] < 1.1
    # An improper density would let the chains drift to 0. Beta(0.5, 40.5) has the median 0.56%.
    assert 0.002 < posterior.total.median < 0.03


def test_labels_in_one_segment_narrow_the_others(three_segments):
    reference, scores, truth, by = three_segments
    labels = np.where((by == 0) & (np.arange(6000) < 444), truth, np.nan)
    without, labelled = (
        compute_width(bp.estimate(reference, scores, by=by, labels=x, rng=0).interval())
        for x in (None, labels)
    )
    assert (labelled < without).all()


def simulate_markets(rng, prevalences):
    """26 weeks of 20,000 rows a market, as counts. The classifier changes in week 14."""
    grid, rows = np.arange(-4, 8, 0.25), []
    for (market, prevalence), week in (
        (x, week) for x in enumerate(prevalences) for week in range(1, 27)
    ):
        offset = 0.25 * (week >= 14)
        for label, share in (0, 1 - prevalence), (1, prevalence):
            density = stats.norm.pdf(grid, 3 * label + offset)
            counts = rng.poisson(20_000 * share * density / density.sum())
            rows.append(
                pd.DataFrame({"score": grid, "count": counts}).assign(
                    market=market, week=week, truth=label
                )
            )
    table = pd.concat(rows, ignore_index=True).query("count > 0")
    known, labels = draw_classes(rng, 600, 30_000, 3)
    return bp.Reference.from_scores((4 * known).round() / 4, labels, prevalence=0.003), table


def fit_markets(reference, table):
    columns = {
        "by": table["market"].map("market {}".format),
        "periods": table["week"],
        "labels": table.get("label"),
    }
    return bp.estimate(
        reference, table["score"], counts=table["count"], draws=150, rng=0, **columns
    )


@pytest.mark.usefixtures("_disable_retries")
def test_a_lasting_difference_between_markets_survives_a_new_classifier(rng):
    reference, table = simulate_markets(rng, [0.002, 0.0044, 0.003, 0.0025, 0.003, 0.0035])
    selection = table["count"] * np.sqrt(expit(3 * table["score"] - 10))
    labelled = rng.binomial(
        table["count"], (150 * 26 * selection / selection.sum() / table["count"]).clip(upper=1)
    )
    parts = [
        table.assign(count=table["count"] - labelled),
        table.assign(count=labelled, label=table["truth"]),
    ]
    change = fit_markets(reference, pd.concat(parts, ignore_index=True)).change(
        "market 0", "market 1"
    )
    assert covers_truth(change.interval(), 0.0024), change


@pytest.mark.usefixtures("_disable_retries")
def test_a_new_classifier_is_no_clear_rise(rng):
    change = fit_markets(*simulate_markets(rng, [0.003] * 6)).change(13, 14)
    assert covers_truth(change.interval(), 0), change


@pytest.mark.usefixtures("_disable_retries")
def test_the_mode_of_a_segment_is_that_of_its_posterior(flights):
    known, new = flights
    reference = bp.Reference.from_scores(known["score"], known["label"])
    labels = new["label"].where(new.index < 100)
    posterior = bp.estimate(reference, new["score"], by=new.index % 2, labels=labels, rng=0)
    assert covers_truth(posterior.interval(0.5), posterior.mode).all()


def test_huge_reference_counts_give_the_answer_of_large_ones(rng):
    (known, truth), (scores, labels) = draw_binormal(rng, 1500, 0.3), draw_binormal(rng, 3000, 0.2)
    large, huge = (
        bp.estimate(
            bp.Reference.from_scores(known, truth, counts=np.full(1500, count)),
            scores,
            labels=np.where(np.arange(3000) < 100, labels, np.nan),
            rng=0,
        )
        for count in (10**6, 10**7)
    )
    assert huge.checks["sampler"].passed
    assert huge.interval() == pytest.approx(
        large.interval(), abs=0.1 * compute_width(large.interval())
    )


def test_without_a_reference_the_table_has_no_fixed_odds(rng):
    scores, labels = draw_binormal(rng, 1000, 0.6)
    options = {"labels": np.where(np.arange(1000) < 100, labels, np.nan), "rng": 0}
    alone, grouped = (
        bp.estimate(None, scores, by=by, **options) for by in (None, np.arange(1000) % 2)
    )
    assert list(alone.table().index) == ["Prevalence, drifting odds", "Share of these rows"]
    assert list(grouped.table()) == ["rows", "median", "low", "high"]
