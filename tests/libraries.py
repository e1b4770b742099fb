"""Both packages behind one face that takes and returns NumPy arrays."""

import contextlib
import functools
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kernels_cu
import refconv
from kernels_cu.dispatch import planner
from kernels_cu.engine import cuda_engine
from kernels_cu.runtime import context, gpu
from kernels_cu.runtime.emulator.backend import Emulator
from refconv import algorithms
from refconv.problem import ConvProblem

ROOT = Path(__file__).resolve().parent.parent


def _over_algorithms(groups):
    problem = ConvProblem.from_shapes((1, 2, 3), (2, 2 // groups, 3), groups=groups, stride=2, padding=1)
    pairs = [("refconv", name) for name in algorithms.applicable(problem)]
    in_kernels_cu = planner.applicable("forward", problem, np.dtype(float), Emulator().device)
    pairs += [("kernels_cu", name) for name in in_kernels_cu]
    return pytest.mark.parametrize(("lib", "algorithm"), pairs, indirect=["lib"])


general_algorithms = _over_algorithms(1)
"""Runs a test with each ``lib`` and each ``algorithm`` of it that takes every problem."""
depthwise_algorithms = _over_algorithms(2)
"""The same with those that take depthwise problems in every dtype."""
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
"""One set of parameters that only the long sweeps run."""


def staggered(period, mark=pytest.mark.slow, **axes):
    """Parametrises over every combination, and marks all but one in ``period``: as slow, or as for a GPU.

    The rest lie on diagonals, so a run without those still has every value of every axis.
    """
    places = list(itertools.product(*(range(len(values)) for values in axes.values())))
    kept = {place for place in places if sum(place) % period == 0}
    assert [len(set(used)) for used in zip(*kept)] == list(map(len, axes.values()))
    combinations = zip(places, itertools.product(*axes.values()))
    rows = [pytest.param(*row, marks=[mark] * (place not in kept)) for place, row in combinations]
    return pytest.mark.parametrize(tuple(axes), rows)


def run_python(script):
    """What ``script`` prints in a new interpreter."""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@functools.cache
def has_gpu():
    try:
        gpu.current()
    except (ImportError, RuntimeError):
        return False
    return True


class Reference:
    name = "refconv"
    package = refconv

    def to_device(self, array):
        return array

    def to_host(self, value):
        return value

    def __getattr__(self, name):
        return getattr(refconv, name)


def _bytes_of(array):
    """The span of memory under ``array``, from a multiple of 16, and the first element's place in it."""
    low, high = np.lib.array_utils.byte_bounds(array)
    span = np.zeros(low % 16 + high - low, np.uint8)
    offset = array.ctypes.data - low + low % 16
    np.ndarray(array.shape, array.dtype, span, offset, array.strides)[...] = array
    return span, offset


class Kernels:
    """kernels_cu's calls. Arrays keep their strides and alignment on the way to the GPU and back."""

    name = "kernels_cu"
    package = kernels_cu

    def __init__(self, backend):
        self.backend = backend
        self.launches = []
        """Every launch since the test began."""
        self.gemms = []
        """Likewise, every matrix product."""

    @classmethod
    @contextlib.contextmanager
    def open(cls, monkeypatch, check):
        with contextlib.nullcontext() if has_gpu() else kernels_cu.emulate(check=check):
            backend = context.backend_for(())
            kernels = cls(backend)
            bind, bind_gemm, empty = backend.bind, backend.bind_gemm, backend.empty

            def noting_bind(launch, *arguments):
                run, bound = bind(launch, *arguments)
                return lambda values: (kernels.launches.append(launch), run(values)), bound

            def noting_bind_gemm(gemm):
                run = bind_gemm(gemm)
                return lambda arrays: (kernels.gemms.append(gemm), run(arrays))

            def poisoned_empty(shape, dtype):  # The emulator's own arrays are poisoned like this.
                array = empty(shape, dtype)
                array.data.memset_async(0xFF, array.nbytes)
                return array

            monkeypatch.setattr(backend, "bind", noting_bind)
            monkeypatch.setattr(backend, "bind_gemm", noting_bind_gemm)
            monkeypatch.setattr(cuda_engine, "replays", {})
            if has_gpu():
                monkeypatch.setattr(backend, "empty", poisoned_empty)
            yield kernels

    @property
    def ran(self):
        """The names of the kernels that were launched, in order."""
        return [launch.kernel.name for launch in self.launches]

    def to_device(self, array):
        if not has_gpu():
            return array
        import cupy

        if not array.size:
            return cupy.empty(array.shape, array.dtype)
        if not array.dtype.isnative:  # A GPU has one byte order.
            array = array.astype(array.dtype.newbyteorder("="))
        span, offset = _bytes_of(array)
        return cupy.ndarray(array.shape, array.dtype, cupy.asarray(span).data + offset, array.strides)

    def to_host(self, value):
        if isinstance(value, refconv.Gradients):
            return refconv.Gradients(*map(self.to_host, value))
        if isinstance(value, tuple):
            return tuple(map(self.to_host, value))
        if callable(value):
            return self._on_host(value)
        if not hasattr(value, "__cuda_array_interface__"):
            return value
        order = np.argsort([-abs(stride) for stride in value.strides], kind="stable")
        return value.transpose(*order.tolist()).get().transpose(np.argsort(order))

    def _on_host(self, function):
        def call(*arguments, **keywords):
            moved = [self._operand(value) if place < 3 else value for place, value in enumerate(arguments)]
            if "_grad_" in getattr(function, "__name__", ""):
                moved[2:] = arguments[2:]  # a shape
            arrays = {name: self._operand(keywords[name]) for name in _ARRAYS if name in keywords}
            return self.to_host(function(*moved, **{**keywords, **arrays}))

        return call

    def _operand(self, value):
        return self.to_device(value) if isinstance(value, np.ndarray) else value

    def __getattr__(self, name):
        function = getattr(kernels_cu, name)
        return self._on_host(function) if name.startswith(("conv", "spatial", "explain")) else function


_ARRAYS = ("x", "w", "dy", "bias", "residual")
