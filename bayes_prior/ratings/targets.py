"""The calibration target and its uncertainty."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
from scipy.special import betaincinv

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import read_fraction, to_key
from bayes_prior.inputs.grades import RatingHistory
from bayes_prior.inputs.priors import read_beta_prior
from bayes_prior.ratings.forecast_result import Forecast
from bayes_prior.ratings.long_run import MIN_LONG_RUN_PERIODS, LongRunAverage, read_long_run
from bayes_prior.ratings.vasicek import VasicekCorrelations, compute_long_run_posterior
from bayes_prior.results.distribution import Distribution
from bayes_prior.results.posterior import Posterior

DRAW_COUNT = 4000
_QUANTILE_LEVELS = (np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT

TargetSource = Literal["user", "history", "forecast", "posterior", "reference"]


@dataclass(frozen=True)
class Target:
    """A calibration target's `value`, and its `quantiles` at evenly spaced levels.

    `code` is a Python expression for the target in the audit record, if a short one exists.
    """

    source: TargetSource
    value: float
    quantiles: np.ndarray
    code: str | None = None
    long_run: LongRunAverage | None = None

    def describe_value(self) -> str:
        """Return `code`, or else the target's source and figures, for the audit record."""
        low, high = np.quantile(self.quantiles, [0.025, 0.975])
        return self.code or f"{self.value:.6g} ({low:.6g} to {high:.6g}), from a {self.source}"


def read_target(target: Any, history_weights: str | None = None) -> Target:
    """Parse `target`. If it is a history, `history_weights` names its sampling weights."""
    if isinstance(target, Target):
        return target
    if isinstance(target, Real | str):
        value = read_fraction(target, "The target")
        return Target("user", value, np.full(DRAW_COUNT, value), repr(value))
    if hasattr(target, "ppf"):
        return _read_distribution(target)
    if isinstance(target, Forecast):
        return Target("forecast", target.mean, _compute_clipped_quantiles(target.rate))
    if isinstance(target, Posterior):
        if (prevalence := target.prevalence).axis.name:
            raise InputError(f"The target is by {prevalence.axis.name}. Give one prevalence.")
        return Target("posterior", prevalence.mean, _compute_clipped_quantiles(prevalence))
    if isinstance(target, list | tuple) and len(target) in (2, 3) and np.isscalar(target[0]):
        shapes = read_beta_prior(target)
        quantiles = betaincinv(shapes.alpha, shapes.beta, _QUANTILE_LEVELS)
        mean = shapes.alpha / (shapes.alpha + shapes.beta)
        return Target("user", mean, quantiles, repr(tuple(target)))
    if np.ndim(target) == 1 and np.isscalar(next(iter(target), None)):
        raise InputError(
            "The target is a list of numbers. Give one number, an interval (low, high), a SciPy "
            "distribution, or a table with each year and its default_rate."
        )
    long_run = read_long_run(target, history_weights)
    quantiles = long_run.compute_quantiles(_QUANTILE_LEVELS)
    code = None if history_weights else _format_history(long_run)
    return Target("history", long_run.mean, quantiles, code, long_run)


def _format_history(long_run: LongRunAverage) -> str | None:
    """Return a literal table that gives `long_run`, or None if its counts are not integers."""
    periods = list(map(to_key, long_run.periods))
    if long_run.obligors is None:
        return repr({"period": periods, "default_rate": long_run.rates.tolist()})
    counts = np.array([long_run.obligors, long_run.obligors * long_run.rates])
    if not np.allclose(counts, counts.round(), 0, 1e-6):
        return None
    obligors, defaults = counts.round().astype(int).tolist()
    return repr({"period": periods, "obligors": obligors, "defaults": defaults})


def estimate_reference_target(
    obligors: float,
    defaults: float,
    history: RatingHistory | None,
    correlations: VasicekCorrelations | None,
) -> Target:
    """Estimate the reference's default rate, with its error from `correlations` or `history`."""
    if correlations is not None:
        counts = np.array([obligors]), np.array([defaults]), np.empty(0)
        if history is not None:
            counts = history.obligors.sum(axis=1), history.defaults.sum(axis=1), history.period_gaps
        return Target(
            "reference", *compute_long_run_posterior(*counts, correlations, _QUANTILE_LEVELS)
        )
    value = defaults / obligors if defaults else 0.5 / (obligors + 1)
    if history is not None and len(history.periods) >= MIN_LONG_RUN_PERIODS and defaults:
        long_run = LongRunAverage.from_history(history)
        quantiles = long_run.compute_quantiles(_QUANTILE_LEVELS, value)
        return Target("reference", value, quantiles, long_run=long_run)
    quantiles = betaincinv(defaults + 0.5, obligors - defaults + 0.5, _QUANTILE_LEVELS)
    return Target("reference", value, quantiles)


def _compute_clipped_quantiles(distribution: Distribution) -> np.ndarray:
    """Return the quantiles at `_QUANTILE_LEVELS`, clipped so that their log odds are finite."""
    return distribution.compute_quantiles(_QUANTILE_LEVELS)[:, 0].clip(1e-9, 1 - 1e-9)


def _read_distribution(target: Any) -> Target:
    quantiles = target.ppf(_QUANTILE_LEVELS)
    is_univariate = np.shape(quantiles) == _QUANTILE_LEVELS.shape
    if not (is_univariate and 0 < quantiles[0] <= quantiles[-1] < 1):
        raise InputError(
            "The target's distribution reaches outside 0 to 1. Use a Beta distribution."
        )
    arguments = [
        *map(str, getattr(target, "args", ())),
        *(f"{name}={value}" for name, value in getattr(target, "kwds", {}).items()),
    ]
    code = f"scipy.stats.{getattr(target, 'dist', target).name}({', '.join(arguments)})"
    return Target("user", float(target.mean()), quantiles, code)
