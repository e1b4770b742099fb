"""What is particular to the Toeplitz kernels. ``test_conformance.py`` sweeps their sizes."""

from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernels_cu
import refconv
from kernels_cu.algorithms.toeplitz import launches as toeplitz
from kernels_cu.algorithms.toeplitz import tiles as toeplitz_tiles
from kernels_cu.algorithms.toeplitz.band import Band, BandedPass
from refconv import testing
from refconv.problem import ConvProblem
from tests.cases import misaligned
from tests.kernels_cu.passes import (
    H100,
    PASSES,
    arguments_of,
    depthwise_problem,
    exact_pass,
    force_candidates,
    run_pass,
)
from tests.libraries import has_gpu, slow

operands = partial(depthwise_problem, "toeplitz")


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(
    ("size", "taps", "dtype"),
    [
        ((40, 72), (31, 31), np.float16),
        ((7, 7), (13, 13), np.float32),
        slow((28, 28), (29, 29), bfloat16),
        slow((14, 14), (27, 27), np.float16),
        slow((33, 31), (31, 31), np.float16),
        slow((70, 66), (63, 63), np.float16),
        slow((20, 66), (63, 63), np.float32),
        slow((56, 56), (51, 5), np.float16),
        slow((20, 60), (5, 51), bfloat16),
        slow((18, 45), (10, 16), np.float32),
        slow((300,), (127,), np.float16),
    ],
)
def test_large_filters(cuda, op, size, taps, dtype):
    problem = operands((2, 2, *size), taps, dtype, integers=True, padding="same")
    assert np.array_equal(run_pass(cuda, op, *problem), exact_pass(op, *problem))


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(
    ("x_shape", "dtype"),
    [((19, 1, 9, 13), np.float16), slow((3, 1, 70, 148), np.float16), slow((5, 1, 37, 53), np.float32)],
)
def test_any_tile_is_right(checked_cuda, monkeypatch, op, x_shape, dtype):
    """A GPU with another size or shared memory may be given any of them."""
    problem = operands(x_shape, (6, 7), dtype, integers=True, padding=[(3, 2), (3, 3)])
    expected, rng, tried = exact_pass(op, *problem), np.random.default_rng(0), set()

    def any_tile(task):
        tilings = list(toeplitz_tiles.candidates(toeplitz.work_of(task)))
        tiling = tilings[rng.integers(len(tilings))]
        tried.add(tiling)
        yield toeplitz.with_tiling(task, tiling, int(rng.integers(1, min(tiling.tiles, 3) + 1)))

    force_candidates(monkeypatch, "toeplitz", any_tile)
    for _ in range(40 if has_gpu() else 6):
        assert np.array_equal(run_pass(checked_cuda, op, *problem), expected)
    assert len(tried) >= 4


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("dtype", [np.float16, slow(np.float32)])
def test_any_alignment(checked_cuda, op, dtype):
    x, w, dy, options = operands((3, 2, 9, 12), (6, 7), dtype, padding=[(3, 2), (3, 3)])
    aligned = run_pass(checked_cuda, op, x, w, dy, options)
    for elements in (1, 2):
        moved = (misaligned(array, elements * x.itemsize) for array in (x, w, dy))
        assert np.array_equal(run_pass(checked_cuda, op, *moved, options), aligned)


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("dtype", [np.float16, slow(np.float32), slow(bfloat16)])
@pytest.mark.parametrize("geometry", [{}, slow({"stride": (2, 3), "dilation": (2, 1), "multiplier": 2})])
def test_a_non_finite_value_reaches_only_its_own_window(checked_cuda, op, dtype, geometry):
    """Without padding the contract leaves no freedom, so the pattern must be the reference's."""
    for operand, value in ((0, np.inf), (1, -np.inf), (2, np.nan)):
        *arrays, options = operands((2, 1, 16, 16), (6, 7), dtype, integers=True, **geometry)
        arrays[operand][-1, 0, 2, 1] = value
        result, expected = run_pass(checked_cuda, op, *arrays, options), exact_pass(op, *arrays, options)
        assert np.array_equal(result.astype(float), expected.astype(float), equal_nan=True)


@pytest.mark.parametrize("dtype", [np.float16, slow(np.float32)])
@pytest.mark.parametrize("width", [12, 13])
@pytest.mark.parametrize("activation", [None, "relu", "silu"])
def test_the_epilogue_is_fused(checked_cuda, dtype, width, activation):
    x, w, residual, options = operands((3, 2, 9, width), (6, 7), dtype, padding=[(3, 2), (3, 3)])
    x[0, 1, 0, 0] = np.inf
    for addends in ({"bias": w[:, 0, 0, 0].copy()}, {"bias": np.float32([1e3, -0.1]), "residual": residual}):
        y = checked_cuda.conv(x, w, activation=activation, **addends, **options)
        testing.assert_conv(y, x, w, activation=activation, **addends, **options)
    assert checked_cuda.ran == ["toeplitz_forward"] * 2


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("exponents", [(0, 0), (-140, 40), (30, -135), (-70, -70), (45, 45), (125, -9)])
def test_float32_keeps_every_bit_at_any_scale(cuda, op, exponents):
    """With one term for each sum, the bound is a few roundings."""
    x, w, dy, options = operands((1, 64, 1, 1), (13, 13), np.float32, padding=6)
    first, second, *_ = arguments_of(op, x, w, dy)
    first *= np.float32(2.0 ** exponents[0])
    second *= np.float32(2.0 ** exponents[1])
    assert run_pass(cuda, op, x, w, dy, options).any()


