"""The row intervals of a posterior that was saved in format 1 or 2.

Those releases had other models, whose draws are not by score cell. Their interval formulas are kept
here with the constants that they used, so that a saved result gives the rows that it always gave.

A curve's *log slope* is the log of the ROC curve's slope, -log λ₀. A *bin* holds the values
nearest to one *knot*. `bayes_prior.results` defines *group*, *cell*, *band* and λ₀.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaincinv, expit, logit, ndtri, softmax

from bayes_prior.prevalence.rows import GroupRows
from bayes_prior.reference.class_odds import ClassOdds
from bayes_prior.reference.curve import Curve, solve_intercept
from bayes_prior.reference.score_cells import Odds

_MAX_LOG_SLOPE = 12.0
_MAX_DRIFTING_LOG_SLOPE = 6.0
_SLOPE_SD, _TILT_SD, _BEND_SD, _BIN_SD = 0.3, 0.15, 0.45, 0.1
"""The prior standard deviations of the four components of drift in a curve's shape, in log odds.

They are linear in the log slope, linear in the normal score, smooth, and independent by bin.
"""


@dataclass(frozen=True)
class SampledCurve:
    """Draws of what one two-class group adds to the reference's log slope, in bins of the score.

    Attributes
    ----------
    knots
        The bins' centres: the nodes of a reference's spline, or -log λ₀ for `GivenOdds`.
    centre, draws
        The estimate by bin, and the draws by draw and bin.
    is_monotone
        Whether the bounds are made to increase with the score. Labels may contradict that order.
    """

    knots: np.ndarray
    centre: np.ndarray
    draws: np.ndarray
    is_monotone: bool


@dataclass(frozen=True)
class ShiftedCurve:
    """The reference's curve with its error, shifted to each of the `mean_probabilities`.

    It determines a `SampledCurve`, whose draws would be too large to keep for many groups.

    Attributes
    ----------
    knots, positions, log_slope, weights
        By bin: its centre, its normal score, the reference's -log λ₀, and its share of the rows.
    drift_weight
        The probability of drift, which multiplies the prior covariance of the curve's shape.
    shape
        The labels' adjustment to `log_slope`, or None without labels.
    """

    knots: np.ndarray
    positions: np.ndarray
    log_slope: np.ndarray
    weights: np.ndarray
    mean_probabilities: np.ndarray
    drift_weight: float
    shape: np.ndarray | None

    def draw_curves(self, odds: Odds, normals: np.ndarray) -> SampledCurve:
        shape = 0 if self.shape is None else self.shape
        log_slope, positions = self.log_slope + shape, self.positions
        clipped = log_slope.clip(-_MAX_DRIFTING_LOG_SLOPE, _MAX_DRIFTING_LOG_SLOPE)
        covariance = self.drift_weight * (
            _SLOPE_SD**2 * np.outer(clipped, clipped)
            + _TILT_SD**2 * np.outer(positions, positions)
            + _BEND_SD**2 * np.exp(-((positions[:, None] - positions) ** 2) / 2)
            + _BIN_SD**2 * np.eye(len(positions))
        )
        if isinstance(odds, Curve):
            covariance = covariance + odds.slope_covariance
        values, vectors = np.linalg.eigh(covariance)
        normals = normals[:, np.arange(len(values)) % normals.shape[1]]
        errors = normals @ (vectors * np.sqrt(values.clip(min=0)) @ vectors.T)
        draws = (
            errors
            + solve_intercept(log_slope + errors, self.weights, self.mean_probabilities)[:, None]
        )
        centre = solve_intercept(log_slope, self.weights, np.median(self.mean_probabilities))
        centres = np.full(len(values), centre)
        return SampledCurve(self.knots, centres + shape, draws + shape, self.shape is None)


@dataclass(frozen=True)
class ClassComposition:
    """The posterior `mean` and `variance` of the class shares in one group, by predicted class.

    `offsets` are added to the log probabilities of those rows, so that they average to `mean`. A
    predicted class without rows has zeros throughout.
    """

    mean: np.ndarray
    variance: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True)
class MigratedRows:
    """The earlier model's parameters for each group's row intervals.

    Attributes
    ----------
    groups
        An entry is None where the group's prevalence alone determines its rows' probabilities.
    normals
        Standard normals that every `ShiftedCurve` shares, by draw and bin.
    """

    groups: tuple[SampledCurve | ShiftedCurve | ClassComposition | None, ...]
    normals: np.ndarray | None = None

    def build_group_rows(
        self, rows: GroupRows, prevalence: np.ndarray, *, is_fixed: bool
    ) -> GroupRows:
        """`rows` with the earlier intervals. `prevalence` is that group's, by draw and class."""
        group = self.groups[rows.index]
        arguments = rows.cells, rows.counts, rows.odds, rows.index, rows.level
        if isinstance(group, ShiftedCurve):
            assert self.normals is not None
            group = group.draw_curves(rows.odds, self.normals)
        if isinstance(group, SampledCurve):
            return _BinaryRows(*arguments, group)
        if isinstance(rows.odds, ClassOdds):
            return _ClassRows(*arguments, prevalence, group, is_fixed)
        return rows


