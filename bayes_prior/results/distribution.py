"""Posterior distributions of a prevalence, a rate, or a change in one."""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit

from bayes_prior.errors import InputError
from bayes_prior.inference.quadrature import Grid
from bayes_prior.inputs.columns import Name, read_fraction, to_key
from bayes_prior.printing import to_printable
from bayes_prior.results.axis import Axis, Labelled
from bayes_prior.results.formatting import (
    format_percentage_points,
    format_probability,
    format_table,
    render_html,
)


@dataclass(frozen=True, repr=False, eq=False)
class Distribution:
    """A distribution, or one for each label (segment, period or class) of an axis.

    Attributes
    ----------
    draws
        One row per draw, and one column per label.
    grid
        The distribution by quadrature, if available. Summaries then use it instead of `draws`.
    """

    draws: np.ndarray
    axis: Axis = field(default_factory=Axis)
    grid: Grid | None = None

    @property
    def median(self) -> Labelled:
        return self.axis.attach_labels(self.compute_quantiles([0.5])[0])

    @property
    def mean(self) -> Labelled:
        return self.axis.attach_labels(self.grid.mean if self.grid else self.draws.mean(axis=0))

    def interval(self, level: float = 0.95) -> tuple[Labelled, Labelled]:
        """The equal-tailed interval (low, high)."""
        _, low, high = self.compute_band(level)
        return self.axis.attach_labels(low), self.axis.attach_labels(high)

    def probability_above(self, value: float = 0.0) -> Labelled:
        """Return the posterior probability of exceeding `value`. 0.01 is one percentage point."""
        if not (isinstance(value, Real) and -1 <= float(value) <= 1):
            raise InputError(
                f"value is {value!r}. Give a number from -1 to 1, where 0.01 is one percentage "
                "point.",
                parameter="value",
            )
        if self.grid and 0 < value < 1:
            return self.axis.attach_labels(1 - self.grid.cdf(logit(value)))
        return self.axis.attach_labels((self.draws > value).mean(axis=0))

    def compute_band(self, level: float = 0.95) -> np.ndarray:
        """Return the median and the interval's bounds as rows, with one column per label."""
        tail = (1 - read_fraction(level, "level")) / 2
        return self.compute_quantiles([0.5, tail, 1 - tail])

    def compute_quantiles(self, levels: ArrayLike) -> np.ndarray:
        """Return the quantiles, with one row per level and one column per label."""
        if self.grid:
            return self.grid.quantile(np.asarray(levels))[:, None]
        return np.quantile(self.draws, np.asarray(levels, float), axis=0)

    def to_dict(self, level: float = 0.95) -> dict[str, Labelled]:
        """Return the median, low and high as floats, or as DataArrays if the axis has a name."""
        names = ("median", "low", "high")
        return {
            name: self.axis.attach_labels(row)
            for name, row in zip(names, self.compute_band(level), strict=True)
        }

    def _repr_html_(self) -> str:
        index = self.axis.index if self.axis.name else None
        table = pd.DataFrame(self.compute_band().T, index, ["median", "low", "high"])
        return render_html(repr(self).partition("\n")[0], [format_table(table)])

    def __repr__(self) -> str:
        if self.axis.name:
            names = " and ".join(map(str, self.axis.index.names))
            return f"Distribution by {names}, for {len(self.axis.labels)} labels"
        return "Distribution: median {:.4g}, 95% interval {:.4g} to {:.4g}".format(
            *self.compute_band()[:, 0]
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Change(Distribution):
    """The prevalence at `end` minus that at `start`, for each class if there are more than two."""

    start: Name
    end: Name

    def __repr__(self) -> str:
        start, end = _format_selection(self.start), _format_selection(self.end)
        probabilities = map(format_probability, np.atleast_1d(self.probability_above()).tolist())
        subjects = [f"the prevalence of class {to_key(label)}" for label in self.axis.labels]
        lines = [
            "From {} to {} {} changes by {} points (95% interval {} to {}). ".format(
                start, end, subject, *format_percentage_points(band)
            )
            + f"The probability that it is higher in {end} is {probability}."
            for subject, band, probability in zip(
                subjects or ["the prevalence"], self.compute_band().T, probabilities, strict=True
            )
        ]
        return to_printable("\n".join(lines))


def _format_selection(selection: Name) -> str:
    """Return a name, a pair, or a list of either in braces."""
    if isinstance(selection, tuple):
        return ", ".join(map(to_key, selection))
    if not isinstance(selection, list):
        return to_key(selection)
    separator = "; " if tuple in map(type, selection) else ", "
    return "{" + separator.join(map(_format_selection, selection)) + "}"
