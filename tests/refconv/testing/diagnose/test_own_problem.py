"""An author's own shapes, epilogue, order of weights and integer types."""

from functools import partial

import numpy as np
import pytest

import refconv
from refconv.activations import ACTIVATIONS
from refconv.testing import cases, check
from tests.libraries import staggered

LAYER = {"x_shape": (1, 6, 9, 9), "w_shape": (10, 6, 3, 3), "stride": 2, "padding": "same"}
FEW = {"ranks": 2, "max_cases": 24}


def fixed(x, w, bias, residual, activation="relu", flip=False):
    assert (x.shape, w.shape) == (LAYER["x_shape"], LAYER["w_shape"])
    return refconv.conv(x, w, bias, residual=residual, activation=activation, stride=2, padding=1, flip=flip)


def test_a_fixed_shape_gets_every_kind_of_data():
    made = cases(problems=[LAYER], include="all")
    assert {case.data for case in made} == {
        "integers",
        "normal",
        "positive",
        "sparse",
        "large",
        "wide_range",
        "non_finite",
    }
    assert {(case.stride, case.padding) for case in made} == {((2, 2), ((1, 1), (1, 1)))}
    assert len(set(map(str, made))) == len(made)


@staggered(3, activation=[None, *ACTIVATIONS], dtype=["float32", "float16", "bfloat16"])
def test_a_fused_layer_passes(activation, dtype):
    fn = partial(fixed, activation=activation)
    assert (
        check(
            fn, problems=[LAYER], dtypes=dtype, bias=True, residual=True, activation=activation, include="all"
        ).total
        > 20
    )


@pytest.mark.parametrize(
    ("fn", "cause"),
    [
        (partial(fixed, flip=True), "flipped filter"),
        (lambda x, w, b, residual: fixed(x, w, b, None), "ignored residual"),
        (lambda x, w, b, residual: fixed(x, w, None, residual), "ignored bias"),
        (lambda x, w, b, residual: fixed(x, w, b, residual, None), "ignored activation"),
        (lambda x, w, b, residual: fixed(x, w, b, None) + residual, "wrong order in the epilogue"),
    ],
)
def test_a_fault_of_a_fused_layer_is_named_on_its_own_shape(fn, cause):
    with pytest.raises(AssertionError, match=rf"(?s)likely cause: {cause}.*x_shape=\(1, 6, 9, 9\)"):
        check(fn, problems=[LAYER], bias=True, residual=True, activation="relu")


def test_shrinking_keeps_the_epilogue():
    with pytest.raises(AssertionError, match=r"(?s)ignored activation.*bias=True"):
        check(lambda x, w, bias, **g: refconv.conv(x, w, bias, **g), bias=True, activation="silu", **FEW)


def test_a_listed_transpose_keeps_its_numbers():
    layer = {"x_shape": (1, 2, 4), "w_shape": (2, 3, 3), "stride": 2, "padding": 0, "output_padding": 1}
    case = cases("transpose", problems=[layer])[0]
    assert (case.padding, case.output_padding) == (((0, 0),), (1,))
    assert check(refconv.conv_transpose, "transpose", problems=[layer]).total == 10


@staggered(
    2, name=["HWIO", "OHWI", "IHWO", "WIO", "ODHWI", "IODHW"], layout=["channels_first", "channels_last"]
)
def test_weight_layouts(name, layout):
    taps = "".join(letter for letter in name if letter in "DHW")
    plain = f"O{taps}I" if layout == "channels_last" else f"OI{taps}"
    family = {"ranks": len(taps), "layout": layout, "weight_layout": name, "max_cases": 6, "max_work": 5000}

    def forward(x, w, **g):
        assert w.flags.c_contiguous
        return refconv.conv(x, np.einsum(f"{name}->{plain}", w), layout=layout, **g)

    def grad_weight(dy, x, w_shape, **g):
        shape = [w_shape[name.index(letter)] for letter in plain]
        return np.einsum(f"{plain}->{name}", refconv.conv_grad_weight(dy, x, shape, layout=layout, **g))

    assert check(forward, **family).total == check(grad_weight, "grad_weight", **family).total == 6


def test_a_failure_is_told_in_the_weight_layout():
    def grad_weight(dy, x, w_shape):
        dw = refconv.conv_grad_weight(dy, x, (5, 2, 3, 4)).transpose(2, 3, 1, 0)
        dw[2, 3, 1, 4] += 1
        return dw

    layer = {"x_shape": (1, 2, 6, 6), "w_shape": (3, 4, 2, 5)}
    with pytest.raises(AssertionError, match=r"worst: dw\[2, 3, 1, 4\]"):
        check(grad_weight, "grad_weight", problems=[layer], weight_layout="HWIO")


def int32(x, w, bias=None, **g):
    return refconv.conv(x, w, bias, dtype="int32", **g)


def test_8_bit_operands_use_their_whole_range():
    mixed = {"dtypes": [("uint8", "int8")], "bias": True, **FEW}
    operands = [case.arguments() for case in cases(**mixed)]
    assert {tuple(array.dtype.name for array in arrays) for arrays in operands} == {
        ("uint8", "int8", "int32")
    }
    assert max(x.max() for x, _, _ in operands) == 255
    assert min(w.min() for _, w, _ in operands) == -128
    assert max(bias.max() for *_, bias in operands) > 2**16
    assert check(int32, **mixed).worst == 0
    with pytest.raises(AssertionError, match="likely cause: wrong signedness"):
        check(lambda x, w, bias, **g: int32(x.view(np.int8), w, bias, **g), **mixed)


def test_an_int16_accumulator_must_be_declared():
    def fn(x, w, **g):
        return int32(x, w, **g).astype(np.int16).astype(np.int32)

    with pytest.raises(AssertionError, match="likely cause: 16-bit accumulation"):
        check(fn, dtypes="int8", **FEW)
    assert check(fn, dtypes="int8", accumulate="int16", **FEW).total == 24
