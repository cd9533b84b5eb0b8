"""Assertions on posteriors, with tolerances from their Monte Carlo error."""

import numpy as np

BAND_LEVELS = np.array([0.5, 0.025, 0.975])
"""The quantile levels of `Distribution.compute_band`."""
MAX_Z_SCORE = 4


def get_effective_size(posterior):
    """The effective draws of NUTS, or the effective points of importance sampling."""
    figures = posterior.checks["sampler"].figures
    return figures.get("effective_points") or min(figures["ess_bulk"], figures["ess_tail"])


def compute_width_tolerance(*posteriors):
    """Four standard errors of a normal 95% interval's width, as a fraction of that width."""
    return MAX_Z_SCORE * 0.96 * np.sqrt(sum(1 / get_effective_size(x) for x in posteriors))


def assert_covers(interval, truth):
    low, high = map(np.asarray, interval)
    assert ((low <= truth) & (truth <= high)).all(), f"{truth} is not within {low} to {high}"


def assert_band_levels(levels, *effective_sizes):
    """`levels` is the expected distribution function at a posterior's `compute_band()`."""
    levels, expected = np.reshape(levels, (3, -1)), BAND_LEVELS[:, None]
    variances = expected * (1 - expected) * sum(1 / size for size in effective_sizes)
    z_score = np.abs((levels - expected) / np.sqrt(variances)).max()
    assert z_score < MAX_Z_SCORE, f"z = {z_score:.1f} at the levels {levels.round(4).tolist()}"


def assert_matches_distribution(posterior, distribution):
    """Compare the median and the 95% interval with those of a SciPy `distribution`."""
    assert_band_levels(
        distribution.cdf(posterior.prevalence.compute_band()), get_effective_size(posterior)
    )


def assert_matches_draws(posterior, draws, weights):
    """Compare the median and the 95% interval with those of weighted independent `draws`."""
    weights = weights / weights.sum()
    levels = [weights @ (draws <= quantiles) for quantiles in posterior.prevalence.compute_band()]
    assert_band_levels(levels, get_effective_size(posterior), 1 / (weights @ weights))


def assert_posteriors_agree(actual, expected):
    levels = [
        (expected.prevalence.draws <= x).mean(axis=0) for x in actual.prevalence.compute_band()
    ]
    assert_band_levels(levels, get_effective_size(actual), get_effective_size(expected))


def assert_computation_passed(posterior):
    checks = [check for check in posterior.checks.values() if check.kind == "computation"]
    assert [check.message for check in checks if not check.passed] == []


def list_failure_kinds(posterior):
    """The distinct kinds of the failed checks."""
    return sorted({check.kind for check in posterior.checks.values() if not check.passed})
