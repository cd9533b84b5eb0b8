"""A reference built from the population, for a fit that has labels and no reference.

A *sketch* is a small summary of the rows, from which the classes and the scale are inferred.
`bayes_prior.reference` defines cell, entry and verdict.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayes_prior.errors import InputError
from bayes_prior.inputs import class_order, columns
from bayes_prior.inputs.columns import Categories, Name, Table, to_key
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.inputs.labels import encode_labels, resolve_binary_classes
from bayes_prior.reference import verdicts
from bayes_prior.reference.class_odds import ClassOdds
from bayes_prior.reference.combiner import ScoreCombiner, read_frame
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.fitting import has_several_classes, infer_classes
from bayes_prior.reference.population import Population
from bayes_prior.reference.population_rows import Rows, read_row_weights, sum_over_batches
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.scales import RankCells

_MAX_SKETCH_LABELS = 10_000
"""About the maximum number of labelled entries that a sketch keeps from each batch."""


@dataclass(frozen=True)
class _Sketch:
    """A summary of one batch, or of several.

    Attributes
    ----------
    scores, labels, label_counts
        A sample of the labelled entries as given, and the number of rows that each represents.
    knots, knot_counts
        Quantiles of the numeric scores, and the number of rows at each.
    text_counts
        For one column, the number of rows with each value that is not a number.
    totals
        For a table, the column sums over the rows that are valid class probabilities.
    probability_excess
        The number of those rows, less the number of other rows that are not blank. If it is
        negative, the table's columns are taken as separate scores.
    """

    scores: Table
    labels: np.ndarray
    label_counts: np.ndarray
    knots: np.ndarray
    knot_counts: np.ndarray
    text_counts: Counter[str]
    totals: np.ndarray
    probability_excess: int


def build_population_reference(rows: Rows, positive: Name) -> Reference:
    """Infer the classes and the scale in one pass over `rows`, or two for several scores."""
    sketch = _sketch_population(rows)
    if not len(sketch.labels):
        raise InputError(
            "Without a reference, some rows need labels. Give labels=, or a reference."
        )
    labels = Categories.from_column(sketch.labels, "labels", None)
    if sketch.scores.ndim == 2 and sketch.probability_excess < 0:
        return _build_combined_reference(rows, sketch, labels, positive)
    if len(sketch.totals) > 2:
        return _build_probability_reference(sketch, labels, positive)
    is_text = verdicts.is_categorical(sketch.text_counts, sketch.knots)
    is_discrete = sketch.scores.ndim == 1 and verdicts.is_discrete(sketch.knots, len(labels.names))
    if is_text or (is_discrete and has_several_classes(labels, positive)):
        return _build_verdict_reference(sketch, labels, infer_classes(labels, positive))
    classes = resolve_binary_classes(labels, positive)
    values = verdicts.parse_numeric_scores(sketch.scores).values
    return _build_rank_reference(sketch, values, encode_labels(labels, classes), classes)


def fit_label_curve(rank_curve: Curve, population: Population) -> Curve:
    """Return `rank_curve` with its log slope fitted to the population's labels.

    The point estimates use that log slope. The dataset-shift model uses only the cells' ranks.
    """
    rows = np.sum([group.get_summary() for group in population.groups], axis=0)
    sums = [group.label_sums for group in population.groups]
    (negatives, positives), squares = np.sum(sums, axis=0).swapaxes(0, 1)
    effective_scale = (negatives + positives).sum() / squares.sum()
    # Half a row of each class is spread over the cells, so that labels of one class can be fitted.
    prior = 0.5 * (rank_curve.row_counts / rank_curve.row_counts.sum())
    fitted = Curve.fit(
        rank_curve.cells, effective_scale * positives + prior, effective_scale * negatives + prior
    )
    log_odds = fitted.finite_log_slope + logit(fitted.sample_prevalence)
    prevalence = float(np.average(expit(log_odds), weights=rows))
    return replace(rank_curve, log_slope=log_odds - logit(prevalence), stated_prevalence=prevalence)


def _build_rank_reference(
    sketch: _Sketch, values: np.ndarray, outcomes: np.ndarray, classes: tuple[Name, ...]
) -> Reference:
    """Cut cells at the sketch's knots. The labelled rows' `values` give only the direction."""
    knots, counts = sketch.knots, sketch.knot_counts
    if verdicts.has_missing_code(knots):
        is_score = knots != verdicts.MISSING_CODE
        knots, counts = knots[is_score], counts[is_score]
        values = verdicts.mask_missing_code(values)
    if not knots.size:
        raise InputError("Every score is missing. Check that the right column was given.")
    is_scored = ~np.isnan(values)
    outcomes, ranks = outcomes[is_scored], np.searchsorted(np.sort(knots), values[is_scored])
    is_decreasing = is_scored.any() and (outcomes - outcomes.mean()) @ ranks < 0
    cells = RankCells.from_scores(knots, -1 if is_decreasing else 1, counts)
    # Equal classes in every cell give a flat curve, of which only the cells' positions matter.
    half_counts = cells.summarize_scores(knots, counts.astype(float)) / 2
    curve = replace(Curve.fit(cells, half_counts, half_counts), origin="population")
    return Reference((curve,), classes, sha256=hash_values(classes))


def _build_probability_reference(sketch: _Sketch, labels: Categories, positive: Name) -> Reference:
    if positive is not None:
        raise InputError(
            "positive= is for two classes, and the scores have more columns. Leave it out.",
            parameter="positive",
        )
    headers, class_count = class_order.get_headers(sketch.scores), len(sketch.totals)
    classes = class_order.infer_column_classes(headers, labels)
    # A rare class may have no label yet, and labels that are column indices still identify it.
    if len(classes) < class_count and {*map(to_key, classes)} <= {*map(to_key, range(class_count))}:
        classes = list(range(class_count))
    return _build_class_reference(sketch.totals, classes)


def _build_class_reference(totals: np.ndarray, classes: Sequence[Name], **fields: Any) -> Reference:
    """Take the scores as probabilities whose mean is proportional to `totals`.

    `fields` replace those of the reference's `ClassOdds`.
    """
    totals = totals + 1e-6
    reference = Reference.from_prevalence(totals / totals.sum(), classes=classes)
    odds: ClassOdds = replace(reference.odds[0], is_from_population=True, **fields)
    return replace(reference, odds=(odds,))


def _build_verdict_reference(
    sketch: _Sketch, labels: Categories, classes: tuple[Name, ...]
) -> Reference:
    numbers = zip(map(to_key, sketch.knots.tolist()), sketch.knot_counts.tolist(), strict=True)
    verdict_counts = sum((Counter({text: size}) for text, size in numbers), sketch.text_counts)
    categories = verdicts.select_categories(verdict_counts, classes if classes[2:] else ())
    outcomes, weights = encode_labels(labels, classes), sketch.label_counts
    if len(classes) == 2:
        categories = verdicts.sort_categories(categories, sketch.scores, outcomes, weights)
    indices = verdicts.parse_column(sketch.scores, categories).values
    codes = np.nan_to_num(verdicts.parse_column([*verdict_counts], categories).values + 1)
    sizes = np.bincount(codes.astype(int), [*verdict_counts.values()], len(categories) + 1)[1:]
    if len(classes) > 2:
        shape = len(categories), len(classes)
        table = verdicts.estimate_class_probabilities(indices, outcomes, weights, shape)
        reference = _build_class_reference(
            sizes @ table, classes, verdict_probabilities=table, is_categorical=True
        )
        return replace(reference, predictions=categories)
    knots = np.arange(len(categories), dtype=float)
    sketch = replace(sketch, knots=knots, knot_counts=sizes.round().astype(int))
    reference = _build_rank_reference(sketch, indices, outcomes, classes)
    curve = reference.odds[0]
    if len(categories) > 2:  # A category without labels has no known rank.
        unlabelled_cells = curve.cells.locate_cells(np.setdiff1d(knots, indices))
        curve = replace(curve, isolated_cells=np.sort(unlabelled_cells))
    return replace(reference, odds=(curve,), predictions=categories)


def _build_combined_reference(
    rows: Rows, sketch: _Sketch, labels: Categories, positive: Name
) -> Reference:
    classes = infer_classes(labels, positive)
    outcomes = encode_labels(labels, classes)
    combiner = ScoreCombiner.fit(sketch.scores, outcomes, sketch.label_counts, len(classes))
    combined = _sketch_population(rows, combiner)
    if len(classes) > 2:
        is_in_sample = len(combiner.coefficients) == 1
        reference = _build_class_reference(combined.totals, classes, is_categorical=is_in_sample)
    else:
        reference = _build_rank_reference(combined, np.asarray(combined.scores), outcomes, classes)
    return replace(reference, combiner=combiner, sha256=hash_values(classes, combiner))


def _sketch_population(rows: Rows, combiner: ScoreCombiner | None = None) -> _Sketch:
    sketches: list[_Sketch] = sum_over_batches(rows, lambda x: [_sketch_batch(x, combiner)], [])
    parts = {name: [getattr(x, name) for x in sketches] for name in _Sketch.__dataclass_fields__}
    is_frame = isinstance(sketches[0].scores, pd.DataFrame)
    return _Sketch(
        (pd.concat if is_frame else np.concatenate)(parts["scores"]),
        np.concatenate(parts["labels"]),
        np.concatenate(parts["label_counts"]),
        np.concatenate(parts["knots"]),
        np.concatenate(parts["knot_counts"]),
        sum(parts["text_counts"], Counter()),
        np.sum(parts["totals"], axis=0),
        sum(parts["probability_excess"]),
    )


def _sketch_batch(rows: Rows, combiner: ScoreCombiner | None) -> _Sketch:
    scores = columns.convert_container(rows.scores, "scores")
    scores = scores if combiner is None else combiner.combine_scores(scores).values
    weights, _, counts = read_row_weights(rows, row_count := len(scores))
    totals, excess, text_counts = np.empty(0), 0, Counter[str]()
    if scores.ndim == 1:
        parsed = verdicts.parse_column(scores)
        values, text_counts = parsed.values, +parsed.count_unreadable(counts)[2]
    else:
        parsed_columns = [verdicts.parse_column(x) for _, x in read_frame(scores).items()]
        matrix = np.column_stack([parsed.values for parsed in parsed_columns])
        # The tolerance is wide, so that `read_probabilities` reports rows that are slightly off.
        is_valid = (np.abs(matrix.sum(axis=1) - 1) < 0.02 + 0.005 * matrix.shape[1]) & (
            matrix.min(axis=1) >= 0
        )
        excess = 2 * int(is_valid.sum()) - int(pd.DataFrame(scores).notna().any(axis=1).sum())
        totals = (np.ones(row_count) if weights is None else weights)[is_valid] @ matrix[is_valid]
        values = np.where(is_valid & (matrix.shape[1] == 2), matrix[:, -1], np.nan)
    labels = Categories.from_column(rows.labels, "labels", row_count, allow_missing=True)
    labelled = np.flatnonzero(labels.codes >= 0)
    one_per_class = labelled[np.unique(labels.codes[labelled], return_index=True)[1]]
    kept = np.union1d(labelled[:: 1 + len(labelled) // _MAX_SKETCH_LABELS], one_per_class)
    return _Sketch(
        scores.iloc[kept]
        if isinstance(scores, pd.DataFrame)
        else np.asarray(scores.take(kept, axis=0)),
        np.array(labels.names, dtype=object)[labels.codes[kept]],
        np.ones(len(kept)) if counts is None else counts[kept],
        *_compute_quantiles(values, counts),
        text_counts,
        totals,
        excess,
    )


def _compute_quantiles(
    values: np.ndarray, counts: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return quantiles of the `values` that are not NaN, and the number of rows at each."""
    if not (is_scored := ~np.isnan(values)).any():
        return np.empty(0), np.empty(0, int)
    values, counts = values[is_scored], None if counts is None else counts[is_scored].round()
    cells = RankCells.from_scores(values, 1, counts)
    sizes = cells.summarize_scores(values, counts)
    return cells.knots, np.maximum(sizes[:-1:2] + sizes[1::2], 1).astype(int)
