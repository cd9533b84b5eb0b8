"""Export of a PyMC model's log density and outputs as lists of array operations.

The lists are plain JSON and contain no array sizes, so one export serves data of any size.
Importing this module imports PyMC, which a process with a cached graph never needs.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor import config
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant, clone_replace, rewrite_graph
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import CAReduce, Elemwise

from bayes_prior.inference.symbolic import LogRisingFactorial, Tensor, substitute_values
from bayes_prior.inference.tape import Graph, Operation, UnsupportedOperationError

type Transform = Callable[
    [pm.Model, Mapping[str, Tensor], Mapping[str, Tensor]], tuple[Mapping[str, Tensor], Tensor]
]
"""Maps a model, the arrays and the coordinates to the free variables and the log Jacobian."""

_PARAMETER_NAMES = ("axis", "i", "new_order", "set_instead_of_inc")
"""The attributes of PyTensor's operations that are exported as their parameters."""
_IDENTITY_OPERATIONS = (
    "Identity",
    "SpecifyShape",
    "ScalarFromTensor",
    "TensorFromScalar",
    "ViewOp",
)


class _SymbolicModel(NamedTuple):
    """A model as a function of the sampler's coordinates. `log_density` omits the Jacobian."""

    coordinates: list[Tensor]
    log_density: Tensor
    log_jacobian: Tensor
    outputs: list[Tensor]


def export_graph(
    build_model: Callable[[], pm.Model],
    arrays: Mapping[str, np.ndarray],
    coordinate_ranks: Mapping[str, int],
    output_names: Sequence[str | None],
    transform: Transform | None,
) -> Graph:
    """Build a model, and export its log density and its outputs.

    The inputs of the graph are the coordinates, `arrays`, and the weight of the log Jacobian: 1 for
    sampling, and 0 for finding a mode.

    Parameters
    ----------
    arrays
        The data of the model and of `transform`. Only their ranks and dtypes are used.
    coordinate_ranks
        The number of axes of each coordinate array, by name.
    output_names
        The variables to record. None stands for the log likelihood. The log prior is appended.
    transform
        If None, the coordinates are PyMC's own unconstrained variables.
    """
    with config.change_flags(floatX="float64"):
        model = build_model()
        data_variables = {variable.name: variable for variable in model.data_vars}
        inputs = {
            name: pt.tensor(dtype=array.dtype.name, shape=(None,) * array.ndim)
            for name, array in arrays.items()
        }
        # PyMC narrows integer data to 32 bits, and `arrays` have 64.
        replacements = {x: inputs[name].astype(x.dtype) for name, x in data_variables.items()}
        names = [*output_names, None]
        if transform:
            symbolic_model = _apply_transform(model, transform, inputs, coordinate_ranks, names)
        else:
            symbolic_model = _apply_default_transforms(model, list(coordinate_ranks), names)
        coordinates, log_density, log_jacobian, (*outputs, log_likelihood) = symbolic_model
        outputs.append(log_density - log_likelihood)
        jacobian_weight = pt.dscalar()
        results = clone_replace(
            [log_density + jacobian_weight * log_jacobian, *outputs], replacements
        )
        if not transform:  # PyMC's own transforms need these slow rewrites, for precision.
            results = rewrite_graph(results, include=["canonicalize", "stabilize"])
    variables = [*coordinates, *inputs.values(), jacobian_weight]
    return Graph(list_operations(variables, results[:1]), list_operations(variables, results[1:]))


def _apply_default_transforms(
    model: pm.Model, coordinate_names: Sequence[str], output_names: Sequence[str | None]
) -> _SymbolicModel:
    free_names = sorted(variable.name for variable in model.free_RVs)
    if free_names != sorted(coordinate_names):
        raise ValueError(
            f"The model's free variables are {free_names}, but initial_values has "
            f"{sorted(coordinate_names)}."
        )
    log_jacobians = [
        transform.log_jac_det(model.rvs_to_values[variable], *variable.owner.inputs).sum()
        for variable in model.free_RVs
        if (transform := model.rvs_to_transforms[variable]) is not None
    ]
    outputs = [
        model.replace_rvs_by_values([model[name]])[0]
        if name
        else model.logp(_get_likelihood_terms(model))
        for name in output_names
    ]
    return _SymbolicModel(
        coordinates=[model.rvs_to_values[model[name]] for name in coordinate_names],
        log_density=model.logp(jacobian=False),
        log_jacobian=sum(model.replace_rvs_by_values(log_jacobians)) if log_jacobians else 0.0,
        outputs=outputs,
    )


def _apply_transform(
    model: pm.Model,
    transform: Transform,
    arrays: Mapping[str, Tensor],
    coordinate_ranks: Mapping[str, int],
    output_names: Sequence[str | None],
) -> _SymbolicModel:
    """Evaluate the model's own log density at the values that `transform` gives."""
    coordinates = {
        name: pt.tensor(dtype="float64", shape=(None,) * rank)
        for name, rank in coordinate_ranks.items()
    }
    values, log_jacobian = transform(model, arrays, coordinates)
    terms = {x: pm.logp(x, values[x.name]).sum() for x in model.free_RVs if x.name in values}
    terms |= {x: pm.logp(x, model.rvs_to_values[x]).sum() for x in model.observed_RVs}
    terms |= {potential: potential.sum() for potential in model.potentials}
    outputs = [
        model[name] if name else sum(terms[term] for term in _get_likelihood_terms(model))
        for name in output_names
    ]
    log_density, *outputs = substitute_values(model, [sum(terms.values()), *outputs], values)
    return _SymbolicModel(list(coordinates.values()), log_density, log_jacobian, outputs)


