"""Which dtype a result or a gradient has."""

import numpy as np
import pytest

import refconv
from refconv import testing
from tests.cases import DENSE, FLOATING_DTYPES, PASSES, random_array
from tests.libraries import slow, staggered
from tests.peers import assert_identical, scipy_pass

INTEGER_DTYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def small_integers(dtype, shape, seed=0):
    """Values whose sums are exact in every dtype."""
    return (random_array(shape, "uint8", seed) % 2).astype(dtype)


def gives(lib, x_dtype, w_dtype, expected):
    x, w = small_integers(x_dtype, DENSE.x_shape), small_integers(w_dtype, DENSE.w_shape)
    exact = scipy_pass("forward", DENSE, x, w).real
    assert_identical(lib.conv(x, w, **DENSE.options), exact.astype(expected))


@staggered(2, op=PASSES, dtype=FLOATING_DTYPES)
def test_a_floating_dtype_is_kept(lib, op, dtype):
    arguments = DENSE.arguments(op, dtype)
    result = DENSE.run(lib, op, *arguments)
    assert result.dtype == dtype
    DENSE.verify(op, result, *arguments)


@pytest.mark.parametrize(
    ("x_dtype", "w_dtype", "expected"),
    [
        ("float16", "bfloat16", "float32"),
        ("float16", "float32", "float32"),
        ("float64", "bfloat16", "float64"),
        ("float32", "complex64", "complex64"),
        ("complex64", "float64", "complex128"),
        ("bfloat16", "complex64", "complex64"),
        ("uint8", "float32", "float32"),
        ("uint8", "bfloat16", "bfloat16"),
        ("bool", "float16", "float16"),
        ("int16", "bfloat16", "float32"),
        ("int32", "float32", "float64"),
        ("bool", "bool", "int64"),
        ("uint64", "int8", "int64"),
    ],
)
def test_promotion(lib, x_dtype, w_dtype, expected):
    gives(lib, x_dtype, w_dtype, expected)


@pytest.mark.parametrize("lib", ["refconv", slow("kernels_cu")], indirect=True)
def test_promotion_is_numpys_for_every_pair_that_numpy_has(lib):
    names = [name for name in (*FLOATING_DTYPES, *INTEGER_DTYPES) if name != "bfloat16"]
    for first in names:
        for second in names:
            integers = first in INTEGER_DTYPES and second in INTEGER_DTYPES
            gives(lib, first, second, "int64" if integers else np.promote_types(first, second))


def test_integers_accumulate_exactly_in_int64(lib):
    x, w = np.full((2, 3), 255, np.uint8), np.full((1, 2, 3), -128, np.int8)
    assert_identical(lib.conv(x, w), np.array([[6 * 255 * -128]], np.int64))
    x, w = np.array([[2**60], [1]], np.int64), np.ones((1, 2, 1), np.int64)
    assert_identical(lib.conv(x, w, [2]), np.array([[2**60 + 3]], np.int64))
    assert_identical(lib.conv_grad_bias(np.ones((3, 1, 100), bool)), np.array([300], np.int64))


@pytest.mark.parametrize("dtype", FLOATING_DTYPES)
def test_a_list_takes_the_other_operands_floating_dtype(lib, dtype):
    x, w = [[1, 2, 4], [0, 1, 0]], [[[-1.0, 1.0], [0.5, 0.0]]]
    expected = np.array([[2, 3.5]], dtype)
    assert_identical(lib.conv(np.array(x, dtype), w, [1]), expected)
    assert_identical(lib.conv(x, np.array(w, dtype), residual=[[1, 1]]), expected)


