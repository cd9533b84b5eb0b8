"""Counts by group, score cell and class, which the dataset-shift model is fitted to.

`bayes_prior.reference` defines group, cell, fine cell, hard predictions and effective count.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayes_prior.reference import terms
from bayes_prior.reference.class_odds import ClassOdds, normalize_rows
from bayes_prior.reference.clusters import GroupCorrelations
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.grouping import Layout
from bayes_prior.reference.population import Group
from bayes_prior.reference.scales import GivenOdds, RankCells
from bayes_prior.reference.score_cells import (
    CellSums,
    Odds,
    compute_fine_probabilities,
    convert_log_odds,
    count_reference_rows,
    list_unscored_cells,
    merge_fine_cells,
    sum_by_index,
    weight_probabilities,
)

_MAX_CLASSES_WITH_FREE_CONFUSION = 12
"""With more classes, the confusion matrix is too sparse, so its entries share one error rate."""
_FLAT_PRIOR_SD = np.pi / np.sqrt(3)
"""The standard deviation of the log odds of a uniform prevalence."""


@dataclass(frozen=True)
class ReferenceCells:
    """The reference in score cells. The first axis has an entry for each separate reference.

    There are several if segments or versions have their own. Those with fewer cells are padded.

    Attributes
    ----------
    cell_indices
        For each reference, the cell of each fine cell.
    counts
        The labelled rows by cell and class. All 0 without a labelled reference.
    log_probabilities
        The log of the mean calibrated probability, by cell and class.
    is_used
        False in the padding.
    is_on_curve
        Whether the cell's probability follows the calibration curve. False in the padding, for
        unscored rows and, with up to 12 classes, wherever `is_categorical` is True.
    is_categorical
        Whether a cell is a category rather than a range of scores: a hard prediction, a verdict,
        one of `Curve.isolated_cells`, or the unscored rows.
    class_log_ratios
        By class, the log of the stated prevalence over the sample's. 0 if none was stated. With
        versions, the mean prevalence of their references is taken as stated.
    selection_gap
        How far the reference seems to have been drawn by class, in log odds. It is the root mean
        square, over references, of the larger of two values: the distance between the labels' class
        shares and the mean scores (0 if the scores are not probabilities), and `_FLAT_PRIOR_SD`
        times exp(-χ² / 2), where χ² tests for equal class sizes. A reference contributes 0 if its
        prevalence was stated, and a published test contributes `_FLAT_PRIOR_SD`.
    is_ranks_only
        Whether `log_probabilities` come from the normal scores of ranks, without a reference.
    is_unscored
        True in the cell of rows that have no score or verdict. None if there is no such cell.
    """

    cell_indices: tuple[np.ndarray, ...]
    counts: np.ndarray
    log_probabilities: np.ndarray
    is_used: np.ndarray
    is_on_curve: np.ndarray
    is_categorical: np.ndarray
    class_log_ratios: np.ndarray
    selection_gap: float
    is_ranks_only: bool
    is_unscored: np.ndarray | None = None


@dataclass(frozen=True)
class Covariates:
    """The covariates' names, and their values by group and covariate."""

    names: tuple[str, ...]
    values: np.ndarray


@dataclass(frozen=True)
class Ratings:
    """Labels from imperfect raters. A term is one pattern of verdicts in one cell of a group.

    Attributes
    ----------
    groups, cells, counts
        Each term's group, cell and effective number of rows.
    verdicts
        By term and rater, the index of the class that the rater chose, or -1 for no verdict.
    stated_errors
        By class and verdict, the counts that a stated sensitivity and specificity amount to.
    """

    rater_names: tuple[str, ...]
    groups: np.ndarray
    cells: np.ndarray
    verdicts: np.ndarray
    counts: np.ndarray
    stated_errors: np.ndarray | None


