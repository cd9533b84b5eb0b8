"""One result of each kind that plots and reports distinguish. Each is fitted once, on first use."""

from functools import cache, partial

import numpy as np
import pandas as pd
from samples import draw_binormal, draw_class_scores
from scipy import stats
from scipy.special import expit

import bayes_prior as bp
from bayes_prior.ratings.forecast_result import Backtest

SEGMENT_NAMES = [
    r"$x^$ \frac",
    "</text><script>alert(1)</script>",
    "東京支店",
    "_" + "long name " * 9 + "x",
]
GRADES = ["A", "$B^$", "C", "D"]
OBLIGORS, DEFAULTS = np.array([500, 800, 600, 100]), np.array([0, 6, 24, 22])
PROFILE = np.array([400, 750, 700, 150])
SPAM_REFERENCE, SPAM = bp.example("spam_reference"), bp.example("spam_population")
SPAM_LABELS = SPAM["label"].where((SPAM.index < 60) | ((SPAM["score"] > 0.5) & (SPAM.index < 600)))
SPAM_GRADE_INDICES = np.digitize(SPAM["score"], [0.2, 0.6])
NO_SCORE = 9999.0

_FLAGS = (SPAM["score"] > 0.5).astype(int)
_GIVEN, _RELATIVE = bp.Reference.from_prevalence(0.39), bp.Reference.from_relative_odds()
_GRADED = bp.Reference.from_grades(GRADES, OBLIGORS, DEFAULTS)
_PUBLISHED = bp.Reference.from_test(sensitivity="103/142", specificity="360/401")
_sample = partial(bp.estimate, draws=300, rng=0)
_integrate = partial(bp.estimate, odds="fixed", method="quadrature", rng=0)


def build_segment_rows():
    """A reference and a population whose segments have scores on different scales."""
    rng, tables = np.random.default_rng(1), ([], [])
    for index, name in enumerate(SEGMENT_NAMES):
        sizes = (350, 0.35), (300 + 200 * index, 0.4 - 0.1 * index)
        for table, (row_count, prevalence) in zip(tables, sizes, strict=True):
            scores, labels = draw_binormal(rng, row_count, prevalence, 1.2 + 0.4 * index)
            scores = expit(scores * (1.5 - 0.3 * index) + index - 2)
            table.append(pd.DataFrame({"score": scores, "label": labels, "by": name}))
    return [pd.concat(table, ignore_index=True) for table in tables]


def _fit_segments(fit, **options):
    labelled, rows = build_segment_rows()
    reference = bp.Reference.from_scores(labelled["score"], labelled["label"], by=labelled["by"])
    return fit(reference, rows["score"], by=rows["by"], **options)


def _fit_spam(fit=_sample, scores=SPAM["score"], **options):
    reference = bp.Reference.from_scores(SPAM_REFERENCE["score"], SPAM_REFERENCE["label"])
    return fit(reference, scores, **options)


def _fit_periods(*, has_segments=False, has_labels=False, **options):
    rng = np.random.default_rng(0)
    reference = bp.Reference.from_scores(*draw_binormal(rng, 1500, 0.3))
    scores, labels = np.hstack([draw_binormal(rng, 300, x) for x in np.linspace(0.1, 0.3, 8)])
    return _sample(
        reference,
        scores,
        periods=np.repeat(range(2001, 2009), 300),
        by=np.tile(["north", "south"], 1200) if has_segments else None,
        labels=np.where(np.arange(2400) % 5, np.nan, labels) if has_labels else None,
        **options,
    )


def _fit_classes(origin="sample", *, has_labels=False, **options):
    rng, names = np.random.default_rng(0), np.array(["cat", "dog", "owl"])
    scores, labels = draw_class_scores(rng, 900, [1 / 3] * 3)
    reference = None
    if origin == "sample":
        reference = bp.Reference.from_scores(pd.DataFrame(scores, columns=names), names[labels])
    elif origin == "given":
        reference = bp.Reference.from_prevalence(dict.fromkeys(names.tolist(), 1 / 3))
    scores, labels = draw_class_scores(rng, 1200, [0.6, 0.3, 0.1])
    labels = pd.Series(names[labels]).where(np.arange(1200) % 7 == 0) if has_labels else None
    return _sample(reference, pd.DataFrame(scores, columns=names), labels=labels, **options)


def _fit_isolated(fit, **options):
    """A fifth of the rows have `NO_SCORE`, and a probability in the middle of the curve."""
    rng = np.random.default_rng(0)
    (scores, labels), (new_scores, _) = draw_binormal(rng, 4000, 0.3), draw_binormal(rng, 2000, 0.2)
    scores[::5] = new_scores[::5] = NO_SCORE
    return fit(bp.Reference.from_scores(scores, labels), new_scores, **options)


