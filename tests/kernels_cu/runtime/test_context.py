"""A call runs on the emulator only when asked to, and otherwise says what it lacks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernels_cu
from kernels_cu.runtime import context
from tests.libraries import run_python

X, W = np.ones((1, 2, 3)), np.ones((2, 2, 1))
ADVICE = r"NumPy array.*cupy\.asarray.*kernels_cu\.emulate\(\)"


def error_of(call, cupy="None"):
    """The error of ``call`` in a process whose ``import cupy`` fails, or gives the object ``cupy``."""
    return run_python(f"""
import sys, types
sys.modules["cupy"], sys.modules["cuda"], sys.modules["torch"] = {cupy}, None, None
import numpy as np, kernels_cu
try:
    {call}
except Exception as error:
    print(type(error).__name__, error)
""")


def test_without_cupy_a_call_says_what_to_install():
    message = error_of("kernels_cu.conv([[1.0]], [[[1.0]]])")
    assert message.startswith("ImportError kernels_cu needs CuPy")
    assert all(advice in message for advice in ("pip install", "cuda12", "cuda13", "emulate()"))


@pytest.mark.parametrize("x", ["np.ones((1, 1))", "[[1.0]]"])
def test_without_cupy_a_numpy_array_is_still_a_type_error(x):
    message = error_of(f"kernels_cu.conv({x}, np.ones((1, 1, 1)))")
    assert message.startswith("TypeError")
    assert all(advice in message for advice in ("pip install", "emulate()"))


def test_a_folder_named_cupy_is_not_cupy():
    message = error_of("kernels_cu.conv([[1.0]], [[[1.0]]])", "types.ModuleType('cupy')")
    assert message.startswith("ImportError kernels_cu needs CuPy to use a GPU")


def test_an_old_cupy_is_named():
    message = error_of("kernels_cu.conv([[1.0]], [[[1.0]]])", "types.SimpleNamespace(__version__='13.6.0')")
    assert message.startswith("ImportError kernels_cu needs CuPy 14 or later, and found 13.6.0")


@pytest.mark.parametrize(
    "name", [name for name in kernels_cu.__all__ if name.startswith(("conv", "explain"))]
)
def test_numpy_arrays_never_fall_back_to_the_cpu(name):
    arguments = (X,) if name == "conv_grad_bias" else (X, W, X.shape) if "_grad_" in name else (X, W)
    with pytest.raises(TypeError, match=ADVICE):
        getattr(kernels_cu, name)(*arguments)


def test_emulation_nests_and_ends_with_its_block():
    with kernels_cu.emulate(arch="sm_75"):
        with pytest.raises(KeyError, match="sm_90"), kernels_cu.emulate(arch="sm_90"):
            raise KeyError(context.backend_for(()).device.arch)
        assert context.backend_for(()).device.arch == "sm_75"
    with pytest.raises(TypeError, match=ADVICE):
        kernels_cu.conv(X, W)


def test_emulation_does_not_leak_into_a_running_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with kernels_cu.emulate(), pytest.raises(TypeError, match=ADVICE):
            pool.submit(kernels_cu.conv, X, W).result()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["w", "bias", "residual"])
def test_a_numpy_array_among_cupy_arrays_is_named(cuda, name):
    operands = {"x": X, "w": W, "bias": np.ones(2), "residual": X}
    moved = {key: value if key == name else cuda.to_device(value) for key, value in operands.items()}
    with pytest.raises(TypeError, match=f"{name} is a {ADVICE}"):
        kernels_cu.conv(**moved)


@pytest.mark.gpu
def test_the_emulator_refuses_cupy_arrays(cuda):
    x, w = cuda.to_device(X), cuda.to_device(W)
    with kernels_cu.emulate(), pytest.raises(TypeError, match="x is on the GPU"):
        kernels_cu.conv(x, w)
