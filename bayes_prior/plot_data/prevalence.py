"""Densities of the prevalence, and its series over periods.

A *group* is a segment, a period or a pair of them. An *unpooled* estimate uses only one group's
rows, with the relative odds taken as exact ("fixed odds").
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import betainc, logit, ndtr

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Name
from bayes_prior.results.axis import Axis, CrossedAxis
from bayes_prior.results.distribution import Distribution
from bayes_prior.results.posterior import Posterior
from bayes_prior.results.summary import flatten_classes, get_concentrations

MAX_SERIES_COUNT = 4
_BIN_COUNT = 240
_RANGE_LEVELS = np.array([1e-4, 1 - 1e-4])


@dataclass(frozen=True)
class Density:
    """The mean density in narrow bins, which is finite even if there is a pole at 0 or 1."""

    prevalences: np.ndarray
    heights: np.ndarray

    @classmethod
    def from_cdf(cls, cdf: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> Density:
        edges = np.linspace(low, high, _BIN_COUNT + 1)
        bin_width = max((high - low) / _BIN_COUNT, 1e-300)
        return cls((edges[:-1] + edges[1:]) / 2, np.diff(cdf(edges)) / bin_width)


def compute_posterior_density(distribution: Distribution, odds: str, index: int) -> Density:
    """Return the density at `index`: from a fixed-odds quadrature grid, or else a Gaussian KDE."""
    # Under other odds, a result that an earlier release saved may have a grid that is not smooth.
    if odds == "fixed" and (grid := distribution.grid):
        return Density.from_cdf(lambda x: grid.cdf(logit(x)), *grid.quantile(_RANGE_LEVELS))
    # Drift gives heavy tails, so the bandwidth and the range are bounded by central quantiles.
    draws = distribution.draws[:, index]
    low, lower_quartile, upper_quartile, high = np.quantile(draws, [0.025, 0.25, 0.75, 0.975])
    scale = min(draws.std(), (upper_quartile - lower_quartile) / 1.34)
    bandwidth = max(1.06 * scale * len(draws) ** -0.2, 1e-12)
    limits = np.quantile(draws, _RANGE_LEVELS).clip(low - (high - low) / 2, high + (high - low) / 2)
    reflected = np.concatenate([draws, -draws, 2 - draws])  # Reflect at 0 and 1, to lose no mass.
    return Density.from_cdf(
        lambda x: ndtr((x[:, None] - reflected) / bandwidth).sum(axis=1) / len(draws),
        *(limits + np.array([-2, 2]) * bandwidth).clip(0, 1),
    )


def compute_prior_density(result: Posterior, index: int, low: float, high: float) -> Density | None:
    """Return the density of a Beta or Dirichlet prior. Return None for any other, or for groups."""
    if (alpha := get_concentrations(result.prior)) is None or result.group_axis.name:
        return None
    concentration = alpha[1 if len(alpha) == 2 else index]
    return Density.from_cdf(partial(betainc, concentration, alpha.sum() - concentration), low, high)


@dataclass(frozen=True)
class PrevalenceSeries:
    """Draws by period, each period's unpooled estimate, and the class if there are over two."""

    draws: np.ndarray
    unpooled: np.ndarray
    class_name: Name = None


def compute_prevalence_series(
    result: Posterior, segment: Name, classes: Sequence[Name] | None
) -> tuple[list[Name], list[PrevalenceSeries]]:
    """Return the periods and a series for each of `classes`: by default, those that vary most."""
    periods, weights = _compute_period_weights(result, segment)
    class_axis = result.axis.class_axis
    if classes is None:
        ranges = np.ptp(result.group_draws.mean(axis=0).T @ weights, axis=1)
        indices = np.sort(np.argsort(-ranges, kind="stable")[:MAX_SERIES_COUNT])
    else:
        classes = [classes] if np.ndim(classes) == 0 else list(classes)
        if not (class_axis.name and 1 <= len(classes) <= MAX_SERIES_COUNT):
            raise InputError(
                f"classes is {classes!r:.60}. It takes 1 to {MAX_SERIES_COUNT} class names, and "
                "needs a result with more than two classes."
            )
        indices = np.concatenate([class_axis.locate_label(name) for name in classes])
    roots = _compute_unpooled_estimates(result).reshape(len(weights), -1).T
    unpooled = np.where(np.isnan(roots) @ weights > 0, np.nan, np.nan_to_num(roots) @ weights)
    names = class_axis.labels or (None,)
    return periods, [
        PrevalenceSeries(result.group_draws[:, :, index] @ weights, unpooled[index], names[index])
        for index in indices
    ]


def _compute_unpooled_estimates(result: Posterior) -> np.ndarray:
    """Each group's maximum-likelihood estimate with fixed odds.

    It is NaN without a reference, unless every row has a label.
    """
    if result.reference.origin == "population" and not result.all_labelled:
        return np.full(len(result.axis.labels), np.nan)
    if not result.labels:
        return result.total_odds.roots
    return flatten_classes(np.array([likelihood.root for likelihood in result.likelihoods]))


def _compute_period_weights(result: Posterior, segment: Name) -> tuple[list[Name], np.ndarray]:
    """Return the periods, and a matrix of weights by group and period whose columns sum to 1."""
    axis, weights = result.group_axis, result.weights
    if isinstance(axis, CrossedAxis):
        periods, (segment_indices, group_periods) = axis.periods, axis.pairs
        if segment is not None:
            selected = Axis("segment", axis.segments).locate_label(segment)
            weights = weights * (segment_indices == selected)
    elif segment is None:
        # A period has a group for each version of the classifier.
        periods = tuple(dict.fromkeys(axis.labels))
        indices = {period: index for index, period in enumerate(periods)}
        group_periods = np.array([indices[label] for label in axis.labels])
    else:
        raise InputError(f"segment is {segment!r}, but the result has no segments.")
    period_indices = np.unique(group_periods[weights > 0])
    matrix = weights[:, None] * (group_periods[:, None] == period_indices)
    return [periods[index] for index in period_indices], matrix / matrix.sum(axis=0)
