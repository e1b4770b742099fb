"""Time ``algorithm="auto"`` against each algorithm and PyTorch, on random depthwise problems.

None of the problems is in a suite, so they show how the choice of algorithm holds up on irregular shapes.
``section`` turns the recorded file into a part of the performance page.
"""

from __future__ import annotations

import math
import random
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from support import records, survey
from support.records import Record

from kernels_cu.bench import peers, precompile
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.table import Table
from kernels_cu.bench.workloads import LAYOUTS, Case
from refconv.call import PASSES

FORMAT = records.Format("refconv-random-depthwise", 1)
SEED = 0
RECORDED = Path("results/random/depthwise.json")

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


def record(drawn: Sequence[tuple[Case, str]], rig: Rig, peer: peers.Torch, file: Path) -> None:
    """The file is written after every problem, so a run that is cut short keeps what it measured."""
    head = records.gpu_head(rig, peer) | {"seed": SEED, "problems": len(drawn)}
    measured = []
    for case, layout in drawn:
        for op in PASSES:
            variants = survey.variants(replace(case, op=op), rig.device)
            times = survey.measure(variants, layout, peer.routes(case, layout), rig, peer)
            measured.append({"problem": int(case.name), **times})
        FORMAT.write(file, head, measured)


def _over_best(case: Record) -> float:
    return case["us"]["auto"] / min(us for name, us in case["us"].items() if name != "auto")


def _ratios(cases: Sequence[Record], key: str | None = None, value: str | None = None) -> list[float]:
    chosen = (case for case in cases if case["peer_us"] and (key is None or case[key] == value))
    return [min(case["peer_us"].values()) / case["us"]["auto"] for case in chosen]


def summary(recording: Record) -> str:
    """Markdown, which also reads well in a terminal."""
    cases = recording["cases"]
    worst = max(cases, key=_over_best)
    subsets = {"all": _ratios(cases)}
    for key, values in (("op", PASSES), ("layout", LAYOUTS), ("dtype", ("float16", "float32"))):
        subsets |= {value: _ratios(cases, key, value) for value in values}
    rows = []
    for name, ratios in subsets.items():
        if ratios:
            figures = [*np.percentile(ratios, [0, 10, 50, 90, 100]), statistics.geometric_mean(ratios)]
            losses = sum(ratio < 1 for ratio in ratios)
            rows.append([name, str(len(ratios)), *(f"{value:.2f}x" for value in figures), str(losses)])
    header = ["ratio to PyTorch", "cases", "least", "10%", "median", "90%", "most", "mean", "below 1"]
    return "\n\n".join(
        [
            f"{len(cases) // len(PASSES)} of {recording['problems']} problems were measured, on "
            f"{records.machine(recording)}.",
            f'At worst, `"auto"` takes **{_over_best(worst):.2f}x** the time of our best algorithm: '
            f"`{worst['chosen']}` on {worst['op']}, {worst['dtype']}, {worst['layout']}, "
            f"x {tuple(worst['x_shape'])}, w {tuple(worst['w_shape'])}.",
            Table(header, rows, text_columns=1).markdown(),
        ]
    )


def _draw(recording: Record, file: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter, StrMethodFormatter

    cases = recording["cases"]
    octaves = np.log2([1, *_ratios(cases)])
    edges = 2 ** np.arange(math.floor(octaves.min()), math.floor(octaves.max()) + 1.1, 0.25)
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.add_subplot(title=f"Random depthwise problems, on {recording['gpu']}", ylabel="cases")
    axes.hist([_ratios(cases, "op", op) for op in PASSES], list(edges), stacked=True, label=list(PASSES))
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_xlabel("PyTorch's time / ours (right of the line, we are faster)")
    axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}x"), minor_formatter=NullFormatter())
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(file)


def section(docs: Path) -> str:
    recording = FORMAT.load(docs / RECORDED)
    _draw(recording, docs / "_generated/random.svg")
    return (
        f"{summary(recording)}\n\n![A histogram of PyTorch's time over ours](/_generated/random.svg)\n\n"
        f"{records.download(RECORDED)}."
    )


def main(arguments: Sequence[str] | None = None) -> None:
    began = time.perf_counter()
    file, rig, peer = survey.start(__doc__, RECORDED, arguments)
    drawn = problems()
    work = [
        (variant, layout)
        for case, layout in drawn
        for op in PASSES
        for variant in survey.variants(replace(case, op=op), rig.device)
    ]
    precompile.compile_all(work, rig.device)
    print(f"Compiled at {time.perf_counter() - began:.0f} s.", file=sys.stderr)
    record(drawn, rig, peer, file)
    print(f"Measured at {time.perf_counter() - began:.0f} s.", file=sys.stderr)
    print(summary(FORMAT.load(file)))


if __name__ == "__main__":
    main()
