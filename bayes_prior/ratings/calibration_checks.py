"""The checks of a calibration: its target, its history, and the reference's overlap and ranking."""

from collections.abc import Sequence

import numpy as np

from bayes_prior.inputs.columns import format_names
from bayes_prior.ratings.intercept_calibration import (
    is_sampled_by_class,
)
from bayes_prior.ratings.long_run import (
    LongRunAverage,
    check_history,
    describe_level_mismatch,
)
from bayes_prior.ratings.targets import Target
from bayes_prior.reference.curve import Curve, compute_auc
from bayes_prior.reference.grade_curves import ZeroDefaultCurve
from bayes_prior.reference.population import Group
from bayes_prior.reference.reference import Reference
from bayes_prior.results.axis import Axis
from bayes_prior.results.check import Check
from bayes_prior.results.overlap import check_overlap, run_binary_overlap_test


def check_calibration(
    groups: Sequence[Group], axis: Axis, mean: float, target_error: float | None
) -> dict[str, Check]:
    """Check that the target is met, and that the reference covers and ranks the population.

    `mean` is the population's mean PD, and `target_error` is the calibration sample's mean PD minus
    the target.
    """
    checks, curve = {}, groups[0].odds
    if target_error is not None:
        message = (
            f"The calibration sample's mean differs from the target by {abs(target_error):.1g}."
        )
        figures = {"difference": target_error}
        checks["target_met"] = Check(abs(target_error) <= 1e-10, "computation", message, figures)
    if isinstance(curve, ZeroDefaultCurve):
        names = np.array(groups[0].odds.cells.grades)
        empty_grades = names[(groups[0].get_summary() > 0) & (curve.row_counts == 0)]
        message = "The reference has obligors in every grade of the population."
        if empty_grades.size:
            message = f"The reference has no obligors in {format_names(empty_grades)}."
        checks["overlap"] = Check(not empty_grades.size, "information", message)
    elif isinstance(curve, Curve):
        findings = [
            run_binary_overlap_test(
                group.odds,
                group.get_summary(),
                group.get_summary(squared=True),
                mean,
                check_truncation=False,
            )
            for group in groups
        ]
        checks["overlap"] = check_overlap(findings, axis)
        checks["ranking"] = _check_ranking(groups, axis)
    return checks


def check_long_run(reference: Reference, target: Target, sample: str) -> dict[str, Check]:
    """Check the history that determines the target, if there is one."""
    if target.source == "reference" and reference.history is not None:
        return {"history": check_history(LongRunAverage.from_history(reference.history))}
    if target.long_run is None:
        return {}
    is_by_class = reference.is_labelled and is_sampled_by_class(reference)
    mismatch = describe_level_mismatch(
        target.value,
        reference,
        has_reference_rate=reference.prevalence is not None and not is_by_class,
        is_calibration_sample=sample == "reference",
    )
    return {"history": check_history(target.long_run, mismatch)}


def _check_ranking(groups: Sequence[Group], axis: Axis) -> Check:
    """Test at 5% that every group's AUC exceeds 0.5. Otherwise the curve is nearly flat."""
    counts = [group.odds.ranked_counts for group in groups]
    aucs = np.array([compute_auc(*pair)[0] for pair in counts])
    standard_errors = np.array([_compute_null_auc_error(*pair) for pair in counts])
    lower_bounds = aucs - 1.65 * standard_errors  # 1.65 is the normal distribution's 95% quantile.
    worst_index = int(lower_bounds.argmin())
    passed = lower_bounds[worst_index] > 0.5
    conclusion = "have discriminatory power" if passed else "may have no discriminatory power"
    message = (
        f"{axis.format_prefix(worst_index)}The reference's scores {conclusion}: the AUC is "
        f"{aucs[worst_index]:.3f}."
    )
    return Check(passed, "information", message, {"auc": float(aucs[worst_index])})


def _compute_null_auc_error(positives: np.ndarray, negatives: np.ndarray) -> float:
    """Return the AUC's standard error under the null hypothesis that the AUC is 0.5.

    DeLong's standard error is unsuitable, because it is near 0 for a single default.
    """
    row_counts = positives + negatives
    tie_correction = max(1 - ((row_counts / row_counts.sum()) ** 3).sum(), 0)
    return float(np.sqrt(tie_correction * (1 / positives.sum() + 1 / negatives.sum()) / 12))
