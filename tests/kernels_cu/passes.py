"""Run one pass with one CUDA algorithm, and judge the result."""

import numpy as np

import refconv
from refconv import testing
from refconv.problem import ConvProblem
from tests.cases import CALLS
from tests.libraries import has_gpu

PASSES = ("forward", "grad_input", "grad_weight")
OPS = {**CALLS, "transpose": "conv_transpose"}
SMALL_FEATURES = ("negative_padding", "padding_modes", "strided_views", "bias", "non_finite", "wide_range")
_GEOMETRY = ("stride", "padding", "dilation", "groups", "padding_mode", "layout")


def budget(on_gpu, emulated):
    """The emulator takes a sample, spread over the hazards, of what a GPU runs."""
    return on_gpu if has_gpu() else emulated


def random_problem(algorithm, x_shape, w_shape, dtype, integers=False, seed=0, **options):
    """x, w, dy and the options."""
    rng = np.random.default_rng(seed)
    geometry = {name: value for name, value in options.items() if name in _GEOMETRY}
    y_shape = ConvProblem.from_shapes(x_shape, w_shape, **geometry).y_shape
    if options.get("layout") == "channels_last":
        y_shape = (y_shape[0], *y_shape[2:], y_shape[1])

    def draw(shape):
        values = rng.integers(-3, 4, shape) if integers else rng.normal(size=shape)
        return (values + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)

    return draw(x_shape), draw(w_shape), draw(y_shape), {**options, "algorithm": algorithm}


def depthwise_problem(algorithm, x_shape, taps, dtype, multiplier=1, integers=False, seed=0, **options):
    w_shape = (x_shape[1] * multiplier, 1, *taps)
    return random_problem(algorithm, x_shape, w_shape, dtype, integers, seed, groups=x_shape[1], **options)


def run_pass(cuda, op, x, w, dy, options):
    """Run one pass, and assert that the kernel of the options' algorithm computed it rightly."""
    before = len(cuda.ran)
    call, judge, arguments = {
        "forward": (cuda.conv, testing.assert_conv, (x, w)),
        "grad_input": (cuda.conv_grad_input, testing.assert_grad_input, (dy, w, x.shape)),
        "grad_weight": (cuda.conv_grad_weight, testing.assert_grad_weight, (dy, x, w.shape)),
    }[op]
    result = call(*arguments, **options)
    assert f"{options['algorithm']}_{op}" in cuda.ran[before:]
    assert not any(name.startswith("direct") for name in cuda.ran[before:])
    judge(result, *arguments, **options)
    return result


def exact_pass(op, x, w, dy, options):
    options = {name: value for name, value in options.items() if name not in ("algorithm", "precision")}
    gradients = {"grad_input": (refconv.conv_grad_input, dy, w, x.shape)}
    gradients["grad_weight"] = refconv.conv_grad_weight, dy, x, w.shape
    function, *arguments = gradients.get(op, (refconv.conv, x, w))
    return function(*arguments, **options)
