"""The order and spacing of periods, and selection by period.

A name such as 2512 or 01/02/2026 matches several formats. Periods are usually consecutive, so the
format with far fewer gaps than any other is chosen. If no format qualifies, the names are rejected.
"""

import calendar
import datetime
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import format_names, to_key

_FORMAT_CODES = {
    "Y": r"(?P<year>(?:19|20)\d\d)",
    "y": r"(?P<year>[90-3]\d)",
    "M": r"(?P<month>m?\d\d?)",  # A month's name is first replaced by "m" and its number.
    "N": r"(?P<month>\d\d)",
    "D": r"(?P<day>\d\d?)",
    "E": r"(?P<day>\d\d)",
    "Q": r"(?P<quarter>[1-4])",
    "H": r"(?P<half>[12])",
    "W": r"(?P<week>\d\d?)",
    "V": r"(?P<week>\d\d)",
    "-": r"[-/., _]+",
    "~": r"[-/., _]*",
    "=": r"[-/ _]?",
}
"""The regular expression for each code in the formats below, which are separated by spaces.

Other characters stay in the regular expression, so "Y~q?Q" matches both 2024q1 and 2024-1.
"""

_FULL_YEAR_FORMATS = (
    "Y-M YN Y~mM M~Y Y~q?Q qQ~Y Qq~Y Y~hH hH~Y Y-M-D D-M-Y M-D-Y YNE DNY MEY Y~wW wW~Y"
)
_UNMARKED_WEEK_FORMATS = "Y=V"  # A week without the letter W, as in 202437.
_AMBIGUOUS_FORMATS = "Y-W W-Y y~N M~y yNE DNy MEy y-M-D D-M-y M-D-y qQ~y Qq~y y~qQ y~wW"
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH_PATTERN = re.compile(
    rf"({'|'.join(_MONTHS)})(r?uary|ch|il|e|y|ust|t|t?ember|ober)?(?![a-z])"
)
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "half": 6}
_MIN_GAP_RATIO = 4
"""A format is chosen if every other has more than this multiple of its missing periods."""

_SHORT_YEAR_FORMATS = "y-M-D D-M-y M-D-y qQ~y Qq~y y~qQ y~wW"
_YEAR_PATTERN = re.compile(r"(?:[fc]y ?)?((?:19|20)\d\d)(?:[.,]0+)?|[fc]y ?(\d\d)", re.IGNORECASE)

type Parser = Callable[[str], float]
type DateRange = tuple[datetime.date, datetime.date]
"""The first and the last day of a period."""


