"""Which tile the sliding window gives a thread: what is fastest, cut down to what its registers hold."""

from __future__ import annotations

import math
from typing import NamedTuple

from kernels_cu.algorithms.sliding_window.window import Axes, WindowAxis
from kernels_cu.plan.indexing import INT_LIMIT, even_part
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.task import Task
from kernels_cu.runtime.backend import VECTOR_BYTES
from kernels_cu.runtime.elements import accumulator
from refconv.dtypes import DType
from refconv.problem import ConvProblem

REGISTERS = 216
"""For a thread's arrays. The limit is 255, and addresses and counters need some."""
_FILTER_REGISTERS = 100
"""A larger filter is read through the cache, and its gradient is cut into pieces."""
_MAX_EFFORT = 3300
"""Up to here, NVRTC takes under three seconds on a server's core."""
_MAX_HELD_FILTERS = 4
SHORT_WALK = 16
"""At memory speed, short walks keep the running blocks close together in memory, and end together."""
_WALKABLE_BATCH = 8
"""A shorter walk would not repay a thread's set-up."""


class Tile(NamedTuple):
    """A thread's patch, counted in elements of y, and how wide its accesses are."""

    rows: int = 1
    columns: int = 1
    x_vector: int = 1
    y_vector: int = 1
    bundle: int = 1
    """With channels last, the channels that a thread takes together. The vectors are then 1."""
    walks_batch: bool = False
    """Whether the walk goes through the batch, and not along the first spatial axis."""
    longest_walk: int = 64


def words(dtype: DType) -> int:
    """Registers for one accumulator."""
    return accumulator(dtype).itemsize // 4


