"""The result of `validate`."""

from dataclasses import dataclass

import pandas as pd

from bayes_prior.inputs.columns import format_names
from bayes_prior.inputs.master_scale import MasterScale
from bayes_prior.ratings.migrations import Migrations
from bayes_prior.ratings.validation_statistics import SIGNIFICANCE_LEVEL
from bayes_prior.results.base import Result
from bayes_prior.results.exposure import Exposure
from bayes_prior.results.formatting import format_p_value, format_percent

_SUMMARY_MEASURES = {
    "AUC": "auc",
    "Gini": "gini",
    "population stability index": "stability_index",
    "Herfindahl index": "herfindahl_index",
    "upper bandwidth": "upper_bandwidth",
    "lower bandwidth": "lower_bandwidth",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Validation(Result):
    """The tests of a PD curve against observed defaults. `table()` lists them.

    Attributes
    ----------
    exposure
        If exposures were given, their `total`, the exposure-weighted PD `rate`, the exposure
        `observed` to default and, with `lgd`, the `expected_loss`.
    uses_default_bands
        Whether the loans had no grades, and were put into bands of their PD.
    period
        If the outcomes have several periods, the last. `table()` and the checks apply to it.
    period_tests, segment_tests
        The rows of `table()` for each period, and for each segment of the last period.
    migrations
        With ids, the migrations into the last period from the one directly before it.
    development
        The development sample's `obligors` and `defaults` by grade, if it is known.
    master_scale
        The scale that defined the grades, if any.
    facility_count
        With ids, the number of rows that were merged into the last period's obligors.
    """

    tests: pd.DataFrame
    exposure: Exposure | None = None
    uses_default_bands: bool = False
    period: str | None = None
    period_tests: pd.DataFrame | None = None
    segment_tests: pd.DataFrame | None = None
    migrations: Migrations | None = None
    development: pd.DataFrame | None = None
    master_scale: MasterScale | None = None
    facility_count: int | None = None

    title = "Validation of a PD curve"

    @property
    def grades(self) -> pd.DataFrame:
        """The Jeffreys test's rows for the grades, best first."""
        is_jeffreys = self.tests.index.get_level_values("test") == "jeffreys"
        return self.tests.loc[is_jeffreys].droplevel("test").iloc[:-1]

    @property
    def portfolio(self) -> pd.Series:
        """The Jeffreys test's row for the whole portfolio."""
        return self.tests.iloc[len(self.grades)]

    @property
    def periods(self) -> pd.DataFrame | None:
        """One row for each period, with its portfolio's Jeffreys test and its measures."""
        return _summarise_tests(self.period_tests)

    @property
    def segments(self) -> pd.DataFrame | None:
        """One row for each segment, as in `periods`, with the check's `adjusted_p_value`."""
        if (rows := _summarise_tests(self.segment_tests)) is not None:
            adjusted = self.checks["segments"].figures["adjusted_p_values"]
            rows.insert(rows.columns.get_loc("p_value") + 1, "adjusted_p_value", adjusted)
        return rows

    def concatenate_tests(self) -> pd.DataFrame:
        """Return the tests of every period and segment. A blank segment is the whole portfolio."""
        tests = self.tests if self.period_tests is None else self.period_tests
        if self.segment_tests is None:
            return tests.copy()
        levels, by_segment = list(tests.index.names), self.segment_tests.reset_index()
        if self.period is not None:
            by_segment["period"] = self.period
        rows = pd.concat([tests.reset_index().assign(segment=""), by_segment])
        return rows.set_index([*levels[:-2], "segment", *levels[-2:]])

    @property
    def verdict(self) -> str:
        failed = [check.message for check in self.checks.values() if not check.passed]
        if failed:
            return " ".join(["The curve failed a test.", *failed])
        return self._format_passed_checks()

    def table(self) -> pd.DataFrame:
        """One row per test.

        A small `p_value` means that a PD is too low, the AUC has fallen or concentration has risen.
        `adjusted_p_value` allows for the number of grades that were tested.
        `predictive_p_value` is the probability of at least the observed defaults, given the PDs'
        uncertainty. A measure, such as the Gini coefficient, has a `value`.
        """
        return self.tests.copy()

    def answer(self) -> str:
        row = self.portfolio
        start = f"In {self.period} the" if self.period else "The"
        return (
            f"{start} curve expected a default rate of {format_percent(row['probability'])}, and "
            f"{format_percent(row['observed'])} defaulted (Jeffreys test, "
            f"{format_p_value(row['p_value'])})."
        )

    def list_notes(self) -> list[str]:
        grades, notes = self.grades, []
        is_significant = grades["p_value"] < SIGNIFICANCE_LEVEL
        no_default_grades = grades.index[is_significant & (grades["defaults"] == 0)]
        if len(no_default_grades):
            notes.append(
                f"{format_names(no_default_grades)} had a Jeffreys p-value under 5% without any "
                "default. That occurs for a very small PD, and is not evidence against the curve."
            )
        if "concentration" not in self.checks:
            notes.append(
                "Discriminatory power and concentration need a development sample of several "
                "grades (development=, or --development), so they were not tested."
            )
        elif "discrimination" not in self.checks:
            notes.append("Discriminatory power was not tested: it needs defaults in both samples.")
        if tested := self.audit.options.get("tested"):
            notes.append(f"The PDs tested are the {tested}.")
        if self.uses_default_bands:
            notes.append("The loans had no grades or master scale, so they are in bands of PD.")
        notes += self._describe_scope()
        if self.exposure:
            notes.append(self.exposure.format_summary(credit=True))
        return notes

    def _describe_scope(self) -> list[str]:
        """Describe the obligors, periods and migrations that were tested."""
        notes = []
        if self.facility_count is not None:
            notes.append(
                f"The {self.facility_count:,} facilities are counted by obligor. An obligor has "
                "its worst grade, and defaults if any of its facilities does."
            )
            if self.migrations is None:
                notes.append("Migrations need the loans of the preceding period too.")
            elif not self.migrations.counts.any():
                notes.append("No non-defaulted obligor is in both periods, so none migrated.")
        if (rows := self.periods) is not None:
            failed = rows.iloc[:-1].query(f"defaults > 0 and p_value < {SIGNIFICANCE_LEVEL}").index
            finding = "No earlier period's mean PD was significantly too low"
            if len(failed):
                finding = f"The mean PD was significantly too low in {format_names(failed)}"
            notes.append(
                f"The checks are those of {self.period}, the last of {len(rows)} periods. "
                f"{finding}."
            )
        return notes

    def _list_tables(self) -> list[pd.DataFrame]:
        is_jeffreys = self.tests.index.get_level_values("test") == "jeffreys"
        measures = self.tests[~is_jeffreys].rename_axis(["test", "measure"])
        tables = [
            self.tests[is_jeffreys].droplevel("test"),
            measures.filter(["value", "at_development", "p_value"]),
            self.segments,
            self.periods,
        ]
        return [x.dropna(axis=1, how="all") for x in tables if x is not None and len(x)]

    def _format_passed_checks(self) -> str:
        if self.checks["grades"].figures.get("flagged"):
            return self.checks["grades"].message
        if self.portfolio["predictive_p_value"] > 0.999 and self.portfolio["p_value"] > 0.999:
            return "No test failed, but the tests are one-sided, and the PDs were far too high."
        return "No test failed. The tests are one-sided: they detect only PDs that are too low."

    def _collect_figures(self) -> dict[str, object]:
        optional = {
            "exposure": self.exposure and self.exposure.to_dict(),
            "migrations": self.migrations and self.migrations.to_dict(),
            "period": self.period,
            "period_tests": self.period_tests,
            "segment_tests": self.segment_tests,
        }
        return {"tests": self.tests, **{name: x for name, x in optional.items() if x is not None}}


def _summarise_tests(tests: pd.DataFrame | None) -> pd.DataFrame | None:
    """Reduce the tests of each period or segment to its portfolio's row and its measures."""
    if tests is None:
        return None
    is_jeffreys = tests.index.get_level_values("test") == "jeffreys"
    rows = tests[is_jeffreys].groupby(level=0, sort=False).tail(1).droplevel(["test", "grade"])
    rows = rows.filter(["obligors", "defaults", "probability", "observed", "p_value"])
    if is_jeffreys.all():
        return rows
    measures = tests["value"][~is_jeffreys].droplevel("test").unstack()
    return rows.join(measures.filter(list(_SUMMARY_MEASURES)).rename(columns=_SUMMARY_MEASURES))
