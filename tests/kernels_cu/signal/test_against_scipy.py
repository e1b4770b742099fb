"""Seeded draws of every function and argument, against SciPy."""

import inspect

import numpy as np
import pytest
import scipy.signal

from kernels_cu import signal
from kernels_cu.signal import polyphase, windowed
from tests.kernels_cu.passes import budget
from tests.libraries import has_gpu

MODES = "full", "same", "valid"
MORE_DTYPES = "float64", "complex64", "complex128", "int64", "uint8", "int16"
DTYPES = ["float32", *(pytest.param(dtype, marks=pytest.mark.gpu) for dtype in MORE_DTYPES)]
SLOW_TOO = [*DTYPES[:2], pytest.param("complex64", marks=pytest.mark.slow), *DTYPES[3:]]


def draw(rng, shape, dtype):
    """Every other array is a view that runs backwards through a larger one."""
    step = int(rng.choice([1, -2]))
    values = 40 * rng.normal(size=(2, *shape[:-1], abs(step) * shape[-1]))
    values = values[0] + 1j * values[1] if "complex" in str(dtype) else values[0]
    return (values if np.dtype(dtype).kind in "fc" else values.astype(int)).astype(dtype)[..., ::step]


def assert_same(cuda, name, *arguments, exactly=None, **options):
    """The same shape, dtype and values, or the same kind of error. ``exactly`` holds SciPy's own options."""
    moved = [cuda.to_device(each) if isinstance(each, np.ndarray) else each for each in arguments]
    try:
        expected = getattr(scipy.signal, name)(*arguments, **options | (exactly or {}))
    except (ValueError, TypeError, IndexError) as error:
        with pytest.raises(type(error)):
            getattr(signal, name)(*moved, **options)
        return False
    result = getattr(signal, name)(*moved, **options)
    assert result.flags.c_contiguous
    result, case = (
        cuda.to_host(result),
        f"{name} of {[np.shape(each) or each for each in arguments]}, {options}",
    )
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype), case
    if expected.dtype.kind in "fc":
        allowed = 40 * np.finfo(expected.dtype).eps * max(np.abs(expected).max(initial=0), 1600)
        np.testing.assert_allclose(result, expected, rtol=0, atol=allowed, err_msg=case)
    else:
        np.testing.assert_array_equal(result, expected, err_msg=case)
    return True


def shapes(rng, rank):
    sizes = [1, 2, 3, 4] if rank > 2 else [1, 2, 4, 5, 9, 14]
    return [tuple(int(size) for size in rng.choice(sizes, rank)) for _ in range(2)]


@pytest.fixture
def one_kernel(monkeypatch, request):
    """Under ``"auto"`` each small filter compiles a kernel, so only float32 on a GPU gets that."""
    if not has_gpu() or "float32" not in request.node.name:
        for module in windowed, signal.convolutions:
            monkeypatch.setattr(
                module, "conv", lambda *a, conv=module.conv, **k: conv(*a, **k, algorithm="direct")
            )


@pytest.mark.usefixtures("one_kernel")
@pytest.mark.parametrize("dtype", SLOW_TOO)
@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_convolve_and_correlate(cuda, name, dtype):
    rng, ran = np.random.default_rng(1), 0
    for _ in range(30):
        a, b = (draw(rng, shape, dtype) for shape in shapes(rng, rng.integers(1, 6)))
        options = {"mode": str(rng.choice(MODES)), "method": str(rng.choice(["auto", "direct", "fft"]))}
        ran += assert_same(cuda, name, a, b, exactly={"method": "direct"}, **options)
    assert ran > 20


@pytest.mark.usefixtures("one_kernel")
@pytest.mark.parametrize("dtype", SLOW_TOO)
@pytest.mark.parametrize("name", ["fftconvolve", "oaconvolve"])
def test_axes_make_batches_of_pairs(cuda, name, dtype):
    rng, ran = np.random.default_rng(2), 0
    for _ in range(40):
        rank = int(rng.integers(1, 6))
        first, second = shapes(rng, rank)
        axes = [
            int(axis) - rank * int(rng.integers(2)) for axis in rng.permutation(rank)[: rng.integers(1, 5)]
        ]
        convolved = {axis % rank for axis in axes}
        second = [
            m if axis in convolved or 1 in (n, m) else n for axis, (n, m) in enumerate(zip(first, second))
        ]
        a, b = draw(rng, first, dtype), draw(rng, second, dtype)
        ran += assert_same(cuda, name, a, b, str(rng.choice(MODES)), axes)
    assert ran > 30


