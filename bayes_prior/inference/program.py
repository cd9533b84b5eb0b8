"""A PyMC model with its data, and the cache of its exported graph.

A graph is exported once per machine, so later processes do not import PyMC. The modules `graph`
and `native` are imported on first use, because they import PyMC and numba. *Coordinates* are the
unconstrained variables that NUTS samples, and a *point* is a vector of all their values.
"""

import importlib
import json
import math
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayes_prior import caches
from bayes_prior.inference.tape import Graph, Shape, build_tape
from bayes_prior.progress import show_progress

LOG_LIKELIHOOD = "log_likelihood"
"""The name of an output that every model has: the summed log density of its observed variables not
named "…prior", and of its potentials named "…likelihood"."""
LOG_PRIOR = "log_prior"
"""The name of the output that is the log density, without any Jacobian, minus `LOG_LIKELIHOOD`."""

type LogDensity = Callable[[ArrayLike], tuple[float, np.ndarray]]
"""Maps a point to the log density and its gradient."""

_BATCH_SIZE = 500
"""The number of points per call of the kernel, which cannot be interrupted."""
_graphs: dict[Hashable, Graph] = {}
_export_lock = threading.Lock()


@dataclass(frozen=True)
class Reparameterization:
    """Sampler coordinates that replace a model's own. The posterior is unchanged.

    Attributes
    ----------
    function
        The dotted path of a function in this package. It takes the model, `data` and a dict of
        coordinates, and returns the values of the free variables by name, and the log Jacobian. A
        variable without a value is integrated out, so no observed variable may depend on it.
    data
        A record of arrays, whose field names differ from those of the model's data.
    """

    function: str
    data: object

    def transform_coordinates(
        self, model: Any, arrays: Mapping[str, Any], coordinates: Mapping[str, Any]
    ) -> tuple[Mapping[str, Any], Any]:
        """Call `function`, with the fields of `data` replaced by the symbolic `arrays`."""
        data = copy(self.data)
        vars(data).update({name: arrays[name] for name in vars(data).keys() & arrays.keys()})
        return import_function(self.function)(model, data, coordinates)


