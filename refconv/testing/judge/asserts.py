"""The asserts. Each takes a result, then the arguments of the call that produced it."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from refconv import dtypes
from refconv.arguments import Activation, Ints, Layout, Padding, PaddingMode
from refconv.call import Options, describe_bias_gradient, in_layout
from refconv.testing.judge.bounds import Arithmetic
from refconv.testing.judge.comparison import Question, compare
from refconv.testing.judge.foreign import Lazy


class WeakBoundWarning(UserWarning):
    """An assert passed, but its bounds were so wide that a result of all zeros would have passed too."""


def assert_conv(
    y: Any,
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    residual: Any = None,
    activation: Activation = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    flip: bool = False,
    layout: Layout = "channels_first",
    algorithm: str = "auto",
    dtype: DTypeLike | None = None,
    precision: str = "full",
    accumulate: DTypeLike | None = None,
    fused: bool = True,
    sample: int | None = None,
) -> float:
    """Assert that ``y`` is :func:`refconv.conv` of the other arguments, up to rounding.

    There is no tolerance to choose. Each element's bound comes from the dtypes and from the number and
    size of its terms. By default it allows accumulation in float32 or better, in any order, and one
    rounding to ``y``'s dtype. Declare anything else.

    Args:
        algorithm: Ignored, so that a call's options can be passed on as they are.
        dtype: The dtype that the result was really rounded to, if that is not its own.
        precision: ``"tf32"`` if the operands were cut to TF32, or ``"transform"`` for an FFT or Winograd.
        accumulate: The accumulator's dtype, such as ``"float16"``.
        fused: False if the result was rounded again after each step of the epilogue.
        sample: Check only this many elements, borders included, and copy only what they need.

    Returns:
        The largest error as a multiple of its bound, which is at most 1.

    Raises:
        AssertionError: With the worst element and the place of the errors. A wrong shape and an
            unexpected NaN always fail.
    """
    __tracebackhide__ = True
    options = Options(
        stride, padding, dilation, groups, padding_mode, flip, layout, algorithm, activation=activation
    )
    question = Question.ask("forward", x, w, options, bias, residual)
    return _judge("y", y, question, dtype, precision, accumulate, fused, sample)


def assert_conv_transpose(
    y: Any,
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    output_padding: Ints = 0,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    flip: bool = False,
    layout: Layout = "channels_first",
    algorithm: str = "auto",
    dtype: DTypeLike | None = None,
    precision: str = "full",
    accumulate: DTypeLike | None = None,
    fused: bool = True,
    sample: int | None = None,
) -> float:
    """Assert that ``y`` is :func:`refconv.conv_transpose` of the rest. See :func:`assert_conv`."""
    __tracebackhide__ = True
    options = Options(
        stride,
        padding,
        dilation,
        groups,
        padding_mode,
        flip,
        layout,
        algorithm,
        output_padding=output_padding,
    )
    question = Question.ask("transpose", x, w, options, bias)
    return _judge("y", y, question, dtype, precision, accumulate, fused, sample)


def assert_grad_input(
    dx: Any,
    dy: Any,
    w: Any,
    x_shape: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    flip: bool = False,
    layout: Layout = "channels_first",
    algorithm: str = "auto",
    dtype: DTypeLike | None = None,
    precision: str = "full",
    accumulate: DTypeLike | None = None,
    sample: int | None = None,
) -> float:
    """Assert that ``dx`` is :func:`refconv.conv_grad_input` of the rest. See :func:`assert_conv`."""
    __tracebackhide__ = True
    options = Options(stride, padding, dilation, groups, padding_mode, flip, layout, algorithm)
    question = Question.ask("grad_input", dy, w, options, result_shape=x_shape)
    return _judge("dx", dx, question, dtype, precision, accumulate, True, sample)


def assert_grad_weight(
    dw: Any,
    dy: Any,
    x: Any,
    w_shape: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    flip: bool = False,
    layout: Layout = "channels_first",
    algorithm: str = "auto",
    dtype: DTypeLike | None = None,
    precision: str = "full",
    accumulate: DTypeLike | None = None,
    sample: int | None = None,
) -> float:
    """Assert that ``dw`` is :func:`refconv.conv_grad_weight` of the rest. See :func:`assert_conv`."""
    __tracebackhide__ = True
    options = Options(stride, padding, dilation, groups, padding_mode, flip, layout, algorithm)
    question = Question.ask("grad_weight", dy, x, options, result_shape=w_shape)
    return _judge("dw", dw, question, dtype, precision, accumulate, True, sample)


def assert_grad_bias(
    db: Any,
    dy: Any,
    *,
    layout: Layout = "channels_first",
    dtype: DTypeLike | None = None,
    accumulate: DTypeLike | None = None,
    sample: int | None = None,
) -> float:
    """Assert that ``db`` is :func:`refconv.conv_grad_bias` of ``dy``. See :func:`assert_conv`."""
    __tracebackhide__ = True
    result, gradient = Lazy("db", db), Lazy("dy", dy)
    channels_last, _ = describe_bias_gradient(gradient, layout, None)
    x_shape = list(gradient.shape)
    channels, x_shape[-1 if channels_last else 1] = x_shape[-1 if channels_last else 1], 1
    _require_shape("db", result, (channels,))
    if not channels:
        return 0.0
    if 0 in x_shape:  # The sums have no terms, which a convolution allows only as an empty batch.
        x_shape, dy = [0, 1, 1], np.empty(in_layout((0, channels, 1), channels_last), gradient.dtype)
    # A bias is a filter of one tap on an image of ones.
    w_shape = (channels, *[1] * (len(x_shape) - 1))
    ones = np.broadcast_to(np.True_, x_shape)
    question = Question.ask("grad_weight", dy, ones, Options(layout=layout), result_shape=w_shape)
    return _judge("db", result.read().reshape(w_shape), question, dtype, "full", accumulate, True, sample)


def _require_shape(name: str, result: Lazy, shape: tuple[int, ...]) -> None:
    __tracebackhide__ = True
    if result.shape != shape:
        raise AssertionError(f"{name} has shape {result.shape}, expected {shape}")


def _judge(
    name: str,
    given: Any,
    question: Question,
    dtype: Any,
    precision: Any,
    accumulate: Any,
    fused: Any,
    sample: Any,
) -> float:
    __tracebackhide__ = True
    result = Lazy(name, given)
    rounded_to = result.dtype if dtype is None else dtypes.parse("dtype", dtype)
    arithmetic = Arithmetic.declare(question.call.promoted, rounded_to, precision, accumulate, fused)
    _require_shape(name, result, question.call.shape)
    comparison = compare(question, result, arithmetic, sample)
    if comparison.worst > 1:
        raise AssertionError(comparison.failure(name))
    if comparison.zeros_would_pass:
        warnings.warn(
            f"{name} passed, but so would all zeros: every expected value lies within its rounding bound. "
            "Use shorter sums, or data whose terms do not cancel",
            WeakBoundWarning,
            stacklevel=3,
        )
    return comparison.worst
