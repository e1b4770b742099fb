"""Depthwise convolution as a banded matrix product on tensor cores: see ``toeplitz.cu``.

The width of the band and of a warp's job are compiled in. The filter's height, and all sizes, are not.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from kernels_cu.algorithms.toeplitz import tiles
from kernels_cu.algorithms.toeplitz.band import UNIT_COLUMNS, Correlation, SpreadAxis
from kernels_cu.algorithms.toeplitz.tiles import Box, Tiling, Work
from kernels_cu.ops.reductions import SplitSum, most_splits
from kernels_cu.plan import abi
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.task import FusedSchedule, Schedule, SplitSchedule, Task
from kernels_cu.runtime.backend import Device
from kernels_cu.runtime.kernel import Launch, library_kernel, template
from refconv import dtypes
from refconv.arguments import Shape
from refconv.dtypes import DType
from refconv.problem import ConvProblem

ANY_STRIDES = False
LAYOUT: str | None = "channels_first"
PADDING_MODES = False

_MAX_BLOCKS = 40
"""Of the band, in a warp's registers."""
_MAX_ROWS = 2**22
"""Times the images of a tile, a row's number must fit an ``int``."""


def _parts(dtype: DType, precision: str) -> int:
    return 1 if dtype.itemsize == 2 else 2 if precision == "tf32" else 3


def refusal(op: str, problem: ConvProblem, dtype: DType, device: Device) -> str | None:
    if not problem.is_depthwise or problem.rank > 2:
        return "it takes depthwise problems, where groups equals C, with one or two spatial axes"
    if dtype not in (dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32):
        return f"tensor cores take float16, bfloat16 and float32, not {dtype}"
    if dtype != dtypes.FLOAT16 and device.capability < 80:
        return f"the tensor cores of {device.arch} take only float16"
    problem = problem if problem.padding_mode == "zeros" else problem.after_padding()
    correlation = Correlation.of(op, problem)
    rows, columns = (
        max(axis.source.extent, axis.result.extent + axis.result.spread) + axis.filter.extent + abs(axis.low)
        for axis in correlation[1:]
    )
    # A tile has at least 8 pixels, and a 1D problem's rows lie a whole image apart.
    row = problem.out_channels * columns if problem.rank == 1 else columns
    counts = row, correlation.images * rows * columns // 8, problem.out_channels * math.prod(problem.taps)
    if rows >= _MAX_ROWS or max(counts) >= abi.INT_LIMIT:
        return "it is too large for the kernel's 32-bit indices"
    work = Work(correlation, op == "grad_weight", _parts(dtype, "full"), 1, device, has_copies=True)
    blocks = correlation.diagonals * (work.steps_per_warp if work.for_weights else 1)
    if blocks > _MAX_BLOCKS or next(tiles.candidates(work), None) is None:
        return f"a filter that spans {problem.span} does not fit a block on {device.arch}"
    return None


def terms_per_mma(op: str, problem: ConvProblem, dtype: DType, precision: str) -> float:
    """A pixel's real products, over the MMAs that cover it. At most 16; strides and dilations lower it."""
    correlation = Correlation.of(op, problem)
    mmas = correlation.steps * correlation.diagonals * tiles.products(_parts(dtype, precision))
    return math.prod(problem.taps) / math.prod(problem.stride) / mmas


def work_of(task: Task) -> Work:
    problem = task.problem
    channels = problem.in_channels if task.op == "grad_input" else problem.out_channels
    parts = _parts(task.dtype, task.precision)
    correlation = Correlation.of(task.op, problem)
    return Work(correlation, task.op == "grad_weight", parts, channels, task.device, task.has_copies)


def _split_limit(task: Task, work: Work) -> int:
    if not work.for_weights:
        return abi.INT_LIMIT // work.channels
    # Memory gives way to having a block for each multiprocessor.
    to_fill = abi.ceil_div(task.device.multiprocessors, work.channels)
    return max(most_splits(task.problem, task.dtype), to_fill)


def schedule(task: Task) -> Schedule:
    work = work_of(task)
    return schedule_with(task, *tiles.choose(work, _split_limit(task, work)))


