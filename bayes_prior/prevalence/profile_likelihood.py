"""The standard error and the profile-likelihood interval of the root of total odds.

The root is the maximum-likelihood prevalence with fixed odds. The profile likelihood of one class's
prevalence is the likelihood maximized over the other parameters.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtri

from bayes_prior.reference.class_odds import ClassOdds, normalize_rows
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood, maximize_likelihood
from bayes_prior.reference.score_cells import Odds

_MAX_LOG_ODDS = 30.0
"""A bound beyond these log odds is at the boundary."""
_MIN_DENSITY = 1e-100


@dataclass(frozen=True)
class RootError:
    """The error of one group's root. Arrays are by class.

    Attributes
    ----------
    likelihood
        The fixed-odds likelihood of the group's scores, in effective rows.
    odds
        The relative odds whose sampling error is included, or None to take them as exact.
    """

    likelihood: MixtureLikelihood
    root: np.ndarray
    odds: Odds | None

    @cached_property
    def _interior_root(self) -> np.ndarray:
        """The root with half a row added to each class, so that no class has probability 0."""
        counts = self.root * self.likelihood.counts.sum() + 0.5
        return counts / counts.sum()

    @cached_property
    def _sampling_variances(self) -> np.ndarray:
        """The diagonal of the inverse observed information, on the simplex."""
        densities, class_count = self.likelihood.densities, len(self.root)
        basis = np.vstack([np.eye(class_count - 1), -np.ones(class_count - 1)])
        gradients = densities @ basis / (densities @ self.root).clip(_MIN_DENSITY)[:, None]
        information = gradients.T * self.likelihood.counts @ gradients
        information += np.diag(1e-12 * (information.diagonal() + 1))
        return (basis @ np.linalg.solve(information, basis.T)).diagonal()

    @cached_property
    def _reference_error(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The adjusted mean, and the variances from this class's and the other classes' rows.

        The adjusted mean is the prevalence at which the mixture of the reference's classes has the
        population's mean recalibrated probability. It differs from the root only through the
        smoothing of the odds. At a prevalence p, the sampling error of the reference's rows adds
        class_variance · p² + other_variance · (1 - p)² to its variance.
        """
        class_count, root = len(self.root), self._interior_root
        if (sample := _get_reference_sample(self.odds)) is None:
            return self.root, np.zeros(class_count), np.zeros(class_count)
        densities, counts = sample
        sizes, probabilities = counts.sum(axis=0), normalize_rows(densities * root)
        distributions = counts / sizes
        inverse = np.linalg.pinv(distributions.T @ probabilities, rcond=1e-14)
        influence = probabilities @ inverse
        # Each class gets one row of the other classes, so that no error rate is taken to be 0.
        others = (distributions.sum(axis=1, keepdims=True) - distributions) / (class_count - 1)
        smoothed = normalize_rows((counts + others).T)
        variances = (smoothed @ influence**2 - (smoothed @ influence) ** 2).clip(0) / sizes[:, None]
        other_shares = normalize_rows(root * (1 - np.eye(class_count)))
        population = normalize_rows(self.likelihood.densities * root)
        adjusted = np.average(population, axis=0, weights=self.likelihood.counts) @ inverse
        return adjusted, variances.diagonal(), (other_shares**2 * variances.T).sum(axis=1)

    def compute_standard_errors(self) -> np.ndarray:
        """NaN at the boundary, where the root is not asymptotically normal."""
        root, (_, class_variance, other_variance) = self.root, self._reference_error
        reference_variances = class_variance * root**2 + other_variance * (1 - root) ** 2
        variances = self._sampling_variances + reference_variances
        return np.where((root > 0) & (root < 1), np.sqrt(variances), np.nan)

    def compute_bounds(self, index: int, level: float) -> tuple[float, float]:
        """The interval of the class at `index`.

        The reference's error is a normal nuisance parameter that shifts the root. Profiling it out
        adds its variance to the squared distance of each fixed-odds bound, if the log likelihood
        is quadratic between the root and that bound. The variance is evaluated at the new bound,
        as in Fieller's theorem, so a weak reference gives the whole range from 0 to 1.
        """
        z_value, root = float(ndtri((1 + level) / 2)), self.root[index]
        adjusted, *variances = (values[index] for values in self._reference_error)
        class_term, other_term = z_value**2 * np.array(variances)
        adjusted = np.clip(adjusted, 0, 1)
        below, above = (self._find_distance(index, z_value, side) for side in (-1, 1))
        return (
            1 - _solve_upper_bound(1 - min(root, adjusted), below, other_term, class_term),
            _solve_upper_bound(max(root, adjusted), above, class_term, other_term),
        )

    def _find_distance(self, index: int, z_value: float, side: int) -> float:
        """The distance from the maximum at which the likelihood ratio statistic is `z_value`²."""
        likelihood = self.likelihood
        densities, maximum = likelihood.densities.clip(_MIN_DENSITY), likelihood.root
        maximum = self.root if np.isnan(maximum).any() else maximum
        maximum_densities, others = densities @ maximum, np.delete(densities, index, axis=1)

        @cache
        def compute_excess(log_odds: float) -> float:
            # With this class's share fixed, the others' proportions are again a mixture problem.
            mixed = expit(log_odds) * densities[:, [index]] + expit(-log_odds) * others
            if others.shape[1] > 1:
                mixed = mixed @ maximize_likelihood(normalize_rows(mixed), likelihood.counts)
            statistic = 2 * likelihood.counts @ np.log(maximum_densities / mixed.ravel())
            return np.sqrt(max(statistic, 0)) - z_value

        share = maximum[index]
        inner = float(logit(share).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS))
        wald_step = (
            z_value * np.sqrt(self._sampling_variances[index]) / (expit(inner) * expit(-inner))
        )
        step = float(np.clip(1.2 * wald_step, 1e-9, 8))
        while side * inner < _MAX_LOG_ODDS:
            outer = float(np.clip(inner + side * step, -_MAX_LOG_ODDS, _MAX_LOG_ODDS))
            if compute_excess(outer) > 0:
                if compute_excess(inner) < 0:
                    inner = brentq(compute_excess, inner, outer, xtol=1e-6 * step)
                return abs(expit(inner) - share)
            inner, step = outer, 2 * step
        return abs((side > 0) - share)


def _get_reference_sample(odds: Odds | None) -> tuple[np.ndarray, np.ndarray] | None:
    """A labelled reference's class densities and effective counts, both by entry and class."""
    if isinstance(odds, Curve):
        densities = expit(odds.log_slope[:, None] * [-1, 1])
        return densities, np.column_stack([odds.negatives, odds.positives])
    if isinstance(odds, ClassOdds) and odds.labels is not None:
        return odds.reference_densities, np.eye(len(odds.slopes))[odds.labels]
    return None


def _solve_upper_bound(centre: float, distance: float, a: float, b: float) -> float:
    """The largest p up to 1 with (p - centre)² ≤ distance² + a · p² + b · (1 - p)²."""

    def compute_excess(p: float) -> float:
        return p - centre - np.sqrt(distance**2 + a * p**2 + b * (1 - p) ** 2)

    return 1.0 if compute_excess(1) <= 1e-15 else brentq(compute_excess, centre, 1, xtol=1e-15)
