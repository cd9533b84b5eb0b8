"""The population's share of rows in each score cell, and the fitted mixture of the classes.

`curves` defines groups, score cells and fine cells.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from bayes_prior.plot_data.score_axes import (
    ScoreAxis,
    convert_to_scores,
    format_scores,
    relabel_score_axis,
)
from bayes_prior.plot_data.selection import compute_group_band, select_first_version
from bayes_prior.prevalence.equations import compute_softmax
from bayes_prior.reference.scales import GivenOdds
from bayes_prior.reference.terms import locate_bins
from bayes_prior.results.posterior import Posterior
from bayes_prior.results.rows import get_group_odds


@dataclass(frozen=True)
class MixtureData:
    """Shares of all rows by score cell. `positive` and `negative` together add up to 1."""

    score_axis: ScoreAxis
    population: np.ndarray
    positive: np.ndarray
    negative: np.ndarray


def compute_mixture_data(result: Posterior, index: int) -> MixtureData:
    """Return the mixture of the group at `index`.

    With more than two classes, `index` is a class, compared with the rest over all groups.
    """
    counts, is_binary = result.counts, result.class_count == 2
    reference_index = counts.reference_indices[index if is_binary else 0]
    cells = np.flatnonzero(counts.reference.is_used[reference_index])
    shares = counts.row_counts / counts.row_counts.sum(axis=1, keepdims=True)
    is_unscored = np.zeros(shares.shape[1], bool)
    if counts.reference.is_unscored is not None:
        is_unscored = counts.reference.is_unscored[reference_index]
    if is_binary:
        median = compute_group_band(result, index)[0]
        population, prevalences, class_index = shares[index], np.array([1 - median, median]), 1
        title, labels = _label_binary_cells(result, index, cells)
    else:
        weights, prevalences = select_first_version(result)
        shares *= weights[:, None] / weights.sum()
        population, class_index = shares.sum(axis=0), index
        probabilities = np.exp(counts.reference.log_probabilities[reference_index, :, index])
        cells = cells[np.lexsort((probabilities[cells], is_unscored[cells]))]
        title = "Score cell, by its mean probability of the class"
        labels = tuple("No verdict" if is_unscored[x] else f"{probabilities[x]:.2g}" for x in cells)
    if (class_counts := counts.reference.counts[reference_index]).any():
        joint = class_counts / class_counts.sum(axis=0) * prevalences / prevalences.sum()
        if not class_counts[is_unscored].any():
            # The reference has no unscored rows, so that cell takes the population's share.
            joint *= 1 - population[is_unscored].sum()
            joint[is_unscored] = np.outer(population[is_unscored], prevalences / prevalences.sum())
        positive, total = joint[:, class_index], joint.sum(axis=1)
    elif is_binary:
        positive, total = _compute_positive_shares(result, index), population
    else:
        logits = np.median(result.cells.group_logits, axis=0)[:, None]
        logits = logits + np.median(result.cells.cell_logits, axis=0)
        positive, total = (shares * compute_softmax(np, logits)[..., index]).sum(axis=0), population
    score_axis = relabel_score_axis(
        ScoreAxis(title, np.arange(len(cells)), labels), result.reference
    )
    return MixtureData(score_axis, population[cells], positive[cells], (total - positive)[cells])


def _compute_positive_shares(result: Posterior, index: int) -> np.ndarray:
    """Return each score cell's positives as a share of all rows, by Tasche's equation (2.5)."""
    terms, reference = result.score_terms[index], result.counts.reference
    scores = convert_to_scores(-terms.log_relative_odds, result.reference.prevalence)
    positives = terms.counts * result.build_row_function(0.95)(index, scores)[0]
    cells = reference.cell_indices[0][locate_bins(terms.log_relative_odds)]
    return np.bincount(cells, positives, reference.is_used.shape[1]) / terms.counts.sum()


def _label_binary_cells(
    result: Posterior, index: int, cells: np.ndarray
) -> tuple[str, tuple[str, ...]]:
    """Return an axis title, and a label for each score cell: its grades or its typical score."""
    odds, counts = get_group_odds(result.reference, result.axis, index), result.counts
    if isinstance(odds, GivenOdds):
        log_odds = counts.log_probabilities[index, cells] @ [-1, 1]
        scores = convert_to_scores(log_odds - logit(odds.prevalence or 0.5), odds.prevalence)
        quantity = "score" if odds.prevalence else "relative odds"
        return f"Score cell, by its typical {quantity}", format_scores(scores)
    cell_indices = counts.reference.cell_indices[counts.reference_indices[index]]
    fine_cells = [np.flatnonzero(cell_indices == cell) for cell in cells]
    if grades := result.reference.grades:
        return "Grade", tuple(
            "–".join(dict.fromkeys([grades[x[0]], grades[x[-1]]])) for x in fine_cells
        )
    odds = odds.scored_curve
    has_unscored_cell = fine_cells[-1][0] == len(odds.row_counts)
    fine_cells = fine_cells[: len(fine_cells) - has_unscored_cell]
    medians = np.array(
        [np.quantile(x, 0.5, weights=odds.row_counts[x], method="inverted_cdf") for x in fine_cells]
    )
    knots = np.flatnonzero(~np.isin(np.arange(1, len(odds.row_counts), 2), odds.isolated_cells))
    nearest = knots[np.abs(2 * knots + 1 - medians[:, None]).argmin(axis=1)]
    nearest = np.where(np.isin(medians, odds.isolated_cells), medians // 2, nearest).astype(int)
    title = "Score" if odds.is_hard else "Score cell, by its median score in the reference"
    labels = format_scores(odds.cells.sign * odds.cells.knots[nearest])
    return title, (*labels, *["No verdict"] * int(has_unscored_cell))
