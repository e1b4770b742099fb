"""The wrappers of mma.cuh and async_copy.cuh against NumPy, and the real instructions against their twins."""

import re
from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest

import kernels_cu
from kernels_cu import KernelError, RawKernel
from kernels_cu.runtime import context
from tests.libraries import has_gpu

SOURCE = """
#include "async_copy.cuh"
#include "mma.cuh"

// `blocks` is (plain or transposed, lane, the registers of a load of 1, of 2 and of 4).
__global__ void load(const uint4* rows, const int* row_of_lane, unsigned* blocks) {
  __shared__ uint4 tile[256];
  const int lane = threadIdx.x;
  for (int i = lane; i < 256; i += 32) tile[i] = rows[i];
  __syncthreads();
  const void* row = reinterpret_cast<const char*>(tile) + row_of_lane[lane];
  unsigned mine[2][7];
  load_blocks<1>(mine[0], row);
  load_blocks<2>(mine[0] + 1, row);
  load_blocks<4>(mine[0] + 3, row);
  load_blocks<1, true>(mine[1], row);
  load_blocks<2, true>(mine[1] + 1, row);
  load_blocks<4, true>(mine[1] + 3, row);
  for (int i = 0; i < 14; ++i) blocks[(i / 7 * 32 + lane) * 7 + i % 7] = mine[i / 7][i % 7];
}

// A product for each block. A row of `a`, or of `b` transposed, is 8 words.
template <typename T>
__global__ void multiply(const unsigned* a, const unsigned* b, float* c) {
  const int g = threadIdx.x / 4, t = threadIdx.x % 4;
  a += blockIdx.x * 128 + 8 * g + t;
  b += blockIdx.x * 64 + 8 * g + t;
  c += blockIdx.x * 128 + 8 * g + 2 * t;
  const unsigned left[4] = {a[0], a[64], a[4], a[68]}, right[2] = {b[0], b[4]};
  float sums[4] = {c[0], c[1], c[64], c[65]};
  mma<T>(sums, left, right);
  c[0] = sums[0], c[1] = sums[1], c[64] = sums[2], c[65] = sums[3];
}

// Lane i copies piece 31 - i. A lane that is not wanted offers a null pointer, which must not be read.
template <int kWords>
__device__ void start_group(unsigned* tile, const unsigned* x, const bool* wanted) {
  const int lane = threadIdx.x, at = (31 - lane) * kWords;
  copy_async<4 * kWords>(tile + at, x + at);
  copy_async<4 * kWords>(tile + 128 + at, wanted[lane] ? x + 128 + at : nullptr, wanted[lane]);
  commit_copies();
}

template <int kPending>
__device__ void finish_group(unsigned* y, const unsigned* tile) {
  wait_for_copies<kPending>();
  __syncthreads();
  for (int i = threadIdx.x; i < 256; i += 32) y[i] = tile[i];
}

// x and y are (4, 8 or 16 bytes, plain or conditional, 128 words). What no copy reaches stays 7.
__global__ void copy(const unsigned* x, const bool* wanted, unsigned* y) {
  __shared__ __align__(16) unsigned tile[768];
  for (int i = threadIdx.x; i < 768; i += 32) tile[i] = 7;
  __syncthreads();
  start_group<1>(tile, x, wanted);
  start_group<2>(tile + 256, x + 256, wanted);
  start_group<4>(tile + 512, x + 512, wanted);
  finish_group<2>(y, tile);
  finish_group<1>(y + 256, tile + 256);
  finish_group<0>(y + 512, tile + 512);
}
"""
# CUDA's own headers see the real architecture, and the wrappers an older one.
AS_SM_75 = '#include "numeric.cuh"\n#undef __CUDA_ARCH__\n#define __CUDA_ARCH__ 750\n'

TYPES = {"__half": np.float16, "__nv_bfloat16": ml_dtypes.bfloat16, "float": np.float32}
ARCHS = ["sm_75", "sm_80"]
PRODUCTS = [("__half", "sm_75"), *((name, "sm_80") for name in TYPES)]
COUNT = 8
"""Products in a launch."""


