"""Design effects and correlations between groups, from rows that share an id.

A design effect is the variance of a sum of clustered rows, divided by that of independent rows
(Kish 1965). A group is a segment, a period or a pair of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, logit, ndtri, stdtrit

from bayes_prior.reference.curve import Curve
from bayes_prior.reference.scales import GivenOdds


def approximate_probabilities(odds: Curve | GivenOdds, values: np.ndarray) -> np.ndarray:
    """Approximate each row's probability of being positive. Without a reference, use its rank."""
    if isinstance(odds, Curve) and odds.origin == "population":
        return expit(2 * odds.positions)[odds.cells.locate_cells(values)]
    return expit(logit(odds.prevalence or 0.5) - odds.compute_log_relative_odds(values))


@dataclass(frozen=True)
class IdSums:
    """Weighted sums of variables by id. The first variable is the constant 1.

    Attributes
    ----------
    ids, sums
        Each distinct id, and the weighted sums of its rows.
    products
        The sums of products of the variables, under squared weights.
    """

    ids: np.ndarray
    sums: np.ndarray
    products: np.ndarray

    @classmethod
    def from_rows(
        cls, ids: np.ndarray, values: Sequence[np.ndarray], weights: np.ndarray, squares: np.ndarray
    ) -> IdSums:
        table = np.column_stack([np.ones(len(ids)), *values])
        return cls(*_sum_by_id(ids, weights[:, None] * table), table.T * squares @ table)

    def __add__(self, other: IdSums) -> IdSums:
        joined = _sum_by_id(np.append(self.ids, other.ids), np.vstack([self.sums, other.sums]))
        return IdSums(*joined, self.products + other.products)

    def compute_residual_coefficients(self, *, regressed: bool = False) -> np.ndarray:
        """Return the linear combination of the variables that is the last one minus its mean.

        If `regressed`, it is the last one's centred residual from a regression on the others.
        """
        totals, coefficients = self.sums.sum(axis=0), np.eye(len(self.products))[-1]
        if regressed:
            coefficients[:-1] = -np.linalg.lstsq(self.products[:-1, :-1], self.products[:-1, -1])[0]
        coefficients[0] -= totals @ coefficients / (totals[0] or 1)
        return coefficients

    def compute_design_effect(self, *, regressed: bool = False) -> float:
        """Return the design effect, at least 1, with a Student's t correction for few ids."""
        coefficients = self.compute_residual_coefficients(regressed=regressed)
        id_count = np.count_nonzero(self.sums[:, 0])
        independent_variance = coefficients @ self.products @ coefficients
        if id_count < 2 or independent_variance <= 1e-12 * self.products[0, 0]:
            return 1.0
        effect = ((self.sums @ coefficients) ** 2).sum() / independent_variance
        if effect <= 1 + 1e-9:
            return 1.0
        t_correction = (
            (stdtrit(id_count - 1, 0.975) / ndtri(0.975)) ** 2 * id_count / (id_count - 1)
        )
        return float(1 + (effect - 1) * t_correction)


