"""Aggregation of a validation's outcomes and development sample to the grades of its curve."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs import grades, loans
from bayes_prior.inputs.columns import (
    format_names,
    raise_for_invalid_rows,
    to_key,
)
from bayes_prior.inputs.loans import TableBatches
from bayes_prior.inputs.master_scale import PD_BANDS, MasterScale, read_pds
from bayes_prior.inputs.obligors import merge_facilities
from bayes_prior.inputs.totals import find_total_rows
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.forecast_result import Forecast
from bayes_prior.ratings.graded_curves import (
    GradedCurve,
    compute_intercept_errors,
    count_reference_by_grade,
    read_graded_curve,
    read_score_table,
)
from bayes_prior.ratings.validation_samples import (
    GradeSums,
    ValidationInputs,
    divide_safely,
    list_values,
    select_rows,
)
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.weighted_counts import WeightedCounts
from bayes_prior.results.posterior import Posterior

_DEVELOPMENT_NAME = "development sample"
_MAX_CELL_SHARE = 0.25
"""A cell with a larger share of the reference's rows may validly contain all new scores."""
_MIN_DISTINCT_SCORES = 5
"""Fewer distinct scores may all be in one cell by chance."""


def read_validation_inputs(
    curve: object, rows: TableBatches, development: TableBatches | None, scale: MasterScale | None
) -> ValidationInputs:
    """Aggregate `curve`, the outcomes in `rows` and `development` to the same grades.

    If `curve` is None, the PDs are those of `scale` if it has any, and otherwise the rows' own.
    """
    if curve is None:
        return _read_without_curve(rows, development, scale)
    curve_scale = curve.master_scale if isinstance(curve, Calibration) else None
    if isinstance(curve, Forecast) and not {"grade", "master_grade"} & set(rows.columns):
        curve_scale = curve.master_scale
    score_column = _find_score_column(curve, rows)
    graded = read_graded_curve(curve, by_score=bool(score_column))
    if graded is not None:
        return _read_by_grade(graded, rows, development, scale, curve_scale)
    if not score_column:
        raise InputError(
            "The curve is by score, and the outcomes have no column score or other column that it "
            f"was made from; they have {format_names(rows.columns)}. Give each loan's score, or "
            "calibrate with a master scale."
        )
    rows = rows.copy_column(score_column, "score")
    if development is not None:
        if not (score_column := _find_score_column(curve, development)):
            raise InputError(f"The curve is by score. Give the {_DEVELOPMENT_NAME} a column score.")
        development = development.copy_column(score_column, "score")
    if not isinstance(curve, Reference | Posterior | Calibration):
        transform = partial(_assign_table_pds, curve=read_score_table(curve), scale=scale)
        return _read_by_row(rows, development, transform, scale)
    scale = scale or curve_scale
    transform = partial(_assign_calibrated_pds, curve=curve, scale=scale)
    inputs = _read_by_row(rows, development, transform, scale, compute_intercept_errors(curve))
    if development is None and isinstance(curve, Calibration) and curve.reference.is_labelled:
        counts = count_reference_by_grade(curve, scale or PD_BANDS)
        inputs = replace(inputs, curve=replace(inputs.curve, development=counts))
    return inputs


def list_score_columns(recorded: str | None) -> tuple[str, ...]:
    """List the accepted score headers for a curve that was fitted to the column `recorded`."""
    name = (recorded or "score").strip().lower()
    return (name, "score", "pd") if name in ("score", *loans.PD_HEADERS) else (name, "score")


def _find_score_column(curve: object, rows: TableBatches) -> str | None:
    recorded = curve.score_column if isinstance(curve, Calibration) else None
    return loans.find_first_header(list_score_columns(recorded), rows.columns)


