"""The priors of the dataset-shift model. `DriftPrior` has every constant that is tuned on data.

models/dataset_shift defines cell and group, and shows where each prior enters the equations.
"""

import math
from dataclasses import dataclass, fields
from numbers import Real

from bayes_prior.errors import InputError

_MAX_VALUE = 100


@dataclass(frozen=True, kw_only=True)
class DriftPrior:
    """How far a population is expected to have moved from the reference, before it is seen.

    Each of the three kinds of shift is normal with a log-normal standard deviation, so it is
    usually small and sometimes large. A scale of 0 turns its kind off. The defaults were estimated
    from populations that shifted naturally, by `benchmarks/drift_prior.py`.

    Attributes
    ----------
    prior_shift_scale
        The median standard deviation of the prior shift, a change in the log odds of the class
        that leaves each class's scores as they were.
    covariate_shift_scale
        The median of the visible drift τ, the relative change in a score cell's share of the rows
        that no prior shift explains.
    concept_drift_scale
        The median standard deviation of the calibration intercept, a change in the log odds of the
        class at every score, when τ is 0.
    prior_shift_log_sd, covariate_shift_log_sd
        The log standard deviations of the log-normal priors for prior shift and visible drift.
    tilt_ratio
        The standard deviation of the covariate shift along the score, as a multiple of τ.
    concept_drift_growth
        Concept drift is multiplied by 1 + `concept_drift_growth` √τ.
    slope_ratio
        The standard deviation of the calibration slope, as a multiple of the intercept's. The slope
        is per standard deviation of the calibrated log odds.

    Examples
    --------
    >>> DriftPrior(prior_shift_scale=0).prior_shift_scale
    0
    """

    prior_shift_scale: float = 0.23
    covariate_shift_scale: float = 0.09
    concept_drift_scale: float = 0.099
    prior_shift_log_sd: float = 1.5
    covariate_shift_log_sd: float = 1.5
    tilt_ratio: float = 0.9
    concept_drift_growth: float = 7.6
    slope_ratio: float = 1.4

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not (isinstance(value, Real) and 0 <= float(value) <= _MAX_VALUE):
                raise InputError(
                    f"{field.name} is {value!r:.60}. Give a number from 0 to {_MAX_VALUE}.",
                    parameter=field.name,
                )


# The other priors are conventional. models/dataset_shift lists them.
CELL_SHARE_PRIOR_ROWS = {True: 4.0, False: 0.1}
"""The total concentration of the reference's cell shares, by whether it has labelled rows. Without
such rows, a larger total would act as a prior on the calibration curve."""
FLAT_CONFUSION_CLASSES = 4
"""Up to this many classes, each class's hard predictions have a flat prior. Above it the
concentration falls, since one prior error for every wrong class would outweigh the real errors."""
CURVE_BIAS_SD = 1.0
CURVE_SLOPE = (1.0, 0.3)
"""The mean and standard deviation of the slope on calibrated log probabilities."""
RANK_SLOPE = (0.0, 3.0)
"""Like `CURVE_SLOPE`, for the normal scores of ranks, which are used without a reference."""
CELL_RESIDUAL_SCALE = 0.3
"""The logistic scale of a cell's log odds about the curve. It is 1 in a categorical cell."""
MAX_PRIOR_SHIFT_SD = 3.0
"""The limit of a prior shift's standard deviation. A shift of twice this turns 50% into 0.25%."""
COVARIATE_SD = 1.0
"""The standard deviation of the prior shift for one standard deviation of a covariate."""
RATER_CORRECT_VERDICTS = 8.0
"""A rater's prior is this many correct verdicts and one wrong one, for each class."""
UNSCORED_ALPHA = 0.2
"""Divided by class count - 1, this is each class's Dirichlet concentration among rows without a
score. It is small because those rows may all be of one class."""
CONCEPT_DRIFT_LOG_SD = 0.6
CELL_DRIFT_RATIO = 0.5
"""The standard deviation of concept drift in one cell, as a multiple of the intercept's."""
GROUP_SHIFT_SCALE = (0.5, 1.0)
"""Without drift: the median and log standard deviation of the scale of prior shift by group."""
GROUP_RATIO = (math.sqrt(0.5), 0.7)
"""The median and log standard deviation of the ratio of group-level to common drift scales."""
LOCAL_LOG_SD = 0.6
"""The log standard deviation of each group's scale multipliers, which allow outlying groups."""
TIMESCALE = (5.0, 1.5)
"""The median and log standard deviation of T: the lag in periods at which a correlation is 1/e."""
