"""Planted faults. Each is there only when ``bug`` is 1, so each test also rules out a false alarm."""

import shutil
import sys

import numpy as np
import pytest

from kernels_cu.runtime.emulator import Emulator, KernelError, find_compiler
from kernels_cu.runtime.kernel import Kernel, Launch

pytestmark = pytest.mark.skipif(find_compiler() is None, reason="the emulator needs a C++ compiler")

SIZE = 64
PREAMBLE = """#include <cuda_fp16.h>
struct alignas(8) Pack { __half v[4]; };
struct alignas(16) Wide { float v[8]; };
struct Loose { double a, b; };
__device__ float first(float4 v) { return v.x; }
__device__ void sync() { __syncthreads(); }
__global__ void kernel(const float* x, float* y, float* null, int bug) {
const int t = threadIdx.x;
"""


def run(body, bug, check=True, grid=1):
    """Run 64 threads a block on 64 floats in and out, with 64 more of dynamic shared memory."""
    emulator = Emulator(check=check)
    x = emulator.upload(np.arange(SIZE, dtype=np.float32))
    y = emulator.empty((SIZE,), np.dtype(np.float32))
    launch = Launch(
        Kernel("planted.cu", "kernel", f"{PREAMBLE}{body}\n}}"), (grid, 1, 1), (SIZE, 1, 1), 4 * SIZE
    )
    emulator.launch(launch, x, y, None, bug)
    return y


def assert_caught(body, message, **options):
    with pytest.raises(KernelError, match=f"(?s)^kernel: {message}"):
        run(body, 1, **options)
    run(body, 0, **options)


def thread(index):
    return rf"thread \({index}, 0, 0\)"


FILLED = "__shared__ float s[64]; s[t] = t; __syncthreads();"

BOUNDS = {
    "read past the end": ("y[t] = x[t + bug];", f"{thread(63)} reads 4 bytes .* element 64, of argument 0"),
    "write before the start": ("y[t - bug] = 0;", f"{thread(0)} writes 4 bytes .* element -1, of argument 1"),
    "null": ("y[t] = bug ? null[3] : 0;", "reads 4 bytes at byte 12 from a null pointer"),
    "wild": ("y[t] = x[(long long)bug << 60];", "reads 4 bytes"),
    "atomic": ("atomicAdd(y + t + bug, 1.0f);", "atomically updates 4 bytes .* of argument 1"),
    "straddling": ("if (t == 0) *(float3*)(y + 61 + bug) = float3{};", "writes .* of argument 1"),
    "struct into a call": ("y[t] = first(((const float4*)x)[15 + bug]);", "reads 16 bytes at byte 256"),
    "half into a call": ("y[t] = __half2float(((const __half*)x)[127 + bug]);", "reads 2 bytes at byte 256"),
    "half from a call": ("((__half*)y)[127 + bug] = __float2half(1);", "writes 2 bytes at byte 256"),
    "memcpy": ("float v[9]; memcpy(v, x + 60, 16 + bug);", "reads 17 bytes at byte 240"),
    "memset": ("memset(y, 0, 256 + bug);", "writes 257 bytes"),
    "shared neighbour": (
        "__shared__ float a[64], b[64]; b[t] = 0; a[t + bug] = 0;",
        rf"{thread(63)} writes 4 bytes at byte 256 of shared array `a` \(which has 256 bytes\)",
    ),
    "shared underrun": ("__shared__ float a[64], b[64]; b[t - bug] = 0;", "byte -4 of shared array `b`"),
    "dynamic shared": ("extern __shared__ float s[]; s[t + bug] = 0;", "byte 256 of dynamic shared memory"),
}


@pytest.mark.parametrize(("body", "message"), BOUNDS.values(), ids=BOUNDS)
def test_out_of_bounds(body, message):
    assert_caught(body, f"out-of-bounds access: .*{message}")


def test_a_view_is_bounded_and_the_bad_store_never_happens():
    memory = np.zeros(SIZE + 2, np.float32)
    source = "__global__ void kernel(float* y) { y[-int(threadIdx.x)] = 1; }"
    launch = Launch(Kernel("planted.cu", "kernel", source), (1, 1, 1), (SIZE + 1, 1, 1))
    with pytest.raises(KernelError, match=r"element -64, of argument 0 \(which spans elements -63 to 0\)"):
        Emulator(check=True).launch(launch, memory[-2:0:-1])
    assert memory.tolist() == [0, *[1] * SIZE, 0]
    with pytest.raises(KernelError, match=r"argument 0 \(which is empty\)"):
        Emulator(check=True).launch(launch, memory[:0])


def test_write_to_const():
    assert_caught("(bug ? const_cast<float*>(x) : y)[t] = 0;", "write to a const argument: .* of argument 0")