def _read_without_curve(
    rows: TableBatches, development: TableBatches | None, scale: MasterScale | None
) -> ValidationInputs:
    if loans.find_first_header(loans.PD_HEADERS, rows.columns):
        if {"grade", "obligors"} <= set(rows.columns) and (scale is None or scale.pds is None):
            table = pd.concat(rows.map_batches(lambda batch: batch))
            # Each period and segment may have its own PD for a grade.
            is_split = loans.SEGMENT_COLUMN in table or len(list_values(table, "period")) > 1
            if not is_split and (curve := read_graded_curve(table, by_score=False)) is not None:
                return _read_by_grade(curve, rows, development, scale, None)
        return _read_by_row(rows, development, partial(_assign_input_pds, scale=scale), scale)
    if scale is None or scale.pds is None:
        raise InputError(
            f"No curve was given, and the outcomes have no column probability or pd; they have "
            f"{format_names(rows.columns)}. Give a curve, each row's PD, or a master scale with "
            "PDs."
        )
    curve = GradedCurve(scale.grades, scale.pds, scale.pds[None], has_master_grades=True)
    return _read_by_grade(curve, rows, development, scale, None)


def _read_by_grade(
    curve: GradedCurve,
    rows: TableBatches,
    development: TableBatches | None,
    scale: MasterScale | None,
    curve_scale: MasterScale | None,
) -> ValidationInputs:
    """Align outcomes with a curve by grade, and merge non-master grades into those of `scale`."""

    def sum_by_grade(table: TableBatches, table_name: str) -> GradeSums:
        uses_master_grades = curve.has_master_grades or "grade" not in table.columns
        if uses_master_grades and "master_grade" in table.columns:
            table = table.copy_column("master_grade", "grade")
        counts = loans.aggregate_by_grade(table, table_name, scale=grading_scale)
        sums = _count_obligors(counts, curve.grades)
        return replace(sums, table=_validate_sums(sums.table, table_name, curve.grades))

    grading_scale = curve.scale or scale or curve_scale
    outcomes = sum_by_grade(rows, "outcomes")
    counts = WeightedCounts.from_table(curve.grades, outcomes.table)
    if (is_defaulted := (curve.pds == 1) & (counts.obligors > 0)).any():
        raise InputError(
            f"Grade {curve.grades[is_defaulted.argmax()]} has a PD of 1, so it is already in "
            "default. Remove that grade: a PD is for non-defaulted obligors."
        )
    development_sums = sum_by_grade(development, _DEVELOPMENT_NAME) if development else None
    if scale is None:
        has_curve_grades = grading_scale and set(curve.grades) <= set(grading_scale.grades)
        return ValidationInputs(
            curve, outcomes, development_sums, grading_scale if has_curve_grades else None
        )
    if curve.has_master_grades and not set(curve.grades) <= set(scale.grades):
        raise InputError(
            f"The curve already has master grades ({format_names(curve.grades)}), which the master "
            "scale lacks. Give the scale that they came from, or leave it out."
        )
    has_scale_grades = (curve.scale or scale).grades == scale.grades
    is_graded_by_scale = has_scale_grades and "grade" not in rows.columns
    merges_grades = not (curve.has_master_grades or is_graded_by_scale)
    return ValidationInputs(curve, outcomes, development_sums, scale, merges_grades)


def _count_obligors(sums: pd.DataFrame, grade_order: tuple[str, ...] | None) -> GradeSums:
    """Merge each obligor's facilities in each period, if `sums` has a column of ids."""
    if loans.ID_COLUMN not in sums:
        return GradeSums(sums)
    obligors = merge_facilities(sums, grade_order)
    return GradeSums(loans.sum_by_keys(obligors.drop(columns=loans.ID_COLUMN)), obligors)


def _validate_sums(sums: pd.DataFrame, table_name: str, names: tuple[str, ...]) -> pd.DataFrame:
    """Validate each segment's counts, and return `sums` without any total over periods."""
    segments = list_values(sums, loans.SEGMENT_COLUMN)
    if segments and sums[loans.SEGMENT_COLUMN][~find_total_rows(sums["grade"])].isna().any():
        raise InputError(f"A row of the {table_name} has no segment. Fill it in.")
    if len(segments) > 1 and (is_total := find_total_rows(pd.Series(segments))).any():
        raise InputError(
            f"Segment {segments[is_total.argmax()]!r} of the {table_name} is named like a total, "
            "which would count obligors twice. Remove its rows, or rename it."
        )
    has_periods = len(list_values(sums, "period")) > 1
    selections: list[str | None] = [*segments] if segments else [None]
    for segment in selections:
        counts = select_rows(sums, loans.SEGMENT_COLUMN, segment)
        if has_periods:
            history = grades.read_history_table(loans.assign_ranks(counts, names))
            counts = pd.DataFrame(vars(history.pool_periods())).rename(columns={"grades": "grade"})
        grades.align_counts(names, counts, table_name, "obligors", "defaults")
    return sums[~find_total_rows(sums["period"])] if has_periods else sums


