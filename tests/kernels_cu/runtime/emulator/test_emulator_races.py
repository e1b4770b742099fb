"""Races on global memory, unfinished copies and unset constants.

Each fault is there only when ``bug`` is 1, so each test also rules out a false alarm. The cases of the table
share one kernel, which is compiled once.
"""

import re
import shutil
import sys

import numpy as np
import pytest

import kernels_cu
from kernels_cu import KernelError, RawKernel
from kernels_cu.course import Ladder
from kernels_cu.runtime.emulator import find_compiler

pytestmark = pytest.mark.skipif(find_compiler() is None, reason="the emulator needs a C++ compiler")

has_lines = sys.platform == "linux" and (shutil.which("addr2line") or shutil.which("llvm-symbolizer"))

PREAMBLE = """#include "async_copy.cuh"
__device__ int total, table[2][4] = {{1}}, *unused;
__constant__ int unset[4], given[2] = {1, 2};
static __device__ __constant__ struct { int first, second; } pair{3, 4};
__global__ void kernel(const int* x, int* y, int* flag, int which, int bug) {
const int t = threadIdx.x, b = blockIdx.x, i = 64 * b + t;
volatile int* shaky = flag;
__shared__ __align__(16) int s[256];
int v = 0;
"""


def who(block, thread):
    return rf"block \({block}, 0, 0\), thread \({thread}, 0, 0\)"


def race(later, earlier, deed):
    """Each is a block and a thread."""
    between = rf"no barrier in between, thread \({earlier[1]}, 0, 0\)"
    if earlier[0] != later[0]:
        between = f"nothing to order the two blocks, {who(*earlier)}"
    return f"global-memory race: {who(*later)} .*{between} {deed} it"


LAST = "atomicAdd(flag, 1) == 2"
CASES = {
    "+= in a block": ("y[bug ? b : i] += 1;", race((0, 1), (0, 0), "wrote")),
    "+= between blocks": ("y[bug ? t : i] += 1;", race((1, 0), (0, 0), "wrote")),
    "+= of zero": ("y[bug ? 0 : i] += 0;", race((0, 1), (0, 0), "wrote")),
    "volatile +=": ("if (!t) shaky[bug ? 0 : b] += 1;", race((1, 0), (0, 0), "wrote")),
    "a __device__ variable": ("if (bug) total += 1; else atomicAdd(&total, 1);", "race: .* variable `total`"),
    "different values": ("y[0] = 7 + bug * b;", "race: .*, and changes the value"),
    "an equal value and then another": (
        "if (!b && t < 2) { y[0] = 7; if (t == 1) y[0] = 7 + bug; }",
        race((0, 1), (0, 0), "wrote"),
    ),
    "a sum in memory": (
        "for (int k = 0; k < 3; ++k) y[bug && i == 70 && k == 2 ? 69 : i] += k;",
        race((1, 6), (1, 5), "wrote"),
    ),
    "a struct's copy": ("*(int4*)y = ((const int4*)x)[bug * t];", race((0, 1), (0, 0), "wrote")),
    "overlapping sizes": (
        "if (i == 0) *(int4*)y = int4{}; if (i == 64) ((char*)y)[16 - bug] = 1;",
        race((1, 0), (0, 0), "wrote"),
    ),
    "in place": (
        "v = y[64 * b + (t + 1) % 64]; if (!bug) __syncthreads(); y[i] = v;",
        race((0, 1), (0, 0), "read"),
    ),
    "an earlier reader than the last": (
        "v = y[0]; __syncthreads(); if (i == 191) y[!bug] = 1;",
        race((2, 63), (0, 0), "read"),
    ),
    "__syncwarp": ("y[i] = 1; if (!bug) __syncwarp(); v = y[i ^ 1];", race((0, 1), (0, 0), "read")),
    "lanes in step": (
        "shaky[i] = 1; if (!bug) __syncwarp(); v = shaky[i ^ 1];",
        race((0, 1), (0, 0), "read"),
    ),
    "a barrier does not order blocks": (
        "y[i] = 1; __syncthreads(); v = y[bug ? t : i];",
        race((1, 0), (0, 0), "wrote"),
    ),
    "one thread clears the sum": ("if (!i && bug) *y = 0; atomicAdd(y, 1);", race((0, 1), (0, 0), "wrote")),
    "a running total is read": (
        "if (bug) atomicAdd(y, 1); else atomicMax(y, 1); __syncthreads(); if (i == 191) v = *y;",
        race((2, 63), (0, 0), "atomically updated"),
    ),
    "a shared maximum is read": (
        "if (!t) *s = 0; __syncthreads(); if (bug) atomicMax(s, t); else atomicCAS(s, 0, t); v = *s;",
        rf"shared-memory race: {who(0, 1)} atomically updates .*thread \(0, 0, 0\) read it",
    ),
    "no fence": (
        f"if (!t) {{ y[b] = 1; if (!bug) __threadfence(); if ({LAST}) v = y[0] + y[1], *flag = 0; }}",
        race((2, 0), (0, 0), "wrote"),
    ),
    "a block's fence": (
        f"if (!t) {{ y[b] = 1; bug ? __threadfence_block() : __threadfence(); if ({LAST}) v = y[1]; }}",
        race((2, 0), (1, 0), "wrote"),
    ),
    "a store after the fence": (
        f"if (!t) {{ if (!bug) y[b] = 1; __threadfence(); if (bug) y[b] = 1; if ({LAST}) v = y[0]; }}",
        race((2, 0), (0, 0), "wrote"),
    ),
    "a fence and no signal": (
        f"if (!t) {{ y[b] = 1; __threadfence(); if (bug ? b == 2 : {LAST}) v = y[0]; }}",
        race((2, 0), (0, 0), "wrote"),
    ),
    "one fence for the block": (
        f"y[i] = 1; if (!bug) __syncthreads(); if (!t) {{ __threadfence(); s[0] = {LAST}; }}"
        " __syncthreads(); if (s[0]) v = y[63 - t];",
        race((2, 0), (0, 63), "wrote"),
    ),
    "a fence in every thread": (
        f"y[i] = 1; if (t < 32 || !bug) __threadfence(); __syncthreads(); if (!t && {LAST}) v = y[40];",
        race((2, 0), (0, 40), "wrote"),
    ),
    "a lock": (
        "while (atomicCAS(flag, 0, 1)) {} *y += 1; if (!bug) __threadfence(); atomicExch(flag, 0);",
        race((0, 1), (0, 0), "wrote"),
    ),
    "taking turns": (
        "if (!t) { while (*shaky != b) {} *y += 1; if (!bug) __threadfence(); *shaky = b + 1; }",
        race((1, 0), (0, 0), "wrote"),
    ),
    "a copy with no wait": (
        "copy_async<4>(s + t, x + t); commit_copies(); if (!bug) wait_for_copies<0>(); v = s[t];",
        rf"unfinished copy: {who(0, 0)} reads .*but thread \(0, 0, 0\) has not waited for",
    ),
    "a copy with no commit": (
        "copy_async<16>(s + 4 * t, x); if (!bug) commit_copies(); wait_for_copies<0>(); s[4 * t + 3] = 0;",
        "unfinished copy: .* writes .*has not committed and waited for",
    ),
    "a wait for too few groups": (
        "for (int k = 0; k < 3; ++k) copy_async<4>(s + 64 * k + t, x, k > 0), commit_copies();"
        " wait_for_copies<1>(); __syncthreads(); v = s[64 * (1 + bug) + 63 - t];",
        rf"unfinished copy: {who(0, 0)} .*but thread \(63, 0, 0\) has not waited for",
    ),
    "a barrier before the wait": (
        "copy_async<4>(s + t, x); commit_copies(); __syncthreads(); wait_for_copies<0>();"
        " if (!bug) __syncthreads(); v = s[0];",
        rf"shared-memory race: {who(0, 1)} reads .*thread \(0, 0, 0\) waited for its copy",
    ),
    "a copy over what is being read": (
        "s[t] = 0; __syncthreads(); v = s[0]; if (!bug) __syncthreads(); if (t == 9) copy_async<4>(s, x);",
        rf"shared-memory race: {who(0, 9)} writes .*thread \(0, 0, 0\) read it",
    ),
    "a copy to global memory": ("copy_async<4>(bug ? y + i : s + t, x);", "bad copy: .*global to shared"),
    "an unset constant": (
        "v = bug ? unset[1] : given[1] + pair.second + table[0][0];",
        r'unset constant: .*byte 4 of __constant__ variable `unset`.*set_constant\("unset", array\)',
    ),
    "a store to a constant": ("(bug ? given : y)[0] = 0;", "write to a __constant__ variable: .*`given`"),
}
SOURCE = (
    PREAMBLE
    + "".join(f"if (which == {n}) {{ {body} }}\n" for n, (body, _) in enumerate(CASES.values()))
    + "}"
)


