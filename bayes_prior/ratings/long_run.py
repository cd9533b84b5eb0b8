"""The long-run average default rate of a history, and its checks. See models/calibrate."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, expit, logit, pdtr, stdtrit

from bayes_prior.errors import InputError
from bayes_prior.inputs import loans
from bayes_prior.inputs.columns import (
    Categories,
    Name,
    Table,
    format_names,
    raise_for_invalid_rows,
    read_amounts,
    to_key,
)
from bayes_prior.inputs.grades import RatingHistory
from bayes_prior.inputs.limits import check_limit
from bayes_prior.inputs.master_scale import read_pds
from bayes_prior.inputs.periods import order_periods
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.weighted_counts import build_history
from bayes_prior.results.check import Check
from bayes_prior.results.formatting import format_percent

RATE_HEADERS = ("default_rate", "default rate", "rate")
"""Accepted headers for a column of default rates."""

MIN_LONG_RUN_PERIODS = 3
_MAX_AUTOCORRELATION = 0.9
MAX_RATE_RATIO = 5
"""A credit cycle rarely moves a default rate from its average by more than this factor."""
MAX_UNCONFIRMED_RATE = 0.2
"""An average above this may be in percent by mistake, unless the reference's rate is similar."""

_YEAR_PATTERNS = (
    r"^\D*((?:19|20)\d\d)",  # 2024Q1
    r"((?:19|20)\d\d)\D*$",  # 31.03.2024
    r"^(\d\d)(?:\d\d|\D+\d)$",  # 2403 or 24Q1
    r"\D(\d\d)$",  # Q1 24
)


@dataclass(frozen=True)
class LongRunAverage:
    """Default rates by period, oldest first, with the standard error of their mean.

    Attributes
    ----------
    period_gaps
        The distance from each period to the next: 1, or more across a gap.
    obligors
        The obligor count in each period, if known. Under sampling weights, the effective count.
    """

    periods: tuple[Name, ...]
    period_gaps: np.ndarray
    rates: np.ndarray
    obligors: np.ndarray | None

    @classmethod
    def from_history(cls, history: RatingHistory) -> LongRunAverage:
        return cls(
            history.periods, history.period_gaps, history.rates, history.obligors.sum(axis=1)
        )

    @property
    def mean(self) -> float:
        return float(self.rates.mean())

    @property
    def sample_autocorrelation(self) -> float:
        centred = self.rates - self.mean
        products = (centred[1:] * centred[:-1])[self.period_gaps == 1]
        return float(products.sum() / (centred @ centred or 1))

    @property
    def autocorrelation(self) -> float:
        """The lag-1 autocorrelation, corrected for its bias (Kendall 1954)."""
        sample = self.sample_autocorrelation
        return float(np.clip(sample + (1 + 3 * sample) / len(self.rates), 0, _MAX_AUTOCORRELATION))

    @property
    def effective_periods(self) -> float:
        """The effective sample size of an AR(1) series, and at least 2."""
        return max(len(self.rates) * (1 - self.autocorrelation) / (1 + self.autocorrelation), 2)

    @property
    def binomial_error(self) -> float:
        """The standard error of the mean if defaults were independent."""
        if self.obligors is None:
            return 0.0
        variance = self.mean * (1 - self.mean) * (1 / self.obligors).mean() / len(self.rates)
        return float(np.sqrt(variance))

    @property
    def standard_error(self) -> float:
        cycle_error = float(np.sqrt(self.rates.var() / (self.effective_periods - 1)))
        return max(cycle_error, self.binomial_error)

    def compute_quantiles(self, levels: ArrayLike, centre: float | None = None) -> np.ndarray:
        """Return quantiles of Student's t in log odds, centred on `centre` or else on the mean."""
        scale = self.standard_error / (self.mean * (1 - self.mean))
        offsets = scale * stdtrit(len(self.rates) - 1, levels)
        return expit((logit(centre or self.mean) + offsets).clip(-30, 30))

    def table(self) -> pd.DataFrame:
        """Return each period's default rate and, if known, its obligor count."""
        columns = {} if self.obligors is None else {"obligors": self.obligors}
        index = pd.Index([to_key(period) for period in self.periods], name="period")
        return pd.DataFrame({**columns, "default_rate": self.rates}, index)

    def to_dict(self) -> dict[str, object]:
        names = ["mean", "sample_autocorrelation", "autocorrelation", "effective_periods"]
        figures = {name: getattr(self, name) for name in [*names, "standard_error"]}
        return {**figures, "periods": self.table()}


