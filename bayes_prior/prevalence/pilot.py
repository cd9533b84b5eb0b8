"""Gaussian approximations of the likelihood of each effect.

These *pilot* estimates are computed before sampling, to centre and scale the sampler's coordinates.
Their errors slow the sampler but do not change the posterior. `bayes_prior.prevalence` defines
effect, contrast and tilt.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import polygamma

from bayes_prior.inputs.columns import group_rows
from bayes_prior.prevalence.equations import compute_softmax, normalize_weights
from bayes_prior.prevalence.model_data import GroupedFixedOddsData, ShiftData
from bayes_prior.reference.class_odds import normalize_rows
from bayes_prior.reference.score_cells import sum_by_index

_ITERATION_COUNT = 40
_EM_ITERATION_COUNT = 15


@dataclass(frozen=True, kw_only=True)
class ShiftPilot:
    """Pilot estimates of the prior shift. The last axis is the contrast, except in `group_sizes`.

    Attributes
    ----------
    shift_estimates, shift_information
        Each group's prior shift if there is no drift, and the Fisher information of one row.
        In the dataset-shift model, groups that share a reference are pooled.
    shift_shared_variance
        The variance of the error that the reference adds to all `shift_estimates`.
    base_log_odds
        Without any shift, the log odds of each contrast's class against the commoner classes.
    group_sizes
        The effective number of rows.
    """

    shift_estimates: np.ndarray
    shift_information: np.ndarray
    shift_shared_variance: np.ndarray
    base_log_odds: np.ndarray
    group_sizes: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Pilot(ShiftPilot):
    """Adds estimates and precisions for the other effects of the dataset-shift model.

    Attributes
    ----------
    cell_sizes, pilot_shares
        The reference's row counts by cell plus prior pseudo-counts, and its estimated cell shares.
    reference_estimates, reference_precisions
        The estimates and precisions of the log odds in the reference's cells.
    residual_sds
        The prior standard deviations of the reference's log odds about the calibration curve.
    label_estimates, label_precisions
        The estimates and precisions of the log odds in the labelled cells, if there are any.
    confusion_counts
        With raters, their expected counts by class and verdict, plus the prior's.
    pooled_shares, share_differences
        The cell shares pooled by reference, and each group's cell shares minus the pooled shares.
    reference_offsets, reference_variances
        By reference, its prior shift minus the mean over references; and by group, the variance
        that its reference's sampling error adds. Both are 0 if there is one reference.
    log_row_shares, tilt_projection, tilt_information
        The groups' log cell shares, the weights that regress them on the tilt's features, and the
        information of one row.
    tilt_contrasts
        The tilt's features by reference, centred over `pooled_shares`.
    """

    cell_sizes: np.ndarray
    pilot_shares: np.ndarray
    reference_estimates: np.ndarray
    reference_precisions: np.ndarray
    residual_sds: np.ndarray
    pooled_shares: np.ndarray
    share_differences: np.ndarray
    reference_offsets: np.ndarray
    reference_variances: np.ndarray
    label_estimates: Any = None
    label_precisions: Any = None
    confusion_counts: Any = None
    tilt_contrasts: Any = None
    log_row_shares: Any = None
    tilt_projection: Any = None
    tilt_information: Any = None


@dataclass(frozen=True)
class ClassRanks:
    """Each class's rank by estimated prevalence. Unlike in `HierarchyData`, 0 is the rarest."""

    class_ranks: np.ndarray


def build_fixed_pilot(data: GroupedFixedOddsData) -> ShiftPilot:
    estimates, information, sizes = [], [], []
    for _, terms in group_rows(data.term_groups):
        densities, counts = data.densities[None, terms], data.counts[None, terms]
        prevalences = fit_mixture_weights(densities, counts, np.array([0.5]))
        contrasts = normalize_rows(densities[0] * prevalences) @ data.basis
        estimates.append(2 * np.log(prevalences[0]) @ data.basis)
        information.append(compute_variances(contrasts[None], normalize_rows(counts))[0] + 1e-12)
        sizes.append(counts.sum())
    return ShiftPilot(
        shift_estimates=np.array(estimates),
        shift_information=np.array(information),
        shift_shared_variance=np.zeros(data.basis.shape[1]),
        base_log_odds=_compute_contrast_log_odds(np.ones(len(data.basis)), data.class_ranks),
        group_sizes=np.array(sizes),
    )


