"""What is particular to the implicit GEMM. ``test_conformance.py`` sweeps its geometry."""

from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernels_cu
from kernels_cu.algorithms.implicit_gemm import launches as implicit_gemm
from kernels_cu.dispatch import simplify
from refconv import testing
from tests.cases import IndependentCase, misaligned
from tests.kernels_cu.passes import PASSES, exact_pass, force_candidates, random_problem, run_pass
from tests.libraries import slow

operands = partial(random_problem, "implicit_gemm", layout="channels_last")
ARITHMETIC = [(np.float16, "full"), slow(np.float32, "tf32"), slow(np.float32, "full")]

STEM = (2, 15, 14, 3), (8, 7, 7, 3), {"stride": 2, "padding": 3}
NARROW_GROUPS = (2, 6, 5, 64), (64, 3, 3, 4), {"groups": 16, "padding": 1}


def run_exactly(cuda, op, problem):
    result = run_pass(cuda, op, *problem)
    assert np.array_equal(result.astype(float), exact_pass(op, *problem).astype(float), equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(("dtype", "precision"), ARITHMETIC)
def test_every_tile_is_right_when_ragged(cuda, monkeypatch, op, dtype, precision):
    geometry = {"stride": (2, 1), "padding": 1, "precision": precision}
    channels = 64 if op == "grad_weight" else 72  # With these, a Hopper GPU has its own tiles too.
    problem = operands((3, 13, 11, channels), (136, 3, 3, channels), dtype, integers=True, **geometry)
    left = []

    def next_candidate(task):
        if not left:
            left.extend([None, *implicit_gemm.candidates(task)])
        yield left.pop()

    force_candidates(monkeypatch, "implicit_gemm", next_candidate)
    while left != [None]:
        run_exactly(cuda, op, problem)
    assert len({launch.kernel for launch in cuda.launches if "gemm" in launch.kernel.name}) >= 4


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(("dtype", "precision"), ARITHMETIC)
def test_an_ordinary_layer_is_one_product_with_no_copy(checked_cuda, op, dtype, precision):
    problem = operands((1, 5, 6, 24), (16, 3, 3, 24), dtype, integers=True, padding=1, precision=precision)
    run_exactly(checked_cuda, op, problem)
    assert checked_cuda.ran == [f"implicit_gemm_{op}"]


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "geometry"),
    [
        ((2, 40, 8), (8, 5, 8), {"stride": 4, "dilation": 2, "padding": [(9, -1)]}),
        ((1, 7, 6, 8), (8, 1, 2, 8), {"stride": 3}),
        ((1, 5, 4, 7, 8), (8, 3, 2, 3, 8), {"stride": (2, 1, 3), "dilation": (3, 1, 2), "padding": 2}),
    ],
)
def test_phases_with_more_fewer_and_no_taps(cuda, op, x_shape, w_shape, geometry):
    run_exactly(cuda, op, operands(x_shape, w_shape, np.float16, integers=True, **geometry))


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(
    ("problem", "words"), [(STEM, "stride (2, 2) folded"), (NARROW_GROUPS, "groups merged")]
)
@pytest.mark.parametrize("dtype", [np.float16, slow(np.float32)])
def test_packing_keeps_non_finite_values_in_their_place(cuda, op, problem, words, dtype):
    x, w, dy, options = operands(*problem[:2], dtype, integers=True, **problem[2])
    assert words in cuda.explain(x, w, op, **options).tile
    run_exactly(cuda, op, (x, w, dy, options))
    x[1, 3, 2, 1] = np.inf
    dy[0, 3, 3, 5] = (
        np.nan if op == "grad_input" else 1
    )  # In dw it could meet padding, which leaves a choice.
    run_exactly(cuda, op, (x, w, dy, options))


@pytest.mark.parametrize("activation", [None, "relu", "silu"])
@pytest.mark.parametrize("filters", [16, 5])
def test_the_epilogue_is_fused(cuda, activation, filters):
    x, w, residual, options = operands((2, 5, 5, 8), (filters, 1, 1, 8), np.float16)
    bias = w[:, 0, 0, 0].copy()
    for addends in (
        {"bias": bias, "residual": residual},
        {"bias": bias.astype(np.float32), "residual": residual.astype(np.float32)},
        {"residual": misaligned(residual, 2)},
    ):
        y = cuda.conv(x, w, activation=activation, **addends, **options)
        testing.assert_conv(y, x, w, activation=activation, **addends, **options)
    assert cuda.ran == ["implicit_gemm_forward"] * 3


