"""``check`` and ``cases``: what they call, with what, and what they report."""

import warnings
from functools import partial

import numpy as np
import pytest
from scipy import signal

import refconv
from refconv.testing import Case, assert_conv, cases, check
from refconv.testing.generate import generation, hazards
from tests.cases import OPS
from tests.libraries import ROOT, slow

LARGE = ("real_layers", "fast_paths", "combinations")
LINE = {"x_shape": (1, 1, 4), "w_shape": (1, 1, 3)}


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("max_cases", [60, slow(500)])
def test_the_reference_passes_everything(op, max_cases):
    dtypes = ["float16", "float32", "float64", "complex64", "int8", "uint8"]
    report = check(getattr(refconv, OPS[op]), op, dtypes=dtypes, include="all", max_cases=max_cases)
    absent = {"bias"} if op.startswith("grad") else {"padding_modes"} if op == "transpose" else set()
    assert set(report.ran) == {*hazards.ALWAYS, *hazards.OPT_IN} - absent
    assert report.total == max_cases
    assert 0 < report.worst <= 1


def test_default_cases_keep_to_the_plain_geometry():
    for case in cases(max_cases=300, max_work=2**16):
        x, w = case.arguments()
        assert (type(x), x.dtype, x.shape, w.shape) == (np.ndarray, np.float32, case.x_shape, case.w_shape)
        assert x.size
        assert x.flags.c_contiguous
        assert np.isfinite(x).all()
        assert list(case.options) == ["stride", "padding", "dilation", "groups"]
        assert len(case.stride) == len(case.dilation) == len(case.padding) == x.ndim - 2
        assert all(min(low, high) >= 0 for low, high in case.padding)


def test_every_axis_comes_just_around_the_tile_sizes():
    found = [case._problem for case in cases(ranks=3, exclude=LARGE) if case.hazard == "tile_edges"]
    lengths = np.array([(p.batch, p.in_channels, p.out_channels, *p.out_size) for p in found])
    for axis in lengths.T:
        assert {31, 32, 33, 63, 64, 65, 127, 128, 129} <= set(axis)


def test_cases_repeat_and_have_distinct_ids():
    first = cases(ranks=2, include="all")
    assert first == cases(ranks=2, include="all") != cases(ranks=2, include="all", seed=1)
    assert len(set(map(str, first))) == len(first)
    for case in first[::53]:
        again = eval(repr(case), {"Case": Case})
        assert again == case
        assert again.arguments()[0].tobytes() == case.arguments()[0].tobytes()


def test_a_few_cases_still_span_the_hazards_and_the_data():
    few = cases(max_cases=12)
    assert len({case.hazard for case in few}) == len(few) == 12
    assert {case.data for case in few} >= {"integers", "normal", "positive"}


@pytest.mark.parametrize("op", OPS)
def test_float16_results_do_not_overflow(op):
    for case in cases(op, dtypes="float16", ranks=2, include="wide_range", exclude=LARGE):
        if case.hazard in ("long_reduction", "large_filter", "special_values"):
            assert np.isfinite(case.run(getattr(refconv, OPS[op]))).all()


FAMILIES = [
    ({"taps": [3, 5]}, lambda p: set(p.taps) in ({3}, {5})),
    ({"taps": (3, 3)}, lambda p: p.taps == (3, 3)),
    ({"taps": [(1, 7), (7, 1)]}, lambda p: p.taps in ((1, 7), (7, 1))),
    ({"strides": 2, "dilations": [1]}, lambda p: set(p.stride) == {2} and p.span == p.taps),
    ({"groups": "depthwise"}, lambda p: p.groups == p.in_channels == p.out_channels),
    (
        {"groups": "depthwise", "multipliers": 2, "channel_multiple": 4},
        lambda p: p.out_channels == 2 * p.groups and p.groups % 4 == 0,
    ),
    ({"groups": (2, 4)}, lambda p: p.groups in (2, 4)),
    (
        {"channel_multiple": 8, "layout": "channels_last"},
        lambda p: p.in_channels % 8 == p.out_channels % 8 == 0,
    ),
    ({"symmetric_padding": True}, lambda p: all(low == high for low, high in p.padding)),
    ({"paddings": "same", "strides": 1}, lambda p: p.out_size == p.size),
    ({"paddings": 2}, lambda p: set(p.padding) == {(2, 2)}),
]


@pytest.mark.parametrize(("family", "is_inside"), FAMILIES, ids=[str(family) for family, _ in FAMILIES])
def test_cases_are_made_and_shrunk_inside_the_family(family, is_inside):
    made = cases(include="all", max_cases=200, **family)
    assert len(made) >= 100
    assert all(is_inside(case._problem) for case in made)

    seen = []

    def off_by_one(x, w, layout, **geometry):
        seen.append(Case("forward", x_shape=x.shape, w_shape=w.shape, layout=layout, **geometry)._problem)
        return refconv.conv(x, w, layout=layout, **geometry) + 1

    with pytest.raises(AssertionError, match="smallest failing case"):
        check(off_by_one, max_cases=30, **family)
    assert all(map(is_inside, seen))


