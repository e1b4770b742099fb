"""Ways to run a 1x1 layer with a bias, a residual and a ReLU: fused, in each of its tiles, and unfused."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from kernels_cu.api.raw_kernel import RawKernel
from kernels_cu.bench import sweep
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.workloads import Case, select
from kernels_cu.course import measuring
from kernels_cu.course.machine import Machine
from kernels_cu.course.stage import fingerprint, require
from kernels_cu.plan.abi import INT_LIMIT, ceil_div
from kernels_cu.runtime import context
from refconv.dtypes import FLOAT16, Array

(CASE,) = select(["pointwise_fused/bottleneck_64to256_56x56"], "float16")
LAYOUT = "channels_last"
SOURCE = Path(__file__).with_name("stages") / "bottleneck_unfused.cu"
_VECTOR, _THREADS = 8, 256


@cache
def _kernel(name: str) -> RawKernel:
    return RawKernel(SOURCE.read_text(encoding="utf-8"), name, filename=SOURCE.name)


def epilogue_steps(y: Array, bias: Array, residual: Array) -> dict[str, Callable[[], None]]:
    """The launches that finish a channels-last float16 ``y`` in place, in order."""
    require("y", y, FLOAT16, "NHWK")
    require("bias", bias, FLOAT16, "K", y.shape[-1:])
    require("residual", residual, FLOAT16, "NHWK", y.shape)
    if bias.size % _VECTOR or y.size >= INT_LIMIT:
        raise ValueError(
            f"y has shape {y.shape}; expected filters in multiples of 8, and under 2**31 elements"
        )
    vectors = y.size // _VECTOR
    launch = ceil_div(vectors, _THREADS), _THREADS
    return {
        "bias": partial(_kernel("add"), *launch, (y, bias, vectors, bias.size // _VECTOR)),
        "residual": partial(_kernel("add"), *launch, (y, residual, vectors, vectors)),
        "relu": partial(_kernel("relu"), *launch, (y, vectors)),
    }


def _product(operands: Operands) -> Callable[[], Array]:
    """The library's call, without the epilogue."""
    return replace(operands, case=replace(operands.case, epilogue=())).call()


def _unfused(operands: Operands) -> Array:
    y = _product(operands)()
    for step in epilogue_steps(y, operands.arrays["bias"], operands.arrays["residual"]).values():
        step()
    return y


def verify(case: Case, machine: Machine) -> None:
    """Small integers survive the rounding between kernels, so all ways must agree exactly."""
    operands = measuring.verified_integers(case, LAYOUT, machine)
    expected = operands.result()
    if not (_unfused(operands) == expected).all():
        raise AssertionError("the unfused kernels disagree with the fused call")
    for plan in sweep.plans(case, LAYOUT, context.backend_for((expected,)).device):
        if not (operands.poisoned_result(plan) == expected).all():
            raise AssertionError(f"this tile disagrees with the fused call: {plan.schedule.tile}")


def measure(case: Case, machine: Machine) -> dict[str, Any]:
    """This layer's part of a recording."""

    def timed(name: str, function: Callable[[], object]) -> float:
        return measuring.timed(machine, f"{case.name}: {name}", function)

    operands = Operands.random(machine.array_module, case, LAYOUT)
    y = _product(operands)()
    steps = {"product": _product(operands), **epilogue_steps(y, *map(operands.arrays.get, case.addends))}
    plans = sweep.plans(case, LAYOUT, context.backend_for((y,)).device)
    return {
        **measuring.work(case, LAYOUT),
        "source_hash": fingerprint(SOURCE.read_text(encoding="utf-8")),
        "fused": timed("fused", operands.call()),
        "unfused": timed("unfused", partial(_unfused, operands)),
        "steps": {name: timed(name, step) for name, step in steps.items()},
        "tiles": [
            {
                "tile": plan.schedule.tile,
                "microseconds": timed(plan.schedule.tile, operands.planned_call(plan)),
            }
            for plan in plans
        ],
    }
