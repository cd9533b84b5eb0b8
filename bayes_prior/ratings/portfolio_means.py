"""The sums and means of a calibration's PDs, by master grade and by exposure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayes_prior.inputs.columns import Column
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.reference.population import Group, Population, reduce_population
from bayes_prior.reference.population_rows import Rows
from bayes_prior.results.rows import get_group_odds, recalibrate_relative_odds

_AMOUNT_NAMES = {"exposure": "expected_amount", "lgd": "expected_loss"}


def add_portfolio_means(
    result: Calibration, rows: Rows, weighted_populations: dict[str, tuple[Rows, Population]]
) -> Calibration:
    """Return `result` with its `portfolio`, `master_grades` and `expected_amounts` fields set.

    `weighted_populations` has the rows weighted by exposure, under the key "exposure", and by
    exposure times loss given default, under "lgd", if those were given.
    """
    totals = {}
    for name, (weighted_rows, population) in weighted_populations.items():
        counts = [_count_rows(group, result) for group in population.groups]
        sums = _sum_pds(result, weighted_rows, counts)
        totals[_AMOUNT_NAMES[name]] = sums.drop(columns=["obligors", "before", "low", "high"]).sum()
    if totals:
        result = replace(result, expected_amounts=pd.DataFrame(totals).rename_axis("step"))
    table = _sum_pds(result, rows, result.population_counts)
    if result.unadjusted is None:
        del table["before"]
    means = table.sum().drop(["obligors", "low", "high"]) / table["obligors"].sum()
    result = replace(result, portfolio={**means.to_dict(), "probability": result.mean})
    if result.master_scale is None:
        return result
    table.index = pd.Index(result.master_scale.grades, name="grade")
    obligors = table.pop("obligors")
    table = table.div(obligors.where(obligors > 0), axis=0)
    return replace(result, master_grades=pd.concat([obligors, table], axis=1))


def _count_rows(group: Group, result: Calibration) -> np.ndarray:
    """Return the group's rows in the format of `Calibration.population_counts`."""
    if result.reference.is_labelled:
        return group.get_summary()
    terms = group.compute_terms()
    return np.array([terms.log_relative_odds, terms.counts])


def _sum_pds(result: Calibration, rows: Rows, counts: Sequence[np.ndarray]) -> pd.DataFrame:
    """Sum the weights of `rows` and their weighted PD columns, with a row per master grade."""
    if result.reference.is_labelled:
        sums = sum(_sum_cells(result, index, cells) for index, cells in enumerate(counts))
    elif result.master_scale or result.floor or result.has_add_ons:
        # `counts` summarises the scores, which is inexact at a floor, at the cap of 100% or at a
        # grade's bound. So read the rows again.
        reference = replace(result.reference, odds=(_PdAccumulator(result),))
        sums = reduce_population(reference, rows, compute_hash=False).groups[0].get_summary()
    else:
        sums = _sum_given_odds(result, *counts[0])
    names = ["obligors", "before", *result.columns]
    return pd.DataFrame(np.reshape(sums, (len(names), -1)).T, columns=names)


@dataclass(frozen=True)
class _PdAccumulator:
    """An adapter with the interface of `GivenOdds` that sums the rows' calibrated PDs."""

    result: Calibration

    def read_scores(self, scores: Column) -> np.ndarray:
        return self.result.reference.get_scale().read_scores(scores)

    def summarize_scores(self, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        log_relative_odds = self.result.reference.odds[0].compute_log_relative_odds(values)
        counts = np.ones(len(values)) if weights is None else weights
        return _sum_given_odds(self.result, log_relative_odds, counts)


def _sum_given_odds(
    result: Calibration, log_relative_odds: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Call `_sum_by_master_grade` for scores that are taken as exact."""
    unadjusted = expit(logit(result.reference.prevalence or 0.5) - log_relative_odds)
    band = recalibrate_relative_odds(result.pd_bounds[0], log_relative_odds)
    return _sum_by_master_grade(result, unadjusted, band, counts)


def _sum_cells(result: Calibration, group_index: int, counts: np.ndarray) -> np.ndarray:
    """Call `_sum_by_master_grade` for a labelled reference, with `counts` by score cell."""
    curve = get_group_odds(result.reference, result.axis, group_index)
    unadjusted = expit(logit(curve.prevalence) + curve.log_slope)
    return _sum_by_master_grade(result, unadjusted, result.pd_bounds[group_index], counts)


def _sum_by_master_grade(
    result: Calibration, unadjusted: np.ndarray, band: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Sum the row count and each PD column by master grade, or overall if there is no scale."""
    is_occupied, scale = counts > 0, result.master_scale
    pds = result.build_pd_columns(band[:, is_occupied])
    grade_indices, grade_count = np.zeros(is_occupied.sum(), int), 1
    if scale:
        grade_indices = scale.locate_grades(pds[result.final_column_index])
        grade_count = len(scale.grades)
    values = [1, unadjusted[is_occupied], *pds]
    return np.concatenate(
        [np.bincount(grade_indices, counts[is_occupied] * column, grade_count) for column in values]
    )
