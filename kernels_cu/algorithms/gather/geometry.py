"""The host's side of ``gather.cuh``."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernels_cu.plan.footprint import Run
from kernels_cu.plan.indexing import INT_LIMIT, SPATIAL_AXES, ceil_div, five_axes, three_axes
from kernels_cu.plan.structs import divisor, divisors, struct
from kernels_cu.plan.task import Task
from kernels_cu.runtime.elements import accumulator

_MAX_PHASES = 2**15
"""The kernel multiplies two numbers below this."""


class Axis(NamedTuple):
    """A source is gathered into pixels. For an input gradient these are dy and dx, and otherwise x and y."""

    source_size: int = 1
    size: int = 1
    filter_taps: int = 1
    low: int = 0
    dilation: int = 1
    phases: int = 1
    pixel_step: int = 1
    is_transposed: bool = False

    @property
    def pixels(self) -> int:
        return ceil_div(self.size, self.phases)

    @property
    def common(self) -> int:
        return math.gcd(self.phases, self.dilation)

    @property
    def tap_skip(self) -> int:
        return self.phases // self.common

    @property
    def taps(self) -> int:
        """The most in a phase."""
        return ceil_div(self.filter_taps, self.tap_skip)

    @property
    def tap_step(self) -> int:
        return -self.dilation // self.common if self.is_transposed else self.dilation

    @property
    def moves(self) -> tuple[int, int]:
        """The least and the most that a term adds to a pixel's position."""
        reach = (self.filter_taps - 1) * self.dilation
        if self.is_transposed:
            return ceil_div(self.low - reach, self.phases), (self.low + self.phases - 1) // self.phases
        return -self.low, reach - self.low

    @property
    def bits(self) -> int:
        """Of its field in a spot, with the guard. An axis that never meets padding has none."""
        first, last = self.moves[0], self.moves[1] + (self.pixels - 1) * self.pixel_step
        if first >= 0 and last < self.source_size:
            return 0
        return max(self.source_size - min(first, 0), last).bit_length() + 1


