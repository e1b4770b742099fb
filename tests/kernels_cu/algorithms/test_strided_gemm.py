"""The product that reads every array where it lies: any tile, layout and geometry, and float32 in parts."""

import random
from functools import partial

import numpy as np
import pytest

import kernels_cu
import refconv
from kernels_cu.algorithms import strided_gemm
from kernels_cu.algorithms.strided_gemm.launches import with_tiling
from kernels_cu.algorithms.strided_gemm.matrices import product_of
from kernels_cu.algorithms.strided_gemm.tilings import Tiling, tilings
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.workloads import Case
from kernels_cu.dispatch import planner
from refconv import testing
from refconv.call import in_layout
from refconv.problem import ConvProblem
from tests.cases import ASSERTS, CALLS, OPS
from tests.kernels_cu.passes import (
    H100,
    LAYOUTS,
    PASSES,
    SMALL_FEATURES,
    arguments_of,
    budget,
    described,
    exact_pass,
    force_candidates,
    planned,
    random_problem,
)
from tests.libraries import slow


def products(names):
    return sum(name.startswith("strided_gemm") for name in names)


def run_exactly(cuda, op, x_shape, w_shape, dtype="float16", layout="channels_first", **geometry):
    shapes = (in_layout(shape, layout == "channels_last") for shape in (x_shape, w_shape))
    problem = random_problem("strided_gemm", *shapes, dtype, True, layout=layout, **geometry)
    before = len(cuda.ran)
    result = getattr(cuda, CALLS[op])(*arguments_of(op, *problem[:3]), **problem[3])
    assert products(cuda.ran[before:]) == 1
    assert np.array_equal(result, exact_pass(op, *problem)), (x_shape, w_shape, layout, geometry)


def draw(rng):
    while True:
        rank, groups, is_pointwise = rng.randint(1, 3), rng.choice([1, 1, 1, 2, 3]), rng.random() < 0.4
        inputs, outputs = (rng.choice([1, 3, 8, 12, 16, 24, 37, 40, 72, 96, 136]) for _ in range(2))

        def each_axis(*choices, rank=rank):
            return [rng.choice(choices) for _ in range(rank)]

        sizes = {1: (1, 49, 196, 200), 2: (1, 4, 7, 12), 3: (2, 3, 4)}[rank]
        x_shape = rng.randint(1, 3), groups * inputs, *each_axis(*sizes)
        w_shape = groups * outputs, inputs, *each_axis(*((1,) if is_pointwise else (1, 2, 3, 4)))
        geometry = {"groups": groups}
        if not is_pointwise:
            geometry["padding"] = list(zip(each_axis(0, 0, 1, 4, -1), each_axis(0, 0, 2, 5, -1)))
            geometry[rng.choice(["stride", "stride", "dilation"])] = each_axis(1, 1, 2)
        try:
            ConvProblem.from_shapes(x_shape, w_shape, **geometry)
        except ValueError:
            continue
        return x_shape, w_shape, geometry


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("dtype", ["float16", slow("bfloat16"), slow("float32")])
def test_any_candidate_is_right(checked_cuda, monkeypatch, op, dtype):
    rng = random.Random(f"{op} {dtype}")
    force_candidates(
        monkeypatch, "strided_gemm", lambda task: iter([rng.choice(list(strided_gemm.candidates(task)))])
    )
    for _ in range(budget(10, 2)):
        x_shape, w_shape, geometry = draw(rng)
        run_exactly(checked_cuda, op, x_shape, w_shape, dtype, rng.choice(LAYOUTS), **geometry)


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_check(cuda, op, layout):
    fn = partial(getattr(kernels_cu, OPS[op]), algorithm="strided_gemm")
    family = {
        "layout": layout,
        "dtypes": budget(["float16", "float32"], "float32"),
        "include": SMALL_FEATURES,
    }
    report = testing.check(fn, op, to_device=cuda.to_device, max_cases=budget(24, 4), **family)
    assert not any(report.skipped.values())
    assert products(cuda.ran) >= 0.6 * report.total


def all_plans(op, x_shape, w_shape, dtype, **options):
    return list(
        planner.routes(*described(op, x_shape, w_shape, dtype, algorithm="strided_gemm", **options))[
            0
        ].plans()
    )


@pytest.mark.hopper
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "dtype"),
    [
        ((3, 712, 14, 14), (680, 712, 1, 1), "bfloat16"),
        ((5, 88, 9, 8), (136, 88, 3, 3), "float16"),
        ((5, 76, 9, 7), (100, 76, 3, 3), "float32"),
    ],
)
def test_every_tile_on_hopper_is_exact(cuda, cupy, op, layout, x_shape, w_shape, dtype):
    case = Case("test", "layer", op, dtype, x_shape, w_shape, {})
    operands = Operands(case, layout, {}, cupy).integers_as(dtype)
    arrays = map(cuda.to_host, operands.arguments[:2])
    expected = getattr(refconv, CALLS[op])(*arrays, *operands.arguments[2:], layout=layout)
    for plan in all_plans(op, x_shape, w_shape, dtype, layout=layout):
        assert np.array_equal(cuda.to_host(operands.poisoned_result(plan)), expected), plan.tile
    assert any(launch.kernel.is_for_one_arch for launch in cuda.launches)
    assert op == "grad_weight" or "strided_gemm_in_clusters" in cuda.ran


