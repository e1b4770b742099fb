"""The asserts take real JAX and MLX arrays, and pass those libraries' own convolutions."""

import numpy as np
import pytest

from refconv.testing import assert_conv, assert_grad_input, assert_grad_weight
from tests.cases import random_array
from tests.refconv.testing.judge.test_foreign import tells_right_from_wrong

DTYPES = ["float16", "bfloat16", "float32", "complex64"]


@pytest.fixture
def jax():
    return pytest.importorskip("jax", reason="JAX is an optional peer")


@pytest.fixture
def mx():
    return pytest.importorskip("mlx.core", reason="MLX is an optional peer")


@pytest.mark.parametrize(("dtype", "sample"), [*((dtype, None) for dtype in DTYPES), ("bfloat16", 10)])
def test_jax_arrays(jax, dtype, sample):
    tells_right_from_wrong(jax.numpy.asarray, dtype, sample)


@pytest.mark.parametrize("sample", [None, 10])
@pytest.mark.parametrize("dtype", DTYPES)
def test_mlx_arrays(mx, dtype, sample):
    def convert(array):
        wide = array.astype(np.float32) if dtype == "bfloat16" else array
        return mx.array(wide).astype(getattr(mx, dtype))

    tells_right_from_wrong(convert, dtype, sample)


def test_jaxs_own_passes(jax):
    x, w = (jax.numpy.asarray(random_array(shape, "float32")) for shape in ((2, 8, 9, 9), (4, 8, 3, 3)))
    y, pullback = jax.vjp(lambda x, w: jax.lax.conv(x, w, (2, 2), "SAME", precision="highest"), x, w)
    dx, dw = pullback(y)
    assert_conv(y, x, w, stride=2, padding="same")
    assert_grad_input(dx, y, w, x.shape, stride=2, padding="same")
    assert_grad_weight(dw, y, x, w.shape, stride=2, padding="same")


@pytest.mark.parametrize("sample", [None, 20])
def test_mlxs_own_passes(mx, sample):
    x, w = (mx.array(random_array(shape, "float32")) for shape in ((2, 9, 9, 8), (4, 3, 3, 8)))
    dy = mx.array(random_array((2, 5, 5, 4), "float32"))
    (y,), (dx, dw) = mx.vjp(lambda x, w: mx.conv2d(x, w, stride=2, padding=1), [x, w], [dy])
    options = {"stride": 2, "padding": 1, "layout": "channels_last", "sample": sample}
    assert_conv(y, x, w, **options)
    assert_grad_input(dx, dy, w, x.shape, **options)
    assert_grad_weight(dw, dy, x, w.shape, **options)
