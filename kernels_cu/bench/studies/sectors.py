"""Count kernels' global sectors with Nsight Compute and on the emulator, and print both as Markdown."""

from __future__ import annotations

import csv
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

import kernels_cu
from kernels_cu.runtime import context
from refconv.arguments import Shape
from refconv.dtypes import Array

SHAPE = (1, 2, 6, 37, 45)
_METRICS = [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{kind}.sum" for kind in ("ld", "st")]
Stages: TypeAlias = Mapping[str, tuple[Callable[[Array, Array], Array], Shape]]
"""By its kernel's name: each stage, and the shape of its second operand."""


def _launch(stage: Callable[[Array, Array], Array], shape: Shape) -> None:
    upload = context.backend_for(()).upload
    stage(upload(np.ones(SHAPE, np.float32)), upload(np.ones(shape, np.float32)))


def emulated(stage: Callable[[Array, Array], Array], shape: Shape) -> tuple[int, int]:
    """The sectors loaded and stored."""
    with kernels_cu.count_traffic() as traffic:
        _launch(stage, shape)
    return traffic.global_loads.sectors, traffic.global_stores.sectors


def _profiled() -> dict[tuple[str, str], int]:
    command = ["ncu", "--csv", "--clock-control", "none", "--metrics", ",".join(_METRICS)]
    output = subprocess.check_output([*command, sys.executable, sys.argv[0], "--launch"], text=True)
    rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    return {
        (row["Kernel Name"].partition("(")[0], row["Metric Name"]): int(row["Metric Value"].replace(",", ""))
        for row in rows
    }


def main(stages: Stages) -> None:
    """The profiler runs the calling script again, with ``--launch``."""
    try:
        machine = context.backend_for(()).device.name
    except (ImportError, RuntimeError):
        sys.exit("CuPy finds no GPU")
    if sys.argv[1:] == ["--launch"]:
        for stage in stages.values():
            _launch(*stage)
        return
    measured = _profiled()
    version = re.findall(r"Version (\S+)", subprocess.check_output(["ncu", "--version"], text=True))[0]
    print(f"Global sectors for x of shape {SHAPE}, on an {machine} with Nsight Compute {version}.\n")
    print("| stage | loads: emulator | loads: Nsight | stores: emulator | stores: Nsight |")
    print("|---|--:|--:|--:|--:|")
    for name, stage in stages.items():
        counts = (f"{ours} | {measured[name, metric]}" for ours, metric in zip(emulated(*stage), _METRICS))
        print(f"| `{name}` | {' | '.join(counts)} |")
