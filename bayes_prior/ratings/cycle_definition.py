"""The credit-cycle model's priors, data and shared equations, without a PyMC import.

The *factor* is the state of the economy in a period. A *cell* is one grade in one period.

The priors are for annual periods. They were set by judgement, after seeing the benchmarks' two S&P
histories. The model, its model card and the report read the prior parameters from this module.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import expit

_PARAMETER_NAMES = {"Normal": ("mean", "sd"), "Gamma": ("shape", "rate"), "Beta": ("alpha", "beta")}


@dataclass(frozen=True)
class Prior:
    """The prior distribution of a `quantity`, and the `rationale` for it."""

    quantity: str
    family: str
    parameters: tuple[float, float]
    rationale: str

    def __str__(self) -> str:
        pairs = zip(_PARAMETER_NAMES[self.family], self.parameters, strict=True)
        return f"{self.family}({', '.join(f'{name} {value:g}' for name, value in pairs)})"


WEIGHT_SCALE = 0.03
"""The weight on the total-odds shift is this times the sinh of a draw from `WEIGHT_ASINH_PRIOR`."""

MEAN_PRIOR = Prior("The mean log odds", "Normal", (-3.0, 3.0), "Vague: PDs from 0.01% to 95%")
STEP_PRIOR = Prior(
    "A step between grades, in log odds, times the number of grades",
    "Gamma",
    (2.0, 0.25),
    "A rating agency's scale spans about 8 in log odds",
)
PERSISTENCE_PRIOR = Prior(
    "The factor's autocorrelation at lag 1",
    "Beta",
    (4.0, 4.0),
    "Default rates are positively autocorrelated and mean-reverting",
)
FISHER_Z_PRIOR = Prior(
    "The inverse tanh of the factor's partial autocorrelation at lag 2",
    "Normal",
    (-0.2, 0.25),
    "Booms and busts tend to alternate",
)
VOLATILITY_PRIOR = Prior(
    "The standard deviation of the factor's shocks",
    "Gamma",
    (12.0, 30.0),
    "About 0.4, which is an asset correlation near 4%",
)
WEIGHT_ASINH_PRIOR = Prior(
    f"The inverse sinh of (the weight on the total-odds shift / {WEIGHT_SCALE:g})",
    "Normal",
    (0.0, 1.1),
    "A weight near 0, as grade profiles have predicted defaults poorly. The tails allow 1",
)
LOADING_SLOPE_PRIOR = Prior(
    "The fall in the factor's loading per unit of log odds",
    "Normal",
    (0.1, 0.1),
    "0 is a plain shift in log odds, and 0.1 is close to Vasicek's probit model",
)
GRADE_VOLATILITY_PRIOR = Prior(
    "The standard deviation of a grade's own shocks",
    "Gamma",
    (2.0, 8.0),
    "About 0.25: smaller than the common shocks, and not 0",
)

CYCLE_PRIORS = (
    MEAN_PRIOR,
    STEP_PRIOR,
    PERSISTENCE_PRIOR,
    FISHER_Z_PRIOR,
    VOLATILITY_PRIOR,
    WEIGHT_ASINH_PRIOR,
    LOADING_SLOPE_PRIOR,
    GRADE_VOLATILITY_PRIOR,
)


@dataclass(frozen=True)
class CycleData:
    """Counts by period and grade. A gap in the history is a period of zeros.

    Attributes
    ----------
    saturated
        Each cell's binomial log likelihood at its observed default rate.
    shifts
        The total-odds shift in the log odds, from the previous period to each period.
    centring
        The matrix that maps the steps between grades to log odds with an information-weighted mean
        of 0.
    initial_intercepts, initial_log_odds, information
        Point estimates of each period's intercept and each cell's log odds, and each cell's Fisher
        information. They affect only the parameterization, and not the posterior.
    """

    obligors: Annotated[np.ndarray, "period", "grade"]
    default_counts: Annotated[np.ndarray, "period", "grade"]
    saturated: Annotated[np.ndarray, "period", "grade"]
    shifts: Annotated[np.ndarray, "period"]
    centring: Annotated[np.ndarray, "grade", "step"]
    initial_intercepts: Annotated[np.ndarray, "period"]
    initial_log_odds: Annotated[np.ndarray, "period", "grade"]
    information: Annotated[np.ndarray, "period", "grade"]


def compute_grade_log_odds[Array: np.ndarray](
    mean: Array, curve: Array, factor: Array, loading_slope: Array
) -> np.ndarray:
    """Return the log odds of default. The factor's loading falls as the log odds rise.

    A `loading_slope` of 0 shifts all grades equally, as prior shift does. Accepts PyTensor tensors.
    """
    return mean + curve + factor * (1 - loading_slope * (curve + factor / 2))


def draw_grade_pds(
    log_odds: np.ndarray, grade_volatility: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw PDs with an independent normal shock to each grade's log odds."""
    # Noise in the log odds raises a small mean PD, but the likelihood assumes an unchanged mean.
    # Offset the log odds to cancel that bias.
    centre = log_odds - grade_volatility**2 * (0.5 - expit(log_odds))
    return expit(centre + grade_volatility * rng.standard_normal(centre.shape))
