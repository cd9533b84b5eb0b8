"""Checks that a posterior was computed correctly. They do not test the model's assumptions."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy.special import logit

from bayes_prior.inference.diagnostics import compute_diagnostics, compute_ess
from bayes_prior.inference.nuts import Trace
from bayes_prior.inference.program import LOG_LIKELIHOOD
from bayes_prior.inference.quadrature import Grid
from bayes_prior.results.check import Check

_MODE_TOLERANCE = 1e-7
_MAX_DIVERGENCES = 0
_MAX_R_HAT = 1.01
_MIN_ESS = 400
_COMPARED_QUANTILE_LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
_MAX_QUADRATURE_Z = 5.0
"""The largest difference between NUTS and quadrature, in Monte Carlo standard errors."""
_MAX_GRID_STEP = 0.5
"""The largest step in Φ⁻¹(F) between grid points, where F is the distribution function."""
_COMPARED_DRAW_COUNT = 8
_LOG_LIKELIHOOD_TOLERANCE = 1e-3


def check_mode_matches_root(
    modes: np.ndarray, roots: np.ndarray, prior_shift: float | None = None
) -> Check:
    """Compare the fixed-odds model's `modes` under a flat prior with the total-odds `roots`.

    A root is NaN if the likelihood is flat. `prior_shift` is how far a stated prior moves the mode,
    and not a change in the population. It is only recorded in `figures`.
    """
    differences = np.where(np.isnan(roots), 0, np.abs(modes - roots))
    worst_index = int(np.nan_to_num(differences, nan=np.inf).argmax())
    mode, root, difference = (float(x[worst_index]) for x in (modes, roots, differences))
    figures = {"mode": mode, "root": root, "difference": difference}
    passed = difference <= _MODE_TOLERANCE
    if np.isnan(roots).all():
        message = "The likelihood is flat, so there is no mode and no root to compare."
    elif passed:
        message = (
            f"The mode of the fixed-odds model under a flat prior is within {_MODE_TOLERANCE:g} "
            "of the total-odds root."
        )
    else:
        message = (
            f"The mode of the fixed-odds model, {mode:.8g}, differs from the total-odds root, "
            f"{root:.8g} (tolerance {_MODE_TOLERANCE:g})."
        )
    if prior_shift is not None and np.isfinite(prior_shift):
        figures["prior_shift"] = prior_shift
    return Check(passed, "computation", message, figures)


def check_grid_resolution(grid: Grid) -> Check:
    """Check that the quadrature grid is fine wherever the posterior has mass."""
    widest_step = float(np.diff(grid.normal_scores.clip(-3.5, 3.5)).max())
    message = "No sampler ran, and the quadrature grid resolves the posterior."
    if not (passed := widest_step <= _MAX_GRID_STEP):
        message = (
            f"The quadrature grid is too coarse: its widest step is {widest_step:.2g} normal "
            f"scores (maximum {_MAX_GRID_STEP}). Use method='nuts'."
        )
    return Check(passed, "computation", message, {"widest_step": widest_step})


def check_importance_weights(weights: np.ndarray) -> Check:
    """Check the effective sample size of importance-weighted quadrature points."""
    ess = float(weights.sum() ** 2 / (weights @ weights))
    message = f"The quadrature has {ess:,.0f} effective points"
    passed = ess >= _MIN_ESS
    message += "." if passed else f" (minimum {_MIN_ESS}). Use method='nuts'."
    return Check(passed, "computation", message, {"effective_points": ess})


def check_sampler(
    trace: Trace, variables: Mapping[str, np.ndarray], grid: Grid | None = None
) -> Check:
    """Check the R-hat and effective sample size of `variables`, and the divergences in `trace`.

    If `grid` is given, the quantiles of `variables["prevalence"]` must also agree with it.
    """
    draws = np.concatenate([np.atleast_3d(values) for values in variables.values()], axis=2)
    draws = np.ascontiguousarray(np.moveaxis(draws, 2, 0))
    # The diagnostics are undefined for a variable that is always 0, such as the PD curve of a
    # history with one grade.
    r_hats, bulk_ess, tail_ess = compute_diagnostics(draws[draws.any(axis=(1, 2))])
    r_hat, divergence_count = float(r_hats.max()), int(trace.statistics["diverging"].sum())
    figures = {
        "r_hat": r_hat,
        "ess_bulk": float(bulk_ess.min()),
        "ess_tail": float(tail_ess.min()),
        "divergences": divergence_count,
    }
    ess = min(figures["ess_bulk"], figures["ess_tail"])
    conditions = {
        f"R-hat is {r_hat:.3f} (maximum {_MAX_R_HAT})": r_hat <= _MAX_R_HAT,
        f"there are {ess:.0f} effective draws (minimum {_MIN_ESS})": ess >= _MIN_ESS,
        f"{divergence_count} transitions diverged": divergence_count <= _MAX_DIVERGENCES,
    }
    if grid is not None:
        figures["quadrature_z"] = z = _compute_quadrature_z(variables["prevalence"], grid)
        failure = f"the draws disagree with quadrature by {z:.1f} standard errors"
        conditions[failure] = z <= _MAX_QUADRATURE_Z
    if failures := [failure for failure, is_met in conditions.items() if not is_met]:
        remedy = "Use method='quadrature'." if grid else "Try more draws, or another seed."
        message = f"The sampler did not converge: {' and '.join(failures)}. {remedy}"
    else:
        agreement = ", and quantiles that match quadrature" if grid else ""
        message = (
            f"The sampler converged: R-hat {r_hat:.3f}, {ess:,.0f} effective draws, "
            f"no divergences{agreement}."
        )
    return Check(not failures, "computation", message, figures)


def _compute_quadrature_z(prevalence: np.ndarray, grid: Grid) -> float:
    """Return the largest standardized error in the share of draws below a quantile of `grid`."""
    levels = _COMPARED_QUANTILE_LEVELS
    is_below = grid.cdf(logit(prevalence[None])) <= levels[:, None, None]
    standard_errors = np.sqrt(levels * (1 - levels) / compute_ess(is_below))
    return float(np.abs((is_below.mean(axis=(1, 2)) - levels) / standard_errors).max())


def check_log_likelihood(
    trace: Trace,
    compute_log_likelihood: Callable[[Mapping[str, np.ndarray]], float],
    row_count: float = 0,
) -> Check:
    """Compare the sampled log likelihood with an independent implementation, at a few draws.

    `compute_log_likelihood` takes one draw of every output. It must share no code with the model,
    and may differ from it by a constant. The tolerance grows with `row_count`, as rounding does.
    """
    draws = trace.flatten_draws()
    indices = np.linspace(0, len(draws[LOG_LIKELIHOOD]) - 1, _COMPARED_DRAW_COUNT).astype(int)
    sampled = draws[LOG_LIKELIHOOD][indices]
    expected = [compute_log_likelihood({name: x[i] for name, x in draws.items()}) for i in indices]
    difference = float(np.ptp(sampled - expected))
    magnitude = max(row_count, np.abs([sampled, expected]).max())
    passed = difference <= _LOG_LIKELIHOOD_TOLERANCE + 1e-13 * magnitude
    message = f"At {len(indices)} draws, the sampled log likelihood matches an independent one."
    if not passed:
        message = (
            f"The sampled log likelihood differs from an independent one by {difference:.3g} "
            f"(tolerance {_LOG_LIKELIHOOD_TOLERANCE})."
        )
    return Check(passed, "computation", message, {"difference": difference})
