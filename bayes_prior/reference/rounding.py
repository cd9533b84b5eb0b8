"""Identification of scores that differ only by floating-point rounding.

A knot is a reference score at which `scales.RankCells` cuts the range of scores into cells. A score
that equals a knot has a separate cell, so rounding to float32 or to text must not move it to
another. Each tolerance shrinks where the knots are close together, and distinct integers are never
merged.
"""

import numpy as np

_FLOAT64_TOLERANCES = (5e-15, 1e-15)
"""Relative and absolute error of float64: 15 digits of text, and sums such as 1 - p."""

FLOAT32_EPSILON = 1.2e-7
"""The spacing of float32 at 1."""

_FLOAT32_TOLERANCES = (3e-7, FLOAT32_EPSILON)
"""Relative and absolute error of float32: its rounding plus two bits, and one bit at 1."""

_MIN_GAP_RATIO = 1e4
"""A difference is rounding error only if the gap to the next score is this many times larger."""


def merge_rounded_scores(distinct: np.ndarray) -> np.ndarray:
    """Keep one of each isolated run of sorted `distinct` scores that differ only by rounding."""
    low, high = distinct[:-1], distinct[1:]
    # Tiny scores, such as those of naive Bayes, differ by less than any absolute error.
    absolute = np.minimum(_FLOAT64_TOLERANCES[1], 1e-9 * np.abs(high))
    is_close = high - low <= np.maximum(_FLOAT64_TOLERANCES[0] * np.abs(high), absolute)
    for rounded, exact in (low, high), (high, low):
        duplicates = np.flatnonzero(rounded == _round_to_float32(exact))
        is_close[duplicates] |= ~_has_few_digits(rounded[duplicates])
    starts = np.flatnonzero(np.append(True, ~is_close | _is_integer_pair(low, high)))
    sizes = np.diff(starts, append=len(distinct))
    first, last = distinct[starts], distinct[starts + sizes - 1]
    is_kept = np.repeat(_MIN_GAP_RATIO * (last - first) >= _measure_gaps(first, last), sizes)
    is_kept[starts] = True
    return distinct[is_kept]


def compute_tolerances(knots: np.ndarray) -> np.ndarray:
    """Return the largest rounding error at each knot, limited to half the gap to the next."""
    return np.minimum(
        np.maximum(_FLOAT32_TOLERANCES[0] * np.abs(knots), _FLOAT32_TOLERANCES[1]),
        _measure_gaps(knots, knots) / 2,
    )


def is_rounded_knot(values: np.ndarray, knots: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return whether each value is a rounding of its entry in `knots[indices]`."""
    nearest, gaps = knots[indices], _measure_gaps(knots, knots)[indices]

    def is_within(relative: float, absolute: float) -> np.ndarray:
        tolerance = np.maximum(
            relative * np.abs(nearest), np.minimum(absolute, gaps / _MIN_GAP_RATIO)
        )
        return np.abs(values - nearest) <= np.minimum(tolerance, gaps / 10)

    is_low_precision = (values == _round_to_float32(values)) | _has_few_digits(values)
    is_low_precision |= ((knots == _round_to_float32(knots)) | _has_few_digits(knots))[indices]
    is_rounded = (
        is_within(*_FLOAT64_TOLERANCES)
        | (is_low_precision & is_within(*_FLOAT32_TOLERANCES))
        | (values == _round_to_float32(nearest))
    )
    if np.array_equal(knots, _round_to_float32(knots)):
        is_rounded |= _round_to_float32(values) == nearest
    return is_rounded & ~_is_integer_pair(values, nearest)


def _measure_gaps(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return the distance from each run of scores, `first` to `last`, to the nearest other run."""
    gaps = np.concatenate([[np.inf], first[1:] - last[:-1], [np.inf]])
    return np.minimum(gaps[:-1], gaps[1:])


def _round_to_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(float)


def _has_few_digits(values: np.ndarray) -> np.ndarray:
    """Return whether values have at most nine significant digits, like float32 written as text."""
    magnitude = np.abs(values).clip(1e-290)
    digits = magnitude * 10 ** (8 - np.floor(np.log10(magnitude)))
    return np.abs(digits - digits.round()) < 1e-6


def _is_integer_pair(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first == first.round()) & (second == second.round())
