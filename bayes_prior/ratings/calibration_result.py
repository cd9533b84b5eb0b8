"""The result of `calibrate`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Column
from bayes_prior.inputs.lazy import is_lazy
from bayes_prior.inputs.loans import assign_grades
from bayes_prior.inputs.master_scale import MasterScale
from bayes_prior.ratings import calibration_summary, vasicek
from bayes_prior.ratings.long_run import LongRunAverage
from bayes_prior.ratings.targets import TargetSource
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.weighted_counts import WeightedCounts
from bayes_prior.results.axis import Axis
from bayes_prior.results.base import Result
from bayes_prior.results.datatree import Variables
from bayes_prior.results.distribution import Distribution
from bayes_prior.results.exposure import Exposure
from bayes_prior.results.formatting import is_default_label
from bayes_prior.results.rows import (
    ROW_COLUMNS,
    get_group_odds,
    map_rows,
    recalibrate_relative_odds,
)

MARGIN_COLUMNS = ("margin_a", "margin_b", "margin_c")
_TABLE_QUANTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Calibration(Result):
    """A PD curve calibrated to a target.

    Attributes
    ----------
    target
        The mean that the reported probabilities have in the `calibration_sample`.
    calibration_sample
        "reference" or "population".
    mean
        The population's mean probability. It equals `target` if `calibration_sample` is
        "population".
    target_distribution
        Draws of the target. All draws are equal for a target given as a number.
    source
        The target's origin: "user", "history", "forecast", "posterior", or "reference" if no
        target was given. None in a result loaded from file format version 1.
    long_run
        The periods' default rates and statistics, if they determine the target or its error.
    portfolio
        The population's mean of each column of `recalibrate`, and its mean `before` calibration.
    master_grades
        With a master scale, each grade's obligor count and its mean probabilities.
    exposure
        With exposures, their `total`, the exposure-weighted PD `rate` and, with `lgd`, the
        `expected_loss`. `exposure.table()` has their intervals.
    score_column
        The name of the population's score column, if any. `validate` looks it up in the outcomes.
    scale
        The constant c of Tasche's equation (2.13), by segment if there are segments.
    unadjusted
        The population's mean probability before calibration: the total-probability estimate. None
        if the reference has no prevalence.
    expected_amounts
        With exposures, the sum of exposure times each of the `portfolio` columns, and with `lgd`
        the expected loss. The last row is at the final PD.
    cycle
        The `asset_correlation` and `year_correlation`, if an asset correlation was given.
    grade_draws, pluto_tasche
        For a reference by grade, draws of each grade's PD, and its Pluto-Tasche upper bound.
    weighted
        Whether the population has sampling weights.
    level, margin, margin_a, margin_b, floor, master_scale
        As given to `calibrate`.
    """

    reference: Reference
    axis: Axis
    target: float
    target_distribution: Distribution
    unadjusted: float | None
    level: float
    margin: float | None
    floor: float | None
    intercepts: np.ndarray
    """For each segment, the best estimate's log odds plus the log of the relative odds λ₀."""
    pd_bounds: tuple[np.ndarray, ...]
    """For each segment, the estimate, lower bound, upper bound and estimate with the margin.

    Each is a row of PDs by score cell for a labelled reference, and otherwise one intercept.
    """
    population_counts: tuple[np.ndarray, ...]
    """For each segment, the population's row counts by cell, or its log λ₀ values and counts."""
    grade_draws: np.ndarray | None = None
    pluto_tasche: np.ndarray | None = None
    source: TargetSource | None = None
    long_run: LongRunAverage | None = None
    cycle: vasicek.VasicekCorrelations | None = None
    weighted: bool = False
    portfolio: Mapping[str, float] = field(default_factory=dict)
    master_scale: MasterScale | None = None
    master_grades: pd.DataFrame | None = None
    exposure: Exposure | None = None
    calibration_sample: str = "population"
    population_mean: float | None = None
    population_draws: np.ndarray | None = None
    """The population's mean and its draws, where the calibration sample is the reference."""
    score_column: str | None = None
    margin_a: float | None = None
    margin_b: float | None = None
    expected_amounts: pd.DataFrame | None = None

    title = "Calibration"

    @property
    def mean(self) -> float:
        return self.target if self.population_mean is None else self.population_mean

    @property
    def mean_draws(self) -> np.ndarray:
        draws = self.population_draws
        return self.target_distribution.draws[:, 0] if draws is None else draws

    def compute_mean_interval(self) -> tuple[float, float]:
        """The interval of the population's `mean`, at the calibration's `level`."""
        if self.population_draws is None:
            return self.interval()
        return Distribution(self.population_draws[:, None]).interval(self.level)

    @property
    def has_add_ons(self) -> bool:
        return self.margin_a is not None or self.margin_b is not None

    @property
    def has_margin(self) -> bool:
        return bool(self.margin) or self.has_add_ons

    @property
    def final_expected_loss(self) -> float | None:
        """The expected loss at the PD after the margin and the floor, if `lgd` was given."""
        if self.expected_amounts is None or "expected_loss" not in self.expected_amounts:
            return None
        return float(self.expected_amounts["expected_loss"].iloc[-1])

    @property
    def scale(self) -> Any:
        return self.axis.attach_labels(np.exp(logit(self.target) - self.intercepts))

    @property
    def is_credit_risk(self) -> bool:
        """Whether the inputs show that the probabilities are probabilities of default."""
        indicators = (self.reference.grades, self.master_scale, self.long_run, self.cycle)
        return (
            any(indicators)
            or self.source == "forecast"
            or is_default_label(self.reference.classes[1])
        )

    @property
    def probability_label(self) -> str:
        return "PD" if self.is_credit_risk else "probability"

    def interval(self) -> tuple[float, float]:
        """The interval of `target`, at the calibration's `level`."""
        if self.source == "history" and self.long_run is not None:
            levels = [(1 - self.level) / 2, (1 + self.level) / 2]
            low, high = self.long_run.compute_quantiles(levels)
            return float(low), float(high)
        return self.target_distribution.interval(self.level)

    def recalibrate(self, new_scores: Column, *, by: Column = None) -> pd.DataFrame:
        """Return each row's calibrated probability (2.14), with its interval, margin and floor.

        Returns
        -------
        pandas.DataFrame
            `probability`, with its interval `low` to `high`. A margin adds `with_margin`, and a
            floor `with_floor`, applied after the margin. A master scale adds `master_grade`, the
            grade of the last of those steps. With add-ons, `margin_a`, `margin_b` and `margin_c`
            (the estimation error) are the amounts that `with_margin` adds to `probability`.

        Examples
        --------
        >>> import bayes_prior as bp
        >>> curve = bp.calibrate(bp.Reference.from_prevalence(0.5), [0.2, 0.8], target=0.5)
        >>> curve.recalibrate([0.3])["probability"].round(3).tolist()
        [0.3]
        """
        rows = map_rows(
            self.reference, self.axis, self.columns, self._compute_row_pds, new_scores, by
        )
        if not is_lazy(rows):
            return self._add_master_grades(rows)
        empty = pd.DataFrame(columns=self.columns, dtype=float)
        return rows.map_partitions(self._add_master_grades, meta=self._add_master_grades(empty))

    def compute_scaled_pds(self, new_scores: Column, *, by: Column = None) -> pd.DataFrame:
        """Return each row's unadjusted probability times a constant (2.12). It can exceed 1."""
        if self.unadjusted is None:
            raise InputError(
                "Scaled PDs need the reference's prevalence, and relative odds have none."
            )
        return map_rows(
            self.reference, self.axis, ["scaled_pd"], self._scale_row_pds, new_scores, by
        )

    @property
    def columns(self) -> list[str]:
        """The names of the numeric columns that `recalibrate` returns."""
        return [
            *ROW_COLUMNS,
            *MARGIN_COLUMNS * self.has_add_ons,
            *["with_margin"] * self.has_margin,
            *["with_floor"] * bool(self.floor),
        ]

    @property
    def final_column_index(self) -> int:
        """The index in `columns` of the probability after the margin and the floor."""
        return len(self.columns) - 1 if self.has_margin or self.floor else 0

    def _add_master_grades(self, rows: pd.DataFrame) -> pd.DataFrame:
        if self.master_scale is None:
            return rows
        final_pds = rows.iloc[:, self.final_column_index].to_numpy()
        return rows.assign(master_grade=assign_grades(final_pds, self.master_scale))

    def _compute_row_pds(self, group_index: int, values: np.ndarray) -> np.ndarray:
        odds = get_group_odds(self.reference, self.axis, group_index)
        band = self.pd_bounds[group_index]
        if isinstance(odds, Curve):
            return self.build_pd_columns(band).take(odds.cells.locate_cells(values), axis=1)
        log_relative_odds = odds.compute_log_relative_odds(values)
        return self.build_pd_columns(recalibrate_relative_odds(band, log_relative_odds))

    def build_pd_columns(self, band: np.ndarray) -> np.ndarray:
        """Return a row for each of `columns`. `band` has PDs in the four rows of `pd_bounds`."""
        rows, final_pds = [*band[:3]], band[3 if self.margin else 0]
        if self.has_add_ons:
            add_ons = [band[0] * (add_on or 0) for add_on in (self.margin_a, self.margin_b)]
            rows += [*add_ons, final_pds - band[0]]
            final_pds = np.minimum(final_pds + sum(add_ons), 1)
        rows += [final_pds] * self.has_margin
        return np.array(rows + [np.maximum(final_pds, self.floor or 0)] * bool(self.floor))

    def _scale_row_pds(self, group_index: int, values: np.ndarray) -> np.ndarray:
        odds = get_group_odds(self.reference, self.axis, group_index)
        is_reference = self.calibration_sample == "reference"
        unadjusted_mean = self.reference.prevalence if is_reference else self.unadjusted
        unadjusted_pds = expit(logit(odds.prevalence) - odds.compute_log_relative_odds(values))
        return unadjusted_pds * self.target / unadjusted_mean

    def answer(self) -> str:
        return calibration_summary.format_headline(self)

    def table(self) -> pd.DataFrame:
        """The PDs by grade or master grade or, for other scores, the rows at five percentiles."""
        if grades := self.reference.grades:
            curve, index = self.reference.odds[0], pd.Index(grades, name="grade")
            table = self.recalibrate(grades).join(self.compute_scaled_pds(grades)).set_axis(index)
            table.insert(0, "obligors", self.population_counts[0])
            counts = WeightedCounts.from_curve(curve)
            table["reference_rate"] = pd.Series(counts.defaults, index) / counts.obligors
            bounds = self.pluto_tasche
            if bounds is None:  # File format version 1 did not store the bounds.
                bounds = vasicek.compute_pluto_tasche_bounds(
                    curve.row_counts, curve.positives, self.margin or self.level
                )
            return table.assign(pluto_tasche=bounds)
        if self.master_grades is not None:
            return self.master_grades.copy()
        index = pd.Index([f"{level:.0%}" for level in _TABLE_QUANTILES], name="percentile")
        tables = [
            pd.DataFrame(self.evaluate_percentiles(_TABLE_QUANTILES, group).T, index, self.columns)
            for group in range(len(self.pd_bounds))
        ]
        if not self.axis.name:
            return tables[0]
        return pd.concat(tables).set_axis(pd.MultiIndex.from_product([self.axis.index, index]))

    def evaluate_percentiles(self, levels: np.ndarray, group_index: int = 0) -> np.ndarray:
        """Return `columns` at the quantiles `levels` of a segment's rows, ordered by risk."""
        band, counts = self.pd_bounds[group_index], self.population_counts[group_index]
        is_by_cell = band.ndim == 2
        if is_by_cell:  # The cells of isolated score values are not in order of risk.
            order = np.argsort(band[0], kind="stable")
            band, counts = band[:, order], counts[order]
        else:
            log_relative_odds, counts = counts
        cdf = np.cumsum(counts) / counts.sum()
        indices = np.searchsorted(cdf, levels).clip(max=len(counts) - 1)
        if is_by_cell:
            return self.build_pd_columns(band[:, indices])
        return self.build_pd_columns(recalibrate_relative_odds(band, log_relative_odds[indices]))

    def list_notes(self) -> list[str]:
        return calibration_summary.list_notes(self)

    def _list_tables(self) -> list[pd.DataFrame]:
        # The notes give the margin's parts, which would make the table too wide to print.
        return [self.table().drop(columns=list(MARGIN_COLUMNS), errors="ignore")]

    def _format_passed_checks(self) -> str:
        return calibration_summary.format_passed_checks(self)

    def _collect_figures(self) -> dict[str, object]:
        target = {"value": self.target, **self.target_distribution.to_dict(self.level)}
        target |= dict(zip(("low", "high"), self.interval(), strict=True))
        optional = {
            "long_run": self.long_run and self.long_run.to_dict(),
            "master_grades": self.master_grades,
            "expected_amounts": self.expected_amounts,
            "final_expected_loss": self.final_expected_loss,
            "exposure": self.exposure and self.exposure.to_dict(self.level),
        }
        return {
            "target": {**target, "source": self.source},
            "calibration_sample": self.calibration_sample,
            "scale": self.scale,
            "unadjusted": self.unadjusted,
            "portfolio": self.portfolio,
            "curve": self.table(),
            **{name: value for name, value in optional.items() if value is not None},
        }

    def _collect_draws(self) -> Variables:
        variables = {"target": (self.target_distribution.draws, Axis())}
        if self.grade_draws is not None and self.reference.grades:
            variables["probability"] = (self.grade_draws, Axis("grade", self.reference.grades))
        return variables
