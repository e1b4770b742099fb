"""CUDA in the styles of books and blogs gives NumPy's result from one source, on the emulator and on a GPU.

Most of the data are small integers, so both must give the very same bits.
"""

import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernels_cu
import refconv
from kernels_cu import KernelError, RawKernel
from kernels_cu.runtime import nvrtc
from kernels_cu.runtime.kernel import Kernel
from tests.libraries import slow

pytestmark = pytest.mark.filterwarnings("error::kernels_cu.runtime.kernel.CompileWarning")

FOLDER = Path(__file__).parent / "textbook"


def source_of(name):
    return (FOLDER / f"{name}.cu").read_text("utf-8")


def kernel_of(entry):
    return RawKernel(source_of(entry.partition("<")[0]), entry)


def integers(shape, dtype, largest=3):
    return np.random.default_rng(shape).integers(-largest, largest + 1, shape).astype(dtype)


@pytest.fixture
def run(checked_cuda):
    """Launches on copies of the arrays, and returns those."""

    def run(kernel, grid, block, *args, **options):
        kernel = kernel_of(kernel) if isinstance(kernel, str) else kernel
        args = [checked_cuda.to_device(a.copy()) if isinstance(a, np.ndarray) else a for a in args]
        kernel(grid, block, args, **options)
        assert checked_cuda.launches[-1].kernel.entry in repr(kernel)
        return [checked_cuda.to_host(a) for a in args if hasattr(a, "shape")]

    return run


def test_constant_convolution(run, checked_cuda):
    x, first, second = (
        integers(100, "f4"),
        kernel_of("constant_convolution"),
        kernel_of("constant_convolution"),
    )
    mask = np.float32([1, 2, -1, 4, 3])
    first.set_constant("mask", mask)
    second.set_constant("mask", [5, 0.5, 7])
    expected, mask[:] = np.correlate(x, mask, "same"), 0
    for _ in range(2):  # Each object keeps its own values, as they were when it was given them.
        assert_array_equal(run(first, 4, 32, x, x, 5, 100)[1], expected)
        assert_array_equal(run(second, 4, 32, x, x, 3, 100)[1], np.correlate(x, [5, 0.5, 7], "same"))
    first.set_constant("mask", checked_cuda.to_device(np.float32([2])))
    assert_array_equal(run(first, 4, 32, x, x, 1, 100)[1], 2 * x)


@pytest.mark.slow
def test_tiled_convolution(run):
    image, taps, kernel = integers((19, 30), "u1"), integers((5, 5), "f4").T, kernel_of("tiled_convolution")
    expected = refconv.conv(np.float32(image[None]), taps[None, None], padding=2)[0]
    kernel.set_constant("filter::taps", taps)
    assert_array_equal(run(kernel, (3, 2), (16, 16), image, np.zeros_like(expected), 19, 30)[1], expected)
    kernel.set_constant("filter::gain", 3)
    assert_array_equal(run(kernel, (3, 2), (16, 16), image, np.zeros_like(expected), 19, 30)[1], 3 * expected)


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("mask", np.ones(3), TypeError, "float64 array; expected a float32 one"),
        ("mask", np.ones(17, "f4"), ValueError, "68 bytes, but it holds 64"),
        ("mask", [1j], TypeError, "expected a number that fits float32"),
        ("mask", ["a"], TypeError, "expected one or more numbers"),
        ("mask", [], TypeError, "expected one or more numbers"),
        ("mask", np.ma.array([1], "f4"), TypeError, "masked"),
        ("masks", [1], ValueError, "no single __constant__ variable masks"),
        ("width", [1], ValueError, "no single __constant__ variable width"),
        ("mask[0]", [1], ValueError, "expected a variable's name"),
    ],
)
def test_bad_constants(run, name, value, error, message):
    kernel, x = kernel_of("constant_convolution"), np.zeros(1, "f4")
    with pytest.raises(error, match=message):  # noqa: PT012
        kernel.set_constant(name, value)
        run(kernel, 1, 1, x, x, 1, 1)


@pytest.mark.slow
def test_a_const_constant_cannot_be_set(run):
    kernel = RawKernel("const __constant__ int n[1] = {1}; __global__ void k(int* y) { *y = *n; }", "k")
    kernel.set_constant("n", [2])
    with pytest.raises(ValueError, match=r"set_constant: .* const"):
        run(kernel, 1, 1, np.zeros(1, "i4"))


