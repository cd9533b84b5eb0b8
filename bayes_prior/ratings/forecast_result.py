"""The results of `forecast` and `backtest`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_prior.inputs.columns import to_key
from bayes_prior.inputs.grades import RatingHistory
from bayes_prior.inputs.master_scale import MasterScale
from bayes_prior.printing import format_count
from bayes_prior.ratings.cycle_program import (
    compute_cell_log_likelihoods,
    replicate_defaults,
    sample_cycle_prior,
)
from bayes_prior.results.axis import Axis
from bayes_prior.results.base import Result
from bayes_prior.results.datatree import ModelGroups, Observed, Variables
from bayes_prior.results.distribution import Distribution
from bayes_prior.results.exposure import Exposure
from bayes_prior.results.formatting import format_interval, format_percent

_PARAMETER_DESCRIPTIONS = {
    "persistence": "Correlation of the factor from one period to the next",
    "partial_autocorrelation": "Partial autocorrelation at lag 2: below 0, booms lead to busts",
    "volatility": "Standard deviation of the factor's shocks, in log odds",
    "total_odds_weight": "Weight on the total-odds shift: 0 ignores it, 1 follows it",
    "loading_slope": "How much more cyclical the good grades are",
    "grade_volatility": "Standard deviation of a grade's own shocks, in log odds",
}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Forecast(Result):
    """The predictive distribution of the next period's default rates.

    Attributes
    ----------
    rate
        The predictive distribution of the portfolio's realised default rate. `median` and
        `interval` are its summaries.
    mean, pds
        The mean PD of the portfolio and of each grade. `validate` tests these PDs.
    grade_rates, probabilities
        The predictive distributions of each grade's realised default rate and of its PD.
    total_odds, total_probability
        Tasche's two point forecasts, from all periods' curve at the last period's default rate.
    exposure
        If exposures were given, their `total`, the exposure-weighted PD `rate` and, with `lgd`, the
        `expected_loss`.
    history, profile
        The counts that were given, best grade first.
    master_scale
        The scale that graded the loans or ordered the grades, if any.
    parameter_draws, curve_draws, factor_draws
        Posterior draws of the scalar parameters, of the curve by grade and of the factor by
        period. See models/credit_cycle. The last two may be None in a result from an older file.
    """

    history: RatingHistory
    profile: np.ndarray
    mean: float
    pds: np.ndarray
    rate: Distribution
    grade_rates: Distribution
    probabilities: Distribution
    total_odds: float
    total_probability: float
    parameter_draws: Mapping[str, np.ndarray]
    curve_draws: np.ndarray | None = None
    factor_draws: np.ndarray | None = None
    exposure: Exposure | None = None
    master_scale: MasterScale | None = None

    title = "Default rate forecast"

    @property
    def period(self) -> str:
        """The forecast period's name for years, quarters or months, else "the period after …"."""
        names = [to_key(name) for name in self.history.periods]
        # Dates that share a month and day are annual periods.
        date_suffix = names[0][4:] if len({name[4:] for name in names}) == 1 < len(names) else ""
        names = [name.removesuffix(date_suffix) for name in names]
        if all(re.fullmatch(r"(19|20)\d\d(-?Q[1-4]|-0[1-9]|-1[012])?", name) for name in names):
            periods = [pd.Period(name) for name in names]
            gaps = np.diff([period.ordinal for period in periods])
            if np.array_equal(gaps, self.history.period_gaps):
                return f"{periods[-1] + 1}{date_suffix}"
        return f"the period after {self.history.periods[-1]}"

    @property
    def median(self) -> float:
        return self.rate.median

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The equal-tailed interval for the coming period's realised default rate."""
        return self.rate.interval(level)

    def parameters(self) -> pd.DataFrame:
        """Return the posterior median and 95% interval of each credit-cycle parameter."""
        bands = [
            np.quantile(self.parameter_draws[name], [0.5, 0.025, 0.975])
            for name in _PARAMETER_DESCRIPTIONS
        ]
        index = pd.Index(list(_PARAMETER_DESCRIPTIONS), name="parameter")
        table = pd.DataFrame(bands, index, ["median", "low", "high"])
        return table.assign(meaning=list(_PARAMETER_DESCRIPTIONS.values()))

    def answer(self) -> str:
        band = format_interval(self.rate.compute_band())
        return f"The default rate in {self.period} is forecast at {band}."

    def table(self) -> pd.DataFrame:
        """Each grade's mean probability of default, and the distribution of its realised rate."""
        rates = self.grade_rates
        table = pd.DataFrame(rates.compute_band().T, rates.axis.index, ["median", "low", "high"])
        table.insert(0, "obligors", self.profile)
        table.insert(1, "probability", self.pds)
        return table

    def list_notes(self) -> list[str]:
        weight, has_root = self.parameters().loc["total_odds_weight"], 0 < self.total_odds < 1
        return [
            f"The forecast is a median; the mean is {format_percent(self.mean)}. The table gives "
            "each grade's mean PD, and the median and 95% interval of its realised default rate.",
            "Total odds gives "
            f"{format_percent(self.total_odds)}{'' if has_root else ' (no root)'} and total "
            f"probability {format_percent(self.total_probability)}; the last period had "
            f"{format_percent(self.history.rates[-1])}.",
            "The change in the default rate that total odds predicts has the weight "
            f"{weight['median']:z.2f} (95% interval {weight['low']:z.2f} to "
            f"{weight['high']:z.2f}), where 0 ignores it and 1 applies it in full.",
            *([self.exposure.format_summary(credit=True)] if self.exposure else []),
        ]

    def _format_passed_checks(self) -> str:
        return (
            "No check failed. The interval assumes a credit cycle like that of these "
            f"{len(self.history.periods)} periods, and does not cover a more severe crisis."
        )

    def _collect_figures(self) -> dict[str, object]:
        return {
            "period": self.period,
            "default_rate": {**self.rate.to_dict(), "mean": self.mean},
            "total_odds": {"prevalence": self.total_odds, "exists": 0 < self.total_odds < 1},
            "total_probability": {"prevalence": self.total_probability},
            "grades": self.table(),
            "parameters": self.parameters(),
            **({"exposure": self.exposure.to_dict()} if self.exposure else {}),
        }

    def _collect_draws(self) -> Variables:
        paths_per_draw = len(self.rate.draws) // len(self.probabilities.draws)
        variables = {
            "default_rate": (self.rate.draws[::paths_per_draw], Axis()),
            "probability": (self.probabilities.draws, self.probabilities.axis),
            **{name: (draws, Axis()) for name, draws in self.parameter_draws.items()},
        }
        if self.curve_draws is not None and self.factor_draws is not None:
            variables["curve"] = (self.curve_draws, self.probabilities.axis)
            variables["factor"] = (self.factor_draws, Axis("period", self.history.periods))
        return variables

    def _collect_model_groups(self) -> ModelGroups:
        if self.curve_draws is None or self.factor_draws is None:
            return ModelGroups()
        history, rng = self.history, np.random.default_rng(self.audit.seed)
        draws = {**self.parameter_draws, "curve": self.curve_draws, "factor": self.factor_draws}
        prior, pds = sample_cycle_prior(history, self.profile, rng)
        rates = rng.binomial(self.profile.astype(np.int64), pds).sum(axis=1) / self.profile.sum()
        prior |= {"probability": pds, "default_rate": rates}
        replicates = replicate_defaults(history, draws, rng)
        return ModelGroups(
            {"defaults": Observed(history.defaults, ("period", "grade"), replicates)},
            {"period": history.periods, "grade": history.grades},
            {"defaults": compute_cell_log_likelihoods(history, draws)},
            prior={name: (prior[name], *x[1:]) for name, x in self._collect_draws().items()},
            prior_predictive={"defaults": replicate_defaults(history, prior, rng)},
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Backtest(Result):
    """Out-of-sample forecasts by each method, and the realised default rates.

    Attributes
    ----------
    forecasts
        By period and method: the `estimate`, its 95% interval `low` to `high`, and the `realised`
        default rate.
    """

    history: RatingHistory
    forecasts: pd.DataFrame

    title = "Forecast backtest"

    def table(self) -> pd.DataFrame:
        """Each method's mean absolute error, and the coverage and mean width of its intervals."""
        rows = self.forecasts
        metrics = {
            "forecasts": 1,
            "mean_error": (rows["estimate"] - rows["realised"]).abs(),
            "covered": rows["realised"].between(rows["low"], rows["high"]),
            "mean_width": rows["high"] - rows["low"],
        }
        aggregations = dict(zip(metrics, ["sum", "mean"] * 2, strict=True))
        return pd.DataFrame(metrics).groupby("method", sort=False).agg(aggregations)

    def answer(self) -> str:
        table = self.table()
        model_row = table.loc["forecast"]
        return (
            f"Over {format_count(model_row['forecasts'], 'period')} the forecast's mean absolute "
            f"error was {100 * model_row['mean_error']:.2f} percentage points, and its 95% "
            f"interval covered the outcome in {model_row['covered']:.0f}. The method with the "
            f"lowest error was “{table['mean_error'].idxmin()}”."
        )

    def _format_passed_checks(self) -> str:
        return "No check failed. Small differences between methods are within sampling error."

    def _collect_figures(self) -> dict[str, object]:
        return {"methods": self.table(), "forecasts": self.forecasts}
