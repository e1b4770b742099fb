"""Any convolution as a matrix product that gathers its operand: see ``implicit_gemm.cu``.

Only the dtype and the tile are compiled in. The rank and the whole geometry are run-time values.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernels_cu.algorithms.direct import launches as direct
from kernels_cu.algorithms.implicit_gemm import hopper_gemm, warp_gemm
from kernels_cu.algorithms.implicit_gemm.gemm_packing import Packing, Step
from kernels_cu.algorithms.implicit_gemm.gemm_problem import Product
from kernels_cu.algorithms.implicit_gemm.gemm_tiles import AnyTiling
from kernels_cu.ops import transpose
from kernels_cu.plan import abi
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.task import Schedule, Task
from kernels_cu.runtime.backend import VECTOR_BYTES, Backend, Device
from kernels_cu.runtime.kernel import Launch
from refconv import dtypes
from refconv.dtypes import Array, DType
from refconv.problem import ConvProblem

ANY_STRIDES = False
LAYOUT: str | None = "channels_last"
PADDING_MODES = False

_OPERANDS = {"forward": "xw", "grad_input": "yw", "grad_weight": "yx"}
_GROUP_WIDTHS = {True: 32, False: 16}
"""Narrow groups are merged up to this many channels, by whether tensor cores multiply the zeros."""
_SUMMING_THREADS = 1024
"""For each multiprocessor."""


def refusal(op: str, problem: ConvProblem, dtype: DType, device: Device) -> str | None:
    return None


def uses_tensor_cores(dtype: DType, precision: str, device: Device) -> bool:
    is_allowed = dtype == dtypes.BFLOAT16 or (dtype == dtypes.FLOAT32 and precision == "tf32")
    return dtype == dtypes.FLOAT16 or (is_allowed and device.capability >= 80)


@dataclass(frozen=True)
class GemmSchedule:
    """Pack the operands that need it, multiply, finish the sums if they are not the result, and repair."""

    tile: str
    dtype: DType
    packs: tuple[tuple[Step, int] | None, ...]
    """For each operand, its packing and the number of elements that it makes."""
    transpose: tuple[Step, int] | None
    """Of the packed weights, likewise."""
    multiply: Step
    finish: tuple[Step, int] | None
    """With the number of sums that it reads."""
    repair: Step | None
    for_weights: bool

    @property
    def launches(self) -> tuple[Launch, ...]:
        packs = (pack[0] for pack in (*self.packs, self.transpose) if pack)
        steps = (*packs, self.multiply, self.finish[0] if self.finish else None, self.repair)
        return tuple(step.launch for step in steps if step)

    @property
    def workspace_bytes(self) -> int:
        packed = sum(pack[1] for pack in (*self.packs, self.transpose) if pack) * self.dtype.itemsize
        sums = self.finish[1] * abi.accumulator(self.dtype).itemsize if self.finish else 0
        return packed + sums + 4 * bool(self.repair)

    def run(
        self, backend: Backend, first: Array, second: Array, result: Array, bias: Array, residual: Array
    ) -> None:
        def launch(step: Step, *arrays: Array) -> None:
            backend.launch(step.launch, *arrays, *step.arguments)

        flag = backend.empty((1,), np.dtype(np.int32)) if self.repair else None
        operands = [first, second]
        for slot, pack in enumerate(self.packs):
            if pack:
                given, operands[slot] = operands[slot], backend.empty((pack[1],), self.dtype)
                launch(pack[0], given, operands[slot], *[flag] * (slot == 1 and not self.for_weights))
        if self.transpose:
            given, operands[1] = operands[1], backend.empty((self.transpose[1],), self.dtype)
            launch(self.transpose[0], given, operands[1])
        if len(self.multiply.launch.tensor_maps) > len(operands):
            operands.append(residual)
        addends = () if self.for_weights else (bias, residual)
        reports = () if self.for_weights else (flag,)
        if self.finish:
            sums = backend.empty((self.finish[1],), abi.accumulator(self.dtype))
            launch(self.multiply, *operands, sums, *[None] * len(addends), *reports)
            launch(self.finish[0], sums, result, *addends)
        else:
            launch(self.multiply, *operands, result, *addends, *reports)
        if self.repair:
            launch(self.repair, first, second, result, bias, residual, flag)


def _warp_tilings(task: Task) -> Iterator[AnyTiling]:
    tensor_cores = uses_tensor_cores(task.dtype, task.precision, task.device)
    product = Product(task.op, Packing.of(task.problem, task.dtype, _GROUP_WIDTHS[tensor_cores]))
    return warp_gemm.candidates(product, tensor_cores, task.device) if product.fits_indices else iter(())


def _hopper_tilings(task: Task) -> Iterator[AnyTiling]:
    if uses_tensor_cores(task.dtype, task.precision, task.device):
        product = hopper_gemm.product_of(task.op, task.problem, task.dtype)
        if product.fits_indices and hopper_gemm.suits(product, task.device):
            yield from hopper_gemm.candidates(product, task.device)


def schedule(task: Task) -> Schedule:
    """A problem beyond the kernels' indices, such as one with 2^31 positions of padding, runs direct."""
    tilings = list(_hopper_tilings(task))
    # A sum of one step with a residual is little more than a copy, which many small blocks do best.
    if not tilings or (task.residual and tilings[0].product.steps == 1):
        tilings = list(_warp_tilings(task))
    if tilings:
        return schedule_with(task, min(tilings, key=lambda tiling: tiling.cycles))
    return direct.schedule(task)


