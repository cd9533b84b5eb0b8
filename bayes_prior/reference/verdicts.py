"""Columns of numbers or categorical verdicts, in which some rows may have no verdict.

A verdict is a score that is a category, such as PASS. A row with no usable score is *unscored*, and
its parsed value is NaN. A row is *unreadable* if it is unscored or has an unrecognized text.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Categories, Column, Name, Table, format_names, to_key
from bayes_prior.inputs.limits import check_limit

MISSING_CODE = -1
"""The number that means "no verdict" on a scale without negative scores."""

MAX_FREE_CATEGORIES = 12
"""With more categories than this, a two-class reference smooths their rates with the spline.

If they also outnumber the classes, a category that has a single row counts as no verdict.
"""

_MAX_CATEGORIES = 24
_MAX_FAILURE_CODES = 100
_BLANK_SPELLINGS = ("__invalid__", "nan")


class ParsedScores(NamedTuple):
    """`values` is NaN in unscored rows. `unknown` has the unrecognized text, by row position."""

    values: np.ndarray
    unknown: pd.Series

    @property
    def is_unscored(self) -> np.ndarray:
        return np.isnan(self.values if self.values.ndim == 1 else self.values[:, 0])

    def count_unreadable(self, counts: np.ndarray | None) -> tuple[float, float, Counter[str]]:
        """Return the number of rows, of unreadable rows, and of rows with each unknown text."""
        counts = np.ones(len(self.values)) if counts is None else counts
        is_unreadable, positions = self.is_unscored, self.unknown.index.to_numpy(int)
        is_unreadable[positions] = True
        texts = pd.Series(counts[positions]).groupby(self.unknown.to_numpy()).sum()
        return counts.sum(), counts @ is_unreadable, Counter(texts.to_dict())


def require_mostly_readable(
    row_count: float, unreadable_count: float, unknown: Counter[str], known: Sequence[Name] | None
) -> tuple[str, ...]:
    """Return the commonest `unknown` texts. Raise `InputError` if half or more are unreadable."""
    texts = tuple(text for text, _ in unknown.most_common(_MAX_FAILURE_CODES))
    if unreadable_count and 2 * unreadable_count >= row_count:
        examples = f" ({format_names(f'{text!r:.40}' for text in texts[:5])})" * bool(texts)
        problem = "not a number" if known is None else f"not one of {format_names(known)}"
        raise InputError(
            f"{unreadable_count:,.0f} of {row_count:,.0f} scores are missing or {problem}"
            f"{examples}. More than half must be readable: check that the right column was "
            "given, and its spelling."
        )
    return texts


def parse_column(column: Column, categories: Sequence[Name] | None = None) -> ParsedScores:
    """Return each row's index in `categories`, ignoring case; or, if that is None, its number."""
    column = columns.convert_container(column, "scores")
    if categories is None and column.dtype.kind in "biufcmM":
        array = columns.read_column(column, "scores")
        if array.dtype.kind != "O":  # A nullable dtype with nulls may convert to objects.
            if array.dtype.kind in "cmM" or np.isinf(array).any():
                columns.read_numbers(array, "scores")  # Raises the error that names the cause.
            return ParsedScores(array.astype(float, copy=False), pd.Series([], dtype=object))
    verdicts = Categories.from_column(column, "scores", None, allow_missing=True)
    texts = np.array([*map(to_key, verdicts.names), "nan"], object)
    if categories is None:
        numbers = pd.to_numeric(pd.Series([*verdicts.names, None], dtype=object), errors="coerce")
        values = numbers.to_numpy(float, na_value=np.nan)
        if np.isinf(values).any():
            columns.read_numbers(values[verdicts.codes], "scores")
    else:
        indices = {to_key(name): index for index, name in enumerate(categories)}
        folded = {text.casefold(): index for text, index in indices.items()}
        values = np.array([indices.get(x, folded.get(x.casefold(), np.nan)) for x in texts], float)
    is_unknown = np.isnan(values)
    is_unknown[is_unknown] = [text.casefold() not in _BLANK_SPELLINGS for text in texts[is_unknown]]
    positions = np.flatnonzero(is_unknown[verdicts.codes])
    unknown = pd.Series(texts[verdicts.codes[positions]], positions, dtype=object)
    return ParsedScores(values[verdicts.codes], unknown)


def parse_probabilities(table: Table) -> ParsedScores:
    """Read a matrix of class probabilities, in which a row may be entirely missing."""
    matrix = columns.read_array(table, "scores")
    is_blank = pd.isna(matrix).all(axis=-1, keepdims=True)
    if is_blank.any():
        filled = np.where(is_blank, 1 / matrix.shape[-1], matrix)
        values = np.where(is_blank, np.nan, columns.read_probabilities(filled))
    else:
        values = columns.read_probabilities(matrix)
    return ParsedScores(values, pd.Series([], dtype=object))


def parse_numeric_scores(scores: Column | Table) -> ParsedScores:
    """Read one column of numbers, or the second of two columns of class probabilities."""
    if scores.shape[1:] != (2,):
        return parse_column(scores)
    values, unknown = parse_probabilities(scores)
    return ParsedScores(values[:, 1], unknown)


