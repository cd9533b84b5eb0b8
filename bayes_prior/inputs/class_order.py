"""Matching of the columns of a probability matrix, and of prevalences, to classes."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import (
    Categories,
    Column,
    Name,
    Table,
    format_names,
    order_names,
    read_amounts,
    read_fraction,
    to_key,
)
from bayes_prior.inputs.labels import encode_labels, is_binary, parse_binary, resolve_binary_classes
from bayes_prior.inputs.limits import check_limit

type Prevalences = Any
"""One number, or a list, dict or Series with an entry for each class."""


_CLASS_INDICES_BY_TOKEN = {"positive": 1, "pos": 1, "negative": 0, "neg": 0}
_NEGATIONS = {"no", "non", "not"}


def get_headers(scores: Column | Table) -> tuple[str, ...] | None:
    """Return the column names of a DataFrame as keys, or None for any other container."""
    return tuple(map(to_key, scores.columns)) if isinstance(scores, pd.DataFrame) else None


def match_headers(headers: Sequence[str], names: Sequence[Name]) -> list[int] | None:
    """Return each name's column index, or None unless the headers are exactly the `names`.

    The headers may differ in case, and may all have one prefix and suffix, as in p_cat and p_dog.
    """
    for normalize in to_key, lambda name: to_key(name).casefold():
        header_keys, name_keys = list(map(normalize, headers)), list(map(normalize, names))
        for prefix, _, suffix in (header.rpartition(name_keys[0]) for header in header_keys):
            expected = [prefix + name + suffix for name in name_keys]
            if sorted(expected) == sorted(set(header_keys)) and len(header_keys) == len(expected):
                return [header_keys.index(header) for header in expected]
    return None


def find_class_columns(headers: Sequence[str], classes: Sequence[Name]) -> list[int] | None:
    """Return each class's column, or None if the headers do not refer to the classes.

    Raises `InputError` if the headers name only some of the classes, or misspell them.
    """
    if (indices := match_headers(headers, classes)) is not None:
        return indices
    positions = list(range(len(headers)))
    if any(
        match_headers(headers, range(start, start + len(headers))) == positions for start in (0, 1)
    ):
        return None  # Sequential numbers are the default headers of a table.
    values, header_values = [parse_binary(name) for name in classes], _parse_binary_headers(headers)
    if header_values and set(values) == {0, 1}:
        return [header_values.index(value) for value in values]
    header_tokens = [
        [header.casefold(), *re.findall(r"[^\W_]+", header.casefold())] for header in headers
    ]
    close_matches = [
        (class_index, column)
        for class_index, name in enumerate(classes)
        for column, tokens in enumerate(header_tokens)
        if get_close_matches(to_key(name).casefold(), tokens, cutoff=0.8)
    ]
    # Often only one of two columns is named after its class, as in "other" and "spam".
    has_header_in_class_order = (0, 0) in close_matches or (1, 1) in close_matches
    if len(classes) == 2 and has_header_in_class_order and None in values:
        return None
    if close_matches or header_values or (len(headers) == 2 and set(values) == {0, 1}):
        raise InputError(
            f"The columns are headed {format_names(headers)}, and the classes are "
            f"{format_names(classes)}. Name each column after its class, name the reference's "
            "classes with classes=, or give a plain array in the order of the classes."
        )
    return None


def _parse_binary_headers(headers: Sequence[str]) -> list[int | None] | None:
    """Return each column's class, 0 or 1, for two headers such as spam and not_spam, or None."""
    if len(headers) != 2:
        return None
    pattern = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+(?:\.\d+)?"
    first, second = ({token.lower() for token in re.findall(pattern, header)} for header in headers)
    differences = ["".join(first - second), "".join(second - first)]
    values = [_CLASS_INDICES_BY_TOKEN.get(token, parse_binary(token)) for token in differences]
    for negated, plain in (0, 1), (1, 0):
        if differences[negated] in {prefix + differences[plain] for prefix in _NEGATIONS}:
            values[negated], values[plain] = 0, 1
    return values if set(values) == {0, 1} else None


def find_column_order(
    headers: Sequence[str], classes: Sequence[Name], reference_headers: Sequence[str] | None
) -> list[int] | None:
    """Return the index in `headers` of each reference column, by its header or else its class."""
    if reference_headers is None:
        return find_class_columns(headers, classes)
    return (
        match_headers(headers, reference_headers)
        or find_class_columns(headers, classes)
        or find_class_columns(headers, reference_headers)
    )


