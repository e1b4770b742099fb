"""The tiles of ``gather.cu``: every way to lay out a block's threads is priced."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from kernels_cu.algorithms.gather.geometry import Geometry
from kernels_cu.plan.footprint import LINE_BYTES, SECTOR_BYTES, Run, take, touched
from kernels_cu.plan.indexing import WARP, ceil_div, even_part
from kernels_cu.plan.prices import Demand, rounds
from kernels_cu.plan.steps import Step
from kernels_cu.plan.structs import divisor, divisors, struct
from kernels_cu.plan.task import Candidate
from kernels_cu.runtime.kernel import MAX_GRID, Launch, library_kernel

_RESULTS = 1, 2, 3, 4, 6, 8, 12
"""What a thread can have, with float32 sums. With more, its registers would spill."""
_LOAD_INSTRUCTIONS = 5
"""About what it takes to gather one element, which is as much as this many more results would take."""
_TABLE_BYTES = 32 * 1024
_BLOCKS_PER_MULTIPROCESSOR = 12
"""Beyond these, a block takes several tiles, and so fills its table less often."""


@dataclass(frozen=True)
class SumTiling:
    geometry: Geometry
    results: int
    pixels: int
    threads: int
    lanes: int
    columns: int
    early_phases: int
    """The phases that neighbouring columns differ in: those of the last axis, or none."""

    @property
    def rows(self) -> int:
        return self.threads // (self.lanes * self.columns)

    @property
    def chunks(self) -> int:
        return ceil_div(self.geometry.results, self.results)

    @property
    def all_columns(self) -> int:
        return self.chunks * self.geometry.task.problem.groups * self.geometry.phases

    @property
    def column_blocks(self) -> int:
        return ceil_div(self.all_columns, self.columns)

    @property
    def tiles(self) -> int:
        return ceil_div(self.geometry.pixels, self.rows * self.pixels)

    @property
    def term_bytes(self) -> int:
        place = 8 if self.geometry.bits <= 32 else 16
        return 16 * ceil_div(ceil_div(self.results * self.geometry.sum_bytes, 8) * 8 + place, 16)

    @cached_property
    def table_terms(self) -> int:
        most = _TABLE_BYTES // (self.term_bytes * self.columns)
        return self.geometry.terms if self.geometry.terms <= most else most // self.lanes * self.lanes

    @cached_property
    def tiles_per_block(self) -> int:
        wanted = _BLOCKS_PER_MULTIPROCESSOR * self.geometry.task.device.multiprocessors
        most = 8 if self.table_terms == self.geometry.terms else 1
        return even_part(self.tiles, max(min(self.tiles * self.column_blocks // wanted, most), 1))

    @property
    def blocks(self) -> int:
        return self.column_blocks * ceil_div(self.tiles, self.tiles_per_block)

    def _column_runs(self) -> tuple[list[Run], list[Run]]:
        """The axes along which columns are numbered, the fastest first: in the source, and in the result."""
        g, groups = self.geometry, self.geometry.task.problem.groups
        channel, position = g.target.strides[1], g.target.strides[-1]
        return (
            [(self.early_phases * self.chunks, 0), (groups, g.channels * g.source.strides[1])],
            [
                (self.early_phases, position),
                (self.chunks, channel),
                (groups, g.results * channel),
                (g.phases, position),
            ],
        )

    def _accesses(self) -> tuple[list[Run], list[Run]]:
        """How a warp's lanes spread over the source, and over the result."""
        g, (in_source, in_target) = self.geometry, self._column_runs()
        columns = min(self.columns, WARP // self.lanes)
        rows = WARP / (self.lanes * columns)
        return (
            take(self.lanes, g.term_runs) + take(columns, in_source) + take(rows, g.pixel_runs[0]),
            take(columns, in_target) + take(rows, g.pixel_runs[1]),
        )

    @cached_property
    def demand(self) -> Demand:
        g, task, device = self.geometry, self.geometry.task, self.geometry.task.device
        sums, rank = self.pixels * self.results, task.problem.rank
        # In a strided input gradient some phases have fewer terms. A warp waits for its longest column.
        mean_terms = g.channels * math.prod(task.problem.taps) / g.phases
        longest = g.axes[-1].taps * g.axes[-1].phases / g.axes[-1].filter_taps if self.columns > 1 else 1
        steps = min(mean_terms * longest, g.terms) / self.lanes + (self.lanes > 1) / 2
        load = 7 - 4 * g.interior_share(self.rows * self.pixels) + (task.dtype.itemsize == 2)
        step = 6 + self.results / 4 + self.pixels * load + sums * device.fma_slots(task.dtype)
        ends = self.pixels * (20 + 14 * rank) + sums * (3 + 2 * math.log2(self.lanes)) + 8 * self.results
        entries = ceil_div(g.terms, self.rows * self.lanes)
        start = 80 + 60 * (g.phases > 1) * rank + entries * (25 + 12 * rank + 4 * self.results)
        loads, stores = self._accesses()
        table = self.term_bytes / 16 * max(min(self.lanes * self.columns, WARP) / 8, 1)
        lines = steps * (self.pixels * touched(loads, LINE_BYTES) + table) + sums * touched(
            stores, LINE_BYTES
        )
        lines += entries * self.results * (2 + min(self.columns, WARP)) / self.tiles_per_block
        blocks, warps = ceil_div(self.blocks, device.multiprocessors), self.threads / WARP
        tiles = blocks * warps * self.tiles_per_block
        resident = (
            min(
                3 if self.pixels <= 4 and sums * g.sum_bytes <= 32 else 2,
                device.shared_bytes // self.shared_bytes,
            )
            * 256
            // self.threads
        )
        # The first load from a line misses the L1 cache, and a step takes longer for each line that misses.
        pixel_runs = take(self.rows * self.pixels, g.pixel_runs[0])
        in_block = take(g.terms, g.term_runs) + take(self.columns, self._column_runs()[0]) + pixel_runs
        fetched = touched(in_block, SECTOR_BYTES)
        misses = min(touched(loads, LINE_BYTES), fetched / (warps * steps * self.pixels))
        waits = (
            2 + entries + g.terms / self.table_terms + self.tiles_per_block * (1 + steps * (1 + misses) / 4)
        )
        sectors = tiles * (sums * touched(stores, SECTOR_BYTES) + fetched / warps)
        return Demand.of(
            "gather",
            device,
            memory=task.traffic,
            instructions=(tiles * (steps * step + ends) + blocks * warps * start) / 4,
            accesses=tiles * lines,
            sectors=sectors,
            latency=rounds(blocks, resident)
            * (400 * waits + 3 * self.tiles_per_block * (steps * step + ends)),
        )

    @property
    def shared_bytes(self) -> int:
        return self.table_terms * self.columns * self.term_bytes

    @property
    def words(self) -> str:
        return (
            f"each thread sums {self.pixels} pixels x {self.results} channels, "
            f"in blocks of {self.rows} rows x {self.columns} columns x {self.lanes} lanes"
            + ", phases first"
            * (self.early_phases > 1)
        )

    def candidate(self) -> Candidate:
        g, task = self.geometry, self.geometry.task
        template = *task.type_names, self.pixels, self.results, g.bits_type
        kernel = library_kernel("algorithms/gather/gather.cu", "gather", *template)
        threads = WARP * ceil_div(self.rows * self.columns * self.lanes, WARP)
        tiling = struct(
            **divisors(lanes=self.lanes, columns=self.columns),
            rows=self.rows,
            column_blocks=divisor(self.column_blocks),
            all_columns=self.all_columns,
            **divisors(early_phases=self.early_phases, chunks=self.chunks, groups=task.problem.groups),
            **dict(tiles_per_block=self.tiles_per_block, terms=g.terms, table_terms=self.table_terms),
        )
        launch = Launch(kernel, (self.blocks, 1, 1), (threads, 1, 1), self.shared_bytes)
        step = Step(launch, (*task.arrays, *task.epilogue.arguments, g.packed(), tiling), self.demand)
        return Candidate(self.words, (step,))


def _layouts(g: Geometry) -> Iterator[SumTiling]:
    """Each way to lay out the lanes of a warp, in the largest block."""
    words, phases = g.sum_bytes // 4, g.axes[-1].phases
    choices = (count for count in _RESULTS if count * words <= 12)
    most = min(choices, key=lambda count: ceil_div(g.results, count) * (count + _LOAD_INSTRUCTIONS))
    layouts = {(most, 1, 1), (most, even_part(phases, WARP), phases)}
    if g.task.channels_last or g.target.is_channels_last:
        # With few terms the stores matter most, and fewer results make each store of a warp longer.
        for results in {most, min(most, 3) if g.terms <= 16 else most}:
            side_by_side = ceil_div(g.results, results) * g.task.problem.groups
            layouts |= {(results, even_part(side_by_side, columns), 1) for columns in (8, WARP)}
    for (results, columns, early), lanes in itertools.product(sorted(layouts), (1, 2, 4, 8, 16, 32)):
        if lanes <= g.terms and lanes * columns <= 2 * WARP:
            yield SumTiling(
                g, results, 4 if results * words <= 4 or words == 1 else 2, 256, lanes, columns, early
            )


def _tilings(g: Geometry) -> Iterator[SumTiling]:
    """Only the best layouts are also tried in a smaller block, and with more pixels."""
    for rank, tiling in enumerate(sorted(_layouts(g), key=lambda tiling: tiling.demand.price)):
        yield tiling
        if rank < 3:
            yield replace(tiling, threads=128)
            if tiling.results <= 4 and g.sum_bytes == 4:
                yield from (replace(tiling, pixels=8, threads=threads) for threads in (256, 128))


def candidates(geometry: Geometry) -> Iterator[Candidate]:
    fitting = (tiling for tiling in _tilings(geometry) if tiling.blocks <= MAX_GRID[0])
    return (tiling.candidate() for tiling in sorted(fitting, key=lambda tiling: tiling.demand.price))
