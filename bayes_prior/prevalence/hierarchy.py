"""Effects that vary by segment, period and covariate: equation (12) of models/dataset_shift.

`bayes_prior.prevalence` defines effect, contrast and level.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pymc as pm
import pytensor.tensor as pt

from bayes_prior.inference.symbolic import Tensor, solve_recurrence
from bayes_prior.prevalence import priors
from bayes_prior.prevalence.distributions import observe_multinomial
from bayes_prior.prevalence.model_data import HierarchyData

_MIN_INNOVATION_VARIANCE = 1e-12
"""Keeps the gradient finite for groups that are 0 steps apart."""


@dataclass(frozen=True)
class EffectPrior:
    """The prior of one effect's parts by group.

    Attributes
    ----------
    scale
        The median and log standard deviation of the scale S.
    group_multipliers, period_multiplier
        M for each group, and for the series that all segments share.
    covariate_sd
        The standard deviation of the effect of one standard deviation of a covariate.
    max_sd
        The upper limit of S M, if there is one.
    """

    scale: tuple[Tensor, Tensor]
    group_multipliers: Tensor
    period_multiplier: Tensor
    covariate_sd: Tensor
    max_sd: float | None = None


def convert_contrasts(contrasts: Tensor, data: HierarchyData) -> Tensor:
    """Convert K - 1 contrasts along the last axis to each class's log odds against the commonest.

    Apart from a constant over classes, this is the product with `data.basis`, in O(K) operations.
    """
    ranks = 1.0 + pt.arange(data.class_ranks.shape[0] - 1)
    steps = contrasts[..., :-1] / pt.sqrt(2 * ranks * (ranks + 1))[:-1]
    zeros = pt.zeros_like(contrasts[..., :1])
    sums = pt.concatenate([zeros, pt.cumsum(steps, axis=-1)], axis=-1)
    by_rank = [zeros, contrasts * pt.sqrt((ranks + 1) / (2 * ranks)) + sums]
    return pt.concatenate(by_rank, axis=-1)[..., data.class_ranks]


def subtract_commonest(logits: Tensor, data: HierarchyData) -> Tensor:
    """Convert class logits along the last axis to log odds against the commonest class."""
    return logits - logits[..., data.commonest_class][..., None]


def add_log_normal(name: str, median: Tensor, log_sd: Tensor, dims: str | None = None) -> Tensor:
    """A log-normal variable, written so that `median` and `log_sd` may be 0."""
    value = median * pt.exp(log_sd * pm.Normal(f"{name}_z", dims=dims))
    return pm.Deterministic(name, value, dims=dims)


def limit_scale(scale: Tensor, limit: float | None) -> Tensor:
    """Approach `limit` smoothly, as in Piironen and Vehtari's (2017) regularized horseshoe."""
    return scale if limit is None else scale / pt.sqrt(1 + (scale / limit) ** 2)


def add_group_effects(name: str, prior: EffectPrior, data: HierarchyData) -> Tensor:
    """Contrasts by group: independent between segments, and autoregressive over periods.

    With both segments and periods, all segments also share an effect for each period.
    """
    timescale = add_log_normal(f"{name}_timescale", *priors.TIMESCALE)

    def add_level(level: str, multipliers: Tensor, steps: Tensor, has_previous: Tensor) -> Tensor:
        scale = add_log_normal(f"{name}_{level}_scale", *prior.scale)
        correlation = has_previous * pt.exp(-steps / timescale)
        sd = limit_scale(scale * multipliers, prior.max_sd)
        sd *= pt.sqrt(1 + _MIN_INNOVATION_VARIANCE * has_previous - correlation**2)
        pm.Deterministic(f"{name}_{level}_correlation", correlation, dims=level)
        pm.Deterministic(f"{name}_{level}_sd", sd, dims=level)
        innovations = sd[:, None] * pm.Normal(f"{name}_{level}_z", dims=(level, "contrast"))
        return accumulate_series(innovations, correlation[:, None])

    effects = add_level("group", prior.group_multipliers, data.group_steps, data.group_has_previous)
    if data.period_indices is not None:
        effects += add_level(
            "period", prior.period_multiplier, data.period_steps, data.period_has_previous
        )[data.period_indices]
    if data.covariates is not None:
        sd = pm.Deterministic(f"{name}_covariate_sd", pt.as_tensor(prior.covariate_sd))
        slopes = sd * pm.Normal(f"{name}_covariate_z", dims=("component", "contrast"))
        by_class = convert_contrasts(slopes, data)
        pm.Deterministic(f"{name}_by_covariate", by_class, dims=("component", "class"))
        effects += (data.covariates[..., None] * slopes).sum(axis=1)
    return effects


def add_prior_shift_by_group(data: HierarchyData) -> Tensor:
    multipliers = add_log_normal(
        "prior_shift_multiplier", 1.0, math.sqrt(2) * priors.LOCAL_LOG_SD, "group"
    )
    prior = EffectPrior(
        (data.group_shift_scale, data.group_shift_log_sd),
        multipliers,
        1.0,
        priors.COVARIATE_SD * pt.gt(data.group_shift_scale, 0),
        priors.MAX_PRIOR_SHIFT_SD,
    )
    return convert_contrasts(add_group_effects("prior_shift", prior, data), data)


def observe_stated_prior(data: HierarchyData, prevalence: Tensor) -> None:
    """Observe `split_prior`'s counts on the first period's prevalence, averaged in log odds."""
    typical = pt.exp((data.prior_weights[:, None] * pt.log(prevalence)).sum(axis=0))
    observe_multinomial("stated_prior", typical, data.prior_counts, ("class",))


def accumulate_series(innovations: Tensor, coefficients: Tensor) -> Tensor:
    """x[t] = coefficients[t] x[t - 1] + innovations[t] down each column. coefficients[0] is 0."""
    return apply_by_column(solve_recurrence, innovations, coefficients)


def apply_by_column(recurrence: Callable[..., Tensor], first: Tensor, *others: Tensor) -> Tensor:
    """Apply `recurrence`, which takes vectors, to each column of the matrices.

    The columns are concatenated, so the first row's coefficients on earlier values must be 0.
    """
    vectors = (x.T.ravel() for x in (first, *(pt.second(first, x) for x in others)))
    return recurrence(*vectors).reshape(first.T.shape).T


def add_result_prevalence(model: pm.Model, dimension: str | None) -> None:
    """Add `prevalence`: `class_prevalence` without its redundant axes.

    It has no class axis if there are two classes, and no group axis if `dimension` is None.
    """
    if "class_prevalence" not in model.named_vars:
        return
    prevalence, dims = model["class_prevalence"], ["group", "class"]
    if len(model.coords["class"]) == 2:
        prevalence, dims = prevalence[:, 1], dims[:1]
    if dimension is None:
        prevalence, dims = prevalence[0], dims[1:]
    pm.Deterministic("prevalence", prevalence, model=model, dims=dims or None)
