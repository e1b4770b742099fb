"""The host's side of ``matrices.cuh``: one pass as a product of three strided matrices.

::

    forward       y [pixel, filter]  = sum over patch   of   x[pixel, patch]   w[filter, patch]
    grad_weight   dw[filter, patch]  = sum over pixels  of  dy[filter, pixel]  x[patch, pixel]
    grad_input    dx[pixel, channel] = sum over patch   of  dy[pixel, patch]   w[channel, patch]

A patch is a channel at a tap. In a strided input gradient, the ``stride`` neighbouring positions that read
the same dy count as channels, each with the taps of its own phase.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernels_cu.plan import footprint
from kernels_cu.plan.indexing import SPATIAL_AXES, WARP, ceil_div
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.structs import divisor, struct
from kernels_cu.plan.task import Task

_POSITION_BITS, _WORD = 30, 2**32
_LIMIT = 2**31 - 2**12
"""Of offsets and of numbers of rows, with room for a tile that starts at the last."""

Name = str | tuple[str, int]
"""A digit's name, with its spatial axis if it has one."""
Side = dict[Name, int]
"""The sizes of the digits of the rows, the columns or the terms, the fastest first."""


class Digit(NamedTuple):
    size: int
    stride: int
    move: int


@dataclass
class View:
    """How each digit moves through one array. Strides are in elements."""

    array: Placement
    strides: dict[Name, int]
    group_stride: int
    origin: int = 0
    moves: dict[Name, int] = field(default_factory=dict)
    bits: int = 0
    guards: int = 1 << 31
    start: int = 1 << 31
    """The positions of element 0, with the guards."""
    last: int = 0
    """The positions of the array's last element."""

    @classmethod
    def of(cls, array: Placement, first: Name, second: Name, grouped: int, groups: int) -> View:
        """With the names of the first two axes. The axis ``grouped`` is shared out among the groups."""
        strides = array.element_strides
        return cls(
            array, {first: strides[0], second: strides[1]}, strides[grouped] * array.shape[grouped] // groups
        )

    def add_axis(self, axis: int, first: int, steps: dict[Name, int], sizes: Side) -> None:
        """The position along a spatial axis is ``first``, plus each of these digits times its step."""
        size, stride = self.array.shape[2 + axis], self.array.element_strides[2 + axis]
        self.strides |= {name: step * stride for name, step in steps.items()}
        self.origin += first * stride
        spans = [step * (sizes[name] - 1) for name, step in steps.items()]
        if (
            first + sum(min(span, 0) for span in spans) >= 0
            and first + sum(max(span, 0) for span in spans) < size
        ):
            return
        guard = 1 << (size + abs(first) + sum(map(abs, spans))).bit_length()
        self.moves |= {name: step << self.bits for name, step in steps.items()}
        self.guards += guard << self.bits
        self.start += (guard + first) << self.bits
        self.last += (size - 1) << self.bits
        self.bits += guard.bit_length()

    def digits(self, side: Side) -> list[Digit]:
        """Neighbours that run on in memory, and in their positions, are one digit.

        An image's height of 1 is kept, so that it needs no kernel of its own.
        """
        merged: list[Digit] = []
        for name, size in sorted(side.items(), key=lambda item: item[1] == 1):
            digit = Digit(size, self.strides.get(name, 0), self.moves.get(name, 0))
            if merged and digit[1:] == (
                merged[-1].size * merged[-1].stride,
                merged[-1].size * merged[-1].move,
            ):
                merged[-1] = merged[-1]._replace(size=merged[-1].size * size)
            elif size > 1 or (merged and name[0] == "pixel" and any(digit[1:])):
                merged.append(digit)
        return merged or [Digit(1, 0, 0)]


def _packed_index(digits: Sequence[Digit], origin: int = 0, positions: int = 0) -> np.void:
    """The C++ ``Index``."""
    fields = [
        struct(np.uint32, size=divisor(size), stride=stride % _WORD, move=move % _WORD)
        for size, stride, move in digits
    ]
    return struct(
        np.uint32,
        count=math.prod(digit.size for digit in digits),
        origin=origin % _WORD,
        origin_positions=positions % _WORD,
        digits=fields + fields[-1:] * (1 + SPATIAL_AXES - len(fields)),
    )


