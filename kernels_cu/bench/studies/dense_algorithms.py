"""Time the algorithms for dense problems side by side on the GPU, with im2col's copy and GEMM apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kernels_cu.algorithms.im2col.steps import multiplies
from kernels_cu.bench import harness, precompile, workloads
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.storage import Format, Record
from kernels_cu.bench.workloads import Case
from kernels_cu.runtime.devices import Device

FORMAT = Format("refconv-dense-algorithms", 1)

_LAYOUT = "channels_last"
_PROBLEMS = (
    "pointwise_fused/bottleneck_64to256_56x56",
    "dense2d/stem_k7s2",
    "dense2d/resnet_k3_64x56x56",
    "dense2d/resnet_k3_512x7x7",
    "dense2d/resnext_g32_128x56x56",
    "dense3d/unet_32x64x64x64",
)
_LONG_CALL_US = 20_000
"""A call that takes longer is timed once."""


def _variants(case: Case, device: Device) -> list[Case]:
    return [variant for variant in harness.variants(case, device) if variant.algorithm != "auto"]


def _measure(operands: Operands, integers: Operands | None, rig: Rig) -> dict[str, Any]:
    """A wrong result raises ``AssertionError``."""
    case = operands.case
    if integers:
        harness.verify_exactly(replace(integers, case=case), compute=Operands.poisoned_result)
    else:
        harness.verify(operands, compute=Operands.poisoned_result)
    call = operands.call()
    extra_bytes = rig.extra_bytes(call)
    us = rig.one_call_microseconds(call)
    single_call = us > _LONG_CALL_US
    times = {"us": us if single_call else rig.microseconds(call)}
    if case.algorithm == "im2col":
        plan = precompile.plan(case, _LAYOUT, rig.device)
        # The products go first, while the pool's memory still holds a real matrix for them.
        for key, products in (("gemm_us", True), ("copy_us", False)):
            steps = tuple(step for step in plan.steps if multiplies(step) == products)
            times[key] = rig.microseconds(operands.planned_call(replace(plan, steps=steps))) if steps else 0
    rounded = {key: round(value, 2) for key, value in times.items()}
    return {**rounded, "single_call": single_call, "extra_bytes": extra_bytes}


def measure(case: Case, rig: Rig) -> Record:
    operands = Operands.random(rig.xp, case, _LAYOUT)
    integers = Operands.random(rig.xp, case, _LAYOUT, integers=True) if case.op == "grad_weight" else None
    algorithms = {
        variant.algorithm: _measure(replace(operands, case=variant), integers, rig)
        for variant in _variants(case, rig.device)
    }
    head = harness.described(case, "suite", "name", "op", "dtype", "x_shape", "w_shape", "options")
    return {**head, "layout": _LAYOUT, "algorithms": algorithms}


def main(arguments: Sequence[str] | None = None) -> Record:
    file, rig = harness.start(harness.command_line(__doc__), arguments)
    cases = workloads.select(_PROBLEMS, "float16")
    precompile.compile_all(
        [(one, _LAYOUT) for case in cases for one in _variants(case, rig.device)], rig.device
    )
    head = harness.heading(rig) | {"planned": len(cases)}
    return harness.keep(FORMAT, file, head, (measure(case, rig) for case in cases))
