"""Plan the copies between a call's arrays and the simple task that an algorithm declares."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from kernels_cu.algorithms import ALGORITHMS
from kernels_cu.dispatch.simplify import Form
from kernels_cu.ops import elementwise, reductions
from kernels_cu.plan.epilogue import Epilogue, slope_dtype
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Plan, Step
from kernels_cu.plan.task import Candidate, Task, as_given
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.elements import accumulator
from refconv import memory
from refconv.call import Call
from refconv.dtypes import DType
from refconv.passes import PASSES


@dataclass(frozen=True)
class Route:
    """How one form of a call reaches one algorithm: its task, and the copies before and after it."""

    algorithm: str
    simplified: str
    task: Task
    before: tuple[Step, ...]
    after: tuple[Step, ...]
    copies: tuple[str, ...]
    result: Placement
    extras: tuple[Placement, ...] = ()

    def plans(self) -> Iterator[Plan]:
        """One for each of the algorithm's candidates, the cheapest first. There is none if it refuses."""
        task = self.task
        if ALGORITHMS[self.algorithm].refusal(task.op, task.problem, task.dtype, task.device):
            return iter(())
        if task.problem.batch:
            return map(self.plan, ALGORITHMS[self.algorithm].candidates(task))
        zeros = reductions.split_sum(None, (), (), 0, task.dtype, task.result) if task.result.size else ()
        return iter([self.plan(Candidate("a sum of no terms" if zeros else "the result is empty", zeros))])

    def plan(self, candidate: Candidate) -> Plan:
        steps = *self.before, *map(self.task.epilogue.compiled_into, candidate.steps), *self.after
        own = range(len(self.before), len(steps) - len(self.after))
        price = self._price(steps)
        about = self.algorithm, "", candidate.tile, self.copies, self.simplified
        return Plan(steps, self.result, *about, price, own, self.extras)

    @cached_property
    def least_price(self) -> float:
        task = self.task
        own = (
            max(ALGORITHMS[self.algorithm].least_price(task), 1e6 * task.traffic / task.device.peaks.memory)
            if task.problem.batch
            else 0
        )
        return self._price(self.before + self.after) + own

    def _price(self, steps: tuple[Step, ...]) -> float:
        return sum(step.demand_on(self.task.device).price for step in steps)


def route(call: Call, device: Device, form: Form, name: str, out: Placement) -> Route:
    """``out`` is the result as the caller gets it."""
    algorithm, op, dtype, problem = ALGORITHMS[name], call.op, call.promoted, form.problem
    first, second, result = PASSES[op].in_order(form.x, form.w, form.y)
    last = _is_channels_last(first, second if op == "grad_weight" else result)
    last = algorithm.layout == "channels_last" if algorithm.layout else last
    weights_last, strided = algorithm.layout == "channels_last", algorithm.takes_any_strides
    if max(map(max, problem.padding)) <= 0:
        problem = replace(problem, padding_mode="zeros")
    pads = problem.padding_mode != "zeros" and not algorithm.takes_padding_modes
    problem = problem.after_padding() if pads else problem
    padding = form.problem.padding, form.problem.padding_mode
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
        once = array.without_broadcast
        if any_strides and not padded and once.shape != shape:  # What is broadcast is copied only once.
            copy = stand_in(name, once, dtype, last, False)
            return replace(
                copy, shape=shape, strides=tuple(a * bool(b) for a, b in zip(copy.strides, array.strides))
            )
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
    result_last = (weights_last or (strided and result.is_channels_last)) if for_weights else last
    given = result
    result = stand_in(PASSES[op].result, result, sums, result_last, strided and not for_weights)
    bias = form.bias and addend("bias", form.bias, False, False)
    residual = form.residual and addend("residual", form.residual, last, strided)
    slopes = None
    extras: tuple[Placement, ...] = ()
    if call.keeps_slopes:
        slopes, for_pullback, moves = _slopes(call, out, given, result)
        extras, after = (for_pullback,), [*after, *moves]
        if residual and residual.element_strides != result.element_strides:  # One offset serves both.
            apart, residual = residual, _in_step_with(result, "residual beside the slopes", residual.dtype)
            before.extend(elementwise.copy(apart, residual))
    factor = Placement.dense("bias", (1,), accumulator(dtype)) if call.is_scaled else None
    epilogue = Epilogue(dtype, bias, residual, call.activation, slopes, factor)
    task = Task(op, problem, first, second, result, epilogue, device, last, call.precision, bool(copies))
    if form.dropped_taps:
        dw = call.result_view(out)
        copies.append("the taps that were kept")
        kept = [taps - sum(dropped) for taps, dropped in zip(dw.shape[2:], form.dropped_taps)]
        after += elementwise.copy(
            dw[:, :, *map(slice, kept)].like(form.w.buffer, dw.dtype), dw, form.dropped_taps
        )
    return Route(name, ", ".join(form.words), task, tuple(before), tuple(after), tuple(copies), out, extras)


def _in_step_with(array: Placement, buffer: str, dtype: DType) -> Placement:
    """A new buffer with the same element strides as a dense ``array``."""
    strides = tuple(step // array.dtype.itemsize * dtype.itemsize for step in array.strides)
    return Placement(buffer, array.shape, dtype, strides)


def _slopes(
    call: Call, out: Placement, given: Placement, result: Placement
) -> tuple[Placement, Placement, tuple[Step, ...]]:
    """The slopes as the task writes them, the same as the pullback gets them, and the steps in between.

    ``given`` is the form's view of ``out``, and ``result`` is that or its stand-in. The slopes stay in the
    algorithm's layout, which the gradients' passes are likely to want too.
    """
    dtype = slope_dtype(call)
    kept, written = (_in_step_with(array, "slopes", dtype) for array in (out, result))
    if result == given:
        return written, kept, ()
    if given == call.result_view(out):
        return written, as_given(call, written), ()
    written = replace(written, buffer="slopes as restated")
    return written, kept, elementwise.copy(written, _in_step_with(given, "slopes", dtype))


def _is_channels_last(first: Placement, other: Placement) -> bool:
    """The first operand sets the layout. If it is dense in both, as with one channel, the other data does."""
    return (other if first.is_contiguous() and first.is_contiguous(True) else first).is_channels_last
