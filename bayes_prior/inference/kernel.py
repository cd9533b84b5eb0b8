"""The interpreter that runs a tape. numba compiles it once for all models.

PyTensor's own numba backend compiles each operation of each model, which takes minutes for the
dataset-shift model. Importing this module imports numba.

A *tape* is a program without loops or branches that maps a *point*, a vector of the sampler's
coordinates, to a vector of results. It is an array of 32-bit words: a header, the constants, the
addresses of the tape's results, and the blocks of instructions that `opcodes` defines. An *address*
is an index into the memory: a float array of the point, the constants, the instructions' results
and the scratch space for gathered operands, in that order.
"""

from typing import Any

import numpy as np
from numba import carray
from numba.extending import register_jitable
from numpy import uint64

from bayes_prior.inference import special
from bayes_prior.inference.opcodes import BLOCK_HEADER_SIZE, BlockType, Opcode

type Pointer = Any
type Index = Any
"""An unsigned integer, for which numba skips the check for a negative index."""
type _Vector = tuple[Index, bool, float]
"""An operand of a vector block: its address, whether it is a scalar, and its first value."""

HEADER_SIZE = 6
"""The word count, `is_density`, the coordinate and constant counts, the memory size, and the result
count. The constants, the results' addresses and the blocks follow."""
_NOT_FINITE_STATUS = 3
"""nutpie treats a positive status as a divergence, and a negative one as a fatal error."""


def encode_tape(
    coordinate_count: int,
    constants: np.ndarray,
    memory_size: int,
    results: np.ndarray,
    blocks: np.ndarray,
    *,
    is_density: bool,
) -> np.ndarray:
    sections = [constants.view(np.uint32), results, blocks]
    word_count = HEADER_SIZE + sum(map(len, sections))
    header = [word_count, is_density, coordinate_count, len(constants), memory_size, len(results)]
    return np.concatenate([header, *sections], dtype=np.uint32, casting="unsafe")


def count_results(tape: np.ndarray) -> int:
    return int(tape[HEADER_SIZE - 1])


@register_jitable(error_model="numpy")
def apply_operation(opcode: int, a: float, b: float, c: float) -> float:
    """Return the result of one instruction, given the values of its operands."""
    if opcode == Opcode.MULTIPLY_ADD:
        return a * b + c
    if opcode == Opcode.DIVIDE:
        return a / b
    if opcode == Opcode.EXP:
        return special.compute_exp(a)
    if opcode == Opcode.LOG:
        return special.compute_log(a)
    if opcode == Opcode.SQRT:
        return np.sqrt(a)
    if opcode == Opcode.LOG1P:
        return np.log1p(a)
    if opcode == Opcode.SOFTPLUS:
        return np.maximum(a, 0.0) + np.log1p(np.exp(-abs(a)))
    if opcode == Opcode.SINH:
        return np.sinh(a)
    if opcode == Opcode.COSH:
        return np.cosh(a)
    if opcode == Opcode.TANH:
        return np.tanh(a)
    if opcode == Opcode.POWER:
        return a**b
    if opcode == Opcode.MAXIMUM:
        return np.maximum(a, c)
    if opcode == Opcode.LESS:
        return 1.0 * (a < b)
    if opcode == Opcode.LESS_EQUAL:
        return 1.0 * (a <= b)
    if opcode == Opcode.EQUAL:
        return 1.0 * (a == b)
    if opcode == Opcode.SELECT:
        return b if a != 0 else c
    if opcode == Opcode.LOG_RISING_FACTORIAL:
        return special.compute_log_rising_factorial(a, b)
    if opcode == Opcode.DIGAMMA_DIFFERENCE:
        return special.compute_digamma_difference(a, b)
    return special.invert_link(a, b)


@register_jitable(forceinline=True)
def _read_operands(memory: np.ndarray, tape: np.ndarray, position: Index) -> tuple[float, ...]:
    """Return a, b and c of the instruction at `position`."""
    a, b = tape[position + uint64(1)], tape[position + uint64(2)]
    return memory[a], memory[b], memory[tape[position + uint64(3)]]


@register_jitable(error_model="numpy", fastmath={"contract"}, forceinline=True)
def _execute_sequence(
    memory: np.ndarray, tape: np.ndarray, position: Index, count: Index, result: Index
) -> None:
    end = result + count
    while result < end:
        # About 80% of instructions are MULTIPLY_ADD, which is faster in a loop without calls.
        while result < end and tape[position] == Opcode.MULTIPLY_ADD:
            a, b, c = _read_operands(memory, tape, position)
            memory[result] = a * b + c
            position, result = position + uint64(4), result + uint64(1)
        if result < end:
            opcode, (a, b, c) = tape[position], _read_operands(memory, tape, position)
            is_division = opcode == Opcode.DIVIDE
            memory[result] = a / b if is_division else apply_operation(opcode, a, b, c)
            position, result = position + uint64(4), result + uint64(1)


@register_jitable(forceinline=True)
def _read_vector(memory: np.ndarray, address: Index, is_scalar: bool) -> _Vector:
    return address, is_scalar, memory[address]