def _fit_forecast():
    ratings = bp.example("ratings")
    return bp.forecast(ratings.query("year < 2009"), ratings.query("year == 2009"), rng=0)


def _build_backtest():
    forecast, methods = get_result("forecast"), ["forecast", "total odds", "total probability"]
    index = pd.MultiIndex.from_product([[2007, 2008], methods], names=["period", "method"])
    rows = np.arange(1, 7)[:, None] / 100 + [0, -0.005, 0.01, 0]
    rows[:, 3] = np.repeat([0.012, 0.07], 3)
    forecasts = pd.DataFrame(rows, index, ["estimate", "low", "high", "realised"])
    return Backtest(history=forecast.history, forecasts=forecasts, checks={}, audit=forecast.audit)


_POSTERIOR_BUILDERS = {
    "drifting": _fit_spam,
    "stated prior": lambda: _fit_spam(prior=stats.beta(3, 9)),
    "estimated": lambda: _fit_spam(odds="estimated"),
    "fixed": lambda: _fit_spam(_integrate),
    "labels": lambda: _fit_spam(labels=SPAM_LABELS),
    "label weights": lambda: _fit_spam(labels=SPAM_LABELS, label_weights=30 - 27 * _FLAGS),
    "all labelled": lambda: _fit_spam(labels=SPAM["label"]),
    "no reference": lambda: _sample(None, SPAM["score"], labels=SPAM_LABELS),
    "given": lambda: _integrate(_GIVEN, SPAM["score"], prior=stats.beta(2, 9)),
    "given, labels": lambda: _sample(_GIVEN, SPAM["score"], labels=SPAM_LABELS),
    "published": lambda: _sample(_PUBLISHED, _FLAGS),
    "published, labels": lambda: _sample(_PUBLISHED, _FLAGS, labels=SPAM_LABELS),
    "grades": lambda: _integrate(_GRADED, GRADES, counts=PROFILE),
    "grades, labels": lambda: _sample(
        _GRADED, np.array(GRADES)[SPAM_GRADE_INDICES], labels=SPAM_LABELS
    ),
    "isolated": lambda: _fit_isolated(_sample),
    "no root": lambda: _integrate(_RELATIVE, [2.0, 3.0, 0.9]),
    "certain": lambda: _integrate(_RELATIVE, [0, np.inf, np.inf, 1.0]),
    "no information": lambda: _integrate(_RELATIVE, [1.0, 1.0]),
    "hard predictions": lambda: _integrate(
        bp.Reference.from_scores([0] * 60 + [1] * 40, [0, 0, 0, 0, 1] * 12 + [1, 1, 1, 0] * 10),
        [0, 1],
        counts=[7e8, 3e8],
    ),
    "segments": lambda: _fit_segments(_sample),
    "periods": _fit_periods,
    "periods, fixed": lambda: _fit_periods(odds="fixed"),
    "segments and periods, labels": lambda: _fit_periods(has_segments=True, has_labels=True),
    "classes": _fit_classes,
    "classes, given": lambda: _fit_classes("given"),
    "classes, no reference": lambda: _fit_classes("population", has_labels=True),
    "classes by segment, labels": lambda: _fit_classes(
        by=np.tile(["north", "south"], 600), has_labels=True
    ),
    "classes by period": lambda: _fit_classes(periods=np.repeat([1, 2, 3], 400)),
}
_RATING_BUILDERS = {
    "calibration": lambda: bp.calibrate(
        _GRADED, GRADES, counts=PROFILE, target=0.02, margin=0.75, floor=0.001, rng=0
    ),
    "given calibration": lambda: bp.calibrate(
        _GIVEN, SPAM["score"], target=stats.beta(20, 200), rng=0
    ),
    "segment calibration": lambda: _fit_segments(bp.calibrate, target=0.1, rng=0),
    "isolated calibration": lambda: _fit_isolated(bp.calibrate, target=0.1, rng=0),
    "forecast": _fit_forecast,
    "backtest": _build_backtest,
    "validation": lambda: bp.validate(
        get_result("calibration"),
        {"grade": GRADES, "obligors": PROFILE, "defaults": [0, 2, 30, 40]},
    ),
}
POSTERIOR_NAMES = list(_POSTERIOR_BUILDERS)
RESULT_NAMES = [*POSTERIOR_NAMES, *_RATING_BUILDERS]


@cache
def get_result(name):
    return (_POSTERIOR_BUILDERS | _RATING_BUILDERS)[name]()
