"""Choose how to run a call. A plan is a pure function of the call, its arrays' placement and the device.

The adapter's decisions are made here too: which arrays must be copied so that the algorithm sees the
simple task that it declared. ``engine.py`` carries them out.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from kernels_cu.algorithms.direct import launches as direct
from kernels_cu.algorithms.im2col import launches as im2col
from kernels_cu.algorithms.implicit_gemm import launches as implicit_gemm
from kernels_cu.algorithms.sliding_window import launches as sliding_window
from kernels_cu.algorithms.tiled_direct import launches as tiled_direct
from kernels_cu.algorithms.toeplitz import launches as toeplitz
from kernels_cu.dispatch import choice
from kernels_cu.ops.reductions import SplitSum
from kernels_cu.plan import abi
from kernels_cu.plan.placement import Placement, is_channels_last
from kernels_cu.plan.task import Algorithm, FusedSchedule, Schedule, SplitSchedule, Task, shapes
from kernels_cu.runtime.backend import Device
from refconv import arguments, memory
from refconv.arguments import Shape
from refconv.call import Call
from refconv.dtypes import DType
from refconv.problem import ConvProblem

ALGORITHMS: dict[str, Algorithm] = {
    "direct": direct,
    "im2col": im2col,
    "implicit_gemm": implicit_gemm,
    "sliding_window": sliding_window,
    "tiled_direct": tiled_direct,
    "toeplitz": toeplitz,
}


def applicable(op: str, problem: ConvProblem, dtype: DType, device: Device) -> list[str]:
    """The algorithms that take this pass."""
    return [
        name for name, algorithm in ALGORITHMS.items() if not algorithm.refusal(op, problem, dtype, device)
    ]


def _requested(name: str, op: str, problem: ConvProblem, dtype: DType, device: Device) -> tuple[str, str]:
    if name not in (usable := applicable(op, problem, dtype, device)):
        if name not in ALGORITHMS:
            arguments.choice("algorithm", name, ("auto", *usable))
        refusal = ALGORITHMS[name].refusal(op, problem, dtype, device)
        raise ValueError(
            f"algorithm is {name!r}, which does not apply: {refusal}. "
            f"These do: {', '.join(map(repr, ('auto', *usable)))}"
        )
    return name, "it was asked for"


class Copy(NamedTuple):
    """A dense array that stands in for one that the algorithm cannot take as it is."""

    shape: Shape
    dtype: DType
    channels_last: bool
    padded: bool = False
    """It includes the padding: an x to be padded into it, or a dx to be folded out of it."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Plan:
    algorithm: str
    reason: str
    schedule: Schedule
    copies: tuple[Copy | None, ...] | None
    """For the two operands, the result, the bias and the residual; None if no array needs one."""
    task: Task
    """What the algorithm was asked to do. Any schedule for it can take the place of ``schedule``."""


@lru_cache(maxsize=4096)
def plan(call: Call, device: Device, *given: Placement | None) -> Plan:
    """``given`` places the two operands, the result, the bias and the residual, in normal form."""
    op, dtype = call.op, call.promoted
    _check_limits(call.problem)
    problem = call.problem
    channels_last = _is_channels_last(call, given)
    if call.algorithm == "auto":
        name, reason = choice.automatic(call, device, channels_last)
    else:
        name, reason = _requested(call.algorithm, op, problem, dtype, device)
    algorithm = ALGORITHMS[name]
    if algorithm.LAYOUT:
        channels_last = algorithm.LAYOUT == "channels_last"
    if max(map(max, problem.padding)) <= 0:
        problem = replace(problem, padding_mode="zeros")
    pads = problem.padding_mode != "zeros" and not algorithm.PADDING_MODES
    problem = problem.after_padding() if pads else problem

    def stand_in(
        array: Placement | None,
        shape: Shape,
        wanted: DType,
        any_strides: bool,
        padded: bool,
        last: bool = False,
    ) -> Copy | None:
        if array is None or 0 in shape:
            return None
        if (
            not padded
            and array.dtype == wanted
            and array.is_aligned(shape)
            and (any_strides or array.is_contiguous(shape, last))
        ):
            return None
        memory.require_fits("a copy that this call needs", shape, wanted, device.memory_bytes)
        return Copy(shape, wanted, last, padded)

    def addend_dtype(array: Placement | None) -> DType:
        return dtype if array is not None and array.dtype == dtype else abi.accumulator(dtype)

    first, second, result = shapes(op, problem)
    strided, folds = algorithm.ANY_STRIDES, pads and op == "grad_input"
    weights_last = algorithm.LAYOUT == "channels_last"
    copies = (
        stand_in(given[0], first, dtype, strided, pads and op == "forward", channels_last),
        stand_in(
            given[1],
            second,
            dtype,
            strided,
            pads and op == "grad_weight",
            weights_last or (channels_last and (strided or op == "grad_weight")),
        ),
        stand_in(
            given[2],
            result,
            abi.accumulator(dtype) if folds else call.dtype,
            strided and op != "grad_weight",
            folds,
            weights_last or (channels_last and op != "grad_weight"),
        ),
        stand_in(given[3], result[1:2], addend_dtype(given[3]), False, False),
        stand_in(given[4], result, addend_dtype(given[4]), strided, False, channels_last),
    )
    placed = [Placement.dense(*copy[:3]) if copy else array for copy, array in zip(copies, given)]
    rest = call.activation, device, channels_last, call.precision, any(copies)
    task = Task(op, problem, *placed, *rest)  # type: ignore[arg-type, call-arg]
    schedule = algorithm.schedule(task) if problem.batch else _for_empty_batch(task)
    return Plan(name, reason, schedule, copies if any(copies) else None, task)


def _is_channels_last(call: Call, given: tuple[Placement | None, ...]) -> bool:
    """The first operand sets the layout. If it is dense in both, as with one channel, the other data does."""
    sizes = shapes(call.op, call.problem)
    other = 1 if call.op == "grad_weight" else 2
    first, second = given[0], given[other]
    assert first is not None
    assert second is not None
    if first.is_contiguous(sizes[0]) and first.is_contiguous(sizes[0], channels_last=True):
        return is_channels_last(sizes[other], second.strides)
    return is_channels_last(sizes[0], first.strides)


def _check_limits(problem: ConvProblem) -> None:
    if problem.rank > abi.SPATIAL_AXES:
        raise ValueError(
            f"w has {problem.rank} spatial axes; kernels_cu takes 1 to {abi.SPATIAL_AXES}. "
            "refconv takes any number"
        )
    problem.require_indexable_padding()


def _for_empty_batch(task: Task) -> Schedule:
    if task.op != "grad_weight":
        return FusedSchedule("the result is empty", ())
    zeros = SplitSum.of(None, (), math.prod(task.problem.w_shape), 0, task.dtype, task.result.dtype)
    return SplitSchedule("a sum of no terms", zeros)
