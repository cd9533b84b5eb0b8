"""Dask collections on a real local cluster give the in-memory answer."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from samples import compute_probabilities, draw_binormal

import bayes_prior as bp


@pytest.fixture(scope="module", autouse=True)
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def table(rng):
    scores = compute_probabilities(draw_binormal(rng, 20_000, 0.2)[0], 0.5)
    return pd.DataFrame(
        {"score": scores, "weight": rng.random(20_000), "region": rng.choice(["n", "s"], 20_000)}
    )


def test_an_array_is_reduced_on_the_workers(table):
    reference, lazy = (
        bp.Reference.from_prevalence(0.5),
        da.from_array(table["score"].to_numpy(), chunks=1500),
    )
    actual = bp.estimate(
        reference, lazy, weights=da.from_array(table["weight"].to_numpy()), method="quadrature"
    )
    expected = bp.estimate(reference, table["score"], weights=table["weight"], method="quadrature")
    assert actual.interval() == pytest.approx(expected.interval(), abs=1e-9)
    np.testing.assert_allclose(
        actual.recalibrate(lazy).compute(), actual.recalibrate(table["score"])
    )


def test_columns_give_the_same_draws_and_lazy_rows(table, spam_reference):
    lazy = dd.from_pandas(table, npartitions=5)
    actual, expected = (bp.estimate(spam_reference, t["score"], rng=0) for t in (lazy, table))
    assert actual.interval() == expected.interval()
    rows = actual.recalibrate(lazy["score"])
    assert isinstance(rows, dd.DataFrame)
    pd.testing.assert_frame_equal(rows.compute(), expected.recalibrate(table["score"]))
    roots = [
        bp.total_odds(spam_reference, t["score"], by=t["region"])
        for t in (lazy.query("index > 5000"), table[5001:])
    ]
    assert roots[0].prevalence.equals(roots[1].prevalence)
    pd.testing.assert_frame_equal(
        roots[0].recalibrate(lazy["score"], by=lazy["region"]).compute(),
        roots[1].recalibrate(table["score"], by=table["region"]),
    )


def test_an_invalid_row_is_reported_with_its_partition(table, spam_posterior):
    table.loc[4003, "score"] = np.inf
    lazy = dd.from_pandas(table, npartitions=5)["score"]
    rows = spam_posterior.recalibrate(lazy)
    assert len(rows.partitions[0].compute()) == 4000
    with pytest.raises(bp.InputError, match="row 3 of partition 1"):
        bp.estimate(spam_posterior.reference, lazy)
