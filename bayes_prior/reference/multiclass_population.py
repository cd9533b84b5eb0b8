"""A population scored for more than two classes, from memory, from batches or from Dask.

The counts by score cell are exact. The fixed-odds likelihood needs the rows themselves, so a long
stream keeps a coreset of them.

`bayes_prior.reference` defines cell, group, coreset and design effect.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Categories, Name, group_rows, to_key
from bayes_prior.inputs.hashing import hash_ids, hash_values
from bayes_prior.inputs.labels import encode_labels
from bayes_prior.inputs.limits import check_limit
from bayes_prior.reference import score_cells
from bayes_prior.reference.class_odds import ClassOdds, normalize_rows
from bayes_prior.reference.clusters import Clusters
from bayes_prior.reference.mixture_likelihood import build_coreset, maximize_likelihood
from bayes_prior.reference.population import locate_group_odds
from bayes_prior.reference.population_rows import (
    LabelPositions,
    Rows,
    read_label_weights,
    read_row_weights,
    sum_over_batches,
)
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.score_cells import CellSums, sum_by_index

MAX_BUFFERED_PROBABILITIES = 4_000_000
"""At about this many probabilities, buffered rows are replaced by a coreset a quarter the size."""
_MIN_CORESET_SIZE = 100
"""The minimum coreset size per predicted class and group, regardless of the group count."""


class BufferedRows(NamedTuple):
    """Each row's class densities, weight, and class index or -1 if it has no label."""

    densities: np.ndarray
    weights: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class ClassGroup:
    """One group's accumulated sums and buffered rows.

    Attributes
    ----------
    batches
        The rows so far. After `reduce_to_coreset`, the first batch is the coreset.
    probability_sums
        The weighted sum of the probabilities at the reference's prevalence.
    clusters
        For each class, the sums by id. Empty without ids.
    """

    name: Name
    row_count: float
    sums: CellSums
    probability_sums: np.ndarray
    batches: tuple[BufferedRows, ...]
    clusters: tuple[Clusters, ...]

    def __add__(self, other: ClassGroup) -> ClassGroup:
        return ClassGroup(
            self.name,
            self.row_count + other.row_count,
            self.sums + other.sums,
            self.probability_sums + other.probability_sums,
            self.batches + other.batches,
            tuple(map(Clusters.__add__, self.clusters, other.clusters, strict=True)),
        )

    def join_batches(self) -> BufferedRows:
        if len(self.batches) == 1:
            return self.batches[0]
        return BufferedRows(*map(np.concatenate, zip(*self.batches, strict=True)))

    def reduce_to_coreset(self, size: int) -> ClassGroup:
        """Keep about `size` rows of each predicted class, for each label."""
        densities, weights, labels = self.join_batches()
        class_count = densities.shape[1]
        # A class that has not appeared yet may be common in the rest of the stream.
        root = 0.999 * maximize_likelihood(densities, weights) + 0.001 / class_count
        kept_weights = np.zeros(len(weights))
        for _, rows in group_rows(densities.argmax(axis=1) + class_count * (labels + 1)):
            kept, coreset_weights = build_coreset(
                densities[rows], weights[rows], root, size, is_streaming=True
            )
            kept_weights[rows[kept]] = coreset_weights  # type: ignore[index]
        is_kept = kept_weights > 0
        batch = BufferedRows(densities[is_kept], kept_weights[is_kept], labels[is_kept])
        return replace(self, batches=(batch,))

    def apply_design_effects(self) -> CellSums:
        """Return `sums`, with the squares multiplied by the largest design effect of any class."""
        effects = [clusters.compute_design_effects() for clusters in self.clusters] or [(1, 1)]
        score_effect, label_effect = np.max(effects, axis=0)
        squares = self.sums.squares * label_effect
        squares[:, 0] *= score_effect / label_effect
        return replace(
            self.sums, squares=squares, label_squares=self.sums.label_squares * label_effect
        )


@dataclass(frozen=True)
class ClassPopulationSums:
    """Sums by group key that add across batches, with a hash of each batch in `digests`."""

    dimension: str | None = None
    groups: dict[str, ClassGroup] = field(default_factory=dict)
    digests: tuple[str, ...] = ()
    label_positions: LabelPositions = field(default_factory=LabelPositions)

    def __add__(self, other: ClassPopulationSums) -> ClassPopulationSums:
        if not (self.digests and other.digests):
            return self if self.digests else other
        groups = dict(self.groups)
        for group_key, group in other.groups.items():
            groups[group_key] = groups[group_key] + group if group_key in groups else group
        class_count = len(group.probability_sums)
        _check_limits(groups, class_count)
        coreset_size = MAX_BUFFERED_PROBABILITIES // (4 * class_count**2 * len(groups))
        coreset_size = max(coreset_size, _MIN_CORESET_SIZE)
        for group_key, group in groups.items():
            new_row_count = sum(len(batch.weights) for batch in group.batches[1:])
            if new_row_count > 3 * class_count * coreset_size:
                groups[group_key] = group.reduce_to_coreset(coreset_size)
        digests = self.digests + other.digests
        label_positions = self.label_positions + other.label_positions
        return ClassPopulationSums(self.dimension, groups, digests, label_positions)


