"""What a launch of the sliding window demands of the GPU."""

from __future__ import annotations

from kernels_cu.algorithms.sliding_window import tiles
from kernels_cu.algorithms.sliding_window.tiles import Tile
from kernels_cu.algorithms.sliding_window.window import Axes
from kernels_cu.plan.footprint import LINE_BYTES, SECTOR_BYTES, Run, take, touched
from kernels_cu.plan.indexing import WARP, ceil_div
from kernels_cu.plan.prices import Demand, rounds
from kernels_cu.plan.task import Task
from kernels_cu.runtime.kernel import Launch

_MAX_REGISTERS = 255
_MOST_UNROLLED = 200
"""Each plane of a step looks for its taps. Beyond this many looks, the compiler leaves them to run time."""


def _lanes(task: Task, axes: Axes, tile: Tile) -> tuple[list[Run], list[Run], float]:
    """How a warp's lanes spread over x and over y, and how many filters they have among them."""
    problem, size = task.problem, task.dtype.itemsize
    multiplier, patches = problem.group_out_channels, ceil_div(axes.columns.out, tile.columns)
    if not task.channels_last:
        across = min(patches, WARP)
        in_x = [
            (across, tile.columns * axes.columns.stride * size),
            (WARP / across, axes.columns.size * size * tile.rows * axes.rows.stride),
        ]
        return in_x, [(across, tile.columns * size), (WARP / across, axes.columns.out * size * tile.rows)], 1
    if task.op == "grad_input":
        count, x_step, y_step = problem.in_channels, size, size * multiplier
    else:
        count, x_step, y_step = problem.out_channels, size // multiplier, size
    spans = ((x_step, problem.in_channels * axes.columns.stride), (y_step, problem.out_channels))
    in_x, in_y = (
        take(
            WARP,
            [
                (count // tile.bundle, step * tile.bundle),
                (patches, tile.columns * channels * size),
                (WARP, 1 << 20),
            ],
        )
        for step, channels in spans
    )
    return in_x, in_y, min(count, WARP)


def demand_of(task: Task, axes: Axes, tile: Tile, launch: Launch, steps: int, walks: int) -> Demand:
    """For ``walks`` walks of ``steps`` steps each."""
    device, transposed, for_weights = task.device, task.op == "grad_input", task.op == "grad_weight"
    walk, rows, columns = axes
    repeats = task.problem.group_out_channels if transposed else 1
    patch, window = tile.rows * tile.columns, tiles.loaded_values(task.op, axes, tile) * repeats
    written = patch * (walk.stride * rows.stride * columns.stride if transposed else 1)
    in_x, in_y, filters = _lanes(task, axes, tile)
    x_accesses, y_accesses = (written, window) if transposed else (window, written)
    accesses = (x_accesses / tile.x_vector, in_x), (y_accesses / tile.y_vector, in_y)

    is_held = for_weights or tiles.held_filters(task, axes, tile.bundle)
    slots = (walk.reach + 1 if transposed else walk.lag + 1) * written / (walk.stride if transposed else 1)
    values = tile.bundle * (slots + 2 * window / repeats + bool(is_held) * axes.taps)
    registers = 40 + values * tiles.words(task.dtype)
    weights, spills = (not is_held) * axes.taps * repeats, 2 * max(registers - _MAX_REGISTERS, 0)
    moves = (walk.lag + 1) * written if transposed else walk.lag * patch
    conversions = (window + written) * (task.dtype.itemsize == 2)
    step = tile.bundle * (
        patch * axes.taps * repeats * device.fma_slots(task.dtype) + moves / 2 + conversions
    )
    step += 20 * repeats + 3 * sum(count for count, _ in accesses) + 2 * (weights + spills)
    if not transposed and walk.stride * walk.taps > _MOST_UNROLLED:
        step += 2 * walk.stride * walk.taps
    lines = sum(count * touched(lanes, LINE_BYTES) for count, lanes in accesses) + weights * filters + spills
    # The loads of one row mostly find their sectors in the L1 cache, but every store goes through to L2.
    shared = min(columns.window(tile.columns), 8) if not task.channels_last else 1
    sectors = sum(
        count * touched(lanes, SECTOR_BYTES) / (0.5 if is_x == transposed and not for_weights else shared)
        for is_x, (count, lanes) in zip((True, False), accesses)
    )

    blocks, threads = ceil_div(launch.grid[0], device.multiprocessors), launch.block[0]
    turns = ceil_div(walks, launch.grid[0] * threads)
    length = turns * (steps + walk.lag * (0.5 if for_weights else 1))
    start = turns * (100 + 3 * window / repeats) + axes.taps * tile.bundle * (14 if for_weights else 2)
    waits = repeats if transposed else 1 + min(walk.stride, walk.taps) // 4  # in one step, one after another
    warps, resident = blocks * threads / WARP, int(65536 / (min(registers, _MAX_REGISTERS) * threads))
    strided = "strided_" * (written > patch)
    return Demand.of(
        "sliding_window" if task.op == "forward" else f"sliding_window_{strided}{task.op}",
        device,
        memory=task.traffic,
        instructions=warps * (length * step + start) / 4,
        accesses=warps * length * lines,
        sectors=warps * length * sectors,
        latency=rounds(blocks, resident)
        * (length * (500 * waits + 2 * step + 20 * (weights + spills)) + 4 * start),
    )
