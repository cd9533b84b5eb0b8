"""Labels from raters who err, against Rogan and Gladen's correction and known error rates."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from model_checks import INTERPRETED
from samples import compute_width, covers_truth, draw_binormal
from scipy import stats
from scipy.special import softmax

import bayes_prior as bp
from bayes_prior.estimation import specify_model
from bayes_prior.reference.population_rows import Rows


def rate_rows(rng, truth, error_rates, coverage=1.0, class_count=2):
    """A column for each rater, who gives a verdict on the fraction `coverage` of the rows."""
    shape = (len(truth), len(error_rates))
    errors = (rng.random(shape) < error_rates) * rng.integers(1, class_count, shape)
    return np.where(rng.random(shape) < coverage, (truth[:, None] + errors) % class_count, np.nan)


@pytest.fixture(scope="module")
def rare_class():
    """A 0.3% class. The 300 highest scores and 300 others are labelled."""
    rng = np.random.default_rng(0)
    reference = bp.Reference.from_scores(*draw_binormal(rng, 30_000, 0.003, 2.5))
    scores, truth = draw_binormal(rng, 30_000, 0.003, 2.5)
    is_chosen = (scores >= np.sort(scores)[-300]) | (np.arange(30_000) < 300)
    return (
        reference,
        scores,
        np.where(is_chosen[:, None], rate_rows(rng, truth, [0.04] * 2), np.nan),
    )


def test_stated_errors_correct_a_rare_class(rare_class):
    reference, scores, verdicts = rare_class
    rates = {"label_sensitivity": 0.96, "label_specificity": "960/1000"}
    exact, corrected = (
        bp.estimate(reference, scores, labels=verdicts[:, 0], rng=0, **x) for x in ({}, rates)
    )
    assert exact.interval()[0] > 0.01
    assert covers_truth(corrected.interval(), 0.003)
    assert corrected.interval()[1] < 0.008
    assert corrected.reliable
    assert corrected.audit.options["label_sensitivity"] == "0.96"


def test_a_second_rater_corrects_a_rare_class(rare_class):
    posterior = bp.estimate(*rare_class[:2], labels=rare_class[2], rng=0)
    assert covers_truth(posterior.interval(), 0.003)
    assert posterior.interval()[1] < 0.008
    assert posterior.reliable


def test_with_a_useless_score_the_posterior_is_rogan_and_gladens():
    options = {"label_sensitivity": 0.9, "label_specificity": 0.8, "rng": 0}
    posterior = bp.estimate(None, [0.5, 0.5], labels=[1, 0], counts=[820, 1180], **options)
    expected = (np.array(stats.beta(821, 1181).interval(0.95)) - 0.2) / 0.7
    assert posterior.interval() == pytest.approx(expected, abs=0.06 * compute_width(expected))


@pytest.mark.parametrize("class_count", [2, 3])
def test_each_raters_accuracy_is_learned_from_a_sparse_table(rng, class_count):
    truth, error_rates = rng.integers(class_count, size=1200), np.array([0.02, 0.05, 0.1, 0.3])
    scores = softmax(rng.normal(size=(1200, class_count)) + np.eye(class_count)[truth], axis=1)
    labels = rate_rows(rng, truth, error_rates, 0.5, class_count)
    posterior = bp.estimate(None, scores, labels=labels, draws=300, rng=0)
    accuracy = np.median(posterior.parameters["rater_accuracy"], axis=0)
    np.testing.assert_allclose(accuracy.mean(axis=1), 1 - error_rates, atol=0.05)
    assert posterior.checks["likelihood"].passed
    np.testing.assert_allclose(posterior.median, 1 / class_count, atol=0.045)


def test_dask_and_spellings_give_the_same_patterns(rare_class):
    reference, scores, verdicts = rare_class
    table = pd.DataFrame(verdicts, columns=["a", "b"]).assign(score=scores)
    lazy = dd.from_pandas(table.assign(b=table["b"].map({0: "No", 1: "Yes"})), npartitions=3)
    expected, actual = (
        specify_model(reference, Rows(x["score"], labels=x[["a", "b"]]), *[None] * 4)[2].counts
        for x in (table, lazy)
    )
    for name, value in vars(expected.ratings).items():
        assert getattr(actual.ratings, name) == pytest.approx(value)
    assert expected.ratings.counts.sum() == pytest.approx((~np.isnan(verdicts[:, 0])).sum())


def test_the_model_simulates_verdicts_with_the_stated_errors(rng):
    scores, truth = draw_binormal(rng, 200, 0.3)
    options = {"labels": rate_rows(rng, truth, [0.1] * 2), "label_specificity": 1}
    model = bp.build_model(None, scores, label_sensitivity=1, **options)
    with pytensor.config.change_flags(mode=INTERPRETED):
        tree = pm.sample_prior_predictive(20, model, compile_kwargs={"mode": INTERPRETED})
    verdicts = tree["prior_predictive"]["labels"].to_numpy()
    np.testing.assert_array_equal(verdicts[..., 0], verdicts[..., 1])
    assert 0 < verdicts.mean() < 1


@pytest.mark.parametrize(
    "options",
    [
        {"label_sensitivity": 0.9},
        {"label_sensitivity": 0.4, "label_specificity": 0.5},
        {"label_sensitivity": 0.9, "label_specificity": 0.9, "odds": "fixed"},
        {"labels": np.eye(2)[np.arange(40) % 2]},
    ],
    ids=["one rate", "worse than chance", "fixed odds", "one-hot labels"],
)
def test_unusable_raters_are_refused(spam_reference, options):
    with pytest.raises(bp.InputError):
        bp.estimate(
            spam_reference, np.linspace(0, 1, 40), **{"labels": np.arange(40) % 2} | options
        )
