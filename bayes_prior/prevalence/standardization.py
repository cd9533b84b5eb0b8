"""The steps from which `reparameterization` builds the sampler's coordinates.

Each effect is standardized by its approximate conditional posterior, given the scales and the
effects before it. That is centred where the data determine the effect and non-centred where they do
not, which removes the funnels: regions where an effect's spread depends strongly on its scale.
Every step has a triangular Jacobian, so the log determinants add.

`bayes_prior.prevalence` defines coordinates, effect, contrast and level.
"""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import pymc as pm
import pytensor.tensor as pt

from bayes_prior.inference.symbolic import (
    InverseLink,
    PrecisionRecurrence,
    Tensor,
    substitute_values,
)
from bayes_prior.prevalence.hierarchy import accumulate_series, apply_by_column

TINY = 1e-12
"""Added to a precision that may be 0. Its square, in a gradient, does not underflow."""
_MIN_SD = 1e-9
"""Added to a standard deviation that may be 0."""


class Measurement(NamedTuple):
    """A Gaussian approximation of an effect's likelihood.

    If the effect is a prior shift, `log_odds` is the log odds of the prevalence at a shift of 0.
    """

    mean: Tensor
    precision: Tensor
    log_odds: Tensor = None

    def subtract_effect(self, effect: Tensor) -> Measurement:
        """Return the measurement of what remains after `effect`."""
        log_odds = None if self.log_odds is None else self.log_odds + effect
        return Measurement(self.mean - effect, self.precision, log_odds)

    def add_variance(self, variance: Tensor) -> Measurement:
        return self._replace(precision=self.precision / (1 + self.precision * variance))

    def combine_with(self, other: Measurement | None) -> Measurement:
        if other is None:
            return self
        precision = self.precision + other.precision
        mean = self.mean + other.precision / precision * (other.mean - self.mean)
        return Measurement(mean, precision, self.log_odds)

    def pool_by_index(self, indices: Tensor, size: Tensor) -> Measurement:
        """Combine the entries along the first axis that have the same index."""
        zeros = _build_zeros(size, self.mean[0])
        totals = zeros[indices].inc(self.precision) + TINY
        return Measurement(
            zeros[indices].inc(self.precision * self.mean) / totals, totals, self.log_odds
        )

    def pool_all(self) -> Measurement:
        total = self.precision.sum(axis=0) + TINY
        return Measurement((self.precision * self.mean).sum(axis=0) / total, total, self.log_odds)


class Link(Protocol):
    """Relates the groups' effects to their average, where that relation is not additive."""

    def measure_differences(self, average: Tensor) -> Measurement: ...

    def measure_average(self, average: Tensor, deviations: Tensor) -> Measurement: ...


