"""Verify and time the course's ladders and layers on a GPU: ``python -m kernels_cu.course.record FILE``."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kernels_cu.bench import precompile, sweep
from kernels_cu.bench.passes import ASSERTS
from kernels_cu.bench.rig import GpuRig
from kernels_cu.bench.workloads import Case
from kernels_cu.course import bottleneck, hopper, measuring
from kernels_cu.course.ladders import LADDERS, Definition
from kernels_cu.course.machine import Machine
from kernels_cu.course.recorded import FORMAT, SHIPPED, VERSION
from kernels_cu.course.stage import fingerprint
from kernels_cu.plan import roofline
from kernels_cu.runtime.backend import Device
from kernels_cu.runtime.kernel import Kernel
from refconv.dtypes import Array

_SAMPLES = {"forward": 32, "grad_weight": 3}
_PERIOD = 1_000_003
"""Operands repeat after this many values, as drawing more is slow. A prime matches no tile, row or image."""


def _operands(ladder: Definition, machine: Machine, integers: bool) -> list[Array]:
    rng = np.random.default_rng(0)
    shapes = (ladder.x_shape, ladder.w_shape) if ladder.op == "forward" else (ladder.y_shape, ladder.x_shape)
    draw: Any = partial(rng.integers, -1, 2) if integers else rng.standard_normal
    drawn = (draw(min(math.prod(shape), _PERIOD)).astype(ladder.dtype) for shape in shapes)
    return [machine.to_device(np.resize(values, shape)) for values, shape in zip(drawn, shapes)]


def _verify(ladder: Definition, machine: Machine) -> None:
    """Small integers add up exactly in any order, so one lost term shows, and all stages must agree."""
    operands = _operands(ladder, machine, integers=True)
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
            sample=_SAMPLES[ladder.op],
        )
        result.fill(np.nan)  # A later stage may get this memory, and must not find the answer there.


def _time(ladder: Definition, machine: Machine) -> dict[str, float]:
    operands = _operands(ladder, machine, integers=False)
    label = f"{ladder.op} of {ladder.x_shape}"
    return {
        stage.name: measuring.timed(machine, f"{label}: {stage.name}", partial(stage, *operands))
        for stage in ladder.stages
    }


def _part(ladder: Definition, machine: Machine) -> dict[str, Any]:
    """One ladder's part of the file."""
    times, *others = (_time(problem, machine) for problem in ladder.problems)
    elements = sum(map(math.prod, (ladder.x_shape, ladder.w_shape, ladder.y_shape)))
    return {
        "x_shape": list(ladder.x_shape),
        "w_shape": list(ladder.w_shape),
        "dtype": ladder.dtype,
        "bytes": np.dtype(ladder.dtype).itemsize * elements,
        "flops": roofline.flops(ladder.problem, np.dtype(ladder.dtype)),
        "stages": [
            {"name": stage.name, "source_hash": fingerprint(stage.source), "microseconds": times[stage.name]}
            for stage in ladder.stages
        ],
        "sweep": [{"x_shape": list(shape), "microseconds": at} for shape, at in zip(ladder.sweep, others)],
    }


def record(
    machine: Machine,
    versions: Mapping[str, str],
    ladders: Mapping[str, Definition],
    layer: Case | None = None,
    hopper_layers: Mapping[str, Case] | None = None,
) -> dict[str, Any]:
    """The contents of the file. ``layer`` is the bottleneck. Nothing is timed until all has been verified."""
    hopper_layers = hopper_layers or {}
    with machine:
        for ladder in ladders.values():
            for problem in ladder.problems:
                _verify(problem, machine)
        if layer:
            bottleneck.verify(layer, machine)
        for case in hopper_layers.values():
            hopper.verify(case, machine)
        recording = measuring.heading(FORMAT, VERSION, repr(machine), versions)
        recording["ladders"] = {name: _part(ladder, machine) for name, ladder in ladders.items()}
        if layer:
            recording["bottleneck"] = bottleneck.measure(layer, machine)
        if hopper_layers:
            recording["hopper"] = {
                name: hopper.measure(case, machine) for name, case in hopper_layers.items()
            }
        return recording


def kernels(device: Device) -> list[Kernel]:
    """The library's dense kernels that a recording launches. They are slow to compile one by one."""
    plans = sweep.plans(bottleneck.CASE, bottleneck.LAYOUT, device)
    plans += [precompile.plan(case, hopper.LAYOUT, device) for case in hopper.LAYERS.values()]
    for case in hopper.layers_for(device).values():
        plans += itertools.chain(*hopper.variants(case, device).values())
    return list(dict.fromkeys(launch.kernel for plan in plans for launch in plan.schedule.launches))


def main(arguments: Sequence[str] | None = None) -> None:
    file, machine = measuring.file_and_gpu("record", __doc__, SHIPPED, arguments)
    rig = GpuRig()
    precompile.compile_kernels(kernels(rig.device), rig.device)
    recording = record(machine, rig.versions(), LADDERS, bottleneck.CASE, hopper.layers_for(rig.device))
    measuring.save(file, recording)


if __name__ == "__main__":
    main()
