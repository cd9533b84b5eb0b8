"""Translation of an exported graph and its data to scalar instructions for the kernel.

Most values that depend only on the data are computed here, once, with NumPy. Any other value is an
array of addresses, so reshaping, broadcasting, joining and indexing cost nothing when a tape runs.

A recorded instruction is (opcode, a, b, c, stage). `kernel` defines tape, address and coordinates,
and `scheduler` defines stage.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from bayes_prior.inference.opcodes import Opcode

type Shape = tuple[int, ...]
type Operation = tuple[str, list[int], dict[str, Any]]
"""The name of an operation, the indices of its arguments, and its parameters."""
type Value = Any
"""A `_Variable`, or a NumPy array if the value does not depend on the coordinates."""


class Graph(NamedTuple):
    """The operations that give the log density, and those that give the recorded variables."""

    density: list[Operation]
    outputs: list[Operation]


class UnsupportedOperationError(NotImplementedError):
    """A model's graph has an operation that the kernel cannot run."""

    def __init__(self, description: str) -> None:
        super().__init__(
            f"The kernel does not support PyTensor's operation {description}. If the model is "
            "unchanged, install the versions of PyMC and PyTensor that bayes-prior was released "
            "with. Otherwise add the operation to bayes_prior/inference/tape.py."
        )


@dataclass(slots=True)
class _Variable:
    """An array of the addresses of instructions' results, or of constants if they are negative."""

    addresses: np.ndarray

    @property
    def shape(self) -> Shape:
        return self.addresses.shape


_ZERO, _ONE, _MINUS_ONE = (_Variable(np.array(-1 - index)) for index in range(3))
# Each operation's opcode, and the NumPy function that evaluates it if all arguments are data.
# If the function is None, instructions are always recorded, and the optimizer folds the constants.
_ELEMENTWISE_OPERATIONS: dict[str, tuple[Opcode, Callable[..., Any] | None]] = {
    "TrueDiv": (Opcode.DIVIDE, np.true_divide),
    "Switch": (Opcode.SELECT, np.where),
    "LT": (Opcode.LESS, lambda a, b: 1 * np.less(a, b)),
    "LE": (Opcode.LESS_EQUAL, lambda a, b: 1 * np.less_equal(a, b)),
    "EQ": (Opcode.EQUAL, lambda a, b: 1 * np.equal(a, b)),
    "Pow": (Opcode.POWER, np.float_power),
    "Sqrt": (Opcode.SQRT, np.sqrt),
    "Exp": (Opcode.EXP, np.exp),
    "Log": (Opcode.LOG, np.log),
    "Log1p": (Opcode.LOG1P, np.log1p),
    "Softplus": (Opcode.SOFTPLUS, None),
    "Sinh": (Opcode.SINH, None),
    "Cosh": (Opcode.COSH, None),
    "Tanh": (Opcode.TANH, None),
    "LogRisingFactorial": (Opcode.LOG_RISING_FACTORIAL, None),
    "InverseLink": (Opcode.INVERSE_LINK, None),
}
_DATA_ONLY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ARange": np.arange,
    "CastToInteger": lambda a: np.asarray(a, np.int64),
    "GammaLn": gammaln,
}


