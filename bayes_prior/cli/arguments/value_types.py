"""Parsers of option values, for the `type` and `action` parameters of argparse."""

import codecs
import math
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import fields
from decimal import Decimal
from typing import Any

from bayes_prior.prevalence.priors import DriftPrior


def _parse_decimal_or_percent(text: str) -> float:
    """Parse a number written as 0.04 or 4%. Return NaN for any other text."""
    try:
        return float(Decimal(text.strip().removesuffix("%")) / (100 if "%" in text else 1))
    except ArithmeticError, ValueError:
        return math.nan


def parse_proportion(text: str) -> float:
    """Parse a value strictly between 0 and 1, written as 0.04 or 4%."""
    if not 0 < (value := _parse_decimal_or_percent(text)) < 1:
        raise ArgumentTypeError(
            f"{text!r} is not a proportion strictly between 0 and 1. Write it as 0.04 or 4%."
        )
    return value


def parse_add_on(text: str) -> float:
    """Parse --margin-a or --margin-b, written as 0.1 or 10%. `calibrate` checks its range."""
    if math.isnan(value := _parse_decimal_or_percent(text)):
        raise ArgumentTypeError(f"{text!r} is not a number. Write it as 0.1 or 10%.")
    return value


def parse_proportion_or_zero(text: str) -> float:
    return 0.0 if _parse_decimal_or_percent(text) == 0 else parse_proportion(text)


def parse_file_override(text: str) -> tuple[str, str]:
    role, _, path = text.partition("=")
    if not (role and path):
        raise ArgumentTypeError(f"{text!r} is not ROLE=PATH, such as population=loans.csv.")
    return role, path


def parse_test_rate(text: str) -> str | float | tuple[float, ...]:
    """Parse a sensitivity or specificity: 103/122, 96%, or an interval."""
    if "/" in text:
        return text
    if "," in text:
        return tuple(parse_proportion(part) for part in text.split(","))
    return 1.0 if _parse_decimal_or_percent(text) == 1 else parse_proportion(text)


def parse_positive_number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a positive number.")
    return value


def parse_nonnegative_integer(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a non-negative integer.")
    return int(text)


def parse_drift_prior(text: str) -> dict[str, float]:
    names = [field.name for field in fields(DriftPrior)]
    try:
        pairs = [entry.split("=") for entry in text.split(",")]
        values = {name.strip().replace("-", "_"): float(value) for name, value in pairs}
    except ValueError:
        values = {}
    if not values or len(values) < len(pairs) or values.keys() - set(names):
        raise ArgumentTypeError(
            f"{text!r} is not a list of NAME=NUMBER, with names from {', '.join(names)}"
        )
    return values


def parse_encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise ArgumentTypeError(f"{text!r} is not an encoding, such as cp1252.") from None
    return codecs.lookup(text).name


def make_list_parser(
    parse_item: Callable[[str], object],
    example: str,
    min_count: int = 1,
    max_count: float = math.inf,
) -> Callable[[str], tuple[object, ...]]:
    """Return a parser of `min_count` to `max_count` comma-separated values."""

    def parse_list(text: str) -> tuple[object, ...]:
        if not min_count <= len(parts := text.split(",")) <= max_count:
            raise ArgumentTypeError(f"{text!r} has the wrong number of values. Write {example}.")
        return tuple(parse_item(part.strip()) for part in parts)

    return parse_list


class ColumnsAction(Action):
    """Collects column names that are separated by spaces or by commas."""

    def __call__(
        self, parser: ArgumentParser, options: Namespace, values: Any, option: str | None = None
    ) -> None:
        names = [name.strip() for value in values for name in value.split(",")]
        names = [*(getattr(options, self.dest) or ()), *names]
        if not all(names) or len({name.casefold() for name in names}) < len(names):
            parser.error(f"{option} has an empty or a repeated name. Give each column once.")
        setattr(options, self.dest, names)
