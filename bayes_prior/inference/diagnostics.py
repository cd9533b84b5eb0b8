"""Rank-normalized R-hat and effective sample size (ESS), as in Vehtari and others (2021).

The tests compare these with `arviz_stats`. That package is not used here because importing any part
of it imports xarray, and its array functions loop over the variables in Python.

Every function takes draws with axes (variable, chain, draw), and returns a value per variable.
"""

import numpy as np
from scipy.special import ndtri


def compute_diagnostics(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the R-hat, the bulk ESS and the tail ESS."""
    half_length = draws.shape[2] // 2
    split = np.concatenate([draws[:, :, :half_length], draws[:, :, -half_length:]], axis=1)
    lower, median, upper = np.quantile(draws, [0.05, 0.5, 0.95], axis=(1, 2), keepdims=True)
    normalized, folded = _normalize_ranks(split), _normalize_ranks(np.abs(split - median))
    r_hat = np.maximum(_compute_r_hat(normalized), _compute_r_hat(folded))
    tail_ess = np.minimum(compute_ess(split <= lower), compute_ess(split <= upper))
    return r_hat, compute_ess(normalized), tail_ess


def compute_ess(draws: np.ndarray) -> np.ndarray:
    """Return the ESS of the mean, by Geyer's initial monotone sequence. Chains are not split."""
    _, chain_count, length = draws.shape
    means = draws.mean(axis=2, keepdims=True)
    spectrum = np.fft.rfft(draws - means, 2 * length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    autocovariance = np.fft.irfft(power)[:, : length - length % 2] / length
    within_variance = autocovariance[:, :1] * length / (length - 1)
    total_variance = autocovariance[:, :1] + means.var(axis=1, ddof=1)
    total_variance = np.where(total_variance > 0, total_variance, np.inf)
    autocorrelation = 1 - (within_variance - autocovariance) / total_variance
    autocorrelation[:, 0] = 1
    pair_sums = np.minimum.accumulate(autocorrelation[:, ::2] + autocorrelation[:, 1::2], axis=1)
    autocorrelation_time = 2 * pair_sums.clip(min=0).sum(axis=1) - 1
    draw_count = chain_count * length
    return draw_count / np.maximum(autocorrelation_time, 1 / np.log10(draw_count))


def _normalize_ranks(draws: np.ndarray) -> np.ndarray:
    """Replace each draw by the normal score of its rank. Ties share their mean rank."""
    pooled = draws.reshape(len(draws), -1)
    draw_count = pooled.shape[1]
    possible_ranks = np.arange(2, 2 * draw_count + 1) / 2
    possible_scores = ndtri((possible_ranks - 3 / 8) / (draw_count + 1 / 4))
    scores = np.empty(pooled.shape)
    for values, row in zip(pooled, scores, strict=True):
        _, indices, tie_counts = np.unique(values, return_inverse=True, return_counts=True)
        row[:] = possible_scores[2 * np.cumsum(tie_counts) - tie_counts - 1][indices]
    return scores.reshape(draws.shape)


def _compute_r_hat(draws: np.ndarray) -> np.ndarray:
    length = draws.shape[2]
    within_variance = draws.var(axis=2, ddof=1).mean(axis=1)
    between_variance = draws.mean(axis=2).var(axis=1, ddof=1)
    return np.sqrt((length - 1) / length + between_variance / np.maximum(within_variance, 1e-300))
