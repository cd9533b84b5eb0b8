"""Fitting a `Specification`, by NUTS or by quadrature, with the checks of that computation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from bayes_prior.inference.nuts import (
    CHAIN_COUNT,
    DEFAULT_DRAW_COUNT,
    Trace,
    sample_coordinates,
)
from bayes_prior.inference.quadrature import Grid, integrate_by_importance
from bayes_prior.prevalence import draws as summaries
from bayes_prior.prevalence.draws import Draws
from bayes_prior.prevalence.likelihood import (
    compute_cell_log_likelihoods,
    compute_reference_log_likelihood,
)
from bayes_prior.prevalence.specification import Specification, integrate_fixed_odds
from bayes_prior.results.check import Check
from bayes_prior.results.computation_checks import (
    check_grid_resolution,
    check_importance_weights,
    check_log_likelihood,
)
from bayes_prior.results.sampling import SamplerSettings, sample_with_retries

_TARGET_ACCEPT = 0.9
_STANDARDIZED_SETTINGS: dict[str, Any] = {"tune": 150, "draws": 500}
"""The shorter run used if `Specification.is_standardized`. The initial mass matrix is then
accurate, and the draws are nearly independent."""


@dataclass(frozen=True)
class ModelFit:
    """A model's draws, and the checks of their computation.

    `prevalence` is by draw, group (segment or period) and class. `grid` is the posterior on a grid,
    if the method was quadrature and the odds were fixed.
    """

    prevalence: np.ndarray
    draws: Draws
    checks: Mapping[str, Check]
    statistics: Mapping[str, np.ndarray] = field(default_factory=dict)
    grid: Grid | None = None


def fit_model(
    specification: Specification, method: str, sampling: SamplerSettings, rng: np.random.Generator
) -> ModelFit:
    grid = None
    if specification.odds == "fixed" and specification.counts.labelled_shares.shape == (1, 2):
        grid = integrate_fixed_odds(specification.likelihoods[0], specification.concentrations)
    if method == "quadrature":
        return _integrate_model(specification, grid, rng)

    def derive_prevalence(trace: Trace) -> Trace:
        prevalence = compute_prevalence(specification, trace.flatten_draws(), rng)
        by_chain = prevalence.reshape(CHAIN_COUNT, -1, *prevalence.shape[1:])
        return Trace({**trace.draws, "class_prevalence": by_chain}, trace.statistics)

    def select_diagnostic_variables(trace: Trace) -> dict[str, np.ndarray]:
        prevalence = trace.draws["class_prevalence"]
        prevalence = prevalence[..., 1:] if prevalence.shape[3] == 2 else prevalence
        standardized = {name: x for name, x in trace.draws.items() if name.endswith("_z")}
        return {
            "prevalence": prevalence.reshape(*prevalence.shape[:2], -1).squeeze(),
            **standardized,
        }

    trace, sampler = sample_with_retries(
        specification.program,
        rng,
        sampling,
        target_accept=_TARGET_ACCEPT,
        grid=grid,
        derive=derive_prevalence,
        select=select_diagnostic_variables,
        **(_STANDARDIZED_SETTINGS if specification.is_standardized else {}),
    )
    likelihood = check_log_likelihood(
        trace,
        partial(_compute_log_likelihood, specification),
        specification.counts.row_counts.sum() + specification.counts.reference.counts.sum(),
    )
    draws, checks = trace.flatten_draws(), {"sampler": sampler, "likelihood": likelihood}
    return ModelFit(draws["class_prevalence"], draws, checks, trace.statistics)


def compute_prevalence(
    specification: Specification, draws: Draws, rng: np.random.Generator
) -> np.ndarray:
    """The prevalence by draw, group and class, from the variables of any of the models."""
    if "class_prevalence" in draws:
        return draws["class_prevalence"]
    if specification.odds != "fixed":
        return summaries.draw_prevalence(draws, specification.shift_data, specification.counts, rng)
    values = draws["prevalence"]
    return (np.column_stack([1 - values, values]) if values.ndim == 1 else values)[:, None, :]


def _integrate_model(
    specification: Specification, grid: Grid | None, rng: np.random.Generator
) -> ModelFit:
    if grid is not None:
        draws = {
            "prevalence": rng.permutation(grid.draw_stratified(CHAIN_COUNT * DEFAULT_DRAW_COUNT))
        }
        check = check_grid_resolution(grid)
    else:
        program = specification.program
        points, weights = integrate_by_importance(program, sample_coordinates(program, rng), rng)
        # Systematic resampling gives equally weighted points, which the summaries require.
        count = 2 * CHAIN_COUNT * DEFAULT_DRAW_COUNT
        indices = np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count)
        selected = points[rng.permutation(indices.clip(max=len(points) - 1))]
        draws = program.compute_outputs(selected, rng)
        check = check_importance_weights(weights)
    return ModelFit(
        compute_prevalence(specification, draws, rng), draws, {"sampler": check}, {}, grid
    )


def _compute_log_likelihood(specification: Specification, draw: Draws) -> float:
    if specification.odds != "fixed":
        arguments = specification.shift_data, {name: x[None] for name, x in draw.items()}
        cells = compute_cell_log_likelihoods(*arguments).sum()
        return float(cells + compute_reference_log_likelihood(*arguments)[0])
    pairs = zip(specification.likelihoods, draw["class_prevalence"], strict=True)
    return float(
        specification.counts.row_inflation @ [x.compute_log_likelihood(p) for x, p in pairs]
    )
