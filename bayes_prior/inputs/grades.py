"""Tables of obligors and defaults by grade, for one period or for a history."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import (
    Categories,
    Table,
    format_names,
    raise_for_invalid_rows,
    read_amounts,
    read_column,
    read_numbers,
    to_key,
)
from bayes_prior.inputs.grade_order import (
    infer_order_from_names,
    reject_rate_inversions,
    require_best_first,
    sort_topologically,
)
from bayes_prior.inputs.lazy import compute_together, is_lazy
from bayes_prior.inputs.limits import check_limit
from bayes_prior.inputs.periods import order_periods
from bayes_prior.inputs.totals import POSSIBLE_TOTAL_PATTERN, find_total_rows, reject_unnamed_totals

_DEFAULTED_GRADE_NAMES = {"d", "sd", "default", "defaulted", "in default"}
MIN_DEFAULTED_GRADE_SIZE = 30
"""A grade of this many obligors, all of whom default, is treated as already in default."""


@dataclass(frozen=True)
class GradeTable:
    """Obligor and default counts by grade."""

    grades: tuple[str, ...]
    obligors: np.ndarray
    defaults: np.ndarray


@dataclass(frozen=True)
class RatingHistory:
    """Obligor and default counts by period and grade, oldest period and best grade first.

    `period_gaps` is the number of time steps from each period to the next: 1 unless periods are
    missing between them.
    `is_order_inferred` is True if the order of the grades was inferred, because the table had no
    rank column.
    """

    periods: tuple[Hashable, ...]
    period_gaps: np.ndarray
    grades: tuple[str, ...]
    obligors: np.ndarray
    defaults: np.ndarray
    is_order_inferred: bool = False

    @property
    def rates(self) -> np.ndarray:
        return self.defaults.sum(axis=1) / self.obligors.sum(axis=1)

    def pool_periods(self) -> GradeTable:
        """Sum the counts over periods, and check an inferred grade order against the sums."""
        counts = self.obligors.sum(axis=0), self.defaults.sum(axis=0)
        if self.is_order_inferred:
            reject_rate_inversions(self.grades, *counts)
        return GradeTable(self.grades, *counts)

    def truncate_periods(self, period_count: int) -> RatingHistory:
        """Return the first `period_count` periods."""
        periods, gaps = self.periods[:period_count], self.period_gaps[: period_count - 1]
        counts = self.obligors[:period_count], self.defaults[:period_count]
        return RatingHistory(periods, gaps, self.grades, *counts, self.is_order_inferred)


def read_grade_table(
    grades: object,
    obligors: object,
    defaults: object = None,
    *,
    rank: object = None,
    known: Collection[str] = (),
) -> GradeTable:
    """Validate one period's counts, drop total rows, and sort by `rank` if it is given.

    If `defaults` is None, the default counts are 0. Names in `known` are never treated as totals.
    """
    categories = Categories.from_column(grades, "grades", None)
    check_limit("grades", len(categories.names), "For scores, use a reference made from scores.")
    names, obligor_counts, default_counts, is_grade = _read_counts(
        categories, obligors, defaults, known=known
    )
    is_duplicate = pd.Index(names).duplicated() & is_grade
    remedy = "Give each grade once: for a history, choose one period."
    raise_for_invalid_rows(is_duplicate, names, "grades", "a repeat of an earlier row", remedy)
    rows = np.flatnonzero(is_grade)
    if rank is not None:
        rows = _order_by_rank(rank, is_grade)
    elif not known:
        counts = np.c_[obligor_counts, default_counts]
        reject_unnamed_totals(names[rows], counts[rows], np.zeros(len(rows)))
    return GradeTable(tuple(names[rows]), obligor_counts[rows], default_counts[rows])


def read_ordered_grade_table(
    grades: object, obligors: object, defaults: object, rank: object
) -> GradeTable:
    """Read one period's counts, best grade first: by `rank`, else by name, else in row order.

    Raises `InputError` if the default rates contradict that order.
    """
    table = read_grade_table(grades, obligors, defaults, rank=rank)
    row_order = list(range(len(table.grades)))
    order = row_order if rank is not None else infer_order_from_names(table.grades) or row_order
    names = tuple(table.grades[index] for index in order)
    ordered = names, table.obligors[order], table.defaults[order]
    require_best_first(*ordered)
    if rank is None:
        reject_rate_inversions(*ordered, is_reordered=order != row_order)
    return GradeTable(*ordered)


def align_counts(
    grades: tuple[str, ...], table: Table, table_name: str, *columns: str
) -> GradeTable:
    """Read the obligor and optional default `columns` of one period, in the order of `grades`."""
    rows = read_frame(table, table_name, "grade", *columns)
    counts = read_grade_table(rows["grade"], *(rows[name] for name in columns), known=grades)
    remedy = "Map it to a known grade, or remove its row."
    categories = Categories.from_column(list(counts.grades), "grades", None)
    indices = categories.locate_in(grades, f"grade in the {table_name}", remedy)
    obligors = np.bincount(indices, counts.obligors, len(grades))
    return GradeTable(grades, obligors, np.bincount(indices, counts.defaults, len(grades)))


def read_frame(table: Table, table_name: str, *required: str) -> pd.DataFrame:
    """Convert `table` to a DataFrame with lower-case headers and the `required` columns."""
    table = table.compute() if is_lazy(table) else table
    table = compute_together(table) if isinstance(table, dict) else table
    try:
        rows = table.to_pandas() if hasattr(table, "to_pandas") else pd.DataFrame(table)
        rows = rows.reset_index([name for name in rows.index.names if name and name not in rows])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The {table_name} must be a table, such as a pandas DataFrame."
        ) from error
    rows = rows.rename(columns=lambda name: str(name).strip().lower())
    if "period" not in rows:
        rows = rows.rename(columns={"year": "period"})
    if missing := [name for name in required if name not in rows]:
        raise InputError(
            f"The {table_name} has no column {format_names(missing)}; it has "
            f"{format_names(rows.columns)}. It needs {format_names(required)}."
        )
    return rows


def sort_by_rank(table: pd.DataFrame) -> pd.DataFrame:
    """Sort the rows by the `rank` column, if there is one."""
    if "rank" not in table:
        return table
    is_unranked_total = table["rank"].isna().to_numpy() & _find_possible_totals(table["grade"])
    return table.iloc[_order_by_rank(table["rank"], ~is_unranked_total)]


def drop_curve_totals(curve: pd.DataFrame) -> pd.DataFrame:
    """Drop a curve's total rows. A subtotal's PD is a mean, so it is never the maximum."""
    pds = pd.to_numeric(curve["probability"], errors="coerce")
    is_subtotal = (pds != pds.max()).to_numpy(bool) & _find_possible_totals(curve["grade"])
    return curve[~find_total_rows(curve["grade"]) & ~is_subtotal]


def _find_possible_totals(names: pd.Series) -> list[bool]:
    return [bool(POSSIBLE_TOTAL_PATTERN.fullmatch(to_key(name))) for name in names]


def read_history_table(table: Table) -> RatingHistory:
    """Read and validate a table of period (or year), grade, obligors and defaults."""
    if isinstance(table, RatingHistory):
        return table
    rows = read_frame(table, "history", "period", "grade", "obligors", "defaults")
    grades = Categories.from_column(rows["grade"], "grades", None)
    check_limit("grades", len(grades.names))
    names, obligor_counts, default_counts, is_grade = _read_counts(
        grades, rows["obligors"], rows["defaults"], periods=rows["period"]
    )
    periods = Categories.from_column(rows["period"][is_grade], "periods", None)
    check_limit("years of history", len(periods.names))
    cells = pd.MultiIndex.from_arrays([rows["period"], names])
    remedy = "Give each grade once in each period."
    raise_for_invalid_rows(
        cells.duplicated() & is_grade, names, "grades", "a repeat within a period", remedy
    )

    order, _ = order_periods(periods.names, rows["period"])
    grade_rows = rows[is_grade].assign(grade=names[is_grade], period=periods.codes)
    grade_names = _infer_grade_order(grade_rows)
    check_limit("cells in a history (periods times grades)", len(order) * len(grade_names))
    row_counts = np.c_[obligor_counts, default_counts][is_grade]
    if "rank" not in rows:
        reject_unnamed_totals(names[is_grade], row_counts, periods.codes)
    period_indices = np.argsort(order)[periods.codes]
    grade_indices = pd.Index(grade_names).get_indexer(names[is_grade])
    counts = np.zeros((2, len(order), len(grade_names)))
    counts[:, period_indices, grade_indices] = row_counts.T
    # A period without obligors is a gap.
    has_obligors = counts[0].any(axis=1)
    period_names = [periods.names[index] for index in order[has_obligors]]
    period_gaps = order_periods(period_names, rows["period"])[1]
    return RatingHistory(
        tuple(period_names),
        period_gaps,
        grade_names,
        counts[0, has_obligors],
        counts[1, has_obligors],
        is_order_inferred="rank" not in rows,
    )


def _order_by_rank(rank: object, is_grade: np.ndarray) -> np.ndarray:
    """Return the indices of the rows where `is_grade` is True, lowest rank first."""
    ranks = read_numbers(np.where(is_grade, read_column(rank, "ranks", len(is_grade)), 0), "ranks")
    return np.flatnonzero(is_grade)[np.argsort(ranks[is_grade], kind="stable")]


def _read_counts(
    grades: Categories,
    obligors: object,
    defaults: object,
    periods: object = None,
    known: Collection[str] = (),
) -> tuple[np.ndarray, ...]:
    """Return the names, obligor counts, default counts and a mask that is False for totals."""
    names = np.array([to_key(name) for name in grades.names], dtype=object)[grades.codes]
    counts = [read_amounts(obligors, "obligor counts", len(names), integer=True)]
    if defaults is not None:
        counts.append(read_amounts(defaults, "default counts", len(names), integer=True))
    obligor_counts = counts[0]
    default_counts = np.zeros(len(names)) if defaults is None else counts[1]
    problem = "given more defaults than obligors"
    remedy = "Correct that row; the two columns may be swapped."
    raise_for_invalid_rows(default_counts > obligor_counts, names, "grades", problem, remedy)
    is_grade = ~find_total_rows(names, counts, periods, known)
    has_default_name = [to_key(name).lower() in _DEFAULTED_GRADE_NAMES for name in grades.names]
    is_default_grade = np.array(has_default_name)[grades.codes]
    # In a grade named "D" of up to four obligors, all may have defaulted by chance.
    is_default_grade &= (default_counts == obligor_counts) & (obligor_counts > 4)
    # Whatever its name, a large grade without any non-defaulted obligor is a default grade.
    pooled_obligors, pooled_defaults = (
        np.bincount(grades.codes, values)[grades.codes]
        for values in (obligor_counts, default_counts)
    )
    is_large = pooled_obligors >= MIN_DEFAULTED_GRADE_SIZE
    is_default_grade |= is_grade & is_large & (pooled_defaults == pooled_obligors)
    remedy = "Remove that grade: a PD is for non-defaulted obligors."
    raise_for_invalid_rows(is_default_grade, names, "grades", "already in default", remedy)
    if not obligor_counts[is_grade].any():
        raise InputError("The table has no obligors. Give at least one grade that has some.")
    return names, obligor_counts, default_counts, is_grade


def _infer_grade_order(rows: pd.DataFrame) -> tuple[str, ...]:
    """Order the grades by rank, else by name, else by their row order within periods."""
    rows = sort_by_rank(rows)
    grades = list(rows["grade"].drop_duplicates())
    if "rank" not in rows and (order := infer_order_from_names(grades)):
        pooled = rows[["obligors", "defaults"]].astype(float).groupby(rows["grade"]).sum()
        if order != sorted(order):
            grades = [grades[index] for index in order]
            reject_rate_inversions(grades, *pooled.loc[grades].to_numpy().T, is_reordered=True)
        return tuple(grades)
    predecessors = rows.groupby("period")["grade"].shift()
    return sort_topologically(grades, zip(predecessors, rows["grade"], strict=True))
