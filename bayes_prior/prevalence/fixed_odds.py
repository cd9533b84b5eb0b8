"""The paper's model: the prevalence in the mixture likelihood (3.1), with exact odds.

The paper is Tasche's. `bayes_prior.reference` defines relative odds, term and group.
"""

import pymc as pm
import pytensor.tensor as pt

from bayes_prior.inference.symbolic import open_model
from bayes_prior.prevalence.equations import normalize_weights
from bayes_prior.prevalence.hierarchy import add_prior_shift_by_group, observe_stated_prior
from bayes_prior.prevalence.model_data import FixedOddsData, GroupedFixedOddsData


def build_binary_model(data: FixedOddsData) -> pm.Model:
    with open_model(data) as (model, data):
        p = pm.Beta("prevalence", data.alpha[1], data.alpha[0])
        mixture = p * data.densities[:, 1] + (1 - p) * data.densities[:, 0]
        pm.Potential("likelihood", (data.counts * pt.log(mixture)).sum())
    return model


def build_class_model(data: FixedOddsData) -> pm.Model:
    with open_model(data) as (model, data):
        p = pm.Dirichlet("prevalence", data.alpha, dims="class")
        pm.Potential("likelihood", (data.counts * pt.log((data.densities * p).sum(axis=1))).sum())
    return model


def build_grouped_model(data: GroupedFixedOddsData) -> pm.Model:
    """The same likelihood in each group, under the dataset-shift model's hierarchy."""
    with open_model(data) as (model, data):
        base = pm.Dirichlet("base_prevalence", data.prior_alpha, dims="class")
        p = normalize_weights(base * pt.exp(add_prior_shift_by_group(data)))
        pm.Deterministic("class_prevalence", p, dims=("group", "class"))
        mixture = (data.densities * p[data.term_groups]).sum(axis=1)
        pm.Potential("likelihood", (data.counts * pt.log(mixture)).sum())
        if data.prior_counts is not None:
            observe_stated_prior(data, p)
    return model
