"""The credit-cycle model's sampler inputs, likelihood check and one-period simulation.

A *cell* is one grade in one period, and a PD is a probability of default. A *shift* is the change
in log odds that total odds forecasts from one period to the next.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, rel_entr, xlogy

from bayes_prior.inference.nuts import Trace, sample_nuts
from bayes_prior.inference.program import LOG_LIKELIHOOD, Program
from bayes_prior.inputs.grades import RatingHistory
from bayes_prior.inputs.limits import check_limit
from bayes_prior.ratings.cycle_definition import CycleData, compute_grade_log_odds, draw_grade_pds
from bayes_prior.ratings.point_forecasts import (
    clip_default_rates,
    compute_point_forecasts,
    fit_pooled_curve,
)
from bayes_prior.reference.curve import Curve, solve_intercept
from bayes_prior.results.check import Check
from bayes_prior.results.computation_checks import check_log_likelihood

PARAMETER_NAMES = (
    "mean",
    "persistence",
    "partial_autocorrelation",
    "volatility",
    "total_odds_weight",
    "loading_slope",
    "grade_volatility",
)
PATHS_PER_DRAW = 10
"""Simulated outcomes per posterior draw. A larger value reduces the Monte Carlo error."""


def compute_time_indices(history: RatingHistory) -> np.ndarray:
    """Return each period's index on a time axis that includes the gaps."""
    return np.append(0, np.cumsum(history.period_gaps)).astype(int)


def build_cycle_program(history: RatingHistory, curve: Curve, shifts: np.ndarray) -> Program:
    """Build the model's data and initial values. `shifts` are for the second period onward."""
    time_indices = compute_time_indices(history)
    period_count, grade_count = time_indices[-1] + 1, len(history.grades)
    remedy = "Gaps count too: check the periods for a typing error."
    check_limit("years of history", period_count, remedy)

    def fill_gaps(values: np.ndarray) -> np.ndarray:
        filled = np.zeros((period_count, *values.shape[1:]))
        filled[time_indices] = values
        return filled

    # Centring on the Fisher information decorrelates the curve from the periods' intercepts.
    weights = curve.row_counts * curve.fitted_rates * (1 - curve.fitted_rates)
    centring = np.tri(grade_count, grade_count - 1, -1)
    centring -= weights @ centring / weights.sum()
    steps = np.diff(curve.log_slope).clip(0.05)
    pairs = zip(history.obligors, clip_default_rates(history), strict=True)
    intercepts = np.array([solve_intercept(centring @ steps, *pair) for pair in pairs])
    log_odds, information = _approximate_cell_log_odds(
        history, expit(intercepts[:, None] + centring @ steps)
    )
    non_defaults, obligors = history.obligors - history.defaults, np.maximum(history.obligors, 1)
    counts = np.array([history.defaults, non_defaults])
    saturated = xlogy(counts, counts / obligors).sum(axis=0)
    data = CycleData(
        obligors=fill_gaps(history.obligors),
        default_counts=fill_gaps(history.defaults),
        saturated=fill_gaps(saturated),
        shifts=fill_gaps(np.append(0, shifts)),
        centring=centring,
        initial_intercepts=fill_gaps(intercepts),
        initial_log_odds=fill_gaps(log_odds),
        information=fill_gaps(information),
    )
    centres = {
        "mean": intercepts.mean(),
        "volatility": np.log(0.4),
        "grade_volatility": np.log(0.2),
    }
    centres |= dict.fromkeys(["persistence", "fisher_z", "weight_asinh", "loading_slope"], 0.0)
    initial_values: dict[str, tuple[ArrayLike, float]] = {
        name: (centre, 0.05) for name, centre in centres.items()
    }
    initial_values |= {"steps": (np.log(steps), 0.05), "residual": (np.zeros(period_count), 0.3)}
    outputs: dict[str, tuple[int, ...]] = {"curve": (grade_count,), "factor": (period_count,)}
    outputs |= dict.fromkeys([*PARAMETER_NAMES, LOG_LIKELIHOOD], ())
    builder = "ratings.cycle_model.build_cycle_model"
    return Program(builder, data, initial_values, outputs, {"grade": history.grades})