@pytest.mark.usefixtures("one_kernel")
@pytest.mark.parametrize("dtype", SLOW_TOO)
@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
def test_boundaries_in_2d(cuda, name, dtype):
    rng, ran = np.random.default_rng(3), 0
    for _ in range(budget(30, 60)):
        a, b = (draw(rng, shape, dtype) for shape in shapes(rng, 2))
        boundary, fillvalue = str(rng.choice(["fill", "wrap", "symm"])), [0, 3][rng.integers(2)]
        ran += assert_same(cuda, name, a, b, str(rng.choice(MODES)), boundary, fillvalue)
    assert ran > 20


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("first", "second", "axes"),
    [
        ((9000,), (700,), None),
        ((600,), (5000,), None),
        ((3, 4000), (3, 900), 1),
        ((3000, 3), (800, 1), 0),
        ((90, 100), (40, 41), None),
        pytest.param((20, 25, 30), (7, 6, 5), None, marks=pytest.mark.gpu),
    ],
)
def test_large_filters_take_the_fft(cuda, first, second, axes, dtype):
    rng, times = np.random.default_rng(4), budget(round(64 ** (1 / len(first))), 1)
    a, b = (
        draw(rng, [size * times if size > 3 else size for size in shape], dtype) for shape in (first, second)
    )
    for mode in MODES:
        assert assert_same(cuda, "fftconvolve", a, b, mode, axes)
    assert "fft_product" in cuda.ran


@pytest.mark.usefixtures("one_kernel")
def test_direct_sums_keep_a_nan_to_its_window(cuda):
    x = np.ones(3000, np.float32)
    x[1500] = np.nan
    y = cuda.to_host(signal.convolve(cuda.to_device(x), np.ones(500, np.float32), method="direct"))
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(y)), np.arange(1500, 2000))


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize(
    ("size", "taps"), [(5, 2), (3000, 100), pytest.param(2**22, 8, marks=pytest.mark.slow)]
)
def test_short_filters_and_small_problems_get_direct_sums(cuda, name, size, taps):
    x, w = np.arange(size, dtype=np.float32) % 100, np.ones(taps, np.float32)
    x[1] = np.nan
    y = cuda.to_host(getattr(signal, name)(cuda.to_device(x), w))
    np.testing.assert_array_equal(y, np.convolve(x, w))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "taps"), [((budget(2**20, 20_000),), (1000,)), (budget((600, 700), (60, 70)), (40, 40))]
)
def test_a_long_filter_gets_the_fft_by_default(cuda, shape, taps):
    rng = np.random.default_rng(9)
    assert assert_same(cuda, "convolve", draw(rng, shape, "f4"), draw(rng, taps, "f4"), mode="same")
    assert "fft_product" in cuda.ran


@pytest.mark.slow
@pytest.mark.parametrize(("largest", "takes_fft"), [(2**14, True), (2**40, False)])
def test_integers_take_the_fft_only_where_it_is_exact(cuda, monkeypatch, largest, takes_fft):
    monkeypatch.setattr(windowed, "_MANY_PRODUCTS", 0)
    a, b = (
        np.random.default_rng(size).integers(-largest, largest, size) for size in (budget(90_000, 5000), 3000)
    )
    assert assert_same(cuda, "convolve", a, b, method="fft", exactly={"method": "direct"})
    assert ("fft_product" in cuda.ran) == takes_fft


