"""Total-probability and total-odds point forecasts from a rating history."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from bayes_prior.errors import InputError
from bayes_prior.inputs.grade_order import require_best_first
from bayes_prior.inputs.grades import RatingHistory
from bayes_prior.reference.curve import Curve, solve_intercept
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood
from bayes_prior.reference.scales import GradeCells
from bayes_prior.reference.terms import Terms, build_terms

_MAX_SHIFT = 2.0
"""The limit on a shift in log odds. A profile with no total-odds root has an infinite shift."""


@dataclass(frozen=True)
class PointForecasts:
    """Forecasts of each next period's default rate.

    The *pooled curve* is fitted to the counts of all periods. It is shifted to one period's default
    rate, and applied to the next period's obligors by grade.

    `shifts` are each total-odds forecast's log odds minus those of the preceding period's rate.
    """

    total_probability: np.ndarray
    total_odds: np.ndarray
    shifts: np.ndarray


def fit_pooled_curve(history: RatingHistory) -> Curve:
    table = history.pool_periods()
    if not table.defaults.any():
        raise InputError(
            "The history has no defaults at all, so no cycle can be fitted. Add periods, or use "
            "calibrate for the PDs of a portfolio without defaults."
        )
    require_best_first(table.grades, table.obligors, table.defaults)
    return Curve.fit(GradeCells(table.grades), table.defaults, table.obligors - table.defaults)


def clip_default_rates(history: RatingHistory) -> np.ndarray:
    """Return the default rates, kept half a default away from 0 and 1 for finite log odds."""
    obligor_counts = history.obligors.sum(axis=1)
    return history.rates.clip(0.5 / (obligor_counts + 1), 1 - 0.5 / (obligor_counts + 1))


def build_profile_terms(
    curve: Curve, current_obligors: np.ndarray, rate: float, next_obligors: np.ndarray
) -> Terms:
    """Return the relative odds of `next_obligors`, with `curve` calibrated to `rate`."""
    intercept = solve_intercept(curve.log_slope, current_obligors, rate)
    return build_terms(logit(rate) - curve.log_slope - intercept, next_obligors)


def compute_point_forecasts(
    history: RatingHistory, curve: Curve, profile: np.ndarray
) -> PointForecasts:
    """Forecast each period after the first, and then the period of `profile`."""
    rows = []
    next_profiles = [*history.obligors[1:], profile]
    for current_obligors, rate, next_obligors in zip(
        history.obligors, clip_default_rates(history), next_profiles, strict=True
    ):
        terms = build_profile_terms(curve, current_obligors, rate, next_obligors)
        total_odds = float(MixtureLikelihood.from_terms(terms).root[1])
        total_probability = terms.compute_mean(expit(logit(rate) - terms.log_relative_odds))
        rows.append((total_probability, total_odds, logit(total_odds) - logit(rate)))
    mean_pds, roots, shifts = np.array(rows).T
    return PointForecasts(mean_pds, roots, np.nan_to_num(shifts).clip(-_MAX_SHIFT, _MAX_SHIFT))
