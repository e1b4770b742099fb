"""Direct convolution: every problem, dtype and layout, with the whole geometry at run time."""

from __future__ import annotations

import math

import numpy as np

from kernels_cu.ops import reductions
from kernels_cu.ops.reductions import SplitSum
from kernels_cu.plan import abi
from kernels_cu.plan.placement import is_channels_last
from kernels_cu.plan.task import FusedSchedule, Schedule, SplitSchedule, Task, shapes
from kernels_cu.runtime.backend import Device
from kernels_cu.runtime.kernel import Kernel, Launch, library_kernel
from refconv import padding
from refconv.dtypes import DType
from refconv.problem import ConvProblem

ANY_STRIDES = True
LAYOUT: str | None = None
PADDING_MODES = False

_REPAIR_THREADS = 512
"""For each multiprocessor."""


def refusal(op: str, problem: ConvProblem, dtype: DType, device: Device) -> str | None:
    return None


def _geometry(task: Task, count: int, splits: int = 1) -> tuple[DType, np.void]:
    """The index type and the ``Geometry``."""
    problem = task.problem
    result_shape = shapes(task.op, problem)[2]
    sizes = (problem.x_shape, problem.w_shape, problem.y_shape, result_shape)
    arrays = (*task.x_w_y, task.residual or task.result)
    strides = [array.element_strides(size) for array, size in zip(arrays, sizes)]
    low = problem.low_padding
    index = abi.index_type(
        count,
        math.prod(result_shape),
        *map(abi.reach, sizes, strides),
        *problem.x_shape,
        *problem.y_shape,
        *problem.padded_size,
        *map(abs, low),
    )
    return index, abi.struct(
        index,
        *(abi.five_axes(size, 1) for size in sizes[:3]),
        *(abi.five_axes(steps, 0) for steps in strides),
        abi.five_axes((0, 0, *problem.stride), 1),
        abi.five_axes((0, 0, *problem.dilation), 1),
        abi.five_axes((0, 0, *low), 0),
        problem.group_out_channels,
        count,
        splits,
        is_channels_last(result_shape, task.result.strides),
    )


def _kernel(task: Task, name: str, index: DType, *flags: bool) -> Kernel:
    return library_kernel("algorithms/direct/direct.cu", name, *task.type_names, abi.type_name(index), *flags)


def schedule(task: Task) -> Schedule:
    problem, name = task.problem, f"direct_{task.op}"
    elements = math.prod(shapes(task.op, problem)[2])
    if task.op != "grad_weight":
        index, geometry = _geometry(task, elements)
        launches = (Launch.thread_each(_kernel(task, name, index), elements),)
        return FusedSchedule("one thread for each element", launches, (task.epilogue_flags, geometry))
    terms = problem.batch * math.prod(problem.out_size)
    threads, splits = reductions.share_out(elements, terms, task.device)
    index, geometry = _geometry(task, terms, splits)
    launch = Launch(_kernel(task, name, index), (elements, splits, 1), (threads, 1, 1))
    split_sum = SplitSum.of(launch, (geometry,), elements, splits, task.dtype, task.result.dtype)
    return SplitSchedule(f"{splits} x {threads} threads for each weight", split_sum)


def repair(task: Task) -> tuple[Launch, tuple[np.void, ...]]:
    """``repair_non_finite`` and its structs. It seldom has work, so its grid is small and quick to end."""
    elements = math.prod(shapes(task.op, task.problem)[2])
    index, geometry = _geometry(task, elements)
    kernel = _kernel(task, "repair_non_finite", index, task.op == "grad_input")
    threads = min(elements, _REPAIR_THREADS * task.device.multiprocessors)
    return Launch.thread_each(kernel, threads), (task.epilogue_flags, geometry)


def _frame_widths(size: int, amounts: tuple[int, int], mode: str) -> tuple[int, int]:
    """How far in from each end of an axis the padding reads."""
    low, high = (max(amount, 0) for amount in amounts)
    if mode == "circular":
        low, high = high, low
    elif mode == "replicate":
        low, high = min(low, 1), min(high, 1)
    elif mode == "reflect":  # It starts from the second element.
        low, high = low + (low > 0), high + (high > 0)
    return (low, high) if low + high < size else (size, 0)


def frame_schedule(task: Task) -> Schedule:
    """Turns an input gradient that was computed for zero padding into that of the task's padding mode."""
    problem = task.problem
    widths = [_frame_widths(*axis, problem.padding_mode) for axis in zip(problem.size, problem.padding)]
    in_frame = math.prod(problem.size) - math.prod(
        size - sum(ends) for size, ends in zip(problem.size, widths)
    )
    count = problem.batch * problem.in_channels * in_frame
    index, geometry = _geometry(task, count)
    ends = (abi.five_axes((0, 0, *side), 0) for side in zip(*widths))
    frame = abi.struct(index, *ends, in_frame, padding.MODES.index(problem.padding_mode))
    launches = (Launch.thread_each(_kernel(task, "grad_input_frame", index), count),)
    return FusedSchedule("one thread for each element that the padding reads", launches, (geometry, frame))
