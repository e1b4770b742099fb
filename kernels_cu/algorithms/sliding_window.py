"""Depthwise convolution with a window that slides through registers: see ``sliding_window.cu``.

The filter's geometry, the patch and the vector width are compiled in. Image sizes, padding, batch and
channels are run-time values, and affect the kernel only through the vector width that they allow.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernels_cu import abi
from kernels_cu.algorithms.task import FusedSchedule, Schedule, SplitSchedule, Task
from kernels_cu.placement import VECTOR_BYTES
from kernels_cu.reductions import SplitSum
from kernels_cu.runtime.kernel import Launch, library_kernel, template
from refconv.dtypes import DType
from refconv.problem import ConvProblem

ANY_STRIDES = False

_THREADS = 128
"""``kWalkThreads``."""
_REGISTERS = 168
"""For a thread's arrays. The limit is 255, and addresses and counters need some."""
_FILTER_REGISTERS = 81
"""A larger filter is read through the cache, and its gradient is cut into pieces."""
_MAX_TAPS, _MAX_VALUES = 4096, 1024
"""The loops are unrolled, so beyond these the compiler needs many seconds."""


class _Axis(NamedTuple):
    size: int
    out: int
    taps: int
    stride: int
    dilation: int
    low: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation


_UNIT = _Axis(size=1, out=1, taps=1, stride=1, dilation=1, low=0)


def _axes(problem: ConvProblem) -> tuple[_Axis, _Axis, _Axis]:
    """The axis to walk along, the rows and the columns."""
    low = (low for low, _ in problem.padding)
    given = list(
        map(_Axis, problem.size, problem.out_size, problem.taps, problem.stride, problem.dilation, low)
    )
    given = [axis._replace(dilation=1) if axis.taps == 1 else axis for axis in given]
    return (given[0] if problem.rank > 1 else _UNIT, given[1] if problem.rank > 2 else _UNIT, given[-1])


@dataclass(frozen=True)
class Tile:
    """A thread's patch, counted in elements of y, and the vector widths of x and y."""

    rows: int = 1
    columns: int = 1
    x_vector: int = 1
    y_vector: int = 1


