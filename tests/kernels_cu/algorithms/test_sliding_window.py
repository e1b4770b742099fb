"""What is particular to the sliding-window kernels. ``test_conformance.py`` sweeps their sizes."""

from functools import partial

import numpy as np
import pytest
from ml_dtypes import bfloat16

import refconv
from kernels_cu.plan.structs import divisor
from refconv import testing
from tests.cases import CALLS, channels_last_memory, misaligned
from tests.kernels_cu.passes import PASSES, arguments_of, depthwise_problem, run_pass
from tests.libraries import has_gpu, staggered

operands = partial(depthwise_problem, "sliding_window")


@staggered(
    3, pytest.mark.gpu, op=PASSES, dtype=[np.float16, np.float32], stride=[1, 2], width=[16, 12, 10, 7]
)
def test_every_tile_of_3x3x3(checked_cuda, op, dtype, stride, width):
    problem = operands((2, 3, 9, 5, width), (3, 3, 3), dtype, padding=1, stride=(1, stride, stride))
    run_pass(checked_cuda, op, *problem)


@staggered(
    3,
    pytest.mark.gpu,
    op=PASSES,
    layer=[(np.float16, 3, 1), (np.float16, 3, 2), (np.float32, 5, 1)],
    width=[16, 7],
)
def test_a_2d_problem_that_walks_through_its_batch(checked_cuda, op, layer, width):
    dtype, taps, stride = layer
    run_pass(
        checked_cuda, op, *operands((19, 2, 5, width), (taps, taps), dtype, padding=taps // 2, stride=stride)
    )
    assert (
        "WalkAxis<" + ("true" if op == "grad_input" else "false") + ", 1, 1, 1>"
        in checked_cuda.launches[0].kernel.entry
    )


@staggered(3, mode=["reflect", "replicate", "circular", "symmetric"], rank=[1, 2, 3])
def test_padding_modes_are_exact_and_need_no_copy(cuda, mode, rank):
    rng = np.random.default_rng(rank)
    for seed in range(12):
        size, padding = 2 * rng.integers(0, 6, rank) + 1, rng.integers(0, 6, (rank, 2))
        padding[:, 1] = np.maximum(padding[:, 1] - 2, 3 - size - padding[:, 0])
        padding[-1, 0] += 1
        x, w, dy, options = operands(
            (2, 2, *size), (3,) * rank, np.float32, 1, True, seed, padding=padding, padding_mode=mode
        )
        for op in PASSES:
            exact = getattr(refconv, CALLS[op])(
                *arguments_of(op, x, w, dy), **options | {"algorithm": "direct"}
            )
            assert np.array_equal(run_pass(cuda, op, x, w, dy, options), exact)
    assert not {"copy", "fold", "transpose"} & set(cuda.ran)


# Between them, these pair every feature of the index maps with every rank.
GEOMETRIES = {
    "1d causal": ((3, 2, 40), (4,), bfloat16, {"padding": "causal"}),
    "1d stride 3, dilated": (
        (2, 2, 41),
        (3,),
        np.float32,
        {"stride": 3, "dilation": 2, "padding": [(4, -2)]},
    ),
    "1d in pieces": ((1, 2, 120), (100,), np.float16, {"padding": "same"}),
    "2d even taps": ((2, 2, 9, 8), (2, 4), np.float64, {"padding": "same_lower", "multiplier": 2}),
    "2d stride beyond taps": ((2, 2, 14, 16), (2, 1), np.float32, {"stride": (3, 4)}),
    "2d dilated": ((1, 2, 20, 24), (3, 3), np.float16, {"dilation": (3, 8), "stride": (2, 1), "padding": 5}),
    "2d long walk": ((1, 1, 150, 6), (5, 3), np.float32, {"padding": (7, 1), "flip": True}),
    "2d large": ((1, 2, 12, 12), (13, 11), np.float16, {"padding": "same"}),
    "2d complex": ((1, 2, 6, 6), (3, 2), np.complex64, {"padding": 1, "stride": 2}),
    "2d integers": ((2, 2, 6, 8), (3, 3), np.int64, {"padding": 1, "integers": True}),
    "1d circular, longer than x": (
        (2, 2, 3),
        (4,),
        np.float32,
        {"padding": [(7, 2)], "padding_mode": "circular"},
    ),
    "2d replicate": (
        (1, 2, 9, 40),
        (5, 5),
        np.float32,
        {"padding": 2, "padding_mode": "replicate", "multiplier": 3},
    ),
    "3d symmetric, cropped": (
        (1, 2, 7, 6, 8),
        (3, 2, 3),
        np.float32,
        {"padding": [(2, 3), (-1, 2), (1, 0)], "padding_mode": "symmetric", "stride": 2},
    ),
    "2d reflect": ((2, 2, 5, 6), (3, 3), np.float16, {"padding": 1, "padding_mode": "reflect"}),
    "3d stride 2": ((1, 2, 9, 8, 12), (3, 3, 3), bfloat16, {"stride": 2, "padding": "same", "multiplier": 3}),
    "3d mixed": (
        (2, 1, 7, 9, 6),
        (2, 3, 1),
        np.float32,
        {"dilation": 2, "stride": (1, 3, 1), "padding": (3, -1, 2)},
    ),
    "3d in pieces": ((1, 1, 6, 6, 6), (5, 5, 5), np.float32, {"padding": 2}),
    "3d all padding": ((1, 2, 2, 1, 1), (3, 3, 3), np.float32, {"padding": [(9, -4), 1, 1]}),
}


@staggered(3, pytest.mark.gpu, op=PASSES, name=GEOMETRIES)
def test_geometry(checked_cuda, op, name):
    x_shape, taps, dtype, options = GEOMETRIES[name]
    run_pass(checked_cuda, op, *operands(x_shape, taps, dtype, **options))


@pytest.mark.slow
@staggered(3, pytest.mark.gpu, op=PASSES, name=GEOMETRIES)
def test_geometry_with_channels_last(checked_cuda, op, name):
    (images, _, *size), taps, dtype, options = GEOMETRIES[name]
    x, w, dy, options = operands((images, 4, *size), taps, dtype, **options)
    result = run_pass(checked_cuda, op, channels_last_memory(x), w, channels_last_memory(dy), options)
    assert op == "grad_weight" or result.strides[1] == result.itemsize
    assert "copy" not in checked_cuda.ran or "flip" in options or dtype == np.complex64


@staggered(3, pytest.mark.gpu, op=PASSES, channels=[3, 6, 20, 72, 131], dtype=[np.float16, np.float32])
def test_every_bundle_of_channels(checked_cuda, op, channels, dtype):
    x, w, dy, options = operands((3, channels, 5, 7), (3, 3), dtype, padding=1)
    run_pass(
        checked_cuda,
        op,
        *(np.moveaxis(array, 1, -1).copy() for array in (x, w, dy)),
        options | {"layout": "channels_last"},
    )
    assert "copy" not in checked_cuda.ran


@staggered(2, addend_dtype=[np.float16, np.float32], shifted=[None, "x", "w", "bias", "residual"])
def test_fused_epilogue_with_channels_last(checked_cuda, addend_dtype, shifted):
    """One array that starts an element late must narrow the bundle for all."""
    x, w, residual, options = operands((2, 16, 5, 6), (3, 3), np.float16, padding=1)
    arrays = {
        name: np.moveaxis(array, 1, -1).copy()
        for name, array in (("x", x), ("w", w), ("residual", residual.astype(addend_dtype)))
    }
    arrays["bias"] = np.linspace(-1, 1, 16).astype(addend_dtype)
    arrays = {name: misaligned(array, array.itemsize * (name == shifted)) for name, array in arrays.items()}
    options |= {"layout": "channels_last", "activation": "silu"}
    testing.assert_conv(checked_cuda.conv(**arrays, **options), **arrays, **options)
    assert checked_cuda.ran == ["sliding_window_forward"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60 if has_gpu() else 15))