@pytest.mark.parametrize(
    ("x", "w", "expected"),
    [
        ([[1], [2]], [[[3], [4]]], np.int64([[11]])),
        ([[1], [2]], [[[0.5], [4]]], np.float64([[8.5]])),
        (((1.5,), (2,)), (((2,), (4,)),), np.float64([[11]])),
        (np.int64([[1], [2]]), [[[0.5], [4]]], np.float64([[8.5]])),
        (np.float32([[1], [2]]), [[[1j], [4]]], np.complex64([[8 + 1j]])),
    ],
)
def test_a_list_is_never_truncated(lib, x, w, expected):
    assert_identical(lib.conv(x, w), expected)


def test_bias_and_residual_do_not_set_the_dtype(lib):
    x, w, _ = DENSE.arrays("float16")
    bias, residual = random_array(w.shape[:1]), random_array(DENSE.y_shape, "float32")
    y = lib.conv(x, w, bias, residual=residual, **DENSE.options)
    assert y.dtype == np.float16
    testing.assert_conv(y, x, w, bias, residual=residual, **DENSE.options)


@pytest.mark.parametrize(
    ("operands", "dtype"),
    [("float32", np.float16), ("float64", "bfloat16"), ("float32", "complex64"), ("int64", float)],
)
def test_dtype_sets_the_results(lib, operands, dtype):
    x, w, dy = DENSE.arrays(operands)
    y, db = lib.conv(x, w, dtype=dtype, **DENSE.options), lib.conv_grad_bias(dy, dtype=dtype)
    assert y.dtype == db.dtype == np.dtype(dtype)
    testing.assert_conv(y, x, w, **DENSE.options)
    testing.assert_grad_bias(db, dy)


@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.parametrize(
    "dtypes",
    [("float16", "float32", "float64", "bfloat16"), ("float16", "float16", "float32", "float16")],
    ids="-".join,
)
def test_a_pullback_gives_each_operand_its_own_shape_and_dtype(lib, dtypes, activation):
    shapes = DENSE.x_shape, DENSE.w_shape, DENSE.w_shape[:1], DENSE.y_shape

    def gradients(package, names):
        x, w, bias, residual = map(small_integers, names, shapes)
        y, pullback = package.conv_vjp(x, w, -bias, residual=residual, activation=activation, **DENSE.options)
        return pullback(small_integers(y.dtype, y.shape, seed=1))

    for actual, exact, dtype in zip(gradients(lib, dtypes), gradients(refconv, ["float64"] * 4), dtypes):
        assert_identical(actual, exact.astype(dtype))


def test_a_pullback_is_a_named_tuple_with_none_for_absent_operands(lib):
    x, w, dy = DENSE.arrays()
    gradients = lib.conv_vjp(x, w, **DENSE.options)[1](dy.tolist())
    assert isinstance(gradients, lib.Gradients)
    assert gradients._fields == ("x", "w", "bias", "residual")
    assert gradients[2:] == (None, None)
    testing.assert_grad_weight(gradients.w, dy, x, w.shape, **DENSE.options)


def test_a_filter_can_be_trained_on_an_integer_image(lib):
    image, (_, w, dy) = random_array(DENSE.x_shape, "uint8"), DENSE.arrays("float32")
    gradients = lib.conv_vjp(image, w, **DENSE.options)[1](dy)
    assert gradients.x.dtype == gradients.w.dtype == np.float32
    testing.assert_grad_weight(gradients.w, dy, image, w.shape, **DENSE.options)


@pytest.mark.parametrize("activation", [None, "relu", "silu"])
def test_a_pullback_can_be_called_again_after_y_is_overwritten(lib, activation):
    x, w, dy = map(lib.to_device, DENSE.arrays())
    y, pullback = lib.package.conv_vjp(x, w, residual=dy, activation=activation, **DENSE.options)
    first = pullback(dy)
    expected = [lib.to_host(gradient).copy() for gradient in (first.x, first.w, first.residual)]
    for array in (y, first.x, first.w, first.residual):
        array.fill(-1)
    second = lib.to_host(pullback(dy))
    for actual, wanted in zip((second.x, second.w, second.residual), expected):
        assert_identical(actual, wanted)
