"""The fixed-odds likelihood (3.1) of Saerens and others (2002), and its maximum.

It treats the population's scores as a mixture of known class densities, whose weights are the
prevalences. `bayes_prior.reference` defines term, root and coreset, and cites the paper.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq, nnls
from scipy.special import expit

from bayes_prior.reference.terms import Terms

_MIN_DENSITY_RANGE = 5e-7
"""A smaller difference between class densities is treated as float32 rounding error."""
_MIN_ROWS_PER_CONSTRAINT = 5
"""With fewer rows in a coreset for each sum that it matches, positive weights may not exist."""
_MAX_CLASSES_WITH_ALL_PAIRS = 12


@dataclass(frozen=True)
class MixtureLikelihood:
    """Σ counts · log(densities · prevalences). A labelled row is a term with one nonzero density.

    Attributes
    ----------
    densities
        The densities by term and class, scaled so that each term's sum is 1.
    counts
        The effective number of rows that each term represents.
    """

    densities: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_terms(cls, terms: Terms) -> MixtureLikelihood:
        return cls(np.column_stack(terms.densities[::-1]), terms.counts)

    def add_labels(self, label_counts: np.ndarray) -> MixtureLikelihood:
        """This likelihood with `label_counts` rows of each class."""
        is_present = label_counts > 0
        return MixtureLikelihood(
            np.vstack([self.densities, np.eye(len(label_counts))[is_present]]),
            np.append(self.counts, label_counts[is_present]),
        )

    def scale_densities(self, factors: np.ndarray) -> MixtureLikelihood:
        """This likelihood with each class's density multiplied by its factor."""
        scaled = self.densities * factors
        return MixtureLikelihood(scaled / scaled.sum(axis=1, keepdims=True), self.counts)

    def compute_log_likelihood(self, prevalences: np.ndarray) -> np.ndarray:
        """The log likelihood of class shares along the last axis, up to a constant."""
        return np.log(prevalences @ self.densities.T) @ self.counts

    @cached_property
    def root(self) -> np.ndarray:
        """The class shares that solve (2.3), or else lie at the boundary.

        NaN if the premise of Theorem 2.5 fails: all classes have the same density on every row.
        """
        class_count = self.densities.shape[1]
        if not (np.ptp(self.densities, axis=1) > _MIN_DENSITY_RANGE).any():
            return np.full(class_count, np.nan)
        if class_count > 2:
            return maximize_likelihood(self.densities, self.counts)
        # This is (F(p) - 1) / (1 - p), which lacks the root that F - 1 always has at p = 1.
        weights = self.counts * (self.densities @ [-1, 1])
        share = find_zero(lambda x: weights @ (1 / (self.densities @ expit([-x, x]))), 34)
        return np.array([1 - share, share])


def find_zero(function: Callable[[float], float], max_log_odds: float) -> float:
    """Return the share at whose log odds the decreasing `function` is 0.

    It is 0 or 1 if there is no zero within ±`max_log_odds`.
    """
    if function(-max_log_odds) <= 0:
        return 0.0
    if function(max_log_odds) >= 0:
        return 1.0
    return float(expit(brentq(function, -max_log_odds, max_log_odds, xtol=1e-14, rtol=1e-14)))


def compute_total_odds_function(terms: Terms, shares: np.ndarray) -> np.ndarray:
    """F(p) of Lemma 4.1, the mean of 1 / (p + (1 - p) λ₀), at each p in `shares`."""
    positive, negative = terms.densities
    mixed = np.outer(shares, positive) + np.outer(1 - shares, negative)
    return positive / mixed @ terms.counts / terms.counts.sum()


