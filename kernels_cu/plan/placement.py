"""Where an array's elements lie: all that planning needs to know about it besides its shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernels_cu.runtime.backend import VECTOR_BYTES, Backend
from refconv.arguments import Shape
from refconv.dtypes import Array, DType


class Placement(NamedTuple):
    """An ``(N, C, *size)`` array's dtype and memory."""

    dtype: DType
    strides: tuple[int, ...]
    """In bytes."""
    offset: int = 0
    """The first element's address, modulo the widest vector."""

    @classmethod
    def dense(cls, shape: Shape, dtype: DType, channels_last: bool = False) -> Placement:
        """That of a new array."""
        return cls.ordered(shape, dtype, axis_order(len(shape), channels_last))

    @classmethod
    def ordered(cls, shape: Shape, dtype: DType, order: Sequence[int]) -> Placement:
        """That of a new array whose axes lie in memory in the given order."""
        strides, step = [0] * len(shape), dtype.itemsize
        for axis in reversed(order):
            strides[axis], step = step, step * max(shape[axis], 1)
        return cls(dtype, tuple(strides))

    def flipped(self, shape: Shape) -> Placement:
        """That of the view with every spatial axis reversed, which ``flip`` takes of a weight."""
        steps = self.strides[2:]
        last = self.offset + sum((size - 1) * step for size, step in zip(shape[2:], steps))
        return Placement(self.dtype, (*self.strides[:2], *(-step for step in steps)), last % VECTOR_BYTES)

    def is_aligned(self, shape: Shape) -> bool:
        """Whether every element's address is a multiple of its size, as a GPU needs."""
        steps = (stride for size, stride in zip(shape, self.strides) if size > 1)
        return all(step % self.dtype.itemsize == 0 for step in (self.offset, *steps))

    def is_contiguous(self, shape: Shape, channels_last: bool = False) -> bool:
        dense = Placement.dense(shape, self.dtype, channels_last).strides
        return all(size <= 1 or own == other for size, own, other in zip(shape, self.strides, dense))

    def element_strides(self, shape: Shape) -> tuple[int, ...]:
        """The stride of an axis of size 1 is arbitrary, and is given as 0."""
        return tuple(
            stride // self.dtype.itemsize if size > 1 else 0 for size, stride in zip(shape, self.strides)
        )


def place(backend: Backend, array: Array) -> Placement:
    return Placement(array.dtype, array.strides, backend.address(array) % VECTOR_BYTES)


def is_channels_last(shape: Shape, strides: Sequence[int]) -> bool:
    """Whether the channels lie closer together than the positions. With only one of either, they do not."""
    spatial = [abs(stride) for size, stride in zip(shape[2:], strides[2:]) if size > 1 and stride]
    return shape[1] > 1 and 0 < abs(strides[1]) < min(spatial, default=0)


def axis_order(ndim: int, channels_last: bool) -> tuple[int, ...]:
    """The axes of ``(N, C, *size)`` from the slowest in memory to the fastest."""
    return (0, *range(2, ndim), 1) if channels_last else tuple(range(ndim))


def empty(backend: Backend, shape: Shape, dtype: DType, order: Sequence[int]) -> Array:
    """A new array whose axes lie in memory in the given order."""
    array = backend.empty(tuple(shape[axis] for axis in order), dtype)
    return array.transpose(*(order.index(axis) for axis in range(len(shape))))


def order_of(array: Array) -> list[int]:
    """The array's axes from the slowest in memory to the fastest."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
