"""The command `validate`, which tests a PD curve against the *outcomes*: the observed defaults.

`rating_tables.py` defines *schema* and *master scale*.
"""

from dataclasses import replace
from functools import partial

import pandas as pd

import bayes_prior as bp
from bayes_prior.cli import rating_tables
from bayes_prior.cli.files.table import Column, normalize_header
from bayes_prior.cli.files.writing import write_table
from bayes_prior.cli.inputs import Inputs
from bayes_prior.cli.outputs import CommandResult
from bayes_prior.cli.rating_tables import (
    COUNT_SCHEMA,
    GRADE_SCHEMAS,
    PD_SCHEMAS,
    SCORED_LOAN_SCHEMA,
    RatingTable,
    Schema,
    get_exposure_columns,
    override_options,
)
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import raise_for_invalid_rows
from bayes_prior.inputs.loans import TableBatches
from bayes_prior.inputs.master_scale import MasterScale
from bayes_prior.inputs.periods import parse_year
from bayes_prior.ratings.graded_curves import is_by_score
from bayes_prior.ratings.validation_result import Validation
from bayes_prior.results.base import Result


def run_validate(inputs: Inputs) -> CommandResult:
    curve, scale = _read_curve(inputs), rating_tables.load_master_scale(inputs)
    result = _validate_with_previous_year(inputs, curve, scale)
    result = result or _validate_files(inputs, curve, scale)
    return CommandResult(result, partial(write_table, table=result.concatenate_tests()))


def _validate_with_previous_year(
    inputs: Inputs, curve: Curve, scale: MasterScale | None
) -> Validation | None:
    """With --ids and a single --year, include the year before it, to count migrations of grade.

    Return None without those options, or if the last period that was read is not --year.
    """
    year = parse_year(vars(inputs.options)["outcomes_year"] or "")
    if year is None or not inputs.has_option("ids"):
        return None
    both_years = override_options(inputs, outcomes_year=f"{year - 1}..{year}")
    try:
        result = _validate_files(both_years, curve, scale)
    except InputError as error:
        result = _validate_files(inputs, curve, scale)  # Raises if the error is in `year` itself.
        inputs.print_note(f"The loans of {year - 1} could not be read for migrations: {error}")
        return result
    return result if result.period == str(year) else None


def _validate_files(inputs: Inputs, curve: Curve, scale: MasterScale | None) -> Validation:
    roles = filter(inputs.has_option, ("outcomes", "development"))
    files = [_open_outcomes(inputs, role, curve, scale) for role in roles]
    rating_tables.require_default_flags(inputs, files)
    outcomes, *development = (_read_outcome_rows(rating_table, curve) for rating_table in files)
    return bp.validate(
        curve,
        outcomes,
        development=next(iter(development), None),
        master_scale=scale,
        weights=rating_tables.resolve_weights_argument(inputs, files),
        ids="ids" if inputs.has_option("ids") else None,
        by="segment" if inputs.has_option("by") else None,
        **rating_tables.get_exposure_arguments(inputs),
    )


_CALIBRATION_COLUMN_KINDS = {
    **dict.fromkeys(("probability", "low", "high", "with_margin", "with_floor"), "number"),
    "master_grade": "name",
}
_MASTER_GRADE_SCHEMAS = (("master_grade", "obligors", "defaults"), ("master_grade", "default"))
_SCORE_SCHEMAS = (("score", "obligors", "defaults"), SCORED_LOAN_SCHEMA)

type Curve = Result | pd.DataFrame | None
"""The PDs to test: a saved result, a table, or None for those of the outcomes or master scale."""


def _read_curve(inputs: Inputs) -> Curve:
    if not inputs.has_option("curve"):
        return None
    if (source := inputs.sources["curve"]).kind == "result":
        inputs.reject_options("is for a curve in a table", "curve_year", "curve_sheet")
        return bp.load(source.path)
    schemas = [(role, "probability") for role in ("grade", "master_grade", "score")]
    rating_table = RatingTable.from_file(inputs, "curve", schemas)
    rank = inputs.get_column("rank", required=inputs.has_option("rank_column"))
    if calibration_columns := _find_calibration_columns(rating_table, allow_blank=True):
        # The output of `calibrate` has PDs for one period only, so no selection is needed.
        key_columns = [inputs.get_column(role, required=False) for role in ("grade", "score")]
        reader = replace(rating_table, schema=()).create_reader(
            *calibration_columns, *key_columns, rank, allow_several_periods=True
        )
        frame = reader.read_all()
        if blank_count := frame["probability"].isna().sum():
            inputs.print_note(
                f"Skipped {blank_count:,} rows of {rating_table.table.name} that calibrate left "
                "blank."
            )
    else:
        frame = rating_table.create_reader(rank).read_all()
    with rating_table.table.locate_errors(frame.index):
        pds = frame["probability"].to_numpy()
        raise_for_invalid_rows(
            (pds < 0) | (pds > 1), pds, "PDs", "outside 0 to 1", "Write 2% or 0.02."
        )
    return frame


