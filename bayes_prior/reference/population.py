"""Reduction of a two-class population to sums that add across batches and Dask partitions.

A *summary* is the vector that a scale's `summarize_scores` returns: weights by fine cell or, for
`GivenOdds`, moments by bin. `bayes_prior.reference` defines group, entry, term and design effect.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Categories, Name, group_rows, to_key
from bayes_prior.inputs.hashing import hash_ids, hash_values
from bayes_prior.inputs.labels import encode_labels
from bayes_prior.inputs.limits import check_limit
from bayes_prior.inputs.totals import find_total_rows
from bayes_prior.reference import verdicts
from bayes_prior.reference.clusters import Clusters, GroupCorrelations, approximate_probabilities
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.grade_curves import ZeroDefaultCurve
from bayes_prior.reference.grouping import (
    CROSSED_DIMENSION,
    Layout,
    get_segment,
    order_groups,
    read_groups,
    require_rows,
)
from bayes_prior.reference.population_rows import (
    UNLABELLED,
    LabelPositions,
    Rows,
    read_label_weights,
    read_row_weights,
    sum_over_batches,
)
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.scales import GivenOdds, GradeCells, RankCells
from bayes_prior.reference.terms import (
    Terms,
    build_gauss_terms,
    compute_bin_moments,
    get_bin_weights,
)
from bayes_prior.reference.versions import split_versions

_CHUNK_ROWS = 1 << 16
"""Rows per chunk, chosen to fit the processor's cache."""

type Scale = GivenOdds | GradeCells | RankCells


@dataclass(frozen=True)
class PopulationSums:
    """Each group's name, row count and sums, by group key.

    The axes of the sums are the label state (unlabelled, negative, positive), the power of the
    weights (1, 2), and the scale's summary. With label weights, the first axis has two more
    entries: the negative and the positive labels under those weights. With ids, each group has
    `clusters`. `digests` has a hash of each batch.
    """

    dimension: str | None
    groups: dict[str, tuple[Name, float, np.ndarray]]
    digests: tuple[str, ...] = ()
    label_positions: LabelPositions = field(default_factory=LabelPositions)
    clusters: dict[str, Clusters] = field(default_factory=dict)

    def __add__(self, other: PopulationSums) -> PopulationSums:
        groups = dict(self.groups)
        for group_key, (name, row_count, sums) in other.groups.items():
            _, previous_count, previous_sums = groups.get(group_key, (name, 0, 0))
            groups[group_key] = (name, previous_count + row_count, previous_sums + sums)
        dimension = self.dimension or other.dimension
        if dimension:
            check_limit(f"{dimension}s", len(groups))
        check_limit(
            "rows (the sum of the counts)",
            int(sum(row_count for _, row_count, _ in groups.values())),
        )
        clusters = self.clusters | {
            group_key: self.clusters[group_key] + group_clusters
            if group_key in self.clusters
            else group_clusters
            for group_key, group_clusters in other.clusters.items()
        }
        id_count = sum(len(group_clusters.all_rows.ids) for group_clusters in clusters.values())
        check_limit("ids (counted once in each group)", id_count, "Fit a random sample of the ids.")
        digests = self.digests + other.digests
        label_positions = self.label_positions + other.label_positions
        return PopulationSums(dimension, groups, digests, label_positions, clusters)


@dataclass(frozen=True)
class Group:
    """One group of a two-class population, with its relative odds.

    Attributes
    ----------
    sums
        The summaries by label state and power of the weights, as in `PopulationSums`. With ids, the
        squared weights are multiplied by the design effect, which reduces every effective count.
    label_sums
        The same for the negative and the positive labels, multiplied by any label weights.
    """

    odds: Any  # A Curve or GivenOdds, depending on the reference.
    row_count: float
    sums: np.ndarray
    label_sums: np.ndarray

    def get_summary(self, state: int | None = None, *, squared: bool = False) -> np.ndarray:
        """Return the summary of the rows in one label `state`, or of all rows."""
        sums = self.sums[:, int(squared)]
        return sums.sum(axis=0) if state is None else sums[state]

    def sum_weights(self, state: int | None = None, *, squared: bool = False) -> float:
        summary = self.get_summary(state, squared=squared)
        return float(
            summary.sum() if isinstance(self.odds, Curve) else get_bin_weights(summary).sum()
        )

    @property
    def is_weighted(self) -> bool:
        return not np.array_equal(self.sums[:, 0], self.sums[:, 1])

    def compute_moments(self, state: int | None = None, *, squared: bool = False) -> np.ndarray:
        """Return the moments of log λ₀ by bin, as `compute_bin_moments` does."""
        summary = self.get_summary(state, squared=squared)
        return (
            compute_bin_moments(-self.odds.log_slope, summary)
            if isinstance(self.odds, Curve)
            else summary
        )

    def compute_terms(self, state: int | None = None, *, squared: bool = False) -> Terms:
        return build_gauss_terms(self.compute_moments(state, squared=squared))


