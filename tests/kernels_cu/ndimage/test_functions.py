"""Every function against SciPy. The default run keeps to few kernels, as the emulator must compile each."""

import inspect

import numpy as np
import pytest
import scipy.ndimage
from ml_dtypes import bfloat16

from kernels_cu import ndimage
from kernels_cu.ndimage import chunked, recipes
from tests.kernels_cu.ndimage.against_scipy import MODES, Call, check, draw, image, ours, scrambled
from tests.libraries import has_gpu, slow

FUSED, COLUMNS, ROWS = "separable_fused", "separable_columns", "separable_rows"
DENSE = "correlate", "convolve"
DTYPES = "uint8", "uint16", "int16", "float16", "float32", "float64", "complex64"
RARE_DTYPES = "bool", "int8", "int32", "uint32", "int64", "uint64", "complex128", bfloat16


def seeded(*names):
    return np.random.default_rng(list(repr(names).encode()))


@pytest.mark.parametrize("name", sorted(set(ndimage.__all__) - {"separable_filter"}))
def test_the_signatures_are_scipys(name):
    def listed(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters if each.kind != each.VAR_KEYWORD]

    theirs = listed(scipy.ndimage)
    assert listed(ndimage)[: len(theirs)] == theirs


@pytest.mark.parametrize("name", sorted(set(ndimage.__all__) - {*DENSE}))
def test_drawn_calls_on_float32_images(cuda, name):
    rng = seeded(name)
    for _ in range(12):
        call = draw(rng, name, "float32", shapes=[(19, 45), (33, 12), (40, 310)])
        check(cuda, call._replace(x=np.ascontiguousarray(call.x), arguments=as_lists(call.arguments)))
    assert set(cuda.ran) <= {FUSED, COLUMNS, ROWS}


def as_lists(value):
    return tuple(map(as_lists, value)) if isinstance(value, tuple) else np.asarray(value).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ndimage.__all__)
def test_drawn_calls_of_any_rank_and_strides(cuda, name, dtype):
    rng = seeded(name, dtype)
    for _ in range(3 if has_gpu() else 1):
        check(cuda, draw(rng, name, dtype))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "output"),
    [
        *((dtype, None) for dtype in RARE_DTYPES),
        *(("uint8", output) for output in ("int16", "float32", "float64")),
        ("float64", "float32"),
        ("float32", "int16"),
    ],
)
def test_other_dtypes(cuda, dtype, output):
    x = image(seeded(dtype), (20, 30), dtype)
    # Between passes, SciPy keeps -1 as a bool whose byte is 255, or as a uint64 that float64 cannot hold.
    signed = "int32" if dtype in ("bool", "uint64") else output
    check(cuda, Call("sobel", x, (), {"output": signed, "axis": 0}))
    check(cuda, Call("convolve", x, ([[1, 2, 0], [0, 1, 1]],), {"output": output}))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 3), (21, 37)])
def test_modes_and_origins_with_filters_longer_than_the_image(cuda, mode, shape):
    rng = seeded(mode, shape)
    x, options = image(rng, shape, "float32"), {"mode": mode, "cval": 2.5}
    for origin in (-4, -1), (3, 1), 0:
        w = (rng.random((8, 3)) / 24).tolist()
        for name in DENSE:
            check(cuda, Call(name, x, (w,), {**options, "origin": origin}))
    lines = (rng.random(50) / 50).tolist(), (rng.random(47) / 47).tolist()
    check(cuda, Call("separable_filter", x, (lines,), {**options, "origin": (-25, 23)}))


@pytest.mark.parametrize(
    ("shape", "dtype", "sigma", "kernels"),
    [
        ((70, 600), "float32", (3, 2), [FUSED]),
        slow((2, 20, 100, 3), "uint8", (0, 1, 5, 0), [FUSED]),
        slow((40, 9, 37), "float32", (5, 1, 1), [COLUMNS, FUSED]),
        slow((5, 40, 50), "uint16", (0.3, 1, 2), [FUSED]),
        slow((20, 30, 3), "float32", 1, [FUSED, COLUMNS]),
        ((9, 700), "float32", (0, 9), [ROWS]),
        slow((5000,), "float32", 9, [ROWS]),
        slow((3000, 3), "uint16", (9, 0), [ROWS]),
        slow((37, 300), "float64", 2.3, [FUSED]),
        slow((20, 20, 12), "float16", (1, 1, 0), [COLUMNS, COLUMNS]),
        slow((12, 400), "float32", 40, [COLUMNS, ROWS]),
    ],
)
def test_each_kernel_across_its_blocks(checked_cuda, shape, dtype, sigma, kernels):
    check(checked_cuda, Call("gaussian_filter", image(seeded(), shape, dtype), (sigma,)))
    assert checked_cuda.ran == kernels


