"""Image derivatives and their pullbacks, in both packages."""

import numpy as np
import pytest

import kernels_cu
import refconv
from refconv.dtypes import BFLOAT16

FACTORS = {("sobel", 1): [8, 8], ("sobel", 2): [64] * 3, ("diff", 1): [2, 2], ("diff", 2): [1, 4, 1]}
every_filter = pytest.mark.parametrize(("mode", "order"), FACTORS)


def integers(shape, dtype="float32"):
    """Small enough that every first derivative is exact in every dtype."""
    return np.random.default_rng(0).integers(0, 4, shape).astype(dtype)


@every_filter
def test_a_quadratic_has_exact_derivatives(lib, mode, order):
    v, u = np.mgrid[:9, :12].astype(np.float32)
    image = 3 * u * u - 5 * u * v + 2 * v * v + 7 * u - v + 4
    first, second = [6 * u - 5 * v + 7, 4 * v - 5 * u - 1], [0 * u + 6, 0 * u - 5, 0 * u + 4]
    y = lib.spatial_gradient(image, mode, order)
    np.testing.assert_array_equal(y[:, 2:-2, 2:-2], np.stack(first if order == 1 else second)[:, 2:-2, 2:-2])
    scaled = y * np.reshape(FACTORS[mode, order], (-1, 1, 1))
    np.testing.assert_array_equal(lib.spatial_gradient(image, mode, order, normalized=False), scaled)


@every_filter
@pytest.mark.parametrize("shape", [(2, 9, 12), (1, 1)])
def test_the_pullback_is_the_adjoint(lib, mode, order, shape):
    x = integers(shape)
    y, pullback = lib.spatial_gradient_vjp(x, mode, order)
    dy = integers(y.shape)
    assert np.vdot(y, dy) == np.vdot(x, pullback(dy))


def test_edges_are_replicated(lib):
    y = lib.spatial_gradient([[0, 2, 8]], "diff")
    np.testing.assert_array_equal(y, [[[1, 4, 3]], [[0, 0, 0]]])


@pytest.mark.parametrize("leading", [(), (3,), (2, 1, 2, 1, 2), (0,), (2, 0)])
def test_any_leading_axes(lib, leading):
    x = integers((*leading, 9, 12))
    y, pullback = lib.spatial_gradient_vjp(x)
    assert (y.shape, pullback(y).shape) == ((*leading, 2, 9, 12), x.shape)
    for index in np.ndindex(leading):
        np.testing.assert_array_equal(y[index], refconv.spatial_gradient(x[index]))


@pytest.mark.parametrize("view", [lambda a: a[:, :2], lambda a: a[..., ::-2], lambda a: a.T])
def test_strided_operands(lib, view):
    x = view(integers((2, 3, 9, 12)))
    y, pullback = lib.spatial_gradient_vjp(x)
    expected, expected_pullback = refconv.spatial_gradient_vjp(x.copy())
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(pullback(np.asfortranarray(y)), expected_pullback(expected))


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "float64", "uint8", "int32", "bool"], ids=str)
def test_dtypes(lib, dtype):
    x = integers((9, 12), dtype)
    y, pullback = lib.spatial_gradient_vjp(x)
    dx = pullback(np.ones_like(y))
    assert y.dtype == dx.dtype == (np.float32 if x.dtype.kind in "biu" else x.dtype)
    expected, expected_pullback = refconv.spatial_gradient_vjp(x.astype(np.float64))
    np.testing.assert_array_equal(y.astype(np.float64), expected)
    np.testing.assert_array_equal(dx.astype(np.float64), expected_pullback(np.ones(y.shape)))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"mode": "scharr"}, ValueError, "mode is 'scharr'"),
        ({"order": 3}, ValueError, "order is 3"),
        ({"order": 1.0}, TypeError, "order is 1.0"),
        ({"normalized": "no"}, TypeError, "normalized is 'no'"),
        ({"x": np.ones(4)}, ValueError, r"x has shape \(4,\)"),
        ({"x": np.ones((0, 4))}, ValueError, "at least one row"),
        ({"x": np.ones((4, 4), complex)}, TypeError, "expected a real dtype"),
    ],
)
def test_errors(lib, arguments, error, words):
    with pytest.raises(error, match=words):
        lib.spatial_gradient(**{"x": np.ones((4, 4)), **arguments})


def test_dy_must_have_the_shape_of_y(lib):
    _, pullback = lib.spatial_gradient_vjp(integers((9, 12)))
    with pytest.raises(ValueError, match="dy has shape"):
        pullback(integers((2, 12, 9)))


def test_a_warm_call_uploads_nothing(cuda, monkeypatch):
    x = cuda.to_device(integers((2, 9, 12)))
    first = cuda.to_host(kernels_cu.spatial_gradient(x))
    monkeypatch.setattr(cuda.backend, "upload", None)
    y, pullback = kernels_cu.spatial_gradient_vjp(x)
    pullback(y)
    np.testing.assert_array_equal(cuda.to_host(y), first)
