"""The population's file, as batches of rows for a fit and for the output.

`cli/__init__.py` defines *role* and *layout*.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from bayes_prior.cli.columns import (
    CLASS_PREFIX,
    COVARIATE_PREFIX,
    RATER_PREFIX,
    SCORE_PREFIX,
    get_class_labels,
    get_count_column,
    get_option_columns,
    get_rater_columns,
    get_score_columns,
    report_count_column,
    resolve_score_kinds,
    select_columns,
    select_scores,
)
from bayes_prior.cli.confidence import convert_confidence, get_predicted_columns
from bayes_prior.cli.files.cells import normalize_name
from bayes_prior.cli.files.reading import Reader, is_text_column
from bayes_prior.cli.files.table import Column
from bayes_prior.cli.files.writing import get_output_format, require_excel_size, write_with_columns
from bayes_prior.cli.inputs import Inputs
from bayes_prior.cli.plan_labels import (
    LABEL_HEADER,
    FileLabels,
    RowKeys,
    mask_missing_labels,
    reject_plan_file,
)
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Name
from bayes_prior.reference.grade_curves import MasterScaleCells
from bayes_prior.reference.population_rows import Batches, Rows
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.verdicts import parse_probabilities

_OPTIONAL_COLUMNS = {
    "weights": ("weights", "number"),
    "labels": ("audit_labels", "name or blank"),
    "label_weights": ("label_weights", "number or blank"),
    "by": ("by", "name"),
    "periods": ("periods", "name"),
    "ids": ("ids", "name"),
    "versions": ("versions", "name"),
}
"""The option and `Column.kind` for each optional column argument of `estimate` and `calibrate`."""


@dataclass(frozen=True)
class PopulationFile:
    """The population's file, which is read in batches for the fit, and again for the output.

    Attributes
    ----------
    output
        The path of --output if every row will be written to it, for checking Excel's row limit.
    classes
        The known class labels. Without a reference, the list may be incomplete.
    file_labels
        The labels from the files of --labels: one entry, or one for each of --rater-columns.
    """

    reader: Reader
    reference: Reference | None
    output: str | None
    classes: Sequence[Name]
    file_labels: Sequence[FileLabels] = ()

    @classmethod
    def from_inputs(
        cls, inputs: Inputs, reference: Reference | None, *extra_columns: Column
    ) -> PopulationFile:
        options, grades = inputs.options, reference.grades if reference else None
        by_grade = grades is not None
        has_grade_column = (
            reference and by_grade and not isinstance(reference.get_scale(), MasterScaleCells)
        )
        scores = [inputs.get_column("grade")] if has_grade_column else get_score_columns(inputs)
        layout = [*scores, get_count_column(inputs), *get_predicted_columns(inputs), *extra_columns]
        for role, (option, kind) in _OPTIONAL_COLUMNS.items():
            layout += get_option_columns(inputs, role, option, kind)
        if options.by is None:
            layout += get_option_columns(inputs, "by", "reference_by", "name")
        # A rater's column may be in the files of --labels alone.
        is_required = not inputs.has_option("labels")
        layout += [replace(column, required=is_required) for column in get_rater_columns(inputs)]
        covariates = get_option_columns(inputs, COVARIATE_PREFIX, "covariates", "number")
        if by_grade or inputs.has_option("population_year"):
            table = inputs.open_period_table("population", [layout])
        else:
            table = inputs.open_table("population", [layout])
        reject_plan_file(table)
        if not has_grade_column:
            allows_unscored = reference is None or reference.supports_unscored_rows
            allows_unscored &= options.command != "calibrate"
            layout[: len(scores)] = resolve_score_kinds(
                scores, table, reference, allows_unscored=allows_unscored
            )
        layout += [
            replace(column, kind="name") if is_text_column(table, column) else column
            for column in covariates
        ]
        if reference and reference.origin == "published" and is_text_column(table, layout[0]):
            raise InputError(
                f"The scores in {table.name} are text. For a published test, write 1 where a row "
                "was flagged, and else 0."
            )
        group_indices = [
            column.find_indices(table.header)
            for column in layout
            if column.role in ("by", "periods")
        ]
        # A file by grade must hold one period, unless its year column defines the groups.
        year_indices = inputs.get_column("year").find_indices(table.header)
        spans_periods = year_indices in group_indices or inputs.has_option("periods")
        layout += inputs.get_period_columns(
            "population", check_single_period=by_grade and not spans_periods
        )
        reader = convert_confidence(
            inputs, inputs.create_reader("population", layout, table, grades or ())
        )
        if not by_grade:
            report_count_column(inputs, reader)
        class_labels = get_class_labels(inputs) or (
            [normalize_name(options.positive)] if options.positive else []
        )
        return cls(
            reader, reference, options.output, reference.classes if reference else class_labels
        )

    @property
    def is_multiclass(self) -> bool:
        return len(self.classes) > 2

    @property
    def batches(self) -> Batches:
        return Batches(self._map_batches)

    @cached_property
    def keys(self) -> RowKeys:
        """The row keys for plan files. Computing them reads the whole file."""
        self.reject_count_column()
        scores = [
            column.role
            for column in self.reader.column_indices
            if column.role in ("score", "grade")
            or column.role.startswith((CLASS_PREFIX, SCORE_PREFIX))
        ]
        return RowKeys.from_scores(frame[scores] for frame in self.reader.read_frames())

    def reject_count_column(self) -> None:
        """Raise `InputError` if a line may represent several rows."""
        roles = {column.role: index for column, index in self.reader.column_indices.items()}
        if "counts" in roles:
            table = self.reader.table
            raise InputError(
                f"A line of {table.name} represents many rows, by its column "
                f"{table.header[roles['counts']]!r}, but a plan or --labels is for single rows. "
                "Give a file with a line for each row."
            )

    def read_all_rows(self) -> Rows:
        """Read every row into memory."""
        return self._convert_to_rows(self.reader.read_all(), 0)

    def fit_model(self, fit_function: Callable[..., Any], **settings: Any) -> Any:
        """Call `estimate` or `calibrate` on the rows, in batches."""
        # The batches hold every column's values. The library uses an argument such as `by` only
        # to know that the column exists, so it is given the column's header.
        column_names = {
            column.role: column.names[0]
            for column in self.reader.column_indices
            if column.role in _OPTIONAL_COLUMNS
        }
        roles = [column.role for column in self.reader.column_indices]
        if self.file_labels or any(role.startswith(RATER_PREFIX) for role in roles):
            column_names["labels"] = LABEL_HEADER
        if any(role.startswith(COVARIATE_PREFIX) for role in roles):
            column_names["covariates"] = "covariates"
        return fit_function(self.reference, self.batches, **column_names, **settings)

    def write_output(self, path: str, result: Any) -> None:
        """Write the rows with the probabilities from `result` appended."""

        def compute_probabilities(frame: pd.DataFrame) -> pd.DataFrame:
            groups = {role: frame[role] for role in ("by", "periods", "versions") if role in frame}
            probabilities = result.recalibrate(select_scores(frame), **groups)
            names = [
                "_".join(map(str, name)) if isinstance(name, tuple) else name
                for name in probabilities.columns
            ]
            return probabilities.set_axis(names, axis=1)

        write_with_columns(path, self.reader, compute_probabilities)

    def _map_batches(self, transform: Callable[[Rows], Any]) -> Iterator[Any]:
        row_count = 0
        for frame in self.reader.read_frames():
            start, row_count = row_count, row_count + len(frame)
            # A first batch in which no grade repeats suggests a table of counts, not of loans.
            if (
                row_count == len(frame) > 1
                and list(frame) == ["grade"]
                and not self.file_labels
                and frame["grade"].is_unique
            ):
                self.reader.notify(
                    f"Took each row of {self.reader.table.name} as one obligor. If it is a table "
                    "of counts, name their column with --obligors-column."
                )
            if self.output and get_output_format(self.output) == ".xlsx":
                require_excel_size(row_count)
            with self.reader.table.locate_errors(frame.index):
                transformed = transform(self._convert_to_rows(frame, start))
            yield transformed

    def _convert_to_rows(self, frame: pd.DataFrame, start: int) -> Rows:
        """Convert `frame`, whose first row is at position `start`, with the files' labels."""
        label_roles = [role for role in frame if role == "labels" or role.startswith(RATER_PREFIX)]
        frame = frame.assign(
            **{role: mask_missing_labels(frame[role], self.classes) for role in label_roles}
        )
        for labels in self.file_labels:
            frame = labels.merge_into(frame, start, self.reader.table)
        scores = select_scores(frame)
        if self.reference is None and self.is_multiclass:
            # Reject non-probabilities here, or `estimate` would combine them as separate scores.
            parse_probabilities(scores)
            # Without a reference, the column names identify the classes.
            scores = pd.DataFrame(scores, frame.index, self.classes)
        columns = {role: frame[role] for role in ("counts", *_OPTIONAL_COLUMNS) if role in frame}
        if (ratings := select_columns(frame, RATER_PREFIX)) is not None:
            columns["labels"] = ratings
        if (covariates := select_columns(frame, COVARIATE_PREFIX)) is not None:
            # As `str`, a category's baseline is its first value in sorted order, not in row order.
            names = covariates.select_dtypes("category")
            columns["covariates"] = covariates.astype(dict.fromkeys(names, str))
        return Rows(scores, **columns)
