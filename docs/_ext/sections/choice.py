"""How near ``"auto"`` comes to ``"fastest"``, and whether time rises smoothly with the filter."""

from __future__ import annotations

import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from kernels_cu.bench import report
from kernels_cu.bench.storage import Record
from kernels_cu.bench.studies.choice import FORMAT
from kernels_cu.bench.table import Table

RECORDED = Path("results/choice/choice.json")


def _sweeps(recording: Record) -> dict[tuple[str, str], list[float]]:
    """The times for 1, 2, 3, ... taps."""
    series = defaultdict(list)
    for case in recording["cases"]:
        if case["suite"] == "sweep":
            series[case["name"], case["op"]].append(case["us"]["auto"])
    return series


def _over_fastest(recording: Record) -> Table:
    times = defaultdict(list)
    for case in recording["cases"]:
        if "fastest" in case["us"]:
            times[case["name"], case["op"]].append(case["us"])
    ratios = {
        "each in its faster layout": [
            min(us["auto"] for us in pair) / min(us["fastest"] for us in pair) for pair in times.values()
        ],
        "in the same layout": [us["auto"] / us["fastest"] for pair in times.values() for us in pair],
    }
    rows = [[name, f"{statistics.geometric_mean(r):.2f}x", f"{max(r):.2f}x"] for name, r in ratios.items()]
    return Table(['"auto" over "fastest"', "mean", "worst"], rows, text_columns=1)


def _steps_down(recording: Record) -> Table:
    rows = []
    for (name, op), times in _sweeps(recording).items():
        ratio, taps = max((us / min(times[index:]), index + 1) for index, us in enumerate(times))
        rows.append([name, op, f"{ratio:.2f}x", str(taps)])
    return Table(["sweep", "pass", "most over a larger filter", "at taps"], rows, text_columns=2)


def text(recording: Record) -> str:
    machine = f"{recording['gpu']} on {recording['date'][:10]}, with {report.listed(recording['versions'])}."
    return "\n\n".join([machine, _over_fastest(recording).markdown(), _steps_down(recording).markdown()])


def section(docs: Path) -> str:
    recording = FORMAT.load(docs / RECORDED)
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="taps along each axis", ylabel="microseconds", yscale="log")
    for (name, op), times in _sweeps(recording).items():
        style = {"forward": "-", "grad_input": "--", "grad_weight": ":"}[op]
        axes.plot(range(1, len(times) + 1), times, style, label=f"{name}, {op}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(docs / "_generated/choice.svg")
    return f"{text(recording)}\n\n![Time against the filter's size, for each sweep](/_generated/choice.svg)"