def maximize_likelihood(densities: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The prevalences that maximise the Saerens likelihood. An absent class gets exactly 0."""
    weights = counts / counts.sum()

    def compute_objective(shares: np.ndarray) -> float:
        return weights @ np.log(np.maximum(densities @ shares, 1e-300)) - shares.sum()

    shares = weights @ densities
    for _ in range(100):
        # An EM step first: it cannot overshoot, and keeps every row's density positive.
        shares = shares * (weights / (densities @ shares) @ densities)
        step = compute_newton_step(densities, weights, shares)
        if np.abs(step).max() < 1e-12:
            break
        min_objective = compute_objective(shares) - 1e-14
        while (
            compute_objective(shares + step) < min_objective
            or (densities @ (shares + step)).min() <= 0
        ):
            step /= 2
        shares = shares + step
    return (shares + step) / (shares + step).sum()


def compute_newton_step(
    densities: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
    gradient: np.ndarray | None = None,
) -> np.ndarray:
    """The Newton step that keeps shares non-negative, for `gradient` or else the likelihood's.

    Subtracting the sum of the shares from the mean log likelihood makes them add to 1 at its
    maximum, so only the bounds at 0 remain, and the step is a non-negative least squares problem.
    """
    ratios = densities / (densities @ shares)[:, None]
    gradient = weights @ ratios - 1 if gradient is None else gradient
    hessian = ratios.T * weights @ ratios
    factor = np.linalg.cholesky(hessian + np.diag(1e-12 * (hessian.diagonal() + 1)))
    target = factor.T @ shares + np.linalg.solve(factor, gradient)
    free = nnls(factor.T, target, maxiter=100 * len(shares))[0] > 0
    # Solving again for the step itself keeps its precision when it is small relative to `shares`.
    step, free_factor = -shares, factor[free]
    step[free] = np.linalg.solve(
        free_factor @ free_factor.T, gradient[free] + free_factor @ (shares[~free] @ factor[~free])
    )
    return np.maximum(step, -shares)


def build_coreset(
    densities: np.ndarray,
    counts: np.ndarray,
    root: np.ndarray,
    size: int,
    *,
    is_streaming: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and weights of about `size` rows that approximate the log likelihood.

    Binning fails in high dimensions, so rows are sampled, with influential ones more likely. They
    are reweighted to match the gradient and the Hessian at `root`, or only the Hessian's diagonal
    above 12 classes. If `is_streaming`, later rows may move the root, so they also match the
    gradient at equal prevalences where `size` allows.
    """
    class_count, all_rows = len(root), np.arange(len(counts))
    if len(counts) <= size:
        return all_rows, counts
    ratios = densities / (densities @ root)[:, None] - 1
    influence = counts * (ratios**2 @ (1 / (counts @ ratios**2 + 1e-9)))
    inclusion = np.minimum(
        size / 2 * (influence / (influence.sum() or 1) + counts / counts.sum()), 1
    )
    # Systematic sampling in a fixed order needs no random numbers, and spreads the rows evenly.
    order = np.argsort(densities.argmax(axis=1) + densities.max(axis=1) / 2)
    kept = order[np.diff(np.floor(np.cumsum(inclusion[order]) + 0.5), prepend=0) > 0]

    first, second = (
        np.triu_indices(class_count)
        if class_count <= _MAX_CLASSES_WITH_ALL_PAIRS
        else np.diag_indices(class_count)
    )
    kept_ratios = ratios[kept]
    features = np.column_stack(
        [np.ones(len(kept)), kept_ratios, kept_ratios[:, first] * kept_ratios[:, second]]
    )
    target = np.concatenate(
        [[counts.sum()], counts @ ratios, (ratios.T * counts @ ratios)[first, second]]
    )
    if is_streaming and size >= _MIN_ROWS_PER_CONSTRAINT * (len(target) + class_count):
        uniform = densities / densities.mean(axis=1, keepdims=True)
        features, target = np.hstack([features, uniform[kept]]), np.append(target, counts @ uniform)
    weights = counts[kept] / inclusion[kept]
    scale = np.sqrt(weights @ features**2) + 1e-300
    features, target = features / scale, target / scale
    for _ in range(50):
        residual = target - weights @ features
        if np.abs(residual).max() < 1e-12 * np.sqrt(counts.sum()):
            return kept, weights
        step = features @ np.linalg.lstsq(features.T * weights @ features, residual, rcond=1e-13)[0]
        weights = weights * np.exp(step / max(1, np.abs(step).max() / 2))
    return all_rows, counts  # No convergence: keep all rows, which is exact but slower.
