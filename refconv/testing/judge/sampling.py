"""Check a few elements of a large result, reading only the operands' parts that they depend on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from refconv import memory, padding
from refconv.arguments import Shape
from refconv.call import Call
from refconv.dtypes import Array, DType
from refconv.memory import Box
from refconv.problem import ConvProblem
from refconv.testing.judge import sums
from refconv.testing.judge.foreign import Lazy

Indices = NDArray[np.intp]

BLOCK = 2**16
"""The most elements of a channel that are worked on at once."""
_SPARE_ELEMENTS = 4096
"""One copy may include this many elements that are not needed, as a second copy would cost more."""


def choose(op: str, shape: Shape, count: int) -> Indices:
    """``count`` different elements of ``shape``, sorted, one to a row. The choice is always the same.

    Up to a quarter are corners, as many again lie near a border, and the rest lie anywhere.
    """
    rng = np.random.default_rng(0)
    sizes = np.array(shape)
    chosen = dict.fromkeys([(0,) * len(shape), tuple(sizes - 1)][:count])
    corners = list(dict.fromkeys(itertools.product(*((0, size - 1) for size in shape))))
    for pick in rng.permutation(len(corners))[: max(count // 4 - 2, 0)]:
        chosen[corners[pick]] = None
    # Each (k, c) of a weight gradient needs two whole channels, so its elements come in runs of taps.
    run = min(math.prod(shape[2:]), max(count // 8, 1)) if op == "grad_weight" else 1
    while len(chosen) < count:
        points = rng.integers(sizes, size=(run, len(shape)))
        points[:, :2] = points[0, :2]
        if rng.random() < 0.25:
            axis = rng.integers(len(shape))
            inset = rng.integers(min(shape[axis], 2))
            points[:, axis] = inset if rng.random() < 0.5 else shape[axis] - 1 - inset
        chosen.update(dict.fromkeys(map(tuple, points[: count - len(chosen)])))
    return np.array(sorted(chosen), np.intp)


class Reader:
    """Reads an array in the caller's layout through indices in the problem's normal form."""

    def __init__(self, array: Lazy, call: Call, is_weight: bool) -> None:
        self._array = array
        self._channels_last = call.channels_last
        self._has_batch = is_weight or call.batched
        self._flipped_taps = call.problem.taps if is_weight and call.flip else None
        self._spread = math.prod(call.problem.stride) if call.op == "grad_weight" else 1
        """How many elements lie around each one that is needed."""
        self._box: list[slice] | None = None
        self._contents: Array = None

    def take(self, indices: Sequence[Indices], keep_channels: bool = False) -> Array:
        """The outer product of one index vector for each axis.

        With ``keep_channels`` whole channels are read, and kept for a next call that wants the same.
        """
        if self._flipped_taps:
            indices = [*indices[:2], *(size - 1 - tap for size, tap in zip(self._flipped_taps, indices[2:]))]
        return self._take(indices, keep_channels)

    def _take(self, indices: Sequence[Indices], keep_channels: bool) -> Array:
        if not all(len(index) for index in indices):
            return np.zeros([len(index) for index in indices], self._array.dtype)
        box = [slice(int(index.min()), int(index.max()) + 1) for index in indices]
        needed = self._spread * math.prod(map(len, indices))
        if keep_channels:
            box[2:] = [slice(0, None)] * (len(box) - 2)
        elif math.prod(part.stop - part.start for part in box) > needed + _SPARE_ELEMENTS:
            return self._take_in_two(indices)
        if box != self._box:
            self._box, self._contents = box, self.read(box)
        contents = self._contents
        for axis, (index, part) in enumerate(zip(indices, box)):
            if len(index) != contents.shape[axis] or (np.diff(index) != 1).any():
                contents = contents.take(index - part.start, axis)
        return contents

    def _take_in_two(self, indices: Sequence[Indices]) -> Array:
        """Leave out the widest gap, such as the image between the two ends of circular padding."""
        ordered = [np.unique(index) for index in indices]
        gaps = [np.diff(index, append=index[-1]) for index in ordered]
        axis = int(np.argmax([gap.max() for gap in gaps]))
        before = indices[axis] <= ordered[axis][gaps[axis].argmax()]
        contents = np.empty([len(index) for index in indices], self._array.dtype)
        for side in (before, ~before):
            part = [*indices[:axis], indices[axis][side], *indices[axis + 1 :]]
            contents[*[slice(None)] * axis, side] = self._take(part, keep_channels=False)
        return contents

    def read(self, box: list[slice]) -> Array:
        """A box, with the taps in the order in which they are stored."""
        if self._channels_last:
            box = [box[0], *box[2:], box[1]]
        contents = self._array.read(tuple(box)) if self._has_batch else self._array.read(tuple(box[1:]))[None]
        return np.moveaxis(contents, -1, 1) if self._channels_last else contents

    def elements(self, points: Indices) -> Array:
        return np.array([self.take(list(point[:, None])).flat[0] for point in points], self._array.dtype)


def _axis_terms(op: str, problem: ConvProblem, axis: int, index: int, part: slice) -> tuple[Indices, Indices]:
    """Along one axis, the terms of the result's ``index``: their indices into the two operands.

    Zero padding has the index ``padding.OUTSIDE``. A weight gradient takes only ``part`` of the outputs.
    """
    size, outputs, mode = problem.size[axis], problem.out_size[axis], problem.padding_mode
    stride, dilation, low = problem.stride[axis], problem.dilation[axis], problem.padding[axis][0]
    taps = np.arange(problem.taps[axis])
    if op == "forward":
        return padding.source(index * stride + taps * dilation - low, size, mode), taps
    if op == "grad_weight":
        output = np.arange(*part.indices(outputs))
        return output, padding.source(output * stride + index * dilation - low, size, mode)
    margin = sums.dy_margins(problem)[axis]
    positions = np.array([index])
    if mode != "zeros":
        reach = np.arange(-margin * stride, (outputs + margin - 1) * stride + problem.span[axis]) - low
        positions = reach[padding.source(reach, size, mode) == index]
    output, remainder = np.divmod(positions[:, None] + low - taps * dilation, stride)
    meets = (remainder == 0) & (output >= -margin) & (output < outputs + margin)
    output = np.where((output >= 0) & (output < outputs), output, padding.OUTSIDE)
    return output[meets], np.broadcast_to(taps, meets.shape)[meets]


def _channel_terms(
    op: str, problem: ConvProblem, point: Indices, part: slice
) -> tuple[list[Indices], list[Indices]]:
    """The first two axes of each operand that the result's element ``point`` depends on."""
    ins, outs = np.arange(problem.group_in_channels), np.arange(problem.group_out_channels)
    if op == "forward":
        group = point[1] // len(outs)
        return [point[:1], group * len(ins) + ins], [point[1:2], ins]
    if op == "grad_input":
        group, channel = divmod(point[1:2], len(ins))
        return [point[:1], group * len(outs) + outs], [group * len(outs) + outs, channel]
    images = np.arange(*part.indices(problem.batch))
    return [images, point[:1]], [images, point[0] // len(outs) * len(ins) + point[1:2]]


class Terms(NamedTuple):
    """The factors of one element's terms, shaped like the parts of the operands that they come from."""

    a: Array
    b: Array
    is_real: list[NDArray[np.bool_]]
    """Along each spatial axis, which terms are not zero padding. ``a`` and ``b`` hold only those."""
    meets_padding: bool


def terms_at(call: Call, first: Lazy, second: Lazy, points: Indices, part: Box = ()) -> Iterator[Terms]:
    """The terms behind each of the result's elements ``points``.

    ``part`` limits those of a weight gradient to a box of (images, *outputs).
    """
    op, problem = call.op, call.problem
    is_dw = op == "grad_weight"
    whole = is_dw and not part
    images, *outputs = part or [slice(None)] * (1 + problem.rank)
    readers = Reader(first, call, is_weight=False), Reader(second, call, is_weight=not is_dw)
    padded, partner = (1, 0) if is_dw else (0, 1)  # which operand has padding, and which one meets it

    @cache
    def axis_terms(axis: int, index: int) -> tuple[Indices, Indices]:
        return _axis_terms(op, problem, axis, index, outputs[axis])

    for point in points:
        leading = _channel_terms(op, problem, point, images)
        axes = [axis_terms(axis, int(index)) for axis, index in enumerate(point[2:])]
        real = [terms[padded] != padding.OUTSIDE for terms in axes]
        a, b = (
            readers[side].take(
                [*leading[side], *(terms[side][mask] for terms, mask in zip(axes, real))], whole
            )
            for side in (0, 1)
        )
        meets_padding = False
        if not all(mask.all() for mask in real):
            met = readers[partner].take([*leading[partner], *(terms[partner] for terms in axes)], whole)
            meets_padding = _count_non_finite(met) > _count_non_finite((a, b)[partner])
        yield Terms(a, b, real, meets_padding)


def sums_at(
    call: Call,
    first: Lazy,
    second: Lazy,
    points: Indices,
    wide: DType,
    conjugate: bool,
    loss: sums.Loss | None,
) -> sums.Sums:
    """The sums behind the result's elements ``points``. Those over whole large channels go block by block."""

    def of_part(part: Box) -> sums.Sums:
        rows = []
        for a, b, _, meets_padding in terms_at(call, first, second, points, part):
            a, b = a.astype(wide).ravel(), b.astype(wide).ravel()
            rows.append(sums.summarise(np.dot, a, b.conj() if conjugate else b, a.size, meets_padding, loss))
        return sums.Sums(*(np.array(column) for column in zip(*rows)))

    problem = call.problem
    if (
        call.op != "grad_weight"
        or problem.batch * math.prod(map(max, problem.size, problem.out_size)) <= BLOCK
    ):
        return of_part(())
    parts = memory.blocks((problem.batch, *problem.out_size), max(BLOCK // math.prod(problem.stride), 1))
    return reduce(sums.Sums.joined, map(of_part, parts))


def _count_non_finite(values: Array) -> int:
    return values.size - int(np.count_nonzero(np.isfinite(values)))
