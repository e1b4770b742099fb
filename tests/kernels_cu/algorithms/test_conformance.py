"""Each CUDA algorithm through ``refconv.testing.check``."""

from functools import partial

import pytest

import kernels_cu
from refconv.testing import check
from tests.cases import CALLS, OPS
from tests.kernels_cu.passes import LAYOUTS, SMALL_FEATURES, budget
from tests.libraries import staggered


def assert_conforms(cuda, algorithm, op, **family):
    """Every case runs, and on the kernel that is meant."""
    fn = partial(getattr(kernels_cu, OPS[op]), algorithm=algorithm, precision=family.get("precision", "full"))
    report = check(fn, op, to_device=cuda.to_device, **family)
    assert not any(report.skipped.values())
    kernel = f"{algorithm}_{'grad_input' if op == 'transpose' else op}"
    assert cuda.ran.count(kernel) == report.total - report.ran.get("empty_batch", 0)
    return report


@staggered(2, op=OPS, variant=[("channels_first", "float32"), ("channels_last", "float16")])
def test_direct(checked_cuda, op, variant):
    layout, dtype = variant
    assert_conforms(
        checked_cuda,
        "direct",
        op,
        layout=layout,
        dtypes=dtype,
        include=SMALL_FEATURES,
        max_cases=budget(60, 30),
    )


@pytest.mark.slow
@staggered(2, pytest.mark.gpu, op=OPS, layout=LAYOUTS)
def test_direct_on_everything(cuda, op, layout):
    dtypes = ["float32", "bfloat16", "complex64"]
    # With a block for each weight, 65,541 filters of more axes would take the emulator minutes.
    ranks = budget((1, 2, 3), 1 if op == "grad_weight" else (1, 2, 3))
    family = {"ranks": ranks, "layout": layout, "dtypes": dtypes}
    assert_conforms(cuda, "direct", op, include="all", max_cases=budget(600, 120), **family)


@pytest.mark.slow
@staggered(3, pytest.mark.gpu, op=CALLS, strides=[1, [(1, 2, 2)]], dtype=["float16", "float32", "bfloat16"])
def test_sliding_window_3x3x3(checked_cuda, op, strides, dtype):
    family = {"taps": (3, 3, 3), "strides": strides, "dilations": 1, "paddings": 1, "groups": "depthwise"}
    include = ("strided_views", "bias", "non_finite", "empty_batch")
    assert assert_conforms(
        checked_cuda,
        "sliding_window",
        op,
        dtypes=dtype,
        include=include,
        max_cases=budget(None, 100),
        **family,
    ).total >= budget(150, 100)


@pytest.mark.slow
@staggered(
    3,
    pytest.mark.gpu,
    op=CALLS,
    variant=[
        (1, 2, "channels_last", "float16"),
        (2, 2, "channels_last", "float16"),
        (3, 2, "channels_first", "float32"),
        (3, 1, "channels_last", "float32"),
        (2, 1, "channels_first", "float16"),
        (2, 2, "channels_first", "float32"),
        (2, 1, "channels_last", "bfloat16"),
        (1, 2, "channels_first", "float32"),
        (1, 1, "channels_last", "float16"),
    ],
)
def test_sliding_window_with_any_padding(checked_cuda, op, variant):
    ranks, strides, layout, dtype = variant
    family = {
        "taps": 3,
        "strides": strides,
        "dilations": 1,
        "groups": "depthwise",
        "layout": layout,
        "dtypes": dtype,
    }
    assert_conforms(
        checked_cuda,
        "sliding_window",
        op,
        ranks=ranks,
        include=SMALL_FEATURES,
        max_cases=budget(None, 50),
        **family,
    )


@pytest.mark.slow
@staggered(2, pytest.mark.gpu, op=OPS, layout=LAYOUTS)
def test_sliding_window_on_any_filter(cuda, op, layout):
    family = {"groups": "depthwise", "multipliers": (1, 2, 3), "layout": layout}
    assert_conforms(
        cuda, "sliding_window", op, dtypes="float16", include="all", max_cases=budget(40, 20), **family
    )


def assert_toeplitz_conforms(cuda, op, taps, dtype, precision, layout):
    family = {
        "ranks": len(taps),
        "taps": taps,
        "strides": 1,
        "dilations": 1,
        "paddings": 3,
        "groups": "depthwise",
    }
    include = ("strided_views", "bias", "non_finite", "wide_range", "empty_batch")
    options = {"dtypes": dtype, "precision": precision, "layout": layout, "include": include}
    assert_conforms(cuda, "toeplitz", op, max_cases=budget(None, 16), **family, **options)


