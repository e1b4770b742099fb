"""How the Toeplitz kernels cut a problem up: every tile that fits is priced, and the cheapest is taken."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kernels_cu.algorithms.toeplitz.band import STRIP_LINES, UNIT_BYTES, UNIT_COLUMNS, Band, BandedPass
from kernels_cu.plan.indexing import ceil_div
from kernels_cu.runtime.devices import Device

MAX_WARPS = 8

# These are compiled in. With the kernels for a split sum and a transpose, which `Work.widths` makes room for,
# a filter has at most eight for each pass, whatever the sizes of its maps.
_WHOLE_WIDTHS = (2, 4, 7, 8, 14)
_JOB_WIDTHS = (10, 13, 16)

# Costs, in cycles of one H100 multiprocessor. There, other instructions hardly overlap with mma.sync.
_INSTRUCTION = 0.31
_JOB = 300 * _INSTRUCTION
_LOADED_UNIT = {1: 0.25, 2: 0.9, 3: 1.2}
"""By the number of parts."""
_STORED_UNIT = 0.3
_UNALIGNED = 3
"""How much more it costs to move pixels one by one."""
_LINE = 2
"""The ends of its rows waste parts of cache lines."""
_BLOCK = 1200


def products(parts: int) -> int:
    """Of one operand's parts with the other's: see ``parts.cuh``."""
    return parts * (parts + 1) // 2


class Box(NamedTuple):
    units: int
    pairs: int
    images: int

    @property
    def pitch(self) -> int:
        return self.units | 1

    @property
    def lines(self) -> int:
        return self.pairs * self.images

    def turns(self, threads: int, descents_in_unit: int) -> int:
        """How many threads should take turns down a column. Starting a descent costs about five moves."""
        across = descents_in_unit * self.units * self.images
        return min(
            range(1, min(self.pairs, 16) + 1),
            key=lambda turns: ceil_div(across * turns, threads) * (5 + ceil_div(self.pairs, turns)),
        )


@dataclass(frozen=True)
class Work:
    """A pass, before it is cut up."""

    banded: BandedPass
    for_weights: bool
    parts: int
    channels: int
    device: Device
    has_copies: bool = False

    def widths(self, choices: tuple[int, ...]) -> list[int]:
        """Drop widths that are barely faster than the next one, so that a pass compiles fewer kernels."""
        left_out = (10,) * self.for_weights + (7,) * self.has_copies
        return [units for units in choices if units not in left_out]

    @cached_property
    def steps_per_warp(self) -> int:
        """For a weight gradient. With two, a warp uses each load of dy twice."""
        steps, diagonals = self.banded.steps, self.banded.diagonals
        return max(ceil_div(steps, MAX_WARPS), min(steps, 2 if diagonals <= 12 else 1))

    @cached_property
    def team_size(self) -> int:
        return ceil_div(self.banded.steps, self.steps_per_warp)


@dataclass(frozen=True)
class BandTiling:
    work: Work
    band: Band
    jobs_across: int
    pairs: int
    images: int

    @cached_property
    def result_box(self) -> Box:
        return Box(self.jobs_across * self.band.outputs, self.pairs, self.images)

    @cached_property
    def source_box(self) -> Box:
        banded = self.work.banded
        pairs = min(self.pairs + 2 * banded.steps - 1, banded.source_pairs)
        return Box(self.result_box.units + self.band.inputs - self.band.outputs, pairs, self.images)

    @property
    def jobs(self) -> int:
        return self.jobs_across * ceil_div(self.pairs * self.images, STRIP_LINES)

    @cached_property
    def counts(self) -> tuple[int, int, int]:
        """One channel's tiles: across, down and through the batch."""
        banded = self.work.banded
        whole = banded.result_units, banded.result_pairs, banded.images
        across, down, through = map(ceil_div, whole, self.result_box)
        return across, down, through

    @property
    def tiles(self) -> int:
        across, down, through = self.counts
        return across * down * through

    @cached_property
    def teams(self) -> int:
        """For a weight gradient: enough for four warps, if there are jobs for them."""
        return max(min(4 // self.work.team_size, self.jobs), 1)

    @property
    def warps(self) -> int:
        return self.teams * self.work.team_size if self.work.for_weights else self.jobs

    @cached_property
    def shared_bytes(self) -> int:
        """As the kernels lay it out."""
        work, band, source, result = self.work, self.band, self.source_box, self.result_box
        rows, columns = 4 * work.banded.steps, UNIT_COLUMNS * band.diagonals
        source_units = work.parts * source.lines * source.pitch
        if work.for_weights:
            words = self.teams * 2 * rows * columns
            units = source_units + work.parts * result.lines * result.pitch
        else:
            words = work.parts * (rows + 1) * ((columns + 2 + 7) // 16 * 16 + 8)
            units = max(source_units, 2 * ceil_div(result.lines, STRIP_LINES) * STRIP_LINES * result.pitch)
        return 4 * words + UNIT_BYTES * (band.inputs + units)

    @cached_property
    def resident_blocks(self) -> int:
        """On one multiprocessor."""
        band = self.band
        if self.work.for_weights:
            registers = 4 * self.work.steps_per_warp * band.diagonals + 2 * band.outputs + 44
        else:
            registers = 4 * band.outputs + 2 * min(band.diagonals, 2 * band.outputs) + 52
        by_registers = min(512 // registers, 6) * 4 // self.warps
        return max(min(by_registers, self.work.device.resident_blocks(self.shared_bytes)), 1)

    def _busy_steps(self) -> float:
        """The steps at which a strip meets more than padding, on average."""
        banded = self.work.banded
        slack = (STRIP_LINES / self.images - 1) / 2
        total = 0.0
        for step in range(banded.steps):
            top = banded.rows.low // 2 - 2 * step
            first, last = top - 1 - slack, top + banded.source_pairs + slack
            total += max(min(last, banded.result_pairs) - max(first, 0), 0)
        return total / banded.result_pairs

    @cached_property
    def tile_cycles(self) -> float:
        work, band, source, result = self.work, self.band, self.source_box, self.result_box
        step = work.device.mma_cycles * band.blocks + _INSTRUCTION * (band.inputs + 2 * band.diagonals + 10)
        loaded = _LOADED_UNIT[work.parts]
        moving = loaded * source.lines * source.units
        moving += (loaded if work.for_weights else _STORED_UNIT) * result.lines * result.units
        moving *= _UNALIGNED if work.banded.columns.source.size % UNIT_COLUMNS else 1
        moving += _LINE * (source.lines + result.lines)
        # A block loads, multiplies and stores in turn, so it takes other blocks to keep all units busy.
        overlap = 1 + 0.3 / self.resident_blocks + 1 / (self.resident_blocks * self.warps) + 0.3 / self.warps
        multiplying = self.jobs * self._busy_steps() * step * products(work.parts)
        return (multiplying + moving + _JOB * self.warps) * overlap

    def cycles(self, splits: int) -> float:
        """The whole pass, if each channel's tiles are shared by ``splits`` blocks."""
        blocks = ceil_div(self.work.channels * splits, self.work.device.multiprocessors)
        # Blocks end at different times, and the last ones have the multiprocessor to themselves.
        resident = self.resident_blocks
        idle = -blocks % resident / 2 if blocks > resident else 0
        return (blocks + idle + resident / 8) * (ceil_div(self.tiles, splits) * self.tile_cycles + _BLOCK)

    @property
    def least_cycles(self) -> float:
        """A bound on :meth:`cycles`, however the tiles are shared."""
        return self.work.channels * self.tiles * self.tile_cycles / self.work.device.multiprocessors

    def best_splits(self, most: int) -> int:
        lengths = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)
        return min({min(ceil_div(self.tiles, length), most) for length in lengths} | {1}, key=self.cycles)


def _bands(work: Work) -> Iterator[tuple[Band, int]]:
    """Each band that is worth trying, and how many jobs of it lie side by side."""
    banded, columns = work.banded, work.banded.columns
    needed = ceil_div(max(columns.source.extent, columns.result.extent), UNIT_COLUMNS)
    if needed <= _WHOLE_WIDTHS[-1] and 0 <= columns.low < columns.filter.extent:
        wide_enough = (units for units in work.widths(_WHOLE_WIDTHS) if units >= needed)
        yield Band.whole_width(banded, min(wide_enough)), 1
        if needed <= 8 or banded.diagonals <= 3:  # Other widths would gain too little for their kernels.
            return
    for outputs in work.widths(_JOB_WIDTHS):
        for across in range(1, min(ceil_div(banded.result_units, outputs), 4) + 1):
            yield Band.with_halo(banded, outputs), across


def _shapes(work: Work) -> Iterator[tuple[Band, int, int, int]]:
    """The fields of a :class:`BandTiling`."""
    banded, height = work.banded, work.banded.result_pairs
    for (band, across), jobs in itertools.product(_bands(work), (1, 2, 4, MAX_WARPS)):
        lines = jobs // across * STRIP_LINES
        # One image, whole images, or a few rows of several, which lets a strip skip more padding.
        for wanted in (1, lines // height, *((2, 4, 8, 16) if height <= 64 else ())):
            if 1 <= (images := min(wanted, banded.images)) <= lines:
                yield band, across, min(lines // images, height), images


def candidates(work: Work) -> Iterator[BandTiling]:
    """The tiles that fit in shared memory."""
    found = False
    for shape in dict.fromkeys(_shapes(work)):
        if (tiling := BandTiling(work, *shape)).shared_bytes <= work.device.shared_bytes:
            found = True
            yield tiling
    last_resort = BandTiling(work, Band.with_halo(work.banded, 4), 1, STRIP_LINES // 2, 1)
    if not found and last_resort.shared_bytes <= work.device.shared_bytes:
        yield last_resort
