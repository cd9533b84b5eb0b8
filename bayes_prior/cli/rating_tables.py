"""Rating files: counts by grade or one row per loan, for one period or several.

`cli/__init__.py` defines *role* and *layout*. The role "defaults" is a count, "default" is one
loan's flag, and "probability" is a PD. A *profile* is the obligors by grade of a period to
forecast, and a *master scale* gives each grade's range of PDs. A *schema* is the tuple of column
roles that identifies one kind of rating file.
"""

import shlex
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayes_prior.cli.files.cells import normalize_name
from bayes_prior.cli.files.reading import Reader
from bayes_prior.cli.files.table import Column, Layout, Table, score_header
from bayes_prior.cli.inputs import Inputs
from bayes_prior.errors import InputError
from bayes_prior.inputs import grades
from bayes_prior.inputs.columns import format_names, read_amounts
from bayes_prior.inputs.loans import BatchTransform, TableBatches, read_default_flags, read_lgd
from bayes_prior.inputs.master_scale import (
    BOUND_HEADERS,
    GRADE_PD_HEADERS,
    MasterScale,
    read_master_scale,
    read_pds,
)
from bayes_prior.inputs.totals import find_total_rows
from bayes_prior.ratings.validation_inputs import list_score_columns
from bayes_prior.reference.reference import Reference
from bayes_prior.results.base import Result

type Schema = tuple[str, ...]

COUNT_SCHEMA = ("grade", "obligors", "defaults")
GRADED_LOAN_SCHEMA = ("grade", "default")
PD_COUNT_SCHEMA = ("probability", "obligors", "defaults")
PD_LOAN_SCHEMA = ("probability", "default")
SCORED_LOAN_SCHEMA = ("score", "default")
GRADE_SCHEMAS = (COUNT_SCHEMA, GRADED_LOAN_SCHEMA)
PD_SCHEMAS = (PD_COUNT_SCHEMA, PD_LOAN_SCHEMA)
RATING_SCHEMAS = (*GRADE_SCHEMAS, *PD_SCHEMAS)
PROFILE_SCHEMAS = (("grade", "obligors"), ("grade",), ("probability",))