@dataclass(frozen=True)
class CountTable:
    """The population in score cells. The first axis is the group.

    Counts are effective numbers of rows, so weights and ids make them fractional.

    Attributes
    ----------
    reference, reference_indices
        The references, and each group's index along their first axis.
    segment_indices, period_indices, times
        Each group's segment, period, and time in units of the median step.
    row_totals, weight_totals
        Each group's number of rows, and their weight.
    row_counts
        All rows by cell, whether labelled or not.
    label_counts
        The labelled rows by cell and class.
    unlabelled_counts, unlabelled_shares
        The unlabelled rows by cell: their number, and their share of the group's weight.
    labelled_shares
        The share of the group's weight that is labelled as each class.
    label_offsets, unlabelled_offsets
        By cell and class, the log mean calibrated probability of those rows, less that of all the
        group's rows in the cell. They adjust for labels that were chosen by score within a cell.
    root_offsets
        By cell and class, the log of the mean square root of the calibrated probabilities, less the
        log square root of their mean. It is 0 if they are equal, and otherwise negative.
    row_inflation, label_inflation, error_correlations
        Ids that recur in several groups correlate the groups' sampling errors. The model multiplies
        the counts of rows and of labels by the two inflation factors, which leaves the independent
        part of the error. The correlated part is added to the draws afterwards.
    covariates, ratings
        None unless given. With `ratings`, `label_counts` has the raters' most frequent verdicts.
    """

    reference: ReferenceCells
    reference_indices: np.ndarray
    segment_indices: np.ndarray
    period_indices: np.ndarray
    times: np.ndarray
    row_totals: np.ndarray
    weight_totals: np.ndarray
    row_counts: np.ndarray
    label_counts: np.ndarray
    unlabelled_counts: np.ndarray
    unlabelled_shares: np.ndarray
    labelled_shares: np.ndarray
    label_offsets: np.ndarray
    unlabelled_offsets: np.ndarray
    root_offsets: np.ndarray
    row_inflation: np.ndarray
    label_inflation: float
    error_correlations: np.ndarray
    covariates: Covariates | None = None
    ratings: Ratings | None = None

    @property
    def layout(self) -> Layout:
        return Layout(self.segment_indices, self.period_indices, self.times)

    @property
    def log_probabilities(self) -> np.ndarray:
        """The reference's log probabilities, by group, cell and class."""
        return self.reference.log_probabilities[self.reference_indices]

    @property
    def unscored_counts(self) -> np.ndarray:
        """The part of `row_counts` that is in the cell of rows without a score."""
        if (is_unscored := self.reference.is_unscored) is None:
            return np.zeros(self.row_counts.shape)
        return self.row_counts * is_unscored[self.reference_indices]

    @property
    def is_scored(self) -> np.ndarray:
        """By reference and cell, whether the cell is for rows that have a score."""
        is_unscored = self.reference.is_unscored
        return self.reference.is_used & (True if is_unscored is None else ~is_unscored)

    def forget_labels(self) -> CountTable:
        """Return a table in which every row's class is uncertain. `label_counts` is unchanged."""
        return replace(
            self,
            unlabelled_counts=self.row_counts,
            unlabelled_shares=normalize_rows(self.row_counts),
            labelled_shares=0 * self.labelled_shares,
            unlabelled_offsets=0 * self.unlabelled_offsets,
        )


def sum_binary_cells(group: Group) -> CellSums:
    """Convert a two-class group's summaries to sums by fine cell."""
    sums, label_sums = group.sums, group.label_sums
    if isinstance(odds := group.odds, GivenOdds):
        intercept = np.log((odds.prevalence or 0.5) / (1 - (odds.prevalence or 0.5)))
        summaries = sums[:, 0].sum(axis=0), sums[0, 0], label_sums[:, 0].sum(axis=0)
        probabilities = convert_log_odds(
            intercept - np.array(list(map(terms.compute_bin_means, summaries)))
        )
        sums, label_sums = terms.get_bin_weights(sums), terms.get_bin_weights(label_sums)
    else:
        probabilities = compute_fine_probabilities(odds)[None]
    mass = np.array([sums[:, 0].sum(axis=0), sums[0, 0], label_sums[:, 0].sum(axis=0)])
    probability_sums = weight_probabilities(mass.T, probabilities.swapaxes(0, 1))
    by_cell, labels_by_cell = sums.T, label_sums.T
    return CellSums(
        by_cell[:, 0], by_cell[:, 1], labels_by_cell[:, 0], labels_by_cell[:, 1], probability_sums
    )


def build_count_table(
    segment_odds: Sequence[Odds],
    reference_indices: np.ndarray,
    group_sums: Sequence[CellSums],
    row_totals: np.ndarray,
    layout: Layout,
    correlations: Sequence[GroupCorrelations],
    *,
    is_aligned: bool = False,
) -> CountTable:
    """Merge fine cells, and convert sums of weights to effective counts.

    `segment_odds` has each segment's reference, and `reference_indices` each group's index in it.
    References that no group uses are dropped. `correlations` has an entry for each class, or one.
    If `is_aligned`, as it is for versions, their mean prevalence becomes the p₀ of all references.
    """
    used, reference_indices = np.unique(reference_indices, return_inverse=True)
    reference = _build_reference_cells([segment_odds[index] for index in used], group_sums)
    if is_aligned:
        sample_shares = normalize_rows(reference.counts.sum(axis=1))
        mean_shares = (sample_shares * np.exp(reference.class_log_ratios)).mean(axis=0)
        reference = replace(reference, class_log_ratios=np.log(mean_shares / sample_shares))
    cell_count = reference.counts.shape[1]
    groups = [
        _count_group(
            sums.merge_cells(reference.cell_indices[index], cell_count),
            np.exp(reference.log_probabilities[index]),
        )
        for sums, index in zip(group_sums, reference_indices, strict=True)
    ]
    by_group: dict[str, Any] = {name: np.array([x[name] for x in groups]) for name in groups[0]}
    return CountTable(
        reference,
        reference_indices,
        layout.segments,
        layout.periods,
        layout.times,
        np.asarray(row_totals, float),
        row_inflation=1 / (1 - np.min([x.minimum for x in correlations], axis=0)),
        label_inflation=1 / (1 - min(x.overall_minimum for x in correlations)),
        error_correlations=np.max([x.mean for x in correlations], axis=0),
        **by_group,
    )