def infer_column_classes(headers: Sequence[str] | None, labels: Categories) -> list[Name]:
    """Return each column's class: by its header or else, as in scikit-learn, by sorted label."""
    classes = [labels.names[index] for index in order_names(labels.names)]
    if headers is None:
        return classes
    if set(map(to_key, classes)) < set(headers):
        return list(headers)
    indices = find_class_columns(headers, classes)
    return classes if indices is None else [classes[index] for index in np.argsort(indices)]


def read_class_names(names: Column, column_count: int) -> tuple[Name, ...]:
    """Read `names`, and require one distinct name for each of `column_count` columns."""
    categories = Categories.from_column(names, "classes", None)
    if not len(categories.codes) == len(categories.names) == column_count:
        raise InputError(
            f"There are {column_count} columns of probabilities for {len(categories.names)} "
            f"classes ({format_names(categories.names)}). Every class needs a column, and "
            "labelled rows."
        )
    return tuple(categories.names)


def read_prevalences(prevalence: Prevalences, classes: Sequence[Name]) -> np.ndarray:
    """Read each class's prevalence from a list, a dict, or the positive class's prevalence."""
    if hasattr(prevalence, "keys"):
        by_class = dict(prevalence)
        keys = Categories.from_column(list(by_class), "classes", None)
        indices = encode_labels(keys, classes, "Correct it.")
        prevalence = [value for _, value in sorted(zip(indices, by_class.values(), strict=True))]
    elif np.ndim(prevalence) == 0 and len(classes) == 2:
        positive = read_fraction(prevalence, "The prevalence")
        return np.array([1 - positive, positive])
    shares = read_amounts(prevalence, "prevalences", None, integer=False)
    if len(shares) != len(classes) or not shares.all() or abs(shares.sum() - 1) > 0.005:
        raise InputError(
            f"prevalence is {format_names(shares)}. Give one positive prevalence per class "
            f"({format_names(classes)}), adding to 1.",
            parameter="prevalence",
        )
    return shares / shares.sum()


def read_named_prevalences(
    prevalence: Prevalences, classes: Column
) -> tuple[np.ndarray, tuple[Name, ...]]:
    """Return the prevalences and class names: `classes`, a dict's sorted keys, or indices."""
    if hasattr(prevalence, "keys"):
        keys = list(dict(prevalence))
        if classes is None:
            classes = [keys[index] for index in order_names(keys)]
            if is_binary([to_key(name) for name in keys]):
                classes.sort(key=lambda name: parse_binary(name) == 1)
            elif len(keys) == 2:
                raise InputError(
                    f"The prevalences are of {format_names(classes)}, and either could be the "
                    "class of interest. Give classes=[negative, positive].",
                    parameter="classes",
                )
        elif {to_key(name) for name in keys}.isdisjoint(map(to_key, classes)):
            prevalence = list(dict(prevalence).values())
    class_count = 2
    if not (np.isscalar(prevalence) or prevalence is None):
        class_count = np.size(prevalence if classes is None else classes)
    check_limit("classes", class_count)
    if class_count < 2:
        raise InputError(
            f"prevalence is {prevalence!r:.60}. Give one number, or one positive prevalence per "
            "class, adding to 1.",
            parameter="prevalence",
        )
    names = read_class_names(range(class_count) if classes is None else classes, class_count)
    if class_count == 2:
        names = resolve_binary_classes(Categories(np.arange(2), list(names)), names[1])
    return read_prevalences(prevalence, names), names


def require_matching_columns(scores: np.ndarray, labels: np.ndarray, names: Sequence[Name]) -> None:
    """Raise `InputError` if a permutation of the columns fits `labels` significantly better."""
    class_sizes = np.bincount(labels)
    means = np.array([np.bincount(labels, column) for column in scores.T]).T / class_sizes[:, None]
    best_order, rows = linear_sum_assignment(means, maximize=True)[1], np.arange(len(labels))
    gains = scores[rows, best_order[labels]] - scores[rows, labels]
    mean_gains = np.bincount(labels, gains) / class_sizes
    variance = (np.bincount(labels, gains**2) / class_sizes**2).sum()
    moved_count = (best_order != np.arange(len(names))).sum()
    # A z-test at 4 standard errors (16 = 4²), raised to correct for the permutations searched.
    if mean_gains.sum() ** 2 > (16 + 2 * moved_count * np.log(len(names))) * variance:
        raise InputError(
            f"The columns were taken as classes {format_names(names)}, but fit the labels as "
            f"{format_names(names[index] for index in np.argsort(best_order))}. Name each "
            "column's class with classes= (--class-labels on the command line).",
            parameter="classes",
        )
