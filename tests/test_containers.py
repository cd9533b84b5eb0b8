"""Every container gives one result, with nulls, categories, headers and float32."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import draw_class_scores

import bayes_prior as bp
from bayes_prior.inputs.columns import Categories, to_key
from bayes_prior.reference.population import reduce_population
from bayes_prior.reference.population_rows import Rows


def to_object_array(values):
    return np.array(values, dtype=object)


def to_dictionary_array(values):
    return pa.array(values).dictionary_encode()


COLUMNS = [
    list,
    tuple,
    to_object_array,
    pd.Series,
    pd.Index,
    pd.array,
    pd.Categorical,
    pl.Series,
    pa.array,
    to_dictionary_array,
    lambda v: pa.chunked_array([to_dictionary_array(v), to_dictionary_array(v)[:0]]),
    lambda v: pa.table({"a": to_dictionary_array(v)}),
    lambda v: pd.Series(pd.arrays.ArrowExtensionArray(to_dictionary_array(v))),
    lambda v: pd.DataFrame({"a": v}),
    lambda v: pl.DataFrame({"a": v}),
    lambda v: pl.Series(v).cast(pl.String).cast(pl.Categorical),
    lambda v: np.ma.array(to_object_array(v), mask=[item is None for item in v]),
    lambda v: xr.DataArray(to_object_array(v)),
    lambda v: da.from_array(to_object_array(v), chunks=3),
    lambda v: dd.from_pandas(pd.Series(v), npartitions=2),
]
TABLES = [
    pd.DataFrame,
    pa.table,
    pa.record_batch,
    pl.DataFrame,
    pl.LazyFrame,
    dict,
    lambda t: pd.DataFrame(t).to_records(index=False),
    lambda t: pd.DataFrame(t).convert_dtypes(dtype_backend="pyarrow"),
    lambda t: xr.DataArray(pd.DataFrame(t)),
    lambda t: dd.from_pandas(pd.DataFrame(t), npartitions=2),
]
ANIMALS = np.array(["cat", "dog", "fox"])


@settings(max_examples=25)
@given(
    st.sampled_from([["a", "b", "c"], [3, 1, 2], [0.1, 0.7]]).flatmap(
        lambda names: st.lists(st.sampled_from([*names, None]), min_size=2, max_size=12).filter(any)
    )
)
def test_names_and_nulls_survive_every_container(values):
    for container in COLUMNS:
        actual = Categories.from_column(
            container(values), "labels", len(values), allow_missing=True
        )
        keys = [None if code < 0 else to_key(actual.names[code]) for code in actual.codes]
        assert keys == [None if value is None else str(value) for value in values]


@settings(max_examples=10)
@given(st.integers(0, 2**32), st.sampled_from([np.float64, np.float32]))
def test_every_container_gives_the_same_sums(seed, dtype):
    rng = np.random.default_rng(seed)
    votes = rng.integers(0, 26, 300) / 25
    names = np.where(rng.random(300) < votes, "bad", "good").tolist()
    labels = [name if rng.random() < 0.5 else None for name in names]
    expected = reduce_population(
        bp.Reference.from_scores(votes, names, positive="bad"), Rows(votes, labels=labels)
    )
    for container in COLUMNS[:-2]:
        reference = bp.Reference.from_scores(
            container(votes.tolist()), container(names), positive="bad"
        )
        actual = reduce_population(
            reference, Rows(container(votes.astype(dtype).tolist()), labels=container(labels))
        )
        np.testing.assert_array_equal(actual.groups[0].sums, expected.groups[0].sums)


@pytest.mark.parametrize("container", COLUMNS[:-2])
def test_a_null_segment_is_rejected(container):
    with pytest.raises(bp.InputError, match="1 of 3 segments is missing"):
        bp.total_odds(
            bp.Reference.from_prevalence(0.5), [0.1, 0.5, 0.9], by=container(["a", None, "b"])
        )


@pytest.fixture(scope="module")
def animals():
    rng = np.random.default_rng(0)
    reference_scores, labels = draw_class_scores(rng, 300, [1 / 3] * 3)
    scores = draw_class_scores(rng, 300, [0.6, 0.3, 0.1])[0]
    expected = bp.total_odds(bp.Reference.from_scores(reference_scores, ANIMALS[labels]), scores)
    return reference_scores, ANIMALS[labels], scores, expected.prevalence.to_series()


def name_columns(matrix, headers, order=(2, 0, 1)):
    return {name: matrix[:, index] for name, index in zip(headers, order, strict=True)}


@pytest.mark.parametrize("container", TABLES)
@pytest.mark.parametrize("headers", ["fox cat dog", "Fox Cat Dog", "P_FOX p_cat p_Dog"])
def test_columns_are_matched_by_header_regardless_of_case(animals, container, headers):
    reference_scores, labels, scores, expected = animals
    reference = bp.Reference.from_scores(
        container(name_columns(reference_scores, ["DOG", "fox", "cat"], [1, 2, 0])), labels
    )
    actual = bp.total_odds(
        reference, container(name_columns(scores.astype(np.float32), headers.split()))
    )
    np.testing.assert_allclose(actual.prevalence.to_series()[expected.index], expected, atol=1e-5)


@pytest.mark.parametrize("headers", ["fox cat dogs", "foxes cats dogs", "p_fox p_cat other"])
def test_misspelt_headers_are_rejected(animals, headers):
    reference_scores, labels, scores, _ = animals
    table = pd.DataFrame(name_columns(scores, headers.split()))
    with pytest.raises(bp.InputError, match="columns are headed"):
        bp.total_odds(bp.Reference.from_scores(reference_scores, labels), table)
    with pytest.raises(bp.InputError, match="columns are headed"):
        bp.Reference.from_scores(table, labels)


def test_the_headers_of_the_reference_define_the_columns(animals):
    reference_scores, labels, scores, expected = animals
    reference = bp.Reference.from_scores(
        pd.DataFrame(reference_scores, columns=list("uvw")), labels
    )
    actual = bp.total_odds(reference, pd.DataFrame(name_columns(scores, "wuv")))
    np.testing.assert_allclose(actual.prevalence, expected)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, lambda m: pa.array(m.tolist())])
def test_columns_without_names_are_matched_by_position(animals, container):
    _, _, scores, _ = animals
    reference = bp.Reference.from_prevalence([0.2, 0.3, 0.5], classes=[1, 2, 3])
    actual, expected = (bp.total_odds(reference, t).prevalence for t in (container(scores), scores))
    np.testing.assert_allclose(actual, expected)


def test_two_columns_are_matched_by_header_too(spam_reference):
    scores = bp.example("spam_population")["score"]
    named = bp.Reference.from_prevalence([0.6, 0.4], classes=["ham", "spam"])
    for reference, headers in (named, ["Spam", "Ham"]), (spam_reference, ["p1", "p0"]):
        table = pd.DataFrame(dict(zip(headers, [scores, 1 - scores], strict=True)))
        assert bp.total_odds(reference, table).roots == bp.total_odds(reference, scores).roots
