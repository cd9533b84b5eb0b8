"""The arrays that the dataset-shift model is built from.

`bayes_prior.prevalence` defines contrast, tilt and the reference axis. A *label cell* is a cell of
one group that has labels.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from scipy.linalg import helmert
from scipy.special import ndtri

from bayes_prior.prevalence import priors
from bayes_prior.prevalence.priors import DriftPrior
from bayes_prior.reference.count_table import CountTable

_MAX_RANK = 1 - 1e-6

type _ByReferenceCell = Annotated[np.ndarray, "reference", "cell"]
type _ByReferenceCellClass = Annotated[np.ndarray, "reference", "cell", "class"]
type _ByGroup = Annotated[np.ndarray, "group"]
type _ByTerm = Annotated[np.ndarray, "term"]
type _ByTermRater = Annotated[np.ndarray, "term", "rater"]
type _ByLabelCell = Annotated[np.ndarray, "label_cell"]


@dataclass(frozen=True, kw_only=True)
class HierarchyData:
    """The layout of the groups, and the prior on their prevalence.

    Attributes
    ----------
    basis
        Converts contrasts to classes. A contrast of 1 changes log odds by 1 in root mean square.
    class_ranks, commonest_class
        Each class's rank from the commonest, which orders the contrasts, and the class of rank 0.
    covariates
        The covariates' orthogonal components, with mean 0 and variance 1 over the groups.
    group_steps, group_has_previous
        The time since the segment's previous period, and whether that exists. None for one group.
    period_indices, period_steps, period_has_previous
        Each group's period index, and the two fields above by period. Set for segments by periods.
    group_shift_scale, group_shift_log_sd
        The prior on the scale of prior shift by group.
    prior_alpha, prior_counts
        The two parts of a Dirichlet prior on the prevalence. See `split_prior`.
    prior_weights
        The groups' weights in the prevalence that `prior_counts` observe.
    """

    basis: Annotated[np.ndarray, "class", "contrast"]
    class_ranks: Annotated[np.ndarray, "class"]
    commonest_class: int
    covariates: Annotated[np.ndarray, "group", "component"] = None  # type: ignore[assignment]
    group_steps: _ByGroup = None  # type: ignore[assignment]
    group_has_previous: _ByGroup = None  # type: ignore[assignment]
    period_indices: _ByGroup = None  # type: ignore[assignment]
    period_steps: Annotated[np.ndarray, "period"] = None  # type: ignore[assignment]
    period_has_previous: Annotated[np.ndarray, "period"] = None  # type: ignore[assignment]
    group_shift_scale: float | None = None
    group_shift_log_sd: float | None = None
    prior_alpha: np.ndarray | None = None
    prior_counts: np.ndarray | None = None
    prior_weights: _ByGroup = None  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class ShiftData(HierarchyData):
    """A `CountTable` and the priors. The arrays named `label_*` are by label cell.

    Attributes
    ----------
    is_scored, row_counts, unscored_counts
        Whether a cell holds scored rows, and the effective counts of scored and of unscored rows.
        `unscored_counts` is None if every row has a score.
    rating_label_cells, rating_verdicts, is_rated, rating_counts
        By term, which is a pattern of raters' verdicts in a label cell: that cell's index, the
        verdicts, which raters gave one, and the term's count. None for exact labels.
    confusion_alpha
        The concentrations of each rater's probabilities of the verdicts, by true class.
    tilt_features
        z: the normal scores of the cells' ranks by each class's probability, standardized over the
        reference. None without drift, as are the fields after it.
    slope_features, slope_units
        The calibrated log probabilities minus their mean weighted by p (1 - p); and U, the larger
        of 1 and the standard deviation of the calibrated log odds.
    cell_counts
        Each group's number of cells for scored rows, J.
    common_shift_scale
        The median of λ in (3). None if `prior_alpha` is the prior on the prevalence.
    """

    log_probabilities: _ByReferenceCellClass
    reference_counts: Annotated[np.ndarray, "reference", "cell_and_class"]
    is_used: _ByReferenceCell
    is_scored: _ByReferenceCell
    is_on_curve: _ByReferenceCell
    residual_scales: _ByReferenceCell
    residual_alpha: _ByReferenceCell
    cell_alpha: _ByReferenceCell
    class_log_ratios: Annotated[np.ndarray, "reference", "class"]
    slope_mean: float
    slope_sd: float
    bias_sd: float
    reference_indices: _ByGroup
    row_counts: Annotated[np.ndarray, "group", "cell"]
    label_groups: _ByLabelCell
    label_cells: _ByLabelCell
    label_references: _ByLabelCell
    label_counts: Annotated[np.ndarray, "label_cell", "class"]
    label_offsets: Annotated[np.ndarray, "label_cell", "class"]
    unscored_counts: Annotated[np.ndarray, "group", "cell"] = None  # type: ignore[assignment]
    rating_label_cells: _ByTerm = None  # type: ignore[assignment]
    rating_verdicts: _ByTermRater = None  # type: ignore[assignment]
    is_rated: _ByTermRater = None  # type: ignore[assignment]
    rating_counts: _ByTerm = None  # type: ignore[assignment]
    confusion_alpha: Annotated[np.ndarray, "rater", "class", "verdict"] = None  # type: ignore[assignment]
    tilt_features: Annotated[np.ndarray, "group", "cell", "class"] = None  # type: ignore[assignment]
    slope_features: _ByReferenceCellClass = None  # type: ignore[assignment]
    slope_units: Annotated[np.ndarray, "reference"] = None  # type: ignore[assignment]
    cell_counts: _ByGroup = None  # type: ignore[assignment]
    common_shift_scale: float | None = None
    prior_shift_log_sd: float | None = None
    covariate_shift_scale: float | None = None
    covariate_shift_log_sd: float | None = None
    tilt_ratio: float | None = None
    concept_drift_scale: float | None = None
    concept_drift_growth: float | None = None
    slope_ratio: float | None = None

    @property
    def has_drift(self) -> bool:
        return self.tilt_features is not None


@dataclass(frozen=True, kw_only=True)
class FixedOddsData:
    """One group's `MixtureLikelihood`, and the concentrations of the prior."""

    densities: Annotated[np.ndarray, "term", "class"]
    counts: Annotated[np.ndarray, "term"]
    alpha: np.ndarray


