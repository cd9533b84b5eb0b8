"""Class densities from a matrix of probabilities, for more than two classes.

`bayes_prior.reference` defines class densities, cell, hard predictions and unscored row.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.inputs.limits import check_limit

_PROBABILITY_FLOORS = (1e-2, 1e-4, 1e-8, 1e-16)
"""Candidate offsets added before the log. Exact zeros (random forests) need a large offset."""

_SLOPE_PRIOR_SD = 0.15
"""The prior standard deviation of a class's slope about the mean slope."""

_MAX_HARD_VARIANCE_RATIO = 0.05
"""Threshold for hard predictions, on the densities' variance within predicted classes.

It is relative to the smaller of the variance between predicted classes and the residual variance.
"""


@dataclass(frozen=True)
class ClassOdds:
    """Class densities proportional to exp(slope · log(score + floor) + bias).

    Exact probabilities have slopes of 1 and a floor of 0.

    Attributes
    ----------
    covariance
        The posterior covariance of the slopes and biases, in that order.
    scores, labels
        The rows of a labelled reference.
    stated_prevalence
        p₀, if it was stated or comes from weights or ids. `prevalence` is then the sample's.
    is_hard
        Whether the scores carry no information beyond the predicted class. The densities then come
        from the confusion matrix.
    is_from_population
        Whether there is no reference, and `prevalence` is the population's mean score.
    verdict_probabilities
        For categorical verdicts, the score of each: a row of class probabilities.
    is_categorical
        Whether the scores were fitted to the labels that the model counts. With up to 12 classes,
        the model then gives each cell independent class probabilities, so no label counts twice.
    unscored_counts
        The reference's unscored rows by class, or None if there is no cell for such rows. They
        count in `prevalence`, and are not in `scores`. An unscored row's scores are NaN.
    """

    prevalence: np.ndarray
    slopes: np.ndarray
    biases: np.ndarray
    floor: float = 0.0
    covariance: np.ndarray | None = None
    scores: np.ndarray | None = None
    labels: np.ndarray | None = None
    stated_prevalence: np.ndarray | None = None
    is_hard: bool = False
    is_from_population: bool = False
    verdict_probabilities: np.ndarray | None = None
    is_categorical: bool = False
    unscored_counts: np.ndarray | None = None

    @classmethod
    def from_prevalence(cls, prevalence: np.ndarray) -> ClassOdds:
        return cls(prevalence, np.ones(len(prevalence)), -np.log(prevalence))

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> ClassOdds:
        """Fit a slope and a bias for each class, with the slopes shrunk towards their mean."""
        class_count = scores.shape[1]
        prevalence = np.bincount(labels, minlength=class_count) / len(labels)
        one_hot = np.eye(class_count)[labels]
        prior_precision = 0.01 * np.eye(2 * class_count)
        prior_precision[:class_count, :class_count] += (
            np.eye(class_count) - 1 / class_count
        ) / _SLOPE_PRIOR_SD**2

        def compute_loss(
            parameters: np.ndarray, log_scores: np.ndarray
        ) -> tuple[float, np.ndarray]:
            fitted = softmax(
                log_scores * parameters[:class_count] + parameters[class_count:], axis=1
            )
            error = fitted - one_hot
            gradient = np.append(np.einsum("ik,ik->k", error, log_scores), error.sum(axis=0))
            label_probabilities = fitted[np.arange(len(labels)), labels]
            penalty = parameters @ prior_precision @ parameters / 2
            loss = penalty - np.log(label_probabilities + 1e-300).sum()
            return loss, gradient + prior_precision @ parameters

        def compute_hessian(parameters: np.ndarray, log_scores: np.ndarray) -> np.ndarray:
            fitted = softmax(
                log_scores * parameters[:class_count] + parameters[class_count:], axis=1
            )
            features = np.hstack([fitted * log_scores, fitted])
            blocks = [
                [np.diag((fitted * log_scores ** (i + j)).sum(axis=0)) for i in (1, 0)]
                for j in (1, 0)
            ]
            return np.block(blocks) - features.T @ features + prior_precision

        fits, parameters = [], np.repeat([1.0, 0.0], class_count)
        for floor in _PROBABILITY_FLOORS:
            log_scores = np.log(scores + floor)
            solution = minimize(
                compute_loss,
                parameters,
                (log_scores,),
                "trust-exact",
                jac=True,
                hess=compute_hessian,
            )
            parameters = solution.x
            fits.append((solution.fun, floor, parameters, np.linalg.inv(solution.hess)))
        _, floor, parameters, covariance = min(fits, key=lambda fit: fit[0])
        biases = parameters[class_count:] - np.log(prevalence)
        odds = cls(prevalence, parameters[:class_count], biases, floor, covariance, scores, labels)
        return replace(
            odds, is_hard=_is_hard_prediction(odds.compute_densities(scores), scores.argmax(axis=1))
        )

    def add_unscored_cell(self, counts: np.ndarray | None = None) -> ClassOdds:
        """Add a cell with `counts` unscored rows by class. If None, its densities are all equal."""
        if self.has_unscored_cell:
            return self
        if counts is None:
            return replace(self, unscored_counts=np.zeros(len(self.slopes)))
        sizes = self.confusion_matrix.sum(axis=1) + counts
        return replace(self, prevalence=sizes / sizes.sum(), unscored_counts=counts)

    @property
    def has_unscored_cell(self) -> bool:
        return self.unscored_counts is not None

    @cached_property
    def confusion_matrix(self) -> np.ndarray:
        """The reference's row counts by true class and predicted class."""
        assert self.scores is not None and self.labels is not None  # noqa: PT018
        class_count = len(self.slopes)
        indices = self.labels * class_count + self.scores.argmax(axis=1)
        return np.bincount(indices, minlength=class_count**2).reshape(class_count, class_count)

    @cached_property
    def reference_densities(self) -> np.ndarray:
        """The class densities of the reference's rows."""
        assert self.scores is not None
        return self.compute_densities(self.scores)

    def read_scores(self, scores: Any) -> np.ndarray:
        return columns.read_probabilities(self.read_matrix(scores))

    def read_matrix(self, scores: Any) -> np.ndarray:
        """Convert `scores` to an array with one column per class."""
        matrix = columns.read_array(scores, "scores")
        check_limit(
            "class probabilities (rows times classes)", matrix.size, "Use a sample of rows."
        )
        if matrix.shape[1:] != self.slopes.shape:
            raise InputError(
                f"The scores have shape {matrix.shape}, and the reference has {len(self.slopes)} "
                "classes. Give one column of probabilities per class, in the reference's order."
            )
        return matrix

    def compute_log_scores(self, scores: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(scores + self.floor, 1e-300))

    def compute_densities(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's class densities, normalized to sum to 1."""
        return softmax(self.compute_log_densities(scores), axis=1)

    def compute_log_densities(self, scores: np.ndarray) -> np.ndarray:
        """Return each row's log class densities, up to a constant."""
        log_densities = self._compute_scored_log_densities(scores)
        if (counts := self.unscored_counts) is None:
            return log_densities
        if counts.any():
            log_densities += np.log1p(-counts / (self.confusion_matrix.sum(axis=1) + counts))
        log_densities[np.isnan(scores[:, 0])] = np.log1p(counts / self.prevalence)
        return log_densities

    def _compute_scored_log_densities(self, scores: np.ndarray) -> np.ndarray:
        if self.is_hard:
            return np.log(normalize_rows(self.confusion_matrix).T + 1e-12)[scores.argmax(axis=1)]
        return self.compute_log_scores(scores) * self.slopes + self.biases


def _is_hard_prediction(densities: np.ndarray, predicted: np.ndarray) -> bool:
    """Return whether `densities` are nearly constant among the rows of each `predicted` class."""
    cells = np.unique(predicted, return_inverse=True)[1]
    totals = np.column_stack([np.bincount(cells, column) for column in densities.T])
    means = (totals / np.bincount(cells)[:, None])[cells]
    between_variance = means.var(axis=0).sum()
    residual_variance = (means * (1 - means)).sum(axis=1).mean()
    return bool(
        (densities - means).var(axis=0).sum()
        <= _MAX_HARD_VARIANCE_RATIO * min(between_variance, residual_variance)
    )


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to sum to 1."""
    return rows / (rows @ np.ones(rows.shape[1]))[:, None]
