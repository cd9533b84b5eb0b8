"""The closed forms, against the paper's theorems and independent solvers."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from samples import compute_probabilities, compute_relative_odds, draw_binormal
from scipy.optimize import bisect
from scipy.special import expit

import bayes_prior as bp
from bayes_prior.reference.terms import build_gauss_terms, compute_bin_moments

GIVEN_ODDS = bp.Reference.from_relative_odds()
shares = st.floats(0.01, 0.99)
log_relative_odds = st.lists(st.floats(-12, 12), min_size=2, max_size=60).map(np.array)
densities = st.lists(
    st.tuples(st.floats(0.01, 1), st.floats(0.01, 1)), min_size=2, max_size=20
).map(lambda pairs: (np.array(pairs) / np.sum(pairs, axis=0)).T)


def find_root_by_bisection(odds):
    return bisect(lambda p: np.sum((1 - odds) / (p + (1 - p) * odds)), 1e-12, 1 - 1e-12, xtol=1e-15)


def test_two_values_have_the_root_worked_by_hand():
    reference, scores = bp.Reference.from_prevalence(0.5), [0.75] * 40 + [0.25] * 60
    assert bp.total_odds(reference, scores).prevalence == pytest.approx(0.3, abs=1e-15)
    assert bp.total_probability(reference, scores).prevalence == pytest.approx(0.45, abs=1e-15)


@pytest.mark.parametrize(
    ("share", "separation", "rows"),
    [(0.001, 0.5, 20_000), (0.3, 1.5, 200_000), (0.5, 0.02, 100_000), (0.97, 6, 5_000)],
)
def test_root_matches_bisection_on_every_row(share, separation, rows):
    draws = (
        compute_relative_odds(
            draw_binormal(np.random.default_rng(s), rows, share, separation)[0], separation
        )
        for s in range(20)
    )
    odds = next(odds for odds in draws if odds.mean() > 1 and (1 / odds).mean() > 1)
    result = bp.total_odds(GIVEN_ODDS, odds)
    assert result.prevalence == pytest.approx(find_root_by_bisection(odds), abs=1e-10)
    assert result.mean_odds == pytest.approx(odds.mean(), rel=1e-10)
    assert result.mean_inverse_odds == pytest.approx((1 / odds).mean(), rel=1e-10)


@given(log_relative_odds)
def test_theorem_2_5(logs):
    odds = np.exp(logs)
    assume(min(abs(odds.mean() - 1), abs((1 / odds).mean() - 1)) > 1e-4)
    result = bp.total_odds(GIVEN_ODDS, odds)
    assert result.exists == (odds.mean() > 1 and (1 / odds).mean() > 1)
    if not result.exists:
        assert result.prevalence == (0 if odds.mean() > 1 else 1)
        return
    share = result.prevalence
    assert share == pytest.approx(find_root_by_bisection(odds), abs=1e-10)
    recalibrated = result.recalibrate(odds)["probability"]
    np.testing.assert_allclose(recalibrated, share / (share + (1 - share) * odds), rtol=1e-9)
    assert recalibrated.mean() == pytest.approx(share, abs=1e-9)


@given(densities, shares)
def test_corollary_2_7_and_the_class_distributions(classes, share):
    positive, negative = classes
    assume(np.abs(positive - negative).sum() > 0.05)
    mixed = share * positive + (1 - share) * negative
    result = bp.total_odds(GIVEN_ODDS, negative / positive, weights=mixed)
    assert result.prevalence == pytest.approx(share, abs=1e-9)
    np.testing.assert_allclose(
        result.class_distributions(negative / positive, counts=mixed).T, classes, atol=1e-8
    )


@given(densities, shares, shares)
def test_proposition_2_8(classes, reference_prevalence, share):
    positive, negative = classes
    scores = (
        reference_prevalence
        * positive
        / (reference_prevalence * positive + (1 - reference_prevalence) * negative)
    )
    mixed = share * positive + (1 - share) * negative
    bias = (
        bp.total_probability(
            bp.Reference.from_prevalence(reference_prevalence), scores, weights=mixed
        ).prevalence
        - share
    )
    assert (
        abs(share - reference_prevalence) * classes.min(axis=0).sum() - 1e-10
        <= abs(bias)
        <= abs(share - reference_prevalence) + 1e-10
    )


@given(shares)
def test_equation_4_5_removes_the_bias_of_total_probability(share):
    defaults, survivors, grades = (
        np.array([2, 10, 40, 90]),
        np.array([900, 700, 400, 100]),
        list("ABCD"),
    )
    mixed = share * defaults / defaults.sum() + (1 - share) * survivors / survivors.sum()
    result = bp.total_probability(
        bp.Reference.from_grades(grades, defaults + survivors, defaults), grades, weights=mixed
    )
    assert result.unbiased == pytest.approx(share, abs=1e-9)
    assert (
        result.bias_bounds[0] - 1e-9
        <= abs(result.prevalence - share)
        <= result.bias_bounds[1] + 1e-9
    )


@given(log_relative_odds, shares)
def test_calibrate_solves_equation_2_13(logs, target):
    odds = np.exp(logs)
    result = bp.calibrate(GIVEN_ODDS, odds, target=target)
    recalibrated = result.recalibrate(odds)["probability"]
    assert recalibrated.mean() == pytest.approx(target, abs=1e-10)
    np.testing.assert_allclose(
        recalibrated, target / (target + (1 - target) * result.scale * odds), rtol=1e-9
    )
    assert (1 - 1e-8) / odds.mean() <= result.scale <= (1 / odds).mean() * (1 + 1e-8)


def test_a_constant_score_is_moved_to_the_target():
    result = bp.calibrate(bp.Reference.from_prevalence(0.5), [0.5], target=0.01)
    assert result.recalibrate([0.5])["probability"][0] == pytest.approx(0.01, abs=1e-12)


def test_certain_rows_do_not_move_and_limit_the_target():
    reference, scores = bp.Reference.from_prevalence(0.5), [0, 0.4, 0.6, 1]
    recalibrated = bp.calibrate(reference, scores, target=0.3).recalibrate(scores)["probability"]
    assert (recalibrated[0], recalibrated[3], recalibrated.mean()) == (
        0,
        1,
        pytest.approx(0.3, abs=1e-10),
    )
    with pytest.raises(bp.InputError, match=r"between 25\.0% and 75\.0%"):
        bp.calibrate(reference, scores, target=0.2)


def test_no_root_is_a_named_result(rng):
    result = bp.total_odds(
        bp.Reference.from_prevalence(0.2), compute_probabilities(rng.normal(-1, size=5000), 0.2)
    )
    assert (result.exists, result.prevalence) == (False, 0)
    assert result.mean_inverse_odds < 1 < result.mean_odds


@given(
    st.lists(st.floats(-45, 45), min_size=1, max_size=200), st.integers(0, 200), st.floats(-8, 8)
)
def test_merged_reductions_keep_the_likelihood(logs, split_index, log_odds):
    logs, share = np.array(logs), expit(log_odds)
    terms = build_gauss_terms(
        sum(
            compute_bin_moments(part, None)
            for part in (logs[:split_index], logs[split_index:])
            if len(part)
        )
    )

    def compute_log_terms(values):
        return np.log(share * expit(-values) + (1 - share) * expit(values))

    assert (terms.counts > 0).all()
    assert terms.counts @ compute_log_terms(terms.log_relative_odds) == pytest.approx(
        compute_log_terms(logs).sum(), abs=1e-10 * len(logs)
    )


def test_the_number_of_terms_does_not_grow_with_the_rows(rng):
    assert (
        len(build_gauss_terms(compute_bin_moments(rng.normal(0, 2, 1_000_000), None)).counts) < 200
    )