@pytest.mark.parametrize("op", OPS)
def test_toeplitz(checked_cuda, op):
    assert_toeplitz_conforms(checked_cuda, op, (6, 7), "float16", "full", "channels_first")


@pytest.mark.slow
@staggered(
    4,
    pytest.mark.gpu,
    op=OPS,
    variant=[
        ((9, 9), "float32", "full", "channels_first"),
        ((9, 4), "float32", "tf32", "channels_first"),
        ((13, 13), "bfloat16", "full", "channels_last"),
        ((31,), "float16", "full", "channels_first"),
    ],
)
def test_toeplitz_in_other_dtypes_and_shapes(checked_cuda, op, variant):
    assert_toeplitz_conforms(checked_cuda, op, *variant)


@pytest.mark.slow
@staggered(3, pytest.mark.gpu, op=OPS, ranks=[1, 2], dtype=["float16", "float32"])
def test_toeplitz_on_any_geometry(cuda, op, ranks, dtype):
    family = {"ranks": ranks, "groups": "depthwise", "multipliers": (1, 2, 3), "dtypes": dtype}
    sample = {"max_cases": budget(40, 6), "max_work": budget(None, 100_000)}
    assert_conforms(cuda, "toeplitz", op, include="all", **sample, **family)


@pytest.mark.parametrize("op", OPS)
def test_implicit_gemm(cuda, op):
    options = {"dtypes": "float16", "layout": "channels_last", "include": SMALL_FEATURES}
    assert_conforms(cuda, "implicit_gemm", op, max_cases=budget(150, 24), **options)


@pytest.mark.slow
@staggered(
    4,
    pytest.mark.gpu,
    op=OPS,
    variant=[
        ("float16", "full", "channels_first"),
        ("bfloat16", "full", "channels_last"),
        ("float32", "tf32", "channels_last"),
        ("float32", "full", "channels_last"),
        ("float64", "full", "channels_first"),
        ("complex64", "full", "channels_last"),
    ],
)
def test_implicit_gemm_on_everything(cuda, op, variant):
    options = dict(zip(("dtypes", "precision", "layout"), variant))
    assert_conforms(cuda, "implicit_gemm", op, include="all", max_cases=budget(150, 24), **options)


DEPTHWISE = {"groups": "depthwise", "dilations": 1}
WHOLE_FAMILIES = {
    "direct": {},
    "gather": {},
    "im2col": {},
    "tiled_direct": {"strides": 1, "dilations": 1},
    "sliding_window": {"taps": 3, "strides": [1, 2], **DEPTHWISE},
    "toeplitz": {"taps": 7, "strides": 1, "dtypes": "float16", **DEPTHWISE},
    "implicit_gemm": {"dtypes": "float16", "layout": "channels_last"},
}


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("op", CALLS)
@pytest.mark.parametrize("algorithm", WHOLE_FAMILIES)
def test_every_case_at_its_full_size(cuda, algorithm, op):
    """With ``max_cases`` the large cases are cut down. Here they are not, and ``out`` has guards."""
    fn = partial(getattr(kernels_cu, OPS[op]), algorithm=algorithm)
    epilogue = {"bias": True, "residual": True, "activation": "relu"} if op == "forward" else {}
    report = check(
        fn, op, ranks=2, to_device=cuda.to_device, out=True, **epilogue, **WHOLE_FAMILIES[algorithm]
    )
    assert not any(report.skipped.values())
    own = ("im2col", "col2im") if algorithm == "im2col" else algorithm
    assert sum(name.startswith(own) for name in cuda.ran) > report.total / 2


@pytest.mark.slow
def test_a_kernel_for_one_family_needs_no_adapter(cuda):
    def kernel(x, w):
        assert isinstance(x, cuda.backend.array_type)
        assert (x.dtype, x.ndim, w.shape[1:3], x.shape[3] % 8, w.shape[0] % 8) == ("float16", 4, (3, 3), 0, 0)
        return kernels_cu.conv2d(x, w, padding=1, layout="channels_last")

    family = {"layout": "channels_last", "taps": (3, 3), "paddings": 1, "channel_multiple": 8}
    report = check(kernel, dtypes="float16", to_device=cuda.to_device, max_cases=budget(None, 100), **family)
    assert report.total >= 100
