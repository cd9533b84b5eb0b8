"""The reader for delimited text (CSV, TSV). Text that is JSON goes to `json_records`."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from bayes_prior.cli.files.cells import parse_number
from bayes_prior.cli.files.json_records import open_json
from bayes_prior.cli.files.source import MAX_CACHED_BYTES, Source
from bayes_prior.cli.files.table import (
    SAMPLE_ROW_COUNT,
    Batch,
    Layout,
    NoteCallback,
    ReadSettings,
    Table,
    count_nonblank_cells,
    find_header,
    report_title_rows,
)
from bayes_prior.cli.files.text_lines import MAX_LINE_LENGTH, detect_encoding, open_lines
from bayes_prior.errors import InputError
from bayes_prior.inputs.limits import LIMITS, check_limit
from bayes_prior.progress import ProgressCallback

_SAMPLE_CHARACTER_COUNT = 1 << 20
_LEADING_COLUMN_COUNT = 32
"""This many columns are always read, because a summary row has its name in one of them."""
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
"""The delimiter of a single-column file, in which a comma can only be part of a number."""


def open_text(
    source: Source, layouts: Sequence[Layout], settings: ReadSettings, notify: NoteCallback
) -> Table:
    """Open a text file. The delimiter is the one whose header best matches `layouts`."""
    encoding = detect_encoding(source, settings, notify)
    with open_lines(source, encoding) as file:
        sample = file.read_lines(_SAMPLE_CHARACTER_COUNT)
    if not sample.strip():
        raise InputError(f"{source.name} is empty. Give a table with a header row.")
    if re.match(r'[\s\[]*\{\s*"', sample):
        is_array = sample.lstrip()[0] == "["
        return open_json(source, encoding, settings.decimal or ".", is_array=is_array)
    first_lines = list(islice(io.StringIO(sample, newline=""), SAMPLE_ROW_COUNT))
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_LENGTH))

    def score_delimiter(delimiter: str) -> tuple[float, int, int, str]:
        """Return a sort key that prefers a better match, more columns, then an earlier header."""
        rows, _ = _parse_rows(first_lines, delimiter)
        index, match_fraction = find_header(rows, layouts)
        return match_fraction, len(rows[index]), -index, delimiter

    declared_delimiter = first_lines[0][4:5] if first_lines[0].lower().startswith("sep=") else ""
    candidates = declared_delimiter.strip("\r\n") + _DELIMITERS
    _, column_count, negated_header_index, delimiter = max(map(score_delimiter, candidates))
    header_index = -negated_header_index
    rows, end_lines = _parse_rows(first_lines, delimiter)
    header, header_end_line = rows[header_index], end_lines[header_index]
    report_title_rows(source.name, rows[bool(declared_delimiter) : header_index], notify)
    while len(header) > 1 and not header[-1].strip():
        header.pop()
    check_limit("columns in a file", len(header))
    delimiter = delimiter if column_count > 1 else _NO_DELIMITER
    skip_initial_space = f"{delimiter} " in first_lines[header_end_line - 1]
    reader = _DelimitedReader(
        source,
        encoding,
        delimiter,
        skip_initial_space,
        settings.quotes,
        header_end_line,
        len(header),
        notify,
    )
    return Table(
        source.name,
        header,
        reader.read_batches,
        unit="line",
        sample=_parse_rows(first_lines[header_end_line:], delimiter)[0],
        delimiter=delimiter if column_count > 1 else None,
        encoding=encoding,
    )


def _parse_rows(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows in `lines`, and the line number on which each ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    records = [(row[: LIMITS["columns in a file"] + 1], reader.line_num) for row in reader]
    return [row for row, _ in records], [end for _, end in records]


@dataclass(frozen=True)
class _DelimitedReader:
    """Reads the lines below the header of a delimited text file."""

    source: Source
    encoding: str
    delimiter: str
    skip_initial_space: bool
    quotes: str | None
    header_end_line: int
    column_count: int
    notify: NoteCallback

    def read_batches(self, indices: Sequence[int], advance: ProgressCallback) -> Iterator[Batch]:
        """Yield the batches from the source's cache, or parse them and cache them if they fit."""
        key = tuple(value for name, value in vars(self).items() if name not in ("source", "notify"))
        if key in self.source.cache:
            yield from self.source.cache[key]
            return
        # The batches of a wider file lack the columns that another reader may need.
        is_cached = self.column_count <= _LEADING_COLUMN_COUNT and self.source.is_cacheable
        batches, byte_count = [], 0
        indices = range(self.column_count) if is_cached else indices
        for batch in self._parse_batches(indices, advance):
            byte_count += sum(cells.nbytes for cells in batch.cells.values())  # type: ignore[union-attr]
            if is_cached := is_cached and byte_count <= MAX_CACHED_BYTES:
                batches.append(batch)
            else:
                batches.clear()
            yield batch
        if is_cached:
            self.source.cache[key] = batches

    def _parse_batches(self, indices: Sequence[int], advance: ProgressCallback) -> Iterator[Batch]:
        line, all_indices = self.header_end_line, range(self.column_count)
        selected_indices = sorted({*all_indices[:_LEADING_COLUMN_COUNT], *indices})
        with open_lines(self.source, self.encoding) as file:
            for _ in range(line):
                file.read_lines()
            for block in file.read_blocks(advance):
                line_count = block.count("\n")
                if "\r" in block:
                    line_count += block.count("\r") - block.count("\r\n")
                line_count += block[-1] not in "\r\n"
                cells = self._parse_with_arrow(block, line_count, selected_indices)
                is_subset = len(selected_indices) < self.column_count
                if cells and is_subset and _has_blanks(cells[indices[0]]):
                    # All columns are needed to distinguish a blank row from a missing value.
                    cells = self._parse_with_arrow(block, line_count, all_indices)
                if cells:
                    yield Batch(line + 1 + np.arange(line_count), dict(cells))
                    line += line_count
                else:
                    lines = chain(io.StringIO(block, newline=""), iter(file.read_lines, ""))
                    batch, line = self._parse_with_csv(lines, line, line_count, indices)
                    yield batch

    def _parse_with_arrow(
        self, block: str, line_count: int, indices: Sequence[int]
    ) -> dict[int, pa.Array] | None:
        """Parse a block with one complete row per line. Return None for any other block."""
        if self.skip_initial_space or (self.column_count == 1 and '""' in block):
            return None
        names = [str(index) for index in indices]
        # Arrow accepts an unclosed quote, so append a sentinel line that such a quote consumes.
        ending = "\r\n" * (1 if block[-1] in "\r\n" else 2)
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader((block + ending).encode()),
                arrow_csv.ReadOptions(
                    column_names=[str(index) for index in range(self.column_count)]
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=self.quotes != "plain" and '"',
                    ignore_empty_lines=False,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), include_columns=names
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != line_count + 1:
            return None
        return {
            index: cells.combine_chunks()[:-1]
            for index, cells in zip(indices, table.columns, strict=True)
        }

    def _parse_with_csv(
        self, lines: Iterator[str], line: int, line_count: int, indices: Sequence[int]
    ) -> tuple[Batch, int]:
        """Parse `line_count` lines after line number `line`, and return the last line's number.

        More lines are parsed if a quoted cell continues past them.
        """
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self.quotes == "plain" else csv.QUOTE_MINIMAL,
            skipinitialspace=self.skip_initial_space,
            strict=True,
        )
        rows, start_lines = [], []
        while reader.line_num < line_count:
            start = line + reader.line_num + 1
            try:
                row = next(reader)
            except csv.Error as error:
                raise InputError(
                    f"The quotation marks from line {start} of {self.source.name} do not pair up. "
                    "Close the quoted cell or, if they are part of the text, give --quotes plain."
                ) from error
            end = line + reader.line_num
            if end > start and not self.quotes and self._has_unbalanced_quote(row):
                raise InputError(
                    f"Quotation marks make one cell of lines {start} to {end} of "
                    f"{self.source.name}, which look like rows. Give --quotes plain if they are "
                    "rows, or --quotes paired if they are one cell."
                )
            rows.append(self._validate_row_length(row, start))
            start_lines.append(start)
        cells = {
            index: pa.array([row[index] if index < len(row) else "" for row in rows], pa.string())
            for index in range(max(max(indices) + 1, *map(len, rows)))
        }
        return Batch(np.array(start_lines), dict(cells)), line + reader.line_num

    def _has_unbalanced_quote(self, row: list[str]) -> bool:
        """Return whether the lines inside a multi-line `row` look like rows that a quote joined.

        A line looks like a row if it has the cell count and the numeric columns of `row`.
        """
        numeric_indices = [
            index for index, cell in enumerate(row) if len(cell) < 40 and parse_number(cell)
        ]
        lines = [line.split(self.delimiter) for line in self.delimiter.join(row).splitlines()]
        row_like_count = sum(
            len(cells) == len(row) and all(parse_number(cells[index]) for index in numeric_indices)
            for cells in lines
        )
        return 2 * row_like_count > len(lines)

    def _validate_row_length(self, row: list[str], line: int) -> list[str]:
        """Drop trailing blank cells, and reject a row with more values than the header."""
        name = self.source.name
        if row == [""] and self.column_count == 1:
            # pandas and R write a missing value in a single-column file as "".
            raise InputError(f"The cell at line {line} of {name} is blank. Fill or remove it.")
        if len(row) == self.column_count:
            return row
        if count_nonblank_cells(row[self.column_count :]):
            raise InputError(
                f"Line {line} of {name} has {len(row)} cells under {self.column_count} headers "
                f"({self.delimiter.join(row)!r:.60}). Give every column a header, and put cells "
                f"that contain {self.delimiter!r} in quotation marks."
            )
        if len(row) < self.column_count and count_nonblank_cells(row):
            self.notify(f"Some lines of {name} end early. Their last cells were taken as blank.")
        return row[: self.column_count]


def _has_blanks(cells: pa.Array) -> bool:
    return pc.any(pc.equal(pc.utf8_trim_whitespace(cells), "")).as_py()
