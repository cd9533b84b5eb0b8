"""Frequentist estimates from a fit's stored data, for comparison with its posterior.

docs/frequentist.md gives the methods. `bayes_prior.results` defines *group*, *cell* and *term*.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from bayes_prior.inputs.columns import read_fraction
from bayes_prior.reference.class_odds import normalize_rows
from bayes_prior.reference.count_table import CountTable
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.terms import Terms
from bayes_prior.results.axis import Axis
from bayes_prior.results.metrics import ESTIMATE_COLUMNS
from bayes_prior.results.summary import flatten_classes

_METHODS = pd.Index(["classical", "prediction_powered"], name="method")
_MAX_MISSING_LABELS = 28
"""A group's intervals are NaN if its label count times its unlabelled cells' share exceeds this.

That product is the expected number of random labels in those cells. A plan draws a quarter of its
rows uniformly, so at this limit it misses them with probability exp(-28 / 4).
"""


def list_score_likelihoods(
    reference: Reference,
    counts: CountTable,
    likelihoods: tuple[MixtureLikelihood, ...],
    score_terms: tuple[Terms, ...],
) -> list[MixtureLikelihood]:
    """Return each group's fixed-odds likelihood of its scores alone, ignoring any labels.

    The terms' counts add up to the effective sample size, which weights and ids reduce.
    """
    score_likelihoods = []
    for index, likelihood in enumerate(likelihoods):
        label_counts = counts.label_counts[index].sum(axis=1)
        if not label_counts.any():
            score_likelihoods.append(likelihood)
            continue
        if score_terms:
            unscaled = MixtureLikelihood.from_terms(score_terms[index])
            densities, weights = unscaled.densities, unscaled.counts
        else:
            # A fit of several classes keeps only the mean scores of each cell's labelled rows.
            is_score = np.count_nonzero(likelihood.densities, axis=1) > 1
            class_sizes = counts.reference.counts[counts.reference_indices[index]].sum(axis=0)
            shares = class_sizes if reference.versions else reference.odds[0].prevalence
            means = _compute_cell_predictions(counts, index)[1] / shares
            densities = np.vstack([likelihood.densities[is_score], normalize_rows(means)])
            label_weights = label_counts / label_counts.sum() * likelihood.counts[~is_score].sum()
            weights = np.append(likelihood.counts[is_score], label_weights)
        weights = weights * counts.row_counts[index].sum() / weights.sum()
        score_likelihoods.append(MixtureLikelihood(densities[weights > 0], weights[weights > 0]))
    return score_likelihoods


def _compute_cell_predictions(counts: CountTable, index: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean calibrated probabilities by cell and class, of all rows and of labelled rows."""
    log_probabilities = counts.reference.log_probabilities[counts.reference_indices[index]]
    return np.exp(log_probabilities), softmax(log_probabilities + counts.label_offsets[index], 1)


def tabulate_label_intervals(
    counts: CountTable, axis: Axis, level: float, *, is_random: bool
) -> pd.DataFrame:
    """The classical and the prediction-powered interval for each entry of `axis`."""
    z_value = ndtri((1 + read_fraction(level, "level")) / 2)
    groups = [_estimate_group(counts, index, is_random) for index in range(len(counts.row_counts))]
    estimates, sizes = (flatten_classes(x).T.ravel() for x in np.moveaxis(np.array(groups), 0, 2))
    # Wilson's interval at the effective sample size (Kott and Carr 1997).
    centres = (sizes * estimates + z_value**2 / 2) / (sizes + z_value**2)
    radii = z_value * np.sqrt(sizes * estimates * (1 - estimates) + z_value**2 / 4)
    radii /= sizes + z_value**2
    index = _METHODS
    if axis.name:
        pairs = axis.index.to_frame(False).merge(_METHODS.to_frame(False), "cross")
        index = pd.MultiIndex.from_frame(pairs)
    bands = np.column_stack([estimates, centres - radii, centres + radii]).clip(0, 1)
    return pd.DataFrame(bands, index, ESTIMATE_COLUMNS)


def _estimate_group(counts: CountTable, index: int, is_random: bool) -> np.ndarray:
    """The estimates and their effective sample sizes, each by method and class."""
    row_counts, labels = counts.row_counts[index], counts.label_counts[index]
    shares, has_labels = row_counts / row_counts.sum(), labels.any(axis=1)
    if not has_labels.any() or labels.sum() * shares[~has_labels].sum() > _MAX_MISSING_LABELS:
        return np.full((2, len(_METHODS), labels.shape[1]), np.nan)
    predictions, label_predictions = _compute_cell_predictions(counts, index)
    sizes, label_predictions = labels[has_labels].sum(axis=1), label_predictions[has_labels]
    rates = normalize_rows(labels[has_labels])
    # A cell without labels adds its weight to the cell with labels whose predictions are nearest.
    distances = np.abs(predictions[:, None] - predictions[has_labels]).sum(axis=2)
    nearest = np.where(has_labels, np.cumsum(has_labels) - 1, distances.argmin(axis=1))
    weights = np.bincount(nearest, shares)

    classical_weights = sizes / sizes.sum() if is_random else weights
    classical = classical_weights @ rates
    classical_variance = (
        classical_weights**2 / sizes @ (rates * (1 - rates) + (rates - classical) ** 2)
    )

    centred = label_predictions - weights @ label_predictions
    slopes = (weights @ (centred * rates) / (weights @ centred**2 + 1e-12)).clip(0)
    prediction_powered = weights @ rates + slopes * (
        shares @ predictions - weights @ label_predictions
    )
    fitted = (weights @ rates + slopes * centred).clip(0, 1)
    # A cell's sample variance is biased low, so the regression's variance is added with the weight
    # of about one label. One pseudo-count of error is spread over the cells, so that a cell whose
    # labels are all of one class has a positive variance.
    within_variances = rates * (1 - rates) + (fitted * (1 - fitted) + weights[:, None]) / (
        sizes[:, None] + 1
    )
    prediction_powered_variance = (
        weights**2 / sizes @ within_variances + weights @ (slopes * centred) ** 2 / row_counts.sum()
    )

    estimates = np.array([classical, prediction_powered]).clip(0, 1)
    variances = np.array([classical_variance, prediction_powered_variance])
    binomial_variances = estimates * (1 - estimates)
    kish_sizes = 1 / (np.array([classical_weights, weights]) ** 2 @ (1 / sizes))[:, None]
    effective_sizes = np.where(
        binomial_variances > 1e-12, binomial_variances / variances.clip(1e-300), kish_sizes
    )
    return np.array([estimates, effective_sizes])
