"""The implicit GEMM's steps: pack the operands that need it, multiply, finish the sums, and repair.

Only the dtype and the tile are compiled in. The rank and the whole geometry are run-time values.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from kernels_cu.algorithms.direct import launches as direct
from kernels_cu.algorithms.implicit_gemm import hopper_gemm, warp_gemm
from kernels_cu.algorithms.implicit_gemm.gemm_packing import Packing
from kernels_cu.algorithms.implicit_gemm.gemm_problem import Product
from kernels_cu.algorithms.implicit_gemm.gemm_tiles import AnyTiling
from kernels_cu.ops import reductions, transpose
from kernels_cu.plan.epilogue import Epilogue
from kernels_cu.plan.indexing import ceil_div
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.prices import Demand, rounds
from kernels_cu.plan.steps import Step
from kernels_cu.plan.task import Candidate, Task
from kernels_cu.runtime.backend import VECTOR_BYTES
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.elements import accumulator, type_name
from refconv import dtypes
from refconv.dtypes import DType
from refconv.passes import PASSES

_GROUP_WIDTHS = {True: 32, False: 16}
"""Narrow groups are merged up to this many channels, by whether tensor cores multiply the zeros."""
_SUMMING_THREADS = 1024
"""For each multiprocessor."""


def uses_tensor_cores(dtype: DType, precision: str, device: Device) -> bool:
    return device.has_tensor_cores(dtype) and (dtype != dtypes.FLOAT32 or precision == "tf32")


def _warp_tilings(task: Task) -> Iterator[AnyTiling]:
    tensor_cores = uses_tensor_cores(task.dtype, task.precision, task.device)
    product = Product(task.op, Packing.of(task.problem, task.dtype, _GROUP_WIDTHS[tensor_cores]))
    return warp_gemm.candidates(product, tensor_cores, task.device) if product.fits_indices else iter(())


def _hopper_tilings(task: Task) -> Iterator[AnyTiling]:
    if uses_tensor_cores(task.dtype, task.precision, task.device):
        product = hopper_gemm.product_of(task.op, task.problem, task.dtype)
        if product.fits_indices and hopper_gemm.suits(product, task.device):
            yield from hopper_gemm.candidates(product, task.device, task.has_copies)


def candidates(task: Task) -> Iterator[Candidate]:
    """None for a problem beyond the kernels' indices, or whose stride leaves most phases with no pixel."""
    problem = task.problem
    if task.op == "grad_input" and any(
        stride > 64 * size for stride, size in zip(problem.stride, problem.size)
    ):
        return
    hopper = list(_hopper_tilings(task))
    # A sum of one step with a residual is little more than a copy, which many small blocks do best.
    prefers_warps = hopper and task.epilogue.residual and hopper[0].product.steps == 1
    kernels: tuple[Iterable[AnyTiling], ...] = hopper, _warp_tilings(task)
    streaming = task.traffic / task.device.peaks.memory * task.device.peaks.clock

    def cycles(tiling: AnyTiling) -> float:
        """The memory's time hides some of a tile's, but none of that of summing its splits."""
        return math.hypot(streaming, tiling.cycles - tiling.summing_cycles) + tiling.summing_cycles

    for tilings in reversed(kernels) if prefers_warps else kernels:
        yield from (with_tiling(task, tiling) for tiling in sorted(tilings, key=cycles))


def _operands(task: Task, tiling: AnyTiling, flag: Placement | None) -> tuple[list[Placement], list[Step]]:
    """The operands as the product takes them, and the steps that make them so."""
    packing = tiling.product.packing
    # The forward pass never reads the filters that padding adds, but they move those of the next group.
    pads_filters = packing.changes_y and (task.op == "grad_input" or packing.problem.groups > 1)
    changes = {"x": packing.changes_x, "y": packing.changes_y}
    changes["w"] = packing.changes_x or packing.merge > 1 or pads_filters
    operands, steps = [task.first, task.second], []
    for slot, (array, given) in enumerate(zip(PASSES[task.op].roles, task.arrays[:2])):
        if changes[array] or given.misalignment:
            operands[slot] = packing.buffer(f"packed {array}", array, task.dtype)
            steps.append(packing.pack(array, given, operands[slot], flag))
    if tiling.transposes_weights:
        problem = packing.problem
        shape = problem.groups, problem.group_out_channels, math.prod(problem.w_shape[1:])
        strides = Placement.dense("", shape, task.dtype).strides
        transposed = Placement.ordered("transposed w", shape, task.dtype, (0, 2, 1))
        if step := transpose.step(replace(operands[1], shape=shape, strides=strides), transposed):
            operands[1] = transposed
            steps.append(step)
    return operands, steps