def build_pilot(data: ShiftData) -> Pilot:
    basis, indices = data.basis, data.reference_indices
    counts = data.reference_counts.reshape(data.log_probabilities.shape)
    probabilities = np.exp(data.log_probabilities)
    reference_estimates, reference_precisions = _linearize_counts(counts, probabilities, basis)
    cell_sizes = counts.sum(axis=2) + data.cell_alpha
    group_sizes = data.row_counts.sum(axis=1).clip(1e-6)
    row_shares = normalize_rows(data.row_counts + 0.5 * data.is_scored[indices] + 1e-9)

    sizes = counts.sum(axis=2) if counts.any() else data.row_counts.sum(axis=0, keepdims=True)
    reference_table = (sizes * data.is_scored + 1e-9)[..., None] * probabilities
    class_sizes = reference_table.sum(axis=1)
    reference_count = len(counts)
    pooled_counts = sum_by_index(data.row_counts, indices, reference_count)
    prior_rows = 0.5 * np.maximum(1, pooled_counts.sum(axis=1) / class_sizes.sum(axis=1))
    densities = reference_table / class_sizes[:, None, :]
    prevalences = fit_mixture_weights(densities, pooled_counts, prior_rows)[indices]
    shifts = np.log(prevalences / class_sizes[indices])
    shifted = compute_softmax(np, data.log_probabilities[indices] + shifts[:, None, :])
    pooled_shares = normalize_rows(pooled_counts + 1e-9)
    smoothed_shares = normalize_rows(pooled_counts + 0.5 * data.is_scored + 1e-9)[indices]
    information = compute_variances(shifted @ basis, smoothed_shares) + 1e-12
    # The reference's error is that of a sample of the classes, mixed as the population is.
    reference_noise = (prevalences**2 / (counts.sum(axis=1)[indices] + 1e-6)).sum(axis=1)
    shared_variance = np.average(reference_noise[:, None] / information, 0, group_sizes)

    optional_fields = _approximate_labels(data) if data.label_counts.any() else {}
    stated_shares = normalize_rows(class_sizes * np.exp(data.class_log_ratios)).mean(axis=0)
    estimates = 2 * (shifts - data.class_log_ratios[indices]) @ basis
    offsets = sum_by_index(estimates, indices, reference_count) / np.bincount(indices)[:, None]
    if data.has_drift:
        features = data.tilt_features @ basis
        contrasts = features[np.unique(indices, return_index=True)[1]]
        contrasts = contrasts - (pooled_shares[..., None] * contrasts).sum(axis=1, keepdims=True)
        features -= (row_shares[..., None] * features).sum(axis=1, keepdims=True)
        tilt_information = compute_variances(features, row_shares) + 1e-9
        optional_fields |= {
            "tilt_contrasts": contrasts,
            "log_row_shares": np.log(row_shares),
            "tilt_projection": row_shares[..., None] * features / tilt_information[:, None, :],
            "tilt_information": tilt_information,
        }
    return Pilot(
        shift_estimates=estimates,
        pooled_shares=pooled_shares,
        share_differences=data.row_counts / group_sizes[:, None] - pooled_shares[indices],
        reference_offsets=offsets - offsets.mean(axis=0),
        reference_variances=reference_noise * (reference_count > 1),
        shift_information=information,
        shift_shared_variance=shared_variance / len(counts),
        group_sizes=group_sizes,
        cell_sizes=cell_sizes,
        pilot_shares=normalize_rows((sizes + 0.5) * data.is_scored + 1e-9),
        reference_estimates=reference_estimates,
        reference_precisions=reference_precisions,
        residual_sds=data.residual_scales * np.sqrt(2 * polygamma(1, data.residual_alpha)),
        base_log_odds=_compute_contrast_log_odds(stated_shares, data.class_ranks),
        **optional_fields,
    )


def _compute_contrast_log_odds(shares: np.ndarray, class_ranks: np.ndarray) -> np.ndarray:
    by_rank = shares[np.argsort(class_ranks)]
    return np.log(by_rank[1:] / np.cumsum(by_rank)[:-1])


