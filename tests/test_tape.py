"""The exported graph, the tape and the kernel, compared with PyTensor's own evaluation."""

import itertools
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.tensor.special import log_softmax, softmax
from scipy import special
from toy_model import build_toy_program

from bayes_prior.inference import native
from bayes_prior.inference.graph import list_operations
from bayes_prior.inference.scheduler import MAX_VECTOR_SIZE
from bayes_prior.inference.symbolic import (
    InverseLink,
    PrecisionRecurrence,
    compute_log_rising_factorial,
    lag_values,
    solve_recurrence,
)
from bayes_prior.inference.tape import UnsupportedOperationError, build_tape

SPECIAL_VALUES = np.array([np.nan, -np.inf, -800, -2.5, -1, 0, 1e-20, 1, 2, 800, np.inf])
REPEATED_INDICES = np.array([2, 0, 2, -1])

UNARY_FUNCTIONS = {
    name: getattr(pt, name)
    for name in [
        "exp",
        "log",
        "log1p",
        "sqrt",
        "sqr",
        "softplus",
        "sigmoid",
        "sinh",
        "cosh",
        "tanh",
    ]
}
BINARY_FUNCTIONS = {
    "add": pt.add,
    "subtract": pt.sub,
    "multiply": pt.mul,
    "divide": pt.true_div,
    "power": pt.pow,
    "less": pt.lt,
    "greater": pt.gt,
    "less_equal": pt.le,
    "greater_equal": pt.ge,
    "equal": pt.eq,
    "and": lambda x, y: (x > 0) & (y > 0),
    "or": lambda x, y: (x > 0) | (y > 0),
    "switch": lambda x, y: pt.switch(x, y, 7.0),
    "maximum": lambda x, y: pt.concatenate([x, y]).reshape((2, -1)).max(axis=0),
}
# Each maps two matrices of one shape to an array.
ARRAY_FUNCTIONS = {
    "transpose": lambda x, y: x.T * y.T,
    "reshape": lambda x, y: x.T.reshape((x.shape[0], x.shape[1])) * y,
    "broadcast": lambda x, y: x[:, None, :] * y[None, :, :] + 2,
    "alloc": lambda x, y: pt.alloc(x[0], 2, y.shape[0], y.shape[1]) * y,
    "second": lambda x, y: pt.second(x, y[0][None]),
    "slice": lambda x, y: x[::-1, 1:] * y[:, :-1],
    "element": lambda x, y: x[1, -1] * y,
    "take": lambda x, y: x[REPEATED_INDICES] * y[:, REPEATED_INDICES].sum(),
    "take_pairs": lambda x, y: (x * y)[REPEATED_INDICES, REPEATED_INDICES[::-1]],
    "set_slice": lambda x, y: x[1:].set(y[:-1]) + x,
    "increment_slice": lambda x, y: x[:, 1].inc(y[0, 0]) * x,
    "increment_repeated": lambda x, y: x[REPEATED_INDICES].inc(y[REPEATED_INDICES]) * x,
    "increment_shared_zeros": lambda x, y: (
        pt.zeros_like(x)[0].inc(y[1]) + pt.zeros_like(x)[1].inc(x[0])
    ),
    "join": lambda x, y: pt.concatenate([x, y, x], axis=1) ** 2,
    "stack": lambda x, y: pt.stack([x[0, 0], y[1, 1], 3.0]) ** 3,
    "cumsum": lambda x, y: pt.cumsum(x * y, axis=1) * pt.cumsum(y, axis=0),
    "normalize": lambda x, y: -x / y.sum(axis=1, keepdims=True),
    "exp_and_log": lambda x, y: pt.log(pt.exp(x)) * pt.exp(pt.log(y)) + (x - x),
    "sum": lambda x, y: x.sum() * y.sum(axis=0),
    "sum_of_one_term": lambda x, y: (x * y)[:1].sum(axis=0),
    "sum_of_broadcast": lambda x, y: (
        pt.alloc(x, 5, x.shape[0], x.shape[1]).sum(axis=(0, 2)) * y[:, 0]
    ),
    "matrix_product": lambda x, y: (x[:, None, :] * y[None, :, :]).sum(axis=2),
    "three_factors": lambda x, y: pt.mul(x[:, :, None], y.T[None], x[:, 0][None, None]).sum((0, 2)),
    "max": lambda x, y: x.max(axis=1) * y.max(),
    "any": lambda x, y: pt.switch((x > 1.2).any(axis=0), y[0], x[0]),
    "count": lambda x, y: (x > 1).sum(axis=0) * y[0],
    "softmax": lambda x, y: softmax(x, axis=-1) * log_softmax(y, axis=0),
    "shape": lambda x, y: x / y.shape[1] + pt.arange(x.shape[1]) / y.shape[0],
    "lag": lambda x, y: lag_values(x[0], 2) * lag_values(y[0], -1),
    "recurrence": lambda x, y: solve_recurrence(x[0], y[0], x[1] * y[1]),
}
EMPTY_FUNCTIONS = {
    "elementwise": lambda x, y: pt.exp(x) * y + 1,
    "sum": lambda x, y: (x * y).sum(axis=0) + (x + y).sum(),
    "sum_to_empty": lambda x, y: (x * y).sum(axis=1),
    "any": lambda x, y: pt.switch((x > y).any(axis=0), 1.0, 2.0),
    "softmax": lambda x, y: softmax(x * y, axis=1),
    "join": lambda x, y: pt.concatenate([x, pt.ones((2, 3)), y]),
    "constant": lambda x, y: pt.concatenate([x * y, np.zeros((0, 3))]).sum(axis=0),
    "increment": lambda x, y: pt.ones((2, 3))[np.zeros(0, int)].inc(x * y),
    "recurrence": lambda x, y: solve_recurrence(x[:, 0], y[:, 0]),
}


