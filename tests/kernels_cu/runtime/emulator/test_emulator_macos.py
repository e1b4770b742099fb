"""The emulator cross-compiles and links for macOS on Arm."""

import struct
import sys

import pytest

from kernels_cu.runtime.emulator import compiler
from kernels_cu.runtime.kernel import Kernel

pytestmark = pytest.mark.slow

MACH_O_64, ARM64, DYLIB = 0xFEEDFACF, 0x0100000C, 6
SOURCE = """#include <cuda_fp16.h>
__global__ void kernel(const __half* x, float4* y) {
  __shared__ float tile[32];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = make_float4(__shfl_xor_sync(~0u, tile[0], 1), expf(tile[1]), 0, 0);
}"""


@pytest.fixture
def zig(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # Asked for its version, zig leaves an empty a.o behind.
    pytest.importorskip("ziglang", reason="cross-compiling needs `pip install ziglang`")
    monkeypatch.setattr(compiler, "_IS_MACOS", True)
    return compiler.Compiler((sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos"))


def assert_arm_dylib(library):
    magic, cpu, _, kind = struct.unpack_from("<4I", library)
    assert (magic, cpu, kind) == (MACH_O_64, ARM64, DYLIB)


def test_the_engine(zig):
    assert_arm_dylib(compiler.engine_library(zig))


@pytest.mark.parametrize("check", [False, True])
def test_a_kernel(zig, check):
    assert_arm_dylib(compiler.kernel_library(zig, Kernel("kernel.cu", "kernel", SOURCE), "sm_80", check))
