"""What ``"auto"`` takes."""

import json

import numpy as np
import pytest
from ml_dtypes import bfloat16

from kernels_cu.bench import precompile
from kernels_cu.bench.workloads import Case
from tests.kernels_cu.passes import H100, LAYOUTS, PASSES
from tests.libraries import ROOT, staggered


@pytest.mark.parametrize(
    ("taps", "dtype", "options", "op", "expected"),
    [
        ((3, 3), np.float16, {}, "grad_weight", "sliding_window"),
        ((5, 5), np.float16, {}, "forward", "sliding_window"),
        ((5, 5), np.float16, {}, "grad_weight", "toeplitz"),
        ((7, 7), bfloat16, {}, "forward", "toeplitz"),
        ((7, 7), np.float32, {}, "forward", "sliding_window"),
        ((7, 7), np.float16, {"stride": 2}, "forward", "sliding_window"),
        ((7, 7), np.float16, {"dilation": 5}, "forward", "sliding_window"),
        ((7, 7), np.float16, {"layout": "channels_last"}, "forward", "sliding_window"),
        ((11, 11), np.float32, {"layout": "channels_last"}, "forward", "toeplitz"),
        ((31, 31), np.float16, {"stride": 2}, "grad_input", "toeplitz"),
        ((31,), np.float16, {}, "forward", "sliding_window"),
        ((127,), np.float16, {}, "forward", "toeplitz"),
        ((127,), np.float32, {}, "forward", "tiled_direct"),
    ],
)
def test_depthwise_filters(cuda, taps, dtype, options, op, expected):
    x, w = np.zeros((2, 4, *[56] * len(taps)), dtype), np.zeros((4, 1, *taps), dtype)
    if "layout" in options:
        x, w = (np.ascontiguousarray(np.moveaxis(array, 1, -1)) for array in (x, w))
    assert cuda.explain(x, w, op, groups=4, padding="same", **options).algorithm == expected


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "dtype", "expected"),
    [
        ((2, 1, 20, 20), (64, 1, 7, 7), np.float16, ["implicit_gemm"] * 3),
        ((2, 1, 20, 20), (32, 1, 3, 3), np.float16, ["sliding_window", "implicit_gemm", "sliding_window"]),
    ],
)
def test_depthwise_problems_that_are_more_like_dense_ones(cuda, x_shape, w_shape, dtype, expected):
    x, w = np.zeros(x_shape, dtype), np.zeros(w_shape, dtype)
    assert [cuda.explain(x, w, op, groups=x_shape[1]).algorithm for op in PASSES] == expected


TILED = "tiled_direct"


@pytest.mark.parametrize(
    ("channels", "w_shape", "dtype", "options", "expected"),
    [
        (1, (8, 1, 16, 16, 16), np.complex64, {}, [TILED] * 3),
        (3, (3, 1, 31, 31), np.float64, {}, [TILED] * 3),
        (1, (1, 1, 1023), np.float32, {}, [TILED] * 3),
        (32, (32, 1, 7, 7, 7), np.float16, {}, [TILED, TILED, "sliding_window"]),
        (32, (32, 1, 5, 5, 5), np.float16, {}, ["sliding_window", TILED, "sliding_window"]),
        (32, (32, 1, 9, 9, 9), np.float32, {}, [TILED] * 3),
        (32, (32, 4, 7, 7), np.float16, {}, ["implicit_gemm"] * 3),
        (3, (3, 3, 9, 9), np.float16, {}, [TILED] * 3),
        (32, (3, 32, 9, 9), np.float32, {}, [TILED, "implicit_gemm", TILED]),
        (32, (3, 32, 9, 9), np.float16, {}, ["implicit_gemm"] * 3),
        (3, (3, 3, 3, 3), np.float32, {}, ["implicit_gemm"] * 3),
        (1, (8, 1, 17, 17, 17), np.complex64, {"dilation": 2}, ["im2col", "direct", "im2col"]),
        (32, (32, 1, 17, 17, 17), np.float16, {"dilation": 2}, ["implicit_gemm"] * 3),
    ],
)
def test_large_filters_on_few_channels(cuda, channels, w_shape, dtype, options, expected):
    x, w = np.zeros((1, channels, *[20] * (len(w_shape) - 2)), dtype), np.zeros(w_shape, dtype)
    options = {"groups": channels // w_shape[1], "padding": "same", **options}
    assert [cuda.explain(x, w, op, **options).algorithm for op in PASSES] == expected


@pytest.mark.parametrize(("batch", "expected"), [(2, "implicit_gemm"), (8, "toeplitz")])
def test_a_short_channels_last_weight_gradient_is_not_transposed(cuda, batch, expected):
    x, w = np.zeros((batch, 14, 14, 32), np.float16), np.zeros((32, 9, 9, 1), np.float16)
    plan = cuda.explain(x, w, "grad_weight", groups=32, padding=4, layout="channels_last")
    assert plan.algorithm == expected


@staggered(
    3,
    op=PASSES,
    layout=LAYOUTS,
    family=[
        ("float16", 2, (32, 1, 3, 3)),
        ("float32", 16, (32, 1, 3, 3)),
        ("float16", 1, (32, 1, 5, 5)),
        ("float16", 16, (32, 1, 7, 7)),
        ("float16", 2, (32, 1, 9, 9)),
        ("float16", 8, (32, 1, 9, 9)),
        ("float32", 2, (32, 1, 13, 13)),
        ("float16", 4, (32, 1, 31, 31)),
        ("complex64", 1, (32, 1, 15, 15)),
        ("float16", 8, (64, 32, 3, 3)),
    ],
)
def test_a_hundred_image_sizes_need_at_most_eight_kernels(op, layout, family):
    """Transposes and the sums of splits included."""
    dtype, batch, w_shape = family
    geometry = {"groups": 32 // w_shape[1], "padding": w_shape[-1] // 2}
    x_shapes = ((batch, 32, 1 + 7 * width % 90, width) for width in range(3, 303, 3))
    cases = (Case("", "", op, dtype, x_shape, w_shape, geometry) for x_shape in x_shapes)
    assert len({kernel for case in cases for kernel in precompile.kernels_of(case, layout, H100)}) <= 8


def test_the_choice_is_near_the_fastest_of_the_recorded_times():
    """The recording has every algorithm's time, so it can price a choice that was made after it."""
    ratios = []
    for row in json.loads((ROOT / "docs/results/random/depthwise.json").read_text())["cases"]:
        shapes = tuple(row["x_shape"]), tuple(row["w_shape"])
        case = Case("random", "", row["op"], row["dtype"], *shapes, row["options"])
        chosen = precompile.plan(case, row["layout"], H100).algorithm
        ratios.append(row["us"][chosen] / min(row["us"].values()))
    assert np.exp(np.log(ratios).mean()) < 1.03
    assert max(ratios) < 1.3
