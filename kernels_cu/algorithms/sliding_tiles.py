"""Which tile the sliding window gives a thread: what is fastest, cut down to what its registers hold."""

from __future__ import annotations

import math
from typing import NamedTuple

from kernels_cu import abi
from kernels_cu.algorithms.task import Task
from kernels_cu.algorithms.window import Axes, Axis
from kernels_cu.placement import Placement
from kernels_cu.runtime.backend import VECTOR_BYTES
from refconv.dtypes import DType
from refconv.problem import ConvProblem

REGISTERS = 216
"""For a thread's arrays. The limit is 255, and addresses and counters need some."""
_FILTER_REGISTERS = 100
"""A larger filter is read through the cache, and its gradient is cut into pieces."""


class Tile(NamedTuple):
    """A thread's patch, counted in elements of y, and how wide its accesses are."""

    rows: int = 1
    columns: int = 1
    x_vector: int = 1
    y_vector: int = 1
    bundle: int = 1
    """With channels last, the channels that a thread takes together. The vectors are then 1."""


def words(dtype: DType) -> int:
    """Registers for one accumulator."""
    return abi.accumulator(dtype).itemsize // 4


def compiled_axes(op: str, problem: ConvProblem, dtype: DType, channels_last: bool) -> Axes:
    """The problem's axes, with the taps of one piece of the filter if it is a weight gradient."""
    axes = Axes.of(problem, channels_last)
    if op != "grad_weight":
        return axes
    room = _FILTER_REGISTERS // words(dtype)
    # Across the columns, a power of two keeps every piece's window on a whole vector.
    columns = axes.columns.taps if axes.columns.taps <= room else 2 ** (room.bit_length() - 1)
    rows = _even_share(axes.rows.taps, room // columns)
    planes = _even_share(axes.walk.taps, room // (columns * rows))
    return Axes(*(axis._replace(taps=taps) for axis, taps in zip(axes, (planes, rows, columns))))


def _even_share(total: int, limit: int) -> int:
    """The size of the fewest equal parts of at most ``limit`` that cover ``total``."""
    return abi.ceil_div(total, abi.ceil_div(total, limit))


def held_values(op: str, axes: Axes, tile: Tile) -> int:
    """About how many values a thread holds besides the filter: slots, loaded windows and a widened one."""
    walk, rows, columns = axes
    patch = tile.rows * tile.columns
    if op == "grad_input":
        slots = max(walk.reach + 1, walk.stride) * patch * rows.stride * columns.stride
        return tile.bundle * (slots + 2 * (tile.rows + rows.lag) * (tile.columns + columns.lag))
    window = rows.window(tile.rows) * columns.window(tile.columns)
    return tile.bundle * ((walk.lag + 1) * patch + (walk.stride + 1) * window)


def filter_registers(task: Task, axes: Axes, bundle: int) -> int:
    """For the weights, or for the sums of their gradient. 0 if the weights are read at each use."""
    registers = axes.taps * words(task.dtype) * bundle
    several_filters = task.op == "grad_input" and task.problem.group_out_channels > 1
    return 0 if several_filters or registers > _FILTER_REGISTERS else registers


def _allows(array: Placement | None, length: int, count: int) -> bool:
    """Whether runs of ``length`` elements can be accessed ``count`` at a time."""
    size = count * array.dtype.itemsize if array else 1
    return not array or (length % count == 0 and size <= VECTOR_BYTES and array.offset % size == 0)


def _vectors(task: Task, columns: Axis, patch_columns: int) -> tuple[int, int]:
    """The widest vectors of x and y that every row starts on. They halve together, to keep variants few."""
    x, _, y = task.x_w_y
    for x_vector in (8, 4, 2):
        y_vector = x_vector // math.gcd(x_vector, columns.stride)
        if (
            patch_columns % y_vector == 0
            and _allows(x, columns.size, x_vector)
            and _allows(y, columns.out, y_vector)
        ):
            return x_vector, y_vector
    return 1, 1


def _bundle(task: Task, axes: Axes, most: int) -> int:
    """The widest bundle that every array allows, and whose weights fit in registers."""
    problem = task.problem
    arrays = [task.first, task.second] + [task.result, task.bias, task.residual] * (task.op != "grad_weight")
    for bundle in (8, 4, 2) if problem.group_out_channels == 1 else ():
        fits = bundle <= most and filter_registers(task, axes, bundle)
        if fits and all(_allows(array, problem.in_channels, bundle) for array in arrays):
            return bundle
    return 1


def fitted(task: Task, axes: Axes, rows: int, columns: int, bundle: int = 1) -> Tile:
    """A tile of at most this size, halved until it fits the registers."""
    rows, columns = (
        rows if task.problem.rank == 3 else 1,
        1 if task.channels_last and task.problem.rank == 1 else columns,
    )
    tile = Tile(rows, columns, bundle=_bundle(task, axes, bundle) if task.channels_last else 1)
    while tile != Tile():
        needed = filter_registers(task, axes, tile.bundle) + held_values(task.op, axes, tile) * words(
            task.dtype
        )
        if needed <= REGISTERS:
            break
        field = "rows" if tile.rows > 1 else "columns" if tile.columns > 1 else "bundle"
        tile = tile._replace(**{field: getattr(tile, field) // 2})
    return (
        tile
        if task.channels_last
        else Tile(tile.rows, tile.columns, *_vectors(task, axes.columns, tile.columns))
    )


def _channels_first_3d(task: Task, axes: Axes) -> tuple[int, int]:
    """16-bit data with stride 1 is limited by instructions, so it wants the most reuse. Everything else is
    limited by memory, and wants many light threads whose accesses lie side by side."""
    x_vector, _ = _vectors(task, axes.columns, patch_columns=4)
    is_16_bit, strided = task.dtype.itemsize == 2, axes.columns.stride > 1
    if task.op == "grad_weight":
        if strided:
            return 1, 4 if is_16_bit else 2
        return 2 if is_16_bit and x_vector > 1 else 1, 4
    if strided:
        return 1, min(x_vector, 4 if is_16_bit else 2)
    if x_vector == 1:
        return 2, 2
    return 2 if is_16_bit else 1, 4


def choose(task: Task, axes: Axes) -> Tile:
    """The choices are those that were fastest on an H100, by filter size, stride, dtype and layout."""
    if task.channels_last:
        return fitted(task, axes, 2, 2, 4)
    return fitted(task, axes, *(_channels_first_3d(task, axes) if task.problem.rank == 3 else (1, 4)))