@pytest.fixture(autouse=True)
def disable_numba_backend():
    """The inner graph of an operation such as softmax is compiled in the default mode."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def create_inputs(arrays):
    return [pt.tensor(dtype=x.dtype.name, shape=(None,) * x.ndim) for x in arrays]


def evaluate_with_kernel(inputs, outputs, arrays, is_sampled, shapes, *, is_density=False):
    """Run `outputs`, with each input as a coordinate or as data according to `is_sampled`."""
    order = np.argsort(np.logical_not(is_sampled), stable=True)
    inputs, arrays = ([values[index] for index in order] for values in (inputs, arrays))
    operations = json.loads(json.dumps(list_operations(inputs, outputs), default=int))
    coordinates, data = arrays[: sum(is_sampled)], arrays[sum(is_sampled) :]
    tape = build_tape(
        operations, [x.shape for x in coordinates], data, shapes, is_density=is_density
    )
    return native.run_tape(tape, np.concatenate([[], *coordinates], axis=None)[None])[0]


def assert_matches_pytensor(function, arrays, *, with_gradient=True):
    """Compare values and gradients, for every assignment of the inputs to coordinates and data."""
    inputs, originals = create_inputs(arrays), [x.copy() for x in arrays]
    outputs = [function(*inputs)]
    if with_gradient:
        cost = pt.log1p(outputs[0] ** 2).sum()
        outputs += [cost, *pt.grad(cost, inputs, disconnected_inputs="ignore")]
    oracle = pytensor.function(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")
    with np.errstate(all="ignore"):
        values, *derivatives = oracle(*arrays)
    for is_sampled in itertools.product([True, False], repeat=len(arrays)):
        actual = evaluate_with_kernel(inputs, outputs[:1], arrays, is_sampled, [values.shape])
        # The kernel takes 0 times or over any value as 0, if the 0 is data.
        is_compared = ~(np.isnan(values.ravel()) & (actual == 0) & (not all(is_sampled)))
        np.testing.assert_allclose(
            actual[is_compared], values.ravel()[is_compared], rtol=1e-10, atol=1e-12 * with_gradient
        )
        if with_gradient:
            np.testing.assert_allclose(
                evaluate_with_kernel(inputs, [cost], arrays, is_sampled, [()], is_density=True),
                np.concatenate(list(itertools.compress(derivatives, [1, *is_sampled])), axis=None),
                rtol=1e-10,
                atol=1e-12,
            )
    np.testing.assert_equal(arrays, originals)


def assert_gradient_matches_differences(function, arrays):
    """Compare with central differences of PyTensor's values, for an operation with no gradient."""
    inputs, point = create_inputs(arrays), np.concatenate(arrays)
    cost = pt.log1p(function(*inputs) ** 2).sum()
    oracle = pytensor.function(inputs, cost, mode="FAST_COMPILE")
    steps = 1e-6 * np.diag(point)
    differences = [
        (oracle(*np.split(point + x, len(arrays))) - oracle(*np.split(point - x, len(arrays))))
        / (2 * x.sum())
        for x in steps
    ]
    is_sampled = [True] * len(arrays)
    actual = evaluate_with_kernel(inputs, [cost], arrays, is_sampled, [()], is_density=True)
    np.testing.assert_allclose(actual, [oracle(*arrays), *differences], rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("name", UNARY_FUNCTIONS)
def test_unary_operation_matches_pytensor(rng, name):
    assert_matches_pytensor(UNARY_FUNCTIONS[name], [rng.uniform(0.1, 3, 5)])
    assert_matches_pytensor(UNARY_FUNCTIONS[name], [SPECIAL_VALUES], with_gradient=False)


@pytest.mark.parametrize("name", BINARY_FUNCTIONS)
def test_binary_operation_matches_pytensor(rng, name):
    assert_matches_pytensor(BINARY_FUNCTIONS[name], list(rng.uniform(0.1, 3, (2, 5))))
    pairs = [x.ravel() for x in np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES)]
    assert_matches_pytensor(BINARY_FUNCTIONS[name], pairs, with_gradient=False)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "power", "switch"])
