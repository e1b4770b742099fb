"""What ``conv_vjp`` keeps, and the launches by which its pullback gets each gradient."""

import itertools

import numpy as np
import pytest

import refconv
from kernels_cu.algorithms import ALGORITHMS
from refconv import testing
from refconv.activations import ACTIVATIONS
from tests.cases import channels_last_memory, random_array
from tests.kernels_cu.gradients import assert_gradients, layer
from tests.kernels_cu.passes import LAYOUTS
from tests.libraries import slow, staggered
from tests.peers import assert_identical

DENSE = (2, 16, 9, 8), (16, 16, 3, 3)
CAUSAL = (3, 2, 72), (2, 1, 4), "bfloat16"
CAUSAL_OPTIONS = {"padding": "causal", "activation": "silu", "groups": 2, "algorithm": "sliding_window"}
GEMM = {"padding": 1, "layout": "channels_last", "algorithm": "implicit_gemm"}
on_gpu = pytest.mark.gpu


def step(cuda, x, w, bias, dy, **options):
    """Judge y and the gradients, and return the launches of the forward call and of the pullback."""
    before = len(cuda.launches)
    y, pullback = cuda.conv_vjp(x, w, bias, **options)
    middle = len(cuda.launches)
    found = pullback(dy)
    launches = cuda.launches[before:middle], cuda.launches[middle:]
    testing.assert_conv(y, x, w, bias, **options)
    assert [gradient is None for gradient in found] == [False, False, bias is None, "residual" not in options]
    assert_gradients(found, x, w, bias, dy, **options)
    for first, second in zip(filter(np.ndim, found), filter(np.ndim, pullback(dy))):
        assert_identical(first, second)
    return launches


@pytest.mark.parametrize(
    ("dtype", "activation", "precision", "slopes_and_parts"),
    [
        ("float16", "gelu", "full", "float, 2"),
        slow("bfloat16", "silu", "full", "float, 2"),
        slow("float16", "silu", "mixed", "__half, 1"),
        slow("float16", "relu", "full", "bool, 1"),
        slow("float16", ("leaky_relu", 0.3), "full", "bool, 2"),
    ],
)
def test_a_16_bit_dense_layer_stays_in_16_bits(checked_cuda, dtype, activation, precision, slopes_and_parts):
    options = {**GEMM, "activation": activation, "precision": precision}
    x, w, bias, dy = layer(*DENSE, dtype, **options)
    forward, backward = step(checked_cuda, x, w, bias, dy, residual=dy[::-1].copy(), **options)
    assert [launch.kernel.name for launch in forward] == ["implicit_gemm_forward"]
    is_scaled = dtype == "float16" and slopes_and_parts.endswith("2")
    first = ["find_peaks", "choose_scales"] * is_scaled + ["grad_activation"]
    assert [launch.kernel.name for launch in backward[: len(first)]] == first
    assert backward[len(first) - 1].kernel.entry.endswith(f"{slopes_and_parts}>")
    products = [launch.kernel.entry for launch in backward if launch.kernel.name.startswith("implicit_gemm")]
    assert len(products) == 2
    assert all(entry.partition("<")[2].startswith("__") for entry in products)


@pytest.mark.slow
@staggered(3, on_gpu, algorithm=list(ALGORITHMS), activation=["relu6", "gelu_tanh"], layout=LAYOUTS)
def test_every_algorithm_keeps_the_slopes(checked_cuda, algorithm, activation, layout):
    options = {"groups": 4, "padding": 1, "activation": activation, "layout": layout, "algorithm": algorithm}
    if algorithm == "fft":
        options["precision"] = "fft"
    x, w, bias, dy = layer((2, 4, 9, 8), (8, 1, 3, 3), "float16", **options)
    step(checked_cuda, x, w, bias, dy, residual=channels_last_memory(dy), **options)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(n, marks=on_gpu) for n in range(3, 50))])
