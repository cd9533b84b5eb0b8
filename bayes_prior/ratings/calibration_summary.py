"""The printed sentences of a `Calibration`: its headline, verdict and notes."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit

from bayes_prior.reference.curve import compute_auc
from bayes_prior.reference.grade_curves import ZeroDefaultCurve
from bayes_prior.results.formatting import format_amount, format_percent
from bayes_prior.results.rows import (
    get_group_odds,
)

if TYPE_CHECKING:
    from bayes_prior.ratings.calibration_result import Calibration

_STEP_LABELS = {
    "before": "before",
    "probability": "after",
    "with_margin": "with the margin",
    "with_floor": "with the floor",
}


def _get_sample_name(result: Calibration) -> str:
    return "development sample" if result.is_credit_risk else "reference"


def format_headline(result: Calibration) -> str:
    def format_estimate(estimate: float, low: float, high: float) -> str:
        text, low_text, high_text = map(format_percent, (estimate, low, high))
        if low_text == high_text:
            return text
        return f"{text} ({100 * result.level:g}% interval {low_text} to {high_text})"

    value = format_estimate(result.target, *result.interval())
    if result.calibration_sample == "reference":
        sample = _get_sample_name(result)
        population = "application portfolio" if result.is_credit_risk else "population"
        return (
            f"The curve is calibrated to the target of {value} on the {sample}. The {population}'s "
            f"mean {result.probability_label} is "
            f"{format_estimate(result.mean, *result.compute_mean_interval())}."
        )
    if result.source == "reference":
        return f"Without a calibration target, the mean {result.probability_label} is {value}."
    headline = f"The mean {result.probability_label} is calibrated to the target of {value}."
    if result.unadjusted:
        headline += f" It was {format_percent(result.unadjusted)} before."
    return headline


def list_notes(result: Calibration) -> list[str]:
    reference, label = result.reference, result.probability_label
    sample = _get_sample_name(result)
    notes = [
        f"{sample.capitalize()}: {_describe_reference(result)}.",
        _describe_target(result),
        _describe_adjustment(result),
    ]
    if isinstance(reference.odds[0], ZeroDefaultCurve):
        notes.append(
            "Without a default, the curve's slope is that of its prior, under which every AUC "
            "from 0.5 to 1 is equally likely."
        )
    if result.margin:
        margin = "margin of conservatism" if result.is_credit_risk else "margin"
        margin += " for estimation error" * result.has_add_ons
        notes.append(
            f"The {margin} raises each {label} to its {100 * result.margin:g}% posterior quantile. "
            "A higher quantile is used where the best estimate is already near or above that one."
        )
    if result.calibration_sample == "reference" and not reference.is_labelled:
        notes.append(f"The {sample} has no rows, so its stated prevalence was set to the target.")
    if result.has_add_ons:
        means = [
            format_percent(result.portfolio[name]) for name in ("margin_a", "margin_b", "margin_c")
        ]
        notes.append(
            f"The margin adds {means[0]} for category A ({100 * (result.margin_a or 0):g}% of each "
            f"{label}), {means[1]} for category B ({100 * (result.margin_b or 0):g}%) and "
            f"{means[2]} for estimation error (category C)."
        )
    if result.portfolio and (result.has_margin or result.floor):
        names = dict(_STEP_LABELS)
        if result.source == "reference":
            names |= {"before": "", "probability": "as best estimated"}
        step_means = (
            f"{format_percent(mean)} {names[name]}"
            for name, mean in result.portfolio.items()
            if names.get(name)
        )
        notes.append(f"The mean {label} is {', '.join(step_means)}.")
    if result.weighted:
        notes.append("The population's means and the table use the sampling weights.")
    if result.exposure:
        notes.append(result.exposure.format_summary(result.level, credit=result.is_credit_risk))
    if result.expected_amounts is not None and result.final_column_index and result.exposure:
        amounts = result.expected_amounts.iloc[-1]
        rate_label, amount_label = result.exposure.get_labels(credit=result.is_credit_risk)
        notes.append(
            f"At the final {label}, the {rate_label} is "
            f"{format_percent(amounts.iloc[0] / result.exposure.total)} and the {amount_label} is "
            f"{format_amount(amounts.iloc[-1])}."
        )
    if result.master_scale:
        step = "as best estimated"
        if result.final_column_index:
            step = _STEP_LABELS[result.columns[result.final_column_index]]
        notes.append(f"Each row's master grade is assigned from its {label} {step}.")
        if result.master_scale.pds is not None:
            notes.append("The PDs shown are the calibrated ones, and not the master scale's own.")
    if reference.grades:
        confidence = result.margin or result.level
        notes.append(
            f"Pluto-Tasche bounds are at {100 * confidence:g}%, {_describe_dependence(result)}."
        )
        if (result.compute_scaled_pds(reference.grades)["scaled_pd"] > 1).any():
            notes.append("Scaled PDs exceed 100% at this target, so they cannot be used.")
    return notes


def format_passed_checks(result: Calibration) -> str:
    if result.source != "reference":
        other_error = " and the curve's sampling error" if result.reference.is_labelled else " only"
        return (
            "No check failed, but none can confirm a target. The intervals include the target's "
            f"uncertainty{other_error}, and assume that the curve's shape is unchanged."
        )
    if not result.reference.is_labelled:
        return "Nothing was estimated: the scores are assumed to be exact probabilities."
    if result.is_credit_risk and not (result.cycle or result.long_run):
        return (
            "No check failed. The intervals include the curve's sampling error, but not the credit "
            "cycle: for a long-run PD, state an asset correlation."
        )
    return "No check failed. The intervals include sampling error, and assume an unchanged curve."


def _describe_reference(result: Calibration) -> str:
    reference, curve = result.reference, result.reference.odds[0]
    is_simple_sample = (
        reference.is_labelled and curve.origin == "sample" and curve.stated_prevalence is None
    )
    is_by_score = is_simple_sample and not (reference.grades or reference.segments)
    if not (result.is_credit_risk and is_by_score) or curve.isolated_cells.size:
        return str(reference)
    auc, _ = compute_auc(*curve.ranked_counts)
    obligor_count = curve.row_counts.sum()
    return f"{obligor_count:,.0f} obligors, {curve.prevalence:.2%} defaulted, AUC {auc:.3f}"


def _describe_target(result: Calibration) -> str:
    """Describe the origin of the target and of its interval."""
    long_run, reference = result.long_run, result.reference
    if long_run is not None:
        span = f"{len(long_run.periods)} periods, {long_run.periods[0]} to {long_run.periods[-1]}"
        correlation_note = (
            f"Their autocorrelation is {long_run.autocorrelation:.2f}, so the effective number of "
            f"periods is {long_run.effective_periods:.1f}."
        )
        if result.source == "history":
            return f"The calibration target is the mean default rate of {span}. {correlation_note}"
        return (
            f"The curve keeps the pooled default rate. Its standard error is from {span}. "
            f"{correlation_note}"
        )
    if result.source in ("forecast", "posterior"):
        return f"The target is the mean of a {result.source}, and includes its uncertainty."
    if result.source == "user":
        return "The target was stated by the user, and is not estimated from the data."
    if result.source is None:
        return "The target is an input of this calibration, and is not estimated by it."
    if not reference.is_labelled:
        return "No target was given, so the scores are unchanged."
    has_no_defaults = isinstance(reference.odds[0], ZeroDefaultCurve)
    statistic = "posterior mean" if result.cycle or has_no_defaults else "observed rate"
    return (
        f"No target was given, so the curve keeps the {_get_sample_name(result)}'s {statistic}. "
        "The interval is that of the posterior under Jeffreys' prior, Beta(0.5, 0.5), "
        f"{_describe_dependence(result)}."
    )


def _describe_adjustment(result: Calibration) -> str:
    """Describe the factor that calibration applied to the odds."""
    if (prevalence := get_group_odds(result.reference, result.axis, 0).prevalence) is None:
        return f"The relative odds were multiplied by c = {result.scale:.6g}."
    factor = f"{np.exp(result.intercepts[0] - logit(prevalence)):.4g}"
    if factor == "1":
        return (
            f"Every {result.probability_label} equals that of the {_get_sample_name(result)}'s "
            "curve, as no shift was needed."
        )
    if result.source == "reference" and result.cycle:
        return (
            f"The asset correlation multiplied the odds of every {result.probability_label} by "
            f"{factor}."
        )
    return f"The odds of every {result.probability_label} were multiplied by {factor}."


def _describe_dependence(result: Calibration) -> str:
    if (correlations := result.cycle) is None:
        return f"with {'defaults' if result.is_credit_risk else 'rows'} taken as independent"
    text = f"with an asset correlation of {100 * correlations.asset_correlation:g}%"
    if result.reference.history is None:
        return f"{text} in one period"
    return f"{text} and a correlation of {100 * correlations.year_correlation:g}% between years"
