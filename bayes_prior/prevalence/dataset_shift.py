"""The dataset-shift model. Numbers in parentheses are the equations of models/dataset_shift.

An effect with a class axis is in log odds against the commonest class, whose entry is 0.

`bayes_prior.prevalence` defines effect, tilt, visible drift and contrast.
"""

import pymc as pm
import pytensor.tensor as pt

from bayes_prior.inference.symbolic import Tensor, open_model
from bayes_prior.prevalence import equations, priors
from bayes_prior.prevalence.distributions import (
    observe_dirichlet_multinomial,
    observe_multinomial,
    observe_verdicts,
)
from bayes_prior.prevalence.equations import normalize_weights
from bayes_prior.prevalence.hierarchy import (
    EffectPrior,
    add_group_effects,
    add_log_normal,
    add_prior_shift_by_group,
    convert_contrasts,
    limit_scale,
    observe_stated_prior,
    subtract_commonest,
)
from bayes_prior.prevalence.model_data import ShiftData

_BY_CLASS = ("group", "class")
_BY_CELL = ("group", "cell")
_TINY = 1e-30
"""The weight of a cell that has no rows by construction."""


def build_shift_model(data: ShiftData) -> pm.Model:
    """Build the model for any classes and groups, omitting components that are None in `data`."""
    with open_model(data) as (model, data):
        reference_shares, logits, slope = _add_reference(data)
        q0 = normalize_weights(pt.exp(logits))
        shift = _add_prior_shift(data, reference_shares, q0)
        is_scored, q0 = data.is_scored[data.reference_indices], q0[data.reference_indices]
        intercept, tilt = shift, None
        if data.has_drift:
            tau, group_tau, tilt, group_tilt = _add_covariate_shift(data)
            drift, shape, slope_drift = _add_concept_drift(data, tau, group_tau, group_tilt)
            intercept, logits, slope = shift + drift, logits + shape, slope + slope_drift

        ratios = equations.compute_density_ratios(pt, q0, shift, tilt, data.tilt_features)
        weights = (data.is_scored * reference_shares)[data.reference_indices] * ratios
        shares = mean_shares = normalize_weights(weights)  # (5)
        if data.has_drift:
            alpha = shares * equations.compute_concentration(data.cell_counts, group_tau)[:, None]
            alpha += _TINY * (1 - is_scored)
            alpha += observe_dirichlet_multinomial("rows", alpha, data.row_counts, _BY_CELL)  # (6)
            shares = pm.Dirichlet("cell_share", alpha, dims=_BY_CELL)  # (7)
            mean_shares = normalize_weights(alpha)
        else:
            weights += _TINY * (1 - is_scored)
            observe_multinomial("rows", weights, data.row_counts, _BY_CELL)
        if (unscored := data.unscored_counts) is not None:
            sizes = equations.compute_unscored_beta(data.row_counts, unscored)
            fraction = pm.Beta("unscored_share", *sizes, dims="group")
            shares = equations.add_unscored_rows(shares, fraction, unscored)
            mean_shares = equations.add_unscored_rows(mean_shares, sizes[0] / sum(sizes), unscored)

        logits = logits[data.reference_indices] + intercept[:, None, :]  # (9)
        q = normalize_weights(pt.exp(logits))
        pm.Deterministic("probability", q, dims=(*_BY_CELL, "class"))
        offsets = slope[data.label_references, None] * subtract_commonest(data.label_offsets, data)
        _observe_labels(data, pt.exp(logits[data.label_groups, data.label_cells] + offsets))
        prevalence = (shares[..., None] * q).sum(axis=1)  # (11)
        pm.Deterministic("class_prevalence", prevalence, dims=_BY_CLASS)
        if data.prior_counts is not None:
            observe_stated_prior(data, (mean_shares[..., None] * q).sum(axis=1))
    return model


def _observe_labels(data: ShiftData, odds: Tensor) -> None:
    if data.confusion_alpha is None:
        observe_multinomial("labels", odds, data.label_counts, ("label_cell", "class"))  # (10)
        return
    confusion = pm.Dirichlet("confusion", data.confusion_alpha, dims=("rater", "class", "verdict"))
    observe_verdicts("labels", normalize_weights(odds)[data.rating_label_cells], confusion, data)


def _add_reference(data: ShiftData) -> tuple[Tensor, Tensor, Tensor]:
    """Add the reference. Return its unnormalized cell shares a, the logits of q⁰, and s of (1)."""
    dims = ("reference", "cell", "class")
    slope = pm.Normal("curve_slope", data.slope_mean, data.slope_sd, dims="reference")
    bias = data.bias_sd * pm.Normal("curve_bias_z", dims=("reference", "contrast"))
    curve = slope[:, None, None] * subtract_commonest(data.log_probabilities, data)
    curve = data.is_on_curve[..., None] * (curve + convert_contrasts(bias, data)[:, None, :])
    alpha = data.residual_alpha[..., None] * pt.ones_like(data.log_probabilities)
    residual = subtract_commonest(pt.log(pm.Dirichlet("cell_residual", alpha, dims=dims)), data)
    logits = curve + data.residual_scales[..., None] * residual  # (1)
    q0 = normalize_weights(pt.exp(pm.Deterministic("reference_logits", logits, dims=dims)))
    pm.Deterministic("reference_log_probability", pt.log(q0), dims=dims)

    shares = data.is_used * pm.Dirichlet("reference_cell_share", data.cell_alpha, dims=dims[:2])
    pm.Deterministic("reference_share", normalize_weights(shares), dims=dims[:2])
    table = shares[..., None] * q0 + _TINY * (1 - data.is_used[..., None])
    table, counts = table.reshape(data.reference_counts.shape), data.reference_counts
    observe_multinomial("reference_rows", table, counts, ("reference", "cell_and_class"))  # (2)
    return shares, logits, slope


