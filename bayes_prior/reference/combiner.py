"""Combination of several scores for a row into class probabilities, by a cross-fitted model.

The model is a multinomial logistic regression. A row's fold is a hash of its own values, and its
coefficients are fitted to the other folds. So the combined score is a fixed function of the row,
and the row's own label does not enter it, unless `_MIN_DISTINCT_ROWS` is not reached.

`bayes_prior.reference` defines verdict, unscored row and normal score.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, ndtri, softmax

from bayes_prior.errors import InputError
from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Table, format_names, group_rows, to_key
from bayes_prior.inputs.limits import check_limit
from bayes_prior.reference import verdicts
from bayes_prior.reference.verdicts import ParsedScores

_FOLD_COUNT = 10
_MIN_DISTINCT_ROWS = 50
"""Equal rows share a fold, so with fewer distinct rows than this one model is fitted to all."""
_MAX_COLUMN_COUNT = 50
MAX_KNOT_COUNT = 200
_COEFFICIENT_PRIOR_SD = 1.0
_CHUNK_ROWS = 1 << 15


@dataclass(frozen=True)
class ColumnEncoder:
    """The features of one column: an indicator for each category, or the normal score of a rank.

    Attributes
    ----------
    categories
        None for a column of numbers.
    knots, normal_scores
        Quantiles of the training values, and the normal scores of their mid-ranks.
    has_missing_code
        Whether -1 means "no verdict".
    allows_missing
        Whether any training row lacks this column. If none does, a row that lacks it is unscored.
    """

    header: str
    categories: tuple[str, ...] | None
    knots: np.ndarray
    normal_scores: np.ndarray
    has_missing_code: bool
    allows_missing: bool

    @classmethod
    def fit(cls, header: str, column: pd.Series, weights: np.ndarray) -> ColumnEncoder:
        categories = verdicts.find_categories(column, weights)
        parsed = verdicts.parse_column(column, categories)
        row_count, _, unknown = parsed.count_unreadable(weights)
        verdicts.require_mostly_readable(row_count, unknown.total(), unknown, categories)
        has_code = categories is None and verdicts.has_missing_code(parsed.values)
        values = verdicts.mask_missing_code(parsed.values) if has_code else parsed.values
        if not (is_scored := ~np.isnan(values)).any():
            raise InputError("Every labelled row lacks a value. Remove the column, or add labels.")
        knots, inverse = np.unique(values[is_scored], return_inverse=True)
        sizes = np.bincount(inverse, weights[is_scored])
        normal_scores = ndtri((sizes.cumsum() - sizes / 2 + 0.5) / (sizes.sum() + 1))
        targets = np.linspace(normal_scores[0], normal_scores[-1], MAX_KNOT_COUNT)
        kept = np.unique(np.searchsorted(normal_scores, targets).clip(max=len(knots) - 1))
        allows_missing = not is_scored.all()
        return cls(header, categories, knots[kept], normal_scores[kept], has_code, allows_missing)

    def parse_column(self, column: pd.Series) -> ParsedScores:
        values, unknown = verdicts.parse_column(column, self.categories)
        values = verdicts.mask_missing_code(values) if self.has_missing_code else values
        return ParsedScores(values, unknown)

    def compute_features(self, values: np.ndarray) -> np.ndarray:
        """Return the features of parsed `values`. The last one indicates a missing value."""
        if self.categories is None:
            features = np.nan_to_num(np.interp(values, self.knots, self.normal_scores))
        else:
            features = values[:, None] == np.arange(len(self.categories))
        return np.column_stack([features, np.isnan(values)])


@dataclass(frozen=True)
class ScoreCombiner:
    """An encoder for each column, and `coefficients` by fold, feature and class."""

    encoders: tuple[ColumnEncoder, ...]
    coefficients: np.ndarray

    @classmethod
    def fit(
        cls, table: Table, labels: np.ndarray, weights: np.ndarray, class_count: int
    ) -> ScoreCombiner:
        """Fit to rows whose class indices are `labels`, and that count for `weights` rows each."""
        check_limit("classes", class_count)
        is_used = weights > 0
        frame, labels, weights = read_frame(table)[is_used], labels[is_used], weights[is_used]
        if frame.shape[1] > _MAX_COLUMN_COUNT:
            raise InputError(
                f"There are {frame.shape[1]:,} columns of scores; the limit is "
                f"{_MAX_COLUMN_COUNT}. Give one row per item, and one column per score."
            )
        encoders = []
        for header in sorted(frame):
            try:
                encoders.append(ColumnEncoder.fit(header, frame[header], weights))
            except InputError as error:
                raise InputError(f"Column {header!r} of the scores: {error}") from None
        combiner = cls(tuple(encoders), np.empty(0))
        values = combiner._parse_table(frame).values
        features, hashes = combiner._compute_features(values), _hash_rows(values)
        targets = weights[:, None] * np.eye(class_count)[labels]
        fits = [_fit_coefficients(features, targets)]
        if len(np.unique(hashes)) >= _MIN_DISTINCT_ROWS:
            masks = (hashes % _FOLD_COUNT != fold for fold in range(_FOLD_COUNT))
            fits = [_fit_coefficients(features[mask], targets[mask], fits[0]) for mask in masks]
        return replace(combiner, coefficients=np.array(fits))

    @property
    def headers(self) -> list[str]:
        return [encoder.header for encoder in self.encoders]

    def combine_scores(self, table: Table) -> ParsedScores:
        """Return the class probabilities or, for two classes, the second class's probability."""
        values, unknown = self._parse_table(table)
        logits = np.empty((len(values), self.coefficients.shape[2]))
        for start in range(0, len(values), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            features = self._compute_features(values[chunk])
            folds = (_hash_rows(values[chunk]) % len(self.coefficients)).astype(int)
            for fold, rows in group_rows(folds):
                # Unlike BLAS, einsum rounds equal rows equally, so ties stay exact.
                logits[chunk][rows] = np.einsum(
                    "if,fk->ik", features[rows], self.coefficients[fold]
                )
        probabilities, is_missing = softmax(logits, axis=1), np.isnan(values)
        is_required = [not encoder.allows_missing for encoder in self.encoders]
        probabilities[is_missing.all(axis=1) | (is_missing & is_required).any(axis=1)] = np.nan
        return ParsedScores(probabilities[:, 1] if logits.shape[1] == 2 else probabilities, unknown)

    def _parse_table(self, table: Table) -> ParsedScores:
        """Parse the columns, which are matched by header."""
        frame = read_frame(table)
        if absent := [header for header in self.headers if header not in frame]:
            raise InputError(
                f"The scores have no column {format_names(absent)}. Give a table with the columns "
                f"{format_names(self.headers)}."
            )
        values, unknown = zip(
            *(x.parse_column(frame[x.header]) for x in self.encoders), strict=True
        )
        texts = pd.concat(unknown)
        return ParsedScores(np.column_stack(values), texts[~texts.index.duplicated()])

    def _compute_features(self, values: np.ndarray) -> np.ndarray:
        features = map(ColumnEncoder.compute_features, self.encoders, values.T, strict=True)
        return np.column_stack([np.ones(len(values)), *features])


def read_frame(table: Table) -> pd.DataFrame:
    """Convert `table` to a DataFrame with text headers. An array's headers are 0, 1, and so on."""
    if not isinstance(table, pd.DataFrame):
        table = columns.convert_container(table, "scores")
    if table.ndim > 2 or not table.size:
        raise InputError(f"The scores have shape {table.shape}. Give one column per score.")
    frame = pd.DataFrame(table)
    frame = frame.set_axis([*map(to_key, frame.columns)], axis=1)
    if frame.columns.has_duplicates:
        raise InputError(f"The scores' headers repeat: {format_names(frame)}. Rename the columns.")
    return frame


def _hash_rows(values: np.ndarray) -> np.ndarray:
    """Hash each row in single precision, so that storing it as float32 keeps its fold."""
    rounded = np.nan_to_num(values.clip(-1e38, 1e38) + 0.0, nan=np.inf).astype(np.float32)
    return pd.util.hash_pandas_object(pd.DataFrame(rounded), index=False).to_numpy()


def _fit_coefficients(
    features: np.ndarray, targets: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """Return the posterior mode by feature and class. `targets` has each row's weight by class."""
    shape, weights = (features.shape[1], targets.shape[1]), targets.sum(axis=1, keepdims=True)
    precisions = np.full((shape[0], 1), _COEFFICIENT_PRIOR_SD**-2)
    precisions[0] = 0.01  # The intercept's prior only keeps a class without labels finite.

    def compute_loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = flat.reshape(shape)
        log_probabilities = log_softmax(features @ coefficients, axis=1)
        loss = (precisions * coefficients**2).sum() / 2 - (targets * log_probabilities).sum()
        gradient = features.T @ (weights * np.exp(log_probabilities) - targets)
        return loss, (gradient + precisions * coefficients).ravel()

    start = np.zeros(shape) if start is None else start
    return minimize(compute_loss, start.ravel(), method="L-BFGS-B", jac=True).x.reshape(shape)
