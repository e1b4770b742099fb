"""The suite ``training``: ``conv_vjp`` and its pullback, beside the three bare passes and PyTorch's step."""

from __future__ import annotations

import math
import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

import kernels_cu
from kernels_cu.bench import harness, peers
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.peers import steps
from kernels_cu.bench.rig import GpuRig, Rig
from kernels_cu.bench.storage import Format, Record
from kernels_cu.bench.table import Table
from kernels_cu.bench.workloads import LAYOUTS, Case
from refconv import activations
from refconv.arguments import Shape
from refconv.dtypes import Array
from refconv.passes import PASSES

FORMAT = Format("refconv-training", 1)
SUITE = "training"

_LIMIT = 2**-7
"""On the norm of a result's error, over the truth's. Rounding moves a few sums across a ReLU's corner."""
_MAX_PROCESSES = 16


def _layers(
    name: str, x_shape: Shape, w_shape: Shape, names: str, dtype: str = "float16", **geometry: Any
) -> Iterator[Case]:
    geometry = {"padding": w_shape[-1] // 2, "groups": x_shape[1] // w_shape[1], **geometry}
    for activation in names.split():
        epilogue = ("bias",) if activation == "none" else ("bias", activation)
        yield Case(
            SUITE, f"{name}_{activation}", "forward", dtype, x_shape, w_shape, geometry, "full", epilogue
        )


_ALL = "none relu silu gelu"
JOBS = (
    *_layers("video_56", (8, 64, 32, 56, 56), (64, 1, 3, 3, 3), _ALL),
    *_layers("video_56_stride2", (8, 64, 32, 56, 56), (64, 1, 3, 3, 3), "silu", stride=(1, 2, 2)),
    *_layers("video_28", (8, 108, 16, 28, 28), (108, 1, 3, 3, 3), "silu"),
    *_layers("video_14", (8, 256, 32, 14, 14), (256, 1, 3, 3, 3), "silu"),
    *_layers("causal", (8, 4096, 4096), (4096, 1, 4), "silu", "bfloat16", padding="causal"),
    *_layers("mobile", (128, 144, 56, 56), (144, 1, 3, 3), "relu6 hardswish"),
    *_layers("dense", (64, 64, 56, 56), (64, 64, 3, 3), _ALL),
    *_layers("pointwise", (64, 128, 28, 28), (512, 128, 1, 1), "silu"),
    *_layers("convnext", (64, 96, 56, 56), (96, 1, 7, 7), "gelu"),
)


def _arrays(job: Case, xp: Any, layout: str) -> list[Array]:
    """x, w, the bias and dy. w is scaled so that the sums fall where an activation bends."""
    given = Operands.random(xp, job, layout).arrays
    dy = Operands.random(xp, replace(job, op="grad_input", epilogue=()), layout).arrays["dy"]
    scale = 1 / math.sqrt(math.prod(job.w_shape[1:]))
    w = np.random.default_rng(0).normal(0, scale, job.shape("w", layout)).astype(job.dtype)
    return [given["x"], xp.asarray(w.view(np.int16)).view(w.dtype), given["bias"], dy]


def _step(job: Case, layout: str, precision: str, arrays: Sequence[Array]) -> Callable[[], list[Array]]:
    options = {**job.geometry, "activation": job.activation, "layout": layout, "precision": precision}

    def step() -> list[Array]:
        y, pullback = kernels_cu.conv_vjp(*arrays[:3], **options)
        return [y, *pullback(arrays[3])[:3]]

    return step


def _ours(job: Case, layout: str, rig: Rig, torch: Any) -> Record:
    """Raises ``AssertionError`` if a result is too far from PyTorch's in float32."""
    arrays = _arrays(job, rig.xp, layout)
    truth = steps.truth(torch, job, steps.tensors(torch, arrays, layout))
    is_smooth = job.activation is not None and not activations.row_of(job.activation).only_selects
    times = {}
    for precision in ("full", "mixed")[: 1 + (is_smooth and not job.problem.is_depthwise)]:
        step = _step(job, layout, precision, arrays)
        for name, result, exact in zip(("y", "dx", "dw", "db"), steps.tensors(torch, step(), layout), truth):
            error = float((result.float() - exact).norm() / exact.norm())
            if not error <= _LIMIT:
                raise AssertionError(f"{job.name}, {layout}, {precision}: {name} is off by {error:.2g}")
        times[precision] = round(rig.microseconds(step), 1)
    bare = (Operands.random(rig.xp, replace(job, op=op, epilogue=()), layout).call() for op in PASSES)
    return {**times, "bare": round(sum(map(rig.microseconds, bare)), 1)}


def _peer(job: Case, rig: Rig, torch: Any) -> Record:
    """``torch.compile`` gets the layout in which the eager step is faster."""

    def time(layout: str, compiled: bool) -> float:
        tensors = steps.tensors(torch, _arrays(job, rig.xp, layout), layout)
        with steps.prepared(torch, job, tensors, compiled) as step:
            return round(rig.microseconds(step), 1)

    times = {}
    try:
        times["eager"], layout = min((time(layout, False), layout) for layout in steps.layouts(job))
        times["compiled"] = time(layout, True)
    except RuntimeError:  # The layer then gets no ratio, and the others are still worth having.
        traceback.print_exc()
    return times


def measure(job: Case, rig: Rig, torch: Any, with_peer: bool) -> Record:
    head = harness.described(job, "name", "dtype", "x_shape", "w_shape", "options")
    rig.release()
    try:
        ours = {layout: _ours(job, layout, rig, torch) for layout in LAYOUTS}
    except AssertionError as error:
        return {**head, "failure": str(error)}
    return {**head, "us": ours, "peer_us": _peer(job, rig, torch) if with_peer else {}}


def warm(job: Case, with_peer: bool) -> None:
    """A first run, in a process of its own, leaves both sides' kernels in their disk caches."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # These processes already fill the cores.
    import torch

    measure(job, GpuRig(repeats=3), torch, with_peer)


def run(jobs: Sequence[Case], rig: Rig, with_peer: bool, file: Path | None) -> Record:
    import torch

    if isinstance(rig, GpuRig):  # A process that has used CUDA must not fork.
        processes = min(len(jobs), os.cpu_count() or 1, _MAX_PROCESSES)
        with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(warm, jobs, repeat(with_peer)))
    return record(jobs, rig, torch, with_peer, file)


def record(jobs: Sequence[Case], rig: Rig, torch: Any, with_peer: bool, file: Path | None) -> Record:
    head = harness.heading(rig, **peers.Torch(torch).versions()) | {"planned": len(jobs)}
    return harness.keep(FORMAT, file, head, (measure(job, rig, torch, with_peer) for job in jobs))


def table(recording: Record) -> Table:
    """A row for each layout of ours, and for each precision."""
    rows = []
    for case in recording["cases"]:
        if "failure" in case:
            rows.append([case["name"], "", "", "WRONG", *[""] * 5])
            continue
        theirs = [case["peer_us"].get(route) for route in ("eager", "compiled")]
        for layout, times in case["us"].items():
            for precision in sorted(times.keys() - {"bare"}):
                us, bare = times[precision], times["bare"]
                own = f"{us:,.0f}", f"{bare:,.0f}", f"{us / bare:.2f}"
                peer = [f"{time:,.0f}" if time else "-" for time in theirs]
                peer.append(f"{min(theirs) / us:.2f}x" if all(theirs) else "-")
                rows.append([case["name"], layout.removeprefix("channels_"), precision, *own, *peer])
    header = ["step, us", "bare, us", "step / bare", "eager, us", "compiled, us", "ratio"]
    return Table(["layer", "channels", "precision", *header], rows, text_columns=3)