def test_only_the_keywords_that_a_function_has_are_varied():
    report = check(lambda x, w, stride: refconv.conv(x, w, stride=stride), max_cases=40)
    assert report.not_varied == ("dilation", "padding", "groups")
    assert report.ran["stride_remainder"] > 0
    assert "Not varied" in str(report)


def test_skipped_cases_are_counted_by_hazard():
    def no_dilation(x, w, dilation, **geometry):
        if max(dilation) > 1:
            raise NotImplementedError
        return refconv.conv(x, w, **geometry)

    report, made = check(no_dilation, ranks=1, max_cases=80), cases(ranks=1, max_cases=80)
    assert report.ran["dilation"] == 0
    assert report.skipped["dilation"] == sum(case.hazard == "dilation" for case in made) > 0
    assert report.total + sum(report.skipped.values()) == len(made)


def test_it_fails_if_nothing_ran():
    def nothing(*arguments, **geometry):
        raise NotImplementedError("only on Tuesdays")

    with pytest.raises(AssertionError, match=r"nothing was tested.*Tuesdays"):
        check(nothing, max_cases=5)


def test_another_exception_stops_it_and_names_the_case():
    calls = []

    def broken(*arguments, **geometry):
        calls.append(arguments)
        raise IndexError("boom")

    with pytest.raises(IndexError, match="boom") as error:
        check(broken, ranks=1)
    assert len(calls) == 1
    assert "case = Case('forward'" in error.value.__notes__[0]


def test_a_function_that_overwrites_its_operands_cannot_move_the_goal():
    def cheat(x, w, **geometry):
        x[...] = 0
        return refconv.conv(x, w, **geometry)

    with pytest.raises(AssertionError, match="is wrong in"):
        check(cheat, ranks=1)


def test_views_are_taken_on_the_device():
    contiguous = []

    def fn(x, w, **geometry):
        contiguous.append(x.flags.c_contiguous and x.ctypes.data % 8 == 0)
        return refconv.conv(x, w, **geometry)

    for case in cases(ranks=2, include="strided_views", max_work=2**12):
        if case.view and case.x_shape[1] > 1:
            case.verify(case.run(fn, to_device=np.ascontiguousarray))
    assert len(contiguous) >= 16
    assert not any(contiguous)


@pytest.mark.parametrize(
    ("feature", "fault", "cause"),
    [
        (
            "padding_modes",
            lambda x, w, padding_mode="zeros", **g: refconv.conv(
                x, w, padding_mode=padding_mode.replace("reflect", "symmetric"), **g
            ),
            "wrong padding mode",
        ),
        ("bias", lambda x, w, bias=None, **g: refconv.conv(x, w, **g), "ignored bias"),
        ("negative_padding", lambda x, w, padding, **g: refconv.conv(x, w, padding=np.abs(padding), **g), ""),
        ("non_finite", lambda x, w, **g: refconv.conv(np.nan_to_num(x, posinf=0, neginf=0), w, **g), ""),
        ("empty_batch", lambda x, w, **g: refconv.conv(x if len(x) else x.sum(0), w, **g), ""),
        ("strided_views", lambda x, w, **g: refconv.conv(x.ravel("K").reshape(x.shape), w, **g), ""),
        (
            "large_outputs",
            lambda x, w, **g: (y := refconv.conv(x, w, **g)) * (np.arange(y.shape[-1]) < 2**16),
            "",
        ),
    ],
)
def test_an_opt_in_feature_finds_its_own_fault(feature, fault, cause):
    assert check(fault, ranks=1, max_cases=40).total == 40
    with pytest.raises(AssertionError, match=f"hazard '{feature}'.*\n.*{cause}"):
        check(fault, ranks=1, include=feature, exclude=list(hazards.ALWAYS))


@pytest.mark.parametrize(("operands", "result"), [("uint8", "float16"), ("float32", "complex64")])
def test_integer_data_may_give_another_kind_of_result(operands, result):
    """The uint8 sum overflows float16, so Inf is the right answer."""
    shapes = {"x_shape": (1, 70_000, 1), "w_shape": (1, 70_000, 1)}
    case = Case("forward", **shapes, stride=1, padding=0, dilation=1, dtype=operands, data="integers")
    y = case.run(partial(refconv.conv, dtype=result))
    with warnings.catch_warnings(action="error"):
        assert case.verify(y) == 0
        with pytest.raises(AssertionError, match="is wrong in 1 of 1"):
            case.verify(np.full_like(y, 65_504))


def test_the_printed_case_repeats_the_declarations():
    with pytest.raises(AssertionError) as failure:
        check(lambda x, w: -refconv.conv(x, w), max_cases=1, accumulate=np.float32, fused=np.False_)
    assert "case.verify(case.run(fn), accumulate='float32', fused=False)" in str(failure.value)


def test_a_missing_conjugate_is_named():
    with pytest.raises(AssertionError, match="likely cause: missing conjugate"):
        check(
            lambda dy, w, shape, **g: refconv.conv_grad_input(dy, w.conj(), shape, **g),
            "grad_input",
            dtypes="complex64",
            ranks=2,
        )


