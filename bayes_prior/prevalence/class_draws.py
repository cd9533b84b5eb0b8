"""Joint draws of the classes of given rows, reduced to the sums that metrics are functions of.

Every such sum is linear in the rows' class indicators. So unlabelled rows are drawn as counts in
*strata* of similar rows, and the cost of a draw does not grow with the number of rows.

`bayes_prior.reference` defines cell, group and entry.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_prior.prevalence.rows import GroupRows
from bayes_prior.reference.score_cells import sum_by_index

_BIN_COUNT = 96
"""Rows are cut at quantiles of their probability into `_BIN_COUNT` / class count bins. A stratum is
the rows that share a bin, a cell and a predicted class."""
_MIN_BIN_COUNT = 3


@dataclass(frozen=True)
class ScoredRows:
    """Rows with their predictions. The *reported* classes are the positive one of two, or all.

    Attributes
    ----------
    values, counts
        The output of `Reference.read_scores`, and the number of rows that each entry represents.
    predicted, labels
        Class indices. A label is -1 if it is unknown.
    features
        By row, reported class and feature: values to sum over the rows of that class.
    """

    values: np.ndarray
    counts: np.ndarray
    predicted: np.ndarray
    labels: np.ndarray
    features: np.ndarray

    def select_rows(self, indices: np.ndarray | slice) -> ScoredRows:
        return ScoredRows(*(column[indices] for column in vars(self).values()))


@dataclass(frozen=True)
class ClassSums:
    """Sums over the rows of each reported class, by draw and class.

    Attributes
    ----------
    actual, correct
        The number of rows in the class, and how many of those rows were predicted to be in it.
    features
        The sums of `ScoredRows.features`, along a third axis.
    """

    actual: np.ndarray
    correct: np.ndarray
    features: np.ndarray

    def __add__(self, other: ClassSums) -> ClassSums:
        return ClassSums(*map(np.add, vars(self).values(), vars(other).values(), strict=True))


def list_reported_classes(class_count: int) -> np.ndarray:
    return np.arange(int(class_count == 2), class_count)


def draw_class_sums(
    group: GroupRows, rows: ScoredRows, is_fitted_label: np.ndarray, rng: np.random.Generator
) -> ClassSums:
    """Draw the sums of one group's `rows`.

    `is_fitted_label` marks the rows whose labels are not in `rows`, but are counted by cell in the
    fit's `label_counts`.
    """
    classes = list_reported_classes(group.counts.label_counts.shape[2])
    labelled = rows.select_rows(rows.labels >= 0)
    indicators = labelled.counts[:, None] * (labelled.labels[:, None] == classes)
    sums = _sum_classes(indicators[None], labelled.predicted, labelled.features, classes)
    if (is_unknown := (rows.labels < 0) & ~is_fitted_label & (rows.counts > 0)).any():
        sums += _draw_unlabelled_rows(group, rows.select_rows(is_unknown), classes, rng)
    if is_fitted_label.any():
        sums += _draw_fitted_labels(group, rows.select_rows(is_fitted_label), classes, rng)
    return sums


def _sum_classes(
    counts: np.ndarray, predicted: np.ndarray, features: np.ndarray, classes: np.ndarray
) -> ClassSums:
    """Sum `counts`, which are by draw, row or stratum, and reported class."""
    return ClassSums(
        counts.sum(axis=1),
        np.einsum("dsk,sk->dk", counts, 1.0 * (predicted[:, None] == classes)),
        np.einsum("dsk,skf->dkf", counts, features),
    )


def _draw_unlabelled_rows(
    group: GroupRows, rows: ScoredRows, classes: np.ndarray, rng: np.random.Generator
) -> ClassSums:
    probabilities = group.compute_probabilities(rows.values)
    class_count = probabilities.shape[1]
    cells, deviations = group.compute_class_deviations(rows.values)
    sort_keys = probabilities[:, 1] if class_count == 2 else probabilities.max(axis=1)
    levels = np.linspace(0, 1, max(_BIN_COUNT // class_count, _MIN_BIN_COUNT) + 1)[1:-1]
    bins = np.searchsorted(np.quantile(sort_keys, levels), sort_keys)
    strata, keys = pd.factorize((bins * deviations.shape[1] + cells) * class_count + rows.predicted)
    stratum_cells, predicted = keys // class_count % deviations.shape[1], keys % class_count

    masses = rows.counts[:, None] * probabilities
    sizes = np.bincount(strata, rows.counts)
    stratum_masses = sum_by_index(masses, strata, len(keys))
    rates = group.draw_rates(stratum_masses, stratum_cells, deviations)
    counts = rng.multinomial(sizes.round().astype(np.int64), rates)[..., classes]

    # Within a stratum, a class's rows are a sample in proportion to their probabilities. Its sum
    # of features is approximated as normal, with the correction for a finite population.
    means, squares = (
        sum_by_index(masses[:, classes, None] * rows.features**power, strata, len(keys))
        / stratum_masses[:, classes, None]
        if rows.features.size
        else np.empty((len(keys), len(classes), 0))
        for power in (1, 2)
    )
    sums = _sum_classes(counts, predicted, means, classes)
    variances = np.einsum(
        "dsk,skf->dkf", counts * (1 - counts / sizes[:, None]), (squares - means**2).clip(0)
    )
    return ClassSums(sums.actual, sums.correct, rng.normal(sums.features, np.sqrt(variances)))


def _draw_fitted_labels(
    group: GroupRows, rows: ScoredRows, classes: np.ndarray, rng: np.random.Generator
) -> ClassSums:
    """Assign each cell's label counts to its labelled rows, by Pareto sampling (Rosén 1997)."""
    probabilities, cells = group.compute_probabilities(rows.values), group.locate_cells(rows.values)
    draw_count, parts = len(group.logits), []
    for cell in np.unique(cells):
        members = np.flatnonzero(cells == cell)
        label_counts = group.counts.label_counts[group.index, cell].round().astype(int)
        *present, last = np.flatnonzero(label_counts)
        labels = np.full((draw_count, len(members)), last)
        for position, label in enumerate(present):
            others = probabilities[members][:, [*present[position + 1 :], last]].sum(axis=1)
            keys = rng.logistic(np.log(others / probabilities[members, label]), size=labels.shape)
            keys[labels != last] = np.inf
            chosen = keys.argpartition(label_counts[label], axis=1)[:, : label_counts[label]]
            np.put_along_axis(labels, chosen, label, axis=1)
        indicators = labels[..., None] == classes
        parts.append(
            _sum_classes(indicators, rows.predicted[members], rows.features[members], classes)
        )
    return sum(parts[1:], parts[0])
