"""Which rows a threshold on the score flags as positive."""

from numbers import Real

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import Name
from bayes_prior.reference.reference import Reference
from bayes_prior.reference.scales import GivenOdds
from bayes_prior.reference.score_cells import Odds

DEFAULT_THRESHOLD = 0.5
"""If the scores are words, such as PASS and FAIL, it means the most often positive word."""


def get_direction(odds: Odds) -> int:
    """Return 1 if high scores mean positive, and -1 if low scores do."""
    if isinstance(odds, GivenOdds) and odds.prevalence is None:
        return -1
    return getattr(getattr(odds, "cells", None), "sign", 1)


def flag_rows(reference: Reference, odds: Odds, values: np.ndarray, threshold: Name) -> np.ndarray:
    """Whether each value is at `threshold`, or beyond it towards the positive class."""
    if reference.predictions and threshold == DEFAULT_THRESHOLD:
        threshold = reference.predictions[-1 if get_direction(odds) > 0 else 0]
    if reference.grades or reference.predictions:
        threshold = reference.read_scores([threshold])[0]
    elif not (isinstance(threshold, Real) and np.isfinite(float(threshold))):
        raise InputError(f"The threshold is {threshold!r}. Give one score, such as 0.5.")
    return get_direction(odds) * values >= get_direction(odds) * threshold
