"""The tiles and tensor maps of ``hopper_gemm.cu``, and which products it takes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernels_cu.algorithms.implicit_gemm.gemm_packing import Packing
from kernels_cu.algorithms.implicit_gemm.gemm_problem import DEPTH_CHUNKS, GemmAxis, Product
from kernels_cu.algorithms.implicit_gemm.gemm_tiles import GemmTiling
from kernels_cu.plan import footprint
from kernels_cu.plan.indexing import SPATIAL_AXES, ceil_div
from kernels_cu.plan.structs import struct
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.kernel import Launch, library_kernel, template
from kernels_cu.runtime.tensor_map import PixelRun, TensorLayout
from refconv.dtypes import DType
from refconv.problem import ConvProblem

_GROUP_WIDTH = 64
"""Narrow groups are merged up to this many channels."""

_LINE_BYTES, _PANEL, _WARPGROUP, _PIECE_BYTES = 128, 64, 128, 4096
_MOVE_BITS, _STEPS = 16, range(1, 9)
"""What the accelerator's im2col mode can express. The spatial axes share the bits."""


class HopperTile(NamedTuple):
    """The arguments of the C++ template."""

    rows: int
    columns: int
    consumers: int
    stages: int
    blocks: int


# By whether they are for a weight gradient.
TILES = {
    False: (
        HopperTile(128, 256, 2, 4, 1),
        HopperTile(256, 128, 2, 4, 1),
        HopperTile(192, 128, 3, 4, 1),
        HopperTile(128, 192, 2, 4, 1),
        HopperTile(128, 128, 2, 6, 1),
        HopperTile(256, 64, 2, 4, 1),
        HopperTile(192, 64, 3, 5, 1),
        HopperTile(128, 64, 2, 8, 1),
        HopperTile(64, 64, 1, 6, 2),
    ),
    True: (
        HopperTile(128, 256, 2, 4, 1),
        HopperTile(128, 192, 2, 4, 1),
        HopperTile(128, 128, 2, 6, 1),
        HopperTile(128, 64, 2, 8, 1),
        HopperTile(64, 64, 1, 6, 2),
    ),
}

# Costs, in cycles of one H100 multiprocessor, fitted to sweeps of every tile over many layers.
_SUMS_IN_A_CYCLE = 32
"""Of one step."""
_READING_A_LINE, _FETCHING_A_LINE = 0.23, 2.1
"""From shared memory, beyond the products' time; and from the L2 cache."""
_STRADDLING, _PARTIAL = 0.77, 0.64
"""The further share of a fetch, for a line that lies in two of the cache's, or runs past the channels."""
_ROUND_TRIP = 1460
"""From a stage's release to its arrival, under load. The other stages must cover it."""
_BETWEEN_STEPS = 60
"""A block's tensor cores idle, unless another block fills the gap."""
_STORING = 0.08
"""For each sum, by one warpgroup. The rows of a phase lie apart, and take three times that."""


