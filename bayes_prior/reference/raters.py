"""Labels from raters who make errors, reduced to counts of each pattern of verdicts.

A verdict here is the class that one rater chose, and a pattern is all raters' verdicts on one row.
`bayes_prior.reference` defines group, cell and term.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Name, group_rows, to_key
from bayes_prior.inputs.labels import encode_labels
from bayes_prior.inputs.lazy import is_lazy
from bayes_prior.inputs.limits import check_limit
from bayes_prior.inputs.priors import BetaPrior
from bayes_prior.reference import score_cells
from bayes_prior.reference.count_table import CountTable, Ratings
from bayes_prior.reference.fitting import Rate
from bayes_prior.reference.population import locate_group_odds
from bayes_prior.reference.population_rows import (
    Batches,
    Rows,
    read_label_weights,
    read_row_weights,
    read_verdicts,
    sum_over_batches,
)
from bayes_prior.reference.published_rates import EXACT_RATE_ROW_COUNT, build_published_curve
from bayes_prior.reference.reference import Reference


def read_stated_errors(sensitivity: Rate, specificity: Rate) -> np.ndarray | None:
    """Return the counts, by class and verdict, that the raters' stated rates are equivalent to."""
    if sensitivity is None and specificity is None:
        return None
    if sensitivity is None or specificity is None:
        raise InputError(
            "Give both label_sensitivity and label_specificity. A rate of 1 means no errors.",
            parameter="label_sensitivity" if sensitivity is None else "label_specificity",
        )
    curve = build_published_curve(sensitivity, specificity)
    return np.array([curve.negatives[1::2], curve.positives[1::2]])


def format_stated_errors(stated_errors: np.ndarray | None) -> dict[str, str]:
    """Return source code for arguments that give `stated_errors`, by parameter."""
    if stated_errors is None:
        return {}
    pairs = {"label_sensitivity": stated_errors[1, ::-1], "label_specificity": stated_errors[0]}
    return {
        name: f"{correct / EXACT_RATE_ROW_COUNT:.10g}"
        if correct + wrong > EXACT_RATE_ROW_COUNT / 2
        else BetaPrior(correct + 1, wrong + 1).source_code
        for name, (correct, wrong) in pairs.items()
    }


def read_ratings(
    reference: Reference,
    rows: Rows,
    counts: CountTable,
    group_names: Sequence[Name],
    stated_errors: np.ndarray | None,
) -> Ratings | None:
    """Return the raters' verdicts, or None if there is one column of labels that are exact."""
    if not counts.label_counts.any() or (stated_errors is None and not _has_raters(rows)):
        return None
    if stated_errors is not None and len(reference.classes) > 2:
        raise InputError(
            "A sensitivity and a specificity are for two classes. For more, give labels= a table "
            "with a column for each rater.",
            parameter="label_sensitivity",
        )
    group_indices = {to_key(name): index for index, name in enumerate(group_names or [""])}
    read_batch = partial(_read_batch, reference, counts, group_indices)
    batches: list[tuple[tuple[str, ...], np.ndarray, np.ndarray]]
    batches = sum_over_batches(rows, lambda batch: [read_batch(batch)], [])
    names, keys, weights = zip(*batches, strict=True)
    terms, weights = _merge_patterns(np.vstack(keys), np.concatenate(weights))
    check_limit(
        "verdicts (distinct combinations times raters)", terms[:, 2:].size, "Merge some raters."
    )
    # Each cell's patterns share its effective number of labels.
    cells, totals = tuple(terms[:, :2].T), np.zeros(counts.row_counts.shape)
    np.add.at(totals, cells, weights)
    sizes = weights / totals[cells] * counts.label_counts.sum(axis=2)[cells]
    return Ratings(names[0], terms[:, 0], terms[:, 1], terms[:, 2:], sizes, stated_errors)


def _has_raters(rows: Rows) -> bool:
    if isinstance(rows.scores, Batches):
        return next(rows.scores.map_batches(_has_raters), False)
    labels = (
        rows.labels if is_lazy(rows.labels) else columns.convert_container(rows.labels, "labels")
    )
    return labels.ndim == 2 and labels.shape[1] > 1


def _read_batch(
    reference: Reference, counts: CountTable, group_indices: dict[str, int], rows: Rows
) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """Return the raters' names, rows of (group, cell, verdicts...), and their weights."""
    values = reference.read_scores(rows.scores)
    table = columns.convert_container(
        rows.labels if rows.ratings is None else rows.ratings, "labels"
    )
    verdicts = encode_labels(read_verdicts(table), reference.classes).reshape(len(values), -1)
    is_labelled = (verdicts >= 0).any(axis=1)
    weights = 1.0 * is_labelled
    for factor in read_row_weights(rows, len(values))[0], read_label_weights(rows, 1 * is_labelled):
        weights *= 1 if factor is None else factor
    dimension, groups = rows.read_groups(len(values))
    odds_indices = locate_group_odds(reference, dimension, groups.names)
    labelled = np.flatnonzero(weights)
    keys = np.column_stack([np.zeros((len(labelled), 2), int), verdicts[labelled]])
    for code, members in group_rows(groups.codes[labelled]):
        group = group_indices[to_key(groups.names[code])]
        odds = reference.odds[odds_indices[code]]
        fine_cells = score_cells.locate_fine_cells(odds, values[labelled[members]])
        keys[members, 0] = group
        cell_indices = counts.reference.cell_indices[counts.reference_indices[group]]
        keys[members, 1] = cell_indices[fine_cells]
    rater_names = tuple(map(str, pd.DataFrame(table[:0]).columns))
    return rater_names, *_merge_patterns(keys, weights[labelled])


def _merge_patterns(keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of `keys`, and the sum of `weights` over each."""
    distinct, indices = np.unique(keys, axis=0, return_inverse=True)
    return distinct, np.bincount(indices, weights, len(distinct))
