"""How the prevalence moves under other priors, and under a change in the relative odds."""

from collections.abc import Iterator, Mapping

import numpy as np

from bayes_prior.inputs.priors import BetaPrior
from bayes_prior.prevalence import priors
from bayes_prior.prevalence.equations import compute_concept_scale
from bayes_prior.prevalence.priors import DriftPrior
from bayes_prior.prevalence.specification import Specification, integrate_fixed_odds

_BAND_LEVELS = np.array([0.5, 0.025, 0.975])
_MIN_EFFECTIVE_DRAWS = 100

type Scenario = tuple[str, np.ndarray]
"""A name, and the median, low and high in three rows."""


def list_conventional_priors(reference_prevalence: float | None) -> list[BetaPrior]:
    """Return the flat and Jeffreys priors, and a Beta with mode `reference_prevalence`, if given.

    That Beta's parameters add up to 20.
    """
    conventional = [BetaPrior(), BetaPrior(0.5, 0.5)]
    if (p0 := reference_prevalence) is not None:
        conventional.append(BetaPrior(1 + 18 * p0, 1 + 18 * (1 - p0)))
    return conventional


def vary_drift_prior(
    draws: np.ndarray, parameters: Mapping[str, np.ndarray], drift_prior: DriftPrior
) -> Iterator[Scenario]:
    """Double and halve each scale of `drift_prior`, by importance reweighting of `draws`.

    A scenario is NaN if fewer than `_MIN_EFFECTIVE_DRAWS` effective draws remain.
    """
    # A scale multiplies the median of a log-normal parameter x. Multiplying the scale by a factor
    # gives a draw the weight factor ** (log(x) / sd²), up to a constant.
    if "concept_drift_sd" in parameters:
        growth = compute_concept_scale(
            1, drift_prior.concept_drift_growth, parameters["visible_drift"]
        )
        parameters = {**parameters, "concept_drift_sd": parameters["concept_drift_sd"] / growth}
    log_sds = {
        "prior_shift_scale": dict.fromkeys(
            ["prior_shift_sd", "prior_shift_group_scale", "prior_shift_period_scale"],
            drift_prior.prior_shift_log_sd,
        ),
        "covariate_shift_scale": {"visible_drift": drift_prior.covariate_shift_log_sd},
        "concept_drift_scale": {
            "concept_drift_sd": priors.CONCEPT_DRIFT_LOG_SD,
            "concept_drift_group_scale": priors.GROUP_RATIO[1],
            "concept_drift_period_scale": priors.GROUP_RATIO[1],
        },
    }
    for scale, variables in log_sds.items():
        present = {name: sd for name, sd in variables.items() if name in parameters and sd}
        if not (present and getattr(drift_prior, scale)):
            continue
        weight_exponents = sum(np.log(parameters[name]) / sd**2 for name, sd in present.items())
        for sign, factor in ("×", 2), ("÷", 0.5):
            log_weights = np.log(factor) * weight_exponents
            if scale == "concept_drift_scale" and "tilt_weight" in parameters:
                sd = drift_prior.concept_drift_scale * drift_prior.concept_drift_growth + 1e-300
                log_weights += (parameters["tilt_weight"] / sd) ** 2 * (1 - factor**-2) / 2
            yield f"{scale} {sign} 2", _reweight_quantiles(draws, log_weights)


def _reweight_quantiles(draws: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    quantiles = np.quantile(draws, _BAND_LEVELS, axis=0, weights=weights, method="inverted_cdf")
    is_reliable = weights.sum() ** 2 >= _MIN_EFFECTIVE_DRAWS * (weights**2).sum()
    return quantiles if is_reliable else np.full_like(quantiles, np.nan)


def vary_relative_odds(
    specification: Specification, band: np.ndarray, drift: float
) -> Iterator[Scenario]:
    """Multiply and divide each class's relative odds by 1 + `drift`.

    One population of two classes with fixed odds is refitted. Otherwise the fitted median and
    bounds in `band` are all shifted by the change in the total-odds estimate.
    """
    likelihoods, alpha = specification.likelihoods, specification.concentrations
    weights = specification.counts.weight_totals / specification.counts.weight_totals.sum()
    is_exact = specification.odds == "fixed" and len(likelihoods) == 1 and len(alpha) == 2
    for sign, factor in ("×", 1 + drift), ("÷", 1 / (1 + drift)):
        columns = []
        for column, index in enumerate(range(int(len(alpha) == 2), len(alpha))):
            factors = np.where(np.arange(len(alpha)) == index, 1 / factor, 1)
            scaled = [likelihood.scale_densities(factors) for likelihood in likelihoods]
            if is_exact:
                columns.append(integrate_fixed_odds(scaled[0], alpha).quantile(_BAND_LEVELS))
                continue
            root_changes = [
                a.root[index] - b.root[index] for a, b in zip(scaled, likelihoods, strict=True)
            ]
            columns.append((band[:, column] + weights @ np.nan_to_num(root_changes)).clip(0, 1))
        yield f"Relative odds {sign} {1 + drift:g}", np.column_stack(columns)
