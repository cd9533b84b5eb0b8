"""A population of any number of classes, reduced to what the models and the checks need.

`bayes_prior.reference` defines group, fine cell, root and coreset, and cites the paper.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from bayes_prior.inputs.columns import Name
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.reference import terms
from bayes_prior.reference.class_odds import normalize_rows
from bayes_prior.reference.clusters import GroupCorrelations
from bayes_prior.reference.count_table import CountTable, build_count_table, sum_binary_cells
from bayes_prior.reference.covariates import read_covariates
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.grouping import Layout, order_groups, require_rows
from bayes_prior.reference.mixture_likelihood import MixtureLikelihood, build_coreset
from bayes_prior.reference.multiclass_population import ClassGroup, sum_class_population
from bayes_prior.reference.population import Group, Population, locate_group_odds, reduce_population
from bayes_prior.reference.population_reference import build_population_reference, fit_label_curve
from bayes_prior.reference.population_rows import UNLABELLED, LabelPositions, Rows
from bayes_prior.reference.raters import read_ratings
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.score_cells import CellSums
from bayes_prior.reference.terms import Terms
from bayes_prior.reference.unscored_rows import reduce_with_unscored_rows
from bayes_prior.reference.versions import split_versions

_CORESET_ROWS_PER_CLASS = 100


@dataclass(frozen=True)
class PointEstimates:
    """The paper's point estimates, without labels. One entry per group, or per group and class.

    Attributes
    ----------
    roots, odds_means
        The root of (2.3); and two columns, E[λ₀] and E[1/λ₀], which are NaN above two classes.
    mean_probabilities, corrections
        Total probability (2.1); and three columns, its unbiased form and the two bounds on its
        bias. `mean_probabilities` is None without p₀, and `corrections` is None unless the
        reference is a labelled sample of two classes.
    """

    roots: np.ndarray
    odds_means: np.ndarray
    mean_probabilities: np.ndarray | None
    corrections: np.ndarray | None = None


@dataclass(frozen=True)
class PopulationData:
    """A population's summary statistics, with per-group fields in the order of `layout`.

    Attributes
    ----------
    likelihoods
        Each group's likelihood with fixed odds, labels included.
    binary_groups
        With two classes, each group's sums by fine cell.
    """

    reference: Reference
    dimension: str | None
    names: tuple[Name, ...]
    layout: Layout
    points: PointEstimates
    counts: CountTable
    likelihoods: tuple[MixtureLikelihood, ...]
    binary_groups: tuple[Group, ...]
    label_positions: LabelPositions
    sha256: str


def read_population(
    reference: Reference | None, rows: Rows, positive: Name, stated_errors: np.ndarray | None = None
) -> PopulationData:
    """Read in-memory, batched or Dask `rows`. `positive` is used only if `reference` is None.

    `stated_errors` is the result of `raters.read_stated_errors`.
    """
    reference = reference or build_population_reference(rows, positive)
    read_counts = _read_classes if len(reference.classes) > 2 else _read_two_classes
    population = reduce_with_unscored_rows(read_counts, reference, rows)
    reference, counts, sha256 = population.reference, population.counts, population.sha256
    if covariates := read_covariates(rows, population.names):
        counts = replace(counts, covariates=covariates)
        sha256 = hash_values(sha256, covariates.names, covariates.values)
    if ratings := read_ratings(reference, rows, counts, population.names, stated_errors):
        counts = replace(counts.forget_labels(), ratings=ratings)
        sha256 = hash_values(sha256, *vars(ratings).values())
    return replace(population, counts=counts, sha256=sha256)


def _read_two_classes(reference: Reference, rows: Rows) -> PopulationData:
    population = reduce_population(reference, rows)
    segment_indices = {id(odds): index for index, odds in enumerate(reference.odds)}
    counts = build_count_table(
        reference.odds,
        np.array([segment_indices[id(group.odds)] for group in population.groups]),
        [sum_binary_cells(group) for group in population.groups],
        np.array([group.row_count for group in population.groups]),
        population.layout,
        [population.correlations],
        is_aligned=reference.versions is not None,
    )
    if reference.origin == "population":
        reference = replace(reference, odds=(fit_label_curve(reference.odds[0], population),))
        groups = tuple(replace(group, odds=reference.odds[0]) for group in population.groups)
        population = replace(population, groups=groups)
    return PopulationData(
        reference,
        population.dimension,
        population.names,
        population.layout,
        compute_binary_points(population),
        counts,
        tuple(map(build_binary_likelihood, population.groups)),
        population.groups,
        population.label_positions,
        population.sha256,
    )


def compute_binary_points(population: Population) -> PointEstimates:
    roots, odds_means, means, corrections = [], [], [], []
    for group in population.groups:
        group_terms = terms.build_gauss_terms(moments := group.compute_moments())
        roots.append(MixtureLikelihood.from_terms(group_terms).root[1])
        odds_means.append(terms.compute_odds_means(group_terms, moments))
        if group.odds.prevalence is None or getattr(group.odds, "origin", None) == "published":
            continue
        log_odds = logit(group.odds.prevalence) - group_terms.log_relative_odds
        means.append(group_terms.compute_mean(expit(log_odds)))
        if isinstance(group.odds, Curve) and group.odds.origin == "sample":
            corrections.append(_correct_total_probability(group.odds, means[-1]))
    optional = (np.array(values) if values else None for values in (means, corrections))
    return PointEstimates(np.array(roots), np.array(odds_means), *optional)


def _correct_total_probability(curve: Curve, mean: float) -> tuple[float, float, float]:
    """The unbiased estimate, and Proposition 2.8's bounds on the bias at that prevalence."""
    p0 = curve.prevalence
    probabilities = expit(logit(p0) + curve.log_slope)
    positives, negatives = (rows / rows.sum() for rows in (curve.positives, curve.negatives))
    # The integral in (4.5) is the negatives' mean probability over p₀.
    integral = negatives @ probabilities / p0
    if (separation := (positives - negatives) @ probabilities) < 1e-9:
        return np.nan, np.nan, np.nan
    unbiased = (mean - p0 * integral) / separation
    mixture = p0 * positives + (1 - p0) * negatives
    overlap = mixture @ np.minimum(probabilities / p0, (1 - probabilities) / (1 - p0))
    distance = abs(min(max(unbiased, 0), 1) - p0)
    return unbiased, distance * min(overlap, integral), distance


