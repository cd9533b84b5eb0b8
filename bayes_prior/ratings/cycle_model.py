"""The PyMC model of default rates by grade through the credit cycle. See models/credit_cycle."""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_prior.inference.symbolic import Tensor, lag_values, open_model, solve_recurrence
from bayes_prior.ratings.cycle_definition import (
    FISHER_Z_PRIOR,
    GRADE_VOLATILITY_PRIOR,
    LOADING_SLOPE_PRIOR,
    MEAN_PRIOR,
    PERSISTENCE_PRIOR,
    STEP_PRIOR,
    VOLATILITY_PRIOR,
    WEIGHT_ASINH_PRIOR,
    WEIGHT_SCALE,
    CycleData,
    compute_grade_log_odds,
    draw_grade_pds,
)


def build_cycle_model(record: CycleData) -> pm.Model:
    """Build the model: increasing log odds by grade, shifted by an autoregressive factor."""
    with open_model(record) as (model, data):
        period_count, grade_count = data.obligors.shape[0], data.obligors.shape[1]
        shape, rate = STEP_PRIOR.parameters
        steps = pm.Gamma("steps", shape, rate * grade_count, dims="step")
        mean = pm.Normal("mean", *MEAN_PRIOR.parameters)
        persistence = pm.Beta("persistence", *PERSISTENCE_PRIOR.parameters)
        fisher_z = pm.Normal("fisher_z", *FISHER_Z_PRIOR.parameters)
        volatility = pm.Gamma("volatility", *VOLATILITY_PRIOR.parameters)
        weight_asinh = pm.Normal("weight_asinh", *WEIGHT_ASINH_PRIOR.parameters)
        loading_slope = pm.Normal("loading_slope", *LOADING_SLOPE_PRIOR.parameters)
        grade_volatility = pm.Gamma("grade_volatility", *GRADE_VOLATILITY_PRIOR.parameters)
        partial_correlation = pm.Deterministic("partial_autocorrelation", pt.tanh(fisher_z))
        weight = pm.Deterministic("total_odds_weight", WEIGHT_SCALE * pt.sinh(weight_asinh))

        # (1) The curve: each grade's log odds relative to `mean`.
        curve = pm.Deterministic("curve", (data.centring * steps).sum(axis=1), dims="grade")

        # (2) The factor is AR(2). Its first two periods come from its stationary distribution.
        is_first, is_first_two = pt.arange(period_count) < 1, pt.arange(period_count) < 2
        lag_1 = pt.where(is_first_two, persistence, persistence * (1 - partial_correlation))
        drift = weight * data.shifts
        sd = volatility / pt.sqrt(
            (1 - is_first * persistence**2) * (1 - is_first_two * partial_correlation**2)
        )
        likelihood = _approximate_likelihood(data, mean, curve, loading_slope, grade_volatility)
        factor = _reparameterize_factor(lag_1, partial_correlation, drift, sd, likelihood)
        conditional_mean = (
            lag_1 * lag_values(factor, 1) + partial_correlation * lag_values(factor, 2) + drift
        )
        pm.Potential("autoregression", pm.logp(pm.Normal.dist(conditional_mean, sd), factor).sum())

        # (3) The log odds, and (4) the defaults.
        log_odds = compute_grade_log_odds(mean, curve[None, :], factor[:, None], loading_slope)
        pm.CustomDist(
            "defaults",
            data.obligors,
            log_odds,
            grade_volatility,
            data.saturated,
            logp=_compute_double_binomial_logp,
            random=_draw_defaults,
            observed=data.default_counts,
            dims=("period", "grade"),
        )
    return model


def _compute_double_binomial_logp(
    defaults: Tensor, obligors: Tensor, log_odds: Tensor, volatility: Tensor, saturated: Tensor
) -> Tensor:
    """Return Efron's (1986) log density, which models grade-level shocks as overdispersion."""
    pd = pt.sigmoid(log_odds)
    dispersion = 1 + volatility**2 * obligors * pd * (1 - pd)
    binomial = defaults * log_odds - obligors * pt.softplus(log_odds)
    return (binomial - saturated) / dispersion - pt.log(dispersion) / 2


def _draw_defaults(
    obligors: np.ndarray,
    log_odds: np.ndarray,
    volatility: np.ndarray,
    saturated: np.ndarray,
    rng: np.random.Generator,
    size: tuple[int, ...] | None,
) -> np.ndarray:
    return rng.binomial(obligors.astype(np.int64), draw_grade_pds(log_odds, volatility, rng), size)


class _NormalLikelihood(NamedTuple):
    """A normal approximation to each period's likelihood for its factor."""

    precision: Tensor
    precision_times_mean: Tensor


def _approximate_likelihood(
    data: CycleData, mean: Tensor, curve: Tensor, loading_slope: Tensor, grade_volatility: Tensor
) -> _NormalLikelihood:
    """Take one Gauss-Newton step from each period's initial intercept."""
    initial_factor = data.initial_intercepts - mean
    information = data.information / (1 + grade_volatility**2 * data.information)
    loading = 1 - loading_slope * (curve[None, :] + initial_factor[:, None])
    fitted = compute_grade_log_odds(mean, curve[None, :], initial_factor[:, None], loading_slope)
    precision = (information * loading**2).sum(axis=1)
    score = (information * loading * (data.initial_log_odds - fitted)).sum(axis=1)
    return _NormalLikelihood(precision, precision * initial_factor + score)


def _reparameterize_factor(
    lag_1: Tensor, lag_2: Tensor, drift: Tensor, sd: Tensor, likelihood: _NormalLikelihood
) -> Tensor:
    """Add a variable "factor" with a flat density, in a partially centred parameterization.

    The centred form has a funnel where defaults are few, and the non-centred form where they are
    many. So each period's factor is standardized by its approximate mean and standard deviation
    given the earlier factors and that period's data. The posterior is unchanged.
    """
    prior_weight = 1 / (1 + sd**2 * likelihood.precision)
    conditional_sd = sd * pt.sqrt(prior_weight)
    residual = pm.Flat("residual", dims="period")
    pm.Potential("factor_jacobian", pt.log(conditional_sd).sum())
    offset = prior_weight * (drift + sd**2 * likelihood.precision_times_mean)
    innovation = offset + conditional_sd * residual
    factor = solve_recurrence(innovation, prior_weight * lag_1, prior_weight * lag_2)
    return pm.Deterministic("factor", factor, dims="period")
