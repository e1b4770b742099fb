"""Time the algorithms for dense problems side by side on the GPU, with im2col's copy and GEMM apart.

``section`` turns the recorded file into a part of the performance page.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from support import records, survey
from support.records import Record

from kernels_cu.algorithms.im2col import launches as im2col
from kernels_cu.bench import precompile, run, workloads
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.table import Table
from kernels_cu.bench.workloads import Case
from kernels_cu.runtime.backend import Device

FORMAT = records.Format("refconv-dense-algorithms", 1)
RECORDED = Path("results/algorithms/dense.json")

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


def all_cases() -> list[Case]:
    return workloads.select(_PROBLEMS, "float16")


def _variants(case: Case, device: Device) -> list[Case]:
    return [variant for variant in survey.variants(case, device) if variant.algorithm != "auto"]


def _measure(operands: Operands, integers: Operands | None, rig: Rig) -> dict[str, Any]:
    """A wrong result raises ``AssertionError``."""
    case = operands.case
    if integers:
        run.verify_exactly(replace(integers, case=case), compute=Operands.poisoned_result)
    else:
        run.verify(operands, compute=Operands.poisoned_result)
    call = operands.call()
    extra_bytes = rig.extra_bytes(call)
    us = rig.one_call_microseconds(call)
    single_call = us > _LONG_CALL_US
    times = {"us": us if single_call else rig.microseconds(call)}
    plan = precompile.plan(case, _LAYOUT, rig.device)
    if isinstance(plan.schedule, im2col.ChunkedSchedule):
        # The products go first, while the pool's memory still holds a real matrix for them.
        parts = {"gemm_us": plan.schedule.only_products(), "copy_us": plan.schedule.only_copies()}
        for key, part in parts.items():
            times[key] = (
                rig.microseconds(operands.planned_call(replace(plan, schedule=part))) if part.steps else 0
            )
    rounded = {key: round(value, 2) for key, value in times.items()}
    return {**rounded, "single_call": single_call, "extra_bytes": extra_bytes}


def record(cases: Sequence[Case], rig: Rig, file: Path) -> None:
    """The file is written after every case, so a run that is cut short keeps what it measured."""
    head = records.gpu_head(rig, None) | {"planned": len(cases)}
    measured = []
    for case in cases:
        operands = Operands.random(rig.xp, case, _LAYOUT)
        integers = Operands.random(rig.xp, case, _LAYOUT, integers=True) if case.op == "grad_weight" else None
        algorithms = {
            variant.algorithm: _measure(replace(operands, case=variant), integers, rig)
            for variant in _variants(case, rig.device)
        }
        described = {
            key: getattr(case, key) for key in ("suite", "name", "op", "dtype", "x_shape", "w_shape")
        }
        measured.append({**described, "layout": _LAYOUT, "options": case.options, "algorithms": algorithms})
        FORMAT.write(file, head, measured)


def side_by_side(recording: Record) -> Table:
    names = dict.fromkeys(name for case in recording["cases"] for name in case["algorithms"])
    rows = []
    for case in recording["cases"]:
        measured = [case["algorithms"].get(name) for name in names]
        times = (f"{item['us']:,.1f}" if item else "-" for item in measured)
        sizes = (f"{item['extra_bytes'] / 1e6:,.1f}" if item else "-" for item in measured)
        rows.append([case["name"], case["op"], *times, *sizes])
    header = ["problem", "pass", *(f"{name} {unit}" for unit in ("us", "MB") for name in names)]
    return Table(header, rows, text_columns=2)


def split(recording: Record) -> Table:
    rows = []
    for case in recording["cases"]:
        whole, copy, gemm = (case["algorithms"]["im2col"][key] for key in ("us", "copy_us", "gemm_us"))
        times = (f"{us:,.1f}" for us in (whole, copy, gemm))
        rows.append(
            [case["name"], case["op"], "copy" if copy > gemm else "GEMM", *times, f"{copy / gemm:.2f}x"]
        )
    return Table(
        ["problem", "pass", "costs more", "whole", "copy", "GEMM", "copy / GEMM"], rows, text_columns=3
    )


def section(docs: Path) -> str:
    recording = FORMAT.load(docs / RECORDED)
    return "\n\n".join(
        [
            f"{len(recording['cases'])} of {recording['planned']} cases were measured, on "
            f"{records.machine(recording)}. {records.download(RECORDED)}.",
            "Time and extra memory:",
            side_by_side(recording).markdown(),
            "Where `im2col` spends its time, in microseconds:",
            split(recording).markdown(),
        ]
    )


def main(arguments: Sequence[str] | None = None) -> None:
    began = time.perf_counter()
    file, rig = survey.start_without_peer(__doc__, RECORDED, arguments)
    cases = all_cases()
    work = [variant for case in cases for variant in _variants(case, rig.device)]
    precompile.fill_cache(work, [_LAYOUT], rig.device)
    print(f"Compiled at {time.perf_counter() - began:.0f} s.", file=sys.stderr)
    record(cases, rig, file)
    print(f"Measured at {time.perf_counter() - began:.0f} s.", file=sys.stderr)
    print(side_by_side(FORMAT.load(file)).text(), split(FORMAT.load(file)).text(), sep="\n\n")


if __name__ == "__main__":
    main()
