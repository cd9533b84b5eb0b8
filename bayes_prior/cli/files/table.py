"""The format-independent table: batches of cells, header matching and concatenation."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import RowError, format_names, to_key
from bayes_prior.progress import ProgressCallback

type Cells = pa.Array | list[object]
"""A slice of a column. A list holds spreadsheet cells, whose types may differ."""

type NoteCallback = Callable[[str], None]
"""Reports to the user that something was skipped or assumed."""

BATCH_ROW_COUNT = 1 << 19
PART_STRIDE = 1 << 40
"""In a table of several parts, a line number is the part's index times this, plus the line."""


@dataclass(frozen=True)
class ReadSettings:
    """The options for parsing one file. `prefix` precedes "sheet" and "year" in option names."""

    decimal: str | None = None
    encoding: str | None = None
    quotes: str | None = None
    summary_rows: str | None = None
    period_format: str | None = None
    sheet: str | None = None
    year: str | None = None
    prefix: str = "--"

    def get_option_name(self, name: str) -> str:
        """Return the option that sets this file's "sheet" or "year"."""
        return self.prefix + name


@dataclass(frozen=True)
class Batch:
    """Consecutive rows: their line or row numbers in the file, and cells by column index."""

    lines: np.ndarray
    cells: dict[int, Cells]

    def select_rows(self, mask: np.ndarray) -> Batch:
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        cells = {
            index: [column[row] for row in rows] if isinstance(column, list) else column.take(rows)
            for index, column in self.cells.items()
        }
        return Batch(self.lines[rows], cells)


@dataclass(frozen=True)
class Table:
    """A table in a file: its header, and a function that reads its rows.

    Attributes
    ----------
    read_batches
        Given column indices and a progress callback, yields batches with at least those columns.
    unit
        What `Batch.lines` counts: "line", "row" or "record".
    allows_blank_and_summary_rows
        Whether the format can contain blank rows and totals.
    sample
        The first rows, from which the decimal mark is detected.
    nested_count
        The number of trailing columns that are paths into other columns, such as output.score.
    percent_headers
        The headers of a workbook's columns that are formatted as percentages.
    part_names
        The names of the files or sheets that were concatenated, if any. See `PART_STRIDE`.
    """

    name: str
    header: list[str]
    read_batches: Callable[[Sequence[int], ProgressCallback], Iterator[Batch]]
    unit: str = "row"
    allows_blank_and_summary_rows: bool = True
    sample: Sequence[Sequence[object]] = field(default_factory=list)
    delimiter: str | None = None
    encoding: str = "utf-8"
    nested_count: int = 0
    percent_headers: Sequence[str] = ()
    part_names: Sequence[str] = ()

    @property
    def stored_header(self) -> list[str]:
        """The headers of the file's own columns, without the paths into nested values."""
        return self.header[: len(self.header) - self.nested_count]

    def format_location(self, line: int) -> str:
        if self.part_names:
            return f"{self.unit} {line % PART_STRIDE} of {self.part_names[line // PART_STRIDE]}"
        return f"{self.unit} {line} of {self.name}"

    @contextmanager
    def locate_errors(self, lines: np.ndarray | pd.Index) -> Iterator[None]:
        """Convert a `RowError` to an `InputError` that names the line, looked up in `lines`."""
        try:
            yield
        except RowError as error:
            raise InputError(error.format_message(self.format_location(lines[error.row]))) from None


SAMPLE_ROW_COUNT = 1000
"""The number of rows searched for a header, and the number sampled below it."""


@dataclass(frozen=True)
class Column:
    """The specification of a column that a command reads.

    Attributes
    ----------
    role
        The column's name in the parsed frame.
    names
        Accepted headers, in order of preference. "score#2" is the second of several columns
        with the header "score".
    option
        The option that sets `names`.
    kind
        How cells are parsed: "number", "count" (a number of rows), "score" (a number, or NaN for
        a blank or text), "name" (text with few distinct values) or "id" (text with many).
        "number or blank" and "name or blank" also allow missing values.
    """

    role: str
    names: tuple[str, ...]
    option: str
    kind: str
    required: bool = True

    def match_header(self, header: Sequence[object]) -> tuple[str, list[int]]:
        """Return the first of `names` in `header` and its indices, which are empty if none is.

        A required column also matches a name with a unit of percent, as "pd" matches "PD (%)".
        """
        headers = [normalize_header(cell) for cell in header]

        def locate_name(name: str) -> list[int]:
            return [index for index, cell in enumerate(headers) if cell == normalize_header(name)]

        for name in self.names:
            indices = locate_name(name)
            if not indices and (numbered := re.fullmatch(r"(.*)#([1-9]\d*)", name)):
                indices = locate_name(numbered[1])[int(numbered[2]) - 1 :][:1]
            if indices:
                return name, indices
        for name in self.names if self.required and "%" in "".join(headers) else ():
            with_unit = re.compile(rf"{re.escape(normalize_header(name))} ?[(\[]?(in )?%[)\]]?")
            indices = [index for index, cell in enumerate(headers) if with_unit.fullmatch(cell)]
            if indices:
                return name, indices
        return self.names[0], []

    def find_indices(self, header: Sequence[object]) -> list[int]:
        """Return the indices of this column in `header`: several if its name is repeated."""
        return self.match_header(header)[1]

    def is_in(self, header: Sequence[object]) -> bool:
        return bool(self.find_indices(header))


