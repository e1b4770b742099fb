"""The three kinds of step that ``im2col.py`` is made of: copy to a matrix, multiply, and sum from a matrix.

This file turns each into launches of ``im2col.cu`` or calls of cuBLAS. Steps name their arrays, and hold
their offsets themselves, so every chunk gets the same whole arrays.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels_cu.plan import abi
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.task import Task
from kernels_cu.runtime.backend import VECTOR_BYTES
from kernels_cu.runtime.gemm import RESULT_DTYPES, Gemm, Stored
from kernels_cu.runtime.kernel import MAX_GRID, Launch, library_kernel
from refconv import dtypes
from refconv.arguments import Shape
from refconv.memory import Box

_COPY_RUN, _SUM_RUN = 8, 4
"""The twins of ``kCopyRun`` and ``kSumRun``."""
_SUM_WIDTH = 4
"""This many float32 sums fill the widest load."""


class Step(NamedTuple):
    work: Launch | Gemm
    arrays: tuple[str | None, ...]
    """The names of the first arguments. None is a null pointer."""
    values: tuple[Any, ...] = ()
    """The other arguments."""

    @property
    def multiplies(self) -> bool:
        return isinstance(self.work, Gemm) or self.work.kernel.name == "plain_gemm"


class Tensor(NamedTuple):
    """An ``(N, C, *size)`` array."""

    name: str
    shape: Shape
    placement: Placement
    groups: int

    @property
    def channels(self) -> int:
        """Of one group."""
        return self.shape[1] // self.groups

    @property
    def strides(self) -> tuple[int, ...]:
        return self.placement.element_strides(self.shape)

    def offset(self, box: Box) -> int:
        image, _, *spatial = self.strides
        return sum(part.start * step for part, step in zip(box, (image, *spatial)))


class Window(NamedTuple):
    taps: Shape
    stride: Shape
    dilation: Shape
    low: Shape
    """The padding before each axis."""

    @classmethod
    def one_tap(cls, rank: int) -> Window:
        return cls((1,) * rank, (1,) * rank, (1,) * rank, (0,) * rank)


class Matrix(NamedTuple):
    """Where element (image, position, group, channel, tap) lies: its array, and strides in elements."""

    name: str
    image: int
    position: int
    group: int
    channel: int
    tap: int
    offset: int = 0


class Factor(NamedTuple):
    """A matrix for each part and group, with strides in elements."""

    name: str
    offset: int
    part: int
    group: int
    row: int
    column: int

    @property
    def T(self) -> Factor:
        return self._replace(row=self.column, column=self.row)


def lengths(box: Box) -> Shape:
    """A box is a range of images, and one for each spatial axis."""
    return tuple(part.stop - part.start for part in box)


def im2col(tensor: Tensor, window: Window, outputs: Box, matrix: Matrix, channels_last: bool) -> Step:
    """Copy the windows of a box of outputs into ``matrix``."""
    itemsize = tensor.placement.dtype.itemsize
    widths = (size // itemsize for size in (VECTOR_BYTES, 8, 4) if size > itemsize and channels_last)
    width = next((width for width in widths if _bundles(width, matrix, tensor)), 1)
    shift = [part.start * step - low for part, step, low in zip(outputs[1:], window.stride, window.low)]
    origins = outputs[0].start * tensor.strides[0], 0
    addressing = _addressing(tensor, tensor, origins, window, shift, matrix, width)
    threads, chunk = _chunk(
        tensor, window, outputs, outputs, math.prod(window.taps), _COPY_RUN, width, channels_last
    )
    return Step(_launch(threads, "im2col", width * itemsize), (tensor.name, matrix.name), (addressing, chunk))


def col2im(
    task: Task,
    matrix: Matrix,
    window: Window,
    outputs: Box,
    tensor: Tensor,
    inputs: Box,
    channels_last: bool,
    resumes: bool = False,
    suspends: bool = False,
) -> Step:
    """Sum ``matrix``, which holds a box of outputs, into a box of the task's result, with the epilogue."""
    residual = tensor._replace(placement=task.residual or tensor.placement)
    is_narrow = all(dtype.itemsize <= 4 for dtype in (task.dtype, task.result.dtype))
    bias_is_aligned = task.bias is None or task.bias.offset % (_SUM_WIDTH * task.bias.dtype.itemsize) == 0
    wide = channels_last and is_narrow and bias_is_aligned and _bundles(_SUM_WIDTH, matrix, tensor, residual)
    width = _SUM_WIDTH if wide else 1
    shift = [
        output.start * step - low - part.start
        for output, part, step, low in zip(outputs[1:], inputs[1:], window.stride, window.low)
    ]
    origins = tensor.offset(inputs), residual.offset(inputs)
    addressing = _addressing(tensor, residual, origins, window, shift, matrix, width)
    threads, chunk = _chunk(tensor, window, inputs, outputs, 1, _SUM_RUN, width, channels_last)
    return Step(
        _launch(threads, "col2im", *task.type_names, width),
        (matrix.name, tensor.name, "bias", "residual", "carry" if resumes or suspends else None),
        (resumes, suspends, task.epilogue_flags, addressing, chunk),
    )


