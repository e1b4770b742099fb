"""Where an array's elements lie. Planning sees only this, and never an array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernels_cu.runtime.backend import VECTOR_BYTES
from refconv.arguments import Shape
from refconv.dtypes import DType


@dataclass(frozen=True, slots=True)
class Placement:
    """A view of a named buffer. It can be transposed and sliced as an array can."""

    buffer: str
    shape: Shape
    dtype: DType
    strides: Shape
    """In bytes."""
    start: int = 0
    """The bytes from the buffer's address to the view's."""
    misalignment: int = 0
    """The view's address, modulo the widest vector."""

    @classmethod
    def dense(cls, buffer: str, shape: Shape, dtype: DType, channels_last: bool = False) -> Placement:
        """A new buffer. With ``channels_last``, its second axis is the fastest in memory."""
        order = (0, *range(2, len(shape)), 1) if channels_last else range(len(shape))
        return cls.ordered(buffer, shape, dtype, order)

    @classmethod
    def ordered(cls, buffer: str, shape: Shape, dtype: DType, order: Sequence[int]) -> Placement:
        """A new buffer whose axes lie in memory in the given order, from the slowest to the fastest."""
        strides, step = [0] * len(shape), dtype.itemsize
        for axis in reversed(order):
            strides[axis], step = step, step * max(shape[axis], 1)
        return cls(buffer, shape, dtype, tuple(strides))

    def like(self, buffer: str, dtype: DType) -> Placement:
        """A new buffer with the same shape and the same order of axes in memory."""
        return Placement.ordered(buffer, self.shape, dtype, self.order)

    def transpose(self, *axes: int) -> Placement:
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def __getitem__(self, slices: tuple[slice, ...] | None) -> Placement:
        """None adds a leading axis. Otherwise there is a slice for each axis."""
        if slices is None:
            return replace(self, shape=(1, *self.shape), strides=(0, *self.strides))
        kept = [range(size)[part] for size, part in zip(self.shape, slices, strict=True)]
        moved = sum(max(part.start, 0) * stride for part, stride in zip(kept, self.strides))
        strides = tuple(part.step * stride for part, stride in zip(kept, self.strides))
        start, misalignment = self.start + moved, (self.misalignment + moved) % VECTOR_BYTES
        return Placement(self.buffer, tuple(map(len, kept)), self.dtype, strides, start, misalignment)

    def split(self, axis: int, inner: int) -> Placement:
        """``axis`` as two, of which the second has the size ``inner``."""
        size, stride = self.shape[axis], self.strides[axis]
        shape = *self.shape[:axis], size // inner, inner, *self.shape[axis + 1 :]
        return replace(
            self, shape=shape, strides=(*self.strides[:axis], stride * inner, *self.strides[axis:])
        )

    def merged(self, outer: int, inner: int) -> Placement | None:
        """The axis ``inner`` as the fast part of the earlier axis ``outer``, if the strides allow that."""
        shape, strides = list(self.shape), list(self.strides)
        size, stride = shape.pop(inner), strides.pop(inner)
        if size > 1:
            if shape[outer] > 1 and strides[outer] != size * stride:
                return None
            shape[outer], strides[outer] = shape[outer] * size, stride
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    @property
    def without_broadcast(self) -> Placement:
        """One position of each axis along which the same elements repeat."""
        return self[*(slice(None if step else 1) for step in self.strides)]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def order(self) -> list[int]:
        """The axes, from the slowest in memory to the fastest."""
        return sorted(range(self.ndim), key=lambda axis: -abs(self.strides[axis]))

    @property
    def element_strides(self) -> Shape:
        """The stride of an axis of size 1 is arbitrary, and is given as 0."""
        itemsize = self.dtype.itemsize
        return tuple(step // itemsize if size > 1 else 0 for size, step in zip(self.shape, self.strides))

    @property
    def reach(self) -> int:
        """The largest distance between two elements, in elements."""
        return sum(max(size - 1, 0) * abs(step) for size, step in zip(self.shape, self.element_strides))

    @property
    def is_aligned(self) -> bool:
        """Whether every element's address is a multiple of its size, as a GPU needs."""
        steps = (stride for size, stride in zip(self.shape, self.strides) if size > 1)
        return all(step % self.dtype.itemsize == 0 for step in (self.misalignment, *steps))

    @property
    def is_channels_last(self) -> bool:
        """Whether the channels lie closer together than the positions. It takes several of each."""
        spatial = [abs(step) for size, step in zip(self.shape[2:], self.strides[2:]) if size > 1 and step]
        return self.shape[1] > 1 and 0 < abs(self.strides[1]) < min(spatial, default=0)

    def is_contiguous(self, channels_last: bool = False) -> bool:
        dense = Placement.dense("", self.shape, self.dtype, channels_last).strides
        return all(size <= 1 or own == other for size, own, other in zip(self.shape, self.strides, dense))