def _sum_by_id(ids: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes, unique_ids = pd.factorize(ids)
    return unique_ids, np.column_stack(
        [np.bincount(codes, column, len(unique_ids)) for column in table.T]
    )


@dataclass(frozen=True)
class Clusters:
    """One group's sums by id: of scores in `all_rows`, and scores and labels in `labelled_rows`."""

    all_rows: IdSums
    labelled_rows: IdSums

    @classmethod
    def from_rows(
        cls,
        ids: np.ndarray,
        probabilities: np.ndarray,
        labels: np.ndarray | None,
        weights: np.ndarray | None,
        squares: np.ndarray | None,
    ) -> Clusters:
        """Sum rows whose `labels` are 1, 0, or -1 if missing. `weights` of None means 1."""
        if weights is None or squares is None:
            weights = squares = np.ones(len(ids))
        labels = np.full(len(ids), -1) if labels is None else labels
        is_labelled = labels >= 0
        return cls(
            IdSums.from_rows(ids, [probabilities], weights, squares),
            IdSums.from_rows(
                ids[is_labelled],
                [probabilities[is_labelled], labels[is_labelled]],
                weights[is_labelled],
                squares[is_labelled],
            ),
        )

    def __add__(self, other: Clusters) -> Clusters:
        return Clusters(self.all_rows + other.all_rows, self.labelled_rows + other.labelled_rows)

    def compute_design_effects(self) -> tuple[float, float]:
        """Return the design effects of the scores and of the labels.

        With few labels, the second is that of the labels' residuals given the scores. As the
        labelled share grows to 1, it rises to that of the labels themselves, if that is larger.
        """
        score_effect = self.all_rows.compute_design_effect()
        residual_effect = self.labelled_rows.compute_design_effect(regressed=True)
        labelled_share = self.labelled_rows.sums[:, 0].sum() / self.all_rows.sums[:, 0].sum()
        return score_effect, residual_effect + labelled_share * max(
            self.labelled_rows.compute_design_effect() - residual_effect, 0
        )


@dataclass(frozen=True)
class GroupCorrelations:
    """Correlations between groups' sampling errors, caused by ids that recur across groups.

    Attributes
    ----------
    mean, minimum
        For each group, the mean and the minimum correlation between two groups of its block (see
        `Layout.blocks`). If `overall_minimum` is positive, `minimum` equals it.
    overall_minimum
        The minimum correlation between any two groups: of their scores, of their labels, or of the
        labels' residuals given the scores. 0 if there are several blocks.
    """

    mean: np.ndarray
    minimum: np.ndarray
    overall_minimum: float = 0.0

    @classmethod
    def from_clusters(cls, clusters: Sequence[Clusters], blocks: np.ndarray) -> GroupCorrelations:
        mean, minimum = np.zeros((2, len(blocks)))
        if len(clusters) < 2:
            return cls(mean, minimum)
        errors = _build_error_matrix([group.all_rows for group in clusters], regressed=False)
        for block in np.unique(blocks):
            in_block = blocks == block
            mean[in_block], minimum[in_block] = _summarize_correlations(
                errors[:, np.flatnonzero(in_block)]
            )
        residual_errors = _build_error_matrix(
            [group.labelled_rows for group in clusters], regressed=True
        )
        overall_minimum = 0.0
        if not blocks.any():
            label_errors = _build_error_matrix(
                [group.labelled_rows for group in clusters], regressed=False
            )
            overall_minimum = min(
                minimum[0],
                _summarize_correlations(residual_errors)[1],
                _summarize_correlations(label_errors)[1],
            )
        if overall_minimum > 0:
            # Otherwise scores and labels together could be more informative than full labelling.
            minimum[:] = overall_minimum
        return cls(mean, minimum, overall_minimum)


def _summarize_correlations(errors: sparse.csc_array) -> tuple[float, float]:
    """Return the mean and the minimum correlation between two columns, clipped below at 0."""
    covariance = (errors.T @ errors).toarray()
    deviations = np.sqrt(covariance.diagonal()) + 1e-150
    pairs = (covariance / np.outer(deviations, deviations))[np.triu_indices(len(deviations), 1)]
    if not pairs.size:
        return 0.0, 0.0
    return float(pairs.mean().clip(0, 1)), float(pairs.min().clip(0, 0.99))


def _build_error_matrix(group_sums: Sequence[IdSums], *, regressed: bool) -> sparse.csc_array:
    """Return each id's contribution to each group's error, with a row for each id."""
    rows, unique_ids = pd.factorize(np.concatenate([sums.ids for sums in group_sums]))
    columns = np.repeat(np.arange(len(group_sums)), [len(sums.ids) for sums in group_sums])
    values = np.concatenate(
        [sums.sums @ sums.compute_residual_coefficients(regressed=regressed) for sums in group_sums]
    )
    return sparse.csc_array((values, (rows, columns)), (len(unique_ids), len(group_sums)))