def alternatives(task: Task) -> Iterator[Schedule]:
    return (schedule_with(task, tiling) for tiling in (*_hopper_tilings(task), *_warp_tilings(task)))


def _packs(task: Task, packing: Packing) -> tuple[tuple[Step, int] | None, ...]:
    # The forward pass never reads the filters that padding adds, but they move those of the next group.
    pads_filters = packing.changes_y and (task.op == "grad_input" or packing.problem.groups > 1)
    changes = {"x": packing.changes_x, "y": packing.changes_y}
    changes["w"] = packing.changes_x or packing.merge > 1 or pads_filters
    return tuple(
        (packing.pack(array), math.prod(packing.shape(array))) if changes[array] or placement.offset else None
        for array, placement in zip(_OPERANDS[task.op], (task.first, task.second))
    )


def _transpose_weights(packing: Packing) -> tuple[Step, int] | None:
    problem = packing.problem
    shape = problem.groups, problem.group_out_channels, math.prod(problem.w_shape[1:])
    orders = (Placement.ordered(shape, packing.dtype, order) for order in ((0, 1, 2), (0, 2, 1)))
    planned = transpose.plan(shape, *orders)
    return (Step(planned[0], planned[1:]), math.prod(shape)) if planned else None


def _finish(task: Task, tiling: AnyTiling) -> tuple[Step, int] | None:
    packing, out = tiling.product.packing, task.result
    if task.op == "grad_input" and packing.folds:
        return packing.unfold(out.dtype, task.epilogue_flags), math.prod(packing.shape("x"))
    is_packed = packing.changes_x or packing.changes_y or packing.merge > 1
    if task.op == "grad_weight" and (tiling.splits > 1 or is_packed):
        threads = task.device.multiprocessors * _SUMMING_THREADS
        step = packing.sum_weights(out.dtype, out.offset == 0, tiling.splits, threads)
        return step, tiling.splits * math.prod(packing.shape("w"))
    return None


def schedule_with(task: Task, tiling: AnyTiling) -> Schedule:
    product = tiling.product
    packing, for_weights = product.packing, task.op == "grad_weight"
    finish = _finish(task, tiling)
    out = abi.accumulator(task.dtype) if finish else task.result.dtype
    given = (array for array in (task.result, task.bias, task.residual) if array)
    is_aligned = bool(finish) or (
        all(array.offset == 0 for array in given)
        and product.columns * max(out.itemsize, task.dtype.itemsize) % VECTOR_BYTES == 0
        and (task.residual is None or task.residual.dtype == task.dtype)
    )
    types = abi.type_name(task.dtype), abi.type_name(out)
    launch, structs = tiling.launch(types, is_aligned and task.residual is not None)
    arguments = [product.struct(tiling.down, tiling.across, is_aligned, tiling.steps_per_split), *structs]
    if not for_weights:
        arguments.insert(0, abi.struct(np.int32, 0, 0, 0) if finish else task.epilogue_flags)

    may_spread = packing.adds_zero_weights and not for_weights and not dtypes.is_integer(task.dtype)
    return GemmSchedule(
        tiling.words,
        task.dtype,
        _packs(task, packing),
        _transpose_weights(packing) if tiling.transposes_weights else None,
        Step(launch, tuple(arguments)),
        finish,
        Step(*direct.repair(task)) if may_spread else None,
        for_weights,
    )
