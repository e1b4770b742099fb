"""Each declaration passes the arithmetic that it names, and still finds faults."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

import refconv
from refconv.testing import assert_conv, assert_grad_input, assert_grad_weight, cases, check
from refconv.testing.judge.formats import FP8
from tests.cases import random_array
from tests.libraries import slow
from tests.refconv.testing.planted import forward, tf32

FEW = {"ranks": 2, "max_cases": 36}


def fails(fn, dtypes="float32", precision="full", **family):
    """Whether ``check`` would fail, without the time that its diagnosis takes."""
    for case in cases(dtypes=dtypes, **family):
        try:
            case.verify(case.run(fn), precision=precision)
        except AssertionError:
            return True
    return False


def cut_to(dtype):
    def cut(values):
        with np.errstate(over="ignore"):
            return values.astype(dtype).astype(np.float32)

    return cut


def truncate(bits):
    return lambda values: (values.view(np.uint32) >> 24 - bits << 24 - bits).view(np.float32)


def once(cut):
    def fn(x, w, **g):
        with np.errstate(invalid="ignore"):
            return forward(cut(x), cut(w), **g)

    return fn


def three_products(cut):
    def fn(x, w, **g):
        (x_high, x_low), (w_high, w_low) = ((cut(a), cut(a - cut(a))) for a in (x, w))
        return forward(x_low, w_high, **g) + forward(x_high, w_low, **g) + forward(x_high, w_high, **g)

    return fn


@pytest.mark.parametrize(
    ("fn", "precision", "too_narrow"),
    [
        (once(cut_to(np.float16)), "float16", "tf32"),
        (once(truncate(8)), "bfloat16", "float16"),
        (three_products(truncate(11)), "3xtf32", "full"),
        (three_products(truncate(8)), "3xbf16", "3xtf32"),
        (three_products(cut_to(bfloat16)), "3xbf16", "full"),
        (once(tf32), "tf32", "3xbf16"),
    ],
)
def test_cut_operands(fn, precision, too_narrow):
    assert check(fn, precision=precision, include="wide_range", **FEW).total == 36
    assert fails(fn, precision=too_narrow, include="wide_range", **FEW)


@pytest.mark.slow
def test_a_near_miss_names_its_declaration():
    fn = three_products(cut_to(bfloat16))
    with pytest.raises(AssertionError, match=r"near miss: the errors fit [^\n]*precision='3xbf16'"):
        check(fn, **FEW)
    x, w = random_array((2, 2, 9, 9), "float32"), random_array((4, 2, 1, 1), "float32")
    with pytest.raises(AssertionError, match=r"near miss: the errors fit [^\n]*precision='3xbf16'"):
        assert_conv(fn(x, w, stride=(1, 1), padding=((0, 0),) * 2, dilation=(1, 1), groups=1), x, w)


def test_flushed_subnormals():
    def flush(values):
        return np.where(np.abs(values) < np.finfo(values.dtype).smallest_normal, 0, values).astype(
            values.dtype
        )

    def fn(x, w, **g):
        return flush(forward(flush(x), flush(w), **g))

    assert check(fn, dtypes="float16", flush_subnormals=True, include="wide_range", **FEW).total == 36
    x, w = np.float32([[1e-39, 1e-20, 1]]), np.float32([[[1e30]], [[1e-20]]])
    y = flush(refconv.conv(flush(x), w))
    assert assert_conv(y, x, w, flush_subnormals=True) <= 1
    with pytest.raises(AssertionError):
        assert_conv(y, x, w)
    with pytest.raises(AssertionError):
        assert_conv(y * np.float32(1.00001), x, w, flush_subnormals=True)


def winograd(x, w, tiles, gain=1):
    """F(4, 3) at the points 0, 1, -1, 2, -2 and Inf, with every transformed tile rounded to ``tiles``."""
    points = np.array([0, 1, -1, 2, -2.0])

    def evaluation(count):
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    scale = np.array([4, -6, -6, 24, 24, 1.0])[:, None]
    a, g, b = evaluation(4).T, evaluation(3) / scale, np.linalg.inv(evaluation(6)).T * scale
    height, width = x.shape[2:]
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (1, 1 + -height % 4), (1, 1 + -width % 4)])
    d = sliding_window_view(padded, (6, 6), axis=(2, 3))[:, :, ::4, ::4]
    u, v = (cut_to(tiles)(t) for t in (g @ w.astype(float) @ g.T, b.round() @ d @ b.round().T))
    m = cut_to(tiles)(np.einsum("kcij,ncpqij->nkpqij", u, v))
    y = (a @ m @ a.T).transpose(0, 1, 2, 4, 3, 5).reshape(len(x), len(w), -1, m.shape[3] * 4)
    return (gain * y[:, :, :height, :width]).astype(x.dtype)


THREE = {"taps": (3, 3), "paddings": 1, "strides": 1, "dilations": 1, "groups": 1}


@pytest.mark.parametrize(
    ("dtype", "max_cases"),
    [("bfloat16", 20), *(slow(name, 100) for name in ("float32", "float16", "bfloat16"))],
)
def test_winograd(dtype, max_cases):
    family = {**THREE, "dtypes": dtype, "max_cases": max_cases, "precision": "transform"}
    report = check(partial(winograd, tiles=dtype), **family)
    assert report.total == max_cases
    assert fails(lambda x, w: winograd(x, w[..., ::-1, ::-1], dtype), **family)


@pytest.mark.slow
def test_an_undeclared_winograd_is_a_near_miss():
    with pytest.raises(AssertionError, match=r"near miss: [^\n]*precision='transform'"):
        check(partial(winograd, tiles="float32"), max_cases=40, **THREE)


@pytest.mark.parametrize("precision", ["transform", "fft", "tf32", "3xbf16"])
def test_no_declaration_hides_a_gain(precision):
    def fn(x, w):
        return (refconv.conv(x, w, padding=1, dtype=float) * 1.03).astype(bfloat16)

    assert fails(fn, dtypes="bfloat16", precision=precision, max_cases=40, **THREE)


@pytest.mark.slow
def test_a_gain_shows_even_through_winograds_noise():
    with pytest.raises(AssertionError, match=r"wrong in its scale: on average it is 1\.0[2-4]"):
        check(
            partial(winograd, tiles=bfloat16, gain=1.03),
            dtypes="bfloat16",
            precision="transform",
            max_cases=200,
            **THREE,
        )


def test_a_kernel_that_is_exact_elsewhere_may_not_lose_a_term():
    def fn(x, w):
        y = refconv.conv(x, w, padding=1)
        y[0, 0, -1, -1] -= x[0, 0, -1, -1] * w[0, 0, 1, 1] * (y.size > 100)
        return y

    assert fails(fn, dtypes="bfloat16", precision="transform", max_cases=40, **THREE)


def fft(x, w):
    return signal.fftconvolve(
        x[:, None], np.flip(w, range(2, w.ndim))[None], "full", range(3, x.ndim + 1)
    ).sum(2)


@pytest.mark.parametrize("dtype", ["float32", slow("float64"), slow("complex64")])
def test_an_fft(dtype):
    family = {"paddings": "full", "include": "wide_range", "dtypes": dtype, "max_cases": 40, "ranks": (1, 2)}
    assert check(fft, precision="fft", **family).worst < 0.5
    assert fails(
        lambda x, w: fft(x, w) * x.dtype.type(1.001),
        precision="fft",
        strides=1,
        dilations=1,
        groups=1,
        **family,
    )


@pytest.mark.parametrize("sample", [None, 30])
@pytest.mark.parametrize("shape", ["spike", "constant", "tone", "nan"])
def test_an_ffts_error_reaches_elements_far_from_its_cause(shape, sample):
    x, w = np.ones((1, 1, 30_011), np.float32), np.hanning(257).astype(np.float32)[None, None]
    x[..., 5000] = {"spike": 1e8, "nan": np.nan}.get(shape, 1)
    x *= np.cos(0.01 * np.arange(x.size)) if shape == "tone" else 1
    assert assert_conv(fft(x, w), x, w, padding="full", precision="fft", sample=sample) <= 1


@pytest.mark.parametrize("fp8", FP8, ids=str)
@pytest.mark.parametrize("sample", [None, 20])
def test_fp8_operands_and_results(fp8, sample):
    x, w, dy = (random_array(shape, "float32").astype(fp8) for shape in ((2, 3, 6), (4, 3, 3), (2, 4, 4)))
    wide = [array.astype(np.float32) for array in (x, w, dy)]
    y = refconv.conv(*wide[:2])
    assert assert_conv(y, x, w, sample=sample) <= 1
    assert assert_conv(y.astype(fp8), x, w, sample=sample) <= 1
    assert assert_conv(y.astype(fp8).astype(np.float32), x, w, dtype=fp8, sample=sample) <= 1
    assert (
        assert_grad_input(refconv.conv_grad_input(wide[2], wide[1], x.shape).astype(fp8), dy, w, x.shape) <= 1
    )
    assert (
        assert_grad_weight(refconv.conv_grad_weight(wide[2], wide[0], w.shape), dy, x, w.shape, sample=sample)
        <= 1
    )
    for wrong in ((y * 1.3).astype(fp8), y.astype(fp8).astype(np.float32)):
        with pytest.raises(AssertionError, match="is wrong in"):
            assert_conv(wrong, x, w, sample=sample)


@pytest.mark.parametrize("fp8", FP8, ids=str)
def test_fp8_may_saturate_or_overflow(fp8):
    largest = float(ml_dtypes.finfo(fp8).max)
    x, w = np.float32([[largest, -largest]]), np.float32([[[4]]])
    for y in (x, 4 * x):
        assert assert_conv(y.astype(fp8), x, w) <= 1
    for y, operand in ((-x, x), (4 * x, x / 8), (x, x / 8)):
        with pytest.raises(AssertionError):
            assert_conv(y.astype(fp8), operand, w)


def test_pytorchs_fp8(torch):
    x, w = (
        torch.tensor(random_array(shape, "float32")).to(torch.float8_e4m3fn)
        for shape in ((2, 3, 6), (4, 3, 3))
    )
    y = torch.nn.functional.conv1d(x.float(), w.float())
    assert 0 < assert_conv(y.to(torch.float8_e5m2), x, w) <= 1
