"""The steps of ``grad_epilogue.cu``: dz and the bias gradient."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from kernels_cu.ops import elementwise, reductions
from kernels_cu.plan.indexing import AXES, SPATIAL_AXES, WARP, ceil_div, even_part
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Plan, Step
from kernels_cu.plan.structs import struct
from kernels_cu.runtime.backend import VECTOR_BYTES
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.elements import accumulator, type_name
from kernels_cu.runtime.kernel import MAX_GRID, Launch, library_kernel
from refconv import dtypes
from refconv.dtypes import DType

_SOURCE = "ops/grad_epilogue.cu"
_THREADS = 256
_MOST_MEMBERS = 64
_MANY_IMAGES = 8
"""With fewer, a partial sum for each position would be nearly as large as dy."""
_TERMS_PER_THREAD = (4, 1024)
"""Fewer would not pay for the block's reduction. More would let a thread's running sum lose accuracy."""
_BLOCKS_PER_MULTIPROCESSOR = {False: 16, True: 4}
"""By whether channels come last. Each block then leaves a partial sum for every channel."""


def _three_axes(dy: Placement, channels_last: bool) -> Placement | None:
    """``(N, K, *size)`` as (outer, channel, inner), if its strides allow that."""
    merged: Placement | None = dy
    while merged and merged.ndim > 3:
        merged = merged.merged(2, 3)
    if merged and channels_last and (merged := merged.merged(0, 2)):
        return merged.split(1, 1)
    return merged


class _Sweep(NamedTuple):
    """How the blocks of ``sum_columns`` cover dy."""

    dy: Placement
    channels_last: bool
    vector: int
    grid: tuple[int, int, int]
    threads: int
    packed: np.void
    positions: int = 1
    """If more than 1, each position of a channel is taken as a channel, and their sums are added later."""

    @classmethod
    def of(cls, dy: Placement, last: bool, widest: int, device: Device) -> _Sweep:
        """``dy`` has three axes. ``widest`` is the largest element of any array, in bytes."""
        along, strides = 1 if last else 2, list(dy.element_strides)
        others = (*strides[:along], *strides[along + 1 :], dy.misalignment // dy.dtype.itemsize)
        vector = math.gcd(VECTOR_BYTES // widest, dy.shape[along], *others) if strides[along] == 1 else 1
        outer, columns, inner = (
            size // vector if axis == along else size for axis, size in enumerate(dy.shape)
        )
        strides = [step if axis == along else step // vector for axis, step in enumerate(strides)]

        terms, (fewest, most) = outer * inner, _TERMS_PER_THREAD
        members = even_part(columns, max(_MOST_MEMBERS, _THREADS // ceil_div(terms, 16))) if last else 1
        walkers = min(_THREADS // members, WARP * max(ceil_div(terms, WARP * fewest), 1))
        blocks = ceil_div(columns, members)
        to_fill = ceil_div(device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR[last], blocks)
        splits = max(min(to_fill, terms // (walkers * fewest)), ceil_div(terms, walkers * most), 1)
        splits = min(splits, MAX_GRID[1])
        outer_step, inner_step = divmod(splits * walkers, max(inner, 1))
        packed = struct(
            np.int64,
            **dict(outer=outer if terms else 0, columns=columns, inner=max(inner, 1)),
            **dict(zip(("outer_stride", "column_stride", "inner_stride"), strides)),
            **dict(outer_step=outer_step, inner_step=inner_step, members=np.int32(members)),
        )
        return cls(dy, last, vector, (blocks, splits, 1), walkers * members, packed)

    def or_by_images(self, widest: int, device: Device) -> _Sweep:
        """Where a channel's size allows no wide vectors, that of a whole image may."""
        images, _, positions = self.dy.shape
        is_narrow = not self.channels_last and self.vector * self.dy.dtype.itemsize < VECTOR_BYTES // 2
        if is_narrow and images >= _MANY_IMAGES and (whole := self.dy.merged(1, 2)):
            other = _Sweep.of(whole.split(1, 1), True, widest, device)._replace(positions=positions)
            return other if other.vector > self.vector else self
        return self

    def steps(
        self,
        name: str,
        more: tuple[str | int, ...],
        arrays: tuple[Any, ...],
        db: Placement | None,
        *rest: float,
    ) -> tuple[Step, ...]:
        """The kernel ``name<..., more>(dy, arrays, partials, db, sweep, rest)``, and then its splits' sum."""
        dtype, splits = self.dy.dtype, self.grid[1] * self.positions
        # With one block for each position, the kernel's results are the partial sums.
        out = accumulator(dtype) if self.positions > 1 else db.dtype if db else dtype
        types = type_name(dtype), type_name(out), self.vector, self.channels_last
        launch = Launch(library_kernel(_SOURCE, name, *types, *more), self.grid, (self.threads, 1, 1))
        if db is None:
            return (Step(launch, (self.dy, *arrays, None, None, self.packed, *rest)),)
        first, *last = reductions.split_sum(
            launch, (self.dy, *arrays), (self.packed, *rest), splits, dtype, db
        )
        if self.positions > 1:
            partials = last[0].arguments[0]
            first = Step(launch, (self.dy, *arrays, partials, partials, self.packed, *rest))
        return first, *last


