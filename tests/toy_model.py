"""Binomial rates with an exact Beta posterior, for testing the sampler alone."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayes_prior.inference.program import LOG_LIKELIHOOD, Program
from bayes_prior.inference.symbolic import open_model


@dataclass(frozen=True)
class BinomialData:
    trials: Annotated[np.ndarray, "group"]
    successes: Annotated[np.ndarray, "group"]


def build_toy_model(data):
    with open_model(data) as (model, data):
        rate = pm.Beta("rate", 1, 1, dims="group")
        failures = data.trials - data.successes
        pm.Potential("likelihood", data.successes * pt.log(rate) + failures * pt.log1p(-rate))
    return model


def build_toy_program(trials=(10, 200), successes=(3, 150), **coords):
    data = BinomialData(np.array(trials), np.array(successes))
    initial_values = {"rate": (np.zeros(len(trials)), 1.0)}
    outputs = {"rate": (len(trials),), LOG_LIKELIHOOD: ()}
    return Program(build_toy_model, data, initial_values, outputs, coords)
