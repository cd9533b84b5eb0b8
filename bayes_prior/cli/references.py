"""Building the reference from the options and its file."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd

from bayes_prior.cli.columns import (
    get_class_labels,
    get_count_column,
    get_option_columns,
    get_score_columns,
    report_count_column,
    resolve_score_kinds,
    select_scores,
)
from bayes_prior.cli.confidence import convert_confidence, get_predicted_columns
from bayes_prior.cli.files.cells import normalize_name
from bayes_prior.cli.inputs import Inputs
from bayes_prior.cli.plan_labels import reject_plan_file
from bayes_prior.cli.rating_tables import RatingTable, build_grade_reference, open_reference
from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import format_names
from bayes_prior.inputs.labels import is_binary
from bayes_prior.inputs.limits import check_limit
from bayes_prior.reference.reference import Reference


def read_reference(inputs: Inputs) -> Reference:
    """Build the reference. The columns of --reference decide whether it is by score or by grade."""
    options, classes = inputs.options, get_class_labels(inputs)
    prevalences = list(options.reference_prevalence or [])
    if (
        prevalences
        and len(prevalences) != (len(classes) or 1)
        and (classes or not options.reference)
    ):
        raise InputError(
            "Give --reference-prevalence one share or, for three classes or more, one for each of "
            "--class-columns."
        )
    if options.reference is None:
        inputs.reject_options("needs --reference FILE", "versions")
        inputs.reject_options("needs --reference FILE, or labels and no reference", "score_columns")
    if inputs.has_option("sensitivity") or inputs.has_option("specificity"):
        return _build_published_test_reference(inputs)
    if options.relative_odds:
        inputs.reject_options("does not go with --relative-odds", "reference_prevalence")
    if options.reference is None:
        inputs.reject_options("needs --reference FILE", "reference_by", "smoother")
        if not inputs.has_option("predicted_column"):
            inputs.reject_options("needs --reference FILE", "positive")
        if options.relative_odds:
            return Reference.from_relative_odds()
        if not prevalences:
            raise InputError("Give --reference FILE, --reference-prevalence or --relative-odds.")
        return Reference.from_prevalence(
            prevalences if classes else prevalences[0], classes=classes or None
        )

    score_columns = get_score_columns(inputs)
    score_layout = [*score_columns, inputs.get_column("label")]
    score_layout += get_option_columns(inputs, "by", "reference_by", "name")
    score_layout += inputs.get_period_columns("reference", check_single_period=False)
    optional_columns = [
        get_count_column(inputs),
        *get_option_columns(inputs, "weights", "weights", "number"),
        *get_option_columns(inputs, "ids", "ids", "name"),
        *get_predicted_columns(inputs),
    ]
    if isinstance(table := open_reference(inputs, score_layout), RatingTable):
        reject_plan_file(table.table)
        inputs.reject_options("needs a reference with scores and labels", "versions")
        return build_grade_reference(table)
    reject_plan_file(table)
    inputs.reject_options("needs a reference by grade", "smoother")
    score_layout[: len(score_columns)] = resolve_score_kinds(
        score_columns, table, None, allows_unscored=options.command != "calibrate"
    )
    score_layout += get_option_columns(inputs, "versions", "versions", "name")
    reader = inputs.create_reader(
        "reference",
        score_layout + [replace(column, required=False) for column in optional_columns],
        table,
    )
    frame = convert_confidence(inputs, reader).read_all()
    report_count_column(inputs, reader)
    if "weights" in frame:
        inputs.print_note(
            f"The rows of {table.name} are weighted too, by its column {options.weights!r}."
        )
    if classes and (unknown_labels := set(frame["label"].unique()) - set(classes)):
        raise InputError(
            f"{table.name} has labels without a column: {format_names(sorted(unknown_labels))}. "
            "Give the label of each of --class-columns, in order, with --class-labels."
        )
    positive = options.positive and normalize_name(options.positive)
    if inputs.has_option("predicted_column") and positive and not is_binary([positive]):
        # --positive then names a predicted class, such as spam, and the labels may be 0 and 1.
        positive = None if is_binary(list(frame["label"].unique())) else positive
    constructor: Callable[..., Reference] = partial(Reference.from_scores, classes=classes or None)
    if inputs.has_option("score_columns"):
        constructor = Reference.from_multiple_scores

    def fit_reference(rows: pd.DataFrame) -> Reference:
        with reader.table.locate_errors(rows.index):
            return constructor(
                select_scores(rows),
                rows["label"],
                prevalence=prevalences[0] if len(prevalences) == 1 else prevalences or None,
                positive=positive,
                **{role: rows.get(role) for role in ("counts", "weights", "by", "ids")},
            )

    if "versions" not in frame:
        return fit_reference(frame)
    inputs.reject_options("does not go with --versions", "reference_by")
    return _fit_versions(frame, fit_reference, table.name)


def _fit_versions(
    frame: pd.DataFrame, fit_reference: Callable[[pd.DataFrame], Reference], file_name: str
) -> Reference:
    check_limit("versions", frame["versions"].nunique())
    references = {}
    for version, rows in frame.groupby(frame["versions"].astype(str)):
        try:
            references[version] = fit_reference(rows)
        except InputError as error:
            message = f"Version {version!r} of {file_name}: {error}"
            raise InputError(message, parameter=error.parameter) from None
    return Reference.from_versions(references)


def _build_published_test_reference(inputs: Inputs) -> Reference:
    """Build the reference of a published test, from --sensitivity and --specificity."""
    options = inputs.options
    if options.sensitivity is None or options.specificity is None or options.relative_odds:
        raise InputError(
            "A published test takes --sensitivity and --specificity, and no other reference."
        )
    others = "reference", "reference_prevalence", "reference_by", "smoother", "class_columns"
    inputs.reject_options("does not go with a published test", *others, "positive")
    return Reference.from_test(sensitivity=options.sensitivity, specificity=options.specificity)