@dataclass(frozen=True)
class Population:
    """The sorted groups. `dimension` is "segment", "period", `CROSSED_DIMENSION` or None."""

    groups: tuple[Group, ...]
    sha256: str
    dimension: str | None
    names: tuple[Name, ...]
    layout: Layout
    correlations: GroupCorrelations
    label_positions: LabelPositions


def require_reference(reference: object) -> Reference:
    if not isinstance(reference, Reference):
        raise InputError(
            f"The first argument is of type {type(reference).__name__}. It must be a Reference, "
            "such as Reference.from_scores(...).",
            parameter="reference",
        )
    if isinstance(reference.odds[0], ZeroDefaultCurve):
        raise InputError(
            "The reference has one class only: it has no defaults, so its relative odds cannot "
            "be estimated. Pool several periods, or use calibrate for its PDs."
        )
    return reference


def locate_group_odds(reference: Reference, dimension: str | None, names: list[Name]) -> np.ndarray:
    """Return each group's index in `reference.odds`."""
    names, versions = split_versions(names)
    if (reference.versions is None) == bool(versions):
        raise InputError(
            "versions= needs a reference from Reference.from_versions."
            if versions
            else "The reference has versions. Give each row's version with versions=.",
            parameter="versions",
        )
    if reference.versions is not None:
        by_group = Categories(np.arange(len(names)), list(versions))
        return by_group.locate_in(reference.versions, "version", "Add a reference for it.")
    segments = Categories(np.arange(len(names)), [get_segment(dimension, name) for name in names])
    has_segments = dimension in ("segment", CROSSED_DIMENSION)
    indices = reference.locate_segments(segments if has_segments else None)
    return np.zeros(len(names), int) if indices is None else indices


def reduce_population(reference: Reference, rows: Rows, *, compute_hash: bool = True) -> Population:
    """Sum a population by group. Its `sha256` covers the rows only if `compute_hash`."""
    total = sum_over_batches(
        rows, partial(_sum_batch, reference, compute_hash=compute_hash), PopulationSums(None, {})
    )
    entries = list(total.groups.values())
    unsorted_names = [name for name, _, _ in entries]
    require_rows(total.dimension, unsorted_names, [bool(sums.any()) for _, _, sums in entries])
    sizes = [row_count for _, row_count, _ in entries]
    order, layout = order_groups(
        total.dimension, split_versions(unsorted_names)[0], rows.periods, sizes
    )
    odds_indices = locate_group_odds(reference, total.dimension, unsorted_names)
    groups, clusters, names = [], [], []
    for index in order:
        name, row_count, sums = entries[index]
        if total.clusters:
            clusters.append(total.clusters[to_key(name)])
            sums = _apply_design_effects(sums, clusters[-1])
        group_odds = reference.odds[odds_indices[index]]
        groups.append(Group(group_odds, row_count, sums[:3], sums[-2:]))
        names.append(name)
    group_names = tuple(names) if total.dimension else ()
    return Population(
        tuple(groups),
        hash_values(
            total.digests, total.dimension, group_names, layout.time_steps[~layout.is_first_period]
        ),
        total.dimension,
        group_names,
        layout,
        GroupCorrelations.from_clusters(clusters, layout.blocks),
        total.label_positions,
    )


def _apply_design_effects(sums: np.ndarray, clusters: Clusters) -> np.ndarray:
    score_effect, label_effect = clusters.compute_design_effects()
    effects = np.ones(sums.shape[:2])
    effects[:, 1], effects[UNLABELLED, 1] = label_effect, score_effect
    return sums * effects[..., None]