def _bundles(width: int, matrix: Matrix, *tensors: Tensor) -> bool:
    """Whether every ``width`` channels are one aligned access. A matrix's own strides never prevent it."""
    return matrix.channel == 1 and all(
        tensor.strides[1] == 1
        and tensor.placement.offset % (width * tensor.placement.dtype.itemsize) == 0
        and all(count % width == 0 for count in (tensor.channels, tensor.strides[0], *tensor.strides[2:]))
        for tensor in tensors
    )


def _addressing(
    tensor: Tensor,
    residual: Tensor,
    origins: tuple[int, int],
    window: Window,
    shift: Sequence[int],
    matrix: Matrix,
    width: int,
) -> np.void:
    """The ``Addressing``, in units of ``width`` elements."""

    def scaled(strides: Sequence[int]) -> list[int]:
        return [step if axis == 1 else step // width for axis, step in enumerate(strides)]

    return abi.struct(
        np.int64,
        [origin // width for origin in origins],
        *(abi.five_axes(scaled(array.strides), 0) for array in (tensor, residual)),
        [step // width for step in (matrix.image, matrix.position, matrix.group)],
        matrix.channel,
        matrix.tap // width,
        abi.three_axes(tensor.shape[2:], 1),
        abi.three_axes(window.stride, 1),
        abi.three_axes(window.dilation, 1),
        abi.three_axes(shift, 0),
    )


def _chunk(
    tensor: Tensor, window: Window, box: Box, outputs: Box, taps: int, run: int, width: int, last: bool
) -> tuple[int, np.void]:
    """The number of threads and the ``Chunk``, when ``taps`` threads share each position of ``box``."""
    images, *size = lengths(box)
    channels = tensor.channels // width
    slots = abi.ceil_div(channels, run)
    if last and (width > 1 or channels > 4):  # Neighbouring threads should fill whole sectors.
        slots = max(slots, min(channels, 4 if width >= 4 else 8))
    threads = images * math.prod(size) * tensor.groups * slots * taps
    # A chunk has one output along an axis with a larger stride, and what lies beyond that is skipped.
    strides = [min(step, abi.INT_LIMIT) for step in window.stride]
    counts = images, math.prod(size), *abi.three_axes(size, 1), tensor.groups, slots, taps
    divisors = map(abi.divisor, (*counts, *abi.three_axes(window.taps, 1), *abi.three_axes(strides, 1)))
    return threads, abi.struct(
        np.int32, *divisors, abi.three_axes(lengths(outputs)[1:], 1), channels, threads, last
    )


def _launch(threads: int, name: str, *template: str | int) -> Launch:
    return Launch.thread_each(library_kernel("algorithms/im2col/im2col.cu", name, *template), threads)


def multiply(
    task: Task, parts: int, sizes: tuple[int, int, int], c: Factor, a: Factor, b: Factor, adds: bool = False
) -> Iterator[Step]:
    """``c = a @ b`` for each part and group, where ``sizes`` is (m, n, k).

    cuBLAS has one batch axis. It gets the longer of the two, and the other is a loop.
    """
    m, n, k = sizes
    if Stored.of(0, 0, (m, n), (c.row, c.column)).transposed:  # It writes only column-major matrices.
        m, n, c, a, b = n, m, c.T, b.T, a.T
    groups = task.problem.groups
    by_group = groups >= parts
    batch, loop = (groups, parts) if by_group else (parts, groups)
    most = MAX_GRID[2]
    for index in range(loop):
        for start in range(0, batch, most):
            part, group = (index, start) if by_group else (start, index)
            stored = [
                Stored.of(
                    factor.offset + part * factor.part + group * factor.group,
                    factor.group if by_group else factor.part,
                    shape,
                    (factor.row, factor.column),
                )
                for factor, shape in ((a, (m, k)), (b, (k, n)), (c, (m, n)))
            ]
            yield _product(task, (min(batch - start, most), m, n, k), stored, (a.name, b.name, c.name), adds)


def _product(
    task: Task, sizes: tuple[int, int, int, int], stored: list[Stored], names: tuple[str, ...], adds: bool
) -> Step:
    dtype, (a, b, c) = task.dtype, stored
    if dtype in RESULT_DTYPES and (dtype != dtypes.BFLOAT16 or task.device.capability >= 80):
        return Step(Gemm(dtype, *sizes, a, b, c, adds, task.precision == "tf32"), names)
    product = abi.struct(np.int64, sizes, adds, *((item.offset, *item.strides) for item in stored))
    return Step(_launch(math.prod(sizes[:3]), "plain_gemm", abi.type_name(dtype)), names, (product,))
