"""The columns that options name, and their conversion to the library's arguments.

`cli/__init__.py` defines *role*, and `files.table.Column` lists the *kinds* of column.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from bayes_prior.cli.files.cells import normalize_name
from bayes_prior.cli.files.reading import Reader, is_text_column
from bayes_prior.cli.files.table import Column, Table
from bayes_prior.cli.inputs import Inputs
from bayes_prior.errors import InputError
from bayes_prior.reference.reference import Reference

# If an option names several columns, each one's role is a prefix and its name, as in "rater ann".
CLASS_PREFIX, SCORE_PREFIX = "class ", "score "
RATER_PREFIX, COVARIATE_PREFIX = "rater ", "covariate "


def get_option_columns(inputs: Inputs, role: str, option: str, kind: str) -> list[Column]:
    """Return the columns that `option` names. For a list, `role` is the prefix of their roles."""
    if not inputs.has_option(option):
        return []
    names, flag = getattr(inputs.options, option), f"--{option.replace('_', '-')}"
    if isinstance(names, str):
        return [Column(role, (names,), flag, kind)]
    return [Column(role + name, (name,), flag, kind) for name in names]


def select_columns(frame: pd.DataFrame, prefix: str) -> pd.DataFrame | None:
    """Return the columns whose role starts with `prefix`, under their names, or None."""
    names = {role: role.removeprefix(prefix) for role in frame if role.startswith(prefix)}
    return frame[list(names)].rename(columns=names) if names else None


def get_count_column(inputs: Inputs) -> Column:
    """Return the column of row counts: the one that --counts names, or else `obligors`."""
    if columns := get_option_columns(inputs, "counts", "counts", "count"):
        return columns[0]
    obligor_column = inputs.get_column("obligors", required=inputs.has_option("obligors_column"))
    return replace(obligor_column, role="counts")


def report_count_column(inputs: Inputs, reader: Reader) -> None:
    """Print a note if the obligors column supplies the row counts, without --counts."""
    if not inputs.has_option("counts") and any(
        column.role == "counts" for column in reader.column_indices
    ):
        inputs.print_note(f"Each line of {reader.table.name} stands for its number of obligors.")


def get_class_labels(inputs: Inputs) -> list[str]:
    if not inputs.has_option("class_columns"):
        inputs.reject_options("needs --class-columns", "class_labels")
        return []
    inputs.reject_options("is for two classes", "score_column")
    labels = inputs.options.class_labels or inputs.options.class_columns
    if len(labels) != len(inputs.options.class_columns):
        raise InputError("Give --class-labels one label for each of --class-columns.")
    return [normalize_name(label) for label in labels]


def get_rater_columns(inputs: Inputs) -> list[Column]:
    columns = get_option_columns(inputs, RATER_PREFIX, "rater_columns", "name or blank")
    if len(columns) == 1:
        raise InputError("--rater-columns takes two columns or more. For one, use --audit-labels.")
    if columns:
        inputs.reject_options("does not go with --rater-columns", "audit_labels")
    return columns


def get_score_columns(inputs: Inputs) -> list[Column]:
    """Return the columns of --score-columns or --class-columns, or else the one score column."""
    if columns := get_option_columns(inputs, SCORE_PREFIX, "score_columns", "number"):
        others = "score_column", "class_columns", "predicted_column", "versions"
        inputs.reject_options("does not go with --score-columns", *others)
        if len(columns) == 1:
            raise InputError(
                "--score-columns takes two columns or more. For one, use --score-column."
            )
        return columns
    columns = get_option_columns(inputs, CLASS_PREFIX, "class_columns", "number")
    return columns or [inputs.get_column("score")]


def resolve_score_kinds(
    columns: Sequence[Column],
    table: Table,
    reference: Reference | None,
    *,
    allows_unscored: bool,
) -> list[Column]:
    """Return `columns` with kinds that read each as numbers or as verdicts, such as PASS and FAIL.

    A column is read as it was in `reference` or, if that is None, according to its first rows.
    If `allows_unscored` is true, a row may have no score.
    """
    encoders = reference.combiner.encoders if reference and reference.combiner else ()
    categories = {SCORE_PREFIX + encoder.header: encoder.categories for encoder in encoders}
    if reference and len(columns) == 1:
        categories[columns[0].role] = reference.predictions

    def resolve_kind(column: Column) -> str:
        is_text = is_text_column(table, column)
        is_verdict = is_text if reference is None else categories.get(column.role) is not None
        if is_verdict and not column.role.startswith(CLASS_PREFIX):
            return "name or blank" if allows_unscored else "name"
        # Mostly text where numbers are expected is an error. The kind "number" reports its line.
        return "score" if allows_unscored and not is_text else "number"

    return [replace(column, kind=resolve_kind(column)) for column in columns]


def select_scores(frame: pd.DataFrame) -> Any:
    """Return the scores in the form that the library takes."""
    if (probabilities := select_columns(frame, CLASS_PREFIX)) is not None:
        return probabilities.to_numpy()
    if (scores := select_columns(frame, SCORE_PREFIX)) is not None:
        return scores
    return frame["grade" if "grade" in frame else "score"]
