"""Conversion of a user's prior for the prevalence to Beta or Dirichlet parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, betaincinv

from bayes_prior.errors import InputError
from bayes_prior.inputs.columns import format_names, read_amounts, read_fraction

type Prior = Any
"""A prior as a user states it: None, a SciPy distribution, an interval or concentrations."""


@dataclass(frozen=True)
class BetaPrior:
    """A Beta(alpha, beta) prior on the prevalence."""

    alpha: float = 1.0
    beta: float = 1.0

    @property
    def is_flat(self) -> bool:
        return self.alpha == self.beta == 1

    @property
    def source_code(self) -> str:
        """The Python expression for this prior, for the command in an audit record."""
        return f"scipy.stats.beta({self.alpha!r}, {self.beta!r})"

    def __str__(self) -> str:
        return "flat" if self.is_flat else f"Beta({self.alpha:.4g}, {self.beta:.4g})"


def read_beta_prior(prior: Prior) -> BetaPrior:
    """Read None, a frozen `scipy.stats.beta`, or an interval (low, high) or (low, high, level)."""
    if prior is None or isinstance(prior, BetaPrior):
        return prior or BetaPrior()
    if isinstance(prior, tuple | list) and len(prior) in (2, 3):
        names = ["The prior's lower bound", "The prior's upper bound", "The prior's level"]
        return _fit_beta_to_interval(*map(read_fraction, prior, names, strict=False))
    if hasattr(prior, "interval") and (hasattr(prior, "draws") or hasattr(prior, "prevalence")):
        raise InputError(
            "An earlier result is not a valid prior: it shares the reference's sampling error, "
            "which would count twice. Instead, fit all rows together, with periods= or by= to "
            "identify the batches.",
            parameter="prior",
        )
    family = getattr(getattr(prior, "dist", None), "name", None)
    if family == "uniform" and prior.support() == (0, 1):
        return BetaPrior()
    if family == "beta" and np.array_equal(prior.support(), (0, 1)):
        shapes = dict(zip("ab", prior.args, strict=False)) | prior.kwds
        if np.isfinite([shapes["a"], shapes["b"]]).all():
            return BetaPrior(float(shapes["a"]), float(shapes["b"]))
    raise InputError(
        "The prior must be a Beta distribution on 0 to 1, such as scipy.stats.beta(2, 50), or an "
        "interval that you are 95% sure of, such as (0.01, 0.05)."
    )


def read_dirichlet_prior(prior: Prior, class_count: int) -> np.ndarray:
    """Read None, a frozen `scipy.stats.dirichlet`, or one concentration per class."""
    if prior is None:
        return np.ones(class_count)
    values = getattr(prior, "alpha", prior)
    concentrations = read_amounts(values, "prior concentrations", None, integer=False)
    if len(concentrations) != class_count or not concentrations.all():
        raise InputError(
            f"prior is {format_names(concentrations)}. Give one positive concentration for each "
            f"of {class_count} classes.",
            parameter="prior",
        )
    return concentrations


def _fit_beta_to_interval(low: float, high: float, level: float = 0.95) -> BetaPrior:
    """Return the Beta prior whose equal-tailed interval at `level` is (low, high)."""
    tail = (1 - level) / 2

    def match_lower_tail(log_alpha: float) -> tuple[float, float]:
        """Return alpha, and the beta with which the mass below `low` is `tail`."""
        alpha = np.exp(log_alpha)
        log_beta = brentq(lambda value: betainc(alpha, np.exp(value), low) - tail, -40, 300)
        return alpha, np.exp(log_beta)

    try:
        log_alpha = brentq(
            lambda value: betaincinv(*match_lower_tail(value), 1 - tail) - high, -3, 20
        )
    except ValueError as error:
        raise InputError(
            f"No usable Beta prior has {level:.0%} of its mass between {low:g} and {high:g}. "
            "Give the lower bound first. Neither may be very close to the other, to 0 or to 1."
        ) from error
    return BetaPrior(*map(float, match_lower_tail(log_alpha)))