def _values(op: str, axes: tuple[_Axis, _Axis, _Axis], tile: Tile) -> int:
    """About how many values a thread holds besides the filter: its slots, and two copies of its window."""
    walk, rows, columns = axes
    patch = tile.rows * tile.columns
    if op == "grad_input":
        slots = max(walk.reach + 1, walk.stride) * patch * rows.stride * columns.stride
        window = (tile.rows + rows.reach // rows.stride) * (tile.columns + columns.reach // columns.stride)
        return slots + 2 * window
    window = ((tile.rows - 1) * rows.stride + rows.reach + 1) * (
        (tile.columns - 1) * columns.stride + columns.reach + 1
    )
    return (walk.reach // walk.stride + 1) * patch + (1 + walk.stride) * window


def _words(dtype: DType) -> int:
    """Registers for one accumulator."""
    return abi.accumulator(dtype).itemsize // 4


def _piece(axes: tuple[_Axis, _Axis, _Axis], dtype: DType) -> tuple[_Axis, _Axis, _Axis]:
    """The part of the filter whose gradient one block computes."""
    room = _FILTER_REGISTERS // _words(dtype)
    cut = []
    for axis in reversed(axes):
        if axis.taps > room:
            # Across the columns, a power of two keeps every piece's window on a whole vector.
            even = abi.ceil_div(axis.taps, abi.ceil_div(axis.taps, room))
            axis = axis._replace(taps=even if cut else 1 << room.bit_length() - 1)
        room //= axis.taps
        cut.append(axis)
    return cut[2], cut[1], cut[0]


def _compiled_axes(op: str, problem: ConvProblem, dtype: DType) -> tuple[_Axis, _Axis, _Axis]:
    return _piece(_axes(problem), dtype) if op == "grad_weight" else _axes(problem)


def refusal(op: str, problem: ConvProblem, dtype: DType) -> str | None:
    if not problem.is_depthwise:
        return (
            f"it takes depthwise problems, where groups ({problem.groups}) equals C ({problem.in_channels})"
        )
    axes = _compiled_axes(op, problem, dtype)
    if math.prod(axis.taps for axis in axes) > _MAX_TAPS or _values(op, axes, Tile()) > _MAX_VALUES:
        return (
            f"{problem.taps} taps with stride {problem.stride} and dilation {problem.dilation} make a "
            "window too large for a thread to hold"
        )
    depth, height, width = (
        max(axis.size, axis.out * axis.stride + axis.reach) + abs(axis.low) for axis in _axes(problem)
    )
    walks = problem.batch * problem.out_channels * height * width * abi.ceil_div(depth, TUNE["max_steps"])
    if max(depth, walks) >= abi.INT_LIMIT:
        return "its planes are too large for the kernel's 32-bit indices"
    return None


def fits_registers(op: str, problem: ConvProblem, dtype: DType) -> bool:
    """Whether the smallest patch avoids spilling. A kernel that spills is right, but slow."""
    return _values(op, _compiled_axes(op, problem, dtype), Tile()) * _words(dtype) <= _REGISTERS


def _vectors(task: Task, columns: _Axis, widest: int) -> tuple[int, int]:
    """The widest vectors of x and y that every row starts on. They halve together, to keep variants few."""
    x, y = {
        "forward": (task.first, task.result),
        "grad_input": (task.result, task.first),
        "grad_weight": (task.second, task.first),
    }[task.op]
    x_vector = widest
    while True:
        y_vector = x_vector // math.gcd(x_vector, columns.stride)
        if x_vector == 1 or all(
            width % vector == 0
            and (size := vector * array.dtype.itemsize) <= VECTOR_BYTES
            and array.offset % size == 0
            for array, width, vector in ((x, columns.size, x_vector), (y, columns.out, y_vector))
        ):
            return x_vector, y_vector
        x_vector //= 2


def _held_taps(task: Task, axes: tuple[_Axis, _Axis, _Axis]) -> int:
    """How many weights, or sums for weights, a thread keeps in registers."""
    taps = math.prod(axis.taps for axis in axes)
    several = task.op == "grad_input" and task.problem.group_out_channels > 1
    return 0 if several or taps * _words(task.dtype) > _FILTER_REGISTERS else taps


def choose_tile(task: Task) -> Tile:
    axes = _compiled_axes(task.op, task.problem, task.dtype)
    _, rows, columns = axes
    room = _REGISTERS // _words(task.dtype) - _held_taps(task, axes)
    patches = [(2, 4), (2, 2), (1, 2), (1, 1)] if columns.stride == 1 else [(2, 2), (1, 2), (1, 1)]
    for patch_rows, patch_columns in patches:
        widest = patch_columns * math.gcd(columns.stride, 2)
        tile = Tile(
            1 if task.problem.rank < 3 else patch_rows, patch_columns, *_vectors(task, columns, widest)
        )
        if _values(task.op, axes, tile) <= room:
            break
    return tile


class _Cover(NamedTuple):
    """How patches, or steps, cover one axis."""

    count: int
    first_source: int
    first_result: int
    phase: int
    length: int


def _cover(axis: _Axis, transposed: bool, outputs: int, vector: int = 1, movable: bool = True) -> _Cover:
    """Patches of ``outputs`` elements of y. Their windows start on a multiple of ``vector``."""
    if not transposed:
        phase = -axis.low % vector
        return _Cover(abi.ceil_div(axis.out, outputs), -axis.low - phase, 0, phase, outputs)
    # Moving the first patch keeps the padding out of the compiled phase. Centred padding needs no move.
    first_result = -((axis.low - axis.reach // 2) % axis.stride) if movable else 0
    first_source, phase = divmod(first_result + axis.low - axis.reach, axis.stride * vector)
    length = outputs * axis.stride
    return _Cover(
        abi.ceil_div(axis.size - first_result, length), first_source * vector, first_result, phase, length
    )


def _cover_walk(axis: _Axis, transposed: bool) -> _Cover:
    if not transposed:
        return _cover(axis, False, 1)
    first_step, before = divmod(axis.low, axis.stride)
    steps = abi.ceil_div(axis.size + before, axis.stride)
    return _Cover(steps, first_step - axis.reach // axis.stride, -before, 0, axis.stride)


TUNE = {"threads": 768, "min_steps": 4, "max_steps": 64, "wg_threads": 128, "wg_fill": 512}


def _chunk_steps(task: Task, walk: _Axis, steps: int, patches: int) -> int:
    """Cut the walks until there are enough threads. Each cut repeats the steps that fill the slots."""
    lag = walk.reach // walk.stride
    wanted = abi.ceil_div(task.device.multiprocessors * TUNE["threads"], patches)
    shortest, longest = max(TUNE["min_steps"], 2 * lag), max(TUNE["max_steps"], 8 * lag)
    chunks = max(min(wanted, steps // shortest), abi.ceil_div(steps, longest))
    return abi.ceil_div(steps, chunks)


def schedule(task: Task, tile: Tile | None = None) -> Schedule:
    problem, tile = task.problem, tile or choose_tile(task)
    transposed = task.op == "grad_input"
    axes = walk, rows, columns = _compiled_axes(task.op, problem, task.dtype)
    vectors = (tile.y_vector, tile.x_vector) if transposed else (tile.x_vector, tile.y_vector)
    covers = steps, down, across = (
        _cover_walk(walk, transposed),
        _cover(rows, transposed, tile.rows),
        _cover(columns, transposed, tile.columns, vectors[0], movable=False),
    )
    tile_type = template(
        "Tile",
        template("WalkAxis", transposed, walk.taps, walk.stride, walk.dilation),
        *(
            template(
                "PatchAxis", transposed, axis.taps, axis.stride, axis.dilation, cover.length, cover.phase
            )
            for axis, cover in ((rows, down), (columns, across))
        ),
        *vectors,
    )

    channels = problem.in_channels if transposed else problem.out_channels
    patches = problem.batch * down.count * across.count  # in one channel
    chunk_steps = _chunk_steps(task, walk, steps.count, patches * channels)
    chunks = abi.ceil_div(steps.count, chunk_steps)
    walks = patches * chunks * (1 if task.op == "grad_weight" else channels)
    volumes = [axis.size for axis in axes], [axis.out for axis in axes]
    geometry = abi.struct(
        np.int32,
        *(reversed(volumes) if transposed else volumes),
        (cover.first_source for cover in covers),
        (cover.first_result for cover in covers),
        (down.count, across.count, steps.count, chunks, chunk_steps),
        (channels, problem.group_out_channels, walks),
    )
    words = (
        f"each thread walks a {down.length} x {across.length} patch through {chunk_steps} steps, "
        f"with vectors of {tile.x_vector} in x and {tile.y_vector} in y"
    )
    name, arguments = f"sliding_window_{task.op}", (*task.type_names, tile_type)
    if task.op != "grad_weight":
        kernel = library_kernel("algorithms/sliding_window.cu", name, *arguments, _held_taps(task, axes) > 0)
        launch = Launch(kernel, (abi.ceil_div(walks, _THREADS), 1, 1), (_THREADS, 1, 1))
        return FusedSchedule(words, (launch,), (task.epilogue_flags, geometry))

    taps = [axis.taps for axis in _axes(problem)]
    pieces = [abi.ceil_div(whole, axis.taps) for whole, axis in zip(taps, axes)]
    blocks = channels * math.prod(pieces)
    threads, splits = _share_walks(task, blocks, walks, chunk_steps)
    kernel = library_kernel("algorithms/sliding_window.cu", name, *arguments)
    launch = Launch(kernel, (blocks * splits, 1, 1), (threads, 1, 1))
    structs = geometry, abi.struct(np.int32, taps, pieces, splits)
    elements = math.prod(problem.w_shape)
    return SplitSchedule(words, SplitSum.of(launch, structs, elements, splits, task.dtype, task.result.dtype))


def _share_walks(task: Task, blocks: int, walks: int, chunk_steps: int) -> tuple[int, int]:
    """Threads for each block, and blocks for each piece of each filter."""
    to_fill = abi.ceil_div(task.device.multiprocessors * TUNE["threads"], blocks)
    threads = max(min(walks, to_fill), abi.ceil_div(walks, abi.ceil_div(16, chunk_steps)))
    splits = 1 if threads <= 256 else abi.ceil_div(threads, TUNE["wg_threads"])
    return abi.WARP * abi.ceil_div(threads, splits * abi.WARP), splits
