"""The launches of ``tiled_direct.cu``.

Only the dtypes are compiled in, so one kernel serves every pass, filter and size.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from kernels_cu.algorithms.tiled_direct import tiles
from kernels_cu.algorithms.tiled_direct.tiles import RUN, Correlation, DirectTiling
from kernels_cu.plan.indexing import AXES, INT_LIMIT, WARP, ceil_div, five_axes
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.prices import Demand, rounds
from kernels_cu.plan.steps import Step
from kernels_cu.plan.structs import divisor, divisors, struct
from kernels_cu.plan.task import Candidate, Task
from kernels_cu.runtime.devices import Device
from kernels_cu.runtime.elements import accumulator
from kernels_cu.runtime.kernel import Launch, library_kernel
from refconv.arguments import Shape
from refconv.dtypes import DType
from refconv.passes import PASSES
from refconv.problem import ConvProblem

_SPLITS_PER_LANE = 32


def refusal(op: str, problem: ConvProblem, dtype: DType, device: Device) -> str | None:
    if max(*problem.stride, *problem.dilation) > 1:
        return "it takes only stride 1 and dilation 1"
    problem = problem if problem.padding_mode == "zeros" else problem.after_padding()
    correlation = Correlation.of(op, problem)
    reaches = map(
        sum, zip(correlation.source, correlation.taps, correlation.result, map(abs, correlation.low))
    )
    tiling = tiles.choose(correlation, accumulator(dtype).itemsize, device)
    if max(*reaches, tiling.tiles, tiling.sheets, problem.in_channels, problem.out_channels) >= INT_LIMIT:
        return "it is too large for the kernel's 32-bit indices"
    return None


def _lanes(splits: int) -> int:
    return min(2 ** ((splits - 1) // _SPLITS_PER_LANE).bit_length(), WARP)


def candidates(task: Task) -> Iterator[Candidate]:
    work = Correlation.of(task.op, task.problem), accumulator(task.dtype).itemsize, task.device
    best = tiles.choose(*work)
    yield with_tiling(task, best)
    yield from (with_tiling(task, tiling) for tiling in tiles.candidates(*work) if tiling != best)


def _demand(task: Task, tiling: DirectTiling) -> Demand:
    correlation, device = tiling.correlation, task.device
    blocks, warps = ceil_div(tiling.tiles * tiling.splits, device.multiprocessors), tiling.threads / WARP
    # Planes and rows of padding are skipped.
    busy = math.prod(
        min(size / max(out, taps), 1)
        for size, out, taps in list(zip(correlation.source, correlation.result, correlation.taps))[:2]
    )
    sheets = ceil_div(tiling.sheets, tiling.splits) * busy
    rows = math.prod(correlation.taps[:2]) * correlation.terms * busy / tiling.splits
    products = rows * (
        RUN * correlation.taps[2] * device.fma_slots(task.dtype) + 1.5 * correlation.taps[2] + 20
    )
    loaded = RUN * (
        tiling.source_rows * (tiling.runs + tiling.sheet_runs) + tiling.filters * tiling.taps_pitch
    )
    copying = sheets * (100 + 18 * loaded / tiling.threads) + 400
    words = tiling.itemsize / 4
    resident = min(device.resident_blocks(tiling.shared_bytes), int(16 / warps))
    waits = sheets * (2 + loaded / tiling.threads / (2 if task.dtype.itemsize == 2 else 16))
    return Demand.of(
        "tiled_direct",
        device,
        memory=task.traffic,
        instructions=blocks * warps * (products + copying) / 4,
        accesses=blocks * warps * words * (rows * (8 + 1.25 * correlation.taps[2]) + 64),
        sectors=blocks * words * (sheets * loaded / 8 + tiling.threads * RUN),
        latency=rounds(blocks, resident) * (500 * waits + products + copying),
    )


def with_tiling(task: Task, tiling: DirectTiling) -> Candidate:
    main, finish = (
        library_kernel("algorithms/tiled_direct/tiled_direct.cu", name, *task.type_names)
        for name in ("tiled_direct", "finish_tiles")
    )
    splits, count = tiling.splits, tiling.tiles * tiling.threads * RUN
    partials = Placement.dense("partials", (splits, count), accumulator(task.dtype)) if splits > 1 else None
    operands = (task.second, task.first) if task.op == "grad_weight" else (task.first, task.second)
    rest = partials, task.result, *task.epilogue.arguments, _arrays(task), _tiling(tiling)
    launch = Launch(main, (tiling.tiles, splits, 1), (tiling.threads, 1, 1), tiling.shared_bytes)
    steps = [Step(launch, (*operands, *rest), _demand(task, tiling))]
    if splits > 1:  # A block's threads divide a tile's sums, so none is idle.
        launch = Launch.thread_each(finish, count * _lanes(splits), RUN * WARP)
        steps.append(Step(launch, (*rest, count, _lanes(splits))))
    words = (
        f"{splits} x {tiling.threads} threads take {tiling.filters} x {tiling.rows} x {RUN * tiling.runs} "
        f"results, in sheets of {tiling.sheet_rows} x {RUN * tiling.sheet_runs} taps"
    )
    return Candidate(words, tuple(steps))


def _strides(shape: Shape, grouped_axis: int, groups: int, swapped: bool, direction: int = 1) -> np.void:
    """The C++ ``Strides`` of a dense array. ``swapped`` exchanges the parts of its first two axes."""
    shape = five_axes(shape, 1)
    steps = [math.prod(shape[axis + 1 :]) for axis in range(AXES - 1)]
    return struct(
        np.int64,
        group=shape[grouped_axis] // groups * steps[grouped_axis],
        outer=steps[swapped],
        inner=steps[not swapped],
        plane=direction * steps[2],
        row=direction * steps[3],
    )


def _arrays(task: Task) -> np.void:
    """The C++ ``Arrays``."""
    problem, op = task.problem, task.op
    x, y = (
        _strides(shape, 1, problem.groups, op == "grad_weight")
        for shape in (problem.x_shape, problem.y_shape)
    )
    first_tap, step = (math.prod(problem.taps) - 1, -1) if op == "grad_input" else (0, 1)
    w = _strides(problem.w_shape, 0, problem.groups, op != "forward", step)
    source, taps, result = (x, y, w) if op == "grad_weight" else PASSES[op].in_order(x, w, y)
    return struct(np.int64, source=source, taps=taps, result=result, first_tap=first_tap, tap_step=step)


def _tiling(tiling: DirectTiling) -> np.void:
    """The C++ ``DirectTiling``."""
    correlation = tiling.correlation
    across, down, planes, filter_tiles, groups = tiling.tile_counts
    terms, sheets_across, sheets_down = tiling.sheet_counts
    return struct(
        source=correlation.source,
        taps=correlation.taps,
        result=correlation.result,
        low=correlation.low,
        filters=correlation.filters,
        **divisors(tile_filters=tiling.filters, tile_runs=tiling.runs),
        tile_rows=tiling.rows,
        **divisors(tiles_across=across, tiles_down=down, tile_planes=planes),
        **divisors(filter_tiles=filter_tiles, groups=groups),
        sheet_rows=tiling.sheet_rows,
        sheet_columns=divisor(RUN * tiling.sheet_runs),
        **divisors(terms=terms, sheets_across=sheets_across, sheets_down=sheets_down),
        sheets=tiling.sheets,
        splits=tiling.splits,
        threads=tiling.threads,
        source_columns=divisor(RUN * (tiling.runs + tiling.sheet_runs)),
        source_pitch=tiling.source_pitch,
        taps_pitch=tiling.taps_pitch,
        taps_offset=tiling.source_slots,
    )
