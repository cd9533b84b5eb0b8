"""Reshaping files with a sheet or a column per year into long tables with a year column.

A *wide* table has a column for each year, and a *long* table has a row for each year and grade. A
*measure* is a quantity with a value for each year, such as the number of obligors. A *record* is
one row of the long table, by header.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from python_calamine import CalamineWorkbook

from bayes_prior.cli.files.cells import normalize_name, to_text
from bayes_prior.cli.files.source import Source, translate_read_errors
from bayes_prior.cli.files.table import (
    SAMPLE_ROW_COUNT,
    Batch,
    Cells,
    Column,
    Layout,
    NoteCallback,
    Table,
    concatenate_tables,
    score_header,
)
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import format_names, to_key
from bayes_prior.inputs.totals import TOTAL_PATTERN
from bayes_prior.progress import ProgressCallback

_YEAR_PATTERN = re.compile(r"(?:fy ?)?(?<!\d)((?:19|20)\d\d)(?!\d)", re.IGNORECASE)
_ANY_YEAR_COLUMN = Column("year", tuple(map(str, range(1950, 2100))), "", "name")
"""Matches a header that is a year, to find the header row of a wide table."""

_LINE_KEY = ""
"""The key of a record's line number. It is each record's first key, and is not a header."""

type Record = dict[str, object]


@dataclass(frozen=True)
class YearReshaper:
    """Opens a file whose years are in a column, in sheet names or in headers.

    Attributes
    ----------
    open_sheet
        Opens the table that matches the given layouts, on the named sheet if there is one.
    year
        The year column of the long table.
    keys, measures
        The columns that identify a row, such as the grade, and those with a value per year.
    """

    source: Source
    open_sheet: Callable[[Sequence[Layout], str | None, NoteCallback], Table]
    year: Column
    keys: Sequence[Column]
    measures: Sequence[Column]
    notify: NoteCallback

    def open_table(self, layouts: Sequence[Layout], sheet: str | None) -> Table:
        if self.source.kind == "workbook" and sheet is None:
            with translate_read_errors(self.source.name), self.source.path.open("rb") as file:
                names = CalamineWorkbook.from_filelike(file).sheet_names
            combined = self._concatenate_year_sheets(names, layouts)
            if combined := combined or self._merge_measure_sheets(names):
                return combined
        notes: list[str] = []
        table = self.open_sheet(layouts, sheet, notes.append)
        measure_counts = [len(column.find_indices(table.header)) for column in self.measures]
        year_header_count = sum(bool(_YEAR_PATTERN.search(cell)) for cell in table.header)
        lacks_columns = score_header(table.header, layouts) < 1
        if lacks_columns or not self.year.is_in(table.header):
            may_be_wide = year_header_count > 1 or max(measure_counts) > 1 or lacks_columns
            if may_be_wide and (records := self._build_records(self._open_wide_table(sheet))):
                return self._build_long_table(table, records)
        for message in notes:
            self.notify(message)
        return table

    def _concatenate_year_sheets(self, names: list[str], layouts: Sequence[Layout]) -> Table | None:
        years = {sheet: match[1] for sheet in names if (match := _YEAR_PATTERN.search(sheet))}
        if len(years) < 2:
            return None
        if len(set(years.values())) < len(years):
            years = {sheet: sheet for sheet in years}
        layouts_without_year = [
            [column for column in layout if column.names != self.year.names] for layout in layouts
        ]
        tables = [self.open_sheet(layouts_without_year, sheet, self.notify) for sheet in years]
        if all(score_header(table.header, layouts_without_year) < 1 for table in tables):
            return None
        has_year = self.year.is_in(tables[0].header)
        keys = [{} if has_year else {self.year.names[-1]: year} for year in years.values()]
        table = concatenate_tables(self.source.name, tables, keys)
        self.notify(f"Read the sheets {format_names(years)} of {self.source.name} as one table.")
        return table

    def _merge_measure_sheets(self, names: list[str]) -> Table | None:
        """Merge sheets such as "obligors" and "defaults" that each have a column per year."""
        sheets = {sheet: measure for sheet in names if (measure := self._match_measure(sheet))}
        tables = [self._open_wide_table(sheet) for sheet in sheets]
        parts = [self._build_records(*pair) for pair in zip(tables, sheets.values(), strict=True)]
        if not (parts and all(parts)):
            return None
        records = {record_key: dict(record) for record_key, record in parts[0].items()}
        for part in parts[1:]:
            for record_key, record in part.items():
                records[record_key] = record | records.get(record_key, {})
        return self._build_long_table(tables[0], records)

    def _open_wide_table(self, sheet: str | None) -> Table:
        layouts = [[_ANY_YEAR_COLUMN], [self.year], *([column] for column in self.keys)]
        return self.open_sheet(layouts, sheet, lambda _: None)

    def _match_measure(self, cell: object) -> str | None:
        header = to_key(cell).strip(" _-:/()")
        matches = (column for column in self.measures if column.is_in([header]))
        return next((column.names[0] for column in matches), None)

    def _build_records(
        self, table: Table, measure: str | None = None
    ) -> dict[tuple[str, ...], Record]:
        """Return a record per year and key, or no records if the headers contain no years.

        A value's measure is named by its header, else by a cell of its row, else by `measure`.
        """
        header = [normalize_name(cell) for cell in table.header]
        years = [match[1] if (match := _YEAR_PATTERN.search(cell)) else None for cell in header]
        measures = [self._match_measure(_YEAR_PATTERN.sub("", cell)) for cell in header]
        is_bare_year = [bool(_YEAR_PATTERN.fullmatch(cell)) for cell in header]
        if not any(is_bare_year) and not any(map(all, zip(years, measures, strict=True))):
            return {}
        lines, rows = _read_rows(table)
        headers: list[object] = list(header)
        if rows and any(
            is_bare_year[index] and self._match_measure(cell) for index, cell in enumerate(rows[0])
        ):
            # The years are merged cells above a second header.
            lines, (second_header, *rows) = lines[1:], rows
            headers = [
                lower if to_key(lower) else upper
                for upper, lower in zip(header, second_header, strict=True)
            ]
            measures = list(map(self._match_measure, second_header))
            for index in range(1, len(years)):
                years[index] = years[index] or (None if header[index] else years[index - 1])
        keys = {
            column.names[0]: indices[0]
            for column in self.keys
            if (indices := column.find_indices(headers))
        }
        other_indices = [
            index for index, year in enumerate(years) if not year and index not in keys.values()
        ]
        records: dict[tuple[str, ...], Record] = {}
        key_values: Record = dict.fromkeys(keys, "")
        for line, row in zip(lines, rows, strict=True):
            row_measures = (self._match_measure(row[index]) for index in other_indices)
            row_measure = next(filter(None, row_measures), None)
            # A merged key cell has its value only in the first of its rows.
            for key_name, index in keys.items():
                if to_key(row[index]) or not row_measure:
                    key_values[key_name] = row[index]
            for year, column_measure, value in zip(years, measures, row, strict=True):
                if not (year and to_key(value)):
                    continue
                if value_measure := column_measure or row_measure or measure:
                    record_key = (year, *map(to_key, key_values.values()))
                    new_record = {_LINE_KEY: line, self.year.names[-1]: year, **key_values}
                    record = records.setdefault(record_key, new_record)
                    if value_measure in record:
                        raise InputError(
                            f"{table.format_location(line)} gives the {value_measure} of "
                            f"{format_names(record_key)} again. Give each once, and name the "
                            "column of grades."
                        )
                    record[value_measure] = value
                elif records and not self._is_total_row(row, other_indices):
                    raise InputError(
                        f"The values at {table.format_location(line)} have no recognized measure "
                        "name. Name the row "
                        f"{format_names(column.names[0] for column in self.measures)}, "
                        "or remove it."
                    )
        return records

    @staticmethod
    def _is_total_row(row: Sequence[object], other_indices: list[int]) -> bool:
        return any(TOTAL_PATTERN.fullmatch(to_key(row[index])) for index in other_indices)

    def _build_long_table(self, table: Table, records: Mapping[tuple[str, ...], Record]) -> Table:
        rows = [records[key] for key in sorted(records, key=lambda key: key[0])]
        _, *header = dict.fromkeys(name for row in rows for name in row)
        cells: dict[int, Cells] = {
            index: [row.get(name, "") for row in rows] for index, name in enumerate(header)
        }
        self.notify(f"Read the years in the columns of {self.source.name} as periods.")

        def read_batches(_: Sequence[int], advance: ProgressCallback) -> Iterator[Batch]:
            yield Batch(np.array([row[_LINE_KEY] for row in rows]), cells)
            advance(1)

        sample = list(zip(*cells.values(), strict=True))[:SAMPLE_ROW_COUNT]
        return replace(table, header=header, read_batches=read_batches, sample=sample)


def _read_rows(table: Table) -> tuple[list[int], list[Sequence[object]]]:
    lines: list[int] = []
    rows: list[Sequence[object]] = []
    with translate_read_errors(table.name):
        for batch in table.read_batches(range(len(table.header)), lambda _: None):
            columns = (
                cells if isinstance(cells, list) else to_text(cells).to_pylist()
                for cells in batch.cells.values()
            )
            lines += batch.lines.tolist()
            rows += zip(*columns, strict=True)
    return lines, rows
