"""Correct arithmetic passes, whatever its order and data; arithmetic that loses precision does not."""

import warnings

import numpy as np
import pytest

import refconv
from refconv.testing import WeakBoundWarning, assert_conv, assert_conv_transpose, assert_grad_bias
from tests.cases import DENSE, FLOATING_DTYPES, PASSES, random_array, random_case

DATA = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "positive": lambda rng, shape: rng.random(shape),
    "constant": lambda rng, shape: np.broadcast_to(rng.random((shape[0], 1)) + 0.05, shape),
    "wide_range": lambda rng, shape: rng.standard_normal(shape) * 2.0 ** rng.integers(-10, 4, shape),
}


def sequential(terms):
    return np.add.accumulate(terms, axis=-1, dtype=terms.dtype)[..., -1]


def pairwise(terms):
    if terms.shape[-1] == 1:
        return terms[..., 0]
    even = np.concatenate([terms, np.zeros_like(terms[..., : terms.shape[-1] % 2])], axis=-1)
    return pairwise(even[..., ::2] + even[..., 1::2])


def truncating(terms):
    """Like a tensor core: each block of 16 is added exactly, and the running sum is cut towards zero."""
    total = np.zeros(terms.shape[:-1], np.float32)
    for start in range(0, terms.shape[-1], 16):
        exact = total + terms[..., start : start + 16].sum(axis=-1, dtype=np.float64)
        total = exact.astype(np.float32)
        total = np.where(np.abs(total) > np.abs(exact), np.nextafter(total, np.float32(0)), total)
    return total


def operands(data, terms, dtype):
    """x and w whose convolution is every dot product of 12 rows with 12 rows."""
    rng = np.random.default_rng(terms)
    return (DATA[data](rng, (12, terms))[:, None].astype(dtype) for _ in range(2))


def dots(x, w, add=sequential, accumulate="float32"):
    return add(x.astype(accumulate) * w.astype(accumulate)[:, 0])[..., None]


def cut_to_tf32(array):
    return (array.view(np.uint32) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize("add", [sequential, pairwise, truncating])
@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_float32_accumulation_passes(dtype, data, add):
    for terms in (1, 2, 3, 9, 27, 200, 2304):
        x, w = operands(data, terms, dtype)
        accumulated = dots(x, w, add)
        assert 0 <= assert_conv(accumulated, x, w) <= 1
        assert 0 <= assert_conv(accumulated.astype(dtype), x, w) <= 1


@pytest.mark.parametrize("add", [sequential, pairwise])
@pytest.mark.parametrize("dtype", ["float64", "complex64", "complex128"])
def test_accumulation_in_the_operands_own_wide_dtype_passes(dtype, add):
    for terms in (1, 2, 27, 500):
        x, w = (random_array((12, 1, terms), dtype, seed) for seed in (0, 1))
        assert_conv(dots(x, w, add, dtype), x, w)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_terms_whose_squares_leave_float64(scale):
    x, w = operands("normal", 27, "float64")
    y = dots(x * scale, w, accumulate="float64")
    assert_conv(y, x * scale, w)
    with pytest.raises(AssertionError):
        assert_conv(y * (1 + 1e-11), x * scale, w)


def test_products_that_underflow_pass_but_flushing_does_not():
    x, w = (array * np.float32(1e-21) for array in operands("normal", 9, "float32"))
    assert_conv(dots(x, w), x, w)
    with pytest.raises(AssertionError):
        assert_conv(np.zeros((12, 12, 1), np.float32), x, w)


@pytest.mark.parametrize("dtype", [*FLOATING_DTYPES, "int8", "bool"])
@pytest.mark.parametrize("op", PASSES)
def test_the_reference_passes(op, dtype):
    for case in map(random_case, range(6)):
        arguments = case.arguments(op, dtype)
        case.verify(op, case.run(refconv, op, *arguments), *arguments)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "int32"])
