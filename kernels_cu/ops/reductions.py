"""Plan sums that are split over blocks."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kernels_cu.plan.indexing import WARP, ceil_div
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.prices import Demand
from kernels_cu.plan.steps import Step
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.elements import accumulator, type_name
from kernels_cu.runtime.kernel import MAX_GRID, Launch, library_kernel
from refconv.dtypes import DType
from refconv.problem import ConvProblem

_THREADS = 256
_BLOCKS_PER_MULTIPROCESSOR = 8
_TERMS_PER_THREAD = (8, 1024)
"""Fewer would not pay for the block's reduction. More would let a thread's running sum lose accuracy."""
_WORKSPACE_SHARE, _FREE_WORKSPACE = 0.045, 400_000
"""Partial sums may take this share of x's memory, or this many bytes. Beyond that, each block does more."""
_MANY_ELEMENTS = 2**14
"""From here on, a warp for each element is more threads than a GPU runs at once."""


def _lanes(elements: int, splits: int) -> int:
    """How many lanes of ``sum_partials`` share an element."""
    return WARP if elements < _MANY_ELEMENTS else min(2 ** (splits // 8).bit_length(), WARP)


def split_sum(
    launch: Launch | None,
    operands: tuple[Placement | None, ...],
    structs: tuple[np.void | float, ...],
    splits: int,
    dtype: DType,
    result: Placement,
    demand: Demand | None = None,
) -> tuple[Step, ...]:
    """A kernel ``(operands..., partials, result, structs...)`` whose blocks end in ``store_share``.

    ``result`` is contiguous. With no terms there is no launch and no split, and the result is zero.
    """
    sums = accumulator(dtype)
    partials = Placement.dense("partials", (result.size, splits), sums) if splits > 1 else None
    steps = [Step(launch, (*operands, partials, result, *structs), demand)] if launch else []
    if splits != 1:
        kernel = library_kernel("ops/reductions.cu", "sum_partials", type_name(sums), type_name(result.dtype))
        lanes = _lanes(result.size, splits)
        finish = Launch.thread_each(kernel, result.size * lanes)
        steps.append(Step(finish, (partials, result, result.size, splits, lanes)))
    return tuple(steps)


def two_sums(
    results: Sequence[Placement | None], sizes: tuple[int, int], splits: int, dtype: DType
) -> tuple[Placement | None, tuple[Step, ...]]:
    """The partial sums of a kernel that splits two results alike, and the step that adds them up."""
    if splits == 1 or not any(results):
        return None, ()
    partials = Placement.dense("partials", (sum(sizes), splits), accumulator(dtype))
    types = (type_name(array.dtype if array else dtype) for array in (partials, *results))
    kernel, lanes = (
        library_kernel("ops/reductions.cu", "sum_two_partials", *types),
        _lanes(sum(sizes), splits),
    )
    finish = Launch.thread_each(kernel, sum(sizes) * lanes)
    return partials, (Step(finish, (partials, *results, *sizes, splits, lanes)),)


def sum_splits(partials: Placement, dw: Placement, splits: int) -> Step:
    """``partials`` is a float32 copy of a dense dw for each split."""
    vector = 4 if dw.size >= _MANY_ELEMENTS and dw.size % 4 == dw.misalignment == 0 else 1
    vectors, warps = dw.size // vector, min(ceil_div(splits, 8), WARP)
    block = (WARP, warps, 1) if warps > 1 else (_THREADS, 1, 1)
    kernel = library_kernel("ops/reductions.cu", "sum_splits", type_name(dw.dtype), vector)
    return Step(Launch(kernel, (ceil_div(vectors, block[0]), 1, 1), block), (partials, dw, vectors, splits))


def most_splits(problem: ConvProblem, dtype: DType) -> int:
    """For a depthwise weight gradient, which should need little memory."""
    allowed = max(math.prod(problem.x_shape) * dtype.itemsize * _WORKSPACE_SHARE, _FREE_WORKSPACE)
    return max(int(allowed) // (math.prod(problem.w_shape) * accumulator(dtype).itemsize), 1)


def share_out(elements: int, terms: int, device: Device) -> tuple[int, int]:
    """Threads for each block and blocks for each element, when every element sums ``terms`` terms."""
    fewest, most = _TERMS_PER_THREAD
    threads = min(_THREADS, WARP * max(1, ceil_div(terms, WARP * fewest)))
    to_fill = ceil_div(device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR, elements)
    splits = max(min(to_fill, terms // (threads * fewest)), ceil_div(terms, threads * most), 1)
    return threads, min(splits, MAX_GRID[1])
