"""Readers for Parquet (streamed), and for Stata and SAS (loaded in full)."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bayes_prior.cli.files.source import Source
from bayes_prior.cli.files.table import (
    BATCH_ROW_COUNT,
    SAMPLE_ROW_COUNT,
    Batch,
    ReadSettings,
    Table,
)
from bayes_prior.inputs.limits import check_limit
from bayes_prior.progress import ProgressCallback

_PARQUET_BATCH_CELL_COUNT = 1 << 22
_STRING_TYPES = (pa.string(), pa.large_string())


def open_parquet(source: Source) -> Table:
    """Open a Parquet file or directory. Struct fields are also columns, such as output.score."""
    # Registers pandas' period extension type, which Arrow would otherwise read as integers.
    pa.array(pd.PeriodIndex([], freq="M").array)
    parts = {path: source.get_partition_keys(path) for path in source.parts}
    schemas = [pq.read_schema(path) for path in parts]
    schemas += [pa.schema(dict.fromkeys(keys, pa.string())) for keys in parts.values() if keys]
    schema = pa.unify_schemas(schemas, promote_options="permissive") if schemas[1:] else schemas[0]
    check_limit("columns in a file", len(schema))
    row_count = sum(pq.read_metadata(path).num_rows for path in parts)
    # Each column's top-level field index, its dotted name, and its path within that field.
    columns: list[tuple[int, str, list[int]]] = [
        (index, name, []) for index, name in enumerate(schema.names)
    ]
    for index, name, subfields in columns:  # Also iterates over appended subfields.
        data_type = reduce(pc.struct_field, subfields, pa.nulls(0, schema.types[index])).type
        children = enumerate(data_type if pa.types.is_struct(data_type) else ())
        columns += [
            (index, f"{name}.{child.name}", [*subfields, child_index])
            for child_index, child in children
        ]
    header = [name for _, name, _ in columns]

    def read_batches(
        indices: Sequence[int], advance: ProgressCallback, max_rows: int = BATCH_ROW_COUNT
    ) -> Iterator[Batch]:
        fields, rows_read = {index: schema.field(columns[index][0]) for index in indices}, 0
        names = [field.name for field in fields.values()]
        batch_size = min(max_rows, _PARQUET_BATCH_CELL_COUNT // len(fields))
        for path, keys in parts.items():
            # Buffering ahead would hold whole row groups, which can be as large as the file.
            with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                for record_batch in file.iter_batches(batch_size, columns=names):
                    cells = {}
                    for index, field in fields.items():
                        field_index, _, subfields = columns[index]
                        occurrence = header[:field_index].count(field.name)
                        stored = _get_parquet_column(record_batch, field, occurrence, keys)
                        cells[index] = reduce(pc.struct_field, subfields, stored)
                    yield Batch(np.arange(rows_read + 1, rows_read + 1 + len(record_batch)), cells)
                    rows_read += len(record_batch)
                    advance(len(record_batch) / row_count)

    sample = []
    text_indices = [index for index, field in enumerate(schema) if field.type in _STRING_TYPES]
    if row_count and text_indices:
        first = next(read_batches(text_indices, lambda _: None, SAMPLE_ROW_COUNT))
        texts = {index: pa.array(cells).to_pylist() for index, cells in first.cells.items()}
        blank = [""] * len(first.lines)
        sample = list(zip(*(texts.get(index, blank) for index in range(len(header))), strict=True))
    return Table(
        source.name,
        header,
        read_batches,
        allows_blank_and_summary_rows=False,
        sample=sample,
        nested_count=len(header) - len(schema),
    )


def _get_parquet_column(
    record_batch: pa.RecordBatch, field: pa.Field, occurrence: int, keys: dict[str, str]
) -> pa.Array:
    """Return the column `field`. The zero-based `occurrence` selects among duplicate names."""
    indices = record_batch.schema.get_all_field_indices(field.name)
    if indices:
        cells = record_batch.column(indices[occurrence])
    else:
        cells = pa.repeat(keys.get(field.name), len(record_batch))
    return cells if cells.type == field.type else cells.cast(field.type)


_XPORT_ZERO = 16.0**-65
"""What pandas returns for a zero in a SAS transport file."""


def open_statistical_file(source: Source, settings: ReadSettings) -> Table:
    """Open a Stata or SAS file. A Stata value that has a label is read as that label."""
    with source.path.open("rb") as file:
        if source.kind == "stata":
            frame = pd.read_stata(file)
        else:
            encoding = settings.encoding or ("utf-8" if source.kind == "xport" else "infer")
            frame = pd.read_sas(file, format=source.kind, encoding=encoding).replace(_XPORT_ZERO, 0)
    # A partly labelled column mixes numbers and text, which Arrow does not allow.
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), "str"))
    table = pa.Table.from_pandas(frame, preserve_index=False)

    def read_batches(indices: Sequence[int], advance: ProgressCallback) -> Iterator[Batch]:
        cells = {index: table.column(index).combine_chunks() for index in indices}
        yield Batch(np.arange(1, len(table) + 1), cells)
        advance(1)

    return Table(source.name, table.column_names, read_batches, allows_blank_and_summary_rows=False)