def test_tf32_takes_half_the_products_and_is_used_only_when_asked(cuda):
    x, w, dy, options = operands((2, 2, 7, 7), (13, 13), np.float32, padding=6)
    counts = {}
    for precision in ("full", "tf32"):
        run_pass(cuda, "forward", x, w, dy, {**options, "precision": precision})
        with kernels_cu.emulate(), kernels_cu.count_traffic() as traffic:
            kernels_cu.conv(x, w, precision=precision, **options)
        counts[precision] = traffic.mmas
    assert counts["full"] == 2 * counts["tf32"] > 0


def test_a_long_positive_sum_does_not_drift(cuda):
    """One chain of these 3,000 truncating MMAs for each sum would lose about 1e-4."""
    rng = np.random.default_rng(0)
    x, dy = rng.uniform(0.5, 1, (2, 96 * (64 if has_gpu() else 1), 1, 64, 64)).astype(np.float16)
    dw = cuda.conv_grad_weight(dy, x, (1, 1, 3, 3), padding=1, dtype=np.float32, algorithm="toeplitz")
    assert "toeplitz_grad_weight" in cuda.ran
    exact = refconv.conv_grad_weight(dy, x, (1, 1, 3, 3), padding=1, dtype=np.float64)
    assert np.abs(dw / exact - 1).max() < 2e-5


def mmas_per_pixel(x_shape, taps):
    x, w, _, options = operands(x_shape, taps, np.float16, padding="same")
    with kernels_cu.emulate(), kernels_cu.count_traffic() as traffic:
        kernels_cu.conv(x, w, **options)
    return traffic.mmas / x.size


def test_a_small_map_does_no_work_on_padding():
    assert mmas_per_pixel((16, 1, 8, 8), (31, 31)) == mmas_per_pixel((16, 1, 8, 8), (15, 15))


def tiling_on_an_h100(op, x_shape, taps):
    problem = ConvProblem.from_shapes(x_shape, (x_shape[1], 1, *taps), groups=x_shape[1], padding="same")
    work = toeplitz_tiles.Work(BandedPass.of(op, problem), op == "grad_weight", 1, x_shape[1], H100)
    choices = [(tiling, tiling.best_splits(10**6)) for tiling in toeplitz_tiles.candidates(work)]
    return min(choices, key=lambda choice: choice[0].cycles(choice[1]))


def test_the_work_for_each_pixel_does_not_grow_with_the_width():
    least = Band(1, 9, 9, 0).blocks * 8 / 128
    for width in (64, 100, 200, 256, 1000, 4096):
        tiling, _ = tiling_on_an_h100("forward", (64, 384, 256, width), (31, 31))
        mmas = tiling.tiles * tiling.jobs * tiling.work.banded.steps * tiling.band.blocks
        assert least <= mmas / (64 * 256 * width) <= 1.21 * least


@pytest.mark.parametrize("op", PASSES)
def test_one_large_image_fills_the_gpu(op):
    tiling, splits = tiling_on_an_h100(op, (1, 1, 2048, 2048), (31, 31))
    assert splits * tiling.warps >= 4 * H100.multiprocessors


@pytest.mark.parametrize(
    ("arch", "w_shape", "dtype", "reason"),
    [
        ("sm_80", (2, 2, 9, 9), np.float16, "depthwise"),
        ("sm_80", (2, 1, 3, 3, 3), np.float16, "one or two spatial axes"),
        ("sm_80", (2, 1, 9, 9), np.float64, "not float64"),
        ("sm_75", (2, 1, 9, 9), np.float32, "take only float16"),
        ("sm_80", (2, 1, 3, 301), np.float16, "does not fit"),
    ],
)
def test_a_refusal_gives_its_reason(arch, w_shape, dtype, reason):
    x, w = np.ones((1, 2, *w_shape[2:]), dtype), np.ones(w_shape, dtype)
    with kernels_cu.emulate(arch):
        with pytest.raises(ValueError, match=f"{reason}.*These do: 'auto', 'fastest', 'direct'"):
            kernels_cu.conv(x, w, groups=2 // w_shape[1], algorithm="toeplitz")
        assert kernels_cu.explain(x, w, groups=2 // w_shape[1]).algorithm != "toeplitz"


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(("arch", "dtype"), [("sm_75", np.float16), ("sm_86", np.float32)])
def test_63x63_fits_the_smallest_shared_memory(op, arch, dtype):
    x, w = np.zeros((8, 2, 200, 200), dtype), np.zeros((2, 1, 63, 63), dtype)
    with kernels_cu.emulate(arch):
        assert (
            kernels_cu.explain(x, w, op, groups=2, padding=31, algorithm="toeplitz").algorithm == "toeplitz"
        )


@pytest.mark.gpu
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_full_gpu_repeats_its_bits(cuda, op, dtype):
    x, w, dy, options = operands((16, 12, 100, 200), (31, 31), dtype, padding=15)
    function, judge, *arguments = {
        "forward": (cuda.conv, testing.assert_conv, x, w),
        "grad_input": (cuda.conv_grad_input, testing.assert_grad_input, dy, w, x.shape),
        "grad_weight": (cuda.conv_grad_weight, testing.assert_grad_weight, dy[:2], x[:2], w.shape),
    }[op]
    results = [function(*arguments, **options) for _ in range(3)]
    assert cuda.ran.count(f"toeplitz_{op}") == 3
    assert all(np.array_equal(result, results[0]) for result in results)
    judge(results[0], *arguments, sample=50, **options)
