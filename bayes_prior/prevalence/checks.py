"""Tests of prior shift on the table of counts, for any number of classes and groups.

The null hypothesis is that only the prevalence has changed. `bayes_prior.reference` defines cell,
group and root.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri, stdtrit

from bayes_prior.prevalence.equations import draw_dirichlet
from bayes_prior.prevalence.pilot import fit_mixture_weights
from bayes_prior.reference.class_odds import normalize_rows
from bayes_prior.reference.count_table import CountTable
from bayes_prior.reference.score_cells import find_bin_starts

_MIN_ROWS_PER_BIN = 10
_BOUNDARY_TEST_FRACTION = 0.02
"""The fraction of the significance level allocated to the test for a prevalence below 0."""
_SIMULATION_COUNT = 400


class MixtureTest(NamedTuple):
    """`is_boundary` is True if the test for a prevalence below 0, not of fit, gives `p_value`."""

    p_value: float = 1.0
    statistic: float = 0.0
    degrees_of_freedom: int = 0
    is_boundary: bool = False


def compute_mixture_test(counts: CountTable, index: int, root: np.ndarray) -> MixtureTest:
    """Generalized least squares of one group's cell shares on those of the reference's classes."""
    reference_index = counts.reference_indices[index]
    is_scored = counts.is_scored[reference_index]
    rows = counts.row_counts[index, is_scored]
    reference_counts = counts.reference.counts[reference_index, is_scored]
    row_count, class_sizes = rows.sum(), reference_counts.sum(axis=0)
    class_count = len(class_sizes)
    if not (row_count and class_sizes.all()):
        return MixtureTest()
    observed = (reference_counts / class_sizes).T
    # A small class's observed tail shares are noisy, so average them with the fitted shares.
    fitted = normalize_rows(
        (
            reference_counts.sum(axis=1)[:, None]
            * np.exp(counts.log_probabilities[index, is_scored])
        ).T
    )
    smooth = (observed + fitted) / 2
    smooth = normalize_rows(class_sizes[:, None] * smooth + smooth.mean(axis=0) + 1e-12)
    # Effective class sizes: a normal 95% interval is as wide as Student's t at the actual sizes.
    t_degrees_of_freedom = np.maximum(class_sizes - 1, 1.5)
    sizes = t_degrees_of_freedom * (ndtri(0.975) / stdtrit(t_degrees_of_freedom, 0.975)) ** 2
    shares = (np.nan_to_num(root, nan=1 / class_count) * row_count + 1) / (row_count + class_count)
    variance_weights = shares / row_count + shares**2 / sizes
    min_share = min(_MIN_ROWS_PER_BIN * variance_weights.sum(), 0.6 / class_count)
    starts = find_bin_starts(variance_weights @ smooth / variance_weights.sum(), min_share)
    if len(starts) < class_count:
        return MixtureTest()
    observed, smooth, rows = map(
        partial(np.add.reduceat, indices=starts, axis=-1), (observed, smooth, rows)
    )

    design, target = (observed[:-1] - observed[-1]).T[1:], (rows / row_count - observed[-1])[1:]
    for _ in range(2):
        # As in any two-sample test, the variance comes from both samples pooled under the null.
        reference_noise = shares**2 / sizes
        pooling = reference_noise.sum() / (reference_noise.sum() + 1 / row_count)
        pooled = normalize_rows(
            smooth * (1 - pooling + pooling * rows / row_count / (shares @ smooth))
        )
        mixture = shares @ pooled
        variance = (np.diag(mixture) - np.outer(mixture, mixture)) / row_count
        variance += np.diag(reference_noise @ pooled) - pooled.T * reference_noise @ pooled
        precision = np.linalg.pinv(variance[1:, 1:], hermitian=True)
        covariance = np.linalg.pinv(design.T @ precision @ design, hermitian=True)
        coefficients = covariance @ design.T @ precision @ target
        estimate = np.append(coefficients, 1 - coefficients.sum())
        shares = estimate.clip(1e-9) / estimate.clip(1e-9).sum()
    residual, degrees_of_freedom = target - design @ coefficients, len(starts) - class_count
    statistic = float(residual @ precision @ residual)
    errors = np.sqrt(np.append(covariance.diagonal(), covariance.sum()).clip(0)) + 1e-300
    boundary_p_value = ndtr((estimate / errors).min()) * (class_count - 1) / _BOUNDARY_TEST_FRACTION
    shape_p_value = chdtrc(degrees_of_freedom, statistic) if degrees_of_freedom else np.inf
    shape_p_value /= 1 - _BOUNDARY_TEST_FRACTION
    p_value = float(min(boundary_p_value, shape_p_value, 1))
    return MixtureTest(
        p_value, statistic, degrees_of_freedom, bool(boundary_p_value < shape_p_value)
    )


class LabelTest(NamedTuple):
    """`is_trend` is True if the trend with the scores, not a class's count, gives `p_value`."""

    p_value: float
    is_trend: bool
    observed_shares: np.ndarray
    expected_shares: np.ndarray


def compute_label_test(
    counts: CountTable, index: int, sample_shares: np.ndarray, rng: np.random.Generator
) -> LabelTest:
    """Compare a group's labels with those simulated from its scores alone, under prior shift.

    The statistics are each class's count, and the trend with the scores. The labelled rows are
    taken as given, however they were chosen. `sample_shares` are the class shares at which the
    cells' probabilities are calibrated.
    """
    rows, labels = counts.row_counts[index], counts.label_counts[index]
    reference_counts = counts.reference.counts[counts.reference_indices[index]]
    log_probabilities, size = counts.log_probabilities[index], (_SIMULATION_COUNT,)
    densities = np.broadcast_to(
        np.exp(log_probabilities) / sample_shares, size + reference_counts.shape
    )
    if reference_counts.any():
        smoothed = (
            reference_counts
            + reference_counts.sum(axis=1, keepdims=True) * np.exp(log_probabilities)
        ) / 2
        densities = draw_dirichlet(np.tile(smoothed.T + 0.1, (*size, 1, 1)), rng).swapaxes(1, 2)
    resampled = rows.sum() * draw_dirichlet(np.tile(rows + 1e-3, (*size, 1)), rng)
    prevalences = fit_mixture_weights(densities, resampled, np.full(size, 0.5))
    q = densities * prevalences[:, None, :] * np.exp(counts.label_offsets[index]) + 1e-300
    q /= q.sum(axis=2, keepdims=True)

    totals = labels.sum(axis=1, keepdims=True)
    trials = np.maximum(totals.round(), 1)
    simulated = rng.multinomial(trials[:, 0].astype(np.int64), q) * totals / trials
    weights = totals[:, 0] * (q * (1 - q)).mean(axis=0).sum(axis=1) + 1e-300
    trend = log_probabilities - np.average(log_probabilities, 0, weights)
    differences = simulated - labels
    differences = np.column_stack([differences.sum(axis=1), (differences * trend).sum(axis=(1, 2))])
    # Take the larger tail probability: simulated (small counts) or normal (extreme counts).
    tails = np.minimum((differences >= -1e-9).mean(axis=0), (differences <= 1e-9).mean(axis=0))
    z_scores = (np.abs(differences.mean(axis=0)) - 0.5) / (differences.std(axis=0) + 1e-9)
    tails = np.maximum(tails, ndtr(-z_scores))[int(labels.shape[1] == 2) :]
    return LabelTest(
        min(2 * len(tails) * float(tails.min()), 1.0),
        bool(tails.argmin() == len(tails) - 1),
        labels.sum(axis=0) / labels.sum(),
        simulated.sum(axis=1).mean(axis=0) / labels.sum(),
    )
