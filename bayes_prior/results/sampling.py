"""Sampling with retries until the sampler check passes, and reading a user's own trace."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from bayes_prior.errors import InputError
from bayes_prior.inference.nuts import (
    CHAIN_COUNT,
    DEFAULT_DRAW_COUNT,
    DEFAULT_TUNE,
    Trace,
    sample_nuts,
)
from bayes_prior.inference.program import LOG_LIKELIHOOD, Program
from bayes_prior.inference.quadrature import Grid
from bayes_prior.inputs.columns import read_fraction
from bayes_prior.results.check import Check
from bayes_prior.results.computation_checks import check_sampler

_RETRY_TARGET_ACCEPTS = (0.97, 0.995)
"""The successive values of `target_accept` after divergences."""
_RETRY_THINNING_FACTORS = (3, 9, 27)
"""The successive values of `thin` after any other failure. The chains are that much longer."""
_MAX_VALUES_FOR_LAST_RETRY = 100_000
"""The last thinning factor is skipped if one chain stores more values: it would take minutes."""
_MIN_RETRY_TUNE = 500
_SETTING_RANGES = {"draws": (100, 100_000), "tune": (50, 100_000)}


@dataclass(frozen=True)
class SamplerSettings:
    """The user's settings for NUTS. None selects the model's default."""

    draws: int | None = None
    tune: int | None = None
    target_accept: float | None = None

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in _SETTING_RANGES.items():
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, Integral) and minimum <= int(value) <= maximum
            ):
                raise InputError(
                    f"{name} is {value!r}. It must be an integer from {minimum} to {maximum:,}.",
                    parameter=name,
                )
        if self.target_accept is not None:
            read_fraction(self.target_accept, "target_accept")

    @property
    def overrides(self) -> dict[str, float]:
        """The settings that are not None."""
        return {name: value for name, value in vars(self).items() if value is not None}


def sample_with_retries(
    program: Program,
    rng: np.random.Generator,
    user_settings: SamplerSettings,
    *,
    tune: int = DEFAULT_TUNE,
    target_accept: float = 0.85,
    draws: int = DEFAULT_DRAW_COUNT,
    thin: int = 1,
    grid: Grid | None = None,
    derive: Callable[[Trace], Trace] = lambda trace: trace,
    select: Callable[[Trace], Mapping[str, np.ndarray]] = lambda trace: trace.draws,
) -> tuple[Trace, Check]:
    """Run NUTS until `check_sampler` passes or the retries are exhausted.

    A retry raises `target_accept` if any transition diverged, and `thin` otherwise. It also raises
    `tune` to at least `_MIN_RETRY_TUNE`.

    Parameters
    ----------
    tune, target_accept, draws, thin
        The model's defaults, which `user_settings` override.
    grid
        The exact posterior of the prevalence, if there is one to compare the draws with.
    derive
        Adds derived variables to a trace.
    select
        Returns the variables to diagnose, from the result of `derive`.

    Returns
    -------
    trace, check
        The last attempt's trace and check. `check.figures` has `settings` and all `attempts`.
    """
    settings: dict[str, Any] = {
        "draws": int(user_settings.draws or draws),
        "tune": int(user_settings.tune or tune),
        "target_accept": float(user_settings.target_accept or target_accept),
        "thin": thin,
    }
    is_small = settings["draws"] * sum(program.output_sizes) <= _MAX_VALUES_FOR_LAST_RETRY
    retry_values: dict[str, list[float]] = {
        "target_accept": [x for x in _RETRY_TARGET_ACCEPTS if x > settings["target_accept"]],
        "thin": list(_RETRY_THINNING_FACTORS if is_small else _RETRY_THINNING_FACTORS[:-1]),
    }
    attempts = []
    while True:
        trace = derive(sample_nuts(program, rng, **settings))
        variables = {name: x for name, x in select(trace).items() if name != LOG_LIKELIHOOD}
        check = check_sampler(trace, variables, grid)
        attempts.append({**settings, **check.figures})
        option = "target_accept" if trace.statistics["diverging"].any() else "thin"
        if check.passed or not retry_values[option]:
            figures = {**check.figures, "settings": settings, "attempts": tuple(attempts)}
            return trace, replace(check, figures=figures)
        settings = settings | {
            "tune": max(settings["tune"], _MIN_RETRY_TUNE),
            option: retry_values[option].pop(0),
        }


def read_trace(trace: Any) -> tuple[dict[str, np.ndarray], Check]:
    """Return the flattened draws in a result of `pymc.sample`, and their sampler check."""
    try:
        chains = {
            str(name): values.transpose("chain", "draw", ...).to_numpy().astype(float)
            for name, values in trace["posterior"].data_vars.items()
        }
        shape = chains["prevalence"].shape[:2]
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            "The trace has no posterior draws of 'prevalence'. Pass the result of pymc.sample."
        ) from error
    diverging = np.zeros(shape, bool)
    if "sample_stats" in trace and "diverging" in trace["sample_stats"]:
        diverging = trace["sample_stats"]["diverging"].to_numpy()
    variables = {name: values.reshape(*shape, -1) for name, values in chains.items()}
    # A result stores its draws as `CHAIN_COUNT` chains of equal length.
    draw_count = shape[0] * shape[1] // CHAIN_COUNT * CHAIN_COUNT
    draws = {name: x.reshape(-1, *x.shape[2:])[:draw_count] for name, x in chains.items()}
    return draws, check_sampler(Trace(chains, {"diverging": diverging}), variables)