@pytest.mark.slow
def test_no_wgmma_is_serialised():
    """CI also runs this with NVRTC 12.8."""
    pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC comes with the dev extra")
    from kernels_cu.runtime import nvrtc

    layers = [("forward", "float16", "channels_first"), ("grad_weight", "float32", "channels_last")]
    for op, dtype, layout in layers:
        for plan in all_plans(op, (2, 96, 16, 16), (96, 96, 3, 3), dtype, layout=layout):
            assert plan.launches[0].kernel.is_for_one_arch
            assert "wgmma" not in nvrtc.compile_kernel(plan.launches[0].kernel, "sm_90").log


@pytest.mark.parametrize("layout", ["channels_first", slow("channels_last")])
def test_the_epilogue_is_fused_and_repeats(cuda, layout):
    shapes = (
        in_layout(shape, layout == "channels_last")
        for shape in (budget((2, 96, 9, 12), (2, 8, 5, 4)), budget((72, 96, 3, 3), (24, 8, 3, 3)))
    )
    x, w, residual, options = random_problem("strided_gemm", *shapes, "float16", layout=layout, padding=1)
    options |= {"bias": w[:, 0, 0, 0].astype(np.float32), "residual": residual, "activation": "gelu"}
    first, second = (cuda.conv(x, w, **options) for _ in range(2))
    testing.assert_conv(first, x, w, **options)
    assert first.tobytes() == second.tobytes()
    assert products(cuda.ran) == len(cuda.ran) == 2


@pytest.mark.parametrize("op", ["forward", slow("grad_input"), slow("grad_weight")])
@pytest.mark.parametrize("scales", [(1, 1), (1e-41, 1e30), (1e-22, 1e-22), (1e30, 1e4)])
def test_float32_in_parts_needs_no_declaration(cuda, op, scales):
    shapes = budget(((2, 80, 9, 9), (72, 80, 3, 3)), ((1, 4, 5, 5), (8, 4, 3, 3)))
    x, w, dy, options = random_problem("strided_gemm", *shapes, "float32", padding=1)
    first, second, *shape = arguments_of(op, x, w, dy)
    first, second = first * np.float32(scales[0]), second * np.float32(scales[1])
    first[0, 0, 0, 0], first[-1, -1, -1, -1] = np.inf, np.nan
    result = getattr(cuda, CALLS[op])(first, second, *shape, **options)
    ASSERTS[op](result, first, second, *shape, padding=1)
    assert np.isinf(result).any()
    assert np.isfinite(result).any()
    assert products(cuda.ran) == 1


@pytest.mark.parametrize("device", [H100, H100._replace(name="A100", arch="sm_80", multiprocessors=108)])
@pytest.mark.parametrize("op", PASSES)
def test_a_channels_first_1x1_layer_is_not_copied(op, device):
    for channels, filters, side in [
        (16, 96, 112),
        (144, 24, 56),
        (256, 128, 28),
        (480, 80, 14),
        (960, 160, 7),
    ]:
        plan = planned(op, (32, channels, side, side), (filters, channels, 1, 1), "bfloat16", device)
        assert plan.copies == ()


@pytest.mark.parametrize(
    ("x_shape", "filters"), [((32, 2048, 8, 8), 192), ((64, 960, 10, 10), 128), ((8, 960, 14, 14), 480)]
)
def test_tiles_that_fill_the_gpu_take_no_clusters(x_shape, filters):
    (launch,) = planned("forward", x_shape, (filters, x_shape[1], 1, 1), "bfloat16").launches
    assert launch.kernel.name == "strided_gemm"


def test_a_block_with_no_terms_adds_zeros(checked_cuda, monkeypatch):
    """A cluster may have such blocks. The emulator has no clusters, so a spare split stands in."""

    class WithSpareSplit(Tiling):
        @property
        def splits(self):
            return super().splits + 1

    def candidates(task):
        tiling = next(tilings(task, product_of(task), 1, 1))
        assert sorted(matrix.access.vector for matrix, _ in tiling.operands) == [1, 8]
        yield with_tiling(WithSpareSplit(task, tiling.product, 1, 1, tiling.tile, tiling.steps))

    force_candidates(monkeypatch, "strided_gemm", candidates)
    run_exactly(checked_cuda, "grad_weight", (8, 3, 8, 8), (8, 3, 3, 3), padding=1)
