"""Verify and time every tile that an algorithm has for one case."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kernels_cu.bench import harness, precompile
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.table import Table
from kernels_cu.bench.workloads import Case
from kernels_cu.dispatch import planner
from kernels_cu.plan import roofline
from kernels_cu.plan.steps import Plan
from kernels_cu.runtime import devices
from kernels_cu.runtime.devices import Device
from refconv import memory


class Trial(NamedTuple):
    plan: Plan
    mark: str
    """``"auto"`` on the algorithm's own choice, or ``"default"`` if "auto" takes another algorithm."""
    us: float | None
    failure: str | None = None


def plans(case: Case, layout: str, device: Device) -> list[Plan]:
    """A plan for each candidate of the case's algorithm. The first is the public call's."""
    own = precompile.plan(case, layout, device)
    routes = planner.routes(*precompile.described(replace(case, algorithm=own.algorithm), layout, device))
    return list(next(way for way in routes if way.simplified == own.simplified).plans())


def measure(case: Case, layout: str, rig: Rig) -> Iterator[Trial]:
    """A tile whose result is wrong gets no time."""
    own, *others = plans(case, layout, rig.device)
    automatic = precompile.plan(replace(case, algorithm="auto"), layout, rig.device).algorithm
    operands = Operands.random(rig.xp, case, layout)
    check = harness.checker(operands)
    for plan in (own, *others):
        mark = "" if plan is not own else "auto" if own.algorithm == automatic else "default"
        try:
            check(partial(Operands.poisoned_result, plan=plan))
        except AssertionError as failure:
            yield Trial(plan, mark, None, str(failure))
        else:
            yield Trial(plan, mark, rig.microseconds(operands.planned_call(plan)))


def table(trials: Iterable[Trial]) -> Table:
    """The fastest comes first."""
    ordered = sorted(trials, key=lambda trial: (trial.us is None, trial.us))
    best = ordered[0].us
    rows = [
        [
            mark,
            plan.tile,
            f"{us:,.1f}" if us else "WRONG",
            f"{us / best:.2f}x" if us and best else "-",
            memory.format_bytes(plan.workspace_bytes),
        ]
        for plan, mark, us, _ in ordered
    ]
    return Table(["", "tile", "us", "over best", "workspace"], rows, text_columns=2)


def text(case: Case, layout: str, device: Device, trials: list[Trial]) -> str:
    plan = trials[0].plan
    peaks, whose = devices.peaks_for(device)
    rate = peaks.arithmetic(np.dtype(case.dtype), case.precision)
    floor, bound = roofline.floor(case.bytes, case.flops, peaks.memory, rate)
    lines = [
        f"{case.suite}/{case.name} {case.dtype} ({case.precision}) {case.op}, {layout}: {plan.algorithm}",
        table(trials).text(),
        f"The floor is {floor:,.1f} us, bound by {bound}, at the rates of {whose}.",
    ]
    if plan.copies:
        lines.append("Every time includes the copies that the arrays need for this algorithm.")
    if len(trials) == 1:
        lines.append(f"{plan.algorithm} offers no other tile for this problem.")
    lines += [f"WRONG RESULT with {trial.plan.tile}: {trial.failure}" for trial in trials if trial.failure]
    return "\n".join(lines)
