"""The exact posterior for hard predictions of several classes, independent of the package."""

import numpy as np
from scipy.special import gammainc, gammaincinv

import bayes_prior as bp


def draw_exact_posterior(rng, confusion, cell_counts, prior=1.0, draw_count=100_000):
    """Importance draws of the prevalences, and their weights. `confusion` has a row per true class.

    The confusion rates and the cell probabilities are drawn from their Dirichlet posteriors, and
    give the prevalences by a linear solve. A common class's error rates into a rare cell are drawn
    from a truncated distribution, since otherwise almost every draw has a negative prevalence.
    """
    class_count, row_count = len(cell_counts), cell_counts.sum()
    shapes = confusion + min(1, (4 / class_count) ** 2)
    cell_shares = rng.dirichlet(cell_counts + 1, draw_count)
    gammas, weights = rng.gamma(shapes, size=(draw_count, *shapes.shape)), np.ones(draw_count)
    for common in np.flatnonzero(cell_counts > 0.3 * row_count):
        for cell in np.flatnonzero(cell_counts < 0.01 * row_count):
            bound = 3 * gammas[:, common, common] * cell_shares[:, cell] / cell_shares[:, common]
            mass = gammainc(shapes[common, cell], bound)
            uniforms = mass * rng.random(draw_count)
            gammas[:, common, cell] = gammaincinv(shapes[common, cell], uniforms)
            weights *= mass
    rates = gammas / gammas.sum(axis=2, keepdims=True)
    prevalences = np.linalg.solve(rates.transpose(0, 2, 1), cell_shares[..., None])[..., 0]
    is_valid = (prevalences > 0).all(axis=1)
    weights = weights[is_valid] / np.abs(np.linalg.det(rates[is_valid]))
    weights *= np.prod(prevalences[is_valid] ** (np.asarray(prior) - 1), axis=1)
    return prevalences[is_valid], weights / weights.sum()


def build_hard_reference(confusion):
    classes = np.arange(len(confusion))
    scores = np.tile(np.eye(len(classes)), (len(classes), 1))
    return bp.Reference.from_scores(scores, classes.repeat(len(classes)), counts=confusion.ravel())