def test_random_geometry(checked_cuda, seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 4))
    taps, stride, dilation = (rng.integers(1, high, rank).tolist() for high in (8 - rank, 4, 3))
    padding = rng.integers(-1, 5, (rank, 2)).tolist()
    size = [(t - 1) * d + 3 + int(rng.integers(9)) for t, d in zip(taps, dilation)]
    size[-1] += -size[-1] % int(rng.choice([1, 2, 8]))
    dtype = [np.float16, np.float32, bfloat16, np.float64][seed % 4]
    options = {"stride": stride, "dilation": dilation, "padding": padding}
    problem = operands((2, 2, *size), taps, dtype, int(rng.integers(1, 3)), seed=seed, **options)
    for op in PASSES:
        run_pass(checked_cuda, op, *problem)


@pytest.mark.slow
@pytest.mark.parametrize("op", PASSES)
def test_31x31(cuda, op):
    run_pass(cuda, op, *operands((1, 2, 33, 36), (31, 31), np.float16, padding=15))


@staggered(3, op=PASSES, stride=[1, 2], width=[12, 7])
def test_a_non_finite_value_reaches_only_its_own_products(cuda, op, stride, width):
    """Patches overhang the result, and there a zero must not stand in for a missing product."""
    for poisoned in range(3):
        for corner in (0, -1):
            arrays = x, w, dy, options = operands(
                (1, 3, 6, 5, width), (3, 3, 3), np.float16, padding=1, stride=(1, stride, stride)
            )
            arrays[poisoned].flat[corner] = np.inf
            result = run_pass(cuda, op, x, w, dy, options)
            if op == "grad_input":  # The oracle would excuse a NaN at dy's border, but none is needed.
                assert not np.isnan(result).any()


