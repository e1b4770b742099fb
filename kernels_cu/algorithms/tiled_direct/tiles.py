"""How ``tiled_direct.cu`` cuts a pass into tiles, sheets and splits. That file explains the words."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from kernels_cu.plan.indexing import WARP, ceil_div, even_part, three_axes
from kernels_cu.runtime.devices import Device
from refconv.arguments import Shape
from refconv.problem import ConvProblem

RUN = 8

_MAX_THREADS = 256
_MAX_FILTERS = 8
_SHARED_BYTES = 48 * 1024
"""Every GPU gives a block this much, and a large one holds four such blocks."""
_SLOT_GAP = 16
_CONFLICTING_LANES = 8
"""16-byte loads are served to this many lanes at a time."""
_BUSY_WARPS, _EVEN_WARPS = 16, 96
"""For each multiprocessor. Sums are split until there are enough to keep it busy, and long sums until
there are enough for blocks of unequal work to even out."""
_TERMS_PER_SPLIT = 200
"""In a long sum. Fewer would not repay writing and reading the split."""
_LEAST_TAPS = 32
"""A smaller sheet would not repay its loads."""


class Correlation(NamedTuple):
    """A pass with stride 1. Sizes are (planes, rows, columns), and filters and terms are those of a group."""

    source: Shape
    taps: Shape
    result: Shape
    low: Shape
    groups: int
    images: int
    filters: int
    terms: int

    @classmethod
    def of(cls, op: str, problem: ConvProblem) -> Correlation:
        x, w, y = (three_axes(sizes, 1) for sizes in (problem.size, problem.taps, problem.out_size))
        low = three_axes(problem.low_padding, 0)
        batch, channels, filters = max(problem.batch, 1), problem.w_shape[1], problem.group_out_channels
        if op == "forward":
            return cls(x, w, y, low, problem.groups, batch, filters, channels)
        if op == "grad_weight":
            return cls(x, y, w, low, problem.groups, channels, filters, batch)
        low = tuple(taps - 1 - amount for taps, amount in zip(w, low))
        return cls(y, w, x, low, problem.groups, batch, channels, filters)


@dataclass(frozen=True)
class DirectTiling:
    correlation: Correlation
    itemsize: int
    """Of the accumulator."""
    filters: int
    rows: int
    runs: int
    sheet_rows: int
    sheet_runs: int
    splits: int = 1

    @property
    def threads(self) -> int:
        return WARP * ceil_div(self.filters * self.rows * self.runs, WARP)

    @property
    def tile_counts(self) -> Shape:
        """In one image, the fastest first."""
        planes, rows, columns = self.correlation.result
        across, down = ceil_div(columns, RUN * self.runs), ceil_div(rows, self.rows)
        return across, down, planes, ceil_div(self.correlation.filters, self.filters), self.correlation.groups

    @property
    def tiles(self) -> int:
        return self.correlation.images * math.prod(self.tile_counts)

    @property
    def sheet_counts(self) -> Shape:
        """In one plane of taps, the fastest first."""
        _, rows, columns = self.correlation.taps
        return (
            self.correlation.terms,
            ceil_div(columns, RUN * self.sheet_runs),
            ceil_div(rows, self.sheet_rows),
        )

    @property
    def sheets(self) -> int:
        return self.correlation.taps[0] * math.prod(self.sheet_counts)

    @property
    def source_rows(self) -> int:
        return min(self.rows + self.sheet_rows - 1, self.correlation.source[1])

    @property
    def source_pitch(self) -> int:
        """Where the lanes of one load span rows, each row goes on in the banks where the last one stopped."""
        if self.rows == 1 or self.filters * self.runs % _CONFLICTING_LANES == 0:
            return self.runs + self.sheet_runs
        return self.runs + _CONFLICTING_LANES * ceil_div(self.sheet_runs, _CONFLICTING_LANES)

    @property
    def source_slots(self) -> int:
        return self.source_rows * self.source_pitch

    @property
    def taps_pitch(self) -> int:
        """Odd, so that the filters lie in different banks."""
        return self.sheet_rows * self.sheet_runs | 1

    @property
    def shared_bytes(self) -> int:
        return (self.source_slots + self.filters * self.taps_pitch) * (RUN * self.itemsize + _SLOT_GAP)

    @property
    def cost(self) -> float:
        """Roughly, the instructions of all threads: idle ones count, and loading an element takes 20."""
        products = self.threads * RUN * math.prod(self.correlation.taps) * self.correlation.terms
        runs = self.source_rows * (self.runs + self.sheet_runs) + self.filters * self.taps_pitch
        return self.tiles * (
            products * self.itemsize / 4 + 20 * (RUN * runs + 4 * self.threads) * self.sheets
        )


def _halve_sheet(tiling: DirectTiling) -> DirectTiling:
    if tiling.sheet_rows > 1 and tiling.sheet_runs <= _CONFLICTING_LANES * tiling.sheet_rows // 4:
        return replace(tiling, sheet_rows=ceil_div(tiling.sheet_rows, 2))
    return replace(tiling, sheet_runs=ceil_div(tiling.sheet_runs, 2))


def _fitting(correlation: Correlation, itemsize: int) -> Iterator[DirectTiling]:
    """Tiles of many shapes, each with the largest sheet that fits beside it."""
    _, rows, columns = correlation.result
    runs, filters = ceil_div(columns, RUN), even_part(correlation.filters, _MAX_FILTERS)
    whole_sheet = correlation.taps[1], ceil_div(correlation.taps[2], RUN)
    widths = {even_part(runs, 2**power) for power in range(9)}
    for width, threads in itertools.product(sorted(widths), (_MAX_THREADS, _MAX_THREADS // 2)):
        if filters * width > threads:
            continue
        height = even_part(rows, threads // (filters * width))
        tiling = DirectTiling(correlation, itemsize, filters, height, width, *whole_sheet)
        while tiling.shared_bytes > _SHARED_BYTES:
            is_least = tiling.sheet_rows * tiling.sheet_runs == 1
            tiling = replace(tiling, rows=ceil_div(tiling.rows, 2)) if is_least else _halve_sheet(tiling)
        yield tiling


def _split(tiling: DirectTiling, multiprocessors: int) -> DirectTiling:
    """Share each tile's sheets among several blocks. To keep the GPU busy, the sheets may shrink."""
    warps, correlation = tiling.tiles * tiling.threads // WARP, tiling.correlation
    busy, even = (multiprocessors * wanted // warps for wanted in (_BUSY_WARPS, _EVEN_WARPS))
    while 2 * tiling.sheets <= busy and tiling.sheet_rows * tiling.sheet_runs * RUN >= 2 * _LEAST_TAPS:
        tiling = _halve_sheet(tiling)
    repaid = math.prod(correlation.taps) * correlation.terms // _TERMS_PER_SPLIT
    return replace(tiling, splits=even_part(tiling.sheets, max(busy, min(even, repaid), 1)))


@lru_cache(maxsize=1024)
def choose(correlation: Correlation, itemsize: int, device: Device) -> DirectTiling:
    cheapest = min(_fitting(correlation, itemsize), key=lambda tiling: tiling.cost)
    return _split(cheapest, device.multiprocessors)


def candidates(correlation: Correlation, itemsize: int, device: Device) -> list[DirectTiling]:
    """Each tile, split as if the GPU were smaller or larger."""
    sizes = (ceil_div(device.multiprocessors * quarters, 4) for quarters in (1, 2, 4, 8))
    pairs = itertools.product(_fitting(correlation, itemsize), sizes)
    return list(dict.fromkeys(itertools.starmap(_split, pairs)))
