"""Time ``"auto"`` beside ``"fastest"`` on the suite ``random``, and as filters grow by one tap."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernels_cu.bench import harness, precompile, random_problems, turns, workloads
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.storage import Format, Record
from kernels_cu.bench.workloads import LAYOUTS, Case
from kernels_cu.engine import fastest
from refconv.passes import PASSES

FORMAT = Format("refconv-choice", 1)
MOST_TAPS = 129
SWEEPS = {
    "a signal": ((1, 1, 2**22), tuple(PASSES)),
    "an image": ((1, 1, 2048, 2048), tuple(PASSES)),
    "depthwise 1D": ((16, 64, 8192), ("forward",)),
    "depthwise 2D": ((8, 32, 128, 128), ("forward",)),
}


def _sweeps() -> Iterator[tuple[Case, str]]:
    for name, (x_shape, passes) in SWEEPS.items():
        for op, taps in itertools.product(passes, range(1, MOST_TAPS + 1)):
            w_shape, geometry = (x_shape[1], 1, *[taps] * (len(x_shape) - 2)), {"groups": x_shape[1]}
            yield (
                Case("sweep", name, op, "float32", x_shape, w_shape, {**geometry, "padding": "same"}),
                LAYOUTS[0],
            )


def time_case(work: tuple[Case, str]) -> Record:
    (case, layout), rig = work, turns.rig()
    own, raced = precompile.plan(case, layout, rig.device), replace(case, algorithm="fastest")
    variants = [case] if case.suite == "sweep" else [case, raced]
    others = (
        fastest.contenders(*precompile.described(raced, layout, rig.device), None) if variants[1:] else []
    )
    with turns.turn([own, *others]):
        operands = Operands.random(rig.xp, case, layout)
        us = {
            one.algorithm: round(rig.microseconds(replace(operands, case=one).call()), 1) for one in variants
        }
    head = harness.described(case, "suite", "name", "op")
    return {**head, "taps": case.w_shape[-1], "layout": layout, "chosen": own.algorithm, "us": us}


def main(arguments: Sequence[str] | None = None) -> Record:
    file, rig = harness.start(harness.command_line(__doc__), arguments)
    work = [*itertools.product(workloads.select([random_problems.SUITE]), LAYOUTS), *_sweeps()]
    recording = {**harness.heading(rig), "cases": list(turns.each(time_case, work, repeats=5))}
    FORMAT.write(file, recording)
    return recording
