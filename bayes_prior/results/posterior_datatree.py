"""The nodes of a posterior's `DataTree` that are computed on request.

They hold the predictions, the pointwise likelihood and the prior. `bayes_prior.results` defines
*group* and *cell*.
"""

from dataclasses import replace

import numpy as np

from bayes_prior.inference.nuts import sample_nuts
from bayes_prior.prevalence.draws import Draws
from bayes_prior.prevalence.predictive import replicate_counts
from bayes_prior.prevalence.specification import Specification
from bayes_prior.results.axis import Axis
from bayes_prior.results.datatree import ModelGroups, Observed, Variables
from bayes_prior.results.model_fit import ModelFit, compute_prevalence

_PRIOR_DRAWS_PER_CHAIN = 250
_NEGLIGIBLE_COUNT = 1e-6


def fit_prior(
    specification: Specification, rng: np.random.Generator
) -> tuple[Specification, ModelFit]:
    """Return the model without the population's data, and draws from it."""
    counts = specification.counts
    # Without a reference, the rows only determine the score cells' shares, so they are kept.
    scale = _NEGLIGIBLE_COUNT / counts.row_counts.sum() if counts.reference.counts.any() else 1
    counts = replace(
        counts.forget_labels(),
        row_counts=counts.row_counts * scale,
        label_counts=0 * counts.label_counts,
        ratings=None,
    )
    likelihoods = tuple(
        replace(x, counts=x.counts * _NEGLIGIBLE_COUNT / x.counts.sum())
        for x in specification.likelihoods
    )
    prior = replace(specification, counts=counts, likelihoods=likelihoods)
    draws: Draws
    if prior.is_standardized:
        draws = sample_nuts(
            prior.program, rng, tune=150, draws=_PRIOR_DRAWS_PER_CHAIN
        ).flatten_draws()
    else:
        draws = {"prevalence": rng.dirichlet(prior.concentrations, 4 * _PRIOR_DRAWS_PER_CHAIN)}
    return prior, ModelFit(compute_prevalence(prior, draws, rng), draws, {})


def build_model_groups(
    specification: Specification,
    group_axis: Axis,
    class_axis: Axis,
    draws: Draws,
    prior_draws: Draws,
    prior_variables: Variables,
    rng: np.random.Generator,
) -> ModelGroups:
    """Simulate the counts from `draws` and `prior_draws`."""
    counts = specification.counts
    posterior, prior = (replicate_counts(specification, x, rng) for x in (draws, prior_draws))
    # One population has no dimension for the groups.
    dims, index = ((group_axis.name, "cell"), slice(None)) if group_axis.name else (("cell",), 0)
    observed = {"rows": Observed(counts.row_counts[index], dims, posterior.rows[:, index])}
    prior_predictive = {"rows": prior.rows[:, index]}
    if posterior.labels.size and not counts.ratings:
        observed["labels"] = Observed(
            counts.label_counts[index], (*dims, "class"), posterior.labels[:, index]
        )
        prior_predictive["labels"] = prior.labels[:, index]
    has_reference = posterior.reference_log_likelihood.any()
    return ModelGroups(
        observed,
        {str(group_axis.name): group_axis.distinct_labels, "class": class_axis.labels},
        {"rows": posterior.log_likelihood[:, index]},
        {"reference_rows": (posterior.reference_log_likelihood,)} if has_reference else {},
        prior_variables,
        prior_predictive,
    )