def _approximate_cell_log_odds(
    history: RatingHistory, fitted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's log odds and information, shrunk to `fitted` by one pseudo-count."""
    prior_obligors = 1 / np.minimum(fitted, 1 - fitted)
    rates = (history.defaults + prior_obligors * fitted) / (history.obligors + prior_obligors)
    information = history.obligors * rates * (1 - rates)
    step = (history.defaults - history.obligors * rates) / np.maximum(information, 1e-300)
    return logit(rates) + step, information


def simulate_next_period(trace: Trace, shift: float, rng: np.random.Generator) -> np.ndarray:
    """Draw each grade's PD in the next period, `PATHS_PER_DRAW` times per posterior draw."""
    mean, persistence, partial, volatility, weight, loading_slope, grade_volatility = (
        trace.flatten_variable(name).repeat(PATHS_PER_DRAW)[:, None] for name in PARAMETER_NAMES
    )
    curve, factors = (
        trace.flatten_variable(name).repeat(PATHS_PER_DRAW, axis=0) for name in ("curve", "factor")
    )
    last_factor = factors[:, -1:]
    # With one period of history, the previous factor is replaced by its conditional mean.
    previous_factor = factors[:, -2:-1] if factors.shape[1] > 1 else persistence * last_factor
    factor = persistence * (1 - partial) * last_factor + partial * previous_factor + weight * shift
    factor += volatility * rng.standard_normal(factor.shape)
    log_odds = compute_grade_log_odds(mean, curve, factor, loading_slope)
    return draw_grade_pds(log_odds, grade_volatility, rng)


def sample_cycle_prior(
    history: RatingHistory, profile: np.ndarray, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return prior draws of the model's outputs and of the next period's PDs."""
    curve = fit_pooled_curve(history)
    shifts = compute_point_forecasts(history, curve, profile).shifts
    program = build_cycle_program(history, curve, shifts[:-1])
    names = ("obligors", "default_counts", "saturated", "information")
    data = replace(program.data, **{name: 0 * program.arrays[name] for name in names})  # type: ignore[type-var]
    trace = sample_nuts(replace(program, data=data), rng, draws=250)
    draws = trace.flatten_draws()
    draws["factor"] = draws["factor"][:, compute_time_indices(history)]
    return draws, simulate_next_period(trace, shifts[-1], rng)[::PATHS_PER_DRAW]


def replicate_defaults(
    history: RatingHistory, draws: Mapping[str, np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Draw replicates of the history's defaults. `draws["factor"]` omits the gaps in time."""
    mean, loading_slope, grade_volatility = (
        draws[name][:, None, None] for name in ("mean", "loading_slope", "grade_volatility")
    )
    curve, factor = draws["curve"][:, None], draws["factor"][..., None]
    log_odds = compute_grade_log_odds(mean, curve, factor, loading_slope)
    pds = draw_grade_pds(log_odds, grade_volatility, rng)
    return rng.binomial(history.obligors.astype(np.int64), pds)


def compute_cell_log_likelihoods(
    history: RatingHistory, draws: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Evaluate (3) and (4) of models/credit_cycle with NumPy, by draw, period and grade."""
    mean, loading_slope, grade_volatility = (
        draws[name][:, None, None] for name in ("mean", "loading_slope", "grade_volatility")
    )
    obligors, defaults, curve = history.obligors, history.defaults, draws["curve"][:, None]
    linear_term = curve + draws["factor"][..., None]
    log_odds = mean + linear_term - loading_slope * (linear_term**2 - curve**2) / 2
    pds, survival = expit(log_odds), expit(-log_odds)
    half_deviance = rel_entr(defaults, obligors * pds)
    half_deviance += rel_entr(obligors - defaults, obligors * survival)
    dispersion = 1 + grade_volatility**2 * obligors * pds * survival
    return -half_deviance / dispersion - np.log(dispersion) / 2


def check_cycle_likelihood(trace: Trace, history: RatingHistory) -> Check:
    """Compare the compiled log likelihood with `compute_cell_log_likelihoods`."""

    def compute_log_likelihood(draw: Mapping[str, np.ndarray]) -> float:
        draw = {**draw, "factor": draw["factor"][compute_time_indices(history)]}
        terms = compute_cell_log_likelihoods(history, {name: x[None] for name, x in draw.items()})
        return float(terms.sum())

    return check_log_likelihood(trace, compute_log_likelihood)
