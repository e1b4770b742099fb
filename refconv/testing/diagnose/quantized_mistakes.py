"""The mistakes that only a quantised convolution can make. Each changes the arguments of a right one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from refconv import quantized
from refconv.dtypes import Array
from refconv.quantized import quantized_conv

Given = dict[str, Any]


def _changed(changes: Given, given: Given) -> Array:
    return quantized_conv(**given | changes)


def _first_scale(given: Given) -> Array:
    return _changed({"scale": np.ravel(given["scale"])[0]}, given)


def _with_sums(change: Callable[[Given, Array], Array], given: Given) -> Array:
    call, x, w, bias, requantize = quantized.checked(given)
    y = np.empty(call.shape, requantize.dtype)
    sums = quantized.exact_sums(call, x, w, bias)
    call.result_view(y)[...] = requantize(change(given, sums.astype(np.int64)))
    return y


def _sums_of(x: Array, w: Array, given: Given) -> Array:
    """Of operands that are already less their zero points."""
    call = quantized.checked(given)[0]
    return quantized.exact_sums(call, x, w, None).astype(np.int64)


def _padded_with_0(given: Given, sums: Array) -> Array:
    """Each tap in the padding then adds ``-x_zero_point`` times its weight."""
    w = given["w"].astype(int) - given.get("w_zero_point", 0)
    inside = _sums_of(np.ones(given["x"].shape), w, given)
    every_tap = w.reshape(len(w), -1).sum(axis=1).reshape(-1, *[1] * (w.ndim - 2))
    return sums - given.get("x_zero_point", 0) * (every_tap - inside)


def _other_sign(name: str, given: Given, sums: Array) -> Array:
    x, w = (given[role].astype(int) - given.get(f"{role}_zero_point", 0) for role in "xw")
    operand = given[name]
    error = operand.view(np.int8 if operand.dtype == np.uint8 else np.uint8).astype(int) - operand
    return sums + (_sums_of(error, w, given) if name == "x" else _sums_of(x, error, given))


def _wrapped_result(given: Given) -> Array:
    return _changed({"dtype": "int16", "clamp": None}, given).astype(given["x"].dtype)


def hypotheses() -> Iterator[tuple[str, str, Callable[[Given], Array]]]:
    """Each cause, its detail, and the output that it gives for the arguments of ``quantized_conv``."""
    for name in quantized.ROUNDINGS:
        yield (
            "other rounding",
            f"if that is meant, declare rounding={name!r}",
            partial(_changed, {"rounding": name}),
        )
    yield (
        "wrong padding value",
        "the padding is 0, and must be x_zero_point",
        partial(_with_sums, _padded_with_0),
    )
    for name in ("x_zero_point", "w_zero_point", "y_zero_point"):
        yield "ignored zero point", f"the result is right with {name}=0", partial(_changed, {name: 0})
    yield "one scale", "every channel has the scale of the first", _first_scale
    yield "ignored clamp", "the result is right without it", partial(_changed, {"clamp": None})
    yield "no saturation", "results beyond the dtype's range wrap around", _wrapped_result
    for name in "xw":
        yield (
            "wrong signedness",
            f"{name} is read as the other 8-bit type",
            partial(_with_sums, partial(_other_sign, name)),
        )
    yield (
        "16-bit accumulation",
        "the sums wrap around in int16",
        partial(_with_sums, lambda _, sums: sums.astype(np.int16)),
    )
