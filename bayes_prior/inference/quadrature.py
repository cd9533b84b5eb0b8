"""Numerical integration of a model's log density, in place of Markov chains."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit, gammaincinv, logsumexp, ndtr, ndtri

from bayes_prior.inference.program import Program

BOUNDARY_LOGIT = 20.0
"""A mode beyond this logit is within 2e-9 of 0 or 1, and is treated as on the boundary."""
_GRID_SIZE = 1025
_NEGLIGIBLE_LOG_DENSITY = 30.0
"""The grid omits the region where the log density is more than this below its maximum."""
_POINTS_PER_ROUND = 4096
_MAX_ROUNDS = 12
_TARGET_EFFECTIVE_POINTS = 2000
_DEGREES_OF_FREEDOM = 10
"""The degrees of freedom of the Student's t proposals in `integrate_by_importance`."""


@dataclass(frozen=True)
class Grid:
    """The distribution of a probability, with its `mean` and `sd`.

    `normal_scores` is the standard normal quantile of the CDF at each of the increasing `logits`.
    """

    logits: np.ndarray
    normal_scores: np.ndarray
    mean: float
    sd: float

    def quantile(self, levels: np.ndarray | float) -> np.ndarray:
        return expit(np.interp(ndtri(levels), self.normal_scores, self.logits))

    def cdf(self, logits: np.ndarray) -> np.ndarray:
        return ndtr(np.interp(logits, self.logits, self.normal_scores))

    def draw_stratified(self, count: int) -> np.ndarray:
        """Return the medians of `count` strata of equal probability, in increasing order."""
        return self.quantile((np.arange(count) + 0.5) / count)


def integrate_on_grid(
    compute_log_density: Callable[[np.ndarray], np.ndarray],
    tail_rates: tuple[float, float] = (1, 1),
) -> Grid:
    """Integrate a density of log odds, on a grid that is fine at its mode and spans both tails.

    `tail_rates` are lower bounds on the exponential decay rates of the left and right tails.
    """
    # Refine a coarse grid around its maximum until it resolves the mode.
    logits = np.linspace(-32, 32, 33)
    for _ in range(12):
        log_densities = compute_log_density(logits)
        index = int(np.clip(log_densities.argmax(), 1, len(logits) - 2))
        mode, spacing = logits[index], logits[1] - logits[0]
        curvature = 2 * log_densities[index] - log_densities[index - 1] - log_densities[index + 1]
        if curvature < 4:
            break
        logits = np.linspace(mode - spacing, mode + spacing, 17)
    # The final grid is uniform in `nodes`, where logit = mode + scale * sinh(node).
    scale = 2 * spacing / np.sqrt(max(curvature, 1))
    limits = np.minimum(abs(mode) + 30 / np.minimum(tail_rates, 1), 600)
    lower, upper = np.arcsinh((limits * [-1, 1] - mode) / scale)
    nodes = np.linspace(lower, upper, 49)
    log_densities = compute_log_density(mode + scale * np.sinh(nodes))
    has_mass = log_densities > log_densities.max() - _NEGLIGIBLE_LOG_DENSITY
    first, last = np.flatnonzero(has_mass)[[0, -1]]
    nodes = np.linspace(nodes[max(first - 1, 0)], nodes[min(last + 1, 48)], _GRID_SIZE)
    logits = mode + scale * np.sinh(nodes)
    log_densities = compute_log_density(logits)
    mass = np.exp(log_densities - log_densities.max()) * np.cosh(nodes)
    mass /= mass.sum()
    # The trapezoid rule with its Euler-Maclaurin correction, summed from the nearer tail.
    correction = np.gradient(mass) / 12
    cdf = np.cumsum(mass) - mass / 2 - correction
    survival = np.cumsum(mass[::-1])[::-1] - mass / 2 + correction
    scores = np.sign(survival - cdf) * ndtri(np.minimum(cdf, survival).clip(1e-300, 0.5))
    probabilities = expit(logits)
    mean = float(mass @ probabilities)
    sd = float(np.sqrt(mass @ (probabilities - mean) ** 2))
    return Grid(logits, np.maximum.accumulate(scores), mean, sd)


def integrate_by_importance(
    program: Program, pilot_points: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return points and normalized weights from adaptive quasi-Monte Carlo integration.

    Each round adds a Student's t proposal, and all points are weighted by the mixture of all
    proposals (Cornuet and others 2012). The first is fitted to `pilot_points`, and each later one
    to the pilot points nearest to the point of highest weight (Raftery and Bao 2010).
    """
    from scipy.stats import qmc

    size = pilot_points.shape[1]
    sobol = qmc.Sobol(size + 1, rng=rng)
    covariance = np.atleast_2d(np.cov(pilot_points.T))
    proposals: list[tuple[np.ndarray, np.ndarray]] = []
    points, log_densities, log_mixture = np.empty((0, size)), np.empty(0), np.empty(0)
    neighbours, centre = pilot_points, pilot_points.mean(axis=0)
    for _ in range(_MAX_ROUNDS):
        proposal_covariance = (np.atleast_2d(np.cov(neighbours.T)) + covariance) / 2
        proposals.append((centre, np.linalg.cholesky(proposal_covariance)))
        uniforms = sobol.random(_POINTS_PER_ROUND).clip(1e-12, 1 - 1e-12)
        gamma_shape = _DEGREES_OF_FREEDOM / 2
        scales = np.sqrt(gamma_shape / gammaincinv(gamma_shape, uniforms[:, :1]))
        new_points = centre + scales * ndtri(uniforms[:, 1:]) @ proposals[-1][1].T
        log_mixture = np.append(
            np.logaddexp(log_mixture, _compute_student_log_density(points, *proposals[-1])),
            logsumexp([_compute_student_log_density(new_points, *x) for x in proposals], axis=0),
        )
        points = np.vstack([points, new_points])
        log_densities = np.append(log_densities, program.compute_log_densities(new_points))
        log_weights = np.nan_to_num(log_densities, nan=-np.inf) - log_mixture
        weights = np.exp(log_weights - logsumexp(log_weights))
        if 1 / (weights @ weights) >= _TARGET_EFFECTIVE_POINTS:
            break
        max_weight_point = points[weights.argmax()]
        distances = -_compute_student_log_density(pilot_points, max_weight_point, proposals[0][1])
        neighbours = pilot_points[np.argsort(distances)[: len(pilot_points) // 4]]
        centre = (max_weight_point + neighbours.mean(axis=0)) / 2
    return points, weights


def _compute_student_log_density(
    points: np.ndarray, centre: np.ndarray, cholesky_factor: np.ndarray
) -> np.ndarray:
    """Return the multivariate Student's t log density at each row of `points`, up to a constant."""
    standardized = solve_triangular(cholesky_factor, (points - centre).T, lower=True)
    exponent = (_DEGREES_OF_FREEDOM + len(centre)) / 2
    log_kernel = -exponent * np.log1p((standardized**2).sum(axis=0) / _DEGREES_OF_FREEDOM)
    return log_kernel - np.log(cholesky_factor.diagonal()).sum()