def _read_by_row(
    rows: TableBatches,
    development: TableBatches | None,
    transform: loans.BatchTransform,
    scale: MasterScale | None,
    errors: np.ndarray | None = None,
) -> ValidationInputs:
    """Aggregate rows to which `transform` assigns a `probability` and a `grade`.

    `errors` are draws of the error that is common to all log odds.
    """
    outcomes = _sum_rows(rows, "outcomes", transform, None)
    pooled = _pool_by_grade(outcomes)
    development_sums = pooled_development = None
    if development is not None:
        order = _order_grades(pooled, None)
        development_sums = _sum_rows(development, _DEVELOPMENT_NAME, transform, order)
        pooled_development = _pool_by_grade(development_sums)
    uses_default_bands = scale is None and set(pooled["grade"]) <= set(PD_BANDS.grades)
    if scale or uses_default_bands:
        names = (scale or PD_BANDS).grades
    else:
        names = _order_grades(pooled, pooled_development)
    for table_name, table in ("outcomes", pooled), (_DEVELOPMENT_NAME, pooled_development):
        if table is not None:
            # Called only for its validation of `table`.
            grades.align_counts(names, table, table_name, "obligors", "defaults")
    return ValidationInputs(
        GradedCurve(names, np.empty(0), np.empty(0)),
        outcomes,
        development_sums,
        scale,
        has_row_pds=True,
        errors=errors,
        uses_default_bands=uses_default_bands,
    )


def _sum_rows(
    rows: TableBatches,
    table_name: str,
    transform: loans.BatchTransform,
    grade_order: tuple[str, ...] | None,
) -> GradeSums:
    """Sum the rows by grade. `grade_order` ranks an obligor's facilities if they have no PDs."""
    sums = loans.sum_batches(rows, table_name, transform, defaults=True)
    if loans.SEGMENT_COLUMN in sums and "obligors" in rows.columns:
        _validate_sums(sums, table_name, tuple(dict.fromkeys(map(to_key, sums["grade"]))))
    return _count_obligors(sums, None if "expected" in sums else grade_order)


def _pool_by_grade(sums: GradeSums) -> pd.DataFrame:
    """Sum over periods and segments, and drop grades without obligors."""
    table = sums.table.drop(columns=["period", loans.SEGMENT_COLUMN], errors="ignore")
    table = table.assign(grade=list(map(to_key, table["grade"])))
    return table.groupby("grade", as_index=False).sum().query("obligors > 0")


def _order_grades(outcomes: pd.DataFrame, development: pd.DataFrame | None) -> tuple[str, ...]:
    """Order both samples' grades by mean PD, from `development` where `outcomes` has none."""

    def compute_means(sums: pd.DataFrame) -> pd.Series:
        names = tuple(sums["grade"])
        counts = WeightedCounts.from_table(names, sums)
        expected = sums["expected"].to_numpy() if "expected" in sums else counts.defaults
        return pd.Series(divide_safely(expected, counts.obligors), names).sort_values(kind="stable")

    means = compute_means(outcomes)
    if development is None:
        return tuple(means.index)
    if not development["grade"].isin(means.index).any():
        raise InputError(
            f"The {_DEVELOPMENT_NAME} has none of the outcomes' grades "
            f"({format_names(means.index)}). Give both the same grades, or give the master scale."
        )
    combined = means.combine_first(compute_means(development)).sort_values(kind="stable")
    by_name = None if "expected" in development else loans.sort_by_name(sorted(combined.index))
    # Without development PDs, grade names give a more reliable order than observed default rates.
    if by_name and [name for name in by_name if name in means.index] == list(means.index):
        return tuple(by_name)
    return tuple(combined.index)