def sum_class_population(reference: Reference, rows: Rows) -> ClassPopulationSums:
    """Validate and sum all rows."""
    return sum_over_batches(rows, partial(_sum_batch, reference), ClassPopulationSums())


def _sum_batch(reference: Reference, rows: Rows) -> ClassPopulationSums:
    columns.require_aligned(rows.scores, **rows.optional_columns)
    scores = reference.read_scores(rows.scores)
    row_count, class_count = scores.shape
    weights, squares, counts = (
        np.ones(row_count) if x is None else x for x in read_row_weights(rows, row_count)
    )
    dimension, categories = rows.read_groups(row_count)
    odds_indices = locate_group_odds(reference, dimension, categories.names)
    _check_group_limits(len(categories.names), class_count)
    labels = np.full(row_count, -1)
    if rows.labels is not None:
        labels = encode_labels(
            Categories.from_column(rows.labels, "labels", row_count, allow_missing=True),
            reference.classes,
        )
    label_weights = read_label_weights(rows, None if rows.labels is None else labels + 1)
    multipliers = 1.0 * (labels >= 0) if label_weights is None else label_weights
    ids = None if rows.ids is None else hash_ids(rows.ids, row_count)
    groups = {}
    for index, members in group_rows(categories.codes if dimension else None):
        odds = reference.odds[odds_indices[index]]
        densities = odds.compute_densities(scores[members])
        probabilities = normalize_rows(densities * reference.prevalence)
        batch = BufferedRows(densities, weights[members], labels[members])
        clusters: tuple[Clusters, ...] = ()
        if ids is not None:
            outcomes = np.where(batch.labels < 0, -1, batch.labels == np.c_[:class_count])
            clusters = tuple(
                Clusters.from_rows(ids[members], *pair, batch.weights, squares[members])
                for pair in zip(probabilities.T, outcomes, strict=True)
            )
        name, has_weight = categories.names[index], batch.weights > 0
        groups[to_key(name)] = ClassGroup(
            name,
            float(counts[members].sum()),
            _sum_cells(odds, scores[members], batch, squares[members], multipliers[members]),
            batch.weights @ probabilities,
            (batch if has_weight.all() else BufferedRows(*(x[has_weight] for x in batch)),),
            clusters,
        )
    _check_limits(groups, class_count)
    group_codes = categories if dimension else None
    digest = hash_values(scores, counts, weights, labels, label_weights, group_codes, ids)
    return ClassPopulationSums(
        dimension, groups, (digest,), LabelPositions.from_mask(row_count, labels >= 0)
    )


def _sum_cells(
    odds: ClassOdds,
    scores: np.ndarray,
    batch: BufferedRows,
    squares: np.ndarray,
    label_multipliers: np.ndarray,
) -> CellSums:
    cells, size = score_cells.locate_fine_cells(odds, scores), score_cells.count_fine_cells(odds)
    state_count, is_labelled = scores.shape[1] + 1, batch.labels >= 0

    def sum_by_state(values: np.ndarray) -> np.ndarray:
        indices = cells * state_count + batch.labels + 1
        return np.bincount(indices, values, size * state_count).reshape(size, state_count)

    probabilities = score_cells.compute_probabilities(odds, scores)
    weighted = batch.weights[:, None] * probabilities
    roots = sum_by_index(batch.weights[:, None] * np.sqrt(probabilities), cells, size)
    labelled = weighted[is_labelled]
    all_rows = sum_by_index(weighted, cells, size)
    labelled_rows = sum_by_index(labelled, cells[is_labelled], size)
    label_weighted = sum_by_index(
        labelled * label_multipliers[is_labelled, None], cells[is_labelled], size
    )
    weights = sum_by_state(batch.weights)
    unlabelled_rows = (all_rows - labelled_rows).clip(1e-300) * (weights[:, :1] > 0)
    return CellSums(
        weights,
        sum_by_state(squares),
        sum_by_state(batch.weights * label_multipliers)[:, 1:],
        sum_by_state(squares * label_multipliers**2)[:, 1:],
        np.stack([all_rows, unlabelled_rows, label_weighted, roots], axis=1),
    )


def _check_group_limits(group_count: int, class_count: int) -> None:
    remedy = "Merge some segments, periods or rare classes, or fit a few groups at a time."
    check_limit("groups times classes", group_count * class_count, remedy)
    check_limit("groups times classes squared", group_count * class_count**2, remedy)


def _check_limits(groups: dict[str, ClassGroup], class_count: int) -> None:
    _check_group_limits(len(groups), class_count)
    check_limit(
        "rows (the sum of the counts)", int(sum(group.row_count for group in groups.values()))
    )
    id_count = sum(len(x.all_rows.ids) for group in groups.values() for x in group.clusters)
    check_limit("ids (counted once in each group)", id_count, "Fit a random sample of the ids.")