@dataclass(frozen=True, kw_only=True)
class GroupedFixedOddsData(HierarchyData):
    """The terms of all groups' likelihoods, and the group of each."""

    densities: Annotated[np.ndarray, "term", "class"]
    counts: Annotated[np.ndarray, "term"]
    term_groups: Annotated[np.ndarray, "term"]


def build_shift_data(
    table: CountTable, alpha: np.ndarray | None, drift_prior: DriftPrior | None
) -> ShiftData:
    """Build the arrays. The model has no drift if `drift_prior` is None.

    `alpha` is a Dirichlet prior on the prevalence. If it is None, `drift_prior` sets that prior.
    """
    reference = table.reference
    has_reference_rows = bool(reference.counts.any())
    slope_prior = priors.RANK_SLOPE if reference.is_ranks_only else priors.CURVE_SLOPE
    class_count = reference.counts.shape[2]
    entry_alpha = min(1, (priors.FLAT_CONFUSION_CLASSES / class_count) ** 2)
    prior_rows = priors.CELL_SHARE_PRIOR_ROWS[has_reference_rows]
    cell_alpha = np.where(
        reference.is_on_curve.any(axis=1, keepdims=True),
        prior_rows / reference.is_used.sum(axis=1, keepdims=True),
        class_count * entry_alpha,
    )
    is_scored, inflation = table.is_scored, table.row_inflation[:, None]
    is_unscored = reference.is_used & ~is_scored
    residual_alpha = np.where(reference.is_on_curve, 1.0, entry_alpha)
    # The first cell is always a label cell, because the `label_*` arrays must not be empty.
    is_listed = table.label_counts.any(axis=2)
    is_listed[0, 0] = True
    label_groups, label_cells = np.nonzero(is_listed)
    hierarchy = build_hierarchy_data(table, alpha, drift_prior)
    return ShiftData(
        **vars(hierarchy),
        **({} if drift_prior is None else _build_drift_fields(table, alpha, drift_prior)),
        **_build_rating_fields(table, is_listed),
        log_probabilities=reference.log_probabilities,
        reference_counts=reference.counts.reshape(len(reference.counts), -1),
        is_used=reference.is_used,
        is_scored=is_scored,
        is_on_curve=reference.is_on_curve,
        residual_scales=np.where(reference.is_categorical, 1, priors.CELL_RESIDUAL_SCALE),
        residual_alpha=np.where(
            is_unscored, priors.UNSCORED_ALPHA / (class_count - 1), residual_alpha
        ),
        cell_alpha=np.where(is_scored, cell_alpha, 1),
        class_log_ratios=reference.class_log_ratios,
        slope_mean=slope_prior[0],
        slope_sd=slope_prior[1],
        bias_sd=priors.CURVE_BIAS_SD * has_reference_rows,
        reference_indices=table.reference_indices,
        row_counts=(table.row_counts - table.unscored_counts) * inflation,
        unscored_counts=table.unscored_counts * inflation if table.unscored_counts.any() else None,  # type: ignore[arg-type]
        label_groups=label_groups,
        label_cells=label_cells,
        label_references=table.reference_indices[label_groups],
        label_counts=table.label_counts[is_listed] * table.label_inflation,
        label_offsets=table.label_offsets[is_listed],
    )


