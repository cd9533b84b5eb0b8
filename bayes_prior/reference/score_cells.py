"""Score cells: the ranges of scores in which the dataset-shift model counts rows.

Rows are first counted in *fine* cells, which are known before any population is read, so that the
counts add across batches. Neighbouring fine cells are then merged into the model's cells.

`bayes_prior.reference` defines group, verdict and unscored row.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import vq
from scipy.special import expit, logit, softmax

from bayes_prior.reference import terms
from bayes_prior.reference.class_odds import ClassOdds, normalize_rows
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.scales import GivenOdds

type Odds = Curve | GivenOdds | ClassOdds
"""One segment's relative odds."""

CELL_COUNT = 12
"""The maximum number of cells, apart from those of isolated scores and unscored rows.

Above two classes it is rounded up to a multiple of the class count, or each verdict is one cell.
"""
MAX_LOG_ODDS = 12.0
"""Calibrated log odds are clipped here, so that labels can contradict a score of 0 or 1."""
_EMPTY_CELL_WEIGHT = 1e-9
_CONFIDENCE_EDGES = expit(np.arange(-4, MAX_LOG_ODDS, 0.25))
"""With more than two classes, the edges of the fine cells in a row's highest class density."""


@dataclass(frozen=True)
class CellSums:
    """One group's sums by fine cell, which is the first axis of every array.

    Attributes
    ----------
    weights, squares
        The rows' weights and squared weights. Column 0 is for unlabelled rows, and column 1 + k for
        rows labelled as class k.
    label_weights, label_squares
        The same for labelled rows by class, with each weight multiplied by the row's label weight.
    probabilities
        By fine cell, kind and class, the weighted sums of the calibrated probabilities. The four
        kinds are all rows, unlabelled rows, labelled rows under their label weights, and the square
        roots of all rows' probabilities.
    """

    weights: np.ndarray
    squares: np.ndarray
    label_weights: np.ndarray
    label_squares: np.ndarray
    probabilities: np.ndarray

    def __add__(self, other: CellSums) -> CellSums:
        return CellSums(*map(np.add, vars(self).values(), vars(other).values(), strict=True))

    def merge_cells(self, cell_indices: np.ndarray, cell_count: int) -> CellSums:
        """Add up the fine cells that have the same entry in `cell_indices`."""
        return CellSums(*(sum_by_index(x, cell_indices, cell_count) for x in vars(self).values()))


def weight_probabilities(masses: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return each entry's contribution to `CellSums.probabilities`.

    The columns of `masses` are an entry's total, unlabelled and labelled weight. `probabilities` is
    by entry, column of `masses` and class, and its middle axis may have length 1.
    """
    roots = masses[:, :1, None] * np.sqrt(probabilities[:, :1])
    return np.concatenate([masses[..., None] * probabilities, roots], axis=1)


def sum_by_index(values: np.ndarray, indices: np.ndarray, size: int) -> np.ndarray:
    """Add up the entries along the first axis of `values` that have the same index."""
    columns = values.reshape(len(values), math.prod(values.shape[1:])).T
    sums = np.column_stack([np.bincount(indices, column, size) for column in columns])
    return sums.reshape(size, *values.shape[1:])


def count_fine_cells(odds: ClassOdds) -> int:
    if odds.verdict_probabilities is not None:
        return len(odds.verdict_probabilities) + odds.has_unscored_cell
    return len(odds.slopes) * (len(_CONFIDENCE_EDGES) + 1) + odds.has_unscored_cell


def list_unscored_cells(odds: Odds) -> np.ndarray:
    """The indices of the fine cells for rows with no verdict: the last cell, or none."""
    if isinstance(odds, GivenOdds) or not odds.has_unscored_cell:
        return np.empty(0, int)
    cell_count = len(odds.positives) if isinstance(odds, Curve) else count_fine_cells(odds)
    return np.array([cell_count - 1])


def locate_fine_cells(odds: Odds, values: np.ndarray) -> np.ndarray:
    """The fine cell of each of `values`, which come from `Reference.read_scores`.

    With 3 or more classes, a fine cell is a categorical verdict, or else a pair of the class
    with the highest density and a range of that density.
    """
    if isinstance(odds, Curve):
        return odds.cells.locate_cells(values)
    if isinstance(odds, GivenOdds):
        return terms.locate_bins(odds.compute_log_relative_odds(values))
    if odds.verdict_probabilities is not None:
        cells = vq(np.nan_to_num(values), odds.verdict_probabilities)[0].astype(int)
    else:
        densities = odds.compute_densities(values)
        predicted = (values if odds.is_hard else densities).argmax(axis=1)
        confidence_indices = np.searchsorted(_CONFIDENCE_EDGES, densities.max(axis=1))
        cells = predicted * (len(_CONFIDENCE_EDGES) + 1) + confidence_indices
    return np.where(np.isnan(values[:, 0]), count_fine_cells(odds) - 1, cells)


def compute_probabilities(odds: Odds, values: np.ndarray) -> np.ndarray:
    """Each row's calibrated class probabilities, at the class shares of the reference sample."""
    if isinstance(odds, Curve):
        return compute_fine_probabilities(odds)[odds.cells.locate_cells(values)]
    if isinstance(odds, GivenOdds):
        return convert_log_odds(
            logit(odds.prevalence or 0.5) - odds.compute_log_relative_odds(values)
        )
    if odds.is_hard:
        # These share one error rate. The dataset-shift model fits the whole confusion matrix.
        class_count, total = len(odds.slopes), odds.confusion_matrix.sum()
        accuracy = (np.trace(odds.confusion_matrix) + 1) / (total + 2)
        is_predicted = values.argmax(axis=1)[:, None] == np.arange(class_count)
        densities = np.where(is_predicted, accuracy, (1 - accuracy) / (class_count - 1))
        is_unscored = np.isnan(values[:, 0])
        densities[is_unscored] = odds.compute_densities(values[is_unscored])
        return normalize_rows(densities * odds.prevalence)
    probabilities = softmax(odds.compute_log_densities(values) + np.log(odds.prevalence), axis=1)
    return normalize_rows(probabilities + np.exp(-MAX_LOG_ODDS))


def compute_fine_probabilities(curve: Curve) -> np.ndarray:
    """The class probabilities in each fine cell. Without a reference, only ranks are used."""
    if curve.origin == "population":
        log_odds = curve.positions.copy()
        log_odds[list_unscored_cells(curve)] = 0
        return convert_log_odds(log_odds)
    return convert_log_odds(curve.finite_log_slope + logit(curve.sample_prevalence))


def convert_log_odds(log_odds: np.ndarray) -> np.ndarray:
    """The probabilities of the negative and the positive class, along a new last axis."""
    return expit(log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)[..., None] * [-1, 1])


