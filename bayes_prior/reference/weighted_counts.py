"""Counts by grade under sampling weights, and the unweighted counts that are as informative."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs import grades, loans
from bayes_prior.inputs.columns import to_key
from bayes_prior.inputs.grades import GradeTable, RatingHistory
from bayes_prior.reference.curve import Curve


@dataclass(frozen=True)
class WeightedCounts:
    """Sums of sampling weights by grade.

    `sums` has a column for each grade. Its rows are the weights of the obligors and of the
    defaults, and then their squared weights.
    """

    sums: np.ndarray

    @classmethod
    def from_table(cls, grade_names: tuple[str, ...], table: pd.DataFrame) -> WeightedCounts:
        """Pool the output of `loans.aggregate_by_grade` over its periods."""
        names = loans.WEIGHT_SUM_COLUMNS if is_weighted(table) else ("obligors", "defaults") * 2
        return cls(np.array([loans.align_column(grade_names, table, name) for name in names]))

    @classmethod
    def from_curve(cls, curve: Curve) -> WeightedCounts:
        """The reference's counts by cell, with non-defaults weighted to give its prevalence."""
        weight = 1.0
        if (prevalence := curve.stated_prevalence) is not None:
            weight = curve.positives.sum() / curve.negatives.sum() * (1 - prevalence) / prevalence
        obligors, squares = (curve.positives + curve.negatives * weight**power for power in (1, 2))
        return cls(np.array([obligors, curve.positives, squares, curve.positives]))

    @property
    def obligors(self) -> np.ndarray:
        return self.sums[0]

    @property
    def defaults(self) -> np.ndarray:
        return self.sums[1]

    def compute_design_effect(self, indices: list[int] | slice = slice(None)) -> float:
        """The variance of these grades' weighted default rate, over p (1 - p) / total weight.

        A class that is absent from these grades takes its mean weight over all grades.
        """
        selected = WeightedCounts(self.sums[:, indices])
        default_weight, non_default_weight = selected._compute_class_weights(
            self._compute_class_weights()
        )
        rate = selected.defaults.sum() / selected.obligors.sum()
        return float(default_weight + rate * (non_default_weight - default_weight))

    def compute_effective_counts(self, grade_names: tuple[str, ...]) -> GradeTable:
        """Counts in which each class adds up to its effective sample size (Kish 1965)."""
        default_weight, non_default_weight = self._compute_class_weights()
        defaults = self.defaults / default_weight
        non_defaults = (self.obligors - self.defaults).clip(min=0) / non_default_weight
        return GradeTable(grade_names, defaults + non_defaults, defaults)

    def _compute_class_weights(self, fallback: np.ndarray | None = None) -> np.ndarray:
        """Σw² / Σw of the defaults and of the non-defaults."""
        obligors, defaults, squared_obligors, squared_defaults = self.sums.sum(axis=1)
        totals = np.array([defaults, obligors - defaults])
        squares = np.array([squared_defaults, squared_obligors - squared_defaults])
        weights = np.full(2, squared_obligors / obligors) if fallback is None else fallback.copy()
        return np.divide(squares, totals, out=weights, where=totals > 0)


def is_weighted(table: pd.DataFrame) -> bool:
    return loans.WEIGHT_SUM_COLUMNS[0] in table


def build_history(table: pd.DataFrame) -> RatingHistory:
    """The history of a table from `loans.aggregate_by_grade`.

    Under sampling weights, each period has its weighted counts divided by their design effect. That
    keeps every weighted default rate, and gives the period's rate its sampling error.
    """
    history = grades.read_history_table(table)
    if not is_weighted(table):
        return history
    periods, sums = np.array([to_key(period) for period in table["period"]]), []
    for period in history.periods:
        counts = WeightedCounts.from_table(history.grades, table[periods == to_key(period)])
        if not counts.obligors.any():
            raise InputError(f"Every weight in period {period} is 0. Remove its rows.")
        sums.append(counts.sums[:2] / counts.compute_design_effect())
    obligors, defaults = np.stack(sums, axis=1)
    return replace(history, obligors=obligors, defaults=defaults)
