"""Conversion of array-like columns to validated NumPy arrays.

Every container passes through `convert_container`, so other modules see only NumPy and pandas.
The parameter `name` is the column's plural noun in error messages, such as "scores".
"""

import re
from collections.abc import Iterable, Iterator, KeysView, Mapping, ValuesView
from dataclasses import dataclass
from datetime import datetime
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs.limits import check_limit

type Column = Any
"""A user's column as given: a list, or NumPy, pandas, Polars, Arrow, xarray or Dask."""

type Table = Any
"""A user's table or matrix as given, in any of those containers."""

type Name = Any
"""The name of a class, grade, segment or period: text, a number or a date."""


class RowError(InputError):
    """An error in some rows. A caller that reads batches can restate the first row's location."""

    def __init__(self, problem: str, row: int, remedy: str) -> None:
        super().__init__(problem, row, remedy)
        self.problem, self.row, self.remedy = problem, row, remedy

    def __str__(self) -> str:
        return self.format_message(f"row {self.row} (counting from 0)")

    def format_message(self, location: str) -> str:
        """Return the message, with the first invalid row described as `location`."""
        return f"{self.problem}, first at {location}. {self.remedy}"


def raise_for_invalid_rows(
    is_invalid: np.ndarray, values: np.ndarray, name: str, problem: str, remedy: str
) -> None:
    """Raise `RowError` if any row `is_invalid`.

    The message is "2 of 9 {name} are {problem} ({first invalid value}), first at row 3. {remedy}".
    """
    if is_invalid.any():
        is_invalid_row = is_invalid.reshape(len(is_invalid), -1).any(axis=1)
        first_row, count = int(is_invalid_row.argmax()), int(is_invalid_row.sum())
        example = np.asarray(values[first_row]).tolist()
        verb = "is" if count == 1 else "are"
        raise RowError(
            f"{count:,} of {len(is_invalid_row):,} {name} {verb} {problem} ({example!r:.60})",
            first_row,
            remedy,
        )


def format_names(names: Iterable[Name], max_count: int = 12) -> str:
    """Join at most `max_count` of `names` for a message, and count the rest."""
    texts = [str(name) for name in names]
    suffix = f" and {len(texts) - max_count} more" if texts[max_count:] else ""
    return ", ".join(texts[:max_count]) + suffix


def convert_container(values: Column | Table, name: str) -> np.ndarray | pd.Series | pd.DataFrame:
    """Convert to pandas, which keeps headers, categories and nulls, or else to NumPy."""
    if hasattr(values, "__dask_graph__"):
        values = values.compute()
    elif type(values).__name__ == "LazyFrame":  # Polars, which is not a dependency.
        values = values.collect()
    try:
        if hasattr(values, "to_pandas"):
            values = values.to_pandas()
        elif isinstance(values, Mapping) or getattr(getattr(values, "dtype", 0), "names", None):
            values = pd.DataFrame(values)
        elif isinstance(values, np.ma.MaskedArray):
            values = values.tolist()  # A masked entry becomes None.
        elif isinstance(values, Iterator | KeysView | ValuesView):
            values = list(values)
        elif isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
            values = pd.Series(values.to_flat_index() if hasattr(values, "levels") else values)
        if isinstance(values, pd.DataFrame):
            return values if values.shape[1] != 1 else convert_container(values.iloc[:, 0], name)
        if isinstance(values, pd.Series):
            if isinstance(values.dtype, pd.ArrowDtype):
                values = values.array.__arrow_array__().to_pandas()
            if not (len(values) and isinstance(values.iloc[0], list | np.ndarray)):
                return values
            values = values.tolist()
        array = np.atleast_1d(np.asarray(values))
        if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
            array = np.atleast_1d(np.asarray(values, dtype=object))  # Keeps NaN from being "nan".
    except ValueError as error:
        raise InputError(
            f"The rows of {name} differ in length, or are nested. Give one value per row."
        ) from error
    return array[:, 0] if array.shape[1:] == (1,) else array


def read_array(values: Column | Table, name: str) -> np.ndarray:
    """Convert `values` to a non-empty array. A single column loses its second axis."""
    array = np.asarray(convert_container(values, name))
    if array.size == 0:
        raise InputError(f"There are no {name}. Give at least one row.")
    return array