@dataclass(frozen=True)
class Program:
    """A model with its data, ready to compile and sample.

    Attributes
    ----------
    builder
        The dotted path of a function in this package, or a function, whose graph is then not cached
        on disk. It takes `data`, and returns a model opened with `symbolic.open_model`. Its graph
        may depend on the ranks and dtypes of the arrays, but not on their sizes or values.
    data
        A record of float or integer arrays.
    initial_values
        For each free variable, the mean and standard deviation of the chains' initial values on the
        unconstrained scale. The mean has the variable's shape on that scale.
    outputs
        The shape of each variable to record.
    coords
        Labels for the model's dimensions. Only `build_model` uses them.
    reparameterization
        If given, `initial_values` are for its coordinates.
    prior_shapes
        The shapes of further coordinates, which are standard normal and on which no observed
        variable depends. NUTS leaves them out, and `compute_outputs` draws them.
    """

    builder: str | Callable[..., Any]
    data: object
    initial_values: Mapping[str, tuple[ArrayLike, ArrayLike]]
    outputs: Mapping[str, Shape] = field(default_factory=dict)
    coords: Mapping[str, Iterable[Hashable]] = field(default_factory=dict)
    reparameterization: Reparameterization | None = None
    prior_shapes: Mapping[str, Shape] = field(default_factory=dict)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The fields of `data` and of the reparameterization's data, as int64 or float64 arrays."""
        fields = vars(self.data)
        if self.reparameterization:
            fields = fields | vars(self.reparameterization.data)
        arrays = {name: np.asarray(value) for name, value in fields.items() if value is not None}
        return {
            name: array.astype(np.int64 if array.dtype.kind in "iu" else np.float64)
            for name, array in arrays.items()
        }

    @cached_property
    def coordinate_shapes(self) -> dict[str, Shape]:
        return {name: np.shape(mean) for name, (mean, _) in self.initial_values.items()}

    @property
    def _coordinate_ranks(self) -> dict[str, int]:
        return {name: len(x) for name, x in {**self.coordinate_shapes, **self.prior_shapes}.items()}

    @property
    def output_sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.outputs.values()]

    @cached_property
    def graph(self) -> Graph:
        key = (
            self.builder,
            self.reparameterization and self.reparameterization.function,
            tuple((name, array.ndim, array.dtype.kind) for name, array in self.arrays.items()),
            tuple(self._coordinate_ranks.items()),
            tuple(self.outputs),
        )
        with _export_lock:
            if key not in _graphs:
                _graphs[key] = self._load_or_export_graph(key)
            return _graphs[key]

    @cached_property
    def density_tape(self) -> np.ndarray:
        """The tape of the log density that NUTS samples, and of its gradient."""
        return self._build_density_tape(jacobian=True)

    def build_model(self) -> Any:
        """Return the `pymc.Model`, with labels on those of its dimensions that are in `coords`."""
        caches.import_pymc()
        model = import_function(self.builder)(self.data)
        for dim in self.coords.keys() & model.coords.keys():
            # `add_coord` and `set_dim` reject labels for a dimension whose length is the data's.
            model.coords[dim] = tuple(self.coords[dim])
        return model

    def build_log_density(self, *, jacobian: bool) -> LogDensity:
        """Return a function from the concatenated coordinates to the log density and gradient."""
        from bayes_prior.inference.native import run_tape

        tape = self.density_tape if jacobian else self._build_density_tape(jacobian=False)

        def compute_log_density(point: ArrayLike) -> tuple[float, np.ndarray]:
            results = run_tape(tape, np.asarray(point).reshape(1, -1))[0]
            return float(results[0]), results[1:]

        return compute_log_density

    def compute_log_densities(self, points: np.ndarray) -> np.ndarray:
        """Return the log density that NUTS samples, at each row of `points`."""
        from bayes_prior.inference.native import run_tape

        return run_tape(self.density_tape, points)[:, 0]

    def compute_outputs(
        self, points: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Return each output at each point. The last axis of `points` has the coordinates."""
        from bayes_prior.inference.native import run_tape

        shapes = [*self.coordinate_shapes.values(), *self.prior_shapes.values()]
        arrays = [*self.arrays.values(), np.ones(())]
        outputs = {**self.outputs, LOG_PRIOR: ()}
        tape = build_tape(self.graph.outputs, shapes, arrays, [*outputs.values()], is_density=False)
        rows = points.reshape(-1, points.shape[-1])
        prior_size = sum(map(math.prod, self.prior_shapes.values()))
        values = [
            run_tape(tape, np.hstack([batch, rng.standard_normal((len(batch), prior_size))]))
            for batch in np.array_split(rows, math.ceil(len(rows) / _BATCH_SIZE))
        ]
        blocks = np.split(np.vstack(values), np.cumsum(self.output_sizes), axis=-1)
        return {
            name: block.reshape(points.shape[:-1] + shape).copy()
            for (name, shape), block in zip(outputs.items(), blocks, strict=True)
        }

    def _build_density_tape(self, *, jacobian: bool) -> np.ndarray:
        prior_values = map(np.zeros, self.prior_shapes.values())
        arrays = [*prior_values, *self.arrays.values(), np.array(float(jacobian))]
        shapes = list(self.coordinate_shapes.values())
        return build_tape(self.graph.density, shapes, arrays, [()], is_density=True)

    def _load_or_export_graph(self, key: Hashable) -> Graph:
        if not isinstance(self.builder, str):  # The key cannot cover source outside the package.
            return self._export_graph()
        functions = [self.builder]
        if self.reparameterization:
            functions.append(self.reparameterization.function)
        modules = [function.rpartition(".")[0] for function in functions]
        key = (key, caches.hash_sources("inference.program", *modules))
        if content := caches.read_entry(key):
            return Graph(*json.loads(content))
        graph = self._export_graph()
        caches.write_entry(key, json.dumps(graph, default=int).encode())
        return graph

    def _export_graph(self) -> Graph:
        with show_progress("Exporting the model (first run only)"), caches.preserve_settings():
            warnings.simplefilter("ignore")
            caches.import_pymc()
            from bayes_prior.inference.graph import export_graph

            return export_graph(
                self.build_model,
                self.arrays,
                self._coordinate_ranks,
                [None if name == LOG_LIKELIHOOD else name for name in self.outputs],
                self.reparameterization.transform_coordinates if self.reparameterization else None,
            )


def import_function(function: str | Callable[..., Any]) -> Callable[..., Any]:
    """Return the function at a dotted path in this package, or `function` if it is callable."""
    if not isinstance(function, str):
        return function
    module, _, name = function.rpartition(".")
    return getattr(importlib.import_module(f"bayes_prior.{module}"), name)
