"""``quantized_conv``, its assert, and ``check(fn, "quantized")``."""

import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

from refconv import quantized_conv
from refconv.quantized import ROUNDINGS
from refconv.testing import assert_quantized_conv, cases, check
from tests.libraries import slow

FEW = {"ranks": 2, "max_cases": 60}
X, W = np.int8([[1, 2, 3]]), np.int8([[[1]], [[2]]])


def rescaled(sums, scale, rounding, **options):
    """The sums come in through the bias."""
    x, w = np.int8([[0]]), np.zeros((len(sums), 1, 1), np.int8)
    return quantized_conv(x, w, sums, scale=scale, rounding=rounding, **options).ravel().tolist()


def test_ties():
    sums = [-10, -6, -2, 2, 6, 10, 5, -3]
    assert rescaled(sums, 0.25, "nearest_even") == [-2, -2, 0, 0, 2, 2, 1, -1]
    assert rescaled(sums, 0.25, "single") == [-2, -1, 0, 1, 2, 3, 1, -1]
    assert rescaled(sums, 0.25, "double") == [-3, -2, -1, 1, 2, 3, 2, -1]


@pytest.mark.parametrize("rounding", ["single", "double"])
def test_fixed_point_against_exact_fractions(rounding):
    rng, half = np.random.default_rng(0), Fraction(1, 2)
    sums = (rng.integers(-(2**31), 2**31, 2000) >> rng.integers(0, 31, 2000)).tolist()
    scales = [1 - 2**-40, 2**-32, 2**-33, *np.exp2(rng.uniform(-31, 8, 1997))]
    expected = []
    for total, scale in zip(sums, scales):
        fraction, shift = math.frexp(scale)
        multiplier = math.floor(Fraction(fraction) * 2**31 + half)
        multiplier, shift = (
            (2**30, shift + 1) if multiplier == 2**31 else (multiplier * (shift >= -31), shift)
        )
        late = max(-shift, 0) if rounding == "double" else 0
        value = math.floor(total * multiplier * Fraction(2) ** (shift + late - 31) + half)
        value = (-1 if value < 0 else 1) * math.floor(Fraction(abs(value), 2**late) + half)
        expected.append(min(max(value, -(2**31)), 2**31 - 1))
    assert rescaled(sums, scales, rounding, dtype="int32") == expected


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_scale_of_1_gives_the_sums(rounding):
    sums = [2**31 - 1, -(2**31), 2**24 + 1]
    assert rescaled(sums, 1, rounding, dtype="int32") == sums


