"""Tables with one row per loan, summed into tables by grade.

An *amount* is an exposure, or an exposure times the loss given default (LGD).
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import (
    Categories,
    Column,
    Table,
    format_names,
    pad_numbers,
    raise_for_invalid_rows,
    read_amounts,
    to_key,
)
from bayes_prior.inputs.grade_order import infer_order_from_names
from bayes_prior.inputs.grades import MIN_DEFAULTED_GRADE_SIZE, RatingHistory, read_frame
from bayes_prior.inputs.hashing import hash_ids
from bayes_prior.inputs.labels import parse_binary
from bayes_prior.inputs.limits import check_limit
from bayes_prior.inputs.master_scale import PD_BANDS, MasterScale, read_pds
from bayes_prior.inputs.totals import find_total_rows

DEFAULT_FLAG_HEADERS = ("default", "defaulted", "default_flag", "defaults", "label")
"""Accepted headers for a loan's default flag, in order of precedence."""
PD_HEADERS = ("probability", "pd")
WEIGHT_SUM_COLUMNS = ("_obligors", "_defaults", "_squared_obligors", "_squared_defaults")
"""Sums of sampling weights and of their squares, over all obligors and over those who defaulted.

The leading underscore of these and the names below prevents collisions with the user's headers.
"""
AMOUNT_COLUMNS = ("_exposure", "_loss")
"""Sums of exposures, and of exposures times losses given default."""
ID_COLUMN, SEGMENT_COLUMN = "_ids", "_by"
"""The hash of each obligor's id, and the segment. Sums are split by these, if present."""

_GROUP_KEYS = ("grade", "period", "rank", SEGMENT_COLUMN)
_DEFAULTED_LOANS_REMEDY = "Remove those loans: a PD is for non-defaulted obligors."
_WEIGHT_AND_LGD_COLUMNS = ("_weights", "_lgd")
_NOTCH_RANKS = {"+": 0, "-": 2, "−": 2}