def _open_outcomes(
    inputs: Inputs, role: str, curve: Curve, scale: MasterScale | None
) -> RatingTable:
    """Open the outcomes or the development sample with the schema that `curve` requires."""
    if not _is_by_score(curve):
        inputs.reject_options("needs a curve by score", "score_column")
    elif isinstance(curve, Result) and not inputs.has_option("score_column"):
        inputs = rating_tables.select_score_column(inputs, curve)
    return RatingTable.from_file(inputs, role, _list_outcome_schemas(curve, role, scale))


def _read_outcome_rows(rating_table: RatingTable, curve: Curve) -> TableBatches:
    """Read the rows, including the columns that `curve` needs to assign a PD."""
    inputs, is_outcomes = rating_table.inputs, rating_table.role == "outcomes"
    extra_columns = get_exposure_columns(inputs) if is_outcomes else []
    segment = Column("segment", (inputs.options.by or "segment",), "--by", "name")
    has_segments = getattr(getattr(curve, "reference", None), "segments", None)
    if has_segments and "score" in rating_table.schema:
        extra_columns.append(segment)
    elif inputs.has_option("by"):
        extra_columns.append(replace(segment, required=is_outcomes))
    if inputs.has_option("ids"):
        extra_columns.append(Column("ids", (inputs.options.ids,), "--ids", "id", is_outcomes))
    if curve is None and "probability" in rating_table.schema:
        if calibration_columns := _find_calibration_columns(rating_table, allow_blank=False):
            rating_table = replace(
                rating_table,
                schema=tuple(name for name in rating_table.schema if name != "probability"),
            )
        grade_roles = ("grade",) if calibration_columns else ("grade", "master_grade")
        extra_columns += [
            *calibration_columns,
            *(inputs.get_column(name, required=False) for name in grade_roles),
        ]
    elif "grade" in rating_table.schema and "obligors" not in rating_table.schema:
        extra_columns += [
            column
            for column in _find_calibration_columns(rating_table, allow_blank=False)
            if column.role == "master_grade"
        ]
    extra_columns = [column for column in extra_columns if column.role not in rating_table.schema]
    rows = rating_table.read_rows(*extra_columns, allow_several_periods=True)
    header = inputs.get_column("score").match_header(rating_table.table.header)[0]
    # In a PD column, unlike other score columns, 1 marks a loan that is already in default.
    return (
        rows.copy_column("score", "pd")
        if "score" in rating_table.schema and normalize_header(header) == "pd"
        else rows
    )


def _list_outcome_schemas(curve: Curve, role: str, scale: MasterScale | None) -> tuple[Schema, ...]:
    if curve is None:
        schemas_with_pds = ((*COUNT_SCHEMA, "probability"), *PD_SCHEMAS)
        needs_pds = role == "outcomes" and (scale is None or scale.pds is None)
        return schemas_with_pds if needs_pds else (*schemas_with_pds, *GRADE_SCHEMAS)
    grade_schemas = (*GRADE_SCHEMAS, *_MASTER_GRADE_SCHEMAS)
    return (
        (*_SCORE_SCHEMAS, *grade_schemas) if _is_by_score(curve) else (*grade_schemas, *PD_SCHEMAS)
    )


def _is_by_score(curve: Curve) -> bool:
    if isinstance(curve, pd.DataFrame):
        return "score" in curve and is_by_score(curve)
    reference = getattr(curve, "reference", None)
    return reference is not None and not reference.grades


def _find_calibration_columns(rating_table: RatingTable, *, allow_blank: bool) -> list[Column]:
    """Return the columns that `calibrate` added to the file, or an empty list.

    `calibrate` adds a suffix such as "_2" if its input has those names already, so the columns
    with the highest suffix are the newest.
    """
    if rating_table.inputs.has_option("probability_column"):
        return []
    header = set(map(normalize_header, rating_table.table.header))
    kind_suffix = " or blank" * allow_blank
    for suffix in [*(f"_{number}" for number in range(9, 1, -1)), ""]:
        if {normalize_header(name + suffix) for name in ("probability", "low", "high")} <= header:
            return [
                Column(
                    role,
                    (role + suffix,),
                    "--probability-column",
                    kind + kind_suffix,
                    required=False,
                )
                for role, kind in _CALIBRATION_COLUMN_KINDS.items()
            ]
    return []