def read_column(values: Column, name: str, row_count: int | None = None) -> np.ndarray:
    """Convert `values` to one column, and require `row_count` rows unless that is None."""
    column = read_array(values, name)
    if column.ndim != 1:
        raise InputError(f"The {name} have shape {column.shape}. Give one column.")
    if row_count is not None and len(column) != row_count:
        raise InputError(
            f"There are {len(column):,} {name} for {row_count:,} rows. Give one for each."
        )
    return column


def read_numbers(values: np.ndarray, name: str, *, allow_infinite: bool = False) -> np.ndarray:
    """Convert `values` to floats. Reject NaN and, unless `allow_infinite`, infinity."""
    if values.dtype.kind in "cmM":
        raise InputError(f"The {name} are of type {values.dtype}. Give real numbers.")
    if values.dtype.kind in "biuf":
        numbers = values.astype(float, copy=False)
    else:
        parsed = pd.to_numeric(pd.Series(values.ravel(), dtype=object), errors="coerce")
        numbers = parsed.to_numpy(float, na_value=np.nan).reshape(values.shape)
        remedy = "Give numbers. Grades or text predictions need a reference fitted to them."
        raise_for_invalid_rows(
            np.isnan(numbers) & ~pd.isna(values), values, name, "not a number", remedy
        )
    is_invalid = np.isnan(numbers) if allow_infinite else ~np.isfinite(numbers)
    problem = "missing (NaN)" if allow_infinite else "missing (NaN) or infinite"
    raise_for_invalid_rows(is_invalid, numbers, name, problem, "Correct or remove those rows.")
    return numbers


def read_amounts(values: Column, name: str, row_count: int | None, *, integer: bool) -> np.ndarray:
    """Read counts or weights, which must be finite, non-negative and, if `integer`, integral."""
    amounts = read_numbers(read_column(values, name, row_count), name)
    raise_for_invalid_rows(amounts < 0, amounts, name, "negative", "Give zero or more.")
    if integer:
        remedy = "Give numbers of rows, not shares or rates; pass sampling weights as weights."
        raise_for_invalid_rows(
            np.abs(amounts - amounts.round()) > 1e-6, amounts, name, "not a whole number", remedy
        )
        total = int(amounts.clip(max=1e30).sum())
        check_limit("rows (the sum of the counts)", total, "Pass amounts as weights.")
    return amounts


def read_weights(values: Column, row_count: int) -> np.ndarray:
    """Read weights, and reject those whose squares would overflow or underflow."""
    weights = read_amounts(values, "weights", row_count, integer=False)
    is_extreme = (weights > 1e100) | ((weights > 0) & (weights.max() < 1e-100))
    raise_for_invalid_rows(
        is_extreme, weights, "weights", "too extreme to square", "Rescale the weights."
    )
    return weights


def read_scores(values: Column, *, allow_infinite: bool = False) -> np.ndarray:
    """Read binary scores. For a two-column `predict_proba` array, return the second column."""
    scores = read_array(values, "scores")
    if scores.shape[1:] != (2,):
        return read_numbers(read_column(scores, "scores"), "scores", allow_infinite=allow_infinite)
    return read_probabilities(scores)[:, 1]


def read_probabilities(values: Table) -> np.ndarray:
    """Read a matrix with one column per class, whose rows sum to 1 up to rounding."""
    probabilities = read_numbers(read_array(values, "scores"), "rows of scores")
    if probabilities.ndim != 2:
        raise InputError(f"The scores have shape {probabilities.shape}. Give one column per class.")
    tolerance = 0.005 * max(probabilities.shape[1], 2) + 1e-9
    sum_errors = np.abs(probabilities.sum(axis=1) - 1)
    is_invalid = (probabilities.min(axis=1) < 0) | (sum_errors > tolerance)
    remedy = "Several columns must be class probabilities that add to 1, as from predict_proba."
    raise_for_invalid_rows(
        is_invalid, probabilities, "rows of scores", "not a row of probabilities", remedy
    )
    return probabilities


def read_fraction(value: object, name: str) -> float:
    """Return `value` as a float, and require it to be strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(
            f"{name} is {value!r:.60}. Give a number strictly between 0 and 1, "
            "such as 0.05 for 5%.",
            parameter=name,
        )
    return float(value)


def require_choice(value: object, name: str, choices: tuple[str, ...]) -> None:
    """Raise `InputError` unless `value`, the argument for parameter `name`, is in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"{name} is {value!r}. Choose {' or '.join(map(repr, choices))}.", parameter=name
        )


