"""How many cache lines or sectors one access of a warp touches, given how its lanes lie in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable

LINE_BYTES, SECTOR_BYTES = 128, 32

Run = tuple[float, int]
"""Some lanes of a warp, and the bytes from one's address to the next one's."""


def take(lanes: float, axes: Iterable[Run]) -> list[Run]:
    """How this many consecutive lanes spread over some axes, the fastest first."""
    runs = []
    for size, stride in axes:
        if lanes <= 1:
            break
        runs.append((min(lanes, size), abs(stride)))
        lanes /= size
    return runs


def touched(runs: Iterable[Run], unit: int) -> float:
    """How many aligned pieces of ``unit`` bytes one access of a warp touches, on average."""
    span, pieces = 0.0, 1.0
    for count, stride in sorted(runs, key=lambda run: run[1]):
        if stride <= span + unit:
            span += (count - 1) * stride
        else:
            pieces *= count
    return pieces * (1 + span / unit)


def straddling(*strides: int) -> float:
    """The share of runs, at multiples of these strides in bytes, that start in the middle of a line."""
    return 1 - math.gcd(LINE_BYTES, *strides) / LINE_BYTES