def test_padding_is_the_zero_point_and_results_saturate():
    x, w = np.uint8([[200, 10]]), np.uint8([[[130, 131]], [[0, 3]]])
    options = {
        "scale": [1, 0.5],
        "x_zero_point": 10,
        "w_zero_point": [128, 2],
        "y_zero_point": 100,
        "padding": 1,
    }
    assert quantized_conv(x, w, [-470, 4], **options).tolist() == [[200, 10, 0], [197, 0, 102]]
    assert quantized_conv(x, w, [-470, 4], clamp=(100, 199), **options).tolist() == [
        [199, 100, 100],
        [197, 100, 102],
    ]
    assert quantized_conv(x[None][:0], w, scale=1).shape == (0, 2, 1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": X.astype("f4")}, TypeError, "x has dtype float32"),
        ({"w": W.astype("i2")}, TypeError, "w has dtype int16"),
        ({"bias": [0.5, 1]}, TypeError, "bias has dtype float64"),
        ({"bias": [2**31, 0]}, ValueError, "expected int32 values"),
        ({"bias": [1]}, ValueError, "bias has shape"),
        ({"bias": [2**31 - 1, 0]}, OverflowError, "beyond int32"),
        *(({"scale": scale}, ValueError, "scale is") for scale in (0, -1, np.nan, np.inf, 1j)),
        ({"scale": [1, 2, 3]}, ValueError, "scale has shape"),
        ({"x_zero_point": 128}, ValueError, "x_zero_point is 128"),
        ({"x_zero_point": [1, 2]}, ValueError, "x_zero_point has shape"),
        ({"y_zero_point": -1, "dtype": "uint8"}, ValueError, "y_zero_point is -1"),
        ({"w_zero_point": 0.0}, TypeError, "w_zero_point has dtype"),
        ({"clamp": (5, 1)}, ValueError, "clamp is"),
        ({"rounding": "up"}, ValueError, "rounding is 'up'"),
        ({"dtype": "float32"}, ValueError, "dtype is 'float32'"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        quantized_conv(**{"x": X, "w": W, "scale": 1, **change})


def test_the_assert_is_exact_and_names_another_rounding():
    y = quantized_conv(X, W, scale=0.5, rounding="single", dtype="uint8")
    assert assert_quantized_conv(y, X, W, scale=0.5, rounding="single") == 0
    with pytest.raises(AssertionError, match=r"(?s)y\[0, 0\] is 1, expected 0.*exact with rounding='single'"):
        assert_quantized_conv(y, X, W, scale=0.5)
    with pytest.raises(AssertionError, match="has shape"):
        assert_quantized_conv(y[0], X, W, scale=0.5)


@pytest.mark.parametrize("rounding", ["double", slow("single"), slow("nearest_even")])
def test_the_reference_passes(rounding):
    assert (
        check(
            quantized_conv, "quantized", rounding=rounding, layout="channels_last", include="all", **FEW
        ).total
        == 60
    )


def test_the_cases_use_the_range_of_the_result():
    made = cases("quantized", **FEW)
    assert {tuple(a.dtype.name for a in case.arguments()[:2]) for case in made} == {
        ("int8",) * 2,
        ("uint8",) * 2,
        ("uint8", "int8"),
    }
    results = [(case.run(quantized_conv), np.iinfo(case.dtype)) for case in made]
    assert 0.005 < np.mean([np.isin(y, (info.min, info.max)).mean() for y, info in results if y.size]) < 0.2


def changed(**changes):
    return lambda x, w, bias, clamp=None, **k: quantized_conv(x, w, bias, **{"clamp": clamp, **k, **changes})


def pads_with_0(x, w, bias, padding, **k):
    return quantized_conv(np.pad(x, [(0, 0), (0, 0), *padding]), w, bias, **k)


def through(narrow):
    def fn(x, w, bias, scale, y_zero_point, **k):
        sums = narrow(quantized_conv(x, w, bias, scale=1, dtype="int32", **k)).astype(np.float32)
        y = np.rint(sums * scale[:, None, None]) + y_zero_point
        return np.clip(y, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(x.dtype)

    return fn


FAULTS = {
    "other rounding": changed(rounding="double"),
    "wrong padding value": pads_with_0,
    "ignored zero point": changed(w_zero_point=0),
    "ignored clamp": changed(clamp=None),
    "flipped filter": changed(flip=True),
    "one scale": lambda x, w, bias, scale, **k: quantized_conv(x, w, bias, scale=scale[0], **k),
    "ignored bias": lambda x, w, bias, **k: quantized_conv(x, w, **k),
    "no saturation": lambda x, w, bias, **k: quantized_conv(x, w, bias, dtype="int32", **k).astype(x.dtype),
    "16-bit accumulation": through(lambda sums: sums.astype(np.int16)),
}


@pytest.mark.parametrize("cause", [slow(name) if at > 1 else name for at, name in enumerate(FAULTS)])
def test_a_fault_is_named(cause):
    with pytest.raises(AssertionError, match=f"(likely cause|or): {cause}"):
        check(FAULTS[cause], "quantized", **FEW)


def test_only_what_a_kernel_takes_is_varied():
    def symmetric(x, w, bias, scale):
        return quantized_conv(x, w, bias, scale=scale)

    assert "x_zero_point" in check(symmetric, "quantized", dtypes="int8", **FEW).not_varied
    per_tensor = partial(cases, "quantized", quantization=["x_zero_point"], **FEW)
    assert all(
        type(case.options["scale"]) is float and "w_zero_point" not in case.options for case in per_tensor()
    )
