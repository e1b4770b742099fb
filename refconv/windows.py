"""Copy only what a problem's windows meet, so that memory follows the data and not the padding.

An algorithm takes an input that is already padded. With a large stride or dilation, nearly all of that would
never be read. Such an axis is *gathered* instead: its windows are laid end to end, where they have a
dilation of 1 and a stride of their own length. With 2 taps, dilation 5 and stride 12:

    padded     a . . . . b . . . . . . c . . . . d
    gathered   a b c d

That can still be the result's size once for every tap, so :func:`tap_boxes` also cuts up the filter.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from refconv import padding
from refconv.dtypes import Array, DType
from refconv.memory import Box
from refconv.problem import ConvProblem

_SPARSE = 4
"""An axis is gathered if that makes it this many times shorter. Indexing is slower than a plain copy."""


@lru_cache(maxsize=256)
def inner(problem: ConvProblem) -> ConvProblem:
    """The problem that an algorithm sees, whose input :func:`gather` makes."""
    axes = zip(problem.padded_size, problem.stride, problem.dilation, problem.taps, problem.out_size)
    size, stride, dilation = zip(
        *(
            (out * taps, taps, 1) if padded > _SPARSE * out * taps else (padded, stride, dilation)
            for padded, stride, dilation, taps, out in axes
        )
    )
    return replace(problem.after_padding(), size=size, stride=stride, dilation=dilation)


def _is_plain(problem: ConvProblem) -> bool:
    """Whether padding the whole input, which is faster than indexing it, wastes little."""
    sizes = zip(problem.size, problem.padded_size, inner(problem).size)
    return all(size <= 2 * padded and kept == padded for size, padded, kept in sizes)


def _links(problem: ConvProblem) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """The places of the inner input that are not zero padding, and the elements of x that they hold."""
    places, sources = [], []
    for axis, length in enumerate(inner(problem).size):
        low, padded = problem.low_padding[axis], problem.padded_size[axis]
        position = np.arange(length, dtype=np.intp if padded + abs(low) < 2**62 else object)
        if length != padded:
            output, tap = position // problem.taps[axis], position % problem.taps[axis]
            position = output * problem.stride[axis] + tap * problem.dilation[axis]
        source = padding.source(position - low, problem.size[axis], problem.padding_mode).astype(np.intp)
        places.append(np.flatnonzero(source != padding.OUTSIDE))
        sources.append(source[places[-1]])
    return np.ix_(*places), np.ix_(*sources)


def gather(problem: ConvProblem, x: Array, dtype: DType) -> Array:
    """The inner problem's input, as a contiguous ``(batch, group, c, *size)`` array of ``dtype``."""
    if _is_plain(problem):
        gathered = padding.pad(x, problem.padding, problem.padding_mode, dtype)
    else:
        gathered = np.zeros(inner(problem).x_shape, dtype)
        places, sources = _links(problem)
        gathered[..., *places] = x[..., *sources]
    return gathered.reshape(inner(problem).grouped_x_shape)


def scatter(problem: ConvProblem, gathered: Array) -> Array:
    """The adjoint of :func:`gather`: add each place to the element of x that it held."""
    gathered = gathered.reshape(inner(problem).x_shape)
    if _is_plain(problem):
        return padding.fold(gathered, problem.size, problem.padding, problem.padding_mode)
    dx = np.zeros(problem.x_shape, gathered.dtype)
    places, sources = _links(problem)
    index: Array = ..., *sources
    np.add.at(dx, index, gathered[..., *places])
    return dx


_GROWTH, _SMALL = 4, 1 << 17
"""One channel's inner input may be this many times its x or y, plus this many elements."""


def most_elements(problem: ConvProblem) -> int:
    """In one channel of the inner input of any of :func:`tap_boxes`."""
    allowed = _GROWTH * math.prod(map(max, problem.size, problem.out_size)) + _SMALL
    return min(math.prod(inner(problem).size), allowed)


def tap_boxes(problem: ConvProblem, box: Box = ()) -> Iterator[tuple[Box, ConvProblem]]:
    """Boxes of taps, each with a problem of its own. Their sums add up to this problem's.

    Nearly always there is one, the whole filter. Boxes that meet nothing but zero padding are left out.
    """
    box = box or tuple(slice(0, taps) for taps in problem.taps)
    amounts = tuple(
        (low - span.start * step, high - (taps - span.stop) * step)
        for span, taps, step, (low, high) in zip(box, problem.taps, problem.dilation, problem.padding)
    )
    part = replace(problem, taps=tuple(span.stop - span.start for span in box), padding=amounts)
    is_cropped_away = any(-min(pair) >= size for pair, size in zip(amounts, problem.size))
    if is_cropped_away and problem.padding_mode == "zeros":
        return
    sizes = inner(part).size
    if math.prod(sizes) <= most_elements(problem) or max(part.taps) == 1:
        yield box, part
        return
    axis = max(range(part.rank), key=lambda axis: (part.taps[axis] > 1, sizes[axis] / part.out_size[axis]))
    start, stop = box[axis].start, box[axis].stop
    for half in (slice(start, (start + stop) // 2), slice((start + stop) // 2, stop)):
        yield from tap_boxes(problem, (*box[:axis], half, *box[axis + 1 :]))