class Access(NamedTuple):
    """The arguments of the C++ template."""

    vector: int
    along_inner: bool
    is_guarded: bool
    outer_digits: int
    inner_digits: int


@dataclass(frozen=True)
class Matrix:
    view: View
    outer: list[Digit]
    inner: list[Digit]
    vectors: tuple[int, ...] = 8, 4
    """Those that it may be read in."""

    @classmethod
    def of(cls, view: View, outer: Side, inner: Side) -> Matrix:
        return cls(view, view.digits(outer), view.digits(inner))

    def _digits(self, along_inner: bool) -> list[Digit]:
        """Of both sides, from the fastest of the one that it is read along."""
        return self.inner + self.outer if along_inner else self.outer + self.inner

    def vector(self, along_inner: bool) -> int:
        """The elements in the widest access of 8 or 16 bytes along one side that suits all, or else 1."""
        view, (first, *others) = self.view, self._digits(along_inner)
        itemsize = view.array.dtype.itemsize
        starts = view.origin, view.group_stride, view.array.misalignment // itemsize
        common = math.gcd(16 // itemsize, first.size, *starts, *(digit.stride for digit in others))
        return max((n for n in self.vectors if first[1:] == (1, 0) and common % n == 0), default=1)

    def lines_touched(self, along_inner: bool) -> float:
        """By a warp whose lanes take neighbouring elements along one side."""
        digits, itemsize = self.inner if along_inner else self.outer, self.view.array.dtype.itemsize
        runs = footprint.take(WARP, ((digit.size, digit.stride * itemsize) for digit in digits))
        return footprint.touched(runs, footprint.LINE_BYTES) * WARP / math.prod(count for count, _ in runs)

    @cached_property
    def straddling(self) -> float:
        """The share of its runs of vectors that do not start on a line of the cache."""
        itemsize, (_, *others) = self.view.array.dtype.itemsize, self._digits(self.access.along_inner)
        return footprint.straddling(*(digit.stride * itemsize for digit in others)) * (self.access.vector > 1)

    @cached_property
    def access(self) -> Access:
        along_inner = max((True, False), key=lambda way: (self.vector(way), -self.lines_touched(way)))
        return Access(
            self.vector(along_inner), along_inner, self.view.bits > 0, len(self.outer), len(self.inner)
        )

    @cached_property
    def packed(self) -> np.void:
        view = self.view
        return struct(
            outer=_packed_index(self.outer, view.origin, view.start),
            inner=_packed_index(self.inner),
            bounds=struct(np.uint32, guards=view.guards, limits=(2 * view.guards + view.last) % _WORD),
            group_stride=view.group_stride,
        )


class Product(NamedTuple):
    """``result[row, column]`` is the sum of ``a[row, term] * b[column, term]``, in each group."""

    a: Matrix
    b: Matrix
    result: Matrix
    rows: int
    columns: int
    terms: int
    groups: int
    channels: Side
    """The side of the result that has its channels, as the digit ``"out"``."""
    has_channels_in_rows: bool
    has_taps: bool
    pixels_run_on: tuple[bool, bool]
    """For each operand, whether its pixels are nearer to each other in memory than its channels."""

    @property
    def gathers(self) -> bool:
        return 1 in (self.a.access.vector, self.b.access.vector)

    def with_pixel_vectors(self, vectors: tuple[int, ...]) -> Product:
        a, b = (
            replace(matrix, vectors=vectors)
            if runs_on and matrix.access.vector not in (1, *vectors)
            else matrix
            for matrix, runs_on in zip((self.a, self.b), self.pixels_run_on)
        )
        return self._replace(a=a, b=b)


def _ordered(sizes: Side, names: Sequence[Name], view: View) -> Side:
    """These digits, in the order in which ``view`` has them in memory."""
    return {name: sizes[name] for name in sorted(names, key=lambda name: abs(view.strides[name]))}


def product_of(task: Task) -> Product | None:
    """None if it is beyond the kernel's indices, or an input gradient with both a stride and a dilation."""
    problem, groups, axes = task.problem, task.problem.groups, range(task.problem.rank)
    is_transposed = task.op == "grad_input"
    c, k = ("out", "in") if is_transposed else ("in", "out")
    x_array, w_array, y_array = task.x_w_y
    x, y = View.of(x_array, "image", c, 1, groups), View.of(y_array, "image", k, 1, groups)
    w = View.of(w_array, k, c, 0, groups)
    sizes: Side = {"image": problem.batch, c: problem.group_in_channels, k: problem.group_out_channels}
    pixels, taps, phases = ([(name, axis) for axis in axes] for name in ("pixel", "tap", "phase"))
    for axis, pixel, tap, phase in zip(axes, pixels, taps, phases):
        size, out, count, low = (
            v[axis] for v in (problem.size, problem.out_size, problem.taps, problem.low_padding)
        )
        stride, dilation = problem.stride[axis], problem.dilation[axis] if count > 1 else 1
        if not is_transposed:
            sizes |= {pixel: out, tap: count}
            x.add_axis(axis, -low, {pixel: stride, tap: dilation}, sizes)
            w.add_axis(axis, 0, {tap: 1}, sizes)
            y.add_axis(axis, 0, {pixel: 1}, sizes)
            continue
        if (
            out == 1 and dilation == 1 and 0 <= low <= count - size
        ):  # Any stride is the same, and this one wastes no tap.
            stride = count
        if min(stride, dilation) > 1 or stride > 2 * max(size, count):
            return None
        first = low // stride
        sizes |= {pixel: (size - 1 + low) // stride - first + 1, tap: ceil_div(count, stride), phase: stride}
        x.add_axis(axis, first * stride - low, {pixel: stride, phase: 1}, sizes)
        w.add_axis(axis, 0, {tap: stride, phase: 1}, sizes)
        y.add_axis(axis, first, {pixel: 1, tap: -dilation}, sizes)
    source, other = (y, x) if is_transposed else (x, y)
    if is_transposed and w.bits:
        source.bits = max(source.bits, 1)  # The kernel mends its sums where both operands are guarded.
    pixel_side = _ordered(sizes, ["image", *pixels], other)
    patch = _ordered(
        sizes, ["in", *taps], source if source.strides["in"] == 1 and sizes["in"] % 4 == 0 else w
    )
    channels = _ordered(sizes, ["out", *phases * is_transposed], other)
    if task.op == "grad_weight":
        result, terms, sides = w, pixel_side, [(y, channels), (x, patch)]
    else:
        result, terms, sides = other, patch, [(source, pixel_side), (w, channels)]
    if not Matrix.of(result, sides[0][1], sides[1][1]).access.along_inner:
        sides.reverse()
    (a, rows), (b, columns) = sides
    counts = [math.prod(side.values()) for side in (rows, columns, terms)]
    views = x, w, y
    if (
        max(view.bits for view in views) > _POSITION_BITS
        or max(*counts, *(_reach(v, sizes) for v in views)) > _LIMIT
    ):
        return None
    matrices = Matrix.of(a, rows, terms), Matrix.of(b, columns, terms), Matrix.of(result, rows, columns)
    runs_on = [view is not w and not view.array.is_channels_last for view in (a, b)]
    has_taps = math.prod(problem.taps) > 1
    return Product(
        *matrices,
        counts[0],
        counts[1],
        counts[2],
        groups,
        channels,
        rows is channels,
        has_taps,
        (runs_on[0], runs_on[1]),
    )


def _reach(view: View, sizes: Side) -> int:
    """More than any offset, that of padding included."""
    moved = sum(abs(stride) * (sizes[name] - 1) for name, stride in view.strides.items())
    return max(view.array.reach, abs(view.origin) + moved)
