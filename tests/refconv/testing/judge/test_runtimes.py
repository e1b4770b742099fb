"""Inference runtimes raise no false alarm, and agree with the quantised reference bit for bit."""

import os
from functools import partial

import numpy as np
import pytest

import refconv
from refconv.testing import cases, check
from tests.refconv.testing import runtimes

pytestmark = pytest.mark.slow
SAMPLE = {"ranks": 2, "max_cases": None if os.environ.get("REFCONV_ALL_CASES") else 30}


@pytest.mark.parametrize(
    ("fn", "declared"),
    [
        (runtimes.onnx_runtime, {"include": "bias"}),
        (runtimes.openvino, {"include": "bias"}),
        (runtimes.opencv, {"include": "bias"}),
        (runtimes.jax_conv, {}),
    ],
    ids=["onnxruntime", "openvino", "opencv", "jax"],
)
def test_no_false_alarm(fn, declared):
    assert not any(check(fn, **declared, **SAMPLE).skipped.values())


@pytest.mark.parametrize("dtypes", ["uint8", "int8", [("uint8", "int8")]], ids=str)
def test_qlinear_conv(dtypes):
    assert check(runtimes.qlinear_conv, "quantized", dtypes=dtypes, **SAMPLE).worst == 0


def test_conv_integer():
    for case in cases("quantized", dtypes="uint8", quantization=["x_zero_point", "w_zero_point"], **SAMPLE):
        x, w, _ = case.arguments()
        options = {name: value for name, value in case.options.items() if name not in ("scale", "rounding")}
        ours = refconv.quantized_conv(x, w, scale=1, dtype="int32", **options)
        np.testing.assert_array_equal(ours, runtimes.conv_integer(x, w, **options), strict=True)


@pytest.mark.parametrize(
    ("dtype", "feature", "paddings"), [("int8", "per_channel", "same"), ("uint8", "w_zero_point", "valid")]
)
@pytest.mark.parametrize("depthwise", [False, True])
def test_litert(dtype, feature, paddings, depthwise):
    family = (
        {"groups": "depthwise", "multipliers": (1, 2, 3), "weight_layout": "IHWO"}
        if depthwise
        else {"groups": 1}
    )
    family |= {"dtypes": dtype, "layout": "channels_last", "paddings": paddings, **SAMPLE}
    fn, quantization = (
        partial(runtimes.litert, depthwise=depthwise),
        [feature, "x_zero_point", "y_zero_point"],
    )
    assert check(fn, "quantized", rounding="double", quantization=quantization, **family).worst == 0
