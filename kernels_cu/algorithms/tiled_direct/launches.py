"""Large filters on few channels, without tensor cores: see ``tiled_direct.cu``.

Only the dtypes are compiled in, so one kernel serves every pass, filter and size.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernels_cu.algorithms.tiled_direct import tiles
from kernels_cu.algorithms.tiled_direct.tiles import RUN, Correlation, Tiling
from kernels_cu.plan import abi
from kernels_cu.plan.task import Schedule, Task
from kernels_cu.runtime.backend import Backend, Device
from kernels_cu.runtime.kernel import Launch, library_kernel
from refconv.arguments import Shape
from refconv.dtypes import Array, DType
from refconv.problem import ConvProblem

ANY_STRIDES = False
LAYOUT: str | None = "channels_first"
PADDING_MODES = False

_SPLITS_PER_LANE = 32


def refusal(op: str, problem: ConvProblem, dtype: DType, device: Device) -> str | None:
    if max(*problem.stride, *problem.dilation) > 1:
        return "it takes only stride 1 and dilation 1"
    problem = problem if problem.padding_mode == "zeros" else problem.after_padding()
    correlation = Correlation.of(op, problem)
    reaches = map(
        sum, zip(correlation.source, correlation.taps, correlation.result, map(abs, correlation.low))
    )
    tiling = tiles.choose(correlation, abi.accumulator(dtype).itemsize, device)
    if max(*reaches, tiling.tiles, tiling.sheets, problem.in_channels, problem.out_channels) >= abi.INT_LIMIT:
        return "it is too large for the kernel's 32-bit indices"
    return None


@dataclass(frozen=True)
class _Schedule:
    tile: str
    launches: tuple[Launch, ...]
    structs: tuple[np.void, ...]
    swaps_operands: bool
    partials_shape: tuple[int, int]
    """The splits, and the sums of each."""
    accumulator: DType

    @property
    def workspace_bytes(self) -> int:
        return math.prod(self.partials_shape) * self.accumulator.itemsize * (len(self.launches) > 1)

    def run(
        self, backend: Backend, first: Array, second: Array, result: Array, bias: Array, residual: Array
    ) -> None:
        operands = (second, first) if self.swaps_operands else (first, second)
        partials = backend.empty(self.partials_shape, self.accumulator) if self.workspace_bytes else None
        rest = partials, result, bias, residual, *self.structs
        backend.launch(self.launches[0], *operands, *rest)
        for launch in self.launches[1:]:
            splits, count = self.partials_shape
            backend.launch(launch, *rest, count, _lanes(splits))


def _lanes(splits: int) -> int:
    return min(2 ** ((splits - 1) // _SPLITS_PER_LANE).bit_length(), abi.WARP)


def _work(task: Task) -> tuple[Correlation, int, Device]:
    return Correlation.of(task.op, task.problem), abi.accumulator(task.dtype).itemsize, task.device


def schedule(task: Task) -> Schedule:
    return schedule_with(task, tiles.choose(*_work(task)))


def alternatives(task: Task) -> Iterator[Schedule]:
    return (schedule_with(task, tiling) for tiling in tiles.candidates(*_work(task)))


def schedule_with(task: Task, tiling: Tiling) -> Schedule:
    main, finish = (
        library_kernel("algorithms/tiled_direct/tiled_direct.cu", name, *task.type_names)
        for name in ("tiled_direct", "finish_tiles")
    )
    splits, count = tiling.splits, tiling.tiles * tiling.threads * RUN
    launches = [Launch(main, (tiling.tiles, splits, 1), (tiling.threads, 1, 1), tiling.shared_bytes)]
    if splits > 1:
        # A block's threads divide a tile's sums, so none is idle.
        launches.append(Launch.thread_each(finish, count * _lanes(splits), RUN * abi.WARP))
    words = (
        f"{splits} x {tiling.threads} threads take {tiling.filters} x {tiling.rows} x {RUN * tiling.runs} "
        f"results, in sheets of {tiling.sheet_rows} x {RUN * tiling.sheet_runs} taps"
    )
    structs = task.epilogue_flags, _arrays(task), _tiling(tiling)
    return _Schedule(
        words,
        tuple(launches),
        structs,
        task.op == "grad_weight",
        (splits, count),
        abi.accumulator(task.dtype),
    )


def _strides(shape: Shape, grouped_axis: int, groups: int, swapped: bool) -> list[int]:
    """The C++ ``Strides`` of a dense array. ``swapped`` exchanges the parts of its first two axes."""
    shape = abi.five_axes(shape, 1)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(abi.AXES - 1)]
    group = shape[grouped_axis] // groups * strides[grouped_axis]
    return [group, strides[swapped], strides[not swapped], *strides[2:]]


def _arrays(task: Task) -> np.void:
    """The C++ ``Arrays``."""
    problem, op = task.problem, task.op
    x, y = (
        _strides(shape, 1, problem.groups, op == "grad_weight")
        for shape in (problem.x_shape, problem.y_shape)
    )
    w = _strides(problem.w_shape, 0, problem.groups, op != "forward")
    if op == "grad_input":
        backwards = [*w[:3], -w[3], -w[4]]
        return abi.struct(np.int64, y, backwards, x, math.prod(problem.taps) - 1, -1)
    return abi.struct(np.int64, x, *((w, y) if op == "forward" else (y, w)), 0, 1)


def _divisors(*values: int) -> Iterator[int]:
    return itertools.chain.from_iterable(map(abi.divisor, values))


def _tiling(tiling: Tiling) -> np.void:
    """The C++ ``Tiling``."""
    correlation = tiling.correlation
    return abi.struct(
        np.int32,
        *(correlation.source, correlation.taps, correlation.result, correlation.low, correlation.filters),
        *(_divisors(tiling.filters, tiling.runs), tiling.rows, _divisors(*tiling.tile_counts)),
        tiling.sheet_rows,
        _divisors(RUN * tiling.sheet_runs, *tiling.sheet_counts),
        (tiling.sheets, tiling.splits, tiling.threads),
        _divisors(RUN * (tiling.runs + tiling.sheet_runs)),
        (tiling.source_pitch, tiling.taps_pitch, tiling.source_slots),
    )
