"""Plan a program: fuse its passes, give them buffers, and cut up what no kernel takes whole.

Every array here is real, with one more axis at its end. That has size 2 for complex data, and otherwise 1.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kernels_cu.algorithms.separable.launches import Job, memory_order
from kernels_cu.algorithms.separable.passes import PLAIN, Combination, Pass, Reach
from kernels_cu.ndimage import large_filters
from kernels_cu.ndimage.programs import WEIGHTS, Program, Stage, real_dtype
from kernels_cu.ops import elementwise
from kernels_cu.plan.indexing import AXES, SPATIAL_AXES, WARP
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Plan, Step
from kernels_cu.runtime.devices import Device
from refconv.dtypes import DType

_ALL = slice(None)
_IDENTITY = Pass(None, ())


def plan(program: Program, device: Device, input: Placement, output: Placement, overlaps: bool) -> Plan:
    """With ``overlaps``, the output may share memory with the input or the weights."""
    x, y = _as_real(input), _as_real(output)
    steps: list[Step] = []
    if y.size:
        planner = _Planner(program, device)
        if not x.is_aligned:
            aligned = _scratch("aligned input", x, x.dtype)
            steps += _copy(x, aligned)
            x = aligned
        work = list(planner.terms(x, y))
        operands = {input.buffer, *(() if program.has_table else WEIGHTS)}
        if overlaps and _overwrites(work, operands, output.buffer):
            apart = _scratch("output", y, y.dtype)
            work = [*planner.terms(x, apart), *planner.move(apart, y)]
        steps += work
    return Plan(tuple(steps), output, "separable")


def _as_real(array: Placement) -> Placement:
    real = real_dtype(array.dtype)
    shape, strides = (*array.shape, array.dtype.itemsize // real.itemsize), (*array.strides, real.itemsize)
    return replace(array, shape=shape, dtype=real, strides=strides)


def _cut(array: Placement, axis: int, start: int, stop: int) -> Placement:
    return array[tuple(slice(start, stop) if other == axis else _ALL for other in range(array.ndim))]


def _at(array: Placement, axis: int, index: int) -> Placement:
    """One place along an axis, without that axis."""
    return _cut(array, axis, index, index + 1).transpose(*(n for n in range(array.ndim) if n != axis))


def _parts(array: Placement) -> list[Placement]:
    """The real part, and the imaginary part if there is one."""
    return [_cut(array, array.ndim - 1, part, part + 1) for part in range(array.shape[-1])]


def _scratch(role: str, like: Placement, dtype: DType) -> Placement:
    return like.like(f"{role}, {dtype} {like.shape}", dtype)


def _copy(source: Placement, destination: Placement) -> Iterator[Step]:
    if source.ndim <= AXES:
        yield from elementwise.copy(source, destination)
        return
    axis = source.shape.index(min(source.shape))
    for index in range(source.shape[axis]):
        yield from _copy(_at(source, axis, index), _at(destination, axis, index))


def _overwrites(steps: Sequence[Step], operands: set[str], output: str) -> bool:
    """Whether an operand is still read once the output is written."""
    uses = [{each.buffer for each in step.arguments if isinstance(each, Placement)} for step in steps]
    first = next(number for number, used in enumerate(uses) if output in used)
    return any(operands & used for used in uses[first:])


@dataclass(frozen=True)
class _Planner:
    program: Program
    device: Device

    def terms(self, x: Placement, y: Placement) -> Iterator[Step]:
        terms, is_magnitude = self.program.terms, self.program.is_magnitude
        constants = self.program.constant.real, self.program.constant.imag
        for number, stages in enumerate(terms):
            combination = Combination(is_magnitude, number > 0, is_magnitude and number == len(terms) - 1)
            chain = [stage[0] for stage in stages]
            if any(len(stage) > 1 for stage in stages):
                yield from self._complex_chain(_parts(x), _parts(y), stages, constants)
            elif x.shape[-1] == 1 or constants[0] == constants[1]:  # The parts are two channels.
                yield from self._chain(x, y, chain, constants[0], combination)
            else:
                for source, target, constant in zip(_parts(x), _parts(y), constants):
                    yield from self._chain(source, target, chain, constant, combination)

    def move(self, x: Placement, y: Placement) -> Iterator[Step]:
        """Copy results. A pass of one tap is faster than the general copy, but would round an int64."""
        return (
            _copy(x, y)
            if x.dtype.kind in "iu" and x.dtype.itemsize == 8
            else self._pass(x, y, _IDENTITY, 0.0, PLAIN)
        )

    def _complex_chain(
        self, x: list[Placement], y: list[Placement], stages: Sequence[Stage], constants: Sequence[float]
    ) -> Iterator[Step]:
        """(a + bi)(c + di) is ac - bd + (ad + bc)i, so a stage is up to four real passes."""
        for left, stage in zip(reversed(range(len(stages))), stages):
            count = min(len(x) + len(stage) - 1, 2)
            targets = [_scratch(f"part {n} of {left % 2}", y[n], y[n].dtype) for n in range(count)]
            targets = targets if left else y
            written = set()
            for i, (source, constant) in enumerate(zip(x, constants)):
                for j, part in enumerate(stage):
                    signed, target = part._replace(scale=-1.0) if i + j == 2 else part, targets[(i + j) % 2]
                    combination = Combination(adds=target in written)
                    yield from self._pass(source, target, signed, constant, combination)
                    written.add(target)
            x = targets

    def _chain(
        self, x: Placement, y: Placement, chain: list[Pass], constant: float, combination: Combination
    ) -> Iterator[Step]:
        """The launches alternate between one temporary and y, so that the last one writes y."""
        if not chain and combination == PLAIN and len(self.program.terms) == 1 and x.dtype == y.dtype:
            yield from _copy(x, y)
            return
        if self.program.commutes:
            order = memory_order(y)
            chain = sorted(chain, key=lambda each: [order.index(reach.axis) for reach in each.reaches])
        groups = self._fused(x, y, chain or [_IDENTITY])
        buffers = [_scratch("between passes", y, y.dtype), y]
        if combination.adds:  # y holds the earlier terms.
            buffers[1] = _scratch("between more passes", y, y.dtype)
        for left, group in zip(reversed(range(len(groups))), groups):
            target, last = (buffers[1 - left % 2], PLAIN) if left else (y, combination)
            if len(group) == 1:
                yield from self._pass(x, target, group[0], constant, last)
            else:
                steps = self._job(x, target, group, constant, last).steps()
                assert steps, "a temporary has y's order of axes, so it fuses as y does"
                yield from steps
            x = target

    def _fused(self, x: Placement, y: Placement, chain: list[Pass]) -> list[tuple[Pass, ...]]:
        """The passes of each launch. Only one group fuses, because it must include the contiguous axis."""
        alone: list[tuple[Pass, ...]] = [(each,) for each in chain]
        for count in 3, 2:
            for first in range(len(chain) - count + 1):
                group = tuple(chain[first : first + count])
                if self._job(y if first else x, y, group, 0.0, PLAIN).steps():
                    return [*alone[:first], group, *alone[first + count :]]
        return alone

    def _job(
        self, x: Placement, y: Placement, passes: tuple[Pass, ...], constant: float, combination: Combination
    ) -> Job:
        return Job(x, y, passes, self.program.sums, constant, self.device, combination)

    def _pass(
        self, x: Placement, y: Placement, whole: Pass, constant: float, combination: Combination
    ) -> Iterator[Step]:
        """One filter of any rank and size."""
        job = self._job(x, y, (_trimmed(whole, y),), constant, combination)
        if steps := large_filters.steps(job) or _steps(job):
            yield from steps
            return
        total = _scratch("sum of pieces", y, self.program.sums)
        yield from self._pieces(replace(job, y=total, passes=(job.passes[0]._replace(scale=1.0),)), False)
        yield from self._pass(total, y, _IDENTITY._replace(scale=whole.scale), constant, combination)

    def _pieces(self, job: Job, adds: bool) -> Iterator[Step]:
        """Add up a filter in pieces: 3D ones if it has more axes, and halves if it fills shared memory."""
        job = replace(job, combination=Combination(adds=adds))
        if steps := _steps(job):
            yield from steps
            return
        (whole,) = job.passes
        w, reaches = whole.w, whole.reaches
        if len(reaches) > SPATIAL_AXES:
            shifted, first = _scratch(f"shifted along {reaches[0].axis}", job.y, job.sums), reaches[0]
            for tap in range(first.taps):
                shift = Pass(None, (first._replace(taps=1, low=first.low - tap),))
                yield from self._pieces(replace(job, y=shifted, passes=(shift,)), False)
                rest = whole._replace(w=w and _at(w, 0, tap), reaches=reaches[1:])
                yield from self._pieces(replace(job, x=shifted, passes=(rest,)), adds or tap > 0)
            return
        number, longest = max(enumerate(reaches), key=lambda item: item[1].taps)
        for start, stop in (0, longest.taps // 2), (longest.taps // 2, longest.taps):
            half = longest._replace(taps=stop - start, low=longest.low - start)
            halved = (*reaches[:number], half, *reaches[number + 1 :])
            piece = whole._replace(w=w and _cut(w, number, start, stop), reaches=halved)
            yield from self._pieces(replace(job, passes=(piece,)), adds or start > 0)


def _steps(job: Job) -> tuple[Step, ...] | None:
    return job.steps() if len(job.passes[0].reaches) <= SPATIAL_AXES else None


def _trimmed(whole: Pass, y: Placement) -> Pass:
    """Without the axes of one tap, which are batch axes. The kernels need one axis, so one may be added."""
    kept = [number for number, reach in enumerate(whole.reaches) if reach.taps > 1]
    w = whole.w and whole.w.transpose(*kept)
    if kept:
        return whole._replace(w=w, reaches=tuple(whole.reaches[number] for number in kept))
    axis = max(reversed(memory_order(y)), key=lambda axis: min(y.shape[axis], WARP))
    return whole._replace(w=w and w[None], reaches=(Reach(axis, 1, 0, "replicate"),))
