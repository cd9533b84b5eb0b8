"""Conversion of each form of curve that `validate` accepts to PDs by grade or by score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayes_prior.errors import InputError
from bayes_prior.inputs import grades, loans
from bayes_prior.inputs.columns import (
    Categories,
    Table,
    format_names,
    read_scores,
    to_key,
)
from bayes_prior.inputs.master_scale import PD_BANDS, MasterScale, read_pds
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.forecast_result import Forecast
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.weighted_counts import WeightedCounts
from bayes_prior.results.base import Result
from bayes_prior.results.posterior import Posterior
from bayes_prior.results.rows import get_group_odds

_DRAW_COUNT = 4000
_INVALID_CURVE_MESSAGE = (
    "validate needs one curve of two classes. Give a calibration, a forecast, a reference, a "
    "posterior without segments or periods, or a table of PDs."
)
_PD_COLUMNS = ("probability", "with_margin", "with_floor")


@dataclass(frozen=True)
class GradedCurve:
    """PDs by grade, best first. `draws` has a row of PDs for each draw.

    Attributes
    ----------
    development
        The counts that the curve was fitted to, if they are known.
    adjusted_pds
        The PDs after a margin and a floor, if there were any.
    scale
        The master scale by which the reference's loans were assigned to `grades`.
    has_master_grades
        Whether `grades` are master grades, from a calibration or a master scale.
    """

    grades: tuple[str, ...]
    pds: np.ndarray
    draws: np.ndarray
    development: WeightedCounts | None = None
    adjusted_pds: np.ndarray | None = None
    scale: MasterScale | None = None
    has_master_grades: bool = False

    @property
    def final_pds(self) -> np.ndarray:
        return self.pds if self.adjusted_pds is None else self.adjusted_pds


def read_graded_curve(curve: Table, *, by_score: bool) -> GradedCurve | None:
    """Return the curve's PDs by grade, or None if it is to be evaluated by score.

    `by_score` is True if the outcomes have a score column.
    """
    if isinstance(curve, Forecast):
        pooled = curve.history.pool_periods()
        development = WeightedCounts(np.array([pooled.obligors, pooled.defaults] * 2))
        return GradedCurve(pooled.grades, curve.pds, curve.probabilities.draws, development)
    if not isinstance(curve, Reference | Result):
        return _read_graded_table(curve, by_score)
    if not isinstance(curve, Reference | Posterior | Calibration):
        raise InputError(_INVALID_CURVE_MESSAGE)
    reference = curve if isinstance(curve, Reference) else curve.reference
    if len(reference.classes) > 2 or (isinstance(curve, Posterior) and curve.axis.name):
        raise InputError(_INVALID_CURVE_MESSAGE)
    if (names := reference.grades) is None:
        if by_score or not isinstance(curve, Calibration) or curve.master_grades is None:
            return None
        table = curve.master_grades.dropna()
        pds = table["probability"].to_numpy()
        draws = expit(logit(pds) + compute_intercept_errors(curve)[:, None])
        return GradedCurve(tuple(table.index), pds, draws, has_master_grades=True)
    odds, step_pds = reference.odds[0], curve.recalibrate(names).filter(_PD_COLUMNS).to_numpy().T
    if isinstance(curve, Reference):
        # A fixed seed: these draws only integrate over the curve's error.
        errors = odds.draw_errors(_DRAW_COUNT, np.random.default_rng(0), include_intercept=True)
        draws = expit(logit(step_pds[0]) + errors @ odds.design_matrix.T)
    else:
        draws = np.asarray(curve.grade_draws)
    development = WeightedCounts.from_curve(odds)
    scale = getattr(odds.cells, "scale", None)
    return GradedCurve(names, step_pds[0], draws, development, step_pds[-1], scale)


def compute_intercept_errors(curve: Reference | Posterior | Calibration) -> np.ndarray:
    """Return draws of the error that is common to all of the curve's log odds."""
    if isinstance(curve, Calibration):
        return logit(curve.mean_draws) - logit(curve.mean)
    if isinstance(curve, Reference):
        return np.zeros(1)
    return logit(curve.prevalence.draws[:, 0].clip(1e-12, 1 - 1e-12)) - logit(curve.median)


def read_score_table(curve: Table) -> pd.DataFrame:
    """Index the output of `calibrate` by distinct score."""
    table = _read_pd_table(curve)
    by_score = table.filter([*_PD_COLUMNS, "master_grade"]).assign(
        score=read_scores(table["score"])
    )
    by_score = by_score.drop_duplicates().set_index("score")
    if not by_score.index.is_unique:
        raise InputError(
            "The curve's table gives one score several PDs. Give the saved calibration as the "
            "curve or, if the outcomes have their PDs beside them, no curve."
        )
    return by_score


