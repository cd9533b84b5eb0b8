"""Forecasting the coming period's default rate from a rating history."""

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs import grades, loans
from bayes_prior.inputs.columns import Table, format_names
from bayes_prior.inputs.grades import RatingHistory
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.inputs.master_scale import MasterScale, read_master_scale
from bayes_prior.inputs.totals import find_total_rows
from bayes_prior.ratings.cycle_program import (
    PARAMETER_NAMES,
    PATHS_PER_DRAW,
    build_cycle_program,
    check_cycle_likelihood,
    compute_time_indices,
    simulate_next_period,
)
from bayes_prior.ratings.forecast_result import Forecast
from bayes_prior.ratings.long_run import (
    LongRunAverage,
    describe_incomplete_period,
    require_next_period,
)
from bayes_prior.ratings.point_forecasts import compute_point_forecasts, fit_pooled_curve
from bayes_prior.reference.weighted_counts import build_history, is_weighted
from bayes_prior.results.axis import Axis
from bayes_prior.results.check import Check
from bayes_prior.results.distribution import Distribution
from bayes_prior.results.exposure import Exposure
from bayes_prior.results.provenance import Seed, build_audit_record, resolve_seed
from bayes_prior.results.sampling import SamplerSettings, sample_with_retries
from bayes_prior.threads import limit_blas_threads

MIN_FORECAST_PERIODS = 5
"""With fewer periods, the check `history` fails."""


@limit_blas_threads
def forecast(
    history: Table,
    profile: Table,
    *,
    master_scale: Table = None,
    weights: str | None = None,
    exposure: str | None = None,
    lgd: str | None = None,
    draws: int | None = None,
    tune: int | None = None,
    target_accept: float | None = None,
    rng: Seed = None,
) -> Forecast:
    """Compute the predictive distribution of the default rate in the period after `history`.

    Parameters
    ----------
    history
        A table of `period` (or `year`), `grade`, `obligors` and `defaults`. Grades come best first
        within each period, unless a `rank` column orders them. Periods and grades may be missing.
        Alternatively, a row per loan and period, with its `grade` or `pd` and a `default` flag.
    profile
        A table of `grade` and `obligors` at the start of the coming period, or its loans. If it
        names a period that is not in `history`, that period must directly follow the history.
    master_scale
        A table of `grade` with the PD bounds `low` and `high`. It grades loans that have only a
        PD, and defines the grade order for loans that have a grade.
    weights
        The column of sampling weights, in whichever of `history` and `profile` has it.
    exposure, lgd
        The profile's columns with each row's total exposure, and its loss given default.
    draws, tune, target_accept
        NUTS settings for each of four chains. The defaults are 1,000, 500 and 0.98 respectively.
    rng
        A seed or a `numpy.random.Generator`.

    Returns
    -------
    Forecast
        The portfolio's and each grade's default rate, with the checks and the audit record.

    Notes
    -----
    Total probability (2.1) and total odds (2.3) are the model's limits with a fully persistent
    factor, no shocks, and a weight of 0 or 1 on the total-odds shift.

    Examples
    --------
    >>> import bayes_prior as bp
    >>> ratings = bp.example("ratings")
    >>> history, profile = ratings.query("2017 < year < 2025"), ratings.query("year == 2025")
    >>> result = bp.forecast(history, profile, rng=0)
    >>> result.passed, 0.01 < result.median < 0.03
    (True, True)
    """
    sampling = SamplerSettings(draws, tune, target_accept)
    scale, seed = read_master_scale(master_scale), resolve_seed(rng)
    history_weights, profile_weights = loans.match_weights(weights, history, profile)
    counts = read_history(history, scale, history_weights)
    rows = loans.copy_amount_columns(
        profile, "profile", weights=profile_weights, exposure=exposure, lgd=lgd
    )
    profile_counts = loans.aggregate_by_grade(rows, "profile", defaults=False, scale=scale)
    obligors = _count_profile(counts, profile_counts)
    amounts = [
        loans.align_column(counts.grades, profile_counts, name)
        for name in loans.AMOUNT_COLUMNS
        if name in profile_counts
    ]
    generator, curve = np.random.default_rng(seed), fit_pooled_curve(counts)
    point_forecasts = compute_point_forecasts(counts, curve, obligors)
    program = build_cycle_program(counts, curve, point_forecasts.shifts[:-1])
    trace, sampler_check = sample_with_retries(
        program, generator, sampling, tune=500, target_accept=0.98
    )
    probabilities = simulate_next_period(trace, point_forecasts.shifts[-1], generator)
    defaults = generator.binomial(obligors.astype(np.int64), probabilities)
    axis, pds = Axis("grade", counts.grades), probabilities.mean(axis=0)
    inputs = {"history": hash_values(counts), "profile": hash_values(obligors, amounts or None)}
    headers = {"weights": weights, "exposure": exposure, "lgd": lgd}
    options = {"master_scale": scale and scale.source_code}
    options |= {parameter: repr(name) for parameter, name in headers.items() if name}
    return Forecast(
        history=counts,
        profile=obligors,
        mean=float(obligors @ pds / obligors.sum()),
        pds=pds,
        rate=Distribution(defaults.sum(axis=1, keepdims=True) / obligors.sum()),
        grade_rates=Distribution(
            defaults[::PATHS_PER_DRAW] / np.where(obligors > 0, obligors, np.nan), axis
        ),
        probabilities=Distribution(probabilities[::PATHS_PER_DRAW].copy(), axis),
        total_odds=float(point_forecasts.total_odds[-1]),
        total_probability=float(point_forecasts.total_probability[-1]),
        parameter_draws={name: trace.flatten_variable(name) for name in PARAMETER_NAMES},
        exposure=Exposure.from_summaries(
            [Exposure.from_grades(sums, pds, probabilities) for sums in amounts]
        ),
        master_scale=scale,
        curve_draws=trace.flatten_variable("curve"),
        factor_draws=trace.flatten_variable("factor")[:, compute_time_indices(counts)],
        checks={
            "history": _check_forecast_history(counts, obligors),
            "sampler": sampler_check,
            "likelihood": check_cycle_likelihood(trace, counts),
        },
        audit=build_audit_record("forecast", inputs, seed, **options, **sampling.overrides),
        statistics=dict(trace.statistics),
    )


