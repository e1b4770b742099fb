"""Repeat the arithmetic of hardware that keeps fewer bits, to recognise its results."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from refconv import dtypes
from refconv.dtypes import Array, DType
from refconv.testing import sampling
from refconv.testing.comparison import Question

_TF32_DROPPED_BITS = 13
_ELEMENTS = 16
_LONGEST_SUM = 2048


def to_tf32(values: Array, truncate: bool = False) -> Array:
    """float32 values with 11 significant bits. Other dtypes are not affected by TF32."""
    if values.dtype != dtypes.FLOAT32:
        return values
    bits = np.ascontiguousarray(values).view(np.uint32)
    if not truncate:  # To nearest, and ties to even.
        bits = bits + ((1 << _TF32_DROPPED_BITS - 1) - 1 + (bits >> _TF32_DROPPED_BITS & 1))
    return (bits >> _TF32_DROPPED_BITS << _TF32_DROPPED_BITS).view(np.float32)


def to_bfloat16(values: Array) -> Array:
    return dtypes.round_once(values, dtypes.BFLOAT16) if dtypes.level(values.dtype) == 1 else values


def holds(dtype: DType, values: Array) -> bool:
    """Whether these are all values of ``dtype``."""
    return dtypes.level(values.dtype) == 1 and bool((dtypes.round_once(values, dtype) == values).all())


def _running_sum(products: Array, dtype: DType, chunk: int, rounds_chunks: bool) -> float:
    """Add ``chunk`` products at a time to a ``dtype`` accumulator, as a tensor core or a loop over taps does."""
    pieces = np.add.reduceat(products, np.arange(0, len(products), chunk)) if len(products) else products
    total = np.zeros(1)
    for piece in dtypes.round_once(pieces, dtype).astype(float) if rounds_chunks else pieces:
        total = dtypes.round_once(total + piece, dtype).astype(float)
    return float(total[0])


def _orders(products: Array) -> dict[tuple[str, int | str], tuple[Array, int]]:
    """``products`` has the channels or images on its first axis. Gives each order, with its chunk's length."""
    by_channel = products.reshape(len(products), -1) if products.size else products.reshape(0, 0)
    orders = {}
    for name, matrix in (("channel first", by_channel), ("tap first", by_channel.T)):
        for chunk in (1, 2, 4, 8, 16, 32, "row"):
            orders[name, chunk] = matrix.ravel(), chunk if isinstance(chunk, int) else max(matrix.shape[1], 1)
    return orders  # type: ignore[return-value]


def sums_repeat(outputs: Sequence[tuple[Question, Array]], dtype: DType) -> bool:
    """Whether one way of summing in ``dtype`` gives the very bits of every output, in normal form."""
    ways = None
    for question, observed in outputs:
        if dtypes.level(question.call.promoted) != 1 or not holds(dtype, observed):
            return False
        points = sampling.choose(question.call.op, observed.shape, min(observed.size, _ELEMENTS))
        for point, (a, b, _) in zip(
            points, sampling.terms_at(question.call, question.first, question.second, points)
        ):
            if a.size > _LONGEST_SUM:
                return False
            shape = (a.shape[0] * a.shape[1], *a.shape[2:])
            a, b = a.astype(float).reshape(shape), b.astype(float).reshape(shape)
            narrow = dtypes.round_once(a, dtype).astype(float) * dtypes.round_once(b, dtype).astype(float)
            orders = _orders(a * b), _orders(narrow)
            if ways is None:
                ways = list(itertools.product((0, 1), orders[0], (False, True)))
            ways = [
                (operands, order, rounds)
                for operands, order, rounds in ways
                if _running_sum(orders[operands][order][0], dtype, orders[operands][order][1], rounds)
                == observed[*point]
            ]
    return bool(ways)