@pytest.mark.parametrize(
    ("shape", "dtype", "taps"),
    [
        slow((70, 300), "float32", (5, 3)),
        slow((131, 150), "float32", (8, 5)),
        slow((3, 33, 3), "float64", (4, 11, 1)),
        slow((5, 40, 150), "uint8", (3, 2, 4)),
        slow((30, 90, 3), "int16", (4, 35, 1)),
        slow((3, 4, 5, 6), "uint8", (2, 3, 2, 3)),
        slow((3, 2, 3, 2, 4, 5), "float32", (2, 2, 1, 2, 3, 3)),
    ],
)
def test_dense_filters_across_blocks(checked_cuda, shape, dtype, taps):
    rng = seeded(shape)
    options = {"mode": "constant", "cval": 7}
    check(checked_cuda, Call("correlate", image(rng, shape, dtype), (rng.integers(-2, 3, taps),), options))
    assert set(checked_cuda.ran) <= {ROWS, COLUMNS}


@pytest.mark.parametrize("mode", MODES[:5])
def test_three_short_passes_are_one_launch(cuda, mode):
    options = {"mode": mode, "cval": 2.5, "origin": (-1, 2, 0)}
    check(cuda, Call("uniform_filter", image(seeded(), (4, 21, 37), "float32"), ((3, 5, 4),), options))
    assert cuda.ran == [FUSED]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_pixel_spreads_exactly_as_far_as_in_scipy(cuda, value):
    x = image(seeded(), (40, 60), "float32")
    x[20, 30] = x[0, 59] = value
    cross = [[0, 1, 1e-17], [1, 1, 1], [np.nan, 1, 0]]
    for name, *arguments in [("correlate", cross), ("gaussian_filter", 1.3, 0.0), ("sobel",), ("laplace",)]:
        check(cuda, Call(name, x, tuple(arguments)))
    assert np.count_nonzero(~np.isfinite(ours(cuda, "uniform_filter", x, 3))) == 9 + 4


@pytest.mark.slow
@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_large_filter_runs_on_tensor_cores_unless_it_has_zeros(cuda, has_zeros):
    rng = seeded()
    shape = (2, 700, 900) if has_gpu() else (2, 70, 90)  # A small image is too little work for a whole GPU.
    x, w = image(rng, shape, "float32"), rng.uniform(0.5, 1, (46, 45)) / 2000
    x[0, 3, 5], w[0] = np.nan, w[0] * (not has_zeros)
    check(cuda, Call("convolve", x, (w,), {"axes": (1, 2), "origin": (3, -2)}))
    assert any(name.startswith("toeplitz") for name in cuda.ran) != has_zeros


@pytest.mark.slow
def test_a_filter_beyond_shared_memory_is_summed_in_pieces(cuda):
    x = np.float32(
        seeded().integers(9, size=(9, 20))
    )  # So long a sum in float32 is exact only if it is whole.
    check(cuda, Call("uniform_filter1d", x, (70_001, 0), {"mode": "wrap", "origin": 5}))
    assert cuda.ran.count(COLUMNS) >= 2


def test_integer_means_and_sums_are_exact(cuda):
    flat = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(1, 1, 256, 3).repeat(9, 1).repeat(9, 0)
    for size in 3, 7, 41:
        stack = np.ascontiguousarray(flat.transpose(2, 0, 1, 3))
        np.testing.assert_array_equal(ours(cuda, "uniform_filter", stack, (1, size, size, 1)), stack)
    x = image(seeded(), (2, 20, 30, 3), "uint8")
    check(cuda, Call("separable_filter", x, (([1, -5, 2], [3, 1]),), {"axes": (2, 1)}))
    assert set(cuda.ran) == {FUSED}


@pytest.mark.slow
def test_sums_beyond_float32_are_exact_too(cuda):
    x, w = image(seeded(), (20, 30), "uint16"), np.array([[4001.0, -8001, 4001]] * 3)
    check(cuda, Call("correlate", x, (w,)))


@pytest.mark.parametrize("shape", [(0,), (0, 5), (3, 0, 2), slow(())])
def test_empty_arrays_and_scalars(cuda, shape):
    x = image(seeded(), shape, "float32")
    for name, *arguments in [("gaussian_filter", 1), ("laplace",), ("correlate", np.ones((2,) * len(shape)))]:
        check(cuda, Call(name, x, tuple(arguments)))


