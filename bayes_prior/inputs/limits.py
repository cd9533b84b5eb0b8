"""Limits on the size of the input."""

from bayes_prior.errors import InputError

LIMITS = {
    "rows (the sum of the counts)": 10**12,
    "classes": 100,
    "verdicts (distinct combinations times raters)": 1_000_000,
    "segments": 2_000,
    "periods": 1_000,
    "versions": 100,
    "groups": 5_000,
    "groups times classes": 5_000,
    "groups times classes squared": 50_000,
    "ids (counted once in each group)": 10_000_000,
    "grades": 200,
    "columns in a file": 20_000,
    "years of history": 200,
    "cells in a history (periods times grades)": 3_000,
    "class probabilities (rows times classes)": 200_000_000,
}


def check_limit(quantity: str, count: int, remedy: str = "") -> None:
    """Raise `InputError` if `count` exceeds `LIMITS[quantity]`."""
    if count > LIMITS[quantity]:
        remedy = remedy or f"Check that the right column was given, or use fewer {quantity}."
        raise InputError(
            f"There are {count:,} {quantity}; the limit is {LIMITS[quantity]:,}. {remedy}"
        )
