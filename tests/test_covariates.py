"""The regression of the groups' log odds on covariates, against simulations with a known effect."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from samples import compute_probabilities, draw_binormal
from scipy.special import expit, softmax

import bayes_prior as bp
from bayes_prior.estimation import specify_model
from bayes_prior.reference.population_rows import Rows

pytestmark = pytest.mark.usefixtures("_accept_short_chains")
EXACT = bp.Reference.from_prevalence(0.3)


@pytest.fixture(scope="module")
def months():
    """A trend of 0.05 a month, and a policy that adds 0.4 to the log odds in some months."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"month": np.arange(10).repeat(3000)})
    table["policy"] = table["month"].isin([2, 3, 7, 8])
    truth = rng.random(len(table)) < expit(-1.5 + 0.05 * table["month"] + 0.4 * table["policy"])
    return table.assign(score=compute_probabilities(rng.normal(1.5 * truth), 0.3))


@pytest.fixture(scope="module")
def reference():
    scores, labels = draw_binormal(np.random.default_rng(1), 4000, 0.3)
    return bp.Reference.from_scores(compute_probabilities(scores, 0.3), labels)


def read_covariates(table, covariates, reference=EXACT):
    rows = Rows(table["score"], periods=table["month"], covariates=covariates)
    return specify_model(reference, rows, None, None, None, None)[2].counts.covariates


@pytest.mark.parametrize("odds", ["fixed", "estimated", "drifting"])
def test_a_trend_and_a_policy_are_recovered_in_their_own_units(months, reference, odds):
    options = {"periods": months["month"], "covariates": months[["month", "policy"]], "odds": odds}
    posterior = bp.estimate(reference, months["score"], draws=200, rng=0, **options)
    low, high = np.quantile(posterior.parameters["covariate_effect"], [0.025, 0.975], axis=0)
    assert (low < [0.05, 0.4]).all()
    assert (high > [0.05, 0.4]).all()
    assert high[1] - low[1] < (1.2 if odds == "drifting" else 0.4)
    assert posterior.checks["likelihood"].passed


def test_each_class_has_an_effect_on_its_own_log_odds(rng):
    segments, known = np.arange(6).repeat(3000), rng.integers(3, size=3000)
    is_treated = segments % 2
    shares = softmax(np.outer(is_treated, [0, 0, 0.6]), axis=1)
    truth = rng.multinomial(1, shares).argmax(axis=1)
    known_scores, scores = (
        softmax(rng.normal(size=(len(x), 3)) + 2 * np.eye(3)[x], axis=1) for x in (known, truth)
    )
    options = {"by": segments, "covariates": is_treated, "odds": "estimated", "draws": 150}
    posterior = bp.estimate(bp.Reference.from_scores(known_scores, known), scores, rng=0, **options)
    effects = np.median(posterior.parameters["covariate_effect"], axis=0)
    # Against the other two, class 0 has the odds 1 / 2 and then 1 / (1 + exp 0.6).
    other = np.log(2 / (1 + np.exp(0.6)))
    np.testing.assert_allclose(effects, [[other], [other], [0.6]], atol=0.12)


def test_text_becomes_indicators_in_memory_and_in_dask(months):
    table = months.assign(season=np.array(["winter", "summer", "autumn"])[months["month"] % 3])
    covariates = read_covariates(table, table[["season", "policy"]])
    assert covariates.names == ("season=summer", "season=winter", "policy")
    np.testing.assert_array_equal(covariates.values[:3], [[0, 1, 0], [1, 0, 0], [0, 0, 1]])
    lazy = dd.from_pandas(table, npartitions=7)
    np.testing.assert_equal(
        vars(read_covariates(lazy, lazy[["season", "policy"]])), vars(covariates)
    )


@pytest.mark.parametrize(
    "build_covariates",
    [
        lambda x: x["score"],
        lambda x: x["month"] * 0 + 2024,
        lambda x: pd.Series("spring", x.index),
        lambda x: {"a": x["month"], "b": 2 * x["month"] + 1},
        lambda x: np.arange(10),
    ],
    ids=["varying", "constant", "constant text", "collinear", "one row a group"],
)
def test_unusable_covariates_are_refused(months, build_covariates):
    with pytest.raises(bp.InputError) as error:
        read_covariates(months, build_covariates(months))
    assert error.value.parameter == "covariates"


def test_covariates_need_groups_and_values(months):
    with pytest.raises(bp.InputError, match="periods="):
        bp.estimate(EXACT, months["score"], covariates=months["policy"])
    with pytest.raises(bp.InputError, match="missing"):
        read_covariates(months, months["month"].where(months.index != 5))
