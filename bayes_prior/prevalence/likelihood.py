"""The dataset-shift model's log likelihood in SciPy, implemented independently to check it.

`bayes_prior.reference` defines cell and group, and models/dataset_shift gives the equations.
"""

import numpy as np
from scipy.special import betaln, gammaln, log_softmax, logsumexp, xlogy

from bayes_prior.prevalence.draws import Draws
from bayes_prior.prevalence.equations import MIN_DRIFT_VARIANCE
from bayes_prior.prevalence.model_data import ShiftData


def compute_reference_log_likelihood(data: ShiftData, draws: Draws) -> np.ndarray:
    """Return the log likelihood of the reference's counts by draw, up to a constant."""
    table = draws["reference_share"][..., None] * np.exp(draws["reference_log_probability"])
    return xlogy(data.reference_counts.ravel(), table.reshape(len(table), -1)).sum(axis=1)


def compute_cell_log_likelihoods(data: ShiftData, draws: Draws) -> np.ndarray:
    """Return the log likelihood of each cell's rows and labels, by draw, group and cell."""
    indices, slopes, concentration = data.reference_indices, draws["curve_slope"], None
    logits = draws["reference_log_probability"][:, indices] + draws["prior_shift"][:, :, None]
    log_shares = np.log(data.is_scored * draws["reference_share"] + 1e-300)[:, indices]
    log_shares += logsumexp(logits, axis=3)
    if data.has_drift:
        log_shares += np.einsum("dgk,gjk->dgj", draws["covariate_shift"], data.tilt_features)
        logits += (
            draws["calibration_intercept"][:, :, None] + draws["calibration_shape"][:, indices]
        )
        slopes = slopes + draws["slope_drift"]
        concentration = data.cell_counts / (draws["group_visible_drift"] ** 2 + MIN_DRIFT_VARIANCE)
    shares = np.exp(log_softmax(log_shares, axis=2))
    terms = split_row_log_likelihood(data.row_counts, shares, concentration)

    groups, cells = data.label_groups, data.label_cells
    logits = logits[:, groups, cells] + slopes[:, data.label_references, None] * data.label_offsets
    log_q = log_softmax(logits, axis=2)
    if data.confusion_alpha is None:
        terms[:, groups, cells] += (data.label_counts * log_q).sum(axis=2)
        return terms
    joint, label_cells = log_q[:, data.rating_label_cells], data.rating_label_cells
    for rater, verdicts in enumerate(data.rating_verdicts.T):
        by_class = draws["confusion"][:, rater].swapaxes(1, 2)[:, verdicts]
        joint += xlogy(data.is_rated[:, [rater]], by_class)
    by_term = data.rating_counts * logsumexp(joint, axis=2)
    np.add.at(terms.transpose(1, 2, 0), (groups[label_cells], cells[label_cells]), by_term.T)
    return terms


def split_row_log_likelihood(
    counts: np.ndarray, shares: np.ndarray, concentration: np.ndarray | None = None
) -> np.ndarray:
    """Split a multinomial's log likelihood, or with `concentration` a Dirichlet-multinomial's.

    Those are independent Poisson, or negative binomial, counts given their total. So each cell gets
    its own count's log probability, less an equal part of the total's.
    """
    totals = counts.sum(axis=-1, keepdims=True)

    def compute_log_probability(count: np.ndarray, share: np.ndarray) -> np.ndarray:
        if concentration is None:
            return xlogy(count, share * totals) - share * totals - gammaln(count + 1)
        size, positive = concentration[..., None], np.where(count > 0, count, 1)
        log_coefficient = (count > 0) * (
            -np.log(positive) - betaln(share * size + 1e-300, positive)
        )
        return (
            log_coefficient
            - share * size * np.log1p(totals / size)
            + xlogy(count, totals / (size + totals))
        )

    total_log_probability = compute_log_probability(totals, np.ones(1))
    return compute_log_probability(counts, shares) - total_log_probability / counts.shape[-1]
