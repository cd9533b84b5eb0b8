"""The named dimension of a result: segment, period or class.

In this module a *label* is a coordinate on that dimension, such as a segment's name, and not a
row's known class. `bayes_prior.results` defines *group*.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Categories, Column, Name, to_key
from bayes_prior.reference.grouping import CROSSED_DIMENSION, Layout, read_groups
from bayes_prior.reference.population_rows import Rows
from bayes_prior.reference.versions import split_versions

_REFIT_REMEDY = "Fit again with its rows included."
_CHOICE_REMEDY = "Choose one of those."

type Labelled = Any
"""A Python scalar for one population, or an `xarray.DataArray` along an axis."""


@dataclass(frozen=True)
class Axis:
    """A dimension and its labels. If `name` is None, there is one population and no labels.

    With versions of a classifier, `versions` has the version at each index, and a label may repeat.
    """

    name: str | None = None
    labels: tuple[Name, ...] = ()
    versions: tuple[Name, ...] = field(default=(), kw_only=True)

    def attach_labels(self, values: ArrayLike) -> Labelled:
        """Return one value per label as a DataArray, or the only value as a Python scalar."""
        if self.name is None:
            return np.asarray(values).item()
        import xarray

        return xarray.DataArray(np.array(values), coords=[self.index])

    def get_segment(self, index: int) -> Name:
        return self.labels[index]

    def locate_rows(self, rows: Rows, row_count: int) -> np.ndarray | None:
        """Return each row's group index, or None for a result without segments or periods."""
        self.require_columns(rows.by, rows.periods, rows.versions)
        if rows.versions is None:
            return self._locate_groups(rows.by, rows.periods, row_count)
        _, groups = rows.read_groups(row_count)
        known = map(to_key, zip(self._get_group_names(), self.versions, strict=True))
        pairs = Categories(groups.codes, list(map(to_key, groups.names)))
        return pairs.locate_in(known, f"pair of {self.name} and version", _REFIT_REMEDY)

    def require_columns(self, by: Column, periods: Column, versions: Column = None) -> None:
        """Raise `InputError` unless the columns that are not None identify each row's group."""
        if versions is not None and not self.versions:
            raise InputError("This result has no versions. Leave versions= out.")
        if versions is None and self.has_mixed_versions:
            message = "Some groups have several versions. Give each row's version with versions=."
            raise InputError(message, parameter="versions")
        if versions is None or by is not None or periods is not None:
            self._require_group_columns(by, periods)

    @property
    def has_mixed_versions(self) -> bool:
        """Whether some segment or period has rows of several versions."""
        return bool(self.versions) and len(set(self.labels)) < len(self.labels)

    @property
    def distinct_labels(self) -> tuple[Name, ...]:
        """The labels, with the version added to each if some would repeat."""
        if not self.has_mixed_versions:
            return self.labels
        pairs = zip(self.labels, self.versions, strict=True)
        return tuple(f"{to_key(label)}, {to_key(version)}" for label, version in pairs)

    def _get_group_names(self) -> Sequence[Name]:
        return self.labels

    def _add_other_versions(self, indices: np.ndarray) -> np.ndarray:
        """Return the indices of all labels that equal one of those at `indices`."""
        selected = {self.labels[index] for index in indices}
        return np.flatnonzero([label in selected for label in self.labels])

    def _locate_groups(self, by: Column, periods: Column, row_count: int) -> np.ndarray | None:
        if (column := by if periods is None else periods) is None:
            return None
        groups = Categories.from_column(column, f"{self.name}s", row_count)
        return groups.locate_in(self.labels, str(self.name), _REFIT_REMEDY)

    def _require_group_columns(self, by: Column, periods: Column) -> None:
        parameter = {"segment": "by", "period": "periods"}.get(self.name or "")
        column_count = (by is not None) + (periods is not None)
        if parameter is None and column_count:
            raise InputError("This result has no segments or periods. Leave out by= and periods=.")
        if parameter and column_count != 1:
            raise InputError(
                f"This result is by {self.name}. Give each row's {self.name} with {parameter}=.",
                parameter=parameter,
            )

    def locate_label(self, name: Name) -> np.ndarray:
        """Return the indices of the labels that `name` selects."""
        if isinstance(name, tuple | list) and name not in self.labels:
            raise InputError(f"{name!r} is not a {self.name}. Give the {self.name} alone.")
        names = Categories.from_column([name], "labels", None)
        return self._add_other_versions(
            names.locate_in(self.labels, str(self.name), _CHOICE_REMEDY)
        )

    @property
    def index(self) -> pd.Index:
        return pd.Index(list(self.labels), name=self.name, tupleize_cols=False)

    @property
    def groups(self) -> Axis:
        """The outer axis of a `ClassAxis`. Any other axis, even one of classes, returns itself."""
        return self

    @property
    def group_axis(self) -> Axis:
        """The segments or periods, without any classes. It has no name for one population."""
        return Axis() if self.groups.name == "class" else self.groups

    @property
    def class_axis(self) -> Axis:
        """The axis of the classes within each of the `groups`. Empty except in a `ClassAxis`."""
        return Axis()

    @property
    def later_period_indices(self) -> np.ndarray:
        """The indices of the `groups` that start a period other than their segment's first."""
        is_later = [a != b and self.name == "period" for a, b in pairwise(self.labels)]
        return 1 + np.flatnonzero(is_later)

    def format_prefix(self, index: int) -> str:
        """Return the prefix of a message about the group at `index`."""
        return "" if self.name is None else f"{self.name.capitalize()} {self.labels[index]}: "


