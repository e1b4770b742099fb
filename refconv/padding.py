"""Padding as a map from padded positions to input positions.

Padding gathers through that map, and its adjoint, the fold, adds back through it. For ``a b c``:

    zeros      0 0 | a b c | 0 0
    reflect    c b | a b c | b a
    symmetric  b a | a b c | c b
    replicate  a a | a b c | c c
    circular   b c | a b c | a b

A negative amount crops. It only moves an end of the range of positions, so the other side still
sees the whole input: padding comes before cropping.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from refconv.arguments import Pairs, Shape
from refconv.dtypes import Array, DType

MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
NAMES = ("valid", "same", "same_lower", "full", "causal")

OUTSIDE = -1
"""The source of a position that holds zero padding."""


def named_amounts(name: str, size: int, span: int, stride: int) -> tuple[int, int]:
    """The (low, high) padding that ``name`` stands for on one axis."""
    outputs = -(-size // stride)
    same = max((outputs - 1) * stride + span - size, 0)
    return {
        "valid": (0, 0),
        "same": (same // 2, same - same // 2),
        "same_lower": (same - same // 2, same // 2),
        "full": (span - 1, span - 1),
        "causal": (span - 1, 0),
    }[name]


def source(position: NDArray[np.intp], size: int, mode: str) -> NDArray[np.intp]:
    """The input element that each position reads. Positions count from the first input element."""
    if mode == "zeros":
        return np.where((position >= 0) & (position < size), position, OUTSIDE)
    if mode == "replicate":
        return np.clip(position, 0, size - 1)
    if mode == "circular":
        return position % size
    if mode == "symmetric":
        place = position % (2 * size)
        return np.minimum(place, 2 * size - 1 - place)
    period = max(2 * size - 2, 1)  # reflect: the ends are not repeated
    place = position % period
    return np.minimum(place, period - place)


def _overlap(size: Shape, amounts: Pairs) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """The input that survives cropping, and where it lies in the padded array."""
    kept, placed = [], []
    for length, (low, high) in zip(size, amounts):
        start = max(-low, 0)
        count = max(length + min(high, 0) - start, 0)
        kept.append(slice(start, start + count))
        placed.append(slice(max(low, 0), max(low, 0) + count))
    return tuple(kept), tuple(placed)


def pad(x: Array, amounts: Pairs, mode: str, dtype: DType) -> Array:
    """Pad the last axes of ``x``, one for each pair of ``amounts``, giving a contiguous ``dtype`` array."""
    first = x.ndim - len(amounts)
    size = x.shape[first:]
    if mode == "zeros" and any(low or high for low, high in amounts):
        padded_size = tuple(length + low + high for length, (low, high) in zip(size, amounts))
        padded: Array = np.zeros(x.shape[:first] + padded_size, dtype)
        kept, placed = _overlap(size, amounts)
        padded[..., *placed] = x[..., *kept]
        return padded
    for axis, (low, high) in enumerate(amounts, first):
        if low or high:
            x = x.take(source(np.arange(-low, x.shape[axis] + high), x.shape[axis], mode), axis)
    return np.ascontiguousarray(x, dtype)


def fold(padded: Array, size: Shape, amounts: Pairs, mode: str) -> Array:
    """The adjoint of :func:`pad`: add each padded position to the input element that it read."""
    first = padded.ndim - len(amounts)
    for axis, (length, (low, high)) in enumerate(zip(size, amounts), first):
        padded = np.moveaxis(
            _fold_last_axis(np.moveaxis(padded, axis, -1), length, low, high, mode), -1, axis
        )
    return padded


def _fold_last_axis(padded: Array, length: int, low: int, high: int, mode: str) -> Array:
    if mode == "zeros" and low >= 0 and high >= 0:
        return padded[..., low : low + length]
    folded: Array = np.zeros_like(padded, shape=(*padded.shape[:-1], length))
    kept, placed = _overlap((length,), ((low, high),))
    folded[..., *kept] = padded[..., *placed]
    if mode != "zeros":
        position = np.arange(-low, length + high)
        border = (position < 0) | (position >= length)
        np.add.at(folded.T, source(position[border], length, mode), padded[..., border].T)
    return folded
