"""Plan a run's cases, and compile their kernels into the disk cache on every core before they are called."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import numpy as np
from tqdm import tqdm

from kernels_cu.bench.workloads import Case
from kernels_cu.dispatch import planner
from kernels_cu.engine import fastest
from kernels_cu.plan.placement import Placement
from kernels_cu.plan.steps import Plan
from kernels_cu.runtime import nvrtc
from kernels_cu.runtime.devices import Device
from refconv.call import Addends, Call, Options, describe

_MAX_PROCESSES = 16


def described(case: Case, layout: str, device: Device) -> tuple[Call, Device, Placement, Placement, Addends]:
    """The planner's arguments for the case. No arrays are made."""
    buffers = zip(("first", "second", *case.addends), case.operand_names)
    dtype = np.dtype(case.dtype)
    placed = {buffer: Placement.dense(buffer, case.shape(name, layout), dtype) for buffer, name in buffers}
    first, second, addends = placed.pop("first"), placed.pop("second"), Addends(**placed)
    options = Options(**case.geometry, layout=layout, precision=case.precision, activation=case.activation)
    shape = None if case.op == "forward" else case.shape("result", layout)
    call = describe(case.op, first, second, options._replace(algorithm=case.algorithm), addends, shape)
    return call, device, first, second, addends


def plan(case: Case, layout: str, device: Device) -> Plan:
    """The public call's plan for the case."""
    find = fastest.remembered if case.algorithm == "fastest" else planner.plan
    return find(*described(case, layout, device))


def compile_all(work: Iterable[tuple[Case, str]], device: Device) -> None:
    """``work`` pairs each case with a layout."""
    plans = []
    for case, layout in work:
        # A case that is too big is skipped by the run, which says so.
        with contextlib.suppress(MemoryError):
            if case.bytes <= device.memory_bytes:
                arguments = described(case, layout, device)
                is_raced = case.algorithm == "fastest"
                plans += fastest.contenders(*arguments, None) if is_raced else [planner.plan(*arguments)]
    compile_plans(plans, device)


def compile_plans(plans: Iterable[Plan], device: Device) -> None:
    kernels = dict.fromkeys(launch.kernel for one in plans for launch in one.launches)
    processes = max(1, min(len(kernels), os.cpu_count() or 1, _MAX_PROCESSES))
    # A process that has used CUDA must not fork.
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        compiled = pool.map(nvrtc.compile_kernel, kernels, repeat(device.arch))
        list(tqdm(compiled, "compiling", len(kernels), leave=False, disable=None, unit="kernel"))
    finally:
        pool.shutdown(cancel_futures=True)
