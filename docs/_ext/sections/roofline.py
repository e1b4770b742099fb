"""The performance page's figure of the recorded dense problems under their GPU's roofline."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from kernels_cu.bench import report, results
from kernels_cu.bench.results import CaseResult, Rates
from refconv.passes import PASSES

_SUITES = ("pointwise_fused", "dense2d", "dense3d")
_DTYPE = "float16"
# For each side: its time, and its marker. Shape and fill tell them apart without colour.
_SIDES: dict[str, tuple[Any, dict[str, Any]]] = {
    "ours": (report.our_us, {"marker": "o", "color": "C0", "markersize": 5}),
    "the peer": (report.peer_us, {"marker": "s", "color": "C3", "markersize": 8, "fillstyle": "none"}),
}


def _intensity(case: CaseResult) -> float:
    return case.flops / case.bytes


def _roofs(axes: Axes, rates: Rates, left: float, right: float) -> None:
    slope, peak = rates.bytes_per_second / 1e12, rates.flops_per_second[_DTYPE] / 1e12
    axes.loglog([left, peak / slope, right], [left * slope, peak, peak], color="black")
    offset: dict[str, Any] = {"textcoords": "offset points", "fontsize": 8}
    axes.annotate(f"tensor cores: {peak:.0f} TFLOP/s", (peak / slope, peak), (0, 4), **offset)
    middle = (left * peak / slope) ** 0.5
    axes.annotate(f"memory: {slope:.1f} TB/s", (middle, middle * slope), (-4, 4), ha="right", **offset)
    if plain := rates.full_flops_per_second.get("float32", 0) / 1e12:
        axes.plot([plain / slope, right], [plain, plain], color="gray", linestyle="--", linewidth=1)
        axes.annotate(f"plain FMA: {plain:.0f}", (right, plain), (-4, -11), ha="right", **offset)
    axes.set_xlim(left, right)


def _points(axes: Axes, cases: Sequence[CaseResult], names: list[str]) -> None:
    for case in cases:
        heights = []
        for label, (time, style) in _SIDES.items():
            if us := time(case):
                heights.append(case.flops / us / 1e6)
                axes.plot(_intensity(case), heights[-1], linestyle="", label=label, **style)
        axes.vlines(_intensity(case), min(heights), max(heights), color="gray", linewidth=0.8)
        number = names.index(case.name) + 1
        # Close neighbours take turns below and above, which keeps their numbers apart.
        close = sum(0.85 < _intensity(other) / _intensity(case) < 1.15 for other in cases)
        height, shift = (max(heights), 6) if close > 1 and number % 2 == 0 else (min(heights), -13)
        place = _intensity(case), height
        axes.annotate(str(number), place, (0, shift), textcoords="offset points", ha="center", fontsize=8)


def figure(cases: Sequence[CaseResult], rates: Rates, gpu: str) -> Figure:
    """A panel for each pass, and one for the key. Problems are numbered from left to right."""
    names = list(dict.fromkeys(case.name for case in sorted(cases, key=_intensity)))
    ridge = rates.flops_per_second[_DTYPE] / rates.bytes_per_second
    intensities = [ridge, *map(_intensity, cases)]
    result = Figure(figsize=(10, 8), layout="constrained")
    result.suptitle(f"Roofline of {gpu}, {_DTYPE}")
    *panels, key = result.subplots(2, 2, sharey=True).flat
    for axes, op in zip(panels, PASSES):
        _roofs(axes, rates, min(intensities) / 2, 2 * max(intensities))
        _points(axes, [case for case in cases if case.op == op], names)
        axes.set(title=op, xlabel="FLOPs per byte", ylabel="TFLOP/s")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_formatter=StrMethodFormatter("{x:,g}"), minor_formatter=NullFormatter())
        axes.grid(alpha=0.3)
    bottom, top = key.get_ylim()
    key.set_ylim(bottom / 1.2, 1.4 * top)
    key.axis("off")
    listed = "\n".join(f"{number:>2}  {name}" for number, name in enumerate(names, 1))
    key.text(0.05, 0.85, listed, transform=key.transAxes, va="top", family="monospace", linespacing=1.3)
    markers = {label: line for axes in panels for line, label in zip(*axes.get_legend_handles_labels())}
    key.legend(markers.values(), markers, loc="upper left", ncols=len(_SIDES), frameon=False)
    return result


def section(docs: Path) -> str:
    """One plot has one roof, so it takes the files of one GPU."""
    paths = (docs / f"results/{suite}.json" for suite in _SUITES)
    records = [results.load(path) for path in paths if path.exists()]
    first = next((record for record in records if record.rates), None)
    alike = [record for record in records if first and record.gpu == first.gpu]
    cases = [case for record in alike for case in record.cases if case.ours and case.dtype == _DTYPE]
    if not (first and first.rates and cases):
        return ""
    figure(cases, first.rates, first.gpu).savefig(docs / "_generated/roofline.svg")
    return f"![Both sides' arithmetic rates, under the roofs of {first.gpu}](/_generated/roofline.svg)"
