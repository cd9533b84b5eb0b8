"""Writing output tables as delimited text, Parquet or Excel."""

import csv
import datetime
import io
import math
import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain, count, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
from xopen import xopen

from bayes_prior.atomic import replace_atomically
from bayes_prior.cli.files.cells import has_period_type, parse_number, to_text
from bayes_prior.cli.files.reading import Reader
from bayes_prior.cli.files.table import Cells, normalize_header
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import to_key
from bayes_prior.threads import count_processors

if TYPE_CHECKING:
    from xlsxwriter import Workbook
    from xlsxwriter.format import Format
    from xlsxwriter.worksheet import Worksheet

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
MAX_EXCEL_ROWS = 1_048_575
"""The number of rows that a sheet holds below its header."""

_MAX_EXCEL_COLUMNS, _MAX_EXCEL_CHARACTERS, _MAX_EXCEL_DIGITS = 16_384, 32_767, 15
_WORKBOOK_DATE = datetime.datetime(2000, 1, 1)
"""A constant in place of the creation time, so that the same table gives the same bytes."""
_FORMULA_SIGNS = "-=+@"
_FORMULA_PATTERN = rf"(?s)^\s*[{_FORMULA_SIGNS}]."
_PLAIN_NUMBER_PATTERN = r"-?(0|[1-9]\d*)({mark}\d+)?([eE][-+]\d\d?)?"
_DATE_FORMATS: dict[type, str] = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}

type ColumnBatches = Iterable[Sequence[Cells]]


@dataclass(frozen=True)
class TextFormat:
    """The conventions of an output file's text.

    Attributes
    ----------
    has_numbers_as_text
        Whether the cells come from a text file, in which every number is a string.
    """

    delimiter: str = ","
    decimal: str = "."
    encoding: str = "utf-8"
    has_numbers_as_text: bool = False


def write_text(
    path: Path, header: list[str], batches: ColumnBatches, text_format: TextFormat
) -> None:
    """Write CSV or TSV, with the compression that the suffix of `path` names."""
    options = arrow_csv.WriteOptions(
        include_header=False, delimiter=text_format.delimiter, quoting_style="none"
    )
    compression: Any = path.suffix.lower()[1:] if path.suffix.lower() in COMPRESSIONS else None
    with (
        xopen(
            path, "wt", threads=0, format=compression, encoding=text_format.encoding, newline=""
        ) as file,
        ThreadPoolExecutor(count_processors()) as executor,
    ):
        for batch in chain([[[name] for name in header]], batches):
            columns = list(executor.map(_format_cells, batch, repeat(text_format.decimal)))
            try:
                arrow_csv.write_csv(pa.table(columns, header), lines := io.BytesIO(), options)
            except pa.ArrowInvalid:
                # Arrow quotes all cells or none, but only some cells need quotes.
                _write_quoted_rows(file, columns, text_format.delimiter)
            else:
                file.write(lines.getvalue().decode())


def _write_quoted_rows(file: IO[str], columns: list[pa.Array], delimiter: str) -> None:
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerows(zip(*(cells.to_pylist() for cells in columns), strict=True))


