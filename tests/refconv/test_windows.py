"""Memory follows the data that the windows meet, and not the padding or what a stride skips."""

import tracemalloc

import numpy as np
import pytest

import refconv
from refconv import algorithms, padding, windows
from refconv.problem import ConvProblem
from tests.cases import PASSES, IndependentCase, random_array
from tests.peers import assert_same, scipy_pass


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("size", "taps", "dilation"), [(8, 3, 2**31 - 1), (8, 3, 10**30), (200, 31, 1000), (200, 5, 200)]
)
def test_a_dilation_beyond_the_image_leaves_the_centre_tap(size, taps, dilation):
    x, w = random_array((1, size, size)), random_array((1, 1, taps, taps))
    centre = 0, 0, taps // 2, taps // 2

    def passes():
        y, pullback = refconv.conv_vjp(x, w, dilation=dilation, padding="same")
        return y, *pullback(x)[:2]

    (y, dx, dw), peak = peak_bytes(passes)
    assert peak < 10e6
    assert_same(y, x * w[centre])
    assert_same(dx, y)
    assert np.count_nonzero(dw) == 1
    assert dw[centre] == pytest.approx((x * x).sum())


def test_a_padding_mode_and_a_matrix_need_no_padded_image_either():
    x, w = random_array((1, 8, 8)), random_array((1, 1, 3, 3))
    options = {"padding": "same", "padding_mode": "circular"}
    expected = refconv.conv(x, w, **options)
    assert_same(refconv.conv(x, w, dilation=2**31 + 1, **options), expected)
    assert_same(refconv.as_matrix(w, x.shape, dilation=2**31 + 1, **options) @ x.ravel(), expected.ravel())


@pytest.mark.parametrize(
    ("options", "depth", "out"),
    [
        ({"groups": 1024, "stride": 100}, 1, 20),
        ({"stride": 500}, 1024, 4),
        ({"padding": -998, "padding_mode": "reflect"}, 1024, 2),
    ],
)
def test_what_is_skipped_is_never_copied(options, depth, out):
    x = np.broadcast_to(np.uint8(2), (1, 1024, 2000, 2000))
    w = np.ones((1024 // depth, depth, 3, 3), np.uint8)
    y, peak = peak_bytes(lambda: refconv.conv(x, w, **options))
    assert peak < 10e6
    assert np.array_equal(y, np.full((1, len(w), out, out), 18 * depth))


@pytest.mark.parametrize("seed", range(40))
def test_sparse_windows_in_many_boxes_of_taps(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(windows, "_GROWTH", 1)
        monkeypatch.setattr(windows, "_SMALL", 0)
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 3
    highs = (30, 4, 14, 14) if rank < 3 else (9, 3, 8, 6)
    size, taps, stride, dilation = (rng.integers(1, high, rank).tolist() for high in highs)
    spans = [(count - 1) * step + 1 for count, step in zip(taps, dilation)]
    lows = rng.integers(-4, highs[0], rank).tolist()
    geometry = {
        "stride": tuple(stride),
        "dilation": tuple(dilation),
        "padding": [(low, max(span - n - low, 0)) for low, span, n in zip(lows, spans, size)],
        "padding_mode": padding.MODES[seed % 5],
        "groups": 2,
    }
    shapes = (2, 2, *size), (4, 1, *taps)
    case = IndependentCase(*shapes, **geometry)
    for op in PASSES:
        arguments = case.arguments(op)
        expected = scipy_pass(op, case, *arguments)
        for algorithm in algorithms.applicable(ConvProblem.from_shapes(*shapes, **geometry)):
            assert_same(case.run(refconv, op, *arguments, algorithm=algorithm), expected)