def build_binary_likelihood(group: Group) -> MixtureLikelihood:
    likelihood = MixtureLikelihood.from_terms(group.compute_terms(UNLABELLED))
    labels, label_squares = (
        [group.sum_weights(k, squared=x) for k in (1, 2)] for x in (False, True)
    )
    likelihood = likelihood.add_labels(np.array(labels))
    if not group.is_weighted:
        return likelihood
    squares = MixtureLikelihood.from_terms(group.compute_terms(UNLABELLED, squared=True))
    squares = squares.add_labels(np.array(label_squares))
    # Rao and Scott's factor makes the variance of the root the design-based one.
    margin = 0.5 / (likelihood.counts.sum() ** 2 / squares.counts.sum() + 1)
    root = np.nan_to_num(likelihood.root, nan=0.5).clip(margin, 1 - margin)
    information, variance = (
        x.counts @ ((normalize_rows(x.densities * root)[:, 1] - root[1]) ** 2 + 1e-30)
        for x in (likelihood, squares)
    )
    return replace(likelihood, counts=likelihood.counts * information / variance)


def _read_classes(reference: Reference, rows: Rows) -> PopulationData:
    multiclass_population = sum_class_population(reference, rows)
    groups = list(multiclass_population.groups.values())
    unsorted_names = [group.name for group in groups]
    has_weight = [bool(group.sums.weights.any()) for group in groups]
    require_rows(multiclass_population.dimension, unsorted_names, has_weight)
    order, layout = order_groups(
        multiclass_population.dimension,
        split_versions(unsorted_names)[0],
        rows.periods,
        [group.row_count for group in groups],
    )
    groups = [groups[index] for index in order]
    names = tuple(group.name for group in groups) if multiclass_population.dimension else ()
    by_class = list(zip(*(group.clusters for group in groups), strict=True)) or [()]
    sums = [group.apply_design_effects() for group in groups]
    counts = build_count_table(
        reference.odds,
        locate_group_odds(reference, multiclass_population.dimension, [x.name for x in groups]),
        sums,
        np.array([group.row_count for group in groups]),
        layout,
        [GroupCorrelations.from_clusters(clusters, layout.blocks) for clusters in by_class],
        is_aligned=reference.versions is not None,
    )
    roots, likelihoods = zip(*map(_build_class_likelihood, groups, sums, strict=True), strict=True)
    means = normalize_rows(np.array([group.probability_sums for group in groups])).ravel()
    return PopulationData(
        reference,
        multiclass_population.dimension,
        names,
        layout,
        PointEstimates(np.concatenate(roots), np.full((len(means), 2), np.nan), means),
        counts,
        likelihoods,
        (),
        multiclass_population.label_positions,
        hash_values(
            multiclass_population.digests,
            multiclass_population.dimension,
            names,
            layout.time_steps[~layout.is_first_period],
        ),
    )


def _build_class_likelihood(
    group: ClassGroup, sums: CellSums
) -> tuple[np.ndarray, MixtureLikelihood]:
    """The root from the scores alone, and a coreset with the labels, in effective rows."""
    densities, weights, labels = group.join_batches()
    class_count, scale = densities.shape[1], sums.weights.sum() / sums.squares.sum()
    likelihood = scores_alone = MixtureLikelihood(densities, scale * weights)
    if (labels >= 0).any():
        likelihood = MixtureLikelihood(densities[labels < 0], scale * weights[labels < 0])
        likelihood = likelihood.add_labels(scale * sums.weights[:, 1:].sum(axis=0))
    size = max(_CORESET_ROWS_PER_CLASS * class_count, min(2000, 200 * class_count))
    root = np.nan_to_num(likelihood.root, nan=1 / class_count)
    coreset_indices, counts = build_coreset(likelihood.densities, likelihood.counts, root, size)
    return scores_alone.root, MixtureLikelihood(likelihood.densities[coreset_indices], counts)


def list_score_terms(groups: Sequence[Group]) -> tuple[Terms, ...]:
    """Return each two-class group's relative odds, for both labelled and unlabelled rows."""
    return tuple(group.compute_terms() for group in groups)