def run(name, bug, kernel=None, y=None, x=None):
    """Three blocks of 64 threads."""
    x = np.arange(256, dtype=np.int32) if x is None else x
    y = np.zeros(192, np.int32) if y is None else y
    with kernels_cu.emulate():
        (kernel or RawKernel(SOURCE, "kernel"))(
            3, 64, (x, y, np.zeros(192, np.int32), list(CASES).index(name), bug)
        )


@pytest.mark.parametrize("name", CASES)
def test_planted(name):
    body, message = CASES[name]
    with pytest.raises(KernelError, match=f"(?s){message}") as caught:
        run(name, 1)
    is_between_two = "race" in message or "unfinished" in message
    assert not has_lines or str(caught.value).count(body) == 1 + is_between_two
    run(name, 0)


@pytest.mark.slow
def test_the_courses_pipeline_without_its_waits():
    source = re.sub(r"wait_for_copies<.*?>\(\);", "", Ladder("dense_forward")["pipelined"].source)
    x, w, y = (np.zeros(size, np.float16) for size in (16 * 8, 8 * 9 * 8, 16 * 8))
    with kernels_cu.emulate(), pytest.raises(KernelError, match="unfinished copy"):
        RawKernel(source, "pipelined")(1, 256, (x, w, y, 16, 8, 4, 4, 8))


def test_the_racing_store_is_undone():
    y = np.zeros(192, np.int32)
    with pytest.raises(KernelError, match="changes the value"):
        run("different values", 1, y=y)
    assert y[0] == 7


def test_a_const_argument_races_if_it_is_also_the_output():
    source = "__global__ void shift(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x + 1]; }"
    x, shift = np.arange(9, dtype=np.int32), RawKernel(source, "shift")
    with kernels_cu.emulate():
        shift(1, 4, (x, x[5:]))
        with pytest.raises(KernelError, match="global-memory race"):
            shift(1, 4, (x, x))


def test_a_constant_is_set_only_as_far_as_it_was_filled_and_only_for_its_object():
    kernel = RawKernel(SOURCE, "kernel")
    kernel.set_constant("unset", [5, 6])
    run("an unset constant", 1, kernel)
    kernel.set_constant("unset", 5)
    with pytest.raises(KernelError, match="set_constant filled only the first 4"):
        run("an unset constant", 1, kernel)
    with pytest.raises(KernelError, match="nothing has set it"):
        run("an unset constant", 1)