def _build_rating_fields(table: CountTable, is_listed: np.ndarray) -> dict[str, Any]:
    if (ratings := table.ratings) is None:
        return {}
    class_count = table.label_counts.shape[2]
    alpha = np.where(np.eye(class_count), priors.RATER_CORRECT_VERDICTS, 1 / (class_count - 1))
    if ratings.stated_errors is not None:
        alpha = 1 + ratings.stated_errors
    label_cells = np.cumsum(is_listed).reshape(is_listed.shape) - 1
    return {
        "rating_label_cells": label_cells[ratings.groups, ratings.cells],
        "rating_verdicts": ratings.verdicts.clip(0),
        "is_rated": ratings.verdicts >= 0,
        "rating_counts": ratings.counts * table.label_inflation,
        "confusion_alpha": np.tile(alpha, (len(ratings.rater_names), 1, 1)),
    }


def _build_drift_fields(
    table: CountTable, alpha: np.ndarray | None, drift_prior: DriftPrior
) -> dict[str, Any]:
    reference = table.reference
    log_probabilities = reference.log_probabilities
    joint = get_reference_table(table) * np.exp(reference.class_log_ratios)[:, None, :]
    shares = joint.sum(axis=2, keepdims=True) / joint.sum(axis=(1, 2), keepdims=True)
    probabilities, basis = np.exp(log_probabilities), build_basis(np.arange(joint.shape[2]))

    def compute_spread(features: np.ndarray) -> np.ndarray:
        """Return the root of the summed variances of the features' contrasts over the reference."""
        centred = (features - (shares * features).sum(axis=1, keepdims=True)) @ basis
        return np.sqrt((shares * centred**2).sum(axis=(1, 2), keepdims=True) + 1e-12)

    # Each cell's mid-rank among the reference's rows, by its probability of each class.
    comparisons = np.sign(probabilities[:, :, None] - probabilities[:, None])
    normal_scores = ndtri(
        0.5 + 0.5 * (shares[:, None] * comparisons).sum(axis=2).clip(-_MAX_RANK, _MAX_RANK)
    )
    tilt_features = normal_scores - normal_scores.mean(axis=2, keepdims=True)
    tilt_features /= compute_spread(tilt_features)
    uncertainty = shares * (probabilities * (1 - probabilities)).sum(axis=2, keepdims=True)
    centre = (uncertainty * log_probabilities).sum(axis=1) / uncertainty.sum(axis=1)
    # The lower bound avoids dividing by a spread near 0 when the classifier is uninformative.
    slope_units = (2 * compute_spread(log_probabilities) / np.sqrt(basis.shape[1])).clip(1)
    fields: dict[str, Any] = {
        "tilt_features": tilt_features[table.reference_indices],
        "slope_features": log_probabilities - centre[:, None, :],
        "slope_units": slope_units.ravel(),
        "cell_counts": 1.0 * table.is_scored.sum(axis=1)[table.reference_indices],
    }
    fields |= {x: float(y) for x, y in vars(drift_prior).items() if not x.startswith("prior_shift")}
    if alpha is None:
        # A reference that was drawn by class has had a prior shift of about `selection_gap`.
        fields["common_shift_scale"] = drift_prior.prior_shift_scale * np.exp(
            reference.selection_gap**2 / 2
        )
        fields["prior_shift_log_sd"] = float(drift_prior.prior_shift_log_sd)
    return fields