def _finish(task: Task, tiling: AnyTiling) -> tuple[Placement, tuple[Step, ...]]:
    """Where the product puts its sums and, unless that is the result, the step that makes the result."""
    packing, wide = tiling.product.packing, accumulator(task.dtype)
    if task.op == "grad_input" and packing.folds:
        sums = packing.buffer("sums", "x", wide)
        return sums, (packing.unfold(sums, task.result, task.epilogue),)
    is_packed = packing.changes_x or packing.changes_y or packing.merge > 1
    if task.op == "grad_weight" and (tiling.splits > 1 or is_packed):
        sums = packing.buffer("sums", "w", wide, tiling.splits)
        if not is_packed and wide == dtypes.FLOAT32:  # strided_gemm needs that kernel anyway.
            return sums, (reductions.sum_splits(sums, task.result, tiling.splits),)
        threads = task.device.multiprocessors * _SUMMING_THREADS
        return sums, (packing.sum_weights(sums, task.result, tiling.splits, threads),)
    return task.result, ()


def with_tiling(task: Task, tiling: AnyTiling) -> Candidate:
    product, for_weights = tiling.product, task.op == "grad_weight"
    may_spread = product.packing.adds_zero_weights and not for_weights and not dtypes.is_integer(task.dtype)
    flag = Placement.dense("saw non-finite", (1,), np.dtype(np.int32)) if may_spread else None
    operands, packs = _operands(task, tiling, flag)
    if flag:  # The repair reads the residual once more, after the product may have overwritten it.
        task, copies = direct.with_own_residual(task)
        packs += copies
    sums, finish = _finish(task, tiling)
    epilogue = Epilogue(task.dtype) if finish else task.epilogue
    is_aligned = bool(finish) or (
        not any(array.misalignment for array in (sums, epilogue.bias, epilogue.residual) if array)
        and product.columns * max(sums.dtype.itemsize, task.dtype.itemsize) % VECTOR_BYTES == 0
        and (
            epilogue.residual is None
            or (
                epilogue.residual.dtype == task.dtype
                and product.columns * task.dtype.itemsize % VECTOR_BYTES == 0
            )
        )
    )
    types = type_name(task.dtype), type_name(sums.dtype)
    launch, structs = tiling.launch(types, epilogue.residual is not None, is_aligned)
    arguments = (
        *operands,
        *[epilogue.residual] * (len(launch.tensor_maps) > len(operands)),
        sums,
        *(() if for_weights else (*epilogue.arguments, flag)),
        product.packed(tiling.down, tiling.across, is_aligned, tiling.steps_per_split),
        *structs,
    )
    device, tile = task.device, tiling.tile
    tiles, steps = ceil_div(tiling.tiles, device.multiprocessors), min(product.steps, tiling.steps_per_split)
    moved = sum(array.nbytes for array in (*operands, sums, epilogue.residual) if array)
    demand = Demand.of(
        tiling.kind,
        device,
        memory=moved - (1 - task.share_read) * operands[for_weights].nbytes * (not product.packing.folds),
        instructions=tiling.cycles - tiling.summing_cycles,
        # Unaligned results are stored one by one, and a phase's rows lie apart.
        accesses=tiles * tile.rows * tile.columns / 8 * (0.1 * (product.phases > 1) if is_aligned else 1),
        sectors=tiles * steps * (tile.rows + tile.columns) * 4,
        latency=rounds(tiles, tile.blocks) * steps * 500,
    )
    repair = (direct.repair(task, flag),) if flag else ()
    return Candidate(tiling.words, (*packs, Step(launch, arguments, demand), *finish, *repair))
