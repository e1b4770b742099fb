"""CUDA im2col: its results, its chunks, what it leaves uncopied, and the matrix product under it."""

import math
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import kernels_cu
import refconv
from kernels_cu.algorithms.im2col import launches as im2col
from kernels_cu.algorithms.im2col.steps import multiplies
from kernels_cu.dispatch import planner
from kernels_cu.engine import cuda_engine
from kernels_cu.runtime import cublas
from kernels_cu.runtime.emulator import Emulator
from kernels_cu.runtime.gemm import Gemm, Stored
from refconv import testing
from tests.cases import ASSERTS, OPS
from tests.kernels_cu.passes import (
    LAYOUTS,
    PASSES,
    SMALL_FEATURES,
    arguments_of,
    budget,
    planned,
    random_problem,
)
from tests.libraries import slow, staggered


def make(x_shape, w_shape, dtype, layout, **options):
    """The shapes are channels-first. The data are small integers, whose sums are exact in any order."""
    if layout == "channels_last":
        x_shape, w_shape = ((shape[0], *shape[2:], shape[1]) for shape in (x_shape, w_shape))
    return random_problem("im2col", x_shape, w_shape, dtype, integers=True, layout=layout, **options)


def assert_exact(cuda, op, x, w, dy, options, **more):
    arguments = arguments_of(op, x, w, dy)
    got, expected = (getattr(lib, OPS[op])(*arguments, **options, **more) for lib in (cuda, refconv))
    assert got.dtype == expected.dtype
    assert np.array_equal(got, expected)


@pytest.fixture
def set_cap(monkeypatch):
    def set_cap(size):
        monkeypatch.setattr(im2col, "WORKSPACE_BYTES", size)
        planner.plan.cache_clear()
        cuda_engine.replays.clear()

    forget = planner.plan.cache_clear
    yield set_cap
    forget()


def assert_conforms(cuda, op, **family):
    """Every case runs, on matrix products."""

    def fn(*arguments, **options):
        before = len(cuda.gemms) + cuda.ran.count("col2im")
        result = getattr(kernels_cu, OPS[op])(*arguments, **options | fixed)
        assert len(cuda.gemms) + cuda.ran.count("col2im") > before or not arguments[0].size
        return result

    fixed = {"algorithm": "im2col", **{key: family[key] for key in ("layout", "precision") if key in family}}
    report = testing.check(fn, op, to_device=cuda.to_device, **family)
    assert not any(report.skipped.values())
    assert cuda.gemms
    assert (
        {"im2col", "col2im"}
        <= set(cuda.ran)
        <= {"im2col", "col2im", "copy", "transpose", "fold", "sum_partials"}
    )


@staggered(2, op=OPS, layout=LAYOUTS)
def test_conformance(checked_cuda, op, layout):
    features = [name for name in SMALL_FEATURES if name != "padding_modes"]
    assert_conforms(
        checked_cuda, op, layout=layout, dtypes="float16", include=features, max_cases=budget(200, 20)
    )


@pytest.mark.slow
@staggered(2, pytest.mark.gpu, op=OPS, layout=LAYOUTS)
def test_conformance_on_everything(cuda, op, layout):
    dtypes = ["float32", "bfloat16", "complex64"]
    assert_conforms(cuda, op, layout=layout, dtypes=dtypes, include="all", max_cases=budget(600, 60))


