"""The strided GEMM's steps: the product and, if a weight gradient is split, the sum of its splits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from kernels_cu.algorithms.strided_gemm.matrices import Product, product_of
from kernels_cu.algorithms.strided_gemm.tilings import Tiling, tilings
from kernels_cu.ops import reductions
from kernels_cu.plan.indexing import WARP
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.prices import Demand
from kernels_cu.plan.steps import Step
from kernels_cu.plan.structs import divisor, divisors, struct
from kernels_cu.plan.task import Candidate, Task
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.elements import type_name
from kernels_cu.runtime.kernel import Launch, library_kernel, template
from refconv import dtypes
from refconv.dtypes import DType
from refconv.problem import ConvProblem

_SOURCE = "algorithms/strided_gemm/strided_gemm.cu"


def refusal(op: str, problem: ConvProblem, dtype: DType, device: Device) -> str | None:
    if not device.has_tensor_cores(dtype):
        return f"it multiplies on tensor cores, and {device.arch} has none for {dtype}"
    return None


def least_price(task: Task) -> float:
    """Its MMAs, which are at least 16 wide."""
    problem, device = task.problem, task.device
    width = problem.group_in_channels if task.op == "grad_input" else problem.group_out_channels
    outputs = task.x_w_y[2].size * (task.x_w_y[1].size // problem.out_channels)
    waste = max(16 / width, 1) if task.op != "grad_input" or max(problem.stride) == 1 else 1
    cycles = outputs * waste / 2048 * device.mma_cycles / device.multiprocessors
    return Demand.of("strided_mma", device, memory=task.traffic, instructions=cycles).price


def _is_in_step(residual: Placement, task: Task) -> bool:
    """Whether the kernel can read the residual as it writes the result."""
    result = task.result
    return residual.dtype == task.dtype and residual.element_strides == result.element_strides


def _store_vector(task: Task, product: Product) -> int:
    vector, residual = product.result.access.vector, task.epilogue.residual
    return 1 if residual and residual.misalignment % (vector * task.dtype.itemsize) else vector


def candidates(task: Task) -> Iterator[Candidate]:
    residual, product = task.epilogue.residual, product_of(task)
    if not product or (residual and not _is_in_step(residual, task)):
        return
    parts = 1 if task.dtype.itemsize == 2 else 2 if task.precision == "tf32" else 3
    found = tilings(task, product, parts, _store_vector(task, product))
    for tiling in sorted(
        found, key=lambda tiling: tiling.demand.price + _summing(tiling).price * (tiling.splits > 1)
    ):
        yield with_tiling(tiling)


def _summing(tiling: Tiling) -> Demand:
    task = tiling.task
    return Demand.of("sum_splits", task.device, memory=4 * tiling.splits * task.result.size)


def with_tiling(tiling: Tiling) -> Candidate:
    task, product, tile, splits = tiling.task, tiling.product, tiling.tile, tiling.splits
    sums, vector = task.result, tiling.vector
    if splits > 1:
        sums, vector = Placement.dense("partials", (splits, task.result.size), dtypes.FLOAT32), min(vector, 4)
    varies = task.op != "grad_weight" and product.has_channels_in_rows
    variant = (
        template("StridedTile", *tile, tiling.blocks_by_registers),
        *(template("Access", *matrix.access) for matrix, _ in tiling.operands),
        template("Access", *product.result.access._replace(vector=0 if varies else vector, is_guarded=True)),
    )
    types = type_name(task.dtype), type_name(sums.dtype)
    kernel = library_kernel(
        _SOURCE, "strided_gemm" + "_in_clusters" * (tile.cluster > 1), *types, tiling.parts, *variant
    )
    phases = itertools.takewhile(lambda name: name != "out", product.channels)
    problem = struct(
        tiles=[divisor(count) for count in sorted((tiling.down, tiling.across))],
        groups=divisor(product.groups),
        has_fewer_rows=tiling.down < tiling.across,
        terms_per_block=tiling.steps * tile.depth,
        split_stride=task.result.size * (splits > 1),
        b_start=tiling.ring(*tiling.operands[0]),
        edges_start=tiling.edges_start,
        store_vector=vector,
        has_channels_in_rows=product.has_channels_in_rows,
        **divisors(
            channel_step=math.prod(product.channels[name] for name in phases),
            channels=product.channels["out"],
        ),
        a=product.a.packed,
        b=product.b.packed,
        result=product.result.packed,
    )
    kernel = replace(kernel, is_for_one_arch=tile.uses_wgmma or tile.cluster > 1)
    launch = Launch(kernel, (tiling.blocks, 1, 1), (tile.warps * WARP, 1, 1), tiling.shared_bytes)
    arguments = product.a.view.array, product.b.view.array, sums, *task.epilogue.arguments, problem
    steps = [Step(launch, arguments, tiling.demand)]
    if splits > 1:
        steps.append(reductions.sum_splits(sums, task.result, splits))
    return Candidate(tiling.words, tuple(steps))