@dataclass(frozen=True, eq=False)
class CrossedAxis(Axis):
    """Segments by periods. Each label names a pair that has rows.

    Attributes
    ----------
    segments, periods
        The segment names and the period names, in order.
    pairs
        For each label, the indices of its segment and of its period, as two rows.
    """

    segments: tuple[Name, ...] = ()
    periods: tuple[Name, ...] = ()
    pairs: np.ndarray = field(default_factory=lambda: np.empty((2, 0), int))

    @classmethod
    def from_pairs(cls, names: Sequence[tuple[Name, Name]], layout: Layout) -> CrossedAxis:
        pairs = np.array([layout.segments, layout.periods])
        segments, periods = (
            tuple(names[index][side] for index in np.unique(pairs[side], return_index=True)[1])
            for side in (0, 1)
        )
        labels = tuple(f"{to_key(segment)}, {to_key(period)}" for segment, period in names)
        return cls(CROSSED_DIMENSION, labels, segments, periods, pairs)

    def attach_labels(self, values: ArrayLike) -> Labelled:
        """Return a DataArray by segment and period, with NaN where a pair has no rows."""
        import xarray

        table = np.full((len(self.segments), len(self.periods)), np.nan)
        table = table.astype(np.asarray(values).dtype) if table.size == len(self.labels) else table
        table[*self.pairs] = values
        return xarray.DataArray(table, coords=self._levels)

    def get_segment(self, index: int) -> Name:
        return self.segments[self.pairs[0, index]]

    def _get_group_names(self) -> Sequence[Name]:
        return [(self.segments[segment], self.periods[period]) for segment, period in self.pairs.T]

    def _locate_groups(self, by: Column, periods: Column, row_count: int) -> np.ndarray:
        groups = read_groups(by, periods, row_count)[1]
        return self._locate_pairs(groups.names, _REFIT_REMEDY)[groups.codes]

    def _require_group_columns(self, by: Column, periods: Column) -> None:
        if by is None or periods is None:
            raise InputError("This result is by segment and period. Give both by= and periods=.")

    def locate_label(self, name: Name) -> np.ndarray:
        """Return the index of a pair (segment, period), or all indices of a segment or period."""
        if isinstance(name, tuple | list):
            return self._add_other_versions(self._locate_pairs([tuple(name)], _CHOICE_REMEDY))
        level_keys = [list(map(to_key, names)) for names in (self.segments, self.periods)]
        matches = [level for level in (0, 1) if to_key(name) in level_keys[level]]
        if len(matches) != 1:
            kind = "both a segment and" if matches else "neither a segment nor"
            raise InputError(f"{name!r} is {kind} a period. Give a pair (segment, period).")
        return np.flatnonzero(self.pairs[matches[0]] == level_keys[matches[0]].index(to_key(name)))

    def is_pair(self, names: Sequence[Name]) -> bool:
        """Whether `names` is a segment and a period, and not two segments or two periods."""
        keys = list(map(to_key, names))
        segments, periods = (set(map(to_key, level)) for level in (self.segments, self.periods))
        is_one_level = segments.issuperset(keys) or periods.issuperset(keys)
        return len(keys) == 2 and keys[0] in segments and keys[1] in periods and not is_one_level

    @property
    def index(self) -> pd.Index:
        return pd.MultiIndex(self._levels, self.pairs.tolist(), names=["segment", "period"])

    @property
    def later_period_indices(self) -> np.ndarray:
        return 1 + np.flatnonzero((np.diff(self.pairs[0]) == 0) & (np.diff(self.pairs[1]) > 0))

    @property
    def _levels(self) -> list[pd.Index]:
        return [Axis("segment", self.segments).index, Axis("period", self.periods).index]

    def _locate_pairs(self, names: Sequence[Name], remedy: str) -> np.ndarray:
        known_keys = map(to_key, self._get_group_names())
        pairs = Categories(np.arange(len(names)), list(map(to_key, names)))
        return pairs.locate_in(known_keys, "pair of segment and period", remedy)