def _read_pd_table(curve: Table) -> pd.DataFrame:
    """Read a table with its PDs in `probability`. Beside that column, `pd` is the model's score."""
    table = grades.read_frame(curve, "curve")
    if {"probability", "pd"} <= set(table) and "score" not in table:
        table = table.rename(columns={"pd": "score"})
    table = table if "probability" in table else table.rename(columns={"pd": "probability"})
    table = grades.read_frame(table, "curve", "probability")
    # calibrate leaves its output columns blank in total rows and in rows of other years.
    return table.dropna(subset=["probability"]) if _is_calibrate_output(table) else table


def _is_calibrate_output(table: pd.DataFrame) -> bool:
    return {"low", "high"} <= set(table)


def is_by_score(table: pd.DataFrame) -> bool:
    """Return whether the table's PDs vary within grades, or it has no grades."""
    return "grade" not in table or table["probability"].nunique() > table["grade"].nunique()


def _read_graded_table(curve: Table, by_score: bool) -> GradedCurve | None:
    """Average a table's PDs by grade, weighted by obligors. None if it is to be used by score."""
    table = _read_pd_table(curve)
    is_ungraded = not {"grade", "master_grade"} & set(table)
    is_output_by_score = by_score and _is_calibrate_output(table) and is_by_score(table)
    if "score" in table and (is_ungraded or is_output_by_score):
        return None
    has_master_grades = "master_grade" in table and is_by_score(table)
    table = table.assign(grade=table["master_grade"]) if has_master_grades else table
    grade_column = grades.read_frame(table, "curve", "grade")["grade"]
    categories = Categories.from_column(grade_column, "grades", None)
    first_rows = table.assign(code=categories.codes).drop_duplicates("code")
    codes = grades.drop_curve_totals(grades.sort_by_rank(first_rows))["code"].to_numpy()
    is_grade = np.isin(categories.codes, codes)
    table, grade_indices = table[is_grade], pd.Index(codes).get_indexer(categories.codes[is_grade])
    if "period" in table and table["period"].nunique() > 1:
        periods = format_names(table["period"].unique())
        raise InputError(f"The curve holds several periods: {periods}. Choose one.")
    names = np.array([to_key(categories.names[code]) for code in codes], dtype=object)
    obligors = np.nan_to_num(table["obligors"].to_numpy(float)) if "obligors" in table else 1
    weights, means = np.maximum(obligors, np.full(len(table), 1e-9)), []
    for column in "probability", loans.find_first_header(_PD_COLUMNS[::-1], table):
        pds = read_pds(table[column])
        first_pds = pds[np.unique(grade_indices, return_index=True)[1]]
        if not _is_calibrate_output(table) and (differs := pds != first_pds[grade_indices]).any():
            raise InputError(
                f"The curve gives grade {names[grade_indices[differs.argmax()]]} several PDs. "
                "Give each grade one PD. If these are loans with default flags, give no curve."
            )
        # Averaging deviations from the first PD keeps a grade's constant PD exact.
        deviations = np.bincount(grade_indices, weights * (pds - first_pds[grade_indices]))
        means.append(first_pds + deviations / np.bincount(grade_indices, weights))
    order = slice(None) if "rank" in table else np.argsort(means[0], kind="stable")
    estimates, final_pds = (values[order] for values in means)
    return GradedCurve(
        tuple(names[order]),
        estimates,
        estimates[None],
        adjusted_pds=final_pds,
        has_master_grades=has_master_grades,
    )


def count_reference_by_grade(curve: Calibration, scale: MasterScale) -> WeightedCounts:
    """Count the reference's rows by the grade that the calibration assigns them on `scale`."""
    reference, sums = curve.reference, np.zeros((4, len(scale.grades)))
    segment_sizes = dict(zip(map(id, reference.odds), reference.segment_sizes or (), strict=False))
    for index, band in enumerate(curve.pd_bounds):
        odds = get_group_odds(reference, curve.axis, index)
        counts = WeightedCounts.from_curve(odds)
        weight = segment_sizes[id(odds)] / counts.obligors.sum() if segment_sizes else 1
        column_index = 0 if scale is PD_BANDS else curve.final_column_index
        pds = curve.build_pd_columns(band)[column_index].clip(max=scale.upper_bound)
        grade_mapping = np.eye(len(scale.grades))[scale.locate_grades(pds)]
        # The last two rows are sums of squared weights.
        sums += counts.sums @ grade_mapping * weight ** np.array([[1], [1], [2], [2]])
    return WeightedCounts(sums)
