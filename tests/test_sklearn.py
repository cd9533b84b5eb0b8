"""The meta-estimator, against scikit-learn's own checks and a known shift."""

import numpy as np
import pytest
from samples import compute_probabilities, covers_truth, draw_binormal, draw_class_scores
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, RepeatedKFold, TimeSeriesSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import bayes_prior as bp
from bayes_prior.sklearn import PriorShiftClassifier

pytestmark = pytest.mark.usefixtures("_accept_short_chains")


def simulate_rows(rng, size, prevalence):
    scores, labels = draw_binormal(rng, size, prevalence)
    return scores[:, None], np.where(labels, "spam", "ham")


@pytest.mark.filterwarnings("ignore")
def test_estimator_checks():
    results = check_estimator(PriorShiftClassifier(LogisticRegression(), cv=2), on_fail=None)
    assert len(results) > 40
    assert [
        (result["check_name"], result["exception"])
        for result in results
        if result["status"] == "failed"
    ] == []


@pytest.mark.parametrize("kind", ["pipeline", "frozen", "margins"])
def test_adapting_recovers_the_true_probabilities(rng, kind):
    model = {
        "pipeline": make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced")),
        "frozen": FrozenEstimator(LogisticRegression().fit(*simulate_rows(rng, 300, 0.8))),
        "margins": LinearSVC(),
    }[kind]
    classifier, population = (
        PriorShiftClassifier(model, random_state=0).fit(*simulate_rows(rng, 20_000, 0.4)),
        simulate_rows(rng, 20_000, 0.1)[0],
    )
    assert (
        np.abs(
            classifier.predict_proba(population)[:, 1]
            - compute_probabilities(population[:, 0], 0.4)
        ).mean()
        < 0.01
    )
    assert (
        np.abs(
            classifier.adapt(population).predict_proba(population)[:, 1]
            - compute_probabilities(population[:, 0], 0.1)
        ).mean()
        < 0.015
    )
    assert classifier.predict([[-1.0], [4.0]]).tolist() == ["ham", "spam"]
    assert classifier.posterior_.to_dict()["class"] == "spam"


def test_overfitted_classifier_is_scored_out_of_fold(rng):
    pipeline = make_pipeline(
        StandardScaler(),
        PriorShiftClassifier(DecisionTreeClassifier(random_state=0), random_state=0),
    )
    pipeline.fit(*simulate_rows(rng, 5000, 0.5))
    posterior = (
        pipeline[-1].adapt(pipeline[:-1].transform(simulate_rows(rng, 5000, 0.1)[0])).posterior_
    )
    assert covers_truth(posterior.interval(0.99), 0.1)


@pytest.mark.parametrize("scale", [1, 1e4, 0.37])
def test_weights_move_the_probabilities_and_add_no_information(rng, scale):
    X, y = simulate_rows(rng, 8000, 0.5)
    weights = np.where(y == "ham", 9, 1) * scale
    model = PriorShiftClassifier(LogisticRegression()).fit(X, y, sample_weight=weights)
    assert np.abs(model.predict_proba(X)[:, 1] - compute_probabilities(X[:, 0], 0.1)).mean() < 0.015
    assert model.reference_.odds[0].row_counts.sum() == pytest.approx(8000)


def test_weights_for_several_classes(rng):
    scores, y = draw_class_scores(rng, 6000, [1 / 3] * 3)
    weights = np.array([0.6, 0.3, 0.1])[y] * rng.uniform(0.5, 1.5, len(y))
    model = PriorShiftClassifier(LogisticRegression()).fit(np.log(scores), y, weights)
    truth = scores * [0.6, 0.3, 0.1]
    truth /= truth.sum(axis=1, keepdims=True)
    assert np.abs(model.predict_proba(np.log(scores)) - truth).mean() < 0.015


def test_a_classifier_that_takes_no_weights_is_named(rng):
    with pytest.warns(UserWarning, match="Pipeline takes no sample_weight"):
        PriorShiftClassifier(make_pipeline(LogisticRegression())).fit(
            *simulate_rows(rng, 200, 0.5), rng.random(200)
        )


