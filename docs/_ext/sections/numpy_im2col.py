"""Where im2col spends its time in NumPy."""

from __future__ import annotations

from pathlib import Path

from kernels_cu.bench.storage import Record
from kernels_cu.bench.studies.numpy_im2col import FORMAT
from kernels_cu.bench.table import Table
from sections import download, machine

RECORDED = Path("results/algorithms/numpy_im2col.json")


def table(recording: Record) -> Table:
    rows: dict[tuple[str, str], list[str]] = {}
    for case in recording["cases"]:
        copy, gemm = case["copy_us"] / 1e3, case["gemm_us"] / 1e3
        cells = rows.setdefault((case["name"], str(tuple(case["x_shape"]))), [])
        cells.append(f"{copy:.1f} / {gemm:.1f} = {copy / gemm:.2f}x")
    passes = dict.fromkeys(case["op"] for case in recording["cases"])
    return Table(["filter", "x", *passes], [[*key, *cells] for key, cells in rows.items()], text_columns=2)


def section(docs: Path) -> str:
    recording = FORMAT.load(docs / RECORDED)
    return (
        f"One thread of {machine(recording)}. {download(RECORDED)}.\n\n"
        f"Milliseconds, copy / GEMM, each the least of {recording['rounds']}:\n\n"
        f"{table(recording).markdown()}"
    )


def text(recording: Record) -> str:
    return table(recording).text()
