"""Compression of any number of relative odds to about a hundred weighted likelihood terms.

A row adds log(p + (1 - p) λ) to the log likelihood, which is smooth in log λ. So log λ is binned,
each bin stores its first eight moments, and these define a Gauss quadrature rule of up to four
points. Moments add across batches. A bin with at most four distinct values is recovered exactly.

A *term* is one such point with its weight. A *summary* is the result of `compute_bin_moments`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

_BIN_WIDTH = 0.5
_BINS_PER_SIDE = 80
_POINTS_PER_BIN = 4
_BIN_CENTRES = _BIN_WIDTH * np.arange(-_BINS_PER_SIDE, _BINS_PER_SIDE + 1)
_BIN_EDGES = _BIN_WIDTH * (np.arange(-_BINS_PER_SIDE, _BINS_PER_SIDE + 2) - 0.5)
"""The bin edges in log λ. A summary's last four entries are for the rows outside them."""


@dataclass(frozen=True)
class Terms:
    """Values of log λ₀, possibly infinite, and the number of rows that each represents."""

    log_relative_odds: np.ndarray
    counts: np.ndarray

    @property
    def densities(self) -> tuple[np.ndarray, np.ndarray]:
        """The positive and the negative class's densities, scaled to add to 1."""
        return expit(-self.log_relative_odds), expit(self.log_relative_odds)

    def compute_mean(self, values: np.ndarray) -> float:
        return float(self.counts @ values / self.counts.sum())

    def __add__(self, other: Terms) -> Terms:
        log_relative_odds = np.concatenate([self.log_relative_odds, other.log_relative_odds])
        return build_terms(log_relative_odds, np.concatenate([self.counts, other.counts]))


def build_terms(log_relative_odds: np.ndarray, counts: np.ndarray) -> Terms:
    """Return the terms whose `counts` are positive."""
    return Terms(log_relative_odds[counts > 0], counts[counts > 0])


def compute_bin_moments(log_relative_odds: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return each bin's moments, flattened, and then four sums over the rows outside the bins.

    Those are the weight below and above the bins, the weighted sum of 1/λ below, and of λ above.
    """
    # Sorting makes every bin a contiguous slice, which is the fastest to sum.
    if weights is None:
        values, weights = np.sort(log_relative_odds), np.ones(len(log_relative_odds))
    else:
        order = np.argsort(log_relative_odds)
        order = order[weights[order] > 0]
        values, weights = log_relative_odds[order], weights[order]
    cuts = np.searchsorted(values, _BIN_EDGES)
    first, last, sizes = cuts[0], cuts[-1], np.diff(cuts)
    with np.errstate(over="ignore"):
        tail_sums = [
            weights[:first].sum(),
            weights[last:].sum(),
            weights[:first] @ np.exp(-values[:first]),
            weights[last:] @ np.exp(values[last:]),
        ]
    moments = np.zeros((len(_BIN_CENTRES), 2 * _POINTS_PER_BIN))
    if (used := np.flatnonzero(sizes)).size:
        offset = values[first:last] - np.repeat(_BIN_CENTRES, sizes)
        power, starts = weights[first:last], cuts[used] - first
        for degree in range(2 * _POINTS_PER_BIN):
            moments[used, degree] = np.add.reduceat(power, starts)
            power *= offset
    return np.append(moments, tail_sums)


def build_gauss_terms(summary: np.ndarray) -> Terms:
    """Convert moments to terms, by Chebyshev's algorithm and the Golub-Welsch eigenproblem."""
    table = summary[:-4].reshape(len(_BIN_CENTRES), -1)
    used = np.flatnonzero(table[:, 0])
    moments = table[used] / table[used, :1]
    jacobi = np.zeros((len(used), _POINTS_PER_BIN, _POINTS_PER_BIN))
    is_active = np.ones((len(used), _POINTS_PER_BIN), dtype=bool)
    previous_row, row = np.zeros_like(moments), moments
    diagonal, squared_off_diagonal = moments[:, 1], np.zeros(len(used))
    jacobi[:, 0, 0] = diagonal
    for k in range(1, _POINTS_PER_BIN):
        next_row = (
            np.roll(row, -1, axis=1)
            - diagonal[:, None] * row
            - squared_off_diagonal[:, None] * previous_row
        )
        # In a bin with at most k distinct values, the residual moment is rounding error.
        is_active[:, k] = is_active[:, k - 1] & (next_row[:, k] > 1e-12 * moments[:, 2 * k])
        next_row[~is_active[:, k]] = 1
        squared_off_diagonal = next_row[:, k] / row[:, k - 1]
        diagonal = next_row[:, k + 1] / next_row[:, k] - row[:, k] / row[:, k - 1]
        jacobi[:, k, k] = np.where(is_active[:, k], diagonal, 1)
        jacobi[:, k, k - 1] = np.sqrt(np.where(is_active[:, k], squared_off_diagonal, 0))
        previous_row, row = row, next_row
    nodes, vectors = np.linalg.eigh(jacobi)
    log_relative_odds = _BIN_CENTRES[used, None] + nodes.clip(-_BIN_WIDTH / 2, _BIN_WIDTH / 2)
    counts = table[used, :1] * vectors[:, 0] ** 2
    return build_terms(
        np.append(log_relative_odds, [-np.inf, np.inf]), np.append(counts, summary[-4:-2])
    )


def compute_odds_means(terms: Terms, summary: np.ndarray) -> tuple[float, float]:
    """Return E[λ] and E[1/λ], with the rows outside the bins at their exact values."""
    is_finite = np.isfinite(terms.log_relative_odds)
    odds = np.exp(terms.log_relative_odds[is_finite])
    counts, total = terms.counts[is_finite], terms.counts.sum()
    mean_odds = (counts @ odds + summary[-1]) / total
    mean_inverse_odds = (counts @ (1 / odds) + summary[-2]) / total
    return float(mean_odds), float(mean_inverse_odds)


def get_bin_weights(summaries: np.ndarray) -> np.ndarray:
    """Return the weight in each bin and then in the two tails, along the last axis."""
    return np.concatenate(
        [summaries[..., : -4 : 2 * _POINTS_PER_BIN], summaries[..., -4:-2]], axis=-1
    )


def compute_bin_means(summary: np.ndarray) -> np.ndarray:
    """Return the mean of log λ₀ in each bin of `get_bin_weights`."""
    weights, offsets = summary[: -4 : 2 * _POINTS_PER_BIN], summary[1 : -4 : 2 * _POINTS_PER_BIN]
    return np.append(_BIN_CENTRES + offsets / np.where(weights > 0, weights, 1), [-np.inf, np.inf])


def locate_bins(log_relative_odds: np.ndarray) -> np.ndarray:
    """Return each value's index among the bins of `get_bin_weights`."""
    indices = np.searchsorted(_BIN_EDGES, log_relative_odds, "right") - 1
    return np.where(indices < 0, len(_BIN_CENTRES), indices + (indices == len(_BIN_CENTRES)))


def order_bins() -> np.ndarray:
    """Return the indices of the bins of `get_bin_weights`, in decreasing order of log λ₀."""
    return np.r_[len(_BIN_CENTRES) + 1, np.arange(len(_BIN_CENTRES))[::-1], len(_BIN_CENTRES)]
