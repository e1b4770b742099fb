"""Extreme shapes get plans with bounded workspace, launches, grids and compilation."""

import contextlib
import math
import random
import time

import numpy as np
import pytest

import refconv
from kernels_cu.algorithms import ALGORITHMS
from kernels_cu.dispatch import planner
from kernels_cu.runtime import nvrtc
from kernels_cu.runtime.kernel import Kernel
from refconv.problem import ConvProblem
from tests.kernels_cu.passes import H100, LAYOUTS, PASSES, described, planned
from tests.peers import assert_identical

REPORTED = [
    ((1, 1, 2**16), (2**16, 1, 2**15), {}),
    ((160246, 2, 2), (8, 2, 21444), {"stride": 2, "padding": "same"}),
    ((2, 64, 128, 128, 128), (64, 1, 7, 7, 7), {"groups": 64, "padding": 3}),
    ((1, 8, 8), (8, 8, 3), {"stride": 2**20}),
    ((1, 8, 8), (8, 8, 3), {"stride": 2**20, "padding": 2**20}),
]


def extreme(rng):
    while True:

        def size(bits):
            return int(2 ** rng.uniform(0, bits)) if rng.random() < 0.6 else rng.randint(1, 3)

        rank, groups = rng.randint(1, 3), rng.choice([1, size(16)])
        inputs, outputs = (rng.choice([1, size(12)]) for _ in range(2))
        x_shape = size(20), groups * inputs, *(size(24 / rank) for _ in range(rank))
        w_shape = groups * outputs, inputs, *(size(15 / rank) for _ in range(rank))
        geometry = {"groups": groups, "stride": size(20 / rank), "dilation": size(20 / rank)}
        geometry["padding"] = rng.choice(["same", 0, size(20 / rank)])
        with contextlib.suppress(ValueError):
            y_shape = ConvProblem.from_shapes(x_shape, w_shape, **geometry).y_shape
            if max(map(math.prod, (x_shape, w_shape, y_shape))) < 2**31:
                return x_shape, w_shape, geometry


def assert_bounded(op, x_shape, w_shape, geometry, layout, algorithm):
    arguments = described(op, x_shape, w_shape, "float16", layout=layout, algorithm=algorithm, **geometry)
    call, label = arguments[0], (op, x_shape, w_shape, geometry, layout, algorithm)
    if algorithm != "auto" and algorithm not in planner.applicable(op, call.problem, call.promoted, H100):
        return
    began = time.process_time()
    plan = planner.plan(*arguments)
    assert time.process_time() - began < 2, label  # A hundred times the usual, so only a runaway fails.
    elements = sum(map(math.prod, call.shapes))
    assert len(plan.steps) <= 2000, label
    if algorithm == "auto":
        assert plan.workspace_bytes <= 8 * 2 * elements + 2**29, label
    if op == "grad_input" and plan.algorithm == "implicit_gemm":
        assert max(math.prod(launch.grid) for launch in plan.launches) <= 64 * elements, label


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("problem", REPORTED, ids=str)
def test_problems_that_once_ran_away(op, problem):
    for algorithm in ("auto", *ALGORITHMS):
        with contextlib.suppress(MemoryError) if algorithm != "auto" else contextlib.nullcontext():
            assert_bounded(op, *problem, "channels_last", algorithm)


@pytest.mark.parametrize("count", [40, pytest.param(600, marks=pytest.mark.slow)])
def test_extreme_shapes(count):
    rng = random.Random(count)
    for _ in range(count):
        op, problem, layout = rng.choice(PASSES), extreme(rng), rng.choice(LAYOUTS)
        assert_bounded(op, *problem, layout, "auto")
        with contextlib.suppress(MemoryError):  # An algorithm that is asked for may need too large a copy.
            assert_bounded(op, *problem, layout, rng.choice(list(ALGORITHMS)))


@pytest.mark.parametrize("taps", [400, 3201])
def test_audio_is_resampled_by_160(cuda, taps):
    x, w = np.ones((1, 20), "f4"), np.ones((1, 1, taps), "f4")
    assert_identical(cuda.conv_transpose(x, w, stride=160), refconv.conv_transpose(x, w, stride=160))


