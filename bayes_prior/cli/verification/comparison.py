"""Comparison of two results, value by value, within a measured Monte Carlo error.

The values are found by traversing a result's fields and its `to_dict`, so a new field or column is
compared without any change here. A *replicate* is a recomputation with another seed.
"""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bayes_prior.ratings.forecast_result import Backtest, Forecast
from bayes_prior.results.base import Result
from bayes_prior.results.formatting import to_json_types

REPLICATE_COUNT = 7
"""The number of further seeds that measure the Monte Carlo error."""

_FAMILYWISE_ERROR_RATE = 0.01
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-6, 1e-12
_UNCOMPARED_FIELDS = ("audit", "checks", "statistics", "stored_fits")
"""Fields that are not traversed. What `to_dict` reports from checks and stored fits is compared."""
_TEXT_KEYS = ("verdict", "message")

type Key = tuple[str, ...]
"""The path of a value within a result, such as ("tests", "jeffreys B", "defaults")."""
type Values = dict[Key, Any]


@dataclass(frozen=True)
class Difference:
    """A value's name, and its saved and recomputed forms. An array is given as a description."""

    name: str
    saved: object
    recomputed: object


@dataclass(frozen=True)
class Comparison:
    """Of `value_count` values, `tolerated_count` differ within their Monte Carlo error."""

    value_count: int
    tolerated_count: int
    differences: list[Difference]


def compare_results(
    saved: Result, recomputed: Result, replicate: Callable[[int], Result] | None
) -> Comparison:
    """Compare the results. If a figure differs, calls to `replicate(seed)` measure the tolerances.

    If `replicate` is None, values must be equal up to rounding.
    """
    expected, actual = collect_values(saved), collect_values(recomputed)
    keys = [*expected]
    if saved.audit.versions.get("bayes-prior") == recomputed.audit.versions["bayes-prior"]:
        keys += [key for key in actual if key not in expected]
    else:  # Another release may add values, and reword options and messages.
        keys = [key for key in keys if key[0] != "options" and key[-1] not in _TEXT_KEYS]
    unequal = [key for key in keys if not _is_equal(expected.get(key), actual.get(key))]
    # Messages quote figures, so a differing message counts only if every other value is equal.
    unequal = failed = [key for key in unequal if key[-1] not in _TEXT_KEYS] or unequal
    if replicate is not None and any(key[-1] not in _TEXT_KEYS for key in unequal):
        seeds = np.random.SeedSequence(saved.audit.seed).generate_state(REPLICATE_COUNT).tolist()
        runs = [actual, *(collect_values(replicate(seed)) for seed in seeds)]
        # Student's prediction interval for one more run, with Bonferroni's correction.
        quantile = -stdtrit(REPLICATE_COUNT, _FAMILYWISE_ERROR_RATE / 2 / len(unequal))
        failed = [
            key
            for key in unequal
            if not _is_within_monte_carlo_error(
                expected.get(key),
                [run.get(key) for run in runs],
                quantile * np.sqrt(1 + 1 / len(runs)),
                _get_discrete_step(recomputed, key),
            )
        ]
    differences = [_describe_difference(key, expected.get(key), actual.get(key)) for key in failed]
    return Comparison(len(keys), len(unequal) - len(failed), differences)


def collect_values(result: Result) -> Values:
    """Return every reported figure, option and stored field, by its path."""
    reported = result.to_dict()
    reported.update(options=result.audit.options, seed=result.audit.seed)
    del reported["audit"]
    for check in reported["checks"].values():
        if check["kind"] == "computation":  # Diagnostics such as R-hat have no stable variance.
            del check["figures"]
    stored = {
        field.name: getattr(result, field.name)
        for field in dataclasses.fields(result)
        if field.name not in _UNCOMPARED_FIELDS
    }
    return dict(_flatten_value((), reported | {"stored": stored}))


