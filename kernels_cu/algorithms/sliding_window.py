"""Depthwise convolution with a window that slides through registers: see ``sliding_window.cu``.

The filter's geometry, the patch and the vector width are compiled in. Image sizes, padding, batch and
channels are run-time values, and affect the kernel only through the vector width that they allow.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kernels_cu import abi
from kernels_cu.algorithms.task import FusedSchedule, Schedule, SplitSchedule, Task
from kernels_cu.algorithms.window import Axes, Axis, cover_patches, cover_steps
from kernels_cu.placement import Placement
from kernels_cu.reductions import SplitSum
from kernels_cu.runtime.backend import VECTOR_BYTES
from kernels_cu.runtime.kernel import Kernel, Launch, library_kernel, template
from refconv.dtypes import DType
from refconv.problem import ConvProblem

ANY_STRIDES = False

_THREADS = 128
"""``kWalkThreads``, and the block of a weight gradient that is split over several."""
_MAX_REDUCING_THREADS = 256
_REGISTERS = 168
"""For a thread's arrays. The limit is 255, and addresses and counters need some."""
_FILTER_REGISTERS = 81
"""A larger filter is read through the cache, and its gradient is cut into pieces."""
_MAX_TAPS, _MAX_VALUES = 4096, 1024
"""The loops are unrolled, so beyond these the compiler would need many seconds."""
_THREADS_PER_MULTIPROCESSOR = 256
"""Enough to cover latency, thanks to prefetching. Cutting walks to get more costs more than it gains."""
_SHORTEST_WALK, _LONGEST_WALK = 4, 64
_STEPS_PER_REDUCTION = 16
"""A thread's share of a block's reduction costs about one step, so it should walk many."""


class Tile(NamedTuple):
    """A thread's patch, counted in elements of y, and the vector widths of x and y."""

    rows: int = 1
    columns: int = 1
    x_vector: int = 1
    y_vector: int = 1


def _words(dtype: DType) -> int:
    """Registers for one accumulator."""
    return abi.accumulator(dtype).itemsize // 4


