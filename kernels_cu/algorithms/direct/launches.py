"""The launches of ``direct.cu``, which takes the whole geometry at run time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernels_cu.ops import elementwise, reductions
from kernels_cu.plan.indexing import WARP, ceil_div, five_axes, index_type
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.prices import Demand, rounds
from kernels_cu.plan.steps import Step
from kernels_cu.plan.structs import struct
from kernels_cu.plan.task import Candidate, Task
from kernels_cu.runtime.elements import type_name
from kernels_cu.runtime.kernel import MAX_GRID, Kernel, Launch, library_kernel
from refconv import padding
from refconv.dtypes import DType

_REPAIR_THREADS = 512
"""For each multiprocessor."""


def _geometry(task: Task, count: int, splits: int = 1) -> tuple[DType, np.void]:
    """The index type and the ``Geometry``."""
    problem, (x, w, y), residual = task.problem, task.x_w_y, task.epilogue.residual or task.result
    low = problem.low_padding
    reaches = (array.reach for array in (x, w, y, residual))
    index = index_type(
        count, task.result.size, *reaches, *x.shape, *y.shape, *problem.padded_size, *map(abs, low)
    )
    return index, struct(
        index,
        x_shape=five_axes(x.shape, 1),
        w_shape=five_axes(w.shape, 1),
        y_shape=five_axes(y.shape, 1),
        x_strides=five_axes(x.element_strides, 0),
        w_strides=five_axes(w.element_strides, 0),
        y_strides=five_axes(y.element_strides, 0),
        residual_strides=five_axes(residual.element_strides, 0),
        stride=five_axes((0, 0, *problem.stride), 1),
        dilation=five_axes((0, 0, *problem.dilation), 1),
        padding=five_axes((0, 0, *low), 0),
        group_out_channels=problem.group_out_channels,
        count=count,
        splits=splits,
        channels_last=task.result.is_channels_last,
    )


def _kernel(task: Task, name: str, index: DType, *flags: bool) -> Kernel:
    return library_kernel("algorithms/direct/direct.cu", name, *task.type_names, type_name(index), *flags)


def _demand(task: Task, threads_for_each: int = 1) -> Demand:
    problem, device = task.problem, task.device
    taps, terms = math.prod(problem.taps), math.prod(problem.y_shape) * math.prod(problem.w_shape[1:])
    steps = terms / task.result.size / threads_for_each  # of one thread
    if task.op == "grad_weight":
        kind, work = "direct_grad_weight", 100 + 130.0 * math.ceil(steps)
    else:
        visits = (
            taps / math.prod(problem.stride[:-1]) + 4 * (max(problem.stride) > 1)
            if task.op == "grad_input"
            else taps
        )
        kind, work = "direct", 200 + 30 * visits + steps * (6 + device.fma_slots(task.dtype))
    warps = ceil_div(task.result.size * threads_for_each, WARP * device.multiprocessors)
    latency = rounds(warps, 48) * (
        4 * work + 200 * steps * (problem.stride[-1] if task.op == "grad_input" else 1)
    )
    return Demand.of(
        kind,
        device,
        memory=task.traffic,
        instructions=warps * work / 4,
        accesses=warps * steps * 8,
        latency=latency,
    )


def least_price(task: Task) -> float:
    return 0 if task.op == "grad_weight" else _demand(task).price


def candidates(task: Task) -> Iterator[Candidate]:
    name, elements = f"direct_{task.op}", task.result.size
    if task.op != "grad_weight":
        index, geometry = _geometry(task, elements)
        launch = Launch.thread_each(_kernel(task, name, index), elements)
        step = Step(launch, (*task.arrays, *task.epilogue.arguments, geometry), _demand(task))
        yield Candidate("one thread for each element", (step,))
        return
    terms = task.problem.batch * math.prod(task.problem.out_size)
    threads, splits = reductions.share_out(elements, terms, task.device)
    index, geometry = _geometry(task, terms, splits)
    layers = ceil_div(elements, MAX_GRID[0])
    launch = Launch(_kernel(task, name, index), (ceil_div(elements, layers), splits, layers), (threads, 1, 1))
    steps = reductions.split_sum(
        launch, task.arrays[:2], (geometry,), splits, task.dtype, task.result, _demand(task, threads * splits)
    )
    yield Candidate(f"{splits} x {threads} threads for each weight", steps)


def with_own_residual(task: Task) -> tuple[Task, tuple[Step, ...]]:
    """The task with a residual that is not its result, and the steps that copy it if it was."""
    residual = task.epilogue.residual
    if not residual or residual.buffer != task.result.buffer:
        return task, ()
    own = residual.like("copy of residual", residual.dtype)
    return replace(task, epilogue=task.epilogue._replace(residual=own)), elementwise.copy(residual, own)


def repair(task: Task, saw_non_finite: Placement) -> Step:
    """``repair_non_finite`` seldom has work, so its grid is small and quick to end."""
    index, geometry = _geometry(task, task.result.size)
    kernel = _kernel(task, "repair_non_finite", index, task.op == "grad_input")
    launch = Launch.thread_each(kernel, min(task.result.size, _REPAIR_THREADS * task.device.multiprocessors))
    return Step(
        launch,
        (*task.arrays, *task.epilogue.arguments, saw_non_finite, geometry),
        Demand.of("elementwise", task.device),
    )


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


def rewrite_frame(task: Task) -> Step:
    """Turns an input gradient that was computed for zero padding into that of the task's padding mode."""
    problem = task.problem
    widths = [_frame_widths(*axis, problem.padding_mode) for axis in zip(problem.size, problem.padding)]
    in_frame = math.prod(problem.size) - math.prod(
        size - sum(ends) for size, ends in zip(problem.size, widths)
    )
    count = problem.batch * problem.in_channels * in_frame
    index, geometry = _geometry(task, count)
    low, high = (five_axes((0, 0, *side), 0) for side in zip(*widths))
    frame = struct(index, low=low, high=high, count=in_frame, mode=padding.MODES.index(problem.padding_mode))
    launch = Launch.thread_each(_kernel(task, "grad_input_frame", index), count)
    work = count * math.prod(problem.taps) * problem.group_out_channels / task.device.multiprocessors
    arguments = *task.arrays, *task.epilogue.arguments, geometry, frame
    return Step(launch, arguments, Demand.of("direct", task.device, instructions=work))