def _swept(
    dy: Placement, dtype: DType, last: bool, widest: int, device: Device
) -> tuple[_Sweep, tuple[Step, ...]]:
    """With the steps that copy dy, if the kernel cannot read it as it lies."""
    is_broadcast = any(size > 1 and not step for size, step in zip(dy.shape, dy.strides))
    suits = dy.is_channels_last == last or dy.is_contiguous(last) or is_broadcast
    is_readable = dy.dtype == dtype and dy.is_aligned and suits
    if is_readable and (view := _three_axes(dy, last)):
        return _Sweep.of(view, last, widest, device), ()
    dense = Placement.dense("copy of dy", dy.shape, dtype, last)
    view = _three_axes(dense, last)
    assert view or not dy.size
    return _Sweep.of(view or dense, last, widest, device), elementwise.copy(dy, dense)


def bias_gradient(dy: Placement, dtype: DType, out: Placement | None, device: Device) -> Plan:
    """The sum of an ``(N, K, *size)`` array to ``(K,)``."""
    if dy.ndim > AXES:
        raise ValueError(f"dy has {dy.ndim - 2} spatial axes; kernels_cu takes 1 to {SPATIAL_AXES}")
    db = out if out and out.is_contiguous() else Placement.dense("db", dy.shape[1:2], dtype)
    summed = dtypes.promote(dy.dtype, dy.dtype)
    if dy.size:
        last = dy.is_channels_last or math.prod(dy.shape[2:]) == 1
        sweep, steps = _swept(dy, summed, last, summed.itemsize, device)
        steps += sweep.or_by_images(summed.itemsize, device).steps("grad_bias", (), (), db)
    else:
        steps = reductions.split_sum(None, (), (), 0, summed, db) if db.size else ()
    return Plan(steps + (elementwise.copy(db, out) if out and out is not db else ()), out or db)


def activation_gradient(
    dy: Placement,
    slopes: Placement | None,
    scales: Placement | None,
    leak: float,
    dz: Placement,
    rounded: Placement | None,
    db: Placement | None,
    device: Device,
) -> tuple[Step, ...]:
    """All but ``scales`` and ``db`` are ``(N, K, *size)``, and all but ``dy`` are dense, in one layout.

    ``dz`` has several channels for each of dy's if it is to hold parts. ``rounded`` then gets it in one part.
    """
    if not dy.size:
        return reductions.split_sum(None, (), (), 0, dz.dtype, db) if db else ()
    parts, last = dz.shape[1] // dy.shape[1], not dz.is_contiguous()
    slope = slopes.dtype if slopes else np.dtype(bool)
    widest = max(dz.dtype.itemsize, slope.itemsize)
    sweep, steps = _swept(dy, dz.dtype, last, widest, device)
    sweep = sweep.or_by_images(widest, device) if parts == 1 else sweep
    arrays = slopes, scales, dz, rounded
    return steps + sweep.steps("grad_activation", (type_name(slope), parts), arrays, db, leak)
