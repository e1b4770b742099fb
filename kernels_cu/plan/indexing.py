"""The arithmetic of sizes and indices: the host's side of ``include/axes.cuh``."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from refconv.dtypes import DType

WARP = 32
SPATIAL_AXES = 3
AXES = 2 + SPATIAL_AXES

INT_LIMIT = 2**30
"""Sizes and offsets below this are computed in ``int``. The spare bit lets a kernel add two of them."""


def index_type(*magnitudes: int) -> DType:
    """The narrowest index type that holds all of these."""
    return np.dtype(np.int32 if max(magnitudes) < INT_LIMIT else np.int64)


def three_axes(spatial: Sequence[int], fill: int) -> tuple[int, ...]:
    """Add the leading spatial axes that a lower rank lacks, with the value ``fill``."""
    return (*[fill] * (SPATIAL_AXES - len(spatial)), *spatial)


def five_axes(values: Sequence[int], fill: int) -> tuple[int, ...]:
    """``(N, C, *spatial)`` as an ``Axes``."""
    return (*values[:2], *three_axes(values[2:], fill))


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def even_part(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most ``most`` that cover ``total``."""
    return ceil_div(total, ceil_div(total, most))
