"""Direct convolution: every problem, dtype and layout, with the whole geometry at run time."""

from __future__ import annotations

import math

from kernels_cu import abi, reductions
from kernels_cu.algorithms.task import FusedSchedule, Schedule, SplitSchedule, Task, shapes
from kernels_cu.placement import is_channels_last
from kernels_cu.reductions import SplitSum
from kernels_cu.runtime.kernel import Launch, library_kernel
from refconv.dtypes import DType
from refconv.problem import ConvProblem

ANY_STRIDES = True

_THREADS = 256


def refusal(op: str, problem: ConvProblem, dtype: DType) -> str | None:
    return None


def schedule(task: Task) -> Schedule:
    problem = task.problem
    result_shape = shapes(task.op, problem)[2]
    elements = math.prod(result_shape)
    if task.op == "grad_weight":
        count = problem.batch * math.prod(problem.out_size)
        threads, splits = reductions.share_out(elements, count, task.device)
        grid = (elements, splits, 1)
    else:
        count, threads, splits = elements, _THREADS, 1
        grid = (abi.ceil_div(elements, threads), 1, 1)

    x, w, y = {
        "forward": (task.first, task.second, task.result),
        "grad_input": (task.result, task.second, task.first),
        "grad_weight": (task.second, task.result, task.first),
    }[task.op]
    sizes = (problem.x_shape, problem.w_shape, problem.y_shape, result_shape)
    strides = [
        array.element_strides(size) for array, size in zip((x, w, y, task.residual or task.result), sizes)
    ]
    low = [low for low, _ in problem.padding]
    index = abi.index_type(
        count,
        elements,
        *map(abi.reach, sizes, strides),
        *map(max, sizes),
        *problem.padded_size,
        *map(abs, low),
    )
    geometry = abi.struct(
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

    kernel = library_kernel(
        "algorithms/direct.cu", f"direct_{task.op}", *task.type_names, abi.type_name(index)
    )
    launch = Launch(kernel, grid, (threads, 1, 1))
    if task.op == "grad_weight":
        split_sum = SplitSum.of(launch, (geometry,), elements, splits, task.dtype, task.result.dtype)
        return SplitSchedule(f"{splits} x {threads} threads for each weight", split_sum)
    return FusedSchedule("one thread for each element", (launch,), (task.epilogue_flags, geometry))
