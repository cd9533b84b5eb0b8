"""Per-row results, computed in chunks and by group.

`bayes_prior.results` defines *group*.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Column, Name, Table, group_rows, to_key
from bayes_prior.inputs.lazy import is_lazy, map_partitions
from bayes_prior.reference.population_rows import Rows
from bayes_prior.reference.reference import Reference
from bayes_prior.results.axis import Axis

ROW_COLUMNS = ("probability", "low", "high")
_CHUNK_ROWS = 1 << 15

type RowFunction = Callable[[int, np.ndarray], np.ndarray]
"""Maps a group's index and its rows' scores to an array with one row per output column."""


def get_group_odds(reference: Reference, axis: Axis, index: int) -> Any:
    """Return the relative odds of the group at `index`."""
    return reference.odds[get_odds_index(reference, axis, index)]


def get_odds_index(reference: Reference, axis: Axis, index: int) -> int:
    """Return the position in `reference.odds` of the group at `index`."""
    if reference.versions is not None:
        return list(map(to_key, reference.versions)).index(to_key(axis.groups.versions[index]))
    if reference.segments is not None:
        return list(map(to_key, reference.segments)).index(to_key(axis.get_segment(index)))
    return 0


def map_rows(
    reference: Reference,
    axis: Axis,
    column_names: Sequence[Name],
    function: RowFunction,
    scores: Column | Table,
    by: Column,
    periods: Column = None,
    versions: Column = None,
) -> pd.DataFrame:
    """Apply `function` to the rows by group. The result keeps their index, and is lazy for Dask."""
    axis.require_columns(by, periods, versions)
    if is_lazy(scores):
        map_partition = partial(map_rows, reference, axis, column_names, function, by=None)
        return map_partitions(
            map_partition,
            {"scores": scores, "by": by, "periods": periods, "versions": versions},
            column_names,
        )
    columns.require_aligned(scores, by=by, periods=periods, versions=versions)
    values = reference.read_scores(scores)
    group_indices = axis.locate_rows(
        Rows(scores, by=by, periods=periods, versions=versions), len(values)
    )
    output = np.empty((len(column_names), len(values)))
    for index, rows in group_rows(group_indices):
        for start in range(0, len(values if isinstance(rows, slice) else rows), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            members = chunk if isinstance(rows, slice) else rows[chunk]
            output[:, members] = function(index, values[members])
    return pd.DataFrame(output.T, columns.get_row_index(scores), column_names, copy=False)


def recalibrate_relative_odds(logits: np.ndarray, log_relative_odds: np.ndarray) -> np.ndarray:
    """Return expit(`logits[i]` - `log_relative_odds[j]`) at [i, j], for logits of the prevalence.

    This is Theorem 2.5 (iv) of Tasche's The Law of Total Odds.
    An infinite log λ₀ gives exactly 0 or 1 at any prevalence.
    """
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(log_relative_odds - np.clip(logits, -700, 700)[:, None]))
