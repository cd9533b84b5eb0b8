"""The symbolic helpers that model builders use. Importing this module imports PyMC.

The *kernel* is the interpreter in `kernel.py`, which evaluates a model in place of PyTensor.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, get_args, get_type_hints

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Op, graph_replace
from pytensor.link.numba.dispatch import numba_funcify

type Tensor = Any
"""A PyTensor variable, a NumPy array or a number."""


@contextmanager
def open_model[Record](data: Record) -> Iterator[tuple[pm.Model, Record]]:
    """Open a model, and yield it with a copy of `data` whose arrays are `pm.Data`.

    The graph that `graph.py` exports is then valid for any values and sizes. A field annotated as
    `Annotated[np.ndarray, "period", "grade"]` has those dimensions, and a field that is None stays
    None. The model is never nested in one that the caller has open.
    """
    hints, symbolic_data = get_type_hints(type(data), include_extras=True), copy(data)
    with pm.Model(check_bounds=False, model=None) as model:
        for name, value in vars(data).items():
            if value is not None:
                hint = getattr(hints.get(name), "__value__", hints.get(name))  # A `type` alias.
                dims = [argument for argument in get_args(hint) if isinstance(argument, str)]
                array = np.asarray(value)
                array = array.astype(np.int64 if array.dtype.kind in "iu" else np.float64)
                vars(symbolic_data)[name] = pm.Data(name, array, dims=dims or None)
        yield model, symbolic_data


def substitute_values(
    model: pm.Model, expressions: Sequence[Tensor], values: Mapping[str, Tensor]
) -> list[Tensor]:
    """Return `expressions` with the free variables of `model` replaced by `values`, by name.

    Observed variables are replaced by their data.
    """
    replacements = {x: values[x.name] for x in model.free_RVs if x.name in values}
    replacements |= {x: model.rvs_to_values[x] for x in model.observed_RVs}
    return graph_replace(list(expressions), replacements, strict=False)


class LogRisingFactorial(OpFromGraph):
    """The operation of `compute_log_rising_factorial`, which is one kernel instruction."""


def compute_log_rising_factorial(start: Tensor, count: Tensor) -> Tensor:
    """Return log Γ(start + count) - log Γ(start). The arguments have one shape."""
    arguments = [pt.as_tensor(x, dtype="float64") for x in (start, count)]
    x, n = (argument.type() for argument in arguments)
    return LogRisingFactorial([x, n], [pt.gammaln(x + n) - pt.gammaln(x)], inline=False)(*arguments)


class InverseLink(Op):
    """Solves x + weight sigmoid(x) = target for x, given `target` and `weight` of one shape.

    Only reparameterizations use it, so only the kernel needs its derivative.
    """

    __props__ = ()

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [inputs[0].type()])

    def perform(
        self, node: Apply, inputs: list[np.ndarray], outputs: list[list[np.ndarray]]
    ) -> None:
        from scipy.optimize.elementwise import find_root
        from scipy.special import expit

        bracket = inputs[0] - inputs[1] - 1, inputs[0] + 1
        root = find_root(
            lambda x, target, weight: x + weight * expit(x) - target, bracket, args=inputs
        )
        outputs[0][0] = np.asarray(root.x)


class PrecisionRecurrence(Op):
    """Returns x, where x[t] = a[t] + b[t] x[t-1] / (1 + c[t] x[t-1]) and x[-1] = 0.

    This is the precision in a Kalman filter. Like `InverseLink`, it has no gradient in PyTensor.
    """

    __props__ = ()

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [pt.dvector()])

    def perform(
        self, node: Apply, inputs: list[np.ndarray], outputs: list[list[np.ndarray]]
    ) -> None:
        values = [0.0]
        for a, b, c in zip(*inputs, strict=True):
            values.append(a + b * values[-1] / (1 + c * values[-1]))
        outputs[0][0] = np.array(values[1:])


def lag_values(values: Tensor, lag: int) -> Tensor:
    """Return the vector `values[t - lag]`, padded with zeros. `lag` must not be 0."""
    zeros = pt.zeros(abs(lag))
    if lag > 0:
        return pt.concatenate([zeros, values])[:-lag]
    return pt.concatenate([values, zeros])[-lag:]


def solve_recurrence(innovations: Tensor, lag_1: Tensor, lag_2: Tensor = None) -> Tensor:
    """Return x, where x[t] = innovations[t] + lag_1[t] x[t-1] + lag_2[t] x[t-2] and x[t < 0] = 0.

    The arguments are vectors of one length. The kernel supports this, and not `pytensor.scan`.
    """
    lag_2 = pt.zeros_like(innovations) if lag_2 is None else lag_2
    return LinearRecurrence()(innovations, lag_1, lag_2)


def _run_recurrence(innovations: np.ndarray, lag_1: np.ndarray, lag_2: np.ndarray) -> np.ndarray:
    values, previous, second_previous = np.empty(len(innovations)), 0.0, 0.0
    for t in range(len(innovations)):
        values[t] = innovations[t] + lag_1[t] * previous + lag_2[t] * second_previous
        previous, second_previous = values[t], previous
    return values


class LinearRecurrence(Op):
    """The PyTensor operation of `solve_recurrence`."""

    __props__ = ()

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, [pt.as_tensor(x, dtype="float64") for x in inputs], [pt.dvector()])

    def perform(
        self, node: Apply, inputs: list[np.ndarray], outputs: list[list[np.ndarray]]
    ) -> None:
        outputs[0][0] = _run_recurrence(*inputs)

    def infer_shape(self, *arguments: Any) -> Any:
        return arguments[-1][:1]

    def pullback(self, inputs: Tensor, outputs: Tensor, gradients: Tensor) -> list[Tensor]:
        """The adjoint is the same kind of recurrence, in reverse time."""
        (_, lag_1, lag_2), (values,) = inputs, outputs
        adjoint = solve_recurrence(
            gradients[0][::-1], lag_values(lag_1[::-1], 1), lag_values(lag_2[::-1], 2)
        )[::-1]
        return [adjoint, adjoint * lag_values(values, 1), adjoint * lag_values(values, 2)]


@numba_funcify.register(LinearRecurrence)
def _compile_recurrence(operation: LinearRecurrence, **_: object) -> Any:
    """Compile the recurrence with numba, for users who pass a model to `pymc.sample`."""
    import numba

    return numba.njit(_run_recurrence)