@pytest.mark.parametrize("constant", [0.0, 1.0, 2.0])
def test_simplification_for_constant_data_matches_pytensor(name, constant):
    arrays = [np.array([0.5, 3.0]), np.full(2, constant)]
    for ordered in (arrays, arrays[::-1]):
        assert_matches_pytensor(BINARY_FUNCTIONS[name], ordered, with_gradient=False)


@pytest.mark.parametrize("name", ARRAY_FUNCTIONS)
def test_array_operation_matches_pytensor(rng, name):
    assert_matches_pytensor(ARRAY_FUNCTIONS[name], list(rng.uniform(0.1, 2, (2, 3, 4))))


@pytest.mark.parametrize("name", [x for x in ARRAY_FUNCTIONS if x != "recurrence"])
@pytest.mark.parametrize("shape", [(3, MAX_VECTOR_SIZE + 30), (70, 5)])
def test_array_operation_in_vector_blocks_matches_pytensor(rng, name, shape):
    arrays = rng.uniform(0.1, 2, (2, *shape))
    arrays[rng.random(arrays.shape) < 0.02] = 1  # As data, these are folded, which breaks the runs.
    arrays[:, 0, 0] = 3  # A unique maximum.
    assert_matches_pytensor(ARRAY_FUNCTIONS[name], list(arrays))


@pytest.mark.parametrize("name", EMPTY_FUNCTIONS)
def test_operation_on_empty_arrays_matches_pytensor(name):
    assert_matches_pytensor(EMPTY_FUNCTIONS[name], [np.zeros((0, 3))] * 2, with_gradient=False)


def test_integer_data_uses_true_division_and_explicit_casts():
    x, counts, levels = pt.dvector(), pt.lvector(), pt.dvector()
    outputs = [
        x * (counts / 2),
        x[(levels * 2).astype("int64")],
        x + pt.gammaln(counts + 1),
        x * (counts.astype("float64") * 2**62),
    ]
    inputs, arrays = (
        [x, counts, levels],
        [np.array([1.5, 2.5]), np.array([3, 5]), np.array([0.9, 0.4])],
    )
    expected = pytensor.function(inputs, outputs, mode="FAST_COMPILE")(*arrays)
    actual = evaluate_with_kernel(inputs, outputs, arrays, [True, False, False], [(2,)] * 4)
    np.testing.assert_allclose(actual, np.ravel(expected), rtol=1e-14)