type Layout = Sequence[Column]
"""The columns to read from one file."""


def normalize_header(name: object) -> str:
    """Normalize the case, spaces and underscores of a header."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", to_key(name))).strip().casefold()


def score_header(header: Sequence[object], layouts: Sequence[Layout]) -> float:
    """Return the largest fraction of any layout's required columns that `header` contains."""
    presence_by_layout = [
        [column.is_in(header) for column in layout if column.required] for layout in layouts
    ]
    return max(sum(is_present) / len(is_present) for is_present in presence_by_layout)


def find_header(rows: Sequence[Sequence[object]], layouts: Sequence[Layout]) -> tuple[int, float]:
    """Return the index of the row with the highest `score_header`, and that score.

    With no match, use the first row that has at least the median number of non-empty cells.
    """
    best_score, best_index = 0.0, 0
    names = {name for layout in layouts for column in layout for name in column.names}
    names |= {name.rpartition("#")[0] or name for name in names}  # "score#2" matches "score".
    keys = set(map(normalize_header, names))
    for index, row in enumerate(rows):
        # Most rows are data, and this test is much faster than `score_header`.
        if not any(cell in keys or "%" in cell for cell in map(normalize_header, row)):
            continue
        if (score := score_header(row, layouts)) > best_score:
            best_score, best_index = score, index
        if best_score == 1:
            break
    if not best_score and rows:
        cell_counts = [count_nonblank_cells(row) for row in rows]
        median_count = sorted(cell_counts)[len(cell_counts) // 2]
        min_count = max(median_count, min(max(cell_counts), 1))
        best_index = next(index for index, count in enumerate(cell_counts) if count >= min_count)
    return best_index, best_score


def count_nonblank_cells(row: Sequence[object]) -> int:
    return sum(bool(to_key(cell)) for cell in row)


def report_title_rows(
    name: str, title_rows: Sequence[Sequence[object]], notify: NoteCallback
) -> None:
    if count := sum(bool(count_nonblank_cells(row)) for row in title_rows):
        notify(f"Skipped {count} title row{'s' * (count > 1)} above the header of {name}.")


def locate_columns(name: str, header: Sequence[str], layout: Layout) -> dict[Column, int]:
    """Return the index in `header` of each column of `layout` that is present."""
    column_indices = {}
    for column in layout:
        matched_name, indices = column.match_header(header)
        if len(indices) > 1:
            column_numbers = format_names(index + 1 for index in indices)
            raise InputError(
                f"The header of {name} has {matched_name!r} in columns {column_numbers}. "
                f"Choose with {column.option} '{matched_name}#1' or '{matched_name}#2'."
            )
        if indices:
            column_indices[column] = indices[0]
        elif column.required:
            trimmed = [cell.strip() for cell in header if cell.strip()]
            available = format_names((f"{cell!r:.40}" for cell in trimmed), 40)
            has_numeric_header = any(re.fullmatch(r"[-+]?[\d.,]+%?", cell) for cell in trimmed)
            raise InputError(
                f"{name} has no column {' or '.join(map(repr, column.names))}. Its columns are "
                f"{available}. Name the right one with {column.option}"
                + (", or add a header row." if has_numeric_header else ".")
                + " For three classes or more, use --class-columns." * (column.role == "score")
            )
    return column_indices


def concatenate_tables(
    name: str, parts: Sequence[Table], partition_values: Sequence[dict[str, str]]
) -> Table:
    """Concatenate `parts`. `partition_values` add constant columns, such as the year."""
    first, headers = parts[0], [list(map(normalize_header, part.header)) for part in parts]
    for part, header in zip(parts, headers, strict=True):
        if sorted(header) != sorted(headers[0]):
            raise InputError(
                f"{part.name} and {first.name} have different columns. Use the same header in "
                "every part, or give a single file or sheet."
            )
    keys = dict.fromkeys(key for row in partition_values for key in row)
    partition_columns = [key for key in keys if normalize_header(key) not in headers[0]]
    columns: list[int | str] = list(range(len(first.header)))
    columns[len(first.stored_header) : len(first.stored_header)] = partition_columns

    def read_batches(_: Sequence[int], advance: ProgressCallback) -> Iterator[Batch]:
        for index, (part, header) in enumerate(zip(parts, headers, strict=True)):
            order = range(len(header)) if header == headers[0] else map(header.index, headers[0])
            indices = list(order)
            batches = part.read_batches(range(len(header)), lambda step: advance(step / len(parts)))
            for batch in batches:
                cells = [
                    batch.cells[indices[column]]
                    if isinstance(column, int)
                    else pa.repeat(partition_values[index].get(column, ""), len(batch.lines))
                    for column in columns
                ]
                yield Batch(index * PART_STRIDE + batch.lines, dict(enumerate(cells)))

    header = [*first.stored_header, *partition_columns, *first.header[len(first.stored_header) :]]
    names = [part.name for part in parts]
    return replace(first, name=name, header=header, read_batches=read_batches, part_names=names)
