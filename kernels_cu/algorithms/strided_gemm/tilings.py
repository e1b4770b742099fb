"""A product cut into tiles, clusters and splits, and what that demands of the GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from kernels_cu.algorithms.strided_gemm.matrices import Matrix, Product
from kernels_cu.algorithms.strided_gemm.tiles import Tile, tiles_for
from kernels_cu.plan.indexing import WARP, ceil_div
from kernels_cu.plan.prices import Demand, rounds
from kernels_cu.plan.task import Task

_REGISTERS, _EDGE_BYTES, _PADDING = 65536, 16, 8
_MAX_PARTIAL_BYTES = 128 << 20


@dataclass(frozen=True)
class Tiling:
    task: Task
    product: Product
    parts: int
    """Of each value: see ``parts.cuh``."""
    vector: int
    """Of the result."""
    tile: Tile
    steps: int
    """Of one block."""

    @property
    def down(self) -> int:
        return ceil_div(self.product.rows, self.tile.rows)

    @property
    def across(self) -> int:
        return ceil_div(self.product.columns, self.tile.columns)

    @property
    def splits(self) -> int:
        return ceil_div(self.product.terms, self.steps * self.tile.depth * self.tile.cluster)

    @property
    def blocks(self) -> int:
        return self.down * self.across * self.product.groups * self.splits * self.tile.cluster

    @property
    def operands(self) -> tuple[tuple[Matrix, int], ...]:
        return (self.product.a, self.tile.rows), (self.product.b, self.tile.columns)

    def _is_async(self, matrix: Matrix) -> bool:
        return self.parts == 1 and matrix.access.vector > 1

    def ring(self, matrix: Matrix, size: int) -> int:
        """An operand's bytes of shared memory. A short sum does not go all the way round."""
        stages = min(self.tile.stages if self._is_async(matrix) else 2, self.steps)
        return 2 * stages * self.parts * size * self.tile.depth

    @cached_property
    def edges_start(self) -> int:
        tile = self.tile
        sums = 4 * tile.warps_deep * tile.rows * (tile.columns + _PADDING)
        return max(sums, sum(self.ring(*operand) for operand in self.operands))

    @property
    def shared_bytes(self) -> int:
        return self.edges_start + _EDGE_BYTES * (self.tile.rows + self.tile.columns)

    @cached_property
    def blocks_by_registers(self) -> int:
        """How many a multiprocessor should hold, which bounds the registers that the compiler takes."""
        tile, threads = self.tile, self.tile.warps * WARP
        held = sum(size * tile.depth for matrix, size in self.operands if not self._is_async(matrix))
        fragments = (tile.columns // tile.warps_across // 4 + 4) * (self.parts + 2 * (self.parts > 1))
        if tile.uses_wgmma:
            fragments = tile.rows * tile.columns // threads * (self.parts > 1)
        registers = (
            (tile.warps_deep * tile.rows * tile.columns + held) // threads
            + fragments
            + (32 if tile.uses_wgmma else 44)
        )
        return min(_REGISTERS // (threads * registers), 768 // threads)

    @property
    def resident(self) -> int:
        return min(self.blocks_by_registers, self.task.device.resident_blocks(self.shared_bytes))

    @cached_property
    def _step(self) -> tuple[float, float, float]:
        """One block's instructions, cycles of tensor cores, and accesses to shared memory and the L1."""
        tile, parts = self.tile, self.parts
        mmas = parts * (parts + 1) / 2 * tile.rows * tile.columns * tile.depth / 2048
        multiplying = mmas * self.task.device.mma_cycles
        if tile.uses_wgmma:
            issued, multiplying, accesses = 0.0, multiplying / 1.5, mmas * (0.45 + 29 / tile.columns)
        else:
            fragments = (
                parts * tile.depth * (tile.rows * tile.warps_across + tile.columns * tile.warps_down) / 256
            )
            issued, accesses = mmas + fragments, 2.7 * fragments
        for matrix, size in self.operands:
            access, moves = matrix.access, size * tile.depth / WARP
            issued += tile.warps * 14 * (1 + access.inner_digits) + 3 * parts * moves * (parts > 1)
            issued += moves / access.vector * ((9 if access.vector == 1 else 20) + access.is_guarded)
            accesses += 0.4 * moves * matrix.lines_touched(access.along_inner)
        return issued, multiplying, accesses

    @cached_property
    def demand(self) -> Demand:
        """The constants here and above are fitted to sweeps of every tile over many layers on an H100."""
        task, tile, device, steps = self.task, self.tile, self.task.device, self.steps
        issued, multiplying, accesses = self._step
        stores = tile.rows * tile.columns / self.vector / WARP
        ending = stores * (16 + 2 * self.vector) * tile.warps_deep + 130 * tile.warps
        lines = self.product.result.lines_touched(True) if self.vector == 1 else self.vector
        # A large cluster must fit in one corner of the GPU, which leaves some multiprocessors over.
        blocks = ceil_div(
            self.blocks, device.multiprocessors - device.multiprocessors // 11 * (tile.cluster > 2)
        )
        wait = 100 / (tile.stages - 1) if all(self._is_async(matrix) for matrix, _ in self.operands) else 780
        is_cluster = tile.cluster > 1
        alone = 630 + 1470 * is_cluster + 0.87 * (steps * issued + ending) / tile.warps
        exchanging = 0.67 * tile.rows * tile.columns * is_cluster
        lengths = sum(size * (1 + 2.6 * matrix.straddling) for matrix, size in self.operands)
        return Demand.of(
            f"strided_{'wgmma' if tile.uses_wgmma else 'mma'}" + "_float32" * (self.parts > 1),
            device,
            memory=task.traffic + (self.splits > 1) * 4 * self.splits * task.result.size,
            instructions=blocks * max((steps * issued + ending) / 4, steps * multiplying),
            accesses=blocks * (steps * accesses + 5.5 * stores * lines / tile.cluster + exchanging),
            sectors=blocks * steps * lengths * tile.depth * task.dtype.itemsize / 32,
            latency=rounds(blocks, self.resident) * (alone + steps * (wait + 1.07 * multiplying)),
        )

    def split(self) -> Iterator[Tiling]:
        """A weight gradient has few tiles and long sums. Splits give each multiprocessor some blocks."""
        most, room = _MAX_PARTIAL_BYTES // (4 * self.task.result.size), self.task.device.multiprocessors
        counts = (min(room * each // self.blocks, most) for each in (1, 2, 3, 4))
        for steps in sorted({ceil_div(self.steps, count) for count in counts if count > 1} - {self.steps}):
            yield replace(self, steps=steps)

    @property
    def words(self) -> str:
        tile = self.tile
        reads = " and ".join("a gather" if m.access.vector == 1 else "vectors" for m, _ in self.operands)
        more = f", {tile.warps_deep} to a sum" * (tile.warps_deep > 1)
        more += " with wgmma" * tile.uses_wgmma + f", in clusters of {tile.cluster}" * (tile.cluster > 1)
        more += f", in {self.splits} splits" * (self.splits > 1)
        more += f", as {self.parts} bfloat16 parts" * (self.parts > 1)
        shape = f"{tile.rows} x {tile.columns} x {tile.depth}"
        return f"{shape} from {reads}, by {tile.warps} warps on tensor cores{more}"


def tilings(task: Task, product: Product, parts: int, vector: int) -> Iterator[Tiling]:
    """Those that fit the GPU."""
    tiles = tiles_for(task.op, product, parts, task.device)
    for tile, vectors in tiles:
        steps = ceil_div(product.terms, tile.depth * tile.cluster)
        whole = Tiling(task, product.with_pixel_vectors(vectors), parts, vector, tile, steps)
        if not whole.resident:
            whole = replace(whole, tile=tile._replace(stages=2))
        if not whole.resident or whole.blocks >= 2**31:
            continue
        is_split = task.op == "grad_weight" and tile.cluster == 1
        if is_split:
            yield from whole.split()
        if not is_split or len(tiles) == 1 or 2 * whole.blocks > task.device.multiprocessors:
            yield whole