def test_recurrence_matches_a_linear_solve_and_finite_differences(rng):
    innovations, lag_1, lag_2 = arrays = list(rng.normal(size=(3, 6)))
    matrix = np.eye(6) - np.diag(lag_1[1:], -1) - np.diag(lag_2[2:], -2)
    inputs = create_inputs(arrays)
    actual = evaluate_with_kernel(inputs, [solve_recurrence(*inputs)], arrays, [True] * 3, [(6,)])
    np.testing.assert_allclose(actual, np.linalg.solve(matrix, innovations))
    pytensor.gradient.verify_grad(solve_recurrence, arrays, rng=rng, mode="FAST_COMPILE")


def test_precision_recurrence_matches_its_loop(rng):
    assert_gradient_matches_differences(PrecisionRecurrence(), list(rng.uniform(0.1, 2, (3, 5))))


def test_inverse_link_recovers_its_argument(rng):
    roots, weights = rng.normal(0, 6, 2000), np.append(0, np.exp(rng.normal(0, 5, 1999)))
    inputs = create_inputs(arrays := [roots + weights * special.expit(roots), weights])
    actual = evaluate_with_kernel(inputs, [InverseLink()(*inputs)], arrays, [True] * 2, [(2000,)])
    np.testing.assert_allclose(actual, roots, atol=1e-7)
    assert_gradient_matches_differences(InverseLink(), [rng.normal(0, 4, 5), np.logspace(-1, 2, 5)])


@pytest.mark.parametrize("start", [1e-30, 1e-3, 0.7, 5.9, 6.0, 40.0, 1e5, 1e21])
@pytest.mark.parametrize("count", [0, 1, 250])
def test_log_rising_factorial_matches_its_product(start, count):
    inputs = create_inputs(arrays := [np.array(start), np.array(float(count))])
    outputs = [compute_log_rising_factorial(*inputs)]
    actual = evaluate_with_kernel(inputs, outputs, arrays, [True, False], [()], is_density=True)
    factors = start + np.arange(count)
    np.testing.assert_allclose(actual, [np.log(factors).sum(), (1 / factors).sum()], rtol=2e-9)


@pytest.mark.parametrize(("function", "oracle"), [(pt.exp, np.exp), (pt.log, np.log)])
def test_exp_and_log_match_numpy_to_rounding(rng, function, oracle):
    powers_of_two = 2.0 ** rng.uniform(-1074, 1023, 2000)
    near_one = 1 + rng.normal(size=2000) * 10 ** rng.uniform(-16, 0, 2000)
    x = np.r_[SPECIAL_VALUES, rng.uniform(-746, 711, 2000), powers_of_two, near_one, 709.78, 709.79]
    inputs = create_inputs([x])
    actual = evaluate_with_kernel(inputs, [function(*inputs)], [x], [True], [x.shape])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(actual, oracle(x), rtol=7e-16, atol=1e-323)


# Each maps two square matrices to a third. They reuse and update their arguments, and stay finite.
RANDOM_STEPS = [
    lambda x, y: x + y,
    lambda x, y: x - y.T,
    lambda x, y: x * pt.tanh(y),
    lambda x, y: x / (1 + y**2),
    lambda x, y: pt.softplus(x)[::-1] * pt.sigmoid(y),
    lambda x, y: pt.sqrt(1 + x * x) - y[0][None, :],
    lambda x, y: pt.switch(x > 0.123, y, x),
    lambda x, y: softmax(x, axis=0) + y.sum(axis=1, keepdims=True) / 4,
    lambda x, y: (x[:, :, None] * pt.tanh(y)[None]).sum(axis=1),
    lambda x, y: x[REPEATED_INDICES].inc(y[:4]),
    lambda x, y: x[1].set(y[:, 2]),
    lambda x, y: x[:, :4].set(x[:, REPEATED_INDICES]) + y[2, 1],
    lambda x, y: pt.concatenate([x[1:], y[:1]]),
    lambda x, y: solve_recurrence(x.ravel(), pt.tanh(y).T.ravel()).reshape(x.shape),
]


