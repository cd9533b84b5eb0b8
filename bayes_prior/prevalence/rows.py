"""Each row's probability with its interval, from draws by cell.

A *band* stacks the probabilities, their lower bounds and their upper bounds along its first axis.
`bayes_prior.reference` defines cell, fine cell and group.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit

from bayes_prior.prevalence.draws import CellDraws
from bayes_prior.prevalence.equations import compute_softmax
from bayes_prior.reference import score_cells
from bayes_prior.reference.class_odds import normalize_rows
from bayes_prior.reference.count_table import CountTable
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.score_cells import Odds

_PROBABILITY_RANGE = (1e-300, 1 - 1e-15)
"""Probabilities are clipped to this range, in which their log odds are finite."""


@dataclass(frozen=True)
class GroupRows:
    """The posterior of the rows of the group at `index`, whose reference is `odds`."""

    cells: CellDraws
    counts: CountTable
    odds: Odds
    index: int
    level: float

    @cached_property
    def logits(self) -> np.ndarray:
        """The group's logits by draw, cell and class."""
        return self.cells.compute_logits(self.counts, slice(self.index, self.index + 1))[:, 0]

    @cached_property
    def log_odds(self) -> np.ndarray:
        """The one-vs-rest log odds by draw, cell and class."""
        return convert_to_log_odds(self.logits)

    @cached_property
    def _quantiles(self) -> np.ndarray:
        return np.quantile(self.log_odds, [0.5, (1 - self.level) / 2, (1 + self.level) / 2], axis=0)

    @cached_property
    def _mean_probabilities(self) -> np.ndarray:
        """Posterior means by cell and class. Unlike medians, they average to the prevalence."""
        return compute_softmax(np, self.logits).mean(axis=0).clip(*_PROBABILITY_RANGE)

    @cached_property
    def _slope(self) -> float:
        return float(np.median(self.cells.slopes[:, self._reference_index]))

    @property
    def _reference_index(self) -> int:
        return int(self.counts.reference_indices[self.index])

    def locate_cells(self, values: np.ndarray) -> np.ndarray:
        fine_cells = score_cells.locate_fine_cells(self.odds, values)
        return self.counts.reference.cell_indices[self._reference_index][fine_cells]

    def compute_band(self, values: np.ndarray) -> np.ndarray:
        """Return each row's probability and bounds, for the positive class or for every class."""
        if isinstance(self.odds, Curve):
            return self.fine_band.take(self.odds.cells.locate_cells(values), axis=1)
        cells = self.locate_cells(values)
        log_probabilities = np.log(score_cells.compute_probabilities(self.odds, values))
        if log_probabilities.shape[1] == 2:
            return self._interpolate_binary(log_probabilities, cells)
        # A row has its cell's posterior, shifted by the difference in calibrated log probability.
        offsets = log_probabilities - self.counts.log_probabilities[self.index][cells]
        means = self._mean_probabilities[cells]
        # Correct by the log mean of exp(slope * offsets), interpolated from slopes 0, 1/2 and 1.
        log_means = 4 * self._slope * (1 - self._slope) * self.counts.root_offsets[self.index]
        probabilities = compute_softmax(
            np, np.log(means) + self._slope * offsets - log_means[cells]
        )
        shifts = logit(probabilities.clip(*_PROBABILITY_RANGE)) - logit(means)
        low, high = expit(self._quantiles[1:, cells] + shifts)
        # The mean of a very skewed posterior can lie outside its central interval.
        bounds = np.minimum(low, probabilities), np.maximum(high, probabilities)
        return np.hstack([probabilities, *bounds]).T

    @cached_property
    def fine_band(self) -> np.ndarray:
        """`compute_band` in each fine cell of a two-class labelled reference."""
        assert isinstance(self.odds, Curve)
        cells = self.counts.reference.cell_indices[self._reference_index]
        return self._interpolate_binary(
            np.log(score_cells.compute_fine_probabilities(self.odds)), cells
        )

    def _interpolate_binary(self, log_probabilities: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Interpolate the cells' quantiles along the calibrated log odds."""
        reference, index = self.counts.reference, self._reference_index
        on_curve = np.flatnonzero(reference.is_on_curve[index])
        band = self._quantiles[:, cells, 1]
        if on_curve.size:
            knots = reference.log_probabilities[index, on_curve] @ [-1, 1]
            positions, curves = log_probabilities @ [-1, 1], self._quantiles[:, on_curve, 1]
            # Without labels, force each quantile's slope on calibrated log odds to at least 1/4.
            if not self.counts.label_counts.any():
                curves = np.array(
                    [isotonic_regression(x - knots / 4).x + knots / 4 for x in curves]
                )
            extrapolation = max(self._slope, 0) * (positions - positions.clip(knots[0], knots[-1]))
            smooth = (
                np.array([np.interp(positions, knots, curve) for curve in curves]) + extrapolation
            )
            band = np.where(reference.is_on_curve[index, cells], smooth, band)
        return expit(band)

    def compute_deviations(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For two classes: each value's cell, and draws of the cells' log odds minus the median."""
        return self.locate_cells(values), self.log_odds[..., 1] - self._quantiles[0, :, 1]

    def compute_grade_draws(self, medians: np.ndarray) -> np.ndarray:
        """Draws of each grade's probability about its entry in `medians`."""
        cells, deviations = self.compute_deviations(np.arange(len(medians)))
        return expit(logit(medians) + deviations[:, cells])

    def compute_probabilities(self, values: np.ndarray) -> np.ndarray:
        """The probabilities of `compute_band` by row and class, none of which is 0."""
        band, class_count = self.compute_band(values), self.counts.label_counts.shape[2]
        probabilities = np.array([1 - band[0], band[0]]) if class_count == 2 else band[:class_count]
        return probabilities.T.clip(1e-15)

    def compute_class_deviations(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each value's cell, and what to add to its log probabilities by draw, cell and class."""
        if values.ndim == 2:
            return self.locate_cells(values), self.logits - np.log(self._mean_probabilities)
        cells, deviations = self.compute_deviations(values)
        return cells, deviations[..., None] * [0, 1]

    def draw_rates(
        self, masses: np.ndarray, cells: np.ndarray, deviations: np.ndarray
    ) -> np.ndarray:
        """Class probabilities by draw and stratum, for strata with these sums of probabilities.

        A stratum is a set of similar rows, and gets the `deviations` of its entry in `cells`. The
        error of the calibration slope also changes the differences between the strata of a cell,
        on which ranking metrics such as the AUC depend.
        """
        log_rates = np.log(normalize_rows(masses))
        logits = log_rates + deviations[:, cells]
        slopes = self.cells.slopes[:, self._reference_index]
        # The draw counts may differ in a result loaded from an earlier file format.
        if len(slopes) == len(deviations):
            cell_masses = score_cells.sum_by_index(masses, cells, deviations.shape[1])[cells]
            offsets = log_rates - np.log(normalize_rows(cell_masses))
            relative_errors = (slopes - self._slope) / np.sqrt(np.mean(slopes**2) + 1e-300)
            logits += relative_errors[:, None, None] * offsets
        return compute_softmax(np, logits)


def convert_to_log_odds(logits: np.ndarray) -> np.ndarray:
    """Each class's log odds against all the others, along the last axis."""
    if logits.shape[-1] == 2:
        return logits - logits[..., ::-1]
    return logit(compute_softmax(np, logits).clip(*_PROBABILITY_RANGE))
