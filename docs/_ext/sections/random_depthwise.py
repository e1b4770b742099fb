"""How the choice of algorithm holds up on random depthwise problems."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kernels_cu.bench.storage import Record
from kernels_cu.bench.studies.random_depthwise import FORMAT
from kernels_cu.bench.table import Table
from kernels_cu.bench.workloads import LAYOUTS
from refconv.passes import PASSES
from sections import download, machine

RECORDED = Path("results/random/depthwise.json")


def _over_best(case: Record) -> float:
    return case["us"]["auto"] / min(us for name, us in case["us"].items() if name != "auto")


def _ratios(cases: Sequence[Record], key: str | None = None, value: str | None = None) -> list[float]:
    chosen = (case for case in cases if case["peer_us"] and (key is None or case[key] == value))
    return [min(case["peer_us"].values()) / case["us"]["auto"] for case in chosen]


def text(recording: Record) -> str:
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
            f"{machine(recording)}.",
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
        f"{text(recording)}\n\n![A histogram of PyTorch's time over ours](/_generated/random.svg)\n\n"
        f"{download(RECORDED)}."
    )
