"""Relative odds learned from a labelled reference, with their uncertainty.

A cell here is a fine cell. `bayes_prior.reference` defines it, and root, normal score and p₀.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit, ndtri

from bayes_prior.errors import InputError
from bayes_prior.reference import spline
from bayes_prior.reference.scales import GradeCells, RankCells

_MAX_NODE_COUNT = 32
_MIN_CLASS_SHARE = 1e-15
"""Added to a class's share in a cell, to keep its logarithm finite."""
_EQUAL_SIZE_TOLERANCE = 0.002
"""Classes whose sizes differ by at most this fraction of the sample are of equal size."""


@dataclass(frozen=True)
class Curve:
    """The log of the ROC slope, g = -log λ₀, as a spline of the normal score of a score's rank.

    Attributes
    ----------
    cells
        The mapping from scores to cells.
    positives, negatives
        The reference's row counts in each cell.
    positions
        Each cell's normal score.
    nodes
        The positions at which the spline's values are stored.
    unconstrained_log_slope
        g at the nodes, fitted without the monotonicity constraint.
    covariance
        The covariance of the log odds at the nodes, including the error of the sample's prevalence.
    log_slope
        The reported g in each cell, which does not decrease except at `isolated_cells`, or if
        `is_categorical`.
    origin
        A labelled sample, a test's published rates, or the population's labels.
    stated_prevalence
        p₀, if it is not `sample_prevalence` because the sample was drawn by class or weighted.
    unweighted_counts
        With weights or ids, the rows in each cell. `positives` and `negatives` are then
        effective counts.
    isolated_cells
        Indices of the cells that are excluded from the spline, such as a code for "no score". Each
        has an independent log odds, at an extra node after the spline's last. The cell for unscored
        rows, if there is one, is the last of them.
    is_categorical
        Whether the scores are categories, whose probabilities are independent in the model.
    """

    cells: RankCells | GradeCells
    positives: np.ndarray
    negatives: np.ndarray
    positions: np.ndarray
    nodes: np.ndarray
    unconstrained_log_slope: np.ndarray
    covariance: np.ndarray
    log_slope: np.ndarray
    stated_prevalence: float | None = None
    unweighted_counts: np.ndarray | None = None
    origin: Literal["sample", "published", "population"] = "sample"
    isolated_cells: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    is_categorical: bool = False

    @classmethod
    def fit(
        cls,
        cells: RankCells | GradeCells,
        positives: np.ndarray,
        negatives: np.ndarray,
        isolated_cells: np.ndarray | None = None,
    ) -> Curve:
        """Fit the spline to the class counts in each cell."""
        if isinstance(cells, RankCells) and cells.has_unscored_cell:
            if isolated_cells is not None:
                isolated_cells = isolated_cells[isolated_cells < len(positives) - 1]
            cells = replace(cells, has_unscored_cell=False)
            scored = cls.fit(cells, positives[:-1], negatives[:-1], isolated_cells)
            return scored.add_unscored_cell(positives[-1], negatives[-1])
        if isolated_cells is not None and isolated_cells.size:
            is_ordered = ~np.isin(np.arange(len(positives)), isolated_cells)
            ordered = cls.fit(cells, positives * is_ordered, negatives * is_ordered)
            return ordered._add_isolated_cells(isolated_cells, positives, negatives)
        if not (positives.any() and negatives.any()):
            class_names = ("positives", "negatives")
            if isinstance(cells, GradeCells):
                class_names = ("defaults", "non-defaulted obligors")
            absent = class_names[int(positives.any())]
            raise InputError(
                f"The reference has one class only: it has no {absent}. Relative odds need rows "
                "of both classes, so add rows or pool several periods."
            )
        row_counts = positives + negatives
        is_occupied = row_counts > 0
        positions = ndtri((np.cumsum(row_counts) - row_counts / 2 + 0.5) / (row_counts.sum() + 1))
        nodes = positions[is_occupied]
        positions = positions.clip(nodes[0], nodes[-1])
        if len(nodes) > _MAX_NODE_COUNT:
            nodes = np.linspace(nodes[0], nodes[-1], _MAX_NODE_COUNT)
        design = spline.build_basis(positions[is_occupied], nodes)
        mean, covariance = spline.fit_log_odds(
            nodes, design, positives[is_occupied], row_counts[is_occupied]
        )
        monotone = np.interp(
            positions, nodes, spline.project_to_increasing(nodes, mean, covariance)
        )
        intercept = np.log(positives.sum() / negatives.sum())
        fitted = cls(
            cells, positives, negatives, positions, nodes, mean - intercept, covariance, monotone
        )
        return fitted._with_observed_ratios() if fitted.is_hard else fitted.with_log_odds(monotone)

    def _add_isolated_cells(
        self, indices: np.ndarray, positives: np.ndarray, negatives: np.ndarray
    ) -> Curve:
        """Extend this curve with the log odds of the cells at `indices`, under Jeffreys' prior."""
        alpha, beta = positives[indices] + 0.5, negatives[indices] + 0.5
        intercept = logit(self.sample_prevalence)
        log_odds, positions = self.finite_log_slope + intercept, self.positions.copy()
        log_odds[indices] = np.log(alpha / beta)
        positions[indices] = self.nodes[-1] + 1 + np.arange(len(indices))
        node_log_odds = np.append(self.unconstrained_log_slope + intercept, log_odds[indices])
        return replace(
            self,
            positives=positives,
            negatives=negatives,
            positions=positions,
            nodes=np.append(self.nodes, positions[indices]),
            unconstrained_log_slope=node_log_odds - np.log(positives.sum() / negatives.sum()),
            covariance=block_diag(self.covariance, np.diag(1 / alpha + 1 / beta)),
            isolated_cells=indices,
        ).with_log_odds(log_odds)

    def add_unscored_cell(self, positives: float = 0, negatives: float = 0) -> Curve:
        """Append a cell with these counts of unscored rows. If it is empty, its λ₀ is 1."""
        assert isinstance(self.cells, RankCells)
        if self.has_unscored_cell:
            return self
        counts = np.append(self.positives, positives), np.append(self.negatives, negatives)
        prevalence = counts[0].sum() / np.sum(counts)
        alpha, beta = positives + prevalence, negatives + 1 - prevalence
        log_slope = np.log(alpha / beta) - logit(prevalence)
        shift, position = logit(self.sample_prevalence) - logit(prevalence), self.nodes[-1] + 1
        unweighted_counts = self.unweighted_counts
        if unweighted_counts is not None:
            unweighted_counts = np.append(unweighted_counts, positives + negatives)
        return replace(
            self,
            cells=replace(self.cells, has_unscored_cell=True),
            positives=counts[0],
            negatives=counts[1],
            positions=np.append(self.positions, position),
            nodes=np.append(self.nodes, position),
            unconstrained_log_slope=np.append(self.unconstrained_log_slope + shift, log_slope),
            covariance=block_diag(self.covariance, 1 / alpha + 1 / beta),
            log_slope=np.append(self.log_slope + shift, log_slope),
            unweighted_counts=unweighted_counts,
            isolated_cells=np.append(self.isolated_cells, len(self.positives)),
        )

    @property
    def has_unscored_cell(self) -> bool:
        return isinstance(self.cells, RankCells) and self.cells.has_unscored_cell

    @property
    def scored_curve(self) -> Curve:
        """This curve without the cell for unscored rows. The other cells keep their `log_slope`."""
        if not (isinstance(self.cells, RankCells) and self.has_unscored_cell):
            return self
        # Each array has one entry for that cell, or for its node, at the end of every axis.
        arrays = {
            name: values[(slice(-1),) * values.ndim]
            for name in self.__dataclass_fields__
            if isinstance(values := getattr(self, name), np.ndarray)
        }
        return replace(self, cells=replace(self.cells, has_unscored_cell=False), **arrays)  # type: ignore[arg-type]

    def _with_observed_ratios(self) -> Curve:
        """Return this curve of hard predictions, with g from the unsmoothed class counts.

        The root is then the adjusted count: (flagged share - FPR) / (TPR - FPR).
        """
        is_occupied = self.row_counts > 0
        shares = [counts[is_occupied] / counts.sum() for counts in (self.positives, self.negatives)]
        log_ratios = np.log(shares[0] + _MIN_CLASS_SHARE) - np.log(shares[1] + _MIN_CLASS_SHARE)
        return replace(
            self, log_slope=self.design_matrix @ log_ratios * (log_ratios[1] > log_ratios[0])
        )

    @property
    def is_hard(self) -> bool:
        """Whether the scores are hard predictions: they have two values."""
        return len(self.nodes) == 2 + self.has_unscored_cell and isinstance(self.cells, RankCells)

    @cached_property
    def finite_log_slope(self) -> np.ndarray:
        """`log_slope`, with add-one smoothing for hard predictions, where a count may be 0."""
        if not self.is_hard:
            return self.log_slope
        if self.has_unscored_cell:
            scored = self.scored_curve
            shift = logit(scored.sample_prevalence) - logit(self.sample_prevalence)
            return np.append(scored.finite_log_slope + shift, self.log_slope[-1])
        is_occupied = self.row_counts > 0
        shares = [
            (counts[is_occupied] + 1) / (counts.sum() + 2)
            for counts in (self.positives, self.negatives)
        ]
        log_ratios = np.log(shares[0] / shares[1])
        return self.design_matrix @ log_ratios * (log_ratios[1] > log_ratios[0])

    @property
    def is_sampled_by_class(self) -> bool:
        """Whether p₀ is unknown: the rates were published, or the classes are of equal size."""
        size_difference = abs(self.positives.sum() - self.negatives.sum())
        is_balanced = self.stated_prevalence is None and size_difference <= max(
            1, _EQUAL_SIZE_TOLERANCE * self.row_counts.sum()
        )
        return is_balanced or self.origin == "published"

    def with_log_odds(self, log_odds: np.ndarray) -> Curve:
        """Return this curve with `log_odds`, shifted to reproduce the sample's prevalence."""
        if np.ptp(log_odds) == 0:
            return replace(self, log_slope=np.zeros_like(log_odds))
        shift = solve_intercept(log_odds, self.row_counts, self.sample_prevalence)
        return replace(self, log_slope=log_odds + shift - logit(self.sample_prevalence))

    def compute_log_relative_odds(self, values: np.ndarray) -> np.ndarray:
        """Return log λ₀ for values from `cells.read_scores`."""
        return -self.log_slope[self.cells.locate_cells(values)]

    @property
    def row_counts(self) -> np.ndarray:
        return self.positives + self.negatives

    @property
    def ranked_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """`positives` and `negatives` in order of `log_slope`, as an ROC curve needs them."""
        if not self.isolated_cells.size:
            return self.positives, self.negatives
        order = np.argsort(self.log_slope, kind="stable")
        return self.positives[order], self.negatives[order]

    @property
    def node_log_slope(self) -> np.ndarray:
        """`log_slope`, interpolated to the nodes."""
        order = np.argsort(self.positions, kind="stable")
        return np.interp(self.nodes, self.positions[order], self.log_slope[order])

    @property
    def is_singleton(self) -> np.ndarray:
        """Whether each cell holds a single row of the reference."""
        return (self.row_counts if self.unweighted_counts is None else self.unweighted_counts) == 1

    @property
    def sample_prevalence(self) -> float:
        """The share of positives in the fitted rows, which sets the curve's intercept."""
        return float(self.positives.sum() / self.row_counts.sum())

    @property
    def prevalence(self) -> float:
        """p₀, the prevalence in the population that the reference came from."""
        return self.stated_prevalence or self.sample_prevalence

    @cached_property
    def design_matrix(self) -> np.ndarray:
        """The matrix that interpolates from the nodes to the cells."""
        return spline.build_basis(self.positions, self.nodes)

    @cached_property
    def fitted_rates(self) -> np.ndarray:
        """The share of positives in each cell under the unconstrained fit."""
        return expit(
            self.design_matrix @ self.unconstrained_log_slope + logit(self.sample_prevalence)
        )

    @cached_property
    def slope_covariance(self) -> np.ndarray:
        """The covariance of g at the nodes, given the class sizes (Prentice and Pyke 1979)."""
        values, vectors = np.linalg.eigh(
            self.covariance - 1 / self.positives.sum() - 1 / self.negatives.sum()
        )
        return vectors * values.clip(min=0) @ vectors.T

    def draw_errors(
        self, count: int, rng: np.random.Generator, *, include_intercept: bool = False
    ) -> np.ndarray:
        """Draw errors of g at the nodes, which include that of p₀ if `include_intercept`."""
        values, vectors = np.linalg.eigh(
            self.covariance if include_intercept else self.slope_covariance
        )
        # The symmetric square root is unique, so a seed gives the same draws with any LAPACK.
        square_root = vectors * np.sqrt(values.clip(min=0)) @ vectors.T
        return rng.standard_normal((count, len(values))) @ square_root

    def compute_band(self, centre: np.ndarray, below: np.ndarray, above: np.ndarray) -> np.ndarray:
        """Return the probability and its two bounds as rows, with a column for each cell.

        `centre` has the log odds by cell. `below` and `above` are the distances from it to the
        bounds, by node.
        """
        low, high = (self.compute_monotone_bound(centre, distance) for distance in (-below, above))
        return expit([centre, np.minimum(low, centre), np.maximum(high, centre)])

    def compute_monotone_bound(self, centre: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """Return the isotonic regression of the bound at `distance` from `centre`."""
        bound = centre + self.design_matrix @ distance
        ordered = np.delete(np.arange(len(bound)), self.isolated_cells)
        bound[ordered] = isotonic_regression(
            bound[ordered], weights=self.row_counts[ordered] + 0.5
        ).x
        return bound


def solve_intercept(
    log_odds: np.ndarray, counts: np.ndarray, target: float | np.ndarray
) -> np.ndarray:
    """Return the shift of finite `log_odds` that makes the mean probability equal `target`.

    Leading axes are solved together, by Newton's method with bisection as a fallback.
    """
    shares, target_logit = counts / counts.sum(), logit(target)
    low, high = target_logit - log_odds.max(axis=-1), target_logit - log_odds.min(axis=-1)
    shift = (target_logit - logit(expit(log_odds) @ shares)).clip(low, high)
    for _ in range(200):
        rates = expit(log_odds + shift[..., None])
        mean = rates @ shares
        residual = logit(mean) - target_logit
        if np.all((np.abs(residual) < 1e-13) | (high - low < 1e-13)):
            break
        low, high = np.where(residual < 0, shift, low), np.where(residual > 0, shift, high)
        with np.errstate(all="ignore"):
            newton_shift = shift - residual * mean * (1 - mean) / (rates * (1 - rates) @ shares)
        shift = np.where(
            (low <= newton_shift) & (newton_shift <= high), newton_shift, (low + high) / 2
        )
    return shift


def compute_auc(positives: np.ndarray, negatives: np.ndarray) -> tuple[float, float]:
    """Return the AUC and DeLong's standard error, for cells ordered towards the positive class."""
    positive_shares, negative_shares = positives / positives.sum(), negatives / negatives.sum()
    negatives_below = np.cumsum(negative_shares) - negative_shares / 2
    positives_above = 1 - np.cumsum(positive_shares) + positive_shares / 2
    area = float(positive_shares @ negatives_below)
    variance = positive_shares @ (negatives_below - area) ** 2 / max(positives.sum() - 1, 1)
    variance += negative_shares @ (positives_above - area) ** 2 / max(negatives.sum() - 1, 1)
    return area, float(np.sqrt(variance))
