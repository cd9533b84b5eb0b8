"""Compute the fields of a `Posterior` from a model's draws.

`bayes_prior.results` defines *group* and *cell*, and models/dataset_shift/README.md the symbols.
"""

from typing import TypedDict

import numpy as np

from bayes_prior.prevalence import draws as summaries
from bayes_prior.prevalence.draws import CellDraws, Draws
from bayes_prior.prevalence.equations import compute_softmax
from bayes_prior.prevalence.model_data import decompose_covariates
from bayes_prior.prevalence.specification import Specification, find_fixed_odds_mode
from bayes_prior.reference.class_odds import ClassOdds
from bayes_prior.reference.reference import Reference
from bayes_prior.results.axis import Axis
from bayes_prior.results.distribution import Distribution
from bayes_prior.results.model_fit import ModelFit
from bayes_prior.results.rows import get_group_odds

_MODE_MASS = 0.15
"""The estimated mode is the middle draw in the shortest interval with this fraction of draws."""


class DrawnFields(TypedDict):
    """The fields of a `Posterior` that depend on the draws."""

    prevalence: Distribution
    share: Distribution
    cells: CellDraws
    parameters: dict[str, np.ndarray]
    model_draws: dict[str, np.ndarray]
    modes: np.ndarray
    reference_shares: np.ndarray
    drift_shares: np.ndarray


def flatten_classes(values: np.ndarray) -> np.ndarray:
    """Merge the group and class axes into one. For two classes, keep only the positive class."""
    merged = values[..., 1] if values.shape[-1] == 2 else values.reshape(*values.shape[:-2], -1)
    return np.ascontiguousarray(merged)  # As in a loaded result, so that sums are rounded alike.


def add_negative_class(shares: np.ndarray) -> np.ndarray:
    """If the last axis has only the positive class's share, prepend the negative class's."""
    return np.concatenate([1 - shares, shares], axis=-1) if shares.shape[-1] == 1 else shares


def get_sample_shares(reference: Reference, axis: Axis, group_count: int) -> np.ndarray:
    """The class shares at which each group's reference is calibrated, by group and class."""
    by_group = [get_group_odds(reference, axis, index) for index in range(group_count)]
    if isinstance(reference.odds[0], ClassOdds):
        return np.array([odds.prevalence for odds in by_group])
    shares = np.array([getattr(x, "sample_prevalence", x.prevalence) or 0.5 for x in by_group])
    return np.column_stack([1 - shares, shares])


def summarize_fit(
    fit: ModelFit,
    specification: Specification,
    reference: Reference,
    axis: Axis,
    rng: np.random.Generator,
) -> DrawnFields:
    counts, is_fixed = specification.counts, specification.odds == "fixed"
    if is_fixed:
        sample_shares = get_sample_shares(reference, axis, len(counts.row_counts))
        cells = CellDraws.from_fixed_odds(fit.prevalence, counts, sample_shares)
        shares = summaries.draw_fixed_odds_shares(
            fit.prevalence, specification.likelihoods, counts, rng
        )
    else:
        cells = CellDraws.from_shift_draws(fit.draws)
        shares = summaries.draw_realised_shares(cells, counts, rng)
    cells = cells.thin_draws()
    row_variances, sampling_variances = summaries.compute_sampling_variances(
        cells, counts, has_drift=specification.odds == "drifting"
    )
    prevalence = summaries.add_correlated_errors(fit.prevalence, sampling_variances, counts, rng)
    variances = prevalence.var(axis=0) + 1e-300
    # The fraction of the variance that is not from sampling the rows: the reference's and drift's.
    other_shares = (1 - row_variances / variances).clip(0, 1) * (not is_fixed)
    reference_shares = other_shares * bool(counts.reference.counts.any())
    if specification.odds == "drifting":
        reference_variances = _compute_reference_variances(fit.draws, cells, specification)
        reference_shares = np.minimum(reference_shares, reference_variances / variances)
    return DrawnFields(
        prevalence=Distribution(flatten_classes(prevalence), axis, fit.grid),
        share=Distribution(flatten_classes(shares), axis),
        cells=cells,
        parameters=_select_parameters(fit.draws, specification),
        model_draws={} if is_fixed else _select_model_draws(fit.draws, specification),
        modes=_find_modes(flatten_classes(prevalence), specification),
        reference_shares=flatten_classes(reference_shares),
        drift_shares=flatten_classes(other_shares - reference_shares),
    )


