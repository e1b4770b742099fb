"""Results and gradients are PyTorch's, in float64 and complex128."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.cases import DENSE, DEPTHWISE, random_array, random_case
from tests.libraries import depthwise_algorithms, general_algorithms, slow
from tests.peers import assert_same, torch_conv, torch_vjp

pytestmark = pytest.mark.usefixtures("torch")


def agrees(lib, case, dtype, algorithm):
    x, w, dy = case.arrays(dtype)
    bias, options = random_array(case.w_shape[:1], dtype), {**case.options, "algorithm": algorithm}
    normal = case.as_normal(x), case.as_normal(w, is_weight=True), bias
    y, (dx, dw, db) = torch_vjp(partial(torch_conv, case), normal, case.as_normal(dy))
    y, dx, dw = case.as_given(y), case.as_given(dx), case.as_given(dw, is_weight=True)

    assert_same(lib.conv(x, w, bias, **options), y)
    assert_same(lib.conv_grad_input(dy, w, x.shape, **options), dx)
    assert_same(lib.conv_grad_weight(dy, x, w.shape, **options), dw)
    assert_same(lib.conv_grad_bias(dy if case.batched else dy[None], layout=case.layout), db)
    result, pullback = lib.conv_vjp(x, w, bias, **options)
    for actual, expected in zip((result, *pullback(dy)), (y, dx, dw, db)):
        assert_same(actual, expected)


@general_algorithms
@pytest.mark.parametrize(
    ("dtype", "seeds"),
    [
        ("float64", range(100, 124)),
        ("complex128", range(200, 212)),
        slow("float64", range(1000, 1300)),
    ],
    ids=["real", "complex", "many"],
)
def test_random_geometry(lib, algorithm, dtype, seeds):
    for seed in seeds:
        agrees(lib, random_case(seed), dtype, algorithm)


@depthwise_algorithms
def test_depthwise(lib, algorithm):
    agrees(lib, DEPTHWISE, "float64", algorithm)


@pytest.mark.parametrize("activation", [None, "relu", "silu"])
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("batched", [True, False])
def test_the_epilogue_and_its_gradients(lib, torch, activation, layout, batched):
    case = replace(DENSE, x_shape=(1 + batched, *DENSE.x_shape[1:]), layout=layout, batched=batched)
    x, w, dy = case.arrays()
    bias, residual = random_array(case.w_shape[:1]), random_array(dy.shape, seed=3)

    def layer(x, w, bias, residual):
        z = torch_conv(case, x, w, bias) + residual
        return getattr(torch.nn.functional, activation)(z) if activation else z

    normal = case.as_normal(x), case.as_normal(w, is_weight=True), bias, case.as_normal(residual)
    y, (dx, dw, db, dr) = torch_vjp(layer, normal, case.as_normal(dy))
    expected = case.as_given(y), case.as_given(dx), case.as_given(dw, is_weight=True), db, case.as_given(dr)

    options = {"residual": residual, "activation": activation, **case.options}
    assert_same(lib.conv(x, w, bias, **options), expected[0])
    result, pullback = lib.conv_vjp(x, w, bias, **options)
    for actual, wanted in zip((result, *pullback(dy)), expected, strict=True):
        assert_same(actual, wanted)


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_activations_at_zero_and_far_from_it(lib, torch, activation):
    z = np.array([[-1e4, -800, -40, -1e-300, 0, 1e-300, 40, 800, 1e4]])
    expected, (slope,) = torch_vjp(getattr(torch.nn.functional, activation), [z], np.ones_like(z))
    y, pullback = lib.conv_vjp(z, np.ones((1, 1, 1)), activation=activation, algorithm="direct")
    assert_same(y, expected)
    assert_same(pullback(np.ones_like(z)).x, slope)


@pytest.mark.parametrize("complex_operand", ["x", "w"])
def test_a_real_operand_beside_a_complex_one_gets_a_real_gradient(lib, torch, complex_operand):
    real, (*wide, dy) = DENSE.arrays(), DENSE.arrays("complex128")
    x, w = (wide[0], real[1]) if complex_operand == "x" else (real[0], wide[1])
    bias, residual = random_array(w.shape[:1]), real[2]

    def layer(x, w, bias, residual):
        return torch_conv(DENSE, *(operand.to(torch.complex128) for operand in (x, w, bias))) + residual

    y, gradients = torch_vjp(layer, (x, w, bias, residual), dy)
    result, pullback = lib.conv_vjp(x, w, bias, residual=residual, **DENSE.options)
    for actual, expected in zip((result, *pullback(dy)), (y, *gradients), strict=True):
        assert_same(actual, expected)


@general_algorithms
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_transposed_convolution(lib, torch, algorithm, dtype):
    for seed in range(18):
        case, rng = random_case(seed, modes=["zeros"]), np.random.default_rng(seed)
        size, channels = case.x_shape[2:], case.x_shape[1]
        geometry = {
            "stride": case.strides,
            "padding": rng.integers(0, [(span + 1) // 2 for span in case.spans]).tolist(),
            "output_padding": rng.integers(0, np.maximum(case.strides, case.dilations)).tolist(),
            "groups": case.groups,
            "dilation": case.dilations,
        }

        def layer(x, w, bias, case=case, geometry=geometry):
            w = w.flip(tuple(range(2, w.ndim))) if case.flip else w
            return getattr(torch.nn.functional, f"conv_transpose{case.rank}d")(x, w, bias, **geometry)

        shapes = (case.x_shape[0], case.w_shape[0], *size), case.w_shape, (channels,)
        x, w, bias = (random_array(shape, dtype) for shape in shapes)
        dy = random_array(layer(*map(torch.tensor, (x, w, bias))).shape, dtype, seed=1)
        y, (dx, dw, db) = torch_vjp(layer, (x, w, bias), dy)

        given = case.as_given(x), case.as_given(w, is_weight=True), bias
        options = {**geometry, "flip": case.flip, "layout": case.layout, "algorithm": algorithm}
        assert_same(lib.conv_transpose(*given, **options), case.as_given(y))
        result, pullback = lib.conv_transpose_vjp(*given, **options)
        gradients = pullback(case.as_given(dy))
        assert_same(result, case.as_given(y))
        assert_same(gradients.x, case.as_given(dx))
        assert_same(gradients.w, case.as_given(dw, is_weight=True))
        assert_same(gradients.bias, db)
        assert gradients.residual is None


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("batch", [(2,), (), (0,)], ids=["batched", "unbatched", "empty"])
@pytest.mark.parametrize(
    ("name", "w_channels", "positional"),
    [
        ("conv", (8, 2), (2, 1, 3, 4)),
        ("conv", (8, 2), ((2,), [1], (3,), 4)),
        ("conv", (8, 2), (1, "same", 3, 4)),
        ("conv", (8, 2), (2, "valid", 1, 4)),
        ("conv_transpose", (8, 2), (3, 2, 1, 4, 5)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_fixed_rank_calls_take_pytorchs_positional_arguments(
    lib, torch, rank, batch, name, w_channels, positional
):
    size = (5, 4, 6)[:rank]
    operands = [random_array(shape) for shape in ((*batch, 8, *size), (*w_channels, *[2] * rank), (8,))]
    expected = getattr(torch.nn.functional, f"{name}{rank}d")(*map(torch.tensor, operands), *positional)
    assert_same(getattr(lib, f"{name}{rank}d")(*operands, *positional), expected.numpy())


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_modes_are_those_of_pytorchs_layers(lib, torch, mode):
    x, w = random_array((2, 3, 6, 7)), random_array((4, 3, 3, 3))
    padded = torch.nn.functional.pad(torch.tensor(x), (1, 3, 2, 0), mode)
    expected = torch.nn.functional.conv2d(padded, torch.tensor(w)).numpy()
    assert_same(lib.conv(x, w, padding=[(2, 0), (1, 3)], padding_mode=mode), expected)
