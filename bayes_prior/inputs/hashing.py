"""Hashes of inputs for the audit record, and of ids for clustering."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Categories, Column, to_key
from bayes_prior.inputs.limits import LIMITS, check_limit

_CHUNK_ROW_COUNT = 1 << 15
_LIMIT_NAME = "ids (counted once in each group)"


def hash_values(*values: object) -> str:
    """Return the SHA-256 of arrays, tables, scalars, and dataclasses or collections of them.

    Sizes are hashed too, so moving an element from one value to the next changes the hash.
    """
    digest = hashlib.sha256()
    for chunk in _serialize_value(values):
        digest.update(chunk)
    return digest.hexdigest()


def _serialize_value(value: object) -> Iterator[bytes | memoryview]:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, pd.DataFrame):
        value = (value.index, value.columns, value.to_numpy())
    elif isinstance(value, pd.Series):
        value = (value.index, value.to_numpy())
    if isinstance(value, Mapping):
        value = list(value.items())

    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield f"array{value.shape}".encode()
        yield np.ascontiguousarray(value, "<f8").ravel().data
    elif isinstance(value, tuple | list | np.ndarray | pd.Index):
        yield f"list({len(value)})".encode()
        for item in value:
            yield from _serialize_value(item)
    else:
        yield ascii(None if value is None else to_key(value)).encode()


def hash_ids(ids: Column, row_count: int) -> np.ndarray:
    """Return a 64-bit hash of each id's `to_key`, so that 3, 3.0 and "3" agree in any batch.

    The hash is computed on Arrow buffers, to avoid one Python object per id.
    """
    text = pc.utf8_trim_whitespace(_convert_to_text(ids, row_count)).fill_null("")
    lengths = columns.read_column(pc.binary_length(text).to_numpy(), "ids", row_count)
    blanks, remedy = np.broadcast_to("", row_count), "Fill in or remove those rows."
    columns.raise_for_invalid_rows(lengths == 0, blanks, "ids", "missing", remedy)
    data, offsets = np.frombuffer(text.buffers()[2], np.uint8), np.append(0, lengths.cumsum())
    hashes = np.empty(row_count, np.uint64)
    for start in range(0, row_count, _CHUNK_ROW_COUNT):
        # Tabulation hashing: the sum of a hash of each pair of position and byte.
        bounds = offsets[start : start + _CHUNK_ROW_COUNT + 1]
        positions = np.arange(bounds[0], bounds[-1]) - bounds[:-1].repeat(np.diff(bounds))
        terms = pd.util.hash_array(256 * (positions + 1) + data[bounds[0] : bounds[-1]])
        hashes[start : start + _CHUNK_ROW_COUNT] = np.add.reduceat(terms, bounds[:-1] - bounds[0])
    if row_count > LIMITS[_LIMIT_NAME]:
        id_count = 1 + int(np.count_nonzero(np.diff(np.sort(hashes))))
        check_limit(_LIMIT_NAME, id_count, "Fit a random sample of the ids.")
    return hashes


def _convert_to_text(ids: Column, row_count: int) -> pa.LargeStringArray:
    """Cast text and whole numbers in Arrow. Other types, such as dates, need Python objects."""
    if not isinstance(ids, list | tuple):
        ids = columns.convert_container(ids, "ids")
    with suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(ids, from_pandas=True)
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if pa.types.is_float64(array.type):
            array = array.cast(pa.int64())  # Raises ArrowInvalid for fractions.
        if pa.types.is_integer(array.type) or array.type in (pa.string(), pa.large_string()):
            return array.cast(pa.large_string())
    categories = Categories.from_column(ids, "ids", row_count)
    return pa.array(map(to_key, categories.names), pa.large_string()).take(categories.codes)
