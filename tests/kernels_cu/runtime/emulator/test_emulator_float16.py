"""The emulator's 16-bit types, on every bit pattern and at every rounding boundary."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kernels_cu.runtime.emulator import Emulator, find_compiler
from kernels_cu.runtime.kernel import Kernel, Launch

pytestmark = pytest.mark.skipif(find_compiler() is None, reason="the emulator needs a C++ compiler")


@dataclass
class Format:
    scalar: str
    name: str
    dtype: np.dtype

    def every_value(self):
        return np.arange(2**16, dtype=np.uint16).view(self.dtype)

    def run(self, parameters, body, *arrays, check=False):
        """Run ``body`` for each index ``i`` of the first array."""
        source = f"""
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        using T = {self.scalar};
        using Pair = {self.scalar}2;
        __global__ void kernel({parameters}) {{ const int i = blockIdx.x; {body} }}"""
        kernel = Kernel("test.cu", "kernel", source.replace("NAME", self.name))
        Emulator(check=check).launch(Launch(kernel, (len(arrays[0]), 1, 1), (1, 1, 1)), *arrays)


@pytest.fixture(
    params=[
        Format("__half", "half", np.dtype(np.float16)),
        Format("__nv_bfloat16", "bfloat16", np.dtype(ml_dtypes.bfloat16)),
    ],
    ids=lambda format: format.name,
)
def format(request):
    with np.errstate(all="ignore"):
        yield request.param


def assert_same(actual, expected):
    """Equal, with the same signs of zero, and NaN in the same places."""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    assert_array_equal(actual, expected)
    assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


def test_widening_every_value(format):
    x = format.every_value()
    y = np.zeros(len(x), np.float32)
    format.run("const T* x, float* y", "y[i] = __NAME2float(__ushort_as_NAME(__NAME_as_ushort(x[i])));", x, y)
    assert_same(y, x)


@pytest.mark.parametrize(("wide", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_rounding_at_every_boundary(format, wide, dtype):
    # The answers come from the definition, as a library may round a double twice, through float32.
    infinity = np.array(np.inf, format.dtype).view(np.uint16)
    bits = np.arange(infinity, dtype=np.uint16)
    values = bits.view(format.dtype).astype(np.float64)
    steps = np.diff(values)
    ties = (values + np.append(steps, steps[-1]) / 2).astype(dtype)
    extremes = [np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max, np.inf, np.nan]
    x = np.concatenate([values, np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), extremes])
    rounded = np.concatenate([bits, bits, bits + bits % 2, bits + 1, [0, infinity, infinity, 0x7FFF]])
    expected = rounded.astype(np.uint16).view(format.dtype)
    x, expected = np.concatenate([x, -x]).astype(dtype), np.concatenate([expected, -expected])
    y = np.zeros(len(x), format.dtype)
    format.run(f"const {wide}* x, T* y", f"y[i] = __{wide}2NAME(x[i]);", x, y)
    assert_same(y, expected)
    if dtype == np.float32:
        assert_same(y, x.astype(format.dtype))


def test_arithmetic(format):
    a = format.every_value()
    b = np.random.default_rng(0).permutation(a)
    y = np.zeros((len(a), 6), format.dtype)
    body = """
    y += 6 * i;
    y[0] = a[i] + b[i], y[1] = __hsub(a[i], b[i]), y[2] = a[i], y[2] *= b[i], y[3] = a[i] / b[i];
    y[4] = -a[i], y[5] = a[i] < b[i];"""
    format.run("const T* a, const T* b, T* y", body, a, b, y)
    assert_same(y, np.stack([a + b, a - b, a * b, a / b, -a, (a < b).astype(format.dtype)], -1))


def test_fused_multiply_add_rounds_once(format):
    # 3 (1 + eps) is a tie, and the tiny addend decides it.
    eps, tiny = (
        float(getattr(ml_dtypes.finfo(format.dtype), name)) for name in ("eps", "smallest_subnormal")
    )
    z, y = np.array([-tiny, 0, tiny], format.dtype), np.zeros(3, format.dtype)
    format.run("const T* z, T* y, float x", "y[i] = __hfma(T(3), T(x), z[i]);", z, y, 1 + eps)
    assert_same(y, np.array([3 + 2 * eps, 3 + 4 * eps, 3 + 4 * eps]))


@pytest.mark.parametrize("check", [False, True])
def test_pairs(format, check):
    body = """
    static_assert(sizeof(T) == 2 && alignof(Pair) == 4 && __is_trivial(T) && __is_trivial(Pair));
    const Pair a = __floats2NAME2_rn(1.5f, -2), b = __halves2NAME2(T(2), T(0.5));
    Pair* out = reinterpret_cast<Pair*>(y);
    out[0] = __hfma2(a, b, __float2NAME2_rn(1));
    out[1] = __float22NAME2_rn(__NAME22float2(__hadd2(a, b)));
    atomicAdd(out + 1, a);
    atomicAdd(y, __high2NAME(b));"""
    y = np.zeros((1, 4), format.dtype)
    format.run("T* y", body, y, check=check)
    assert_same(y, np.array([[4.5, 0, 5, -3.5]]))
