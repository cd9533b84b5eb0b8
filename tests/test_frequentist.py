"""The root's standard error and interval, and the confidence intervals from labels."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import (
    build_flag_reference,
    compute_min_coverage,
    compute_probabilities,
    compute_width,
    covers_truth,
    draw_binormal,
    draw_class_scores,
    keep_labels,
)
from saved_files import load_saved
from scipy import stats
from scipy.optimize import minimize_scalar

import bayes_prior as bp
from bayes_prior.prevalence.population_data import read_population
from bayes_prior.reference.population_rows import Rows
from bayes_prior.results.axis import Axis
from bayes_prior.results.frequentist import tabulate_label_intervals

pytestmark = pytest.mark.usefixtures("_accept_short_chains")
EXACT = bp.Reference.from_prevalence(0.5)
EXACT_CLASSES = bp.Reference.from_prevalence([1 / 3] * 3)


@settings(max_examples=25)
@given(st.integers(0, 400), st.integers(1, 400), st.floats(0.5, 0.999))
def test_bounds_solve_the_binomial_likelihood_ratio(flagged, unflagged, level):
    root = bp.total_odds(EXACT, [0.9, 0.1], counts=[flagged, unflagged])
    low, high = root.interval(level)
    assert 0 <= low <= root.prevalence <= high <= 1
    peak, *ends = stats.binom.logpmf(
        flagged, flagged + unflagged, 0.1 + 0.8 * np.array([root.prevalence, low, high])
    )
    for end, bound in zip(ends, (low, high), strict=True):
        ratio = 2 * (peak - end) / stats.chi2.ppf(level, 1)
        assert ratio == pytest.approx(1, abs=1e-3) if 0 < bound < 1 else ratio <= 1


def test_the_boundary_has_an_interval_and_no_standard_error():
    root = bp.total_odds(EXACT, [0.0], counts=[1000])
    assert root.interval() == pytest.approx((0, -np.expm1(-stats.chi2.ppf(0.95, 1) / 2000)), 1e-4)
    assert np.isnan(root.standard_error)
    assert bp.total_odds(EXACT, [0.5, 0.5]).interval() == (0, 1)


def test_the_standard_error_of_hard_predictions_is_rogan_and_gladens():
    root = bp.total_odds(build_flag_reference(800, 200, 300, 2700), [1, 0], counts=[1550, 3450])
    variance = 0.31 * 0.69 / 5000 + 0.3**2 * 0.8 * 0.2 / 1000 + 0.7**2 * 0.1 * 0.9 / 3000
    assert root.standard_error == pytest.approx(np.sqrt(variance) / 0.7, rel=0.005)
    assert compute_width(root.interval()) == pytest.approx(3.92 * root.standard_error, rel=0.005)
    fixed_error = np.sqrt(0.31 * 0.69 / 5000) / 0.7
    assert compute_width(root.interval(odds="fixed")) == pytest.approx(3.92 * fixed_error, 0.005)


def test_a_reference_without_false_positives_does_not_rule_them_out():
    test = bp.Reference.from_test(sensitivity="90/100", specificity="200/200")
    assert bp.total_odds(test, [1, 0], counts=[500, 99_500]).interval()[0] == 0


def test_a_weak_reference_gives_the_whole_range():
    root = bp.total_odds(build_flag_reference(11, 9, 9, 11), [1, 0], counts=[5000, 5000])
    assert root.interval() == (0, 1)


def test_bounds_of_several_classes_solve_the_profile_likelihood_ratio(rng):
    scores, _ = draw_class_scores(rng, 400, [0.6, 0.3, 0.1])
    root = bp.total_odds(EXACT_CLASSES, scores)
    peak = np.log(scores @ root.roots).sum()
    for index, bound in np.ndenumerate(root.interval()):
        first, second, third = np.roll(scores, -index[1], axis=1).T

        def compute_loss(split, bound=bound, columns=(first, second, third)):
            return -np.log(
                [bound, (1 - bound) * split, (1 - bound) * (1 - split)] @ np.array(columns)
            ).sum()

        loss = minimize_scalar(compute_loss, bounds=(0, 1)).fun
        assert 2 * (peak + loss) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_the_fixed_odds_posterior_converges_to_the_likelihood_interval(rng):
    scores, gaps = compute_probabilities(draw_binormal(rng, 50_000, 0.2)[0], 0.5), []
    for row_count in 50, 1500, 50_000:
        posterior = bp.estimate(EXACT, scores[:row_count], method="quadrature")
        interval = posterior.total_odds.interval()
        gaps.append(
            np.abs(np.subtract(interval, posterior.interval())).max() / compute_width(interval)
        )
    assert gaps[0] > 2 * gaps[1] > 4 * gaps[2]
    assert gaps[2] < 0.003


@pytest.mark.parametrize("prevalence", [0.02, 0.3])
def test_the_fixed_odds_posterior_and_the_likelihood_interval_cover(rng, prevalence):
    scores, _ = draw_binormal(rng, 200 * 500, prevalence)
    scores, by = compute_probabilities(scores, 0.5), np.arange(len(scores)) % 200
    likelihood = bp.total_odds(EXACT, scores, by=by).interval()
    assert compute_min_coverage(200) < covers_truth(likelihood, prevalence).mean() < 1
    fits = (bp.estimate(EXACT, scores[by == x], method="quadrature") for x in range(30))
    assert np.mean([covers_truth(x.interval(), prevalence) for x in fits]) > compute_min_coverage(
        30
    )


@pytest.mark.parametrize("prevalence", [0, 0.3, [0.6, 0.3, 0.1]])
def test_the_interval_covers_only_with_the_error_of_learned_odds(rng, prevalence):
    is_binary, results = np.isscalar(prevalence), []
    draw_rows = draw_binormal if is_binary else draw_class_scores
    for _ in range(40 if is_binary else 12):
        reference = bp.Reference.from_scores(
            *draw_rows(rng, 300, 0.4 if is_binary else [1 / 3] * 3)
        )
        root = bp.total_odds(reference, draw_rows(rng, 5000, prevalence)[0])
        results.append(
            [covers_truth(root.interval(odds=x), prevalence) for x in ("estimated", "fixed")]
        )
    estimated, fixed = np.swapaxes(results, 0, 1).reshape(2, -1).mean(axis=1)
    assert estimated > compute_min_coverage(36) > fixed


def test_weights_and_repeated_ids_add_no_information(rng):
    scores = compute_probabilities(draw_binormal(rng, 1000, 0.3)[0], 0.5)
    expected = bp.total_odds(EXACT, scores).standard_error
    ids = np.arange(4000) % 1000
    assert bp.total_odds(EXACT, scores[ids], ids=ids).standard_error == pytest.approx(
        expected, 0.01
    )
    padded = bp.total_odds(EXACT, np.append(scores, [0.9] * 500), weights=[7] * 1000 + [0] * 500)
    assert padded.standard_error == pytest.approx(expected)


@pytest.fixture(scope="module", params=[2, 3])
def labelled(request):
    """Two segments, of which only the first has labels."""
    rng, is_binary = np.random.default_rng(1), request.param == 2
    draw_rows, shares = (draw_binormal, 0.3) if is_binary else (draw_class_scores, [0.5, 0.3, 0.2])
    reference = bp.Reference.from_scores(*draw_rows(rng, 1000, shares))
    (scores, labels), by = draw_rows(rng, 3000, shares), np.arange(3000) // 1500
    options = {"by": by, "labels": keep_labels(labels, range(300)), "odds": "fixed", "draws": 100}
    return (
        bp.estimate(reference, scores, rng=0, **options),
        bp.total_odds(reference, scores, by=by),
        labels[:300],
    )


def test_a_posterior_has_the_roots_interval_after_saving(labelled, tmp_path):
    posterior, root, _ = labelled
    np.testing.assert_allclose(posterior.total_odds.interval(), root.interval(), atol=0.003)
    np.testing.assert_allclose(posterior.total_odds.standard_error, root.standard_error, 0.03)
    posterior.save(tmp_path / "saved.nc")
    for copy in bp.load(tmp_path / "saved.nc"), pickle.loads(pickle.dumps(posterior)):
        np.testing.assert_allclose(copy.total_odds.interval(), posterior.total_odds.interval())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(root)).interval(), root.interval())


def test_a_migrated_posterior_has_the_roots_interval():
    root = load_saved(2, "drifting").total_odds
    assert root.interval()[0] < root.prevalence < root.interval()[1]


def test_the_classical_interval_of_random_labels_is_wilsons(labelled):
    posterior, _, labels = labelled
    table = posterior.compute_label_intervals(0.9, is_random=True)
    first = table.loc[0] if posterior.class_count == 2 else table.loc[0].loc[1]
    expected = stats.binomtest(int((labels == 1).sum()), 300).proportion_ci(0.9, "wilson")
    np.testing.assert_allclose(first.loc["classical"], [np.mean(labels == 1), *expected])
    widths = first["high"] - first["low"]
    assert widths["prediction_powered"] < 0.9 * widths["classical"]
    assert table.loc[1].isna().all(axis=None)


def compute_label_table(scores, labels, rows):
    counts = read_population(EXACT, Rows(scores, labels=keep_labels(labels, rows)), None).counts
    return tabulate_label_intervals(counts, Axis(), 0.95, is_random=False)


def test_label_intervals_cover_when_labels_are_chosen_by_score(rng):
    results = []
    for _ in range(100):
        scores, labels = draw_binormal(rng, 3000, 0.1)
        scores = compute_probabilities(scores, 0.5)
        rows = np.flatnonzero(rng.random(3000) < 0.03 + 0.15 * scores)
        table = compute_label_table(scores, labels, rows)
        results.append(covers_truth((table["low"], table["high"]), 0.1))
    assert np.mean(results, axis=0).min() > compute_min_coverage(100)
    assert compute_label_table(scores, labels, np.argsort(scores)[-200:]).isna().all(axis=None)


def test_invalid_requests_are_rejected():
    posterior = bp.estimate(EXACT, [0.1, 0.9], method="quadrature")
    with pytest.raises(bp.InputError, match="no labels"):
        posterior.compute_label_intervals()
    with pytest.raises(bp.InputError, match="level is 95"):
        posterior.total_odds.interval(95)
    with pytest.raises(bp.InputError, match="odds"):
        posterior.total_odds.interval(odds="drifting")


def test_the_interval_imports_no_sampler():
    code = (
        "import sys, bayes_prior as bp\n"
        "bp.total_odds(bp.Reference.from_prevalence(0.5), [0.1, 0.9]).interval()\n"
        "assert not {'pymc', 'numba', 'pytensor'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
