"""Compile a run's kernels into the disk cache on every core, instead of one by one as they are called."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import numpy as np
from tqdm import tqdm

from kernels_cu import dispatch
from kernels_cu.bench.workloads import Case
from kernels_cu.placement import Placement
from kernels_cu.runtime import nvrtc
from kernels_cu.runtime.backend import Device
from kernels_cu.runtime.kernel import Kernel
from refconv.call import Options, describe

_MAX_PROCESSES = 16


def plan(case: Case, layout: str, device: Device) -> dispatch.Plan:
    """What the public call does with the case's arrays, found without making them."""
    dtype = np.dtype(case.dtype)
    names = [*case.operand_names[:2], "result", "bias", "residual"]
    present = {*case.operand_names, "result"}
    first, second, result, bias, residual = (
        np.broadcast_to(np.zeros((), dtype), case.shape(name, layout)) if name in present else None
        for name in names
    )
    options = Options(**case.geometry, layout=layout, precision=case.precision, activation=case.activation)
    options = options._replace(algorithm=case.algorithm)
    result_shape = None if case.op == "forward" or result is None else result.shape
    call = describe(case.op, first, second, options, bias, residual, result_shape)
    placements = (
        Placement.dense(case.shape(name), dtype, layout == "channels_last" and name != "bias")
        if name in present
        else None
        for name in names
    )
    return dispatch.plan(call, device, *placements)


def fill_cache(cases: Sequence[Case], layouts: Sequence[str], device: Device) -> None:
    compile_all([(case, layout) for case in cases for layout in layouts], device)


def compile_all(work: Sequence[tuple[Case, str]], device: Device) -> None:
    """``work`` pairs each case with a layout."""
    kernels: dict[Kernel, None] = {}
    for case, layout in work:
        try:
            launches = plan(case, layout, device).schedule.launches
        except MemoryError:
            continue  # The run will skip this case, and say so.
        kernels.update(dict.fromkeys(launch.kernel for launch in launches))
    processes = max(1, min(len(kernels), os.cpu_count() or 1, _MAX_PROCESSES))
    # A process that has used CUDA must not fork.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        compiled = pool.map(nvrtc.compile_kernel, kernels, repeat(device.arch))
        list(tqdm(compiled, "compiling", len(kernels), leave=False, disable=None, unit="kernel"))
    finally:
        pool.shutdown(cancel_futures=True)
