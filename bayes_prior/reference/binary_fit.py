"""Fitting a reference of two classes: a `Curve` for each segment of the labelled rows.

`bayes_prior.reference` defines verdict, effective count and design effect.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from bayes_prior.errors import InputError
from bayes_prior.inputs import class_order
from bayes_prior.inputs.class_order import Prevalences
from bayes_prior.inputs.columns import Categories, Column, Name, Table, group_rows, order_names
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.inputs.labels import encode_labels, resolve_binary_classes
from bayes_prior.inputs.limits import check_limit
from bayes_prior.reference import verdicts
from bayes_prior.reference.clusters import IdSums
from bayes_prior.reference.curve import Curve, compute_auc
from bayes_prior.reference.fitting import LabelledSample, ReferenceFields
from bayes_prior.reference.isolated_values import find_isolated_values
from bayes_prior.reference.scales import RankCells

_MAX_RUBRIC_SCORE = 10


def _parse_binary_scores(
    scores: Column | Table, sample: LabelledSample, is_positive: np.ndarray
) -> tuple[verdicts.ParsedScores, tuple[str, ...] | None]:
    """Return the parsed scores, and their categories unless they are numbers."""
    if scores.ndim == 1 and (categories := verdicts.find_categories(scores, sample.counts)):
        categories = verdicts.sort_categories(
            categories, scores, is_positive.astype(int), sample.normalized_weights
        )
        return verdicts.parse_column(scores, categories), categories
    values, unknown = verdicts.parse_numeric_scores(scores)
    # A rubric is a rating up to 10 in whole or half steps. On any other scale, such as a
    # scorecard's, -1 is a valid score and not the missing-value code.
    is_rubric = not ((values > _MAX_RUBRIC_SCORE) | (2 * values % 1 > 0)).any()
    if is_rubric and verdicts.has_missing_code(values):
        values = verdicts.mask_missing_code(values)
    return verdicts.ParsedScores(values, unknown), None


def fit_binary_reference(
    scores: Column | Table,
    sample: LabelledSample,
    positive: Name,
    by: Column,
    prevalence: Prevalences,
) -> ReferenceFields:
    """Fit one curve, or one for each segment in `by`."""
    classes = resolve_binary_classes(sample.labels, positive)
    is_positive = encode_labels(sample.labels, classes) == 1
    parsed, categories = _parse_binary_scores(scores, sample, is_positive)
    values, headers = parsed.values, class_order.get_headers(scores)
    failure_codes = verdicts.require_mostly_readable(
        *parsed.count_unreadable(sample.counts), categories
    )
    stated_prevalences = (
        None if prevalence is None else class_order.read_prevalences(prevalence, classes)
    )

    row_segments = None if by is None else Categories.from_column(by, "segments", len(values))
    segments: list[Name] = [None] if row_segments is None else row_segments.names
    check_limit("segments", len(segments))
    segment_rows = dict(group_rows(None if row_segments is None else row_segments.codes))
    order = order_names(segments)
    curves = []
    for index in order:
        members = segment_rows[index]
        member_columns = (
            None if x is None else x[members] for x in (sample.counts, sample.weights, sample.ids)
        )
        try:
            curves.append(_fit_rank_curve(values[members], is_positive[members], *member_columns))
        except InputError as error:
            if row_segments is None:
                raise
            raise InputError(f"Segment {segments[index]!r}: {error}") from None
    if 2 < len(categories or ()) <= verdicts.MAX_FREE_CATEGORIES:
        curves = [_fit_category_rates(curve) for curve in curves]
    if any(curve.has_unscored_cell for curve in curves):
        curves = [curve.add_unscored_cell() for curve in curves]

    segment_sizes = None
    has_design_effects = sample.ids is not None and not all(
        curve.is_sampled_by_class for curve in curves
    )
    if stated_prevalences is not None or sample.weights is not None or has_design_effects:
        row_weights = sample.row_weights
        class_weights = np.array(
            [
                np.bincount(is_positive[segment_rows[index]], row_weights[segment_rows[index]], 2)
                for index in order
            ]
        )
        if stated_prevalences is not None:
            # Sampling by class applies one sampling fraction to a class in all segments.
            class_weights = class_weights / class_weights.sum(axis=0) * stated_prevalences
        segment_sizes = tuple(class_weights.sum(axis=1).tolist())
        segment_prevalences = (class_weights[:, 1] / segment_sizes).tolist()
        curves = [
            replace(curve, stated_prevalence=value)
            for curve, value in zip(curves, segment_prevalences, strict=True)
        ]
    return ReferenceFields(
        odds=tuple(curves),
        classes=classes,
        sha256=hash_values(
            values,
            is_positive,
            sample.counts,
            sample.weights,
            row_segments,
            classes,
            stated_prevalences,
            headers,
            categories,
            *[sample.ids] * (sample.ids is not None),
        ),
        headers=headers,
        predictions=categories,
        failure_codes=failure_codes,
        segments=None if row_segments is None else tuple(segments[index] for index in order),
        segment_sizes=None if row_segments is None else segment_sizes,
    )


def _fit_category_rates(curve: Curve) -> Curve:
    """Give each category its share of positives, after adding one row at the sample prevalence."""
    rates = (curve.positives + curve.sample_prevalence) / (curve.row_counts + 1)
    return replace(curve.with_log_odds(logit(rates)), is_categorical=True)


def _fit_rank_curve(
    scores: np.ndarray,
    is_positive: np.ndarray,
    counts: np.ndarray | None,
    weights: np.ndarray | None,
    ids: np.ndarray | None,
) -> Curve:
    """Fit a curve to the ranks of `scores`, in the direction that gives an AUC of at least ½."""
    effective_counts = counts
    if counts is not None:
        if not counts.any():
            raise InputError("The reference is empty: every count or weight is 0.")
        is_used = counts > 0
        scores, is_positive, counts = scores[is_used], is_positive[is_used], counts[is_used]
        weights, ids = (None if column is None else column[is_used] for column in (weights, ids))
        effective_counts = (
            counts if weights is None else _compute_effective_counts(counts, weights, is_positive)
        )

    if not (is_scored := ~np.isnan(scores)).any():
        raise InputError("Every score is missing. Give some rows with a score.")
    isolated_values = find_isolated_values(
        scores[is_scored],
        is_positive[is_scored],
        *(None if x is None else x[is_scored] for x in (counts, effective_counts, ids)),
    )
    is_on_curve = is_scored & ~np.isin(scores, isolated_values)

    def count_classes(sign: int) -> tuple[RankCells, np.ndarray, np.ndarray, np.ndarray]:
        """Return the arguments of `Curve.fit`, for scores in the direction `sign`."""
        cells = RankCells.from_scores(
            scores[is_on_curve], sign, None if counts is None else counts[is_on_curve]
        )
        if isolated_values.size:
            cells = cells.add_knots(isolated_values)
        cells = replace(cells, has_unscored_cell=not is_scored.all())
        positives, negatives = (
            cells.summarize_scores(
                scores[rows], None if effective_counts is None else effective_counts[rows]
            )
            for rows in (is_positive, ~is_positive)
        )
        return cells, positives, negatives, np.unique(cells.locate_cells(isolated_values))

    cells, positives, negatives, isolated_cells = count_classes(1)
    scored_counts = np.array([positives, negatives])[:, : 2 * len(cells.knots) + 1]
    curve_counts = np.delete(scored_counts, isolated_cells, axis=1)
    if curve_counts.any(axis=1).all() and compute_auc(*curve_counts)[0] < 0.5:
        cells, positives, negatives, isolated_cells = count_classes(-1)
    curve = Curve.fit(cells, positives, negatives, isolated_cells)
    if ids is not None:
        curve = _refit_with_design_effects(curve, scores, is_positive, ids, counts, weights)
    elif weights is None:
        return curve
    return replace(curve, unweighted_counts=curve.cells.summarize_scores(scores, counts))


def _refit_with_design_effects(
    curve: Curve,
    scores: np.ndarray,
    is_positive: np.ndarray,
    ids: np.ndarray,
    counts: np.ndarray | None,
    weights: np.ndarray | None,
) -> Curve:
    """Refit `curve` with each class's counts divided by its design effect."""
    probabilities = curve.fitted_rates[curve.cells.locate_cells(scores)]
    unit_weights = np.ones(len(ids)) if weights is None else weights
    row_weights = unit_weights if counts is None else counts * unit_weights
    effects = [
        IdSums.from_rows(
            ids[in_class],
            [probabilities[in_class]],
            row_weights[in_class],
            (row_weights * unit_weights)[in_class],
        ).compute_design_effect()
        for in_class in (is_positive, ~is_positive)
    ]
    if curve.is_sampled_by_class:  # Keep the class sizes equal, which is how that is detected.
        effects = [max(effects)] * 2
    positives, negatives = curve.positives / effects[0], curve.negatives / effects[1]
    return Curve.fit(curve.cells, positives, negatives, curve.isolated_cells)


def _compute_effective_counts(
    counts: np.ndarray, weights: np.ndarray, is_positive: np.ndarray
) -> np.ndarray:
    """Return weighted counts, scaled so that each class sums to its effective size (Kish 1965)."""
    row_weights, classes = counts * weights, is_positive.astype(int)
    return (
        row_weights
        * np.bincount(classes, row_weights)[classes]
        / np.bincount(classes, row_weights * weights)[classes]
    )
