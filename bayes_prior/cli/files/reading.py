"""Reading the requested columns of a file in any format as validated values."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_prior.cli.files import cells
from bayes_prior.cli.files.binary_formats import open_parquet, open_statistical_file
from bayes_prior.cli.files.delimited_text import open_text
from bayes_prior.cli.files.source import Source, translate_read_errors
from bayes_prior.cli.files.summary_rows import (
    SummaryRowDetector,
    drop_blank_rows,
    find_footer_rows,
    find_summary_names,
)
from bayes_prior.cli.files.table import (
    BATCH_ROW_COUNT,
    SAMPLE_ROW_COUNT,
    Batch,
    Column,
    Layout,
    NoteCallback,
    ReadSettings,
    Table,
    concatenate_tables,
    locate_columns,
    normalize_header,
)
from bayes_prior.cli.files.workbooks import open_workbook
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import RowError, format_names
from bayes_prior.inputs.periods import is_selected, parse_date_ranges, parse_year
from bayes_prior.inputs.totals import TOTAL_PATTERN
from bayes_prior.progress import show_progress

_LINE_COLUMN = " line"
"""The column of line numbers. Its leading space keeps it distinct from every role."""
_PLAIN_ID_PATTERN = r"^[A-Za-z_-]*[0-9][A-Za-z0-9_-]*$"
_MAX_CACHED_VALUE_BYTES = 1 << 26
_RATE_ROLES = ("probability", "default_rate")
_LABEL_ROLES = ("label", "labels", "default", "predicted")


def open_table(
    source: Source, layouts: Sequence[Layout], settings: ReadSettings, notify: NoteCallback
) -> Table:
    """Open the table in `source` whose header best matches one of `layouts`."""
    if source.kind == "result":
        raise InputError(f"{source.name} is a saved result or other HDF5 file. Give a table.")
    with translate_read_errors(source.name):
        if source.kind == "parquet":
            return open_parquet(source)
        if source.kind in ("stata", "sas7bdat", "xport"):
            return open_statistical_file(source, settings)
        if source.path.is_dir():
            tables: list[Table] = []
            for path in source.parts:
                part = Source(str(path), path, "text", [path])
                table = open_text(part, layouts, settings, notify)
                tables.append(replace(table, sample=()) if tables else table)
            keys = [source.get_partition_keys(path) for path in source.parts]
            return concatenate_tables(source.name, tables, keys)
        opener = open_workbook if source.kind == "workbook" else open_text
        return opener(source, layouts, settings, notify)


def is_text_column(table: Table, column: Column) -> bool:
    """Return whether the first rows of `column` are mostly text, such as PASS and FAIL."""
    indices = column.find_indices(table.header)[:1]
    if not indices:
        return False
    with translate_read_errors(table.name):
        first = next(table.read_batches(indices, lambda _: None), None)
    return first is not None and cells.is_mostly_text(first.cells[indices[0]][:SAMPLE_ROW_COUNT])


@dataclass(frozen=True)
class Reader:
    """Reads the columns of `layout` into frames, named by role and indexed by line number.

    Two roles are special. The "grade" column may name total rows, unless the name is in
    `known_grades`. The "year" column selects the rows of the period `settings.year`, and must be
    constant if that is None. `transform` is applied to each frame.
    """

    table: Table
    layout: Layout
    settings: ReadSettings
    notify: NoteCallback
    known_grades: Collection[str] = ()
    transform: Callable[[pd.DataFrame], pd.DataFrame] | None = None

    @cached_property
    def column_indices(self) -> dict[Column, int]:
        table = self.table
        column_indices = locate_columns(table.name, table.header, self.layout)
        for column, index in column_indices.items():
            header = table.header[index]
            has_percent_cells = any("%" in str(row[index:][:1]) for row in table.sample)
            is_exact_match = normalize_header(header) in map(normalize_header, column.names)
            # A header that the user gave with its % sign is read as it is, except for a rate.
            is_explicit = is_exact_match and column.role not in _RATE_ROLES
            has_known_unit = is_explicit or has_percent_cells or header in table.percent_headers
            if "%" in header and not has_known_unit:
                raise InputError(
                    f"Column {table.header[index]!r} of {table.name} may hold percentages or "
                    "fractions. Write 2% in its cells, or 0.02 under a header without a % sign."
                )
        return column_indices

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark from --decimal, or else the one detected in the sample rows."""
        sample_cells = chain.from_iterable(self.table.sample)
        return self.settings.decimal or cells.detect_decimal_mark(sample_cells)

    def read_all(self) -> pd.DataFrame:
        """Read all rows into one frame."""
        return self._convert_to_frame(pa.concat_tables(self.read_values()))

    def read_frames(self) -> Iterator[pd.DataFrame]:
        """Yield frames of a fixed size, so that rounding in sums is independent of the format."""
        pending: list[pa.Table] = []
        for values in self.read_values():
            pending.append(values)
            while sum(map(len, pending)) >= BATCH_ROW_COUNT:
                joined = pa.concat_tables(pending)
                pending = [joined.slice(BATCH_ROW_COUNT)]
                yield self._convert_to_frame(joined.slice(0, BATCH_ROW_COUNT))
                pending = [part for part in pending if len(part)]
        if sum(map(len, pending)):
            yield self._convert_to_frame(pa.concat_tables(pending))

    def read_with_raw_cells(self) -> Iterator[tuple[Batch, np.ndarray, pd.DataFrame]]:
        """Yield each raw batch with all columns, its mask of data rows, and those rows parsed."""
        for batch, is_data, values in self._read_batches(all_columns=True):
            yield batch, is_data, self._convert_to_frame(values)

    def read_values(self) -> Iterator[pa.Table]:
        """Yield the parsed batches. Up to `_MAX_CACHED_VALUE_BYTES`, they are cached."""
        if self._cached_values:
            yield from self._cached_values
            return
        batches, byte_count = [], 0
        for _, _, values in self._read_batches():
            batches.append(values)
            if (byte_count := byte_count + values.nbytes) > _MAX_CACHED_VALUE_BYTES:
                batches.clear()
            yield values
        self._cached_values[:] = batches

    @cached_property
    def _cached_values(self) -> list[pa.Table]:
        return []

    def _convert_to_frame(self, values: pa.Table) -> pd.DataFrame:
        frame = values.to_pandas().set_index(_LINE_COLUMN).rename_axis(None)
        return self.transform(frame) if self.transform else frame

    def _read_batches(
        self, *, all_columns: bool = False
    ) -> Iterator[tuple[Batch, np.ndarray, pa.Table]]:
        """Yield each raw batch, its mask of data rows, and the parsed values of those rows."""
        table = self.table
        roles = {column.role: index for column, index in self.column_indices.items()}
        stored_indices = range(len(table.stored_header) if all_columns else 0)
        requested = list(dict.fromkeys([*stored_indices, *roles.values()]))
        seen_periods: dict[str, None] = {}
        numeric_roles = [
            column.role
            for column in self._number_parsers
            if column.kind != "number or blank" and column.role != "rank"
        ]
        count_roles = [column.role for column in self._number_parsers if column.kind == "count"]
        detector = SummaryRowDetector(
            table,
            numeric_roles,
            count_roles,
            self.known_grades,
            self.settings.summary_rows,
            self.notify,
        )
        row_count = 0
        with (
            show_progress(f"Reading {table.name}", 1) as advance,
            translate_read_errors(table.name),
        ):
            batches = table.read_batches(requested, advance)
            for batch, is_last in drop_blank_rows(table, batches, self.notify):
                has_summary_name = find_summary_names(table, batch, roles.get("grade"))
                is_footer = find_footer_rows(batch) if is_last else np.zeros_like(has_summary_name)
                is_candidate, is_data = (
                    has_summary_name | is_footer,
                    np.ones(len(has_summary_name), bool),
                )
                if "year" in roles:
                    is_data = self._select_period_rows(
                        batch, is_candidate, roles["year"], seen_periods
                    )
                values = self._parse_batch(batch.select_rows(is_data), is_candidate[is_data])
                is_data[is_data] = ~detector.find_rows(
                    batch.lines[is_data],
                    values,
                    has_summary_name[is_data],
                    is_footer[is_data],
                    is_last,
                )
                if len(values) > is_data.sum() or is_candidate[is_data].any():
                    # Candidate summary rows that turned out to be data are parsed strictly.
                    allow_missing = np.zeros(is_data.sum(), bool)
                    values = self._parse_batch(batch.select_rows(is_data), allow_missing)
                row_count += len(values)
                yield batch, is_data, values
        if not row_count and seen_periods:
            raise InputError(
                f"{table.name} has no rows for {self.settings.year}. It has "
                f"{format_names(seen_periods, 40)}. Choose one with "
                f"{self.settings.get_option_name('year')}."
            )
        if not row_count:
            raise InputError(f"{table.name} has a header and no rows. Give at least one.")

    def _select_period_rows(
        self, batch: Batch, is_candidate: np.ndarray, index: int, seen: dict[str, None]
    ) -> np.ndarray:
        """Mask the rows in `settings.year`, and add the period names in column `index` to `seen`.

        `is_candidate` marks possible summary rows, which need not have a valid period.
        """
        with self.table.locate_errors(batch.lines):
            years = self._parse_names(batch, index, is_candidate, "year")
            seen |= dict.fromkeys(years.filter(~is_candidate).unique().to_pylist())
            if (selection := self.settings.year) is not None:
                matches = [is_selected(name, selection) for name in years.dictionary.to_pylist()]
                is_chosen = pa.array(matches, pa.bool_()).take(years.indices)
                is_invalid = is_chosen.is_null().to_numpy(zero_copy_only=False) & ~is_candidate
                if is_invalid.any():
                    row = int(is_invalid.argmax())
                    raise RowError(
                        f"{self.settings.get_option_name('year')} {selection} cannot be matched "
                        f"against the period {years[row].as_py()!r:.60}",
                        row,
                        "Write it as 2025, 2025-12 or 2025-12-31, or give --period-format.",
                    )
                return is_chosen.fill_null(False).to_numpy(zero_copy_only=False, writable=True)
        if len(seen) > 1:
            raise InputError(
                f"{self.table.name} holds several periods in column {self.table.header[index]!r}: "
                f"{format_names(seen, 40)}. Choose one with "
                f"{self.settings.get_option_name('year')}."
            )
        return np.ones(len(is_candidate), bool)

    def _parse_batch(self, batch: Batch, allow_missing: np.ndarray) -> pa.Table:
        columns = {_LINE_COLUMN: batch.lines}
        with self.table.locate_errors(batch.lines):
            for column, index in self.column_indices.items():
                is_optional = allow_missing | column.kind.endswith("or blank")
                if isinstance(raw := batch.cells[index], list):
                    # An uncalculated formula is an error even in a column that allows blanks.
                    is_calculated = np.array([cell != cells.UNCALCULATED for cell in raw], bool)
                    is_optional &= allow_missing | is_calculated
                if column in self._number_parsers:
                    columns[column.role] = self._number_parsers[column](raw, is_optional)
                elif column.kind == "id":
                    columns[column.role] = self._parse_ids(batch, index, is_optional)
                elif column.role != "year":
                    columns[column.role] = self._parse_names(batch, index, is_optional, column.role)
                if column.role == "period" and self.settings.year is not None:
                    normalize = partial(self._normalize_period, column)
                    columns["period"] = cells.parse_names(columns["period"], normalize)
        return pa.table(columns)

    def _parse_ids(self, batch: Batch, index: int, allow_missing: np.ndarray) -> pa.Array:
        """Parse ids. Those that match `_PLAIN_ID_PATTERN` skip the slow normalization."""
        text = cells.to_text(batch.cells[index])
        is_plain = pc.match_substring_regex(text, _PLAIN_ID_PATTERN)
        is_other = ~is_plain.to_numpy(zero_copy_only=False)
        if not is_other.any():
            return text
        others = batch.select_rows(is_other)
        with self.table.locate_errors(others.lines):
            names = self._parse_names(others, index, allow_missing[is_other], "ids")
        return pc.replace_with_mask(text, is_other, names.cast(pa.string()))

    def _normalize_period(self, column: Column, period: str) -> str:
        """Map all spellings of a selected period, and all loan dates within it, to one name."""
        selection = self.settings.year or ""
        if not is_selected(period, selection):
            return period
        # The column allows blanks only in a file that is not a history. See `RatingTable`.
        if column.kind == "name or blank" and ".." not in selection:
            return str(parse_year(selection) or selection)
        is_by_loan = all(other.role != "obligors" for other in self.column_indices)
        years = {start.year for start, _ in parse_date_ranges(period)}
        if len(years) == 1 and (parse_year(period) or (is_by_loan and column.kind != "name")):
            return str(years.pop())
        return period

    def _parse_names(
        self, batch: Batch, index: int, allow_missing: np.ndarray, role: str
    ) -> pa.Array:
        raw, header = batch.cells[index], self.table.header[index].strip()
        parse = cells.parse_label if role in _LABEL_ROLES else cells.normalize_name
        names = cells.parse_names(raw, parse)
        if (is_invalid := names.is_null().to_numpy(zero_copy_only=False) & ~allow_missing).any():
            row = int(is_invalid.argmax())
            raise cells.build_missing_error(header, row, cells.to_text(raw)[row].as_py().strip())
        if role in ("year", "period", "periods") and self.settings.period_format:
            return _parse_periods(names, self.settings.period_format)
        seen: dict[str, str] = {}
        for name in names.dictionary.to_pylist():
            if (first_spelling := seen.setdefault(name.casefold(), name)) != name:
                self.notify(
                    f"{first_spelling!r} and {name!r} in {self.table.name} differ only in case."
                )
                break
        return names

    @cached_property
    def _number_parsers(self) -> dict[Column, cells.NumberParser]:
        table, explicit = self.table, self.settings.decimal
        return {
            column: cells.NumberParser(
                table.header[index].strip(),
                explicit
                or cells.detect_decimal_mark(row[index] for row in table.sample if row[index:]),
                is_mark_explicit=explicit is not None,
                is_count=column.kind == "count",
                is_comma_delimited=table.delimiter == ",",
                file_decimal_mark=self.decimal_mark,
                allows_text=column.kind == "score",
            )
            for column, index in self.column_indices.items()
            if column.kind in ("number", "number or blank", "count", "score")
        }


def _parse_periods(names: pa.DictionaryArray, date_format: str) -> pa.DictionaryArray:
    """Convert `names` to ISO dates by `date_format`. The names of totals are unchanged."""
    try:
        dates = [
            name if TOTAL_PATTERN.fullmatch(name) else str(datetime.strptime(name, date_format))
            for name in names.dictionary.to_pylist()
        ]
    except ValueError as error:
        raise InputError(f"A period does not fit --period-format: {error!s:.200}.") from error
    return cells.parse_names(pa.array(dates, pa.string()).take(names.indices))
