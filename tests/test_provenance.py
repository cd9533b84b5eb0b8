"""Every input and option that changes a result changes its audit record."""

import inspect

import numpy as np
import pandas as pd
import pytest
from samples import draw_class_scores

import bayes_prior as bp
from bayes_prior import estimation
from bayes_prior.inputs.hashing import hash_values

SCORES, LABELS = np.linspace(0.1, 0.9, 8), np.array([0, 0, 1, 0, 1, 0, 1, 1])
ONES, INCREASING, HALVES = np.ones(8), np.arange(1, 9), list("aaaabbbb")
MATRIX, CLASSES = draw_class_scores(np.random.default_rng(0), 30, [1 / 3] * 3)
GRADES = ["A", "B", "C"], [500, 300, 200], [1, 6, 13]
from_scores, from_prevalence = bp.Reference.from_scores, bp.Reference.from_prevalence

CHANGES = {
    "reference": [
        bp.Reference.from_relative_odds(),
        *(
            from_prevalence(0.04),
            from_prevalence(0.15),
            from_prevalence(0.15, classes=["good", "bad"]),
        ),
        *(from_scores(SCORES / 2, LABELS), from_scores(SCORES, LABELS[::-1])),
        *(from_scores(SCORES, LABELS, positive=0), from_scores(SCORES, LABELS + 1, positive=2)),
        *(
            from_scores(SCORES, LABELS, counts=INCREASING),
            from_scores(SCORES, LABELS, weights=INCREASING),
        ),
        *(from_scores(SCORES, LABELS, prevalence=0.1), from_scores(SCORES, LABELS, prevalence=0.2)),
    ],
    "new_scores": [SCORES / 2, SCORES[:7]],
    "counts": [INCREASING, INCREASING[::-1]],
    "weights": [INCREASING, INCREASING[::-1]],
    "labels": [LABELS, [None, *LABELS[1:]]],
    "by": [HALVES, HALVES[::-1], list("aaaacccc")],
    "periods": [
        [1, 1, 1, 2, 2, 2, 3, 3],
        [1, 1, 1, 2, 2, 2, 5, 5],
        *(pd.Categorical(HALVES, order, ordered=True) for order in (["a", "b"], ["b", "a"])),
    ],
    "ids": [HALVES, list("aabbccdd")],
    "prior": [(0.1, 0.5), (0.1, 0.5, 0.9)],
    "drift_prior": [bp.DriftPrior(tilt_ratio=2), bp.DriftPrior(concept_drift_scale=2)],
    "odds": ["fixed", "estimated"],
    "method": ["quadrature"],
    "draws": [500],
    "tune": [500],
    "target_accept": [0.9],
    "rng": [1],
}


class AuditBuilt(Exception):
    """Carries the audit record out of `estimate`, before any sampling."""


@pytest.fixture
def build_record(monkeypatch):
    """A function that returns the audit record of `estimate` with some arguments changed."""
    build_audit_record = estimation.build_audit_record

    def raise_audit_record(*arguments, **options):
        raise AuditBuilt(repr(build_audit_record(*arguments, **options)))

    def build_record(**changes):
        defaults = {"reference": from_scores(SCORES, LABELS), "new_scores": SCORES, "rng": 0}
        with pytest.raises(AuditBuilt) as raised:
            bp.estimate(**defaults | changes)
        return str(raised.value)

    monkeypatch.setattr(estimation, "build_audit_record", raise_audit_record)
    return build_record


def test_each_input_and_option_of_estimate_changes_the_record(build_record):
    dependent = ["label_weights", "positive", "covariates", "versions"]
    dependent += ["label_sensitivity", "label_specificity"]
    assert {*CHANGES, *dependent} == set(inspect.signature(bp.estimate).parameters)
    records = [
        build_record(),
        *(build_record(**{name: v}) for name, values in CHANGES.items() for v in values),
    ]
    records += [
        build_record(counts=INCREASING, weights=ONES),
        build_record(counts=ONES, weights=INCREASING),
    ]
    records += [
        build_record(labels=LABELS, label_weights=weights)
        for weights in (INCREASING, INCREASING[::-1])
    ]
    records += [build_record(reference=None, labels=LABELS, positive=label) for label in (0, 1)]
    groups = np.arange(len(SCORES)) % 3
    records += [build_record(by=groups, covariates=x) for x in (groups, groups**2)]
    versions = bp.Reference.from_versions(dict.fromkeys(range(3), from_scores(SCORES, LABELS)))
    records += [build_record(reference=versions, versions=x) for x in (groups, (groups + 1) % 3)]
    records += [
        build_record(labels=LABELS, label_sensitivity=x, label_specificity=y)
        for x, y in [(0.9, 0.9), (0.9, 0.8), ("9/10", 0.9)]
    ]
    records += [build_record(labels=np.c_[LABELS, LABELS, x]) for x in (LABELS, groups > 0)]
    assert len(set(records)) == len(records)
    assert build_record() == build_record(new_scores=SCORES.tolist())


def test_each_column_of_several_classes_changes_the_record(build_record):
    ones, increasing = np.ones(30), np.arange(1, 31)
    changes = [
        *({}, {"new_scores": MATRIX[::-1]}, {"prior": [1, 2, 3]}),
        *({"labels": CLASSES}, {"labels": CLASSES[::-1]}),
        *({"counts": increasing, "weights": ones}, {"counts": ones, "weights": increasing}),
        *({name: increasing % count} for name in ("by", "periods", "ids") for count in (2, 3)),
    ]
    defaults = {"reference": from_scores(MATRIX, CLASSES), "new_scores": MATRIX}
    assert len({build_record(**defaults | change) for change in changes}) == len(changes)


def test_every_kind_of_reference_has_its_own_hash():
    references = [
        *(bp.Reference.from_grades(*GRADES, smoother=name) for name in ("spline", "qmm")),
        *(from_scores(SCORES, LABELS, by=by) for by in (None, HALVES, HALVES[::-1])),
        *(from_scores(np.array(names)[LABELS], LABELS) for names in (["a", "b"], ["a", "c"])),
        *(from_scores(MATRIX, CLASSES + k) for k in (0, 1)),
        from_scores(MATRIX, CLASSES, prevalence=[0.2, 0.3, 0.5]),
        from_scores(MATRIX, CLASSES, weights=1 + CLASSES),
        from_scores(MATRIX, CLASSES, ids=np.arange(30) // 2),
        *(
            from_prevalence([0.2, 0.3, 0.5]),
            from_prevalence([0.3, 0.2, 0.5]),
            from_prevalence([0.2, 0.3, 0.5], classes=[*"abc"]),
        ),
    ]
    assert len({reference.sha256 for reference in references}) == len(references)


def test_a_value_is_hashed_with_its_position():
    table = pd.DataFrame({"a": [1, 2]})
    parts = [(ONES, None), (None, ONES), (ONES[:4], ONES[4:]), (ONES.reshape(2, 4), None)]
    parts += [(["a", "b"],), (["ab"],), ({"a": "b"},), (table,), (table.add_prefix("x"),)]
    assert len({hash_values(*part) for part in parts}) == len(parts)
