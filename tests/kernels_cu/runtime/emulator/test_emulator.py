"""The emulator gives CUDA's answers, checked or not. Set CXX to test another compiler."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernels_cu.runtime.emulator import Emulator, KernelError, find_compiler
from kernels_cu.runtime.emulator.compiler import Compiler
from kernels_cu.runtime.kernel import CompileError, Kernel, Launch
from tests.libraries import ROOT

pytestmark = pytest.mark.skipif(find_compiler() is None, reason="the emulator needs a C++ compiler")


def launch_of(source, entry="kernel", grid=1, block=1, shared_bytes=0):
    grid, block = ((size, 1, 1) if isinstance(size, int) else size for size in (grid, block))
    return Launch(Kernel("test.cu", entry, source), grid, block, shared_bytes)


@pytest.fixture(params=[False, True], ids=["unchecked", "checked"])
def emulator(request):
    return Emulator(check=request.param)


ADD_ONE = """
extern "C" __global__ void kernel(const float* __restrict__ x, float* y, int step) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = x[i * step] + 1;
}"""


def test_indices_in_three_dimensions(emulator):
    source = """
    __global__ void kernel(uint3* out) {
      const dim3 size = blockDim;
      const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
      const int thread = (threadIdx.z * size.y + threadIdx.y) * size.x + threadIdx.x;
      out += 2 * (block * size.x * size.y * size.z + thread);
      out[0] = blockIdx;
      out[1] = threadIdx;
    }"""
    out = emulator.empty((4, 3, 2, 2, 5, 7, 2, 3), np.dtype(np.uint32))
    emulator.launch(launch_of(source, grid=(2, 3, 4), block=(7, 5, 2)), out)
    bz, by, bx, tz, ty, tx = np.indices(out.shape[:6])
    assert_array_equal(out.reshape(-1, 6), np.stack([bx, by, bz, tx, ty, tz], -1).reshape(-1, 6))


def test_templates_lambdas_structs_and_qualifiers(emulator):
    source = """
    #include "signature.cuh"
    struct __align__(16) Affine { double scale; long long shift; };
    template <int kRows, int kColumns> struct Tile { static constexpr int kSize = kRows * kColumns; };
    __constant__ int kTable[2] = {100, 200};
    __device__ int calls;
    __host__ __device__ __forceinline__ int twice(int x) { return 2 * x; }
    __device__ __noinline__ int count() { return ++calls > 0; }

    template <typename T, typename Shape>
    __global__ void __launch_bounds__(32) kernel(T* y, const __grid_constant__ Affine f, bool on, T* none) {
      auto apply = [&](int i) { return i * f.scale + f.shift; };
      #pragma unroll Shape::kSize
      for (int i = 0; i < Shape::kSize; ++i) {
        if constexpr (sizeof(T) == 8) y[i] = apply(twice(i)) + kTable[on] + count() + (none == nullptr);
      }
    }"""
    affine = np.array((0.5, 2**40), [("scale", "f8"), ("shift", "i8")])[()]
    y = emulator.empty((6,), np.dtype(np.float64))
    emulator.launch(launch_of(source, "kernel<double, Tile<2, 3>>"), y, affine, True, None)
    assert_array_equal(y, np.arange(6) + 2**40 + 202)


@pytest.mark.parametrize("step", [1, 2, -1, 0])
def test_strided_views(emulator, step):
    data = np.arange(8, dtype=np.float32)
    x = data[::step][:4] if step else np.broadcast_to(data[3], (4,))
    y = emulator.empty((4,), x.dtype)
    emulator.launch(launch_of(ADD_ONE, block=4), x, y, step)
    assert_array_equal(y, x + 1)


def test_every_form_of_shared_declaration(emulator):
    source = """
    #define DECLARE(name) __shared__ int name[64]
    template <typename A, int kSize> struct Box { A items[kSize]; };
    __shared__ int outside[64];
    extern __shared__ __align__(16) unsigned char raw[];

    template <int kTag> __device__ int* scratch() { __shared__ int items[64]; return items; }

    template <typename T>
    __global__ void kernel(T* y) {
      // __shared__ in a comment, and in a string:
      static_assert(sizeof("__shared__ int a;") == 18);
      static_assert(sizeof(u8R"x(" __shared__ int a;)x") == 2'0 && ';' != '"');
      __shared__ T first[64], second[2][32];
      volatile __shared__ T shaky[64];
      static __shared__ Box<T,
                            (32 >> 1) << 2> box;
      __shared__ alignas(16) union { T items[64]; char bytes[3]; } either;
      extern __shared__ T dynamic[];
      DECLARE(from_macro);
      static_assert(sizeof(second) == 64 * sizeof(T));
      volatile T* arrays[] = {first, second[0], shaky, box.items, either.items, dynamic, from_macro, outside,
                              scratch<0>(), scratch<1>()};
      for (int k = 0; k < 10; ++k) arrays[k][threadIdx.x] = 1000 * blockIdx.x + 100 * k + threadIdx.x;
      __syncthreads();
      y += (blockIdx.x * 64 + threadIdx.x) * 10;
      for (int k = 0; k < 10; ++k) y[k] = arrays[k][63 - threadIdx.x];
      assert([=] { return &first[0]; }() == arrays[0] && (void*)raw == (void*)dynamic);
      assert((size_t)&either % 16 == 0);
    }"""
    y = emulator.empty((2, 64, 10), np.dtype(np.int32))
    emulator.launch(launch_of(source, "kernel<int>", grid=2, block=64, shared_bytes=256), y)
    block, thread, array = np.indices(y.shape)
    assert_array_equal(y, 1000 * block + 100 * array + 63 - thread)


@pytest.mark.parametrize("threads", [1, 45, 1024])
def test_counting_barriers(emulator, threads):
    source = """
    __global__ void kernel(int* y) {
      const int t = threadIdx.x;
      y += 5 * t;
      y[0] = __syncthreads_count(t % 3 == 0);
      y[1] = __syncthreads_and(t < 45);
      y[2] = __syncthreads_or(t == 44);
      y[3] = __syncthreads_or(0);
      __threadfence();
      y[4] = warpSize;
    }"""
    y = emulator.empty((threads, 5), np.dtype(np.int32))
    emulator.launch(launch_of(source, block=threads), y)
    assert (y == [math.ceil(threads / 3), threads <= 45, threads > 44, 0, 32]).all()


SHUFFLES = """
#include <cuda_fp16.h>
template <typename T>
__global__ void kernel(const T* x, T* y, int distance, int width) {
  const T value = x[threadIdx.x];
  y += 4 * threadIdx.x;
  y[0] = __shfl_sync(~0u, value, distance, width);
  y[1] = __shfl_up_sync(~0u, value, distance, width);
  y[2] = __shfl_down_sync(~0u, value, distance, width);
  y[3] = __shfl_xor_sync(~0u, value, distance, width);
}"""


@pytest.mark.parametrize(
    ("name", "dtype"), [("int", "i4"), ("long long", "i8"), ("double", "f8"), ("__half", "f2")]
)
def test_shuffles(emulator, name, dtype):
    x = (np.arange(64) * -3 - 1).astype(dtype)
    t = np.arange(64)
    for distance, width in [(1, 32), (5, 32), (3, 8), (8, 8), (0, 1)]:
        y = emulator.empty((64, 4), x.dtype)
        emulator.launch(launch_of(SHUFFLES, f"kernel<{name}>", block=64), x, y, distance, width)
        sources = [
            t - t % width + distance % width,
            np.where(t % width >= distance, t - distance, t),
            np.where(t % width + distance < width, t + distance, t),
            np.where((t ^ distance) // width <= t // width, t ^ distance, t),
        ]
        assert_array_equal(y, x[np.stack(sources, -1)])


def test_votes_masks_partial_warps_and_exited_lanes(emulator):
    source = """
    __global__ void kernel(unsigned* y) {
      const int t = threadIdx.x, lane = t % 32;
      if (lane >= 24) return;
      y += 5 * t;
      y[0] = __ballot_sync(~0u, lane % 2);
      y[1] = __all_sync(~0u, t < 35);
      y[2] = __any_sync(~0u, t == 33);
      if (lane % 2) {  // The halves take different numbers of steps, and meet again from different lines.
        y[3] = __shfl_sync(0xaaaaaaaa, __shfl_xor_sync(0xaaaaaaaa, t, 2), 1);
        y[4] = __shfl_xor_sync(~0u, t, 1);
      } else {
        y[3] = __shfl_sync(0x55555555, t, 4);
        y[4] = __shfl_xor_sync(~0u, t, 1);
      }
    }"""
    y = np.zeros((40, 5), np.uint32)
    emulator.launch(launch_of(source, block=40), y)
    expected = np.zeros_like(y)
    expected[:24] = [[0xAAAAAA, 1, 0, 3 if t % 2 else 4, t ^ 1] for t in range(24)]
    expected[32:] = [[0xAA, 0, 1, 35 if t % 2 else 36, t ^ 1] for t in range(32, 40)]
    assert_array_equal(y, expected)


def test_a_custom_warp_wide_operation(emulator):
    source = """
    struct Record { int value, sum; };
    __global__ void kernel(int* y) {
      Record mine = {int(threadIdx.x), 0};
      emulator_collective("prefix sum", ~0u, &mine, [](void* const* records) {
        for (int lane = 0, sum = 0; lane < 32; ++lane) {
          Record* record = static_cast<Record*>(records[lane]);
          record->sum = sum += record->value;
        }
      });
      y[threadIdx.x] = mine.sum;
    }"""
    y = emulator.empty((2, 32), np.dtype(np.int32))
    emulator.launch(launch_of(source, block=64), y)
    assert_array_equal(y, np.arange(64).reshape(2, 32).cumsum(1))


def test_atomics(emulator):
    source = """
    __global__ void kernel(int* n, float* f, double* d, unsigned long long* u, int* tickets) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      tickets[i] = atomicAdd(n, 1);
      atomicSub(n + 1, 2);
      atomicMin(n + 2, 7 - i);
      atomicMax(n + 3, i);
      atomicOr(n + 4, 1 << i % 4);
      atomicXor(n + 5, i + 1);
      atomicAdd(n + 7, atomicCAS(n + 6, 0, 9) == 0);
      atomicAdd(n + 9, atomicExch(n + 8, 5));
      atomicAdd(f, 0.5f);
      atomicAdd(d, 0.25);
      atomicAnd(u, ~(1ull << 40));
    }"""
    n, f, d = np.zeros(10, np.int32), np.zeros(1, np.float32), np.zeros(1)
    u, tickets = np.array([2**40 + 1], np.uint64), np.zeros(100, np.int32)
    emulator.launch(launch_of(source, grid=2, block=50), n, f, d, u, tickets)
    assert n.tolist() == [100, -200, -92, 99, 15, 100, 9, 1, 5, 495]
    assert (f[0], d[0], u[0]) == (50, 25, 1)
    assert sorted(tickets) == list(range(100))


def test_mathematics(emulator):
    cases = {
        "fmaf(1 + 0x1p-23f, 1 - 0x1p-23f, -1)": -(2.0**-46),
        "fma(1 + 0x1p-52, 1 - 0x1p-52, -1.0)": -(2.0**-104),
        "expf(one)": math.e,
        "__expf(one) + exp(1.0)": 2 * math.e,
        "sizeof(exp(one)) + sizeof(exp(1.0))": 12,
        "sqrtf(4 * one) + rsqrtf(4 * one)": 2.5,
        "fabsf(-one) + fabs(-2.0) + abs(-4)": 7,
        "fmaxf(nan, one) + fminf(2, nan) + max(nan, 4 * one)": 7,
        "min(-1, 2) + max(3ll, 4ll) + min(threadIdx.x + 9, 8)": 11,
        "isnan(nan) + 2 * isinf(one / 0) + 4 * isfinite(one) + 8 * isfinite(nan)": 7,
        "__fdividef(one, 4)": 0.25,
        "__umulhi(0x80000000u, 6)": 3,
        "__popc(0xf0f) + 100 * __ffs(8) + __ffs(0)": 408,
        "__clz(0) + 100 * __clz(1)": 3132,
        "__byte_perm(0x04030201, 0x08070605, 0x0074) & 0xffff": 0x0805,
        "__float_as_uint(one) - __float_as_int(one) + __int_as_float(0x40000000)": 2,
        "__uint_as_float(2) * 0.5f * one": 2.0**-149,
        "int(one) + 0x7fffffff < 0": 1,
        "__ldg(y)": -(2.0**-46),
        "make_float4(1, 2, 3, 4).w + make_int2(5, 6).x": 9,
        "alignof(float2) + 100 * alignof(float4) + 10000 * alignof(float3)": 41608,
        "alignof(uchar4) + 100 * alignof(double2) + 10000 * alignof(uint4)": 161604,
    }
    body = "".join(f"y[{index}] = {expression};\n" for index, expression in enumerate(cases))
    y = emulator.empty((len(cases),), np.dtype(np.float64))
    source = f"__global__ void kernel(double* y, float one, float nan) {{\n{body}}}"
    emulator.launch(launch_of(source), y, 1.0, math.nan)
    assert_allclose(y, list(cases.values()), rtol=2e-7)


def test_printf_goes_to_pythons_stdout(emulator, capsys):
    source = '__global__ void kernel(float x) { printf("%d: %.1f\\n", threadIdx.x, x); }'
    emulator.launch(launch_of(source, block=2), 1.5)
    assert capsys.readouterr().out == "0: 1.5\n1: 1.5\n"


@pytest.mark.parametrize(("arch", "number"), [("sm_75", 750), ("sm_90a", 900), ("sm_120", 1200)])
def test_architecture(arch, number):
    y = np.zeros(2, np.int32)
    emulator = Emulator(arch)
    emulator.launch(launch_of("__global__ void kernel(int* y) { y[REFCONV_EMULATOR] = __CUDA_ARCH__; }"), y)
    assert (y[1], emulator.device.arch) == (number, arch)


def test_bad_options():
    with pytest.raises(ValueError, match=r"'sm_70'; expected one of sm_75"):
        Emulator("sm_70")
    with pytest.raises(TypeError, match="arch is 80"):
        Emulator(80)
    with pytest.raises(TypeError, match="check is 'no'"):
        Emulator(check="no")


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5)])
def test_new_arrays_are_aligned_and_poisoned(shape):
    emulator = Emulator()
    array = emulator.empty(shape, np.dtype(np.float16))
    assert array.shape == shape
    assert array.flags.c_contiguous
    assert emulator.address(array) % 256 == 0
    assert np.isnan(array).all()


def test_upload_copies():
    emulator = Emulator()
    host = np.arange(6).reshape(2, 3).T
    array = emulator.upload(host)
    assert_array_equal(array, host)
    assert array.flags.c_contiguous
    assert not np.shares_memory(array, host)


def test_bad_arguments():
    x = np.zeros(1, np.float32)
    with pytest.raises(TypeError, match="argument 1 is a float64 array"):
        Emulator().launch(launch_of(ADD_ONE), x, np.zeros(1), 1)
    with pytest.raises(ValueError, match="argument 1 is read-only"):
        Emulator().launch(launch_of(ADD_ONE), x, np.broadcast_to(x, (1,)), 1)


def test_shared_memory_limits():
    source = """
    template <int kBytes> __global__ void kernel(char* y) {
      __shared__ char a[kBytes], b[kBytes];
      *y = a[0] = b[0] = 7;
    }"""
    emulator, y = Emulator("sm_75"), np.zeros(1, np.int8)
    with pytest.raises(ValueError, match="the limit on sm_75 is 65536"):
        emulator.launch(launch_of(source, "kernel<512>", shared_bytes=65537), y)
    for _ in range(2):  # The first round meets the declarations as it runs, and the second knows them.
        with pytest.raises(KernelError, match="1024 bytes are static and 64513 dynamic"):
            emulator.launch(launch_of(source, "kernel<512>", shared_bytes=64513), y)
        emulator.launch(launch_of(source, "kernel<512>", shared_bytes=64512), y)
    assert y[0] == 7
    with pytest.raises(KernelError, match="60000 bytes are static"):
        emulator.launch(launch_of(source, "kernel<30000>"), y)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__global__ void kernel() {\n__shared__ int\na[2];\nmissing = 1; }", r"test\.cu:4:.*missing"),
        ("__global__ void kernel() { __shared__ int a = 0; }", "a cannot have an initialiser"),
        ("__global__ void other() {}", "kernel"),
        ("void undefined(); __global__ void kernel() { undefined(); }", "undefined"),
    ],
)
def test_compile_errors(source, message):
    with pytest.raises(CompileError, match=message):
        Emulator().launch(launch_of(source))


def test_variants_share_one_run_of_the_preprocessor(monkeypatch, tmp_path):
    Emulator().launch(launch_of(ADD_ONE), np.zeros(1, np.float32), np.zeros(1, np.float32), 1)  # The engine.
    monkeypatch.setenv("REFCONV_CACHE_DIR", str(tmp_path))
    commands, run = [], Compiler.run
    monkeypatch.setattr(Compiler, "run", lambda *words, **more: commands.append(words) or run(*words, **more))
    source, y = "template <int kValue> __global__ void kernel(int* y) { *y += kValue; }", np.zeros(1, "int32")
    for value in (3, 40):
        Emulator().launch(launch_of(source, f"kernel<{value}>"), y)
    assert y[0] == 43
    assert sum("-E" in command for command in commands) == 1


def test_a_users_entry_may_name_a_macro():
    source = "#define VALUE 7\ntemplate <int kValue> __global__ void kernel(int* y) { *y = kValue; }"
    kernel, y = Kernel("test.cu", "kernel<VALUE>", source, is_library=False), np.zeros(1, np.int32)
    Emulator().launch(Launch(kernel, (1, 1, 1), (1, 1, 1)), y)
    assert y[0] == 7


def test_missing_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "absent"))
    assert find_compiler() is None
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match=r"needs a C\+\+ compiler.*apt install"):
        Emulator().launch(launch_of("__global__ void never_built() {}", "never_built"))


def test_a_second_process_compiles_nothing():
    Emulator().launch(launch_of(ADD_ONE), np.zeros(1, np.float32), np.zeros(1, np.float32), 1)
    script = f"""
import numpy as np
from kernels_cu.runtime.emulator import Emulator, compiler
from kernels_cu.runtime.kernel import Kernel, Launch

real_run = compiler.Compiler.run
def run(self, *arguments, **options):
    assert arguments == ("--version",), arguments
    return real_run(self, *arguments, **options)
compiler.Compiler.run = run

y = np.ones(1, np.float32)
Emulator().launch(Launch(Kernel("test.cu", "kernel", {ADD_ONE!r}), (1, 1, 1), (1, 1, 1)), y, y, 1)
print(y[0])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert (done.stdout, done.stderr) == ("2.0\n", "")


def test_launches_from_many_threads():
    def work(seed):
        x, y = np.full(4096, seed, np.float32), np.zeros(4096, np.float32)
        Emulator(check=seed % 2 == 1).launch(launch_of(ADD_ONE, grid=32, block=128), x, y, 1)
        return np.unique(y).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(40))) == [[seed + 1] for seed in range(40)]