def read_history(
    table: Table, scale: MasterScale | None = None, weights: str | None = None
) -> RatingHistory:
    """Read counts or loans by period and grade. `weights` names the sampling weights' column."""
    if isinstance(table, RatingHistory):
        history = table
    else:
        rows = loans.copy_amount_columns(table, "history", weights=weights)
        counts = loans.aggregate_by_grade(rows, "history", scale=scale, ordered=True)
        history = build_history(counts)
    if scale is not None and set(scale.grades).isdisjoint(history.grades):
        raise InputError(
            f"The master scale has none of the history's grades ({format_names(history.grades)}), "
            "so it can neither order nor assign them. Correct it, or leave it out."
        )
    return history


def _count_profile(history: RatingHistory, profile: pd.DataFrame) -> np.ndarray:
    """Return the profile's integer obligor count in each of the history's grades."""
    obligors = grades.align_counts(history.grades, profile, "profile", "obligors").obligors
    if "period" in profile:
        for period in profile["period"][~find_total_rows(profile["grade"])].dropna().unique():
            require_next_period(history.periods, period)
    if not is_weighted(profile):
        return obligors
    weighted = loans.align_column(history.grades, profile, loans.WEIGHT_SUM_COLUMNS[0]).round()
    if weighted.sum() < obligors.sum():
        raise InputError(
            f"The profile's weights add up to {weighted.sum():,.0f}, for {obligors.sum():,.0f} "
            "sampled obligors. The interval depends on the portfolio's size, so give the number of "
            "obligors that each sampled one represents."
        )
    return weighted


def _check_forecast_history(history: RatingHistory, profile: np.ndarray) -> Check:
    period_count = len(history.periods)
    empty_grades = np.array(history.grades)[(profile > 0) & ~history.obligors.any(axis=0)]
    failure = describe_incomplete_period(LongRunAverage.from_history(history))
    if not failure and period_count < MIN_FORECAST_PERIODS:
        failure = (
            f"With under {MIN_FORECAST_PERIODS} periods, the credit cycle's volatility comes "
            "mainly from its prior."
        )
    if not failure and empty_grades.size:
        names = format_names(empty_grades)
        failure = f"The history has no obligors in {names}, so their PDs are interpolated."
    message = f"The history has {period_count} periods, and obligors in every grade of the profile."
    return Check(not failure, "information", failure or message, {"periods": period_count})
