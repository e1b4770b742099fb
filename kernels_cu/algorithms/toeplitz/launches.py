"""The launches of ``toeplitz.cu`` and ``toeplitz_grad_weight.cu``.

The width of the band and of a warp's job are compiled in. The filter's height, and all sizes, are not.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator

import numpy as np

from kernels_cu.algorithms.toeplitz import tiles
from kernels_cu.algorithms.toeplitz.band import STRIP_LINES, UNIT_COLUMNS, BandedPass, SpreadAxis
from kernels_cu.algorithms.toeplitz.tiles import BandTiling, Box, Work
from kernels_cu.ops.reductions import most_splits, split_sum
from kernels_cu.plan.indexing import INT_LIMIT, WARP, ceil_div
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.prices import Demand, rounds
from kernels_cu.plan.steps import Step
from kernels_cu.plan.structs import divisor, divisors, struct
from kernels_cu.plan.task import Candidate, Task
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.kernel import Launch, library_kernel, template
from refconv import dtypes
from refconv.dtypes import DType
from refconv.problem import ConvProblem

_MAX_BLOCKS = 40
"""Of the band, in a warp's registers."""
_MAX_ROWS = 2**22
"""Times the images of a tile, a row's number must fit an ``int``."""


def _parts(dtype: DType, precision: str) -> int:
    return 1 if dtype.itemsize == 2 else 2 if precision == "tf32" else 3


def refusal(op: str, problem: ConvProblem, dtype: DType, device: Device) -> str | None:
    if not problem.is_depthwise or problem.rank > 2:
        return "it takes depthwise problems, where groups equals C, with one or two spatial axes"
    if dtype not in (dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32):
        return f"tensor cores take float16, bfloat16 and float32, not {dtype}"
    if not device.has_tensor_cores(dtype):
        return f"the tensor cores of {device.arch} take only float16"
    problem = problem if problem.padding_mode == "zeros" else problem.after_padding()
    banded = BandedPass.of(op, problem)
    rows, columns = (
        max(axis.source.extent, axis.result.extent + axis.result.spread) + axis.filter.extent + abs(axis.low)
        for axis in banded[1:]
    )
    # A tile has at least 8 pixels, and a 1D problem's rows lie a whole image apart.
    row = problem.out_channels * columns if problem.rank == 1 else columns
    counts = row, banded.images * rows * columns // 8, problem.out_channels * math.prod(problem.taps)
    if rows >= _MAX_ROWS or max(counts) >= INT_LIMIT:
        return "it is too large for the kernel's 32-bit indices"
    work = Work(banded, op == "grad_weight", _parts(dtype, "full"), 1, device, has_copies=True)
    blocks = banded.diagonals * (work.steps_per_warp if work.for_weights else 1)
    if blocks > _MAX_BLOCKS or next(tiles.candidates(work), None) is None:
        return f"a filter that spans {problem.span} does not fit a block on {device.arch}"
    return None


def least_price(task: Task) -> float:
    """Its MMAs and its loads, less the share of a large filter that a small map may skip as padding."""
    if task.problem.rank > 2:
        return math.inf
    work, device = work_of(task), task.device
    banded, repeats = work.banded, task.problem.group_out_channels if task.op == "grad_input" else 1
    units = (
        repeats
        * work.channels
        * banded.images
        * banded.result_pairs
        * banded.result_units
        / device.multiprocessors
    )
    blocks = min(banded.steps, banded.source_pairs / 2) * min(banded.diagonals, banded.result_units / 2)
    cycles = units * (0.7 * blocks * tiles.products(work.parts) * device.mma_cycles / STRIP_LINES + 0.5)
    kind = "toeplitz_grad_weight" if work.for_weights else "toeplitz"
    return Demand.of(
        kind,
        device,
        memory=task.traffic,
        instructions=cycles,
        sectors=units * task.dtype.itemsize / 5,
        latency=2000,
    ).price


def work_of(task: Task) -> Work:
    problem = task.problem
    channels = problem.in_channels if task.op == "grad_input" else problem.out_channels
    parts = _parts(task.dtype, task.precision)
    banded = BandedPass.of(task.op, problem)
    return Work(banded, task.op == "grad_weight", parts, channels, task.device, task.has_copies)


def _split_limit(task: Task, work: Work) -> int:
    if not work.for_weights:
        return INT_LIMIT // work.channels
    # Memory gives way to having a block for each multiprocessor.
    to_fill = ceil_div(task.device.multiprocessors, work.channels)
    return max(most_splits(task.problem, task.dtype), to_fill)


def candidates(task: Task) -> Iterator[Candidate]:
    work = work_of(task)
    waiting = sorted(tiles.candidates(work), key=lambda tiling: -tiling.least_cycles)
    priced: list[tuple[float, BandTiling, int]] = []
    while waiting or priced:  # The splits are worked out only for tiles that could be the next cheapest.
        if waiting and (not priced or waiting[-1].least_cycles <= priced[0][0]):
            splits = (tiling := waiting.pop()).best_splits(_split_limit(task, work))
            bisect.insort(priced, (tiling.cycles(splits), tiling, splits), key=lambda item: item[0])
        else:
            yield with_tiling(task, *priced.pop(0)[1:])


