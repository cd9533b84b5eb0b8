"""Assignment of rows to groups by segment and period, and the order of the groups.

A group is a segment, a period or a pair of them; or the whole population, if it has neither.
"""

from dataclasses import dataclass

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Categories, Column, Name, format_names, order_names
from bayes_prior.inputs.limits import check_limit
from bayes_prior.inputs.periods import order_periods

CROSSED_DIMENSION = "group"
"""The dimension whose names are pairs of a segment and a period."""


def read_groups(by: Column, periods: Column, row_count: int) -> tuple[str | None, Categories]:
    """Return the name of the grouping dimension, or None, and each row's group."""
    dimensions = {
        name: Categories.from_column(column, f"{name}s", row_count)
        for name, column in [("segment", by), ("period", periods)]
        if column is not None
    }
    for name, categories in dimensions.items():
        check_limit(f"{name}s", len(categories.names))
    if not dimensions:
        return None, Categories(np.broadcast_to(0, row_count), [""])
    if len(dimensions) == 1:
        return dimensions.popitem()
    segments, period_categories = dimensions.values()
    period_count = len(period_categories.names)
    codes = segments.codes * period_count + period_categories.codes
    is_used = np.bincount(codes) > 0
    check_limit("groups", int(is_used.sum()))
    pairs = [
        (segments.names[code // period_count], period_categories.names[code % period_count])
        for code in np.flatnonzero(is_used)
    ]
    return CROSSED_DIMENSION, Categories((np.cumsum(is_used) - 1)[codes], pairs)


def get_segment(dimension: str | None, name: Name) -> Name:
    return name[0] if dimension == CROSSED_DIMENSION else name


@dataclass(frozen=True)
class Layout:
    """Each group's segment and period. Groups are sorted by segment, and then by period.

    Attributes
    ----------
    segments, periods
        The indices of each group's segment and period.
    times
        The period's time, in units of the median step.
    """

    segments: np.ndarray
    periods: np.ndarray
    times: np.ndarray

    @property
    def is_first_period(self) -> np.ndarray:
        """Whether a group is the first of its segment."""
        return np.diff(self.segments, prepend=-1) > 0

    @property
    def time_steps(self) -> np.ndarray:
        """The time since the segment's previous period, or 1 in its first."""
        return np.where(self.is_first_period, 1.0, np.diff(self.times, prepend=0))

    @property
    def blocks(self) -> np.ndarray:
        """Each group's block: its segment's index if there are several periods, and otherwise 0.

        Recurring ids are taken to correlate only the groups within a block.
        """
        return self.segments * self.periods.any()


def require_rows(dimension: str | None, names: list[Name], has_weight: list[bool]) -> None:
    """Raise `InputError` if the population, or any group, has a total weight of 0."""
    if not any(has_weight):
        raise InputError("The population is empty: it has no rows, or every count or weight is 0.")
    if empty := [
        name for name, is_weighted in zip(names, has_weight, strict=True) if not is_weighted
    ]:
        raise InputError(
            f"Every count or weight is 0 in {dimension} {format_names(empty)}. Remove it."
        )


def order_groups(
    dimension: str | None, names: list[Name], period_column: Column, sizes: list[float]
) -> tuple[np.ndarray, Layout]:
    """Return the order and the layout of the groups `names`.

    A name repeats if its group has several classifier versions. Of those entries, the one with
    the largest of `sizes` comes first.
    """
    segments, periods = np.zeros((2, len(names)), int)
    times = np.zeros(1)
    if dimension in ("segment", CROSSED_DIMENSION):
        categories = Categories.from_column(
            _select_name_parts(dimension, names, 0), "segments", None
        )
        check_limit("segments", len(categories.names))
        segments = np.argsort(order_names(categories.names))[categories.codes]
    if dimension in ("period", CROSSED_DIMENSION):
        categories = Categories.from_column(
            _select_name_parts(dimension, names, 1), "periods", None
        )
        order, steps = order_periods(categories.names, period_column)
        periods, times = np.argsort(order)[categories.codes], np.append(0, np.cumsum(steps))
    order = np.lexsort((np.negative(sizes), periods, segments))
    return order, Layout(segments[order], periods[order], times[periods[order]])


def _select_name_parts(dimension: str | None, names: list[Name], index: int) -> np.ndarray:
    return np.fromiter(
        (name[index] if dimension == CROSSED_DIMENSION else name for name in names), object
    )