class _Recorder:
    """Evaluates operations, and records instructions for those that depend on the coordinates."""

    def __init__(self) -> None:
        self.instructions: list[np.ndarray] = []
        self.constants = [np.array([0.0, 1.0, -1.0])]
        self.instruction_count, self.constant_count = 0, 3

    def get_addresses(self, value: Value) -> np.ndarray:
        """Return the addresses of `value`. Data are added to the constants."""
        if isinstance(value, _Variable):
            return value.addresses
        start, self.constant_count = self.constant_count, self.constant_count + value.size
        self.constants.append(value.ravel())
        return np.arange(-1 - start, -1 - self.constant_count, -1).reshape(value.shape)

    def get_next_addresses(self, shape: Shape) -> np.ndarray:
        """Return the addresses that the next instructions' results will have."""
        start = self.instruction_count
        return _lay_out_elements(np.arange(start, start + math.prod(shape)), shape)

    def record_instructions(
        self, opcode: Opcode, a: Value, b: Value = _ZERO, c: Value = _ZERO
    ) -> _Variable:
        """Append an instruction for each element of the broadcast operands, as one stage."""
        operands = self.get_addresses(a), self.get_addresses(b), self.get_addresses(c)
        result = self.get_next_addresses(np.broadcast(*operands).shape)
        rows = np.empty((result.size, 5), np.int32)
        rows[:] = opcode.value, 0, 0, 0, len(self.instructions)
        fields = _lay_out_elements(rows, result.shape)
        fields[..., 1], fields[..., 2], fields[..., 3] = operands
        self.instructions.append(rows)
        self.instruction_count += result.size
        return _Variable(result)

    def record_coordinates(self, shape: Shape) -> _Variable:
        flat = self.record_instructions(
            Opcode.COORDINATE, _Variable(np.zeros(math.prod(shape), int))
        )
        return _Variable(flat.addresses.reshape(shape))

    def apply_elementwise(self, name: str, *values: Value) -> Value:
        opcode, function = _ELEMENTWISE_OPERATIONS[name]
        if function and not _has_variable(values):
            return np.asarray(function(*values))
        return self.record_instructions(opcode, *values)

    def add_values(self, first: Value, second: Value) -> Value:
        if not _has_variable((first, second)):
            return np.asarray(first + second)
        return self.record_instructions(Opcode.MULTIPLY_ADD, second, _ONE, first)

    def multiply_values(self, first: Value, second: Value) -> Value:
        if not _has_variable((first, second)):
            return np.asarray(first * second)
        return self.record_instructions(Opcode.MULTIPLY_ADD, first, second)

    def subtract_values(self, first: Value, second: Value) -> Value:
        if not isinstance(second, _Variable):
            return self.add_values(first, np.asarray(-second))
        return self.record_instructions(Opcode.MULTIPLY_ADD, second, _MINUS_ONE, first)

    def accumulate_values(
        self, opcode: Opcode, axes: Shape, a: Value, b: Value, initial: Value = _ZERO
    ) -> np.ndarray:
        """Record the running value c = opcode(a, b, c) along `axes`, and return its addresses.

        In the result, `axes` are flattened into the first axis, whose entry 0 is `initial`.
        """
        a, b = _Variable(self.get_addresses(a)), _Variable(self.get_addresses(b))
        shape = np.broadcast(a.addresses, b.addresses).shape
        order = [axis for axis in _sort_axes(shape) if axis in axes]
        order += [axis for axis in range(len(shape)) if axis not in axes]
        results = self.get_next_addresses(shape).transpose(order)
        step_count, other_lengths = (
            math.prod(results.shape[: len(axes)]),
            results.shape[len(axes) :],
        )
        accumulators = np.empty((step_count + 1, *other_lengths), np.int64)
        accumulators[0] = self.get_addresses(initial)
        accumulators[1:] = results.reshape(step_count, *other_lengths)
        previous = np.empty(shape, np.int64)
        previous.transpose(order)[...] = accumulators[:-1].reshape(results.shape)
        self.record_instructions(opcode, a, b, _Variable(previous))
        return accumulators

    def sum_products(self, factors: Sequence[Value], axes: Shape) -> Value:
        if not _has_variable(factors):
            return np.asarray(functools.reduce(np.multiply, factors).sum(axes))
        *others, last = _sort_operands(factors)
        first = functools.reduce(self.multiply_values, others or [_ONE])
        return _Variable(self.accumulate_values(Opcode.MULTIPLY_ADD, axes, first, last)[-1, ...])

    def update_elements(self, array: Value, update: Value, index: Any, *, is_set: bool) -> Value:
        """Return a copy of `array` in which `update` replaces, or is added to, `array[index]`."""
        if not _has_variable((array, update)):
            result = np.array(array, np.result_type(array, update))
            if is_set:
                result[index] = update
            else:
                np.add.at(result, index, update)
            return result
        result = np.array(self.get_addresses(array), order="C")
        if is_set:
            result[index] = self.get_addresses(update)
            return _Variable(result)
        offsets = np.asarray(np.arange(result.size).reshape(result.shape)[index])
        terms = np.broadcast_to(self.get_addresses(update), offsets.shape).ravel()
        # Sort the terms by target element, and add each to that element's running sum.
        order = np.argsort(offsets, axis=None, stable=True)
        offsets, sums = offsets.ravel()[order], self.get_next_addresses(order.shape)
        previous = np.where(np.diff(offsets, prepend=-1), result.ravel()[offsets], sums - 1)
        self.add_values(_Variable(previous), _Variable(terms[order]))
        is_last = np.diff(offsets, append=-1) != 0
        result.reshape(-1)[offsets[is_last]] = sums[is_last]
        return _Variable(result)

    def join_values(self, values: Sequence[Value], axis: int | None) -> Value:
        if not _has_variable(values):
            return np.concatenate(values or [np.empty(0, np.int64)], axis)
        return _Variable(np.concatenate(list(map(self.get_addresses, values)), axis))

    def get_step_addresses(self, step_count: int, vector: Value) -> np.ndarray:
        """Return the result addresses of the next `record_steps`, by step and `vector` element."""
        return self.get_next_addresses((step_count * vector.shape[0],)).reshape(-1, step_count).T

    def record_steps(self, *steps: tuple[Opcode, Value, Value, Value]) -> None:
        """Append the instructions of a recurrence: for each element in turn, one for each step."""
        first = len(self.instructions)
        for step in steps:
            self.record_instructions(*step)
        rows = np.hstack(self.instructions[first:]).reshape(-1, 5)
        rows[:, 4] = first
        self.instructions[first:] = [rows]

    def solve_recurrence(self, innovations: Value, lag_1: Value, lag_2: Value) -> Value:
        """Record `symbolic.LinearRecurrence`."""
        partial, series = self.get_step_addresses(2, innovations)
        padded = np.append([_ZERO.addresses] * 2, series)
        self.record_steps(
            (Opcode.MULTIPLY_ADD, lag_2, _Variable(padded[:-2]), innovations),
            (Opcode.MULTIPLY_ADD, lag_1, _Variable(padded[1:-1]), _Variable(partial)),
        )
        return _Variable(series)

    def solve_precision_recurrence(self, a: Value, b: Value, c: Value) -> Value:
        """Record `symbolic.PrecisionRecurrence`."""
        denominator, ratio, series = map(_Variable, self.get_step_addresses(3, a))
        previous = _Variable(np.append(_ZERO.addresses, series.addresses[:-1]))
        self.record_steps(
            (Opcode.MULTIPLY_ADD, c, previous, _ONE),
            (Opcode.DIVIDE, previous, denominator, _ZERO),
            (Opcode.MULTIPLY_ADD, b, ratio, a),
        )
        return series

    def evaluate_operation(
        self, name: str, values: list[Value], parameters: dict[str, Any]
    ) -> Value:
        """Return the result of one exported operation. Booleans are represented by 0 and 1."""
        apply, x, others = self.apply_elementwise, values[0] if values else _ZERO, values[1:]
        match name:
            case "DimShuffle":
                shuffle_axes = functools.partial(_shuffle_axes, parameters["new_order"])
                return _rearrange_elements(x, shuffle_axes)
            case "Mul" | "AND":
                return functools.reduce(self.multiply_values, _sort_operands(values))
            case "Add":
                return functools.reduce(self.add_values, _sort_operands(values))
            case "Constant":
                array = np.array(parameters["values"], parameters["dtype"])
                return array.reshape(parameters["shape"])
            case "Sub":
                return self.subtract_values(*values)
            case "Neg":
                return self.multiply_values(x, np.array(-1))
            case "SumOfProducts":
                return self.sum_products(values, tuple(parameters["axes"]))
            case "Sqr":
                return self.multiply_values(x, x)
            case "Pow" if _is_constant(others[0], 2):
                return self.multiply_values(x, x)
            case "TrueDiv" if _has_variable(others) and others[0].shape[-1:] < x.shape[-1:]:
                # A divisor that is broadcast is inverted once.
                return self.multiply_values(x, apply(name, _ONE, others[0]))
            case "LogRisingFactorial" if isinstance(others[0], _Variable):
                raise UnsupportedOperationError(f"{name} with a sampled count")
            case _ if name in _ELEMENTWISE_OPERATIONS:
                return apply(name, *values)
            case _ if name in _DATA_ONLY_FUNCTIONS:
                if _has_variable(values):
                    raise UnsupportedOperationError(f"{name} of a sampled variable")
                return np.asarray(_DATA_ONLY_FUNCTIONS[name](*values))
            case "ReduceMaximum":
                axes, lowest = tuple(parameters["axes"]), np.array(-np.inf)
                if not isinstance(x, _Variable):
                    return np.asarray(np.max(x, axes))
                maxima = self.accumulate_values(Opcode.MAXIMUM, axes, x, _ZERO, lowest)
                return _Variable(maxima[-1, ...])
            case "CumOp":
                axis = parameters["axis"] % len(x.shape)
                sums = self.accumulate_values(Opcode.MULTIPLY_ADD, (axis,), x, _ONE)
                return _Variable(np.moveaxis(sums[1:], 0, axis))
            case "ReduceOR":
                return apply("LT", np.array(0), self.sum_products([x], tuple(parameters["axes"])))
            case "OR":
                return apply("LT", np.array(0), functools.reduce(self.add_values, values))
            case "GT" | "GE":
                return apply(name.replace("G", "L"), others[0], x)
            case "Sigmoid":
                inverse_odds = apply("Exp", self.multiply_values(x, np.array(-1)))
                return apply("TrueDiv", np.array(1), self.add_values(np.array(1), inverse_odds))
            case "CastToFloat":
                return x if isinstance(x, _Variable) else np.asarray(x, float)
            case "Shape":
                return np.array(x.shape, np.int64)
            case "Shape_i":
                return np.array(x.shape[parameters["i"]])
            case "Reshape":
                lengths = _convert_to_integers(*others)
                return _rearrange_elements(x, lambda array: array.reshape(lengths))
            case "Alloc":
                shape = tuple(map(int, others))
                return _rearrange_elements(x, lambda array: np.broadcast_to(array, shape))
            case "Second":  # The second argument, broadcast against the first.
                shape = np.broadcast_shapes(x.shape, others[0].shape)
                return _rearrange_elements(others[0], lambda array: np.broadcast_to(array, shape))
            case "Subtensor" | "AdvancedSubtensor":
                return _rearrange_elements(x, lambda array: array[_build_index(parameters, others)])
            case "IncSubtensor" | "AdvancedIncSubtensor":
                index = _build_index(parameters, others[1:])
                is_set = parameters["set_instead_of_inc"]
                return self.update_elements(x, others[0], index, is_set=is_set)
            case "Join":
                return self.join_values(values, parameters["axis"])
            case "MakeVector":
                return self.join_values(values, None)
            case "LinearRecurrence":
                return self.solve_recurrence(*values)
            case "PrecisionRecurrence":
                return self.solve_precision_recurrence(*values)
        raise UnsupportedOperationError(name)