@pytest.mark.parametrize(
    ("types", "dtype", "sums", "rows", "columns"),
    [
        ("half, float", "f2", "f4", 16, 16),
        slow("half, half", "f2", "f2", 32, 8),
        slow("half, float", "f2", "f4", 8, 32),
        slow("__nv_bfloat16, float", ml_dtypes.bfloat16, "f4", 8, 32),
        slow("signed char, int", "i1", "i4", 16, 16),
    ],
)
def test_wmma_gemm(run, types, dtype, sums, rows, columns):
    a, b, c = integers((64, 48), dtype), integers((32, 48), dtype), integers((64, 32), sums)
    entry, grid = f"wmma_gemm<{types}, {rows}, {columns}>", (32 // rows, 32 // columns)
    expected = 2 * np.float64(a) @ np.float64(b).T - 3 * c
    assert_array_equal(run(entry, grid, 64, a, b, c, 32, 48, 2, -3)[2], expected)


@pytest.mark.slow
def test_wmma_tf32(run):
    a, b = np.split(integers((48, 16), "f4"), 2)
    nearly_a = a * np.float32(1 - 2**-13)  # It rounds to a, and would be cut to less.
    result = run("wmma_tf32", 1, 32, nearly_a, b, np.zeros((16, 16), "f4"), 24)[2]
    assert_array_equal(result, np.maximum(a.T @ b, 0))


def test_cooperative_reduction(run):
    x = integers(4 * 128, "i4", 100)
    totals = run("cooperative_reduction", 2, 64, x, np.zeros(6, "i4"), x.size, shared_mem=256)[1]
    ranks = 2 * sum(100 * (t // 32) + t % 32 // 4 + 8 for t in range(64))
    assert totals.tolist() == [*[x.sum()] * 4, x.reshape(4, -1).sum(0).max(), ranks]


@pytest.mark.slow
def test_cooperative_scan(run):
    x = integers((4, 32), "i4", 100)
    alike = x[:, :, None] % 2 == x[:, None, :] % 2
    expected = [x.cumsum(1), x.cumsum(1) - x, np.tril(alike, -1).sum(2), (alike * x[:, None, :]).sum(2)]
    assert_array_equal(
        run("cooperative_scan", 2, 64, x, np.zeros((4, 32, 4), "i4"))[1], np.stack(expected, 2)
    )


@pytest.mark.slow
def test_aggregated_filter(run):
    x = integers(150, "i4", 100)
    _, kept, count, digits = run("aggregated_filter", 3, 64, x, x, np.zeros(1, "i4"), np.zeros(10, "u4"), 150)
    assert_array_equal(np.sort(kept[: count[0]]), np.sort(x[x > 0]))
    assert_array_equal(digits, np.bincount(abs(x) % 10))


def test_double_buffering(run):
    a, b = integers((16, 40), "f4"), integers((40, 24), "f4")
    assert_array_equal(
        run("double_buffering", (3, 2), (8, 8), a, b, np.zeros((16, 24), "f4"), 24, 40)[2], a @ b
    )


def test_ptx_gemm(run):
    a, b = integers((16, 40), "f2"), integers((40, 8), "f2")
    assert_array_equal(run("ptx_gemm", 1, 32, a, b, np.zeros((16, 8), "f4"), 40)[2], a @ b)


@pytest.mark.slow
def test_ptx_shapes(run):
    a, b = integers((16, 8), "f4"), integers((8, 8), "f4")
    assert_array_equal(run("ptx_shapes", 1, 32, a, b, np.zeros((4, 16, 8), "f4"))[2], [a @ b.T] * 4)


@pytest.mark.slow
def test_single_pass_sum(run):
    for size in (300, 310):
        x = integers(size, "f4", 100)
        assert run("single_pass_sum", 5, 64, x, np.zeros(5, "f4"), np.zeros(1, "f4"), size)[2] == x.sum()


@pytest.mark.slow
def test_chained_scan(run):
    x, zeros = integers(256, "i4"), np.zeros(5, "i4")
    assert_array_equal(run("chained_scan", 4, 64, x, zeros, zeros, zeros)[0], x.cumsum())


@pytest.mark.slow
def test_histogram(run):
    x = integers(500, "f4", 80) / 4
    outputs = np.zeros(16, "u4"), np.zeros(1, "f4"), np.zeros(1, bool)
    _, bins, largest, has_negative = run("histogram", 3, 64, x, *outputs, x.size)
    assert_array_equal(bins, np.bincount(np.clip(x, 0, 15).astype(int)))
    assert (largest, has_negative) == (x.max(), True)


@pytest.mark.slow
def test_softmax(run):
    x = integers((3, 50), "f4", 20) / 4
    powers = np.exp(np.float64(x))
    assert_allclose(run("softmax", 3, 32, x, x, 50)[1], powers / powers.sum(1, keepdims=True), rtol=1e-6)


@pytest.mark.slow
def test_radix2_fft(run):
    x = integers(256, "f4").view("c8")
    expected = np.fft.fft(np.complex128(x))
    assert_allclose(run("radix2_fft", 1, 64, x, x)[1], expected, rtol=0, atol=1e-6 * abs(expected).max())


@pytest.mark.slow
def test_the_rest_of_the_mathematics(run):
    from_c = {"asinh": math.asinh, "atanh": math.atanh, "tgamma": math.gamma, "lgamma": math.lgamma}
    cases = {
        **{f"{name}f(x)": function(0.25) for name, function in from_c.items()},
        "sinpif(x) + cospi(1.0 + x) + sinpi(1e15 + 1)": 0,
        "sinpif(-7 - x)": 0.5**0.5,
        "(sincosf(x, &a, &b), a / b)": math.tan(0.25),
        "erf(erfinvf(x)) + erfc(erfcinv(1e-20)) * 1e20": 1.25,
        "normcdff(x) - erf(x / M_SQRT2) / 2 + normcdfinv(normcdf(-3.0))": -2.5,
        "(erfinv(1.0) == INFINITY) + (erfinvf(-1) < -FLT_MAX)": 2,
        "(erfcinv(2.0) < -DBL_MAX) + isnan(erfinv(2.0))": 2,
        "sqrt(int(64 * x)) + pow(x, 2.0) + pow(2, int(12 * x)) + std::fmax(1.0, x) + fmax(x, 0)": 13.3125,
        "sizeof(sqrt(x)) + sizeof(pow(x, 2)) + sizeof(fmax(x, 0)) + __high2float(half2(x, 2 * x))": 12.5,
        "erfcx(30.0)": 0.018795888861416751,
        "exp10f(2) + rcbrtf(8) + norm3df(2, 3, 6) + rhypotf(3, 4)": 107.7,
        "ldexpf(x, 4) + frexpf(48, &n) + modff(2.5f, &a) + lroundf(2.5f) + pow(x, 2)": 8.3125,
        "__float2int_rn(2.5f) + 10 * __float2int_ru(x) + 100 * __float2int_rd(-x)": -88,
        "__float2uint_rz(-4 * x)": 0,
        "(__float2int_rz(1e30f * x) == INT_MAX) + (__float2int_rn(-1e30f * x) == INT32_MIN)": 2,
        "__mul24(-3, 0x1000005) + __dp4a(0x01ff0203, 0x01020304, 100) + __sad(2, 9, 1)": 110,
        "__funnelshift_l(0xf0000000, 1, 4) + __funnelshift_r(0x20, 0, 5) + __brev(0x40000000)": 34,
        "__reduce_add_sync(1, 5) + __match_all_sync(1, x, &n)": 6,
        "__half2float(hsqrt(x)) + __half2int_rn(hexp2(x * 12))": 8.5,
        "__low2float(__hneg2(__float2half2_rn(x)))": -0.25,
        "sizeof(uintptr_t) + sizeof(int16_t) + (INT64_MIN < 0) + (UINT64_MAX > 0) + CUDART_PI_F / M_PI": 13,
    }
    body = "".join(f"y[{index}] = {expression};\n" for index, expression in enumerate(cases))
    source = "#include <cuda_fp16.h>\n#include <math_constants.h>\n"
    source += f"__global__ void every(double* y, float x) {{\nfloat a, b; int n;\n{body}}}"
    (y,) = run(RawKernel(source, "every"), 1, 1, np.zeros(len(cases)), 0.25)
    assert_allclose(y, list(cases.values()), rtol=1e-6, atol=1e-7)


def test_a_source_may_define_the_standard_names_itself(run):
    source = """#include <stdint.h>
    typedef long int64_t;
    using uint = unsigned short;
    constexpr float M_PI = 3;
    __global__ void own(int64_t* y) { *y = sizeof(uint) + M_PI; }"""
    assert run(RawKernel(source, "own"), 1, 1, np.zeros(1, "i8")) == [5]


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("double_buffering", "__pipeline_wait_prior(1);", "unfinished copy.*has not waited for"),
        slow("ptx_gemm", 'asm volatile("cp.async.commit_group;\\n" ::);', "has not committed and waited for"),
    ],
)
def test_a_pipeline_needs_each_of_its_steps(name, line, message):
    dtype, block, sizes = ("f2", 32, [16]) if name == "ptx_gemm" else ("f4", (8, 8), [16, 16])
    x, broken = np.zeros(256, dtype), RawKernel(source_of(name).replace(line, ""), name)
    with kernels_cu.emulate(), pytest.raises(KernelError, match=f"(?s){message}"):
        broken(1, block, (x, x, np.zeros(256, "f4"), *sizes))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.cu")))
def test_nvrtc_compiles_it(name):
    pytest.importorskip("cuda.bindings")
    entry = name + "<half, float, 16, 16>" * (name == "wmma_gemm")
    assert nvrtc.compile_kernel(Kernel(f"{name}.cu", entry, source_of(name), is_library=False), "sm_80").image