def test_random_layers(checked_cuda, seed):
    rng = np.random.default_rng(seed)
    rank, groups = seed % 3 + 1, int(rng.choice([1, 1, 2]))
    c, k = rng.choice([1, 3, 8, 12, 64], 2).tolist()
    taps, dilation = rng.integers(1, 4, rank).tolist(), int(rng.integers(1, 3))
    options = {
        "groups": groups,
        "stride": int(rng.integers(1, 3)),
        "dilation": dilation,
        "padding": int(rng.integers(3)),
        "padding_mode": "reflect" if rng.random() < 0.15 else "zeros",
        "activation": [None, ("leaky_relu", 2), *ACTIVATIONS][rng.integers(len(ACTIVATIONS) + 2)],
        "layout": LAYOUTS[rng.integers(2)],
        "flip": bool(rng.random() < 0.2),
        "precision": "mixed" if rng.random() < 0.2 else "full",
    }
    x_shape = (
        int(rng.choice([1, 2, 3, 9])),
        c * groups,
        *rng.integers(5, (200, 20, 9)[rank - 1], rank).tolist(),
    )
    dtype = ("float16", "bfloat16", "float32")[rng.integers(3)]
    x, w, bias, dy = layer(x_shape, (k * groups, c, *taps), dtype, seed, **options)
    if rng.random() < 0.3:
        options["residual"] = dy[::-1]
    step(checked_cuda, x, w, bias if rng.random() < 0.8 else None, dy, **options)


@pytest.mark.parametrize("shapes", [CAUSAL[:2], slow(((2, 4, 20), (4, 2, 4)))])
def test_the_caller_may_change_y_and_the_bias(cuda, shapes):
    options = {**CAUSAL_OPTIONS, "algorithm": "auto"}
    x, w, bias, dy = layer(*shapes, "bfloat16", **options)
    own_bias = cuda.to_device(bias.copy())
    y, pullback = cuda.package.conv_vjp(*map(cuda.to_device, (x, w)), own_bias, **options)
    for array in y, own_bias:
        array.view(np.int16)[...] = 0
    assert_gradients(cuda.to_host(pullback(cuda.to_device(dy))), x, w, bias, dy, **options)


def test_any_of_the_gradients_may_be_left_out(checked_cuda):
    x, w, bias, dy = layer(*CAUSAL, **CAUSAL_OPTIONS)
    pullback = checked_cuda.conv_vjp(x, w, bias, **CAUSAL_OPTIONS)[1]
    for count in range(3):
        for wanted in itertools.combinations(("x", "w", "bias"), count):
            found = pullback(dy, wanted=wanted)
            assert tuple(name for name, value in found._asdict().items() if value is not None) == wanted
            assert_gradients(found, x, w, bias, dy, **CAUSAL_OPTIONS)


@pytest.mark.parametrize(
    ("x_scale", "w_scale", "dy_scale", "activation"),
    [
        (1 / 64, 1, 1e-6, "silu"),
        (1 / 64, 1e-4, 100, "silu"),
        (1 / 64, 1e-6, 60_000, "silu"),
        (1 / 64, 0.01, 65_000, "silu"),
        (1e-4, 10_000, 1e-4, "silu"),
        (1e4, 1e-4, 1e-7, "silu"),
        slow(1e-5, 1e-4, 60_000, ("leaky_relu", -300.7)),
    ],
)
def test_float16_gradients_are_rounded_once_at_any_scale(cuda, x_scale, w_scale, dy_scale, activation):
    rng, options = np.random.default_rng(0), {"activation": activation}
    x = (rng.standard_normal((2, 8, 64)) * x_scale).astype(np.float16)
    w = (rng.standard_normal((8, 8, 3)) * w_scale).astype(np.float16)
    dy, bias = (rng.uniform(-1, 1, (2, 8, 62)) * dy_scale).astype(np.float16), np.float16([2, -2] * 4)
    found = cuda.conv_vjp(x, w, bias, **options)[1](dy, wanted=("x", "w"))
    assert "find_peaks" in cuda.ran
    assert np.isfinite(found.x).all()
    assert_gradients(found, x, w, bias, dy, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("w_scale", "dy_scale"), [(1, 1e-6), (1e-4, 100), (0.01, 65_000)])
def test_a_float32_dy_needs_no_parts(cuda, w_scale, dy_scale):
    rng, options = np.random.default_rng(0), {"activation": "silu"}
    x = (rng.standard_normal((2, 8, 64)) / 64).astype(np.float16)
    w, bias = (rng.standard_normal((8, 8, 3)) * w_scale).astype(np.float16), np.full(8, 2, np.float16)
    dy = (rng.uniform(-1, 1, (2, 8, 62)) * dy_scale).astype(np.float16).astype(np.float32)
    found = cuda.conv_vjp(x, w, bias, **options)[1](dy, wanted=("x", "w"))
    assert "find_peaks" not in cuda.ran
    assert np.isfinite(found.x).all()
    assert_gradients(found, x, w, bias, dy, **options)


