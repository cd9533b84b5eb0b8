"""A Bayesian penalised spline for the log odds of the positive class.

The spline is piecewise linear, and its slope is a random walk with unknown scale, the roughness.
The Laplace approximations at several values of the roughness are averaged by marginal likelihood.
"""

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit

_ROUGHNESS_GRID = (0.3, 0.7, 1.6, 4.0, 10.0)
"""Standard deviations of the change in slope over one unit of normal score, equally likely."""

_SLOPE_PRIOR_SD = 3.0
"""The prior standard deviation of the mean slope. It keeps the fit finite if the scores separate
the classes perfectly."""

_MIN_SLOPE = 1e-3


def build_basis(positions: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Return the matrix that interpolates values at `nodes` to `positions`."""
    return np.column_stack([np.interp(positions, nodes, unit) for unit in np.eye(len(nodes))])


def fit_log_odds(
    nodes: np.ndarray, design: np.ndarray, positives: np.ndarray, row_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior mean and covariance of the log odds at `nodes`."""
    node_count, gaps = len(nodes), np.diff(nodes)
    slopes = np.diff(np.eye(node_count), axis=0) / gaps[:, None]
    slope_changes = np.diff(slopes, axis=0) / np.sqrt((gaps[1:] + gaps[:-1]) / 2)[:, None]
    mean_slope = gaps @ slopes / (gaps.sum() or 1)
    values = np.full(node_count, np.log(positives.sum() / (row_counts - positives).sum()))
    fits = []
    for roughness in _ROUGHNESS_GRID:
        prior_precision = (
            np.outer(mean_slope, mean_slope) / _SLOPE_PRIOR_SD**2
            + slope_changes.T @ slope_changes / roughness**2
        )
        values, log_posterior, precision = _find_mode(
            design, positives, row_counts, prior_precision, values
        )
        log_evidence = (
            log_posterior
            - np.linalg.slogdet(precision)[1] / 2
            - len(slope_changes) * np.log(roughness)
        )
        fits.append((log_evidence, values, np.linalg.inv(precision)))
    log_evidences, means, covariances = (np.array(part) for part in zip(*fits, strict=True))
    weights = np.exp(log_evidences - log_evidences.max())
    weights /= weights.sum()
    mean = weights @ means
    between_covariance = (means - mean).T * weights @ (means - mean)
    return mean, np.tensordot(weights, covariances, 1) + between_covariance


def project_to_increasing(
    nodes: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Return the most probable strictly increasing curve under the Gaussian posterior."""
    differences = np.diff(np.eye(len(nodes)), axis=0)
    excess = differences @ mean - _MIN_SLOPE * np.diff(nodes)
    if (excess >= 0).all():
        return mean
    # The dual of the projection is a non-negative least-squares problem in the multipliers.
    cholesky_factor = np.linalg.cholesky(differences @ covariance @ differences.T)
    multipliers, _ = nnls(
        cholesky_factor.T, -np.linalg.solve(cholesky_factor, excess), maxiter=100 * len(nodes)
    )
    return np.maximum.accumulate(mean + covariance @ differences.T @ multipliers)


def _find_mode(
    design: np.ndarray,
    positives: np.ndarray,
    row_counts: np.ndarray,
    prior_precision: np.ndarray,
    point: np.ndarray,
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the mode by damped Newton steps, with the log posterior and precision there."""

    def compute_log_posterior(values: np.ndarray) -> float:
        fitted = design @ values
        return (
            positives @ fitted
            - row_counts @ np.logaddexp(0, fitted)
            - values @ prior_precision @ values / 2
        )

    log_posterior = compute_log_posterior(point)
    for _ in range(100):
        rate = expit(design @ point)
        precision = design.T * (row_counts * rate * (1 - rate)) @ design + prior_precision
        gradient = design.T @ (positives - row_counts * rate) - prior_precision @ point
        step = np.linalg.solve(precision, gradient)
        if gradient @ step < 1e-9 + 1e-13 * abs(log_posterior):
            break
        while (proposed := compute_log_posterior(point + step)) < log_posterior:
            step /= 2
        point, log_posterior = point + step, proposed
    return point, log_posterior, precision
