"""Several scores for a row, against simulations whose likelihood ratios are known."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import bayes_prior as bp
from bayes_prior.reference.population_reference import build_population_reference
from bayes_prior.reference.population_rows import Rows

pytestmark = pytest.mark.usefixtures("_accept_short_chains")

SPECIES = np.array(["cat", "dog", "fox"])


def simulate_judges(rng, row_count, prevalence):
    """Three independent scores on different scales, the labels, and the exact log ROC slope."""
    labels = rng.random(row_count) < prevalence
    a, b, c = rng.normal(size=(3, row_count)) + 1.5 * labels
    table = pd.DataFrame({"a": expit(a), "b": 600 - 40 * b, "c": np.exp(2 * c)})
    return table, labels.astype(float), 1.5 * (a + b + c - 2.25)


def simulate_species(rng, row_count, prevalences):
    """A number, a verdict, and a number that is missing in 30% of the rows."""
    labels = rng.choice(3, row_count, p=prevalences)
    guesses = np.where(rng.random(row_count) < 0.7, labels, rng.integers(3, size=row_count))
    size = rng.normal(2.0 * (labels == 1))
    tail = np.where(rng.random(row_count) < 0.3, np.nan, rng.normal(2.0 * (labels == 2)))
    return pd.DataFrame({"size": size, "guess": SPECIES[guesses], "tail": tail}), SPECIES[labels]


def hide_labels(labels, label_count=300):
    return np.where(np.arange(len(labels)) < label_count, labels.astype(object), None)


@pytest.fixture(scope="module")
def reference():
    return bp.Reference.from_multiple_scores(
        *simulate_judges(np.random.default_rng(1), 3000, 0.4)[:2]
    )


def test_combined_probabilities_match_bayes_rule(rng, reference):
    table, _, log_slopes = simulate_judges(rng, 5000, 0.15)
    actual = reference.recalibrate(table, prevalence=0.15)["probability"]
    assert np.abs(actual - expit(log_slopes + logit(0.15))).mean() < 0.02
    assert bp.total_odds(reference, table).prevalence == pytest.approx(0.15, abs=0.02)


def test_columns_are_matched_by_header_in_any_container(rng, reference):
    table = simulate_judges(rng, 500, 0.3)[0]
    expected = reference.recalibrate(table)
    for scores in table[["c", "a", "b"]].assign(note="x"), table.to_dict("list"):
        pd.testing.assert_frame_equal(reference.recalibrate(scores), expected)
    lazy = reference.recalibrate(dd.from_pandas(table, npartitions=3))
    pd.testing.assert_frame_equal(lazy.compute(), expected)


def test_cross_fitting_finds_no_signal_in_noise(rng):
    noise, labels = rng.normal(size=(300, 40)), rng.random(300) < 0.5
    combiner = bp.Reference.from_multiple_scores(noise, labels).combiner
    # The in-sample AUC of 40 coefficients on 300 rows is about 0.7.
    assert roc_auc_score(labels, combiner.combine_scores(noise).values) < 0.6


def test_counts_equal_repeated_rows(rng):
    table, labels, _ = simulate_judges(rng, 200, 0.4)
    counts = rng.integers(4, size=200)
    counted = bp.Reference.from_multiple_scores(table, labels, counts=counts)
    repeated = bp.Reference.from_multiple_scores(
        table.loc[table.index.repeat(counts)], labels.repeat(counts)
    )
    np.testing.assert_allclose(
        counted.combiner.coefficients, repeated.combiner.coefficients, atol=2e-3
    )


def test_three_scores_narrow_the_interval_without_a_reference(rng, tmp_path):
    table, labels, _ = simulate_judges(rng, 5000, 0.3)
    single, combined = (
        bp.estimate(None, scores, labels=hide_labels(labels), draws=250, rng=0)
        for scores in (table["a"], table)
    )
    low, high = combined.interval()
    assert low < labels.mean() < high
    assert high - low < 0.85 * np.ptp(single.interval())
    assert combined.plan(table, 20, rng=0).rows.min() >= 300
    combined.save(tmp_path / "saved.nc")
    pd.testing.assert_frame_equal(
        bp.load(tmp_path / "saved.nc").recalibrate(table), combined.recalibrate(table)
    )


@pytest.mark.parametrize("has_reference", [True, False])
def test_several_classes_with_mixed_columns(rng, has_reference):
    prevalences = [0.6, 0.3, 0.1]
    table, labels = simulate_species(rng, 4000, prevalences)
    known = simulate_species(rng, 1500, [0.3, 0.3, 0.4])
    reference = bp.Reference.from_multiple_scores(*known) if has_reference else None
    posterior = bp.estimate(reference, table, labels=hide_labels(labels), draws=250, rng=0)
    assert posterior.reference.classes == tuple(SPECIES)
    np.testing.assert_allclose(posterior.median, prevalences, atol=0.05)
    predicted = posterior.recalibrate(table)["probability"].idxmax(axis=1)
    assert (predicted == labels).mean() > (table["guess"] == labels).mean() + 0.05


def test_batches_give_the_same_combiner_without_a_reference(rng):
    table, labels = simulate_species(rng, 900, [0.5, 0.3, 0.2])
    rows = table.assign(label=hide_labels(labels, 400))
    expected, actual = (
        build_population_reference(Rows(x[list(table)], labels=x["label"]), None)
        for x in (rows, dd.from_pandas(rows, npartitions=3))
    )
    np.testing.assert_allclose(actual.combiner.coefficients, expected.combiner.coefficients)
    np.testing.assert_allclose(actual.prevalence, expected.prevalence)


@pytest.mark.parametrize("class_count", [2, 3])
def test_class_probabilities_are_not_combined(rng, class_count):
    table = pd.DataFrame(rng.dirichlet(np.ones(class_count), 100)).round(2)
    reference = build_population_reference(Rows(table, labels=table.idxmax(axis=1)), None)
    assert reference.combiner is None
    assert len(reference.classes) == class_count


def test_a_row_is_unscored_if_it_lacks_a_column_that_the_reference_always_has(rng, reference):
    table = simulate_judges(rng, 10, 0.3)[0]
    table.loc[0, "b"], table.loc[1] = np.nan, np.nan
    assert np.isclose(reference.roc_slope(table), 1).tolist() == [True] * 2 + [False] * 8


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda table: table[["a", "b"]], "no column c"),
        (lambda table: table.assign(b="high"), "not a number.*high"),
        (lambda table: table.assign(b=np.nan), "50 of 50 scores are missing"),
        (lambda table: table.assign(b=np.inf), "infinite"),
        (lambda table: table[["a", "b", "c", "c"]], "headers repeat"),
    ],
)
def test_an_unreadable_table_is_refused(rng, reference, corrupt, message):
    with pytest.raises(bp.InputError, match=message):
        bp.total_odds(reference, corrupt(simulate_judges(rng, 50, 0.3)[0]))


def test_a_column_of_identifiers_is_refused(rng):
    table, labels, _ = simulate_judges(rng, 50, 0.5)
    with pytest.raises(bp.InputError, match=r"Column 'id'.*never repeat"):
        bp.Reference.from_multiple_scores(table.assign(id=[f"row{i}" for i in range(50)]), labels)
