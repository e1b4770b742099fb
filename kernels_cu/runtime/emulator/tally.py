"""What the engine counts in one launch. ``engine/traffic.h`` has the other side."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels_cu.runtime.kernel import Launch

SECTOR_BYTES = 32
MAX_TOUCHES = 2**20
"""How many of a launch's accesses are kept for drawing. All are counted."""

TOUCH = np.dtype(
    [
        ("offset", np.int64),
        ("block", np.uint32),
        ("request", np.uint32),
        ("array", np.int16),
        ("thread", np.uint16),
        ("kind", np.uint16),
        ("bytes", np.uint16),
    ]
)
KINDS = ("loads", "stores", "atomics")

SITE = np.dtype([("trace", np.uint32, 8), ("counts", np.uint64, 2 * len(KINDS) * 3 + 4)])
"""``Site`` of ``engine/sites.h``: the counts of one place in the kernel."""


class Tally(ctypes.Structure):
    """``Tally`` of ``engine/traffic.h``."""

    _fields_ = (
        ("most_bytes_of_a_thread", ctypes.c_uint64 * (2 * len(KINDS))),
        ("touches", ctypes.c_void_p),
        ("touch_capacity", ctypes.c_uint64),
        ("touch_count", ctypes.c_uint64),
        ("blocks_kept", ctypes.c_uint64),
    )


class SharedArray(ctypes.Structure):
    """``SharedArray`` of ``engine/shared_memory.h``."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("begin", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("offset", ctypes.c_size_t),
        ("slot", ctypes.c_int),
        ("extents", ctypes.POINTER(ctypes.c_size_t)),
    )


@dataclass(frozen=True)
class Layout:
    """Where an array's elements lie."""

    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    start: int
    """The address that element (0, ..., 0) would have on a GPU, as far as sectors and banks go."""


@dataclass(frozen=True)
class Record:
    """One counted launch."""

    launch: Launch
    library: bytes
    """The compiled kernel, which the traces of ``sites`` point into."""
    sites: NDArray[np.void]
    shared_bytes: int
    tally: Tally
    touches: NDArray[np.void]
    """A ``TOUCH`` for each access of the first ``tally.blocks_kept`` blocks."""
    layouts: dict[int, Layout]
    """By a touch's ``array``."""


def misalignment(array: NDArray[Any]) -> int:
    """How far into a sector the array's allocation starts. On a GPU that is 0, but NumPy promises less."""
    owner: Any = array
    while (owner := getattr(owner, "base", None)) is not None:
        if isinstance(owner, np.ndarray):
            array = owner
    return array.ctypes.data % SECTOR_BYTES


def argument_layouts(arguments: Sequence[Any]) -> dict[int, Layout]:
    """The layout of each argument that is an array."""
    return {
        index: Layout(
            f"argument {index}",
            array.shape,
            array.strides,
            array.itemsize,
            array.ctypes.data - misalignment(array),
        )
        for index, array in enumerate(arguments)
        if isinstance(array, np.ndarray)
    }


def shared_layout(array: SharedArray) -> Layout:
    """The shape that the array was declared with. Dynamic shared memory is a row of 4-byte words."""
    if array.name is None:
        return Layout("dynamic shared memory", (-(-array.bytes // 4),), (4,), 4, array.offset)
    # The bytes of the whole array, of one of its rows, and so on down to an element.
    sizes = list(itertools.takewhile(bool, array.extents))
    shape = tuple(outer // inner for outer, inner in itertools.pairwise(sizes))
    return Layout(array.name.decode(), shape, tuple(sizes[1:]), sizes[-1], array.offset)