@functools.lru_cache
def _sort_axes(shape: Shape) -> Shape:
    return tuple(sorted(range(len(shape)), key=shape.__getitem__))


def _lay_out_elements(elements: np.ndarray, shape: Shape) -> np.ndarray:
    """View the first axis of `elements` with `shape`, such that the longest axis varies fastest.

    The operands of consecutive instructions then have equal or consecutive addresses in long runs.
    """
    order = _sort_axes(shape)
    if order == tuple(range(len(shape))):
        return elements.reshape(shape + elements.shape[1:])
    inverse_order = [*_sort_axes(order), *range(len(shape), len(shape) + elements.ndim - 1)]
    return elements.reshape(*sorted(shape), *elements.shape[1:]).transpose(inverse_order)


def _has_variable(values: Sequence[Value]) -> bool:
    return _Variable in map(type, values)


def _is_constant(value: Value, number: float) -> bool:
    return not isinstance(value, _Variable) and value.size == 1 and value.item() == number


def _sort_operands(values: Sequence[Value]) -> Sequence[Value]:
    """Put data and small arrays first, so that a sum or product broadcasts as late as possible."""
    if len(values) < 3:
        return values
    return sorted(values, key=lambda x: (isinstance(x, _Variable), math.prod(x.shape)))


def _rearrange_elements(value: Value, function: Callable[[np.ndarray], np.ndarray]) -> Value:
    """Apply a `function` that only selects, reorders or repeats elements."""
    if isinstance(value, _Variable):
        return _Variable(np.asarray(function(value.addresses)))
    return np.asarray(function(value))


