"""Vasicek's one-factor model of correlated defaults. See models/calibrate."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, betaincinv, log_ndtr, ndtr, ndtri

from bayes_prior.errors import InputError

DEFAULT_YEAR_CORRELATION = 0.3
"""The correlation between years in Pluto and Tasche's multi-period example."""

_CORRELATION_RANGES = {"asset_correlation": (0.01, 0.5), "year_correlation": (0.0, 0.9)}
_LOG2_PATH_COUNT = 14
_FACTOR_EDGES = np.linspace(-7, 7, 142)
"""The edges of the cells into which the standard normal factor is discretized."""
_THRESHOLDS = np.linspace(-8, 4, 3001)
"""Φ⁻¹ of the long-run PDs at which the posterior is evaluated."""
_CONDITIONAL_THRESHOLDS = np.linspace(-19, 13, 64_001)
"""Φ⁻¹ of the PDs that a year can have, at any threshold and factor."""


@dataclass(frozen=True)
class VasicekCorrelations:
    """The correlation between two obligors' assets, and between two successive years' factors."""

    asset_correlation: float
    year_correlation: float = DEFAULT_YEAR_CORRELATION

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _CORRELATION_RANGES.items():
            value = getattr(self, name)
            if not (isinstance(value, Real) and minimum <= float(value) <= maximum):
                raise InputError(
                    f"{name} is {value!r:.40}. Give a number from {minimum} to {maximum}.",
                    parameter=name,
                )

    def compute_conditional_threshold(
        self, threshold: float | np.ndarray, factor: np.ndarray
    ) -> np.ndarray:
        """Return Φ⁻¹ of the PD given `factor`, where `threshold` is Φ⁻¹ of the long-run PD."""
        correlation = self.asset_correlation
        return (threshold + np.sqrt(correlation) * factor) / np.sqrt(1 - correlation)


def compute_pluto_tasche_bounds(
    obligors: np.ndarray,
    defaults: np.ndarray,
    confidence: float,
    correlations: VasicekCorrelations | None = None,
    period_gaps: np.ndarray | None = None,
) -> np.ndarray:
    """Return the upper confidence bound on the PD of each grade pooled with all worse grades.

    `obligors` and `defaults` have a row per period, and `period_gaps` is as in `RatingHistory`.
    """
    period_obligors = np.cumsum(np.atleast_2d(obligors)[:, ::-1], axis=1)[:, ::-1]
    pooled_obligors = period_obligors.sum(axis=0)
    pooled_defaults = np.atleast_2d(defaults).sum(axis=0)[::-1].cumsum()[::-1]
    bounds, has_non_defaults = np.ones(len(pooled_obligors)), pooled_defaults < pooled_obligors
    if correlations is None:
        quantiles = betaincinv(pooled_defaults + 1, pooled_obligors - pooled_defaults, confidence)
        bounds[has_non_defaults] = quantiles[has_non_defaults]
        return bounds
    factors = _generate_factor_paths(
        correlations, np.empty(0) if period_gaps is None else period_gaps
    )

    def compute_confidence_excess(threshold: float, grade: int) -> float:
        """Return the probability of more defaults than were observed, minus `confidence`."""
        period_pds = ndtr(correlations.compute_conditional_threshold(threshold, factors))
        obligor_count, default_count = pooled_obligors[grade], pooled_defaults[grade]
        pds = (period_pds @ period_obligors[:, grade] / obligor_count).clip(max=1)
        tail_probabilities = betainc(default_count + 1, obligor_count - default_count, pds)
        return float(tail_probabilities.mean()) - confidence

    for grade in np.flatnonzero(has_non_defaults):
        bounds[grade] = ndtr(brentq(compute_confidence_excess, -12, 12, args=(grade,), xtol=1e-6))
    return bounds


def compute_long_run_posterior(
    obligors: np.ndarray,
    defaults: np.ndarray,
    period_gaps: np.ndarray,
    correlations: VasicekCorrelations,
    levels: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return the posterior mean and quantiles of the long-run PD under Jeffreys' prior.

    The factor is discretized, and integrated out by the forward algorithm over periods.
    """
    midpoints = (_FACTOR_EDGES[1:] + _FACTOR_EDGES[:-1]) / 2
    edges = correlations.compute_conditional_threshold(_THRESHOLDS[:, None], _FACTOR_EDGES)
    log_pd, log_survival = log_ndtr(_CONDITIONAL_THRESHOLDS), log_ndtr(-_CONDITIONAL_THRESHOLDS)
    # Jeffreys' prior on the PD, Beta(½, ½), as a log density of the threshold.
    log_posterior = -(log_ndtr(_THRESHOLDS) + log_ndtr(-_THRESHOLDS) + _THRESHOLDS**2) / 2
    state_probabilities = np.full((len(_THRESHOLDS), len(midpoints)), 1 / len(midpoints))
    gaps = [np.inf, *period_gaps]  # The first period's factor has the stationary distribution.
    for obligor_count, default_count, gap in zip(obligors, defaults, gaps, strict=True):
        correlation = correlations.year_correlation**gap
        innovations = midpoints - correlation * midpoints[:, None]
        transition = np.exp(-(innovations**2) / (2 * (1 - correlation**2)))
        transition /= transition.sum(axis=1, keepdims=True)
        state_probabilities = state_probabilities @ transition
        # A large portfolio's likelihood is narrower than a factor cell, so integrate it by cell.
        log_likelihood = default_count * log_pd + (obligor_count - default_count) * log_survival
        likelihood = np.exp(log_likelihood - log_likelihood.max())
        integral = np.interp(edges, _CONDITIONAL_THRESHOLDS, likelihood.cumsum() - likelihood / 2)
        state_probabilities *= np.diff(integral, axis=1)
        totals = state_probabilities.sum(axis=1)
        with np.errstate(divide="ignore"):
            log_posterior += np.log(totals)
        state_probabilities /= np.maximum(totals, 1e-300)[:, None]
    if not np.isfinite(log_posterior.max()):
        raise InputError(
            "The development sample's default rates differ too much between years for an asset "
            f"correlation of {correlations.asset_correlation:g}. Give a larger one."
        )
    weights = np.exp(log_posterior - log_posterior.max())
    weights /= weights.sum()
    quantiles = ndtr(np.interp(levels, weights.cumsum() - weights / 2, _THRESHOLDS))
    return float(weights @ ndtr(_THRESHOLDS)), quantiles


def _generate_factor_paths(
    correlations: VasicekCorrelations, period_gaps: np.ndarray
) -> np.ndarray:
    """Return equally weighted factor paths from a deterministic Sobol sequence."""
    from scipy.stats import qmc  # Slow to import, and only a stated correlation needs it.

    times = np.append(0, np.cumsum(period_gaps))
    points = qmc.Sobol(len(times), scramble=False).random_base2(_LOG2_PATH_COUNT)
    values, vectors = np.linalg.eigh(
        correlations.year_correlation ** np.abs(times - times[:, None])
    )
    # Sobol's first coordinates are the most uniform, so they get the largest components.
    loadings = (vectors * np.sqrt(values) * np.where(vectors[0] < 0, -1, 1)).T[::-1]
    return ndtri(points + 0.5 / len(points)) @ loadings
