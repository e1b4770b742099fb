"""Integer sums are exact modulo 2^64, and never wrap around on their way to a floating result."""

import numpy as np
import pytest

import refconv
from refconv import testing
from tests.peers import assert_identical

LARGEST = np.full((1, 4), 2**31 - 1, np.int32)
SUM = 4 * (2**31 - 1) ** 2


def test_an_int64_result_wraps_around(lib):
    assert_identical(lib.conv(LARGEST, LARGEST[None]), np.int64([[SUM - 2**64]]))


def test_the_bias_gradient_does_not(lib):
    dy = np.uint64([[[2**63 + 5, 0], [3, 4]]])
    assert_identical(lib.conv_grad_bias(dy, dtype="float64"), np.float64([2**63, 7]))


def test_nor_does_a_pullback(lib):
    y, _ = lib.conv_vjp(LARGEST, LARGEST[None], dtype="float64")
    assert y.item() == float(SUM)
    x, w = np.ones((1, 1)), np.full((4, 1, 1), 2**31 - 1, np.int32)
    assert lib.conv_vjp(x, w)[1](LARGEST.T).x.item() == float(SUM)


def test_nor_does_a_matrix():
    w = np.uint64([[[2**63, 2**63]]])
    matrix = refconv.as_matrix(w, (1, 1), padding="same", padding_mode="replicate", dtype=float)
    assert matrix.toarray().item() == 2.0**64


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "complex128"])
def test_each_floating_dtype(lib, dtype):
    assert_identical(lib.conv(LARGEST, LARGEST[None], dtype=dtype), np.array([[float(SUM)]]).astype(dtype))


def test_uint64_and_addends(lib):
    large, one = np.uint64([[2**63 + 5]]), np.uint64([[1]])
    for x, addends in ((large, {}), (one, {"bias": large[0]}), (one, {"residual": large})):
        assert lib.conv(x, one[None], **addends, dtype="float64").item() == 2.0**63


def test_sums_that_fit_stay_exact_beside_those_that_do_not(lib):
    x = np.int64([[2**62 + 1, 2**62 + 4, -(2**62), -(2**62) + 7]])
    y = lib.conv(x, np.int64([[[-3, 3]]]), dtype="float64")
    assert_identical(y, np.float64([[9, -3 * 2**63, 21]]))


def test_a_repeated_call_looks_again(lib):
    for x, expected in ((np.ones_like(LARGEST), 4), (LARGEST, SUM)):
        assert lib.conv(x, x[None], dtype="float64").item() == float(expected)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_every_pass_against_pythons_integers(lib, dtype):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    x, w, dy = (rng.integers(info.min, info.max, size, dtype) for size in (40, 31, 10))
    rows = np.lib.stride_tricks.sliding_window_view(x.astype(object), 31)
    for actual, exact in (
        (lib.conv(x[None], w[None, None], dtype=float), rows @ w.astype(object)),
        (lib.conv_grad_weight(dy[None], x[None], (1, 1, 31), dtype=float), dy.astype(object) @ rows),
        (
            lib.conv_transpose(dy[None], w[None, None], dtype=float),
            np.convolve(dy.astype(object), w.astype(object)),
        ),
    ):
        np.testing.assert_allclose(actual.ravel(), exact.astype(float), rtol=1e-13)


def test_out_is_checked_and_corrected(cuda):
    out = cuda.to_device(np.zeros((1, 1)))
    with pytest.raises(TypeError, match="out has dtype float64"):
        cuda.conv(LARGEST, LARGEST[None], dtype="float32", out=out)
    cuda.conv(LARGEST, LARGEST[None], dtype="float64", out=out)
    assert cuda.to_host(out).item() == float(SUM)


@pytest.mark.parametrize("sample", [None, 1])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_oracle_agrees(dtype, sample):
    w = np.stack([LARGEST] * 2)
    testing.assert_conv(refconv.conv(LARGEST, w, dtype=dtype), LARGEST, w, sample=sample)
    with pytest.raises(AssertionError):
        testing.assert_conv(refconv.conv(LARGEST, w).astype(dtype), LARGEST, w, sample=sample)