def _compute_reference_variances(
    draws: Draws, cells: CellDraws, specification: Specification
) -> np.ndarray:
    """The variance of each group's mean probability if only the reference's calibration varies."""
    counts, all_draws = specification.counts, draws["reference_log_probability"]
    log_probabilities = all_draws[summaries.select_draws(len(all_draws), all_draws[0].size)]
    varied = CellDraws(
        log_probabilities - log_probabilities.mean(axis=0) + cells.cell_logits.mean(axis=0),
        np.median(cells.group_logits, axis=0, keepdims=True),
        cells.slopes,
    )
    row_shares, parts = counts.row_counts / counts.row_counts.sum(axis=1, keepdims=True), []
    for groups in summaries.split_groups(len(row_shares), log_probabilities[:, 0].size):
        probabilities = compute_softmax(np, varied.compute_logits(counts, groups))
        parts.append(np.einsum("gj,dgjk->dgk", row_shares[groups], probabilities).var(axis=0))
    return np.concatenate(parts)


def _select_model_draws(draws: Draws, specification: Specification) -> dict[str, np.ndarray]:
    """The model's non-scalar outputs, from which `datatree` gets likelihoods and predictions."""
    names = [name for name, shape in specification.program.outputs.items() if shape]
    return {name: draws[name].astype(np.float32) for name in names}


def _select_parameters(draws: Draws, specification: Specification) -> dict[str, np.ndarray]:
    """The model's scales, and the quantities that are derived from its other variables."""
    names = [x for x, shape in specification.program.outputs.items() if not shape and x in draws]
    internal_suffixes: tuple[str, ...] = ("_z", "prevalence", "log_likelihood")
    if not specification.counts.period_indices.any():
        internal_suffixes += ("timescale",)
    parameters = {name: draws[name] for name in names if not name.endswith(internal_suffixes)}
    if "covariate_shift_group_scale" in parameters:
        # The fraction of the groups' differences in scores that is covariate shift.
        information = specification.program.arrays["shift_information"].mean()
        covariate_shift_variance = parameters["covariate_shift_group_scale"] ** 2
        prior_shift_variance = information * parameters["prior_shift_group_scale"] ** 2
        parameters["anchor_weight"] = covariate_shift_variance / (
            covariate_shift_variance + prior_shift_variance + 1e-300
        )
    if (covariates := specification.counts.covariates) is not None:
        _, to_covariates = decompose_covariates(covariates.values)
        effects = _compute_component_slopes(draws, specification) @ to_covariates.T
        parameters["covariate_effect"] = effects[:, 1] if effects.shape[1] == 2 else effects
    if "confusion" in draws:
        parameters["rater_accuracy"] = np.diagonal(draws["confusion"], axis1=2, axis2=3).copy()
    return parameters


def _compute_component_slopes(draws: Draws, specification: Specification) -> np.ndarray:
    """Each class's change in log odds per unit of each component from `decompose_covariates`."""
    if specification.odds != "fixed":
        return summaries.compute_component_slopes(draws, specification.shift_data)
    shifts = draws["prior_shift_by_covariate"].swapaxes(1, 2)
    shares = compute_softmax(np, np.log(draws["class_prevalence"]).mean(axis=1))[..., None]
    return (shifts - (shares * shifts).sum(axis=1, keepdims=True)) / (1 - shares)


def _find_modes(draws: np.ndarray, specification: Specification) -> np.ndarray:
    likelihoods, alpha = specification.likelihoods, specification.concentrations
    if specification.odds == "fixed" and len(likelihoods) == 1:
        if (alpha == 1).all():
            return flatten_classes(likelihoods[0].root[None])
        if len(alpha) == 2:
            return find_fixed_odds_mode(likelihoods[0], alpha)[1:]
    ordered, span = np.sort(draws, axis=0), int(_MODE_MASS * len(draws))
    starts = (ordered[span:] - ordered[:-span]).argmin(axis=0)
    return ordered[starts + span // 2, np.arange(draws.shape[1])]