def compiled_axes(op: str, problem: ConvProblem, dtype: DType, walks_batch: bool) -> Axes:
    """The problem's axes, with the taps of one piece of the filter if it is a weight gradient."""
    axes = Axes.of(problem, walks_batch)
    if op != "grad_weight":
        return axes
    room = _FILTER_REGISTERS // words(dtype)
    # Across the columns, a power of two keeps every piece's window on a whole vector.
    columns = axes.columns.taps if axes.columns.taps <= room else 2 ** (room.bit_length() - 1)
    rows = even_part(axes.rows.taps, room // columns)
    planes = even_part(axes.walk.taps, room // (columns * rows))
    return Axes(*(axis._replace(taps=taps) for axis, taps in zip(axes, (planes, rows, columns))))


def held_values(op: str, axes: Axes, tile: Tile) -> int:
    """About how many values a thread holds besides the filter: slots, loaded windows and a widened one."""
    walk, rows, columns = axes
    patch = tile.rows * tile.columns
    if op == "grad_input":
        slots = max(walk.reach + 1, walk.stride) * patch * rows.stride * columns.stride
        return tile.bundle * (slots + 2 * (tile.rows + rows.lag) * (tile.columns + columns.lag))
    window = rows.window(tile.rows) * columns.window(tile.columns)
    return tile.bundle * ((walk.lag + 1) * patch + (walk.stride + 1) * window)


def loaded_values(op: str, axes: Axes, tile: Tile) -> int:
    """About how many values a thread loads in one step. It skips the holes of a dilation."""
    walk, rows, columns = axes
    if op == "grad_input":
        return math.prod(
            min(count + a.lag, count * a.taps) for a, count in ((rows, tile.rows), (columns, tile.columns))
        )
    planes = min(walk.stride, walk.taps)
    return planes * math.prod(
        min(a.window(count), count * a.taps) for a, count in ((rows, tile.rows), (columns, tile.columns))
    )


def compiles_quickly(task: Task, axes: Axes, tile: Tile) -> bool:
    """All loops are unrolled, so the compiler's time follows the products, values and stores of a step."""
    transposed, filters = task.op == "grad_input", max(held_filters(task, axes, tile.bundle), 1)
    patch = tile.rows * tile.columns
    products = patch * tile.bundle * axes.taps * filters * (2 if task.dtype.kind in "ci" else 1)
    stores = patch * (math.prod(axis.stride for axis in axes) if transposed else 1)
    values = held_values(task.op, axes, tile) * filters
    weight = 3 if task.op == "grad_weight" or stores > patch else 2
    effort = weight * products + 7 * values + 25 * stores + 40 * axes.walk.stride
    return effort <= _MAX_EFFORT


def held_filters(task: Task, axes: Axes, bundle: int) -> int:
    """The filters that a thread keeps in registers: all that it uses, or none."""
    filters = task.problem.group_out_channels if task.op == "grad_input" else 1
    fits = filters * axes.taps * words(task.dtype) * bundle <= _FILTER_REGISTERS
    return filters if fits and filters <= _MAX_HELD_FILTERS else 0


def _allows(array: Placement | None, length: int, count: int) -> bool:
    """Whether runs of ``length`` elements can be accessed ``count`` at a time."""
    size = count * array.dtype.itemsize if array else 1
    return not array or (length % count == 0 and size <= VECTOR_BYTES and array.misalignment % size == 0)


def vectors(task: Task, columns: WindowAxis, patch_columns: int) -> tuple[int, int]:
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


def widest_bundle(task: Task, axes: Axes, most: int) -> int:
    """The widest bundle that every array allows, and whose weights fit in registers."""
    problem = task.problem
    arrays = [task.first, task.second] + [task.result, task.epilogue.bias, task.epilogue.residual] * (
        task.op != "grad_weight"
    )
    for bundle in (8, 4, 2) if problem.group_out_channels == 1 else ():
        fits = bundle <= most and held_filters(task, axes, bundle)
        if fits and all(_allows(array, problem.in_channels, bundle) for array in arrays):
            return bundle
    return 1


def maps_padding(task: Task) -> bool:
    """Whether the kernel reads x through a padding mode."""
    return task.problem.padding_mode != "zeros" and task.op != "grad_input"


def fitted(task: Task, rows: int, columns: int, bundle: int = 1, walks_batch: bool = False) -> Tile:
    """A tile of at most this size, halved until it fits the registers."""
    axes = compiled_axes(task.op, task.problem, task.dtype, walks_batch)
    across = task.problem.rank + walks_batch - 1  # the axes of a plane
    bundle = widest_bundle(task, axes, bundle) if task.channels_last else 1
    tile = Tile(
        rows if across > 1 else 1, columns if across > 0 else 1, bundle=bundle, walks_batch=walks_batch
    )
    while tile.rows * tile.columns * tile.bundle > 1:
        values = held_values(task.op, axes, tile) + maps_padding(task) * axes.columns.window(tile.columns)
        weights = held_filters(task, axes, tile.bundle) * axes.taps * tile.bundle
        if (weights + values) * words(task.dtype) <= REGISTERS and compiles_quickly(task, axes, tile):
            break
        field = "rows" if tile.rows > 1 else "columns" if tile.columns > 1 else "bundle"
        tile = tile._replace(**{field: getattr(tile, field) // 2})
    x_vector, y_vector = (1, 1) if task.channels_last else vectors(task, axes.columns, tile.columns)
    return tile._replace(x_vector=1 if maps_padding(task) else x_vector, y_vector=y_vector)


# The rest is what was fastest on an H100. A pass that is limited by instructions (many taps, 16-bit data,
# stride 1) wants a large patch, for reuse. One that is limited by memory wants many light threads whose
# accesses lie side by side.


def _channels_last(task: Task, taps: int, strided: bool) -> Tile:
    for_weights, width = task.op == "grad_weight", task.problem.out_size[-1]
    if task.problem.rank == 3:
        if for_weights:
            return fitted(task, 2, 2, bundle=1) if strided else fitted(task, 2, 4, bundle=2)
        return fitted(task, 1 if strided else 2, 2, bundle=2)
    if strided or task.problem.rank == 1:
        return fitted(task, 1, 2 if for_weights else 1, bundle=4)
    if taps <= 9 and not for_weights:
        return fitted(task, 1, 2, bundle=4)
    # No vector runs along the columns, so a patch may have any width. Image models' maps are multiples of 7.
    columns = 7 if width % 7 == 0 or width > 48 else 4
    return fitted(task, 1, columns, bundle=2 if taps <= 25 else 1)


def _channels_first_3d(task: Task, x_vector: int, strided: bool) -> Tile:
    is_16_bit = task.dtype.itemsize == 2
    if strided:
        widest = 4 if is_16_bit else 2
        return fitted(task, 1, widest if task.op == "grad_weight" else min(x_vector, widest))
    if x_vector == 1:
        return fitted(task, 1, 4) if task.op == "grad_weight" else fitted(task, 2, 2)
    return fitted(task, 2 if is_16_bit else 1, 4)


def may_walk_batch(problem: ConvProblem) -> bool:
    """In 2D, that reads whole planes in order, but each row once for every row of taps."""
    image = max(math.prod(shape[1:]) for shape in (problem.x_shape, problem.y_shape))
    is_plain = (
        problem.padding_mode == "zeros" and problem.group_out_channels == 1 and problem.span == problem.taps
    )
    is_small = math.prod(problem.taps) <= 25 and image < INT_LIMIT // 2
    return is_plain and is_small and problem.batch >= _WALKABLE_BATCH


def _channels_first_2d(task: Task, x_vector: int, taps: int, strided: bool) -> Tile:
    problem = task.problem
    walks_batch = may_walk_batch(problem)
    if strided:
        return fitted(task, 1, 4 if task.op == "grad_weight" else 2, walks_batch=walks_batch)
    if walks_batch and task.op == "grad_weight" and vectors(task, Axes.of(problem, True).columns, 8)[0] == 8:
        return fitted(task, 2, 8, walks_batch=True)._replace(longest_walk=SHORT_WALK)
    if walks_batch:
        return fitted(task, 2 if task.dtype.itemsize == 2 or taps > 9 else 1, 4, walks_batch=True)
    return fitted(task, 1, 2 if x_vector == 1 else 4)


def _patch(task: Task) -> Tile:
    problem = task.problem
    taps, strided = math.prod(problem.taps), problem.stride[-1] > 1
    if task.channels_last:
        return _channels_last(task, taps, strided)
    if problem.rank == 1:
        return fitted(task, 1, 8 if taps > 9 and not strided else 4, walks_batch=True)
    x_vector, _ = vectors(task, Axes.of(problem, walks_batch=False).columns, patch_columns=4)
    if problem.rank == 2:
        return _channels_first_2d(task, x_vector, taps, strided)
    return _channels_first_3d(task, x_vector, strided)


def choose(task: Task) -> Tile:
    problem, tile = task.problem, _patch(task)
    if (
        task.epilogue.slopes
        and tile.columns == 2 * tile.y_vector == 4
        and problem.rank + tile.walks_batch > 2
    ):
        # A patch that is one vector wide lets each store of the slopes fill whole sectors.
        tile = fitted(task, 2 * tile.rows, 2, walks_batch=tile.walks_batch)
    is_light = problem.rank == 2 and math.prod(problem.taps) <= 9
    if is_light and (problem.stride[-1] > 1 or not (tile.walks_batch or task.op == "grad_weight")):
        return tile._replace(longest_walk=SHORT_WALK)
    return tile
