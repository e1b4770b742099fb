"""Traffic counts, against patterns that are small enough to work out on paper."""

from dataclasses import astuple

import numpy as np
import pytest

import kernels_cu
from kernels_cu.runtime.emulator import find_compiler, tally

pytestmark = pytest.mark.skipif(find_compiler() is None, reason="the emulator needs a C++ compiler")

PREAMBLE = """#include <cuda_fp16.h>
#include "ptx.cuh"
__device__ float get(bool wanted, const float* p) { return wanted ? *p : 0; }
__global__ void kernel(const float* x, float* y, int n) {
const int t = threadIdx.x;
float sum = 0;
"""


def count(body, n=0, grid=1, block=32, x=None):
    x = np.zeros(4096, np.float32) if x is None else x
    with kernels_cu.count_traffic() as traffic:
        kernels_cu.RawKernel(f"{PREAMBLE}{body}\n}}", "kernel")(grid, block, (x, np.zeros(4096, "f"), n))
    return traffic


# Each has (requests, bytes, sectors).
LOADS = {
    "misaligned": ("sum = x[t + 1];", (1, 128, 5)),
    "float4": ("float4 v = ((const float4*)x)[t];", (1, 512, 16)),
    "float3": ("float3 v = ((const float3*)x)[t];", (3, 384, 36)),
    "half": ("sum = ((const __half*)x)[t];", (1, 64, 2)),
    "both branches": ("if (t % 2) sum = x[t]; else sum = x[t + 32];", (2, 128, 8)),
    # Lane 0 skips the first row, and must not fall a row behind the others.
    "skipped tap": ("for (int i = 0; i < 3; ++i) if (t + i > 0) sum += x[64 * i + t];", (3, 380, 12)),
    "lanes take turns": ("for (int i = 0; i < 4; ++i) if (t / 8 == i) sum += x[t];", (4, 128, 4)),
    "continue": (
        "for (int i = 0; i < 3; ++i) for (int j = 0; j < 3; ++j) {"
        " if (t == i + j) continue; sum += x[32 * (3 * i + j) + t]; }",
        (9, 9 * 124, 36),
    ),
    "uneven inner loops": (
        "for (int i = 0; i < 2; ++i) { for (int j = 0; j <= t / 16; ++j) sum += x[64 * i + 32 * j + t];"
        " sum += x[t]; }",
        (6, 640, 20),
    ),
    "break": ("for (int i = 0;; ++i) { if (i > t / 8) break; sum += x[t]; } sum += x[t];", (5, 448, 14)),
    "do while": ("int i = 0; do { if (t != i) sum += x[32 * i + t]; } while (++i < 3);", (3, 372, 12)),
    "helper at two sites": ("sum = get(t > 0, x + t) + get(true, x + 64 + t);", (2, 252, 8)),
    "load_if in a loop": (
        "unsigned w[2]; for (int i = 0; i < 3; ++i) load_if<8>(t != i, x + 64 * i + 2 * t, w);",
        (3, 744, 24),
    ),
    "across shuffles": (
        "for (int i = 0; i < 3; ++i) { if (t != i) sum += x[32 * i + t]; __shfl_xor_sync(~0u, sum, 1); }",
        (3, 372, 12),
    ),
    "more than stay open": (
        "for (int i = 0; i < 140000; ++i) if (t < 2) sum += x[t]; else break;",
        (140000, 1120000, 140000),
    ),
}


@pytest.mark.parametrize(("body", "expected"), LOADS.values(), ids=LOADS)
def test_global_loads(body, expected):
    assert astuple(count(body).global_loads) == expected


@pytest.mark.parametrize(("stride", "sectors"), [(0, 1), (1, 4), (2, 8), (8, 32), (100, 32)])
def test_strides(stride, sectors):
    traffic = count("y[t * n] = x[t * n];", stride)
    assert astuple(traffic.global_loads) == astuple(traffic.global_stores) == (1, 128, sectors)


def test_allocations_count_as_aligned_and_views_keep_their_offset():
    for x in [np.zeros(40 + 4 * extra, np.float32) for extra in range(8)]:
        assert count("y[t * n] = x[t * n];", 1, x=x).global_loads.sectors == 4
        assert count("y[t * n] = x[t * n];", 1, x=x[4:]).global_loads.sectors == 5


def test_blocks_and_partial_warps_add_up():
    assert astuple(count("y[t * n] = x[t * n];", 1, grid=3, block=40).global_loads) == (6, 480, 15)