def has_missing_code(scores: np.ndarray) -> bool:
    """Return whether `MISSING_CODE` is outside the scale of these `scores`.

    It is if no other score is negative, and there are at least three other distinct scores, or five
    if any is below 1. So -1 is a score on the scales (-1, 1) and (-1, 0, 1, 2).
    """
    others = scores[(scores != MISSING_CODE) & ~np.isnan(scores)]
    if not others.size or others.min() < 0:
        return False
    return len(np.unique(others)) >= (5 if others.min() < 1 else 3)


def mask_missing_code(values: np.ndarray) -> np.ndarray:
    """Return `values` with NaN in place of `MISSING_CODE`."""
    is_code = values == MISSING_CODE
    return np.where(is_code, np.nan, values) if is_code.any() else values


def count_verdicts(column: Column, counts: np.ndarray | None) -> Counter[str]:
    """Return the number of rows with each distinct value, as text. Blank rows are left out."""
    verdicts = Categories.from_column(column, "scores", None, allow_missing=True)
    sizes = np.bincount(verdicts.codes + 1, counts, len(verdicts.names) + 1)[1:]
    pairs = zip(map(to_key, verdicts.names), sizes.tolist(), strict=True)
    return Counter({x: size for x, size in pairs if size and x.casefold() not in _BLANK_SPELLINGS})


def is_categorical(text_counts: Mapping[str, float], numbers: np.ndarray) -> bool:
    """Return whether a column has texts, and at least as many distinct ones as `numbers` has."""
    return len(text_counts) > 0 and len(text_counts) >= len(pd.unique(numbers[~np.isnan(numbers)]))


def select_categories(
    verdict_counts: Mapping[str, float], classes: Sequence[Name] = ()
) -> tuple[str, ...]:
    """Return the sorted categories, with case variants merged and the rarest left out.

    `MISSING_CODE` is left out too, unless it is one of `classes` or is on the scale. If other
    categories are numbers that name no class, `has_missing_code` decides that. Otherwise it is on
    the scale only if there is at most one other category.
    """
    class_keys = {*map(to_key, classes)}
    sizes: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for text in sorted(verdict_counts):
        spelling = text if text in class_keys else spellings.setdefault(text.casefold(), text)
        sizes[spelling] += verdict_counts[text]  # type: ignore[assignment]
    code = str(MISSING_CODE)
    numbers = pd.to_numeric(np.array([*sizes.keys() - class_keys - {code}], object), "coerce")
    is_code = has_missing_code(numbers) if np.isfinite(numbers).any() else len(sizes) > 2
    if is_code and code not in class_keys:
        sizes.pop(code, None)
    min_size = 2 if len(sizes) > max(MAX_FREE_CATEGORIES, len(classes)) else 0
    commonest = sizes.most_common(max(_MAX_CATEGORIES, 2 * len(classes)))
    if not (categories := [text for text, size in commonest if size >= min_size]):
        raise InputError(
            "The scores are missing, or are not a number and never repeat. Check that the right "
            "column was given."
        )
    return tuple(sorted(categories, key=str.casefold))


def find_categories(column: Column, counts: np.ndarray | None) -> tuple[str, ...] | None:
    """Return the categories of a column of verdicts, or None for a column of numbers."""
    parsed = parse_column(column)
    if is_categorical(parsed.count_unreadable(counts)[2], parsed.values):
        return select_categories(count_verdicts(column, counts))
    return None


def estimate_class_probabilities(
    indices: np.ndarray, labels: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return P(class | category), shrunk by one row towards the classes' overall shares.

    `indices` has each row's category, or NaN. `shape` is the number of categories and of classes.
    """
    is_scored, table = ~np.isnan(indices), np.zeros(shape)
    np.add.at(table, (indices[is_scored].astype(int), labels[is_scored]), weights[is_scored])
    shares = table.sum(axis=0) + 1e-6
    return (table + shares / shares.sum()) / (table.sum(axis=1, keepdims=True) + 1)


def sort_categories(
    categories: tuple[str, ...], column: Column, labels: np.ndarray, weights: np.ndarray
) -> tuple[str, ...]:
    """Sort three or more categories by their rate of positive `labels`."""
    if len(categories) < 3:
        return categories
    indices = parse_column(column, categories).values
    rates = estimate_class_probabilities(indices, labels, weights, (len(categories), 2))[:, 1]
    return tuple(categories[index] for index in np.argsort(rates, kind="stable"))


def parse_class_verdicts(
    column: Column, categories: Sequence[Name], table: np.ndarray
) -> ParsedScores:
    """Map each verdict to its row of `table`, which has class probabilities by category."""
    indices, unknown = parse_column(column, categories)
    remedy = "Give each prediction once, with counts=."
    check_limit("class probabilities (rows times classes)", len(indices) * table.shape[1], remedy)
    padded = np.vstack([table, np.full(table.shape[1], np.nan)])
    return ParsedScores(padded[np.nan_to_num(indices, nan=-1).astype(int)], unknown)


def is_discrete(numbers: np.ndarray, class_count: int) -> bool:
    """Return whether `numbers` are few enough integers to be verdicts on `class_count` classes."""
    distinct = pd.unique(numbers[~np.isnan(numbers)])
    return len(distinct) <= max(_MAX_CATEGORIES, 2 * class_count) and not (distinct % 1).any()