def kernel(entry, arch):
    return RawKernel(AS_SM_75 * (arch == "sm_75") + SOURCE, entry)


def launch(entry, arch, arrays, blocks=1, twin=False):
    """The last array, after the code for ``arch`` has run: on the GPU if there is one, unless ``twin``."""
    on_gpu = has_gpu() and not twin
    with nullcontext() if on_gpu else kernels_cu.emulate(arch):
        arrays = [context.backend_for(()).upload(np.ascontiguousarray(array)) for array in arrays]
        kernel(entry, arch)(blocks, 32, arrays)
    return arrays[-1].get() if on_gpu else arrays[-1]


# ldmatrix

ROWS = np.random.default_rng(0).permutation(2**16)[:2048].astype(np.uint16).reshape(256, 8)
ORDERS = {
    "in order": np.arange(32),
    "scattered": np.random.default_rng(1).permutation(256)[:32],
    "repeated": np.arange(32) % 3 * 50,
}


def load(byte_of_lane, arch="sm_80", twin=False):
    arrays = ROWS, np.int32(byte_of_lane), np.zeros((2, 32, 7), np.uint32)
    return launch("load", arch, arrays, twin=twin)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.uses_gpu
def test_load_blocks_deals_each_row_to_four_lanes(order, arch):
    blocks = ROWS[ORDERS[order]].reshape(4, 8, 8)[[0, 0, 1, 0, 1, 2, 3]]
    expected = np.stack([blocks, blocks.mT]).reshape(2, 7, 64).view(np.uint32).mT
    np.testing.assert_array_equal(load(16 * ORDERS[order], arch), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("order", ORDERS)
def test_ldmatrix_equals_its_twin(order):
    np.testing.assert_array_equal(load(16 * ORDERS[order]), load(16 * ORDERS[order], twin=True))


@pytest.mark.parametrize(
    ("byte", "fault"), [(8, "misaligned access"), (4096, "out-of-bounds"), (-16, "out-of-bounds")]
)
def test_the_emulator_reports_a_bad_row(byte, fault):
    with pytest.raises(KernelError, match=rf"{fault}.*thread \(31, 0, 0\)"):
        load([0] * 31 + [byte], twin=True)


@pytest.mark.parametrize(
    ("rows", "conflicts_of_a_block"),
    [
        (np.arange(32), 0),
        (np.arange(32) * 3, 0),
        (np.arange(32) * 2, 1),
        (np.arange(32) * 8, 7),
        (np.zeros(32), 0),
    ],
)
def test_the_eight_rows_of_a_block_conflict_only_with_each_other(rows, conflicts_of_a_block):
    with kernels_cu.count_traffic() as traffic:
        load(16 * rows, twin=True)
    loads, blocks = traffic.shared_loads, 2 * (1 + 2 + 4)
    assert (loads.requests, loads.bytes, loads.conflicts) == (6, 128 * blocks, conflicts_of_a_block * blocks)


# cp.async

WORDS = np.random.default_rng(2).integers(8, 2**32, (3, 2, 128), np.uint32)
WANTED = np.arange(32) % 3 > 0


def copy(arch, twin=False):
    return launch("copy", arch, (WORDS, WANTED, np.ones_like(WORDS)), twin=twin)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.uses_gpu
def test_copy_async_copies_or_writes_zeros(arch):
    expected = np.full_like(WORDS, 7)
    for group, words in enumerate((1, 2, 4)):
        expected[group, :, : 32 * words] = WORDS[group, :, : 32 * words]
        expected[group, 1, : 32 * words] *= WANTED[::-1].repeat(words)
    np.testing.assert_array_equal(copy(arch), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ARCHS)
def test_cp_async_equals_its_twin(arch):
    np.testing.assert_array_equal(copy(arch), copy(arch, twin=True))


# mma. Each kind of data gives a, b transposed, and c.


def multiply(name, arch, a, b, c, twin=False):
    words = [np.ascontiguousarray(operand, TYPES[name]).view(np.uint32) for operand in (a, b)]
    return launch(f"multiply<{name}>", arch, (*words, np.float32(c)), COUNT, twin)


def shapes(dtype):
    depth = 32 // np.dtype(dtype).itemsize
    return (COUNT, 16, depth), (COUNT, 8, depth), (COUNT, 16, 8)


def integers(dtype):
    rng = np.random.default_rng(3)
    return [rng.integers(-3, 4, shape).astype(np.float64) for shape in shapes(dtype)]


def non_finite(dtype):
    """Among the sums are Inf * 0, Inf - Inf, and Inf plus a finite number."""
    a, b, c = integers(dtype)
    a[:, 1, 2], a[:, 1, 5], a[:, 9, 7], a[:, 12, 0] = np.inf, -np.inf, np.inf, np.nan
    b[:4, 3, 1], b[4:, 6, 4] = -np.inf, np.nan
    c[:, 4, 0], c[:, 5, 1], c[:, 9, 2] = np.inf, np.nan, -np.inf
    return a, b, c


def subnormal_inputs(dtype):
    a, b, c = integers(dtype)
    least = 2.0**-136 if dtype is np.float32 else float(ml_dtypes.finfo(dtype).smallest_subnormal)
    a[:4] *= least
    b[4:] *= least
    return a, b, c * least


def subnormal_outputs(dtype):
    """No product of float16 values is that small, so there only ``c`` is."""
    a, b, c = integers(dtype)
    scale = 0 if dtype is np.float16 else 2.0**-70
    return np.abs(a) * scale, np.abs(b) * scale, np.abs(c) * 2.0**-140


def truncation(dtype):
    """One product of the sign of ``c``, worth 1/4 to 9/4 of its last bit. Hardware cuts that as it stands."""
    a, b, c = integers(dtype)
    a, b = np.maximum(np.abs(a), 1), np.maximum(np.abs(b), 1)
    a *= np.arange(a.shape[2]) == np.arange(16)[:, None] % a.shape[2]
    signs = np.resize([1, -1], (COUNT, 1, 1))
    return signs * a / 4, b, signs * (2**23 + np.abs(c))


def ignored_bits(dtype):
    """The 13 bits that TF32 lacks are random, so half of the operands would round up."""
    *operands, c = integers(dtype)
    rng = np.random.default_rng(4)
    bits = [np.float32(x).view(np.uint32) | rng.integers(0, 2**13, x.shape, np.uint32) for x in operands]
    return *(x.view(np.float32) for x in bits), c


def normal(dtype):
    rng = np.random.default_rng(5)
    a, b, c = (rng.standard_normal(shape, np.float32) for shape in shapes(dtype))
    return a.astype(dtype), b.astype(dtype), c


EXACT = [
    pytest.param(name, arch, data, id=f"{name}-{arch}-{data.__name__}")
    for name, arch in PRODUCTS
    for data in (integers, non_finite, subnormal_inputs, subnormal_outputs, truncation, ignored_bits)
    if data is not ignored_bits or name == "float"
]


def terms(name, a, b, c):
    """What each output adds up, along the last axis and in float64."""
    if name == "float":
        a, b = ((np.float32(x).view(np.uint32) >> 13 << 13).view(np.float32) for x in (a, b))
    with np.errstate(invalid="ignore"):
        products = a.astype(np.float64)[:, :, None] * b.astype(np.float64)[:, None]
    return np.concatenate([products, c[..., None]], axis=-1)


def bits(values):
    """All NaNs count as one."""
    return np.where(np.isnan(values), np.float32(np.nan), values).view(np.uint32)


@pytest.mark.parametrize(("name", "arch", "data"), EXACT)
@pytest.mark.uses_gpu
def test_mma_gives_the_exact_sum_cut_towards_zero(name, arch, data):
    operands = data(TYPES[name])
    with np.errstate(invalid="ignore"):
        exact = terms(name, *operands).sum(axis=-1)
    nearest = np.float32(exact)
    overshot = np.abs(nearest) > np.abs(exact)
    assert overshot.any() == (data is truncation)
    expected = np.where(overshot, np.nextafter(nearest, np.float32(0)), nearest)
    np.testing.assert_array_equal(multiply(name, arch, *operands), expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "arch", "data"), EXACT)