def count_reference_rows(odds: Odds) -> tuple[np.ndarray, np.ndarray] | None:
    """A labelled reference's counts by fine cell and class, and its sums of probabilities.

    The cell for unscored rows has a positive sum even if it is empty, so that its mean is defined.
    """
    unscored = list_unscored_cells(odds)
    if isinstance(odds, Curve) and odds.origin != "population":
        counts, sizes = np.column_stack([odds.negatives, odds.positives]), 1.0 * odds.row_counts
        sizes[unscored] += _EMPTY_CELL_WEIGHT
        return counts, sizes[:, None] * compute_fine_probabilities(odds)
    if isinstance(odds, ClassOdds) and odds.scores is not None and odds.labels is not None:
        indices, size = locate_fine_cells(odds, odds.scores), count_fine_cells(odds)
        counts = sum_by_index(np.eye(len(odds.slopes))[odds.labels], indices, size)
        sums = sum_by_index(compute_probabilities(odds, odds.scores), indices, size)
        if odds.unscored_counts is not None:
            counts[unscored] = odds.unscored_counts
            probabilities = compute_probabilities(odds, np.full((1, len(odds.slopes)), np.nan))
            sums[unscored] = (odds.unscored_counts.sum() + _EMPTY_CELL_WEIGHT) * probabilities
        return counts, sums
    return None


def merge_fine_cells(odds: Odds, mass: np.ndarray) -> np.ndarray:
    """The model's cell for each fine cell. Cells have about equal `mass`, and none is empty.

    An isolated score keeps a cell of its own. Above two classes, no cell spans two predicted
    classes or verdicts. Unscored rows have the last cell, which is the one that may be empty.
    """
    unscored = list_unscored_cells(odds)
    fine_count = len(mass) - len(unscored)
    if isinstance(odds, ClassOdds):
        block_count = len(odds.slopes) if odds.verdict_probabilities is None else fine_count
        blocks = np.split(np.arange(fine_count), block_count)
        cells_per_block = -(-CELL_COUNT // block_count)
    else:
        isolated = odds.scored_curve.isolated_cells if isinstance(odds, Curve) else np.empty(0, int)
        ordered = np.delete(np.arange(fine_count), isolated)
        if isinstance(odds, GivenOdds):
            ordered = terms.order_bins()
        blocks, cells_per_block = [ordered, *isolated[:, None]], CELL_COUNT
    # The rows of a block without mass are counted in the first cell.
    cell_indices, cell_count = np.zeros(len(mass), np.int64), 0
    for block in blocks:
        if not (occupied := np.flatnonzero(mass[block])).size:
            continue
        shares = mass[block][occupied] / mass[block].sum()
        quantiles = ((np.cumsum(shares) - shares / 2) * cells_per_block).astype(int)
        ranks = np.unique(quantiles, return_inverse=True)[1]
        if len(occupied) <= cells_per_block:
            ranks = np.arange(len(occupied))
        midpoints = (occupied[1:] + occupied[:-1]) / 2
        nearest = np.searchsorted(midpoints, np.arange(len(block)))
        cell_indices[block] = cell_count + ranks[nearest]
        cell_count += ranks[-1] + 1
    cell_indices[unscored] = cell_count
    return cell_indices


def find_bin_starts(shares: np.ndarray, min_share: float) -> np.ndarray:
    """Return the first cell of each bin. A bin takes adjacent cells until it has `min_share`.

    A remainder of less than 0.4 times `min_share` joins the last bin.
    """
    cumulative = np.cumsum(shares)
    ends = np.searchsorted(cumulative, np.append(0, cumulative) + min_share)
    has_next_bin = np.append(1 - cumulative >= 0.4 * min_share, False)[ends].tolist()
    next_starts, starts = (ends + 1).tolist(), [0]
    while has_next_bin[starts[-1]]:
        starts.append(next_starts[starts[-1]])
    return np.array(starts)
