"""The algorithms for dense problems side by side, and where im2col spends its time."""

from __future__ import annotations

from pathlib import Path

from kernels_cu.bench.storage import Record
from kernels_cu.bench.studies.dense_algorithms import FORMAT
from kernels_cu.bench.table import Table
from sections import download, machine

RECORDED = Path("results/algorithms/dense.json")


def side_by_side(recording: Record) -> Table:
    names = dict.fromkeys(name for case in recording["cases"] for name in case["algorithms"])
    rows = []
    for case in recording["cases"]:
        measured = [case["algorithms"].get(name) for name in names]
        times = (f"{item['us']:,.1f}" if item else "-" for item in measured)
        sizes = (f"{item['extra_bytes'] / 1e6:,.1f}" if item else "-" for item in measured)
        rows.append([case["name"], case["op"], *times, *sizes])
    header = ["problem", "pass", *(f"{name} {unit}" for unit in ("us", "MB") for name in names)]
    return Table(header, rows, text_columns=2)


def split(recording: Record) -> Table:
    rows = []
    for case in recording["cases"]:
        whole, copy, gemm = (case["algorithms"]["im2col"][key] for key in ("us", "copy_us", "gemm_us"))
        times = (f"{us:,.1f}" for us in (whole, copy, gemm))
        rows.append(
            [case["name"], case["op"], "copy" if copy > gemm else "GEMM", *times, f"{copy / gemm:.2f}x"]
        )
    return Table(
        ["problem", "pass", "costs more", "whole", "copy", "GEMM", "copy / GEMM"], rows, text_columns=3
    )


def section(docs: Path) -> str:
    recording = FORMAT.load(docs / RECORDED)
    return "\n\n".join(
        [
            f"{len(recording['cases'])} of {recording['planned']} cases were measured, on "
            f"{machine(recording)}. {download(RECORDED)}.",
            "Time and extra memory:",
            side_by_side(recording).markdown(),
            "Where `im2col` spends its time, in microseconds:",
            split(recording).markdown(),
        ]
    )


def text(recording: Record) -> str:
    return f"{side_by_side(recording).text()}\n\n{split(recording).text()}"