@register_jitable(forceinline=True)
def _get_element(memory: np.ndarray, vector: _Vector, index: Index) -> float:
    address, is_scalar, first_value = vector
    return first_value if is_scalar else memory[address + index]


@register_jitable(error_model="numpy", fastmath={"contract"}, forceinline=True)
def _execute_vector(
    memory: np.ndarray, opcode: int, count: Index, result: Index, a: _Vector, b: _Vector, c: _Vector
) -> None:
    """The commonest opcodes have their own loops, which the compiler can vectorize."""
    if opcode == Opcode.MULTIPLY_ADD:
        for i in range(count):
            product = _get_element(memory, a, i) * _get_element(memory, b, i)
            memory[result + i] = product + _get_element(memory, c, i)
    elif opcode == Opcode.DIVIDE:
        for i in range(count):
            memory[result + i] = _get_element(memory, a, i) / _get_element(memory, b, i)
    elif opcode == Opcode.EXP:
        for i in range(count):
            memory[result + i] = special.compute_exp(_get_element(memory, a, i))
    elif opcode == Opcode.LOG:
        for i in range(count):
            memory[result + i] = special.compute_log(_get_element(memory, a, i))
    elif opcode == Opcode.LOG_RISING_FACTORIAL:
        for i in range(count):
            x, y = _get_element(memory, a, i), _get_element(memory, b, i)
            memory[result + i] = special.compute_log_rising_factorial(x, y)
    elif opcode == Opcode.DIGAMMA_DIFFERENCE:
        for i in range(count):
            x, y = _get_element(memory, a, i), _get_element(memory, b, i)
            memory[result + i] = special.compute_digamma_difference(x, y)
    else:
        for i in range(count):
            x, y = _get_element(memory, a, i), _get_element(memory, b, i)
            memory[result + i] = apply_operation(opcode, x, y, _get_element(memory, c, i))


@register_jitable(fastmath={"contract", "reassoc"}, forceinline=True)
def _sum_products(memory: np.ndarray, count: Index, a: _Vector, b: _Vector) -> float:
    total = 0.0
    for i in range(count):
        total += _get_element(memory, a, i) * _get_element(memory, b, i)
    return total


@register_jitable(error_model="numpy", fastmath={"contract"})
def _execute_tape(tape: np.ndarray, point: np.ndarray, results: np.ndarray) -> None:
    """Each call has its own memory and only reads `tape`, so threads may share a tape."""
    results_start = HEADER_SIZE + 2 * np.int64(tape[3])
    constants, memory = tape[HEADER_SIZE:results_start].view(np.float64), np.empty(tape[4])
    for index in range(len(point)):
        memory[index] = point[index]
    for index in range(len(constants)):
        memory[uint64(len(point) + index)] = constants[index]
    position = uint64(results_start + len(results))
    while position < uint64(len(tape)):
        block_type, count = tape[position], uint64(tape[position + uint64(1)])
        result, mask = uint64(tape[position + uint64(2)]), tape[position + uint64(6)]
        a = _read_vector(memory, uint64(tape[position + uint64(3)]), mask & 1 != 0)
        b = _read_vector(memory, uint64(tape[position + uint64(4)]), mask & 2 != 0)
        c = _read_vector(memory, uint64(tape[position + uint64(5)]), mask & 4 != 0)
        position += uint64(BLOCK_HEADER_SIZE)
        if block_type == BlockType.SEQUENCE:
            _execute_sequence(memory, tape, position, count, result)
            position += uint64(4) * count
        elif block_type == BlockType.GATHER:
            for i in range(count):
                memory[result + i] = memory[tape[position + i]]
            position += count
        elif block_type == BlockType.SUM_PRODUCTS:
            memory[result] = _get_element(memory, c, uint64(0)) + _sum_products(memory, count, a, b)
        else:
            _execute_vector(memory, block_type, count, result, a, b, c)
    for index in range(len(results)):
        results[index] = memory[tape[uint64(results_start + index)]]


def run_batch(tape: np.ndarray, points: np.ndarray, results: np.ndarray) -> None:
    """Write the results at each row of `points` to that row of `results`."""
    for index in range(len(points)):
        _execute_tape(tape, points[index], results[index])


def run_callback(size: int, first: Pointer, second: Pointer, out: Pointer, address: Pointer) -> int:
    """Run the tape at `address`, as nutpie's callback for the density or for the outputs.

    For a density, the arguments are (size, point, gradient, log density, tape). For outputs, they
    are (size, output count, point, outputs, tape). `first` then holds the unused output count, an
    integer as wide as a pointer. Returns 0, or `_NOT_FINITE_STATUS` if the log density or its
    gradient is not finite.
    """
    tape = carray(address, np.int64(carray(address, 1, np.uint32)[0]), np.uint32)
    is_density, results = tape[1], np.empty(tape[HEADER_SIZE - 1])
    _execute_tape(tape, carray(first if is_density else second, size), results)
    if not is_density:
        for index in range(len(results)):
            out[index] = results[index]
        return 0
    out[0] = total = results[0]
    for index in range(size):
        second[index] = results[1 + index]
        total += second[index]
    return 0 if np.isfinite(total) else _NOT_FINITE_STATUS
