"""The equations of the dataset-shift model.

`xp` is `pytensor.tensor` while the model is built, and `numpy` when draws are summarized, so each
equation is written once. Leading axes, such as the draw, are broadcast. The last is the class,
or the cell in an array that has no class axis. models/dataset_shift defines the symbols.
"""

from types import ModuleType
from typing import Any

import numpy as np

type Array = Any
"""An array of the namespace `xp`."""

MIN_DRIFT_VARIANCE = 1e-10
"""Added to τ², so that the concentration is finite, and PyMC's log Γ of it keeps three decimals."""


def normalize_weights(weights: Array) -> Array:
    return weights / weights.sum(axis=-1, keepdims=True)


def compute_softmax(xp: ModuleType, logits: Array) -> Array:
    return normalize_weights(xp.exp(logits - logits.max(axis=-1, keepdims=True)))


def compute_density_ratios(
    xp: ModuleType, probabilities: Array, shift: Array, tilt: Array | None, features: Array
) -> Array:
    """Each cell's density in the population over that in the reference, up to a constant.

    The first factor is the Saerens mixture (3.1), and the second the covariate shift.
    """
    ratios = (probabilities * xp.exp(shift)[..., None, :]).sum(axis=-1)
    return ratios if tilt is None else ratios * xp.exp((tilt[..., None, :] * features).sum(axis=-1))


def add_unscored_rows(shares: Array, unscored_share: Array, unscored_counts: Array) -> Array:
    """Convert the scored rows' cell `shares` to those of all rows."""
    fraction = unscored_share[..., None]
    return (1 - fraction) * shares + fraction * (unscored_counts > 0)


def compute_unscored_beta(row_counts: Array, unscored_counts: Array) -> tuple[Array, Array]:
    """Return each group's numbers of unscored rows and of scored rows (`row_counts`).

    They are the parameters of the Beta distribution of its share of unscored rows.
    """
    return unscored_counts.sum(axis=-1) + 1e-9, row_counts.sum(axis=-1) + 1e-9


def compute_concentration(cell_counts: Array, visible_drift: Array) -> Array:
    """The Dirichlet concentration at which a typical cell's share has the relative error τ.

    `cell_counts` is each group's number of cells, J.
    """
    return cell_counts / (visible_drift**2 + MIN_DRIFT_VARIANCE)


def compute_concept_scale(scale: Array, growth: Array, visible_drift: Array) -> Array:
    return scale * (1 + growth * (visible_drift + 1e-20) ** 0.5)


def draw_dirichlet(concentration: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw along the last axis per leading index. Small concentrations do not underflow."""
    log_gammas = np.log(rng.standard_gamma(concentration + 1))
    log_gammas -= rng.standard_exponential(concentration.shape) / (concentration + 1e-300)
    return compute_softmax(np, log_gammas)