class Transform:
    """Collects the values of a model's free variables, and the log Jacobian."""

    def __init__(self, model: pm.Model, coordinates: Mapping[str, Tensor]) -> None:
        self.model, self.coordinates, self.log_jacobian = model, coordinates, pt.zeros(())
        self.data: Any = SimpleNamespace(**{x.name: x for x in model.data_vars})
        self.levels = [x for x in ("group", "period") if hasattr(self.data, f"{x}_steps")]
        # A variable is its own coordinate until a step below replaces it.
        self.values = {name: x for name, x in coordinates.items() if name in model.named_vars}
        self._auxiliary_densities: list[Callable[[], Tensor]] = []

    def get_result(self) -> tuple[dict[str, Tensor], Tensor]:
        """Return the values, and the log Jacobian plus the auxiliary variables' log density."""
        return self.values, self.log_jacobian + sum(term() for term in self._auxiliary_densities)

    def evaluate_variable(self, name: str) -> Tensor:
        """A variable of the model, which may depend only on variables that have their values."""
        return substitute_values(self.model, [self.model[name]], self.values)[0]

    def get_level_prior(self, name: str) -> tuple[Tensor, Tensor]:
        """Return the innovations' standard deviations and the correlations, as columns."""
        sd, correlation = (
            self.evaluate_variable(f"{name}_{x}")[:, None] for x in ("sd", "correlation")
        )
        return sd + _MIN_SD, correlation

    def _compute_noise(
        self, name: str, sd: Tensor, measurement: Measurement, mode: Tensor
    ) -> Tensor:
        """Return a standard normal's difference from `mode` / `sd`, given its coordinate.

        A prior shift's likelihood is flat towards a prevalence of 0 or 1, and steep away from it.
        So its coordinate is linear in shift / `sd` plus a multiple of sigmoid(log odds / 2), which
        is about the square root of the prevalence. On that scale, the likelihood is nearly normal.
        """
        mean, precision, log_odds = measurement
        ratio = 1 + sd**2 * precision
        noise = self.coordinates[name] / pt.sqrt(ratio)
        self.log_jacobian -= pt.log(ratio).sum() / 2
        if log_odds is None:
            return noise
        sd += _MIN_SD
        slope, centre = sd * pt.sqrt(precision + TINY), (log_odds + mode) / 2
        weight = slope * (2 + 2 * pt.cosh((log_odds + mean) / 2))
        target = centre + weight * pt.sigmoid(centre) + (1 + slope) * sd * noise / 2
        root = InverseLink()(target, weight)
        share = pt.sigmoid(root)
        self.log_jacobian += pt.log((1 + slope) / (1 + weight * share * (1 - share))).sum()
        return 2 * (root - centre) / sd

    def standardize_normal(self, name: str, sd: Tensor, measurement: Measurement) -> Tensor:
        """Set the standard normal `name`, and return the measured effect: `sd` times it."""
        mean, precision, log_odds = measurement
        mode = sd * precision * mean / (1 + sd**2 * precision)
        if log_odds is not None:
            # The conditional mode, if the measurement were of a binomial share.
            weight = sd**2 * precision * (2 + 2 * pt.cosh(log_odds + mean))
            root = InverseLink()(log_odds + weight * pt.sigmoid(log_odds + mean), weight)
            mode = (root - log_odds) / (sd + _MIN_SD)
        self.values[name] = mode + self._compute_noise(name, sd, measurement, sd * mode)
        return sd * self.values[name]

    def _standardize_series(self, name: str, measurement: Measurement) -> Tensor:
        """Standardize a level of the hierarchy, conditioning each entry on the previous one."""
        sd, correlation = self.get_level_prior(name)
        measurement = _filter_backwards(measurement, sd, correlation)
        ratio = 1 + sd**2 * measurement.precision
        gain = sd * measurement.precision / ratio
        mode = gain * measurement.mean
        innovations = mode + self._compute_noise(f"{name}_z", sd, measurement, sd * mode)
        series = accumulate_series(sd * innovations, correlation / ratio)
        self.values[f"{name}_z"] = innovations - gain * (correlation * _lag_rows(series))
        return series

    def standardize_slopes(
        self, name: str, effect: str, sd: Tensor, regressors: Tensor, measurement: Measurement
    ) -> Tensor:
        """Set the coefficients of a regression within `effect`, whose group effects come later.

        `regressors` are by group, coefficient and contrast. If `name` is a scalar, it serves all
        contrasts. The result is each group's fitted value.
        """
        axes = (0, 1, 2) if self.coordinates[name].ndim == 0 else 0
        mean, precision = measurement.mean[:, None], measurement.precision[:, None]
        centred = regressors - Measurement(regressors, precision).pool_all().mean
        information = (precision * centred**2).sum(axes) + TINY
        variance = 1 / information
        for level in self.levels:
            series, fraction = centred, 1
            if level == "period":
                indices, size = self.data.period_indices, self.data.period_steps.shape[0]
                zeros = _build_zeros(size, centred[0])
                series = zeros[indices].inc(centred) / zeros[indices].inc(pt.ones_like(centred))
                fraction = (precision * series[indices] ** 2).sum(axes) / information
            level_sd, correlation = (
                x[..., None] for x in self.get_level_prior(f"{effect}_{level}")
            )
            whitened = (series - correlation * _lag_rows(series)) / level_sd
            variance += fraction**2 / ((whitened**2).sum(axes) + TINY)
        estimate = Measurement((precision * centred * mean).sum(axes) / information, 1 / variance)
        return (regressors * self.standardize_normal(name, sd, estimate)).sum(axis=1)

    def standardize_effect(
        self,
        name: str,
        sd: Tensor,
        measurement: Measurement,
        shared_variance: Tensor = 0,
        link: Link | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Set an effect's common part, and its parts by covariate, by period and by group.

        Returns the common part and each group's total. The groups' measurements share an error with
        `shared_variance`, so they may determine the groups' differences but not their average. That
        average therefore comes first, then the groups, and then the common part. It is an auxiliary
        variable with a normalized density given the others, so their posterior is unchanged.
        """
        if not self.levels:
            single = Measurement(
                measurement.mean[0], measurement.precision[0], measurement.log_odds
            )
            common = self.standardize_normal(f"{name}_z", sd, single.add_variance(shared_variance))
            return common, common[None, :]
        top, has_periods = f"{name}_{self.levels[-1]}", "period" in self.levels
        top_sd, correlation = self.get_level_prior(top)
        loadings = (1 - correlation) / top_sd
        prior_precision = (loadings**2).sum()

        def pool_top_level(by_group: Measurement) -> Measurement:
            """Measure the top level, with any level below it integrated out."""
            if not has_periods:
                return by_group
            group_sd, correlation = self.get_level_prior(f"{name}_group")
            by_group = by_group.add_variance((group_sd / (1 - correlation + TINY)) ** 2)
            size = self.data.period_steps.shape[0]
            return by_group.pool_by_index(self.data.period_indices, size)._replace(log_odds=None)

        pooled, average_variance = measurement.pool_all(), sd**2 + 1 / prior_precision
        if has_periods:
            group_sd, correlation = self.get_level_prior(f"{name}_group")
            average_variance += 1 / (((1 - correlation) / group_sd) ** 2).sum()
        average_sd = pt.sqrt(average_variance)
        average = self.standardize_normal(
            f"{name}_average", average_sd, pooled.add_variance(shared_variance)
        )
        self.log_jacobian += (pt.log(average_sd) + pt.zeros_like(average)).sum()

        residuals = (
            link.measure_differences(average) if link else measurement.subtract_effect(pooled.mean)
        )
        fitted = 0
        if hasattr(self.data, "covariates"):
            covariate_sd = self.evaluate_variable(f"{name}_covariate_sd")
            regressors = self.data.covariates[..., None] + pt.zeros_like(average)
            fitted = self.standardize_slopes(
                f"{name}_covariate_z", name, covariate_sd, regressors, residuals
            )
        series = self._standardize_series(top, pool_top_level(residuals.subtract_effect(fitted)))
        deviations = fitted + (series[self.data.period_indices] if has_periods else series)
        if has_periods:
            deviations += self._standardize_series(
                f"{name}_group", residuals.subtract_effect(deviations)
            )

        top_z = self.values[f"{top}_z"]

        def compute_average_density() -> Tensor:
            precision = pooled.precision
            offset = (measurement.precision * (deviations - fitted)).sum(axis=0)
            offset = (offset + (loadings * top_z).sum(axis=0)) / (precision + prior_precision)
            if link:
                # Where the data determine the group effects, average on the prevalence scale.
                linked = link.measure_average(average, deviations)
                offset += precision / (precision + prior_precision) * (linked.mean - offset)
                precision = linked.precision.sum(axis=0)
            precision += prior_precision
            return (pt.log(precision) - precision * offset**2).sum() / 2

        self._auxiliary_densities.append(compute_average_density)
        common_mean = average + (loadings * top_z).sum(axis=0) / prior_precision
        common = self.standardize_normal(
            f"{name}_z", sd, Measurement(common_mean, prior_precision + pt.zeros_like(average))
        )
        self.values[f"{top}_z"] = top_z + loadings * (average - common)
        return common, average + deviations

    def set_simplex(self, name: str, logits: Tensor) -> None:
        """Set the Dirichlet variable `name` to softmax(`logits`). exp(`logits`) must be finite."""
        log_values = logits - pt.log(pt.exp(logits).sum(axis=-1, keepdims=True))
        self.values[name] = pt.exp(log_values)
        self.log_jacobian += log_values.sum()

    def standardize_simplex(self, name: str, shares: Tensor, precisions: Tensor) -> None:
        """Set `name` near `shares`, whose logs have `precisions`.

        The simplex has one redundant coordinate, which gets an independent standard normal density.
        """
        noise, totals = self.coordinates[name], precisions.sum(axis=-1)
        self.set_simplex(name, pt.log(shares) + noise / pt.sqrt(precisions))
        # The square of the redundant coordinate, standardized.
        squares = (pt.sqrt(precisions) * noise).sum(axis=-1) ** 2 / totals
        self.log_jacobian += ((pt.log(totals) - squares).sum() - pt.log(precisions).sum()) / 2

    def convert_classes(self, effects: Tensor) -> Tensor:
        """Invert `convert_contrasts`. Adding a constant to every class changes nothing."""
        by_rank = pt.zeros_like(effects)[..., self.data.class_ranks].set(effects)
        ranks = 1.0 + pt.arange(self.data.class_ranks.shape[0] - 1)
        means = pt.cumsum(by_rank[..., :-1], axis=-1) / ranks
        return (by_rank[..., 1:] - means) * pt.sqrt(2 * ranks / (ranks + 1))


def _filter_backwards(measurement: Measurement, sd: Tensor, correlation: Tensor) -> Measurement:
    """Add to each entry's measurement what the later entries of its series say about it."""
    mean, precision = measurement.mean[::-1], measurement.precision[::-1]
    next_correlation, next_variance = _lag_rows(correlation[::-1]), _lag_rows(sd[::-1] ** 2)
    totals = apply_by_column(PrecisionRecurrence(), precision, next_correlation**2, next_variance)
    gains = next_correlation / (1 + next_variance * _lag_rows(totals))
    mean = accumulate_series(precision * mean, gains) / totals
    return Measurement(mean[::-1], totals[::-1], measurement.log_odds)


def _build_zeros(row_count: Tensor, row: Tensor) -> Tensor:
    """Return zeros with the shape of `row` in each row. `pt.zeros` is slow to infer that shape."""
    return pt.zeros((row_count, *[1] * row.ndim)) + pt.zeros_like(row)


def _lag_rows(series: Tensor) -> Tensor:
    return pt.concatenate([pt.zeros_like(series[:1]), series[:-1]])
