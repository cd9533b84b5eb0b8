"""The command `forecast`. `rating_tables.py` defines *schema* and *profile*."""

from functools import partial

import bayes_prior as bp
from bayes_prior.cli import rating_tables
from bayes_prior.cli.files.cells import normalize_name
from bayes_prior.cli.files.writing import write_table
from bayes_prior.cli.inputs import Inputs
from bayes_prior.cli.outputs import CommandResult
from bayes_prior.cli.rating_tables import (
    PROFILE_SCHEMAS,
    RATING_SCHEMAS,
    RatingTable,
)
from bayes_prior.errors import InputError
from bayes_prior.inputs import grades
from bayes_prior.inputs.columns import format_names
from bayes_prior.inputs.loans import TableBatches
from bayes_prior.ratings.forecast import read_history


def run_forecast(inputs: Inputs) -> CommandResult:
    options, scale = inputs.options, rating_tables.load_master_scale(inputs)
    rating_table = RatingTable.from_file(
        inputs, "history", [("period", *schema) for schema in RATING_SCHEMAS]
    )
    rating_tables.require_default_flags(inputs, [rating_table])
    history = read_history(rating_table.read_rows_with_grade_order(), scale, rating_table.weights)
    if options.before is not None:
        history = _truncate_history(history, normalize_name(options.before))
    if options.backtest:
        inputs.reject_options("needs --profile", "exposure", "lgd")
        rating_tables.resolve_weights_argument(inputs, [rating_table])
        backtest_options = (
            {"min_history": options.min_history} if inputs.has_option("min_history") else {}
        )
        backtest = bp.backtest(
            history, rng=options.seed, **backtest_options, **inputs.get_sampler_options()
        )
        return CommandResult(backtest, partial(write_table, table=backtest.forecasts))
    inputs.reject_options("needs --backtest", "min_history")
    # If the profile has both grades and PDs, prefer whichever the history has.
    schemas = PROFILE_SCHEMAS[::-1] if "grade" not in rating_table.schema else PROFILE_SCHEMAS
    profile = RatingTable.from_file(inputs, "profile", schemas)
    rating_tables.resolve_weights_argument(inputs, [rating_table, profile])
    rows = profile.read_rows(
        *rating_tables.get_exposure_columns(inputs), known_grades=history.grades
    )
    _report_period_overlap(inputs, history, rows)
    result = bp.forecast(
        history,
        rows,
        master_scale=scale,
        weights=profile.weights,
        rng=options.seed,
        **rating_tables.get_exposure_arguments(inputs),
        **inputs.get_sampler_options(),
    )
    return CommandResult(result, partial(write_table, table=result.table()))


def _truncate_history(history: grades.RatingHistory, period: str) -> grades.RatingHistory:
    if period not in history.periods[1:]:
        raise InputError(
            f"--before is {period}. Choose a period of the history that has others before it: "
            f"{format_names(history.periods[1:], 40)}."
        )
    return history.truncate_periods(history.periods.index(period))


def _report_period_overlap(
    inputs: Inputs, history: grades.RatingHistory, profile: TableBatches
) -> None:
    if "period" not in profile.columns:
        return
    # A profile has one period, so its first batch is enough.
    year = next(profile.map_batches(lambda batch: batch))["period"].iloc[0]
    if year in history.periods:
        inputs.print_note(
            f"The history includes {year}, so this forecasts the period after "
            f"{history.periods[-1]}. To forecast {year} itself, add --before {year}."
        )