def _sum_batch(reference: Reference, rows: Rows, *, compute_hash: bool) -> PopulationSums:
    """Validate one batch of rows and sum it."""
    columns.require_aligned(rows.scores, **rows.optional_columns)
    if reference.grades and rows.counts is not None:
        rows = _drop_total_rows(rows, reference.grades)
    values = reference.read_scores(rows.scores)
    row_count = len(values)
    weights, squares, counts = read_row_weights(rows, row_count)

    dimension, groups = rows.read_groups(row_count)
    odds_indices = locate_group_odds(reference, dimension, groups.names)
    if reference.versions is not None:
        _reject_missing_codes(reference, values, odds_indices[groups.codes])

    # A row's code is 3 times its group's index, plus its label state.
    states, codes = None, 3 * groups.codes if dimension else None
    if rows.labels is not None:
        labels = Categories.from_column(rows.labels, "labels", row_count, allow_missing=True)
        states = encode_labels(labels, reference.classes) + 1
        codes = 3 * groups.codes + states

    label_weights = read_label_weights(rows, states)
    totals: dict[str, tuple[Name, float, np.ndarray]] = {}
    for code, members in group_rows(codes):
        group, state = divmod(code, 3)
        scale = reference.get_scale(odds_indices[group])
        weight_sums = _summarize_rows(scale, values, weights, members)
        square_sums = (
            weight_sums if squares is weights else _summarize_rows(scale, values, squares, members)
        )
        name = groups.names[group]
        empty_sums = np.zeros((3 if label_weights is None else 5, 2, len(weight_sums)))
        _, group_size, sums = totals.get(to_key(name), (name, 0.0, empty_sums))
        group_size += len(values[members]) if counts is None else counts[members].sum()
        totals[to_key(name)] = name, group_size, sums
        sums[state] = weight_sums, square_sums
        if label_weights is not None and state != UNLABELLED:
            factor_pairs = (weights, label_weights), (squares, label_weights**2)
            sums[2 + state] = [
                _summarize_rows(
                    scale, values, factor if row_factor is None else factor * row_factor, members
                )
                for row_factor, factor in factor_pairs
            ]
    hashed_weights = None if rows.weights is None else weights
    hash_inputs = (
        values,
        counts,
        hashed_weights,
        states,
        groups if dimension else None,
        label_weights,
    )
    clusters, ids = {}, None if rows.ids is None else hash_ids(rows.ids, row_count)
    if ids is not None:
        classes = None if states is None else states - 1
        for group, members in group_rows(groups.codes):
            probabilities = approximate_probabilities(
                reference.odds[odds_indices[group]], values[members]
            )
            member_columns = (
                None if column is None else column[members]
                for column in (classes, weights, squares)
            )
            clusters[to_key(groups.names[group])] = Clusters.from_rows(
                ids[members], probabilities, *member_columns
            )
    digest = hash_values(*hash_inputs, *[ids] * (ids is not None)) if compute_hash else ""
    label_positions = LabelPositions.from_mask(
        row_count, None if states is None else states != UNLABELLED
    )
    return PopulationSums(dimension, totals, (digest,), label_positions, clusters)


def _reject_missing_codes(reference: Reference, values: np.ndarray, versions: np.ndarray) -> None:
    """Reject a -1 that means "no verdict" on its version's scale, but is a score on another's."""
    is_code = values == verdicts.MISSING_CODE
    if is_code.any():
        scales = (replace(reference, odds=(odds,)) for odds in reference.odds)
        is_code &= np.array([scale.has_missing_code for scale in scales])[versions]
        problem, remedy = "outside their version's scale", "Leave a missing score empty."
        columns.raise_for_invalid_rows(is_code, values, "scores", problem, remedy)


def _summarize_rows(
    scale: Scale, values: np.ndarray, weights: np.ndarray | None, members: np.ndarray | slice
) -> np.ndarray:
    values, weights = values[members], None if weights is None else weights[members]
    chunks = (slice(start, start + _CHUNK_ROWS) for start in range(0, len(values), _CHUNK_ROWS))
    parts = [
        scale.summarize_scores(values[chunk], None if weights is None else weights[chunk])
        for chunk in chunks
    ]
    return np.sum(parts, axis=0)


def _drop_total_rows(rows: Rows, grades: tuple[str, ...]) -> Rows:
    """Remove the rows of a table of counts by grade that are totals of its other rows."""
    row_count = len(columns.read_column(rows.scores, "grades"))
    counts = columns.read_amounts(rows.counts, "counts", row_count, integer=True)
    dimension, groups = read_groups(rows.by, rows.periods, row_count)
    group_column = rows.periods if rows.by is None else rows.by
    is_grade = ~find_total_rows(
        rows.scores,
        [counts],
        groups.codes if dimension == CROSSED_DIMENSION else group_column,
        grades,
    )
    if is_grade.all():
        return rows
    given = {"scores": rows.scores, **rows.optional_columns}
    return replace(
        rows,
        **{
            name: columns.read_column(column, name, len(is_grade))[is_grade]
            for name, column in given.items()
        },
    )