class Geometry:
    def __init__(self, task: Task) -> None:
        self.task, problem, (x, self.w, y) = task, task.problem, task.x_w_y
        transposed = task.op == "grad_input"
        self.source, self.target = (y, x) if transposed else (x, y)
        """The array that is gathered, and the one that has the pixels."""
        sizes = self.source.shape[2:], self.target.shape[2:], problem.taps
        steps = ((stride, 1) if transposed else (1, stride) for stride in problem.stride)
        given = zip(zip(*sizes, problem.low_padding, problem.dilation), steps)
        self.axes = [Axis()] * (SPATIAL_AXES - problem.rank) + [Axis(*a, *b, transposed) for a, b in given]
        self.channels, self.results = (
            array.shape[1] // problem.groups for array in (self.source, self.target)
        )
        self.pixels = problem.batch * math.prod(axis.pixels for axis in self.axes)
        self.phases = math.prod(axis.phases for axis in self.axes)
        self.terms = self.channels * math.prod(axis.taps for axis in self.axes)
        self.bits = sum(axis.bits for axis in self.axes)
        self.sum_bytes = accumulator(task.dtype).itemsize
        self.channels_are_fastest = self.channels > 1 and self.source.is_channels_last

    @property
    def fits_indices(self) -> bool:
        task, problem = self.task, self.task.problem
        reaches = (array.reach for array in (*task.arrays, task.epilogue.residual) if array)
        spans = *problem.padded_size, *problem.stride, *problem.dilation, *map(abs, sum(problem.padding, ()))
        counts = self.pixels, self.w.size, self.phases * self.target.shape[1], *problem.size
        is_small = max(reaches) < 2 * INT_LIMIT and max(*spans, *counts) < INT_LIMIT and self.bits <= 64
        return is_small and all(axis.phases <= min(_MAX_PHASES, 64 * axis.size) for axis in self.axes)

    @property
    def bits_type(self) -> str:
        return "unsigned" if self.bits <= 32 else "unsigned long long"

    def interior_share(self, run: int) -> float:
        """Roughly, the share of the runs of this many pixels that meet no padding."""
        share, inner = 1.0, 1
        for axis in reversed(self.axes):
            if axis.bits:
                first = max(ceil_div(-axis.moves[0], axis.pixel_step), 0)
                last = min((axis.source_size - 1 - axis.moves[1]) // axis.pixel_step, axis.pixels - 1)
                share *= max(last + 1 - first - (run - 1) / inner, 0) / axis.pixels
            inner *= axis.pixels
        return share

    @cached_property
    def pixel_runs(self) -> tuple[list[Run], list[Run]]:
        """The axes along which pixels are numbered, the fastest first: in the source, and in the target."""
        source, target = (five_axes(array.strides, 0) for array in (self.source, self.target))
        axes, batch = self.axes[::-1], self.task.problem.batch
        return (
            [*((a.pixels, a.pixel_step * step) for a, step in zip(axes, source[::-1])), (batch, source[0])],
            [*((a.pixels, a.phases * step) for a, step in zip(axes, target[::-1])), (batch, target[0])],
        )

    @cached_property
    def term_runs(self) -> list[Run]:
        """The axes along which terms are numbered in the source, the fastest first."""
        strides = five_axes(self.source.strides, 0)
        taps: list[Run] = [
            (axis.taps, axis.tap_step * step) for axis, step in zip(self.axes[::-1], strides[::-1])
        ]
        channels = self.channels, strides[1]
        return [channels, *taps] if self.channels_are_fastest else [*taps, channels]

    def packed(self) -> np.void:
        """The C++ ``Gather``."""
        task, bits = self.task, np.uint32 if self.bits <= 32 else np.uint64

        def word(value: int) -> Any:
            return bits(value % 2 ** (8 * bits().itemsize))

        arrays = self.source, self.target, task.epilogue.residual or self.target, self.w
        source, target, residual, w = (array.element_strides for array in arrays)
        spatial = zip(self.axes, *(three_axes(strides[2:], 0) for strides in (source, target, residual, w)))
        axes, shift, guards, limits, lowest, highest = [], 0, 0, 0, 0, 0
        for axis, source_stride, pixel_stride, residual_stride, weight_stride in spatial:
            unit = bool(axis.bits) << shift
            shift += axis.bits
            guards += unit << axis.bits >> 1
            limits += unit * ((1 << axis.bits) + axis.source_size - 1)
            lowest, highest = lowest + unit * axis.moves[0], highest + unit * axis.moves[1]
            fields = struct(
                **divisors(pixels=axis.pixels, phases=axis.phases),
                **divisors(taps=axis.taps, fewer_taps=max(axis.taps - 1, 1)),
                **divisors(common=axis.common, tap_skip=axis.tap_skip),
                inverse=pow(axis.dilation // axis.common, -1, axis.tap_skip),
                **dict(filter_taps=axis.filter_taps, low=axis.low, dilation=axis.dilation),
                **dict(pixel_step=axis.pixel_step, tap_step=axis.tap_step, size=axis.size),
                **dict(source_stride=source_stride, pixel_stride=pixel_stride),
                **dict(residual_stride=residual_stride, weight_stride=weight_stride),
                unit=word(unit),
            )
            axes.append(fields)
        transposed = task.op == "grad_input"
        return struct(
            axes=axes,
            **dict(
                guards=word(guards), limits=word(limits), lowest_term=word(lowest), highest_term=word(highest)
            ),
            first_axis=SPATIAL_AXES - task.problem.rank,
            pixels=self.pixels,
            **dict(source_image=source[0], pixel_image=target[0], residual_image=residual[0]),
            **dict(source_channel=source[1], pixel_channel=target[1], residual_channel=residual[1]),
            weight_group=task.problem.group_out_channels * w[0] * (task.problem.groups > 1),
            **dict(weight_term=w[not transposed], weight_result=w[transposed]),
            channels=divisor(self.channels),
            results=self.results,
            channels_are_fastest=self.channels_are_fastest,
        )