def read_long_run(table: Table, weights: str | None = None) -> LongRunAverage:
    """Read rates or counts by period, counts by period and grade, or loans."""
    long_run = table if isinstance(table, LongRunAverage) else _read_periods(table, weights)
    if len(long_run.rates) < MIN_LONG_RUN_PERIODS or not 0 < long_run.mean < 1:
        raise InputError(
            "A long-run average needs at least three periods and some defaults. Add periods, give "
            "the target as a number, or leave it out to keep the reference's default rate."
        )
    return long_run


def _read_periods(table: Table, weights: str | None) -> LongRunAverage:
    if isinstance(table, RatingHistory):
        return LongRunAverage.from_history(table)
    rows = loans.copy_amount_columns(table, "history", weights=weights)
    has_counts = "obligors" in rows.columns and "defaults" in rows.columns
    if "period" not in rows.columns:
        raise InputError(
            f"The history has no column period or year; it has {format_names(rows.columns)}. Give "
            "each year's default_rate, or its obligors and defaults, or its loans with a default "
            "flag."
        )
    # Among loans, a column called rate is more likely the interest rate.
    has_default_flags = loans.find_first_header(loans.DEFAULT_FLAG_HEADERS, rows.columns)
    names = RATE_HEADERS[:-1] if has_default_flags else RATE_HEADERS
    if not has_counts and (name := loans.find_first_header(names, rows.columns)):
        if weights is not None:
            raise InputError(
                "A history of default rates takes no sampling weights: each period counts once. "
                f"Remove its column {weights!r}."
            )
        return _read_rates(pd.concat(rows.map_batches(lambda batch: batch)), name)
    if has_counts and "grade" in rows.columns:
        return LongRunAverage.from_history(build_history(loans.aggregate_by_grade(rows, "history")))

    def select_columns(batch: pd.DataFrame) -> pd.DataFrame:
        return batch.filter(["period", "obligors", "_weights", *loans.DEFAULT_FLAG_HEADERS])

    if has_counts and not loans.find_first_header([*loans.PD_HEADERS, "score"], rows.columns):
        counts = pd.concat(rows.map_batches(select_columns))
        _require_unique_periods(counts["period"])
        counts = loans.aggregate_by_grade(counts.assign(grade="portfolio"), "history")
    else:
        counts = loans.sum_batches(rows, "history", select_columns, defaults=True)
    return LongRunAverage.from_history(build_history(counts.assign(grade="portfolio")))


def _read_rates(table: pd.DataFrame, name: str) -> LongRunAverage:
    periods = _require_unique_periods(table["period"])
    check_limit("years of history", len(periods))
    order, period_gaps = order_periods(periods, table["period"])
    rates, obligors = read_pds(table[name], "default rates")[order], None
    if "obligors" in table:
        obligors = read_amounts(table["obligors"], "obligor counts", None, integer=True)
        raise_for_invalid_rows(
            obligors == 0, obligors, "obligor counts", "0", "Leave that period out."
        )
        obligors = obligors[order]
    return LongRunAverage(tuple(periods[index] for index in order), period_gaps, rates, obligors)


def _require_unique_periods(periods: pd.Series) -> list[Name]:
    categories = Categories.from_column(periods, "periods", None)
    remedy = "Give each period once, or give obligors and defaults by period and grade."
    is_duplicate = pd.Index(categories.codes).duplicated()
    raise_for_invalid_rows(
        is_duplicate, periods.to_numpy(), "periods", "a repeat of an earlier row", remedy
    )
    return categories.names


