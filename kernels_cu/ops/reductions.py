"""Launch sums that are split over blocks, and the bias gradient, which is one of them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from kernels_cu.plan import abi
from kernels_cu.plan.placement import Placement
from kernels_cu.runtime.backend import Backend, Device
from kernels_cu.runtime.kernel import MAX_GRID, Launch, library_kernel
from refconv.arguments import Shape
from refconv.dtypes import Array, DType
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
    return abi.WARP if elements < _MANY_ELEMENTS else min(2 ** (splits // 8).bit_length(), abi.WARP)


@dataclass(frozen=True)
class SplitSum:
    """A kernel ``(operands..., partials, result, structs...)`` whose blocks end in ``store_share``."""

    launch: Launch | None
    """None if there are no terms, and so no splits."""
    structs: tuple[np.void, ...]
    elements: int
    splits: int
    accumulator: DType
    finish: Launch | None

    @classmethod
    def of(
        cls,
        launch: Launch | None,
        structs: tuple[np.void, ...],
        elements: int,
        splits: int,
        dtype: DType,
        out: DType,
    ) -> SplitSum:
        accumulator = abi.accumulator(dtype)
        kernel = library_kernel(
            "ops/reductions.cu", "sum_partials", abi.type_name(accumulator), abi.type_name(out)
        )
        finish = Launch.thread_each(kernel, elements * _lanes(elements, splits))
        return cls(launch, structs, elements, splits, accumulator, None if splits == 1 else finish)

    @property
    def launches(self) -> tuple[Launch, ...]:
        return tuple(launch for launch in (self.launch, self.finish) if launch)

    @property
    def workspace_bytes(self) -> int:
        return self.elements * self.splits * self.accumulator.itemsize if self.splits > 1 else 0

    def run(self, backend: Backend, operands: tuple[Array, ...], result: Array) -> None:
        """``result`` is contiguous."""
        partials = backend.empty((self.elements, self.splits), self.accumulator) if self.splits > 1 else None
        if self.launch:
            backend.launch(self.launch, *operands, partials, result, *self.structs)
        if self.finish:
            lanes = _lanes(self.elements, self.splits)
            backend.launch(self.finish, partials, result, self.elements, self.splits, lanes)


def most_splits(problem: ConvProblem, dtype: DType) -> int:
    """For a depthwise weight gradient, which should need little memory."""
    allowed = max(math.prod(problem.x_shape) * dtype.itemsize * _WORKSPACE_SHARE, _FREE_WORKSPACE)
    return max(int(allowed) // (math.prod(problem.w_shape) * abi.accumulator(dtype).itemsize), 1)


def share_out(elements: int, terms: int, device: Device) -> tuple[int, int]:
    """Threads for each block and blocks for each element, when every element sums ``terms`` terms."""
    fewest, most = _TERMS_PER_THREAD
    threads = min(_THREADS, abi.WARP * max(1, abi.ceil_div(terms, abi.WARP * fewest)))
    to_fill = abi.ceil_div(device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR, elements)
    splits = max(min(to_fill, terms // (threads * fewest)), abi.ceil_div(terms, threads * most), 1)
    return threads, min(splits, MAX_GRID[1])


@lru_cache(maxsize=1024)
def bias_gradient(shape: Shape, dy: Placement, out: DType, device: Device) -> SplitSum:
    """The sum of an ``(N, K, *size)`` array to ``(K,)``."""
    channels, one_channel = shape[1], (shape[0], 1, *shape[2:])
    terms, strides = math.prod(one_channel), dy.element_strides(shape)
    threads, splits = share_out(channels, terms, device)
    index = abi.index_type(terms, abi.reach(shape, strides))
    kernel = library_kernel("ops/reductions.cu", "grad_bias", *map(abi.type_name, (dy.dtype, out, index)))
    geometry = abi.struct(index, abi.five_axes(one_channel, 1), abi.five_axes(strides, 0), terms, splits)
    launch = Launch(kernel, (channels, splits, 1), (threads, 1, 1))
    return SplitSum.of(launch, (geometry,), channels, splits, dy.dtype, out)