def fit_mixture_weights(
    densities: np.ndarray, counts: np.ndarray, prior_rows: np.ndarray
) -> np.ndarray:
    """Each group's maximum-likelihood class shares, with `prior_rows` added to every class.

    The prior keeps Newton's steps inside the simplex.
    """
    class_count = densities.shape[2]
    totals = counts.sum(axis=1) + class_count * prior_rows
    weights, prior = counts / totals[:, None], (prior_rows / totals)[:, None]
    shares = np.full((len(counts), class_count), 1 / class_count)
    for _ in range(_ITERATION_COUNT):
        responsibilities = densities * shares[:, None, :]
        responsibilities /= responsibilities.sum(axis=2, keepdims=True) + 1e-300
        gradient = np.einsum("gj,gjk->gk", weights, responsibilities) + prior - shares
        hessian = (responsibilities * weights[..., None]).swapaxes(1, 2) @ responsibilities
        hessian += (prior + np.maximum(-gradient, 0) * 0.1)[..., None] * np.eye(class_count)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        if np.abs(step).max() < 1e-9:
            break
        shares = normalize_rows(
            shares * (1 + step / np.maximum(1, np.abs(step).max(1) / 0.8)[:, None])
        )
    return shares


def compute_variances(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """By group and column, the variance of `values` over cells that have these `shares`."""
    means = np.einsum("gj,gjc->gc", shares, values)
    return np.einsum("gj,gjc->gc", shares, (values - means[:, None, :]) ** 2)


def _approximate_labels(data: ShiftData) -> dict[str, Any]:
    """Return `Pilot`'s fields for the labels. EM turns raters' verdicts into expected labels."""
    logits = data.log_probabilities[data.label_references, data.label_cells] + data.label_offsets
    counts, fields, reliability = data.label_counts, {}, np.ones(1)
    expected = _fit_label_intercepts(logits, counts, data)
    if data.confusion_alpha is not None:
        confusion, cells = data.confusion_alpha, data.rating_label_cells
        verdicts = np.eye(counts.shape[1])[data.rating_verdicts] * data.is_rated[..., None]
        for _ in range(_EM_ITERATION_COUNT):
            evidence = np.einsum("trv,rkv->tk", verdicts, np.log(normalize_weights(confusion)))
            classes = compute_softmax(np, np.log(expected[cells]) + evidence)
            weighted = data.rating_counts[:, None] * classes
            confusion = data.confusion_alpha + np.einsum("tk,trv->rkv", weighted, verdicts)
            counts = sum_by_index(weighted, cells, len(counts))
            expected = _fit_label_intercepts(logits, counts, data)
        # The fraction of an exact label's information that the verdicts keep, in each cell.
        lost = sum_by_index((weighted * (1 - classes)).sum(axis=1), cells, len(counts))
        exact = counts.sum(axis=1) * (expected * (1 - expected)).sum(axis=1)
        fields = {"confusion_counts": confusion}
        reliability = (1 - lost / (exact + 1e-9)).clip(0.05)
    estimates, precisions = _linearize_counts(counts, expected, data.basis)
    return fields | {
        "label_estimates": estimates,
        "label_precisions": precisions * reliability[:, None],
    }


def _fit_label_intercepts(logits: np.ndarray, counts: np.ndarray, data: ShiftData) -> np.ndarray:
    """The labelled cells' probabilities, scaled towards each group's `counts` of labels."""
    sizes, group_count = counts.sum(axis=1, keepdims=True), len(data.row_counts)
    observed = sum_by_index(counts, data.label_groups, group_count)
    intercepts = np.zeros_like(observed)
    for _ in range(_ITERATION_COUNT):
        probabilities = compute_softmax(np, logits + intercepts[data.label_groups])
        expected = sum_by_index(sizes * probabilities, data.label_groups, group_count)
        intercepts += np.log((observed + 1) / (expected + np.exp(intercepts / 2)))
    return probabilities


def _linearize_counts(
    counts: np.ndarray, probabilities: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The working response and weight of a multinomial regression, by contrast.

    They are taken at the observed shares, shrunk towards `probabilities` by ten rows.
    """
    sizes = counts.sum(axis=-1, keepdims=True)
    shares = (counts + 10 * probabilities) / (sizes + 10)
    precisions = sizes * (shares @ basis**2 - (shares @ basis) ** 2).clip(0)
    steps = (counts - sizes * shares) @ basis / (precisions + 1e-9)
    return 2 * np.log(shares) @ basis + steps, precisions
