"""Which NaNs and Infs the asserts demand, allow and refuse."""

import numpy as np
import pytest

from refconv.testing import assert_conv, assert_grad_input, assert_grad_weight

NAN, INF = np.nan, np.inf


def passes(check, result, *arguments, **options):
    try:
        check(result, *arguments, **options)
    except AssertionError:
        return False
    return True


def accepted(terms, dtype="float32", **options):
    """Which of a few candidates pass as the sum of ``terms``."""
    x, w = np.array([terms], dtype), np.ones((1, 1, len(terms)), dtype)
    candidates = ("nan", "inf", "-inf", "0", "3", "65504")
    return [c for c in candidates if passes(assert_conv, np.array([[float(c)]], dtype), x, w, **options)]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("terms", "options", "right"),
    [
        ([1, 2], {}, "3"),
        ([1, NAN], {}, "nan"),
        ([1, INF], {}, "inf"),
        ([-INF, -INF], {}, "-inf"),
        ([INF, -INF], {}, "nan"),
        ([INF, NAN], {}, "nan"),
        ([1, INF], {"bias": [-INF]}, "nan"),
        ([1, 2], {"residual": [[INF]]}, "inf"),
        ([1, NAN], {"activation": "relu"}, "nan"),
        ([1, -INF], {"activation": "relu"}, "0"),
        ([1, INF], {"activation": "silu"}, "inf"),
        ([1, 2], {"bias": [-INF], "activation": "relu", "fused": False}, "0"),
    ],
    ids=str,
)
def test_one_answer_is_right(dtype, terms, options, right):
    assert accepted(terms, dtype, **options) == [right]


@pytest.mark.parametrize(
    ("terms", "right"),
    [
        ([65504, 8], ["65504"]),
        ([65504, 16], ["inf", "65504"]),
        ([65504, 32], ["inf"]),
        ([-65504, -65504], ["-inf"]),
        ([65504, 0], ["65504"]),
    ],
    ids=str,
)
def test_overflow_is_right_only_where_the_value_rounds_to_it(terms, right):
    assert accepted(terms, "float16") == right


def test_inf_times_a_zero_weight_is_nan():
    assert passes(assert_conv, [[NAN]], [[INF, 1.0]], [[[0.0, 1.0]]])
    assert not passes(assert_conv, [[1.0]], [[INF, 1.0]], [[[0.0, 1.0]]])


@pytest.mark.parametrize(("first", "is_right"), [(1, True), (NAN, True), (INF, False), (0, False)])
def test_inf_times_zero_padding_is_zero_or_nan(first, is_right):
    data, with_inf = [[1.0, 2.0]], [INF, 1.0]
    assert passes(assert_conv, [[first, INF]], data, [[with_inf]], padding="causal") == is_right
    dw = [[[first, INF]]]
    assert passes(assert_grad_weight, dw, [with_inf], data, (1, 1, 2), padding="causal") == is_right


def test_the_freedom_ends_with_the_padding():
    assert not passes(assert_conv, [[1, NAN]], [[1.0, 2.0]], [[[INF, 1.0]]], padding="causal")
    assert not passes(
        assert_conv, [[NAN, INF]], [[1.0, 2.0]], [[[INF, 1.0]]], padding="causal", padding_mode="replicate"
    )


def test_a_nan_may_not_cross_the_holes_of_a_stride():
    arguments = [[1.0, 2.0]], [[[NAN, 1.0]]], (1, 4)
    assert passes(assert_grad_input, [[NAN, 1, NAN, 2]], *arguments, stride=2)
    assert not passes(assert_grad_input, [[NAN, NAN, NAN, 2]], *arguments, stride=2)


@pytest.mark.parametrize(
    ("y", "is_right"), [(complex(INF, NAN), True), (complex(NAN, NAN), True), (1j, False)]
)
def test_a_complex_result_need_only_be_non_finite(y, is_right):
    assert passes(assert_conv, [[y]], [[complex(INF, 0)]], [[[1 + 0j]]]) == is_right
    assert passes(assert_conv, [[y]], [[1j]], [[[1 + 0j]]]) != is_right
