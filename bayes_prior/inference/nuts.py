"""Sampling a program with nutpie's NUTS.

nutpie's extension module calls the kernel directly. That interface is private, so the public API is
the fallback. It gives the same draws, but imports ArviZ and calls Python for every gradient.
"""

import importlib.machinery
import importlib.util
import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from bayes_prior import caches
from bayes_prior.inference.program import LOG_PRIOR, Program
from bayes_prior.inference.tape import build_tape
from bayes_prior.progress import is_interactive, show_progress
from bayes_prior.threads import count_processors

CHAIN_COUNT = 4
DEFAULT_DRAW_COUNT = 1000
DEFAULT_TUNE = 300
MAX_TREE_DEPTH = 10
"""nutpie's default."""

_LOW_RANK_SIZES = range(2, 101)
"""The coordinate counts that use a low-rank mass matrix. The limit is below 128 coordinates, above
which its adaptation takes minutes."""
_MIN_LOW_RANK_TUNE = 300
"""With fewer tuning steps, the mass matrix is diagonal. That also halves the cost of a step."""
_STATISTIC_NAMES = ("diverging", "energy", "logp", "depth", "n_steps", "step_size")
_MAX_OPTIMIZER_ITERATIONS = 100
_OUTPUT_NAME = "coordinates"
_PROGRESS_INTERVAL_MILLISECONDS = 250
_VERIFIED_NUTPIE_SERIES = ("0.16.",)
"""The releases whose C callbacks are known to have the signatures of `kernel.run_callback`. A
changed signature would corrupt memory with no exception, so other releases use the public API."""

type _Chains = dict[str, np.ndarray]
"""The concatenated coordinates and the statistics after tuning, by chain and draw."""


@dataclass(frozen=True)
class Trace:
    """Draws and sampler statistics, each with chain and draw as its first two axes."""

    draws: Mapping[str, np.ndarray]
    statistics: Mapping[str, np.ndarray]

    def flatten_variable(self, name: str) -> np.ndarray:
        """Return the draws of `name`, with the chains concatenated."""
        values = self.draws[name]
        return values.reshape(math.prod(values.shape[:2]), *values.shape[2:])

    def flatten_draws(self) -> dict[str, np.ndarray]:
        return {name: self.flatten_variable(name) for name in self.draws}


@dataclass(frozen=True)
class _SamplerJob:
    """The arguments of either nutpie interface.

    `report_progress` receives the total of finished draws. It is called from another thread,
    possibly after sampling has returned.
    """

    program: Program
    initial_means: np.ndarray
    initial_sds: np.ndarray
    seed: int
    tune: int
    draws: int
    target_accept: float
    cores: int
    report_progress: Callable[[int], None] | None

    @property
    def coordinate_count(self) -> int:
        return self.initial_means.size

    @property
    def is_low_rank(self) -> bool:
        return self.coordinate_count in _LOW_RANK_SIZES and self.tune >= _MIN_LOW_RANK_TUNE

    def draw_initial_point(self, seed: int) -> np.ndarray:
        noise = np.random.default_rng(seed).standard_normal(self.coordinate_count)
        return self.initial_means + self.initial_sds * noise


def sample_nuts(
    program: Program,
    rng: np.random.Generator,
    *,
    tune: int = DEFAULT_TUNE,
    draws: int = DEFAULT_DRAW_COUNT,
    target_accept: float = 0.85,
    thin: int = 1,
) -> Trace:
    """Return `draws` draws of the program's outputs from each of `CHAIN_COUNT` chains.

    The first of every `thin` transitions is kept, and is marked as diverging if any of them is.
    """
    chains = _run_chains(program, rng, tune, draws * thin, target_accept)
    statistics = {name: chains[name][:, ::thin] for name in _STATISTIC_NAMES}
    statistics["diverging"] = chains["diverging"].reshape(CHAIN_COUNT, draws, thin).any(axis=2)
    outputs = program.compute_outputs(chains[_OUTPUT_NAME][:, ::thin], rng)
    statistics[LOG_PRIOR] = outputs.pop(LOG_PRIOR)
    return Trace(outputs, statistics)