def test_mma_has_the_bits_of_its_twin(name, arch, data):
    real, twin = (multiply(name, arch, *data(TYPES[name]), twin) for twin in (False, True))
    np.testing.assert_array_equal(bits(real), bits(twin))


def hardware_bound(addends):
    """With u = 2^-24 and S the sum of magnitudes, which no term or partial sum exceeds.

    A tensor core adds the products in at most four steps. Each cuts its products and the running sum to 24
    or more bits below the largest (u S each), and then cuts its result to float32 (2 u S).
    """
    products, steps = addends.shape[-1] - 1, 4
    return (products + steps + 2 * steps) * 2.0**-24 * np.abs(addends).sum(axis=-1)


@pytest.mark.parametrize(("name", "arch"), PRODUCTS)
@pytest.mark.uses_gpu
def test_mma_is_within_its_bound_on_random_data(name, arch):
    operands = normal(TYPES[name])
    addends = terms(name, *operands)
    error = np.abs(multiply(name, arch, *operands) - addends.sum(axis=-1))
    np.testing.assert_array_less(error, hardware_bound(addends))


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "arch"), PRODUCTS)
def test_mma_is_near_its_twin_on_random_data(name, arch):
    operands = normal(TYPES[name])
    addends = terms(name, *operands)
    real, twin = (np.float64(multiply(name, arch, *operands, twin)) for twin in (False, True))
    twins_cut = 2.0**-23 * np.abs(addends.sum(axis=-1))
    np.testing.assert_array_less(np.abs(real - twin), hardware_bound(addends) + twins_cut)