@pytest.mark.parametrize("seed", range(30))
def test_random_graph_matches_pytensor(seed):
    rng, size = np.random.default_rng(seed), 4 if seed < 20 else 19

    def build_random_graph(*inputs):
        nodes = list(inputs)
        for _ in range(7):
            step = RANDOM_STEPS[rng.integers(len(RANDOM_STEPS))]
            nodes.append(step(*(nodes[index] for index in rng.integers(len(nodes), size=2))))
        return sum(nodes[-4:])

    assert_matches_pytensor(build_random_graph, list(rng.normal(size=(3, size, size))))


@pytest.mark.parametrize(
    ("function", "description"),
    [
        (pt.sin, "Sin"),
        (pt.prod, "ReduceMul"),
        (pt.cumprod, "CumOp of a product"),
        (lambda x: compute_log_rising_factorial(x, x), "a sampled count"),
        (lambda x: x // 2, "IntDiv"),
        (pt.gammaln, "GammaLn of a sampled variable"),
        (lambda x: x.astype("int64"), "CastToInteger of a sampled variable"),
        (lambda x: x.astype("bool"), "Cast with dtype bool"),
        (lambda x: x.shape[0] & 1, "AND with dtype int64"),
        (lambda x: x[np.array([True, False])], "boolean mask"),
        (lambda x: x[(x > 0).sum() - 1], "an index or a shape"),
        (lambda x: pt.inc_subtensor(x[[0, 0]], 1, ignore_duplicates=True), "ignore_duplicates"),
        (lambda x: x + pt.dvector("z"), "free input z"),
    ],
)
def test_unsupported_operation_is_named_in_the_error(function, description):
    x = pt.dvector()
    with pytest.raises(UnsupportedOperationError, match=description):
        evaluate_with_kernel([x], [function(x)], [np.ones(2)], [True], [(2,)])


def test_wrong_output_shape_or_point_size_is_rejected(rng):
    with pytest.raises(ValueError, match="results have shapes"):
        replace(build_toy_program(), outputs={"rate": (1,)}).compute_outputs(np.zeros((1, 2)), rng)
    with pytest.raises(ValueError, match="2 columns"):
        build_toy_program().compute_outputs(np.zeros((1, 3)), rng)


@pytest.mark.parametrize(("value", "status"), [(1.0, 0), (0.0, 3), (-1.0, 3)])
def test_non_finite_density_or_gradient_returns_a_recoverable_status(value, status):
    x = pt.dscalar()
    operations = list_operations([x], [pt.sqrt(x)])
    words = build_tape(operations, [()], [], [()], is_density=True)
    point, gradient, log_density = (np.ctypeslib.as_ctypes(np.full(1, value)) for _ in range(3))
    assert (
        native.get_functions().callback.ctypes(1, point, gradient, log_density, words.ctypes.data)
        == status
    )


def test_threads_share_a_tape_without_modifying_it(rng):
    program, points = build_toy_program([50] * 3000, [9] * 3000), rng.normal(size=(8, 20, 3000))
    original = program.density_tape.copy()

    def evaluate_points(rows):
        return list(map(program.build_log_density(jacobian=True), rows))

    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(evaluate_points, points))
    np.testing.assert_equal(actual, list(map(evaluate_points, points)))
    np.testing.assert_array_equal(program.density_tape, original)


def test_tape_size_and_build_memory_are_proportional_to_the_data():
    def measure_build(group_count):
        program = build_toy_program(50 + np.arange(group_count), np.arange(group_count))
        assert program.graph
        tracemalloc.start()
        try:
            return np.array([program.density_tape.size, tracemalloc.get_traced_memory()[1]])
        finally:
            tracemalloc.stop()

    assert (measure_build(20_000) < 11 * measure_build(2_000)).all()


def test_zeros_in_the_data_and_repeated_values_add_no_instructions():
    x, weights = pt.dvector(), pt.dvector()

    def measure_tape(output, weight_values):
        operations = list_operations([x, weights], [output])
        return build_tape(operations, [(7,)], [weight_values], [()], is_density=True).size

    sparse = measure_tape((weights * pt.exp(x)).sum(), np.eye(7)[0])
    assert sparse < measure_tape((weights * pt.exp(x)).sum(), np.ones(7)) / 2
    assert sparse == measure_tape(pt.exp(x[np.zeros(7, int)])[3], np.ones(7))