def _get_likelihood_terms(model: pm.Model) -> list[Tensor]:
    """Return the variables and potentials that `program.LOG_LIKELIHOOD` sums."""
    return [
        *(x for x in model.observed_RVs if not x.name.endswith("prior")),
        *(x for x in model.potentials if x.name.endswith("likelihood")),
    ]


def list_operations(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Operation]:
    """Return the operations that compute `outputs`, then a "Results" operation that lists them.

    An argument is an index into the concatenation of `inputs` and the operations. Equal operations
    are merged.
    """
    operations: list[Operation] = []
    indices_by_operation: dict[str, int] = {}

    def convert_variables(variables: Sequence[Tensor], indices: dict[Tensor, int]) -> list[int]:
        for variable in _sort_topologically(variables, indices):
            arguments = [indices[argument] for argument in _get_arguments(variable)]
            operator = variable.owner.op if variable.owner else None
            if isinstance(operator, OpFromGraph) and not isinstance(operator, LogRisingFactorial):
                inner_indices = dict(zip(operator.inner_inputs, arguments, strict=True))
                inner_output = operator.inner_outputs[variable.index]
                (indices[variable],) = convert_variables([inner_output], inner_indices)
            elif _is_identity(variable):
                indices[variable] = arguments[0]
            else:
                name, parameters = _describe_operation(variable)
                if (key := repr((name, arguments, parameters))) not in indices_by_operation:
                    indices_by_operation[key] = len(inputs) + len(operations)
                    operations.append((name, arguments, parameters))
                indices[variable] = indices_by_operation[key]
        return [indices[variable] for variable in variables]

    results = convert_variables(outputs, {x: index for index, x in enumerate(inputs)})
    return [*operations, ("Results", results, {})]


def _sort_topologically(
    outputs: Sequence[Tensor], converted: Mapping[Tensor, int]
) -> Iterator[Tensor]:
    """Yield each ancestor of `outputs` after its arguments. The caller adds it to `converted`."""
    stack = list(outputs)
    while stack:
        if stack[-1] in converted:
            stack.pop()
        elif pending := [x for x in _get_arguments(stack[-1]) if x not in converted]:
            stack += pending
        else:
            yield stack.pop()


def _get_name(variable: Tensor) -> str:
    """Return the name of the operation that computes `variable`.

    For an input that is not a constant, return text for `UnsupportedOperationError`.
    """
    if variable.owner is None:
        return "Constant" if isinstance(variable, Constant) else f"with the free input {variable}"
    operator = variable.owner.op
    if isinstance(operator, CAReduce):
        return f"Reduce{type(operator.scalar_op).__name__}"
    return type(operator.scalar_op if isinstance(operator, Elemwise) else operator).__name__


def _is_identity(variable: Tensor) -> bool:
    """Assertions count as identities, since the inputs are validated before a model is built."""
    name = _get_name(variable)
    if name == "Cast":
        return "int" in variable.dtype and "float" not in variable.owner.inputs[0].dtype
    is_assertion = variable.owner and isinstance(variable.owner.op, CheckAndRaise)
    return bool(is_assertion) or name in _IDENTITY_OPERATIONS


def _get_arguments(variable: Tensor) -> list[Tensor]:
    """Return the exported operation's arguments. For a sum of a product, return the factors."""
    arguments = variable.owner.inputs if variable.owner else []
    if _get_name(variable) == "ReduceAdd" and _get_name(arguments[0]) == "Mul":
        return arguments[0].owner.inputs
    return arguments[:1] if _is_identity(variable) else arguments


def _describe_operation(variable: Tensor) -> tuple[str, dict[str, Any]]:
    """Return the name and the parameters of the operation that computes `variable`."""
    name = _get_name(variable)
    if name == "Constant":
        array = np.asarray(variable.data)
        dtype = "int64" if array.dtype.kind in "biu" else "float64"
        return name, {"values": array.ravel().tolist(), "shape": array.shape, "dtype": dtype}
    _reject_unsupported_variant(name, variable)
    operator = variable.owner.op
    if isinstance(operator, CAReduce):
        axes = range(variable.owner.inputs[0].ndim) if operator.axis is None else operator.axis
        return "SumOfProducts" if name == "ReduceAdd" else name, {"axes": list(axes)}
    if name == "Cast":
        return "CastToFloat" if "float" in variable.dtype else "CastToInteger", {}
    parameters = {x: getattr(operator, x) for x in _PARAMETER_NAMES if hasattr(operator, x)}
    if hasattr(operator, "idx_list"):
        parameters["idx_list"] = [
            [x.start, x.stop, x.step] if isinstance(x, slice) else x for x in operator.idx_list
        ]
    return name, parameters


def _reject_unsupported_variant(name: str, variable: Tensor) -> None:
    """Raise for a variant of the operation `name` that the tape would evaluate incorrectly."""
    if variable.owner is None:
        raise UnsupportedOperationError(name)
    operator, is_boolean = variable.owner.op, getattr(variable, "dtype", None) == "bool"
    if (name in ("AND", "OR") and not is_boolean) or (name in ("Add", "Cast") and is_boolean):
        raise UnsupportedOperationError(f"{name} with dtype {variable.dtype}")
    if name == "CumOp" and operator.mode != "add":
        raise UnsupportedOperationError(f"{name} of a product")
    if getattr(operator, "ignore_duplicates", False) and not operator.set_instead_of_inc:
        raise UnsupportedOperationError(f"{name} with ignore_duplicates")
    indices = variable.owner.inputs[2 if "Inc" in name else 1 :]
    if name.endswith("Subtensor") and any(index.dtype == "bool" for index in indices):
        raise UnsupportedOperationError(f"{name} with a boolean mask")