class SourceRange(NamedTuple):
    """One axis of the source, as the accelerator walks it."""

    first: int
    beyond: int
    step: int
    longest_move: int

    @classmethod
    def of(cls, axis: GemmAxis, transposed: bool) -> SourceRange:
        """Every phase shares it, so it starts at the lowest position that pixel 0 of any phase reads."""
        span = (axis.filter_taps - 1) * axis.dilation
        if transposed:
            first, last = ceil_div(axis.low - span, axis.phases), (axis.low + axis.phases - 1) // axis.phases
        else:
            first, last = -axis.low, span - axis.low
        beyond = first + (axis.pixels - 1) * axis.pixel_step - (axis.source_size - 1)
        return cls(first, beyond, axis.pixel_step, last - first)

    def is_expressible(self, rank: int) -> bool:
        count = 1 << _MOVE_BITS // rank
        corners = range(-count // 2, count // 2)
        return (
            self.first in corners
            and self.beyond in corners
            and self.longest_move in range(count)
            and self.step in _STEPS
        )


def _fetching(channels: int, dtype: DType) -> float:
    """The mean cycles for a line of an array with this many contiguous channels."""
    row = channels * dtype.itemsize
    partial = bool(row % _LINE_BYTES) / ceil_div(row, _LINE_BYTES)
    return _FETCHING_A_LINE * (1 + _STRADDLING * footprint.straddling(row) + _PARTIAL * partial)


def _ranges(product: Product) -> list[SourceRange]:
    return [SourceRange.of(axis, product.op == "grad_input") for axis in product.axes if axis.is_real]


def product_of(op: str, problem: ConvProblem, dtype: DType) -> Product:
    """A folded stem has few channels. But a row of its taps is contiguous, and can be read as one line."""
    packing = Packing.of(problem, dtype, _GROUP_WIDTH)
    joins_taps = op != "grad_input" and packing.fold[-1] > 1 and packing.problem.groups == 1
    return Product(op, packing, joins_taps)


def suits(product: Product, device: Device) -> bool:
    """For a product that may use tensor cores. Narrow ones would leave most of a step or a tile empty."""
    ranges = _ranges(product)
    if not device.has_wgmma or not all(axis.is_expressible(len(ranges)) for axis in ranges):
        return False
    if product.joined_taps > 1 and not device.takes_overlapping_lines:
        return False
    if product.op == "grad_weight":  # wgmma reads wide operands only in 16 bits.
        return product.chunks >= 4 and product.packing.dtype.itemsize == 2 and product.rows > _PANEL // 2
    # A line that runs past the channels is filled with zeros, unless the next group lies there.
    whole_lines = product.chunks % DEPTH_CHUNKS == 0
    return (whole_lines or (product.groups == 1 and product.chunks >= 6)) and product.columns > _PANEL // 2


@dataclass(frozen=True)
class HopperTiling(GemmTiling[HopperTile]):
    kind = "gemm_hopper"

    @property
    def transposes_weights(self) -> bool:
        return self.product.op == "grad_input" and self.product.packing.dtype.itemsize == 4

    @property
    def across(self) -> int:
        """A weight gradient's panels each lie within one tap."""
        product = self.product
        if product.op != "grad_weight":
            return super().across
        panels = math.prod(axis.filter_taps for axis in product.axes) * ceil_div(product.chunks, DEPTH_CHUNKS)
        return ceil_div(panels * _PANEL, self.tile.columns)

    @cached_property
    def shared_bytes(self) -> int:
        tile = self.tile
        return (
            tile.stages * ((tile.rows + tile.columns) * _LINE_BYTES + 16) + 4 * tile.consumers * _PIECE_BYTES
        )

    @property
    def how(self) -> str:
        return f"by {4 * self.tile.consumers} warps, on tensor cores with wgmma and TMA"

    @cached_property
    def grid(self) -> int:
        """A block takes every grid-th tile. Phases differ in length, so it must meet each in turn."""
        blocks, product = self.device.multiprocessors * self.tile.blocks, self.product
        while product.phases > 1 and math.gcd(blocks, self.across * product.groups * product.phases) > 1:
            blocks -= 1
        return min(blocks, self.tiles)

    @cached_property
    def cycles(self) -> float:
        tile, tiles = self.tile, ceil_div(self.tiles, self.device.multiprocessors)
        area, lines = tile.rows * tile.columns, tile.rows + tile.columns
        waiting = max(_ROUND_TRIP / (tile.stages - 1), area / _SUMS_IN_A_CYCLE + _BETWEEN_STEPS)
        waiting /= min(tiles, tile.blocks)
        product, problem = self.product, self.product.packing.problem
        source = product.chunks * product.packing.in_chunk
        row_channels, column_channels = (
            (problem.group_out_channels, source)
            if product.op == "grad_weight"
            else (source, problem.group_in_channels * product.joined_taps)
        )
        fetching = tile.rows * _fetching(row_channels, product.packing.dtype)
        fetching += tile.columns * _fetching(column_channels, product.packing.dtype)
        step = max(area / _SUMS_IN_A_CYCLE + _READING_A_LINE * lines, fetching, waiting)
        filled = product.chunks / DEPTH_CHUNKS / ceil_div(product.chunks, DEPTH_CHUNKS)
        is_padded = product.op != "grad_weight" and math.prod(axis.filter_taps for axis in product.axes) > 1
        multiplying = min(product.steps, self.steps_per_split) * step / (filled if is_padded else 1)
        storing = _STORING * area / tile.consumers * (3 if product.phases > 1 else 1)
        # With two blocks, one multiplies while the other stores.
        alone = ceil_div(tiles, tile.blocks) * (multiplying + storing)
        return max(tiles * multiplying + storing, alone) + self.summing_cycles

    def _layouts(self) -> tuple[TensorLayout, TensorLayout]:
        """Of the two operands."""
        product, tile = self.product, self.tile
        problem, dtype = product.packing.problem, product.packing.dtype
        line = _LINE_BYTES // dtype.itemsize
        channels, filters = problem.group_in_channels * product.joined_taps, problem.group_out_channels
        taps = math.prod(axis.filter_taps for axis in product.axes)
        first, beyond, steps, _ = zip(*reversed(_ranges(product)))
        positions = (axis.source_size for axis in reversed(product.axes) if axis.is_real)
        sizes = product.groups * product.chunks * product.packing.in_chunk, *positions, problem.batch
        pixels = line if product.op == "grad_weight" else tile.rows
        source = TensorLayout(
            dtype, sizes, (line, pixels), PixelRun(first, beyond, steps), sizes[0] // product.joined_taps
        )
        if product.op == "grad_weight":
            return TensorLayout(dtype, (filters, product.groups, product.pixels), (_PANEL, 1, line)), source
        if self.transposes_weights:
            return source, TensorLayout(
                dtype, (filters, channels, product.groups * taps), (line, tile.columns, 1)
            )
        if product.op == "grad_input":
            return source, TensorLayout(dtype, (channels, taps, problem.out_channels), (line, 1, line))
        # The last group's filters end with its columns: w is not copied for the sake of their padding.
        existing = problem.out_channels - filters + product.columns
        return source, TensorLayout(dtype, (channels, taps, existing), (line, 1, tile.columns))

    def _residual_layout(self) -> TensorLayout:
        product, dtype = self.product, self.product.packing.dtype
        sizes, box = (
            (product.groups * product.columns, product.pixels, 1),
            (_LINE_BYTES // dtype.itemsize, self.tile.rows, 1),
        )
        return TensorLayout(dtype, sizes, box, is_operand=False)

    def launch(
        self, types: tuple[str, str], has_residual: bool, is_aligned: bool
    ) -> tuple[Launch, tuple[np.void, ...]]:
        name, tile = f"implicit_gemm_{self.product.op}", template("HopperTile", *self.tile)
        flags = (has_residual,) if self.product.op == "grad_input" else ()
        kernel = replace(
            library_kernel("algorithms/implicit_gemm/hopper_gemm.cu", name, *types, tile, *flags),
            is_for_one_arch=True,
        )
        block = (self.tile.consumers + 1) * _WARPGROUP, 1, 1
        start = [axis.first for axis in _ranges(self.product)]
        walk = struct(start=[0] * (SPATIAL_AXES - len(start)) + start, rank=len(start), tiles=self.tiles)
        layouts: tuple[TensorLayout | None, ...] = self._layouts()
        if self.product.op == "forward":
            layouts = *layouts, self._residual_layout() if has_residual and is_aligned else None
        return Launch(kernel, (self.grid, 1, 1), block, self.shared_bytes, layouts), (walk,)


def _worth_compiling(columns: int) -> tuple[tuple[int, int], ...]:
    """The rows and columns of a layer's tiles, the most useful first. Others would win little, and seldom."""
    if columns <= _PANEL:
        return (64, 64), (256, 64), (192, 64), (128, 64)
    if columns > 2 * _PANEL and -columns % (3 * _PANEL) < -columns % (4 * _PANEL):
        return (64, 64), (128, 192), (128, 128), (192, 128), (128, 64)
    return (64, 64), (192, 128), (128, 128), (128, 64), (256, 128) if columns <= 2 * _PANEL else (128, 256)


def candidates(product: Product, device: Device, has_copies: bool = False) -> Iterator[HopperTiling]:
    """Copies hide a tile's gain, and their layer needs the kernels of ``strided_gemm`` too. It gets fewer."""
    for_weights = product.op == "grad_weight"
    wanted = _worth_compiling(product.columns)[: 3 if has_copies else None]
    for tile in TILES[for_weights]:
        if for_weights or tile[:2] in wanted:
            yield from HopperTiling(product, tile, device, product.most_steps).with_each_split()
