"""Repeat the arithmetic of hardware that keeps fewer bits, to recognise its results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refconv import dtypes
from refconv.dtypes import Array, DType
from refconv.testing.judge import sampling
from refconv.testing.judge.comparison import Question

_TF32_DROPPED_BITS = 13
TF32_WAYS = ("rounded", "rounded, with ties away from zero,", "truncated")
_ELEMENTS = 16
_CHUNKS = (1, 2, 4, 8, 16, 32, None)
_LONGEST_SUM = 2048


def to_tf32(values: Array, how: str) -> Array:
    """float32 values with 11 significant bits. Other dtypes are not affected by TF32."""
    if values.dtype != dtypes.FLOAT32:
        return values
    bits: Array = np.ascontiguousarray(values).view(np.uint32)
    half, is_odd = 1 << _TF32_DROPPED_BITS - 1, bits >> _TF32_DROPPED_BITS & 1
    bits = bits + (half - 1 + is_odd, half, 0)[TF32_WAYS.index(how)]
    return (bits >> _TF32_DROPPED_BITS << _TF32_DROPPED_BITS).view(np.float32)


def to_bfloat16(values: Array) -> Array:
    return dtypes.round_once(values, dtypes.BFLOAT16) if dtypes.level(values.dtype) == 1 else values


def holds(dtype: DType, values: Array) -> bool:
    """Whether these are all values of ``dtype``."""
    return dtypes.level(values.dtype) == 1 and bool((dtypes.round_once(values, dtype) == values).all())


def _running_sum(products: Array, dtype: DType, chunk: int, rounds_chunks: bool) -> float:
    """Add ``chunk`` products at a time to a ``dtype`` accumulator, as a tensor core does."""
    pieces = np.add.reduceat(products, np.arange(0, len(products), chunk))
    total = np.zeros(1)
    for piece in dtypes.round_once(pieces, dtype).astype(float) if rounds_chunks else pieces:
        total = dtypes.round_once(total + piece, dtype).astype(float)
    return float(total[0])


class _Way(NamedTuple):
    """One way to arrange a sum."""

    narrows_operands: bool
    counts_padding: bool
    taps_outside: bool
    chunk: int | None
    """None for a whole run of the inner loop."""
    rounds_chunks: bool

    def total(self, terms: sampling.Terms, dtype: DType) -> float:
        a, b = (factor.reshape(math.prod(factor.shape[:2]), *factor.shape[2:]) for factor in terms[:2])
        if self.narrows_operands:
            a, b = dtypes.round_once(a, dtype), dtypes.round_once(b, dtype)
        products: Array = a.astype(float) * b.astype(float)  # (channels or images, *positions)
        if self.counts_padding:
            real, products = products, np.zeros((len(products), *map(len, terms.is_real)))
            products[:, *np.ix_(*terms.is_real)] = real
        if not products.size:
            return 0
        matrix = products.reshape(len(products), -1)
        matrix = matrix.T if self.taps_outside else matrix
        return _running_sum(matrix.ravel(), dtype, self.chunk or matrix.shape[1], self.rounds_chunks)


def sums_repeat(outputs: Sequence[tuple[Question, Array]], dtype: DType) -> bool:
    """Whether one way of summing in ``dtype`` gives the very bits of every output, in normal form."""
    either = (False, True)
    ways = list(itertools.starmap(_Way, itertools.product(either, either, either, _CHUNKS, either)))
    for question, observed in outputs:
        if dtypes.level(question.call.promoted) != 1 or not holds(dtype, observed):
            return False
        points = sampling.choose(question.call.op, observed.shape, min(observed.size, _ELEMENTS))
        for point, terms in zip(
            points, sampling.terms_at(question.call, question.first, question.second, points)
        ):
            if terms.a.size > _LONGEST_SUM:
                return False
            with np.errstate(invalid="ignore"):  # Large values overflow in float16.
                ways = [way for way in ways if way.total(terms, dtype) == observed[*point]]
    return bool(ways)
