"""Launch sizes and arguments are checked, because CUDA checks neither."""

import numpy as np
import pytest

from kernels_cu.plan.structs import struct
from kernels_cu.runtime.kernel import CompileError, Kernel, Launch

SOURCE = """
#include "numeric.cuh"
struct Pair { int first, second; };
__global__ void echo(double* out, const __half* half, const __nv_bfloat16* bfloat, const void* anything,
                     int small, long long large, unsigned char byte, bool flag, float real, Pair pair) {
  const double values[] = {__half2float(*half), __bfloat162float(*bfloat), anything ? 1.0 : 0.0,
                           double(small), double(large), double(byte), double(flag), real,
                           double(pair.second)};
  for (int i = 0; i < 9; ++i) out[i] = values[i];
}
"""
KERNEL = Kernel("echo.cu", "echo", SOURCE)
ONE = (1, 1, 1)


def echo(cuda, **changes):
    arguments = {
        "out": np.zeros(9),
        "half": np.float16([1.5]),
        "bfloat": np.array([2.5], "bfloat16"),
        "anything": None,
        "small": -3,
        "large": 2**40,
        "byte": 255,
        "flag": True,
        "real": 0.25,
        "pair": struct(a=7, b=8),
        **changes,
    }
    values = [
        cuda.to_device(value) if isinstance(value, np.ndarray) else value for value in arguments.values()
    ]
    cuda.backend.launch(Launch(KERNEL, ONE, ONE), *values)
    return cuda.to_host(values[0]).tolist()


def test_python_numbers_arrive_as_the_kernels_types(cuda):
    assert echo(cuda) == [1.5, 2.5, 0, -3, 2**40, 255, 1, 0.25, 8]


def test_numbers_of_other_types_are_converted_if_they_fit(cuda):
    values = echo(cuda, anything=np.zeros(1, np.int8), small=np.int64(5), large=np.int8(-1), real=2)
    assert values[2:8] == [1, 5, -1, 255, 1, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"out": np.zeros(9, np.float32)}, "argument 0 is a float32 array.*expected a float64 array"),
        ({"half": np.zeros(1, "bfloat16")}, "argument 1 is a bfloat16 array.*expected a float16 array"),
        ({"bfloat": np.zeros(1, np.float16)}, "argument 2 is a float16 array.*expected a bfloat16 array"),
        ({"anything": 4096}, "argument 3 is 4096; expected an array"),
        ({"small": 2**31}, "argument 4 is 2147483648; expected a number that fits int32"),
        ({"small": 1.0}, "argument 4 is 1.0; expected a number that fits int32"),
        ({"small": np.zeros(1, np.int32)}, "argument 4 is a int32 array"),
        ({"large": None}, "argument 5 is None"),
        ({"byte": -1}, "argument 6 is -1; expected a number that fits uint8"),
        ({"flag": 2}, "argument 7 is 2; expected a number that fits bool"),
        ({"real": 1j}, "argument 8 is 1j; expected a number that fits float32"),
        ({"pair": struct(np.int64, a=7, b=8)}, "argument 9 is a struct of 16 bytes; expected a struct of 8"),
        ({"extra": 0}, "takes 10 arguments but got 11"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_wrong_argument_is_refused(cuda, changes, message):
    with pytest.raises(TypeError, match=f"echo.* {message}"):
        echo(cuda, **changes)


def test_a_compile_error_holds_the_compilers_log(cuda):
    kernel = Kernel("broken.cu", "broken", "__global__ void broken() { misspelt = 1; }")
    with pytest.raises(CompileError, match=r"(?s)broken\.cu.*misspelt"):
        cuda.backend.launch(Launch(kernel, ONE, ONE))


def test_the_largest_launches_are_accepted():
    assert Launch(KERNEL, (2**31 - 1, 65535, 65535), (1024, 1, 1)).shared_bytes == 0
    assert Launch(KERNEL, ONE, (4, 4, 64)).block == (4, 4, 64)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"grid": (0, 1, 1)}, r"grid is \(0, 1, 1\)"),
        ({"grid": (2**31, 1, 1)}, "grid is"),
        ({"grid": (1, 65536, 1)}, "grid is"),
        ({"grid": (1, 1, 65536)}, "grid is"),
        ({"block": (1, 0, 1)}, "block is"),
        ({"block": (1, 1, 65)}, "block is"),
        ({"block": (33, 32, 1)}, "block .* has 1056 threads; the limit is 1024"),
        ({"shared_bytes": -1}, "shared_bytes is -1"),
    ],
)
def test_sizes_beyond_cudas_limits_are_refused(sizes, message):
    with pytest.raises(ValueError, match=f"echo: {message}"):
        Launch(KERNEL, **{"grid": ONE, "block": ONE, **sizes})
