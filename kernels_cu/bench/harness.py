"""The steps that every measurement shares: get the GPU, verify a result, time it, and keep the times."""

from __future__ import annotations

import argparse
import hashlib
import math
import os
import platform
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from tqdm import tqdm

import refconv
from kernels_cu.bench import peers, precompile
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.passes import ASSERTS
from kernels_cu.bench.rig import GpuRig, Rig
from kernels_cu.bench.storage import Format, Record
from kernels_cu.bench.workloads import Case
from kernels_cu.dispatch import planner
from kernels_cu.runtime.devices import Device
from refconv.dtypes import Array
from refconv.testing import WeakBoundWarning

Compute = Callable[[Operands], Array]

SAMPLES = {"forward": 32, "grad_input": 32, "grad_weight": 3}
"""Each element of dw brings two whole channels to the host."""
_LONG_SUM = 2**20
"""With more terms than this, each element of dw takes the host tenths of a second, so fewer are checked."""


def command_line(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("file", type=Path, help="the JSON file to write or replace")
    return parser


def start(
    parser: argparse.ArgumentParser, arguments: Sequence[str] | None, with_peer: bool = False
) -> tuple[Path, Rig]:
    """Return a study's file and its GPU, or exit at once if the study could not finish."""
    file = parser.parse_args(arguments).file
    try:
        if with_peer:
            peers.Torch.on_gpu()  # Before CuPy, so that it loads the CUDA libraries it was built for.
        rig = GpuRig(repeats=5 if with_peer else 25)  # A peer's calls are long.
        file.parent.mkdir(parents=True, exist_ok=True)
    except (ImportError, OSError, RuntimeError) as error:
        parser.error(f"this needs a GPU, CuPy{', PyTorch' * with_peer} and a folder to write in: {error}")
    return file, rig


def heading(rig: Rig | None, **peer_versions: str) -> Record:
    """When, where and with what a recording was made. Without a rig, it was made on the CPU."""
    versions = {"refconv": refconv.__version__, "python": platform.python_version(), "numpy": np.__version__}
    versions |= (rig.versions() if rig else {}) | peer_versions
    machine: Record = {"gpu": rig.device.name} if rig else {"cpu": _processor_name(), "cores": os.cpu_count()}
    return {"date": datetime.now(UTC).isoformat(timespec="seconds"), **machine, "versions": versions}


def _processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    return (
        f"{fields['model name']} (family {fields.get('cpu family', '?')}, model {fields.get('model', '?')})"
    )


def keep(kind: Format, file: Path | None, head: Record, cases: Iterable[Record]) -> Record:
    """Rewrite the file after each case, so that a run that is cut short keeps what it measured."""
    recording = {**head, "cases": []}
    for case in tqdm(cases, unit="case", mininterval=0.1 if sys.stderr.isatty() else 10, leave=False):
        recording["cases"].append(case)
        if file:
            kind.write(file, recording)
    return recording


def described(item: object, *keys: str) -> Record:
    """These attributes of a case, as a recording stores them."""
    return {key: getattr(item, key) for key in keys}


def fingerprint(source: str) -> str:
    """A hash of CUDA source that ignores comments and white space. It ties a recording to its kernels."""
    code = re.sub(r"//[^\n]*|/\*.*?\*/|\s+", "", source, flags=re.DOTALL)
    return hashlib.sha256(code.encode()).hexdigest()[:16]


def timed(rig: Rig, label: str, function: Callable[[], object]) -> float:
    """Time a call in microseconds, and print the time to show progress."""
    us = round(rig.microseconds(function), 1)
    print(f"{us:10.1f} us  {label}", flush=True)
    return us


def checker(operands: Operands) -> Callable[[Compute], float]:
    """Every check that a way to compute the case must pass before it is timed. It returns the worst error."""
    case = operands.case
    if case.op != "grad_weight" or case.is_complex:  # The exact check is for real sums.
        return lambda compute: verify(operands, None, compute)
    is_long = math.prod(case.problem.y_shape) // case.problem.out_channels > _LONG_SUM
    integers = Operands.random(operands.xp, case, operands.layout, integers=True)

    def check(compute: Compute) -> float:
        verify_exactly(integers, 2 if is_long else None, compute)
        return verify(operands, 1 if is_long else None, compute)

    return check


def verify(operands: Operands, sample: int | None = None, compute: Compute = Operands.result) -> float:
    """The worst error among ``sample`` elements of the call's result, as a multiple of its bound."""
    op = operands.case.op
    sample = sample or SAMPLES[op]
    with warnings.catch_warnings():
        if op == "grad_weight" and not operands.case.is_complex:
            warnings.simplefilter("ignore", WeakBoundWarning)  # The exact check makes up for it.
        return ASSERTS[op](compute(operands), *operands.arguments, **operands.options, sample=sample)


def verify_exactly(integers: Operands, sample: int | None = None, compute: Compute = Operands.result) -> None:
    """Small integers add up exactly in any order, so only the final rounding may differ."""
    case = integers.case
    result = compute(integers.integers_as(case.dtype))
    options = {**integers.options, "precision": "full", "accumulate": "int64"}
    ASSERTS[case.op](result, *integers.arguments, **options, sample=sample or SAMPLES[case.op])


def variants(case: Case, device: Device) -> list[Case]:
    """The case with ``"auto"``, and with each algorithm that applies."""
    names = planner.applicable(case.op, case.problem, np.dtype(case.dtype), device)
    return [replace(case, algorithm=name) for name in ("auto", *names)]


def compare(cases: Sequence[Case], layout: str, routes: Iterable[str], rig: Rig, peer: peers.Torch) -> Record:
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
            check = verify_exactly if exact else verify
            check(replace(checked, case=variant), sample=1 if exact else 8)
        ours[variant.algorithm] = round(rig.microseconds(replace(operands, case=variant).call()), 2)
    for route in routes:
        try:
            with peer.prepared(route, operands, autotune=False) as function:
                theirs[route] = round(rig.microseconds(function), 2)
        except RuntimeError as error:
            print(f"PyTorch's route {route} failed on {case}: {error}", file=sys.stderr)
            theirs = {}
            break
    head = described(case, "op", "dtype", "x_shape", "w_shape", "options")
    return {**head, "layout": layout, "chosen": chosen, "us": ours, "peer_us": theirs}
