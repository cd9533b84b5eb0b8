"""The reader for Excel and OpenDocument workbooks, which are loaded in full."""

import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, zip_longest
from typing import Any

import numpy as np
from python_calamine import CalamineWorkbook

from bayes_prior.cli.files.cells import UNCALCULATED
from bayes_prior.cli.files.source import Source
from bayes_prior.cli.files.table import (
    SAMPLE_ROW_COUNT,
    Batch,
    Cells,
    Layout,
    NoteCallback,
    ReadSettings,
    Table,
    find_header,
    normalize_header,
    report_title_rows,
)
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import format_names, to_key
from bayes_prior.progress import ProgressCallback, show_progress

type SheetRows = dict[int, Sequence[object]]
"""The non-blank rows of a sheet, by row number."""


def open_workbook(
    source: Source, layouts: Sequence[Layout], settings: ReadSettings, notify: NoteCallback
) -> Table:
    """Open the sheet `settings.sheet`, or else the only sheet that matches `layouts`."""
    option = settings.get_option_name("sheet")
    with (
        show_progress(f"Opening {source.name}"),
        source.path.open("rb") as file,
        CalamineWorkbook.from_filelike(file) as workbook,
    ):
        names = workbook.sheet_names
        if settings.sheet is not None:
            requested = normalize_header(settings.sheet)
            names = [name for name in names if normalize_header(name) == requested]
        if not names:
            raise InputError(
                f"{source.name} has no sheet {settings.sheet!r}. Its sheets are "
                f"{format_names(workbook.sheet_names)}. Choose one with {option}."
            )
        if (is_uncalculated := _has_uncalculated_formulas(source)) or _is_sparse(source):
            with _open_with_openpyxl(source, data_only=not is_uncalculated) as cells_by_sheet:
                sheets = {
                    name: _index_nonblank_rows(
                        [*map(_get_cell_value, row)] for row in cells_by_sheet[name]
                    )
                    for name in names
                    if name in cells_by_sheet
                }
        else:
            opened = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            sheets = {
                sheet.name: _index_nonblank_rows(sheet.to_python(skip_empty_area=False))
                for sheet in opened
            }
    samples = {
        name: list(islice(rows.values(), SAMPLE_ROW_COUNT)) for name, rows in sheets.items() if rows
    }
    header_by_sheet = {name: find_header(top_rows, layouts) for name, top_rows in samples.items()}
    if not header_by_sheet:
        raise InputError(f"{source.name} is empty. Give a table with a header row.")
    matching_sheets = [name for name, (_, score) in header_by_sheet.items() if score == 1]
    if len(matching_sheets) > 1:
        raise InputError(
            f"Several sheets of {source.name} have the columns: {format_names(matching_sheets)}. "
            f"Choose one with {option}."
        )
    sheet = max(header_by_sheet, key=lambda name: header_by_sheet[name][1])
    name, header_index = f"{source.name} (sheet {sheet})", header_by_sheet[sheet][0]
    lines, rows = np.array(list(sheets[sheet])), list(sheets[sheet].values())
    report_title_rows(name, rows[:header_index], notify)
    columns = list(filter(_has_value, zip_longest(*rows[header_index:], fillvalue="")))
    cells: dict[int, Cells] = {index: list(column[1:]) for index, column in enumerate(columns)}

    def read_batches(_: Sequence[int], advance: ProgressCallback) -> Iterator[Batch]:
        yield Batch(lines[header_index + 1 :], cells)
        advance(1)

    sample = list(zip(*(column[1:SAMPLE_ROW_COUNT] for column in columns), strict=True))
    header, percent_headers = [to_key(column[0]) for column in columns], []
    if "%" in "".join(header) and "xl/workbook.xml" in _list_archive_members(source):
        percent_headers = _find_percent_headers(source, sheet, lines[header_index])
    return Table(name, header, read_batches, sample=sample, percent_headers=percent_headers)


def _find_percent_headers(source: Source, sheet: str, header_line: int) -> list[str]:
    """Return the headers of the columns in which a sampled cell has a percent format."""

    def is_percent(cell: Any) -> bool:
        # A quoted or escaped % is a literal, and does not scale the value.
        return bool(cell and re.search(r"[0#?] ?%", cell.number_format or ""))

    with _open_with_openpyxl(source, data_only=True) as cells_by_sheet:
        rows = islice(cells_by_sheet[sheet], header_line - 1, header_line + SAMPLE_ROW_COUNT)
        return [
            to_key(header.value)
            for header, *cells in zip_longest(*rows)
            if header and any(map(is_percent, cells))
        ]


def _index_nonblank_rows(rows: Iterable[Sequence[object]]) -> SheetRows:
    return {row_number: row for row_number, row in enumerate(rows, 1) if _has_value(row)}


def _has_value(cells: Sequence[object]) -> bool:
    return any(to_key(cell) for cell in cells if cell != "")


def _list_archive_members(source: Source) -> list[str]:
    if not zipfile.is_zipfile(source.path):
        return []
    with zipfile.ZipFile(source.path) as archive:
        return archive.namelist()


def _is_sparse(source: Source) -> bool:
    """Return whether a sheet's declared extent has far more cells than its XML has bytes."""
    if not zipfile.is_zipfile(source.path):
        return False
    with zipfile.ZipFile(source.path) as archive:
        for part in archive.infolist():
            with archive.open(part) as sheet:
                extent = re.search(rb'dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(4096))
            if extent and 26 ** len(extent[1]) * int(extent[2]) > 10 * part.file_size + 10**6:
                return True
    return False


def _has_uncalculated_formulas(source: Source) -> bool:
    """Return whether the workbook has formulas and the flag fullCalcOnLoad.

    Libraries set that flag because they store a placeholder in place of a formula's value.
    """
    if "xl/workbook.xml" not in (members := _list_archive_members(source)):
        return False
    with zipfile.ZipFile(source.path) as archive:
        sheets = (archive.read(name) for name in members if name.startswith("xl/worksheets/"))
        flag = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
        return bool(flag) and any(re.search(rb"<(\w+:)?f[ >/]", sheet) for sheet in sheets)


@contextmanager
def _open_with_openpyxl(source: Source, *, data_only: bool) -> Iterator[dict[str, Iterator[Any]]]:
    """Yield an iterator of rows for each sheet.

    openpyxl is slower than Calamine, but it reports formulas and number formats, and it allocates
    no memory for empty cells.
    """
    import openpyxl

    with source.path.open("rb") as file:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=data_only).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()
        yield {sheet.title: sheet.iter_rows() for sheet in sheets}


def _get_cell_value(cell: Any) -> object:
    if cell.data_type == "f":
        return UNCALCULATED
    return "" if cell.value is None or cell.data_type == "e" else cell.value
