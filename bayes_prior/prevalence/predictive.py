"""Replicated counts and pointwise log likelihoods, for checking a model against its data.

`bayes_prior.reference` defines cell, group and root.
"""

from dataclasses import dataclass

import numpy as np

from bayes_prior.prevalence import likelihood
from bayes_prior.prevalence.draws import (
    CellDraws,
    Draws,
    compute_expected_shares,
    compute_row_concentration,
)
from bayes_prior.prevalence.equations import compute_softmax, draw_dirichlet, normalize_weights
from bayes_prior.prevalence.specification import Specification
from bayes_prior.reference.count_table import CountTable

_BLOCK_SIZE = 100
"""The number of draws that are expanded to all groups, cells and classes at once."""


@dataclass(frozen=True)
class Replicates:
    """Arrays by draw. `log_likelihood` is by group and cell, and includes the cell's labels."""

    rows: np.ndarray
    labels: np.ndarray
    log_likelihood: np.ndarray
    reference_log_likelihood: np.ndarray


def replicate_counts(
    specification: Specification, draws: Draws, rng: np.random.Generator
) -> Replicates:
    """Replicate the rows and the labels. With fixed odds, `draws` has `class_prevalence` alone."""
    draw_count, counts, parts = len(next(iter(draws.values()))), specification.counts, []
    row_totals = (counts.row_counts - counts.unscored_counts).sum(axis=1).round().astype(int)
    label_totals = counts.label_counts.round().sum(axis=2).astype(int)
    for start in range(0, draw_count, _BLOCK_SIZE):
        block = {name: x[start : start + _BLOCK_SIZE].astype(float) for name, x in draws.items()}
        expand = _expand_fixed_odds if specification.odds == "fixed" else _expand_shift_model
        shares, q, *log_likelihoods = expand(specification, block, rng)
        rows = rng.multinomial(row_totals, normalize_weights(shares))
        rows += counts.unscored_counts.round().astype(int)
        labels = rng.multinomial(label_totals, q) if label_totals.any() else np.empty((len(q), 0))
        parts.append((rows, labels, *log_likelihoods))
    return Replicates(*map(np.concatenate, zip(*parts, strict=True)))


def _expand_shift_model(
    specification: Specification, draws: Draws, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    data, counts, groups = specification.shift_data, specification.counts, slice(None)
    shares, cells = compute_expected_shares(draws, data, groups), CellDraws.from_shift_draws(draws)
    if data.has_drift:
        shares = draw_dirichlet(shares * compute_row_concentration(draws, data, groups), rng)
    offsets = cells.slopes[:, counts.reference_indices, None, None] * counts.label_offsets
    return (
        shares,
        compute_softmax(np, cells.compute_logits(counts, groups) + offsets),
        likelihood.compute_cell_log_likelihoods(data, draws),
        likelihood.compute_reference_log_likelihood(data, draws),
    )


def _expand_fixed_odds(
    specification: Specification, draws: Draws, _: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Apply the mixture (3.1) to the cells. A group's terms add up to its exact log likelihood."""
    counts, p = specification.counts, draws["class_prevalence"].clip(1e-300)
    likelihoods = specification.likelihoods
    scored_counts = counts.row_counts - counts.unscored_counts
    roots = normalize_weights(np.nan_to_num([x.root for x in likelihoods], nan=1).clip(1e-9))
    # The roots are appended as a last draw.
    p = np.concatenate([p, roots[None]])
    joint = p[:, :, None, :] * _compute_cell_densities(counts, roots)
    shares, q = joint.sum(axis=3), normalize_weights(joint * np.exp(counts.label_offsets) + 1e-300)
    terms = likelihood.split_row_log_likelihood(scored_counts, shares)
    terms += (counts.label_counts * np.log(q)).sum(axis=3)
    exact = [x.compute_log_likelihood(p[:, index]) for index, x in enumerate(likelihoods)]
    # `remainder` is the log likelihood of the scores within their cells. Its difference from its
    # value at the roots is divided equally among the cells.
    remainder = counts.row_inflation * np.column_stack(exact) - terms.sum(axis=2)
    terms += (remainder - remainder[-1])[..., None] / terms.shape[2]
    return shares[:-1], q[:-1], terms[:-1], np.zeros(len(p) - 1)


def _compute_cell_densities(counts: CountTable, roots: np.ndarray) -> np.ndarray:
    """Each class's distribution over the cells, by group, cell and class.

    Without a labelled reference, they are those that the population implies at its root (2.5).
    """
    probabilities = np.exp(counts.log_probabilities)
    sizes = counts.reference.counts.sum(axis=2)[counts.reference_indices]
    if not sizes.any():
        sizes = counts.row_counts - counts.unscored_counts
        scales = np.ones_like(roots)
        for _ in range(200):  # Iterative scaling finds the class weights that give the roots.
            masses = np.einsum(
                "gj,gjk->gk", sizes, normalize_weights(probabilities * scales[:, None])
            )
            scales = normalize_weights(scales * roots / masses)
        probabilities = normalize_weights(probabilities * scales[:, None])
    table = (sizes * counts.is_scored[counts.reference_indices] + 1e-9)[..., None] * probabilities
    return table / table.sum(axis=1, keepdims=True)
