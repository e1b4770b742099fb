"""Whole networks beside PyTorch."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from kernels_cu.bench.storage import Record
from kernels_cu.bench.studies.network_trials import OURS, PEER
from kernels_cu.bench.studies.networks import FORMAT
from kernels_cu.bench.table import Table
from sections import download, machine

RECORDED = Path("results/networks/networks.json")


def _problem(case: dict[str, Any]) -> tuple[str, str, str]:
    return case["network"], str(tuple(case["x_shape"])), case["dtype"]


def summary(recording: Record) -> Table:
    """Each side's best time by each clock. A problem on which a route failed is left out."""
    rows = []
    for problem in dict.fromkeys(map(_problem, recording["cases"])):
        cases = [case for case in recording["cases"] if _problem(case) == problem]
        if {case["side"] for case in cases} != {OURS, PEER} or any(case["failure"] for case in cases):
            continue
        rows.append(list(problem[:2]))
        for clock in ("device_us", "wall_us"):
            ours, peer = (min(case[clock] for case in cases if case["side"] == side) for side in (OURS, PEER))
            rows[-1] += [f"{ours:,.0f}", f"{peer:,.0f}", f"{peer / ours:.2f}x"]
    header = [f"{clock}: {column}" for clock in ("device", "wall") for column in ("ours", "peer", "ratio")]
    return Table(["network", "x", *header], rows, text_columns=2)


def logits(recording: Record) -> Table:
    rows = [
        [
            case["side"],
            case["route"],
            case["dtype"],
            f"{case['logit_difference']:.1e}",
            f"{case['same_class']} of {case['x_shape'][0]}",
        ]
        for case in recording["cases"]
        if "same_class" in case
    ]
    return Table(["side", "route", "dtype", "largest difference", "same top class"], rows, text_columns=3)


def every_route(recording: Record) -> Table:
    rows = []
    for case in recording["cases"]:
        figures = [f"failed: {case['failure']}", "-", "-"]
        if not case["failure"]:
            figures = [f"{case['error']:.1e}", f"{case['device_us']:,.0f}", f"{case['wall_us']:,.0f}"]
        rows.append([*_problem(case), case["side"], case["route"], *figures])
    return Table(["network", "x", "dtype", "side", "route", "error", "device", "wall"], rows, text_columns=5)


def section(docs: Path) -> str:
    recording = FORMAT.load(docs / RECORDED)
    return "\n\n".join(
        [
            f"{len(recording['cases'])} of {recording['planned']} routes were run, on "
            f"{machine(recording)}. {download(RECORDED)}.",
            "Each side's fastest route in float16, in microseconds:",
            summary(recording).markdown(),
            "ResNet-18's logits, against PyTorch's in float32:",
            logits(recording).markdown(),
            f"```{{dropdown}} Every route, in microseconds\n{every_route(recording).markdown()}\n```",
        ]
    )


def text(recording: Record) -> str:
    return f"{summary(recording).text()}\n\n{logits(recording).text()}"
