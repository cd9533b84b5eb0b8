"""Recomputation of a result from the counts in its file, where no input file was recorded.

A calibration stores its population as row counts. With a labelled reference they are by *cell*: a
grade, or a range of scores (`scales.RankCells`). With exact scores they are by *term*: a value of
the relative odds that represents many rows (`terms.Terms`). Both modules are in `reference/`.
"""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import bayes_prior as bp
from bayes_prior.errors import InputError
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.forecast_result import Backtest, Forecast
from bayes_prior.ratings.graded_curves import GradedCurve
from bayes_prior.ratings.targets import Target
from bayes_prior.ratings.validation_result import Validation
from bayes_prior.ratings.validation_samples import ValidationSample
from bayes_prior.ratings.validation_statistics import run_tests
from bayes_prior.reference.weighted_counts import WeightedCounts
from bayes_prior.results.base import Result
from bayes_prior.results.model_fit import fit_model
from bayes_prior.results.posterior import Posterior
from bayes_prior.results.posterior_fields import summarize_fit
from bayes_prior.results.provenance import get_versions
from bayes_prior.results.rows import get_group_odds
from bayes_prior.results.sampling import SamplerSettings


def refit_result(saved: Result, seed: int | None) -> Result:
    """Return `saved`, with each field that its stored counts determine computed again.

    If `seed` is None, the recorded seed is used.
    """
    seed = saved.audit.seed if seed is None else seed
    match saved:
        case Posterior():
            refitted: Result = _refit_posterior(saved, seed)
        case Calibration():
            refitted = _refit_calibration(saved, seed)
        case Forecast():
            profile = {"grade": saved.history.grades, "obligors": saved.profile}
            forecast = bp.forecast(
                saved.history, profile, rng=seed, **_read_sampler_settings(saved)
            )
            refitted = replace(forecast, exposure=saved.exposure, master_scale=saved.master_scale)
        case Backtest():
            first_period = saved.forecasts.index[0][0]
            min_history = saved.history.periods.index(first_period)
            refitted = bp.backtest(
                saved.history, min_history=min_history, rng=seed, **_read_sampler_settings(saved)
            )
        case Validation():
            refitted = _refit_validation(saved)
    return replace(refitted, audit=replace(saved.audit, versions=get_versions()))


def _read_sampler_settings(saved: Result) -> dict[str, Any]:
    """Return the sampler's settings from the audit record."""
    names = [field.name for field in fields(SamplerSettings) if field.name in saved.audit.options]
    values = pd.to_numeric(pd.Series([saved.audit.options[name] for name in names]), "coerce")
    return {
        name: int(value) if value % 1 == 0 else value
        for name, value in zip(names, values, strict=True)
    }


def _refit_posterior(saved: Posterior, seed: int | None) -> Posterior:
    if "trace" in saved.audit.inputs:
        raise InputError("Its draws come from a user-defined model, through with_draws.")
    if saved.is_migrated:
        raise InputError("Its draws come from the model of an earlier release.")
    rng, specification = np.random.default_rng(seed), saved.specification
    method, settings = (
        saved.audit.options["method"],
        SamplerSettings(**_read_sampler_settings(saved)),
    )
    fit = fit_model(specification, method, settings, rng)
    return replace(
        saved,
        **summarize_fit(fit, specification, saved.reference, saved.axis, rng),
        checks={**saved.checks, **fit.checks},
        stored_fits={},
        audit=replace(saved.audit, seed=seed),
    )


