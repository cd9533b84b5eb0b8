"""Which model a fit uses, with its data and priors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_expit

from bayes_prior.inference.program import Program
from bayes_prior.inference.quadrature import BOUNDARY_LOGIT, Grid, integrate_on_grid
from bayes_prior.prevalence import programs
from bayes_prior.prevalence.model_data import ShiftData, build_shift_data
from bayes_prior.prevalence.priors import DriftPrior
from bayes_prior.reference.count_table import CountTable
from bayes_prior.reference.mixture_likelihood import (
    MixtureLikelihood,
    compute_newton_step,
    find_zero,
)


@dataclass(frozen=True)
class Specification:
    """Everything that determines a posterior.

    Attributes
    ----------
    odds
        "fixed" for the models in `fixed_odds`. "estimated" and "drifting" for the dataset-shift
        model, without and with drift.
    alpha
        The concentrations of a Dirichlet prior on the prevalence, negatives first. If it is None,
        `drift_prior` sets that prior. If both are None, the prior is flat.
    drift_prior
        None unless `odds` is "drifting".
    """

    counts: CountTable
    likelihoods: tuple[MixtureLikelihood, ...]
    odds: str
    alpha: np.ndarray | None
    drift_prior: DriftPrior | None

    @cached_property
    def concentrations(self) -> np.ndarray:
        return np.ones(self.counts.label_counts.shape[2]) if self.alpha is None else self.alpha

    @property
    def is_standardized(self) -> bool:
        """Whether the sampler's coordinates are close to independent standard normals."""
        return self.odds != "fixed" or len(self.likelihoods) > 1

    @cached_property
    def shift_data(self) -> ShiftData:
        alpha = self.concentrations if self.drift_prior is None else self.alpha
        return build_shift_data(self.counts, alpha, self.drift_prior)

    @cached_property
    def program(self) -> Program:
        if self.odds != "fixed":
            return programs.build_shift_program(self.shift_data)
        if len(self.likelihoods) == 1:
            return programs.build_fixed_program(self.likelihoods[0], self.concentrations)
        return programs.build_grouped_fixed_program(
            self.likelihoods, self.counts, self.concentrations
        )


def integrate_fixed_odds(likelihood: MixtureLikelihood, alpha: np.ndarray) -> Grid:
    """The two-class posterior, from the log density of the PyMC model that NUTS would sample."""
    program = programs.build_fixed_program(likelihood, alpha)

    def compute_log_density(log_odds: np.ndarray) -> np.ndarray:
        # Beyond ±30 the prevalence is effectively 0 or 1, and only the prior's tail changes.
        clipped = log_odds.clip(-30, 30)
        tails = [log_expit(sign * log_odds) - log_expit(sign * clipped) for sign in (-1, 1)]
        return program.compute_log_densities(clipped[:, None]) + alpha @ tails

    return integrate_on_grid(compute_log_density, (alpha[1], alpha[0]))


def find_fixed_odds_mode(likelihood: MixtureLikelihood, alpha: np.ndarray) -> np.ndarray:
    """The mode of the PyMC model, by its own gradient. Above two classes the prior must be flat."""
    program = programs.build_fixed_program(likelihood, alpha)
    density = program.build_log_density(jacobian=False)
    if np.isnan(likelihood.root).any() and (alpha == 1).all():
        return likelihood.root
    if len(alpha) == 2:
        low, high = -BOUNDARY_LOGIT, BOUNDARY_LOGIT
        if alpha.min() < 1:  # The density may have a pole at an end, and an inner mode too.
            grid = np.linspace(low, high, 401)
            best = int(np.argmax([density(x)[0] for x in grid]))
            low, high = grid[max(best - 1, 0)], grid[min(best + 1, 400)]
        share = find_zero(lambda x: density(np.clip(x, low, high))[1][0], BOUNDARY_LOGIT)
        return np.array([1 - share, share])
    ranks = program.arrays["class_ranks"]
    shares, row_count, order = likelihood.root, likelihood.counts.sum(), np.argsort(ranks)
    for _ in range(3):
        interior_shares = np.maximum(shares, 1e-11) / np.maximum(shares, 1e-11).sum()
        gradient = density(np.log(interior_shares[order[:-1]] / interior_shares[order[-1]]))[1]
        gradient = np.append(gradient, -gradient.sum())[ranks] / (row_count * interior_shares)
        weights = likelihood.counts / row_count
        shares = interior_shares + compute_newton_step(
            likelihood.densities, weights, interior_shares, gradient
        )
    # If some classes are not identifiable, the mode is not unique: take the one nearest the root.
    values, vectors = np.linalg.eigh(likelihood.densities.T @ likelihood.densities)
    null_space = vectors[:, values < 1e-13 * values[-1]]
    return shares + null_space @ (null_space.T @ (likelihood.root - shares))
