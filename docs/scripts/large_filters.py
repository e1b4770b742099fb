"""Time large depthwise filters against the map's width and the filter's size, beside PyTorch and an FFT.

``section`` turns the recorded file into a part of the performance page.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from support import records, survey
from support.records import Record

from kernels_cu.bench import peers, precompile
from kernels_cu.bench.report import picoseconds_per_pixel
from kernels_cu.bench.rig import Rig
from kernels_cu.bench.table import Table
from kernels_cu.bench.workloads import Case
from kernels_cu.runtime.backend import Device
from refconv.arguments import Shape
from refconv.call import PASSES

FORMAT = records.Format("refconv-large-filters", 1)
RECORDED = Path("results/scaling/large_filters.json")

_LAYOUT = "channels_first"
_WIDTHS = (7, 14, 31, 56, 112, 200, 256, 512)
_FILTER_SIZES = (3, 5, 7, 9, 11, 13, 17, 21, 31, 41, 51, 63)
_FILTER_SWEEP_X = (64, 128, 56, 56)
_WIDTH_SWEEP_CHANNELS, _WIDTH_SWEEP_HEIGHT, _WIDTH_SWEEP_FILTER = 64, 256, 31
_MAX_WINDOW_TAPS = 13 * 13
"""Beyond this, ``sliding_window`` compiles slowly."""

# For each sweep: the shape whose last size it varies, and what that size is.
_SWEEPS = {"width": ("x_shape", "map width"), "filter": ("w_shape", "filter size")}
# For each key of a case's times: its label, and its line. Markers and dashes tell them apart without colour.
_SERIES: dict[str, tuple[str, dict[str, Any]]] = {
    "native": ("PyTorch", {"color": "C3", "marker": "s", "linestyle": "--"}),
    "fft": ("FFT", {"color": "C1", "marker": "D", "linestyle": "-."}),
    "auto": ("ours: auto", {"color": "C0", "marker": "o", "markersize": 8, "fillstyle": "none"}),
    "toeplitz": ("ours: toeplitz", {"color": "black", "marker": "x", "linestyle": ":"}),
    "sliding_window": ("ours: sliding_window", {"color": "C2", "marker": "^", "linestyle": ":"}),
}


def passes(sweep: str, x_shape: Shape, size: int) -> list[Case]:
    """One point of a sweep, with a square filter. The cases' suite names the sweep."""
    channels = x_shape[1]
    geometry = {"padding": size // 2, "groups": channels}
    return [Case(sweep, "", op, "float16", x_shape, (channels, 1, size, size), geometry) for op in PASSES]


def all_cases() -> list[Case]:
    """The batch keeps the width sweep near the other's number of pixels."""
    cases = []
    for width in _WIDTHS:
        image = _WIDTH_SWEEP_CHANNELS, _WIDTH_SWEEP_HEIGHT, width
        batch = round(math.prod(_FILTER_SWEEP_X) / math.prod(image))
        cases += passes("width", (batch, *image), _WIDTH_SWEEP_FILTER)
    return cases + [case for size in _FILTER_SIZES for case in passes("filter", _FILTER_SWEEP_X, size)]


def _variants(case: Case, device: Device) -> list[Case]:
    names = {"auto", "toeplitz"}
    if math.prod(case.problem.taps) <= _MAX_WINDOW_TAPS:
        names.add("sliding_window")
    return [variant for variant in survey.variants(case, device) if variant.algorithm in names]


def record(cases: Sequence[Case], rig: Rig, peer: peers.Torch, file: Path) -> None:
    """The file is written after every case, so a run that is cut short keeps what it measured."""
    head = records.gpu_head(rig, peer) | {"planned": len(cases)}
    measured = []
    for case in cases:
        times = survey.measure(_variants(case, rig.device), _LAYOUT, ("fft", "native"), rig, peer)
        measured.append({"sweep": case.suite, **times})
        FORMAT.write(file, head, measured)


def _points(recording: Record, sweep: str, op: str) -> dict[int, dict[str, float]]:
    """Picoseconds for each pixel, by the swept size and then by series."""
    return {
        case[_SWEEPS[sweep][0]][-1]: {
            name: picoseconds_per_pixel(us, case["x_shape"])
            for name, us in (case["us"] | case["peer_us"]).items()
        }
        for case in recording["cases"]
        if (case["sweep"], case["op"]) == (sweep, op)
    }


def _table(recording: Record, sweep: str) -> Table:
    rows = [
        [op, str(size), *(f"{times[name]:,.2f}" if name in times else "-" for name in _SERIES)]
        for op in PASSES
        for size, times in _points(recording, sweep, op).items()
    ]
    return Table(["pass", _SWEEPS[sweep][1], *(label for label, _ in _SERIES.values())], rows, text_columns=1)


def _draw(recording: Record, sweep: str, file: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullLocator, StrMethodFormatter

    figure = Figure(figsize=(9, 4), layout="constrained")
    figure.suptitle(f"Time per pixel against {_SWEEPS[sweep][1]}, float16, on {recording['gpu']}")
    panels = figure.subplots(1, len(PASSES), sharey=True)
    lines = {}
    for axes, op in zip(panels, PASSES):
        points = _points(recording, sweep, op)
        for name, (label, style) in _SERIES.items():
            if known := {size: times[name] for size, times in points.items() if name in times}:
                (lines[label],) = axes.loglog(list(known), list(known.values()), **{"markersize": 4, **style})
        ticks: list[int] = []
        for size in sorted(points):
            if not ticks or size > 1.35 * ticks[-1]:  # Closer labels would touch.
                ticks.append(size)
        axes.set(title=op, xlabel=_SWEEPS[sweep][1])
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("picoseconds per pixel (lower is faster)")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(_SERIES), frameon=False)
    figure.savefig(file)


def section(docs: Path) -> str:
    recording = FORMAT.load(docs / RECORDED)
    parts = [
        f"{len(recording['cases'])} of {recording['planned']} cases were measured, on "
        f"{records.machine(recording)}. {records.download(RECORDED)}."
    ]
    for sweep, (_, size) in _SWEEPS.items():
        if (figures := _table(recording, sweep)).rows:
            name = f"large_filters-{sweep}.svg"
            _draw(recording, sweep, docs / "_generated" / name)
            parts.append(f"![Time per pixel against {size}, for each pass](/_generated/{name})")
            parts.append(f"```{{dropdown}} Picoseconds per pixel, by {size}\n{figures.markdown()}\n```")
    return "\n\n".join(parts)


def main(arguments: Sequence[str] | None = None) -> None:
    began = time.perf_counter()
    file, rig, peer = survey.start(__doc__, RECORDED, arguments)
    cases = all_cases()
    work = [variant for case in cases for variant in _variants(case, rig.device)]
    precompile.fill_cache(work, [_LAYOUT], rig.device)
    print(f"Compiled at {time.perf_counter() - began:.0f} s.", file=sys.stderr)
    record(cases, rig, peer, file)
    print(f"Measured at {time.perf_counter() - began:.0f} s.", file=sys.stderr)
    for sweep in _SWEEPS:
        print(f"Picoseconds per pixel\n{_table(FORMAT.load(file), sweep).text()}\n")


if __name__ == "__main__":
    main()