def test_an_algorithm_that_is_asked_for_beyond_its_limits_gives_way():
    plan = planned("grad_input", (1, 1, 3440), (1, 1, 400), "float32", stride=160, algorithm="sliding_window")
    assert plan.algorithm != "sliding_window"
    assert plan.reason == "the problem is beyond the limits of sliding_window"


@pytest.mark.parametrize("mode", ["zeros", "circular", "reflect", "symmetric"])
def test_a_dilation_of_two_to_the_31(cuda, mode):
    x, w = np.arange(64, dtype="f4").reshape(1, 8, 8), np.arange(9, dtype="f4").reshape(1, 1, 3, 3)
    options = {"dilation": 2**31 - 1, "padding": "same", "padding_mode": mode}
    assert_identical(cuda.conv(x, w, **options), refconv.conv(x, w, **options))


def test_a_broadcast_array_is_converted_once(cuda):
    x = np.broadcast_to(np.arange(2000).astype("u1"), (1, 1024, 2000, 2000))
    w, options = np.full((1024, 1, 1, 2), 3, "u1"), {"groups": 1024, "stride": 100}
    assert cuda.explain(x, w, **options).workspace_bytes < x.size / 100
    assert_identical(cuda.conv(x, w, **options), refconv.conv(x, w, **options))


@pytest.mark.gpu
@pytest.mark.huge
def test_a_weight_gradient_of_two_to_the_31_weights(cuda, cupy):
    x, dy = (
        cupy.arange(2**15, dtype="i2").astype("f2").reshape(1, 1, -1) % 7,
        cupy.ones((1, 2**16 + 1, 1), "f2"),
    )
    dw = cuda.package.conv_grad_weight(dy, x, (2**16 + 1, 1, 2**15), algorithm="direct")
    assert cuda.ran == ["direct_grad_weight"]
    assert all((dw[row] == x[0]).all() for row in (0, 2**15, 2**16 - 1, 2**16))


def compile_seconds(kernel):
    began = time.process_time()
    nvrtc.compile_kernel(kernel, "sm_90")
    return time.process_time() - began


@pytest.mark.slow
@pytest.mark.gpu  # It reads a clock, which on CI's shared cores says little.
@pytest.mark.parametrize("seed", range(16))
def test_large_strides_dilations_and_filters_compile_quickly(seed, monkeypatch, tmp_path, record_property):
    """Three seconds on a usual host, where a kernel with nothing but our headers takes a quarter of one."""
    pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC comes with the dev extra")
    monkeypatch.setenv("REFCONV_CACHE_DIR", str(tmp_path))
    rng, kernels = random.Random(seed), set()
    while len(kernels) < 12:
        rank, op, layout = rng.choice([1, 1, 2, 3]), rng.choice(PASSES), rng.choice(LAYOUTS)
        taps, stride, dilation = (int(most ** (rng.random() / rank)) for most in (4000, 200, 200))
        geometry = {
            "groups": 8,
            "padding": "same",
            **rng.choice([{"stride": stride}, {"dilation": dilation}, {}]),
        }
        shapes = (
            (2, 8, *[int(200_000 ** (1 / rank))] * rank),
            (8 * rng.choice([1, 1, 2, 5]), 1, *[taps] * rank),
        )
        options = {
            "layout": layout,
            "algorithm": rng.choice(["auto", "sliding_window", "toeplitz"]),
            **geometry,
        }
        with contextlib.suppress(ValueError):
            plan = planned(op, *shapes, rng.choice(["float16", "float32", "float64"]), **options)
            kernels |= {
                plan.steps[index].work.kernel for index in plan.own_steps[:1] if plan.algorithm != "im2col"
            }
    empty = Kernel("empty.cu", "empty", '#include "epilogue.cuh"\n__global__ void empty() {}')
    slowest = max((compile_seconds(kernel), kernel.entry) for kernel in kernels)
    record_property("slowest", slowest)
    assert slowest[0] <= max(3, 12 * compile_seconds(empty)), slowest
