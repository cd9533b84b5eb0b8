"""The distributions of the observed counts, which may be fractional.

PyMC's versions require integer counts, but effective counts are not.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_prior.inference.symbolic import Tensor, compute_log_rising_factorial
from bayes_prior.prevalence.equations import draw_dirichlet, normalize_weights
from bayes_prior.prevalence.model_data import ShiftData


def observe_multinomial(
    name: str, weights: Tensor, counts: Tensor, dims: tuple[str, ...]
) -> Tensor:
    """Add a multinomial along the last axis, with shares in proportion to positive `weights`."""
    return pm.CustomDist(
        name,
        counts.sum(axis=-1),
        weights,
        logp=_compute_multinomial_logp,
        random=_draw_multinomial,
        signature="(),(j)->(j)",
        observed=counts,
        dims=dims,
    )


def observe_dirichlet_multinomial(
    name: str, concentration: Tensor, counts: Tensor, dims: tuple[str, ...]
) -> Tensor:
    """Add DirichletMultinomial(total, `concentration`) along the last axis."""
    return pm.CustomDist(
        name,
        counts.sum(axis=-1),
        concentration,
        logp=_compute_dirichlet_multinomial_logp,
        random=_draw_dirichlet_multinomial,
        signature="(),(j)->(j)",
        observed=counts,
        dims=dims,
    )


def observe_verdicts(
    name: str, probabilities: Tensor, confusion: Tensor, data: ShiftData
) -> Tensor:
    """Add Dawid and Skene's (1979) distribution: raters are independent given a row's class.

    `probabilities` are by term and class, and `confusion` by rater, class and verdict. A term is
    one pattern of verdicts in one cell of a group, and its log density is multiplied by its count.
    A verdict where `data.is_rated` is 0 is ignored.
    """
    return pm.CustomDist(
        name,
        probabilities,
        confusion,
        data.is_rated,
        data.rating_counts,
        logp=_compute_verdicts_logp,
        random=_draw_verdicts,
        signature="(k),(r,k,v),(r),()->(r)",
        dtype="int64",
        observed=data.rating_verdicts,
        dims=("term", "rater"),
    )


def _compute_verdicts_logp(
    verdicts: Tensor, probabilities: Tensor, confusion: Tensor, is_rated: Tensor, counts: Tensor
) -> Tensor:
    log_confusion = pt.log(confusion[0]).dimshuffle(0, 2, 1)  # PyMC added an axis for the terms.
    by_rater = log_confusion[pt.arange(verdicts.shape[1]), verdicts]
    likelihoods = pt.exp((is_rated[..., None] * by_rater).sum(axis=1))
    return counts * pt.log((probabilities * likelihoods).sum(axis=1))


def _draw_verdicts(
    probabilities: np.ndarray,
    confusion: np.ndarray,
    is_rated: np.ndarray,
    counts: np.ndarray,
    rng: np.random.Generator,
    size: tuple[int, ...] | None,
) -> np.ndarray:
    classes = rng.multinomial(1, probabilities, size).argmax(axis=-1)
    by_class = confusion.reshape(confusion.shape[-3:]).swapaxes(0, 1)
    return rng.multinomial(1, by_class[classes]).argmax(axis=-1) * (is_rated > 0)


def _compute_multinomial_logp(counts: Tensor, total: Tensor, weights: Tensor) -> Tensor:
    return (
        (counts * pt.log(weights)).sum(axis=-1)
        - total * pt.log(weights.sum(axis=-1))
        + _compute_log_coefficient(counts, total)
    )


def _compute_dirichlet_multinomial_logp(counts: Tensor, total: Tensor, alpha: Tensor) -> Tensor:
    return (
        compute_log_rising_factorial(alpha, counts).sum(axis=-1)
        - compute_log_rising_factorial(alpha.sum(axis=-1), total)
        + _compute_log_coefficient(counts, total)
    )


def _compute_log_coefficient(counts: Tensor, total: Tensor) -> Tensor:
    return pt.gammaln(total + 1) - pt.gammaln(counts + 1).sum(axis=-1)


def _draw_multinomial(
    total: np.ndarray, weights: np.ndarray, rng: np.random.Generator, size: tuple[int, ...] | None
) -> np.ndarray:
    totals = np.round(total).astype(np.int64)
    return rng.multinomial(totals, normalize_weights(weights), size).astype(float)


def _draw_dirichlet_multinomial(
    total: np.ndarray, alpha: np.ndarray, rng: np.random.Generator, size: tuple[int, ...] | None
) -> np.ndarray:
    alpha = alpha if size is None else np.broadcast_to(alpha, (*size, alpha.shape[-1]))
    return _draw_multinomial(total, draw_dirichlet(alpha, rng), rng, size)
