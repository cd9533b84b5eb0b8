"""Simplification and reverse-mode differentiation of scalar instructions. numba compiles it.

Instructions are added to a graph one at a time. One that is constant, trivial or already in the
graph adds no node, so zeros in the data and repeated values cost nothing when the tape runs. The
graph here has scalar nodes, unlike the exported `tape.Graph`, which has array operations.
"""

from typing import Any, cast

import numpy as np
from numba.extending import register_jitable

from bayes_prior.inference.kernel import apply_operation
from bayes_prior.inference.opcodes import Opcode

type _Integer = Any
"""An opcode, or the index of a node. numba needs each to be a 64-bit integer."""
type _Graph = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The nodes (opcode, a, b, c, stage), each constant node's value, and a hash table.

A slot of the open-addressing hash table is a node's index plus 1, or 0 if empty. The table's last
two entries are counters: the stage, which `_add_operation` increments before it adds a node, and
the node count. `scheduler` defines stage.
"""

MAX_NODES_PER_INSTRUCTION = 12
"""An upper bound on the nodes that an instruction and its derivatives add. It sets the size of the
graph's arrays, whose indices numba does not check."""
_STAGES_PER_DERIVATIVE = 16
"""The stages reserved for one stage's derivatives: more than the operations that one node needs."""
_ZERO, _ONE, _MINUS_ONE = cast("list[int]", np.arange(3))
"""The nodes of the three constants that `optimize_instructions` adds first."""
_COMPARISONS = (Opcode.LESS.value, Opcode.LESS_EQUAL.value, Opcode.EQUAL.value)
_MULTIPLY_ADD, _DIVIDE, _EXP, _LOG, _CONSTANT = (
    np.int64(Opcode[name]) for name in ("MULTIPLY_ADD", "DIVIDE", "EXP", "LOG", "CONSTANT")
)


@register_jitable
def _find_or_add_node(
    graph: _Graph, opcode: _Integer, a: _Integer, b: _Integer, c: _Integer
) -> _Integer:
    nodes, _, hash_table = graph
    slot_count = len(hash_table) - 2
    slot = (((a * 1_000_003 + b) * 8191 + c) * 31 + opcode) * 2_654_435_761 % slot_count
    while hash_table[slot]:
        node = hash_table[slot] - 1
        if (nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3]) == (opcode, a, b, c):
            return node
        slot = (slot + 1) % slot_count
    node = np.int64(hash_table[-1])
    nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3] = opcode, a, b, c
    hash_table[slot] = hash_table[-1] = node + 1
    return node


@register_jitable
def _add_constant(graph: _Graph, value: float) -> _Integer:
    """Return the node for `value`, whose bits are its key. Adding 0.0 converts -0.0 to 0.0."""
    bits = np.float64(value + 0.0).view(np.int64)
    node = _find_or_add_node(graph, _CONSTANT, bits >> 42, bits >> 21 & 0x1FFFFF, bits & 0x1FFFFF)
    graph[1][node] = value + 0.0
    return node


@register_jitable(error_model="numpy")
def _add_operation(
    graph: _Graph, opcode: _Integer, a: _Integer, b: _Integer, c: _Integer
) -> _Integer:
    """Return the node for an operation. The constant 0 times any value, even NaN, is 0."""
    nodes, values, hash_table = graph
    hash_table[-2] += 1
    if opcode == _DIVIDE and nodes[b, 0] == _CONSTANT and 1e-300 < abs(values[b]) < 1e300:
        opcode, b = _MULTIPLY_ADD, _add_constant(graph, 1 / values[b])
    if opcode == _MULTIPLY_ADD:
        a, b = max(a, b), min(a, b)  # If a factor is 0, 1 or -1, it is now b.
        if b == _ZERO:
            return c
        if b == _ONE and c == _ZERO:
            return a
        if b == _MINUS_ONE and a == c:
            return _ZERO
        # Merge a sum with a product that is one of its terms.
        if b == _ONE and nodes[c, 0] == _MULTIPLY_ADD and nodes[c, 3] == _ZERO:
            a, c = c, a
        if b == _ONE and nodes[a, 0] == _MULTIPLY_ADD and nodes[a, 3] == _ZERO:
            a, b = nodes[a, 1], nodes[a, 2]
    elif opcode == Opcode.SELECT and nodes[a, 0] == _CONSTANT:
        return b if a != _ZERO else c
    elif (opcode == Opcode.LOG_RISING_FACTORIAL and b == _ZERO) or (opcode, a) == (_DIVIDE, _ZERO):
        return _ZERO
    elif opcode in _COMPARISONS and nodes[a, 0] == _EXP and b == _ZERO:
        return _ZERO  # An exponential is positive.
    elif (opcode == _LOG and nodes[a, 0] == _EXP) or (opcode == _EXP and nodes[a, 0] == _LOG):
        return nodes[a, 1]
    if nodes[a, 0] == nodes[b, 0] == nodes[c, 0] == _CONSTANT:
        return _add_constant(graph, apply_operation(opcode, values[a], values[b], values[c]))
    node = _find_or_add_node(graph, opcode, a, b, c)
    if nodes[node, 4] == 0:  # A new node. It cannot run before its operands.
        nodes[node, 4] = max(hash_table[-2], nodes[a, 4], nodes[b, 4], nodes[c, 4])
    return node