def _flatten_value(key: Key, value: Any) -> Iterator[tuple[Key, Any]]:
    if isinstance(value, pd.DataFrame):
        value = to_json_types(value)
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _flatten_value((*key, str(name)), item)
    elif isinstance(value, tuple | list):
        # A table's rows are named by their text cells, so an added row does not shift the others.
        labels = [_join_text_cells(item) for item in value]
        if not all(labels) or len(set(labels)) < len(labels):
            labels = list(map(str, range(len(value))))
        yield from _flatten_value(key, dict(zip(labels, value, strict=True)))
    elif isinstance(value, np.ndarray | np.bool_ | Real):
        yield key, np.asarray(value, float)
    elif value is not None:
        yield key, str(value)


def _join_text_cells(row: object) -> str:
    """Join the text cells of `row`. The label is empty if `row` is not a dict."""
    cells = row.values() if isinstance(row, dict) else ()
    return " ".join(cell for cell in cells if isinstance(cell, str))


def _are_same_shape_arrays(*values: Any) -> bool:
    return all(isinstance(value, np.ndarray) and value.shape == values[0].shape for value in values)


def _is_equal(first: Any, second: Any) -> bool:
    if _are_same_shape_arrays(first, second):
        return np.allclose(first, second, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE, equal_nan=True)
    return isinstance(first, str) and isinstance(second, str) and first == second


def _is_within_monte_carlo_error(
    saved: Any, runs: list[Any], multiplier: float, discrete_step: float
) -> bool:
    """Return whether `saved` is within `multiplier` standard deviations of the mean of `runs`.

    `discrete_step` is added to that tolerance. For an array, both the distance and the standard
    deviation are root mean squares.
    """
    if all(isinstance(value, np.ndarray) and value.ndim for value in (saved, *runs)):
        # A retry of the sampler can change the number of draws.
        length = min(map(len, (saved, *runs)))
        if not _are_same_shape_arrays(saved, *runs) and not _is_equal(runs[0], runs[1]):
            saved, *runs = (value[:length] for value in (saved, *runs))
    if not _are_same_shape_arrays(saved, *runs):
        return any(_is_equal(saved, run) or saved is run for run in runs)
    values = np.array(runs)
    is_finite = np.isfinite(values).all(axis=0)
    if not is_finite.any() or not np.isfinite(saved[is_finite]).all():
        return False
    values = values[:, is_finite]
    distance = np.sqrt(np.mean((saved[is_finite] - values.mean(axis=0)) ** 2))
    return bool(distance <= multiplier * np.sqrt(values.var(axis=0, ddof=1).mean()) + discrete_step)


def _get_discrete_step(result: Result, key: Key) -> float:
    """Return 1 / obligors, the step between possible values, if `key` is discrete, or else 0.

    The discrete values are a forecast's quantiles, and a backtest's quantiles, mean error and mean
    width. They can be equal in all replicates and still vary by seed.
    """
    if isinstance(result, Forecast) and key[-1] in ("median", "low", "high"):
        if key[0] == "default_rate":
            return (1 + _RELATIVE_TOLERANCE) / result.profile.sum()
        if key[0] == "grades" and key[1] in result.history.grades:
            obligors = result.profile[result.history.grades.index(key[1])]
            return (1 + _RELATIVE_TOLERANCE) / max(obligors, 1)
    is_forecast = re.search(r"forecast/(estimate|low|high|mean_\w+)$", "/".join(key))
    if isinstance(result, Backtest) and is_forecast:
        return (1 + _RELATIVE_TOLERANCE) / result.history.obligors.sum(axis=1).min()
    return 0.0


def _describe_difference(key: Key, saved: Any, recomputed: Any) -> Difference:
    def describe_value(value: Any) -> object:
        if isinstance(value, np.ndarray) and value.ndim:
            return f"{value.size:,} numbers with sum {value[np.isfinite(value)].sum():.8g}"
        return float(value) if isinstance(value, np.ndarray) else value

    return Difference("/".join(key), describe_value(saved), describe_value(recomputed))
