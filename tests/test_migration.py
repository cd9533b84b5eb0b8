"""Files of formats 1 and 2 give what the releases that saved them gave."""

import json

import numpy as np
import pandas as pd
import pytest
from saved_files import load_saved, read_expected

import bayes_prior as bp
from bayes_prior.results.formatting import to_json_types

FILES = [(version, name) for version in (1, 2) for name in read_expected(version)]
POSTERIORS = [name for name, expected in read_expected(2).items() if "rows_80" in expected]
SPAM = bp.example("spam_population")[:600]
SCORES, LABELS = SPAM["score"].round(2), SPAM["label"].where(SPAM.index % 5 == 0)


def assert_contains(actual, expected):
    """Compare nested JSON values. `actual` may have more keys, and two texts may be reworded."""
    if isinstance(expected, dict):
        for name in expected.keys() - {"verdict", "assumes"}:
            assert_contains(actual[name], expected[name])
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_contains(*pair)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-9, nan_ok=True)
    else:
        assert actual == expected


def list_numbers(columns):
    return [x for column in columns.values() for x in column if not isinstance(x, str)]


@pytest.mark.parametrize("name", read_expected(1))
def test_format_1_gives_its_table_and_rows(name):
    expected, result = read_expected(1)[name], load_saved(1, name)
    assert_contains(list_numbers(result.table().to_dict("list")), list_numbers(expected["table"]))
    if "rows" in expected:
        rows = result.recalibrate(**expected["arguments"])
        np.testing.assert_allclose(rows, expected["rows"], rtol=1e-9)


@pytest.mark.parametrize("name", read_expected(2))
def test_format_2_gives_its_table_figures_checks_and_rows(name):
    expected, result = read_expected(2)[name], load_saved(2, name)
    actual = {"table": to_json_types(result.table()), "figures": result.to_dict()}
    assert_contains(json.loads(json.dumps(actual, default=str)), {x: expected[x] for x in actual})
    if not expected["figures"]["passed"]:
        assert result.verdict == expected["figures"]["verdict"]
    for key, options in ("rows", {}), ("rows_80", {"level": 0.8}):
        if key in expected:
            rows = result.recalibrate(expected["scores"], **expected["arguments"], **options)
            np.testing.assert_allclose(rows.select_dtypes("number"), expected[key], rtol=1e-6)


@pytest.mark.parametrize(("version", "name"), FILES)
def test_a_migrated_result_is_unchanged_by_format_3(version, name, tmp_path):
    result, expected = load_saved(version, name), read_expected(version)[name]
    result.save(tmp_path / "result.nc")
    loaded = bp.load(tmp_path / "result.nc")
    assert (loaded.to_dict(), repr(loaded)) == (result.to_dict(), repr(result))
    if "rows" in expected:
        arguments = {"new_scores": expected.get("scores"), **expected["arguments"]}
        pd.testing.assert_frame_equal(
            loaded.recalibrate(**arguments), result.recalibrate(**arguments)
        )


@pytest.mark.parametrize("name", POSTERIORS)
def test_a_migrated_posterior_has_its_counts_and_no_drift_prior(name):
    posterior = load_saved(2, name)
    assert (posterior.is_migrated, posterior.drift_prior) == (True, None)
    assert "DriftPrior" not in repr(posterior)
    assert posterior.labels == pytest.approx(len(posterior.label_positions.positions))
    if posterior.exposure is None:
        row_counts = posterior.counts.row_counts.sum(axis=1)
        np.testing.assert_allclose(row_counts, posterior.counts.row_totals)


@pytest.mark.parametrize(
    ("name", "options"),
    [("drifting", {}), ("estimated_weighted", {"weights": 1 + SPAM.index % 7})],
)
def test_recounted_cells_match_those_of_the_original_rows(name, options):
    posterior = load_saved(2, name)
    counts = bp.estimate(posterior.reference, SCORES, odds="fixed", method="quadrature", **options)
    np.testing.assert_allclose(posterior.counts.row_counts, counts.counts.row_counts, rtol=0.03)


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("drifting", "flagged"),
        ("labels", "positive_labels"),
        ("segments", "flagged"),
        ("periods_labels", "positive_labels"),
        ("classes_hard", "population_counts"),
    ],
)
def test_posterior_predictive_counts_are_near_the_observed_ones(name, variable):
    tree = load_saved(2, name).datatree
    totals = tree["posterior_predictive"][variable].sum(tree["observed_data"][variable].dims)
    assert totals.min() <= tree["observed_data"][variable].sum() <= totals.max()


def test_recounted_classes_give_the_saved_root():
    posterior = load_saved(2, "classes")
    q = np.exp(posterior.counts.log_probabilities[0])
    mean = np.average(q, axis=0, weights=posterior.counts.row_counts[0])
    np.testing.assert_allclose(mean, posterior.total_probability.means, atol=0.02)
    np.testing.assert_allclose(posterior.likelihoods[0].root, posterior.total_odds.roots)


@pytest.mark.parametrize("name", ["drifting", "given_labels", "fixed_quadrature"])
def test_counts_at_a_threshold_add_up_to_the_share(name):
    posterior = load_saved(2, name)
    table = posterior.at_threshold(SCORES, 0.5, labels=LABELS if posterior.labels else None)
    positives = table["estimate"][["true_positives", "false_negatives"]].sum()
    assert positives / len(SCORES) == pytest.approx(posterior.share.median, abs=0.015)


def test_a_change_between_periods_comes_from_the_saved_draws():
    posterior = load_saved(2, "periods_labels")
    expected = np.median(posterior.prevalence.draws @ [-1, 0, 1])
    assert posterior.change("2026-01", "2026-03").median == pytest.approx(expected)
    assert posterior.counts.times.tolist() == [0, 1, 2]


def test_sensitivity_and_plans_refit_with_the_present_model():
    posterior = load_saved(2, "labels")
    fitted, refitted = posterior.sensitivity([(0.02, 0.3)])["median"]
    assert (fitted, refitted) == (posterior.median, pytest.approx(fitted, abs=0.015))
    plan, (low, high) = posterior.plan(SCORES, 200, rng=0), posterior.interval()
    assert (len(plan.rows), LABELS[plan.rows].count()) == (200, 0)
    assert plan.width < high - low


def test_a_refit_of_recounted_class_groups_agrees_with_the_saved_fit():
    posterior = load_saved(2, "class_segments_labels")
    medians = posterior.sensitivity([np.ones(3)])["median"].to_numpy().reshape(2, 3)
    np.testing.assert_allclose(medians[1], medians[0], atol=0.05)


@pytest.mark.parametrize(
    ("version", "name"),
    [(1, "posterior"), (2, "periods_labels"), (2, "class_segments_labels"), (2, "no_reference")],
)
def test_a_migrated_posterior_writes_a_report(version, name, tmp_path):
    load_saved(version, name).report(tmp_path / "report.html")
    assert "<svg" in (tmp_path / "report.html").read_text("utf-8")


def test_a_migrated_posterior_rejects_other_draws():
    posterior = load_saved(2, "fixed_quadrature")
    with pytest.raises(bp.InputError, match="earlier release"):
        posterior.with_draws(posterior.datatree)