@dataclass(frozen=True, eq=False)
class ClassAxis(Axis):
    """The `classes` within each group of the `outer` axis."""

    outer: Axis = field(default_factory=Axis)
    classes: tuple[Name, ...] = ()

    @classmethod
    def from_groups(cls, outer: Axis, classes: tuple[Name, ...]) -> Axis:
        if outer.name is None:
            return Axis("class", classes)
        labels = tuple(
            f"{to_key(name)} in {to_key(group)}" for group in outer.labels for name in classes
        )
        return cls("class", labels, outer, classes)

    def attach_labels(self, values: ArrayLike) -> Labelled:
        import xarray

        parts = map(self.outer.attach_labels, np.reshape(values, (-1, len(self.classes))).T)
        return xarray.concat(list(parts), self.class_axis.index).transpose(..., "class")

    def locate_rows(self, rows: Rows, row_count: int) -> np.ndarray | None:
        return self.outer.locate_rows(rows, row_count)

    def require_columns(self, by: Column, periods: Column, versions: Column = None) -> None:
        self.outer.require_columns(by, periods, versions)

    def locate_label(self, name: Name) -> np.ndarray:
        """Return the index of (group, class), or of (segment, period, class)."""
        if not (isinstance(name, tuple) and len(name) > 1):
            raise InputError(f"{name!r} is not a pair. Give a {self.outer.name} and a class.")
        *group, class_name = name
        group_indices = self.outer.locate_label(group[0] if len(group) == 1 else tuple(group))
        return group_indices * len(self.classes) + self.class_axis.locate_label(class_name)

    @property
    def index(self) -> pd.Index:
        pairs = self.outer.index.to_frame(False).merge(
            self.class_axis.index.to_frame(False), "cross"
        )
        return pd.MultiIndex.from_frame(pairs)

    @property
    def groups(self) -> Axis:
        return self.outer

    @property
    def class_axis(self) -> Axis:
        return Axis("class", self.classes)

    @property
    def later_period_indices(self) -> np.ndarray:
        return self.outer.later_period_indices


def build_group_axis(dimension: str | None, names: tuple[Name, ...], layout: Layout) -> Axis:
    groups, versions = split_versions(names)
    is_crossed = dimension == CROSSED_DIMENSION
    axis = CrossedAxis.from_pairs(groups, layout) if is_crossed else Axis(dimension, tuple(groups))
    return replace(axis, versions=versions)


def build_result_axis(
    dimension: str | None, names: tuple[Name, ...], layout: Layout, classes: tuple[Name, ...]
) -> Axis:
    """Return the axis of the groups, with the classes inside each if there are more than two."""
    groups = build_group_axis(dimension, names, layout)
    return ClassAxis.from_groups(groups, classes) if len(classes) > 2 else groups
