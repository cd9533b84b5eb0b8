"""Calibration of a PD curve to a target by the scaled likelihood ratio. See models/calibrate."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np
from scipy.special import expit

from bayes_prior.errors import InputError
from bayes_prior.inputs import loans
from bayes_prior.inputs.columns import Column, Table, read_fraction, require_choice
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.inputs.master_scale import read_master_scale
from bayes_prior.ratings.calibration_checks import check_calibration, check_long_run
from bayes_prior.ratings.calibration_result import Calibration
from bayes_prior.ratings.intercept_calibration import (
    InterceptAdjustment,
    calibrate_on_population,
    calibrate_on_reference,
    compute_base_log_odds,
    compute_curve_band,
    compute_error_quantiles,
    is_sampled_by_class,
    pool_terms,
    solve_shifts,
    summarise_exposure,
)
from bayes_prior.ratings.portfolio_means import add_portfolio_means
from bayes_prior.ratings.targets import DRAW_COUNT, Target, estimate_reference_target, read_target
from bayes_prior.ratings.vasicek import (
    DEFAULT_YEAR_CORRELATION,
    VasicekCorrelations,
    compute_pluto_tasche_bounds,
)
from bayes_prior.reference.population import Group, reduce_population
from bayes_prior.reference.population_rows import Rows
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.weighted_counts import WeightedCounts
from bayes_prior.results.axis import build_group_axis
from bayes_prior.results.distribution import Distribution
from bayes_prior.results.provenance import Seed, build_audit_record, resolve_seed
from bayes_prior.threads import limit_blas_threads

MAX_ADD_ON = 3
"""The limit on `margin_a` and `margin_b`. A larger value is probably a percentage: 10 for 10%."""


@limit_blas_threads
def calibrate(
    reference: Reference,
    new_scores: Column,
    *,
    target: Any = None,
    calibration_sample: Literal["reference", "population"] | None = None,
    counts: Column = None,
    weights: Column = None,
    history_weights: str | None = None,
    exposure: Column = None,
    lgd: Column = None,
    by: Column = None,
    margin: float | None = None,
    margin_a: float | None = None,
    margin_b: float | None = None,
    floor: float | None = None,
    master_scale: Table = None,
    asset_correlation: float | None = None,
    year_correlation: float | None = None,
    level: float = 0.95,
    rng: Seed = None,
) -> Calibration:
    """Shift the log odds by a constant so that the mean probability is `target`.

    Parameters
    ----------
    reference, new_scores, counts, rng
        As for `estimate`. A reference by grade may have no defaults.
    target
        A number; an interval (low, high), a SciPy distribution, a posterior or a forecast, whose
        mean is the target; or a history, whose long-run average is the target. A history is a
        table with `year` and `default_rate`, or counts or loans as for `forecast`, with or without
        grades. The intervals include the target's uncertainty. By default the curve keeps the
        reference's default rate.
    calibration_sample
        The sample whose mean probability is set to the target: "reference" (the development
        sample) or "population" (the application portfolio). If `target` is a history, the default
        is "reference", so a riskier population has a higher mean. Otherwise it is "population".
    weights
        The population's sampling weights. Every mean over the population is weighted by them.
    history_weights
        The column of sampling weights in a history. By default the name of `weights`, if that is a
        named column which the history has too.
    exposure, lgd
        Each row's total exposure, and its loss given default or one for all rows. They give the
        exposure-weighted PD and the expected loss, and change no probability.
    by
        Each row's segment, if the reference has segments. All share one shift in log odds.
    margin
        The posterior quantile, such as 0.75, to which the margin of conservatism raises each PD.
    margin_a, margin_b
        Add-ons to the margin of conservatism for data deficiencies (category A) and for changes in
        the bank or its market (category B), as fractions of the best estimate, such as 0.1.
    floor
        A minimum probability, such as 0.0005. It is applied after `margin`, in a separate column.
    master_scale
        A table of `grade` with the PD bounds `low` and `high`. Each row then gets a grade.
    asset_correlation, year_correlation
        Allow for the credit cycle in the reference's default rate and the Pluto-Tasche bounds, by
        Vasicek's model. `year_correlation` is between successive years' factors, 0.3 by default.
    level
        The probability of each interval, such as 0.95.

    Returns
    -------
    Calibration
        The curve, with `recalibrate` for any rows.

    Notes
    -----
    The method is the scaled likelihood ratio, equations (2.13) and (2.14).

    Examples
    --------
    The Pluto-Tasche upper bounds at 90% for a portfolio without defaults:

    >>> import bayes_prior as bp
    >>> grades, obligors = ["A", "B", "C"], [100, 400, 300]
    >>> reference = bp.Reference.from_grades(grades, obligors, [0, 0, 0])
    >>> curve = bp.calibrate(reference, grades, counts=obligors, level=0.9, rng=0)
    >>> curve.table()["pluto_tasche"].round(5).tolist()
    [0.00287, 0.00328, 0.00765]
    """
    _validate_reference(reference, by)
    _validate_margin_and_floor(margin, {"margin_a": margin_a, "margin_b": margin_b}, floor)
    if lgd is not None and exposure is None:
        raise InputError("lgd needs exposure=. Give both, or leave out lgd.")
    level, seed = read_fraction(level, "level"), resolve_seed(rng)
    scale = read_master_scale(master_scale)
    history_weights = history_weights or _find_shared_column(weights, target)
    given_target = None if target is None else read_target(target, history_weights)
    sample = _choose_calibration_sample(calibration_sample, given_target, history_weights)
    correlations = _read_correlations(reference, given_target, asset_correlation, year_correlation)
    rows = Rows(new_scores, counts, weights, by=by)
    population, generator = reduce_population(reference, rows), np.random.default_rng(seed)
    groups = population.groups
    axis = build_group_axis(population.dimension, population.names, population.layout)

    if given_target is None:
        resolved_target, adjustment = _calibrate_without_target(
            reference, groups, correlations, generator
        )
        target_rate = adjustment.compute_mean(groups)
        target_draws = adjustment.compute_mean_draws(groups)
    else:
        if sample == "reference":
            adjustment = calibrate_on_reference(reference, groups, given_target, generator)
        else:
            adjustment = calibrate_on_population(groups, given_target, generator)
        resolved_target = given_target
        target_rate, target_draws = given_target.value, adjustment.targets
    intercepts = np.array([compute_base_log_odds(group) for group in groups]) + adjustment.shift
    pd_bounds, population_counts = _compute_pd_bounds(groups, intercepts, adjustment, level, margin)
    exposure_summary, weighted_populations = summarise_exposure(
        reference, population, rows, adjustment, exposure, lgd
    )
    population_mean = adjustment.compute_mean(groups)
    unadjusted_mean = replace(adjustment, shift=0).compute_mean(groups)
    target_error = None if given_target is None else adjustment.sample_mean - target_rate

    inputs = {"reference": reference.sha256, "new_scores": population.sha256}
    table_hashes = {
        "target": given_target and hash_values(given_target),
        "master_scale": scale and hash_values(scale),
        **{name: weighted.sha256 for name, (_, weighted) in weighted_populations.items()},
    }
    options = {
        "target": given_target and (given_target.code or given_target.source),
        "calibration_sample": given_target and repr(sample),
        "history_weights": history_weights and repr(history_weights),
        "lgd": lgd if isinstance(lgd, Real) else None,
        "margin": margin,
        "margin_a": margin_a,
        "margin_b": margin_b,
        "floor": floor,
        "master_scale": scale and scale.source_code,
        "asset_correlation": correlations and correlations.asset_correlation,
        "year_correlation": correlations and reference.history and correlations.year_correlation,
        "level": level,
    }
    audit = build_audit_record(
        "calibrate",
        inputs,
        seed,
        *rows.optional_columns,
        *(name for name in weighted_populations if options.get(name) is None),
        columns={**vars(rows), "exposure": exposure, "lgd": lgd},
        **options,
    )
    if given_target:
        audit = replace(audit, options={**audit.options, "target": given_target.describe_value()})
    digests = {name: digest for name, digest in table_hashes.items() if digest}
    result = Calibration(
        reference=reference,
        axis=axis,
        source=resolved_target.source,
        target=target_rate,
        target_distribution=Distribution(target_draws[:, None]),
        calibration_sample=sample,
        population_mean=population_mean if sample == "reference" else None,
        population_draws=adjustment.compute_mean_draws(groups) if sample == "reference" else None,
        score_column=audit.headers.get("scores"),
        long_run=resolved_target.long_run,
        cycle=correlations,
        unadjusted=unadjusted_mean if reference.prevalence else None,
        weighted=any(group.is_weighted for group in groups),
        level=level,
        margin=margin,
        margin_a=margin_a,
        margin_b=margin_b,
        floor=floor,
        master_scale=scale,
        exposure=exposure_summary,
        intercepts=intercepts,
        pd_bounds=pd_bounds,
        population_counts=population_counts,
        **_compute_grade_fields(
            reference, intercepts[0], adjustment, margin or level, correlations
        ),
        checks=check_calibration(groups, axis, population_mean, target_error)
        | check_long_run(reference, resolved_target, sample),
        audit=replace(audit, inputs={**audit.inputs, **digests}),
    )
    return add_portfolio_means(result, rows, weighted_populations)


def _validate_reference(reference: Reference, by: Column) -> None:
    if not isinstance(reference, Reference):
        raise InputError(
            f"reference is a {type(reference).__name__}. It must be a Reference, such as "
            "Reference.from_table(...)."
        )
    if len(reference.classes) > 2:
        raise InputError(
            f"reference has {len(reference.classes)} classes, and calibrate needs two classes."
        )
    reference.require_rating_scale()
    if by is not None and reference.segments is None:
        raise InputError(
            "by= needs a reference with segments. For a target by group, calibrate each group."
        )


def _validate_margin_and_floor(
    margin: float | None, add_ons: dict[str, float | None], floor: float | None
) -> None:
    if margin is not None and read_fraction(margin, "margin") <= 0.5:
        raise InputError(f"margin is {margin}. Give a posterior quantile above 0.5, such as 0.75.")
    if floor is not None:
        read_fraction(floor, "floor")
    for name, add_on in add_ons.items():
        if add_on is not None and not (isinstance(add_on, Real) and 0 <= add_on <= MAX_ADD_ON):
            raise InputError(
                f"{name} is {add_on!r:.40}. Give a fraction of the PD from 0 to {MAX_ADD_ON}, such "
                "as 0.1 for 10%.",
                parameter=name,
            )


def _find_shared_column(weights: Column, target: Any) -> str | None:
    """Return the name of `weights`, if `target` is a table with a column of that name."""
    name = getattr(weights, "name", None)
    if isinstance(target, dict) or hasattr(target, "columns"):
        history = loans.convert_to_batches(target, "history")
        return name if loans.has_column(history, name) else None
    return None


def _choose_calibration_sample(
    requested_sample: str | None, target: Target | None, history_weights: str | None
) -> str:
    is_history = target is not None and target.source == "history"
    if history_weights is not None and not is_history:
        raise InputError("history_weights needs a history as the target. Leave it out.")
    if requested_sample is None:
        return "reference" if is_history else "population"
    require_choice(requested_sample, "calibration_sample", ("reference", "population"))
    if target is None:
        raise InputError("A calibration sample needs a target. Give one, or leave the sample out.")
    return requested_sample


def _read_correlations(
    reference: Reference,
    target: Target | None,
    asset_correlation: float | None,
    year_correlation: float | None,
) -> VasicekCorrelations | None:
    if year_correlation is not None and (not asset_correlation or reference.history is None):
        raise InputError(
            "year_correlation needs an asset correlation, and a reference of several years. "
            "Leave it out.",
            parameter="year_correlation",
        )
    if asset_correlation is None or asset_correlation == 0:
        return None
    has_observed_rate = reference.is_labelled and reference.odds[0].stated_prevalence is None
    if not (reference.grades or (has_observed_rate and target is None)):
        raise InputError(
            f"asset_correlation is {asset_correlation!r}, but it applies only to a reference by "
            "grade, or to one whose default counts set the calibration target. Leave it out."
        )
    return VasicekCorrelations(
        asset_correlation,
        DEFAULT_YEAR_CORRELATION if year_correlation is None else year_correlation,
    )


def _calibrate_without_target(
    reference: Reference,
    groups: Sequence[Group],
    correlations: VasicekCorrelations | None,
    rng: np.random.Generator,
) -> tuple[Target, InterceptAdjustment]:
    if reference.is_labelled and not is_sampled_by_class(reference):
        target = estimate_reference_target(
            *_count_effective_obligors(reference), reference.history, correlations
        )
        return target, calibrate_on_reference(reference, groups, target, rng)
    if reference.is_labelled or reference.prevalence is None:
        raise InputError(
            "Relative odds, published rates and classes of equal size imply no default rate. "
            "Give a target."
        )
    terms = pool_terms(groups)
    mean = terms.compute_mean(expit(-terms.log_relative_odds))
    target = Target("reference", mean, np.full(DRAW_COUNT, mean))
    return target, InterceptAdjustment(0.0, target.quantiles, terms)


def _count_effective_obligors(reference: Reference) -> tuple[float, float]:
    """Return the binomial counts that match the reference's default rate and its variance."""
    defaults = sum(curve.positives.sum() for curve in reference.odds)
    non_defaults = sum(curve.negatives.sum() for curve in reference.odds)
    if reference.odds[0].stated_prevalence is None:
        return defaults + non_defaults, defaults
    rate = reference.prevalence
    obligors = 1 / (rate * (1 - rate) * (1 / defaults + 1 / non_defaults))
    return obligors, rate * obligors


