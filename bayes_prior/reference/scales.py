"""Score scales, which map the scores of new rows to relative odds or to cells.

Every scale has `read_scores`, which validates a column, and `summarize_scores`, which reduces it to
a vector of fixed length that adds across batches.

A cell here is a fine cell. `bayes_prior.reference` defines it, and cites the paper.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Column
from bayes_prior.reference import rounding, terms

MAX_KNOT_COUNT = 400


@dataclass(frozen=True)
class GivenOdds:
    """Scores that are exact probabilities under `prevalence` or, without one, are λ₀ itself."""

    prevalence: float | None

    def read_scores(self, scores: Column) -> np.ndarray:
        values = columns.read_scores(scores, allow_infinite=self.prevalence is None)
        if self.prevalence is None:
            remedy = "Relative odds are ratios of densities; exponentiate logarithms first."
            columns.raise_for_invalid_rows(values < 0, values, "relative odds", "negative", remedy)
        elif values.min() < 0 or values.max() > 1:
            remedy = (
                "A reference prevalence needs probabilities. For logits, points or other scores, "
                "use a labelled reference: Reference.from_scores, or --reference FILE."
            )
            is_outside = np.abs(values - 0.5) > 0.5 + rounding.FLOAT32_EPSILON
            columns.raise_for_invalid_rows(is_outside, values, "scores", "outside 0 to 1", remedy)
            values = values.clip(0, 1)
        return values

    def compute_log_relative_odds(self, values: np.ndarray) -> np.ndarray:
        """Return log λ₀, by equation (1.3)."""
        with np.errstate(divide="ignore", over="ignore"):
            if (prevalence := self.prevalence) is None:
                return np.log(values)
            return np.log((1 - values) * prevalence / np.abs(values * (1 - prevalence)))

    def summarize_scores(self, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return terms.compute_bin_moments(self.compute_log_relative_odds(values), weights)


@dataclass(frozen=True)
class RankCells:
    """Cells cut at reference scores, the knots: one at each knot and one in each gap around them.

    Scores are only compared with knots, so cells are invariant to increasing transforms. A score
    within rounding error of a knot is in its cell. Cells are ordered towards the positive class:
    `sign` is -1 if low scores mean positive. With `has_unscored_cell`, a last cell holds NaN.
    """

    knots: np.ndarray
    sign: int
    has_unscored_cell: bool = False

    @classmethod
    def from_scores(cls, scores: np.ndarray, sign: int, counts: np.ndarray | None) -> RankCells:
        """Use every distinct score as a knot or, if too many, quantiles dense in the tails."""
        ordered = np.sort(sign * scores)
        distinct = rounding.merge_rounded_scores(ordered[np.append(True, np.diff(ordered) > 0)])
        if len(distinct) > MAX_KNOT_COUNT:
            row_count = len(ordered) if counts is None else counts.sum()
            indices = (
                ndtr(np.linspace(1, -1, MAX_KNOT_COUNT) * ndtri(0.5 / row_count)) * row_count
            ).astype(int)
            if counts is not None:
                indices = np.searchsorted(
                    counts[np.argsort(sign * scores)].cumsum(), indices, "right"
                )
            distinct = rounding.merge_rounded_scores(np.unique(ordered[indices]))
        return cls(distinct, sign)

    def add_knots(self, scores: np.ndarray) -> RankCells:
        """Return these cells with one more for each of `scores` that is not yet a knot."""
        knots = rounding.merge_rounded_scores(np.union1d(self.knots, self.sign * scores))
        return replace(self, knots=knots)

    def read_scores(self, scores: Column) -> np.ndarray:
        return columns.read_scores(scores)

    def locate_cells(self, values: np.ndarray) -> np.ndarray:
        """Return each value's cell index. Odd indices are knots, and even ones are gaps."""
        signed = self.sign * values
        cells = np.searchsorted(self._tolerance_edges, signed, "right")
        near_indices = np.flatnonzero(cells & 1)
        cells[near_indices] = self._locate_near_knots(
            signed[near_indices], cells[near_indices] // 2
        )
        if self.has_unscored_cell:
            cells[np.isnan(values)] = 2 * len(self.knots) + 1
        return cells

    def summarize_scores(self, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the total weight in each cell."""
        cell_count = 2 * len(self.knots) + 1 + self.has_unscored_cell
        if weights is not None or self.has_unscored_cell:
            return np.bincount(self.locate_cells(values), weights, cell_count).astype(float)
        # Sorting the rows and searching for the knots is several times faster than the reverse.
        ordered = self.sign * values
        ordered.sort()
        row_counts = np.diff(
            np.searchsorted(ordered, self._tolerance_edges), prepend=0, append=len(ordered)
        )
        near_scores = ordered[np.repeat(np.arange(cell_count) % 2 == 1, row_counts)]
        knot_indices = np.repeat(np.arange(len(self.knots)), row_counts[1::2])
        run_starts = np.flatnonzero(np.diff(near_scores, prepend=-np.inf))
        cells = self._locate_near_knots(near_scores[run_starts], knot_indices[run_starts])
        row_counts[1::2] = 0
        return row_counts + np.bincount(
            cells, np.diff(run_starts, append=len(near_scores)), cell_count
        ).astype(float)

    @cached_property
    def _tolerance_edges(self) -> np.ndarray:
        """The start and the exclusive end of each knot's rounding interval, interleaved."""
        tolerances = rounding.compute_tolerances(self.knots)
        starts = np.maximum(
            self.knots - tolerances, np.nextafter(np.r_[-np.inf, self.knots[:-1]], np.inf)
        )
        ends = np.minimum(np.nextafter(self.knots + tolerances, np.inf), np.r_[starts[1:], np.inf])
        return np.ravel([starts, ends], order="F")

    def _locate_near_knots(self, signed: np.ndarray, knot_indices: np.ndarray) -> np.ndarray:
        """Return the cells of scores in the rounding intervals of the knots at `knot_indices`."""
        sides = np.sign(signed - self.knots[knot_indices]).astype(int)
        unequal = np.flatnonzero(sides)
        sides[unequal] *= ~rounding.is_rounded_knot(
            signed[unequal], self.knots, knot_indices[unequal]
        )
        return 2 * knot_indices + 1 + sides


@dataclass(frozen=True)
class GradeCells:
    """One cell per grade, best first."""

    grades: tuple[str, ...]

    def read_scores(self, scores: Column) -> np.ndarray:
        remedy = "Map it to a known grade, or remove its rows."
        return columns.Categories.from_column(scores, "grades", None).locate_in(
            self.grades, "grade", remedy
        )

    def locate_cells(self, values: np.ndarray) -> np.ndarray:
        return values

    def summarize_scores(self, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(values, weights, len(self.grades)).astype(float)
