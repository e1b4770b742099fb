"""Count the stage kernels' global sectors with Nsight Compute and on the emulator, and print both.

It needs a GPU and ``ncu``:

    python docs/scripts/nsight_sectors.py > docs/results/nsight_sectors.md
"""

from __future__ import annotations

import csv
import re
import subprocess
import sys
from collections.abc import Callable

import numpy as np

import kernels_cu
from kernels_cu.course import Ladder, Machine
from kernels_cu.course.stage import Stage
from kernels_cu.runtime import context
from refconv.dtypes import Array

SHAPE = (1, 2, 6, 37, 45)
_METRICS = [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{kind}.sum" for kind in ("ld", "st")]
_LADDERS = {"depthwise_forward": (SHAPE[1], 1, 3, 3, 3), "depthwise_grad_weight": SHAPE}
# The library's plan depends on the device, and this stage has two kernels.
_LEFT_OUT = ("library", "fixed_order")


def stages() -> dict[str, tuple[Stage, tuple[int, ...]]]:
    """Each stage, with the shape of its second operand."""
    return {
        name: (stage, shape)
        for ladder, shape in _LADDERS.items()
        for name, stage in Ladder(ladder).items()
        if name not in _LEFT_OUT
    }


def _launch(name: str, to_device: Callable[[Array], Array]) -> None:
    stage, shape = stages()[name]
    stage(to_device(np.ones(SHAPE, np.float32)), to_device(np.ones(shape, np.float32)))


def emulated(name: str) -> tuple[int, int]:
    """The sectors loaded and stored."""
    with kernels_cu.count_traffic() as traffic:
        _launch(name, context.backend_for(()).upload)
    return traffic.global_loads.sectors, traffic.global_stores.sectors


def _profiled() -> dict[tuple[str, str], int]:
    command = ["ncu", "--csv", "--clock-control", "none", "--metrics", ",".join(_METRICS)]
    output = subprocess.check_output([*command, sys.executable, __file__, "--launch"], text=True)
    rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    return {
        (row["Kernel Name"].partition("(")[0], row["Metric Name"]): int(row["Metric Value"].replace(",", ""))
        for row in rows
    }


def main() -> None:
    machine = Machine()
    if not machine.is_gpu:
        sys.exit("CuPy finds no GPU")
    if sys.argv[1:] == ["--launch"]:
        for name in stages():
            _launch(name, machine.to_device)
        return
    measured = _profiled()
    version = re.findall(r"Version (\S+)", subprocess.check_output(["ncu", "--version"], text=True))[0]
    print(f"Global sectors for x of shape {SHAPE}, on an {machine} with Nsight Compute {version}.\n")
    print("| stage | loads: emulator | loads: Nsight | stores: emulator | stores: Nsight |")
    print("|---|--:|--:|--:|--:|")
    for name in stages():
        counts = (f"{ours} | {measured[name, metric]}" for ours, metric in zip(emulated(name), _METRICS))
        print(f"| `{name}` | {' | '.join(counts)} |")


if __name__ == "__main__":
    main()