type BatchTransform = Callable[[pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class TableBatches:
    """A table read in batches. `map_batches` yields a transform's result for each batch."""

    columns: tuple[str, ...]
    map_batches: Callable[[BatchTransform], Iterator[pd.DataFrame]]

    def copy_column(self, column: str, name: str) -> TableBatches:
        """Return the table with a copy of `column` called `name`."""

        def map_batches(transform: BatchTransform) -> Iterator[pd.DataFrame]:
            return self.map_batches(lambda batch: transform(batch.assign(**{name: batch[column]})))

        return TableBatches((*self.columns, name), map_batches)


def convert_to_batches(table: Table, table_name: str) -> TableBatches:
    """Convert `table` to batches with lower-case headers."""
    if isinstance(table, TableBatches):
        return table
    rows = read_frame(table, table_name)
    return TableBatches(tuple(rows.columns), lambda transform: iter([transform(rows)]))


def has_column(rows: TableBatches, name: object) -> bool:
    return isinstance(name, str) and name.strip().lower() in rows.columns


def match_weights(weights: str | None, *tables: Table) -> list[str | None]:
    """Return `weights` for each table that has that column, else None. Raise if none has it."""
    names: list[str | None] = [None] * len(tables)
    if weights is None:
        return names
    for index, table in enumerate(tables):
        is_table = table is not None and not isinstance(table, RatingHistory)
        if is_table and has_column(convert_to_batches(table, "table"), weights):
            names[index] = weights
    if not any(names):
        raise InputError(
            f"weights is {weights!r:.40}. Name a column that one of the tables has.",
            parameter="weights",
        )
    return names


def copy_amount_columns(
    table: Table,
    table_name: str,
    *,
    weights: str | None = None,
    exposure: str | None = None,
    lgd: str | None = None,
    ids: str | None = None,
    by: str | None = None,
) -> TableBatches:
    """Copy each named column to the reserved name that `sum_batches` reads, such as "_weights"."""
    if lgd is not None and exposure is None:
        raise InputError("lgd needs exposure=. Give both, or leave it out.", parameter="lgd")
    rows = convert_to_batches(table, table_name)
    if ids is not None and "obligors" in rows.columns:
        raise InputError(
            f"ids needs one row per loan, and the {table_name} has a column obligors. "
            "Leave it out.",
            parameter="ids",
        )
    headers = {"weights": weights, "exposure": exposure, "lgd": lgd, "ids": ids, "by": by}
    for parameter, name in headers.items():
        if name is None:
            continue
        if not has_column(rows, name):
            raise InputError(
                f"{parameter} is {name!r:.40}. Name a column of the {table_name}: "
                f"{format_names(rows.columns)}.",
                parameter=parameter,
            )
        rows = rows.copy_column(name.strip().lower(), f"_{parameter}")
    return rows


def read_lgd(values: Column) -> np.ndarray:
    lgd = read_amounts(values, "losses given default", None, integer=False)
    # Workout costs can raise an LGD above 1, but a value above 2 is probably a percentage.
    raise_for_invalid_rows(lgd > 2, lgd, "losses given default", "over 200%", "Write 45% as 0.45.")
    return lgd


def find_first_header(names: Iterable[str], headers: Iterable[str]) -> str | None:
    """Return the first of `names` that is in `headers`, or None."""
    return next((name for name in names if name in set(headers)), None)


def aggregate_by_grade(
    table: Table,
    table_name: str,
    *,
    defaults: bool = True,
    scale: MasterScale | None = None,
    ordered: bool = False,
) -> pd.DataFrame:
    """Aggregate loans to counts by period and grade. A table of counts keeps its rows.

    Loans without a grade are graded by their PD on `scale`. If `ordered`, the grades are ranked
    best first. Columns from `copy_amount_columns` are summed as in `sum_batches`. If `defaults` is
    False, the loans need no default flags.
    """
    rows = convert_to_batches(table, table_name)
    if "grade" not in rows.columns and not find_first_header(PD_HEADERS, rows.columns):
        raise InputError(
            f"The {table_name} has no column grade; it has {format_names(rows.columns)}. Give a "
            "grade or a PD in each row."
        )
    if {"grade", "obligors"} <= set(rows.columns):
        return _read_count_rows(rows, scale if ordered else None)
    scale = scale or (None if "grade" in rows.columns else PD_BANDS)

    def add_grades(batch: pd.DataFrame) -> pd.DataFrame:
        if scale is None or "grade" in batch:
            return batch if ordered else batch.drop(columns=[*PD_HEADERS, "rank"], errors="ignore")
        pds = read_pds(batch[find_first_header(PD_HEADERS, batch)])
        return batch.assign(grade=assign_grades(pds, scale))

    sums = sum_batches(rows, table_name, add_grades, defaults=defaults)
    if ordered:
        return _order_best_first(sums, table_name, scale)
    return sums.drop(columns="rank", errors="ignore")


def _read_count_rows(rows: TableBatches, scale: MasterScale | None) -> pd.DataFrame:
    """Read a table of counts by grade, and add its weighted sums and the ranks on `scale`."""
    table = pd.concat(rows.map_batches(lambda batch: batch))
    is_total = find_total_rows(table["grade"])
    names = set(map(to_key, table["grade"][~is_total]))
    if scale and "rank" not in table and names <= set(scale.grades):
        table = assign_ranks(table, scale.grades)
    # A total's weight and loss given default may be blank, and are never used.
    multipliers = {
        name: table[name].mask(is_total, 1) for name in table.filter(_WEIGHT_AND_LGD_COLUMNS)
    }
    table = table.assign(**multipliers)
    counts = (
        pd.to_numeric(column, "coerce") for column in (table["obligors"], table.get("defaults", 0))
    )
    return table.assign(**_compute_weighted_terms(table, *counts))


def align_column(grades: tuple[str, ...], table: pd.DataFrame, name: str) -> np.ndarray:
    """Sum the column `name` by grade, in the order of `grades`. Other rows are ignored."""
    sums = table[name].astype(float).groupby([to_key(grade) for grade in table["grade"]]).sum()
    return sums.reindex(grades, fill_value=0).to_numpy(float)


def assign_grades(pds: np.ndarray, scale: MasterScale) -> pd.Categorical:
    return pd.Categorical.from_codes(scale.locate_grades(pds), scale.grades, ordered=True)


def sum_batches(
    rows: TableBatches, table_name: str, transform: BatchTransform, *, defaults: bool
) -> pd.DataFrame:
    """Apply `transform` to each batch, and sum the rows by grade and period.

    The sums are `obligors` and `defaults`; `expected` defaults, if the rows have PDs; and, after
    `copy_amount_columns`, `WEIGHT_SUM_COLUMNS` and `AMOUNT_COLUMNS`. Each amount also has a sum
    with the suffix `_expected` if the rows have PDs, and `_defaulted` if they have default flags.
    """
    if defaults and not find_first_header(DEFAULT_FLAG_HEADERS, rows.columns):
        raise InputError(
            f"The {table_name} has no column defaults; it has {format_names(rows.columns)}. Give "
            "obligors and defaults by grade, or one row per loan with a column default of 0 and "
            "1."
        )
    near_certain_counts = np.zeros(2)  # The loans with a PD of at least 99.9%, and their defaults.

    def sum_batch(batch: pd.DataFrame) -> pd.DataFrame:
        near_certain_counts[:] += _count_near_certain_defaults(batch, defaults)
        return _sum_loans(transform(batch), defaults)

    sums = sum_by_keys(pd.concat(rows.map_batches(sum_batch)))
    if near_certain_counts[0] == near_certain_counts[1] >= MIN_DEFAULTED_GRADE_SIZE:
        raise InputError(
            f"All {near_certain_counts[0]:,.0f} loans of the {table_name} with a PD of 99.9% or "
            f"more defaulted, so they were already in default. {_DEFAULTED_LOANS_REMEDY}"
        )
    has_scores = find_first_header([*PD_HEADERS, "score"], rows.columns)
    has_input_grades = "grade" in rows.columns or not has_scores
    is_one_row_per_loan = {"obligors", ID_COLUMN}.isdisjoint(rows.columns)
    if is_one_row_per_loan and has_input_grades and (sums["obligors"] == 1).all():
        raise InputError(
            f"The {table_name} has no column obligors; it has {format_names(rows.columns)}. It "
            "has one row for each grade or period, so it is not a loan table. Name its column of "
            "counts 'obligors'."
        )
    return sums


def read_default_flags(values: Column) -> np.ndarray:
    """Parse a column of default flags to 0 and 1."""
    categories = Categories.from_column(values, "default flags", None)
    parsed_names = np.array([parse_binary(name) for name in categories.names], float)
    flag_values = parsed_names[categories.codes]
    remedy = "Give 1 for a loan that defaulted and 0 for others. Counts need a column obligors."
    if np.isnan(flag_values).any():
        raw_values = np.array(categories.names, dtype=object)[categories.codes]
        raise_for_invalid_rows(
            np.isnan(flag_values), raw_values, "default flags", "neither 0 nor 1", remedy
        )
    return flag_values


def _count_near_certain_defaults(batch: pd.DataFrame, defaults: bool) -> tuple[int, int]:
    """Count the rows with a PD of at least 99.9%, and their defaults. A PD of 1 is an error."""
    if not (name := find_first_header(PD_HEADERS[::-1], batch)):
        return 0, 0
    pds = pd.to_numeric(batch[name], errors="coerce").to_numpy(float, na_value=np.nan)
    if (pds > 1).any():  # Scores on another scale, or an error that `read_pds` reports.
        return 0, 0
    raise_for_invalid_rows(
        pds == 1, pds, "PDs", "1, as for a loan already in default", _DEFAULTED_LOANS_REMEDY
    )
    if not defaults or "obligors" in batch or not (is_near_certain := pds >= 0.999).any():
        return 0, 0
    flags = read_default_flags(batch[find_first_header(DEFAULT_FLAG_HEADERS, batch)])
    return int(is_near_certain.sum()), int(flags[is_near_certain].sum())


def _sum_loans(batch: pd.DataFrame, defaults: bool) -> pd.DataFrame:
    obligors, has_default_counts = np.ones(len(batch)), False
    if "obligors" in batch:
        obligors = read_amounts(batch["obligors"], "obligor counts", None, integer=True)
    sums: dict[str, Column] = {
        name: _read_group_key(batch[name], name) for name in _GROUP_KEYS if name in batch
    }
    if ID_COLUMN in batch:
        sums[ID_COLUMN] = hash_ids(batch[ID_COLUMN], len(batch))
    sums["obligors"] = obligors
    if defaults:
        default_column = batch[find_first_header(DEFAULT_FLAG_HEADERS, batch)]
        has_default_counts = "obligors" in batch and default_column.name == "defaults"
        sums["defaults"] = (
            read_amounts(default_column, "defaults", None, integer=True)
            if has_default_counts
            else obligors * read_default_flags(default_column)
        )
    sums |= _compute_weighted_terms(batch, obligors, sums.get("defaults", 0))
    rates = {}
    if name := find_first_header(PD_HEADERS, batch):
        rates["_expected"] = read_pds(batch[name])
        sums["expected"] = sums.get("_obligors", obligors) * rates["_expected"]
    if defaults and not has_default_counts:
        rates["_defaulted"] = sums["defaults"] / np.maximum(obligors, 1)
    for amount in filter(sums.__contains__, AMOUNT_COLUMNS):
        sums |= {amount + suffix: sums[amount] * rate for suffix, rate in rates.items()}
    # With ids nearly every row is its own group, so the rows are summed once, after the last batch.
    return pd.DataFrame(sums) if ID_COLUMN in sums else sum_by_keys(pd.DataFrame(sums))


def _compute_weighted_terms(
    batch: pd.DataFrame, obligors: Column, defaults: Column
) -> dict[str, Column]:
    """Return each row's terms of `WEIGHT_SUM_COLUMNS` and `AMOUNT_COLUMNS`, if requested."""
    terms, weights = {}, np.ones(1)
    if "_weights" in batch:
        weights = columns.read_weights(batch["_weights"], len(batch))
        products = (count * weights**power for power in (1, 2) for count in (obligors, defaults))
        terms = dict(zip(WEIGHT_SUM_COLUMNS, products, strict=True))
    if "_exposure" in batch:
        exposures = read_amounts(batch["_exposure"], "exposures", None, integer=False)
        terms["_exposure"] = weights * exposures
    if "_lgd" in batch:
        terms["_loss"] = terms["_exposure"] * read_lgd(batch["_lgd"])
    return terms


def _read_group_key(values: pd.Series, name: str) -> pd.Categorical:
    """Read a column to group by, which must have no missing values.

    Names with one `to_key`, such as 3 and "3 ", are merged. An ordered categorical is unchanged.
    """
    plural = "segments" if name == SEGMENT_COLUMN else f"{name}s"
    categories = Categories.from_column(values, plural, None)
    quantity = {"periods": "years of history", "ranks": "grades"}.get(plural, plural)
    check_limit(quantity, len(categories.names))
    if getattr(values.dtype, "ordered", False):
        return values.array
    return pd.Categorical.from_codes(categories.codes, pd.Index(categories.names, dtype=object))


def sum_by_keys(table: pd.DataFrame) -> pd.DataFrame:
    """Sum the rows that share their grade, period, rank, segment and id."""
    keys = [name for name in (*_GROUP_KEYS, ID_COLUMN) if name in table]
    return table.groupby(keys, observed=True, sort=False, as_index=False).sum()


def _order_best_first(
    table: pd.DataFrame, table_name: str, scale: MasterScale | None
) -> pd.DataFrame:
    """Order the grades by rank, category order, `scale`, name or mean PD; never by row order."""
    is_ordered = getattr(table["grade"].dtype, "ordered", False)
    category_order = table["grade"].cat.categories if is_ordered else None
    table = table.assign(grade=[to_key(name) for name in table["grade"]])
    names = sorted(set(table["grade"]))
    if "rank" in table:
        if (has_several_ranks := table.groupby("grade")["rank"].nunique() > 1).any():
            raise InputError(
                f"Grade {has_several_ranks.idxmax()} has several ranks. Give each grade one."
            )
        return table.astype({"rank": object})
    if category_order is not None:
        return assign_ranks(table, [to_key(name) for name in category_order])
    if scale and set(names) <= set(scale.grades):
        return assign_ranks(table, scale.grades)
    order = sort_by_name(names)
    if "expected" in table:
        size_column = find_first_header(("_obligors", "obligors"), table)
        sums = table.groupby("grade")[["expected", size_column]].sum()
        means = sums["expected"] / sums[size_column]
        if order is None or means[order[0]] > means[order[-1]]:
            return assign_ranks(table, means.sort_values().index)
    if order is None:
        raise InputError(
            f"The order of the {table_name}'s grades is not clear: {format_names(names)}. Give "
            "each loan its grade's rank, in which 1 is best, or give a master scale."
        )
    return assign_ranks(table, order).sort_values("rank", kind="stable").drop(columns="rank")


def assign_ranks(table: pd.DataFrame, order: Iterable[str]) -> pd.DataFrame:
    """Add a `rank` column with each grade's index in `order`. Other names rank last."""
    ranks = {name: rank for rank, name in enumerate(order)}
    return table.assign(rank=[ranks.get(to_key(name), len(ranks)) for name in table["grade"]])


def sort_by_name(names: list[str]) -> list[str] | None:
    """Sort agency grades, single letters or names with a common prefix and a number; else None."""
    is_lettered = all(re.fullmatch(r"[A-Z]\d*[-+−]?", name, re.IGNORECASE) for name in names)
    is_numbered = all(re.search(r"\d", name) for name in names)
    if is_lettered or (is_numbered and len({re.split(r"\d", name)[0] for name in names}) == 1):
        return sorted(names, key=_build_grade_sort_key)
    # Reverse `names`, so that `infer_order_from_names` does not accept them merely as sorted.
    order = infer_order_from_names(names[::-1])
    return [names[::-1][index] for index in order] if order else None


def _build_grade_sort_key(name: str) -> tuple[str, int]:
    return pad_numbers(name.rstrip("+-−").upper()), _NOTCH_RANKS.get(name[-1], 1)