def _refit_calibration(saved: Calibration, seed: int | None) -> Calibration:
    """Calibrate one weighted score for each stored cell or term of the population."""
    reference = saved.reference
    rows = pd.concat(_list_cell_scores(saved, index) for index in range(len(saved.pd_bounds)))
    rows, quantiles = rows[rows["weight"] > 0], np.sort(saved.target_distribution.draws[:, 0])
    target = None
    if saved.source != "reference":
        target = Target(saved.source or "user", saved.target, quantiles, long_run=saved.long_run)
    if target and saved.long_run:
        target = saved.long_run  # type: ignore[assignment]
    cycle = saved.cycle
    refitted = bp.calibrate(
        reference,
        rows["score"].to_numpy(),
        weights=rows["weight"].to_numpy(),
        by=rows["segment"].to_numpy() if saved.axis.name else None,
        target=target,
        calibration_sample=target and saved.calibration_sample,  # type: ignore[arg-type]
        margin=saved.margin,
        level=saved.level,
        asset_correlation=cycle.asset_correlation if cycle else None,
        year_correlation=cycle.year_correlation if cycle and reference.history else None,
        rng=seed,
    )
    refitted_fields = ["target", "target_distribution", "intercepts", "pd_bounds", "unadjusted"]
    refitted_fields += ["population_mean", "population_draws", "grade_draws", "pluto_tasche"]
    return replace(saved, **{name: getattr(refitted, name) for name in refitted_fields})


def _list_cell_scores(saved: Calibration, index: int) -> pd.DataFrame:
    """Return a score in each stored cell or term of group `index`, weighted by its row count."""
    odds = get_group_odds(saved.reference, saved.axis, index)
    counts = saved.population_counts[index]
    if saved.reference.grades:
        scores = np.array(saved.reference.grades)
    elif saved.reference.is_labelled:
        # The cells alternate between an interval and a single knot. Take each one's midpoint.
        knots = odds.cells.knots
        step = 1 + np.abs(knots).max()
        edges = np.array([knots[0] - step, *knots.repeat(2), knots[-1] + step])
        scores = odds.cells.sign * (edges[:-1] + edges[1:]) / 2
    else:
        log_relative_odds, counts = counts
        if odds.prevalence:
            scores = expit(logit(odds.prevalence) - log_relative_odds)
        else:
            scores = np.exp(log_relative_odds)
    segment = saved.axis.labels[index] if saved.axis.name else None
    return pd.DataFrame({"score": scores, "weight": counts, "segment": [segment] * len(counts)})


def _refit_validation(saved: Validation) -> Validation:
    """Repeat the tests of the last period from its table of grades."""
    if "weights" in saved.audit.options:
        raise InputError("Its tests depend on sampling weights, which the file does not hold.")
    scale, development = saved.master_scale, saved.development
    rows = saved.grades
    if development is not None:
        rows = rows.reindex(development.index, fill_value=0)
    elif scale is not None and rows.index.isin(scale.grades).all():
        rows = rows.reindex(scale.grades, fill_value=0)

    def read_counts(table: pd.DataFrame) -> WeightedCounts:
        # With unit weights, the sums of squared weights equal the counts.
        return WeightedCounts(table[["obligors", "defaults"] * 2].to_numpy(float).T)

    pds = rows["probability"].to_numpy()
    development_counts = None if development is None else read_counts(development)
    curve = GradedCurve(tuple(rows.index), pds, pds[None], development_counts)
    exposures = rows["exposure"].to_numpy() if "exposure" in rows else None
    sample = ValidationSample(curve, read_counts(rows), saved.exposure, exposures)
    tests, checks = run_tests(sample, saved.migrations)
    # These figures need the curve's draws, the development sample's weights, or empty grades.
    tests = tests.drop(columns=["predictive_p_value", "at_development"], errors="ignore")
    tests = tests.drop(["concentration"] * (development is None), level="test", errors="ignore")
    is_jeffreys = tests.index.get_level_values("test") == "jeffreys"
    tests.loc[~is_jeffreys & (tests.index.get_level_values("grade") == "AUC"), "p_value"] = np.nan
    updated = saved.tests.copy()
    updated.update(tests)
    checks.pop("discrimination", None)
    return replace(saved, tests=updated, checks={**saved.checks, **checks})
