"""A NaN or an Inf reaches exactly the outputs whose defining products include it."""

from dataclasses import replace

import numpy as np
import pytest

from tests.cases import DEPTHWISE, PASSES, random_case
from tests.libraries import depthwise_algorithms, general_algorithms
from tests.peers import assert_identical, scipy_pass

NAN, INF = np.nan, np.inf


def reaches_exactly(lib, op, case, operand, seed, algorithm):
    """Poison one element. The other operand has zeros, and those products count."""
    rng = np.random.default_rng(seed)
    arguments = list(case.arguments(op, "float32"))
    arguments[1 - operand][rng.random(arguments[1 - operand].shape) < 0.3] = 0
    marks = [np.ones(array.shape) for array in arguments[:2]]
    marks[operand][...] = 0
    place = rng.integers(marks[operand].size)
    marks[operand].flat[place], arguments[operand].flat[place] = 1, rng.choice([NAN, INF, -INF])

    result = case.run(lib, op, *arguments, algorithm=algorithm)
    reached = scipy_pass(op, case, *marks) > 0
    case.verify(op, result, *arguments)
    if op == "grad_input":
        meets_zeros = operand == 1  # An input gradient may pad dy.
    else:
        meets_zeros = operand == (op == "forward") and case.padding_mode == "zeros"
    np.testing.assert_array_equal(~np.isfinite(result) & (reached | (not meets_zeros)), reached)


@general_algorithms
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("operand", [0, 1])
def test_reach(lib, algorithm, op, operand):
    for seed in range(12):
        reaches_exactly(lib, op, random_case(seed), operand, seed, algorithm)


@depthwise_algorithms
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("operand", [0, 1])
def test_depthwise_reach(lib, algorithm, op, operand):
    for seed in range(8):
        reaches_exactly(lib, op, replace(DEPTHWISE, flip=seed % 2 == 0), operand, seed, algorithm)


@depthwise_algorithms
def test_holes_are_not_products_but_zero_weights_are(lib, algorithm):
    x, w = np.float32([[1, INF, 2, 3, 4]]), np.float32([[[1, 0]]])
    assert_identical(lib.conv(x, w, dilation=2, algorithm=algorithm), np.float32([[1, INF, 2]]))
    assert_identical(lib.conv(x, w[..., ::-1], dilation=2, algorithm=algorithm), np.float32([[2, NAN, 4]]))
    y = lib.conv_transpose(np.float32([[1, 2]]), np.float32([[[NAN, 1]]]), stride=3, algorithm=algorithm)
    assert_identical(y, np.float32([[NAN, 1, 0, NAN, 2]]))


@pytest.mark.parametrize(("activation", "at_minus_inf"), [("relu", 0), ("silu", NAN)])
def test_activations_keep_nan(lib, activation, at_minus_inf):
    x, w = np.float32([[NAN, INF, -INF], [0, 0, 0]]), np.ones((1, 2, 1), np.float32)
    expected = np.float32([[NAN, INF, at_minus_inf]])
    assert_identical(lib.conv(x, w, activation=activation), expected)
    assert_identical(lib.conv_vjp(x, w, activation=activation)[0], expected)


def test_bias_and_residual_reach_their_own_outputs(lib):
    x, w = np.ones((2, 2), np.float32), np.ones((2, 2, 1), np.float32)
    y = lib.conv(x, w, np.float32([INF, 0]), residual=np.float32([[0, -INF], [NAN, 0]]))
    assert_identical(y, np.float32([[INF, NAN], [NAN, 2]]))


def test_the_bias_gradient_keeps_channels_apart(lib):
    dy = np.float32([[[1, NAN], [INF, 1], [INF, -INF], [1, 2]]])
    assert_identical(lib.conv_grad_bias(dy), np.float32([NAN, INF, NAN, 3]))