@pytest.mark.slow
@staggered(2, on_gpu, algorithm=[name for name in ALGORITHMS if name != "fft"], layout=LAYOUTS)
def test_every_algorithm_undoes_the_scales_under_a_padding_mode(checked_cuda, algorithm, layout):
    options = {"groups": 4, "padding": 1, "padding_mode": "reflect", "activation": "silu", "layout": layout}
    x, w, bias, dy = layer((2, 4, 9, 8), (8, 1, 3, 3), "float16", **options)
    step(checked_cuda, x, w, bias, dy, algorithm=algorithm, **options)


@pytest.mark.hopper
@pytest.mark.parametrize(("stride", "dy_scale"), [(1, 1e-5), (1, 500), (2, 1)])
def test_hopper_undoes_the_scales(cuda, stride, dy_scale):
    options = {**GEMM, "activation": "silu", "stride": stride}
    x, w, bias, dy = layer((4, 128, 20, 18), (64, 128, 3, 3), "float16", **options)
    _, backward = step(cuda, x / 64, w, bias, dy * np.float16(dy_scale), **options)
    assert [launch.kernel.filename for launch in backward].count("hopper_gemm.cu") == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["an outlier", "broadcast", "strided", "misaligned"])
def test_float16_scales_follow_any_dy(checked_cuda, kind):
    options = {"activation": "gelu", "padding": 1}
    x, w, bias, dy = layer((3, 8, 1500), (8, 8, 3), "float16", **options)
    x, dy = x / 64, dy / 8192
    dy[-1, -1, -1] = 30_000
    given = checked_cuda.to_device(np.concatenate([dy.ravel()[:1], dy.ravel()]))[1:].reshape(dy.shape)
    views = {"broadcast": np.broadcast_to(dy[:, :1], dy.shape), "strided": dy[..., ::-1], "an outlier": dy}
    found = checked_cuda.conv_vjp(x, w, bias, **options)[1](views.get(kind, given))
    assert_gradients(found, x, w, bias, views.get(kind, dy), **options)


@pytest.mark.slow
def test_a_tiny_float16_dz_times_an_inf_is_an_inf(cuda):
    x, w = np.float16([[[1, -np.inf, 1]] * 2]), np.float16([[[1, 1, 1]] * 2, [[-1, 1, -1]] * 2])
    options, dy = {"activation": ("leaky_relu", 1e-12)}, np.float16([[[1e-6], [60_000]]])
    assert_identical(cuda.conv_vjp(x, w, **options)[1](dy).w[..., 1], np.full((2, 2), -np.inf, np.float16))


def test_the_oracle_judges_a_mixed_bias_gradient():
    dz = np.array([[[1 + 2**-12, -1, 2**-4]]], np.float32)
    db = refconv.conv_grad_bias(dz.astype(np.float16))
    with pytest.raises(AssertionError):
        testing.assert_grad_bias(db, dz)
    assert testing.assert_grad_bias(db + np.float16(2**-11), dz, precision="mixed") <= 1
    with pytest.raises(AssertionError):
        testing.assert_grad_bias(db + np.float16(0.01), dz, precision="mixed")


def test_a_first_layer_launches_nothing_for_dx(cuda):
    x, w, bias, dy = layer(*DENSE, "float16", **GEMM)
    found = cuda.conv_vjp(x, w, bias, activation="gelu", **GEMM)[1](dy, wanted=("w", "bias"))
    assert_gradients(found, x, w, bias, dy, activation="gelu", **GEMM)
    assert "implicit_gemm_grad_weight" in cuda.ran
    assert not {"implicit_gemm_grad_input", "repeat_weights"} & {*cuda.ran}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["broadcast", "reversed", "float32"])
