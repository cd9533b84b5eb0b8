"""Time a method of QuaPy for `speed.py`. It runs in a separate environment, with `quapy[bayes]`."""

import argparse
import json
import secrets
import time
import warnings
from pathlib import Path

import numpy as np
from quapy.method import aggregative, confidence
from quapy.method._bayesian import BayesianMAPLS
from sklearn.base import BaseEstimator, ClassifierMixin


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose features are its probabilities."""

    def fit(self, scores, labels):
        self.classes_ = np.unique(labels)
        return self

    def predict_proba(self, scores):
        return scores

    def predict(self, scores):
        return scores.argmax(axis=1)


def build_quantifier(method, reference_scores, reference_labels):
    classifier = IdentityClassifier().fit(reference_scores, reference_labels)
    options = {"fit_classifier": False, "val_split": None}
    if method == "PQ":
        # Stan's server returns a cached fit for a seed and data that it has seen before.
        return confidence.PQ(classifier, stan_seed=secrets.randbits(30), **options)
    quantifier_class = BayesianMAPLS if method == "BayesianMAPLS" else getattr(aggregative, method)
    return quantifier_class(classifier, **options)


def time_estimate(method, reference_scores, reference_labels, scores):
    start = time.perf_counter()
    quantifier = build_quantifier(method, reference_scores, reference_labels)
    quantifier = quantifier.fit(reference_scores, reference_labels)
    if hasattr(quantifier, "predict_conf"):
        prevalence = quantifier.predict_conf(scores)[0]
    else:
        prevalence = quantifier.predict(scores)
    return {"prevalence": np.asarray(prevalence).tolist(), "seconds": time.perf_counter() - start}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", help="PQ, BayesianMAPLS, or an aggregative method such as EMQ")
    parser.add_argument("input_path", help="an .npz of reference_scores, reference_labels, scores")
    parser.add_argument("output_path", type=Path, help="JSON of each call's estimate and seconds")
    parser.add_argument("call_count", type=int)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with np.load(options.input_path) as file:
        inputs = dict(file)
    calls = [time_estimate(options.method, **inputs) for _ in range(options.call_count)]
    options.output_path.write_text(json.dumps(calls))


if __name__ == "__main__":
    main()