def with_tiling(task: Task, tiling: BandTiling, splits: int) -> Candidate:
    work, problem, box = tiling.work, task.problem, tiling.result_box
    band = template("Band", *tiling.band, work.parts, max(problem.stride) > 1)
    path, extra = {
        "forward": ("toeplitz.cu", ()),
        "grad_input": ("toeplitz.cu", (problem.group_out_channels > 1,)),
        "grad_weight": ("toeplitz_grad_weight.cu", (work.steps_per_warp,)),
    }[task.op]
    kernel = library_kernel(
        f"algorithms/toeplitz/{path}", f"toeplitz_{task.op}", *task.type_names, band, *extra
    )
    grid, block = (work.channels * splits, 1, 1), (tiling.warps * WARP, 1, 1)
    launch = Launch(kernel, grid, block, tiling.shared_bytes)
    geometry = _geometry(task, tiling, splits)
    words = (
        f"{tiling.warps} warps take {box.images} x {2 * box.pairs} x {UNIT_COLUMNS * box.units} pixels, "
        f"in {work.banded.steps} steps of {tiling.band.blocks} MMAs for each strip"
        + (f", with float32 as {work.parts} bfloat16 parts" if work.parts > 1 else "")
    )
    device, repeats = task.device, problem.group_out_channels if task.op == "grad_input" else 1
    blocks = ceil_div(grid[0], device.multiprocessors)
    turns = repeats * ceil_div(tiling.tiles, splits)
    moved = (
        repeats * blocks * ceil_div(tiling.tiles, splits) * tiling.source_box.lines * tiling.source_box.units
    )
    has_quads = geometry["source"]["has_whole_quads"] and geometry["result"]["has_whole_quads"]
    moving = 0.8 if has_quads and work.parts == 1 and not work.for_weights else 1  # It takes fewer loads.
    demand = Demand.of(
        "toeplitz_grad_weight" if work.for_weights else "toeplitz",
        device,
        memory=task.traffic,
        instructions=repeats * tiling.cycles(splits),
        accesses=moved * work.parts * (max(problem.stride) > 1),  # Spread arrays move pixel by pixel.
        sectors=moving * moved * task.dtype.itemsize / 4,
        latency=moving
        * rounds(blocks, tiling.resident_blocks)
        * turns
        * (2000 + tiling.tile_cycles / tiling.warps * 4),
    )
    if not work.for_weights:
        return Candidate(words, (Step(launch, (*task.arrays, *task.epilogue.arguments, geometry), demand),))
    return Candidate(
        words, split_sum(launch, task.arrays[:2], (geometry,), splits, task.dtype, task.result, demand)
    )


def _axis(axis: SpreadAxis) -> np.void:
    return struct(size=axis.size, spread=divisor(axis.spread))


def _has_whole_quads(array: Placement, columns: SpreadAxis) -> bool:
    is_aligned = array.misalignment % (UNIT_COLUMNS * array.dtype.itemsize) == 0 and array.dtype.itemsize <= 4
    return is_aligned and columns.spread == 1 and columns.size % UNIT_COLUMNS == 0


def _maps(array: Placement, rows: SpreadAxis, columns: SpreadAxis) -> np.void:
    plane = math.prod(array.shape[2:])
    image = array.shape[1] * plane
    return struct(
        image_stride=np.int64(image),
        channel_stride=np.int64(plane),
        row_stride=array.shape[3] if array.ndim == 4 else image,
        batch=array.shape[0] if array.ndim == 4 else 1,
        rows=_axis(rows),
        columns=_axis(columns),
        has_whole_quads=_has_whole_quads(array, columns),
    )


def _box(box: Box, warps: int, descents_in_unit: int) -> np.void:
    turns = divisor(box.turns(warps * WARP, descents_in_unit))
    return struct(units=divisor(box.units), pairs=box.pairs, images=box.images, pitch=box.pitch, turns=turns)


def _geometry(task: Task, tiling: BandTiling, splits: int) -> np.void:
    """The C++ ``BandTiling``."""
    banded, (x, _, y) = tiling.work.banded, task.x_w_y
    _, rows, columns = banded
    source, result = (y, x) if task.op == "grad_input" else (x, y)
    moves_quads = task.op == "grad_weight" or _has_whole_quads(result, columns.result)
    return struct(
        source=_maps(source, rows.source, columns.source),
        result=_maps(result, rows.result, columns.result),
        source_box=_box(tiling.source_box, tiling.warps, 2),
        result_box=_box(tiling.result_box, tiling.warps, 2 if moves_quads else 8),
        filter=struct(
            rows=_axis(rows.filter), columns=_axis(columns.filter), steps=banded.steps, shift=banded.shift
        ),
        low_rows=rows.low,
        low_columns=columns.low,
        source_pairs=banded.source_pairs,
        tiles=tiling.tiles,
        **divisors(
            tiles_across=tiling.counts[0], tiles_down=tiling.counts[1], jobs_across=tiling.jobs_across
        ),
        **divisors(splits=splits, multiplier=task.problem.group_out_channels),
    )
