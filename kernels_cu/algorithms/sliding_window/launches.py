"""The launches of ``sliding_window.cu``.

The filter's geometry, the patch and the vector width are compiled in. Image sizes, padding, batch and
channels are run-time values, and affect the kernel only through the vector width that they allow.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from kernels_cu.algorithms.direct import launches as direct
from kernels_cu.algorithms.sliding_window import tiles
from kernels_cu.algorithms.sliding_window.demand import demand_of
from kernels_cu.algorithms.sliding_window.tiles import Tile
from kernels_cu.algorithms.sliding_window.walks import THREADS, Walks
from kernels_cu.algorithms.sliding_window.window import Axes
from kernels_cu.ops import reductions
from kernels_cu.plan.indexing import INT_LIMIT, ceil_div
from kernels_cu.plan.steps import Step
from kernels_cu.plan.structs import divisors, struct
from kernels_cu.plan.task import Candidate, Task
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.kernel import Kernel, Launch, library_kernel
from refconv.dtypes import DType
from refconv.problem import ConvProblem

_MAX_TAPS, _MAX_VALUES = 4096, 1024
"""Beyond these, the window is refused."""


def refusal(op: str, problem: ConvProblem, dtype: DType, device: Device) -> str | None:
    """The same for both layouts, so that what applies does not depend on an array's strides."""
    if not problem.is_depthwise:
        return (
            f"it takes depthwise problems, where groups ({problem.groups}) equals C ({problem.in_channels})"
        )
    axes = tiles.compiled_axes(op, problem, dtype, walks_batch=problem.rank == 1)
    if axes.taps > _MAX_TAPS or tiles.held_values(op, axes, Tile()) > _MAX_VALUES:
        return (
            f"{problem.taps} taps with stride {problem.stride} and dilation {problem.dilation} make a "
            "window too large for a thread to hold"
        )
    whole = Axes.of(problem, walks_batch=problem.rank == 1)
    depth, height, width = (max(axis.size, axis.window(axis.out)) + abs(axis.low) for axis in whole)
    patches = math.prod(max(axis.size, axis.out) for axis in whole[1:])
    images = 1 if problem.rank == 1 else problem.batch
    walks = images * problem.out_channels * patches * ceil_div(depth, tiles.SHORT_WALK)
    if (
        max(
            depth,
            height * width * problem.out_channels,
            walks,
            problem.batch * problem.out_channels,
            *problem.stride,
        )
        >= INT_LIMIT
    ):
        return "it is too large for the kernel's 32-bit indices"
    return None


def candidates(task: Task) -> Iterator[Candidate]:
    tile = tiles.choose(task)
    axes = tiles.compiled_axes(task.op, task.problem, task.dtype, tile.walks_batch)
    if not tiles.compiles_quickly(task, axes, tile):
        return
    walks = Walks.of(task, axes, tile)
    if task.op == "grad_weight":
        yield Candidate(walks.words, _split_sum(task, axes, tile, walks))
        return
    flags = (
        tiles.held_filters(task, axes, tile.bundle),
        bool(task.epilogue.residual or task.epilogue.activation or task.epilogue.factor),
        bool(task.epilogue.residual),
    )
    count = walks.in_channel * walks.channels
    launch = Launch.thread_each(_kernel(task, walks.tile_type, *flags), count, THREADS)
    walk = Step(
        launch,
        (*task.arrays, *task.epilogue.arguments, walks.geometry(count)),
        demand_of(task, axes, tile, launch, walks.steps, count),
    )
    if task.op == "grad_input" and task.problem.padding_mode != "zeros":
        words = f"{walks.words}; then one thread for each element that the padding reads"
        yield Candidate(words, (walk, direct.rewrite_frame(task)))
    else:
        yield Candidate(walks.words, (walk,))


def _kernel(task: Task, *arguments: str | int) -> Kernel:
    name = f"sliding_window_{task.op}"
    return library_kernel("algorithms/sliding_window/sliding_window.cu", name, *task.type_names, *arguments)


def _split_sum(task: Task, piece: Axes, tile: Tile, walks: Walks) -> tuple[Step, ...]:
    """Share the walks among the blocks of each piece of each filter."""
    taps = [axis.taps for axis in Axes.of(task.problem, tile.walks_batch)]
    counts = [ceil_div(whole, axis.taps) for whole, axis in zip(taps, piece)]
    launch, splits, shares = walks.shared_out(_kernel(task, walks.tile_type), math.prod(counts))
    pieces = struct(taps=taps, **divisors(columns=counts[2], rows=counts[1], planes=counts[0]), shares=shares)
    in_all = walks.in_channel * walks.channels * math.prod(counts)
    demand = demand_of(task, piece, tile, launch, walks.steps, in_all)
    structs = walks.geometry(walks.in_channel), pieces
    return reductions.split_sum(launch, task.arrays[:2], structs, splits, task.dtype, task.result, demand)
