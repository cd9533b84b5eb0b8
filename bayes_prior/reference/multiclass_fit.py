"""Fitting a reference of more than two classes: one `ClassOdds` for the labelled rows.

`bayes_prior.reference` defines class densities, verdict, unscored row and design effect.
"""

from dataclasses import replace

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs import class_order, columns
from bayes_prior.inputs.class_order import Prevalences
from bayes_prior.inputs.columns import Categories, Column, Name, Table, group_rows
from bayes_prior.inputs.hashing import hash_values
from bayes_prior.inputs.limits import check_limit
from bayes_prior.reference import verdicts
from bayes_prior.reference.class_odds import ClassOdds
from bayes_prior.reference.clusters import IdSums
from bayes_prior.reference.fitting import LabelledSample, ReferenceFields


def fit_multiclass_reference(
    scores: Column | Table, sample: LabelledSample, classes: Column, prevalence: Prevalences
) -> ReferenceFields:
    """Fit class densities for more than two classes."""
    headers = class_order.get_headers(scores)
    names = _read_class_names(scores, sample.labels, classes)
    labels = sample.labels.locate_in(names, "label", "Give a column of probabilities for it.")
    parsed, categories, verdict_probabilities = _parse_class_scores(scores, sample, labels, names)
    failure_codes = verdicts.require_mostly_readable(
        *parsed.count_unreadable(sample.counts), categories
    )
    values, is_scored = parsed.values, ~parsed.is_unscored
    sizes = np.bincount(labels, sample.counts, len(names))
    scored_sizes = np.bincount(
        labels, is_scored * (1 if sample.counts is None else sample.counts), len(names)
    )
    if small_classes := [name for name, size in zip(names, scored_sizes, strict=True) if size < 2]:
        raise InputError(
            "The reference has fewer than two rows of class "
            f"{columns.format_names(small_classes)}. Add rows."
        )
    stated_prevalences = (
        None if prevalence is None else class_order.read_prevalences(prevalence, names)
    )
    sha256 = hash_values(
        values,
        labels,
        sample.counts,
        sample.weights,
        names,
        stated_prevalences,
        headers,
        sample.ids,
        *[categories] * (verdict_probabilities is not None),
    )

    check_limit("class probabilities (rows times classes)", int(sizes.sum()) * len(names))
    repeats = 1 if sample.counts is None else sample.counts
    if is_resampled := sample.weights is not None or sample.ids is not None:
        is_sampled_by_class = sample.weights is None and bool(np.ptp(sizes) <= 1)
        repeats = _resample_rows(
            np.nan_to_num(values), labels, sample, is_sampled_by_class=is_sampled_by_class
        )
        if stated_prevalences is None and not is_sampled_by_class:
            stated_prevalences = np.bincount(labels, sample.row_weights) / sample.row_weights.sum()
    kept = np.arange(len(labels)).repeat(repeats)
    unscored_counts = np.bincount(labels[kept[~is_scored[kept]]], minlength=len(names))
    kept = kept[is_scored[kept]]
    kept_values, kept_labels = values[kept], labels[kept]
    if scores.ndim == 2:
        class_order.require_matching_columns(kept_values, kept_labels, names)
    if verdict_probabilities is None:
        odds = ClassOdds.fit(kept_values, kept_labels)
    else:
        odds = replace(
            ClassOdds.from_prevalence(np.bincount(kept_labels) / len(kept)),
            scores=kept_values,
            labels=kept_labels,
            verdict_probabilities=verdict_probabilities,
            is_categorical=True,
        )
        if is_resampled:
            # Resampling changes the classes' shares, which the densities must not depend on.
            class_weights = np.bincount(labels, sample.row_weights * is_scored)
            odds = replace(odds, biases=-np.log(class_weights / class_weights.sum()))
    if unscored_counts.any():
        odds = odds.add_unscored_cell(unscored_counts.astype(float))
    return ReferenceFields(
        odds=(replace(odds, stated_prevalence=stated_prevalences),),
        classes=names,
        sha256=sha256,
        headers=headers,
        predictions=categories,
        failure_codes=failure_codes,
    )


def _read_class_names(
    scores: Column | Table, labels: Categories, classes: Column
) -> tuple[Name, ...]:
    """Return `classes` or, if it is None, the names that the headers and the labels imply."""
    if scores.ndim == 2:
        check_limit("classes", scores.shape[1])
    if classes is None:
        headers = class_order.get_headers(scores)
        if headers is not None and set(headers) == set(map(columns.to_key, labels.names)):
            classes = list(scores.columns)  # The headers keep their type: "3" stays text.
        else:
            classes = class_order.infer_column_classes(headers, labels)
    class_count = scores.shape[1] if scores.ndim == 2 else len(classes)
    return class_order.read_class_names(classes, class_count)


def _parse_class_scores(
    scores: Column | Table, sample: LabelledSample, labels: np.ndarray, names: tuple[Name, ...]
) -> tuple[verdicts.ParsedScores, tuple[Name, ...] | None, np.ndarray | None]:
    """Return each row's class probabilities, the categories, and P(class | category).

    The categories are None unless the scores are verdicts or one-hot rows. P(class | category) is
    None unless there are categories other than the classes.
    """
    if scores.ndim == 2:
        values = (parsed := verdicts.parse_probabilities(scores)).values
        is_hard = np.isin(values[~parsed.is_unscored], (0, 1)).all()
        return parsed, names if is_hard else None, None
    check_limit("classes", len(names))
    categories = verdicts.select_categories(verdicts.count_verdicts(scores, sample.counts), names)
    if not verdicts.parse_column(categories, names).is_unscored.any():
        return verdicts.parse_class_verdicts(scores, names, np.eye(len(names))), names, None
    table = verdicts.estimate_class_probabilities(
        verdicts.parse_column(scores, categories).values,
        labels,
        sample.normalized_weights,
        (len(categories), len(names)),
    )
    return verdicts.parse_class_verdicts(scores, categories, table), categories, table


def _resample_rows(
    scores: np.ndarray, labels: np.ndarray, sample: LabelledSample, *, is_sampled_by_class: bool
) -> np.ndarray:
    """Return a repeat count for each row, to replace weighted or clustered rows by unweighted rows.

    Each class gets its effective size, by systematic sampling along the sorted scores. If
    `is_sampled_by_class`, the classes keep equal sizes.
    """
    label_scores, row_weights = scores[np.arange(len(labels)), labels], sample.row_weights
    squares = row_weights if sample.weights is None else row_weights * sample.weights
    order = np.lexsort((label_scores, scores.argmax(axis=1)))
    members = [order[indices] for _, indices in group_rows(labels[order])]
    sizes = np.array([row_weights[rows].sum() ** 2 / squares[rows].sum() for rows in members])
    if (ids := sample.ids) is not None:
        sizes /= [
            IdSums.from_rows(
                ids[rows], [label_scores[rows]], row_weights[rows], squares[rows]
            ).compute_design_effect()
            for rows in members
        ]
    repeats = np.zeros(len(labels), int)
    sizes = np.full(len(sizes), sizes.min()) if is_sampled_by_class else sizes
    for rows, size in zip(members, sizes.round().clip(2), strict=True):
        repeats[rows] = np.diff(
            (size * row_weights[rows].cumsum() / row_weights[rows].sum()).round(), prepend=0
        )
    return repeats