def to_key(value: Name) -> str:
    """Return the canonical text of a name, so that 3, 3.0 and "3 " compare equal."""
    if isinstance(value, tuple):
        return repr(tuple(map(to_key, value)))
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    elif isinstance(value, datetime):
        value = str(value).removesuffix(" 00:00:00")
    return str(value).strip()


@dataclass(frozen=True)
class Categories:
    """A column of names, as codes into the distinct `names`. A missing name has code -1."""

    codes: np.ndarray
    names: list[Name]

    @classmethod
    def from_column(
        cls, values: Column, name: str, row_count: int | None, *, allow_missing: bool = False
    ) -> Categories:
        """Factorize a column. Missing entries are an error unless `allow_missing`."""
        values = list(values) if isinstance(values, Iterator) else values
        if isinstance(values, list | tuple) and tuple in map(type, values):
            values = pd.Series(values)  # NumPy would read tuples as the rows of a matrix.
        values = convert_container(values, name)
        if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype | pd.StringDtype):
            codes, levels = pd.factorize(values)  # Much faster than through Python objects.
            read_column(codes, name, row_count)
        else:
            codes, levels = pd.factorize(read_column(values, name, row_count))
        if np.asarray(levels).dtype == np.float32:
            levels = np.asarray(levels).astype(str).astype(float)  # Keeps the name 0.1 exact.
        names_by_key: dict[str, Name] = {}
        uniques = pd.Index(levels, tupleize_cols=False).tolist()
        for value in uniques:
            trimmed = value.strip() if isinstance(value, str) else value
            names_by_key.setdefault(to_key(value), trimmed)
        names_by_key.pop("", None)
        if len(names_by_key) < len(levels):
            indices = {text: index for index, text in enumerate(names_by_key)}
            codes = np.array([*(indices.get(to_key(value), -1) for value in uniques), -1])[codes]
        if not allow_missing and codes.min() < 0:
            blanks, remedy = np.broadcast_to("", len(codes)), "Fill in or remove those rows."
            raise_for_invalid_rows(codes < 0, blanks, name, "missing", remedy)
        return cls(codes, list(names_by_key.values()))

    def locate_in(self, known_names: Iterable[Name], noun: str, remedy: str) -> np.ndarray:
        """Return each row's index in `known_names`, or -1 if its name is missing.

        Any other name raises an `InputError` that calls it a `noun` and ends with `remedy`.
        """
        indices = {to_key(name): index for index, name in enumerate(known_names)}
        if unknown := [name for name in self.names if to_key(name) not in indices]:
            raise InputError(
                f"Unknown {noun}: {format_names(dict.fromkeys(unknown))}. The known values are "
                f"{format_names(indices)}. {remedy}"
            )
        return np.array([*(indices[to_key(name)] for name in self.names), -1])[self.codes]


def group_rows(codes: np.ndarray | None) -> list[tuple[int, np.ndarray | slice]]:
    """Return each code with the indices of its rows. If `codes` is None, all rows have code 0."""
    if codes is None:
        return [(0, slice(None))]
    order = np.argsort(codes.astype(np.int16), kind="stable")  # Radix sort for 16-bit integers.
    sizes = np.bincount(codes)
    index_groups = np.split(order, np.cumsum(sizes)[:-1])
    return [(code, rows) for code, rows in enumerate(index_groups) if rows.size]


def pad_numbers(text: str) -> str:
    """Pad each number in `text` with zeros, as a sort key that puts R2 before R10."""
    return re.sub(r"\d+", lambda match: match[0].zfill(20), text)


def order_names(names: list[Name]) -> list[int]:
    """Return the indices that sort `names`, so that results do not depend on the row order."""
    try:
        return sorted(range(len(names)), key=names.__getitem__)
    except TypeError:
        return sorted(range(len(names)), key=lambda index: to_key(names[index]))


def get_row_index(values: Column) -> pd.Index | None:
    """Return the pandas or xarray index of `values`, which per-row results keep, or None."""
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.index
    if getattr(values, "dims", None) and hasattr(values, "indexes"):
        return values.indexes.get(values.dims[0])
    return None


def require_aligned(scores: Column, **others: Column) -> None:
    """Raise `InputError` if a column's index is a permutation of the index of `scores`."""
    index = get_row_index(scores)
    for name, values in others.items():
        other = get_row_index(values)
        if index is None or other is None or len(index) != len(other) or index.equals(other):
            continue
        if index.isin(other).all():
            raise InputError(
                f"The {name} have the scores' index in another order. Rows are matched by "
                f"position, so pass {name}.reindex(scores.index), or plain arrays."
            )