@pytest.mark.parametrize("shape", [(20, 30), (9, 20, 30)])
@pytest.mark.parametrize("name", ["gaussian_filter", "gaussian_laplace", "gaussian_gradient_magnitude"])
def test_the_output_may_be_the_input_or_overlap_it(cuda, name, shape):
    function, x = getattr(ndimage, name), image(seeded(), (2 * shape[0], *shape[1:]), "float32")
    expected = ours(cuda, name, x[: shape[0]], 1.5)
    for start in shape[0], 0, 1, shape[0]:
        memory = cuda.to_device(x.copy())
        output = memory[start : start + shape[0]]
        assert function(memory[: shape[0]], 1.5, output=output) is output
        after = x.copy()
        after[start : start + shape[0]] = expected
        np.testing.assert_array_equal(cuda.to_host(memory), after)


@pytest.mark.slow
def test_strided_outputs_and_many_batch_axes(cuda):
    rng = seeded()
    for shape, sigma in [
        ((20, 30), 1),
        ((3, 2, 4, 3, 9, 10), (0, 0, 0, 0, 1, 1)),
        ((9, 10, 11), (1, 0, 2)),
    ] * 3:
        x = scrambled(rng, image(rng, shape, "float32"))
        output = cuda.to_device(scrambled(rng, np.zeros_like(x)))
        ndimage.gaussian_filter(cuda.to_device(x), sigma, output=output)
        np.testing.assert_allclose(cuda.to_host(output), scipy.ndimage.gaussian_filter(x, sigma), atol=1e-6)


@pytest.mark.slow
def test_a_misaligned_input(cuda):
    x = np.ndarray((20, 30), np.float32, np.zeros(2401, np.uint8), 1)
    x[...] = image(seeded(), x.shape, "float32")
    check(cuda, Call("gaussian_filter", x, (1,)))


@pytest.mark.parametrize("moved", [list, np.float32])
def test_changed_weights_are_noticed(cuda, moved):
    x, w = cuda.to_device(np.ones((20, 30), np.float32)), moved([1, 2, 3])
    w = w if moved is list else cuda.to_device(w)
    for total in 6, 7, 8:
        assert np.all(cuda.to_host(ndimage.correlate1d(x, w)) == total)
        w[0] += 1


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "uint16"])
def test_large_odd_images_and_volumes(cuda, dtype):
    for shape in (1501, 2003), (67, 131, 523):
        x = image(seeded(), shape, dtype)
        check(cuda, Call("gaussian_filter", x, (2,)))
        check(cuda, Call("correlate", x, (np.full((3,) * x.ndim, 1 / 32),)))
    assert cuda.ran == [FUSED, ROWS, COLUMNS, FUSED, ROWS]


@pytest.mark.gpu
def test_a_chunk_comes_back_to_where_it_was(cuda, cupy):
    """This needs no Dask. The chunk is the first of two, and has the far end's halo before it."""
    x, modes = image(seeded(), (30, 44), "float32"), ("wrap", "nearest")
    request = recipes.Request(recipes.gaussian_derivatives, (2, 1, modes, 4.0, None, None), 0.0)
    work, chunk = chunked._ChunkFilter(request, x.dtype, None, ((0, 4, 2),)), x[np.arange(-4, 19)]
    expected = ours(cuda, "gaussian_laplace", x, 1, mode=modes)[:15]
    np.testing.assert_array_equal(work(chunk, (0, 0))[4:-4], expected)
    np.testing.assert_array_equal(work(cupy.asarray(chunk), (0, 0))[4:-4].get(), expected)


@pytest.mark.gpu
def test_a_warm_call_can_be_captured_in_a_graph(cuda, cupy):
    x, w = cupy.asarray(image(seeded(), (30, 44), "float32")), cupy.ones((3, 3))
    expected = ndimage.correlate(ndimage.gaussian_filter(x, 2), w).get()
    between, y = cupy.empty_like(x), cupy.empty_like(x)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        ndimage.correlate(ndimage.gaussian_filter(x, 2, output=between), w, y)
        graph = stream.end_capture()
        for sigma in np.linspace(0.5, 1, 300):  # These push the captured weights out of the cache.
            ndimage.gaussian_filter(x, sigma)
        graph.launch(stream)
        np.testing.assert_array_equal(y.get(), expected)


@pytest.mark.gpu
@pytest.mark.huge
def test_more_elements_than_an_int_counts(cuda, cupy):
    x = cupy.zeros((2, 33_000, 33_001), np.uint8)
    corner = image(seeded(), (2, 40, 40), "uint8")
    x[:, -40:, -40:] = cupy.asarray(corner)
    for name, argument in ("uniform_filter", 9), ("correlate", np.ones((1, 2, 2))):
        expected = getattr(scipy.ndimage, name)(corner, argument)
        actual = getattr(ndimage, name)(x, argument)[:, -30:, -30:].get()
        np.testing.assert_array_equal(actual, expected[:, -30:, -30:])
    assert cuda.ran == [COLUMNS, FUSED, ROWS]