def alternatives(task: Task) -> Iterator[Schedule]:
    work = work_of(task)
    for tiling in tiles.candidates(work):
        yield schedule_with(task, tiling, tiling.best_splits(_split_limit(task, work)))


def schedule_with(task: Task, tiling: Tiling, splits: int) -> Schedule:
    work, problem, box = tiling.work, task.problem, tiling.result_box
    band = template("Band", *tiling.band, work.parts, max(problem.stride) > 1)
    path, extra = {
        "forward": ("toeplitz.cu", ()),
        "grad_input": ("toeplitz.cu", (problem.group_out_channels > 1,)),
        "grad_weight": ("toeplitz_grad_weight.cu", (work.steps_per_warp,)),
    }[task.op]
    kernel = library_kernel(
        f"algorithms/toeplitz/{path}", f"toeplitz_{task.op}", *task.type_names, band, *extra
    )
    grid, block = (work.channels * splits, 1, 1), (tiling.warps * abi.WARP, 1, 1)
    launch = Launch(kernel, grid, block, tiling.shared_bytes)
    geometry = _geometry(task, tiling, splits)
    words = (
        f"{tiling.warps} warps take {box.images} x {2 * box.pairs} x {UNIT_COLUMNS * box.units} pixels, "
        f"in {work.correlation.steps} steps of {tiling.band.blocks} MMAs for each strip"
        + (f", with float32 as {work.parts} bfloat16 parts" if work.parts > 1 else "")
    )
    if not work.for_weights:
        return FusedSchedule(words, (launch,), (task.epilogue_flags, geometry))
    elements = math.prod(problem.w_shape)
    return SplitSchedule(
        words, SplitSum.of(launch, (geometry,), elements, splits, task.dtype, task.result.dtype)
    )


def _axis(axis: SpreadAxis) -> tuple[int, ...]:
    return axis.size, *abi.divisor(axis.spread)


def _has_whole_quads(array: Placement, columns: SpreadAxis) -> bool:
    is_aligned = array.offset % (UNIT_COLUMNS * array.dtype.itemsize) == 0 and array.dtype.itemsize <= 4
    return is_aligned and columns.spread == 1 and columns.size % UNIT_COLUMNS == 0


def _maps(shape: Shape, array: Placement, rows: SpreadAxis, columns: SpreadAxis) -> list[int]:
    plane = math.prod(shape[2:])
    image = shape[1] * plane
    row_stride, batch = (shape[3], shape[0]) if len(shape) == 4 else (image, 1)
    strides = *abi.int64_words(image), *abi.int64_words(plane), row_stride
    return [*strides, batch, *_axis(rows), *_axis(columns), _has_whole_quads(array, columns), 0]


def _box(box: Box, warps: int, descents_in_unit: int) -> tuple[int, ...]:
    phases = box.phases(warps * abi.WARP, descents_in_unit)
    return *abi.divisor(box.units), box.pairs, box.images, box.pitch, *abi.divisor(phases)


def _geometry(task: Task, tiling: Tiling, splits: int) -> np.void:
    """The C++ ``Tiling``."""
    correlation, problem = tiling.work.correlation, task.problem
    _, rows, columns = correlation
    x, _, y = task.x_w_y
    arrays = (problem.x_shape, x), (problem.y_shape, y)
    source, result = reversed(arrays) if task.op == "grad_input" else arrays
    return abi.struct(
        np.int32,
        _maps(*source, rows.source, columns.source),
        _maps(*result, rows.result, columns.result),
        _box(tiling.source_box, tiling.warps, 2),
        _box(
            tiling.result_box,
            tiling.warps,
            2 if task.op == "grad_weight" or _has_whole_quads(result[1], columns.result) else 8,
        ),
        (*_axis(rows.filter), *_axis(columns.filter), correlation.steps, correlation.shift),
        (rows.low, columns.low, correlation.source_pairs, tiling.tiles),
        *map(abi.divisor, (*tiling.counts[:2], tiling.jobs_across, splits, problem.group_out_channels)),
        0,
    )
