"""The tiled direct kernel: each way to cut a pass, and the conformance check."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

import kernels_cu
from kernels_cu.algorithms.tiled_direct import tiles as direct_tiles
from kernels_cu.dispatch import planner
from kernels_cu.plan.indexing import WARP
from refconv import testing
from refconv.problem import ConvProblem
from tests.cases import OPS
from tests.kernels_cu.passes import H100, PASSES, SMALL_FEATURES, budget, exact_pass, random_problem, run_pass
from tests.libraries import slow

run = partial(run_pass, kernel="tiled_direct")


def force(monkeypatch, **fields):
    choose = direct_tiles.choose
    monkeypatch.setattr(direct_tiles, "choose", lambda *work: replace(choose(*work), **fields))
    planner.plan.cache_clear()


@pytest.fixture(autouse=True)
def forget_forced_plans():
    yield
    planner.plan.cache_clear()


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "options"),
    [
        ((2, 1, 400), (1, 1, 141), {"padding": "full"}),
        ((1, 2, 14, 40), (11, 2, 9, 26), {"padding": [(4, 0), (30, -3)]}),
        ((2, 6, 3, 6, 11), (4, 3, 5, 4, 7), {"padding": (5, 1, 3), "groups": 2}),
        ((2, 2, 5, 5), (2, 1, 21, 21), {"padding": 10, "groups": 2}),
    ],
)
def test_integers_are_exact(checked_cuda, op, x_shape, w_shape, options):
    problem = random_problem("tiled_direct", x_shape, w_shape, np.float32, integers=True, **options)
    assert np.array_equal(run(checked_cuda, op, *problem), exact_pass(op, *problem))


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(
    "fields",
    [
        {"splits": 1},
        {"filters": 2, "rows": 3, "runs": 1, "sheet_rows": 2, "sheet_runs": 1, "splits": 1},
        {"filters": 1, "rows": 5, "runs": 2, "sheet_rows": 4, "sheet_runs": 3, "splits": 3},
        {"filters": 3, "rows": 4, "runs": 3, "sheet_rows": 1, "sheet_runs": 1, "splits": 70},
    ],
)
def test_any_tiling_gives_the_same_sums(checked_cuda, monkeypatch, op, fields):
    force(monkeypatch, **fields)
    problem = random_problem("tiled_direct", (2, 2, 2, 6, 22), (3, 2, 2, 5, 19), np.float32, True, padding=2)
    assert np.array_equal(run(checked_cuda, op, *problem), exact_pass(op, *problem))
    assert ("finish_tiles" in checked_cuda.ran) == (fields["splits"] > 1)


@pytest.mark.parametrize("splits", [1, 2])
def test_the_epilogue_is_applied_once(checked_cuda, monkeypatch, splits):
    force(monkeypatch, splits=splits)
    x, w, residual, options = random_problem(
        "tiled_direct", (2, 4, 9, 20), (6, 2, 3, 9), np.float32, groups=2
    )
    options |= {"bias": np.arange(6, dtype=np.float32), "residual": residual, "activation": "relu"}
    run(checked_cuda, "forward", x, w, None, options)


def test_taps_beyond_the_filter_are_not_multiplied(cuda):
    x, w = np.ones((1, 40), np.float32), np.ones((1, 1, 11), np.float32)
    x[0, 20] = np.inf
    y = cuda.conv(x, w, algorithm="tiled_direct")
    assert np.array_equal(y[0], [11] * 10 + [np.inf] * 11 + [11] * 9)


@pytest.mark.parametrize("op", PASSES)
def test_a_complex_filter_of_16x16_taps(cuda, op):
    run(cuda, op, *random_problem("tiled_direct", (1, 1, 39, 39), (8, 1, 16, 16), np.complex64, flip=True))


@pytest.mark.parametrize(
    "dtype", [np.float32, *map(slow, (np.float16, bfloat16, np.float64, np.complex64, np.complex128))]
)
@pytest.mark.parametrize("op", OPS)
def test_conformance(checked_cuda, op, dtype):
    fn = partial(getattr(kernels_cu, OPS[op]), algorithm="tiled_direct")
    family = {"strides": 1, "dilations": 1, "dtypes": [dtype], "max_cases": budget(100, 12)}
    report = testing.check(fn, op, to_device=checked_cuda.to_device, include=SMALL_FEATURES, **family)
    assert checked_cuda.ran.count("tiled_direct") == report.total


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}])
def test_strides_and_dilations_are_refused(cuda, options):
    with pytest.raises(ValueError, match="only stride 1 and dilation 1"):
        cuda.conv(np.ones((1, 9)), np.ones((1, 1, 3)), algorithm="tiled_direct", **options)


def test_a_tall_narrow_tile_of_wide_elements_is_shortened_to_fit():
    correlation = direct_tiles.Correlation.of(
        "forward", ConvProblem.from_shapes((1, 1, 300, 5), (1, 1, 3, 3))
    )
    assert direct_tiles.choose(correlation, 16, H100).shared_bytes <= 48 * 1024


def test_every_problem_has_a_tiling_that_fits():
    rng = np.random.default_rng(0)
    for _ in range(300):
        taps = [int(2 ** rng.uniform(0, 10)) for _ in range(rng.integers(1, 4))]
        size = [count + int(2 ** rng.uniform(0, 14)) - 1 for count in taps]
        problem = ConvProblem.from_shapes((2, 3, *size), (int(2 ** rng.uniform(0, 4)), 3, *taps))
        correlation = direct_tiles.Correlation.of(rng.choice(PASSES), problem)
        tiling = direct_tiles.choose(correlation, int(rng.choice([4, 8, 16])), H100)
        assert tiling.shared_bytes <= 48 * 1024
        assert tiling.threads <= 256
        assert 1 <= tiling.splits <= tiling.sheets
        assert tiling.splits == 1 or tiling.splits * tiling.tiles * tiling.threads <= 132 * 96 * WARP