def order_periods(names: Sequence[object], source: object = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the order of distinct periods, and the time steps between them in that order.

    The unit is the median step, so a missing period makes a step of 2. If `source`, the column that
    the names came from, is an ordered categorical, its order is used.
    """
    texts, dtype = [to_key(name) for name in names], getattr(source, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        indices = {to_key(name): index for index, name in enumerate(dtype.categories)}
        return _order_times([indices[text] for text in texts])
    if all(isinstance(name, pd.Period) for name in names):
        return _order_times(pd.PeriodIndex(names).asi8.tolist())
    if all(years := [parse_year(text) for text in texts]) and len(set(years)) == len(years):
        return _order_times([year or 0 for year in years])
    spellings = [[_restore_trailing_zero(text) for text in texts]]
    # 2025.1 is October or January, unless a name such as 2025.01 shows that months are padded.
    if not any(re.fullmatch(r"\d{4}\.0\d", text) for text in texts):
        spellings.append([_normalize_text(text) for text in texts])
    parsers_by_priority: list[list[Parser]] = [
        [_parse_iso_time],
        _build_parsers(_FULL_YEAR_FORMATS),
        _build_parsers(_UNMARKED_WEEK_FORMATS),
        [float, *_build_parsers(_AMBIGUOUS_FORMATS)],
    ]
    for parsers in parsers_by_priority:
        orderings = sorted(_iter_orderings(parsers, spellings), key=lambda pair: pair[1].sum())
        if orderings:
            order, steps = orderings[0]
            other_missing_counts = [
                (other_steps - 1).sum()
                for other_order, other_steps in orderings
                if (other_order != order).any() or (other_steps != steps).any()
            ]
            if all(count > _MIN_GAP_RATIO * (steps - 1).sum() for count in other_missing_counts):
                return order, steps
            break
    raise InputError(
        f"The order of the periods is not clear: {format_names(names, 5)}. Write them as "
        "2024-03-31, 2024-03, 2024Q1 or 2024-W09, or give dates or an ordered pandas "
        "Categorical.",
    )


def parse_year(text: str) -> int | None:
    """Return the year if `text` names a whole year, such as 2025, 2025.00, FY2025 or FY25."""
    match = _YEAR_PATTERN.fullmatch(text)
    return _expand_year(int(match[1] or match[2])) if match else None


def parse_date_ranges(text: str) -> set[DateRange]:
    """Return every calendar period that `text` may name: two for 01/02/2025, none for "base"."""
    if year := parse_year(text):
        return {_build_date_range({"year": year})}
    with suppress(ValueError):
        _parse_iso_time(text)  # Raises `ValueError` unless `text` is an ISO date or time.
        # Take the local date: 2025-12-31T23:00-05:00 is in 2025.
        return {(day := datetime.date.fromisoformat(text[:10].replace("/", "-")), day)}
    date = re.sub(r"^[fc]y ?|[ t:]\d\d?:\d\d[\d:.]*( ?[ap]m)?$", "", text.lower())
    date = _MONTH_PATTERN.sub(lambda month: f" m{_MONTHS.index(month[1]) + 1} ", date).strip()
    for formats in (_FULL_YEAR_FORMATS, f"{_SHORT_YEAR_FORMATS} mM-y"):
        ranges = set()
        for pattern in _compile_formats(formats):
            with suppress(ValueError):
                ranges.add(_build_date_range(_parse_fields(pattern, date)))
        if ranges:
            return ranges
    if match := re.fullmatch(r"((?:19|20)\d\d)[-/](?:19|20)?\d\d", date):
        # Conventions differ on whether the fiscal year 2024/25 is 2024 or 2025.
        first_year = int(match[1])
        if date.endswith(f"{first_year + 1}"[2:]):
            return {_build_date_range({"year": first_year + offset}) for offset in (0, 1)}
    return set()


def is_selected(period: str, selection: str) -> bool | None:
    """Return whether `period` lies in `selection`, a period or a range such as 2019..2024.

    A selection that is not one calendar period, such as "baseline" or 7, matches by name. The
    result is None if `period` cannot be parsed, is ambiguous, or lies only partly in `selection`.
    """
    first, separator, last = (part.strip() for part in selection.partition(".."))
    if not separator and (period == first or len(parse_date_ranges(first)) != 1):
        return period == first
    starts = parse_date_ranges(first) if first else {(datetime.date.min,) * 2}
    ends = parse_date_ranges(last) if last else {(datetime.date.max,) * 2} if separator else starts
    if len(starts) != 1 or len(ends) != 1:
        raise InputError(
            f"The ends of the range {selection!r} must be unambiguous calendar periods, such as "
            "2019..2024 or 2024-03..2024-09."
        )
    start, end = min(starts)[0], min(ends)[1]
    # Whether each reading of `period` is contained in the selection, and whether it overlaps it.
    # The result is known only if all of these agree.
    outcomes = {
        outcome
        for low, high in parse_date_ranges(period)
        for outcome in (start <= low and high <= end, start <= high and low <= end)
    }
    return outcomes.pop() if len(outcomes) == 1 else None


def _order_times(times: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    steps = np.diff(np.sort(times))
    median_step = np.quantile(steps, 0.5, method="lower") if steps.size else 1
    return np.argsort(times), np.maximum(np.round(steps / median_step), 1)


def _iter_orderings(
    parsers: Sequence[Parser], spellings: list[list[str]]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the order and steps under each parser that gives every period a distinct time."""
    for parse in parsers:
        for texts in spellings:
            with suppress(ValueError):
                times = [parse(text) for text in texts]
                if np.isfinite(times).all() and len(set(times)) == len(times):
                    yield _order_times(times)


def _normalize_text(text: str) -> str:
    """Convert to lower case, drop a time of midnight, and replace "March" with "m3"."""
    text = re.sub(r" 0?0:00(:00)?$", "", text.lower())
    return _MONTH_PATTERN.sub(lambda month: f"m{_MONTHS.index(month[1]) + 1}", text)


def _restore_trailing_zero(text: str) -> str:
    """Restore the last digit that 2025.10 and 11.2020 lose when stored as numbers."""
    return text + "0" if re.fullmatch(r"\d{4}\.1|\d\d?\.\d{3}", text) else _normalize_text(text)


def _parse_iso_time(text: str) -> float:
    """Return the timestamp of an ISO date or time, or of the start of a pandas week, start/end."""
    if not (match := re.fullmatch(r"(\d{4}[-/]\d\d[-/]\d\d[^/]*)(/.{10})?", text)):
        raise ValueError(text)
    moment = datetime.datetime.fromisoformat(match[1].upper().replace("/", "-"))
    return pd.Timestamp(moment).timestamp()


def _build_parsers(formats: str) -> list[Parser]:
    return [partial(_parse_calendar_time, pattern) for pattern in _compile_formats(formats)]


@cache
def _compile_formats(formats: str) -> list[re.Pattern[str]]:
    return [
        re.compile("".join(_FORMAT_CODES.get(code, code) for code in codes))
        for codes in formats.split()
    ]


def _parse_calendar_time(pattern: re.Pattern[str], text: str) -> float:
    """Return the end of the period that `text` names, as a count of days or of months."""
    fields = _parse_fields(pattern, text)
    _, end = _build_date_range(fields)
    return end.toordinal() if fields.keys() & {"day", "week"} else 12 * end.year + end.month


def _parse_fields(pattern: re.Pattern[str], text: str) -> dict[str, int]:
    if not (match := pattern.fullmatch(text)):
        raise ValueError(text)
    return {name: int(digits.lstrip("m")) for name, digits in match.groupdict().items()}


def _expand_year(year: int) -> int:
    return year if year >= 100 else year + (2000 if year < 90 else 1900)


def _build_date_range(fields: dict[str, int]) -> DateRange:
    year = _expand_year(fields["year"])
    if "week" in fields:
        # ISO 8601 assigns a week to the year of its Thursday.
        return (day := datetime.date.fromisocalendar(year, fields["week"], 4), day)
    if "day" in fields:
        return (day := datetime.date(year, fields["month"], fields["day"]), day)
    unit = next((unit for unit in _MONTHS_PER_UNIT if unit in fields), "year")
    month_count = _MONTHS_PER_UNIT.get(unit, 12)
    last_month = 12 if unit == "year" else month_count * fields[unit]
    start = datetime.date(year, last_month - month_count + 1, 1)
    return start, datetime.date(year, last_month, calendar.monthrange(year, last_month)[1])