def locate_bins(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The index of the knot that is nearest to each value."""
    return np.searchsorted((knots[1:] + knots[:-1]) / 2, values)


@dataclass(frozen=True)
class _BinaryRows(GroupRows):
    """Intervals from the quantiles of a `SampledCurve`."""

    curve: SampledCurve

    @cached_property
    def _bin_band(self) -> np.ndarray:
        bounds = np.quantile(self.curve.draws, [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)
        return np.array([self.curve.centre, *bounds])

    @cached_property
    def fine_band(self) -> np.ndarray:
        assert isinstance(self.odds, Curve)
        odds, (centre, low, high) = self.odds, self._bin_band
        if self.curve.is_monotone:
            return odds.compute_band(
                odds.finite_log_slope + odds.design_matrix @ centre, centre - low, high - centre
            )
        return expit(odds.finite_log_slope + self._bin_band @ odds.design_matrix.T)

    def compute_band(self, values: np.ndarray) -> np.ndarray:
        assert not isinstance(self.odds, ClassOdds)
        if isinstance(self.odds, Curve):
            return self.fine_band.take(self.odds.cells.locate_cells(values), axis=1)
        log_slope = -self.odds.compute_log_relative_odds(values).clip(
            -_MAX_LOG_SLOPE, _MAX_LOG_SLOPE
        )
        return expit(
            [log_slope + np.interp(log_slope, self.curve.knots, x) for x in self._bin_band]
        )

    def compute_deviations(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert not isinstance(self.odds, ClassOdds)
        if isinstance(self.odds, Curve):
            positions = self.odds.positions[self.odds.cells.locate_cells(values)]
        else:
            positions = -self.odds.compute_log_relative_odds(values)
        return locate_bins(self.curve.knots, positions), self.curve.draws - self.curve.centre

    def compute_grade_draws(self, medians: np.ndarray) -> np.ndarray:
        assert isinstance(self.odds, Curve)
        return expit(self.odds.log_slope + self.curve.draws @ self.odds.design_matrix.T)


@dataclass(frozen=True)
class _ClassRows(GroupRows):
    """Intervals by the delta method on each class's log odds, skewed as its prevalence is."""

    prevalence: np.ndarray
    composition: ClassComposition | None
    is_fixed: bool

    @cached_property
    def _log_prevalence_band(self) -> np.ndarray:
        levels = [0.5, (1 - self.level) / 2, (1 + self.level) / 2]
        return np.quantile(np.log(self.prevalence.clip(1e-300)), levels, axis=0)

    @cached_property
    def _covariance(self) -> np.ndarray:
        """The covariance of the slopes and intercepts, times the squared normal quantile."""
        assert isinstance(self.odds, ClassOdds)
        odds, (median, _, high) = self.odds, self._log_prevalence_band
        intercepts, covariance = slice(len(median), None), np.zeros((2 * len(median),) * 2)
        if not self.is_fixed and odds.covariance is not None and odds.labels is not None:
            covariance += odds.covariance
            covariance[intercepts, intercepts] -= np.diag(1 / np.bincount(odds.labels))
        covariance *= ndtri((1 + self.level) / 2) ** 2
        # A rare class has a long lower tail in logs that barely affects the other classes, so
        # each scale is the distance from the median to the upper bound.
        scales = np.outer(high - median, high - median)
        covariance[intercepts, intercepts] += np.corrcoef(self.prevalence.T) * scales
        return covariance

    def compute_band(self, values: np.ndarray) -> np.ndarray:
        assert isinstance(self.odds, ClassOdds)
        (median, log_low, log_high), composition = self._log_prevalence_band, self.composition
        logits, predicted = self.odds.compute_log_densities(values) + median, values.argmax(axis=1)
        if composition:
            logits += composition.offsets[predicted]
        probabilities = softmax(logits, axis=1)
        variance = self._propagate_covariance(logits, self.odds.compute_log_scores(values))
        if composition:
            mean = composition.mean
            relative = composition.variance / ((mean * (1 - mean)) ** 2 + 1e-300)
            variance += (ndtri((1 + self.level) / 2) ** 2 * np.log1p(relative))[predicted]
        skew = (median - log_low) ** 2 - (log_high - median) ** 2
        low = expit(logit(probabilities) - np.sqrt((variance + skew).clip(min=0)))
        high = expit(logit(probabilities) + np.sqrt(variance.clip(min=0)))
        if composition and self.odds.is_hard:
            ends = _compute_beta_interval(composition, self.level)[:, predicted]
            low, high = np.where(composition.mean[predicted] > 0, ends, [low, high])
        low, high = np.minimum(low, probabilities), np.maximum(high, probabilities)
        return np.hstack([probabilities, low, high]).T

    def _propagate_covariance(self, logits: np.ndarray, log_scores: np.ndarray) -> np.ndarray:
        """(e_k - q)' C (e_k - q) / (1 - q_k)², the variance of each class k's log odds.

        C is the covariance of a row's `logits`, q is their softmax, and e_k is a unit vector.
        """
        size, covariance = logits.shape[1], self._covariance
        slopes, cross = covariance[:size, :size], covariance[:size, size:]
        intercepts = covariance[size:, size:]
        # The floor on q prevents cancellation in rows that are nearly certain.
        q = softmax(np.maximum(logits, logits.max(axis=1, keepdims=True) - 12), axis=1)
        weighted_log_scores = q * log_scores
        product = (
            log_scores * (weighted_log_scores @ slopes + q @ cross.T)
            + weighted_log_scores @ cross
            + q @ intercepts
        )
        diagonal = log_scores**2 * slopes.diagonal() + 2 * log_scores * cross.diagonal()
        diagonal += intercepts.diagonal()
        return (diagonal - 2 * product + (q * product).sum(axis=1, keepdims=True)) / (1 - q) ** 2


def _compute_beta_interval(composition: ClassComposition, level: float) -> np.ndarray:
    """The interval of each class share by hard prediction, from a Beta with the same moments."""
    mean, tail = composition.mean.clip(1e-12, 1 - 1e-12), (1 - level) / 2
    concentration = (mean * (1 - mean) / (composition.variance + 1e-30) - 1).clip(1e-3, 1e12)
    alpha, beta = mean * concentration, (1 - mean) * concentration
    return np.array([betaincinv(alpha, beta, x) for x in (tail, 1 - tail)])
