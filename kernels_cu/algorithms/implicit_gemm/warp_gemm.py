"""The tiles of ``implicit_gemm.cu``, whose warps copy and multiply for themselves. It runs on every GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernels_cu.algorithms.implicit_gemm.gemm_problem import DEPTH_CHUNKS, Product
from kernels_cu.algorithms.implicit_gemm.gemm_tiles import GemmTiling
from kernels_cu.plan.indexing import WARP, ceil_div
from kernels_cu.runtime.backend import VECTOR_BYTES
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.kernel import Launch, library_kernel, template

_SUMS_PADDING = 8


class GemmTile(NamedTuple):
    """The arguments of the C++ template."""

    rows: int
    columns: int
    warps_down: int
    warps_across: int
    stages: int
    blocks: int
    cached: bool = False

    @property
    def warps(self) -> int:
        return self.warps_down * self.warps_across


# By (on tensor cores, for a weight gradient). They are few, so new image sizes need few new kernels.
TILES = {
    (True, False): (
        GemmTile(128, 128, 2, 2, 3, 2),
        GemmTile(96, 128, 2, 2, 3, 2),
        GemmTile(64, 128, 2, 2, 3, 3),
        GemmTile(64, 128, 2, 2, 2, 4),
        GemmTile(128, 64, 2, 2, 3, 3),
        GemmTile(64, 64, 2, 2, 4, 3),
        GemmTile(128, 32, 4, 1, 2, 4, cached=True),
        GemmTile(128, 16, 4, 1, 2, 4, cached=True),
    ),
    (True, True): (
        GemmTile(128, 128, 2, 2, 3, 2),
        GemmTile(64, 192, 1, 4, 3, 2),
        GemmTile(64, 128, 1, 4, 3, 3),
        GemmTile(32, 320, 1, 4, 2, 2, cached=True),
        GemmTile(64, 64, 2, 2, 4, 3),
        GemmTile(16, 128, 1, 4, 3, 3, cached=True),
    ),
    (False, False): (
        GemmTile(128, 64, 4, 1, 2, 3),
        GemmTile(96, 64, 2, 2, 2, 4),
        GemmTile(64, 64, 2, 2, 2, 4),
        GemmTile(128, 32, 4, 1, 2, 4),
        GemmTile(128, 16, 4, 1, 2, 4, cached=True),
    ),
    (False, True): (
        GemmTile(64, 192, 2, 2, 2, 2),
        GemmTile(64, 128, 2, 2, 2, 3),
        GemmTile(64, 64, 2, 2, 2, 4),
        GemmTile(32, 128, 1, 4, 2, 4),
        GemmTile(16, 128, 1, 4, 2, 4, cached=True),
    ),
}
_SMALL_TILES = {
    False: (GemmTile(64, 64, 2, 2, 2, 2), GemmTile(96, 32, 2, 2, 2, 2), GemmTile(64, 16, 4, 1, 2, 4)),
    True: (GemmTile(64, 64, 2, 2, 2, 2), GemmTile(32, 64, 1, 4, 2, 2), GemmTile(16, 64, 1, 4, 2, 3)),
}
"""Before sm_80 a block waits for each copy, so a second block must fit beside it to keep the GPU busy."""
_WIDE_ELEMENT_TILES = {8: GemmTile(64, 64, 2, 2, 2, 2), 16: GemmTile(64, 32, 4, 1, 2, 2)}
"""For 8- and 16-byte elements, whose sums take more registers."""

# Costs, in cycles of one H100 multiprocessor.
_INSTRUCTION = 0.31
_L2_BYTES = 45
"""In one cycle."""
_LATENCY = 5000
"""Of a block's start and end, when no other block covers them."""


@dataclass(frozen=True)
class WarpTiling(GemmTiling[GemmTile]):
    tensor_cores: bool

    @cached_property
    def shared_bytes(self) -> int:
        """A short sum does not go all the way round the ring."""
        tile = self.tile
        stage = (tile.rows + tile.columns) * DEPTH_CHUNKS * VECTOR_BYTES
        sums = tile.rows * (tile.columns + _SUMS_PADDING) * self.sum_bytes
        return max(min(tile.stages, self.steps_per_split) * stage, sums)

    @property
    def kind(self) -> str:
        return "gemm_tensor_cores" if self.tensor_cores else "gemm_registers"

    @property
    def how(self) -> str:
        return f"by {self.tile.warps} warps, {'on tensor cores' if self.tensor_cores else 'in registers'}"

    @cached_property
    def cycles(self) -> float:
        tile, product = self.tile, self.product
        area, edge = tile.rows * tile.columns, tile.rows + tile.columns
        warp_edges = tile.rows * tile.warps_across + tile.columns * tile.warps_down
        copying = _INSTRUCTION * (1.5 * edge + 50 * tile.warps)
        fma = self.device.fma_slots(product.packing.dtype)
        if self.tensor_cores:
            step = max(
                self.device.mma_cycles * area / 32 + _INSTRUCTION * warp_edges / 4 + copying,
                warp_edges + edge,
            )
        else:
            step = DEPTH_CHUNKS * product.packing.in_chunk * (area * fma + 4 * warp_edges) / 110 + copying
        step = max(step, edge * DEPTH_CHUNKS * VECTOR_BYTES / _L2_BYTES / (1 + tile.cached / 2))
        block = min(product.steps, self.steps_per_split) * step + area * 0.04 + 100 * tile.warps
        resident = min(tile.blocks, self.device.resident_blocks(self.shared_bytes))
        blocks = ceil_div(self.tiles, self.device.multiprocessors)
        running = min(blocks, resident)
        # A last round that is not full has fewer warps to cover each other's waits.
        busy = blocks + 0.4 * (blocks > resident and blocks % resident > 0)
        multiplying = busy * block * (1 + 0.6 / (running * tile.warps))
        if product.phases > 1:  # The longest phase's blocks end last, and then run with few neighbours.
            multiplying += (product.most_steps - product.steps) * step * (1 + 0.6 / tile.warps)
        return multiplying + _LATENCY * (1 + blocks / running**2) + self.summing_cycles

    def launch(
        self, types: tuple[str, str], has_residual: bool, is_aligned: bool
    ) -> tuple[Launch, tuple[np.void, ...]]:
        variant = template("GemmTile", *self.tile), self.tensor_cores, self.product.bits_type
        name = f"implicit_gemm_{self.product.op}"
        kernel = library_kernel("algorithms/implicit_gemm/implicit_gemm.cu", name, *types, *variant)
        return Launch(kernel, (self.tiles, 1, 1), (self.tile.warps * WARP, 1, 1), self.shared_bytes), ()


def candidates(product: Product, tensor_cores: bool, device: Device) -> Iterator[WarpTiling]:
    """The tiles that fit in shared memory, with fewer stages if need be."""
    itemsize, for_weights = product.packing.dtype.itemsize, product.op == "grad_weight"
    usual = TILES[tensor_cores, for_weights] if device.capability >= 80 else _SMALL_TILES[for_weights]
    for tile in (_WIDE_ELEMENT_TILES[itemsize],) if itemsize > 4 else usual:
        whole = WarpTiling(product, tile, device, product.most_steps, tensor_cores)
        if whole.shared_bytes > device.shared_bytes:
            whole = replace(whole, tile=tile._replace(stages=2))
        if whole.shared_bytes <= device.shared_bytes:
            yield from whole.with_each_split()
