"""The launches of ``sliding_window.cu``.

The filter's geometry, the patch and the vector width are compiled in. Image sizes, padding, batch and
channels are run-time values, and affect the kernel only through the vector width that they allow.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernels_cu.algorithms.direct import launches as direct
from kernels_cu.algorithms.sliding_window import tiles
from kernels_cu.algorithms.sliding_window.demand import demand_of
from kernels_cu.algorithms.sliding_window.tiles import Tile
from kernels_cu.algorithms.sliding_window.window import Axes, WindowAxis, cover_patches, cover_steps, volume
from kernels_cu.ops import reductions
from kernels_cu.plan.indexing import INT_LIMIT, WARP, ceil_div
from kernels_cu.plan.steps import Step
from kernels_cu.plan.structs import divisors, struct
from kernels_cu.plan.task import Candidate, Task
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.kernel import Kernel, Launch, library_kernel, template
from refconv import padding
from refconv.dtypes import DType
from refconv.problem import ConvProblem

_THREADS = 128
"""``kWalkThreads``, and the block of a weight gradient that is split over several."""
_MAX_REDUCING_THREADS = 256
_SECTOR_BYTES = 32
_MAX_TAPS, _MAX_VALUES = 4096, 1024
"""Beyond these, the window is refused."""
_THREADS_PER_MULTIPROCESSOR = 256
"""Enough to cover latency, thanks to prefetching. Cutting walks to get more costs more than it gains."""
_SHORTEST_WALK = 4

_STEPS_PER_REDUCTION = 16
"""A thread's share of a block's reduction costs about one step, so it should walk many."""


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


def _chunk_steps(task: Task, tile: Tile, walk: WindowAxis, steps: int, patches: int) -> int:
    """Cut the walks until there are enough threads. Each cut repeats the steps that fill the slots."""
    wanted = ceil_div(task.device.multiprocessors * _THREADS_PER_MULTIPROCESSOR, patches)
    longest = max(tile.longest_walk, 8 * walk.lag)
    return ceil_div(steps, max(min(wanted, steps // _SHORTEST_WALK), ceil_div(steps, longest)))


def candidates(task: Task) -> Iterator[Candidate]:
    problem, last, transposed = task.problem, task.channels_last, task.op == "grad_input"
    tile = tiles.choose(task)
    axes = tiles.compiled_axes(task.op, problem, task.dtype, tile.walks_batch)
    if not tiles.compiles_quickly(task, axes, tile):
        return
    vectors = (tile.y_vector, tile.x_vector) if transposed else (tile.x_vector, tile.y_vector)
    covers = steps, down, across = (
        cover_steps(axes.walk, transposed),
        cover_patches(axes.rows, transposed, tile.rows),
        cover_patches(axes.columns, transposed, tile.columns, vectors[0]),
    )
    tile_type = template(
        "Tile",
        template("WalkAxis", transposed, axes.walk.taps, axes.walk.stride, axes.walk.dilation),
        *(
            template("PatchAxis", transposed, axis.taps, axis.stride, axis.dilation, cover.length, cover.skew)
            for axis, cover in ((axes.rows, down), (axes.columns, across))
        ),
        *vectors,
        last,
        tile.bundle,
        tiles.maps_padding(task),
    )

    channels = (problem.in_channels if transposed else problem.out_channels) // tile.bundle
    images = 1 if tile.walks_batch else problem.batch
    patches = images * down.patches * across.patches  # in one channel
    chunk_steps = _chunk_steps(task, tile, axes.walk, steps.patches, patches * channels)
    chunks = ceil_div(steps.patches, chunk_steps)
    walks = patches * chunks * (1 if task.op == "grad_weight" else channels)
    volumes = [
        volume(shape, last, tile.bundle, tile.walks_batch) for shape in (problem.x_shape, problem.y_shape)
    ]
    geometry = struct(
        source=volumes[transposed],
        result=volumes[not transposed],
        first_source=[cover.first_source for cover in covers],
        first_result=[cover.first_result for cover in covers],
        **divisors(patch_columns=across.patches, patch_rows=down.patches, chunks=chunks),
        **divisors(result_channels=channels, multiplier=problem.group_out_channels),
        steps=steps.patches,
        chunk_steps=chunk_steps,
        walks=walks,
        padding_mode=padding.MODES.index(problem.padding_mode),
    )
    width = (
        f"{tile.bundle} channels at a time"
        if last
        else f"with vectors of {tile.x_vector} in x and {tile.y_vector} in y"
    )
    length = f"{chunk_steps} step{'s' * (chunk_steps > 1)}"
    words = f"each thread walks a {down.length} x {across.length} patch through {length}, {width}"
    if task.op == "grad_weight":
        work = _Work(Axes.of(problem, tile.walks_batch), channels, walks, chunk_steps)
        yield Candidate(words, _split_sum(task, axes, tile, _kernel(task, tile_type), geometry, work))
        return
    flags = (
        tiles.held_filters(task, axes, tile.bundle),
        bool(task.epilogue.residual or task.epilogue.activation),
    )
    launch = Launch.thread_each(_kernel(task, tile_type, *flags), walks, _THREADS)
    walk = Step(
        launch,
        (*task.arrays, *task.epilogue.arguments, geometry),
        demand_of(task, axes, tile, launch, chunk_steps, walks),
    )
    if transposed and problem.padding_mode != "zeros":
        words += "; then one thread for each element that the padding reads"
        yield Candidate(words, (walk, direct.rewrite_frame(task)))
    else:
        yield Candidate(words, (walk,))


def _kernel(task: Task, *arguments: str | int) -> Kernel:
    name = f"sliding_window_{task.op}"
    return library_kernel("algorithms/sliding_window/sliding_window.cu", name, *task.type_names, *arguments)


class _Work(NamedTuple):
    """A weight gradient: each of ``channels`` (bundles) has ``walks`` walks of ``steps`` steps."""

    axes: Axes
    channels: int
    walks: int
    steps: int


def _members(channels: int, taps: int) -> int:
    """The neighbouring channels that share a block: the widest power of two that leaves few threads idle."""
    members = WARP
    allowance = 1.35 if taps <= 9 else 1.2  # With few taps, whole cache lines matter more than idle threads.
    while ceil_div(channels, members) * members > channels * allowance:
        members //= 2
    return members


def _threads(task: Task, work: _Work, pieces: int, members: int) -> int:
    """How many threads should share the sums of one piece of ``members`` filters."""
    sums = ceil_div(work.channels, members) * members * pieces
    to_fill = ceil_div(task.device.multiprocessors * _THREADS_PER_MULTIPROCESSOR, sums)
    at_length = ceil_div(work.walks, ceil_div(_STEPS_PER_REDUCTION, work.steps))
    return members * max(min(work.walks, to_fill), at_length)


def _split_sum(
    task: Task, piece: Axes, tile: Tile, kernel: Kernel, geometry: np.void, work: _Work
) -> tuple[Step, ...]:
    """Share the walks among the blocks of each piece of each filter."""
    problem = task.problem
    taps = [axis.taps for axis in work.axes]
    pieces = [ceil_div(whole, axis.taps) for whole, axis in zip(taps, piece)]
    most_splits = reductions.most_splits(problem, task.dtype)

    members = _members(work.channels, piece.taps) if task.channels_last else 1
    member_bytes = problem.out_channels // work.channels * task.dtype.itemsize
    # A block with fewer channels covers more positions, and so leaves fewer partial sums.
    while (threads := _threads(task, work, math.prod(pieces), members)) > most_splits * _THREADS:
        if members * member_bytes <= _SECTOR_BYTES:
            break
        members //= 2
    splits = 1 if threads <= _MAX_REDUCING_THREADS else min(ceil_div(threads, _THREADS), most_splits)
    block = min(WARP * ceil_div(threads, splits * WARP), _MAX_REDUCING_THREADS)

    channel_blocks = ceil_div(work.channels, members)
    launch = Launch(kernel, (channel_blocks * math.prod(pieces) * splits, 1, 1), (block, 1, 1))
    shares = struct(
        taps=taps,
        **divisors(columns=pieces[2], rows=pieces[1], planes=pieces[0]),
        **divisors(splits=splits, channel_blocks=channel_blocks, members=members),
    )
    demand = demand_of(task, piece, tile, launch, work.steps, work.walks * work.channels * math.prod(pieces))
    return reductions.split_sum(
        launch, task.arrays[:2], (geometry, shares), splits, task.dtype, task.result, demand
    )