@dataclass(frozen=True)
class RatingTable:
    """An open rating file, with the candidate schema that best matches its header."""

    inputs: Inputs
    role: str
    table: Table
    schema: Schema

    @classmethod
    def from_file(cls, inputs: Inputs, role: str, schemas: Sequence[Schema]) -> RatingTable:
        table = inputs.open_period_table(role, [build_layout(inputs, schema) for schema in schemas])
        return cls.from_table(inputs, role, table, schemas)

    @classmethod
    def from_table(
        cls, inputs: Inputs, role: str, table: Table, schemas: Sequence[Schema]
    ) -> RatingTable:
        scores = [score_header(table.header, [build_layout(inputs, schema)]) for schema in schemas]
        return cls(inputs, role, table, schemas[scores.index(max(scores))])

    @property
    def weight_columns(self) -> list[Column]:
        """The column that --weights names, if this file has it and holds counts or loans."""
        if (
            not self.inputs.has_option("weights")
            or self.role == "curve"
            or "default_rate" in self.schema
        ):
            return []
        column = Column("weights", (self.inputs.options.weights,), "--weights", "number")
        return [column] if column.is_in(self.table.header) else []

    @property
    def weights(self) -> str | None:
        """The name of the sampling weight column in `read_rows`, if there is one."""
        return "weights" if self.weight_columns else None

    def create_reader(
        self,
        *extra_columns: Column,
        allow_several_periods: bool = False,
        known_grades: Collection[str] = (),
    ) -> Reader:
        """Create a reader. Unless `allow_several_periods`, the rows must be of one period."""
        inputs, layout = self.inputs, [*build_layout(self.inputs, self.schema), *extra_columns]
        if self.weights:
            layout += self.weight_columns
            inputs.print_note(
                f"The rows of {self.table.name} are weighted by its column "
                f"{inputs.options.weights!r}, as sampling weights."
            )
        optional = build_layout(inputs, ("obligors", "period"))
        roles = {column.role for column in layout}
        layout += [
            replace(column, required=False) for column in optional if column.role not in roles
        ]
        if "period" not in self.schema:
            # A total row may have a blank period.
            layout = [
                replace(column, kind="name or blank") if column.role == "period" else column
                for column in layout
            ]
        layout += inputs.get_period_columns(
            self.role, check_single_period=not allow_several_periods
        )
        return inputs.create_reader(self.role, layout, self.table, known_grades)

    def read_rows(
        self,
        *extra_columns: Column,
        allow_several_periods: bool = False,
        known_grades: Collection[str] = (),
    ) -> TableBatches:
        """Return the rows as batches. Loans are streamed; counts are validated immediately."""
        reader = self.create_reader(
            *extra_columns, allow_several_periods=allow_several_periods, known_grades=known_grades
        )
        columns = tuple(column.role for column in reader.column_indices)
        if "grade" in self.schema and "obligors" in self.schema:
            counts = self._parse_and_validate(reader.read_all())
            for _, rows in counts.groupby("segment") if "segment" in counts else [(None, counts)]:
                with self.table.locate_errors(rows.index):
                    self._validate_counts(rows, known_grades)
            return TableBatches(columns, lambda transform: iter([transform(counts)]))

        def map_batches(transform: BatchTransform) -> Iterator[pd.DataFrame]:
            for frame in reader.read_frames():
                with self.table.locate_errors(frame.index):
                    transformed = transform(self._parse_and_validate(frame))
                yield transformed

        return TableBatches(columns, map_batches)

    def has_defaults(self) -> bool:
        """Return whether any loan defaulted. The file is read only as far as the first default."""
        for _, _, frame in self.create_reader(allow_several_periods=True).read_with_raw_cells():
            with self.table.locate_errors(frame.index):
                if (
                    len(frame)
                    and read_default_flags(self._parse_and_validate(frame)["default"]).any()
                ):
                    return True
        return False

    def read_rows_with_grade_order(self) -> TableBatches:
        """Return the rows of all periods, with any column that determines the grade order."""
        inputs, rank = self.inputs, self.inputs.get_column("rank", required=False)
        extra_columns = [
            replace(rank, required=inputs.has_option("rank_column") and "grade" in self.schema)
        ]
        has_order = rank.is_in(self.table.header) or inputs.has_option("master_scale")
        if "default" in self.schema and "grade" in self.schema and not has_order:
            extra_columns.append(inputs.get_column("probability", required=False))
        return self.read_rows(*extra_columns, allow_several_periods=True)

    def _parse_and_validate(self, frame: pd.DataFrame) -> pd.DataFrame:
        if "default" in frame and (positive := getattr(self.inputs.options, "positive", None)):
            frame = frame.assign(
                default=_parse_default_flags(frame["default"], normalize_name(positive), self.table)
            )
        if "default_rate" in frame:
            read_pds(frame["default_rate"], "default rates")  # Validate here, to report the line.
        # Tables by grade are summed later, so check their amounts while lines can be reported.
        if "grade" in self.schema and "obligors" in self.schema:
            rows = frame[~find_total_rows(frame["grade"])]
            with self.table.locate_errors(rows.index):
                _validate_amounts(rows)
        return frame

    def _validate_counts(self, frame: pd.DataFrame, known_grades: Collection[str]) -> None:
        if "period" not in self.schema and ("period" not in frame or frame["period"].nunique() < 2):
            counts = frame["grade"], frame["obligors"], frame.get("defaults")
            grades.read_grade_table(*counts, rank=frame.get("rank"), known=known_grades)
            return
        history, period_counts = grades.read_history_table(frame), frame["grade"].value_counts()
        if len(history.periods) > 2 and len(rare_grades := period_counts.index[period_counts == 1]):
            self.inputs.print_note(
                f"Only one period of {self.table.name} has grade "
                f"{format_names(map(repr, rare_grades))}. If that is a misspelling, correct it."
            )


def override_options(inputs: Inputs, **options: object) -> Inputs:
    """Return a shallow copy of `inputs` with `options` overridden."""
    inputs_copy = copy(inputs)
    inputs_copy.options = copy(inputs.options)
    vars(inputs_copy.options).update(options)
    return inputs_copy


def build_layout(inputs: Inputs, schema: Schema) -> Layout:
    """Return the columns of `schema`. --year-column names the column of the role "period"."""
    aliases = {"period": "year"}
    return [replace(inputs.get_column(aliases.get(role, role)), role=role) for role in schema]


def get_exposure_columns(inputs: Inputs) -> list[Column]:
    if not inputs.has_option("exposure"):
        inputs.reject_options("needs --exposure", "lgd")
    given = filter(inputs.has_option, ("exposure", "lgd"))
    return [Column(role, (getattr(inputs.options, role),), f"--{role}", "number") for role in given]


def get_exposure_arguments(inputs: Inputs) -> dict[str, Any]:
    """Return the arguments `exposure` and `lgd` for rows read with `get_exposure_columns`."""
    return {role: role for role in ("exposure", "lgd") if inputs.has_option(role)}


def resolve_weights_argument(inputs: Inputs, rating_tables: Sequence[RatingTable]) -> str | None:
    """Return the argument `weights`. If --weights is given, some table must have the column."""
    if not inputs.has_option("weights"):
        return None
    if not any(rating_table.weights for rating_table in rating_tables):
        names = dict.fromkeys(rating_table.table.name for rating_table in rating_tables)
        raise InputError(
            f"--weights is {inputs.options.weights!r}, which is not a column of "
            f"{format_names(names)}. Name the column of "
            "sampling weights, or leave it out."
        )
    return "weights"