def check_history(history: LongRunAverage, level_mismatch: str | None = None) -> Check:
    """Check that the mean of the periods' rates is a long-run average of one-year rates."""
    messages = {
        "incomplete_period": describe_incomplete_period(history),
        "short_periods": _describe_short_periods(history.periods),
        "level": level_mismatch,
    }
    causes = {name: message for name, message in messages.items() if message}
    message = " ".join(causes.values()) or "No period of the history looks incomplete or short."
    return Check(not causes, "information", message, {"causes": tuple(causes)})


def describe_incomplete_period(history: LongRunAverage) -> str | None:
    """Return a message if the last rate is under a quarter of the lowest earlier rate.

    If the obligor count is known, the last rate must also be significantly below that rate.
    """
    rates = history.rates
    if len(rates) < 3 or rates[-1] >= rates[:-1].min() / 4:
        return None
    if history.obligors is not None:
        obligor_count = history.obligors[-1]
        if pdtr(round(rates[-1] * obligor_count), rates[:-1].min() * obligor_count) > 0.001:
            return None
    return (
        f"The default rate of {history.periods[-1]} is under a quarter of any earlier one. If "
        "its defaults are not all counted yet, leave that period out."
    )


def describe_level_mismatch(
    average: float, reference: Reference, *, has_reference_rate: bool, is_calibration_sample: bool
) -> str | None:
    """Return a message if the long-run `average` is implausibly far from the reference's rate.

    `is_calibration_sample` is whether the reference's mean PD is set to `average`.
    """
    # Without a reference rate, this `high` makes `MAX_UNCONFIRMED_RATE` the limit on `average`.
    low, high = 0.0, MAX_UNCONFIRMED_RATE / MAX_RATE_RATIO
    if has_reference_rate and reference.is_labelled:
        defaults = sum(curve.positives.sum() for curve in reference.odds)
        row_count = reference.odds[0].row_counts.sum()
        obligor_count = defaults / reference.prevalence if defaults else row_count
        low, high = betaincinv(defaults + 0.5, obligor_count - defaults + 0.5, [0.025, 0.975])
    elif has_reference_rate:
        high = reference.prevalence
    prefix = f"The long-run average is {format_percent(average)}"
    if has_reference_rate:
        reference_rate = format_percent(reference.prevalence)
        prefix += f", against the reference's default rate of {reference_rate}"
    if average > min(MAX_RATE_RATIO * high, max(MAX_UNCONFIRMED_RATE, 2 * high)):
        return (
            f"{prefix}. If the history's rates are percentages, write 0.5% as 0.005. If it is a "
            "sample that over-represents defaults, give its sampling weights."
        )
    if is_calibration_sample and average < low / MAX_RATE_RATIO:
        return (
            f"{prefix}. If the reference is a sample that over-represents defaults, give its "
            "sampling weights or its prevalence."
        )
    return None


def require_next_period(periods: Sequence[Name], period: Name) -> None:
    """Raise `InputError` unless `period` is one of `periods` or directly follows them."""
    if to_key(period) in map(to_key, periods):
        return
    years = [_extract_year(name) for name in (periods[-1], period)]
    is_next = years[0] is None or years[1] is None or 0 <= years[1] - years[0] <= 1
    if len(periods) > 1:
        # Names in two formats have no common timeline, and are compared by year alone.
        with suppress(InputError):
            order, period_gaps = order_periods([*periods, period])
            is_next = order[-1] == len(periods) and period_gaps[-1] == 1
    if not is_next:
        raise InputError(
            f"The profile is of {period}, but the history ends in {periods[-1]}, and a forecast is "
            "for the period directly after it. Give the history up to the period before the "
            "profile's, or the profile of the period that follows the history."
        )


def _describe_short_periods(periods: Sequence[Name]) -> str | None:
    years = [_extract_year(period) for period in periods]
    if None in years or len(set(years)) == len(years):
        return None
    return (
        f"The history's periods are shorter than a year ({format_names(periods, 4)}), so their "
        "mean default rate may not be a one-year rate. Give one period for each year."
    )


def _extract_year(period: Name) -> int | None:
    """Parse the year from a name such as 2024Q1, 31.03.2024, 2403 or Q1 24."""
    matches = (re.search(pattern, to_key(period)) for pattern in _YEAR_PATTERNS)
    return next((int(match[1]) for match in matches if match), None)
