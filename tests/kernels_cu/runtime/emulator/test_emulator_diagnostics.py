"""What the emulator says about source that it cannot run, or that is probably wrong."""

import os
import shlex

import numpy as np
import pytest

import kernels_cu
from kernels_cu import CompileError, RawKernel
from kernels_cu.runtime import nvrtc
from kernels_cu.runtime.emulator import find_compiler
from kernels_cu.runtime.emulator.compiler import require_compiler
from kernels_cu.runtime.kernel import CompileWarning, Kernel
from tests.libraries import run_python, slow

pytestmark = pytest.mark.skipif(find_compiler() is None, reason="the emulator needs a C++ compiler")


def launch(before="", body="", after="", threads=1):
    y = np.ones(32, np.float32)
    with kernels_cu.emulate():
        RawKernel(f"{before}\n__global__ void k(float* y, int n) {{\n{body}\n}}\n{after}", "k")(
            1, threads, (y, 2)
        )
    return y


HOST = "device code only.*kernel\\(grid, block, args\\)"
GROUPS = "#include <cooperative_groups.h>\nusing namespace cooperative_groups;"


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (["#include <cub/cub.cuh>"], "kernel.cu:1: not emulated: CUB.*cooperative_groups"),
        (["#include <cuda/pipeline>"], "not emulated: cuda::pipeline.*<cuda_pipeline.h>"),
        (["#include <type_traits>"], r"no C\+\+ standard library"),
        (["#include <iostream>"], HOST),
        (["", "", "void run(float* y) { k<<<1, 32>>>(y, 2); }"], f"kernel.cu:5: .*{HOST}"),
        slow(["", "", "int main() {\nfloat* y = (float*)malloc(4);\n}"], HOST),
        slow(["", "*y = __shfl_down(*y, 1);"], "_sync forms"),
        (["", 'asm volatile("wgmma.fence.sync.aligned;");'], "PTX instruction wgmma.* at kernel.cu:3.*twin"),
        slow(["", 'asm("mov.u32 %0, %%clock;" : "=r"(n));'], "PTX instruction mov.u32 with these operands"),
        slow([GROUPS, "this_grid().sync();"], "whole grid.*launch a second"),
        slow([GROUPS, "tiled_partition<64>(this_thread_block());"], "more than 32 threads"),
    ],
)
def test_what_stays_out_gets_one_line(parts, message):
    with pytest.raises(CompileError, match=message) as caught:
        launch(*parts)
    assert "\n" not in str(caught.value)


def test_nvrtc_says_the_same_about_host_code():
    pytest.importorskip("cuda.bindings")
    source = "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }"
    with pytest.raises(CompileError, match=f"^k.cu:2: .*{HOST}.$"):
        nvrtc.compile_kernel(Kernel("k.cu", "k", source, is_library=False), "sm_80")


def test_an_ordinary_error_is_not_blamed_on_them_and_keeps_its_line():
    before = "#if 0\n#include <cub/cub.cuh>\n#endif"
    with pytest.raises(CompileError, match=r"kernel.cu:8:.*missing"):
        launch(before, 'asm volatile(""\n:::\n"memory");\n*y = missing; // not cudaMalloc', "int main() {}")


@pytest.mark.filterwarnings("error")
def test_correct_code_gets_no_warning_and_unused_ptx_no_error():
    before = """
    __device__ inline void never() { asm("trap;"); }
    template <int N = 1> __device__ int one() { return N; }
    struct Pair { int a; __device__ Pair& operator=(int v) { a = v; return *this; } };"""
    body = """int unused, pointer = 0, set;
    asm("mov.u32 %0, %%laneid;" : "=r"(set));
    auto twice = [] __device__ (int v) { return v << one() + 0; };
    if (n > 0 && n < 3 || n == 7) asm volatile("" : "+r"(n) :: "memory"); else n = 0;
    *y = 0 <= n && n < 4 ? twice(n) ^ n + 1 : 0;"""
    assert launch(before, body)[0] == 7


def test_warnings_name_their_lines_at_every_launch():
    body = """float sum;
    for (int i = 0; i < n; ++i) sum += y[i];
    y[1] = y[n, 0];
    if (0 <= n < 1) y[2] = 0;
    y[0] = sum;"""
    for _ in range(2):
        with pytest.warns(CompileWarning) as caught:
            launch(body=body)
        text = "\n".join(str(warning.message) for warning in caught)
        assert "uninitialized" in text
        assert "kernel.cu:5: " in text
        assert "\n    y[1] = y[n, 0];" in text
        assert "kernel.cu:6: comparisons like" in text
        assert {warning.filename for warning in caught} == {__file__}


def test_the_active_mask_follows_branches():
    body = """const int t = threadIdx.x;
    if (t >= 30) return;
    int inside = 0;
    if (t % 3 == 0) inside = __popc(__activemask());
    y[t] = 100 * inside + __popc(__activemask());"""
    assert launch(body=body, threads=32).tolist() == [1030, 30, 30] * 10 + [1, 1]


def test_a_compiler_whose_name_has_an_apostrophe(monkeypatch, tmp_path):
    real = find_compiler().command[0]
    for folder, spell in [("o'brien", "{} -O0".format), ("it's mine", str), ("two words", shlex.quote)]:
        link = tmp_path / folder / "c++"
        link.parent.mkdir()
        link.symlink_to(real)
        monkeypatch.setenv("CXX", spell(str(link)))
        assert require_compiler().command[0] == str(link)
    monkeypatch.setenv("CXX", "no such' compiler")
    with pytest.raises(RuntimeError, match="which was not found"):
        require_compiler()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_in_the_middle_of_another_threads_launch():
    script = """
import os, signal, threading, time, warnings, numpy as np, kernels_cu
warnings.simplefilter("ignore", DeprecationWarning)
signal.alarm(300)
spin = kernels_cu.RawKernel('''__global__ void spin(volatile int* go, int* y) {
  __shared__ int s[64];
  do { s[threadIdx.x] = ++y[threadIdx.x]; } while (__syncthreads_or(*go));
}''', "spin")

def run(go, y):
    with kernels_cu.emulate():
        spin(1, 64, (go, y))
    return y

go, y = np.ones(1, "i4"), np.zeros(64, "i4")
other = threading.Thread(target=run, args=(go, y))
other.start()
while not y[0]:
    time.sleep(0.01)
for _ in range(10):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int(run(0 * go, 0 * y).sum()))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
go[0] = 0
other.join()
print(np.ptp(y))
"""
    assert run_python(script).split() == ["64"] * 10 + ["0"]
