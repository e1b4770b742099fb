"""Verify and time the course's ladders. The course hands its stage kernels to this study."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from kernels_cu.bench import harness
from kernels_cu.bench.passes import ASSERTS
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.storage import Format, Record
from kernels_cu.bench.studies import dense_layers
from kernels_cu.bench.workloads import Case
from kernels_cu.plan import roofline
from kernels_cu.runtime import context
from refconv.arguments import Layout, Shape
from refconv.dtypes import Array
from refconv.problem import ConvProblem

FORMAT = Format("refconv-ladders", 1)
_PERIOD = 1_000_003
"""Operands repeat after this many values, as drawing more is slow. A prime matches no tile, row or image."""


class Stage(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def source(self) -> str: ...

    def __call__(self, first: Array, second: Array) -> Array: ...


S = TypeVar("S", bound=Stage)


class Definition(NamedTuple, Generic[S]):
    """A ladder's stages, and the problem that they are timed on."""

    op: str
    stages: tuple[S, ...]
    x_shape: Shape
    w_shape: Shape
    padding: int
    groups: int
    dtype: str = "float32"
    layout: Layout = "channels_first"
    sweep: tuple[Shape, ...] = ()
    """More shapes of ``x``, on which the stages are verified and timed too."""

    @property
    def problem(self) -> ConvProblem:
        return ConvProblem.from_shapes(
            self.x_shape, self.w_shape, padding=self.padding, groups=self.groups, layout=self.layout
        )

    @property
    def y_shape(self) -> Shape:
        batch, channels, *size = self.problem.y_shape
        return (batch, channels, *size) if self.layout == "channels_first" else (batch, *size, channels)

    @property
    def problems(self) -> list[Definition[S]]:
        """This ladder at ``x_shape``, and then at each shape of the sweep."""
        return [self._replace(x_shape=shape, sweep=()) for shape in (self.x_shape, *self.sweep)]


def _operands(ladder: Definition[S], integers: bool) -> list[Array]:
    rng = np.random.default_rng(0)
    shapes = (ladder.x_shape, ladder.w_shape) if ladder.op == "forward" else (ladder.y_shape, ladder.x_shape)
    draw: Any = partial(rng.integers, -1, 2) if integers else rng.standard_normal
    drawn = (draw(min(math.prod(shape), _PERIOD)).astype(ladder.dtype) for shape in shapes)
    return [context.backend_for(()).upload(np.resize(values, shape)) for values, shape in zip(drawn, shapes)]


def _verify(ladder: Definition[S]) -> None:
    """Small integers add up exactly in any order, so one lost term shows, and all stages must agree."""
    operands = _operands(ladder, integers=True)
    result_shape = () if ladder.op == "forward" else (ladder.w_shape,)
    integers = [operand.astype(np.int8) for operand in operands]
    expected = ladder.stages[-1](*operands)
    for stage in ladder.stages:
        result = stage(*operands)
        if not (result == expected).all():
            raise AssertionError(f"the stage {stage.name} disagrees with the library")
        ASSERTS[ladder.op](
            result,
            *integers,
            *result_shape,
            padding=ladder.padding,
            groups=ladder.groups,
            layout=ladder.layout,
            accumulate="int64",
            sample=harness.SAMPLES[ladder.op],
        )
        result.fill(np.nan)  # A later stage may get this memory, and must not find the answer there.


def _time(ladder: Definition[S], rig: Rig) -> dict[str, float]:
    operands = _operands(ladder, integers=False)
    label = f"{ladder.op} of {ladder.x_shape}"
    return {
        stage.name: harness.timed(rig, f"{label}: {stage.name}", partial(stage, *operands))
        for stage in ladder.stages
    }


def _part(ladder: Definition[S], rig: Rig) -> Record:
    """One ladder's part of the file."""
    times, *others = (_time(problem, rig) for problem in ladder.problems)
    elements = sum(map(math.prod, (ladder.x_shape, ladder.w_shape, ladder.y_shape)))
    return {
        "x_shape": list(ladder.x_shape),
        "w_shape": list(ladder.w_shape),
        "dtype": ladder.dtype,
        "bytes": np.dtype(ladder.dtype).itemsize * elements,
        "flops": roofline.flops(ladder.problem, np.dtype(ladder.dtype)),
        "stages": [
            {
                "name": stage.name,
                "source_hash": harness.fingerprint(stage.source),
                "microseconds": times[stage.name],
            }
            for stage in ladder.stages
        ],
        "sweep": [{"x_shape": list(shape), "microseconds": at} for shape, at in zip(ladder.sweep, others)],
    }


def record(
    rig: Rig,
    ladders: Mapping[str, Definition[S]],
    bottleneck: dense_layers.Bottleneck | None = None,
    hopper_layers: Mapping[str, Case] | None = None,
) -> Record:
    """The contents of the file. Nothing is timed until everything has been verified."""
    layers = hopper_layers or {}
    for ladder in ladders.values():
        for problem in ladder.problems:
            _verify(problem)
    if bottleneck:
        bottleneck.verify(rig)
    for case in layers.values():
        dense_layers.verify(case, dense_layers.hopper_variants(case, rig.device), rig)
    recording = harness.heading(rig)
    recording["ladders"] = {name: _part(ladder, rig) for name, ladder in ladders.items()}
    if bottleneck:
        recording["bottleneck"] = bottleneck.measure(rig)
    if layers:
        recording["hopper"] = {name: dense_layers.measure_hopper(case, rig) for name, case in layers.items()}
    return recording