@pytest.mark.parametrize(
    ("element", "stride", "conflicts"),
    [
        *[("float", stride, conflicts) for stride, conflicts in [(0, 0), (1, 0), (2, 1), (32, 31), (33, 0)]],
        *[("short", 1, 0), ("float2", 1, 0), ("float2", 2, 2), ("float4", 1, 0), ("float4", 8, 28)],
    ],
)
def test_bank_conflicts(element, stride, conflicts):
    body = f"__shared__ {element} s[1056]; if (n || !t) s[t * n] = {{}}; __syncthreads(); auto v = s[t * n];"
    traffic = count(body, stride)
    assert (traffic.shared_loads.requests, traffic.shared_loads.conflicts) == (1, conflicts)
    assert traffic.global_loads.requests == 0


@pytest.mark.parametrize(("width", "conflicts"), [(32, 32 * 31), (33, 0)])
def test_padding_a_tile_removes_the_conflicts_of_a_transpose(width, conflicts):
    body = f"__shared__ float s[32][{width}]; s[t / 32][t % 32] = x[t];"
    body += "__syncthreads(); y[t] = s[t % 32][t / 32];"
    traffic = count(body, block=1024)
    assert astuple(traffic.shared_stores) == (32, 4096, 0)
    assert astuple(traffic.shared_loads) == (32, 4096, conflicts)


def test_the_table_has_atomics_shuffles_and_barriers():
    body = """__shared__ float s; if (t == 0) s = 0; __syncthreads();
    atomicAdd(&s, __shfl_down_sync(~0u, sum, 1)); atomicAdd(y, 1); __syncwarp();"""
    assert [line.split() for line in str(count(body, block=64)).splitlines()] == [
        ["global", "memory", "requests", "bytes", "sectors"],
        ["atomics", "2", "256", "2"],
        ["shared", "memory", "requests", "bytes", "conflicts"],
        ["stores", "1", "4", "0"],
        ["atomics", "2", "256", "62"],
        ["shuffles", "2"],
        ["barriers", "2"],
    ]


def test_library_calls_are_counted_each_time_and_contexts_nest():
    x, w = np.ones((1, 2, 8, 8), np.float32), np.ones((2, 1, 3, 3), np.float32)
    with kernels_cu.emulate(check=False), kernels_cu.count_traffic() as outer:
        with kernels_cu.count_traffic() as inner:
            y = kernels_cu.conv(x, w, groups=2)
        with kernels_cu.emulate():
            kernels_cu.conv(x, w, groups=2)
    assert inner.global_stores.bytes == y.nbytes
    assert outer.global_loads.sectors == 2 * inner.global_loads.sectors > 0


def test_counting_is_checked_and_a_fault_leaves_nothing_behind():
    with kernels_cu.emulate(check=False), pytest.raises(kernels_cu.KernelError, match="out-of-bounds"):
        count("y[t * n] = x[t * n];", 133)
    assert count("y[t * n] = x[t * n];", 1).global_loads.requests == 1


def test_a_launch_too_large_to_keep_is_still_counted(monkeypatch):
    monkeypatch.setattr(tally, "MAX_TOUCHES", 150)
    traffic = count("y[t * n] = x[t * n];", 1, grid=5)
    assert traffic.global_loads.requests == 5
    with pytest.raises(ValueError, match="only the first 2 blocks"):
        traffic.draw(block=2)


def test_the_busiest_thread_and_each_lines_share():
    body = """__shared__ float s[40];
    s[t] = x[t];
    for (int i = 0; i < t * blockIdx.x; ++i) sum += get(true, x + i);
    __syncthreads();
    y[32 * blockIdx.x + t] = sum;"""
    traffic = count(body, grid=3)
    assert astuple(traffic.busiest_thread) == (4 + 4 * 62, 4, 0, 0, 4, 0)
    assert traffic.shared_bytes == 160
    lines = traffic.by_line()
    assert sum(counts.global_loads.bytes for counts in lines.values()) == traffic.global_loads.bytes
    if list(lines) != ["kernel.cu"]:  # Source lines need addr2line or llvm-symbolizer.
        helper, fill, barrier, store = lines
        assert (helper[:12], helper[-13:], fill) == (
            "kernel.cu:3:",
            "(from line 9)",
            "kernel.cu:8: s[t] = x[t];",
        )
        assert (lines[helper].global_loads.bytes, lines[fill].global_loads.bytes) == (12 * 496, 384)
        assert (lines[barrier].barriers, lines[store].global_stores.sectors) == (3, 12)
