"""Compute each group's prevalence, realised share and cell probabilities from sampler draws.

q is the probability of each class in a cell of a group. `bayes_prior.prevalence` defines realised
share and tilt, and says where the equations are.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from bayes_prior.prevalence import equations
from bayes_prior.prevalence.equations import compute_softmax, draw_dirichlet
from bayes_prior.prevalence.model_data import ShiftData
from bayes_prior.reference.count_table import CountTable
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood

type Draws = Mapping[str, np.ndarray]
"""A model's variables by name, with the draw as their first axis."""

_BLOCK_SIZE = 2_000_000
"""The maximum number of probabilities in memory per block."""
_DIFFERENCE_STEP = 0.01
"""The step of the central difference in `compute_component_slopes`."""


def split_groups(group_count: int, size_per_group: int) -> Iterator[slice]:
    step = max(_BLOCK_SIZE // size_per_group, 1)
    return (slice(start, start + step) for start in range(0, group_count, step))


@dataclass(frozen=True)
class CellDraws:
    """Draws of the log odds of q, as a part by reference and cell plus a part by group.

    Attributes
    ----------
    cell_logits, group_logits
        By draw, reference, cell and class; and by draw, group and class.
    slopes
        By draw and reference: the calibration slope, which applies within a cell.
    """

    cell_logits: np.ndarray
    group_logits: np.ndarray
    slopes: np.ndarray

    @classmethod
    def from_shift_draws(cls, draws: Draws) -> CellDraws:
        return cls(
            draws["reference_log_probability"] + draws.get("calibration_shape", 0),
            draws["prior_shift"] + draws.get("calibration_intercept", 0),
            draws["curve_slope"] + draws.get("slope_drift", 0),
        )

    @classmethod
    def from_fixed_odds(
        cls, prevalence: np.ndarray, counts: CountTable, sample_shares: np.ndarray
    ) -> CellDraws:
        """Apply Theorem 2.5 (iv). The cell probabilities are calibrated at `sample_shares`."""
        log_probabilities = counts.reference.log_probabilities
        return cls(
            np.broadcast_to(log_probabilities, (len(prevalence), *log_probabilities.shape)),
            np.log(prevalence.clip(1e-300) / sample_shares),
            np.ones((len(prevalence), len(log_probabilities))),
        )

    def thin_draws(self) -> CellDraws:
        """The draws that a result keeps: 1,000, or as few as 200 in a large model."""
        indices = select_draws(
            len(self.slopes), self.cell_logits[0].size + self.group_logits[0].size
        )
        return CellDraws(*(values[indices] for values in vars(self).values()))

    def compute_logits(self, counts: CountTable, groups: slice) -> np.ndarray:
        """The log odds by draw, group, cell and class."""
        by_cell = _select_references(self.cell_logits, counts.reference_indices[groups])
        return by_cell + np.asfortranarray(self.group_logits[:, groups, None, :])


def _select_references(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `values[:, indices]` in Fortran order, in which sums over a few classes are fast."""
    return values.T.take(indices, axis=-2).T


def select_draws(draw_count: int, size_per_draw: int) -> np.ndarray:
    """Return evenly spaced draw indices, the same number from each of four chains."""
    count = min(int(np.clip(_BLOCK_SIZE * 2 // size_per_draw, 200, 1000)), draw_count) // 4 * 4
    return np.arange(count) * draw_count // count


def compute_expected_shares(draws: Draws, data: ShiftData, groups: slice) -> np.ndarray:
    """Return the expected cell shares m of equation (5), by draw, group and cell."""
    indices = data.reference_indices[groups]
    ratios = equations.compute_density_ratios(
        np,
        _select_references(np.exp(draws["reference_log_probability"]), indices),
        np.asfortranarray(draws["prior_shift"][:, groups]),
        np.asfortranarray(draws["covariate_shift"][:, groups]) if data.has_drift else None,
        data.tilt_features[groups] if data.has_drift else None,
    )
    return equations.normalize_weights(
        _select_references(data.is_scored * draws["reference_share"], indices) * ratios
    )


def compute_row_concentration(draws: Draws, data: ShiftData, groups: slice) -> np.ndarray:
    tau = draws["group_visible_drift"][:, groups]
    return equations.compute_concentration(data.cell_counts[groups], tau)[..., None]


def draw_prevalence(
    draws: Draws, data: ShiftData, counts: CountTable, rng: np.random.Generator
) -> np.ndarray:
    """The prevalence by draw, group and class. Each group's cell shares are drawn here, by (7)."""
    cells, parts = CellDraws.from_shift_draws(draws), []
    for groups in split_groups(len(data.row_counts), cells.cell_logits[:, 0].size):
        shares = compute_expected_shares(draws, data, groups)
        if data.has_drift:
            alpha = shares * compute_row_concentration(draws, data, groups)
            shares = draw_dirichlet(alpha + data.row_counts[groups], rng)
        if data.unscored_counts is not None:
            sizes = equations.compute_unscored_beta(
                data.row_counts[groups], data.unscored_counts[groups]
            )
            fractions = rng.beta(*sizes, shares.shape[:2])
            shares = equations.add_unscored_rows(shares, fractions, data.unscored_counts[groups])
        q = compute_softmax(np, cells.compute_logits(counts, groups))
        parts.append(np.einsum("dgj,dgjk->dgk", shares, q))
    return np.concatenate(parts, axis=1)


def compute_component_slopes(draws: Draws, data: ShiftData) -> np.ndarray:
    """The slope of each class's log odds on each component of the covariates, by draw.

    A covariate moves the prior shift, the tilt and the calibration intercept. The slope adds what
    all three do to the prevalence of a group with the average effects, by a central difference.
    """
    slopes = {"prior_shift": draws["prior_shift_by_covariate"]}
    if data.has_drift:
        units = data.slope_units[data.reference_indices[0]]
        slopes["covariate_shift"] = tilts = draws["covariate_shift_by_covariate"]
        by_tilt = draws["tilt_weight"][:, None, None] * units * tilts
        slopes["calibration_intercept"] = draws["concept_drift_by_covariate"] + by_tilt

    def compute_log_odds(component: int, step: float) -> np.ndarray:
        perturbed = dict(draws) | {
            name: draws[name].mean(axis=1, keepdims=True) + step * values[:, [component]]
            for name, values in slopes.items()
        }
        cells = CellDraws.from_shift_draws(perturbed)
        q = compute_softmax(
            np, cells.cell_logits[:, data.reference_indices[0]] + cells.group_logits
        )
        shares = compute_expected_shares(perturbed, data, slice(1))[:, 0]
        return logit(np.einsum("dj,djk->dk", shares, q))

    differences = [
        compute_log_odds(index, _DIFFERENCE_STEP) - compute_log_odds(index, -_DIFFERENCE_STEP)
        for index in range(data.covariates.shape[1])
    ]
    return np.stack(differences, axis=-1) / (2 * _DIFFERENCE_STEP)


def draw_realised_shares(
    cells: CellDraws, counts: CountTable, rng: np.random.Generator
) -> np.ndarray:
    """Each class's share of a group's own rows: its labels, and a draw for the other rows."""
    parts, squares = [], counts.unlabelled_shares**2 / counts.unlabelled_counts.clip(1e-9)
    for groups in split_groups(len(counts.row_counts), cells.cell_logits[:, 0].size):
        slopes = cells.slopes[:, counts.reference_indices[groups], None, None]
        logits = cells.compute_logits(counts, groups) + slopes * counts.unlabelled_offsets[groups]
        q = compute_softmax(np, logits)
        means = np.einsum("gj,dgjk->dgk", counts.unlabelled_shares[groups], q)
        variances = np.einsum("gj,dgjk->dgk", squares[groups], q * (1 - q))
        parts.append(_draw_shares(means, variances, counts, groups, rng))
    return np.concatenate(parts, axis=1)


def draw_fixed_odds_shares(
    prevalence: np.ndarray,
    likelihoods: Sequence[MixtureLikelihood],
    counts: CountTable,
    rng: np.random.Generator,
) -> np.ndarray:
    """Like `draw_realised_shares` for fixed odds, with row probabilities from `likelihoods`."""
    parts = []
    for index, likelihood in enumerate(likelihoods):
        p, densities = prevalence[:, index], likelihood.densities
        inverse, row_count = 1 / (p @ densities.T + 1e-150), likelihood.counts.sum()
        means = p * (inverse * likelihood.counts @ densities) / row_count
        second_moments = p**2 * (inverse**2 * likelihood.counts @ densities**2) / row_count
        unlabelled = (means - counts.labelled_shares[index]).clip(0)
        variances = (means - second_moments) / row_count
        groups = slice(index, index + 1)
        parts.append(_draw_shares(unlabelled[:, None], variances[:, None], counts, groups, rng))
    return np.concatenate(parts, axis=1)


def _draw_shares(
    means: np.ndarray,
    variances: np.ndarray,
    counts: CountTable,
    groups: slice,
    rng: np.random.Generator,
) -> np.ndarray:
    """Add the labelled shares to scaled binomials with the unlabelled rows' mean and variance."""
    totals = counts.unlabelled_shares[groups].sum(axis=1, keepdims=True)
    rates = (means / totals.clip(1e-300)).clip(0, 1)
    trials = (totals**2 * rates * (1 - rates) / variances.clip(1e-200)).round().clip(1, 1e15)
    drawn = rng.binomial(trials.astype(np.int64), rates) / trials
    # The most frequent class is 1 minus the others, which preserves a rare class's variance.
    is_commonest = np.arange(rates.shape[2]) == rates.mean(axis=0).argmax(axis=1)[:, None]
    drawn = np.where(is_commonest, 0, drawn)
    drawn /= drawn.sum(axis=2, keepdims=True).clip(1)
    drawn += is_commonest * (1 - drawn.sum(axis=2, keepdims=True)).clip(0)
    shares = counts.labelled_shares[groups] + totals * drawn
    row_totals = counts.row_totals[groups, None]
    is_unweighted = np.isclose(counts.row_counts[groups].sum(axis=1, keepdims=True), row_totals)
    return np.where(is_unweighted, (shares * row_totals).round() / row_totals, shares.clip(0, 1))


def compute_sampling_variances(
    cells: CellDraws, counts: CountTable, *, has_drift: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return two sampling variances of the prevalence, by group and class.

    Without drift both are the inverse Fisher information of the rows and labels. With drift, the
    first is the variance of the rows' mean probability, and the second adds that of the labels. In
    a group without labels, the second is at least the inverse Fisher information.
    """
    median_cells = CellDraws(*(np.median(x, axis=0, keepdims=True) for x in vars(cells).values()))
    q = compute_softmax(np, median_cells.compute_logits(counts, slice(None))[0])
    row_count = counts.row_counts.sum(axis=1, keepdims=True)
    label_count = counts.label_counts.sum(axis=(1, 2))[:, None]
    p, second_moment = (
        np.einsum("gj,gjk->gk", counts.row_counts / row_count, x) for x in (q, q**2)
    )
    between, within = (second_moment - p**2).clip(0), p - second_moment
    fisher = (p * (1 - p)) ** 2 / (row_count * between + label_count * within + 1e-300)
    if not has_drift:
        return fisher, fisher
    from_labels = (label_count > 0) * within / np.maximum(label_count, 1)
    return between / row_count, np.maximum(
        fisher * (label_count == 0), between / row_count + from_labels
    )


def add_correlated_errors(
    prevalence: np.ndarray, variances: np.ndarray, counts: CountTable, rng: np.random.Generator
) -> np.ndarray:
    """Add the part of the sampling error that groups share through recurring ids, in log odds."""
    if not counts.error_correlations.any():
        return prevalence
    p, class_count = np.median(prevalence, axis=0), prevalence.shape[2]
    # A share near 0 has an error of at most about its own size.
    log_variances = (counts.error_correlations[:, None] * variances / (p * (1 - p)) ** 2).clip(0, 1)
    blocks = counts.layout.blocks
    noise = rng.standard_normal((len(prevalence), blocks.max() + 1, class_count))[:, blocks]
    # A class's log odds get its own noise, minus the other classes' in proportion to their shares.
    identity = np.eye(class_count)
    loadings = identity - equations.normalize_weights((1 - identity) * p[:, None, :] + 1e-300)
    noise *= np.sqrt(np.matvec(np.linalg.pinv(loadings**2), log_variances).clip(0))
    return compute_softmax(np, np.log(prevalence.clip(1e-300)) + noise)
