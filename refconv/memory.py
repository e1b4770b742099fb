"""Refuse arrays that cannot fit, and cut large jobs into pieces that do."""

from __future__ import annotations

import itertools
import math
import os
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

Box = tuple[slice, ...]


@cache
def physical_bytes() -> int:
    """The machine's memory. Windows does not say, but it also refuses what it cannot commit."""
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return sys.maxsize


def format_bytes(count: float) -> str:
    """Such as ``"17.2 GB"``."""
    if count > 1e21:  # Python's integers outgrow a float.
        return "over a billion TB"
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def require_fits(what: str, shape: tuple[int, ...], dtype: np.dtype[Any], available: int) -> None:
    """Raise at once. Linux would grant the allocation and kill the process as it fills."""
    needed = math.prod(shape) * dtype.itemsize
    if needed > available:
        raise MemoryError(
            f"{what} has shape {shape} and needs {format_bytes(needed)} as {dtype}, "
            f"but there is only {format_bytes(available)} of memory: check padding and stride"
        )


def spans(length: int, step: int) -> Iterator[slice]:
    """Cover ``range(length)`` with slices of at most ``step``."""
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def boxes(shape: Sequence[int], steps: Sequence[int]) -> Iterator[Box]:
    """Cover ``shape`` with boxes of at most ``steps`` along each axis."""
    return itertools.product(*map(spans, shape, steps))


def blocks(shape: tuple[int, ...], limit: int) -> Iterator[Box]:
    """Cover ``shape`` with boxes of at most ``limit`` elements, keeping the last axes whole if possible."""
    steps = [max(1, limit // max(1, math.prod(shape[axis + 1 :]))) for axis in range(len(shape))]
    return boxes(shape, steps)
