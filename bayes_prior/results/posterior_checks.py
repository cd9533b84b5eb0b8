"""Whether a posterior of the prevalence can be relied on.

docs/checks.md describes each check. `bayes_prior.results` defines *group* and *root*.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import betainc, chdtrc

from bayes_prior.inputs.columns import format_names
from bayes_prior.prevalence.checks import compute_label_test, compute_mixture_test
from bayes_prior.prevalence.class_draws import list_reported_classes
from bayes_prior.prevalence.population_data import PopulationData
from bayes_prior.prevalence.specification import Specification, find_fixed_odds_mode
from bayes_prior.reference.population import locate_group_odds
from bayes_prior.results import overlap
from bayes_prior.results.axis import Axis
from bayes_prior.results.check import Check, GroupTest, combine_group_tests
from bayes_prior.results.computation_checks import check_mode_matches_root
from bayes_prior.results.formatting import format_percent
from bayes_prior.results.point import TotalOdds
from bayes_prior.results.posterior_fields import add_negative_class, flatten_classes

_LEVEL = 0.05
_PRIOR_LEVEL = 0.01
_BOUNDARY_BIN_COUNT = 50
_MAX_UNSUPPORTED_SHARE = 0.25
_MAX_TRUNCATED_SHARE = 0.5
_MIN_LABELS_PER_CLASS = 15
"""With this many labels per class in total, drifting odds can correct scores on another scale."""


def check_prior_shift(
    population: PopulationData,
    total_odds: TotalOdds,
    sample_shares: np.ndarray,
    drift_width: float | None,
) -> dict[str, Check]:
    """Check the assumption that only the prevalence has changed.

    `drift_width` is the mean width of the 95% intervals with drifting odds, and otherwise None.
    Drifting odds do not make the assumption, so the checks then have the kind "information". The
    exception is `overlap`, if labels are few and the scores' ranges differ widely.
    """
    counts, reference = population.counts, population.reference
    if reference.origin == "population" or not counts.unlabelled_counts.any():
        return {}
    axis = total_odds.axis.group_axis
    roots = add_negative_class(total_odds.roots.reshape(len(counts.row_counts), -1))
    checks = {}
    if reference.is_labelled:
        checks["overlap"] = overlap.check_overlap(_run_overlap_tests(population, roots), axis)
        checks["mixture_fit"] = _check_mixture(population, roots, axis)
    if counts.label_counts.any() and not counts.ratings:
        checks["audit"] = _check_labels(population, sample_shares, axis)
    if drift_width is not None:
        has_labels = counts.label_counts.sum() >= _MIN_LABELS_PER_CLASS * roots.shape[1]
        for name, check in checks.items():
            # Keep the kind "assumption" if too many rows are outside the reference's support.
            is_extrapolated = check.figures.get("unsupported_share", 0) > min(
                _MAX_UNSUPPORTED_SHARE, drift_width / 2
            )
            is_truncated = check.figures.get("truncated_share", 0) > _MAX_TRUNCATED_SHARE
            if has_labels or not (is_extrapolated or is_truncated):
                checks[name] = replace(check, kind="information")
    return checks | {"root_exists": _check_root(total_odds)}


def _run_overlap_tests(population: PopulationData, roots: np.ndarray) -> list[GroupTest]:
    row_counts = population.counts.row_counts.sum(axis=1, keepdims=True)
    shares = np.nan_to_num(roots, nan=1 / roots.shape[1]) * row_counts + 0.5
    shares /= shares.sum(axis=1, keepdims=True)
    if roots.shape[1] > 2:
        odds_indices = locate_group_odds(
            population.reference, population.dimension, list(population.names) or [""]
        )
        odds = (population.reference.odds[index] for index in odds_indices)
        return list(
            map(overlap.run_class_overlap_test, odds, population.likelihoods, shares, strict=True)
        )
    return [
        overlap.run_binary_overlap_test(x.odds, x.get_summary(), x.get_summary(squared=True), share)
        for x, share in zip(population.binary_groups, shares[:, 1], strict=True)
    ]


def _check_mixture(population: PopulationData, roots: np.ndarray, axis: Axis) -> Check:
    tests = [compute_mixture_test(population.counts, *pair) for pair in enumerate(roots)]
    group_tests = [
        GroupTest(
            test.p_value,
            "The population's scores are more extreme than any mixture of the reference's classes"
            if test.is_boundary
            else "The population's scores are not a mixture of the reference's classes",
            {"statistic": test.statistic, "df": test.degrees_of_freedom},
        )
        for test in tests
    ]
    success_message = (
        "The population fits a mixture of the reference's classes ({p}); passing is no proof."
    )
    if not any(test.degrees_of_freedom for test in tests):
        success_message = "There are too few distinct scores or rows to test the mixture's shape."
    return combine_group_tests(group_tests, axis, _LEVEL, success_message)


def _check_labels(population: PopulationData, sample_shares: np.ndarray, axis: Axis) -> Check:
    counts, rng, group_tests = population.counts, np.random.default_rng(0), []
    for index, labels in enumerate(counts.label_counts):
        if not labels.any():
            group_tests.append(GroupTest())
            continue
        test = compute_label_test(counts, index, sample_shares[index], rng)
        differences = np.abs(test.observed_shares - test.expected_shares)
        class_index = 1 if len(differences) == 2 else int(differences.argmax())
        observed, expected = test.observed_shares[class_index], test.expected_shares[class_index]
        message = (
            f"Class “{population.reference.classes[class_index]}” is {format_percent(observed)} "
            f"of the labelled rows, where their scores predict {format_percent(expected)}"
        )
        if test.is_trend:
            message = "The labelled rows' classes do not follow their scores as in the reference"
        figures = {"audited": float(labels.sum()), "audit_share": observed.item()}
        group_tests.append(GroupTest(test.p_value, message, figures))
    return combine_group_tests(
        group_tests, axis, _LEVEL, "The labelled rows agree with their scores ({p})."
    )


def _check_root(total_odds: TotalOdds) -> Check:
    axis, roots = total_odds.axis, total_odds.roots
    rootless_indices = np.flatnonzero(~((roots > 0) & (roots < 1)))
    if axis.name is None:
        figures = {name: getattr(total_odds, name) for name in ("mean_odds", "mean_inverse_odds")}
        return Check(not rootless_indices.size, "information", total_odds.reason(), figures)
    names = tuple(axis.labels[index] for index in rootless_indices)
    message = f"Every {axis.name} has a total-odds estimate strictly between 0 and 1."
    if np.isnan(roots).all():
        message = total_odds.reason().removeprefix(axis.format_prefix(0))
    elif names:
        message = (
            f"No root for {axis.name} {format_names(names)}: taken alone, the scores put the "
            "prevalence at a boundary, so it is extreme, or the rows are few, or the scores have "
            "shifted."
        )
    return Check(not names, "information", message, {"without_root": names})


def check_mode(specification: Specification) -> Check:
    """Compare the fixed-odds PyMC model's mode with the total-odds root, in every group."""
    likelihoods, alpha = specification.likelihoods, specification.concentrations
    modes = np.array([find_fixed_odds_mode(x, np.ones(len(alpha))) for x in likelihoods])
    roots, mode_shift = np.array([likelihood.root for likelihood in likelihoods]), None
    if modes.shape == (1, 2) and (alpha != 1).any():
        mode_shift = float(find_fixed_odds_mode(likelihoods[0], alpha)[1] - modes[0, 1])
    return check_mode_matches_root(flatten_classes(modes), flatten_classes(roots), mode_shift)