ALIGNMENT = {
    "scalar": ("y[t] = *(const float*)((const char*)x + 2 * bug);", 4),
    "float2 load": ("float2 v = *(const float2*)(x + 2 - bug); y[t] = v.x;", 8),
    "float4 load": ("float4 v = *(const float4*)(x + 4 - 2 * bug); y[t] = v.x;", 16),
    "float4 store": ("*(float4*)(y + 4 - 2 * bug) = make_float4(1, 2, 3, 4);", 16),
    "float4 into a call": ("y[t] = first(*(const float4*)(x + 2 * bug));", 16),
    "pack": ("Pack p; p = *reinterpret_cast<const Pack*>(x + bug); y[t] = p.v[0];", 8),
    "32 bytes": ("*reinterpret_cast<Wide*>(y + 4 - 2 * bug) = Wide{};", 16),
    "16 bytes that need only 8": ("Loose v = *(const Loose*)(x + 2 - bug); y[t] = v.a;", 8),
    "shared": ("__shared__ __align__(16) float s[64]; if (!t) *(float4*)(s + 2 * bug) = float4{};", 16),
    "atomic": ("atomicAdd((double*)(y + bug), 1.0);", 8),
}


@pytest.mark.parametrize(("body", "alignment"), ALIGNMENT.values(), ids=ALIGNMENT)
def test_misaligned(body, alignment):
    assert_caught(
        body, f"misaligned access: .*{thread(0)} needs an address that is a multiple of {alignment},"
    )


RACES = {
    "write, write": (
        "__shared__ float s[64]; s[bug ? t / 2 : t] = t;",
        f"{thread(1)} writes 4 bytes at byte 0 of shared array `s`.*{thread(0)} wrote it",
    ),
    "write, read": (
        "__shared__ float s[64]; s[t] = t; if (!bug) __syncthreads(); y[t] = s[t % 32];",
        f"{thread(32)} reads .*{thread(0)} wrote it",
    ),
    "read, write": (
        FILLED + "y[t] = s[63 - t]; if (!bug) __syncthreads(); s[t] = 0;",
        f"{thread(32)} reads .*{thread(31)} wrote it",
    ),
    "many readers, then one of them writes": (
        FILLED + "y[t] = s[0]; if (!bug) __syncthreads(); if (t == 63) s[0] = 0;",
        f"{thread(63)} writes .*{thread(0)} read it",
    ),
    "update": (
        FILLED + "float& sum = s[bug ? 0 : t]; sum += 1;",
        f"{thread(1)} reads .*{thread(0)} wrote it",
    ),
    "overlapping sizes": (
        "__shared__ float4 s[2]; if (t == 0) s[0] = float4{}; if (t == 1) ((char*)s)[16 - bug] = 1;",
        f"{thread(1)} writes 1 byte at byte 15",
    ),
    "atomic, read": (
        FILLED + "atomicAdd(s, 1.0f); if (!bug) __syncthreads(); if (t == 63) y[0] = s[0];",
        f"{thread(63)} reads .*{thread(0)} atomically updated it",
    ),
    "within a warp": (
        FILLED + "s[t] = 1; if (!bug) __syncwarp(); y[t] = s[t ^ 1];",
        f"{thread(1)} writes .*{thread(0)} read it",
    ),
    "__syncwarp does not order warps": (
        FILLED + "s[t] = 1; __syncwarp(); y[t] = s[t ^ (bug ? 32 : 16)];",
        f"{thread(32)} writes .*{thread(0)} read it",
    ),
    "__syncwarp orders only its lanes": (
        FILLED + "s[t] = 1; __syncwarp(t & 16 ? 0xffff0000 : 0xffff); y[t] = s[t ^ (bug ? 16 : 8)];",
        f"{thread(0)} reads .*{thread(16)} wrote it",
    ),
    "__syncwarp chains": (
        """__shared__ float s;
        if (t == 0) s = 1;
        if (t < 2 && !bug) __syncwarp(0b011);
        if (t == 1 || t == 2) __syncwarp(0b110);
        if (t == 2) y[0] = s;""",
        f"{thread(2)} reads .*{thread(0)} wrote it",
    ),
    "a shuffle orders nothing": (
        FILLED + "s[t] = 1; if (bug) __shfl_sync(~0u, t, 0); else __syncwarp(); y[t] = s[t ^ 1];",
        f"{thread(0)} reads .*{thread(1)} wrote it",
    ),
}


@pytest.mark.parametrize(("body", "message"), RACES.values(), ids=RACES)
def test_races(body, message):
    assert_caught(body, f"shared-memory race: .*{message}", grid=2)


UNWRITTEN = {
    "a gap": ("__shared__ float s[64]; if (t >= bug) s[t] = 0; __syncthreads(); y[t] = s[t];", 0),
    "an update": ("extern __shared__ float s[]; if (!bug) s[t] = 0; s[t] += 1;", 0),
    "an atomic": ("__shared__ int n; if (!t && !bug) n = 0; __syncthreads(); atomicAdd(&n, 1);", 0),
    "an earlier block's value": (
        "__shared__ float s[64]; if (!blockIdx.x || !bug) s[t] = 0; y[t] = s[t];",
        1,
    ),
}


