"""The outcomes summed by grade, and their selection by period and by segment."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayes_prior.inputs import loans
from bayes_prior.inputs.columns import to_key
from bayes_prior.inputs.loans import ID_COLUMN, SEGMENT_COLUMN
from bayes_prior.inputs.master_scale import MasterScale
from bayes_prior.inputs.obligors import locate_grades
from bayes_prior.inputs.periods import order_periods, parse_year
from bayes_prior.inputs.totals import find_total_rows
from bayes_prior.ratings.graded_curves import GradedCurve
from bayes_prior.ratings.migrations import Migrations
from bayes_prior.reference.weighted_counts import WeightedCounts
from bayes_prior.results.exposure import Exposure


@dataclass(frozen=True)
class ValidationSample:
    """The `curve`, its development sample and the observed `counts`, in one grade order."""

    curve: GradedCurve
    counts: WeightedCounts
    exposure: Exposure | None
    grade_exposures: np.ndarray | None


@dataclass(frozen=True)
class GradeSums:
    """Sums by grade, period and segment. With ids, `obligors` has a row per id and period."""

    table: pd.DataFrame
    obligors: pd.DataFrame | None = None


@dataclass(frozen=True)
class ValidationInputs:
    """The outcomes of all periods and segments, and the curve that they test.

    Attributes
    ----------
    curve
        If `has_row_pds`, only its grades and its development sample apply.
    scale
        The master scale that assigned the grades, or that they are merged into if `merges_grades`.
    errors
        With `has_row_pds`, draws of the error that is common to all log odds.
    uses_default_bands
        Whether the grades are `PD_BANDS`, because no others were given.
    """

    curve: GradedCurve
    outcomes: GradeSums
    development: GradeSums | None
    scale: MasterScale | None
    merges_grades: bool = False
    has_row_pds: bool = False
    errors: np.ndarray | None = None
    uses_default_bands: bool = False

    def list_periods(self) -> dict[str, str | None]:
        """Map each period, in order, to the one directly before it. Empty for a single period."""
        names = list_values(self.outcomes.table, "period")
        if len(names) < 2:
            return {}
        order, period_gaps = order_periods(names, self.outcomes.table["period"])
        names = [names[index] for index in order]
        if all(years := [parse_year(name) or 0 for name in names]):
            period_gaps = np.diff(years)
        pairs = zip(names[:-1], period_gaps, strict=True)
        previous = [None, *(name if gap == 1 else None for name, gap in pairs)]
        return dict(zip(names, previous, strict=True))

    def list_segments(self, period: str | None) -> list[str]:
        names = list_values(select_rows(self.outcomes.table, "period", period), SEGMENT_COLUMN)
        return (names and loans.sort_by_name(names)) or sorted(names)

    def select_sample(self, period: str | None, segment: str | None = None) -> ValidationSample:
        """Return the sample of one `period` and `segment`. None selects all periods or segments."""
        curve, names = self.curve, self.curve.grades
        sums = select_rows(self.outcomes.table, "period", period)
        sums = select_rows(sums, SEGMENT_COLUMN, segment)
        counts, development = WeightedCounts.from_table(names, sums), curve.development
        if self.development and (segment is None or SEGMENT_COLUMN in self.development.table):
            rows = select_rows(self.development.table, SEGMENT_COLUMN, segment)
            development = WeightedCounts.from_table(names, rows) if len(rows) else None
        elif segment is not None:
            development = None  # One segment is not comparable with the whole development sample.
        curve = replace(curve, development=development)
        if self.has_row_pds:
            pds = divide_safely(loans.align_column(names, sums, "expected"), counts.obligors)
            curve = replace(curve, pds=pds, draws=_draw_pds(pds, self.errors))
        exposure = self._summarise_exposure(sums, curve)
        amounts = loans.align_column(names, sums, loans.AMOUNT_COLUMNS[0]) if exposure else None
        if not (self.merges_grades and self.scale):
            return ValidationSample(curve, counts, exposure, amounts)
        mapping = np.eye(len(self.scale.grades))[self.scale.locate_grades(curve.final_pds)]
        merged = WeightedCounts(counts.sums @ mapping)
        shares = divide_safely(mapping * counts.obligors[:, None], merged.obligors)
        merged_development = development and WeightedCounts(development.sums @ mapping)
        merged_curve = GradedCurve(
            self.scale.grades, curve.pds @ shares, curve.draws @ shares, merged_development
        )
        merged_amounts = None if amounts is None else amounts @ mapping
        return ValidationSample(merged_curve, merged, exposure, merged_amounts)

    def _summarise_exposure(self, sums: pd.DataFrame, curve: GradedCurve) -> Exposure | None:
        summaries = []
        for name in filter(sums.__contains__, loans.AMOUNT_COLUMNS):
            amounts = loans.align_column(curve.grades, sums, name)
            pds, draws = curve.pds, curve.draws
            # For a curve by grade, the rows' PDs only assigned the grades, and are not tested.
            if self.has_row_pds:
                expected_amounts = loans.align_column(curve.grades, sums, f"{name}_expected")
                pds = divide_safely(expected_amounts, amounts)
                draws = _draw_pds(pds, self.errors)
            observed = sums[f"{name}_defaulted"].sum() if f"{name}_defaulted" in sums else None
            summaries.append(Exposure.from_grades(amounts, pds, draws, observed))
        return Exposure.from_summaries(summaries)

    def count_migrations(self, start: str | None, end: str | None) -> Migrations | None:
        """Match the obligors of two periods by id. Return None without ids or a `start` period."""
        if self.outcomes.obligors is None or start is None or end is None:
            return None
        before, after = (select_rows(self.outcomes.obligors, "period", x) for x in (start, end))
        names, indices = self.curve.grades, np.arange(len(self.curve.grades))
        if self.merges_grades and self.scale:
            names, indices = self.scale.grades, self.scale.locate_grades(self.curve.final_pds)
        start_indices, end_indices = (
            indices[locate_grades(rows["grade"], self.curve.grades)] for rows in (before, after)
        )
        matches = pd.Index(after[ID_COLUMN]).get_indexer(before[ID_COLUMN])
        entries = np.delete(end_indices, matches[matches >= 0])
        return Migrations.from_indices(
            names,
            np.append(start_indices, np.full(len(entries), -1)),
            np.append(np.append(end_indices, -1)[matches], entries),
            np.append(before["defaults"] > 0, np.zeros(len(entries), bool)),
            (start, end),
        )


def list_values(table: pd.DataFrame, column: str) -> list[str]:
    """List the distinct names in `column`, if the table has it, outside the rows of totals."""
    if column not in table:
        return []
    values = table[column][~find_total_rows(table["grade"])].dropna()
    if column == "period" and len(values):
        values = values[~find_total_rows(values)]
    return list(dict.fromkeys(map(to_key, values.unique())))


def select_rows(table: pd.DataFrame, column: str, name: str | None) -> pd.DataFrame:
    """Select the rows whose `column` is `name`, or all rows if `name` is None."""
    if name is None:
        return table
    return table[table[column].isin([x for x in table[column].unique() if to_key(x) == name])]


def divide_safely(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide elementwise, with 1 in place of each denominator that is not positive."""
    return numerators / np.where(denominators > 0, denominators, 1)


def _draw_pds(pds: np.ndarray, errors: np.ndarray | None) -> np.ndarray:
    return pds[None] if errors is None else expit(logit(pds) + errors[:, None])