def test_a_pullback_that_recomputes_takes_any_dy(cuda, kind):
    x, w, bias, dy = layer(*CAUSAL, **CAUSAL_OPTIONS)
    others = np.broadcast_to(dy[:1, :1, :1], dy.shape), dy[..., ::-1], dy.astype(np.float32)
    dy = others[("broadcast", "reversed", "float32").index(kind)]
    assert_gradients(cuda.conv_vjp(x, w, bias, **CAUSAL_OPTIONS)[1](dy), x, w, bias, dy, **CAUSAL_OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        (((2, 2, 6, 8), (2, 1, 3, 3)), {"groups": 2, "activation": "relu", "algorithm": "sliding_window"}),
        (((2, 2, 9, 6, 8), (2, 1, 3, 3, 3)), {"groups": 2, "activation": "gelu"}),
        (DENSE, {**GEMM, "activation": "gelu", "padding": 0}),
    ],
)
def test_an_inf_reaches_only_the_gradients_whose_products_have_it(cuda, shapes, options):
    rng = np.random.default_rng(0)
    geometry = {name: value for name, value in options.items() if name != "algorithm"}
    for operand in [0, 1, 3] * 4:
        arrays = layer(*shapes, "float16", **options)
        forward = [array.copy() for array in arrays[:3]]
        if operand == 3:
            arrays[3].flat[rng.integers(arrays[3].size)] = np.inf
        else:
            forward[operand].flat[rng.choice([0, rng.integers(forward[operand].size)])] = np.inf
        found = cuda.conv_vjp(*forward, **options)[1](arrays[3])
        for result, exact in zip(found[:3], refconv.conv_vjp(*forward, **geometry)[1](arrays[3])):
            np.testing.assert_array_equal(np.isfinite(result), np.isfinite(exact))


@pytest.mark.parametrize(
    ("dtype", "shape", "layout"),
    [
        ("float16", (3, 5, 24, 40), "channels_first"),
        ("float16", (70, 30, 24), "channels_last"),
        slow("float32", (2, 3, 1001), "channels_first"),
        slow("float16", (9, 24, 7, 7), "channels_first"),
        slow("float16", (200, 8, 5), "channels_first"),
        slow("bfloat16", (900, 131), "channels_last"),
        pytest.param("float32", (64, 56, 56, 520), "channels_last", marks=on_gpu),
    ],
)
def test_the_bias_gradient_reads_dy_where_it_lies(checked_cuda, dtype, shape, layout):
    dy = np.random.default_rng(0).integers(-2, 3, shape, np.int8).astype(dtype)
    dy = dy if dy.ndim > 2 else dy[None]
    found = checked_cuda.conv_grad_bias(dy, layout=layout, dtype="float32")
    assert_identical(found, refconv.conv_grad_bias(dy, layout=layout, dtype="float32"))
    assert checked_cuda.ran in (["grad_bias"], ["grad_bias", "sum_partials"])


@staggered(
    5,
    on_gpu,
    algorithm=list(ALGORITHMS),
    call=["conv", "conv_transpose"],
    layout=LAYOUTS,
    channels=[(3, 1), (8, 8), (64, 1)],
)
@pytest.mark.slow
def test_out_may_be_the_residual(checked_cuda, algorithm, call, layout, channels):
    count, groups = channels
    options = {"groups": count if algorithm in ("sliding_window", "toeplitz") else groups, "padding": 1}
    options |= {"layout": layout, "stride": 1 if algorithm in ("tiled_direct", "fft") else 2}
    x, w, bias, dy = layer((2, count, 9, 17), (count, count // options["groups"], 3, 3), "float16", **options)
    x, residual = (x, dy) if call == "conv" else (dy, x)
    if algorithm != "fft":
        x.flat[7] = np.inf  # Some algorithms then compute results again.
    options |= {
        "algorithm": algorithm,
        "activation": "tanh",
        "precision": "fft" if algorithm == "fft" else "full",
    }
    out = checked_cuda.to_device(residual.copy())
    y = getattr(checked_cuda, call)(x, w, bias, residual=out, out=out, **options)
    assert_identical(y, checked_cuda.to_host(out))
    getattr(testing, f"assert_{call}")(y, x, w, bias, residual=residual, **options)


def test_out_may_not_overlap_the_residual_in_part(cuda):
    x, w, memory = map(cuda.to_device, (random_array((1, 8)), np.ones((1, 1, 1)), np.zeros((1, 9))))
    cuda.package.conv(x, w, residual=memory[:, :8], out=memory[:, :8], algorithm="direct")
    with pytest.raises(ValueError, match=r"out overlaps residual.*pass the same view"):
        cuda.package.conv(x, w, residual=memory[:, :8], out=memory[:, 1:], algorithm="direct")
    assert_identical(cuda.to_host(memory)[:, :8], cuda.to_host(x))
