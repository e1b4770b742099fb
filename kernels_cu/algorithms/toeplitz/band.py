"""The host's side of ``band.cuh``: a pass as a correlation with stride 1, and its band of blocks."""

from __future__ import annotations

from typing import NamedTuple

from kernels_cu.plan.indexing import ceil_div
from refconv.problem import ConvProblem

UNIT_COLUMNS = 4
UNIT_BYTES = 16
STRIP_LINES = 16


class SpreadAxis(NamedTuple):
    """``size`` elements that lie ``spread`` apart."""

    size: int
    spread: int = 1

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.spread + 1


class BandAxis(NamedTuple):
    """Along it, ``result[i]`` is the sum of ``source[i + t - low] * filter[t]``."""

    source: SpreadAxis
    result: SpreadAxis
    filter: SpreadAxis
    low: int


class BandedPass(NamedTuple):
    """A pass in two dimensions. A 1D problem's images are the rows of a single one."""

    images: int
    rows: BandAxis
    columns: BandAxis

    @classmethod
    def of(cls, op: str, problem: ConvProblem) -> BandedPass:
        axes = []
        for index, low in enumerate(problem.low_padding):
            x = SpreadAxis(problem.size[index])
            y = SpreadAxis(problem.out_size[index], problem.stride[index])
            w = SpreadAxis(problem.taps[index], problem.dilation[index])
            axes.append(
                BandAxis(y, x, w, w.extent - 1 - low) if op == "grad_input" else BandAxis(x, y, w, low)
            )
        if problem.rank == 2:
            return cls(problem.batch, *axes)
        batch = SpreadAxis(max(problem.batch, 1))
        return cls(1, BandAxis(batch, batch, SpreadAxis(1), 0), *axes)

    @property
    def steps(self) -> int:
        """The two rows of a unit read one row more than the filter has."""
        return ceil_div(self.rows.filter.extent + 1, 4)

    @property
    def shift(self) -> int:
        return -self.columns.low % UNIT_COLUMNS

    @property
    def diagonals(self) -> int:
        return ceil_div(self.shift + self.columns.filter.extent + UNIT_COLUMNS - 1, UNIT_COLUMNS)

    @property
    def source_pairs(self) -> int:
        return ceil_div(self.rows.source.extent + self.rows.low % 2, 2)

    @property
    def result_pairs(self) -> int:
        return ceil_div(self.rows.result.extent, 2)

    @property
    def result_units(self) -> int:
        return ceil_div(self.columns.result.extent, UNIT_COLUMNS)


class Band(NamedTuple):
    """The first arguments of the C++ template."""

    outputs: int
    inputs: int
    diagonals: int
    skipped: int

    @classmethod
    def with_halo(cls, banded: BandedPass, outputs: int) -> Band:
        return cls(outputs, outputs + banded.diagonals - 1, banded.diagonals, 0)

    @classmethod
    def whole_width(cls, banded: BandedPass, units: int) -> Band:
        return cls(units, units, banded.diagonals, ceil_div(banded.columns.low, UNIT_COLUMNS))

    @property
    def blocks(self) -> int:
        """The MMAs of one step."""
        reach = self.diagonals - self.skipped
        return sum(
            max(min(j + reach, self.inputs) - max(j - self.skipped, 0), 0) for j in range(self.outputs)
        )
