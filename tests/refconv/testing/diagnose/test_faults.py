"""The asserts catch planted faults, and their messages say where to look."""

import re
from dataclasses import replace

import numpy as np
import pytest

import refconv
from refconv.testing import assert_conv, assert_grad_bias, assert_grad_input
from tests.cases import DENSE, FLOATING_DTYPES, PASSES, IndependentCase, random_case

IMAGES = IndependentCase((3, 4, 12, 16), (8, 4, 3, 3), padding=1)


def failure(case, op, plant, dtype="float32", **options):
    arguments = case.arguments(op, dtype)
    result = case.run(refconv, op, *arguments)
    plant(result)
    with pytest.raises(AssertionError) as caught:
        case.verify(op, result, *arguments, **options)
    return str(caught.value)


def adding_one(index):
    def plant(result):
        result[index] += np.ones((), result.dtype)

    return plant


@pytest.mark.parametrize("dtype", FLOATING_DTYPES)
@pytest.mark.parametrize("op", PASSES)
@pytest.mark.parametrize(
    "mistake",
    [{"flip": True}, {"padding_mode": "replicate"}, {"padding": ((2, 1), (1, 0))}],
    ids=lambda mistake: next(iter(mistake)),
)
def test_a_mistaken_option_is_caught(op, dtype, mistake):
    arguments = DENSE.arguments(op, dtype)
    with pytest.raises(AssertionError):
        DENSE.verify(op, replace(DENSE, **mistake).run(refconv, op, *arguments), *arguments)


@pytest.mark.parametrize("dtype", FLOATING_DTYPES)
@pytest.mark.parametrize("op", PASSES)
def test_one_lost_operand_element_is_caught(op, dtype):
    first, *others = IMAGES.arguments(op, dtype)
    without = first.copy()
    without[-1, -1, -1, -1] = 0
    with pytest.raises(AssertionError):
        IMAGES.verify(op, IMAGES.run(refconv, op, without, *others), first, *others)


def test_a_missing_conjugate_is_caught():
    dy, w, shape = DENSE.arguments("grad_input", "complex64")
    dx = refconv.conv_grad_input(dy, w.conj(), shape, **DENSE.options)
    with pytest.raises(AssertionError):
        assert_grad_input(dx, dy, w, shape, **DENSE.options)


def test_an_element_with_no_terms_must_be_zero():
    with pytest.raises(AssertionError, match=r"dx\[0, 1\] is 1\S*e-30, expected 0"):
        assert_grad_input(np.float64([[1, 1e-30, 1]]), [[1.0, 1.0]], [[[1.0]]], (1, 3), stride=2)


@pytest.mark.parametrize("sample", [None, 2])
@pytest.mark.parametrize("shape", [(), (1,), (3,), (1, 1, 3), (3, 1), (1, 0)])
def test_a_wrong_shape_fails_even_if_it_would_broadcast(shape, sample):
    with pytest.raises(AssertionError, match=re.escape(f"y has shape {shape}, expected (1, 3)")):
        assert_conv(np.ones(shape), np.ones((1, 3)), np.ones((1, 1, 1)), sample=sample)


def test_a_bias_gradient_is_a_vector():
    with pytest.raises(AssertionError, match=re.escape("db has shape (2, 1), expected (2,)")):
        assert_grad_bias(np.ones((2, 1)), np.ones((1, 2, 1)))
    with pytest.raises(AssertionError, match=r"(?s)db\[1\] is 3, expected 1\b.*only in the last channel"):
        assert_grad_bias([1.0, 3.0], np.ones((1, 2, 1)))


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0), (2, 3, 0, 5)])
def test_the_bias_gradient_of_an_empty_dy_is_zero(shape, layout):
    dy = np.ones(shape, np.float32)
    db = refconv.conv_grad_bias(dy, layout=layout)
    assert assert_grad_bias(db, dy, layout=layout) == 0
    if db.size:
        with pytest.raises(AssertionError, match="is 1, expected 0"):
            assert_grad_bias(db + 1, dy, layout=layout)


@pytest.mark.parametrize("op", PASSES)
def test_the_worst_element_is_named_in_the_callers_layout(op):
    for seed in range(12):
        case = random_case(seed)
        shape = case.run(refconv, op, *case.arguments(op)).shape
        index = np.random.default_rng(seed).integers(shape).tolist()
        message = failure(case, op, adding_one(tuple(index)))
        assert f"is wrong in 1 of {np.prod(shape):,} elements" in message
        assert f"{index} is " in message


def test_a_message_shows_enough_digits_to_see_the_error():
    with pytest.raises(AssertionError, match=r"is 1\.000000000001\d*, expected 1: the error is \S+ times"):
        assert_conv(np.float64([[1 + 1e-12]]), [[1.0]], [[[1.0]]])


@pytest.mark.parametrize(
    ("op", "index", "place"),
    [
        ("forward", np.s_[...], "everywhere"),
        ("forward", np.s_[..., -1], "only in the last column"),
        ("forward", np.s_[1, :, 0], "only in image 1, the first row"),
        ("forward", np.s_[:, 4:], "only in channels 4 to 7 of 8"),
        ("grad_input", np.s_[..., 1::4], "only in one column in 4, from 1"),
        (
            "grad_input",
            np.s_[..., np.pad(np.zeros((10, 14), bool), 1, constant_values=True)],
            "border, 1 wide",
        ),
        ("grad_weight", np.s_[2, :, 0], "only in filter 2, the first tap row"),
    ],
)
def test_a_message_says_where_the_errors_lie(op, index, place):
    assert failure(replace(IMAGES, flip=True), op, adding_one(index)).endswith(place)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rtol": 1e-3}, TypeError, "rtol"),
        ({"precision": "half"}, ValueError, "precision is 'half'"),
        ({"accumulate": "int32"}, TypeError, "accumulate is int32, which cannot hold"),
        ({"dtype": "floaty"}, TypeError, "dtype is 'floaty'"),
        ({"fused": 0}, TypeError, "fused is 0"),
        ({"sample": 0}, ValueError, "sample is 0; expected 1 or more"),
        ({"sample": 0.5}, TypeError, "sample is 0.5"),
        ({"stride": 0}, ValueError, "stride is 0"),
    ],
)
def test_a_bad_argument_is_not_a_failed_assertion(options, error, message):
    with pytest.raises(error, match=message):
        assert_conv([[1.0]], [[1.0]], [[[1.0]]], **options)