def require_default_flags(inputs: Inputs, rating_tables: Sequence[RatingTable]) -> None:
    """Reject --positive unless one of `rating_tables` has a default flag for each loan."""
    if not any("default" in rating_table.schema for rating_table in rating_tables):
        inputs.reject_options("needs a file of loans with a default flag", "positive")


def _validate_amounts(frame: pd.DataFrame) -> None:
    for role, description in ("weights", "weights"), ("exposure", "exposures"):
        if role in frame:
            read_amounts(frame[role], description, None, integer=False)
    if "lgd" in frame:
        read_lgd(frame["lgd"])


def load_master_scale(inputs: Inputs) -> MasterScale | None:
    if not inputs.has_option("master_scale"):
        return None
    grade = inputs.get_column("grade", required=False)
    grade = replace(grade, names=(*grade.names, "master_grade"), required=True)
    bounds = [
        Column(role, names, "a header of low or high", "number")
        for role, names in BOUND_HEADERS.items()
    ]
    table = inputs.open_table("master_scale", [[grade, bound] for bound in bounds])
    given = [bound for bound in bounds if bound.is_in(table.header)] or bounds
    pds = Column("probability", GRADE_PD_HEADERS, "a header of pd", "number", required=False)
    frame = inputs.create_reader("master_scale", [grade, *given, pds], table).read_all()
    with table.locate_errors(frame.index):
        return read_master_scale(frame)


def open_reference(inputs: Inputs, score_layout: Layout) -> RatingTable | Table:
    """Open the reference as a `RatingTable` if it is by grade, or else as a table of scores."""
    grade_layouts = [build_layout(inputs, schema) for schema in GRADE_SCHEMAS]
    if any(map(inputs.has_option, ("score_column", "score_columns", "class_columns"))):
        return inputs.open_period_table("reference", [score_layout])
    layouts = grade_layouts if inputs.has_option("grade_column") else [score_layout, *grade_layouts]
    table = inputs.open_period_table("reference", layouts)
    rating_table = RatingTable.from_table(inputs, "reference", table, GRADE_SCHEMAS)
    score_match = score_header(table.header, [score_layout])
    grade_match = score_header(table.header, grade_layouts)
    # In a file with grades, a column "pd" is taken to be constant within a grade, so the grades
    # are used. A column "score" is taken to rank the loans within a grade, so the scores are used.
    has_score = replace(score_layout[0], names=("score",)).is_in(table.header)
    if inputs.has_option("grade_column") or grade_match > score_match:
        return rating_table
    if grade_match < 1 or (
        has_score and (rating_table.schema != COUNT_SCHEMA or inputs.has_option("label_column"))
    ):
        return table
    if has_score:
        raise InputError(
            f"{table.name} has both scores with labels and counts by grade. Choose with "
            "--score-column score or --grade-column grade."
        )
    return rating_table


def build_grade_reference(rating_table: RatingTable) -> Reference:
    inputs = rating_table.inputs
    score_options = ["reference_by", "reference_prevalence"]
    if "default" not in rating_table.schema:
        score_options.append("positive")
    inputs.reject_options("needs a reference of scores and labels", *score_options)
    smoother = inputs.options.smoother or "spline"
    reference = Reference.from_table(
        rating_table.read_rows_with_grade_order(),
        weights=rating_table.weights,
        master_scale=load_master_scale(inputs),
        smoother=smoother,
    )
    if reference.history is not None and not inputs.has_option("reference_year"):
        periods = reference.history.periods
        inputs.print_note(
            f"Pooled {len(periods)} periods of {rating_table.table.name} as the reference, "
            f"{periods[0]} to {periods[-1]}. Select periods with --reference-year."
        )
    return reference


def _parse_default_flags(labels: pd.Series, positive: str, table: Table) -> np.ndarray:
    """Return whether each label equals `positive`. At most one other label is allowed."""
    others = [label for label in labels.unique() if label != positive]
    if len(others) > 1:
        raise InputError(
            f"The default flags of {table.name} are {format_names(others)}, beside --positive "
            f"{positive}. Use two values, and give --positive the one for a defaulted loan."
        )
    return (labels == positive).to_numpy()


def select_score_column(inputs: Inputs, curve: Result) -> Inputs:
    """Return `inputs` with --score-column set to the header that `curve` recorded, if any."""
    header = getattr(curve, "score_column", None) or curve.audit.headers.get("scores")
    recorded = [header] if header else []
    if not recorded and curve.audit.command.startswith("bayes-prior"):
        # A result from an earlier release has the header only in its command line.
        arguments = (
            part for argument in shlex.split(curve.audit.command) for part in argument.split("=", 1)
        )
        recorded = [value for option, value in pairwise(arguments) if option == "--score-column"]
    if not recorded:
        return inputs
    names = dict.fromkeys([*recorded, *list_score_columns(recorded[0])[1:]])
    return override_options(inputs, score_column=list(names))