def _add_prior_shift(data: ShiftData, reference_shares: Tensor, q0: Tensor) -> Tensor:
    """Add the prior shift δ by group and class, relative to the reference sample's class shares."""
    if data.prior_alpha is None:
        scale = add_log_normal("prior_shift_sd", data.common_shift_scale, data.prior_shift_log_sd)
        scale = limit_scale(scale, priors.MAX_PRIOR_SHIFT_SD)
        common = convert_contrasts(scale * pm.Normal("prior_shift_z", dims="contrast"), data)  # (3)
    else:
        sample = (normalize_weights(reference_shares)[..., None] * q0).sum(axis=1)
        p0 = (sample * pt.exp(data.class_log_ratios)).mean(axis=0)
        pm.Deterministic("reference_prevalence", p0, dims="class")
        base = pm.Dirichlet("base_prevalence", data.prior_alpha, dims="class")
        common = subtract_commonest(pt.log(base) - pt.log(p0), data)
    shift = common + subtract_commonest(data.class_log_ratios, data)[data.reference_indices]
    if data.group_steps is not None:
        shift += add_prior_shift_by_group(data)
    return pm.Deterministic("prior_shift", shift, dims=_BY_CLASS)


def _add_covariate_shift(data: ShiftData) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Add the visible drift τ, each group's τ[g], the tilt b by class, and the contrasts Gb."""
    tau = add_log_normal("visible_drift", data.covariate_shift_scale, data.covariate_shift_log_sd)
    scale = pm.Deterministic("covariate_shift_sd", data.tilt_ratio * tau)
    tilt = scale * pm.Normal("covariate_shift_z", dims="contrast")[None, :]  # (4)
    group_tau, group_tilt = tau[None], None
    if data.group_steps is not None:
        multipliers = add_log_normal("visible_drift_multiplier", 1.0, priors.LOCAL_LOG_SD, "group")
        group_scale = (scale * priors.GROUP_RATIO[0], priors.GROUP_RATIO[1])
        prior = EffectPrior(group_scale, multipliers, 1.0, scale)
        group_tau, group_tilt = tau * multipliers, add_group_effects("covariate_shift", prior, data)
        tilt += group_tilt
    pm.Deterministic("group_visible_drift", group_tau, dims="group")
    tilt = pm.Deterministic("covariate_shift", convert_contrasts(tilt, data), dims=_BY_CLASS)
    return tau, group_tau, tilt, group_tilt


def _add_concept_drift(
    data: ShiftData, tau: Tensor, group_tau: Tensor, group_tilt: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Add the calibration intercept by group, its shape by cell, and the change in its slope."""
    median, group_median = (
        equations.compute_concept_scale(data.concept_drift_scale, data.concept_drift_growth, x)
        for x in (tau, group_tau)
    )
    scale = add_log_normal("concept_drift_sd", median, priors.CONCEPT_DRIFT_LOG_SD)  # (8)
    intercept = scale * pm.Normal("concept_drift_z", dims="contrast")[None, :]
    if data.group_steps is not None:
        multipliers = add_log_normal("concept_drift_multiplier", 1.0, priors.LOCAL_LOG_SD, "group")
        prior = EffectPrior(priors.GROUP_RATIO, group_median * multipliers, median, median)
        intercept += add_group_effects("concept_drift", prior, data)
        weight = pm.Normal("tilt_weight_z") * data.concept_drift_scale * data.concept_drift_growth
        pm.Deterministic("tilt_weight", weight)
        intercept += weight * data.slope_units[data.reference_indices, None] * group_tilt
    intercept = convert_contrasts(intercept, data)
    pm.Deterministic("calibration_intercept", intercept, dims=_BY_CLASS)
    slope = data.slope_ratio * scale * pm.Normal("slope_drift_z") / data.slope_units
    pm.Deterministic("slope_drift", slope, dims="reference")
    by_cell = pm.Normal("cell_drift_z", dims=("reference", "cell", "contrast"))
    shape = convert_contrasts(priors.CELL_DRIFT_RATIO * scale * by_cell, data)
    shape += slope[:, None, None] * subtract_commonest(data.slope_features, data)
    pm.Deterministic("calibration_shape", shape, dims=("reference", "cell", "class"))
    return intercept, shape, slope