@register_jitable
def _apply_unary(graph: _Graph, opcode: _Integer, a: _Integer) -> _Integer:
    return _add_operation(graph, opcode, a, _ZERO, _ZERO)


@register_jitable
def _multiply_add(graph: _Graph, a: _Integer, b: _Integer, c: _Integer) -> _Integer:
    return _add_operation(graph, _MULTIPLY_ADD, a, b, c)


@register_jitable
def _divide_nodes(graph: _Graph, a: _Integer, b: _Integer) -> _Integer:
    return _add_operation(graph, _DIVIDE, a, b, _ZERO)


@register_jitable
def _compute_partials(graph: _Graph, node: _Integer, adjoint: _Integer) -> tuple[_Integer, ...]:
    """Return nodes (k, x, y, z). k x, k y and k z are added to the adjoints of a, b and c."""
    opcode = np.int64(graph[0][node, 0])
    a, b, c = np.int64(graph[0][node, 1]), np.int64(graph[0][node, 2]), np.int64(graph[0][node, 3])
    if opcode == _MULTIPLY_ADD:
        return adjoint, b, a, _ONE
    if opcode == _DIVIDE:
        minus_quotient = _multiply_add(graph, node, _MINUS_ONE, _ZERO)
        return _divide_nodes(graph, adjoint, b), _ONE, minus_quotient, _ZERO
    if opcode == Opcode.SELECT:
        is_false = _apply_unary(graph, np.int64(Opcode.EQUAL.value), a)
        return adjoint, _ZERO, _multiply_add(graph, is_false, _MINUS_ONE, _ONE), is_false
    if opcode == Opcode.MAXIMUM:
        is_less = _add_operation(graph, np.int64(Opcode.LESS.value), a, c, _ZERO)
        return adjoint, _multiply_add(graph, is_less, _MINUS_ONE, _ONE), _ZERO, is_less
    if opcode == Opcode.POWER:
        reduced_exponent = _multiply_add(graph, b, _ONE, _MINUS_ONE)
        reduced_power = _add_operation(graph, opcode, a, reduced_exponent, _ZERO)
        exponent_partial = _multiply_add(graph, node, _apply_unary(graph, _LOG, a), _ZERO)
        return adjoint, _multiply_add(graph, reduced_power, b, _ZERO), exponent_partial, _ZERO
    if opcode == Opcode.INVERSE_LINK:
        # With p = sigmoid(root), the partials are 1 and -p, each over 1 + b p (1 - p).
        inverse_odds = _apply_unary(graph, _EXP, _multiply_add(graph, node, _MINUS_ONE, _ZERO))
        minus_p = _divide_nodes(graph, _MINUS_ONE, _multiply_add(graph, inverse_odds, _ONE, _ONE))
        minus_variance = _multiply_add(graph, minus_p, minus_p, minus_p)
        minus_weight = _multiply_add(graph, b, _MINUS_ONE, _ZERO)
        slope = _multiply_add(graph, minus_variance, minus_weight, _ONE)
        return _divide_nodes(graph, adjoint, slope), _ONE, minus_p, _ZERO
    partial: _Integer = _ZERO  # The comparisons have no derivative.
    if opcode == _EXP:
        partial = node
    elif opcode == _LOG:
        adjoint, partial = _divide_nodes(graph, adjoint, a), _ONE
    elif opcode == Opcode.LOG1P:
        adjoint, partial = _divide_nodes(graph, adjoint, _multiply_add(graph, a, _ONE, _ONE)), _ONE
    elif opcode == Opcode.SQRT:
        adjoint, partial = _divide_nodes(graph, adjoint, node), _add_constant(graph, 0.5)
    elif opcode == Opcode.SOFTPLUS:
        partial = _apply_unary(graph, _EXP, _multiply_add(graph, node, _MINUS_ONE, a))
    elif opcode == Opcode.SINH:
        partial = _apply_unary(graph, np.int64(Opcode.COSH.value), a)
    elif opcode == Opcode.COSH:
        partial = _apply_unary(graph, np.int64(Opcode.SINH.value), a)
    elif opcode == Opcode.TANH:
        partial = _multiply_add(graph, _multiply_add(graph, node, _MINUS_ONE, _ZERO), node, _ONE)
    elif opcode == Opcode.LOG_RISING_FACTORIAL:  # Its count, b, is always a constant.
        partial = _add_operation(graph, np.int64(Opcode.DIGAMMA_DIFFERENCE.value), a, b, _ZERO)
    return adjoint, partial, _ZERO, _ZERO