def build_hierarchy_data(
    table: CountTable,
    alpha: np.ndarray | None,
    drift_prior: DriftPrior | None,
) -> HierarchyData:
    """Build the group layout and priors."""
    layout, ranks = table.layout, np.argsort(np.argsort(-get_class_shares(table), kind="stable"))
    fields: dict[str, object] = {
        "basis": build_basis(ranks),
        "class_ranks": ranks,
        "commonest_class": int(ranks.argmin()),
    }
    has_groups = len(layout.segments) > 1
    if has_groups:
        scale, log_sd = priors.GROUP_SHIFT_SCALE
        if drift_prior is not None:
            scale, log_sd = drift_prior.prior_shift_scale, drift_prior.prior_shift_log_sd
        fields |= {
            "group_steps": 1.0 * layout.time_steps,
            "group_has_previous": ~layout.is_first_period,
            "group_shift_scale": float(scale),
            "group_shift_log_sd": float(log_sd),
        }
    if table.covariates is not None:
        fields["covariates"], _ = decompose_covariates(table.covariates.values)
    if layout.segments.any() and layout.periods.any():
        times = np.unique(layout.times)
        fields |= {
            "period_indices": layout.periods,
            "period_steps": np.diff(times, prepend=times[0] - 1.0),
            "period_has_previous": np.arange(len(times)) > 0,
        }
    if alpha is not None:
        variance = has_groups * priors.GROUP_SHIFT_SCALE[0] ** 2
        variance += 0 if drift_prior is None else (2 * drift_prior.concept_drift_scale) ** 2
        fields["prior_alpha"], counts = split_prior(alpha, variance)
        if counts.any():
            is_first = layout.periods == 0
            fields |= {"prior_counts": counts, "prior_weights": is_first / is_first.sum()}
    return HierarchyData(**fields)  # type: ignore[arg-type]


def decompose_covariates(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return orthogonal components with variance 1, and the map of their slopes to effects."""
    components, triangle = np.linalg.qr(values - values.mean(axis=0))
    scale = np.sqrt(len(values))
    return scale * components, scale * np.linalg.inv(triangle)


def split_prior(alpha: np.ndarray, variance: float) -> tuple[np.ndarray, np.ndarray]:
    """Split Dirichlet(`alpha`) into a weaker Dirichlet and counts that add up to it.

    The Dirichlet is the prior before drift and group effects, which add about `variance` to the log
    odds. The counts are observed after them, so a prior tighter than `variance` still holds.
    """
    excess = (alpha - 1).clip(0)
    shares = alpha / alpha.sum()
    precision = excess.sum() * np.mean(shares * (1 - shares))
    counts = excess * precision * variance / (1 + precision * variance)
    return alpha - counts, counts


def build_basis(class_ranks: np.ndarray) -> np.ndarray:
    """Helmert contrasts of each class against the commoner ones, divided by √2."""
    return -helmert(len(class_ranks)).T[class_ranks] / np.sqrt(2)


def get_reference_table(table: CountTable) -> np.ndarray:
    """Return each cell's reference rows, divided among the classes by its probabilities.

    Without a labelled reference, the population's rows are used.
    """
    reference = table.reference
    sizes = reference.counts.sum(axis=2)
    if not sizes.any():
        sizes = table.row_counts.sum(axis=0, keepdims=True)
    return (sizes + 1e-9)[..., None] * np.exp(reference.log_probabilities)


def get_class_shares(table: CountTable) -> np.ndarray:
    """The population's mean calibrated probabilities: total probability (2.1), in cells."""
    totals = np.einsum("gj,gjk->k", table.row_counts, np.exp(table.log_probabilities))
    return totals / totals.sum()