def _assign_row_grades(rows: pd.DataFrame, scale: MasterScale | None) -> pd.DataFrame:
    """Grade the rows by `scale`, else by their master grade or grade, else by `PD_BANDS`."""
    rows = rows.drop(columns="rank", errors="ignore")
    if scale is None and (name := loans.find_first_header(("master_grade", "grade"), rows)):
        return rows.assign(grade=rows[name])
    adjusted_columns = ("with_floor", "with_margin") if scale else ()
    final_column = loans.find_first_header(adjusted_columns, rows) or "probability"
    return rows.assign(grade=loans.assign_grades(read_pds(rows[final_column]), scale or PD_BANDS))


def _assign_input_pds(rows: pd.DataFrame, scale: MasterScale | None) -> pd.DataFrame:
    """Grade the rows by their own PDs, and substitute the PDs of `scale` if it has any."""
    if "grade" in rows and "obligors" in rows:
        rows = rows[~find_total_rows(rows["grade"])]
    if not (name := loans.find_first_header(loans.PD_HEADERS, rows)):
        if "grade" not in rows:
            raise InputError(
                f"The {_DEVELOPMENT_NAME} has no column grade or pd. Give one of them."
            )
        return rows.drop(columns="rank", errors="ignore")
    rows = _assign_row_grades(rows.assign(probability=rows[name]), scale)
    if scale is None or scale.pds is None:
        return rows
    return rows.assign(probability=scale.pds[rows["grade"].cat.codes])


def _replace_pd_columns(rows: pd.DataFrame, pds: pd.DataFrame) -> pd.DataFrame:
    """Replace any grade and PD columns of `rows` by those of `pds`."""
    stale = ["grade", "master_grade", "with_margin", "with_floor"]
    replacements = {name: pds[name].array for name in pds if name not in ("low", "high")}
    return rows.drop(columns=stale, errors="ignore").assign(**replacements)


def _assign_calibrated_pds(
    rows: pd.DataFrame, curve: Reference | Posterior | Calibration, scale: MasterScale | None
) -> pd.DataFrame:
    reference, options = curve if isinstance(curve, Reference) else curve.reference, {}
    reference.require_rating_scale()
    if reference.segments is not None:
        if not (header := loans.find_first_header(("segment", loans.SEGMENT_COLUMN), rows)):
            raise InputError("The curve is by segment. Give the outcomes a column segment.")
        options["by"] = rows[header]
    pds = curve.recalibrate(rows["score"], **options)
    if reference.is_labelled:
        _require_same_scale(reference, rows["score"])
    return _assign_row_grades(_replace_pd_columns(rows, pds), scale)


def _require_same_scale(reference: Reference, scores: pd.Series) -> None:
    """Raise `InputError` if distinct scores all fall in one small cell: their scale is wrong."""
    values = reference.read_scores(scores)
    for curve in reference.odds:
        low_cell, high_cell = curve.cells.locate_cells(np.array([values.min(), values.max()]))
        is_large_cell = curve.row_counts[low_cell] > _MAX_CELL_SHARE * curve.row_counts.sum()
        if low_cell != high_cell or is_large_cell:
            return
    if len(np.unique(values)) >= _MIN_DISTINCT_SCORES:
        raise InputError(
            f"The scores run from {values.min():.4g} to {values.max():.4g}, and the curve gives "
            "them all one PD, so they are not on the reference's scale. Give the column of scores "
            "that the curve was made from."
        )


def _assign_table_pds(
    rows: pd.DataFrame, curve: pd.DataFrame, scale: MasterScale | None
) -> pd.DataFrame:
    scores = rows["score"].to_numpy()
    indices = curve.index.get_indexer(scores)
    remedy = "Give the saved calibration as the curve: it has a PD for any score."
    raise_for_invalid_rows(indices < 0, scores, "scores", "not in the curve's table", remedy)
    return _assign_row_grades(_replace_pd_columns(rows, curve.iloc[indices]), scale)