def _compiled_axes(op: str, problem: ConvProblem, dtype: DType) -> Axes:
    """The problem's axes, with the taps of one piece of the filter if it is a weight gradient."""
    axes = Axes.of(problem)
    if op != "grad_weight":
        return axes
    room = _FILTER_REGISTERS // _words(dtype)
    # Across the columns, a power of two keeps every piece's window on a whole vector.
    columns = axes.columns.taps if axes.columns.taps <= room else 2 ** (room.bit_length() - 1)
    rows = _even_share(axes.rows.taps, room // columns)
    planes = _even_share(axes.walk.taps, room // (columns * rows))
    return Axes(*(axis._replace(taps=taps) for axis, taps in zip(axes, (planes, rows, columns))))


def _even_share(total: int, limit: int) -> int:
    """The size of the fewest equal parts of at most ``limit`` that cover ``total``."""
    return abi.ceil_div(total, abi.ceil_div(total, limit))


def _values(op: str, axes: Axes, tile: Tile) -> int:
    """About how many values a thread holds besides the filter: slots, loaded windows and a widened one."""
    walk, rows, columns = axes
    patch = tile.rows * tile.columns
    if op == "grad_input":
        slots = max(walk.reach + 1, walk.stride) * patch * rows.stride * columns.stride
        return slots + 2 * (tile.rows + rows.lag) * (tile.columns + columns.lag)
    return (walk.lag + 1) * patch + (walk.stride + 1) * rows.window(tile.rows) * columns.window(tile.columns)


def refusal(op: str, problem: ConvProblem, dtype: DType) -> str | None:
    if not problem.is_depthwise:
        return (
            f"it takes depthwise problems, where groups ({problem.groups}) equals C ({problem.in_channels})"
        )
    axes = _compiled_axes(op, problem, dtype)
    if axes.taps > _MAX_TAPS or _values(op, axes, Tile()) > _MAX_VALUES:
        return (
            f"{problem.taps} taps with stride {problem.stride} and dilation {problem.dilation} make a "
            "window too large for a thread to hold"
        )
    whole = Axes.of(problem)
    depth, height, width = (max(axis.size, axis.window(axis.out)) + abs(axis.low) for axis in whole)
    patches = math.prod(max(axis.size, axis.out) for axis in whole[1:])
    walks = problem.batch * problem.out_channels * patches * abi.ceil_div(depth, _LONGEST_WALK)
    if max(depth, height * width, walks, *problem.stride) >= abi.INT_LIMIT:
        return "it is too large for the kernel's 32-bit indices"
    return None


def fits_registers(op: str, problem: ConvProblem, dtype: DType) -> bool:
    """Whether the smallest patch avoids spilling. A kernel that spills is right, but slow."""
    return _values(op, _compiled_axes(op, problem, dtype), Tile()) * _words(dtype) <= _REGISTERS


def _vectors(task: Task, columns: Axis, patch_columns: int) -> tuple[int, int]:
    """The widest vectors of x and y that every row starts on. They halve together, to keep variants few."""
    x, _, y = task.x_w_y

    def allows(array: Placement, width: int, vector: int) -> bool:
        size = vector * array.dtype.itemsize
        return width % vector == 0 and size <= VECTOR_BYTES and array.offset % size == 0

    for x_vector in (8, 4, 2):
        y_vector = x_vector // math.gcd(x_vector, columns.stride)
        if (
            y_vector <= patch_columns
            and allows(x, columns.size, x_vector)
            and allows(y, columns.out, y_vector)
        ):
            return x_vector, y_vector
    return 1, 1


def _filter_registers(task: Task, axes: Axes) -> int:
    """For the weights, or for the sums of their gradient. 0 if the weights are read at each use."""
    registers = axes.taps * _words(task.dtype)
    several_filters = task.op == "grad_input" and task.problem.group_out_channels > 1
    return 0 if several_filters or registers > _FILTER_REGISTERS else registers


def _preferred_patch(task: Task, axes: Axes) -> tuple[int, int]:
    """The rows and columns that were fastest on an H100 for 3x3x3, by stride, dtype and vector width.

    16-bit data with stride 1 is limited by instructions, so it wants the most reuse. Everything else is
    limited by memory, and wants many light threads whose accesses lie side by side.
    """
    x_vector, _ = _vectors(task, axes.columns, patch_columns=4)
    is_16_bit, strided = task.dtype.itemsize == 2, axes.columns.stride > 1
    if task.op == "grad_weight":
        if strided:
            return 1, 4 if is_16_bit else 2
        return 2 if is_16_bit and x_vector > 1 else 1, 4
    if strided:
        return 1, min(x_vector, 4 if is_16_bit else 2)
    if x_vector == 1:
        return (2, 2) if task.problem.rank == 3 else (1, 4)
    return 2 if is_16_bit else 1, 4


def choose_tile(task: Task) -> Tile:
    """The preferred patch, halved until it fits the registers."""
    axes = _compiled_axes(task.op, task.problem, task.dtype)
    rows, columns = _preferred_patch(task, axes)
    tile = Tile(rows if task.problem.rank == 3 else 1, columns)
    room = (_REGISTERS - _filter_registers(task, axes)) // _words(task.dtype)
    while tile != Tile() and _values(task.op, axes, tile) > room:
        tile = Tile(1, tile.columns) if tile.rows > 1 else Tile(1, tile.columns // 2)
    return Tile(tile.rows, tile.columns, *_vectors(task, axes.columns, tile.columns))


def _chunk_steps(task: Task, walk: Axis, steps: int, patches: int) -> int:
    """Cut the walks until there are enough threads. Each cut repeats the steps that fill the slots."""
    wanted = abi.ceil_div(task.device.multiprocessors * _THREADS_PER_MULTIPROCESSOR, patches)
    shortest, longest = max(_SHORTEST_WALK, 2 * walk.lag), max(_LONGEST_WALK, 8 * walk.lag)
    return abi.ceil_div(steps, max(min(wanted, steps // shortest), abi.ceil_div(steps, longest)))


def schedule(task: Task, tile: Tile | None = None) -> Schedule:
    problem, tile = task.problem, tile or choose_tile(task)
    transposed = task.op == "grad_input"
    axes = _compiled_axes(task.op, problem, task.dtype)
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
            template(
                "PatchAxis", transposed, axis.taps, axis.stride, axis.dilation, cover.length, cover.phase
            )
            for axis, cover in ((axes.rows, down), (axes.columns, across))
        ),
        *vectors,
    )

    channels = problem.in_channels if transposed else problem.out_channels
    patches = problem.batch * down.patches * across.patches  # in one channel
    chunk_steps = _chunk_steps(task, axes.walk, steps.patches, patches * channels)
    chunks = abi.ceil_div(steps.patches, chunk_steps)
    walks = patches * chunks * (1 if task.op == "grad_weight" else channels)
    volumes = [axis.size for axis in axes], [axis.out for axis in axes]
    geometry = abi.struct(
        np.int32,
        *(reversed(volumes) if transposed else volumes),
        (cover.first_source for cover in covers),
        (cover.first_result for cover in covers),
        *map(abi.divisor, (across.patches, down.patches, chunks, channels, problem.group_out_channels)),
        (steps.patches, chunk_steps, walks),
    )
    words = (
        f"each thread walks a {down.length} x {across.length} patch through {chunk_steps} steps, "
        f"with vectors of {tile.x_vector} in x and {tile.y_vector} in y"
    )
    if task.op == "grad_weight":
        return SplitSchedule(
            words, _split_sum(task, axes, _kernel(task, tile_type), geometry, walks, chunk_steps)
        )
    kernel = _kernel(
        task, tile_type, _filter_registers(task, axes) > 0, bool(task.residual or task.activation)
    )
    launch = Launch(kernel, (abi.ceil_div(walks, _THREADS), 1, 1), (_THREADS, 1, 1))
    return FusedSchedule(words, (launch,), (task.epilogue_flags, geometry))


def _kernel(task: Task, *arguments: str | bool) -> Kernel:
    name = f"sliding_window_{task.op}"
    return library_kernel("algorithms/sliding_window.cu", name, *task.type_names, *arguments)


def _split_sum(
    task: Task, piece: Axes, kernel: Kernel, geometry: np.void, walks: int, steps: int
) -> SplitSum:
    """Share one channel's ``walks`` of ``steps`` steps among the blocks of each piece of each filter."""
    taps = [axis.taps for axis in Axes.of(task.problem)]
    pieces = [abi.ceil_div(whole, axis.taps) for whole, axis in zip(taps, piece)]
    sums = task.problem.out_channels * math.prod(pieces)
    to_fill = abi.ceil_div(task.device.multiprocessors * _THREADS_PER_MULTIPROCESSOR, sums)
    threads = max(min(walks, to_fill), abi.ceil_div(walks, abi.ceil_div(_STEPS_PER_REDUCTION, steps)))
    splits = 1 if threads <= _MAX_REDUCING_THREADS else abi.ceil_div(threads, _THREADS)
    launch = Launch(
        kernel, (sums * splits, 1, 1), (abi.WARP * abi.ceil_div(threads, splits * abi.WARP), 1, 1)
    )
    structs = geometry, abi.struct(np.int32, taps, *map(abi.divisor, (*reversed(pieces), splits)))
    return SplitSum.of(
        launch, structs, math.prod(task.problem.w_shape), splits, task.dtype, task.result.dtype
    )
