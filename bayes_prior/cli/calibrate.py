"""The command `calibrate`. `rating_tables.py` defines *schema*."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import bayes_prior as bp
from bayes_prior.cli import rating_tables
from bayes_prior.cli.columns import select_scores
from bayes_prior.cli.files.table import normalize_header, score_header
from bayes_prior.cli.inputs import Inputs
from bayes_prior.cli.outputs import CommandResult
from bayes_prior.cli.population import PopulationFile
from bayes_prior.cli.rating_tables import (
    COUNT_SCHEMA,
    PD_LOAN_SCHEMA,
    RATING_SCHEMAS,
    SCORED_LOAN_SCHEMA,
    RatingTable,
)
from bayes_prior.cli.references import read_reference
from bayes_prior.inputs import loans
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.ratings.intercept_calibration import weight_by_exposure
from bayes_prior.reference.population_rows import Batches, Rows
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.weighted_counts import build_history

_TARGET_OPTIONS = ("target", "target_beta", "history")
_TARGET_SCHEMAS = (
    ("period", *COUNT_SCHEMA),
    ("period", "obligors", "defaults"),
    ("period", "default_rate"),
    ("period", "default"),
)


def run_calibrate(inputs: Inputs) -> CommandResult:
    options, reference = inputs.options, _read_calibration_reference(inputs)
    if reference.segments is None:
        inputs.reject_options("needs --reference-by here, since all rows share one target", "by")
    history = (
        RatingTable.from_file(inputs, "history", _TARGET_SCHEMAS)
        if inputs.has_option("history")
        else None
    )
    if not any(map(inputs.has_option, _TARGET_OPTIONS)):
        inputs.reject_options("needs a target", "calibration_sample")
    population = _open_population(inputs, reference, history)
    forwarded_options = (
        "calibration_sample",
        "margin",
        "margin_a",
        "margin_b",
        "floor",
        "level",
        "asset_correlation",
        "year_correlation",
    )
    result = population.fit_model(
        bp.calibrate,
        target=_read_target(inputs, history),
        history_weights=history and history.weights,
        exposure=_build_exposure_batches(population, with_lgd=False)
        if inputs.has_option("exposure")
        else None,
        lgd=_build_exposure_batches(population, with_lgd=True)
        if inputs.has_option("lgd")
        else None,
        master_scale=rating_tables.load_master_scale(inputs),
        rng=options.seed,
        **{name: getattr(options, name) for name in forwarded_options},
    )
    for column, index in population.reader.column_indices.items():
        if column.role == "score":
            result = replace(result, score_column=population.reader.table.header[index].strip())
    return CommandResult(result, partial(population.write_output, result=result))


def _open_population(
    inputs: Inputs, reference: Reference, history: RatingTable | None
) -> PopulationFile:
    """Open the population. The column of --weights may be in the reference or history alone."""
    if inputs.has_option("weights"):
        roles = [role for role in ("population", "reference") if inputs.has_option(role)]
        files = [RatingTable.from_file(inputs, role, [("score",), ("grade",)]) for role in roles]
        rating_tables.resolve_weights_argument(inputs, files + ([history] if history else []))
        if not files[0].weights:
            inputs = rating_tables.override_options(inputs, weights=None)
    return PopulationFile.from_inputs(
        inputs, reference, *rating_tables.get_exposure_columns(inputs)
    )


def _read_calibration_reference(inputs: Inputs) -> Reference:
    """Read the reference, with two additions if it is a labelled sample of scores.

    The classes 0 and 1 become "survivor" and "default" if the label's header contains "default".
    Without a target or segments, the `history` of a reference with several periods is set to its
    counts by period, from which `calibrate` estimates the default rate's uncertainty.
    """
    if inputs.has_option("reference") and (rating_table := _open_zero_default_loans(inputs)):
        return rating_tables.build_grade_reference(rating_table)
    reference = read_reference(inputs)
    if reference.grades or not reference.is_labelled:
        return reference
    rating_table = RatingTable.from_file(inputs, "reference", [SCORED_LOAN_SCHEMA])
    label = inputs.get_column("label").match_header(rating_table.table.header)[0]
    if "default" in label.lower() and reference.classes == ("0", "1"):
        reference = replace(reference, classes=("survivor", "default"))
    has_target = any(map(inputs.has_option, _TARGET_OPTIONS))
    if (
        has_target
        or reference.segments
        or not inputs.get_column("year").is_in(rating_table.table.header)
    ):
        return reference
    rows = replace(rating_table, schema=("period", "default")).read_rows(allow_several_periods=True)
    rows = loans.copy_amount_columns(rows, "reference", weights=rating_table.weights)
    period_counts = loans.sum_batches(rows, "reference", lambda batch: batch, defaults=True)
    if len(period_counts) < 2:
        return reference
    history = build_history(period_counts.assign(grade="portfolio"))
    return replace(reference, history=history, sha256=hash_values(reference.sha256, history))


def _open_zero_default_loans(inputs: Inputs) -> RatingTable | None:
    """Return the reference if its loans have PDs, no grades or scores, and no defaults, or None.

    No curve can be fitted to such loans by score, so they are put in grades.
    """
    if inputs.has_option("score_column"):
        return None
    rating_table = RatingTable.from_file(inputs, "reference", (*RATING_SCHEMAS, SCORED_LOAN_SCHEMA))
    header = rating_table.table.header
    layout = rating_tables.build_layout(inputs, rating_table.schema)
    if (
        rating_table.schema != PD_LOAN_SCHEMA
        or score_header(header, [layout]) < 1
        or "score" in map(normalize_header, header)
    ):
        return None
    return None if replace(rating_table, schema=("default",)).has_defaults() else rating_table


def _build_exposure_batches(population: PopulationFile, *, with_lgd: bool) -> Batches:
    """Return the rows weighted by exposure and, if `with_lgd` is true, by loss given default."""

    def map_batches(transform: Callable[[Rows], Any]) -> Iterator[Any]:
        for frame in population.reader.read_frames():
            scores = select_scores(frame)
            rows = Rows(scores, frame.get("counts"), frame.get("weights"), by=frame.get("by"))
            with population.reader.table.locate_errors(frame.index):
                lgd = frame["lgd"] if with_lgd else None
                transformed = transform(weight_by_exposure(rows, frame["exposure"], lgd))
            yield transformed

    return Batches(map_batches)


def _read_target(inputs: Inputs, history: RatingTable | None) -> object:
    options = inputs.options
    if history is not None:
        return (
            history.read_rows_with_grade_order()
            if "grade" in history.schema
            else history.read_rows(allow_several_periods=True)
        )
    if options.target:
        return options.target[0] if len(options.target) == 1 else options.target
    if options.target_beta is None:
        return None
    from scipy.stats import beta  # Slow to import, and only this case needs it.

    return beta(*options.target_beta)