def test_the_transposed_and_bias_asserts(dtype):
    _, w, dy = DENSE.arrays(dtype)
    bias, options = random_array((4,), dtype), {**DENSE.options, "output_padding": (1, 0)}
    y, db = refconv.conv_transpose(dy, w, bias, **options), refconv.conv_grad_bias(dy)
    assert_conv_transpose(y, dy, w, bias, **options)
    assert_grad_bias(db, dy)
    assert_grad_bias(db, np.moveaxis(dy, 1, -1), layout="channels_last", sample=3)
    with pytest.raises(AssertionError):
        assert_conv_transpose(y, dy, w, **options)
    with pytest.raises(AssertionError):
        assert_grad_bias(db, dy[:1])


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("terms", [9, 200])
def test_tf32_must_be_declared(data, terms):
    x, w = operands(data, terms, "float32")
    y = dots(cut_to_tf32(x), cut_to_tf32(w))
    assert_conv(y, x, w, precision="tf32")
    with pytest.raises(AssertionError):
        assert_conv(y, x, w)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_tf32_excuses_nothing_for_operands_that_it_holds_exactly(dtype):
    x, w = operands("normal", 27, dtype)
    with pytest.raises(AssertionError):
        assert_conv(dots(x, w) * np.float32(1.001), x, w, precision="tf32")


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_accumulator_must_be_declared(dtype, data):
    x, w = operands(data, 27, dtype)
    y = dots(x, w, accumulate=dtype)
    assert_conv(y, x, w, accumulate=dtype)
    with pytest.raises(AssertionError):
        assert_conv(y, x, w)


def test_float64_operands_need_a_float64_accumulator():
    x, w = operands("normal", 27, "float64")
    with pytest.raises(AssertionError):
        assert_conv(dots(x, w).astype(np.float64), x, w)


def test_a_hidden_rounding_must_be_declared():
    x, w = operands("normal", 27, "float32")
    y = dots(x, w).astype(np.float16).astype(np.float32)
    assert_conv(y, x, w, dtype="float16")
    with pytest.raises(AssertionError):
        assert_conv(y, x, w)


@pytest.mark.parametrize("activation", [None, "relu", "silu"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_an_unfused_epilogue_must_be_declared(dtype, activation):
    x, w = operands("normal", 27, dtype)
    bias, residual = random_array((12,), dtype), random_array((12, 12, 1), dtype)

    def epilogue(z):
        z = (z + bias[:, None].astype(z.dtype) + residual.astype(z.dtype)).astype(np.float32)
        return {None: z, "relu": np.maximum(z, 0), "silu": z / (1 + np.exp(-z))}[activation].astype(dtype)

    arguments = {"x": x, "w": w, "bias": bias, "residual": residual, "activation": activation}
    unfused = epilogue(dots(x, w).astype(dtype))
    assert_conv(epilogue(dots(x, w)), **arguments)
    assert_conv(unfused, fused=False, **arguments)
    if dtype != "float32":
        with pytest.raises(AssertionError):
            assert_conv(unfused, **arguments)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_neighbour_of_the_right_answer_fails(dtype):
    x, w = operands("positive", 9, dtype)
    y = dots(x, w).astype(dtype)
    with pytest.raises(AssertionError, match=r"wrong in 14\d of 144"):
        assert_conv((y.view(np.uint16) + 1).view(dtype), x, w)


def test_integers_must_be_exact():
    x, w = np.int64([[2**60, 1]]), np.int64([[[1, 1]]])
    assert assert_conv(np.int64([[2**60 + 1]]), x, w) == 0
    with pytest.raises(AssertionError, match=f"is {2**60}, expected {2**60 + 1}"):
        assert_conv(np.int64([[2**60]]), x, w)


def test_an_assert_warns_when_zeros_would_have_passed():
    x, w = operands("normal", 4000, "float16")
    with pytest.warns(WeakBoundWarning, match="so would all zeros") as caught:
        assert_conv(dots(x, w, accumulate="float16"), x, w, accumulate="float16")
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert_conv(dots(x, w), x, w)
        assert_conv(np.zeros((12, 12, 1), np.float16), x, np.zeros_like(w))