@register_jitable
def _find_range_start(nodes: np.ndarray, end: _Integer) -> _Integer:
    """Return the start of the longest range of one stage's independent nodes that ends at `end`."""
    start, last_operand = end, -1
    while start - 1 > last_operand and nodes[start - 1, 4] == nodes[end - 1, 4]:
        start -= 1
        if nodes[start, 0] < Opcode.COORDINATE.value:
            last_operand = max(last_operand, nodes[start, 1], nodes[start, 2], nodes[start, 3])
    return start


@register_jitable
def _differentiate_node(graph: _Graph, result: _Integer) -> np.ndarray:
    """Return the node of the derivative of `result` with respect to each node.

    Ranges of independent nodes are visited from last to first, but each range in ascending order.
    The adjoints then have the order of their nodes, which the kernel's vector blocks need.
    """
    nodes, _, hash_table = graph
    adjoints = np.zeros(hash_table[-1], np.int64)
    adjoints[result] = _ONE
    end, first_stage, previous_stage = result + 1, hash_table[-2], -1
    while end > 0:
        start = _find_range_start(nodes, end)
        if nodes[start, 4] != previous_stage:
            first_stage, previous_stage = first_stage + _STAGES_PER_DERIVATIVE, nodes[start, 4]
        for node in range(start, end):
            if adjoints[node] != _ZERO and nodes[node, 0] < Opcode.COORDINATE.value:
                hash_table[-2] = first_stage
                factors = _compute_partials(graph, node, adjoints[node])
                for position in range(1, 4):
                    operand = nodes[node, position]
                    if nodes[operand, 0] != _CONSTANT:
                        hash_table[-2] = first_stage + _STAGES_PER_DERIVATIVE - 5 + position
                        adjoints[operand] = _multiply_add(
                            graph, factors[0], factors[position], adjoints[operand]
                        )
        end = start
    return adjoints


def optimize_instructions(
    graph: _Graph,
    instructions: np.ndarray,
    constants: np.ndarray,
    results: np.ndarray,
    is_live: np.ndarray,
    gradient_size: int,
) -> None:
    """Fill the empty `graph`, replace `results` by their nodes, and mark the nodes that they need.

    Each of `instructions` is (opcode, a, b, c, stage), where address -1 is the last of `constants`.
    The first `gradient_size` instructions are coordinates, and the gradient of `results[0]` with
    respect to them is written to `results[1:]`. `is_live` receives the marks.
    """
    nodes, address_nodes = graph[0], np.empty(len(instructions) + len(constants), np.int64)
    for value in (0.0, 1.0, -1.0):
        _add_constant(graph, value)
    for index in range(len(constants)):
        address_nodes[len(instructions) + index] = _add_constant(graph, constants[index])
    for index in range(len(instructions)):
        opcode, graph[2][-2] = np.int64(instructions[index, 0]), instructions[index, 4]
        if opcode == Opcode.COORDINATE:
            address_nodes[index] = _find_or_add_node(graph, opcode, index, _ZERO, _ZERO)
        else:
            a, b = address_nodes[instructions[index, 1]], address_nodes[instructions[index, 2]]
            c = address_nodes[instructions[index, 3]]
            address_nodes[index] = _add_operation(graph, opcode, a, b, c)
    for index in range(len(results) - gradient_size):
        results[index] = address_nodes[results[index]]
    if gradient_size:
        adjoints = _differentiate_node(graph, results[0])
        for index in range(gradient_size):
            results[1 + index] = adjoints[address_nodes[index]]
    for node in results:
        is_live[node] = True
    for node in range(graph[2][-1] - 1, -1, -1):
        if is_live[node] and nodes[node, 0] < Opcode.COORDINATE.value:
            for position in range(1, 4):
                is_live[nodes[node, position]] = True
