"""The three kinds of step that ``launches.py`` is made of: copy to a matrix, multiply, and sum from a matrix.

This file turns each into launches of ``im2col.cu`` or calls of cuBLAS. Steps hold their offsets
themselves, so every chunk gets the same whole arrays.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kernels_cu.plan.indexing import INT_LIMIT, WARP, ceil_div, five_axes, three_axes
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.prices import Demand
from kernels_cu.plan.steps import Step
from kernels_cu.plan.structs import divisor, divisors, struct
from kernels_cu.plan.task import Task
from kernels_cu.runtime.backend import VECTOR_BYTES
from kernels_cu.runtime.elements import ELEMENTS, accumulator, type_name
from kernels_cu.runtime.gemm import Gemm, Stored
from kernels_cu.runtime.kernel import MAX_GRID, Launch, library_kernel
from refconv import dtypes
from refconv.arguments import Shape
from refconv.memory import Box

_COPY_RUN, _SUM_RUN = 8, 4
"""The twins of ``kCopyRun`` and ``kSumRun``."""
_SUM_WIDTH = 4
"""This many float32 sums fill the widest load."""


def multiplies(step: Step) -> bool:
    """Whether it is a matrix product, and not a copy to or from a matrix."""
    return isinstance(step.work, Gemm) or step.work.kernel.name == "plain_gemm"


class Tensor(NamedTuple):
    """An ``(N, C, *size)`` array."""

    array: Placement
    groups: int

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def channels(self) -> int:
        """Of one group."""
        return self.shape[1] // self.groups

    @property
    def strides(self) -> tuple[int, ...]:
        return self.array.element_strides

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

    array: Placement
    image: int
    position: int
    group: int
    channel: int
    tap: int
    offset: int = 0


class Factor(NamedTuple):
    """A matrix for each part and group, with strides in elements."""

    array: Placement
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


def im2col(
    task: Task, tensor: Tensor, window: Window, outputs: Box, matrix: Matrix, channels_last: bool
) -> Step:
    """Copy the windows of a box of outputs into ``matrix``."""
    itemsize = tensor.array.dtype.itemsize
    widths = (size // itemsize for size in (VECTOR_BYTES, 8, 4) if size > itemsize and channels_last)
    width = next((width for width in widths if _bundles(width, matrix, tensor)), 1)
    shift = [part.start * step - low for part, step, low in zip(outputs[1:], window.stride, window.low)]
    origins = outputs[0].start * tensor.strides[0], 0
    addressing = _addressing(tensor, tensor, origins, window, shift, matrix, width)
    threads, chunk = _chunk(
        tensor, window, outputs, outputs, math.prod(window.taps), _COPY_RUN, width, channels_last
    )
    column = math.prod(lengths(outputs)) * tensor.shape[1] * itemsize
    moved = column * math.prod(window.taps)
    demand = _moving("im2col", task, column, moved, threads, moved / (threads * width * itemsize))
    return Step(
        _launch(threads, "im2col", width * itemsize), (tensor.array, matrix.array, addressing, chunk), demand
    )


def col2im(
    task: Task,
    matrix: Matrix,
    window: Window,
    outputs: Box,
    tensor: Tensor,
    inputs: Box,
    channels_last: bool,
    carry: Placement | None = None,
    resumes: bool = False,
    suspends: bool = False,
) -> Step:
    """Sum ``matrix``, which holds a box of outputs, into a box of the task's result, with the epilogue."""
    residual = tensor._replace(array=task.epilogue.residual or tensor.array)
    is_narrow = all(dtype.itemsize <= 4 for dtype in (task.dtype, task.result.dtype))
    bias = task.epilogue.bias
    bias_is_aligned = bias is None or bias.misalignment % (_SUM_WIDTH * bias.dtype.itemsize) == 0
    wide = channels_last and is_narrow and bias_is_aligned and _bundles(_SUM_WIDTH, matrix, tensor, residual)
    width = _SUM_WIDTH if wide else 1
    shift = [
        output.start * step - low - part.start
        for output, part, step, low in zip(outputs[1:], inputs[1:], window.stride, window.low)
    ]
    origins = tensor.offset(inputs), residual.offset(inputs)
    addressing = _addressing(tensor, residual, origins, window, shift, matrix, width)
    threads, chunk = _chunk(tensor, window, inputs, outputs, 1, _SUM_RUN, width, channels_last)
    size = math.prod(lengths(inputs)) * tensor.shape[1]
    read = (
        math.prod(lengths(outputs)) * tensor.shape[1] * math.prod(window.taps) * matrix.array.dtype.itemsize
    )
    visits = math.prod(window.taps) / math.prod(window.stride[:-1]) * max(size / (threads * width), 1)
    return Step(
        _launch(threads, "col2im", *task.type_names, width),
        (matrix.array, tensor.array, *task.epilogue.arguments, carry, resumes, suspends, addressing, chunk),
        _moving("col2im", task, size * tensor.array.dtype.itemsize, read, threads, visits),
    )