@pytest.mark.slow
@pytest.mark.parametrize("op", PASSES)
def test_conformance_with_tf32(cuda, op):
    assert_conforms(cuda, op, precision="tf32", max_cases=budget(100, 20))
    assert all(gemm.tf32 for gemm in cuda.gemms)


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "options", "cap"),
    [
        ((7, 8, 5, 6), (8, 8, 3, 3), {"padding": 1}, 20_000),
        ((2, 8, 11, 12), (8, 4, 3, 2), {"padding": 2, "dilation": (2, 1), "groups": 2}, 8_000),
        ((2, 3, 5, 6, 7), (5, 3, 2, 3, 3), {"padding": 1, "stride": (1, 2, 1)}, 3_000),
        ((1, 2, 300), (3, 2, 2), {"padding": [(-9, 30)], "stride": 5}, 200),
        ((9, 8, 3, 5), (4, 4, 1, 1), {"groups": 2}, 3_000),
        ((2, 8, 9, 5), (4, 8, 1, 1), {}, 600),
    ],
    ids=["whole images", "rows", "parts of rows", "holes", "pointwise images", "pointwise rows"],
)
def test_chunks_stay_under_the_cap(checked_cuda, set_cap, op, layout, x_shape, w_shape, options, cap):
    x, w, dy, options = make(x_shape, w_shape, "float16", layout, **options)
    x, dy = x * 67, dy * 5  # Sums then need more than 16 bits.
    bias = np.arange(w.shape[0], dtype=np.float16)
    epilogue = {"bias": bias, "residual": dy, "activation": "relu"} if op == "forward" else {}
    assert_exact(checked_cuda, op, x, w, dy, options, **epilogue)
    unchunked = len(checked_cuda.gemms)

    set_cap(cap)
    assert_exact(checked_cuda, op, x, w, dy, options, **epilogue)
    assert len(checked_cuda.gemms) - unchunked > unchunked
    padded_w = 4 * (w.size + 7 * len(w))
    workspace = checked_cuda.explain(x, w, op, **options).workspace_bytes
    assert workspace - cublas.SCRATCH_BYTES <= cap + 2 * padded_w


