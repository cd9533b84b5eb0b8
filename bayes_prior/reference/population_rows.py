"""A population's columns as the user gave them, and their traversal in batches.

`bayes_prior.reference` defines entry, group, verdict and label weight.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Categories, Column, Table
from bayes_prior.inputs.labels import parse_binary
from bayes_prior.inputs.lazy import is_lazy, reduce_partitions
from bayes_prior.inputs.limits import check_limit
from bayes_prior.reference.versions import read_versioned_groups

MAX_LABEL_POSITIONS = 1_000_000
"""Above this number of labels, their positions are not stored."""

UNLABELLED, NEGATIVE, POSITIVE = range(3)
"""A row's label state."""

type RowWeights = Any
"""A weight for each row, or None if all are 1."""


@dataclass(frozen=True)
class LabelPositions:
    """The positions of the labelled entries, so that a plan does not request them again.

    `positions` is None if there are more than `MAX_LABEL_POSITIONS`.
    """

    entry_count: int = 0
    positions: np.ndarray | None = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def from_mask(cls, entry_count: int, is_labelled: np.ndarray | None) -> LabelPositions:
        return (
            cls(entry_count)
            if is_labelled is None
            else cls() + cls(entry_count, np.flatnonzero(is_labelled))
        )

    def __add__(self, other: LabelPositions) -> LabelPositions:
        entry_count = self.entry_count + other.entry_count
        if self.positions is None or other.positions is None:
            return LabelPositions(entry_count, None)
        positions = np.append(self.positions, self.entry_count + other.positions)
        return LabelPositions(
            entry_count, positions if len(positions) <= MAX_LABEL_POSITIONS else None
        )


@dataclass(frozen=True)
class Rows:
    """A population's columns as the user gave them. `estimate` documents each.

    If `labels` has a column for each rater, `combine_raters` moves that table to `ratings`.
    """

    scores: Column | Table
    counts: Column = None
    weights: Column = None
    labels: Column = None
    by: Column = None
    periods: Column = None
    label_weights: Column = None
    ids: Column = None
    covariates: Table = None
    versions: Column = None
    ratings: Table = None

    @property
    def optional_columns(self) -> dict[str, Column]:
        """The columns other than `scores` that are not None."""
        return {
            name: column
            for name, column in vars(self).items()
            if column is not None and name != "scores"
        }

    def read_groups(self, row_count: int) -> tuple[str | None, Categories]:
        """Return the name of the grouping dimension, or None, and each row's group."""
        return read_versioned_groups(self.by, self.periods, self.versions, row_count)

    def combine_raters(self) -> Rows:
        """Replace a table of `labels` by each row's most frequent verdict."""
        if self.labels is None:
            return self
        if (table := columns.convert_container(self.labels, "labels")).ndim != 2:
            return replace(self, labels=table)
        verdicts = read_verdicts(table)
        codes = verdicts.codes.reshape(table.shape)
        check_limit("classes", len(verdicts.names))
        values = np.array([*map(parse_binary, verdicts.names), None], float)[codes]
        if len(rated := values[(codes >= 0).any(axis=1)]) > 10 and (rated.sum(axis=1) == 1).all():
            raise InputError(
                "Every row of labels has exactly one 1, as if its columns were classes. Give one "
                "column of class names, or a column for each rater.",
                parameter="labels",
            )
        votes = [(codes == code).sum(axis=1) for code in range(len(verdicts.names))]
        # Half a vote for None makes it the label of a row that has no verdict.
        winners = np.argmax([np.full(len(codes), 0.5), *votes], axis=0)
        labels = np.array([None, *verdicts.names], dtype=object)[winners]
        return replace(self, labels=labels, ratings=table)


def read_verdicts(table: Table) -> Categories:
    """Factorize all entries of a table of labels, row by row."""
    return Categories.from_column(np.asarray(table).ravel(), "labels", None, allow_missing=True)


@dataclass(frozen=True)
class Batches:
    """Rows that do not fit in memory, which are passed as `Rows.scores`.

    `map_batches` yields a function's result for each batch.
    """

    map_batches: Callable[[Callable[[Rows], Any]], Iterator[Any]]


def sum_over_batches[Sum](rows: Rows, sum_batch: Callable[[Rows], Sum], zero: Sum) -> Sum:
    """Sum the results of `sum_batch` over batches in memory, in a stream or in Dask."""

    def sum_combined(batch: Rows) -> Sum:
        return sum_batch(batch.combine_raters())

    if is_lazy(rows.scores):
        return reduce_partitions(lambda **batch: sum_combined(Rows(**batch)), vars(rows), zero)
    is_batched = isinstance(rows.scores, Batches)
    batches = rows.scores.map_batches(sum_combined) if is_batched else [sum_combined(rows)]
    return functools.reduce(operator.add, batches, zero)


def read_label_weights(rows: Rows, states: np.ndarray | None) -> np.ndarray | None:
    """Return the inverse selection probability of each labelled row, and 0 for other rows."""
    if rows.label_weights is None:
        return None
    if states is None:
        raise InputError(
            "label_weights= are the weights of labelled rows. Give labels= too.",
            parameter="label_weights",
        )
    column = columns.read_column(rows.label_weights, "label weights", len(states))
    weights = columns.read_amounts(
        np.where(states == UNLABELLED, 0, column), "label weights", None, integer=False
    )
    remedy = "Give the inverse of the row's probability of being selected for labelling."
    columns.raise_for_invalid_rows(
        (weights == 0) & (states != UNLABELLED), weights, "label weights", "zero", remedy
    )
    return weights


def read_row_weights(rows: Rows, row_count: int) -> tuple[RowWeights, RowWeights, RowWeights]:
    """Return each row's count times weight, count times squared weight, and count."""
    counts = (
        None
        if rows.counts is None
        else columns.read_amounts(rows.counts, "counts", row_count, integer=True)
    )
    if rows.weights is None:
        return counts, counts, counts
    weights = columns.read_weights(rows.weights, row_count)
    row_weights = weights if counts is None else counts * weights
    return row_weights, row_weights * weights, counts
