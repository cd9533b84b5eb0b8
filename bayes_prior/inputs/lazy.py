"""Dask arrays and columns, processed by partition with their rows kept together.

Dask is optional, so types are recognized by attribute: a Dask Series or DataFrame has `divisions`,
and an xarray object has `dims`. A *block* is the tuple of all columns' values in one partition.
"""

import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Column, Name, RowError, Table, format_names

_REDUCTION_FAN_IN = 8
"""The number of partial sums that one task of the tree reduction adds."""


def is_lazy(values: Column) -> bool:
    """Return whether `values` is a Dask collection, without importing Dask."""
    return hasattr(values, "__dask_graph__") and values.__dask_graph__() is not None


def compute_together(columns: Mapping[Name, Column]) -> dict[Name, Column]:
    """Return the columns in memory, with those of one Dask frame in the same row order."""
    lazy = {name: values for name, values in columns.items() if is_lazy(values)}
    computed = dict(columns)
    if not lazy:
        return computed
    from dask.base import compute

    _require_shared_shuffle(lazy)
    series = {name: values for name, values in lazy.items() if hasattr(values, "divisions")}
    for divisions in {values.divisions for values in series.values()}:
        names = [name for name in series if series[name].divisions == divisions]
        blocks = _join_partitions([series[name] for name in names])
        computed |= zip(names, map(pd.concat, zip(*compute(blocks)[0], strict=True)), strict=True)
    arrays = {name: values for name, values in lazy.items() if name not in series}
    return computed | compute(arrays)[0]


def reduce_partitions[T](function: Callable[..., T], columns: Mapping[str, Column], zero: T) -> T:
    """Apply `function` to each partition on the workers, and sum the results by tree reduction."""
    from dask import delayed

    names, aligned = _align_partitions(columns)
    apply = delayed(partial(_apply_to_partition, function, names, zero))
    add = delayed(partial(sum, start=zero))
    sums = [apply(index, block) for index, block in enumerate(_join_partitions(aligned))]
    while len(sums) > 1:
        sums = [
            add(sums[start : start + _REDUCTION_FAN_IN])
            for start in range(0, len(sums), _REDUCTION_FAN_IN)
        ]
    return sums[0].compute()


def map_partitions(
    function: Callable[..., pd.DataFrame], columns: Mapping[str, Column], headers: Sequence[Name]
) -> Table:
    """Return a lazy Dask DataFrame of `function` on each partition, with columns `headers`."""
    import dask.dataframe as dd

    names, aligned = _align_partitions(columns)
    if not hasattr(aligned[0], "divisions"):
        aligned = [dd.from_dask_array(column) for column in aligned]
    empty = pd.DataFrame(np.empty((0, len(headers))), aligned[0]._meta.index, headers)

    def map_block(*block: Column) -> pd.DataFrame:
        return _apply_to_partition(function, names, empty, None, block)

    # A random token prevents Dask from hashing the fitted result inside `function`.
    vars(map_block)["__dask_tokenize__"] = partial(str, uuid.uuid4())
    return dd.map_partitions(map_block, *aligned, meta=empty)


def _join_partitions(aligned: list[Column]) -> list:
    """Return one delayed tuple of all the columns' rows for each partition."""
    if not hasattr(aligned[0], "divisions"):
        return list(zip(*(np.ravel(column.to_delayed()) for column in aligned), strict=True))
    # Use one expression: if optimised separately, columns may be shuffled or fused differently.
    options = {"meta": aligned[0]._meta, "enforce_metadata": False}
    return aligned[0].map_partitions(lambda *block: block, *aligned[1:], **options).to_delayed()


def _align_partitions(columns: Mapping[str, Column]) -> tuple[list[str], list[Column]]:
    """Return the names of the columns that are not None, and the columns split at the same rows."""
    present = {name: values for name, values in columns.items() if values is not None}
    aligned = [column.data if hasattr(column, "dims") else column for column in present.values()]
    if all(map(is_lazy, aligned)):
        if not any(hasattr(column, "divisions") for column in aligned):
            _require_shared_shuffle(present)
            if (
                np.isnan(aligned[0].shape[0])
                and len({column.numblocks[0] for column in aligned}) == 1
            ):
                return list(present), aligned
            if len({column.shape[0] for column in aligned}) == 1:
                chunks = aligned[0].chunks[0]
                return list(present), [
                    column.rechunk((chunks, *column.shape[1:])) for column in aligned
                ]
        elif len({getattr(column, "divisions", None) for column in aligned}) == 1:
            return list(present), aligned
    raise InputError(
        f"With Dask, {' and '.join(present)} must all be Dask arrays of one length, or all columns "
        "of one Dask DataFrame."
    )


def _require_shared_shuffle(columns: Mapping[str, Column]) -> None:
    """Reject arrays that were converted separately from a frame with an unstable row order."""
    arrays = [values for values in columns.values() if not hasattr(values, "divisions")]
    shuffles = [
        frozenset(key for key in array.__dask_graph__() if re.search("diskshuffle|p2p", str(key)))
        for array in arrays
    ]
    is_mixed = any(shuffles) and len(arrays) < len(columns)
    if is_mixed or len(set(filter(None, shuffles))) > 1:
        raise InputError(
            f"The columns {format_names(columns)} come from separate Dask shuffles, so their row "
            "orders differ. Pass the DataFrame's columns, without .values or to_dask_array()."
        )


def _apply_to_partition[T](
    function: Callable[..., T], names: list[str], empty: T, index: int | None, block: Sequence
) -> T:
    try:
        return function(**dict(zip(names, block, strict=True))) if len(block[0]) else empty
    except RowError as error:
        partition = "its partition" if index is None else f"partition {index}"
        raise InputError(error.format_message(f"row {error.row} of {partition}")) from None
