"""The reader for JSON Lines and for JSON arrays of objects."""

import io
import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from bayes_prior.cli.files.source import Source
from bayes_prior.cli.files.table import (
    Batch,
    Table,
)
from bayes_prior.cli.files.text_lines import open_lines
from bayes_prior.errors import InputError
from bayes_prior.inputs.limits import LIMITS, check_limit
from bayes_prior.progress import ProgressCallback

_JSON_BATCH_CELL_COUNT = 1 << 19

type Record = dict[str, object]


def open_json(source: Source, encoding: str, decimal: str, *, is_array: bool) -> Table:
    """Open JSON as a table with a column per key and nested key, collected from all records."""
    read_records = partial(_read_json_array if is_array else _read_json_lines, source, encoding)
    keys: Record = {}
    nested: Record = {}
    for _, record in read_records(lambda _: None):
        keys |= record
        check_limit("columns in a file", len(keys))
        if len(nested) < LIMITS["columns in a file"]:
            nested |= _flatten_record(record)
    header = list(keys | nested)

    def read_batches(indices: Sequence[int], advance: ProgressCallback) -> Iterator[Batch]:
        records = read_records(advance)
        while batch_records := list(islice(records, _JSON_BATCH_CELL_COUNT // len(header))):
            rows = [
                _flatten_record(row) if max(indices) >= len(keys) else row
                for _, row in batch_records
            ]
            cells = {
                index: pa.array(
                    [_format_json_value(row.get(header[index]), decimal) for row in rows]
                )
                for index in indices
            }
            yield Batch(np.array([line for line, _ in batch_records]), cells)

    unit, nested_count = "record" if is_array else "line", len(header) - len(keys)
    return Table(
        source.name,
        header,
        read_batches,
        unit,
        allows_blank_and_summary_rows=False,
        delimiter=",",
        nested_count=nested_count,
    )


def _flatten_record(record: Record) -> Record:
    """Return `record` with its nested values added under keys such as output.score."""
    nested = {
        f"{key}.{name}": cell
        for key, value in record.items()
        if isinstance(value, dict)
        for name, cell in _flatten_record(value).items()
    }
    return nested | record


def _read_json_array(
    source: Source, encoding: str, _: ProgressCallback
) -> Iterator[tuple[int, Record]]:
    with open_lines(source, encoding) as file:
        return enumerate(({**record} for record in json.load(file.text)), 1)


def _read_json_lines(
    source: Source, encoding: str, advance: ProgressCallback
) -> Iterator[tuple[int, Record]]:
    with open_lines(source, encoding) as file:
        lines = (line for block in file.read_blocks(advance) for line in io.StringIO(block))
        for line_number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            try:
                yield line_number, {**json.loads(line)}
            except (ValueError, TypeError) as error:
                raise InputError(
                    f"Line {line_number} of {source.name} is not one JSON object. Save the table "
                    "as JSON Lines with one object per line, or as an array of objects."
                ) from error


def _format_json_value(value: object, decimal: str) -> str:
    """Format `value` as in a CSV file, because the values of one key may differ in type."""
    if value is None:
        return ""
    if isinstance(value, float):
        return json.dumps(value).replace(".", decimal)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