@pytest.mark.parametrize("op", PASSES)
def test_a_column_may_exceed_the_cap(checked_cuda, set_cap, op):
    set_cap(1)
    assert_exact(checked_cuda, op, *make((2, 3, 4), (2, 3, 3), "float16", "channels_first", padding=1))
    assert len(checked_cuda.gemms) >= 8


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("groups", [1, 2])
def test_a_pointwise_filter_copies_nothing(cuda, layout, groups):
    problem = make((3, 70, 5, 7), (6, 70 // groups, 1, 1), "float32", layout, groups=groups)
    assert_exact(cuda, "forward", *problem)
    assert cuda.ran == []
    assert len(cuda.gemms) == (groups if layout == "channels_first" else 1)
    for op in PASSES[1:]:
        assert_exact(cuda, op, *problem)
    assert cuda.ran == ["col2im", "col2im"]


@pytest.mark.parametrize(
    ("channels", "offset", "size", "width"), [(16, 0, 16, 4), (12, 0, 8, 4), (16, 1, 2, 1)]
)
def test_accesses_are_as_wide_as_channels_and_alignment_allow(checked_cuda, channels, offset, size, width):
    x, w, dy, options = make((2, channels, 5, 4), (8, channels, 2, 2), "float16", "channels_last")
    x, dy = (np.append(array.flat[:offset], array)[offset:].reshape(array.shape) for array in (x, dy))
    assert_exact(checked_cuda, "forward", x, w, dy, options, residual=dy)
    entries = [launch.kernel.entry for launch in checked_cuda.launches]
    assert entries == [f"im2col<{size}>", f"col2im<__half, __half, {width}>"]


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_integers_are_multiplied_exactly_without_cublas(cuda, set_cap, op, layout):
    set_cap(4_000)
    x, w, dy, options = make((3, 4, 5, 4), (6, 2, 2, 3), "int64", layout, groups=2, padding=1)
    assert_exact(cuda, op, x * (2**27 + 1), w * (2**26 + 1), dy * (2**26 + 3), options)
    assert "plain_gemm" in cuda.ran
    assert not cuda.gemms


@pytest.mark.parametrize(("arch", "plain"), [("sm_75", True), ("sm_80", False)])
def test_bfloat16_goes_to_cublas_where_the_gpu_has_it(arch, plain):
    x, w, _, options = make((2, 4, 5), (3, 4, 2), "bfloat16", "channels_first")
    with kernels_cu.emulate(arch):
        launches = kernels_cu.explain(x, w, **options).launches
    assert any(launch.kernel.startswith("plain_gemm") for launch in launches) == plain


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("dtype", ["float32", slow("float16"), slow("bfloat16"), slow("float64")])
def test_subnormals_are_kept(cuda, op, dtype):
    x, w, dy, options = make((2, 16, 6, 6), (16, 16, 3, 3), dtype, "channels_last", padding=1)
    tiny = np.ones(1, f"u{x.itemsize}").view(x.dtype)
    x, dy = (x * tiny, dy) if op == "forward" else (x, dy * tiny)
    assert (x if op == "forward" else dy).astype(float).any()
    assert_exact(cuda, op, x, w, dy, options)


@pytest.mark.parametrize("op", PASSES)
def test_positions_beyond_32_bits(cuda, op):
    """At either stride, only the second of three outputs meets x."""
    *operands, options = make((2, 2, 9), (3, 2, 3), "float32", "channels_first", padding=19, stride=20)
    arguments = arguments_of(op, *operands)
    result = getattr(cuda, OPS[op])(*arguments, **options | {"padding": 2**33 - 1, "stride": 2**33})
    assert np.array_equal(result, getattr(refconv, OPS[op])(*arguments, **options))
    assert cuda.gemms


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("taps", [1, 3])
def test_a_repeated_call_is_replayed_on_its_own_arrays(cuda, set_cap, monkeypatch, op, layout, taps):
    set_cap(2_000)
    made, plan = [], planner.plan
    monkeypatch.setattr(planner, "plan", lambda *arguments: (made.append(1), plan(*arguments))[1])
    for seed in range(3):
        assert_exact(cuda, op, *make((4, 3, 6, 6), (5, 3, taps, taps), "float32", layout, seed=seed))
    assert len(made) == 1
    assert len(cuda.gemms) >= 6


def test_the_copies_and_the_products_can_be_told_apart():
    plan = planned("forward", (2, 3, 9), (4, 3, 3), "float32", algorithm="im2col")
    assert [multiplies(step) for step in plan.steps] == [False, True, False]
    assert [launch.kernel.name for launch in plan.launches] == ["im2col", "col2im"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("batch", [1, 2])
def test_gemm_follows_offsets_strides_and_transposes(cuda, dtype, batch):
    if dtype == "bfloat16" and cuda.backend.device.capability < 80:
        dtype = "float16"
    wide = np.promote_types("float32", "float16" if dtype == "bfloat16" else dtype)
    unit = 1 + 2j if wide.kind == "c" else 1
    a, b = (np.arange(math.prod(shape)).reshape(shape) % 7 * unit for shape in ((2, 3, 6), (5, 4)))
    expected = np.full((2, 5, 4), np.nan, wide)
    c = cuda.to_device(expected.copy())
    # In BLAS's terms, a row-major array holds its own transpose.
    gemm = Gemm(np.dtype(dtype), batch, 3, 5, 4, Stored(1, 6, 18, True), Stored(0, 4, 0), Stored(1, 4, 20))
    operands = [cuda.to_device(array.astype(dtype)) for array in (a, b)]
    for times, step in enumerate((gemm, replace(gemm, accumulate=True)), 1):
        cuda.backend.gemm(step, *operands, c)
        expected[:batch, :, 1:] = times * b @ a[:batch, :, 1:5].mT
        np.testing.assert_array_equal(cuda.to_host(c), expected)


def test_the_emulator_refuses_what_cublas_cannot_do():
    square = Stored(0, 4, 0)
    gemm = Gemm(np.dtype("float16"), 1, 4, 4, 4, square, square, square)
    for change, message in (
        ({"a": Stored(0, 3, 0)}, "leading dimension of a"),
        ({"n": 5, "b": Stored(0, 4, 0, True)}, "leading dimension of b"),
        ({"c": Stored(0, 4, 0, True)}, "c is transposed"),
        ({"k": 2**31}, "expected sizes"),
    ):
        with pytest.raises(ValueError, match=message):
            replace(gemm, **change)
    half, single = np.ones(16, "float16"), np.ones(16, "float32")
    with pytest.raises(TypeError, match="expected an aligned float32"):
        Emulator().gemm(gemm, half, half, half.copy())
    with pytest.raises(ValueError, match="outside its array"):
        Emulator().gemm(replace(gemm, b=Stored(1, 4, 0)), half, half, single)


def test_missing_cublas_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda", None)
    with pytest.raises(ImportError, match=r"needs cuBLAS.*pip install"):
        cublas._library.__wrapped__()


@pytest.mark.gpu
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("taps", "groups"), [(1, 1), (3, 1), (3, 8)])
def test_a_layer_at_full_size(cuda, set_cap, op, layout, dtype, taps, groups):
    """cuBLAS now takes its tuned kernels and splits long sums."""
    set_cap(16 << 20)
    x, w, dy, options = make(
        (8, 64, 56, 56), (64, 64 // groups, taps, taps), dtype, layout, padding="same", groups=groups
    )
    rng = np.random.default_rng(0)
    arguments = arguments_of(op, *(rng.standard_normal(a.shape, "f").astype(dtype) for a in (x, w, dy)))
    first, second = (getattr(cuda, OPS[op])(*arguments, **options) for _ in range(2))
    assert first.tobytes() == second.tobytes()
    ASSERTS[op](first, *arguments, sample=50, **options)


@pytest.mark.gpu
def test_float32_ignores_the_state_of_cupys_handle():
    import cupy

    x, w = cupy.full((4, 64, 32, 32), 1 + 2**-14, "float32"), cupy.ones((64, 64, 1, 1), "float32")
    library, handle = cupy.cuda.cublas, cupy.cuda.get_cublas_handle()
    before, tf32_math = library.getMathMode(handle), 3
    library.setMathMode(handle, tf32_math)
    try:
        assert (kernels_cu.conv(x, w, algorithm="im2col").get() == 64 + 2**-8).all()
        assert library.getMathMode(handle) == tf32_math
    finally:
        library.setMathMode(handle, before)


@pytest.mark.gpu
@pytest.mark.parametrize("op", PASSES)
def test_a_warm_call_can_be_captured_from_the_current_stream(op):
    import cupy

    *operands, options = make((4, 16, 20, 20), (32, 16, 3, 3), "float16", "channels_last")
    expected = getattr(refconv, OPS[op])(*arguments_of(op, *operands), **options)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arguments, out = arguments_of(op, *map(cupy.asarray, operands)), cupy.empty(expected.shape, "float16")
        call = partial(getattr(kernels_cu, OPS[op]), *arguments, out=out, **options)
        call()
        out.fill(0)
        pool = cupy.cuda.MemoryPool()  # It keeps the workspaces that the graph goes on using.
        with cupy.cuda.using_allocator(pool.malloc):
            stream.begin_capture()  # which refuses any synchronisation
            call()
            graph = stream.end_capture()
        assert not out.get().any()
        graph.launch(stream)
        assert np.array_equal(out.get(), expected)


@pytest.mark.gpu
@pytest.mark.huge
@pytest.mark.parametrize("layout", LAYOUTS)
def test_more_elements_than_32_bits_can_index(layout):
    """One image, which is zero but for its last rows."""
    import cupy

    x, w, dy, options = make((1, 8, 4, 2**13), (8, 8, 3, 1), "float16", layout)
    axis, added = (1 if layout == "channels_last" else 2), 2**15

    def end(array, like):
        return array[(slice(None),) * axis + (slice(-like.shape[axis], None),)]

    def extended(small):
        large = cupy.zeros([size + added * (i == axis) for i, size in enumerate(small.shape)], small.dtype)
        end(large, small)[...] = cupy.asarray(small)
        return large

    large = extended(x), cupy.asarray(w), extended(dy)
    assert large[0].size > 2**31
    for op in PASSES:
        expected = getattr(refconv, OPS[op])(*arguments_of(op, x, w, dy), **options)
        result = getattr(kernels_cu, OPS[op])(*arguments_of(op, *large), **options)
        assert np.array_equal(end(result, expected).get(), expected)
        del result
