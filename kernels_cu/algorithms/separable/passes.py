"""What the kernels are asked to do: passes over an array, and what becomes of the last one's sums."""

from __future__ import annotations

from typing import NamedTuple

from kernels_cu.plan.placement import Placement


class Reach(NamedTuple):
    """A filter along one axis."""

    axis: int
    taps: int
    low: int
    """How far the first tap lies before its result."""
    mode: str
    """One of ``refconv.padding.MODES``. With ``"zeros"``, the padding is the call's constant."""


class Pass(NamedTuple):
    """One correlation, whose result has the shape of its input."""

    w: Placement | None
    """It has an axis for each of ``reaches``. None is a filter of ones."""
    reaches: tuple[Reach, ...]
    scale: float = 1.0
    """Multiplies each sum. A mean of integers is exact only if it is summed first."""
    skips_zeros: bool = False
    """Whether a weight of zero is left out, so that it does not spread a NaN."""


class Combination(NamedTuple):
    """What is done to each result, in this order, on its way to y."""

    squares: bool = False
    adds: bool = False
    takes_root: bool = False


PLAIN = Combination()
