"""Assertions that compare a model with PyMC's own log density and PyMC's own sampler."""

import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import Mode
from pytensor.graph import clone_replace
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from bayes_prior.inference.diagnostics import compute_ess
from bayes_prior.inference.nuts import CHAIN_COUNT

# Graphs are interpreted, since compiling one takes longer than these evaluations.
INTERPRETED = Mode(linker="py", optimizer="fast_compile")
_OPTIMIZED_AND_INTERPRETED = Mode(
    "py", RewriteDatabaseQuery(["fast_run"], exclude=["fusion", "inplace", "BlasOpt", "cxx_only"])
)
_MAX_Z_SCORE = 4.5
_DIFFERENCE_STEP = 1e-4


def _build_pymc_densities(program):
    """Return the coordinates, and PyMC's log density with and without the log Jacobian."""
    model = program.build_model()
    if program.reparameterization is None:
        coordinates = [model.rvs_to_values[model[name]] for name in program.initial_values]
        return coordinates, [model.logp(jacobian=True), model.logp(jacobian=False)]
    coordinates = {
        name: pt.tensor(shape=(None,) * len(shape))
        for name, shape in program.coordinate_shapes.items()
    }
    zeros = {name: pytensor.shared(np.zeros(x)) for name, x in program.prior_shapes.items()}
    arrays = {name: pytensor.shared(array) for name, array in program.arrays.items()}
    values, log_jacobian = program.reparameterization.transform_coordinates(
        model, arrays, coordinates | zeros
    )
    model = remove_value_transforms(model)
    sampled = [variable for variable in model.free_RVs if variable.name in values]
    log_density = clone_replace(
        model.logp([*sampled, *model.observed_RVs, *model.potentials]),
        {model.rvs_to_values[variable]: values[variable.name] for variable in sampled},
    )
    return list(coordinates.values()), [log_density + log_jacobian, log_density]


def assert_density_matches_pymc(program, points=3):
    """Near the initial values, compare the log density and a central difference with PyMC's."""
    rng = np.random.default_rng(0)
    pairs = [np.broadcast_arrays(*pair) for pair in program.initial_values.values()]
    means, sds = (np.concatenate(arrays, axis=None) for arrays in zip(*pairs, strict=True))
    cuts = np.cumsum([mean.size for mean, _ in pairs])[:-1]
    with pytensor.config.change_flags(mode=INTERPRETED):
        # Rewrites would join sums past the 32 operands that the interpreter allows.
        function = pytensor.function(
            *_build_pymc_densities(program), mode=Mode("py", "merge"), on_unused_input="ignore"
        )

    def evaluate_with_pymc(point):
        blocks = zip(np.split(point, cuts), program.coordinate_shapes.values(), strict=True)
        with np.errstate(all="ignore"), pytensor.config.change_flags(mode=INTERPRETED):
            return np.array(function(*(block.reshape(shape) for block, shape in blocks)))

    for _ in range(points):
        offset, direction = sds * rng.standard_normal((2, means.size))
        point = means + offset
        before, expected, after = (
            evaluate_with_pymc(point + sign * _DIFFERENCE_STEP * direction) for sign in (-1, 0, 1)
        )
        assert np.isfinite(expected).all()
        for index, jacobian in enumerate([True, False]):
            log_density, gradient = program.build_log_density(jacobian=jacobian)(point)
            np.testing.assert_allclose(log_density, expected[index], rtol=1e-9, atol=1e-9)
            np.testing.assert_allclose(
                gradient @ direction,
                (after - before)[index] / (2 * _DIFFERENCE_STEP),
                rtol=1e-5,
                atol=1e-6 + 1e-14 * abs(log_density) / _DIFFERENCE_STEP,
            )


def assert_draws_match_pymc(
    model, expected, *, draws=300, tune=200, mode=_OPTIMIZED_AND_INTERPRETED, **options
):
    """Compare the quartiles of `pm.sample(model)` and of `expected`, within Monte Carlo error.

    `expected` maps names in the model to draws, as `Trace.flatten_draws` returns them. `options`
    are passed to `pm.sample`.
    """
    settings = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False} | options
    with warnings.catch_warnings(action="ignore"), pytensor.config.change_flags(mode=mode):
        posterior = pm.sample(
            draws,
            tune=tune,
            model=model,
            var_names=list(expected),
            nuts_sampler="pymc",
            compile_kwargs={"mode": mode},
            compute_convergence_checks=False,
            **settings,
        )["posterior"]
    for name, values in expected.items():
        actual = posterior[name].to_numpy()
        actual = np.moveaxis(actual.reshape(*actual.shape[:2], -1), 2, 0)
        chains = np.reshape(values, (len(values), -1)).T.reshape(len(actual), CHAIN_COUNT, -1)
        for level in (0.25, 0.5, 0.75):
            quantile = np.quantile(chains, level, axis=(1, 2), keepdims=True)
            # The minimum keeps chains that never cross the quantile from passing on a low ESS.
            sizes = [compute_ess(x <= quantile).clip(min=100) for x in (actual, chains)]
            standard_error = np.sqrt(level * (1 - level) * sum(1 / size for size in sizes))
            z = np.max(np.abs((actual <= quantile).mean(axis=(1, 2)) - level) / standard_error)
            assert z < _MAX_Z_SCORE, f"{name} differs by {z:.1f} standard errors"
