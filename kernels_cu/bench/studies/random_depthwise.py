"""Time ``algorithm="auto"`` against each algorithm and PyTorch, on random depthwise problems.

None of the problems is in a suite, so they show how the choice of algorithm holds up on irregular shapes.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernels_cu.bench import harness, peers, precompile
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.storage import Format, Record
from kernels_cu.bench.workloads import LAYOUTS, Case
from refconv.passes import PASSES

FORMAT = Format("refconv-random-depthwise", 1)
SEED = 0

# Taps, stride, dilation, channel multiplier and padding. Kernels are compiled for each, so there are few.
_FILTERS: list[tuple[tuple[int, ...], int, int, int, int | str]] = [
    ((3,), 1, 1, 1, "causal"),
    ((7,), 2, 1, 1, 3),
    ((15,), 1, 1, 1, 7),
    ((3, 3), 1, 1, 1, 1),
    ((3, 3), 2, 1, 2, 1),
    ((3, 3), 1, 2, 1, 2),
    ((5, 5), 1, 1, 2, 2),
    ((5, 5), 2, 1, 1, 2),
    ((7, 7), 1, 1, 1, 3),
    ((9, 9), 1, 1, 1, 4),
    ((3, 3, 3), 1, 1, 1, 1),
    ((3, 3, 3), 2, 1, 1, 1),
]
_CHANNELS = [1, 2, 3, 5, 8, 13, 24, 37, 64, 100, 161, 256, 515, 768]
_BATCHES = [1, 1, 1, 2, 3, 7, 16, 33]
_SIDES = {1: (17, 20_000), 2: (7, 400), 3: (5, 64)}


def problems(count: int = 100, elements: tuple[int, int] = (50_000, 20_000_000)) -> list[tuple[Case, str]]:
    """The forward case and the layout of each problem. ``elements`` bounds the larger of x and y."""
    rng = random.Random(SEED)
    drawn: list[tuple[Case, str]] = []
    while len(drawn) < count:
        turn, kind = divmod(len(drawn), len(_FILTERS))
        taps, stride, dilation, multiplier, padding = _FILTERS[kind]
        # A filter meets one dtype in each layout, which halves the kernels to compile.
        layout, dtype = LAYOUTS[turn % 2], ("float16", "float32")[(turn + kind) % 2]
        low, high = _SIDES[len(taps)]
        size = [round(low * (high / low) ** rng.random()) for _ in taps]
        batch, channels = rng.choice(_BATCHES), rng.choice(_CHANNELS)
        geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": channels}
        shapes = (batch, channels, *size), (channels * multiplier, 1, *taps)
        case = Case("random", str(len(drawn)), "forward", dtype, *shapes, geometry)
        if elements[0] <= max(math.prod(case.x_shape), math.prod(case.problem.y_shape)) <= elements[1]:
            drawn.append((case, layout))
    return drawn


def record(drawn: Sequence[tuple[Case, str]], rig: Rig, peer: peers.Torch, file: Path) -> Record:
    work = [
        (harness.variants(replace(case, op=op), rig.device), layout)
        for case, layout in drawn
        for op in PASSES
    ]
    precompile.compile_all([(case, layout) for cases, layout in work for case in cases], rig.device)

    def measure(cases: Sequence[Case], layout: str) -> Record:
        times = harness.compare(cases, layout, peer.routes(cases[0], layout), rig, peer)
        return {"problem": int(cases[0].name), **times}

    head = harness.heading(rig, **peer.versions()) | {"seed": SEED, "problems": len(drawn)}
    return harness.keep(FORMAT, file, head, itertools.starmap(measure, work))


def main(arguments: Sequence[str] | None = None) -> Record:
    file, rig = harness.start(harness.command_line(__doc__), arguments, with_peer=True)
    return record(problems(), rig, peers.Torch.on_gpu(), file)
