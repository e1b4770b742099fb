"""Compile a run's kernels into the disk cache on every core, instead of one by one as they are called."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import numpy as np
from tqdm import tqdm

from kernels_cu.bench.backends import Dry
from kernels_cu.bench.operands import Operands
from kernels_cu.bench.workloads import Case
from kernels_cu.dispatch import planner as dispatch
from kernels_cu.plan.placement import Placement
from kernels_cu.runtime import nvrtc
from kernels_cu.runtime.backend import Device
from kernels_cu.runtime.kernel import Kernel

_MAX_PROCESSES = 16


def plan(case: Case, layout: str, device: Device) -> dispatch.Plan:
    """What the public call does with the case's arrays, found without making them."""
    dtype, last = np.dtype(case.dtype), layout == "channels_last"
    placements = {
        name: Placement.dense(case.shape(name), dtype, last and name != "bias")
        for name in (*case.operand_names, "result")
    }
    if case.flip:
        weight = "result" if case.op == "grad_weight" else "w"
        placements[weight] = placements[weight].flipped(case.w_shape)
    names = [*case.operand_names[:2], "result", "bias", "residual"]
    return dispatch.plan(case.described(layout), device, *map(placements.get, names))


def kernels_of(case: Case, layout: str, device: Device, given: dispatch.Plan | None = None) -> list[Kernel]:
    """All that the call launches, its copies and transposes included."""
    backend = Dry(device)
    # A case that is too big is skipped by the run, which says so.
    with contextlib.suppress(MemoryError):
        if case.bytes <= device.memory_bytes:
            arrays = {name: np.empty(case.shape(name, layout), case.dtype) for name in case.operand_names}
            Operands(case, layout, arrays).call_on(backend, given)()
    return backend.kernels


def compile_all(work: Iterable[tuple[Case, str]], device: Device) -> None:
    """``work`` pairs each case with a layout."""
    compile_kernels((kernel for case, layout in work for kernel in kernels_of(case, layout, device)), device)


def compile_plans(plans: Iterable[dispatch.Plan], device: Device) -> None:
    compile_kernels((launch.kernel for plan in plans for launch in plan.schedule.launches), device)


def compile_kernels(wanted: Iterable[Kernel], device: Device) -> None:
    kernels = dict.fromkeys(wanted)
    processes = max(1, min(len(kernels), os.cpu_count() or 1, _MAX_PROCESSES))
    # A process that has used CUDA must not fork.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        compiled = pool.map(nvrtc.compile_kernel, kernels, repeat(device.arch))
        list(tqdm(compiled, "compiling", len(kernels), leave=False, disable=None, unit="kernel"))
    finally:
        pool.shutdown(cancel_futures=True)
