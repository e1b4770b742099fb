"""Plan a call. A plan is a pure function of the call, its arrays' placements and the device.

Each algorithm declares the simple task that it takes. The planner adds the copies that turn the caller's
arrays into that task, and the task's result into the caller's.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from kernels_cu.algorithms import ALGORITHMS
from kernels_cu.dispatch import choice
from kernels_cu.ops import elementwise, reductions
from kernels_cu.plan.epilogue import Epilogue
from kernels_cu.plan.indexing import SPATIAL_AXES
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Plan, Step
from kernels_cu.plan.task import Candidate, Task
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.elements import accumulator
from refconv import arguments, memory
from refconv.call import NO_ADDENDS, Addends, Call
from refconv.dtypes import DType
from refconv.passes import PASSES
from refconv.problem import ConvProblem


def applicable(op: str, problem: ConvProblem, dtype: DType, device: Device) -> list[str]:
    """The algorithms that take this pass."""
    return [name for name, entry in ALGORITHMS.items() if not entry.refusal(op, problem, dtype, device)]


def _requested(call: Call, device: Device) -> tuple[str, str]:
    name, work = call.algorithm, (call.op, call.problem, call.promoted, device)
    if name not in ALGORITHMS:
        arguments.choice("algorithm", name, ("auto", *applicable(*work)))
    if refusal := ALGORITHMS[name].refusal(*work):
        usable = ", ".join(map(repr, ("auto", *applicable(*work))))
        raise ValueError(f"algorithm is {name!r}, which does not apply: {refusal}. These do: {usable}")
    return name, "it was asked for"


@dataclass(frozen=True)
class Route:
    """How a call reaches an algorithm: its task, and the copies before and after it."""

    algorithm: str
    reason: str
    task: Task
    before: tuple[Step, ...]
    after: tuple[Step, ...]
    copies: tuple[str, ...]
    result: Placement

    def candidates(self) -> Iterator[Candidate]:
        """The algorithm's, the best first."""
        task = self.task
        if task.problem.batch:
            return ALGORITHMS[self.algorithm].candidates(task)
        zeros = reductions.split_sum(None, (), (), 0, task.dtype, task.result) if task.result.size else ()
        return iter([Candidate("a sum of no terms" if zeros else "the result is empty", zeros)])

    def plan(self, candidate: Candidate) -> Plan:
        steps = *self.before, *candidate.steps, *self.after
        return Plan(steps, self.result, self.algorithm, self.reason, candidate.tile, self.copies)


@lru_cache(maxsize=4096)
def plan(
    call: Call,
    device: Device,
    first: Placement,
    second: Placement,
    addends: Addends = NO_ADDENDS,
    out: Placement | None = None,
) -> Plan:
    """The arrays are placed as the caller has them, in buffers with the names of ``GIVEN``."""
    chosen = route(call, device, first, second, addends, out)
    return chosen.plan(next(chosen.candidates()))


def new_result(call: Call, device: Device, first: Placement, buffer: str = "result") -> Placement:
    """A channels-first view of channels-last memory gets a result of its own kind."""
    memory.require_fits("the result", call.shape, call.dtype, device.memory_bytes)
    order = list(range(len(call.shape)))
    if not call.channels_last and call.data_view(first).is_channels_last:
        order.append(order.pop(-call.problem.rank - 1))
    return Placement.ordered(buffer, call.shape, call.dtype, order)


def route(
    call: Call,
    device: Device,
    first: Placement,
    second: Placement,
    addends: Addends = NO_ADDENDS,
    out: Placement | None = None,
) -> Route:
    out = out or new_result(call, device, first)
    _check_limits(call.problem)
    (first, second), result = call.operand_views(first, second), call.result_view(out)
    last = _is_channels_last(first, second if call.op == "grad_weight" else result)
    is_auto = call.algorithm == "auto"
    name, reason = choice.automatic(call, device, last) if is_auto else _requested(call, device)
    algorithm, op, dtype, problem = ALGORITHMS[name], call.op, call.promoted, call.problem
    last = algorithm.layout == "channels_last" if algorithm.layout else last
    weights_last, strided = algorithm.layout == "channels_last", algorithm.takes_any_strides
    if max(map(max, problem.padding)) <= 0:
        problem = replace(problem, padding_mode="zeros")
    pads = problem.padding_mode != "zeros" and not algorithm.takes_padding_modes
    problem = problem.after_padding() if pads else problem
    padding = call.problem.padding, call.problem.padding_mode
    before: list[Step] = []
    after: list[Step] = []
    copies: list[str] = []

    def stand_in(name: str, array: Placement, dtype: DType, last: bool, any_strides: bool) -> Placement:
        """``array`` if the algorithm takes it as it is, and otherwise a copy that it does take."""
        padded = pads and name in ("x", "dx")
        conjugate = call.conjugated is not None and name == PASSES[op].operands[call.conjugated]
        shape = problem.x_shape if padded else array.shape
        suits = array.dtype == dtype and array.is_aligned and (any_strides or array.is_contiguous(last))
        if 0 in shape or (suits and not padded and not conjugate):
            return array
        memory.require_fits("a copy that this call needs", shape, dtype, device.memory_bytes)
        copy = Placement.dense(f"copy of {name}", shape, dtype, last)
        if name == PASSES[op].result:
            copies.append("the result")
            after.extend(elementwise.fold(copy, array, *padding) if padded else elementwise.copy(copy, array))
        else:
            copies.append(f"the conjugate of {name}" if conjugate else name)
            before.extend(elementwise.copy(array, copy, *(padding if padded else ((), "zeros")), conjugate))
        return copy

    def addend(name: str, array: Placement, last: bool, any_strides: bool) -> Placement:
        return stand_in(name, array, dtype if array.dtype == dtype else accumulator(dtype), last, any_strides)

    (first_name, second_name), for_weights = PASSES[op].operands, op == "grad_weight"
    first = stand_in(first_name, first, dtype, last, strided)
    second = stand_in(
        second_name, second, dtype, weights_last or (last and (strided or for_weights)), strided
    )
    sums = accumulator(dtype) if pads and op == "grad_input" else call.dtype  # Folding adds them up further.
    result_last = weights_last if for_weights else last
    result = stand_in(PASSES[op].result, result, sums, result_last, strided and not for_weights)
    bias = addends.bias and addend("bias", addends.bias, False, False)
    residual = addends.residual and addend("residual", call.data_view(addends.residual), last, strided)
    epilogue = Epilogue(dtype, bias, residual, call.activation)
    task = Task(op, problem, first, second, result, epilogue, device, last, call.precision, bool(copies))
    return Route(name, reason, task, tuple(before), tuple(after), tuple(copies), out)


def _is_channels_last(first: Placement, other: Placement) -> bool:
    """The first operand sets the layout. If it is dense in both, as with one channel, the other data does."""
    return (other if first.is_contiguous() and first.is_contiguous(True) else first).is_channels_last


def _check_limits(problem: ConvProblem) -> None:
    if problem.rank > SPATIAL_AXES:
        raise ValueError(
            f"w has {problem.rank} spatial axes; kernels_cu takes 1 to {SPATIAL_AXES}. "
            "refconv takes any number"
        )
    problem.require_indexable_padding()
