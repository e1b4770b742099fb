"""Sums are kept wide through every stage, and rounded once."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import refconv
from tests.cases import DENSE, DEPTHWISE, PASSES, REAL_DTYPES, IndependentCase
from tests.libraries import depthwise_algorithms, general_algorithms
from tests.peers import assert_identical, assert_same, scipy_pass

HALVES = ("float16", "bfloat16")


def spacing_at_one(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def total(lib, terms, **options):
    """The sum of ``terms`` as a convolution over channels."""
    return lib.conv(terms[:, None], np.ones((1, len(terms), 1), terms.dtype), **options)[0]


@general_algorithms
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("op", PASSES)
def test_long_sums_and_folded_padding_round_once(lib, algorithm, op, dtype):
    case = IndependentCase((3, 4, 40), (4, 4, 9), padding=10, padding_mode="replicate")
    first, second, *shape = case.arguments(op, "uint8")
    first, second = (first * 9 + 1).astype(dtype), (second * 3 + 1).astype(dtype)
    exact = scipy_pass(op, case, first, second).astype(np.float32)
    assert (exact.astype(dtype) != exact).any()
    assert_identical(case.run(lib, op, first, second, *shape, algorithm=algorithm), exact.astype(dtype))


@pytest.mark.parametrize("dtype", HALVES)
def test_bias_and_residual_join_before_the_rounding(lib, dtype):
    quarter = spacing_at_one(dtype) / 4  # It takes all three to pass the halfway point.
    addend = np.array([quarter], dtype)
    y = total(lib, np.array([1, quarter], dtype), bias=addend, residual=addend[None])
    assert_identical(y, np.array([1 + 4 * quarter], dtype))


def test_a_float32_bias_is_not_rounded_to_the_operands_dtype(lib):
    y = total(lib, np.float16([1, 0]), bias=np.float32([-1 + 2**-20]))
    assert_identical(y, np.float16([2**-20]))


def test_a_sum_may_pass_through_values_that_its_dtype_cannot_hold(lib):
    assert_identical(total(lib, np.float16([60000, 60000]), bias=np.float32([-119000])), np.float16([1000]))
    assert_identical(total(lib, np.float16([60000, 60000])), np.float16([np.inf]))


@pytest.mark.parametrize("dtype", [*HALVES, "float32"])
@pytest.mark.parametrize(("nudge", "steps"), [(2.0**-50, 1), (0, 0), (-(2.0**-50), 0)])
def test_float64_is_rounded_straight_to_the_result(lib, dtype, nudge, steps):
    step = spacing_at_one(dtype)
    for sign in (1, -1):
        y = total(lib, sign * np.array([1, step / 2, nudge]), dtype=dtype)
        assert_identical(y, np.array([sign * (1 + steps * step)], dtype))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("op", PASSES)
def test_a_float32_result_is_the_unrounded_accumulator(lib, op, dtype):
    arguments = DENSE.arguments(op, dtype)
    wide = DENSE.run(lib, op, *arguments, dtype=np.float32)
    assert wide.dtype == np.float32
    DENSE.verify(op, wide, *arguments)
    assert_identical(DENSE.run(lib, op, *arguments), wide.astype(dtype))


@pytest.mark.parametrize("dtype", [*HALVES, "float32"])
@pytest.mark.parametrize("op", PASSES)
def test_refconv_accumulates_in_float64(op, dtype):
    case = replace(DENSE, padding_mode="reflect")
    arguments = case.arguments(op, dtype)
    assert_same(case.run(refconv, op, *arguments, dtype=np.float64), scipy_pass(op, case, *arguments))


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_the_vjp_gives_the_same_result_as_the_call(lib, activation):
    x, w, residual = DENSE.arrays("float16")
    options = {"residual": residual, "activation": activation, **DENSE.options}
    assert_identical(lib.conv_vjp(x, w, **options)[0], lib.conv(x, w, **options))


def test_relu_passes_a_gradient_where_only_the_rounding_gave_zero(lib):
    x, w = np.float16([[2**-14], [0]]), np.float16([[[2**-14], [0]]])
    y, pullback = lib.conv_vjp(x, w, activation="relu")
    assert y.item() == 0
    assert_identical(pullback(np.float16([[1]])).x, x)


@depthwise_algorithms
@pytest.mark.parametrize("op", PASSES)
def test_float32_products_keep_all_their_bits(lib, algorithm, op):
    first, second, *shape = DEPTHWISE.arguments(op, "float32")
    first, second = np.full_like(first, 1 + 2**-15), np.ones_like(second)
    exact = scipy_pass(op, DEPTHWISE, first, second).astype(np.float32)
    assert_identical(DEPTHWISE.run(lib, op, first, second, *shape, algorithm=algorithm), exact)


@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize("op", PASSES)
def test_subnormals_are_kept(lib, op, dtype):
    tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    case = replace(DENSE, padding_mode="replicate") if dtype == "float32" else DENSE
    first, second, *shape = case.arguments(op, "bool")
    expected = (scipy_pass(op, case, first, second) * tiny).astype(dtype)
    assert expected.astype(np.float64).any()
    assert_identical(case.run(lib, op, (first * tiny).astype(dtype), second.astype(dtype), *shape), expected)
