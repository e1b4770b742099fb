"""What the scripts share that time several algorithms, and PyTorch, briefly on many problems."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kernels_cu.bench import peers, precompile, run
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.rig import GpuRig, Rig
from kernels_cu.bench.workloads import Case
from kernels_cu.dispatch import planner as dispatch
from kernels_cu.runtime.backend import Device
from support import records


def start(
    description: str | None, example: Path, arguments: Sequence[str] | None
) -> tuple[Path, Rig, peers.Torch]:
    """The file that the command line names, and the equipment."""
    with _starting(description, example, arguments, "a GPU, CuPy and PyTorch") as file:
        peer = peers.Torch.on_gpu()  # Before CuPy, so that it loads the CUDA libraries it was built for.
        return file, GpuRig(repeats=5), peer


def start_without_peer(
    description: str | None, example: Path, arguments: Sequence[str] | None
) -> tuple[Path, Rig]:
    with _starting(description, example, arguments, "a GPU and CuPy") as file:
        return file, GpuRig()


@contextmanager
def _starting(
    description: str | None, example: Path, arguments: Sequence[str] | None, needs: str
) -> Iterator[Path]:
    parser = records.parser(description, example)
    file = parser.parse_args(arguments).file
    try:
        yield file
    except (ImportError, OSError, RuntimeError) as error:
        parser.error(f"this needs {needs}: {error}")
    file.parent.mkdir(parents=True, exist_ok=True)


def variants(case: Case, device: Device) -> list[Case]:
    """The case with ``"auto"``, and with each algorithm that applies."""
    names = dispatch.applicable(case.op, case.problem, np.dtype(case.dtype), device)
    return [replace(case, algorithm=name) for name in ("auto", *names)]


def measure(
    cases: Sequence[Case], layout: str, routes: Iterable[str], rig: Rig, peer: peers.Torch
) -> dict[str, Any]:
    """Verify and time ``cases``, which differ only in their algorithm, and then the routes.

    The first is that of ``"auto"``. A wrong result raises ``AssertionError``.
    """
    case = cases[0]
    chosen = precompile.plan(case, layout, rig.device).algorithm
    operands = Operands.random(rig.xp, case, layout)
    exact = case.op == "grad_weight"
    checked = Operands.random(rig.xp, case, layout, integers=True) if exact else operands
    ours, theirs = {}, {}
    for variant in cases:
        if variant.algorithm != chosen:  # "auto" stands for it.
            verify = run.verify_exactly if exact else run.verify
            verify(replace(checked, case=variant), sample=1 if exact else 8)
        ours[variant.algorithm] = round(rig.microseconds(replace(operands, case=variant).call()), 2)
    for route in routes:
        try:
            with peer.prepared(route, operands, autotune=False) as function:
                theirs[route] = round(rig.microseconds(function), 2)
        except RuntimeError as error:
            print(f"PyTorch's route {route} failed on {case}: {error}", file=sys.stderr)
            theirs = {}
            break
    return {
        "op": case.op,
        "dtype": case.dtype,
        "layout": layout,
        "x_shape": case.x_shape,
        "w_shape": case.w_shape,
        "options": case.geometry,
        "chosen": chosen,
        "us": ours,
        "peer_us": theirs,
    }
