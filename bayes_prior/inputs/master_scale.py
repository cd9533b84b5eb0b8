"""A master scale: grades that are defined by bounds on the probability of default."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import (
    Categories,
    Table,
    format_names,
    raise_for_invalid_rows,
    read_column,
    read_numbers,
    to_key,
)
from bayes_prior.inputs.grades import read_frame
from bayes_prior.inputs.limits import check_limit


def _list_header_variants(*stems: str) -> tuple[str, ...]:
    templates = ("{}", "pd_{}", "{}_pd", "{}_bound", "pd_{}_bound")
    return tuple(template.format(stem) for template in templates for stem in stems)


BOUND_HEADERS = {
    "low": _list_header_variants("low", "lower", "min", "from"),
    "high": _list_header_variants("high", "upper", "max", "to"),
}
"""Accepted headers for the lower and upper PD bounds."""
GRADE_PD_HEADERS = (
    "pd",
    "probability",
    "midpoint",
    "grade_pd",
    *_list_header_variants("mid", "mean"),
)
"""Accepted headers for the PD that the scale assigns to each grade."""

_BOUND_TOLERANCE = 2e-7
"""Relative tolerance within which a PD equals a bound. It covers single-precision rounding."""


@dataclass(frozen=True)
class MasterScale:
    """Grades, best first, with their PD ranges.

    `lower_bounds` is the lower bound of every grade but the first, and `upper_bound` is the upper
    bound of the last. `pds` is the PD assigned to each grade, if the scale has one.
    """

    grades: tuple[str, ...]
    lower_bounds: np.ndarray
    upper_bound: float = 1.0
    pds: np.ndarray | None = None

    def table(self) -> pd.DataFrame:
        """Return each grade's bounds `low` and `high`, and its `pd` if the scale has one."""
        bounds = np.array([0, *self.lower_bounds, self.upper_bound])
        pds = {} if self.pds is None else {"pd": self.pds}
        index = pd.Index(self.grades, name="grade")
        return pd.DataFrame({"low": bounds[:-1], "high": bounds[1:], **pds}, index)

    @property
    def source_code(self) -> str:
        """A Python literal from which `read_master_scale` gives this scale."""
        return repr(self.table().drop(columns="low").reset_index().to_dict("list"))

    def locate_grades(self, pds: np.ndarray) -> np.ndarray:
        """Return each PD's grade index. A PD on a bound belongs to the worse grade."""
        if (highest := pds.max(initial=0)) > self.upper_bound * (1 + _BOUND_TOLERANCE):
            raise InputError(
                f"A PD of {highest:.4%} is above the master scale, which ends at "
                f"{self.upper_bound:.4%}. "
                "Raise the last grade's upper bound, or add a grade."
            )
        return np.searchsorted(self.lower_bounds * (1 - _BOUND_TOLERANCE), pds, "right")


def read_master_scale(table: Table) -> MasterScale | None:
    """Read and validate a table of `grade` with `low`, `high` or both, in any row order."""
    if table is None or isinstance(table, MasterScale):
        return table
    rows = read_frame(table, "master scale", "grade")
    categories = Categories.from_column(rows["grade"], "grades", None)
    check_limit("grades", len(categories.names))
    names = np.array([to_key(name) for name in categories.names], dtype=object)[categories.codes]
    is_duplicate, remedy = pd.Index(categories.codes).duplicated(), "Give each grade once."
    raise_for_invalid_rows(is_duplicate, names, "grades", "a repeat of an earlier row", remedy)
    bounds = {}
    for side, spellings in BOUND_HEADERS.items():
        if headers := [name for name in spellings if name in rows]:
            bounds[side] = read_pds(rows[headers[0]], "bounds")
    if not bounds:
        raise InputError(
            f"The master scale has no bounds; it has {format_names(rows.columns)}. Give each "
            "grade's minimum PD in a column low, its maximum in a column high, or both."
        )
    order = np.lexsort(list(bounds.values()))
    names, low, high = names[order], *(bounds.get(side) for side in BOUND_HEADERS)
    low = np.append(0, bounds["high"][order][:-1]) if low is None else low[order]
    high = np.append(low[1:], 1) if high is None else high[order]
    overlaps_next = np.append(low[1:] < high[:-1] * (1 - _BOUND_TOLERANCE), False)
    is_empty = (low > high) | ((low == high) & (low > 0) & (low < 1))
    if (is_invalid := overlaps_next | is_empty).any():
        raise InputError(
            f"Grade {names[is_invalid.argmax()]} of the master scale is empty or overlaps the "
            "next. Give each grade a range of PDs that starts where the one before ends."
        )
    # If two ranges have a gap, `high` is inclusive, and PDs in the gap get the worse grade.
    has_gap = low[1:] > high[:-1] * (1 + _BOUND_TOLERANCE)
    lower_bounds = np.where(has_gap, high[:-1] * (1 + 2 * _BOUND_TOLERANCE), low[1:])
    pd_column = next((name for name in GRADE_PD_HEADERS if name in rows), None)
    pds = None if pd_column is None else read_pds(rows[pd_column])[order]
    return MasterScale(tuple(names), lower_bounds, float(high[-1]), pds)


def read_pds(values: Table, name: str = "PDs") -> np.ndarray:
    """Read a column of probabilities, and require each to be in [0, 1]."""
    pds = read_numbers(read_column(values, name), name)
    raise_for_invalid_rows((pds < 0) | (pds > 1), pds, name, "outside 0 to 1", "Write 2% as 0.02.")
    return pds


_BAND_EDGES_PERCENT = (0, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)
PD_BANDS = MasterScale(
    tuple(f"{low:g}% to {high:g}%" for low, high in pairwise(_BAND_EDGES_PERCENT)),
    np.array(_BAND_EDGES_PERCENT[1:-1]) / 100,
)
"""The default scale, for loans that have a PD and no grade."""