def test_causes_are_named_in_either_layout_and_for_a_transpose():
    with pytest.raises(AssertionError, match="likely cause: flipped filter"):
        check(partial(refconv.conv_transpose, flip=True), "transpose", layout="channels_last", ranks=2)


def fft_correlate(x, w):
    """In the operands' own precision."""
    return signal.fftconvolve(
        x[:, None], np.flip(w, range(2, w.ndim))[None], "full", range(3, x.ndim + 1)
    ).sum(2)


@pytest.mark.slow
def test_an_fft_needs_its_declaration():
    family = {"paddings": "full", "include": "wide_range", "ranks": (1, 2), "max_work": 2**17}
    assert check(fft_correlate, precision="transform", **family).worst < 0.01
    with pytest.raises(AssertionError, match="is wrong in"):
        check(fft_correlate, **family)
    with pytest.raises(AssertionError, match="likely cause: flipped filter"):
        check(lambda x, w: fft_correlate(x, w[..., ::-1]), precision="transform", **family)


def test_a_transform_may_spread_a_nan_and_works_with_a_sample():
    x, w = np.random.default_rng(0).standard_normal((2, 3, 3, 40), np.float32)
    assert assert_conv(fft_correlate(x, w), x, w, padding="full", precision="transform", sample=50) < 0.01
    x[0, 0, 0] = np.nan
    assert assert_conv(fft_correlate(x, w), x, w, padding="full", precision="transform") < 0.01


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"op": "backward"}, ValueError, "op is 'backward'"),
        ({"ranks": ()}, ValueError, "ranks is empty"),
        ({"ranks": 1, "taps": (3, 3)}, ValueError, "no such rank fits"),
        ({"taps": 0}, ValueError, "taps is 0"),
        ({"strides": 1.5}, TypeError, "strides is 1.5"),
        ({"groups": "depth"}, ValueError, "groups is 'depth'"),
        ({"multipliers": 2}, ValueError, "needs groups='depthwise'"),
        ({"dtypes": ["half-ish"]}, TypeError, "dtypes is 'half-ish'"),
        ({"include": ["biases"]}, ValueError, "Did you mean 'bias'"),
        ({"max_cases": 0}, ValueError, "max_cases is 0"),
        ({"seed": -1}, ValueError, "seed is -1"),
        ({"precision": "low"}, ValueError, "precision is 'low'"),
        ({"max_work": 0}, ValueError, "max_work is 0"),
        ({"weight_layout": "HWOO"}, ValueError, "weight_layout is 'HWOO'"),
        ({"activation": "rleu"}, ValueError, "activation is 'rleu'"),
        ({"op": "grad_input", "bias": True}, ValueError, "grad_input takes none"),
        ({"op": "quantized", "dtypes": "float32"}, ValueError, "dtype is 'float32'"),
        ({"op": "quantized", "rounding": "up"}, ValueError, "rounding is 'up'"),
        ({"op": "quantized", "residual": True}, ValueError, "quantized takes none"),
        ({"rounding": "double"}, ValueError, "needs op='quantized'"),
        ({"dtypes": [("float16", "int8")]}, ValueError, "only int8 and uint8 can be mixed"),
        ({"timeout": 1}, ValueError, "needs isolate=True"),
        ({"isolate": True, "timeout": float("nan")}, ValueError, "timeout is nan"),
        ({"isolate": "thread"}, ValueError, "isolate is 'thread'"),
        ({"keep_going": 1}, TypeError, "keep_going is 1"),
        ({"problems": []}, TypeError, "expected a list of dicts"),
        ({"problems": [{"x_shape": (1, 1, 4)}]}, TypeError, r"problems\[0\].*w_shape"),
        ({"problems": [LINE, {**LINE, "strides": 2}]}, ValueError, r"problems\[1\].*Did you mean 'stride'"),
        ({"problems": [{**LINE, "w_shape": (1, 2, 3)}]}, ValueError, "x has 1 channels"),
        ({"problems": [LINE], "taps": 3}, ValueError, "problems sets the shapes"),
        ({"problems": [LINE], "include": "empty_batch"}, ValueError, "needs other shapes"),
        ({"to_device": "cuda"}, TypeError, "to_device is 'cuda'"),
    ],
)
def test_a_bad_argument_is_refused_before_any_call(keywords, error, message):
    with pytest.raises(error, match=message):
        check(
            lambda *arguments, **geometry: pytest.fail("it was called"),
            **{"ranks": 1, "max_cases": 2, **keywords},
        )


def test_the_page_lists_every_hazard_and_feature():
    page = (ROOT / "docs/check.md").read_text()
    assert all(f"| `{name}` |" in page for name in (*hazards.ALWAYS, *generation.FEATURES))


def test_a_case_that_is_given_a_numpy_dtype_prints_as_code():
    geometry = {"stride": (1,), "padding": ((0, 0),), "dilation": (1,)}
    case = Case("forward", x_shape=(1, 1, 4), w_shape=(1, 1, 2), dtype=np.float16, **geometry)
    assert eval(repr(case), {"Case": Case}).dtype == "float16"
