"""Recognise a copy that is a batched transpose, and cut it into tiles for ``transpose.cu``."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kernels_cu.plan.indexing import WARP, ceil_div
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Step
from kernels_cu.plan.structs import divisors, struct
from kernels_cu.runtime.backend import VECTOR_BYTES
from kernels_cu.runtime.kernel import Launch, library_kernel

_THREADS, _TILE_BYTES = 256, 16384
_LINE_BYTES = 128
"""A cache line, and also one word from each bank of shared memory."""
_SIZES = (2, 4, 8, 16)


class Matrices(NamedTuple):
    """The source's shape, or a tile's."""

    batch: int
    rows: int
    columns: int

    def transposed(self) -> Matrices:
        return Matrices(self.batch, self.columns, self.rows)


def _as_matrices(source: Placement, destination: Placement) -> Matrices | None:
    """Merge the axes that are neighbours in both arrays, and see whether a transpose is left."""
    sizes: list[int] = []
    steps: list[int] = []  # the source's, in elements
    for written, size, read in sorted(zip(destination.element_strides, source.shape, source.element_strides)):
        if size == 1:
            continue
        if written != math.prod(sizes):
            return None
        if sizes and read == steps[-1] * sizes[-1]:
            sizes[-1] *= size
        else:
            sizes.append(size)
            steps.append(read)
    if len(sizes) not in (2, 3):
        return None
    rows, columns, batch = (*sizes, 1)[:3]
    return Matrices(batch, rows, columns) if steps == [columns, 1, rows * columns][: len(sizes)] else None


def _tile(whole: Matrices, size: int) -> Matrices:
    """Span a narrow side entirely. Cut a long one into whole cache lines."""
    capacity, line = _TILE_BYTES // size, max(_LINE_BYTES // size, WARP)
    batch, rows, columns = whole
    if fit := capacity // (rows * columns):
        aligned = VECTOR_BYTES // math.gcd(VECTOR_BYTES, rows * columns * size)
        return Matrices(min(batch, fit // aligned * aligned or fit), rows, columns)
    if columns * line <= capacity:
        return Matrices(1, capacity // columns // line * line, columns)
    if rows * line <= capacity:
        return Matrices(1, rows, capacity // rows // line * line)
    return Matrices(1, line, capacity // line)


def _runs(whole: Matrices, tile: Matrices, size: int, address: int) -> tuple[int, int]:
    """The elements in a tile's run along the rows, and the bytes in the widest access that suits all runs."""
    if tile.columns < whole.columns:
        run, repeat = tile.columns, whole.columns
    else:
        run = math.prod(tile)
        repeat = math.prod(whole) if tile.rows == whole.rows else whole.rows * whole.columns
    return run, math.gcd(VECTOR_BYTES, address, run * size, repeat * size)


def _swizzle(tile: Matrices, size: int, write_bytes: int) -> tuple[int, int, int]:
    """The shift, step and mask that spread the lanes reading a column over the banks."""
    piece = max(size, 4)
    apart = write_bytes * tile.columns  # between neighbouring lanes' addresses
    power = apart & -apart
    permuted = _LINE_BYTES * VECTOR_BYTES // piece  # The stores' term already uses the bits below this.
    if power < permuted:
        return permuted.bit_length() - 1, VECTOR_BYTES, min(power, _LINE_BYTES) - 1
    lanes = ceil_div(tile.rows * size, write_bytes)  # that share a column
    return power.bit_length() - 1, max(piece, _LINE_BYTES >> (lanes - 1).bit_length()), _LINE_BYTES - 1


def step(source: Placement, destination: Placement) -> Step | None:
    """None if copying between these arrays is not a transpose."""
    size = source.dtype.itemsize
    if source.dtype != destination.dtype or size not in _SIZES:
        return None
    if not (source.is_aligned and destination.is_aligned):
        return None
    if (whole := _as_matrices(source, destination)) is None:
        return None
    tile = _tile(whole, size)
    groups, down, across = map(ceil_div, whole, tile)
    read_run, read_bytes = _runs(whole, tile, size, source.misalignment)
    write_run, write_bytes = _runs(whole.transposed(), tile.transposed(), size, destination.misalignment)
    shift, swizzle_step, mask = _swizzle(tile, size, write_bytes)
    tiling = struct(
        **divisors(rows=tile.rows, columns=tile.columns, down=down, across=across),
        **divisors(read_run=read_run, write_run=write_run),
        matrices=tile.batch,
        read_bytes=read_bytes,
        write_bytes=write_bytes,
        swizzle_shift=shift,
        swizzle_step=swizzle_step,
        swizzle_mask=mask,
    )
    kernel = library_kernel("ops/transpose.cu", "transpose", size)
    launch = Launch(kernel, (groups * down * across, 1, 1), (_THREADS, 1, 1))
    return Step(launch, (source, destination, struct(np.int64, **whole._asdict()), tiling))
