"""A scikit-learn classifier that adapts to a new prevalence. It needs the `sklearn` extra."""

import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.multiclass import _ovr_decision_function, check_classification_targets
from sklearn.utils.validation import (
    _check_method_params,
    check_is_fitted,
    column_or_1d,
    has_fit_parameter,
)

from bayes_prior.errors import InputError
from bayes_prior.estimation import estimate
from bayes_prior.inputs import columns
from bayes_prior.inputs.columns import Column, Table
from bayes_prior.inputs.priors import Prior
from bayes_prior.reference.reference import Reference
from bayes_prior.results.provenance import Seed

__all__ = ["PriorShiftClassifier"]

type _SklearnObject = Any
"""A scikit-learn classifier or splitter."""

_MAX_REPEAT_COUNT = 100
"""Before `adapt`, integer weights up to this are row counts. Larger ones are treated as amounts."""


class PriorShiftClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Calibrate a classifier, and then adapt it to a population with other prevalences.

    Parameters
    ----------
    estimator
        A classifier or pipeline with `predict_proba` or `decision_function`. Wrap a fitted one in
        `sklearn.frozen.FrozenEstimator`, and then give `fit` rows that it was not trained on.
    cv
        The folds that give out-of-fold scores for the reference. A row in several test folds
        counts once. A row in no test fold, as in `TimeSeriesSplit`, is used only for training.
    prior, random_state
        The `prior` and `rng` of `bayes_prior.estimate`.

    Attributes
    ----------
    estimator_
        The classifier, fitted to all rows.
    reference_
        The fitted reference. With two classes, `classes_[1]` is positive and `prior` applies to it.
    posterior_
        The posterior from the last `adapt`, with its checks, intervals and report.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_classification(2000, random_state=0)
    >>> model = PriorShiftClassifier(LogisticRegression()).fit(X[:1000], y[:1000])
    >>> model.adapt(X[1000:]).predict_proba(X[1000:]).shape
    (1000, 2)
    """

    def __init__(
        self,
        estimator: _SklearnObject,
        *,
        cv: _SklearnObject = 5,
        prior: Prior = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.prior = prior
        self.random_state = random_state

    def fit(self, X: Table, y: Column, sample_weight: Column = None, **params: Column) -> Self:
        """Fit the classifier, and build the reference from its out-of-fold scores.

        Parameters
        ----------
        X, y
            The features and the classes.
        sample_weight
            Row weights for the classifier and the reference. In `adapt`, only their proportions
            matter: a weight of 2 does not count as two rows.
        **params
            `groups` for the splitter, and the rest for the classifier's `fit`. If scikit-learn's
            metadata routing is enabled, it determines the recipients instead.

        Returns
        -------
        self
        """
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        X, y = indexable(X, y)
        if sample_weight is not None:
            if isinstance(sample_weight, Real):
                sample_weight = np.full(len(y), sample_weight)
            sample_weight = columns.read_weights(sample_weight, len(y))
            if not sample_weight.any():
                raise InputError("Every sample weight is zero. Give some rows a positive weight.")
        fit_params, split_params = self._route_params(sample_weight, params)
        model = clone(self.estimator).fit(X, y, **fit_params)
        classes = model.classes_
        if not np.array_equal(np.sort(classes), np.unique(y)) or len(classes) < 2:
            raise InputError("y needs more than one class, and the same classes as the classifier.")
        if isinstance(model, FrozenEstimator):
            rows, scores = np.arange(len(y)), _compute_scores(model, X)
        else:
            folds = check_cv(self.cv, y, classifier=True).split(X, y, **split_params)
            rows, scores = _compute_out_of_fold_scores(self.estimator, X, y, folds, fit_params)

        class_params = {"positive": classes[1]} if len(classes) == 2 else {"classes": classes}
        build_reference = partial(Reference.from_scores, scores, y[rows], **class_params)
        weights = None if sample_weight is None else sample_weight[rows]
        self.reference_ = self._unadapted_reference = build_reference(weights=weights)
        if weights is not None and weights.max() <= _MAX_REPEAT_COUNT and not (weights % 1).any():
            # scikit-learn requires integer weights to be equivalent to repeated rows.
            self._unadapted_reference = build_reference(counts=weights)
        self.estimator_, self.classes_ = model, classes
        self.__dict__.pop("posterior_", None)
        for name in "n_features_in_", "feature_names_in_":
            if hasattr(model, name):
                setattr(self, name, getattr(model, name))
        return self

    def adapt(self, X: Table, sample_weight: Column = None, **options: Any) -> Self:
        """Fit the prevalences among `X`, and warn if the fit fails a check.

        Parameters
        ----------
        X, sample_weight
            The population's features, and its rows' weights.
        **options
            Keyword arguments passed to `bayes_prior.estimate`.

        Returns
        -------
        self
        """
        check_is_fitted(self, "reference_")
        if "by" in options or "periods" in options:
            raise InputError(
                "adapt takes no by= or periods=. Pass reference_ to bayes_prior.estimate instead."
            )
        defaults = {"prior": self.prior, "rng": self.random_state, "weights": sample_weight}
        self.posterior_ = estimate(
            self.reference_, _compute_scores(self.estimator_, X), **defaults | options
        )
        if not self.posterior_.passed:
            warnings.warn(f"{self.posterior_.verdict} See posterior_.checks.", stacklevel=2)
        return self

    def predict_proba(self, X: Table) -> np.ndarray:
        """Return probabilities at the adapted prevalences or, before `adapt`, at the reference's.

        A row's probability never depends on the other rows of `X`.

        Returns
        -------
        numpy.ndarray
            One column for each of `classes_`.
        """
        check_is_fitted(self, "reference_")
        scores = _compute_scores(self.estimator_, X)
        if hasattr(self, "posterior_"):
            probabilities = np.array(self.posterior_.recalibrate(scores)["probability"])
        else:
            probabilities = np.array(self._unadapted_reference.recalibrate(scores))
        return (
            probabilities
            if len(self.classes_) > 2
            else np.column_stack([1 - probabilities, probabilities])
        )

    def predict(self, X: Table) -> np.ndarray:
        """Return the most probable class of each row."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def get_metadata_routing(self) -> MetadataRouter:
        """Route metadata from `fit` to the classifier's `fit` and the splitter's `split`."""
        to_fit = MethodMapping().add(caller="fit", callee="fit")
        to_split = MethodMapping().add(caller="fit", callee="split")
        return (
            MetadataRouter(owner=type(self).__name__)
            .add_self_request(self)
            .add(estimator=self.estimator, method_mapping=to_fit)
            .add(splitter=self.cv, method_mapping=to_split)
        )

    def _route_params(
        self, weights: np.ndarray | None, params: dict[str, Column]
    ) -> tuple[dict[str, Column], dict[str, Column]]:
        """Return the arguments of the classifier's `fit` and of the splitter's `split`."""
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", sample_weight=weights, **params)
            return routed.estimator.fit, routed.splitter.split
        split_params = {"groups": params.pop("groups", None)}
        if weights is None or isinstance(self.estimator, FrozenEstimator):
            return params, split_params
        if has_fit_parameter(self.estimator, "sample_weight"):
            return {**params, "sample_weight": weights}, split_params
        warnings.warn(
            f"{type(self.estimator).__name__} takes no sample_weight, so the weights are used "
            "only for the reference. For a pipeline, enable metadata routing.",
            stacklevel=3,
        )
        return params, split_params

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _compute_scores(model: _SklearnObject, X: Table) -> np.ndarray:
    """Return probabilities or margins. Multiclass margins are converted by softmax."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    margins = model.decision_function(X)
    if margins.ndim == 1:
        return margins
    if _is_one_versus_one(model):  # Same conversion as SVC's decision_function_shape="ovr".
        margins = _ovr_decision_function(margins < 0, -margins, len(model.classes_))
    return softmax(margins, axis=1)


def _is_one_versus_one(model: _SklearnObject) -> bool:
    """Return whether `decision_function` has a column per pair of classes, through any wrappers."""
    for name in "_final_estimator", "best_estimator_", "final_estimator_", "estimator_":
        if hasattr(model, name):
            return _is_one_versus_one(getattr(model, name))
    return getattr(model, "decision_function_shape", None) == "ovo"


def _compute_out_of_fold_scores(
    estimator: _SklearnObject,
    X: Table,
    y: np.ndarray,
    folds: Iterable[tuple[np.ndarray, np.ndarray]],
    params: Mapping[str, Column],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows in any test fold, and the first score of each.

    `cross_val_predict` is not used, since it requires that every row is tested exactly once.
    """

    def select_features(rows: np.ndarray, train: np.ndarray) -> Table:
        selected = _safe_indexing(X, rows)
        pairwise = get_tags(estimator).input_tags.pairwise
        return _safe_indexing(selected, train, axis=1) if pairwise else selected

    test_indices, scores, all_indices = [], [], np.arange(len(y))
    for train, test in folds:
        if len(np.unique(y[train])) < len(np.unique(y)):
            warnings.warn(
                "A fold trains without one of the classes, and is left out.", stacklevel=3
            )
            continue
        fold_params = _check_method_params(X, params, all_indices[train])
        model = clone(estimator).fit(select_features(train, train), y[train], **fold_params)
        test_indices.append(all_indices[test])
        scores.append(_compute_scores(model, select_features(test, train)))
    if not test_indices:
        raise InputError("No fold trains on every class. Use other folds, or add rows.")
    rows, first_indices = np.unique(np.concatenate(test_indices), return_index=True)
    return rows, np.concatenate(scores)[first_indices]
