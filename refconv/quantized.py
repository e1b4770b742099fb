"""Convolution of 8-bit integers that stand for real numbers, as embedded and mobile kernels compute it.

An integer q stands for ``its scale * (q - its zero point)``. The scales factor out of the sum, which leaves

    sums = conv(x - x_zero_point, w - w_zero_point) + bias        exact, in 32 bits
    y    = clamp(round(sums * scale) + y_zero_point)              scale = x's * w's / y's

Libraries agree on the first line, and differ in how they round the second.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from refconv import arguments, dtypes
from refconv.arguments import Ints, Layout, Padding, PaddingMode
from refconv.call import NO_ADDENDS, Addends, Call, Options, describe, other_pass
from refconv.dtypes import Array, DType
from refconv.engine import NUMPY

OPERAND_DTYPES = ("int8", "uint8")
_RESULT_DTYPES = (*OPERAND_DTYPES, "int16", "int32")
_INT32 = np.iinfo(np.int32)


def fixed_point(scale: Array) -> tuple[Array, Array]:
    """``scale`` as ``multiplier * 2**(shift - 31)``, with a multiplier from 2**30 to below 2**31."""
    fraction, shift = np.frexp(np.asarray(scale, np.float64))
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier >> 31
    multiplier, shift = multiplier >> carry, shift + carry
    return np.where(shift < -31, 0, multiplier), np.where(shift < -31, 0, shift)


def _shift_half_up(values: Array, bits: Array | int) -> Array:
    """``values / 2**bits`` to the nearest integer, with ties towards +Inf."""
    return (values + ((1 << bits) >> 1)) >> bits


def _nearest_even(sums: Array, scale: Array, dtype: DType) -> Array:
    real = np.float64 if dtype.itemsize == 4 else np.float32  # float32 could not hold a 32-bit result.
    return np.rint(sums.astype(real) * scale.astype(real)).astype(np.int64)


def _single(sums: Array, scale: Array, dtype: DType) -> Array:
    multiplier, shift = fixed_point(scale)
    return _shift_half_up(sums * multiplier, 31 - shift)


def _double(sums: Array, scale: Array, dtype: DType) -> Array:
    multiplier, shift = fixed_point(scale)
    high_word = _shift_half_up(sums * multiplier, 31 - np.maximum(shift, 0))
    return np.sign(high_word) * _shift_half_up(np.abs(high_word), np.maximum(-shift, 0))


ROUNDINGS: dict[str, Callable[[Array, Array, DType], Array]] = {
    "nearest_even": _nearest_even,
    "single": _single,
    "double": _double,
}


@dataclass(frozen=True)
class Requantization:
    """The way from the 32-bit sums to the result."""

    scale: Array
    """One for each output channel."""
    zero_point: int
    clamp: tuple[int, int]
    rounding: str
    dtype: DType

    def __call__(self, sums: Array) -> Array:
        """``sums`` is ``(N, K, *out)``, and so is the int64 result."""
        if sums.size and not _INT32.min <= sums.min() <= sums.max() <= _INT32.max:
            raise OverflowError(f"the sums range from {sums.min():.0f} to {sums.max():.0f}, beyond int32")
        scale = self.scale.reshape(-1, *[1] * (sums.ndim - 2))
        rounded = ROUNDINGS[self.rounding](sums.astype(np.int64), scale, self.dtype)
        return np.clip(rounded + self.zero_point, *self.clamp)


def _integers_in(name: str, value: Any, dtype: DType) -> Array:
    array, info = NUMPY.array(name, value), np.iinfo(dtype)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} has dtype {array.dtype}; expected integers")
    if array.size and not info.min <= int(array.min()) <= int(array.max()) <= info.max:
        raise ValueError(f"{name} is {value}; expected {dtype} values, from {info.min} to {info.max}")
    return array.astype(np.int64)


def _one_or_each(name: str, values: Array, channels: int) -> Array:
    if values.shape not in ((), (1,), (channels,)):
        each = f", or ({channels},) for one in each output channel" * (channels > 1)
        raise ValueError(f"{name} has shape {values.shape}; expected one number{each}")
    return np.broadcast_to(values, (channels,))


def _requantization(given: Mapping[str, Any], x_dtype: DType, channels: int) -> Requantization:
    dtype = x_dtype if given["dtype"] is None else dtypes.parse("dtype", given["dtype"])
    arguments.choice("dtype", dtype.name, _RESULT_DTYPES)
    scale = NUMPY.array("scale", given["scale"])
    if dtypes.is_complex(scale.dtype) or not ((scale > 0) & (scale.astype(float) <= 2**29)).all():
        raise ValueError(f"scale is {given['scale']}; expected real numbers above 0, and at most 2**29")
    (zero_point,) = _one_or_each(
        "y_zero_point", _integers_in("y_zero_point", given["y_zero_point"], dtype), 1
    )
    whole_range = np.iinfo(dtype).min, np.iinfo(dtype).max
    clamp = _integers_in("clamp", whole_range if given["clamp"] is None else given["clamp"], dtype)
    if clamp.shape != (2,) or clamp[0] > clamp[1]:
        raise ValueError(f"clamp is {given['clamp']}; expected (lowest, highest)")
    return Requantization(
        _one_or_each("scale", scale.astype(np.float64), channels),
        int(zero_point),
        (int(clamp[0]), int(clamp[1])),
        arguments.choice("rounding", given["rounding"], ROUNDINGS),
        dtype,
    )


def checked(given: Mapping[str, Any]) -> tuple[Call, Array, Array, Array | None, Requantization]:
    """Check the arguments of :func:`quantized_conv`. x and w come back less their zero points."""
    given = {**(quantized_conv.__kwdefaults__ or {}), **given}
    x, w = (NUMPY.array(name, given[name]) for name in "xw")
    for name, operand in (("x", x), ("w", w)):
        if operand.dtype.name not in OPERAND_DTYPES:
            raise TypeError(f"{name} has dtype {operand.dtype}; expected an array of int8 or uint8")
    bias = None if given["bias"] is None else _integers_in("bias", given["bias"], _INT32.dtype)
    call = describe("forward", x, w, Options.of({**given, "dtype": None}), Addends(bias))
    x_zero, w_zero = (
        _one_or_each(name, _integers_in(name, given[name], operand.dtype), count).astype(np.int16)
        for name, operand, count in (("x_zero_point", x, 1), ("w_zero_point", w, len(w)))
    )
    centred = x - x_zero, w - w_zero.reshape(-1, *[1] * (w.ndim - 1))
    return call, *centred, bias, _requantization(given, x.dtype, len(w))


def exact_sums(call: Call, x: Array, w: Array, bias: Array | None) -> Array:
    """``(N, K, *out)``. float64 holds every such sum exactly, and has fast matrix products."""
    in_float = other_pass(call, "forward", dtypes.FLOAT64, dtypes.FLOAT64)
    return call.result_view(NUMPY.run(in_float, x, w, NO_ADDENDS._replace(bias=bias), None))


def quantized_conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    scale: ArrayLike,
    x_zero_point: int = 0,
    w_zero_point: Ints = 0,
    y_zero_point: int = 0,
    dtype: DTypeLike | None = None,
    rounding: str = "nearest_even",
    clamp: tuple[int, int] | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    flip: bool = False,
    layout: Layout = "channels_first",
) -> NDArray[Any]:
    """``clamp(round((conv(x - x_zero_point, w - w_zero_point) + bias) * scale) + y_zero_point)``.

    The shapes and the geometry are those of :func:`conv`. Zero padding stands for the real number 0, so it
    has the value ``x_zero_point``.

    Args:
        x: int8 or uint8. So is ``w``, and the two may differ.
        bias: ``(K,)`` 32-bit integers, in the units of the sums.
        scale: x's scale times w's, over y's: a number, or one for each output channel.
        w_zero_point: A number, or one for each output channel.
        dtype: int8, uint8, int16 or int32. The default is x's. ``scale=1, dtype="int32"`` gives the sums.
        rounding: ``"nearest_even"`` multiplies in float32 (in float64 for an int32 result) and rounds ties
            to even, as ONNX Runtime does. The others multiply by a 31-bit integer and shift, as LiteRT and
            CMSIS-NN do. ``"single"`` rounds once, with ties upwards. ``"double"`` rounds the product's high
            word with ties upwards, and then the shift with ties away from zero.
        clamp: The lowest and highest result, which is how a ReLU is fused. The default is the dtype's range.

    Raises:
        OverflowError: If a sum does not fit in 32 bits.

    Example:
        >>> x, w = np.uint8([[130, 133, 255]]), np.int8([[[1]]])
        >>> quantized_conv(x, w, scale=0.5, x_zero_point=128, dtype="int8")
        array([[ 1,  2, 64]], dtype=int8)
        >>> quantized_conv(x, w, scale=0.5, x_zero_point=128, dtype="int8", rounding="single")
        array([[ 1,  3, 64]], dtype=int8)
    """
    call, x, w, bias, requantize = checked(locals())
    sums = exact_sums(call, x, w, bias)
    y = np.empty(call.shape, requantize.dtype)
    call.result_view(y)[...] = requantize(sums)
    return y
