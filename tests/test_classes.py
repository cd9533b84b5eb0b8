"""One population of several classes, against Saerens' EM algorithm, conjugacy and simulations."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from posteriors import (
    assert_computation_passed,
    assert_covers,
    assert_matches_distribution,
    assert_posteriors_agree,
)
from samples import covers_truth, draw_class_scores, keep_labels
from scipy import stats

import bayes_prior as bp
from bayes_prior.inference.program import Program
from bayes_prior.prevalence.population_data import read_population
from bayes_prior.reference import multiclass_population
from bayes_prior.reference.population_rows import Rows

pytestmark = pytest.mark.usefixtures("_accept_short_chains")

UNIFORM = np.ones(3) / 3
CALIBRATED = bp.Reference.from_prevalence(UNIFORM, classes=["a", "b", "c"])


def normalize_rows(values):
    return values / values.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("prevalences", [[0.2, 0.3, 0.5], [0.0, 0.3, 0.7]])
def test_the_root_and_the_mode_are_the_limit_of_em(rng, prevalences):
    scores = draw_class_scores(rng, 4000, prevalences)[0]
    scores, limit = normalize_rows(scores * [1 if prevalences[0] else 0.5, 1, 1]), UNIFORM
    for _ in range(3000):
        limit = limit * (scores.T @ (1 / (scores @ limit))) / len(scores)
    posterior = bp.estimate(CALIBRATED, scores, rng=0)
    np.testing.assert_allclose(bp.total_odds(CALIBRATED, scores).prevalence, limit, atol=1e-10)
    np.testing.assert_allclose(posterior.mode, limit, atol=1e-8)
    assert_computation_passed(posterior)
    without_root = posterior.checks["root_exists"].figures["without_root"]
    assert without_root == (() if prevalences[0] else ("a",))


@given(
    st.integers(0, 10_000), st.integers(3, 8), st.integers(1, 60), st.sampled_from([0.05, 1, 20])
)
def test_the_root_meets_the_optimality_conditions(seed, class_count, row_count, concentration):
    scores = np.random.default_rng(seed).dirichlet(np.full(class_count, concentration), row_count)
    reference = bp.Reference.from_prevalence(np.ones(class_count) / class_count)
    root = bp.total_odds(reference, scores).prevalence.values
    gradient = scores.T @ (1 / (scores @ root)) / row_count - 1
    assert gradient.max() < 1e-8
    assert np.abs(gradient * root).max() < 1e-8


def test_certain_rows_give_the_conjugate_dirichlet():
    prior = stats.dirichlet([1, 2, 3])
    posterior = bp.estimate(CALIBRATED, np.eye(3), counts=[30, 2, 8], prior=prior, rng=0)
    assert_matches_distribution(posterior, stats.beta([31, 4, 11], [15, 42, 35]))
    assert_covers(posterior.share_interval(), np.array([30, 2, 8]) / 40)


def test_the_mode_check_detects_an_included_jacobian(rng, monkeypatch):
    build_density = Program.build_log_density
    monkeypatch.setattr(
        Program, "build_log_density", lambda x, **_: build_density(x, jacobian=True)
    )
    posterior = bp.estimate(CALIBRATED, draw_class_scores(rng, 300, [0.1, 0.3, 0.6])[0], rng=0)
    assert not posterior.checks["mode_matches_root"].passed


@pytest.mark.parametrize(
    ("class_count", "row_count"), [(10, 50_000), (3, 50_000), (3, 1000), (4, 3000)]
)
def test_the_coreset_has_the_likelihood_of_all_rows(rng, class_count, row_count):
    prevalences = np.arange(class_count) / np.arange(class_count).sum()
    scores = draw_class_scores(rng, row_count, prevalences, 2)[0]
    reference = bp.Reference.from_prevalence(np.ones(class_count) / class_count)
    (coreset,) = read_population(reference, Rows(scores), None).likelihoods
    assert len(coreset.counts) < 250 * class_count
    for point in rng.dirichlet(1 + 0.3 * row_count * coreset.root, 20):
        expected = np.log(scores @ point / (scores @ coreset.root)).sum()
        actual = coreset.compute_log_likelihood(point) - coreset.compute_log_likelihood(
            coreset.root
        )
        assert actual == pytest.approx(expected, abs=0.05)


def test_intervals_cover_with_an_overconfident_classifier(rng):
    def distort_scores(scores):
        return normalize_rows(scores**2 * [1, 2, 1])

    prevalences = np.array([0.1, 0.3, 0.6])
    reference_scores, reference_labels = draw_class_scores(rng, 900, UNIFORM)
    scores, labels = draw_class_scores(rng, 2000, prevalences)
    reference = bp.Reference.from_scores(distort_scores(reference_scores), reference_labels)
    posterior = bp.estimate(reference, distort_scores(scores), odds="estimated", rng=0)
    assert_covers(posterior.interval(0.999), prevalences)
    assert_covers(posterior.share_interval(0.999), np.bincount(labels) / 2000)
    assert posterior.checks["mixture_fit"].figures["p_value"] > 0.001
    rows = posterior.recalibrate(distort_scores(scores), level=0.99)
    true_probabilities = normalize_rows(scores * prevalences)
    assert covers_truth((rows["low"], rows["high"]), true_probabilities).mean() > 0.95


def test_named_columns_survive_saving(rng, tmp_path):
    names = np.array(["cat", "ant", "bee"])
    reference_scores, labels = draw_class_scores(rng, 3000, UNIFORM)
    reference = bp.Reference.from_scores(
        pd.DataFrame(reference_scores, columns=names), names[labels]
    )
    table = pd.DataFrame(draw_class_scores(rng, 3000, [0.1, 0.3, 0.6])[0], columns=names)
    posterior = bp.estimate(reference, table[sorted(names)], odds="estimated", rng=0)
    assert posterior.median.sel({"class": "cat"}) == pytest.approx(0.1, abs=0.05)
    posterior.save(tmp_path / "saved.nc")
    loaded = bp.load(tmp_path / "saved.nc")
    pd.testing.assert_frame_equal(loaded.recalibrate(table), posterior.recalibrate(table))
    assert loaded.plan(table, 50, rng=0).width == posterior.plan(table, 50).width
    fitted = posterior.sensitivity().loc["As fitted"]
    np.testing.assert_array_equal(fitted.T, posterior.prevalence.compute_band())


@pytest.mark.parametrize("odds", ["fixed", "estimated"])
def test_a_stream_reduced_to_a_coreset_gives_the_posterior_of_all_rows(rng, monkeypatch, odds):
    reference = bp.Reference.from_scores(*draw_class_scores(rng, 900, UNIFORM))
    scores, labels = draw_class_scores(rng, 60_000, [0.01, 0.3, 0.69])
    # Sorted by class, so that no batch is representative.
    scores, labels = scores[labels.argsort(stable=True)], np.sort(labels)
    labels = keep_labels(labels, range(0, 60_000, 600) if odds == "fixed" else [])
    expected = bp.estimate(reference, scores, labels=labels, odds=odds, rng=0)
    monkeypatch.setattr(multiclass_population, "MAX_BUFFERED_PROBABILITIES", 60_000)
    scores, labels = da.from_array(scores, (5000, 3)), da.from_array(labels, 5000)
    actual = bp.estimate(reference, scores, labels=labels, odds=odds, rng=0)
    assert actual.labels == pytest.approx(expected.labels)
    np.testing.assert_allclose(actual.counts.row_counts, expected.counts.row_counts)
    assert_posteriors_agree(actual, expected)
    root_errors = np.abs(actual.total_odds.roots - expected.total_odds.roots)
    assert (root_errors < 0.2 * expected.fixed.draws.std(axis=0)).all()


def test_a_streams_coreset_keeps_the_gradient_at_equal_prevalences(rng, monkeypatch):
    scores = draw_class_scores(rng, 60_000, [0.01, 0.3, 0.69])[0]
    monkeypatch.setattr(multiclass_population, "MAX_BUFFERED_PROBABILITIES", 60_000)
    sums = multiclass_population.sum_class_population(
        CALIBRATED, Rows(da.from_array(scores, (5000, 3)))
    )
    ((densities, weights, _),) = (group.join_batches() for group in sums.groups.values())
    assert len(weights) < 21_000
    np.testing.assert_allclose(weights @ normalize_rows(densities), scores.sum(axis=0), rtol=1e-7)


def test_columns_are_matched_to_classes_by_name_or_rejected(rng):
    names, (scores, labels) = np.array(["low", "mid", "high"]), draw_class_scores(rng, 600, UNIFORM)
    table = pd.DataFrame(scores, columns=[f"p_{name}" for name in names])
    reference = bp.Reference.from_scores(table, names[labels])
    assert reference.classes == tuple(names)
    expected = bp.total_odds(reference, scores).prevalence
    np.testing.assert_allclose(bp.total_odds(reference, table.iloc[:, ::-1]).prevalence, expected)
    with pytest.raises(bp.InputError, match="high, low, mid, but fit the labels as low, mid, high"):
        bp.Reference.from_scores(scores, names[labels])


@pytest.mark.parametrize("class_count", [3, 30])
def test_uninformative_scores_are_not_reported_as_misordered(rng, class_count):
    labels = np.arange(20 * class_count) % class_count
    for _ in range(5):
        scores = rng.dirichlet(np.ones(class_count), len(labels))
        assert bp.Reference.from_scores(scores, labels).classes == tuple(range(class_count))


@pytest.mark.parametrize("container", [dict, pd.Series])
def test_named_prevalences_keep_their_names(rng, container):
    table = pd.DataFrame(draw_class_scores(rng, 300, UNIFORM)[0], columns=[*"bca"])
    named = bp.Reference.from_prevalence(container({"c": 0.5, "a": 0.3, "b": 0.2}))
    listed = bp.Reference.from_prevalence([0.2, 0.5, 0.3], classes=[*"bca"])
    roots = (bp.total_odds(x, table).prevalence.sortby("class") for x in (named, listed))
    np.testing.assert_allclose(*roots, atol=1e-9)
    binary = bp.Reference.from_prevalence(container({1: 0.7, 0: 0.3}))
    assert binary.prevalence == pytest.approx(0.7)
    with pytest.raises(bp.InputError, match="either could be the class"):
        bp.Reference.from_prevalence(container({"bad": 0.1, "good": 0.9}))
