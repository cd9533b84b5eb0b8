"""Out-of-sample comparison of forecasting methods on a rating history."""

from collections.abc import Iterator
from numbers import Integral

import numpy as np
import pandas as pd
from scipy.special import betainc, betaincinv

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Table, format_names
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.inputs.master_scale import read_master_scale
from bayes_prior.prevalence.specification import integrate_fixed_odds
from bayes_prior.progress import show_progress
from bayes_prior.ratings.forecast import MIN_FORECAST_PERIODS, forecast, read_history
from bayes_prior.ratings.forecast_result import Backtest, Forecast
from bayes_prior.ratings.point_forecasts import (
    build_profile_terms,
    clip_default_rates,
    fit_pooled_curve,
)
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood
from bayes_prior.results.check import Check
from bayes_prior.results.formatting import format_p_value
from bayes_prior.results.provenance import Seed, build_audit_record, resolve_seed
from bayes_prior.results.sampling import SamplerSettings

_INTERVAL_QUANTILES = np.array([0.025, 0.975])


def backtest(
    history: Table,
    *,
    master_scale: Table = None,
    weights: str | None = None,
    min_history: int = MIN_FORECAST_PERIODS,
    draws: int | None = None,
    tune: int | None = None,
    target_accept: float | None = None,
    rng: Seed = None,
) -> Backtest:
    """Forecast each period of `history` with every method, using only the earlier periods.

    Parameters
    ----------
    history, master_scale, weights, draws, tune, target_accept, rng
        As for `forecast`.
    min_history
        The number of periods before the first forecast. A period after a gap, or before the first
        default, is not forecast.

    Returns
    -------
    Backtest
        Every forecast with its realised default rate, and each method's error and coverage.

    Examples
    --------
    >>> import bayes_prior as bp
    >>> result = bp.backtest(bp.example("ratings").query("year > 2019"), rng=0)
    >>> list(result.table().index)
    ['forecast', 'total odds', 'total probability', 'last rate', 'long-run average']
    """
    sampling = SamplerSettings(draws, tune, target_accept)
    scale, seed = read_master_scale(master_scale), resolve_seed(rng)
    counts = read_history(history, scale, weights)
    if not isinstance(min_history, Integral) or min_history < 1:
        raise InputError(
            f"min_history is {min_history!r}. Give an integer of at least 1.",
            parameter="min_history",
        )
    period_indices = [
        index
        for index in range(min_history, len(counts.periods))
        if counts.period_gaps[index - 1] == 1 and counts.defaults[:index].any()
    ]
    if not period_indices:
        raise InputError(
            f"The history has {len(counts.periods)} periods, and none can be forecast. A forecast "
            f"needs {min_history} earlier periods, a default in one of them, and no gap after the "
            "last. Add periods, or lower min_history.",
            parameter="min_history",
        )
    rows, unconverged_periods, mismatched_periods = {}, [], []
    with show_progress("Backtesting", len(period_indices)) as advance:
        for period_index in period_indices:
            profile = {"grade": counts.grades, "obligors": counts.obligors[period_index].round()}
            result = forecast(
                counts.truncate_periods(period_index),
                profile,
                **vars(sampling),
                rng=np.random.default_rng([seed, period_index]),
            )
            period = counts.periods[period_index]
            for method, figures in _iter_method_forecasts(result):
                rows[period, method] = (*figures, counts.rates[period_index])
            if not result.checks["sampler"].passed:
                unconverged_periods.append(period)
            if not result.checks["likelihood"].passed:
                mismatched_periods.append(period)
            advance(1)
    index = pd.MultiIndex.from_tuples(rows, names=["period", "method"])
    table = pd.DataFrame(list(rows.values()), index, ["estimate", "low", "high", "realised"])
    return Backtest(
        history=counts,
        forecasts=table,
        checks={
            "coverage": _check_coverage(table.xs("forecast", level="method")),
            "sampler": _check_all_periods(unconverged_periods, "The sampler converged"),
            "likelihood": _check_all_periods(
                mismatched_periods, "The sampled log likelihood matched an independent one"
            ),
        },
        audit=build_audit_record(
            "backtest",
            {"history": hash_values(counts)},
            seed,
            master_scale=scale and scale.source_code,
            weights=weights and repr(weights),
            min_history=min_history,
            **sampling.overrides,
        ),
    )


def _check_all_periods(failed_periods: list[object], description: str) -> Check:
    exceptions = f" except {format_names(failed_periods)}" if failed_periods else ""
    return Check(not failed_periods, "computation", f"{description} for every period{exceptions}.")


def _iter_method_forecasts(result: Forecast) -> Iterator[tuple[str, tuple[float, ...]]]:
    """Yield each method's name, and its estimate with the ends of its 95% interval."""
    history, obligor_count = result.history, result.profile.sum()
    yield "forecast", tuple(result.rate.compute_band()[:, 0])
    terms = build_profile_terms(
        fit_pooled_curve(history),
        history.obligors[-1],
        clip_default_rates(history)[-1],
        result.profile,
    )
    posterior = integrate_fixed_odds(MixtureLikelihood.from_terms(terms), np.ones(2))
    yield "total odds", (result.total_odds, *posterior.quantile(_INTERVAL_QUANTILES))
    baselines = {
        "total probability": result.total_probability,
        "last rate": history.rates[-1],
        "long-run average": history.rates.mean(),
    }
    for name, rate in baselines.items():
        jeffreys_shapes = obligor_count * rate + 0.5, obligor_count * (1 - rate) + 0.5
        yield name, (rate, *betaincinv(*jeffreys_shapes, _INTERVAL_QUANTILES))


def _check_coverage(rows: pd.DataFrame) -> Check:
    """Test whether more than 5% of the intervals missed, by a one-sided binomial test."""
    miss_count = int((~rows["realised"].between(rows["low"], rows["high"])).sum())
    p_value = float(betainc(miss_count, len(rows) - miss_count + 1, 0.05)) if miss_count else 1.0
    message = f"The forecast's 95% interval missed {miss_count} of {len(rows)} outcomes"
    message += f" (binomial test, {format_p_value(p_value)})."
    return Check(p_value >= 0.05, "assumption", message, {"misses": miss_count, "p_value": p_value})
