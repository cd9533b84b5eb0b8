"""A classifier's metrics on given rows, from joint draws of the rows' classes.

`bayes_prior.results` defines *group*, *cell* and *reported* class.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import pandas as pd

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Categories, Name, group_rows, read_fraction
from bayes_prior.inputs.labels import encode_labels
from bayes_prior.inputs.lazy import compute_together
from bayes_prior.prevalence.class_draws import (
    ClassSums,
    ScoredRows,
    draw_class_sums,
    list_reported_classes,
)
from bayes_prior.reference.population_rows import Rows
from bayes_prior.results.axis import Axis, CrossedAxis
from bayes_prior.results.summary import PosteriorSummary
from bayes_prior.results.threshold import DEFAULT_THRESHOLD, flag_rows, get_direction

ESTIMATE_COLUMNS = ["estimate", "low", "high"]
_SCOPES = ("group", "segment", "period", "total")
_MAX_FITTED_LABELS = 20_000
"""If a fit had more labels and `labels` is not passed, its rows are all treated as unlabelled."""


@dataclass(frozen=True)
class Classification:
    """A posterior with the rows to evaluate.

    Attributes
    ----------
    groups
        Each row's group index.
    scores
        By row and reported class, the score, signed so that it increases towards the class.
    probabilities
        By row and reported class, the score as a probability, or NaN if the scores are not such.
    is_fitted_label
        Whether each row had a label in the fit. All False if `labels` or `counts` was passed, if
        the fit had raters, or if these are not the fitted rows.
    """

    posterior: PosteriorSummary
    rows: ScoredRows
    groups: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray
    is_fitted_label: np.ndarray

    @classmethod
    def from_rows(
        cls, posterior: PosteriorSummary, input_rows: Rows, threshold: Name
    ) -> Classification:
        input_rows, reference = Rows(**compute_together(vars(input_rows))), posterior.reference
        if posterior.counts.ratings:  # A rater's verdict is not the row's class.
            input_rows = replace(input_rows, labels=None)
        columns.require_aligned(input_rows.scores, **input_rows.optional_columns)
        values = reference.read_scores(input_rows.scores)
        row_count = len(values)
        counts, labels = np.ones(row_count), np.full(row_count, -1)
        if input_rows.counts is not None:
            counts = columns.read_amounts(input_rows.counts, "counts", row_count, integer=True)
        if input_rows.labels is not None:
            names = Categories.from_column(
                input_rows.labels, "labels", row_count, allow_missing=True
            )
            labels = encode_labels(names, reference.classes)
        group_indices = posterior.axis.locate_rows(input_rows, row_count)
        groups = np.zeros(row_count, int) if group_indices is None else group_indices
        if values.ndim == 2:
            if threshold != DEFAULT_THRESHOLD:
                raise InputError(
                    f"threshold is {threshold!r}, but with several classes the prediction is the "
                    "class with the highest score. Leave it out.",
                    parameter="threshold",
                )
            predicted, scores, probabilities = values.argmax(axis=1), values, values
        else:
            predicted, scores = np.empty(row_count, int), np.empty((row_count, 1))
            probabilities = np.full((row_count, 1), np.nan)
            is_relative_odds = reference.prevalence is None and not reference.is_labelled
            for index, members in group_rows(group_indices):
                odds, group_values = posterior.get_group_rows(index).odds, values[members]
                predicted[members] = flag_rows(reference, odds, group_values, threshold)
                scores[members, 0] = get_direction(odds) * group_values
                is_in_range = not ((group_values < 0) | (group_values > 1)).any()
                if is_in_range and not (reference.grades or is_relative_odds):
                    probabilities[members, 0] = (
                        group_values if get_direction(odds) > 0 else 1 - group_values
                    )
        rows = ScoredRows(values, counts, predicted, labels, np.empty((*scores.shape, 0)))
        is_fitted_label = np.zeros(row_count, bool)
        result = cls(posterior, rows, groups, scores, probabilities, is_fitted_label)
        if input_rows.labels is None and input_rows.counts is None and not posterior.counts.ratings:
            is_fitted_label[result._locate_fitted_labels()] = True
        return result

    def _locate_fitted_labels(self) -> np.ndarray:
        """The indices of the fit's labelled rows. Empty unless these rows reproduce its counts."""
        recorded, counts = self.posterior.label_positions, self.posterior.counts
        positions, no_positions = recorded.positions, np.empty(0, int)
        if (
            positions is None
            or not 0 < len(positions) <= _MAX_FITTED_LABELS
            or recorded.entry_count != len(self.groups)
        ):
            return no_positions
        strata = self.groups * counts.row_counts.shape[1]
        for index, members in group_rows(self.groups):
            strata[members] += self.posterior.get_group_rows(index).locate_cells(
                self.rows.values[members]
            )
        pairs = [
            (np.bincount(strata, minlength=counts.row_counts.size), counts.row_counts),
            (
                np.bincount(strata[positions], minlength=counts.row_counts.size),
                counts.label_counts.sum(axis=2),
            ),
            (counts.label_counts.round().ravel(), counts.label_counts),
        ]
        is_same = all(np.allclose(actual, expected.ravel(), 0, 1e-6) for actual, expected in pairs)
        return positions if is_same else no_positions

    def _draw_sums(
        self, rows: ScoredRows, members: np.ndarray | slice, rng: np.random.Generator
    ) -> ClassSums:
        """Draw the `ClassSums` of `rows`, which are `self.rows` at the indices `members`."""
        is_fitted_label = self.is_fitted_label[members]
        group_sums = (
            draw_class_sums(
                self.posterior.get_group_rows(index),
                rows.select_rows(in_group),
                is_fitted_label[in_group],
                rng,
            )
            for index, in_group in group_rows(self.groups[members])
        )
        return reduce(add, group_sums)

    def tabulate_confusion(self, level: float) -> pd.DataFrame:
        """The precision, the recall and the confusion counts of two classes, over all rows."""
        rng = np.random.default_rng(self.posterior.audit.seed)
        draws = self._compute_confusion(self.rows, self._draw_sums(self.rows, slice(None), rng))
        positives = {name: values[:, 0] for name, values in draws.items()}
        return _summarize_draws(positives, level).rename_axis("quantity")

    def _compute_confusion(self, rows: ScoredRows, sums: ClassSums) -> dict[str, np.ndarray]:
        """Precision, recall and confusion counts of each class against the rest, by draw."""
        class_count = self.posterior.class_count
        predicted = np.bincount(rows.predicted, rows.counts, class_count)
        predicted = predicted[list_reported_classes(class_count)]
        return {
            "precision": _divide_or_nan(sums.correct, predicted),
            "recall": _divide_or_nan(sums.correct, sums.actual),
            "true_positives": sums.correct,
            "false_positives": predicted - sums.correct,
            "false_negatives": sums.actual - sums.correct,
            "true_negatives": rows.counts.sum() - predicted - sums.actual + sums.correct,
        }

    def tabulate_metrics(self, scope: str, positive: Name, level: float) -> pd.DataFrame:
        """The metrics by group, segment or period, or in total, as `scope` selects.

        They are for the class `positive`, or else averaged over the reported classes. Rows without
        a score are left out.
        """
        class_index = None
        if positive is not None:
            if self.posterior.class_count == 2:
                message = "positive= is for more than two classes, and this fit has two. Omit it."
                raise InputError(message, parameter="positive")
            class_axis = Axis("class", self.posterior.reference.classes)
            class_index = int(class_axis.locate_label(positive)[0])
        axis, scope_indices = _locate_in_scope(self.posterior.group_axis, scope)
        rng, tables = np.random.default_rng(self.posterior.audit.seed), {}
        scored = np.flatnonzero(~np.isnan(self.scores[:, 0]))
        if not scored.size:
            raise InputError("No row has a score or a verdict, so there is nothing to evaluate.")
        for scope_index, members in group_rows(scope_indices[self.groups[scored]]):
            draws = self._draw_metrics(scored[members], class_index, rng)
            tables[scope_index] = _summarize_draws(dict(draws), level)
        if axis.name is None:
            return tables[0].rename_axis("metric")
        index = axis.index[list(tables)]
        return pd.concat(tables.values(), keys=index, names=[*index.names, "metric"])

    def _draw_metrics(
        self, members: np.ndarray | slice, class_index: int | None, rng: np.random.Generator
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each metric's draws for the rows `members`: of one class, or of all if None."""
        rows, probabilities = self.rows.select_rows(members), self.probabilities[members]
        ranks = np.column_stack([_compute_midranks(x, rows.counts) for x in self.scores[members].T])
        features = np.stack([ranks, 1 - 2 * np.nan_to_num(probabilities)], axis=2)
        sums = self._draw_sums(replace(rows, features=features), members, rng)
        confusion, row_count = self._compute_confusion(rows, sums), rows.counts.sum()
        errors = confusion["false_positives"] + confusion["false_negatives"]
        # The Mann-Whitney statistic and the squared error are linear in the class indicators.
        concordant = sums.features[..., 0] - sums.actual**2 / 2
        squared_errors = rows.counts @ probabilities**2 + sums.features[..., 1]
        by_class = {
            "precision": confusion["precision"],
            "recall": confusion["recall"],
            "f1": _divide_or_nan(2 * sums.correct, 2 * sums.correct + errors),
            "roc_auc": _divide_or_nan(concordant, sums.actual * (row_count - sums.actual)).clip(
                0, 1
            ),
        }
        selected = slice(None) if class_index is None else [class_index]
        errors = errors[:, selected]
        # Over all classes, a wrong prediction is one false positive and one false negative.
        yield (
            "accuracy",
            1 - _divide_or_nan(errors.sum(axis=1), row_count * min(errors.shape[1], 2)),
        )
        for name, values in by_class.items():
            defined_counts = np.isfinite(values[:, selected]).sum(axis=1)
            yield name, _divide_or_nan(np.nansum(values[:, selected], axis=1), defined_counts)
        yield (
            "brier_score",
            _divide_or_nan(squared_errors[:, selected].sum(axis=1), row_count).clip(0),
        )


def _locate_in_scope(axis: Axis, scope: str) -> tuple[Axis, np.ndarray]:
    """The axis of `scope`, and each group's index on it."""
    columns.require_choice(scope, "scope", _SCOPES)
    group_count = max(len(axis.labels), 1)
    if scope in ("group", axis.name):
        return axis, np.arange(group_count)
    if scope == "total":
        return Axis(), np.zeros(group_count, int)
    if not isinstance(axis, CrossedAxis):
        parameter = "by" if scope == "segment" else "periods"
        raise InputError(f"scope={scope!r} needs a fit with {parameter}=.", parameter="scope")
    is_period = int(scope == "period")
    return Axis(scope, (axis.segments, axis.periods)[is_period]), axis.pairs[is_period]


def _compute_midranks(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The number of rows below each score, plus half of those that tie with it."""
    codes = np.unique(scores, return_inverse=True)[1]
    sizes = np.bincount(codes, counts)
    return (np.cumsum(sizes) - sizes / 2)[codes]


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _summarize_draws(draws: Mapping[str, np.ndarray], level: float) -> pd.DataFrame:
    """The median and the interval of each quantity, over the draws in which it is defined."""
    level = read_fraction(level, "level")
    levels, bands = [0.5, (1 - level) / 2, (1 + level) / 2], {}
    for name, values in draws.items():
        defined = values[np.isfinite(values)]
        bands[name] = (
            np.quantile(defined, levels, method="nearest") if defined.size else [np.nan] * 3
        )
    return pd.DataFrame(bands, ESTIMATE_COLUMNS, dtype=float).T