def test_an_mma_is_counted_once_for_its_warp():
    with kernels_cu.count_traffic() as traffic:
        multiply("__half", "sm_80", *integers(np.float16), twin=True)
    assert traffic.mmas == COUNT
    assert re.search(rf"mmas +{COUNT}$", repr(traffic))


# Warps that are not whole

BROKEN_WARP = RawKernel(
    """
    #include "mma.cuh"
    __device__ void call(bool loads, const void* row) {
      unsigned a[4] = {}, b[2] = {};
      float c[4] = {};
      if (loads) load_blocks<4>(a, row); else mma<__half>(c, a, b);
    }
    __global__ void broken(bool loads, int way) {
      __shared__ uint4 row;
      if (threadIdx.x == 0) row = {};
      __syncthreads();
      if (threadIdx.x != 5 || way == 0) {
        call(loads, &row);
      } else if (way == 2) {
        call(loads, &row);
      } else if (way == 3) {
        __syncthreads();
      }
    }""",
    "broken",
)


@pytest.mark.parametrize("instruction", ["mma", "ldmatrix"])
@pytest.mark.parametrize(
    ("threads", "way", "fault"),
    [(48, 0, "partial warp"), (32, 1, "partial warp"), (32, 2, "divergent warp"), (32, 3, "deadlock")],
    ids=["short block", "a lane exits", "two branches", "a lane waits elsewhere"],
)
def test_the_emulator_reports_a_broken_warp(instruction, threads, way, fault):
    with kernels_cu.emulate():
        BROKEN_WARP(1, 64, (instruction == "ldmatrix", 0))
        with pytest.raises(KernelError, match=f"{fault}.* {instruction}"):
            BROKEN_WARP(1, threads, (instruction == "ldmatrix", way))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "arch"),
    [(f"multiply<{name}>", arch) for name, arch in PRODUCTS]
    + [(entry, arch) for entry in ("load", "copy") for arch in ARCHS],
)
def test_the_wrappers_compile_for_a_gpu(entry, arch):
    pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC comes with the dev extra")
    from kernels_cu.runtime import nvrtc

    for target in (arch, "sm_90"):
        assert nvrtc.compile_kernel(kernel(entry, arch)._kernel, target).image.startswith(b"\x7fELF")
