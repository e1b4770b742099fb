"""The kinds of data in a case, and the unusual ways to hold it in memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refconv import dtypes
from refconv.arguments import Shape
from refconv.dtypes import Array, DType

ALWAYS = ("integers", "normal", "positive")
SMALL_INTEGERS = ("integers", "sparse")
EIGHT_BIT = {"normal": "full_range", "large": "full_range", "positive": "extremes"}
"""What 8-bit integers get in place of each kind of real data."""
FOR_FLOATS = (*ALWAYS, "sparse", "large", "wide_range", "non_finite")
FOR_INTEGERS = (*SMALL_INTEGERS, "full_range", "extremes")
VIEWS = ("sliced", "offset", "transposed", "reversed")

_SHORT_SUM = 200
"""Up to this many terms, integers up to 3 keep results small enough for bfloat16 to hold nearly all."""


def _gain(dtype: DType) -> float:
    """Of an operand with large values. Except in float16, they lie beyond float16, and sums beyond int32."""
    return 2.0**4 if dtype == dtypes.FLOAT16 else 2.0**20


def _real_values(rng: np.random.Generator, kind: str, shape: Shape, dtype: DType, terms: int) -> Array:
    if kind == "integers":  # No zeros, so that every term counts.
        return rng.integers(1, 4 if terms <= _SHORT_SUM else 2, shape) * rng.choice((-1.0, 1.0), shape)
    if kind == "sparse":
        return _real_values(rng, "integers", shape, dtype, terms) * _pruned(rng, shape)
    if kind == "positive":
        return rng.uniform(0.25, 1.75, shape) * terms**-0.5
    if kind in ("full_range", "extremes"):
        reach = math.isqrt(2**30 // terms)  # Every partial sum fits in int32, with room for a bias.
        low, high = max(np.iinfo(dtype).min, -reach), min(np.iinfo(dtype).max, reach)
        return rng.integers(low, high + 1, shape) if kind == "full_range" else rng.choice((low, high), shape)
    values = rng.standard_normal(shape) * terms**-0.25
    if kind == "wide_range":
        octaves = 4 if dtype == dtypes.FLOAT16 else 12
        values *= np.exp2(rng.uniform(-octaves, octaves, shape))
    return values * _gain(dtype) if kind == "large" else values


def _pruned(rng: np.random.Generator, shape: Shape) -> Array:
    """A mask without half of the elements, as after a ReLU, and without one whole slice of each long axis."""
    kept = rng.random(shape) < 0.5
    for axis, size in enumerate(shape):
        if size > 2:
            np.moveaxis(kept, axis, 0)[rng.integers(size)] = False
    return kept


def draw(rng: np.random.Generator, kind: str, shape: Shape, dtype: DType, terms: int) -> Array:
    """One operand, scaled so that a sum of ``terms`` products stays far from overflow."""
    values = _real_values(rng, kind, shape, dtype, terms)
    if dtypes.is_complex(dtype):
        values = values + 1j * _real_values(rng, kind, shape, dtype, terms)
    if dtype.kind in "bu":
        values = np.abs(values)
    return dtypes.round_once(values, dtype)


def draw_addend(rng: np.random.Generator, kind: str, shape: Shape, dtype: DType) -> Array:
    """A bias or a residual, about as large as the sums."""
    if kind in ("full_range", "extremes") and dtype.itemsize > 1:
        return rng.integers(-(2**20), 2**20, shape).astype(dtype)
    values = draw(rng, kind, shape, dtype, 1)
    return values * dtype.type(_gain(dtype)) if kind == "large" else values


def poison(rng: np.random.Generator, operand: Array) -> None:
    """Put a NaN or an Inf in the first element, the last, or another."""
    if operand.size:
        place = (0, -1, rng.integers(operand.size))[rng.integers(3)]
        operand.flat[place] = rng.choice((np.nan, np.inf, -np.inf))


def hold(operand: Array, view: str | None, to_device: Callable[[Array], Any]) -> Any:
    """``operand`` on the device. A view is taken there, because a transfer would make it contiguous."""
    if view is None:
        return to_device(operand)
    filler = np.full_like(operand, 99)
    store, take = {
        "sliced": (lambda: np.stack([operand, filler], -1), lambda base: base[..., 0]),
        "offset": (lambda: np.append(filler.flat[:1], operand), lambda base: base[1:].reshape(operand.shape)),
        "transposed": (lambda: operand.swapaxes(0, -1), lambda base: base.swapaxes(0, -1)),
        "reversed": (lambda: operand[..., ::-1], lambda base: base[..., ::-1]),
    }[view]
    base = to_device(store().copy())  # type: ignore[no-untyped-call]
    try:
        return take(base)  # type: ignore[no-untyped-call]
    except (AttributeError, TypeError, ValueError) as error:
        raise NotImplementedError(f"a {type(base).__name__} has no {view} view") from error
