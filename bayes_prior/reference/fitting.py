"""The inputs and the output of the functions that fit a `Reference`.

Those are in `binary_fit`, `multiclass_fit` and `published_rates`.
"""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs import class_order, columns
from bayes_prior.inputs.columns import Categories, Column, Name
from bayes_prior.inputs.hashing import hash_ids
from bayes_prior.inputs.labels import is_binary, resolve_binary_classes
from bayes_prior.reference.class_odds import ClassOdds
from bayes_prior.reference.curve import Curve

type Rate = float | str | tuple[float, ...] | object
"""A number, counts such as "103/122", an interval, or a frozen `scipy.stats.beta`."""


class ReferenceFields(TypedDict):
    """Keyword arguments for the constructor of `Reference`, which documents them."""

    odds: tuple[Curve | ClassOdds, ...]
    classes: tuple[Name, ...]
    sha256: str
    headers: tuple[str, ...] | None
    predictions: tuple[Name, ...] | None
    failure_codes: tuple[str, ...]
    segments: NotRequired[tuple[Name, ...] | None]
    segment_sizes: NotRequired[tuple[float, ...] | None]


@dataclass(frozen=True)
class LabelledSample:
    """The columns that accompany a reference's scores.

    `counts` and `weights` are None if every row's is 1. `ids` holds hashes of the rows' ids.
    """

    labels: Categories
    counts: np.ndarray | None
    weights: np.ndarray | None
    ids: np.ndarray | None = None

    @classmethod
    def from_columns(
        cls, labels: Column, counts: Column, weights: Column, row_count: int, ids: Column = None
    ) -> LabelledSample:
        if counts is not None:
            counts = (
                columns.read_amounts(counts, "counts", row_count, integer=True).round().astype(int)
            )
        if weights is not None:
            weights = columns.read_weights(weights, row_count)
            counts = (weights > 0) * (1 if counts is None else counts)
        if counts is not None and not counts.any():
            raise InputError("The reference is empty: every count or weight is 0.")
        id_hashes = None if ids is None else hash_ids(ids, row_count)
        return cls(Categories.from_column(labels, "labels", row_count), counts, weights, id_hashes)

    @property
    def row_weights(self) -> np.ndarray:
        """Each row's count times its weight."""
        counts = np.ones(len(self.labels.codes)) if self.counts is None else self.counts
        return counts if self.weights is None else counts * self.weights

    @property
    def normalized_weights(self) -> np.ndarray:
        """`row_weights`, scaled to add up to the number of rows."""
        row_count = len(self.labels.codes) if self.counts is None else self.counts.sum()
        return self.row_weights * (row_count / self.row_weights.sum())


def has_several_classes(labels: Categories, positive: Name) -> bool:
    """Return whether `labels` name more than two classes, and `positive` is None."""
    names = [columns.to_key(name) for name in labels.names]
    return positive is None and len(names) > 2 and not is_binary(names)


def infer_classes(labels: Categories, positive: Name) -> tuple[Name, ...]:
    """Return the sorted classes or, for two classes, the negative and then the positive one."""
    if has_several_classes(labels, positive):
        return tuple(class_order.infer_column_classes(None, labels))
    return resolve_binary_classes(labels, positive)