def test_the_epilogue_moves_whole_sectors_with_16_bytes_for_each_lane():
    x, w, residual, options = operands((1, 8, 16, 64), (64, 1, 1, 64), np.float16)
    with kernels_cu.emulate(), kernels_cu.count_traffic() as plain:
        kernels_cu.conv(x, w, **options)
    with kernels_cu.emulate(), kernels_cu.count_traffic() as fused:
        kernels_cu.conv(x, w, residual=residual, activation="relu", **options)
    requests = residual.nbytes // (32 * 16)
    assert (fused.global_stores.requests, fused.global_stores.sectors) == (requests, 16 * requests)
    assert fused.global_loads.requests - plain.global_loads.requests == requests


def test_a_folded_transposed_convolution_adds_its_bias(cuda):
    _, w, dy, options = operands(*STEM[:2], np.float16, **STEM[2])
    bias = np.float16([1, -2, 30])
    testing.assert_conv_transpose(cuda.conv_transpose(dy, w, bias, **options), dy, w, bias, **options)
    assert "unfold_data" in cuda.ran


@pytest.mark.parametrize("op", PASSES)
def test_misaligned_arrays_are_packed(cuda, op):
    *arrays, options = operands((1, 5, 6, 24), (16, 3, 3, 24), np.float16, integers=True, padding=1)
    run_exactly(cuda, op, (*(misaligned(array, 2) for array in arrays), options))
    assert "pack_data" in cuda.ran


@pytest.mark.parametrize("op", PASSES)
def test_positions_that_need_64_bits(cuda, op, monkeypatch):
    """Taps that only ever meet padding add nothing, however far away they are."""
    monkeypatch.setattr(simplify, "_without_dead_taps", lambda form: form)
    near, far = (
        IndependentCase((1, 8, 3, 2, 3), (8, 8, 2, 2, 2), dilation=step, padding=((step, 0),) * 3)
        for step in (3, 2000)
    )
    arguments = near.arguments(op, "float16")
    near.verify(op, far.run(cuda, op, *arguments, algorithm="implicit_gemm"), *arguments)
    assert any(launch.kernel.entry.endswith("unsigned long long>") for launch in cuda.launches)


def test_a_long_weight_gradient_is_split_and_repeats_its_bits(cuda):
    x, w, dy, options = operands((4, 40, 40, 8), (8, 3, 3, 8), np.float16, padding=1)
    first = run_pass(cuda, "grad_weight", x, w, dy, options)
    assert cuda.ran == ["implicit_gemm_grad_weight", "sum_splits"]
    assert np.array_equal(run_pass(cuda, "grad_weight", x, w, dy, options), first)


@pytest.mark.parametrize(
    ("arch", "dtype", "precision", "expected"),
    [
        ("sm_75", np.float16, "full", "on tensor cores"),
        ("sm_75", bfloat16, "full", "in registers"),
        ("sm_75", np.float32, "tf32", "in registers"),
        ("sm_80", np.float32, "tf32", "on tensor cores"),
        ("sm_80", np.float32, "full", "as 3 bfloat16 parts"),
        ("sm_86", np.float32, "full", "in registers"),
        ("sm_86", bfloat16, "full", "on tensor cores"),
        ("sm_80", np.float64, "tf32", "in registers"),
    ],
)
def test_auto_uses_the_tensor_cores_that_a_gpu_has_and_may_use(arch, dtype, precision, expected):
    x, w = np.zeros((8, 14, 14, 128), dtype), np.zeros((128, 3, 3, 128), dtype)
    with kernels_cu.emulate(arch):
        for op in PASSES:
            plan = kernels_cu.explain(x, w, op, padding=1, layout="channels_last", precision=precision)
            assert plan.copies == ()
            assert expected in plan.tile


@pytest.mark.parametrize("op", PASSES)
def test_a_hundred_image_sizes_share_a_few_kernels(cuda, op):
    w, kernels = np.zeros((128, 3, 3, 64), np.float16), set()
    for size in range(3, 103):
        plan = cuda.explain(
            np.zeros((4, size, size, 64), np.float16), w, op, padding=1, layout="channels_last"
        )
        kernels |= {launch.kernel for launch in plan.launches}
    assert len(kernels) <= 8