@staggered(2, activation=[None, "relu", "silu"], addend_dtype=[np.float16, np.float32])
def test_fused_epilogue(checked_cuda, activation, addend_dtype):
    x, w, residual, options = operands((2, 3, 4, 5, 12), (3, 3, 3), np.float16, padding=(4, 1, 1))
    bias = np.array([0.3, -1.1, 2.7], addend_dtype)
    options |= {"residual": residual.astype(addend_dtype), "activation": activation}
    testing.assert_conv(checked_cuda.conv(x, w, bias, **options), x, w, bias, **options)
    assert checked_cuda.ran == ["sliding_window_forward"]


def test_transposed_convolution_with_bias(checked_cuda):
    _, w, x, options = operands((2, 3, 4, 9, 8), (3, 3, 3), np.float32, padding=1, stride=(1, 2, 2))
    options["output_padding"] = (0, 0, 1)
    y = checked_cuda.conv_transpose(x, w, [1, 2, 3], **options)
    testing.assert_conv_transpose(y, x, w, [1, 2, 3], **options)
    assert checked_cuda.ran == ["sliding_window_grad_input"]


@pytest.mark.parametrize("op", PASSES)
def test_float32_result_of_float16_operands(checked_cuda, op):
    x, w, dy, options = operands((2, 3, 4, 5, 16), (3, 3, 3), np.float16, padding=1, stride=(1, 2, 2))
    assert run_pass(checked_cuda, op, x, w, dy, {**options, "dtype": np.float32}).dtype == np.float32


@pytest.mark.parametrize("op", PASSES)
def test_an_offset_array_takes_narrower_vectors_and_no_copy(checked_cuda, op):
    *arrays, options = operands((2, 3, 4, 5, 16), (3, 3, 3), np.float16, padding=1)
    x, w, dy = (np.concatenate([array.flat[:1], array.flat])[1:].reshape(array.shape) for array in arrays)
    run_pass(checked_cuda, op, x, w, dy, options)
    assert "copy" not in checked_cuda.ran