@pytest.mark.parametrize(("body", "block"), UNWRITTEN.values(), ids=UNWRITTEN)
def test_unwritten_shared_memory(body, block):
    assert_caught(body, rf"read of unwritten shared memory: block \({block}, 0, 0\), {thread(0)}", grid=2)


def test_unchecked_unwritten_shared_memory_is_nan():
    body, _ = UNWRITTEN["an earlier block's value"]
    assert np.isnan(run(body, 1, check=False, grid=2)).all()


DIVERGENT = {
    "skipped": ("if (t < 16 || !bug) __syncthreads(); y[t] = t;", f"{thread(16)} has exited"),
    "early return": ("y[t] = t; if (bug && t == 0) return; __syncthreads();", f"{thread(0)} has exited"),
    "two on one line": ("if (t < 32 * bug) __syncthreads(); else __syncthreads(); y[t] = t;", thread(32)),
    "through a function": ("if (t < 32 * bug) sync(); else sync(); y[t] = t;", f"{thread(32)} waits"),
    "uneven loop": ("for (int i = t; i < 128 - bug; i += 64) __syncthreads(); y[t] = t;", thread(63)),
}


@pytest.mark.parametrize(("body", "message"), DIVERGENT.values(), ids=DIVERGENT)
def test_divergent_barriers_pass_only_unchecked(body, message):
    assert_caught(body, f"divergent barrier: .*but {message}")
    assert run(body, 1, check=False).tolist() == list(range(SIZE))


SHUFFLES = {
    "outside the mask": (
        "if (t < 16) y[t] = __shfl_sync(0xffff, x[t], 15 + bug);",
        "lane 16, which is outside the mask",
    ),
    "exited": ("if (t < 16) y[t] = __shfl_sync(~0u, x[t], 15 + bug);", "lane 16, which has exited"),
}


@pytest.mark.parametrize(("body", "message"), SHUFFLES.values(), ids=SHUFFLES)
def test_shuffle_from_an_absent_lane(body, message):
    assert_caught(body, f"bad shuffle: .*{message}")
    assert np.isnan(run(body, 1, check=False)).all()


ALWAYS = {
    "warp against block": (
        "if (t < 16) __syncwarp(bug ? ~0u : 0xffff); __syncthreads();",
        f"deadlock: .*{thread(0)} waits in __syncwarp .*{thread(16)} waits in __syncthreads",
    ),
    "a lane never arrives": (
        "if (t != 5 || !bug) __shfl_sync(~0u, t, 0); __syncthreads();",
        f"deadlock: .*waits in __shfl_sync with mask 0xffffffff.*{thread(5)}",
    ),
    "different operations": ("if (t < bug) __syncwarp(); else __any_sync(~0u, 1);", "deadlock: .*__any_sync"),
    "own lane left out": ("__syncwarp(~0u << bug);", "bad mask: .*leaves out its own lane"),
    "width": ("__shfl_sync(~0u, t, 0, 8 - bug);", "trap: .*power of two"),
    "assert": ("assert(t < 64 - bug);", rf"trap: .*{thread(63)} .*assert\(t < 64 - bug\) failed"),
    "stack overflow": (
        """struct F {
          static int down(int n) { volatile int pad[999] = {}; return n ? down(n - 1) + pad[n % 9] : 0; }
        };
        y[t] = F::down(bug ? 1 << 30 : 50);""",
        "crash: .*overflowed its stack",
    ),
}


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize(("body", "message"), ALWAYS.values(), ids=ALWAYS)
def test_faults_that_raise_in_both_modes(body, message, check):
    assert_caught(body, message, check=check)


def test_division_by_zero():
    assert_caught("y[t] = 7 % (t + 1 - bug);", f"division by zero: .*{thread(0)}")


def test_unchecked_null_pointer_does_not_crash_python():
    assert_caught("y[t] = bug ? null[t] : 0;", "crash: .*check=True may say where", check=False)


TWO_LINES = "__shared__ float s[64];\ns[t] = t;\ny[t] = s[0];"


@pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("addr2line") or shutil.which("llvm-symbolizer")),
    reason="source lines need Linux, and addr2line or llvm-symbolizer",
)
def test_reports_quote_the_source():
    line = PREAMBLE.count("\n") + 1
    with pytest.raises(KernelError) as race:
        run(TWO_LINES, 1)
    assert str(race.value).splitlines()[1::2] == [
        f"    at planted.cu:{line + 2}: y[t] = s[0];",
        f"    at planted.cu:{line + 1}: s[t] = t;",
    ]
    with pytest.raises(KernelError, match=rf"at planted.cu:6: .*\n    from planted.cu:{line}: if"):
        run(DIVERGENT["through a function"][0], 1)


def test_reports_without_a_symbolizer(monkeypatch, tmp_path):
    with pytest.raises(KernelError):
        run(TWO_LINES, 1)  # Builds the kernel while the compiler can still be found.
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        KernelError, match=rf"256 bytes\)\nand with no barrier in between, {thread(0)} wrote it$"
    ):
        run(TWO_LINES, 1)