@pytest.mark.parametrize(
    ("cv", "tested"), [(TimeSeriesSplit(3), 900), (RepeatedKFold(random_state=0), 1200)]
)
def test_each_tested_row_counts_once(rng, cv, tested):
    X, y = simulate_rows(rng, 1200, 0.4)
    model = PriorShiftClassifier(LogisticRegression(), cv=cv).fit(X, y)
    assert model.reference_.odds[0].row_counts.sum() == tested
    assert np.abs(model.predict_proba(X)[:, 1] - compute_probabilities(X[:, 0], 0.4)).mean() < 0.04


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_weights_reach_the_folds(rng, routing):
    (X, y), groups, weights = (
        simulate_rows(rng, 600, 0.4),
        rng.integers(9, size=600),
        rng.random(600),
    )
    scores = cross_val_predict(
        LogisticRegression(),
        X,
        y,
        groups=groups,
        cv=GroupKFold(3),
        method="predict_proba",
        params={"sample_weight": weights},
    )
    expected = bp.Reference.from_scores(scores, y, weights=weights, positive="spam")
    with config_context(enable_metadata_routing=routing):
        inner = LogisticRegression()
        if routing:
            inner = make_pipeline(inner.set_fit_request(sample_weight=True))
        model = PriorShiftClassifier(inner, cv=GroupKFold(3))
        model.fit(X, y, sample_weight=weights, groups=groups)
    np.testing.assert_allclose(model.reference_.odds[0].log_slope, expected.odds[0].log_slope)


def test_a_precomputed_kernel_is_split_on_both_axes(rng):
    X, y = simulate_rows(rng, 200, 0.5)
    kernel = PriorShiftClassifier(SVC(kernel="precomputed")).fit(X @ X.T, y)
    linear = PriorShiftClassifier(SVC(kernel="linear")).fit(X, y)
    np.testing.assert_allclose(kernel.predict_proba(X @ X.T), linear.predict_proba(X), atol=0.01)


def test_adapt_warns_when_a_check_fails(rng):
    model = PriorShiftClassifier(LogisticRegression()).fit(*simulate_rows(rng, 3000, 0.5))
    with pytest.warns(UserWarning, match="Do not rely.*reference's range"):
        model.adapt(3 * simulate_rows(rng, 3000, 0.5)[0], draws=500, rng=0)


def test_adapt_takes_weights(rng):
    model = PriorShiftClassifier(LogisticRegression()).fit(*simulate_rows(rng, 5000, 0.5))
    X, y = simulate_rows(rng, 5000, 0.5)
    model.adapt(X, np.where(y == "ham", 4.0, 1.0), draws=500, rng=0)
    assert covers_truth(model.posterior_.interval(0.99), 0.2)


class EvalSetClassifier(LogisticRegression):
    def fit(self, X, y, eval_set=None, row_ids=None):
        assert len(row_ids) == len(y)
        self.eval_sizes_ = [len(labels) for _, labels in eval_set]
        assert self.eval_sizes_ == [50]
        return super().fit(X, y)


def test_eval_set_reaches_every_fold_whole(rng):
    X, y = simulate_rows(rng, 2000, 0.4)
    params = {"eval_set": [simulate_rows(rng, 50, 0.4)], "row_ids": np.arange(2000)}
    actual, expected = (
        wrapper(EvalSetClassifier()).fit(X, y, **params).predict_proba(X)
        for wrapper in (PriorShiftClassifier, CalibratedClassifierCV)
    )
    assert np.abs(actual - expected).mean() < 0.02


def test_scalar_sample_weight_is_broadcast(rng):
    X, y = simulate_rows(rng, 300, 0.4)
    actual, expected = (
        PriorShiftClassifier(LogisticRegression()).fit(X, y, weight).predict_proba(X)
        for weight in (2.5, np.full(300, 2.5))
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("class_count", [2, 3, 4])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_one_versus_one_svc_equals_one_versus_rest(rng, class_count, is_frozen):
    X, y = draw_class_scores(rng, 300, np.full(class_count, 1 / class_count))
    probabilities = []
    for shape in "ovo", "ovr":
        model = make_pipeline(StandardScaler(), SVC(decision_function_shape=shape))
        model = FrozenEstimator(model.fit(X, y)) if is_frozen else model
        probabilities.append(PriorShiftClassifier(model, cv=2).fit(X, y).predict_proba(X))
    np.testing.assert_allclose(*probabilities)
