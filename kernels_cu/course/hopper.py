"""Variants of the library's implicit GEMM, from ``mma.sync`` to the Hopper kernel as ``"auto"`` runs it."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

from kernels_cu.algorithms.implicit_gemm import hopper_gemm
from kernels_cu.algorithms.implicit_gemm import launches as implicit_gemm
from kernels_cu.algorithms.implicit_gemm.gemm_problem import Product
from kernels_cu.algorithms.implicit_gemm.hopper_gemm import HopperTile, HopperTiling
from kernels_cu.bench import precompile, sweep
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.workloads import Case
from kernels_cu.course import bottleneck, measuring
from kernels_cu.course.ladders import LADDERS
from kernels_cu.course.machine import Machine
from kernels_cu.dispatch.planner import Plan
from kernels_cu.plan import roofline
from kernels_cu.runtime.backend import Device
from kernels_cu.runtime.kernel import Launch

H100 = Device(roofline.H100, "sm_90", 132, 80 << 30)
"""Enough to plan for one on any machine."""
LAYOUT = "channels_last"

_DENSE = LADDERS["dense_forward"].problem
LAYERS = {
    "3x3": Case("course", "dense_3x3", "forward", "float16", _DENSE.x_shape, _DENSE.w_shape, {"padding": 1}),
    "1x1": replace(bottleneck.CASE, epilogue=()),
}
"""The dense ladder's layer, and the bottleneck's bare product."""

_SHALLOW = HopperTile(rows=128, columns=128, consumers=2, stages=2, blocks=1)
_DEEP = _SHALLOW._replace(stages=6)


class _BlockForEachTile(HopperTiling):
    """The same kernel, not persistent: each block's loop over tiles ends after one."""

    @property
    def grid(self) -> int:
        return self.tiles


def layers_for(device: Device) -> Mapping[str, Case]:
    """Those that this device can record."""
    return LAYERS if device.has_wgmma else {}


def _product(case: Case, device: Device) -> Product:
    task = precompile.plan(case, LAYOUT, device).task
    return hopper_gemm.product_of(task.op, task.problem, task.dtype)


def tilings(case: Case, device: Device) -> list[HopperTiling]:
    """The Hopper kernel's choices for this layer. The first has the lowest estimated cost."""
    return sorted(hopper_gemm.candidates(_product(case, device), device), key=lambda tiling: tiling.cycles)


def launch_of(plan: Plan) -> Launch:
    """These layers need no packing, so a call is one launch."""
    (launch,) = plan.schedule.launches
    return launch


def variants(case: Case, device: Device) -> dict[str, list[Plan]]:
    """In order, each with one change from the last. Of a variant's plans, the fastest is recorded."""
    plans, product = sweep.plans(case, LAYOUT, device), _product(case, device)
    own = plans[0]

    def planned(kind: type[HopperTiling], tile: HopperTile) -> list[Plan]:
        tiling = kind(product, tile, device, product.most_steps)
        return [replace(own, schedule=implicit_gemm.schedule_with(own.task, tiling))]

    return {
        "mma_sync": [plan for plan in plans if launch_of(plan).kernel.filename == "implicit_gemm.cu"],
        "wgmma_tma": planned(_BlockForEachTile, _SHALLOW),
        "deep_ring": planned(_BlockForEachTile, _DEEP),
        "persistent": planned(HopperTiling, _DEEP),
        "chosen_tile": [own],
    }


def verify(case: Case, machine: Machine) -> None:
    """On small integers, all variants must agree exactly."""
    operands = measuring.verified_integers(case, LAYOUT, machine)
    expected = operands.result()
    for name, plans in variants(case, machine.device).items():
        for plan in plans:
            if not (operands.poisoned_result(plan) == expected).all():
                raise AssertionError(f"{name} disagrees with the plain call: {plan.schedule.tile}")


def measure(case: Case, machine: Machine) -> dict[str, Any]:
    """This layer's part of a recording."""
    operands = Operands.random(machine.array_module, case, LAYOUT)

    def timed(name: str, plan: Plan) -> dict[str, Any]:
        tile = plan.schedule.tile
        time = measuring.timed(machine, f"{case.name}: {name}, {tile}", operands.planned_call(plan))
        return {"name": name, "tile": tile, "blocks": launch_of(plan).grid[0], "microseconds": time}

    return {
        **measuring.work(case, LAYOUT),
        "variants": [
            min((timed(name, plan) for plan in plans), key=itemgetter("microseconds"))
            for name, plans in variants(case, machine.device).items()
        ],
    }


def excerpt(mark: str, path: str = "hopper_gemm.cu") -> str:
    """The first definition, at any depth, whose first line has ``mark``, with the comment above it."""
    lines = (Path(hopper_gemm.__file__).with_name(Path(path).name)).read_text(encoding="utf-8").splitlines()
    first = next((number for number, line in enumerate(lines) if mark in line), None)
    if first is None:
        raise ValueError(f"{path} does not contain {mark!r}")
    closing = " " * (len(lines[first]) - len(lines[first].lstrip())) + "}"
    last = next(number for number in range(first, len(lines)) if lines[number].startswith(closing))
    while lines[first - 1].lstrip().startswith(("//", "template")):
        first -= 1
    return textwrap.dedent("\n".join(lines[first : last + 1]))