@pytest.mark.gpu
@pytest.mark.usefixtures("one_kernel")
@pytest.mark.parametrize("name", ["convolve", "fftconvolve", "upfirdn"])
@pytest.mark.parametrize(
    "pair", ["f4 f8", "i1 f4", "u1 i1", "i4 c8", "f2 f4", "f4 c8", "? f4", "u8 i8", "c8 f8", "i2 i2"]
)
def test_mixed_dtypes(cuda, name, pair):
    rng = np.random.default_rng(5)
    a, b = (
        np.abs(draw(rng, (size,), "int8") // 4).astype(dtype) for size, dtype in zip((30, 7), pair.split())
    )
    moved = getattr(signal, name)(cuda.to_device(a), cuda.to_device(b))
    expected = getattr(scipy.signal, name)(a, b)
    assert moved.dtype == expected.dtype
    np.testing.assert_allclose(cuda.to_host(moved), expected, atol=1e-3)


@pytest.mark.parametrize("dtype", SLOW_TOO)
@pytest.mark.parametrize("mode", polyphase.MODES)
def test_upfirdn(checked_cuda, mode, dtype):
    rng = np.random.default_rng(6)
    for number in range(budget(30, 8)):
        shape = [(int(rng.integers(2, 3000)),), (3, 700), (4, 3, 5), (9, 2)][number % 4]
        up, down = (int(rng.choice([1, 1, 2, 3, 8, 10, 147])) for _ in range(2))
        h = draw(rng, (int(rng.choice([1, 2, 7, 40, 90])),), dtype)
        x, axis = draw(rng, shape, dtype), int(rng.integers(-len(shape), len(shape)))
        assert assert_same(checked_cuda, "upfirdn", h, x, up, down, axis, mode, 2.5)
    assert {"resample", "resample_rows"} == set(checked_cuda.ran)


@pytest.mark.parametrize("dtype", DTYPES)
def test_resample_poly(checked_cuda, dtype):
    rng = np.random.default_rng(7)
    backgrounds = ["mean", "median", "minimum", "maximum"] if np.dtype(dtype).kind == "f" else ["mean"]
    for padtype in 2 * [*polyphase.MODES, *backgrounds]:
        x = draw(rng, [(900,), (30, 4), (2, 400)][rng.integers(3)], dtype)
        up, down = (int(rng.choice([1, 2, 3, 4, 21])) for _ in range(2))
        taps = rng.normal(size=rng.integers(1, 30)).astype(np.float32)
        window = [("kaiser", 5.0), "hamming", taps][rng.integers(3)]
        options = {"window": window, "padtype": padtype, "cval": 3 if padtype == "constant" else None}
        assert assert_same(checked_cuda, "resample_poly", x, up, down, int(np.argmax(x.shape)), **options)


def test_a_window_may_have_an_array_as_its_parameter(cuda):
    x = draw(np.random.default_rng(10), (50,), "float32")
    assert assert_same(cuda, "resample_poly", x, 2, 3, window=("kaiser", np.array(5.0)))


def test_a_warp_shares_the_taps_when_no_tile_fits(checked_cuda):
    rng = np.random.default_rng(8)
    assert assert_same(
        checked_cuda, "upfirdn", draw(rng, (300,), "float32"), draw(rng, (40_000,), "float32"), 2, 9999
    )
    assert checked_cuda.ran == ["resample"]


ROW, SQUARE = np.ones(4, np.float32), np.ones((3, 3), np.float32)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("convolve", (ROW, SQUARE)),
        ("convolve", (ROW, ROW, "wide")),
        ("convolve", (ROW, ROW, "full", "winograd")),
        ("convolve", (ROW, ROW[:0], "full", "direct")),
        ("correlate", (SQUARE[:2], SQUARE[:, :2], "valid")),
        ("correlate", (ROW, ROW, 1)),
        ("fftconvolve", (SQUARE, SQUARE[:2], "full", 1)),
        ("fftconvolve", (SQUARE, SQUARE, "full", 2)),
        ("fftconvolve", (SQUARE, SQUARE, "full", (0, -2))),
        ("fftconvolve", (SQUARE, SQUARE, "full", 0.5)),
        ("oaconvolve", (SQUARE, SQUARE[:2], "full", ())),
        ("convolve2d", (ROW, ROW)),
        ("convolve2d", (SQUARE, SQUARE, "full", "reflect")),
        ("convolve2d", (SQUARE, SQUARE, "full", "fill", [1, 2])),
        ("upfirdn", (SQUARE, ROW)),
        ("upfirdn", (ROW[:0], ROW)),
        ("upfirdn", (ROW, ROW, 0)),
        ("upfirdn", (ROW, ROW, 1, 1, 1)),
        ("upfirdn", (ROW, ROW, 1, 1, 0, "mean")),
        ("resample_poly", (ROW, 1.5, 1)),
        ("resample_poly", (ROW, 1, 0)),
        ("resample_poly", (ROW, 1, 2, 0, SQUARE)),
        ("resample_poly", (ROW, 1, 2, 0, "no window")),
        ("resample_poly", (ROW, 1, 2, 0, "hann", "mirror")),
        ("resample_poly", (ROW, 1, 2, 0, "hann", "mean", 1)),
    ],
)
def test_bad_arguments_raise_what_scipy_raises(cuda, name, arguments):
    assert not assert_same(cuda, name, *arguments)
    assert not cuda.ran


def test_scalars_and_empty_arrays(cuda):
    two = np.array(2, np.complex64) + np.array(1j, np.complex64)
    for name in "convolve", "correlate", "fftconvolve":
        result = getattr(signal, name)(cuda.to_device(np.asarray(two)), two)
        assert complex(result) == getattr(scipy.signal, name)(two, two)
    assert assert_same(cuda, "fftconvolve", ROW, ROW[:0])
    assert assert_same(cuda, "upfirdn", ROW, ROW[:0])
    assert assert_same(cuda, "resample_poly", SQUARE[:0], 2, 3)
    assert assert_same(cuda, "resample_poly", SQUARE[:, :0], 2, 3)


def test_the_signatures_are_scipys():
    for name in signal.__all__:
        ours, theirs = (
            inspect.signature(getattr(module, name)).parameters for module in (signal, scipy.signal)
        )
        assert [(p.name, p.default) for p in ours.values()] == [(p.name, p.default) for p in theirs.values()]


@pytest.mark.parametrize(("dtype", "value"), [("f4", 1j), ("u1", 256), ("u1", -1), ("i4", np.nan)])
def test_a_fillvalue_must_fit_the_result(cuda, dtype, value):
    with pytest.raises(ValueError, match=f"fillvalue is {value}"):
        signal.convolve2d(cuda.to_device(SQUARE.astype(dtype)), SQUARE.astype(dtype), fillvalue=value)
