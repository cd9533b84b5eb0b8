"""Detection of blank rows and of summary rows (totals and means).

A row is a *candidate* if it has a summary name, such as "Total", or is a *footer row*: one of the
last rows, with such a name in any cell. A candidate is a summary row if its values are missing, or
are the sum or mean of other rows. Functions that "mask" rows return a Boolean array, true for them.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_prior.cli.files.cells import to_text
from bayes_prior.cli.files.table import PART_STRIDE, Batch, NoteCallback, Table
from bayes_prior.errors import InputError
from bayes_prior.inputs.totals import (
    MEAN_PATTERN,
    POSSIBLE_TOTAL_PATTERN,
    TOTAL_PATTERN,
    find_total_rows,
)


def drop_blank_rows(
    table: Table, batches: Iterator[Batch], notify: NoteCallback
) -> Iterator[tuple[Batch, bool]]:
    """Yield each batch without its blank rows, and whether it is the last batch."""
    pending = None
    for batch in batches:
        if table.allows_blank_and_summary_rows:
            batch = batch.select_rows(_convert_to_mask(pc.not_equal(_get_first_values(batch), "")))
            lines = np.append(pending.lines[-1:] if pending else batch.lines[:0], batch.lines)
            gaps = lines[:-1][np.diff(lines % PART_STRIDE) > 1] if len(table.header) == 1 else []
            if len(gaps):
                location = table.format_location(gaps[0] + 1)
                notify(f"Skipped blank rows, first at {location}. They may be missing values.")
        if len(batch.lines):
            if pending:
                yield pending, False
            pending = batch
    if pending:
        yield pending, True


def _get_first_values(batch: Batch) -> pa.Array:
    """Return the first non-blank cell of each row."""
    first, *others = batch.cells
    first_values = _get_trimmed_cells(batch, first)
    for index in others:
        if not pc.any(is_blank := pc.equal(first_values, "")).as_py():
            break
        first_values = pc.if_else(is_blank, _get_trimmed_cells(batch, index), first_values)
    return first_values


def _get_trimmed_cells(batch: Batch, index: int, rows: slice = slice(None)) -> pa.Array:
    return pc.utf8_trim_whitespace(to_text(batch.cells[index][rows]))


def _match_cells(cells: pa.Array, pattern: re.Pattern[str]) -> np.ndarray:
    return _convert_to_mask(
        pc.match_substring_regex(cells, f"^(?:{pattern.pattern})$", ignore_case=True)
    )


def _convert_to_mask(matches: pa.Array) -> np.ndarray:
    return matches.to_numpy(zero_copy_only=False)


_SUMMARY_NAME_PATTERN = re.compile(
    f"{TOTAL_PATTERN.pattern}|{MEAN_PATTERN.pattern}|.+ total|"
    "median|min(imum)?|max(imum)?|count|std?(dev)?",
    re.IGNORECASE,
)
_MAX_FOOTER_ROW_COUNT = 10
_GROUP_ROLES = ("period", "periods", "by")

type NumericColumns = dict[str, np.ndarray]


def find_summary_names(table: Table, batch: Batch, grade_index: int | None) -> np.ndarray:
    """Mask the rows whose grade, or else whose first value, is a name such as "Total"."""
    has_summary_name = np.zeros(len(batch.lines), bool)
    if table.allows_blank_and_summary_rows:
        first_values = _get_first_values(batch)
        if not pc.all(pc.ascii_is_decimal(first_values)).as_py():  # Much faster than the pattern.
            has_summary_name = _match_cells(first_values, _SUMMARY_NAME_PATTERN)
    if grade_index is None:
        return has_summary_name
    grades = _get_trimmed_cells(batch, grade_index)
    is_blank = _convert_to_mask(pc.equal(grades, ""))
    return _match_cells(grades, POSSIBLE_TOTAL_PATTERN) | (has_summary_name & is_blank)


def find_footer_rows(batch: Batch) -> np.ndarray:
    """Mask the trailing rows that each have a name such as "Mean", unique in its column."""
    is_footer = np.zeros(len(batch.lines), bool)
    for row in range(len(is_footer))[::-1][:_MAX_FOOTER_ROW_COUNT]:
        cells = {
            index: _get_trimmed_cells(batch, index, slice(row, row + 1))[0].as_py()
            for index in batch.cells
        }
        # "Max" or "Sum" after the first cell of a row without blanks is more likely a name.
        is_footer[row] = any(
            _SUMMARY_NAME_PATTERN.fullmatch(cell)
            and (
                index == 0
                or "" in cells.values()
                or "total" in cell.lower()
                or MEAN_PATTERN.fullmatch(cell)
            )
            and _get_trimmed_cells(batch, index).index(cell).as_py() == row
            for index, cell in cells.items()
        )
        if not is_footer[row]:
            break
    return is_footer


@dataclass
class SummaryRowDetector:
    """Finds the summary rows in successive batches of one file.

    Attributes
    ----------
    numeric_roles, count_roles
        The roles of the columns that can be summed, and of the counts among them.
    known_grades
        Names that are grades, even if they look like the name of a total.
    policy
        The value of --summary-rows, "data" or "skip", which decides ambiguous rows.
    """

    table: Table
    numeric_roles: list[str]
    count_roles: list[str]
    known_grades: Collection[str]
    policy: str | None
    notify: NoteCallback
    _row_count: int = 0
    _sums: dict[str, float] = field(default_factory=dict)

    def find_rows(
        self,
        lines: np.ndarray,
        values: pa.Table,
        has_summary_name: np.ndarray,
        is_footer: np.ndarray,
        is_last: bool,
    ) -> np.ndarray:
        """Mask the summary rows, given the candidates `has_summary_name` and `is_footer`."""
        numbers = {role: values[role].to_numpy() for role in self.numeric_roles}
        has_ordinary_name = ~has_summary_name & ~is_footer
        self._accumulate_sums(numbers, has_ordinary_name)
        # A footer row with missing values cannot be data.
        has_missing = np.isnan([np.zeros(len(lines)), *numbers.values()]).any(axis=0)
        is_summary, is_ambiguous = is_footer & has_missing, is_footer.copy()
        by_grade = "grade" in values.column_names
        if not by_grade and (is_interior := has_summary_name & ~is_footer).any():
            if self._has_only_subtotals(has_summary_name & ~is_summary, has_ordinary_name, numbers):
                is_summary |= has_summary_name
            else:
                self._accumulate_sums(numbers, is_interior)
                location = self.table.format_location(lines[is_interior][0])
                self.notify(f"Read {location} as data, though it starts like a total.")
        for row in np.flatnonzero(is_footer & (self.policy != "data")).tolist():
            is_summary[row] |= self._is_sum_or_mean(numbers, row, self._sums, self._row_count)
        if by_grade:
            grades = values["grade"].to_pandas()
            is_known_grade = grades.isin(list(self.known_grades)).to_numpy()
            is_total = grades.str.fullmatch(TOTAL_PATTERN.pattern, case=False, na=False)
            is_summary |= (is_total.to_numpy(bool) & has_missing) | grades.isna().to_numpy()
            is_summary &= ~is_known_grade
            is_ambiguous &= ~is_known_grade
            self._mark_grade_totals(is_summary, ~is_summary & ~has_missing, lines, values)
        if is_last and len(lines) and has_ordinary_name[-1]:
            is_ambiguous[-1] = self._is_last_row_sum_or_mean(numbers)

        is_ambiguous &= ~is_summary
        if is_ambiguous.any() and self.policy is None:
            raise InputError(
                f"It is ambiguous whether {self.table.format_location(lines[is_ambiguous][0])} is "
                "data or a summary row. Remove it, or give --summary-rows data or "
                "--summary-rows skip."
            )
        if (is_summary := is_summary | (is_ambiguous & (self.policy == "skip"))).any():
            location = self.table.format_location(lines[is_summary][0])
            self.notify(f"Skipped rows of totals or means, first at {location}.")
        return is_summary

    def _accumulate_sums(self, numbers: NumericColumns, is_data: np.ndarray) -> None:
        self._row_count += int(is_data.sum())
        for role, cells in numbers.items():
            self._sums[role] = self._sums.get(role, 0.0) + cells[is_data].sum()

    def _mark_grade_totals(
        self, is_summary: np.ndarray, is_eligible: np.ndarray, lines: np.ndarray, values: pa.Table
    ) -> None:
        """Set `is_summary` for the `is_eligible` rows, to whether each is a total of grades."""
        if is_eligible.any():
            rows = values.filter(is_eligible).to_pandas()
            groups = next((rows[role] for role in _GROUP_ROLES if role in rows), None)
            counts = [rows[role].to_numpy() for role in self.count_roles]
            with self.table.locate_errors(lines[is_eligible]):
                is_summary[is_eligible] = find_total_rows(
                    rows["grade"], counts, groups, self.known_grades
                )

    def _has_only_subtotals(
        self, has_summary_name: np.ndarray, has_ordinary_name: np.ndarray, numbers: NumericColumns
    ) -> bool:
        """Return whether every row with a summary name is the sum or mean of other rows.

        Those are the rows back to the previous summary name, those up to the next, or all rows.
        """
        if self.policy == "data" or has_ordinary_name.sum() < 2 * has_summary_name.sum():
            return False
        edges = [-1, *np.flatnonzero(has_summary_name).tolist(), len(has_summary_name)]

        def is_subtotal(row: int, span: slice) -> bool:
            sums = {
                role: cells[span][has_ordinary_name[span]].sum() for role, cells in numbers.items()
            }
            row_count = int(has_ordinary_name[span].sum())
            return row_count > 0 and self._is_sum_or_mean(numbers, row, sums, row_count)

        return all(
            is_subtotal(row, slice(previous_edge + 1, row))
            or is_subtotal(row, slice(row, next_edge))
            or self._is_sum_or_mean(numbers, row, self._sums, self._row_count)
            for previous_edge, row, next_edge in zip(edges, edges[1:], edges[2:], strict=False)
        )

    def _is_sum_or_mean(
        self, numbers: NumericColumns, row: int, sums: dict[str, float], row_count: int
    ) -> bool:
        """Return whether `row` equals `sums`, or `sums / row_count`, up to its rounding.

        Every count column must match. Without count columns, one numeric column is enough.
        """
        matches = [
            any(
                _is_rounded_value(sums[role] / divisor, numbers[role][row])
                for divisor in (1, row_count or 1)
            )
            for role in self.count_roles or self.numeric_roles
        ]
        return all(matches) if self.count_roles else any(matches)

    def _is_last_row_sum_or_mean(self, numbers: NumericColumns) -> bool:
        """Return whether the last row is the others' sum or mean (relative tolerance 1e-7)."""
        for role, cells in numbers.items():
            if self._row_count > 20 and cells[-1] % 1 and cells[-1] not in cells[:-1]:
                others = self._sums[role] - cells[-1]
                if np.isclose(cells[-1], [others, others / (self._row_count - 1)], 1e-7, 0).any():
                    return True
        return False


def _is_rounded_value(exact: float, displayed: float) -> bool:
    # Values of 0 and 1 are compared at two decimals, because scores are not rounded to integers.
    decimals = len(np.format_float_positional(displayed).partition(".")[2])
    if not decimals and abs(displayed) <= 1:
        decimals = 2
    return abs(exact - displayed) <= 0.5 * 10.0**-decimals + 1e-9 * abs(exact)