def check_prior(alpha: np.ndarray, flat_draws: np.ndarray, classes: Sequence[object]) -> Check:
    """Test for prior-data conflict by comparing prior draws with flat-prior posterior draws.

    `alpha` has the prior's Dirichlet concentrations, and `flat_draws` is by draw and class. The
    p-value is 2 min(P, 1 - P), where P is the probability that a prior draw is below a posterior
    draw. A prior near 0 or 1 is below or above almost any draw, so the check also passes if the
    data do not exclude that boundary.
    """
    group_tests = []
    for index in list_reported_classes(len(alpha)):
        concentration, draws = alpha[index], flat_draws[:, index]
        below = float(betainc(concentration, alpha.sum() - concentration, draws).mean())
        message = (
            f"The prior mean is {format_percent(concentration / alpha.sum())} and the data give "
            f"{format_percent(round(float(np.median(draws)), 6))}: too far apart for both to be "
            "right"
        )
        boundary_p_value = _compute_boundary_p_value(draws if below > 0.5 else 1 - draws)
        group_tests.append(GroupTest(max(2 * min(below, 1 - below), boundary_p_value), message))
    axis = Axis() if len(alpha) == 2 else Axis("class", tuple(classes))
    check = combine_group_tests(
        group_tests, axis, _PRIOR_LEVEL, "The data do not contradict the prior ({p})."
    )
    return replace(check, kind="information")


def _compute_boundary_p_value(flat_draws: np.ndarray) -> float:
    """The likelihood-ratio test of a share of 0, from a histogram of draws under a flat prior."""
    counts = np.histogram(flat_draws, _BOUNDARY_BIN_COUNT, (0, flat_draws.max()))[0]
    return float(chdtrc(1, 2 * np.log(counts.max() / counts[0]))) if counts[0] else 0.0
