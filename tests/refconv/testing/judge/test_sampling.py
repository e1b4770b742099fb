"""``sample=`` judges elements exactly as the full check does, and reads little."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import refconv
from refconv.call import Options
from refconv.problem import ConvProblem
from refconv.testing import assert_conv, assert_grad_weight
from refconv.testing.judge import sampling
from refconv.testing.judge.bounds import Arithmetic
from refconv.testing.judge.comparison import Question
from tests.cases import MODES, PASSES, IndependentCase, random_array, random_case
from tests.libraries import slow
from tests.refconv.testing.stand_ins import CupyArray


def sampled_equals_full(op, case, dtype, poison=None):
    first, second, *shape = case.arguments(op, dtype)
    if poison is not None:
        for operand in (first, second):
            operand.flat[np.random.default_rng(operand.size).integers(operand.size)] = poison
    options, addends = Options(**case.options), (None, None)
    if op == "forward":
        addends = random_array(case.w_shape[:1], dtype), case.arrays(dtype)[2]
    question = Question.ask(op, first, second, options, *addends, *shape)
    arithmetic = Arithmetic.declare(question.call.promoted, question.call.dtype, "full", None, True)
    points = sampling.choose(op, question.normal_shape, min(24, np.prod(question.normal_shape)))
    for name, some, every in zip(
        ("value", "bound", "may_be_nan"), question.expected(arithmetic, points), question.expected(arithmetic)
    ):
        atol = 1e-12 if name == "value" else 0
        np.testing.assert_allclose(some, every[*points.T], rtol=1e-9, atol=atol, err_msg=f"{name} of {case}")


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(
    ("dtype", "poison"), [("float32", None), ("complex64", None), ("int8", None), ("float32", np.inf)]
)
@pytest.mark.parametrize("seeds", [range(24), slow(range(24, 150))], ids=["few", "many"])
def test_values_and_bounds_are_those_of_the_full_check(op, dtype, poison, seeds):
    for seed in seeds:
        sampled_equals_full(op, random_case(seed), dtype, poison)


@pytest.mark.parametrize("op", PASSES)
def test_the_same_when_every_gap_splits_a_read(monkeypatch, op):
    monkeypatch.setattr(sampling, "_SPARE_ELEMENTS", 0)
    for seed in range(12):
        sampled_equals_full(op, random_case(seed), "float32")


@pytest.mark.parametrize("op", PASSES)
def test_a_right_result_passes_in_every_layout(op):
    for case in map(random_case, range(24)):
        arguments = case.arguments(op, "bfloat16")
        result = case.run(refconv, op, *arguments)
        assert case.verify(op, result, *arguments, sample=5) <= case.verify(op, result, *arguments) + 1e-9


@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize("count", [1, 2, 7, 60, 119])
def test_the_sample_is_that_many_different_elements(op, count):
    points = sampling.choose(op, (2, 3, 4, 5), count)
    assert len(np.unique(np.ravel_multi_index(points.T, (2, 3, 4, 5)))) == count
    np.testing.assert_array_equal(points, sampling.choose(op, (2, 3, 4, 5), count))


@pytest.mark.parametrize(
    "index",
    [
        np.s_[0, 0, 0, 0],
        np.s_[-1, -1, -1, -1],
        np.s_[..., 0, 1:-1],
        np.s_[..., 1:-1, -1],
        np.s_[..., 9:-9, 9:-9],
    ],
    ids=["first", "last", "top", "right", "interior"],
)
def test_corners_borders_and_the_interior_are_sampled(index):
    x, w = random_array((2, 1, 400, 400)), random_array((2, 1, 1, 1))
    y = refconv.conv(x, w)
    y[index] += 1
    with pytest.raises(AssertionError, match="of 200 sampled elements"):
        assert_conv(y, x, w, sample=200)


def test_a_sample_as_large_as_the_result_checks_all_of_it():
    with pytest.raises(AssertionError, match="1 of 3 elements"):
        assert_conv([[1.0, 0.0, 3.0]], [[1.0, 2.0, 3.0]], [[[1.0]]], sample=10**9)


def share_read(op, case, sample):
    """The largest part that was copied of the result or of an operand other than w."""
    first, second, *shape = case.arguments(op, "float32")
    arrays = [CupyArray(array) for array in (case.run(refconv, op, first, second, *shape), first, second)]
    case.verify(op, *arrays, *shape, sample=sample)
    large = arrays[1:] if op == "grad_weight" else arrays[:2]
    return max(sum(array.copied) / array.size for array in large)


@pytest.mark.parametrize("op", PASSES[:2])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_only_the_windows_are_copied(op, mode, layout):
    case = IndependentCase(
        (1, 2, 400, 400), (2, 1, 3, 3), padding=1, groups=2, padding_mode=mode, layout=layout
    )
    assert share_read(op, case, 40) < 0.05


def test_the_holes_of_a_wide_dilation_are_not_copied():
    case = IndependentCase((1, 1, 1200, 1200), (1, 1, 2, 2), dilation=600)
    assert share_read("forward", case, 40) < 0.05


def test_a_weight_gradient_copies_only_a_few_channels():
    case = IndependentCase((2, 200, 8, 8), (200, 1, 3, 3), padding=1, groups=200)
    assert share_read("grad_weight", case, 64) < 0.15
    assert share_read("grad_weight", replace(case, layout="channels_last"), 64) < 0.15


@pytest.mark.parametrize("poison", [None, np.inf])
def test_a_weight_gradient_is_the_same_block_by_block(monkeypatch, poison):
    monkeypatch.setattr(sampling, "BLOCK", 24)
    for seed in range(12):
        sampled_equals_full("grad_weight", random_case(seed), "float32", poison)


@pytest.mark.parametrize(
    ("x_shape", "options"),
    [
        ((1, 1, 2000, 2000), {"padding": 1}),
        ((1, 1, 2000, 2000), {"padding": 1, "stride": 2, "padding_mode": "circular"}),
        ((1, 1, 4_000_000), {"stride": 3}),
        ((4000, 1, 32, 32), {}),
    ],
)
def test_a_weight_gradient_of_one_channel_needs_little_memory(x_shape, options):
    x, w_shape = np.ones(x_shape, np.float32), (1, 1, *[3] * (len(x_shape) - 2))
    dy = np.ones(ConvProblem.from_shapes(x_shape, w_shape, **options).y_shape, np.float32)
    dw = np.full(w_shape, dy.size, np.float32)  # With zero padding this is wrong by less than the bound.
    tracemalloc.start()
    try:
        assert_grad_weight(dw, dy, x, w_shape, sample=2, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 2
