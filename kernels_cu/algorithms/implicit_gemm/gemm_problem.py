"""The host's side of ``gemm_problem.cuh``: one pass of a packed problem, as matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernels_cu.algorithms.implicit_gemm.gemm_packing import Packing
from kernels_cu.plan.indexing import INT_LIMIT, SPATIAL_AXES, ceil_div
from kernels_cu.plan.structs import divisor, divisors, struct

DEPTH_CHUNKS = 8


class GemmAxis(NamedTuple):
    source_size: int = 1
    result_size: int = 1
    phases: int = 1
    filter_taps: int = 1
    tap_skip: int = 1
    pixel_step: int = 1
    tap_step: int = 1
    low: int = 0
    dilation: int = 1
    is_real: bool = False

    @classmethod
    def of(cls, packing: Packing, index: int, transposed: bool) -> GemmAxis:
        problem = packing.problem
        size, out, taps = problem.size[index], problem.out_size[index], problem.taps[index]
        stride, dilation, low = problem.stride[index], problem.dilation[index], problem.padding[index][0]
        if not transposed:
            return cls(size, out, 1, taps, 1, stride, dilation, low, dilation, True)
        common = math.gcd(stride, dilation)
        return cls(out, size, stride, taps, stride // common, 1, -dilation // common, low, dilation, True)

    @property
    def pixels(self) -> int:
        return ceil_div(self.result_size, self.phases)

    @property
    def taps(self) -> int:
        """The most in a phase."""
        return ceil_div(self.filter_taps, self.tap_skip)

    @property
    def reach(self) -> int:
        """More than any position's distance from either end of the source."""
        span = (self.filter_taps - 1) * self.dilation
        return max(self.source_size, self.pixels * self.pixel_step) + abs(self.low) + span + self.phases

    @property
    def bits(self) -> int:
        """Of its field in a spot, with the guard. An axis that a lower rank lacks has none."""
        return self.reach.bit_length() + 1 if self.is_real else 0


@dataclass(frozen=True)
class Product:
    """For each group and phase, ``rows`` by ``columns`` sums."""

    op: str
    packing: Packing
    joins_taps: bool = False
    """Whether the taps of the last axis, which must have stride 1 and no padding, count as channels."""

    @property
    def joined_taps(self) -> int:
        return self.packing.problem.taps[-1] if self.joins_taps else 1

    @cached_property
    def axes(self) -> tuple[GemmAxis, ...]:
        rank = self.packing.problem.rank
        real = [GemmAxis.of(self.packing, index, self.op == "grad_input") for index in range(rank)]
        if self.joins_taps:
            real[-1] = real[-1]._replace(source_size=real[-1].result_size, filter_taps=1)
        return *[GemmAxis()] * (SPATIAL_AXES - rank), *real

    @cached_property
    def pixels(self) -> int:
        return self.packing.problem.batch * math.prod(axis.pixels for axis in self.axes)

    @cached_property
    def phases(self) -> int:
        return math.prod(axis.phases for axis in self.axes)

    @property
    def groups(self) -> int:
        return self.packing.problem.groups

    @cached_property
    def chunks(self) -> int:
        """One group's channels in the source."""
        problem = self.packing.problem
        channels = problem.group_out_channels if self.op == "grad_input" else problem.group_in_channels
        return channels * self.joined_taps // self.packing.in_chunk

    @property
    def rows(self) -> int:
        return self.packing.problem.group_out_channels if self.op == "grad_weight" else self.pixels

    @cached_property
    def columns(self) -> int:
        packing = self.packing
        if self.op == "grad_weight":
            return math.prod(packing.problem.w_shape[1:])
        if self.op == "forward":
            return packing.filters
        return packing.problem.group_in_channels if packing.folds else packing.channels

    @cached_property
    def steps(self) -> int:
        """Through the ring of stages, for a whole sum. With phases, their mean."""
        if self.op == "grad_weight":
            return ceil_div(self.pixels, DEPTH_CHUNKS * self.packing.in_chunk)
        return ceil_div(
            math.prod(axis.filter_taps for axis in self.axes) * self.chunks, DEPTH_CHUNKS * self.phases
        )

    @cached_property
    def most_steps(self) -> int:
        if self.op == "grad_weight":
            return self.steps
        return ceil_div(math.prod(axis.taps for axis in self.axes) * self.chunks, DEPTH_CHUNKS)

    @property
    def bits_type(self) -> str:
        return "unsigned" if sum(axis.bits for axis in self.axes) <= 32 else "unsigned long long"

    @property
    def fits_indices(self) -> bool:
        """Offsets count chunks in 32 bits, which allows arrays of 32 GB."""
        packing = self.packing
        old, new = packing.original, packing.problem
        chunks = (math.prod(packing.shape(array)) // packing.in_chunk for array in "xwy")
        pixels = old.batch * old.groups * math.prod(old.size) if packing.folds else self.pixels * self.phases
        small = *(2 * axis.reach for axis in self.axes), *old.padded_size, *map(abs, sum(old.padding, ()))
        return (
            max(*chunks, pixels) < 2**31 - 1024
            and max(*small, math.prod(new.w_shape), new.in_channels, new.out_channels) < INT_LIMIT
            and sum(axis.bits for axis in self.axes) <= 64
        )

    def packed(self, tiles_down: int, tiles_across: int, is_aligned: bool, steps_per_split: int) -> np.void:
        """The C++ ``GemmProblem``."""
        problem, in_chunk = self.packing.problem, self.packing.in_chunk
        source_stride, weight_stride = self.groups * self.chunks, problem.group_in_channels // in_chunk
        shift = guards = limits = 0
        axes: list[np.void] = []
        for axis in reversed(self.axes):
            fields = struct(
                **divisors(pixels=axis.pixels, phases=axis.phases),
                **divisors(taps=axis.taps, fewer_taps=max(axis.taps - 1, 1)),
                pixel_step=axis.pixel_step,
                tap_step=axis.tap_step,
                filter_taps=axis.filter_taps,
                tap_skip=axis.tap_skip,
                low=axis.low,
                dilation=axis.dilation,
                lift=ceil_div(axis.reach, axis.phases),
                source_stride=source_stride,
                weight_stride=weight_stride,
                shift=shift if axis.bits else 0,
                result_size=axis.result_size,
            )
            axes.insert(0, fields)
            guard = (1 << axis.bits) >> 1
            guards += guard << shift
            limits += (guard + axis.source_size - 1) << shift
            shift += axis.bits
            source_stride *= axis.source_size
            weight_stride *= axis.filter_taps
        return struct(
            axes=axes,
            guards=np.uint64(guards),
            limits=np.uint64(limits),
            pixels=self.pixels,
            image_stride=source_stride,
            chunks=divisor(self.chunks),
            filter_stride=weight_stride,
            filters=problem.group_out_channels,
            rows=self.rows,
            columns=self.columns,
            result_channels=self.groups * (self.rows if self.op == "grad_weight" else self.columns),
            is_aligned=is_aligned,
            steps_per_split=steps_per_split,
            **divisors(tiles_across=tiles_across, tiles_down=tiles_down, groups=self.groups),
        )
