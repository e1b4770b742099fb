"""The tiles of ``gather_grad_weight.cu``: every way to lay out a warp's lanes is priced."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from kernels_cu.algorithms.gather.geometry import Geometry
from kernels_cu.ops.reductions import split_sum
from kernels_cu.plan.footprint import LINE_BYTES, SECTOR_BYTES, take, touched
from kernels_cu.plan.indexing import WARP, ceil_div
from kernels_cu.plan.prices import Demand, rounds
from kernels_cu.plan.structs import divisors, struct
from kernels_cu.plan.task import Candidate
from kernels_cu.runtime.kernel import Launch, library_kernel

_SHAPES = ((1, 4), (1, 8), (1, 16), (2, 12), (3, 12), (4, 4), (4, 12), (8, 2), (8, 6), (16, 1))
"""The filters and the terms that a thread can have."""
_THREADS, _RESIDENT = 256, 2
_LEAST_STEPS, _MOST_STEPS = 4, 1024
"""A thread's pixels. Fewer would not repay the block's reduction, and more would lose accuracy."""
_MAX_PARTIAL_BYTES = 64 << 20


def _step_instructions(filters: int, terms: int, load: float = 6, fma: float = 1) -> float:
    return 40 + 2 * filters + load * terms + fma * filters * terms


@dataclass(frozen=True)
class WeightTiling:
    geometry: Geometry
    filters: int
    terms: int
    lanes: tuple[int, int, int]
    """Across the terms, the filters and the groups."""
    waves: int
    """How many times the blocks should fill the GPU."""

    @property
    def rows(self) -> int:
        return _THREADS // math.prod(self.lanes)

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The blocks across the terms, the filters and the groups."""
        g = self.geometry
        wholes = ceil_div(g.terms, self.terms), ceil_div(g.results, self.filters), g.task.problem.groups
        return tuple(map(ceil_div, wholes, self.lanes))

    @cached_property
    def steps(self) -> int:
        g, all_steps = self.geometry, ceil_div(self.geometry.pixels, self.rows)
        to_fill = self.waves * _RESIDENT * g.task.device.multiprocessors // math.prod(self.counts)
        wanted = max(min(to_fill, all_steps // _LEAST_STEPS), ceil_div(all_steps, _MOST_STEPS))
        return ceil_div(all_steps, max(min(wanted, _MAX_PARTIAL_BYTES // (g.w.size * g.sum_bytes)), 1))

    @property
    def splits(self) -> int:
        return ceil_div(self.geometry.pixels, self.steps * self.rows)

    @cached_property
    def demand(self) -> Demand:
        g, task, device = self.geometry, self.geometry.task, self.geometry.task.device
        (terms, filters, groups), sums = self.lanes, self.filters * self.terms
        rows, x_channel, y_channel = self.rows * WARP / _THREADS, g.source.strides[1], g.target.strides[1]
        in_x = [
            *take(terms, g.term_runs),
            (groups, abs(g.channels * x_channel)),
            *take(rows, g.pixel_runs[0]),
        ]
        in_y = [(filters, abs(y_channel)), (groups, abs(g.results * y_channel)), *take(rows, g.pixel_runs[1])]
        lines = self.terms * touched(in_x, LINE_BYTES) + self.filters * touched(in_y, LINE_BYTES)
        # Neighbouring terms of one thread mostly find their sectors in the L1 cache.
        own = [*take(terms * self.terms, g.term_runs), in_x[-1 - len(take(rows, g.pixel_runs[0]))]]
        sectors = touched(own + take(self.rows, g.pixel_runs[0]), SECTOR_BYTES) * WARP / _THREADS
        sectors += self.filters * touched(in_y, SECTOR_BYTES)
        load = 7 - 4 * g.interior_share(int(rows)) + (task.dtype.itemsize == 2)
        step = _step_instructions(self.filters, self.terms, load, device.fma_slots(task.dtype))
        ends = 150 + 35 * self.terms + sums * (3 + 2 * math.log2(rows))
        blocks = ceil_div(math.prod(self.counts) * self.splits, device.multiprocessors)
        warps = blocks * _THREADS / WARP
        return Demand.of(
            "gather_grad_weight",
            device,
            memory=task.traffic,
            instructions=warps * (self.steps * step + ends) / 4,
            accesses=warps * self.steps * lines,
            sectors=warps * self.steps * sectors + blocks * sums * math.prod(self.lanes),
            latency=rounds(blocks, _RESIDENT if sums > 16 else 3) * (self.steps + 4 + sums / 8) * 600,
        )

    @property
    def words(self) -> str:
        return (
            f"each thread sums {self.filters} filters x {self.terms} terms, with "
            "{} x {} x {} lanes across terms, filters and groups, ".format(*self.lanes)
            + f"in {self.splits} splits"
        )

    def candidate(self) -> Candidate:
        g, task = self.geometry, self.geometry.task
        template = *task.type_names, self.filters, self.terms, g.bits_type
        kernel = library_kernel("algorithms/gather/gather_grad_weight.cu", "gather_grad_weight", *template)
        tiling = struct(
            **divisors(**dict(zip(("term_lanes", "filter_lanes", "group_lanes"), self.lanes))),
            **divisors(**dict(zip(("term_blocks", "filter_blocks", "group_blocks"), self.counts))),
            **dict(terms=g.terms, groups=task.problem.groups),
            **dict(splits=self.splits, split_pixels=self.steps * self.rows),
        )
        launch = Launch(kernel, (math.prod(self.counts) * self.splits, 1, 1), (_THREADS, 1, 1))
        structs = g.packed(), tiling
        steps = split_sum(launch, task.arrays[:2], structs, self.splits, task.dtype, task.result, self.demand)
        return Candidate(self.words, steps)


def _tilings(g: Geometry) -> Iterator[WeightTiling]:
    def work(shape: tuple[int, int]) -> float:
        return ceil_div(g.results, shape[0]) * ceil_div(g.terms, shape[1]) * _step_instructions(*shape)

    filters, terms = min((shape for shape in _SHAPES if math.prod(shape) * g.sum_bytes <= 192), key=work)
    wholes = ceil_div(g.terms, terms), ceil_div(g.results, filters), g.task.problem.groups
    can_share = True, g.target.is_channels_last, g.task.channels_last
    options = (
        [n for n in (1, 2, 4, 8, 16, 32) if n == 1 or (can and n < 2 * whole)]
        for whole, can in zip(wholes, can_share)
    )
    for across_terms, across_filters, across_groups in itertools.product(*options):
        lanes = across_terms, across_filters, across_groups
        is_packed = across_groups == 1 or (across_terms, across_filters) == (1, 1) or math.prod(lanes) == WARP
        if math.prod(lanes) <= WARP and is_packed:
            yield from {
                (t := WeightTiling(g, filters, terms, lanes, waves)).splits: t for waves in (1, 2, 4)
            }.values()


def candidates(geometry: Geometry) -> Iterator[Candidate]:
    return (
        tiling.candidate() for tiling in sorted(_tilings(geometry), key=lambda tiling: tiling.demand.price)
    )