def _build_reference_cells(
    segment_odds: Sequence[Odds], group_sums: Sequence[CellSums]
) -> ReferenceCells:
    segments = [_merge_reference(odds, group_sums) for odds in segment_odds]
    cell_count = max(len(counts) for _, counts, *_ in segments)

    def pad_cells(values: np.ndarray, fill: float = 0) -> np.ndarray:
        widths = [(0, cell_count - len(values))] + [(0, 0)] * (values.ndim - 1)
        return np.pad(values, widths, constant_values=fill)

    cell_indices, counts, probabilities, is_on_curve, is_categorical = zip(*segments, strict=True)
    class_count, is_unscored = counts[0].shape[1], np.zeros((len(segments), cell_count), bool)
    for row, odds, indices in zip(is_unscored, segment_odds, cell_indices, strict=True):
        row[indices[list_unscored_cells(odds)]] = True
    gaps = [
        max(_measure_selection_gap(odds), _FLAT_PRIOR_SD * _measure_class_balance(odds, table))
        for odds, table in zip(segment_odds, counts, strict=True)
        if not isinstance(odds, GivenOdds)
    ]
    return ReferenceCells(
        cell_indices=cell_indices,
        counts=np.array([pad_cells(x) for x in counts]),
        log_probabilities=np.log([pad_cells(x, 1 / class_count) for x in probabilities]),
        is_used=np.array([pad_cells(np.ones(len(x), bool)) for x in counts]),
        is_on_curve=np.array([pad_cells(x) for x in is_on_curve]) & ~is_unscored,
        is_categorical=np.array([pad_cells(x, True) for x in is_categorical]) | is_unscored,
        class_log_ratios=np.array([_compute_class_log_ratios(odds) for odds in segment_odds]),
        selection_gap=float(np.sqrt(np.sum(np.square(gaps)) / len(segment_odds))),
        is_ranks_only=getattr(segment_odds[0], "origin", None) == "population",
        is_unscored=is_unscored if is_unscored.any() else None,
    )


def _merge_reference(odds: Odds, group_sums: Sequence[CellSums]) -> tuple[np.ndarray, ...]:
    """Merge one reference's fine cells into cells of about equal weight.

    The reference's rows are weighted so that its classes have equal totals. Without a labelled
    reference, the population's rows are used. Returns the `cell_indices`, `counts`, probabilities,
    `is_on_curve` and `is_categorical` of `ReferenceCells`.
    """
    if reference_rows := count_reference_rows(odds):
        counts, probabilities = reference_rows
        mass = (counts / counts.sum(axis=0)).sum(axis=1)
    else:
        probabilities = np.sum([sums.probabilities[:, 0] for sums in group_sums], axis=0)
        counts, mass = np.zeros_like(probabilities), probabilities.sum(axis=1)
    cell_indices = merge_fine_cells(odds, mass)
    cell_count = cell_indices.max() + 1
    is_hard = not isinstance(odds, GivenOdds) and odds.is_hard and reference_rows is not None
    is_categorical = np.full(cell_count, is_hard or getattr(odds, "is_categorical", False))
    if isinstance(odds, Curve):
        is_categorical[cell_indices[odds.isolated_cells]] = True
    return (
        cell_indices,
        sum_by_index(counts, cell_indices, cell_count),
        normalize_rows(sum_by_index(probabilities, cell_indices, cell_count)),
        ~is_categorical | (counts.shape[1] > _MAX_CLASSES_WITH_FREE_CONFUSION),
        is_categorical,
    )


def _compute_class_log_ratios(odds: Odds) -> np.ndarray:
    if isinstance(odds, ClassOdds):
        stated = odds.prevalence if odds.stated_prevalence is None else odds.stated_prevalence
        return np.log(stated / odds.prevalence)
    if isinstance(odds, GivenOdds) or odds.origin == "population":
        return np.zeros(2)
    p0, sample = odds.prevalence, odds.sample_prevalence
    return np.log([(1 - p0) / (1 - sample), p0 / sample])