def sample_coordinates(program: Program, rng: np.random.Generator) -> np.ndarray:
    """Return the sampler's coordinates in a short run, with a row for each draw."""
    chains = _run_chains(program, rng, tune=200, draws=500, target_accept=0.85)
    return np.concatenate(chains[_OUTPUT_NAME])


def _find_initial_distribution(
    program: Program, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations of the chains' initial points.

    A chain that starts far below the mode can stall there, so a reparameterized model starts near
    the mode. In standardized coordinates, the mode is also near the bulk of the posterior.
    """
    pairs = [np.broadcast_arrays(*pair) for pair in program.initial_values.values()]
    means, sds = (np.concatenate(x, axis=None, dtype=float) for x in zip(*pairs, strict=True))
    if program.reparameterization is None:
        return means, sds
    compute_log_density = program.build_log_density(jacobian=True)

    def compute_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = compute_log_density(point)
        return (-value, -gradient) if np.isfinite(value + gradient.sum()) else (1e300, 0 * point)

    options = {"maxiter": _MAX_OPTIMIZER_ITERATIONS, "ftol": 0, "gtol": 0.1}
    mode = minimize(compute_loss, means, jac=True, method="L-BFGS-B", options=options)
    noise = rng.standard_normal(means.size)
    # Halve `sds` until a trial point's log density is at most 2 * `means.size` below the mode's.
    while compute_loss(mode.x + sds * noise)[0] > mode.fun + 2 * means.size:
        sds = sds / 2
    return mode.x, sds


def _run_chains(
    program: Program,
    rng: np.random.Generator,
    tune: int,
    draws: int,
    target_accept: float,
) -> _Chains:
    reported_count = 0
    initial_means, initial_sds = _find_initial_distribution(program, rng)

    def report_progress(finished_count: int) -> None:
        nonlocal reported_count
        advance(finished_count - reported_count)
        reported_count = finished_count

    job = _SamplerJob(
        program=program,
        initial_means=initial_means,
        initial_sds=initial_sds,
        seed=int(rng.integers(2**63)),
        tune=tune,
        draws=draws,
        target_accept=target_accept,
        cores=min(CHAIN_COUNT, count_processors()),
        report_progress=report_progress if is_interactive() else None,
    )
    with show_progress("Sampling", CHAIN_COUNT * (tune + draws)) as advance:
        # A changed private API raises a suppressed exception. Failed sampling raises RuntimeError.
        with suppress(ImportError, AttributeError, TypeError, ValueError, LookupError):
            extension = _import_nutpie_extension()
            if extension.__version__.startswith(_VERIFIED_NUTPIE_SERIES):
                return _sample_with_extension(extension, job)
        return _sample_with_public_interface(job)


def _import_nutpie_extension() -> Any:
    """Import `nutpie._lib` without its package, which takes longer to import than a small fit."""
    name = "nutpie._lib"
    if name not in sys.modules:
        package: Any = importlib.util.find_spec("nutpie")
        directories = package.submodule_search_locations
        spec: Any = importlib.machinery.PathFinder.find_spec(name, directories)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules.setdefault(name, module)
    return sys.modules[name]


def _sample_with_extension(extension: Any, job: _SamplerJob) -> _Chains:
    """Sample the kernel's C callback. nutpie's public functions accept no such callback."""
    from bayes_prior.inference.native import get_functions

    size, tape = job.coordinate_count, job.program.density_tape
    address = get_functions().callback.address
    # nutpie records only the coordinates. `sample_nuts` computes the outputs from the kept draws.
    identity = build_tape([("Results", [0], {})], [(size,)], [], [(size,)], is_density=False)
    dimensions: dict[str, int] = {}
    model = extension.PyMcModel(
        extension.LogpFunc(address, tape.ctypes.data, tape),
        extension.ExpandFunc(size, size, address, identity.ctypes.data, identity),
        extension.PyVariable.new_variables([_OUTPUT_NAME], ["float64"], [(size,)], dimensions, {}),
        size,
        dimensions,
        {},
        job.draw_initial_point,
        None,
    )
    settings_type = extension.PyNutsSettings
    settings = (settings_type.LowRank if job.is_low_rank else settings_type.Diag)(job.seed)
    settings.num_chains, settings.num_tune, settings.num_draws = CHAIN_COUNT, job.tune, job.draws
    settings.target_accept = job.target_accept
    progress_type = extension.ProgressType.none()
    if report_progress := job.report_progress:
        progress_type = extension.ProgressType.template_callback(
            _PROGRESS_INTERVAL_MILLISECONDS,
            "{{ total_finished_draws }}",
            job.cores,
            lambda text: report_progress(int(text)),
        )
    sampler = extension.PySampler.from_pymc(
        settings,
        job.cores,
        model,
        progress_type,
        extra_callback=None,
        extra_callback_rate=_PROGRESS_INTERVAL_MILLISECONDS,
        store=extension.PyStorage.arrow(),
    )
    try:
        sampler.wait(None)
    except KeyboardInterrupt:
        sampler.abort()
        raise
    outputs, statistics = sampler.take_results().get_arrow_trace()
    chains = {name: _read_arrow_column(statistics, name) for name in _STATISTIC_NAMES}
    coordinates = _read_arrow_column(outputs, _OUTPUT_NAME)
    chains[_OUTPUT_NAME] = coordinates.reshape(CHAIN_COUNT, job.tune + job.draws, size)
    return {name: values[:, job.tune :] for name, values in chains.items()}


def _read_arrow_column(tables: list[Any], name: str) -> np.ndarray:
    """Return the column `name` with a row for each chain's table. Lists are flattened."""
    import pyarrow

    columns = [pyarrow.array(table.column(name)) for table in tables]
    columns = [column.flatten() if hasattr(column, "flatten") else column for column in columns]
    return np.stack([column.to_numpy(zero_copy_only=False) for column in columns])


def _sample_with_public_interface(job: _SamplerJob) -> _Chains:
    with caches.redirect_unwritable_home():
        import nutpie
        from nutpie.compiled_pyfunc import from_pyfunc

    def report_chain_progress(chains: list[Any]) -> None:
        if job.report_progress:
            job.report_progress(sum(chain.finished_draws for chain in chains))

    model = from_pyfunc(
        ndim=job.coordinate_count,
        make_logp_fn=lambda: job.program.build_log_density(jacobian=True),
        make_expand_fn=lambda *_: lambda point: {_OUTPUT_NAME: point.copy()},
        expanded_dtypes=[np.dtype(np.float64)],
        expanded_shapes=[(job.coordinate_count,)],
        expanded_names=[_OUTPUT_NAME],
        make_initial_point_fn=job.draw_initial_point,
    )
    # A blocking call would catch KeyboardInterrupt and return an incomplete trace.
    sampler = nutpie.sample(
        model,
        draws=job.draws,
        tune=job.tune,
        chains=CHAIN_COUNT,
        cores=job.cores,
        seed=job.seed,
        target_accept=job.target_accept,
        adaptation="low_rank" if job.is_low_rank else "diag",
        save_warmup=False,
        progress_bar=False,
        progress_callback=report_chain_progress,
        progress_rate=_PROGRESS_INTERVAL_MILLISECONDS,
        blocking=False,
    )
    try:
        trace = sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    chains = {name: trace["sample_stats"][name].to_numpy() for name in _STATISTIC_NAMES}
    return chains | {_OUTPUT_NAME: trace["posterior"][_OUTPUT_NAME].to_numpy()}
