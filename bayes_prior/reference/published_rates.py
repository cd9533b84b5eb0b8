"""The curve of a binary test, from its published sensitivity and specificity."""

import re
from dataclasses import replace
from numbers import Real

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs.priors import read_beta_prior
from bayes_prior.reference.curve import Curve
from bayes_prior.reference.fitting import Rate
from bayes_prior.reference.scales import RankCells

EXACT_RATE_ROW_COUNT = 1e10
"""The sample size that represents a rate without sampling error."""


def build_published_curve(sensitivity: Rate, specificity: Rate) -> Curve:
    """Return the curve of a binary test, with its rates expressed as counts of a reference."""
    true_positives, false_negatives = _convert_rate_to_counts(sensitivity, "sensitivity")
    true_negatives, false_positives = _convert_rate_to_counts(specificity, "specificity")
    true_positive_rate = true_positives / (true_positives + false_negatives)
    if true_positive_rate <= false_positives / (false_positives + true_negatives):
        raise InputError(
            "The sensitivity and the specificity add to 1 or less, so the test flags negatives "
            "at least as often as positives. Check that the specificity is not the false "
            "positive rate."
        )
    # The knots are the results 0 and 1. The three cells around them are empty.
    positives, negatives = np.array(
        [[0, false_negatives, 0, true_positives, 0], [0, true_negatives, 0, false_positives, 0]]
    )
    curve = Curve.fit(RankCells(np.array([0.0, 1.0]), 1), positives, negatives)
    return replace(curve, stated_prevalence=0.5, origin="published")


def _convert_rate_to_counts(rate: Rate, name: str) -> tuple[float, float]:
    """Return the correct and incorrect counts whose posterior under a flat prior is `rate`."""
    if isinstance(rate, Real) and 0 < float(rate) <= 1:
        return EXACT_RATE_ROW_COUNT * float(rate), EXACT_RATE_ROW_COUNT * (1 - float(rate))
    if isinstance(rate, str) and (parts := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", rate)):
        correct_count, row_count = map(float, parts.groups())
        if 0 < correct_count <= row_count <= EXACT_RATE_ROW_COUNT:
            return correct_count, row_count - correct_count
    elif not isinstance(rate, Real | str | None):
        try:
            prior = read_beta_prior(rate)
        except InputError as error:
            raise InputError(str(error).replace("The prior", f"The {name}")) from None
        if prior.alpha > 1:
            return prior.alpha - 1, max(prior.beta - 1, 0)
    raise InputError(
        f"The {name} is {rate!r:.60}. Give counts such as '103/122', a number such as 0.96, an "
        "interval that you are 95% sure of, or a scipy.stats.beta."
    )