def _format_cells(cells: Cells, decimal: str) -> pa.Array:
    """Convert `cells` to text, escaping any that a spreadsheet would evaluate as a formula."""
    if isinstance(cells, list):
        cells = [
            to_key(cell).replace(".", decimal) if isinstance(cell, float) else cell
            for cell in cells
        ]
    strings = to_text(cells)
    if not isinstance(cells, list) and (
        pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type)
    ):
        return strings if decimal == "." else pc.replace_substring(strings, ".", decimal)
    content = (strings.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    # Searching the bytes is much faster than matching the pattern in each cell.
    if not any(sign in content for sign in _FORMULA_SIGNS.encode()):
        return strings
    candidates = strings.filter(pc.match_substring_regex(strings, _FORMULA_PATTERN))
    is_negative_number = pc.match_substring_regex(candidates, r"^-\d+[.,]?\d*$")
    candidates = candidates.filter(pc.invert(is_negative_number))
    formulas = [cell for cell in candidates.unique().to_pylist() if not parse_number(cell)]
    if not formulas:
        return strings
    escaped = pc.binary_join_element_wise("'", strings, "")
    return pc.if_else(pc.is_in(strings, pa.array(formulas)), escaped, strings)


def write_parquet(path: Path, header: list[str], batches: ColumnBatches, _: TextFormat) -> None:
    """Write Parquet. Columns from Parquet keep their types, and those from text stay text."""
    unique: dict[str, None] = {}
    for name in header:  # Readers reject duplicates, so number them as pandas.read_csv does.
        numbered = (f"{name}.{number}" for number in count(1) if f"{name}.{number}" not in header)
        unique_name = next(
            candidate for candidate in chain([name], numbered) if candidate not in unique
        )
        unique[unique_name] = None
    header = list(unique)
    tables = (pa.table([_convert_to_arrow(cells) for cells in batch], header) for batch in batches)
    first = next(tables)
    # Dictionary-encoding floats takes longer than writing them.
    dictionary_columns = [
        field.name for field in first.schema if not pa.types.is_floating(field.type)
    ]
    with pq.ParquetWriter(path, first.schema, use_dictionary=dictionary_columns) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _convert_to_arrow(cells: Cells) -> pa.Array:
    if not isinstance(cells, list):
        return cells
    types = {type(cell) for cell in cells if cell != ""}
    if len(types) == 1 or types <= {int, float}:
        return pa.array([None if cell == "" else cell for cell in cells])
    return to_text(cells)


def require_excel_size(row_count: int, column_count: int = 1) -> None:
    if row_count > MAX_EXCEL_ROWS or column_count > _MAX_EXCEL_COLUMNS:
        raise InputError(
            f"An Excel sheet holds {MAX_EXCEL_ROWS:,} rows of {_MAX_EXCEL_COLUMNS:,} columns, and "
            "this table has more. Write .csv or .parquet."
        )


def write_workbook(
    path: Path, header: list[str], batches: ColumnBatches, text_format: TextFormat
) -> None:
    """Write one sheet. Text is never stored as a formula or a link."""
    number_pattern = re.compile(
        _PLAIN_NUMBER_PATTERN.format(mark=re.escape(text_format.decimal)), re.ASCII
    )
    with _create_sheet(path) as (workbook, sheet):
        row = 0
        date_formats = {
            date_type: workbook.add_format({"num_format": pattern})
            for date_type, pattern in _DATE_FORMATS.items()
        }
        for batch in chain([[[name] for name in header]], batches):
            require_excel_size(row + len(batch[0]) - 1, len(batch))
            for values in zip(*map(_convert_to_list, batch), strict=True):
                parses_numbers = row > 0 and text_format.has_numbers_as_text
                for column, cell in enumerate(values):
                    if parses_numbers and isinstance(cell, str) and number_pattern.fullmatch(cell):
                        cell = _parse_excel_number(cell)
                    _write_cell(sheet, row, column, cell, date_formats)
                row += 1


def _convert_to_list(cells: Cells) -> list[object]:
    if isinstance(cells, list):
        return cells
    return (to_text(cells) if has_period_type(cells) else cells).to_pylist()


@contextmanager
def _create_sheet(path: Path) -> Iterator[tuple[Workbook, Worksheet]]:
    """Yield a workbook and its sheet. `path` is written only if the block succeeds."""
    import xlsxwriter

    # On a full disk, an unclosed file raises an error when it is garbage-collected. So the
    # archive is built in memory, and the sheet's temporary files are always closed here.
    content = io.BytesIO()
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        options = {"constant_memory": True, "tmpdir": directory, "remove_timezone": True}
        workbook = xlsxwriter.Workbook(content, options)
        workbook.set_properties({"created": _WORKBOOK_DATE})
        sheet = workbook.add_worksheet()
        try:
            yield workbook, sheet
            workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            # Release the incomplete archive while its buffer is still open.
            traceback.clear_frames(error.args[0].__traceback__)
            raise error.args[0] from None
        finally:
            for file in (sheet.row_data_fh, sheet.fh):
                with suppress(OSError):
                    file.close()
    path.write_bytes(content.getbuffer())


def _parse_excel_number(cell: str) -> float | str:
    """Parse `cell`, but keep a long integer as text, because Excel would zero its last digits."""
    with suppress(ValueError):
        return int(cell) if abs(int(cell)) < 10**_MAX_EXCEL_DIGITS else cell
    return float(cell.replace(",", "."))


def _write_cell(
    sheet: Worksheet, row: int, column: int, cell: Any, date_formats: dict[type, Format]
) -> None:
    if cell is None or cell == "" or (isinstance(cell, float) and math.isnan(cell)):
        return
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif (isinstance(cell, float) and math.isfinite(cell)) or (
        isinstance(cell, int | Decimal) and abs(cell) < 10**_MAX_EXCEL_DIGITS
    ):
        sheet.write_number(row, column, cell)
    elif isinstance(cell, tuple(date_formats)):
        date_type = next(candidate for candidate in date_formats if isinstance(cell, candidate))
        sheet.write_datetime(row, column, cell, date_formats[date_type])
    elif len(str(cell)) > _MAX_EXCEL_CHARACTERS:
        raise InputError(
            f"A cell in row {row + 1} has more than the {_MAX_EXCEL_CHARACTERS:,} characters that "
            "Excel holds. Write .csv or .parquet."
        )
    else:
        sheet.write_string(row, column, str(cell))


_WRITERS = {
    ".csv": write_text,
    ".tsv": write_text,
    ".txt": write_text,
    ".parquet": write_parquet,
    ".xlsx": write_workbook,
}


def get_output_format(path: str) -> str:
    """Return the format suffix of `path`, without any compression suffix."""
    name = Path(path.lower())
    is_compressed = name.suffix in COMPRESSIONS
    suffix = Path(name.stem).suffix if is_compressed else name.suffix
    if suffix not in _WRITERS or (is_compressed and _WRITERS[suffix] is not write_text):
        raise InputError(
            f"The suffix of {path} names no format that can be written. End it with .csv, .tsv, "
            f".parquet or .xlsx; .csv and .tsv may be followed by {', '.join(COMPRESSIONS)}."
        )
    return suffix


def write_table(path: str, table: pd.DataFrame) -> None:
    """Write a result's table, its index first."""
    frame = table.reset_index()
    cells = [pa.array(values, from_pandas=True) for _, values in frame.items()]
    _write_batches(path, list(frame.columns), [cells], TextFormat())


def write_with_columns(
    path: str, reader: Reader, compute_columns: Callable[[pd.DataFrame], pd.DataFrame]
) -> None:
    """Write the rows of `reader`'s file, with the columns from `compute_columns` appended.

    The new cells are blank in rows that are not data, such as totals and other years.
    """
    table = reader.table
    first = next(frame for _, _, frame in reader.read_with_raw_cells() if len(frame))
    with table.locate_errors(first.index):
        names = list((sample := compute_columns(first.iloc[:1])).columns)
    if (added := _make_unique_names(names, table.header)) != names:
        reader.notify(f"To avoid duplicate headers, the new columns are {', '.join(added)}.")

    def iter_batches() -> Iterator[Sequence[Cells]]:
        for batch, is_data, frame in reader.read_with_raw_cells():
            with table.locate_errors(frame.index):
                computed = compute_columns(frame) if len(frame) else sample[:0]
            indices = pa.array(np.cumsum(is_data) - 1, mask=~is_data)
            new_columns = [_convert_series(values) for _, values in computed.items()]
            stored = [batch.cells[index] for index in range(len(table.stored_header))]
            if not is_data.all():
                new_columns = [column.take(indices) for column in new_columns]
            yield [*stored, *new_columns]

    _write_batches(path, [*table.stored_header, *added], iter_batches(), _get_text_format(reader))


def write_selected_rows(
    path: str, reader: Reader, rows: np.ndarray, added: dict[str, pa.Array]
) -> None:
    """Write the `added` columns, followed by the data rows at the positions `rows`."""
    table, reserved = reader.table, set(map(normalize_header, added))
    kept_indices = [
        index
        for index, name in enumerate(table.stored_header)
        if normalize_header(name) not in reserved
    ]
    if dropped := [name for name in table.header if normalize_header(name) in reserved]:
        reader.notify(
            f"Column {dropped[0]!r} of {table.name} is replaced in {path} by a new column."
        )
    ordered, start, batches = np.sort(rows), 0, []
    for batch, is_data, frame in reader.read_with_raw_cells():
        first, last = np.searchsorted(ordered, [start, start + len(frame)])
        is_selected = np.zeros_like(is_data)
        is_selected[np.flatnonzero(is_data)[ordered[first:last] - start]] = True
        batches.append(batch.select_rows(is_selected))
        start += len(frame)
    order = np.searchsorted(ordered, rows)
    cells = [
        _gather_cells([batch.cells[index] for batch in batches], order) for index in kept_indices
    ]
    header = [*added, *(table.header[index] for index in kept_indices)]
    _write_batches(path, header, [[*added.values(), *cells]], _get_text_format(reader))


def _convert_series(values: pd.Series) -> pa.Array:
    array = pa.array(values, from_pandas=True)
    return array.cast(pa.string()) if pa.types.is_dictionary(array.type) else array


def _gather_cells(parts: Sequence[Cells], order: np.ndarray) -> Cells:
    if not isinstance(parts[0], list):
        return pa.concat_arrays(parts).take(order)
    joined = list(chain.from_iterable(parts))
    return [joined[row] for row in order]


def _get_text_format(reader: Reader) -> TextFormat:
    table, decimal = reader.table, reader.decimal_mark or "."
    delimiter = table.delimiter if table.delimiter not in (None, "\t") else None
    delimiter = delimiter or (";" if decimal == "," else ",")
    return TextFormat(delimiter, decimal, table.encoding, has_numbers_as_text=table.unit != "row")


def _make_unique_names(names: list[str], header: list[str]) -> list[str]:
    """Append to all `names` the smallest suffix that avoids a collision with `header`."""
    reserved = set(map(normalize_header, header))
    candidates = ([name + f"_{number}" * (number > 1) for name in names] for number in count(1))
    return next(
        suffixed for suffixed in candidates if reserved.isdisjoint(map(normalize_header, suffixed))
    )


def _write_batches(
    path: str, header: list[str], batches: ColumnBatches, text_format: TextFormat
) -> None:
    suffix = get_output_format(path)
    if suffix == ".tsv":
        text_format = replace(text_format, delimiter="\t")
    with replace_atomically(path) as temporary_path:
        try:
            _WRITERS[suffix](temporary_path, header, batches, text_format)
        except UnicodeEncodeError as error:
            raise InputError(
                f"Cannot write {error.object[error.start]!r} to {path} in the input's encoding, "
                f"{text_format.encoding}. Write .xlsx or .parquet, or save the input as UTF-8."
            ) from error
