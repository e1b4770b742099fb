"""What the course's recorders share: the command line, the file's heading, and the steps of a measurement."""

from __future__ import annotations

import argparse
import datetime
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import refconv
from kernels_cu.bench import run
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.workloads import Case
from kernels_cu.course.machine import Machine


def file_and_gpu(
    module: str, description: str | None, shipped: Path, arguments: Sequence[str] | None
) -> tuple[Path, Machine]:
    """Read a recorder's command line, and exit at once if it could not finish."""
    parser = argparse.ArgumentParser(f"python -m kernels_cu.course.{module}", description=description)
    parser.add_argument(
        "file", type=Path, help=f"the JSON to write, such as kernels_cu/course/{shipped.name}"
    )
    file = parser.parse_args(arguments).file
    if not file.parent.is_dir():
        parser.error(f"there is no folder {file.parent}")
    machine = Machine()
    if not machine.is_gpu:
        parser.error("CuPy finds no GPU, and the emulator's speed says nothing about one")
    return file, machine


def heading(kind: str, version: int, gpu: str, versions: Mapping[str, str]) -> dict[str, Any]:
    """What every recording starts with."""
    return {
        "format": kind,
        "version": version,
        "date": datetime.date.today().isoformat(),
        "gpu": gpu,
        "versions": {"refconv": refconv.__version__, **versions},
    }


def save(file: Path, recording: Mapping[str, Any]) -> None:
    file.write_text(json.dumps(recording, indent=2) + "\n", encoding="utf-8")


def work(case: Case, layout: str) -> dict[str, Any]:
    """What a recording says about a layer besides its times."""
    return {
        "x_shape": list(case.shape("x", layout)),
        "w_shape": list(case.shape("w", layout)),
        "dtype": case.dtype,
        "bytes": case.bytes,
        "flops": case.flops,
    }


def verified_integers(case: Case, layout: str, machine: Machine) -> Operands:
    """Small integers on which the oracle accepts the plain call. They add up exactly in any order."""
    operands = Operands(case, layout, {}, machine.array_module).integers_as(case.dtype)
    run.verify(operands)
    return operands


def timed(machine: Machine, label: str, function: Callable[[], object]) -> float:
    """The microseconds as they are recorded. They are printed too, to show progress."""
    time = machine.microseconds(function)
    assert time is not None
    print(f"{time:10.1f} us  {label}", flush=True)
    return round(time, 1)