def test_a_weight_gradient_over_many_blocks_is_exact_and_repeats(cuda):
    x, w, dy, options = operands((6, 1, 20, 40, 40), (3, 3, 3), np.float32, integers=True, padding=1)
    dw = run_pass(cuda, "grad_weight", x, w, dy, options)
    assert cuda.ran == ["sliding_window_grad_weight", "sum_partials"]
    assert dw[0, 0, 1, 1, 1] == (x * dy).sum(dtype=np.float64)
    x, w, dy, options = operands(x.shape, (3, 3, 3), np.float32, padding=1)
    first, second = (cuda.conv_grad_weight(dy, x, w.shape, **options) for _ in range(2))
    assert first.tobytes() == second.tobytes()


def test_a_float16_weight_gradient_is_summed_in_float32(cuda):
    ones = np.ones((4, 1, 8, 40, 40), np.float16)
    dw = cuda.conv_grad_weight(ones, ones, (1, 1, 3, 3, 3), padding=1, dtype=np.float32)
    assert dw[0, 0, 1, 1, 1] == ones.size
    assert dw[0, 0, 0, 0, 0] == 4 * 7 * 39 * 39
    assert cuda.ran[0] == "sliding_window_grad_weight"


@pytest.mark.parametrize(("stride", "padding"), [(1, 1), (1, "valid"), (2, 1), (2, "same")])
@staggered(
    3, op=PASSES, dtype=[np.float16, np.float32], rank=[1, 2, 3], hold=[np.asarray, channels_last_memory]
)
def test_100_image_sizes_need_at_most_8_kernels(cuda, op, dtype, rank, stride, padding, hold):
    rng = np.random.default_rng(0)
    w = np.zeros((2, 1, *[3] * rank), dtype)
    kernels = set()
    for width in range(4, 104):
        x = hold(np.zeros((8, 2, *rng.integers(3, 9, rank - 1), width), dtype))
        plan = cuda.explain(x, w, op, groups=2, stride=stride, padding=padding, algorithm="sliding_window")
        assert plan.algorithm == "sliding_window"
        kernels |= {launch.kernel for launch in plan.launches}
    assert len(kernels) <= 8


@pytest.mark.parametrize(
    ("w_shape", "options", "reason"),
    [
        ((4, 2, 3), {"groups": 2}, "depthwise"),
        ((4, 1, 3), {"groups": 4, "dilation": 900}, "window too large"),
    ],
)
def test_a_refusal_names_the_algorithms_that_apply(cuda, w_shape, options, reason):
    x, w = np.ones((1, 4, 2000), np.float32), np.ones(w_shape, np.float32)
    with pytest.raises(ValueError, match=f"{reason}.*These do: 'auto', 'fastest', 'direct'"):
        cuda.conv(x, w, algorithm="sliding_window", **options)
    assert cuda.explain(x, w, **options).algorithm != "sliding_window"


def test_partial_sums_stay_a_small_share_of_the_input(cuda):
    """Channels-last blocks each cover few positions, so there would be many of them."""
    x, w = np.zeros((64, 14, 14, 512), np.float16), np.zeros((512, 7, 7, 1), np.float16)
    plan = cuda.explain(
        x, w, "grad_weight", padding=3, groups=512, layout="channels_last", algorithm="sliding_window"
    )
    assert plan.algorithm == "sliding_window"
    assert 0 < plan.workspace_bytes < 0.05 * x.nbytes


def test_a_divisors_reciprocal_is_exact_below_two_to_the_31():
    rng = np.random.default_rng(0)
    for value in [1, 2, 3, 7, 2**30 - 1, *rng.integers(1, 2**20, 200).tolist()]:
        _, reciprocal, shift = divisor(value).item()
        last_multiple = (2**31 - 1) // value * value
        for n in (0, value - 1, value, last_multiple - 1, last_multiple, 2**31 - 1):
            assert ((n * (reciprocal % 2**32) >> 32) + n) >> shift == n // value