def _measure_class_balance(odds: Curve | ClassOdds, counts: np.ndarray) -> float:
    """Return exp(-χ² / 2), where χ² is Pearson's statistic for classes of equal size.

    It is 1 for a published test, and otherwise 0 if p₀ was stated or there are no labels.
    """
    if getattr(odds, "origin", None) == "published":
        return 1.0
    sizes = counts.sum(axis=0)
    if odds.stated_prevalence is not None or not sizes.any():
        return 0.0
    return float(np.exp(-((sizes - sizes.mean()) ** 2).sum() / sizes.mean() / 2))


def _measure_selection_gap(odds: Curve | ClassOdds) -> float:
    """Return the distance in log odds between the reference's class shares and its mean scores.

    It is 0 if p₀ was stated, or if the scores are not the probabilities of a labelled sample.
    """
    if odds.stated_prevalence is not None or odds.is_hard:
        return 0.0
    if isinstance(odds, ClassOdds):
        if odds.scores is None:
            return 0.0
        mean_scores, shares = odds.scores.mean(axis=0), odds.prevalence
    else:
        if odds.origin != "sample" or not isinstance(odds.cells, RankCells):
            return 0.0
        knots = odds.cells.sign * odds.cells.knots
        if knots.min() < 0 or knots.max() > 1:
            return 0.0
        sign = odds.cells.sign
        odds = odds.scored_curve
        scores = np.interp(np.arange(len(odds.row_counts)), 2 * np.arange(len(knots)) + 1, knots)
        mean_score = np.average(scores, weights=odds.row_counts)
        mean_scores = np.array([1 - mean_score, mean_score])[::sign]
        shares = np.array([1 - odds.sample_prevalence, odds.sample_prevalence])
    return float(np.sqrt(2 * np.var(np.log((mean_scores + 1e-12) / shares), ddof=1)))


def _count_group(sums: CellSums, cell_probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """Return one group's fields of `CountTable`, with sums of weights as effective counts."""
    weights, squares = sums.weights, sums.squares
    row_sums, unlabelled_sums, label_sums, root_sums = sums.probabilities.swapaxes(0, 1)
    weight_total = weights.sum()
    # Label weights that add up to more than the rows given imply rows that were not given. Those
    # are distributed as the labelled rows, in proportion to the label weight less 1.
    implied = (sums.label_weights - weights[:, 1:]).clip(0)
    implied_fraction = max(sums.label_weights.sum() - weight_total, 0) / (implied.sum() or 1)
    implied, label_mass = implied_fraction * implied, sums.label_weights.sum(axis=1)
    row_weights = weights.sum(axis=1) + implied.sum(axis=1)
    row_squares = squares.sum(axis=1) + implied_fraction**2 * (
        sums.label_squares - squares[:, 1:]
    ).sum(axis=1).clip(0)
    all_probabilities = (
        row_sums + label_sums * _divide_or_zero(implied.sum(axis=1), label_mass)[:, None]
    )

    # Large weights add the most variance in cells that are far from the mean probability.
    mean = row_weights @ cell_probabilities / row_weights.sum()
    influence = ((cell_probabilities - mean) ** 2).sum(axis=1) + 1e-12
    row_scale = min(
        row_weights.sum() / row_squares.sum(), influence @ row_weights / (influence @ row_squares)
    )
    label_scale = _divide_or_zero(label_mass.sum(), sums.label_squares.sum())

    def compute_offsets(probability_sums: np.ndarray) -> np.ndarray:
        is_empty = ~probability_sums.any(axis=1, keepdims=True)
        ratios = [normalize_rows(x + is_empty) for x in (probability_sums, all_probabilities)]
        return np.log(ratios[0] / ratios[1]) * ~is_empty

    # Label weights mean that labelled and unlabelled rows may differ even at equal scores. Every
    # row is then counted as unlabelled, and gets its class probabilities from the weighted labels.
    has_label_weights = not np.array_equal(sums.label_weights, weights[:, 1:])
    is_design_based = has_label_weights and (weights[:, 0].any() or implied.any())
    unlabelled = (row_weights, row_squares) if is_design_based else (weights[:, 0], squares[:, 0])
    roots_of_means = np.sqrt(row_sums * weights.sum(axis=1, keepdims=True))
    return {
        "weight_totals": weight_total,
        "row_counts": row_scale * row_weights,
        "label_counts": label_scale * sums.label_weights,
        "unlabelled_counts": _divide_or_zero(unlabelled[0] ** 2, unlabelled[1]),
        "unlabelled_shares": unlabelled[0] / row_weights.sum(),
        "labelled_shares": weights[:, 1:].sum(axis=0) / weight_total * (not is_design_based),
        "label_offsets": compute_offsets(label_sums),
        "unlabelled_offsets": compute_offsets(unlabelled_sums) * (not is_design_based),
        "root_offsets": np.log((root_sums + 1e-300) / (roots_of_means + 1e-300)),
    }


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The ratio, or 0 where `denominator` is 0."""
    return np.where(denominator > 0, numerator, 0) / np.where(denominator > 0, denominator, 1)