def _shuffle_axes(order: Sequence[int | str], array: np.ndarray) -> np.ndarray:
    """Apply PyTensor's `DimShuffle`, in which "x" is a new axis and an omitted axis is dropped."""
    kept_axes = [axis for axis in order if isinstance(axis, int)]
    dropped_axes = [axis for axis in range(array.ndim) if axis not in kept_axes]
    shape = [array.shape[axis] if isinstance(axis, int) else 1 for axis in order]
    return array.transpose(kept_axes + dropped_axes).reshape(shape)


def _convert_to_integers(value: Value) -> np.ndarray:
    if isinstance(value, _Variable):
        raise UnsupportedOperationError("with an index or a shape that a sampled variable sets")
    return np.asarray(value, np.int64)


def _build_index(parameters: dict[str, Any], values: Sequence[Value]) -> tuple[Any, ...]:
    """Return a NumPy index. `idx_list` has positions in `values`, and lists for slices."""
    arrays = [_convert_to_integers(value) for value in values]
    return tuple(
        slice(*(None if position is None else int(arrays[position]) for position in entry))
        if isinstance(entry, list)
        else arrays[entry]
        for entry in parameters["idx_list"]
    )


def build_tape(
    operations: Sequence[Operation],
    coordinate_shapes: Sequence[Shape],
    arrays: Sequence[np.ndarray],
    result_shapes: Sequence[Shape],
    *,
    is_density: bool,
) -> np.ndarray:
    """Return the tape of `operations`, whose inputs are the coordinates and then `arrays`.

    The arguments of the last operation are the results, which must have `result_shapes`. If
    `is_density`, there is one scalar result, and the tape appends its gradient.
    """
    from bayes_prior.inference.native import compile_tape

    recorder = _Recorder()
    values: list[Value] = [*map(recorder.record_coordinates, coordinate_shapes), *arrays]
    with np.errstate(all="ignore"):
        for name, arguments, parameters in operations[:-1]:
            inputs = [values[argument] for argument in arguments]
            values.append(recorder.evaluate_operation(name, inputs, parameters))
    results = [recorder.get_addresses(values[argument]) for argument in operations[-1][1]]
    if [result.size for result in results] != list(map(math.prod, result_shapes)):
        shapes = [result.shape for result in results]
        raise ValueError(f"The graph's results have shapes {shapes}, not {list(result_shapes)}.")
    return compile_tape(
        np.concatenate([np.empty((0, 5), np.int32), *recorder.instructions]),
        np.concatenate(recorder.constants)[::-1].copy(),
        np.concatenate(results, axis=None),
        is_density=is_density,
    )
