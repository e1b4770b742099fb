"""How far a correct result may lie from the exact one. ``docs/oracle.md`` derives the formula.

For a sum r of n terms t, with S = sum |t|, Q = sqrt(sum t^2) and the accumulator's unit roundoff u,

    bound = u * min(2 (n + 1) S,  (4 + sqrt(n)) S + n (|r| + Q))

The first is the worst case of any order of summation, even one that truncates. The second has a part
for roundings that scatter and a part for roundings that drift one way, which grows with the partial sums.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from refconv import activations, arguments, dtypes
from refconv.activations import ACTIVATIONS
from refconv.dtypes import Array, DType
from refconv.testing.judge.sums import Sums

PRECISIONS = ("full", "tf32", "transform")

_TF32_PRODUCT = 2.0**-9 + 2.0**-20
"""The relative error of a product whose two operands were each cut to 11 significant bits."""
_TRANSFORM_UNITS, _TRANSFORM_16_BIT_UNITS = 2**15, 8
"""A transform's error, in roundings of the largest values: in the accumulator, and of 16-bit tiles.

These are measured, not derived. The worst transform known to us, cuDNN's Winograd for 5x5, takes 11,000.
"""


@dataclass(frozen=True)
class Arithmetic:
    """What the caller has declared about the code under test."""

    rounded_to: DType
    accumulator: DType
    precision: str = "full"
    fused: bool = True
    operands: DType = dtypes.FLOAT32
    integer_data: bool = False
    """The operands are known to be small integers, whose sums are exact while the accumulator holds them."""

    @classmethod
    def declare(
        cls, promoted: DType, rounded_to: DType, precision: Any, accumulate: Any, fused: Any
    ) -> Arithmetic:
        if accumulate is not None:
            accumulator = dtypes.parse("accumulate", accumulate)
            if dtypes.is_integer(accumulator) and not dtypes.is_integer(promoted):
                raise TypeError(f"accumulate is {accumulator}, which cannot hold sums of {promoted} products")
        elif dtypes.is_integer(promoted):
            accumulator = (
                promoted if dtypes.is_integer(rounded_to) else dtypes.promote(rounded_to, dtypes.FLOAT32)
            )
        else:
            accumulator = dtypes.promote(promoted, dtypes.FLOAT32)
        precision = arguments.choice("precision", precision, PRECISIONS)
        if promoted.itemsize == 2 and precision == "tf32":  # TF32 holds every 16-bit value exactly.
            precision = "full"
        return cls(rounded_to, accumulator, precision, arguments.flag("fused", fused), promoted)


class Expected(NamedTuple):
    """Arrays of one shape: the exact values, and what a correct result may do instead."""

    value: Array
    bound: Array
    may_be_nan: Array


def _half_ulp(magnitude: Array, dtype: DType) -> Array:
    """The largest error of rounding a real value of this size to ``dtype``."""
    if dtypes.is_integer(dtype):
        return np.zeros_like(magnitude)
    info = ml_dtypes.finfo(dtype)
    _, exponent = np.frexp(np.clip(magnitude, float(info.smallest_normal), float(info.max)))
    return np.ldexp(float(info.eps), exponent - 2)


def _summation_error(sums: Sums, accumulator: DType) -> Array:
    if dtypes.is_integer(accumulator):
        return np.zeros_like(sums.magnitude)
    info = ml_dtypes.finfo(accumulator)
    # Each part of a complex sum has twice the terms, and the error may lie in both parts.
    n, parts = (2 * sums.count, np.sqrt(2)) if np.iscomplexobj(sums.value) else (sums.count, 1)
    total = sums.magnitude
    # Q lies between S / sqrt(n) and S, which also repairs squares that overflowed or vanished.
    root = np.fmin(np.maximum(np.sqrt(sums.energy), total / np.sqrt(np.maximum(n, 1))), total)
    unit = parts * float(info.eps) / 2
    scatter = unit * (4 + np.sqrt(n)) * total
    drift = unit * n * (np.fmin(np.abs(sums.value * 1.0), total) + root)
    error = np.minimum(unit * 2 * (n + 1) * total, scatter + drift) + n * float(info.smallest_subnormal)
    # Against float64 arithmetic, the reference's own error is as large as the one under test.
    return 2 * error if info.bits == 64 else error


def _transform_error(sums: Sums, arithmetic: Arithmetic) -> Array:
    """An FFT or Winograd transform mixes a whole tile, so every element shares the error of the largest."""
    finite = np.where(np.isfinite(sums.value), np.abs(sums.value * 1.0), 0)
    scale = np.max(finite + np.sqrt(sums.energy), initial=0) + np.max(sums.peak, initial=0)
    accumulator = dtypes.FLOAT64 if dtypes.is_integer(arithmetic.accumulator) else arithmetic.accumulator
    units = {2: _TRANSFORM_16_BIT_UNITS}.get(accumulator.itemsize, _TRANSFORM_UNITS)
    relative = units * float(ml_dtypes.finfo(accumulator).eps) / 2
    if arithmetic.operands.itemsize == 2:
        relative += _TRANSFORM_16_BIT_UNITS * float(ml_dtypes.finfo(arithmetic.operands).eps) / 2
    return relative * scale


def _is_exact(sums: Sums, arithmetic: Arithmetic) -> Array:
    """Where sums of integers never leave the range in which their dtype holds every integer."""
    if not arithmetic.integer_data or arithmetic.precision == "transform":
        return np.False_
    holders = [arithmetic.accumulator, *[arithmetic.rounded_to] * (not arithmetic.fused)]
    steps = [float(ml_dtypes.finfo(dtype).eps) for dtype in holders if not dtypes.is_integer(dtype)]
    return sums.magnitude * max(steps, default=0) <= 2


def _with_addend(sums: Sums, addend: Array) -> Sums:
    size = np.where(np.isfinite(addend), np.abs(addend * 1.0), 0)
    return sums._replace(
        value=sums.value + addend,
        count=sums.count + 1,
        magnitude=sums.magnitude + size,
        energy=sums.energy + size * size,
    )


def expected(sums: Sums, addends: list[Array], activation: str | None, arithmetic: Arithmetic) -> Expected:
    """Carry the sums and their error through the epilogue and the final rounding."""
    parts = np.sqrt(2) if np.iscomplexobj(sums.value) else 1
    with np.errstate(all="ignore"):
        error = sums.magnitude * _TF32_PRODUCT if arithmetic.precision == "tf32" else 0.0
        may_be_nan = sums.meets_padding
        if arithmetic.precision == "transform":
            error = _transform_error(sums, arithmetic)
            may_be_nan = np.any(may_be_nan) | ~np.isfinite(sums.value).all()
        largest_step = np.abs(sums.value * 1.0) + sum(np.abs(addend * 1.0) for addend in addends)
        for addend in addends:
            sums = _with_addend(sums, addend)
        error = error + _summation_error(sums, arithmetic.accumulator)
        if not arithmetic.fused:
            steps = len(addends) + (activation is not None and not ACTIVATIONS[activation].only_selects)
            error = error + steps * parts * _half_ulp(largest_step + error, arithmetic.rounded_to)
        if activation is not None:
            error = ACTIVATIONS[activation].error(sums.value, error, ml_dtypes.finfo(arithmetic.accumulator))
        value = activations.activate(sums.value, activation)
        bound = error + parts * _half_ulp(np.abs(value * 1.0) + error, arithmetic.rounded_to)
        bound = np.where(np.isfinite(value) & np.isfinite(bound), bound, 0)
        exact = _is_exact(sums, arithmetic)
        if exact.any() and dtypes.level(arithmetic.rounded_to) >= max(dtypes.level(value.dtype), 1):
            rounded = dtypes.round_once(value, arithmetic.rounded_to)
            value = np.where(exact, rounded.astype(dtypes.widest(rounded.dtype)), value)
        bound = np.where(exact, 0, bound)
    return Expected(value, bound, np.broadcast_to(may_be_nan, value.shape))


def error_ratio(result: Array, expected: Expected, rounded_to: DType) -> Array:
    """Each element's error as a multiple of its bound. A wrong NaN or Inf counts as infinite."""
    value, bound = expected.value, expected.bound
    result = result.astype(dtypes.widest(result.dtype))
    with np.errstate(all="ignore"):
        ratio = np.where(result == value, 0, np.abs((result - value) * 1.0) / bound)
        if np.iscomplexobj(value):  # Which part of a complex product is Inf and which NaN is not agreed.
            excused = ~np.isfinite(result) & (~np.isfinite(value) | expected.may_be_nan)
        else:
            excused = np.isnan(result) & (np.isnan(value) | expected.may_be_nan)
        if not dtypes.is_integer(rounded_to) and np.isinf(result).any():
            excused = excused | _overflowed(result, expected, rounded_to)
    return np.where(excused, 0, np.where(np.isnan(ratio), np.inf, ratio))


def _overflowed(result: Array, expected: Expected, rounded_to: DType) -> Array:
    """Where each part of the result is within its bound, or is an Inf that the value rounds to."""
    largest = float(ml_dtypes.finfo(rounded_to).max)
    # To the final rounding, which the bound includes, Inf is the number one whole step above the largest.
    step = 2 * _half_ulp(largest, rounded_to)
    right = np.True_
    for got, value in ((result.real, expected.value.real), (result.imag, expected.value.imag)):
        beyond = np.isinf(got) & (np.sign(got) * value - largest + expected.bound >= step)
        right = right & (beyond | (np.abs(got - value) <= expected.bound))
    return right