def _bundles(width: int, matrix: Matrix, *tensors: Tensor) -> bool:
    """Whether every ``width`` channels are one aligned access. A matrix's own strides never prevent it."""
    return matrix.channel == 1 and all(
        tensor.strides[1] == 1
        and tensor.array.misalignment % (width * tensor.array.dtype.itemsize) == 0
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

    return struct(
        np.int64,
        origin=origins[0] // width,
        residual_origin=origins[1] // width,
        strides=five_axes(scaled(tensor.strides), 0),
        residual_strides=five_axes(scaled(residual.strides), 0),
        image_step=matrix.image // width,
        position_step=matrix.position // width,
        group_step=matrix.group // width,
        channel_step=matrix.channel,
        tap_step=matrix.tap // width,
        size=three_axes(tensor.shape[2:], 1),
        stride=three_axes(window.stride, 1),
        dilation=three_axes(window.dilation, 1),
        shift=three_axes(shift, 0),
    )


def _chunk(
    tensor: Tensor, window: Window, box: Box, outputs: Box, taps: int, run: int, width: int, last: bool
) -> tuple[int, np.void]:
    """The number of threads and the ``Chunk``, when ``taps`` threads share each position of ``box``."""
    images, *size = lengths(box)
    channels = tensor.channels // width
    slots = ceil_div(channels, run)
    if last and (width > 1 or channels > 4):  # Neighbouring threads should fill whole sectors.
        slots = max(slots, min(channels, 4 if width >= 4 else 8))
    threads = images * math.prod(size) * tensor.groups * slots * taps
    # A chunk has one output along an axis with a larger stride, and what lies beyond that is skipped.
    strides = [min(step, INT_LIMIT) for step in window.stride]
    return threads, struct(
        **divisors(images=images, positions=math.prod(size)),
        box=[*map(divisor, three_axes(size, 1))],
        **divisors(groups=tensor.groups, slots=slots, window=taps),
        taps=[*map(divisor, three_axes(window.taps, 1))],
        stride=[*map(divisor, three_axes(strides, 1))],
        outputs=three_axes(lengths(outputs)[1:], 1),
        channels=channels,
        threads=threads,
        channels_last=last,
    )


def _moving(
    kind: str, task: Task, array_bytes: float, matrix_bytes: float, threads: int, run: float
) -> Demand:
    """Each thread finds its place, and then moves a run of values."""
    work = threads * (150 + 25 * run) / (4 * WARP * task.device.multiprocessors)
    return Demand.of(
        kind, task.device, memory=array_bytes + matrix_bytes, instructions=work, latency=200 * run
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
            yield _product(
                task, (min(batch - start, most), m, n, k), stored, (a.array, b.array, c.array), adds
            )


def _product(
    task: Task,
    sizes: tuple[int, int, int, int],
    stored: list[Stored],
    arrays: tuple[Placement, ...],
    adds: bool,
) -> Step:
    dtype, device, (a, b, c), (batch, m, n, k) = task.dtype, task.device, stored, sizes
    moved = batch * ((m + n) * k * dtype.itemsize + m * n * accumulator(dtype).itemsize)
    if ELEMENTS[dtype].library_type is not None and (
        dtype != dtypes.BFLOAT16 or task.device.has_tensor_cores(dtype)
    ):
        is_fast = device.has_tensor_cores(dtype) and (dtype != dtypes.FLOAT32 or task.precision == "tf32")
        tiles = ceil_div(batch * ceil_div(m, 64) * ceil_div(n, 64), device.multiprocessors)
        flops = 2 * batch * k * max(m, 32) * max(n, 32) * (4 if dtype.kind == "c" else 1)
        cycles = flops / device.peaks.arithmetic(dtype, task.precision) * device.peaks.clock
        # cuBLAS splits a long sum over several blocks only if there is one product.
        is_ragged = any(item.leading * dtype.itemsize % VECTOR_BYTES for item in stored)
        kind = "cublas_tensor_cores" if is_fast else "cublas"
        demand = Demand.of(
            kind,
            device,
            memory=moved,
            instructions=cycles,
            accesses=cycles * is_ragged,
            sectors=100 * tiles,
            latency=k if batch > 1 else k / 64,
        )
        return Step(Gemm(dtype, *sizes, a, b, c, adds, task.precision == "tf32"), arrays, demand)
    steps = ("batch_step", "row_step", "column_step")
    factors = {
        name: struct(np.int64, offset=item.offset, **dict(zip(steps, item.strides)))
        for name, item in zip("abc", stored)
    }
    product = struct(np.int64, **dict(zip(("batch", "m", "n", "k"), sizes)), accumulate=adds, **factors)
    work = batch * m * n * k / (8 * device.multiprocessors)
    demand = Demand.of("direct", device, memory=moved, instructions=work, latency=300 * k)
    return Step(_launch(batch * m * n, "plain_gemm", type_name(dtype)), (*arrays, product), demand)