def _compute_pd_bounds(
    groups: Sequence[Group],
    intercepts: np.ndarray,
    adjustment: InterceptAdjustment,
    level: float,
    margin: float | None,
) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """Return the `pd_bounds` and `population_counts` fields of `Calibration`."""
    if adjustment.errors:  # Only the curves of a labelled reference have sampling error.
        by_group = zip(groups, intercepts, adjustment.errors, strict=True)
        pd_bounds = [
            compute_curve_band(
                group.odds, intercept, compute_error_quantiles(errors, level, margin)
            )
            for group, intercept, errors in by_group
        ]
        population_counts = [group.get_summary() for group in groups]
        is_exact = all(np.abs(errors).max() < 1e-9 for errors in adjustment.errors)
    else:
        estimate, terms = intercepts[0], groups[0].compute_terms()
        is_exact, order = not np.ptp(adjustment.targets), np.argsort(-terms.log_relative_odds)
        low = high = with_margin = estimate
        if not is_exact:
            errors = adjustment.targets[:, None] - adjustment.sample_mean
            bounds = adjustment.sample_mean + compute_error_quantiles(errors, level, margin)[:, 0]
            bound_shifts = solve_shifts(adjustment.terms, bounds)
            low, high, with_margin = compute_base_log_odds(groups[0]) + bound_shifts
        low, high, with_margin = min(low, estimate), max(high, estimate), max(with_margin, estimate)
        pd_bounds = [np.array([estimate, low, high, with_margin])]
        population_counts = [np.array([terms.log_relative_odds[order], terms.counts[order]])]
    if margin and is_exact:
        raise InputError(
            f"margin is {margin}, but neither the target nor the curve has any uncertainty, so "
            "every quantile equals the best estimate. Give the target as an interval or a "
            "history, or leave out the margin."
        )
    return tuple(pd_bounds), tuple(population_counts)


def _compute_grade_fields(
    reference: Reference,
    intercept: float,
    adjustment: InterceptAdjustment,
    confidence: float,
    correlations: VasicekCorrelations | None,
) -> dict[str, Any]:
    """Return the `Calibration` fields that exist only for a reference by grade."""
    if not reference.grades:
        return {}
    curve, history = reference.odds[0], reference.history
    draws = expit(intercept + curve.log_slope + adjustment.errors[0] @ curve.design_matrix.T)
    if history is None:
        counts = WeightedCounts.from_curve(curve)
        obligors, defaults = counts.sums[:2] / counts.compute_design_effect()
        bounds = compute_pluto_tasche_bounds(obligors, defaults, confidence, correlations)
    else:
        bounds = compute_pluto_tasche_bounds(
            history.obligors, history.defaults, confidence, correlations, history.period_gaps
        )
    return {"grade_draws": draws, "pluto_tasche": bounds}
